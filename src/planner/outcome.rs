//! One solve, and what it comes to.

use super::budget::SearchBudget;
use super::effort::best_effort;
use super::explain::causes::causes;
use super::goals::optimize;
use super::problem::Problem;
use super::search::Solution;
use crate::base::reason::Reason;
use crate::pipeline::Allocation;

#[derive(Debug)]
pub enum Outcome<'a> {
    Optimal(Solution),
    /// The budget ran out. It fits, but a better plan may exist.
    BestFound(Solution),
    Infeasible(Infeasible<'a>),
}

/// No plan was found. Its causes and its best effort take many more searches, so they are worked
/// out only when asked for.
#[derive(Debug)]
pub struct Infeasible<'a> {
    problem: &'a Problem,
    /// False if the budget ran out, so that a plan may exist after all.
    pub is_proven: bool,
}

pub fn solve<'a>(problem: &'a Problem, budget: &mut SearchBudget) -> Outcome<'a> {
    match optimize(problem, budget) {
        Some(solution) if budget.exhausted => Outcome::BestFound(solution),
        Some(solution) => Outcome::Optimal(solution),
        None => Outcome::Infeasible(Infeasible { problem, is_proven: !budget.exhausted }),
    }
}

impl Outcome<'_> {
    /// What fits, proven best or not.
    pub fn allocations(self) -> Option<Vec<Allocation>> {
        match self {
            Self::Optimal(solution) | Self::BestFound(solution) => Some(solution.allocations),
            Self::Infeasible(_) => None,
        }
    }
}

impl Infeasible<'_> {
    pub fn causes(&self, budget: &mut SearchBudget) -> Vec<Reason> {
        causes(self.problem, budget)
    }

    pub fn best_effort(&self, budget: &mut SearchBudget) -> Vec<Allocation> {
        best_effort(self.problem, budget)
    }
}
