//! The best configuration for one steady rate.
//!
//! `candidates` lists what each stage could run, `queueing` composes their latencies, and `search`
//! finds the optimum for that model. `goals` turns each goal into searches.

mod attributes;
mod budget;
mod candidates;
mod cap;
mod effort;
mod explain;
mod goals;

mod report;
mod search;

pub use budget::Budget;
pub use effort::{best_effort, fastest_path_ms};
pub use explain::breakpoints::{Breakpoints, breakpoints};
pub use explain::frontier::{Frontier, frontier};
pub use explain::variants::why_variants_lost;
pub use explain::what_if::{Evaluation, Pin, given, pinned};
pub use goals::optimize;

pub use report::{Plan, StagePlan, highest_rate, holds};
pub use search::Solution;

use crate::base::reason::Reason;
use crate::pipeline::{Goal, Resolved};
use explain::causes;

const MOST_QUICK_CONFIGS: usize = 1500;

/// The plan for `rate_rps`: the optimum, or the best effort with its causes.
pub fn plan(pipeline: &Resolved, rate_rps: f64) -> Plan {
    let mut budget = Budget::full();
    match optimize(pipeline, rate_rps, &mut budget) {
        Some(solution) => fitting(pipeline, rate_rps, &solution, &budget),
        None => infeasible(pipeline, rate_rps, &budget),
    }
}

/// The same plan as `plan`, if it takes so little work that it needs no thread of its own.
pub fn quick_plan(pipeline: &Resolved, rate_rps: f64) -> Option<Plan> {
    // The budget cannot stop the first bound, whose work grows with the size of the problem.
    let size = pipeline.stages.iter().map(|stage| stage.configs.len()).sum::<usize>()
        * pipeline.graph.paths.len();
    let ordered = (0..pipeline.stages.len())
        .all(|stage| pipeline.workload(stage, rate_rps).more_replicas_never_hurt());
    if size > if ordered { MOST_QUICK_CONFIGS } else { MOST_QUICK_CONFIGS / 20 } {
        return None;
    }
    let mut budget = Budget::quick();
    let solution = optimize(pipeline, rate_rps, &mut budget).filter(|_| !budget.exhausted)?;
    Some(fitting(pipeline, rate_rps, &solution, &budget))
}

fn fitting(pipeline: &Resolved, rate_rps: f64, solution: &Solution, budget: &Budget) -> Plan {
    let mut plan = Plan::of(pipeline, rate_rps, &solution.allocations);
    plan.optimal = plan.feasible && !budget.exhausted;
    let verdict = match pipeline.objective.goal {
        _ if budget.exhausted => Reason::PlanUnproven,
        _ if !plan.feasible => Reason::ReplicaRateIgnored,
        Goal::Accuracy => Reason::MostAccurate,
        Goal::Cost => Reason::Cheapest,
        Goal::Energy => Reason::LeastPower,
        Goal::Weighted => Reason::BestWeighted,
    };
    plan.reasons.insert(0, verdict.into());
    plan.add_reasons(causes::short_replicas(pipeline));
    plan.add_reasons(pipeline.notes.iter().cloned());
    plan
}

fn infeasible(pipeline: &Resolved, rate_rps: f64, spent: &Budget) -> Plan {
    let allocations = best_effort(pipeline, rate_rps, &mut Budget::full());
    let mut plan = Plan::of(pipeline, rate_rps, &allocations);
    plan.add_reasons(spent.exhausted.then_some(Reason::BestEffortUnproven));
    if !plan.feasible {
        plan.add_reasons(causes::causes(pipeline, rate_rps, &mut Budget::full()));
        plan.add_reasons(causes::short_replicas(pipeline));
    }
    if plan.unserved_rps > 0.0 {
        let (stage, unserved_rps) = (plan.bottleneck.clone(), plan.unserved_rps);
        plan.add_reasons([Reason::LoadUnserved { stage, unserved_rps, rate_rps }]);
    }
    plan.add_reasons(pipeline.notes.iter().cloned());
    plan
}
