//! The best configuration for one steady rate.
//!
//! A [`Problem`] is what is asked, and [`solve`] answers it. `candidates` lists what each stage
//! could run, `search` finds the optimum among them, and `goals` turns each goal into searches.
//! `report` works out a plan's figures, and `explain` answers the questions around it. `mix` plans
//! the stages that may run several pools at once; [`solve`] gives each stage one.

mod attributes;
mod budget;
mod candidates;
mod cap;
mod effort;
mod evidence;
mod explain;
mod gap;
mod goals;
mod mix;
mod outcome;
mod problem;
mod report;
mod search;
mod stage_report;

pub use budget::SearchBudget;
pub use effort::best_effort;
pub use explain::breakpoints::{Breakpoints, breakpoints};
pub use explain::frontier::{Frontier, frontier};
pub use explain::variants::{whether_splitting_pays, why_variants_lost};
pub use explain::what_if::{Evaluation, Pin, given, pinned};
pub use gap::Gap;
pub use mix::{Mixer, Sizes, Slot, best_with_mixes, fill, fitting_mixes};
pub use outcome::{Infeasible, Outcome, solve};
pub use problem::{Problem, StageTerms};
pub use report::{Plan, highest_rate, holds};
pub use search::{Column, Simplex, Solution};
pub use stage_report::{StagePlan, TokenFigures};

use crate::base::reason::{Code, MixReason, Reason};
use crate::pipeline::{Allocation, Goal};
use explain::causes::short_replicas;
use mix::Mixed;

const MOST_QUICK_CONFIGS: usize = 300;
/// The first plan on a profile solves its chains, whose work grows with the batch size.
const LARGEST_QUICK_BATCH: u32 = 64;

/// The optimum, or the best effort with its causes.
pub fn plan(problem: &Problem) -> Plan {
    if problem.may_mix() {
        return mixed_plan(problem);
    }
    match solve(problem, &mut SearchBudget::full()) {
        Outcome::Optimal(solution) => optimal_plan(problem, &solution),
        Outcome::BestFound(solution) => {
            with_verdict(problem, Plan::of(problem, &solution.allocations), Reason::PlanUnproven)
        }
        Outcome::Infeasible(infeasible) => best_effort_plan(
            problem,
            &infeasible,
            &infeasible.best_effort(&mut SearchBudget::full()),
        ),
    }
}

fn mixed_plan(problem: &Problem) -> Plan {
    match mix::solve_mixed(problem) {
        Mixed::Fits(plan) => {
            let verdict = match plan.gap {
                _ if plan.optimal => best_for_the_goal(problem),
                Some(gap) => gap.reason(),
                None => Reason::Mix(MixReason::PowerUnproven),
            };
            with_verdict(problem, *plan, verdict)
        }
        Mixed::BestEffort(allocations) => match solve(problem, &mut SearchBudget::full()) {
            Outcome::Infeasible(infeasible) => best_effort_plan(problem, &infeasible, &allocations),
            Outcome::Optimal(solution) | Outcome::BestFound(solution) => {
                optimal_plan(problem, &solution)
            }
        },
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
        || problem.mixed_stages().next().is_some()
        || !problem.stages().iter().all(is_plain)
        || menus.any(|config| config.batch > LARGEST_QUICK_BATCH)
    {
        return None;
    }
    match solve(problem, &mut SearchBudget::quick()) {
        Outcome::Optimal(solution) => Some(optimal_plan(problem, &solution)),
        Outcome::BestFound(_) | Outcome::Infeasible(_) => None,
    }
}

fn optimal_plan(problem: &Problem, solution: &Solution) -> Plan {
    let plan = Plan::of(problem, &solution.allocations);
    let verdict =
        if plan.feasible { best_for_the_goal(problem) } else { Reason::ReplicaRateIgnored };
    with_verdict(problem, Plan { optimal: plan.feasible, ..plan }, verdict)
}

fn best_for_the_goal(problem: &Problem) -> Reason {
    match problem.objective().goal {
        Goal::Accuracy => Reason::MostAccurate,
        Goal::Cost => Reason::Cheapest,
        Goal::Energy => Reason::LeastPower,
        Goal::Weighted => Reason::BestWeighted,
    }
}

fn with_verdict(problem: &Problem, mut plan: Plan, verdict: Reason) -> Plan {
    plan.reasons.insert(0, verdict.into());
    plan.add_reasons(short_replicas(problem.pipeline()));
    plan.add_reasons(problem.pipeline().notes.iter().cloned());
    plan
}

fn best_effort_plan(problem: &Problem, infeasible: &Infeasible, effort: &[Allocation]) -> Plan {
    let mut plan = Plan::of(problem, effort);
    if !infeasible.is_proven {
        plan.add_reasons([Reason::BestEffortUnproven]);
    }
    if !plan.feasible {
        let mut causes = infeasible.causes(&mut SearchBudget::full());
        if problem.may_mix() {
            causes = explain::mixed_causes::causes_with_mixes(problem, causes);
        }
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
