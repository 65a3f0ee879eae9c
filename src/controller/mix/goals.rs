//! The size that each pool is to have: what is planned, what makes up for pods that are missing, and
//! the standby, in that order of claims on the limits.

use super::Standby;
use super::plan::{config_of, on_running_batches, pool_for};
use crate::base::limits::Limits;
use crate::base::reason::{MixReason, Reason};
use crate::base::resources::Resources;
use crate::controller::Turn;
use crate::controller::commit::each_of;
use crate::controller::fleet::{Fleet, Pool};
use crate::pipeline::{AllocatedPool, Config};
use crate::planner::{Mixer, SearchBudget, Sizes, Slot};

/// One for each of the fleet's pools, to which it adds those that it needs. Also whether they carry
/// the load without the pods that are missing.
pub fn goals(
    turn: &mut Turn,
    slot: &Slot,
    standby: Option<&Standby>,
    fleet: &mut Fleet,
) -> (Vec<u32>, bool) {
    let stage = &slot.problem.pipeline().stages[slot.index];
    let mut goals = Vec::from_iter(fleet.pools.iter().map(|pool| pool.planned));
    let (cover, is_covered) = cover(turn, slot, fleet);
    if let Some(cover) = cover {
        goals.fill(0);
        for pool in cover {
            let position = fleet.position_of(stage, &pool.config, turn.now);
            goals.resize(fleet.pools.len(), 0);
            goals[position] = pool.replicas;
        }
        // The missing pods are still asked for, as far as there is room.
        for position in 0..goals.len() {
            let missing = fleet.pools[position].planned.saturating_sub(goals[position]);
            goals[position] += missing.min(room(slot, fleet, &goals, position));
        }
    }
    let mut lacks_room = standby.is_some_and(|standby| standby.lacks_room);
    if let Some((config, replicas)) = standby.and_then(|standby| standby.among(slot, fleet)) {
        let position = fleet.position_of(stage, &config, turn.now);
        goals.resize(fleet.pools.len(), 0);
        let room = room(slot, fleet, &goals, position);
        lacks_room |= replicas > room;
        let replicas = replicas.min(room);
        goals[position] += replicas;
        let (stage, pool) = (stage.name().to_owned(), fleet.pools[position].names());
        turn.standing.extend((replicas > 0).then_some(Reason::Mix(MixReason::Standby {
            stage,
            pool,
            replicas,
        })));
    }
    let stage = stage.name().to_owned();
    turn.standing.extend(lacks_room.then_some(Reason::Mix(MixReason::NoRoomToStandBy { stage })));
    (goals, is_covered)
}

/// The pools that carry the load without the pods that are lost or late. One of those stays asked
/// for in each pool, to show when they can start again. Also whether they carry all of it.
fn cover(turn: &mut Turn, slot: &Slot, fleet: &Fleet) -> (Option<Vec<AllocatedPool>>, bool) {
    let stage = &slot.problem.pipeline().stages[slot.index];
    let is_lacking = |pool: &Pool| pool.is_lacking(stage, turn.now);
    let lacking = Vec::from_iter(fleet.pools.iter().filter(|pool| is_lacking(pool)));
    if lacking.iter().all(|pool| pool.ready >= pool.planned) {
        return (None, true);
    }
    let running = on_running_batches(slot, fleet);
    let (mixer, budget) = (Mixer::new(&running), &mut SearchBudget::live());
    let sizes = |config: &Config, keeps_planned: bool| match pool_for(fleet, config) {
        Some(pool) if is_lacking(pool) => {
            let with_a_probe = pool.ready.min(pool.planned.max(pool.replicas) - 1) + 1;
            Sizes { least: with_a_probe, most: with_a_probe, idle: 1 }
        }
        Some(pool) if keeps_planned => Sizes { least: pool.planned, ..Sizes::ANY },
        _ => Sizes::ANY,
    };
    let mut whole = |mixer: &Mixer| {
        let mut best =
            |keeps_planned| mixer.best(1.0, &|config| sizes(config, keeps_planned), budget);
        best(true).or_else(|| best(false))
    };
    // Lighter pools serve while no accurate one does, so they must be able to.
    let limits = Limits { min_accuracy: None, ..slot.problem.limits().clone() };
    let floorless = Slot { problem: running.problem.with_limits(limits), ..running.clone() };
    let cover = whole(&mixer).or_else(|| whole(&Mixer::new(&floorless)));
    let is_covered = cover.is_some();
    let cover = cover.or_else(|| mixer.best_effort(&|config| sizes(config, true), budget));
    for pool in lacking {
        let (stage, ready, replicas) = (stage.name().to_owned(), pool.ready, pool.replicas);
        turn.standing.push(Reason::Mix(MixReason::Lacking {
            stage,
            pool: pool.names(),
            ready,
            replicas,
        }));
    }
    (cover, is_covered)
}

pub fn used(slot: &Slot, fleet: &Fleet, goals: &[u32]) -> Resources {
    let of_pool =
        |(pool, &goal): (&Pool, &u32)| each_of(&slot.problem, slot.index, pool).times(goal);
    fleet.pools.iter().zip(goals).map(of_pool).sum()
}

/// How many more replicas one pool could have beside the goals, and what the other stages claim.
pub fn room(slot: &Slot, fleet: &Fleet, goals: &[u32], position: usize) -> u32 {
    let most = slot.problem.stages()[slot.index].max_replicas;
    let each = each_of(&slot.problem, slot.index, &fleet.pools[position]);
    let within_limits =
        (used(slot, fleet, goals) + slot.used.clone()).room_for(each, slot.problem.limits());
    within_limits.min(most.saturating_sub(goals.iter().sum()))
}

/// With no rate to plan by, only the stage's bounds change a size.
pub fn as_it_runs(slot: &Slot, fleet: &Fleet) -> Vec<u32> {
    let terms = &slot.problem.stages()[slot.index];
    let mut goals = Vec::from_iter(fleet.pools.iter().map(|pool| pool.replicas));
    while goals.iter().sum::<u32>() > terms.max_replicas {
        goals.iter_mut().max().into_iter().for_each(|largest| *largest -= 1);
    }
    let missing = terms.min_replicas.saturating_sub(goals.iter().sum());
    goals.first_mut().into_iter().for_each(|main| *main += missing);
    goals
}

/// Raises the goals to what runs, as far as there is room. Returns whether it raised any.
pub fn keep_found(slot: &Slot, fleet: &Fleet, goals: &mut [u32]) -> bool {
    let before: u32 = goals.iter().sum();
    for (position, pool) in fleet.pools.iter().enumerate() {
        if config_of(slot, pool).is_some() {
            let surplus = pool.replicas.saturating_sub(goals[position]);
            goals[position] += surplus.min(room(slot, fleet, goals, position));
        }
    }
    goals.iter().sum::<u32>() > before
}
