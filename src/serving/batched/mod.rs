//! The latency of a server that runs whole batches. docs/queueing.md explains the model.
//!
//! A queue with one `replica` is a Markov chain, whose results a `table` keeps. A queue that a
//! `pool` of replicas shares has formulas. Both give `QueueFigures`, which become a prediction here.
//!
//! The solver relies on `bound`. So that it stays true, every step from the figures to
//! the prediction is a function that never falls when a figure rises.

mod factors;
mod figures;
mod majorant;
mod pool;
mod replica;
mod server;
mod shape;
mod table;

use std::ops::RangeInclusive;

pub use factors::Factors;
pub use server::Batched;

use super::{Latency, Prediction, Queueing, TokenTimes, Workload};
use crate::base::numbers::bisect;
use figures::QueueFigures;
use pool::Pool;
use replica::Replica;

/// The least utilisation that is analysed. An idle stage is the limit of a nearly idle one.
const IDLE: f64 = 1e-12;
/// The most, which leaves room for the margin on load.
const SATURATED: f64 = 0.995;
/// The margin on latency is at most this many times the time spent queueing, so that a stage which
/// never queues is predicted exactly.
const MARGIN_FADE: f64 = 10.0;
/// The margin on load grows as this power of utilisation, so half of it applies at 92%.
const MARGIN_ONSET: i32 = 8;
/// A mean of 100 repeats, which a p99 takes, is uncertain by two standard errors: this share of
/// their spread. The load is raised by that, up to the 2% at which a profiler stops repeating.
const PROFILE_ERROR: f64 = 0.2;
const MOST_PROFILE_ERROR: f64 = 0.02;

impl Batched {
    pub fn predict(&self, replicas: u32, workload: &Workload) -> Prediction {
        self.predict_with(&Factors::FITTED, replicas, workload)
    }

    pub fn predict_with(
        &self,
        factors: &Factors,
        replicas: u32,
        workload: &Workload,
    ) -> Prediction {
        let (mean_batch, tokens) = (f64::from(self.batch), TokenTimes::default());
        if replicas < workload.fewest_replicas(self.capacity_rps) {
            return Prediction {
                mean_ms: f64::INFINITY,
                tail_ms: f64::INFINITY,
                tokens,
                busy: 1.0,
                mean_batch,
            };
        }
        let replicas = replicas.max(1);
        let utilization = self.utilization(replicas, workload);
        if workload.queueing == Queueing::None {
            let latency_ms = self.full_batch_ms;
            return Prediction {
                mean_ms: latency_ms,
                tail_ms: latency_ms,
                tokens,
                busy: utilization,
                mean_batch,
            };
        }
        let raised = self.raised(factors, utilization);
        let figures = if workload.queueing == Queueing::Shared && replicas > 1 {
            Pool::new(self, factors, replicas, workload, raised).figures()
        } else {
            let replica = Replica::new(self, replicas, workload);
            let own = table::of_own(self, replica, raised);
            // They are below it anyway, but for rounding. This makes sure.
            own.no_better_than(&table::of_minorant(self, workload, raised))
        };
        let Latency { mean_ms, tail_ms, .. } = self.latency(factors, &figures, workload);
        let busy = (figures.busy_ratio * utilization).min(1.0);
        Prediction { mean_ms, tail_ms, tokens, busy, mean_batch: figures.mean_batch }
    }

    /// Tables and the pool's formulas never rise with more replicas, so the most give the bound.
    pub fn bound(&self, replicas: RangeInclusive<u32>, workload: &Workload) -> Latency {
        let (fewest, most) = replicas.into_inner();
        let of_minorant = |replicas: u32| {
            let factors = &Factors::FITTED;
            let raised = self.raised(factors, self.utilization(replicas, workload));
            self.latency(factors, &table::of_minorant(self, workload, raised), workload)
        };
        match workload.queueing {
            Queueing::None => self.predict(most, workload).latency(),
            Queueing::PerReplica => of_minorant(most),
            Queueing::Shared if most <= 1 => of_minorant(1),
            Queueing::Shared if fewest <= 1 => of_minorant(1).min(self.bound(2..=most, workload)),
            Queueing::Shared => self.predict(most, workload).latency(),
        }
    }

    pub fn more_replicas_never_hurt(&self, fewest: u32, workload: &Workload) -> bool {
        match workload.queueing {
            Queueing::None => true,
            // One replica has the chain, and several have the formulas.
            Queueing::Shared => fewest > 1,
            // Items that scatter over more replicas are likelier to meet a slow one.
            Queueing::PerReplica => {
                !Replica::new(self, fewest.max(1), workload).may_gain_from_load()
                    && workload.group == 1.0
            }
        }
    }

    pub fn highest_rate(&self, replicas: u32, workload: &Workload, latency_ms: f64) -> f64 {
        let fits = |items_rps| {
            self.predict(replicas, &Workload { items_rps, ..*workload }).tail_ms <= latency_ms
        };
        let most = f64::from(replicas) * self.capacity_rps * workload.max_utilization();
        if fits(most) { most } else { bisect(0.0, most, 1e-3, fits) }
    }

    fn utilization(&self, replicas: u32, workload: &Workload) -> f64 {
        workload.items_rps / (f64::from(replicas.max(1)) * self.capacity_rps)
    }

    /// The utilisation with its margins.
    fn raised(&self, factors: &Factors, utilization: f64) -> f64 {
        let for_chance = factors.load_margin * utilization.powi(MARGIN_ONSET);
        let for_the_profile = (PROFILE_ERROR * self.own.most_spread).min(MOST_PROFILE_ERROR);
        (utilization * (1.0 + for_chance + for_the_profile)).clamp(IDLE, SATURATED)
    }

    /// What the stage adds to a path.
    fn latency(&self, factors: &Factors, queue: &QueueFigures, workload: &Workload) -> Latency {
        let (mut mean_ms, mut tail_ms) = (queue.mean_ms.min(queue.tail_ms), queue.tail_ms);
        if workload.path_stages > 1 {
            // The median of a sum is near the sum of the means, and not of the medians.
            mean_ms = queue.mean_ms;
            // Four stages that each delay 0.5% of requests have no excess at the p99, yet their
            // path delays 2%. Its p99 is one stage's p99.75, and with half of that excess from
            // each, the root of the four squares comes to it.
            let rare_excess_ms = queue.rare_tail_ms - mean_ms;
            let rare_ms = mean_ms + rare_excess_ms / f64::from(workload.path_stages).sqrt();
            tail_ms = tail_ms.max(rare_ms).max(mean_ms);
        }
        if queue.slow_batch_ms > 0.0 {
            let excesses = [tail_ms - mean_ms, factors.slow_batch * queue.slow_batch_ms];
            tail_ms = mean_ms + norm(excesses, 1.0 + factors.slow_batch_independence);
        }
        if workload.stages_after > 0 {
            tail_ms += self.burst_ms(factors, queue, workload);
        }
        let queueing_ms = (tail_ms - self.floor_ms).max(0.0);
        tail_ms += factors.latency_margin * tail_ms.min(MARGIN_FADE * queueing_ms);
        Latency::new(mean_ms, tail_ms)
    }

    /// A batch reaches the next stage all at once, and its items queue behind each other there. A
    /// stage that keeps up clears them in less time than they took to arrive, so that time is the
    /// scale of the delay.
    fn burst_ms(&self, factors: &Factors, queue: &QueueFigures, workload: &Workload) -> f64 {
        let arrival_ms = 1000.0 * queue.most_others / workload.items_rps.max(f64::MIN_POSITIVE);
        let longest_ms = self.full_batch_ms + workload.batch_wait_ms;
        // Later stages serve a burst as one batch, and so pass it on.
        let reach = f64::from(workload.stages_after).powf(factors.burst_reach);
        let share = (arrival_ms / longest_ms).min(1.0);
        // At light load, even the slowest requests seldom have another in their batch.
        let chance = queue.most_others.min(1.0);
        factors.burst * reach * chance * longest_ms * share.powf(1.0 + factors.burst_dilution)
    }
}

/// Adds two delays that seldom come together: in full at an exponent of 1, by squares at 2.
fn norm([a, b]: [f64; 2], exponent: f64) -> f64 {
    (a.powf(exponent) + b.powf(exponent)).powf(1.0 / exponent)
}
