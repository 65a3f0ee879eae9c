//! The best effort when no plan fits. An autoscaler always needs a number.

use super::attributes::{Attribute, Attributes};
use super::budget::SearchBudget;
use super::cap::Cap;
use super::goals::optimize;
use super::problem::Problem;
use super::search::{Search, Solution};
use crate::base::limits::Limits;
use crate::base::numbers::bisect;
use crate::pipeline::{Allocation, Config, Goal, Queueing};

/// When no number of replicas can meet the SLO, stages are sized to be at most this busy.
const THROUGHPUT_UTILIZATION: f64 = 0.85;
/// The last few percent of latency can cost most of the bill, and the SLO is missed either way.
const LATENCY_GIVEN_UP: f64 = 1.1;
/// Stands in for a limit that not even an idle language model meets: queueing may double its time.
const TIMES_THE_FASTEST: f64 = 2.0;

pub fn best_effort(problem: &Problem, budget: &mut SearchBudget) -> Vec<Allocation> {
    let problem = &problem.extrapolating_where_nothing_is_covered();
    if let Some(solution) = with_impossible_limits_eased(problem, budget) {
        return solution.allocations;
    }
    if let Some(allocations) = within_limits(&problem.with_goal(Goal::Cost), budget) {
        return allocations;
    }
    // The floor is out of reach even when idle, so come as near to it as the other limits allow.
    if problem.limits().min_accuracy.is_some() {
        let limits = Limits { min_accuracy: None, ..problem.limits().clone() };
        let relaxed = problem.with_limits(limits).with_goal(Goal::Accuracy);
        let fitting = optimize(&relaxed, budget).map(|solution| solution.allocations);
        if let Some(allocations) = fitting.or_else(|| within_limits(&relaxed, budget)) {
            return allocations;
        }
    }
    smallest(problem)
}

/// Sizing a language model for throughput would give up its other limits too, and by far.
fn with_impossible_limits_eased(problem: &Problem, budget: &mut SearchBudget) -> Option<Solution> {
    if !problem.pipeline().has_a_language_model() {
        return None;
    }
    let (mut slo, floors) = (problem.slo(), problem.least_latencies());
    for (metric, limit_ms) in problem.slo().limits() {
        let fastest_ms = metric.compose(&problem.pipeline().routes, &floors);
        if fastest_ms > limit_ms {
            slo = slo.with(metric, TIMES_THE_FASTEST * fastest_ms);
        }
    }
    optimize(&problem.with_slo(slo).with_goal(Goal::Cost), budget)
}

/// Keeps every limit. Gives up latency first, and then load.
fn within_limits(problem: &Problem, budget: &mut SearchBudget) -> Option<Vec<Allocation>> {
    let (rate_rps, slo_ms) = (problem.rate_rps(), problem.slo().limit_ms());
    let relaxed = problem.without_slo().without_stage_slos();
    let unqueued = relaxed.without_queueing();
    if problem.fastest_path_ms() > slo_ms {
        let headroom =
            if problem.queueing() == Queueing::None { 1.0 } else { THROUGHPUT_UTILIZATION };
        if let Some(solution) = least_latency(&unqueued.at_rate(rate_rps / headroom), budget) {
            return Some(solution.allocations);
        }
    }
    if let Some(solution) = least_latency(&relaxed, budget) {
        let reachable = relaxed.with_slo_ms(slo_ms.max(solution.latency_ms * LATENCY_GIVEN_UP));
        return Some(optimize(&reachable, budget).unwrap_or(solution).allocations);
    }
    let mut carrying = optimize(&unqueued.at_rate(rate_rps.min(1e-6)), budget)?;
    bisect(0.0, rate_rps, 1e-3, |rate_rps| {
        optimize(&unqueued.at_rate(rate_rps), budget).map(|solution| carrying = solution).is_some()
    });
    Some(carrying.allocations)
}

/// The plan of least latency within the limits and the present SLO, to 0.1%.
pub fn least_latency(problem: &Problem, budget: &mut SearchBudget) -> Option<Solution> {
    let caps = Cap::all_of(problem);

    let mut fitting = |slo_ms: f64| {
        let trial = problem.with_slo_ms(slo_ms);
        Search { problem: &trial, caps: &caps }.minimize(
            Attributes::only(Attribute::Cost),
            None,
            budget,
        )
    };
    let mut too_tight_ms = problem.fastest_path_ms();
    if let Some(solution) = fitting(too_tight_ms.min(problem.slo().limit_ms())) {
        return Some(solution);
    }
    let mut best = fitting(problem.slo().limit_ms())?;
    while best.latency_ms > too_tight_ms * 1.001 {
        let middle_ms = (best.latency_ms * too_tight_ms).sqrt();
        match fitting(middle_ms) {
            Some(solution) => best = solution,
            None => too_tight_ms = middle_ms,
        }
    }
    Some(best)
}

/// For limits that not even the fewest replicas keep to.
fn smallest(problem: &Problem) -> Vec<Allocation> {
    if let Some(problems) = problem.by_shared_variant() {
        let cost = |allocations: &Vec<Allocation>| {
            allocations.iter().map(|one| one.resources().cost_per_hour).sum::<f64>()
        };
        let cheapest = problems.iter().map(smallest).min_by(|a, b| cost(a).total_cmp(&cost(b)));
        if let Some(allocations) = cheapest {
            return allocations;
        }
    }
    let order = |a: &&Config, b: &&Config| {
        let by_price = a.offer.cost_per_hour().total_cmp(&b.offer.cost_per_hour());
        by_price.then(b.server.capacity_rps().total_cmp(&a.server.capacity_rps()))
    };
    let allocations = problem.stages().iter().filter_map(|stage| {
        let config = stage.menu.iter().min_by(order)?.clone();
        Some(Allocation::single(config, stage.min_replicas.max(1)))
    });
    allocations.collect()
}
