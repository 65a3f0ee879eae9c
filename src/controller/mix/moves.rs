//! Moves a mix's pools to their goals. A pool shrinks once the others are ready, and once the route
//! no longer needs it.

use super::goals;
use super::plan::config_of;
use crate::base::limits::Limits;
use crate::base::reason::{MixReason, Reason};
use crate::controller::Turn;
use crate::controller::commit::{replaced_at_a_time, room};
use crate::controller::fleet::{Fleet, Pool};
use crate::planner::Slot;

/// `slot` is at the present load, and `is_covered` says whether the goals make up for the pods that
/// are missing. Returns, for each pool, the replicas that may get traffic.
pub fn move_to(
    turn: &mut Turn,
    slot: &Slot,
    goals: &[u32],
    is_covered: bool,
    fleets: &mut [Fleet],
) -> Vec<u32> {
    let (problem, index, now) = (&slot.problem, slot.index, turn.now);
    let (pipeline, most) = (problem.pipeline(), problem.stages()[index].max_replicas);
    let (stage, fleet) = (&pipeline.stages[index], &mut fleets[index]);
    let is_made_up_for = |pool: &Pool| is_covered && pool.is_lacking(stage, now);
    let is_there =
        |(pool, &goal): (&Pool, &u32)| pool.serving_replicas() >= goal || is_made_up_for(pool);
    let is_seen = fleet.has_report() || !pipeline.actuation.reports_readiness;
    let is_settled = fleet.pools.iter().zip(goals).all(is_there);
    let (is_route_unseen, sleeps) =
        (fleet.is_route_unseen(stage), goals.iter().all(|&goal| goal == 0));

    let (mut wanted, mut offered) = (Vec::new(), Vec::new());
    for (pool, &goal) in fleet.pools.iter_mut().zip(goals) {
        let may_go = sleeps || (is_settled && (is_seen || goal > 0));
        // Replicas that do not serve yet are no loss.
        let staying = if may_go { goal } else { goal.max(pool.serving_replicas()) };
        let for_its_traffic = match () {
            _ if sleeps => 0,
            _ if is_route_unseen => for_share(slot, pool, 1.0, staying, pool.serving_replicas()),
            // It was to go, but what should replace it does not start.
            _ if goal == 0 && !is_covered => for_share(slot, pool, pool.weight, staying, most),
            _ => for_the_route(turn, slot, pool, staying),
        };
        let size = staying.max(for_its_traffic).min(most);
        wanted.push(size);
        offered.push(if may_go { staying } else { size });
        pool.resize(pool.replicas.min(size), now);
    }
    let has_a_surplus = fleet.pools.iter().zip(goals).any(|(pool, &goal)| pool.replicas > goal);
    fleet.mix.iter_mut().for_each(|mix| mix.has_a_surplus = has_a_surplus);
    // What is planned comes before the rest.
    for position in 0..wanted.len() {
        let planned = fleets[index].pools[position].planned;
        grow(turn, slot, fleets, position, wanted[position].min(planned));
    }
    for (position, &wanted) in wanted.iter().enumerate() {
        grow(turn, slot, fleets, position, wanted);
    }
    let fleet = &fleets[index];
    let is_starting = |pool: &Pool| pool.ready < pool.replicas && !is_made_up_for(pool);
    if !fleet.pools.iter().any(is_starting) && !fleet.is_unfollowed && !is_route_unseen {
        make_room(turn, slot, goals, fleets);
    }
    offered
}

/// Within what is free now, and what the other stages have yet to take.
fn grow(turn: &Turn, slot: &Slot, fleets: &mut [Fleet], position: usize, wanted: u32) {
    let (problem, index) = (&slot.problem, slot.index);
    let (fleet, pipeline) = (&fleets[index], problem.pipeline());
    if wanted <= fleet.pools[position].replicas {
        return;
    }
    let sizes = Vec::from_iter(fleet.pools.iter().map(|pool| pool.replicas));
    let least = pipeline.stages[index].spec.min_replicas.max(1);
    // A grant may allow more than is planned, for new replicas to start before old ones go.
    let within = |allowed: &Limits| Slot {
        problem: problem.with_limits(pipeline.limits.within(allowed.clone())),
        ..slot.clone()
    };
    let granted = turn.allowed().map(within);
    let unclaimed = goals::room(granted.as_ref().unwrap_or(slot), fleet, &sizes, position)
        .max(least.saturating_sub(sizes.iter().sum()));
    let free = fleet.pools[position]
        .occupied()
        .saturating_add(room(turn, problem, fleets, index, position));
    let due = turn.now + pipeline.actuation.delay_s + pipeline.stages[index].spec.startup_s;
    let most = free.min(sizes[position].saturating_add(unclaimed));
    fleets[index].pools[position].resize(wanted.min(most), due);
}

/// The replicas for the share that the route was last seen to send, whatever was advised. The pool
/// grows for that only if the advice is not followed.
fn for_the_route(turn: &mut Turn, slot: &Slot, pool: &Pool, staying: u32) -> u32 {
    let stage = &slot.problem.pipeline().stages[slot.index];
    let Some(share) = pool.routed.filter(|&share| share > 0.0) else { return 0 };
    let is_unfollowed = pool.is_unfollowed(turn.now);
    if is_unfollowed {
        let (stage, pool) = (stage.name().to_owned(), pool.names());
        turn.standing.push(Reason::Mix(MixReason::Unfollowed { stage, pool, share }));
    }
    for_share(
        slot,
        pool,
        share,
        staying,
        if is_unfollowed { stage.spec.max_replicas } else { pool.replicas },
    )
}

/// The fewest replicas from `least` on that carry the share, up to `most`.
fn for_share(slot: &Slot, pool: &Pool, share: f64, least: u32, most: u32) -> u32 {
    if share == 0.0 || least >= most {
        return least.min(most);
    }
    let stage = &slot.problem.pipeline().stages[slot.index];
    let Some(config) = pool.config(stage, &pool.model) else { return pool.replicas.min(most) };
    let fewest = config.server.fewest_replicas(&slot.problem.workload(slot.index).share(share));
    // If twice the replicas that keep up do not hold the SLO, more are unlikely to.
    let plenty = fewest.saturating_mul(2).max(pool.replicas).min(most);
    let mut sizes = least.max(fewest).max(1)..plenty;
    sizes.find(|&replicas| slot.carried(&config, replicas) >= share).unwrap_or(plenty)
}

/// With no room for an overlap, a surplus is given up a quarter of the stage at a time, or less if
/// the rest would then not carry a load that they carry now.
fn make_room(turn: &mut Turn, slot: &Slot, goals: &[u32], fleets: &mut [Fleet]) {
    let stage = &slot.problem.pipeline().stages[slot.index];
    let is_leaving = fleets.iter().any(Fleet::is_leaving);
    let fleet = &mut fleets[slot.index];
    let is_blocked = fleet.pools.iter().zip(goals).any(|(pool, &goal)| pool.replicas < goal);
    let sizes = Vec::from_iter(fleet.pools.iter().map(|pool| pool.replicas));
    let is_in_the_way =
        !(goals::used(slot, fleet, &sizes) + slot.used.clone()).fits_in(slot.problem.limits());
    if !(is_blocked || is_in_the_way) || is_leaving || turn.waits_for_a_grant() {
        return;
    }
    let total: u32 = fleet.pools.iter().map(|pool| pool.replicas).sum();
    let carried = |pool: &Pool, replicas: u32| {
        pool.config(stage, &pool.model).map_or(0.0, |config| slot.carried(&config, replicas))
    };
    let spare =
        fleet.pools.iter().map(|pool| carried(pool, pool.serving_replicas())).sum::<f64>() - 1.0;
    let surplus = |(pool, goal): &(&mut Pool, &u32)| pool.replicas.saturating_sub(**goal);
    let Some((pool, &goal)) = fleet.pools.iter_mut().zip(goals).max_by_key(surplus) else { return };
    // Neither headroom nor a saving is worth misses now.
    let has_time = turn.share.as_ref().is_some_and(|share| !share.is_pressed);
    let must_go = config_of(slot, pool).is_none() || (is_in_the_way && total > 1 && !has_time);
    if pool.replicas <= goal {
        return;
    }
    let least = pool.replicas.saturating_sub(replaced_at_a_time(total)).max(goal);
    let whole = carried(pool, pool.serving_replicas());
    let can_be_spared = |&size: &u32| spare < 0.0 || whole - carried(pool, size) <= spare;
    let size = (least..pool.replicas).find(can_be_spared);
    let Some(size) = size.or(must_go.then(|| pool.replicas - 1)) else { return };
    fleet.is_forced = total == 1;
    pool.resize(size, turn.now);
    let (stage, (model, hardware)) = (stage.name().to_owned(), pool.names());
    turn.changes.push(Reason::ReplacedGradually { stage, model, hardware });
}
