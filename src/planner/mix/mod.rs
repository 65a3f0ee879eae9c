//! Plans in which a stage runs several pools at once, each with its share of the traffic.
//!
//! Every pool holds the SLO on its own share, so no pool's users pay for the others'. `search` finds
//! the best pools for one stage in its `slot`. With several stages, each is improved in turn, and
//! `bound` says how far from the best that can have ended.

mod bound;
mod kind;
mod search;
mod slot;

use std::collections::HashSet;
use std::sync::Arc;

pub use search::{Mixer, Sizes};
pub use slot::{Slot, fill};

use super::budget::SearchBudget;
use super::effort::best_effort;
use super::gap::Gap;
use super::outcome::solve;
use super::problem::Problem;
use super::report::{Plan, highest_rate};
use crate::base::bounds::MAX_REPLICAS;
use crate::base::limits::Limits;
use crate::pipeline::{Allocation, Goal};

/// Nearly all of the gain comes in the first.
const ROUNDS: usize = 3;

/// The best plan that was found, if one fits. Otherwise, the mixes that carry most.
pub(super) enum Mixed {
    Fits(Box<Plan>),
    BestEffort(Vec<Allocation>),
}

pub(super) fn solve_mixed(problem: &Problem) -> Mixed {
    let (budget, goal) = (&mut SearchBudget::full(), problem.objective().goal);
    let allocations = best_with_mixes(problem, budget);
    let mut plan = Plan::of(problem, &allocations);
    if !plan.feasible {
        return Mixed::BestEffort(allocations);
    }
    // The search counts the watts of a full load, and no price for batch sizes.
    let is_exact = !problem.needs_power() && problem.objective().batch.is_none_or(|it| it == 0.0);
    let is_searched = problem.stages().len() == 1 && is_exact && !budget.exhausted;
    let gap = if is_searched { Gap::none(goal) } else { bound::gap(problem, &allocations) };
    let is_bounded = matches!(goal, Goal::Accuracy | Goal::Cost) && gap == Gap::none(goal);
    (plan.optimal, plan.gap) = (is_searched || is_bounded, (goal != Goal::Energy).then_some(gap));
    Mixed::Fits(Box::new(plan))
}

/// The best plan that is found, or failing that the best effort.
pub fn best_with_mixes(problem: &Problem, budget: &mut SearchBudget) -> Vec<Allocation> {
    fitting_mixes(problem, budget).unwrap_or_else(|| carrying_most(problem, budget))
}

/// The best plan that is found, if any fits.
pub fn fitting_mixes(problem: &Problem, budget: &mut SearchBudget) -> Option<Vec<Allocation>> {
    let (starts, mut best) = (starts(problem, &mut budget.clone()), None);
    for mut allocations in starts.iter().cloned() {
        let mut last_rank = None;
        for round in 0..=ROUNDS {
            let plan = Plan::of(problem, &allocations);
            let rank = rank(problem, &plan);
            if plan.feasible && best.as_ref().is_none_or(|(best, _)| rank > *best) {
                best = Some((rank, allocations.clone()));
            }
            // The search takes a pool to hold at any load below its most, which a batch wait can undo.
            budget.exhausted |= round > 0 && !plan.feasible && problem.stages().len() == 1;
            if round == ROUNDS || last_rank.replace(rank) == Some(rank) {
                break;
            }
            improve(problem, &mut allocations, budget);
        }
    }
    best.map(|(_, allocations)| allocations)
}

/// Plans of single pools that share out the SLO and the limits in different ways. Never empty.
fn starts(problem: &Problem, budget: &mut SearchBudget) -> Vec<Vec<Allocation>> {
    let mut unlimited = problem.with_limits(Limits::default());
    for index in problem.mixed_stages() {
        unlimited.raise_max_replicas(index, MAX_REPLICAS);
    }
    let only_the_floor = problem.limits().only_the_floor();
    let cheapest = unlimited.with_goal(Goal::Cost);
    let mut starts = Vec::from_iter(solve(problem, budget).allocations());
    if problem.stages().len() > 1 {
        for eased in [&unlimited.with_goal(Goal::Accuracy), &cheapest] {
            starts.extend(solve(eased, budget).allocations());
        }
        starts.extend(solve(&cheapest.with_limits(only_the_floor), budget).allocations());
    }
    let key = |start: &Vec<Allocation>| {
        let pools = start.iter().map(|one| &one.main);
        Vec::from_iter(
            pools.map(|pool| (Arc::as_ptr(&pool.config.offer), pool.config.batch, pool.replicas)),
        )
    };
    let mut seen = HashSet::new();
    starts.retain(|start| seen.insert(key(start)));
    if starts.is_empty() {
        starts.push(best_effort(problem, budget));
    }
    starts
}

/// Each mixed stage takes the best that the others leave it, and then the others do.
fn improve(problem: &Problem, allocations: &mut [Allocation], budget: &mut SearchBudget) {
    for index in problem.mixed_stages() {
        let slot = Slot::among(problem, index, allocations);
        let pools = Mixer::new(&slot).best(1.0, &|_| Sizes::ANY, budget);
        if let Some(mix) = pools.and_then(Allocation::of_pools) {
            allocations[index] = mix;
        }
    }
    if problem.mixed_stages().count() == allocations.len() {
        return;
    }
    let mut rest = problem.clone();
    for index in problem.mixed_stages() {
        let slowest = problem.slowest_pool(index, &allocations[index]);
        rest.stand_in(index, &allocations[index], slowest);
    }
    let others = solve(&rest, budget).allocations().into_iter().flatten();
    for (index, other) in others.enumerate() {
        if !problem.pipeline().stages[index].spec.mix {
            allocations[index] = other;
        }
    }
}

/// Larger is better.
fn rank(problem: &Problem, plan: &Plan) -> (f64, f64) {
    let accuracy = plan.accuracy.unwrap_or(0.0);
    match problem.objective().goal {
        Goal::Accuracy => (accuracy, -plan.cost_per_hour),
        Goal::Cost => (-plan.cost_per_hour, accuracy),
        Goal::Energy => (-plan.power_w.unwrap_or(0.0), accuracy),
        Goal::Weighted => (plan.objective.unwrap_or(0.0), -plan.cost_per_hour),
    }
}

/// The best effort of single pools, unless mixes carry more within the limits.
fn carrying_most(problem: &Problem, budget: &mut SearchBudget) -> Vec<Allocation> {
    let single = best_effort(problem, &mut budget.clone());
    let mut mixed = single.clone();
    for index in problem.mixed_stages() {
        let slot = Slot::among(&problem.with_goal(Goal::Cost), index, &mixed);
        let pools = Mixer::new(&slot).best_effort(&|_| Sizes::ANY, budget);
        if let Some(mix) = pools.and_then(Allocation::of_pools) {
            mixed[index] = mix;
        }
    }
    let is_better = Plan::of(problem, &mixed).broken_limits(problem).is_empty()
        && highest_rate(problem, &mixed) > 1.01 * highest_rate(problem, &single);
    if is_better { mixed } else { single }
}
