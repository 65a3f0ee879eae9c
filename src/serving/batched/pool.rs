//! A queue that several replicas take batches from.
//!
//! Its state would be the progress of every replica, which is too much for a chain. These formulas
//! have the forms of queueing theory, and the `Factors` in them are fitted to the simulator.
//!
//! With one more replica, each has less load, so batches are smaller and waits rarer. Every formula
//! keeps to that direction in each of its terms, and so the latency never rises.
//!
//! `surprisal` is minus the logarithm of a chance: 1 is about the mean, and 4.6 the 99th percentile.

use super::figures::{QueueFigures, slowdown};
use super::majorant::Majorant;
use super::replica::size_seen_by_an_item;
use super::{Batched, Factors, norm};
use crate::base::numbers::normal_score;
use crate::catalog::profile::Service;
use crate::serving::Workload;

/// Terms of Erlang's sum beyond this ratio are lost in rounding.
const ERLANG_PRECISION: f64 = 1e12;

#[derive(Debug)]
pub struct Pool<'a> {
    server: &'a Batched,
    factors: &'a Factors,
    workload: &'a Workload,
    replicas: f64,
    batch: f64,
    utilization: f64,
    items_per_ms: f64,
    /// For each replica. Unlike the former, it has the margin on load.
    rate_each: f64,
    /// The items that arrive with a random item, itself included.
    group: f64,
    /// The most items that an earlier stage sends at once.
    burst_items: f64,
    wait_ms: f64,
    /// Of a full batch.
    spread: f64,
    /// Batches vary widely here. Their mean time is at most this line at their mean size (Jensen).
    busy: Majorant,
    /// Near a step, a small error in a batch's size would be a large one in its time.
    over_steps: Option<Majorant>,
    /// The batch of a replica that was free when its first item came.
    idle_batch: f64,
    /// The batch at which the replicas keep up.
    usual_batch: f64,
    /// How many requests can be served at once.
    slots: f64,
    /// The chance that a request finds every replica busy.
    wait_chance: f64,
}

impl<'a> Pool<'a> {
    pub fn new(
        server: &'a Batched,
        factors: &'a Factors,
        replicas: u32,
        workload: &'a Workload,
        utilization: f64,
    ) -> Self {
        let (curve, replicas, batch) =
            (server.curve(), f64::from(replicas), f64::from(server.batch));
        let items_per_ms = (workload.items_rps / 1000.0).max(f64::MIN_POSITIVE);
        let rate_each = utilization * server.capacity_rps / 1000.0;
        let group = size_seen_by_an_item(workload.group);
        let fills_batches = workload.group % batch == 0.0 || batch == 1.0;
        let wait_ms = if fills_batches { 0.0 } else { workload.batch_wait_ms };

        let busy = Majorant::new(curve, batch, |service| service.busy_ms);
        let idle_batch = (group + items_per_ms * wait_ms).min(batch);
        let usual_batch = busy.sustained_batch(rate_each, 0.0).max(idle_batch);

        // A request that needs several replicas waits unless they are all free.
        let batches_each = match workload.group.fract() {
            0.0 => (group / batch).ceil(),
            _ => (group / batch).max(1.0),
        };
        let replicas_each = batches_each.min(replicas);
        let slots = replicas / replicas_each;
        let slots = if replicas_each >= 2.0 { slots.floor() } else { slots };
        let starts_per_ms = rate_each * replicas / group.max(idle_batch);
        let offered = starts_per_ms * busy.at(usual_batch) * batches_each / replicas_each;
        // Replicas that were all busy are so again one batch later, more so the nearer to full.
        let recurrence = 1.0
            + factors.recurrence
                * (offered / slots).min(1.0).powf(factors.recurrence_onset)
                * (1.0 - 1.0 / batch);
        let wait_odds = recurrence * erlang_b_odds(slots, offered) / (1.0 - utilization);

        Self {
            server,
            factors,
            workload,
            replicas,
            batch,
            utilization,
            items_per_ms,
            rate_each,
            group,
            burst_items: workload.group * workload.upstream.largest_burst(workload.items_rps),
            wait_ms,
            spread: curve.at(batch).spread,
            busy,
            over_steps: curve.has_steps().then(|| Majorant::new(curve, batch, |s| s.latency_ms)),
            idle_batch,
            usual_batch,
            slots,
            wait_chance: wait_odds / (1.0 + wait_odds),
        }
    }

    pub fn figures(&self) -> QueueFigures {
        let Self { factors, workload, .. } = *self;
        let (tail_ms, tail_batch) = self.exceeded_by(workload.tail);
        let rare_tail_ms = match workload.path_stages {
            1 => tail_ms,
            _ => self.exceeded_by(workload.rare_tail()).0,
        };
        let free_ms = self.unhindered_ms(0.0) - self.fill_ms(0.0) * self.later_share();
        let (waited_ms, waited_batch) = self.delayed(factors.mean_surprisal);
        let mixed = |free: f64, waited: f64| free + self.wait_chance * (waited - free).max(0.0);

        let usual_batch = mixed(self.idle_batch, waited_batch);
        let slow_batch =
            usual_batch + factors.slow_batch_size.min(1.0) * (tail_batch - usual_batch).max(0.0);
        let score = normal_score(workload.tail / (self.group / self.batch).max(1.0));
        let (mean_batch, busy) = self.mean_batch_and_busy();
        let (mean_ms, burst_ms) = (mixed(free_ms, waited_ms), self.burst_ms());
        QueueFigures {
            mean_ms: mean_ms.max(burst_ms),
            tail_ms: tail_ms.max(burst_ms),
            rare_tail_ms,
            slow_batch_ms: self.slow_batch_ms(slow_batch, score),
            most_others: factors.pool_burst * (tail_batch - self.group).max(0.0),
            mean_batch,
            busy_ratio: busy / self.utilization,
        }
    }

    /// The latency that the share `tail` of requests exceed, and the size of their batch.
    fn exceeded_by(&self, tail: f64) -> (f64, f64) {
        let odds =
            self.wait_chance / tail + self.factors.wait_odds_margin * (1.0 - self.wait_chance);
        let surprisal = odds.ln().max(0.0);
        let (waited_ms, batch) = self.delayed(surprisal);
        let waited_ms = waited_ms * (1.0 + self.factors.pool_margin * surprisal.min(1.0));
        (waited_ms.max(self.unhindered_ms(-tail.ln())), batch.max(self.idle_batch))
    }

    /// An earlier stage's batch arrives all at once, and one replica takes as much of it as it can,
    /// however many are free.
    fn burst_ms(&self) -> f64 {
        self.server.curve().at(self.burst_items.min(self.batch)).latency_ms
    }

    /// Any smaller batch may be the slow one, so the most of theirs counts.
    fn slow_batch_ms(&self, batch: f64, score: f64) -> f64 {
        let curve = self.server.curve();
        if curve.knots().iter().all(|knot| knot.1.spread == 0.0) {
            return 0.0;
        }
        let excess_ms = |service: &Service| service.latency_ms * slowdown(service.spread, score);
        Majorant::new(curve, self.batch, excess_ms).at(batch)
    }

    fn own_ms(&self, batch: f64) -> f64 {
        match &self.over_steps {
            Some(majorant) => majorant.at(batch),
            None => self.server.curve().at(batch.min(self.batch)).latency_ms,
        }
    }

    /// The latency of a request that finds the replicas free.
    fn unhindered_ms(&self, surprisal: f64) -> f64 {
        let items = self.workload.group.ceil();
        let rounds = (items / (self.batch * self.replicas)).ceil();
        let earlier_ms = (rounds - 1.0) * self.busy.at(self.batch);
        if self.wait_ms == 0.0 {
            return earlier_ms + self.server.curve().at(items.min(self.batch)).latency_ms;
        }
        let others = self.items_per_ms * self.wait_ms;
        let surplus = self.factors.timeout_deviations * (surprisal * others * self.group).sqrt();
        // However few come on average, one request more is as likely as that mean.
        let one_more = if others / self.group > (-surprisal).exp() { self.group } else { 0.0 };
        earlier_ms + self.fill_ms(surprisal) + self.own_ms(items + (others + surplus).max(one_more))
    }

    /// How long the first item of a batch waits for the rest.
    fn fill_ms(&self, surprisal: f64) -> f64 {
        let own = if self.group > 1.0 { 0.0 } else { 1.0 };
        let requests = ((self.batch / self.group).ceil() - own).max(1.0);
        let gap_ms = self.group / self.items_per_ms;
        (gap_ms * (requests + self.factors.slow_fill * surprisal)).min(self.wait_ms)
    }

    /// How much less of that a random item waits: those after the first wait half.
    fn later_share(&self) -> f64 {
        0.5 * (1.0 - self.group / self.idle_batch).max(0.0)
    }

    /// The latency of a request that has to wait, and the size of its batch.
    fn delayed(&self, surprisal: f64) -> (f64, f64) {
        let Self { factors, replicas, group, items_per_ms, rate_each, usual_batch, .. } = *self;
        // A peak makes every replica's batch larger, by their share of its deviation.
        let variance = usual_batch * (group + self.spread.powi(2).exp_m1() * usual_batch);
        let surplus = factors.peak_deviations * (surprisal * variance / replicas).sqrt();
        let peak_batch = self.busy.sustained_batch(rate_each, surplus);
        let batch_ms = self.busy.at(peak_batch.max(usual_batch));

        // From 0, where replicas are often free, to 1, where they never are.
        let gathered = rate_each * batch_ms;
        let free = self.idle_batch / gathered;
        let saturation = (1.0 - free).max(0.0).powf(factors.saturation_shape);

        let lockstep_ms = (saturation * self.lockstep_ms(surprisal)).min(batch_ms);
        let next_free_ms = batch_ms * self.next_free_share(surprisal);
        let backlog_ms = self.backlog_ms(surprisal);
        // Without batches, the backlog's formula has the wait for a free replica in it.
        let beside_ms = factors.wait_beside_backlog * (1.0 - 1.0 / self.batch) * next_free_ms;
        let wait_ms = next_free_ms
            .max(norm([backlog_ms, beside_ms], 1.0 + factors.backlog_independence))
            .max(norm([backlog_ms, lockstep_ms], 1.0 + factors.lockstep_independence));

        // The batch takes all that came since the last one began. Busy replicas bunch up, like
        // buses, so that gap can be a good part of a batch's time however many there are.
        let gap = factors.long_gap * (1.0 - (-factors.gap_onset * surprisal).exp());
        let others = items_per_ms * batch_ms * gap;
        let surplus = factors.batch_deviations * (surprisal * others * group).sqrt();
        let batch = (self.workload.group.ceil() + others + surplus).min(self.batch);
        let own_ms = if surprisal > 0.0 { self.own_ms(batch) } else { self.server.floor_ms };
        (wait_ms + own_ms, batch)
    }

    /// The wait for the first of the busy replicas to finish, as a share of a batch. If they finish
    /// at uniform times, it is over x with the chance (1 - x)^slots.
    fn next_free_share(&self, surprisal: f64) -> f64 {
        1.0 - (-self.factors.next_free * surprisal / self.slots).exp()
    }

    /// Where a large batch takes hardly longer than a small one, replicas that start together stay
    /// together, and the pool serves like one replica. A spread of service times breaks that up.
    fn lockstep_ms(&self, surprisal: f64) -> f64 {
        let factors = self.factors;
        let small_ms = self.busy.at(self.idle_batch);
        let large_ms = self.busy.at((self.items_per_ms * small_ms).max(self.idle_batch));
        let flatness = (small_ms / large_ms).powf(factors.lockstep_flatness);
        let unbroken = (-factors.lockstep_breakup * self.spread).exp();
        factors.lockstep * small_ms * flatness * unbroken * (1.0 - (-surprisal).exp())
    }

    /// The wait behind full batches. A backlog's chance falls exponentially with its length, and
    /// spread adds to it as in Pollaczek and Khinchine's formula.
    fn backlog_ms(&self, surprisal: f64) -> f64 {
        let Self { factors, utilization, group, batch, .. } = *self;
        let variance = self.spread.powi(2).exp_m1();
        let uneven =
            factors.backlog_spread * variance * batch * utilization / (2.0 - 2.0 * utilization);
        let ahead = factors.backlog * surprisal * (group / backlog_decay(utilization) + uneven);
        let own = factors.backlog_group * group + (self.workload.group.ceil() - batch).max(0.0);

        // Room in the batches takes up a peak, the more so if they grow only slowly towards full.
        let steepness = 1.0 - self.busy.at(1.0) / self.busy.at(batch);
        let room = (batch - group).max(0.0) * (1.0 - utilization);
        let taken_up = factors.spare_room * room * steepness;
        let beyond_one = self.burst_items - self.workload.group;
        let burst = factors.burst_backlog * utilization.powf(factors.burst_onset) * beyond_one;
        let item_ms = 1000.0 / (self.replicas * self.server.capacity_rps);
        item_ms * (ahead + (own + burst) * surprisal.min(1.0) - taken_up).max(0.0)
    }

    /// For power. Those who wait go with what gathers until a replica is free.
    fn mean_batch_and_busy(&self) -> (f64, f64) {
        let rate = self.rate_each;
        let busy_ms = |batch: f64| self.server.curve().at(batch).busy_ms;
        let gathered = rate * busy_ms(self.usual_batch) * (1.0 - 0.5 / self.replicas);
        let waited_batch = (self.idle_batch + gathered).min(self.batch);
        let batches_each =
            (1.0 - self.wait_chance) / self.idle_batch + self.wait_chance / waited_batch;
        let mean_batch = (1.0 / batches_each).max(self.busy.sustained_batch(rate, 0.0));
        (mean_batch, (rate * busy_ms(mean_batch) / mean_batch).min(1.0))
    }
}

/// The odds that all of `servers` are busy under `offered` load, if nothing waited. Divided by
/// 1 - utilisation, they are the odds of waiting in Erlang's C formula.
fn erlang_b_odds(servers: f64, offered: f64) -> f64 {
    let (mut sum, mut term, mut left) = (0.0, 1.0, servers);
    let per_offered = 1.0 / offered;
    while left > 0.0 && term * ERLANG_PRECISION > sum && sum < ERLANG_PRECISION {
        term *= left.max(1.0) * per_offered;
        sum += term * left.min(1.0);
        left -= 1.0;
    }
    1.0 / sum.min(ERLANG_PRECISION)
}

/// Each further item in a backlog is e^x times less likely, where utilisation x (e^x - 1) = x
/// (Cramér and Lundberg). This is that root to within 1%.
fn backlog_decay(utilization: f64) -> f64 {
    let slack = -utilization.ln();
    slack + (slack + slack * slack / 12.0).ln_1p()
}
