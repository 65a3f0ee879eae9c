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

use crate::base::numbers::brief;
use crate::base::reason::{Code, Reason};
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
        _ if budget.exhausted => Reason::new(
            Code::BudgetExhausted,
            "The search used up its budget: this is the best plan found, and a better one may \
             exist.",
        ),
        _ if !plan.feasible => Reason::new(
            Code::Infeasible,
            "No variant reaches `min_replica_rps`; this is the best plan without it.",
        ),
        Goal::Accuracy => Reason::new(
            Code::Optimal,
            "The most accurate plan that fits, and the cheapest of those.",
        ),
        Goal::Cost => Reason::new(
            Code::Optimal,
            "The cheapest plan that fits, and the most accurate of those.",
        ),
        Goal::Energy => Reason::new(
            Code::Optimal,
            "The plan that fits on the least power, and the most accurate of those.",
        ),
        Goal::Weighted => {
            Reason::new(Code::Optimal, "The plan that fits with the largest weighted value.")
        }
    };
    plan.reasons.insert(0, verdict);
    plan.reasons.extend(causes::short_replicas(pipeline));
    plan.reasons.extend_from_slice(&pipeline.notes);
    plan
}

fn infeasible(pipeline: &Resolved, rate_rps: f64, spent: &Budget) -> Plan {
    let allocations = best_effort(pipeline, rate_rps, &mut Budget::full());
    let mut plan = Plan::of(pipeline, rate_rps, &allocations);
    if spent.exhausted {
        let message =
            "The search used up its budget: this is the best effort, and a better plan may exist.";
        plan.reasons.push(Reason::new(Code::BudgetExhausted, message));
    }
    if !plan.feasible {
        plan.reasons.extend(causes::causes(pipeline, rate_rps, &mut Budget::full()));
        plan.reasons.extend(causes::short_replicas(pipeline));
    }
    if plan.unserved_rps > 0.0 {
        let message = format!(
            "{} of {} requests a second are left unserved.",
            brief(plan.unserved_rps),
            brief(rate_rps)
        );
        plan.reasons.push(Reason::new(Code::LoadUnserved, message).at(&plan.bottleneck));
    }
    plan.reasons.extend_from_slice(&pipeline.notes);
    plan
}
