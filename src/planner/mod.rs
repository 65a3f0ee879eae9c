//! The best configuration for one steady rate.
//!
//! A [`Problem`] is what is asked, and [`solve`] answers it. `candidates` lists what each stage
//! could run, `search` finds the optimum among them, and `goals` turns each goal into searches.
//! `report` works out a plan's figures, and `explain` answers the questions around it.

mod attributes;
mod budget;
mod candidates;
mod cap;
mod effort;
mod evidence;
mod explain;
mod goals;
mod outcome;
mod problem;
mod report;
mod search;
mod stage_report;

pub use budget::Budget;
pub use effort::best_effort;
pub use explain::breakpoints::{Breakpoints, breakpoints};
pub use explain::frontier::{Frontier, frontier};
pub use explain::variants::{whether_splitting_pays, why_variants_lost};
pub use explain::what_if::{Evaluation, Pin, given, pinned};
pub use outcome::{Infeasible, Outcome, solve};
pub use problem::{Problem, StageTerms};
pub use report::{Plan, highest_rate, holds};
pub use search::Solution;
pub use stage_report::{StagePlan, TokenFigures};

use crate::base::reason::{Code, Reason};
use crate::pipeline::Goal;
use explain::causes::short_replicas;

const MOST_QUICK_CONFIGS: usize = 300;
/// The first plan on a profile solves its chains, whose work grows with the batch size.
const LARGEST_QUICK_BATCH: u32 = 64;

/// The optimum, or the best effort with its causes.
pub fn plan(problem: &Problem) -> Plan {
    match solve(problem, &mut Budget::full()) {
        Outcome::Optimal(solution) => optimal_plan(problem, &solution),
        Outcome::BestFound(solution) => {
            with_verdict(problem, Plan::of(problem, &solution.allocations), Reason::PlanUnproven)
        }
        Outcome::Infeasible(infeasible) => best_effort_plan(problem, &infeasible),
    }
}

/// The same plan as `plan`, if it takes so little work that it needs no thread of its own.
pub fn quick_plan(problem: &Problem) -> Option<Plan> {
    // The budget cannot stop the first bound, whose work grows with the size of the problem.
    let configs: usize = problem.stages().iter().map(|stage| stage.menu.len()).sum();
    let size = configs * problem.pipeline().graph.paths.len();
    // With a batch wait or fan-out, the bound is loose and many counts are predicted.
    let is_plain = |stage: &StageTerms| {
        stage.unit_workload.batch_wait_ms == 0.0 && stage.unit_workload.group == 1.0
    };
    let mut menus = problem.stages().iter().flat_map(|stage| stage.menu.iter());
    if size > MOST_QUICK_CONFIGS
        || problem.pipeline().has_a_language_model()
        || !problem.stages().iter().all(is_plain)
        || menus.any(|config| config.batch > LARGEST_QUICK_BATCH)
    {
        return None;
    }
    match solve(problem, &mut Budget::quick()) {
        Outcome::Optimal(solution) => Some(optimal_plan(problem, &solution)),
        Outcome::BestFound(_) | Outcome::Infeasible(_) => None,
    }
}

fn optimal_plan(problem: &Problem, solution: &Solution) -> Plan {
    let plan = Plan::of(problem, &solution.allocations);
    let verdict = match problem.objective().goal {
        _ if !plan.feasible => Reason::ReplicaRateIgnored,
        Goal::Accuracy => Reason::MostAccurate,
        Goal::Cost => Reason::Cheapest,
        Goal::Energy => Reason::LeastPower,
        Goal::Weighted => Reason::BestWeighted,
    };
    with_verdict(problem, Plan { optimal: plan.feasible, ..plan }, verdict)
}

fn with_verdict(problem: &Problem, mut plan: Plan, verdict: Reason) -> Plan {
    plan.reasons.insert(0, verdict.into());
    plan.add_reasons(short_replicas(problem.pipeline()));
    plan.add_reasons(problem.pipeline().notes.iter().cloned());
    plan
}

fn best_effort_plan(problem: &Problem, infeasible: &Infeasible) -> Plan {
    let mut plan = Plan::of(problem, &infeasible.best_effort(&mut Budget::full()));
    if !infeasible.is_proven {
        plan.add_reasons([Reason::BestEffortUnproven]);
    }
    if !plan.feasible {
        let mut causes = infeasible.causes(&mut Budget::full());
        if plan.reasons.iter().any(|reason| reason.code == Code::EvidenceBinds) {
            causes.retain(|cause| *cause != Reason::NoSingleCause);
        }
        plan.add_reasons(causes);
        plan.add_reasons(short_replicas(problem.pipeline()));
    }
    if plan.unserved_rps > 0.0 {
        let (stage, unserved_rps) = (plan.bottleneck.clone(), plan.unserved_rps);
        plan.add_reasons([Reason::LoadUnserved { stage, unserved_rps, rate_rps: plan.rate_rps }]);
    }
    plan.add_reasons(problem.pipeline().notes.iter().cloned());
    plan
}
