//! The best effort when no plan fits. An autoscaler always needs a number.

use super::attributes::{Attribute, Attributes};
use super::budget::Budget;
use super::cap::Cap;
use super::goals::optimize;
use super::search::{Search, Solution};
use crate::base::bounds::LATENCY_MS;
use crate::base::numbers::bisect;
use crate::pipeline::{Allocation, Config, Goal, Queueing, Resolved};

/// When no number of replicas can meet the SLO, stages are sized to be at most this busy.
const THROUGHPUT_UTILIZATION: f64 = 0.85;
/// The last few percent of latency can cost most of the bill, and the SLO is missed either way.
const LATENCY_GIVEN_UP: f64 = 1.1;

pub fn best_effort(pipeline: &Resolved, rate_rps: f64, budget: &mut Budget) -> Vec<Allocation> {
    let mut relaxed = pipeline.clone();
    relaxed.objective = Goal::Cost.into();
    if let Some(allocations) = within_limits(&relaxed, rate_rps, budget) {
        return allocations;
    }
    // The floor is out of reach even when idle, so come as near to it as the other limits allow.
    if relaxed.limits.min_accuracy.take().is_some() {
        relaxed.objective = Goal::Accuracy.into();
        let fitting = optimize(&relaxed, rate_rps, budget).map(|solution| solution.allocations);
        if let Some(allocations) = fitting.or_else(|| within_limits(&relaxed, rate_rps, budget)) {
            return allocations;
        }
    }
    smallest(pipeline)
}

/// Keeps every limit. Gives up latency first, and then load.
fn within_limits(
    pipeline: &Resolved,
    rate_rps: f64,
    budget: &mut Budget,
) -> Option<Vec<Allocation>> {
    let mut relaxed = without_slos(pipeline);
    if fastest_path_ms(pipeline) > pipeline.slo.limit_ms {
        let unqueued = Resolved { queueing: Queueing::None, ..relaxed.clone() };
        let headroom =
            if pipeline.queueing == Queueing::None { 1.0 } else { THROUGHPUT_UTILIZATION };
        if let Some(solution) = least_latency(&unqueued, rate_rps / headroom, budget) {
            return Some(solution.allocations);
        }
    }
    if let Some(solution) = least_latency(&relaxed, rate_rps, budget) {
        relaxed.slo.limit_ms = pipeline.slo.limit_ms.max(solution.latency_ms * LATENCY_GIVEN_UP);
        return Some(optimize(&relaxed, rate_rps, budget).unwrap_or(solution).allocations);
    }
    relaxed.queueing = Queueing::None;
    let mut carrying = optimize(&relaxed, rate_rps.min(1e-6), budget)?;
    bisect(0.0, rate_rps, 1e-3, |rate_rps| {
        optimize(&relaxed, rate_rps, budget).map(|solution| carrying = solution).is_some()
    });
    Some(carrying.allocations)
}

pub fn without_slos(pipeline: &Resolved) -> Resolved {
    let mut relaxed = Resolved {
        slo: crate::pipeline::Slo { limit_ms: 100.0 * LATENCY_MS.end(), ..pipeline.slo },
        ..pipeline.clone()
    };
    relaxed.stages.iter_mut().for_each(|stage| stage.max_latency_ms = f64::INFINITY);
    relaxed
}

/// The plan of least latency within the limits and the present SLO, to 0.1%.
pub fn least_latency(pipeline: &Resolved, rate_rps: f64, budget: &mut Budget) -> Option<Solution> {
    let caps = Cap::all_of(pipeline);
    let mut trial = pipeline.clone();
    let mut fitting = |slo_ms: f64| {
        trial.slo.limit_ms = slo_ms;
        Search { pipeline: &trial, rate_rps, caps: &caps }.minimize(
            Attributes::only(Attribute::Cost),
            None,
            budget,
        )
    };
    let mut too_tight_ms = fastest_path_ms(pipeline);
    if let Some(solution) = fitting(too_tight_ms.min(pipeline.slo.limit_ms)) {
        return Some(solution);
    }
    let mut best = fitting(pipeline.slo.limit_ms)?;
    while best.latency_ms > too_tight_ms * 1.001 {
        let middle_ms = (best.latency_ms * too_tight_ms).sqrt();
        match fitting(middle_ms) {
            Some(solution) => best = solution,
            None => too_tight_ms = middle_ms,
        }
    }
    Some(best)
}

/// The latency of the slowest path when every stage is idle on its fastest configuration.
pub fn fastest_path_ms(pipeline: &Resolved) -> f64 {
    let latency = |config: &Config| config.server.least_latency_ms(pipeline.queueing);
    let fastest = |&stage: &usize| {
        pipeline.stages[stage].configs.iter().map(latency).fold(f64::MAX, f64::min)
    };
    pipeline.graph.paths.iter().map(|path| path.iter().map(fastest).sum()).fold(0.0, f64::max)
}

/// For limits that not even the fewest replicas keep to.
fn smallest(pipeline: &Resolved) -> Vec<Allocation> {
    let order = |a: &&Config, b: &&Config| {
        let by_price = a.offer.cost_per_hour().total_cmp(&b.offer.cost_per_hour());
        by_price.then(b.server.capacity_rps().total_cmp(&a.server.capacity_rps()))
    };
    let allocations = pipeline.stages.iter().filter_map(|stage| {
        let config = stage.configs.iter().min_by(order)?.clone();
        Some(Allocation::single(config, stage.min_replicas.max(1)))
    });
    allocations.collect()
}
