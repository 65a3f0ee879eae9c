//! What happens between the rate at which replicas just hold the SLO and the rate that swamps them.
//!
//! With a queue for each replica that is a slope, some 13% wide. With a shared queue it is a cliff.

use serde::{Deserialize, Serialize};

use crate::pipeline::Allocation;
use crate::planner::Problem;

/// An overload counts as brief if new replicas end it within this time.
const BRIEF_S: f64 = 35.0;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Cliff {
    /// The share of requests that may miss.
    pub allowance: f64,
    /// How far capacity is above the rate that just holds, as a share of that rate.
    width: f64,
    /// From 0 to 1: how much of a brief overload is borne. Less, the longer new replicas take.
    #[serde(rename = "patience")]
    overload_tolerance: f64,
}

impl Default for Cliff {
    fn default() -> Self {
        Self { allowance: 0.01, width: 0.0, overload_tolerance: 0.0 }
    }
}

impl Cliff {
    pub fn of(problem: &Problem, allocations: &[Allocation], lead_s: f64) -> Self {
        // That of the dearest stage, because the bottleneck changes with every replica.
        let cost = |allocation: &Allocation| {
            f64::from(allocation.main.replicas) * allocation.main.config.offer.cost_per_hour()
        };
        let dearest = allocations.iter().enumerate().max_by(|a, b| cost(a.1).total_cmp(&cost(b.1)));
        let width = dearest.map_or(0.0, |(index, allocation)| {
            let (config, replicas) = (&allocation.main.config, allocation.main.replicas.max(1));
            let holding_rps = config.server.highest_rate(
                replicas,
                &problem.stages()[index].unit_workload,
                0.9 * problem.slo().limit_ms(),
            );
            if holding_rps > 0.0 {
                f64::from(replicas) * config.server.capacity_rps() / holding_rps - 1.0
            } else {
                0.0
            }
        });
        let overload_tolerance = (BRIEF_S / lead_s).sqrt().min(1.0);
        Self { allowance: problem.slo().tail(), width: width.clamp(0.0, 1.0), overload_tolerance }
    }

    /// The share of requests that miss when the load is `ratio` times the rate that just holds:
    /// the allowance at 1, and most of them past capacity.
    pub fn miss_share(self, ratio: f64) -> f64 {
        let steepness = (4.6 / self.width.ln_1p()).clamp(10.0, 100.0);
        let odds = self.allowance / (1.0 - self.allowance) * ratio.min(10.0).powf(steepness);
        odds / (1.0 + odds)
    }

    /// The ratio of load to the holding rate that is so far along the way to capacity.
    fn along(self, share: f64) -> f64 {
        1.0 + share * self.width.min(0.15)
    }

    /// A brief overload costs a few misses, which is less than a lighter variant costs.
    pub fn switches_above(self) -> f64 {
        self.along(0.68 * self.overload_tolerance)
    }

    pub fn switches_back_below(self) -> f64 {
        self.along(0.35 * self.overload_tolerance)
    }

    /// Where switches begin to cost accuracy, given that replica counts are rounded up.
    pub fn lightens_above(self) -> f64 {
        self.along(0.38)
    }

    /// The least share of the load that a stage which can switch is sized for.
    pub fn floor(self) -> f64 {
        1.0 / self.along(0.3)
    }
}
