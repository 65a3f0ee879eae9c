//! Brings a decision within its grant at once. The steps before usually have, and more gently.

use std::iter::zip;

use super::total;
use crate::arbiter::Grant;
use crate::base::reason::{BudgetReason, Reason};
use crate::controller::Turn;
use crate::controller::commit::each_of;
use crate::controller::fleet::Fleet;
use crate::planner::Problem;

fn size(fleet: &Fleet) -> u32 {
    fleet.pools.iter().map(|pool| pool.replicas).sum()
}

/// The stages shrink by the same share, and last replicas go last. In a stage, the pool that is furthest
/// above its plan goes first.
pub fn cut_to_the_grant(turn: &mut Turn, grant: &Grant, problem: &Problem, fleets: &mut [Fleet]) {
    let before = Vec::from_iter(fleets.iter().map(size));
    loop {
        let asked = total(problem, fleets, |_, pool| pool.replicas);
        let pools =
            |index: usize| (0..fleets[index].pools.len()).map(move |position| (index, position));
        let helps = |&(index, position): &(usize, usize)| {
            let pool = &fleets[index].pools[position];
            pool.replicas > 0
                && asked.is_over_in_what(each_of(problem, index, pool), &grant.allowed)
        };
        let dispensable = |&(index, position): &(usize, usize)| {
            let (fleet, pool) = (&fleets[index], &fleets[index].pools[position]);
            let planned = match fleet.mix {
                Some(_) => pool.planned,
                None if position == 0 => fleet.needed,
                None => 0,
            };
            let share_left = u64::from(size(fleet) - 1) * 1000 / u64::from(before[index]);
            let surplus = pool.replicas.saturating_sub(planned);
            (size(fleet) > 1, surplus > 0, share_left, surplus, pool.replicas > pool.ready)
        };
        let all = (0..fleets.len()).flat_map(pools);
        let Some((index, position)) = all.filter(helps).max_by_key(dispensable) else { break };
        let pool = &mut fleets[index].pools[position];
        pool.resize(pool.replicas - 1, turn.now);
    }
    for (stage, (fleet, before)) in zip(&problem.pipeline().stages, zip(fleets, before)) {
        if size(fleet) < before {
            let (budget, stage) = (grant.budget.clone(), stage.name().to_owned());
            turn.changes.push(Reason::Budget(BudgetReason::Cut {
                budget,
                stage,
                replicas: size(fleet),
            }));
        }
    }
}
