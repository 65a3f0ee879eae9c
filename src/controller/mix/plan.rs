//! The pools that the forecast needs. They grow at once, shrink with room to spare, and trade
//! replicas with each other only once that has been clearly better for a while.

use super::Mix;
use super::look::{Look, shares};
use crate::base::limits::Limit;
use crate::base::reason::LiveReason;
use crate::controller::Turn;
use crate::controller::commit::rival_wait_s;
use crate::controller::fleet::{Fleet, Pool};
use crate::controller::observe::Belief;
use crate::controller::size::{LOOK_S, RESTART_MARGIN, best_to_start_with, if_on_menu};
use crate::pipeline::{AllocatedPool, Config, Goal, Menu};
use crate::planner::Slot;

pub fn plan(
    turn: &mut Turn,
    slot: &Slot,
    step: u32,
    belief: &Belief,
    mix: &mut Mix,
    fleet: &mut Fleet,
) {
    let (looked_at, looked_step) = mix.looked;
    if turn.now - looked_at >= LOOK_S || step > looked_step || !is_allowed(slot, fleet) {
        if fleet.pools.iter().all(|pool| pool.planned == 0) {
            fleet.pools.iter_mut().for_each(|pool| pool.planned = pool.replicas);
        }
        let pools = look(turn, slot, belief, mix, fleet);
        take(turn, slot, &pools, fleet);
        mix.looked = (turn.now, step);
    }
    for limit in limits_in_the_way(slot, mix, fleet) {
        turn.note(LiveReason::LimitInTheWay { limit, is_met: mix.fits });
    }
}

/// An edit or an override may have ruled out what was planned.
fn is_allowed(slot: &Slot, fleet: &Fleet) -> bool {
    let terms = &slot.problem.stages()[slot.index];
    let mut planned = fleet.pools.iter().filter(|pool| pool.planned > 0);
    let total = planned.clone().map(|pool| pool.planned).sum();
    (terms.min_replicas.max(1)..=terms.max_replicas).contains(&total)
        && planned.all(|pool| config_of(slot, pool).is_some())
}

/// None if the pool is no longer on the menu.
pub fn config_of(slot: &Slot, pool: &Pool) -> Option<Config> {
    if_on_menu(&slot.problem, slot.index, pool, &pool.model)
}

/// The pool that runs the variant on the hardware, at whatever batch size.
pub fn pool_for<'a>(fleet: &'a Fleet, config: &Config) -> Option<&'a Pool> {
    let runs_it = |pool: &&Pool| pool.model == config.model() && pool.hardware == config.hardware();
    let own = fleet.pools.iter().filter(runs_it).filter(|pool| pool.planned + pool.replicas > 0);
    own.max_by_key(|pool| (pool.planned, pool.replicas))
}

/// The slot in which each pool that runs keeps its batch size.
pub fn on_running_batches(slot: &Slot, fleet: &Fleet) -> Slot {
    let (menu, mut narrowed) = (&slot.problem.stages()[slot.index].menu, slot.clone());
    let as_it_runs = |configs: &[Config]| {
        let running = pool_for(fleet, &configs[0]).and_then(|pool| config_of(slot, pool));
        running.map_or_else(|| configs.to_vec(), |config| vec![config])
    };
    let by_offer = menu.by_offer();
    if let Some(menu) = Menu::new(by_offer.flat_map(as_it_runs)) {
        narrowed.problem.set_menu(slot.index, menu);
    }
    narrowed
}

fn look(
    turn: &Turn,
    slot: &Slot,
    belief: &Belief,
    mix: &mut Mix,
    fleet: &Fleet,
) -> Vec<AllocatedPool> {
    let narrowed = &on_running_batches(slot, fleet);
    let look = Look::new(slot, narrowed, fleet);
    let noise = belief.load.map_or(0.0, |load| load.noise);
    let load = 1.0 + RESTART_MARGIN + noise;
    // At a limit, the last of the headroom is not worth giving up replicas that serve.
    let present = (1.0 + noise) * belief.rate_rps() / slot.problem.rate_rps();
    let enough = present.clamp((1.0 + RESTART_MARGIN).recip(), 1.0);
    let Some(grown) = look.grown(1.0).or_else(|| look.grown(enough)) else {
        let best = look.nearest(load).or_else(|| look.nearest(1.0));
        (mix.fits, mix.rival_since) = (best.is_some(), None);
        return best
            .or_else(|| look.best_effort())
            .unwrap_or_else(|| vec![to_keep_up(slot, fleet)]);
    };
    let kept = look.within(&grown, 1.0 + turn.tuning.shrink_margin + noise).unwrap_or(grown);
    // Other pools get a headroom of their own, which is higher if they have no standby.
    let stands_by = fleet.pools.iter().any(|pool| pool.replicas > pool.planned);
    let busier = load * if stands_by { turn.tuning.first_headroom } else { 1.0 + RESTART_MARGIN };
    let rival = look.rival(&kept, load, busier).filter(|_| !belief.is_in_doubt);
    mix.rival_since = rival.as_ref().map(|_| mix.rival_since.unwrap_or(turn.now));
    let has_lasted = mix.rival_since.take_if(|since| turn.now - *since >= rival_wait_s(belief));
    mix.fits = true;
    has_lasted.and(rival).unwrap_or(kept)
}

/// For a slot in which no pool holds the SLO at any load.
fn to_keep_up(slot: &Slot, fleet: &Fleet) -> AllocatedPool {
    let pool = best_to_start_with(&slot.problem).swap_remove(slot.index).main;
    let room = slot.used.room_for(&pool.config.offer.resources, slot.problem.limits());
    let least = slot.problem.stages()[slot.index].min_replicas.max(1);
    let running = pool_for(fleet, &pool.config).and_then(|running| config_of(slot, running));
    let replicas = pool.replicas.min(room).max(least);
    AllocatedPool { config: running.unwrap_or(pool.config), replicas, share: 1.0 }
}

fn take(turn: &Turn, slot: &Slot, pools: &[AllocatedPool], fleet: &mut Fleet) {
    let stage = &slot.problem.pipeline().stages[slot.index];
    fleet.clear_plan();
    for (pool, share) in pools.iter().zip(shares(slot, pools)) {
        let position = fleet.position_of(stage, &pool.config, turn.now);
        (fleet.pools[position].planned, fleet.pools[position].share) = (pool.replicas, share);
    }
    // Pools that carry about as much keep their order, as a new order is a new decision.
    let largest = fleet.pools.iter().map(|pool| pool.share).fold(0.0, f64::max);
    let first = fleet.pools.iter().position(|pool| pool.share > 0.8 * largest).unwrap_or(0);
    fleet.pools[..=first].rotate_right(1);
}

/// Those that leave no room for one more replica of the most accurate variant, if that is wanted.
fn limits_in_the_way(slot: &Slot, mix: &Mix, fleet: &Fleet) -> Vec<Limit> {
    let (problem, terms) = (&slot.problem, &slot.problem.stages()[slot.index]);
    let Some(planned) = super::planned(&problem.pipeline().stages[slot.index], fleet) else {
        return Vec::new();
    };
    let top = terms.menu.top_score();
    let could_gain = problem.objective().goal == Goal::Accuracy
        && planned.pools().any(|pool| pool.config.offer.score < top);
    if mix.fits && !could_gain {
        return Vec::new();
    }
    let mut limits = Vec::new();
    for config in terms.menu.iter().filter(|config| config.offer.score == top || !mix.fits) {
        let used = slot.used.clone() + planned.resources() + config.offer.resources.clone();
        limits.extend(used.binding_limits(problem.limits()));
    }
    limits.extend((planned.replicas() >= terms.max_replicas).then_some(Limit::MaxReplicas));
    limits.sort_unstable();
    limits.dedup();
    limits
}
