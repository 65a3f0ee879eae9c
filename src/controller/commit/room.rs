//! How many more replicas the limits allow. Those that are pending or leaving count.

use crate::base::limits::{Limits, Resource};
use crate::base::resources::Resources;
use crate::controller::Turn;
use crate::controller::fleet::{Fleet, Pool};
use crate::controller::mix::planned;
use crate::pipeline::Config;
use crate::planner::Problem;

/// The replicas that are given up at a time, out of `total`, where the limits allow no overlap.
pub fn replaced_at_a_time(total: u32) -> u32 {
    (total / 4).max(1)
}

/// Whether a first replica of `config` could start while most of the stage still serves.
pub fn can_start_beside(
    allowed: Option<&Limits>,
    problem: &Problem,
    fleets: &[Fleet],
    index: usize,
    config: &Config,
) -> bool {
    let spec = &problem.pipeline().stages[index].spec;
    let key = spec.pool_key(config.model(), config.hardware(), config.batch);
    let mut trial = fleets.to_vec();
    let Some(main) = trial[index].pools.first_mut() else { return true };
    if main.replicas == 0 || main.key(&problem.pipeline().stages[index]) == key {
        return true;
    }
    if main.replicas > 1 {
        main.replicas -= replaced_at_a_time(main.replicas);
        main.present = main.replicas;
    }
    let each = &config.offer.resources;
    within_limits(problem, &trial, index, each).min(within_grant(allowed, problem, &trial, each))
        > 0
}

/// What one of the pool's replicas uses. One that was found on unknown hardware counts as one of
/// the stage's own.
pub fn each_of<'a>(problem: &'a Problem, index: usize, pool: &'a Pool) -> &'a Resources {
    let elsewhere = || problem.pipeline().offer_on(&pool.hardware).map(|offer| &offer.resources);
    pool.each
        .as_ref()
        .or_else(elsewhere)
        .unwrap_or(&problem.stages()[index].menu[0].offer.resources)
}

fn occupied(fleet: &Fleet) -> u32 {
    fleet.pools.iter().map(Pool::occupied).sum()
}

/// For one pool of the stage.
pub fn room(
    turn: &Turn,
    problem: &Problem,
    fleets: &[Fleet],
    index: usize,
    position: usize,
) -> u32 {
    let each = each_of(problem, index, &fleets[index].pools[position]);
    let room = within_limits(problem, fleets, index, each);
    // Limits that allow not even the minimum are broken rather than leave a stage with nothing, but
    // not while room is about to be given up. A grant is never broken.
    let least = problem.pipeline().stages[index].spec.min_replicas.max(1);
    let room = match fleets.iter().any(|fleet| fleet.is_leaving() || fleet.is_replacing()) {
        true => room,
        false => room.max(least.saturating_sub(occupied(&fleets[index]))),
    };
    room.min(within_grant(turn.allowed(), problem, fleets, each))
}

/// Whether the stage has more than its bound, or uses something that is over its limit.
pub fn is_over(problem: &Problem, fleets: &[Fleet], index: usize) -> bool {
    let each = each_of(problem, index, &fleets[index].pools[0]);
    occupied(&fleets[index]) > problem.pipeline().stages[index].spec.max_replicas
        || in_use(problem, fleets).is_over_in_what(each, &problem.pipeline().limits)
}

fn in_use(problem: &Problem, fleets: &[Fleet]) -> Resources {
    let of_stage = |(index, fleet): (usize, &Fleet)| -> Resources {
        fleet.pools.iter().map(|pool| each_of(problem, index, pool).times(pool.occupied())).sum()
    };
    fleets.iter().enumerate().map(of_stage).sum()
}

fn within_limits(problem: &Problem, fleets: &[Fleet], index: usize, each: &Resources) -> u32 {
    // A pin sizes the pool to keep. It must not rule out the overlap on the way there.
    let most = problem.pipeline().stages[index].spec.max_replicas;
    let room = room_under(&problem.pipeline().limits, problem, fleets, each);
    room.min(most.saturating_sub(occupied(&fleets[index])))
}

fn within_grant(
    allowed: Option<&Limits>,
    problem: &Problem,
    fleets: &[Fleet],
    each: &Resources,
) -> u32 {
    allowed.map_or(u32::MAX, |allowed| room_under(allowed, problem, fleets, each))
}

fn room_under(limits: &Limits, problem: &Problem, fleets: &[Fleet], each: &Resources) -> u32 {
    let mut used = in_use(problem, fleets);
    if limits.on(Resource::Power).is_some() {
        used.watts += working_watts(problem, fleets);
    }
    used.room_for(each, limits)
}

/// What the load draws on top of idle replicas. An overlap adds to the idle draw only.
pub fn working_watts(problem: &Problem, fleets: &[Fleet]) -> f64 {
    let of_stage = |(index, fleet): (usize, &Fleet)| {
        if fleet.mix.is_some() {
            let mix = planned(&problem.pipeline().stages[index], fleet)?;
            return Some(problem.resources(index, &mix).watts - mix.resources().watts);
        }
        let main = fleet.pools.first().filter(|_| fleet.wanted > 0)?;
        let config = main.config(&problem.pipeline().stages[index], &main.model)?;
        let prediction = problem.predict(index, &config, fleet.wanted);
        let watts = config.watts(fleet.wanted, &problem.workload(index), &prediction)?;
        Some((watts - config.offer.watts(0.0, 1.0)?) * f64::from(fleet.wanted))
    };
    fleets.iter().enumerate().filter_map(of_stage).sum()
}
