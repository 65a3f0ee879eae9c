//! A queue with one replica, solved with no fitted number.
//!
//! `chain` finds how large its batches are, `waits` how long items wait for them, and `scatter`
//! how long a request takes whose items go to several such queues.

mod backlog;
mod chain;
mod distribution;
mod random;
mod scatter;
mod waits;

use super::Batched;
use super::figures::{QueueFigures, slowdown};
use crate::base::numbers::normal_score;
use crate::catalog::profile::{Curve, Service};
use crate::serving::{Queueing, Workload};
use chain::{Chain, Queue};
use scatter::Scatter;
pub use scatter::size_seen_by_an_item;

/// Larger batches are counted in units of several items, which errs on the safe side.
const MOST_UNITS: f64 = 1024.0;
/// A last unit that fits into a batch by less than this share is left for the next.
const LEAST_UNIT_SHARE: f64 = 0.25;
/// More than this could raise the load past the capacity: u (1 + (1 - u) x 0.9) stays below 1.
const MOST_WASTE: f64 = 0.9;
/// Spread hardly moves the median of one batch's time, but does move that of a wait and a batch.
const LEAST_SCORE: f64 = 0.5;
/// At light load latency rises in steps, so a chance that is slightly off can cost a whole batch.
/// Only this share of the late requests that are allowed is used.
const TAIL_USED: f64 = 0.92;

/// All that a replica's figures depend on, but for its curve and its utilisation. Numbers are kept
/// as bits, so that it can be a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Replica {
    batch: u32,
    /// The queues that a request's items scatter over.
    queues: u32,
    group: u64,
    wait_ms: u64,
    busy_time_falls: bool,
    tails: [u64; 2],
}

/// Where items scatter, each count of replicas would need its own table. Counts with the same three
/// leading bits, such as 20 to 23, share that of the smallest.
fn smallest_alike(replicas: u32) -> u32 {
    let dropped = replicas.ilog2().saturating_sub(2);
    replicas >> dropped << dropped
}

impl Replica {
    pub fn new(server: &Batched, replicas: u32, workload: &Workload) -> Self {
        let scatters = workload.group > 1.0 && workload.queueing == Queueing::PerReplica;
        let wait_ms = if server.batch > 1 { workload.batch_wait_ms } else { 0.0 };
        Self {
            queues: if scatters { smallest_alike(replicas) } else { 1 },
            group: workload.group.to_bits(),
            wait_ms: server.own.in_units(wait_ms).to_bits(),
            busy_time_falls: server.own.busy_time_falls,
            ..Self::plain(server.batch, workload)
        }
    }

    /// With items that come one by one, and no batch wait.
    pub fn plain(batch: u32, workload: &Workload) -> Self {
        let tails = [workload.tail, workload.rare_tail()].map(f64::to_bits);
        Self {
            batch,
            queues: 1,
            group: 1f64.to_bits(),
            wait_ms: 0f64.to_bits(),
            busy_time_falls: false,
            tails,
        }
    }

    /// Whether more load can lower its latency: by filling batches sooner, or by making them of a
    /// size that frees the replica sooner.
    pub fn may_gain_from_load(&self) -> bool {
        self.wait_ms() > 0.0 || self.busy_time_falls
    }

    fn wait_ms(&self) -> f64 {
        f64::from_bits(self.wait_ms)
    }

    pub fn solve(&self, curve: &Curve, utilization: f64) -> QueueFigures {
        let scatter = Scatter::new(f64::from_bits(self.group), self.queues);
        let item_ms = 1000.0 / curve.throughput_rps(self.batch);
        let items_per_ms = utilization / item_ms;
        let largest = self.largest_batch(curve, items_per_ms, scatter.together);
        let unit = scatter.together.max(largest / MOST_UNITS);
        // A server that waits for a full batch does so however little is lacking.
        let left_over = if self.wait_ms() > 0.0 { 1e-9 } else { LEAST_UNIT_SHARE };
        let mut services =
            services(curve, largest, unit, (largest / unit - left_over).ceil().max(1.0));
        if let [only] = &mut services[..] {
            // A unit that fills a batch leaves a last one partly empty, unless others wait.
            let waste = scatter.mean_share(|items| busy_alone_ms(curve, self.batch, items))
                / scatter.mean_share(|items| f64::from(items) * item_ms);
            only.busy_ms *= 1.0 + (1.0 - utilization) * (waste - 1.0).clamp(0.0, MOST_WASTE);
        }
        let queue = Queue { services, rate: items_per_ms / unit, wait_ms: self.wait_ms() };
        let chain = Chain::solve(&queue);
        let latencies = waits::latencies(&queue, &chain);

        // The chain knows the wait for a batch to fill, unless one unit fills it.
        let fill_ms = if queue.services.len() == 1 { self.wait_ms() } else { 0.0 };
        let beyond_a_unit =
            |items| alone_ms(curve, self.batch, items, fill_ms) - queue.services[0].latency_ms;
        let request = scatter.request(&latencies, beyond_a_unit);
        let [tail, rare_tail] = self.tails.map(|bits| TAIL_USED * f64::from_bits(bits));

        let score = normal_score(scatter.tail_of_each_queue(tail)).max(LEAST_SCORE);
        // A late request often has a large share too. That takes longer than a unit, and the
        // spreads of its batches add by squares.
        let for_its_share =
            (1.0 + request.delay_ms(tail.sqrt()) / queue.services[0].latency_ms).sqrt();
        let slow_ms = |size: usize| {
            let own = queue.service(size);
            for_its_share * own.latency_ms * slowdown(own.spread, score)
        };
        let mean_units = chain.mean_by_batch(|size| size as f64);
        let busy_ms = chain.mean_by_batch(|size| queue.service(size).busy_ms);
        let items_in = |units: f64| (unit * units).min(f64::from(self.batch));
        let figures = QueueFigures {
            mean_ms: request.mean_ms(),
            tail_ms: request.exceeded_by(tail),
            rare_tail_ms: request.exceeded_by(rare_tail),
            slow_batch_ms: chain.mean_by_unit(|size| slow_ms(size).powi(2)).sqrt(),
            most_others: items_in(chain.size_exceeded_by(tail) - 1.0),
            mean_batch: items_in(mean_units),
            busy_ratio: queue.rate * busy_ms / mean_units / utilization,
        };
        figures.at_least(curve.at(1.0).latency_ms)
    }

    /// At light load large batches never form, and leaving them out keeps the chain small. No more
    /// can gather than arrive during the longest batch so far, give or take five deviations.
    fn largest_batch(&self, curve: &Curve, items_per_ms: f64, together: f64) -> f64 {
        let mut largest = f64::from(self.batch);
        loop {
            let longest = random::durations(curve.at(largest)).last();
            let gathered = items_per_ms * longest.map_or(0.0, |(ms, _)| ms).max(self.wait_ms());
            let most = (gathered + 5.0 * ((gathered * together).sqrt() + together)).ceil();
            if most > 0.9 * largest {
                return largest;
            }
            largest = most;
        }
    }
}

/// What 1, 2, ... `units` take, which make a batch of `largest` items. The last may hold more or fewer
/// than that, and is timed so that the replica's capacity stays as it is.
fn services(curve: &Curve, largest: f64, unit: f64, units: f64) -> Vec<Service> {
    let at = |units: f64| curve.at((units * unit).min(largest));
    let mut services = Vec::from_iter((1..units as u32).map(|units| at(f64::from(units))));
    let (last, batches) = (at(units), units * unit / largest);
    services.push(Service {
        latency_ms: last.latency_ms * batches.max(1.0),
        busy_ms: curve.at(largest).busy_ms * batches,
        // The lognormal with the variance of so many batches in a row (Fenton and Wilkinson).
        spread: (last.spread.powi(2).exp_m1() / batches.max(1.0)).ln_1p().sqrt(),
    });
    services
}

/// The time for `items` that find a replica free: their full batches, and then the rest.
fn alone_ms(curve: &Curve, batch: u32, items: u32, fill_ms: f64) -> f64 {
    let (earlier_ms, last) = split(curve, batch, items);
    let start_ms = if last < batch { earlier_ms.max(fill_ms) } else { earlier_ms };
    start_ms + curve.at(f64::from(last)).latency_ms
}

fn busy_alone_ms(curve: &Curve, batch: u32, items: u32) -> f64 {
    let (earlier_ms, last) = split(curve, batch, items);
    earlier_ms + curve.at(f64::from(last)).busy_ms
}

/// The time for all but the last batch of `items`, and the size of that one.
fn split(curve: &Curve, batch: u32, items: u32) -> (f64, u32) {
    let earlier = (items - 1) / batch;
    let full_ms = curve.at(f64::from(batch)).busy_ms;
    (f64::from(earlier) * full_ms, items - earlier * batch)
}
