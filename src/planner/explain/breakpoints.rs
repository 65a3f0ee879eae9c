//! The rates at which the best plan changes.

use serde::Serialize;
use utoipa::ToSchema;

use crate::base::bounds::MAX_LISTED_PLANS;
use crate::base::numbers::{bisect, tidy};
use crate::base::reason::Explanation;
use crate::pipeline::Allocation;
use crate::planner::budget::SearchBudget;
use crate::planner::outcome::{Outcome, solve};
use crate::planner::problem::Problem;
use crate::planner::report::{Plan, highest_rate};

/// The best plan's price and accuracy stay the same from one rate to another.
#[derive(Debug, Serialize, ToSchema)]
pub struct Step {
    pub from_rps: f64,
    pub to_rps: f64,
    /// The plan at `to_rps`.
    pub plan: Plan,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Breakpoints {
    pub steps: Vec<Step>,
    /// The rate, within the range asked for, above which no plan fits.
    pub infeasible_above_rps: Option<f64>,
    /// False if the list stops early; ask again from where it ends.
    pub complete: bool,
    /// Says so if a stage has `mix`, as only single pools are compared here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<Explanation>,
}

/// The steps from the problem's own rate up to `to_rps`.
pub fn breakpoints(problem: &Problem, to_rps: f64, budget: &mut SearchBudget) -> Breakpoints {
    let note = problem.note_on_single_pools();
    let mut steps: Vec<Step> = Vec::new();
    let mut previous: Vec<Allocation> = Vec::new();
    let (mut reached, mut rate_rps) = (problem.rate_rps(), problem.rate_rps());
    while steps.len() < MAX_LISTED_PLANS {
        let problem = &problem.at_rate(rate_rps);
        let Outcome::Optimal(solution) = solve(problem, budget) else {
            let complete = !budget.exhausted;
            return Breakpoints {
                steps,
                infeasible_above_rps: complete.then_some(reached),
                complete,
                note,
            };
        };
        let mut end = highest_rate(problem, &solution.allocations).min(to_rps).max(rate_rps);
        if problem.needs_power() {
            // Power grows with the load, so another plan may win while this one still holds.
            let mut still_best = |rate_rps| {
                let best = solve(&problem.at_rate(rate_rps), budget).allocations();
                best.is_some_and(|best| same_replicas(&best, &solution.allocations))
            };
            end = if still_best(end) { end } else { bisect(rate_rps, end, 1e-3, still_best) };
        }
        let plan = Plan {
            optimal: note.is_none(),
            ..Plan::of(&problem.at_rate(end), &solution.allocations)
        };
        let continued = steps.pop_if(|_| same_replicas(&previous, &solution.allocations));
        steps.push(Step {
            from_rps: continued.map_or(reached, |step| step.from_rps),
            to_rps: tidy(end),
            plan,
        });
        if end >= to_rps {
            return Breakpoints { steps, infeasible_above_rps: None, complete: true, note };
        }
        (previous, reached, rate_rps) =
            (solution.allocations, tidy(end), (end * 1.002 + 1e-6).min(to_rps));
    }
    Breakpoints { steps, infeasible_above_rps: None, complete: false, note }
}

fn same_replicas(a: &[Allocation], b: &[Allocation]) -> bool {
    let same = |(a, b): (&Allocation, &Allocation)| {
        a.main.replicas == b.main.replicas
            && std::sync::Arc::ptr_eq(&a.main.config.offer, &b.main.config.offer)
    };
    a.len() == b.len() && a.iter().zip(b).all(same)
}
