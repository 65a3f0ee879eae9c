//! One queue's usual state: how large its batches are, and how often an item has to wait.

use super::group::Group;
use crate::catalog::profile::Curve;

#[derive(Debug)]
pub struct Queue<'a> {
    curve: &'a Curve,
    pub max_batch: f64,
    pub servers: f64,
    pub items_per_ms: f64,
    pub group: Group,
    pub batch_wait_ms: f64,
    /// The batch that a replica runs when it was free as the first item came.
    pub idle_batch: f64,
    pub typical_batch: f64,
    /// The chance that an item finds every replica busy.
    pub wait_chance: f64,
    /// The time that the whole pool spends on an item in full batches.
    pub item_ms: f64,
    /// The share of a typical batch's time that does not grow with its size.
    pub fixed_share: f64,
    /// How many more items the next batch gathers for each further item in this one.
    pub carry_over: f64,
    pub rush_decay: f64,
    pub backlog_decay: f64,
    /// The lognormal sigma of service times, and their relative variance.
    pub spread: f64,
    pub service_variance: f64,
}

impl<'a> Queue<'a> {
    pub fn new(
        curve: &'a Curve,
        max_batch: f64,
        servers: f64,
        items_per_ms: f64,
        group: Group,
        batch_wait_ms: f64,
    ) -> Self {
        let idle_batch = (group.together + items_per_ms * batch_wait_ms).min(max_batch);
        let least_batch =
            keeping_up_batch(curve, max_batch, items_per_ms / servers).clamp(idle_batch, max_batch);
        let mut queue = Self {
            curve,
            max_batch,
            servers,
            items_per_ms,
            group,
            batch_wait_ms,
            idle_batch,
            typical_batch: least_batch,
            wait_chance: 0.0,
            item_ms: curve.at(max_batch).busy_ms / (max_batch * servers),
            fixed_share: 1.0,
            carry_over: 1e-12,
            rush_decay: f64::INFINITY,
            backlog_decay: 0.0,
            spread: 0.0,
            service_variance: 0.0,
        };
        // Waiting makes batches larger, and larger batches make waiting likelier.
        let rounds = if idle_batch < max_batch { 2 } else { 1 };
        for _ in 0..rounds {
            queue.settle(least_batch);
        }
        queue.backlog_decay = decay(queue.utilization());
        if max_batch > 1.0 {
            queue.measure_growth();
        }
        if curve.has_spread() {
            // Single sizes often have a freak p99, and the queue meets every size near the typical.
            let sizes = [1.0, queue.typical_batch, (3.0 * queue.typical_batch).min(max_batch)];
            queue.spread = sizes.iter().map(|&size| curve.at(size).spread).fold(0.0, f64::max);
            queue.service_variance = queue.spread.powi(2).exp_m1();
        }
        queue
    }

    /// How service time grows from the typical batch to a full one.
    fn measure_growth(&mut self) {
        let from = self.typical_batch.min(self.max_batch - 1.0);
        let slope = (self.busy_ms(self.max_batch) - self.busy_ms(from)) / (self.max_batch - from);
        self.fixed_share =
            (1.0 - slope * self.typical_batch / self.busy_ms(self.typical_batch)).clamp(0.0, 1.0);
        self.carry_over = (self.items_per_ms * slope / self.servers).clamp(1e-12, 0.995);
        self.rush_decay = decay(self.carry_over);
    }

    fn settle(&mut self, least_batch: f64) {
        let offered = self.items_per_ms * self.busy_ms(self.typical_batch) / self.idle_batch;
        let pressure = offered / self.servers;
        let all_busy = erlang_b(self.slots(), offered / self.replicas_per_request());
        // Erlang's C formula, for a replica that clears a whole batch of the queue when it is free.
        let cleared = (1.0 - self.utilization().powi(2)) / (1.0 + pressure);
        self.wait_chance = all_busy / (all_busy + (1.0 - all_busy) * cleared);
        // Those who wait go with what gathers until a replica is free; one replica is more regular.
        let gathered = 1.0 + pressure * (1.0 - 1.35 / (self.servers * (2.0 + pressure)));
        let waiting_batch = (self.idle_batch * gathered).min(self.max_batch);
        let batches_per_item =
            (1.0 - self.wait_chance) / self.idle_batch + self.wait_chance / waiting_batch;
        self.typical_batch = (1.0 / batches_per_item).max(least_batch).min(self.max_batch);
    }

    pub fn latency_ms(&self, batch: f64) -> f64 {
        self.curve.at(batch.min(self.max_batch)).latency_ms
    }

    pub fn busy_ms(&self, batch: f64) -> f64 {
        self.curve.at(batch.min(self.max_batch)).busy_ms
    }

    /// The load against what full batches could carry.
    pub fn utilization(&self) -> f64 {
        self.items_per_ms * self.item_ms
    }

    pub fn busy(&self) -> f64 {
        let batches_per_ms = self.items_per_ms / self.typical_batch;
        (batches_per_ms * self.busy_ms(self.typical_batch) / self.servers).min(1.0)
    }

    /// How many requests can be served at once. One that needs several replicas has to wait
    /// unless they are all free.
    pub fn slots(&self) -> f64 {
        let slots = self.servers / self.replicas_per_request();
        if self.replicas_per_request() >= 2.0 { slots.floor() } else { slots }
    }

    fn replicas_per_request(&self) -> f64 {
        (self.group.together / self.max_batch).clamp(1.0, self.servers)
    }

    pub fn batches_per_request(&self) -> f64 {
        self.group.queues_reached * (self.group.together / self.max_batch).max(1.0)
    }
}

/// The batch size from which on one replica serves items as fast as they come. On a staircase a
/// smaller one may keep up too, but a queue that a rush has pushed past it stays there.
fn keeping_up_batch(curve: &Curve, max_batch: f64, items_per_ms: f64) -> f64 {
    // How many more items arrive during a batch than it serves.
    let surplus_at = |batch: f64, busy_ms: f64| (batch, items_per_ms * busy_ms - batch);
    let smaller = curve.knots().iter().rev().filter(|knot| knot.0 < max_batch);
    let smaller = smaller.map(|(batch, service)| surplus_at(*batch, service.busy_ms));
    let mut above = surplus_at(max_batch, curve.at(max_batch).busy_ms);
    for (batch, surplus) in smaller.chain([surplus_at(0.0, curve.at(1.0).busy_ms)]) {
        if surplus > 0.0 {
            return batch + (above.0 - batch) * surplus / (surplus - above.1);
        }
        above = (batch, surplus);
    }
    0.0
}

/// The chance that all of `servers` are busy under `offered` load, if nothing waited.
fn erlang_b(servers: f64, offered: f64) -> f64 {
    let (mut sum, mut term, mut left) = (1.0, 1.0, servers);
    // Stops once further terms, or the result, are too small to matter.
    while left > 0.0 && term > 1e-4 * sum && sum < 1e9 {
        term *= left.max(1.0) / offered;
        sum += term * left.min(1.0);
        left -= 1.0;
    }
    1.0 / sum
}

/// How fast the chance of a backlog falls with each item in it (Cramér and Lundberg): the root
/// of utilization x (e^x - 1) = x, to within 1%.
fn decay(utilization: f64) -> f64 {
    let slack = -utilization.ln();
    slack + (slack + slack * slack / 12.0).ln_1p()
}
