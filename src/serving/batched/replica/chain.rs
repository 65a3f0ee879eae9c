//! One replica as a Markov chain, seen whenever a batch starts.
//!
//! The state is the batch's size, or "full, with a backlog". What arrives during that batch is
//! Poisson, and with the backlog it makes the next batch. For example, after a batch of 20 ms at
//! 100 a second, the next has 3 items with the chance e^-2 x 2^3 / 3! = 0.18.

use super::backlog::Backlog;
use super::random::{Poisson, durations};
use crate::catalog::profile::Service;

/// States may be this many roots of their size apart, which adds a tenth to the variance.
const STATE_SPACING: f64 = 0.8;
/// But no further than a straight line follows the curve to this share, so steps stay sharp.
const CURVE_TOLERANCE: f64 = 0.02;
/// Stands for a way out of a state that is too unlikely to have been counted.
const LEAST_CHANCE: f64 = 1e-30;

/// Sizes are counted in units, which arrive one by one and at random.
#[derive(Debug)]
pub struct Queue {
    /// For a batch of 1, 2, ... units, up to a full one.
    pub services: Vec<Service>,
    /// Units a millisecond.
    pub rate: f64,
    pub wait_ms: f64,
}

/// What follows one duration of one state's batch. Amounts are units for each such batch.
#[derive(Debug)]
pub struct Cycle {
    pub state: usize,
    pub duration_ms: f64,
    /// The arrivals that the next batch takes, by its state, if it leaves nothing behind.
    pub served: Vec<f64>,
    pub overflow: Overflow,
    /// The chances that the replica idles first: until the batch wait ends, or the batch is full.
    pub timed_out: f64,
    pub filled: f64,
}

/// The arrivals of cycles in which the next batch cannot take them all.
#[derive(Debug, Default)]
pub struct Overflow {
    /// Those that it takes, and those it leaves, each with the sum of their waits.
    pub taken: f64,
    pub taken_wait_ms: f64,
    pub left: f64,
    pub left_wait_ms: f64,
}

#[derive(Debug)]
pub struct Chain {
    /// Each state's batch size. The last two are full batches, without and with a backlog.
    pub sizes: Vec<usize>,
    /// The share of batches in each state.
    pub shares: Vec<f64>,
    pub cycles: Vec<Cycle>,
    pub backlog: Backlog,
    /// The chance of each state, for a batch that starts when the batch wait ends.
    pub after_timeout: Vec<f64>,
}

impl Queue {
    pub fn batch(&self) -> usize {
        self.services.len()
    }

    pub fn service(&self, size: usize) -> Service {
        self.services[size - 1]
    }

    /// The sizes that get a state. One between two states counts partly as each.
    fn sizes(&self) -> Vec<usize> {
        let ms = |size: usize| self.service(size).latency_ms;
        let is_straight = |from: usize, to: usize| {
            let slope = (ms(to) - ms(from)) / (to - from) as f64;
            let on_the_line = |size: usize| ms(from) + slope * (size - from) as f64;
            (from + 1..to).all(|size| (on_the_line(size) / ms(size) - 1.0).abs() < CURVE_TOLERANCE)
        };
        let (mut sizes, mut last) = (vec![1], 1);
        while last < self.batch() {
            let farthest = self.batch().min(last + (STATE_SPACING * (last as f64).sqrt()) as usize);
            last = (last + 2..=farthest).rfind(|&to| is_straight(last, to)).unwrap_or(last + 1);
            sizes.push(last);
        }
        sizes
    }
}

impl Chain {
    pub fn solve(queue: &Queue) -> Self {
        let mut sizes = queue.sizes();
        let steps = Steps::new(queue, &sizes);
        sizes.push(queue.batch());
        let backlog = Backlog::new(queue.service(queue.batch()), queue.batch(), queue.rate);

        let states = sizes.len();
        let mut matrix = vec![0.0; states * states];
        let (mut cycles, mut arrivals) = (Vec::new(), Poisson::default());
        for (state, row) in matrix.chunks_exact_mut(states).enumerate() {
            let leftovers = if state + 1 == states { &backlog.lengths[..] } else { &[(0, 1.0)] };
            for (duration_ms, chance) in durations(queue.service(sizes[state])) {
                arrivals.set(queue.rate * duration_ms, 100 * queue.batch() + 100);
                let mut cycle = Cycle::new(state, duration_ms, states);
                for &(leftover, share) in leftovers {
                    steps.follow(&mut cycle, &arrivals, leftover, chance * share, row);
                }
                cycles.push(cycle);
            }
        }
        let shares = stationary(matrix, states);
        Self { sizes, shares, cycles, backlog, after_timeout: steps.after_timeout }
    }

    /// The mean of a function of the batch's size, over batches.
    pub fn mean_by_batch(&self, figure: impl Fn(usize) -> f64) -> f64 {
        self.sizes.iter().zip(&self.shares).map(|(&size, share)| share * figure(size)).sum()
    }

    /// The same over units, more of which are in large batches.
    pub fn mean_by_unit(&self, figure: impl Fn(usize) -> f64) -> f64 {
        self.mean_by_batch(|size| size as f64 * figure(size))
            / self.mean_by_batch(|size| size as f64)
    }

    /// The mean size of the batches that the share `tail` of units in the largest ones are in.
    pub fn size_exceeded_by(&self, tail: f64) -> f64 {
        let wanted = tail * self.mean_by_batch(|size| size as f64);
        let (mut left, mut sum) = (wanted, 0.0);
        for (&size, share) in self.sizes.iter().zip(&self.shares).rev() {
            let units = left.min(share * size as f64);
            (left, sum) = (left - units, sum + units * size as f64);
        }
        (sum / wanted).max(1.0)
    }
}

impl Cycle {
    fn new(state: usize, duration_ms: f64, states: usize) -> Self {
        let (served, overflow) = (vec![0.0; states], Overflow::default());
        Self { state, duration_ms, served, overflow, timed_out: 0.0, filled: 0.0 }
    }
}

/// The step from one batch to the next.
struct Steps<'a> {
    queue: &'a Queue,
    /// For each size: the state at or below it, and its share in the state above that.
    places: Vec<(usize, f64)>,
    after_timeout: Vec<f64>,
    /// The chance that a batch wait ends before the batch is full.
    timeout_chance: f64,
}

impl<'a> Steps<'a> {
    fn new(queue: &'a Queue, sizes: &[usize]) -> Self {
        let mut places = vec![(0, 0.0)];
        for (state, pair) in sizes.windows(2).enumerate() {
            let width = pair[1] - pair[0];
            places.extend((0..width).map(|above| (state, above as f64 / width as f64)));
        }
        places.push((sizes.len() - 1, 0.0));

        let mut others = Poisson::default();
        others.set(queue.rate * queue.wait_ms, queue.batch());
        let mut after_timeout = vec![0.0; sizes.len() + 1];
        for (others, chance) in others.iter().filter(|(others, _)| others + 1 < queue.batch()) {
            add_at(&mut after_timeout, places[others + 1], chance);
        }
        let timeout_chance: f64 = after_timeout.iter().sum();
        after_timeout.iter_mut().for_each(|chance| *chance /= timeout_chance.max(LEAST_CHANCE));
        Self { queue, places, after_timeout, timeout_chance }
    }

    /// Adds what follows a batch that left `leftover` behind, which has the chance `weight`.
    fn follow(
        &self,
        cycle: &mut Cycle,
        arrivals: &Poisson,
        leftover: usize,
        weight: f64,
        row: &mut [f64],
    ) {
        let Queue { rate, wait_ms, .. } = *self.queue;
        let (batch, backlog_state) = (self.queue.batch(), row.len() - 1);
        // The replica idles if all that wait came within the batch wait. With none, all is nothing.
        let span_ms = cycle.duration_ms + leftover as f64 / rate;
        let is_recent = (wait_ms / span_ms).min(1.0);
        let mut all_recent = is_recent.powi((arrivals.least + leftover) as i32);
        let mut idles = 0.0;
        for (arrived, chance) in arrivals.iter() {
            let (waiting, mut chance) = (leftover + arrived, weight * chance);
            if waiting > batch {
                row[backlog_state] += chance;
                cycle.overflow.add(self.queue, cycle.duration_ms, leftover, arrived, chance);
                continue;
            }
            if waiting < batch {
                idles += chance * all_recent;
                chance *= 1.0 - all_recent;
                all_recent *= is_recent;
            }
            add_at(row, self.places[waiting], chance);
            add_at(&mut cycle.served, self.places[waiting], chance * arrived as f64);
        }
        let none_early = (-rate * (span_ms - wait_ms).max(0.0)).exp();
        let timed_out = idles.min(weight * none_early * self.timeout_chance);
        row.iter_mut().zip(&self.after_timeout).for_each(|(to, share)| *to += timed_out * share);
        row[backlog_state - 1] += idles - timed_out;
        cycle.timed_out += timed_out;
        cycle.filled += idles - timed_out;
    }
}

impl Overflow {
    /// Of n arrivals in a time T, the k-th from the last comes k T / (n + 1) before its end, on
    /// average. One that is left p-th in line then waits for ceil(p / B) more batches.
    fn add(
        &mut self,
        queue: &Queue,
        duration_ms: f64,
        leftover: usize,
        arrived: usize,
        chance: f64,
    ) {
        let batch = queue.batch();
        let gap_ms = duration_ms / (arrived + 1) as f64;
        let until_the_end_ms = |last: usize| gap_ms * (last * (last + 1) / 2) as f64;
        let batches_before = |line: usize| {
            let rounds = line.div_ceil(batch);
            rounds * line - batch * rounds * rounds.saturating_sub(1) / 2
        };
        let line = leftover + arrived - batch;
        let left = arrived.min(line);
        let batches = batches_before(line) - batches_before(line - left);
        self.taken += chance * (arrived - left) as f64;
        self.taken_wait_ms += chance * (until_the_end_ms(arrived) - until_the_end_ms(left));
        self.left += chance * left as f64;
        self.left_wait_ms +=
            chance * (until_the_end_ms(left) + batches as f64 * queue.service(batch).busy_ms);
    }
}

fn add_at(states: &mut [f64], (state, share_above): (usize, f64), amount: f64) {
    states[state] += amount * (1.0 - share_above);
    states[state + 1] += amount * share_above;
}

/// The long-run share of each state, by the elimination of Grassmann, Taksar and Heyman. It never
/// subtracts, so the rare states that make the tail keep their precision.
fn stationary(mut matrix: Vec<f64>, states: usize) -> Vec<f64> {
    for last in (1..states).rev() {
        let (earlier, rest) = matrix.split_at_mut(last * states);
        let exits = &rest[..last];
        let visits = 1.0 / exits.iter().sum::<f64>().max(LEAST_CHANCE);
        for row in earlier.chunks_exact_mut(states).filter(|row| row[last] > 0.0) {
            row[last] *= visits;
            let through = row[last];
            row.iter_mut().zip(exits).for_each(|(chance, exit)| *chance += through * exit);
        }
    }
    let mut shares = vec![1.0];
    for state in 1..states {
        let inflow = |(from, share): (usize, &f64)| share * matrix[from * states + state];
        let share: f64 = shares.iter().enumerate().map(inflow).sum();
        shares.push(share);
        // Scaled at each step, because at heavy load they grow past the largest number.
        let scale = 1.0 / (1.0 + share);
        shares.iter_mut().for_each(|share| *share *= scale);
    }
    shares
}
