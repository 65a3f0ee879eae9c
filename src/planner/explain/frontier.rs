//! What accuracy costs.

use serde::Serialize;
use utoipa::ToSchema;

use crate::base::bounds::MAX_LISTED_PLANS;
use crate::base::reason::Explanation;
use crate::pipeline::Goal;
use crate::planner::attributes::{Attribute, Attributes};
use crate::planner::budget::SearchBudget;
use crate::planner::cap::Cap;
use crate::planner::goals::optimize;
use crate::planner::problem::Problem;
use crate::planner::report::Plan;
use crate::planner::search::Search;

/// Plans in which more accuracy costs more, from the cheapest to the most accurate.
#[derive(Debug, Serialize, ToSchema)]
pub struct Frontier {
    pub plans: Vec<Plan>,
    /// False if there were too many to list, so that some between these are left out.
    pub complete: bool,
    /// Says so if a stage has `mix`, as only single pools are compared here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<Explanation>,
}

pub fn frontier(problem: &Problem, budget: &mut SearchBudget) -> Frontier {
    let note = problem.note_on_single_pools();
    let most_accurate = optimize(&problem.with_goal(Goal::Accuracy), budget);
    let Some(top) = most_accurate else {
        return Frontier { plans: Vec::new(), complete: !budget.exhausted, note };
    };
    let mut caps = Cap::all_of(problem);
    let own_caps = caps.len();
    let (mut solutions, mut complete) = (Vec::new(), true);
    while let Some(solution) = (Search { problem, caps: &caps }).minimize(
        Attributes::only(Attribute::Cost),
        Some(Attributes::only(Attribute::AccuracyLoss)),
        budget,
    ) {
        let accuracy_loss = solution.totals[Attribute::AccuracyLoss];
        let left = accuracy_loss - top.totals[Attribute::AccuracyLoss];
        if left < 1e-7 || budget.exhausted {
            break;
        }
        solutions.push(solution);
        // Past half the room, the plans that are left are sampled evenly.
        complete = solutions.len() < MAX_LISTED_PLANS / 2;
        let step = if complete {
            1e-7
        } else {
            (left / (MAX_LISTED_PLANS - solutions.len()) as f64).max(1e-7)
        };
        caps.truncate(own_caps);
        caps.push(Cap::on_accuracy_loss(accuracy_loss - step));
    }
    solutions.push(top);
    let optimal = !budget.exhausted;
    let plans = solutions.iter().map(|solution| Plan {
        optimal: optimal && note.is_none(),
        ..Plan::of(problem, &solution.allocations)
    });
    Frontier { plans: plans.collect(), complete: complete && optimal, note }
}
