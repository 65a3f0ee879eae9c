//! Step 4: grow at once, and shrink or restart only once the saving forgone exceeds the cost of
//! undoing the change.
//!
//! For a size, that is the time in `holds`. For a configuration, it is in `restart`. `rollout` then
//! moves the pools there, within the limits at every step.

mod holds;
mod restart;
mod rollout;
mod room;

pub use holds::{Holds, Why};
pub use restart::{Rival, rival_wait_s};
pub use room::{each_of, replaced_at_a_time, room, working_watts};

use super::Turn;
use super::fleet::Fleet;
use super::forecast::{Demand, LONGEST_HOLD_S};
use super::observe::{Belief, Idle};
use super::size::{self, DRAIN_S, Needs, counts};
use crate::base::reason::{LiveReason, Motive, Reason, SizeCause};
use crate::pipeline::{Allocation, Config, Stage, StageSpec};

pub(super) fn commit(
    turn: &mut Turn,
    rival: &mut Option<Rival>,
    fleets: &mut [Fleet],
    needs: &Needs,
    belief: &Belief,
    demand: &Demand,
) {
    let (problem, now) = (&needs.problem, turn.now);
    let stages = &problem.pipeline().stages;
    let before = Vec::from_iter(fleets.iter().map(|fleet| fleet.wanted));
    for (fleet, own) in fleets.iter_mut().zip(&demand.stages).filter(|(it, _)| it.mix.is_none()) {
        let has_no_holds = fleet.holds.is_empty();
        if let Some(doubted_s) = belief.doubted_s {
            // Only a new rate shows that replicas are not needed, so nothing ends without one.
            fleet.holds.let_time_pass(doubted_s, now + LONGEST_HOLD_S.max(own.hold_s), now);
        }
        // What ran for a minimum may have load by now, so it stays if the minimum goes.
        if has_no_holds || (!demand.is_known && fleet.holds.replicas() < fleet.wanted) {
            fleet.holds.add(fleet.wanted, now + own.hold_s, Why::Found);
        }
    }
    let allowed = turn.allowed();
    let change = restart::Comparison { needs, fleets, belief, demand, allowed, now }.change(rival);
    let mut is_restarted = vec![false; fleets.len()];
    for (index, fleet) in fleets.iter_mut().enumerate() {
        match &change {
            _ if fleet.mix.is_some() => {}
            Some((new, motive)) if !restart::runs_already(fleet, &new[index]) => {
                reconfigure(turn, &stages[index], fleet, &new[index].main.config, *motive);
                is_restarted[index] = true;
                if belief.load.is_some() {
                    // Holds count replicas of the old configuration.
                    fleet.holds = Holds::default();
                }
            }
            None if !demand.is_known => follow_pin(turn, needs, index, fleet),
            _ => {}
        }
        fleet.pools.iter_mut().for_each(|pool| size::fix_batches(problem, index, pool));
    }

    let needed = change.as_ref().map(|(new, _)| new).or(needs.running.as_ref());
    let backlogged =
        needs.backlogged.as_ref().filter(|_| change.is_none() || needs.running.is_none());
    let mut causes = Vec::new();
    for (index, fleet) in fleets.iter_mut().enumerate() {
        if fleet.mix.is_some() {
            causes.push(None);
            continue;
        }
        let of_stage = |allocations: Option<&Vec<Allocation>>| {
            allocations.map_or(0, |all| all[index].main.replicas)
        };
        fleet.needed = of_stage(needed);
        fleet.needed = fleet.needed.max(for_variant_in_use(turn, needs, index, fleet));
        let asked = Asked { index, needs, belief, demand, for_backlog: of_stage(backlogged) };
        causes.push(Some(asked.hold(fleet, now)));
    }
    shed_to_the_limits(turn, needs, fleets, needed, backlogged);
    for (index, (stage, fleet)) in
        stages.iter().zip(&*fleets).enumerate().filter(|(_, (_, fleet))| !fleet.pools.is_empty())
    {
        let Some(cause) = causes[index] else { continue };
        let pool = (stage.name().to_owned(), stage.role.map(|role| role.to_string()));
        if fleet.wanted != before[index] && !is_restarted[index] && demand.is_known {
            turn.changes.push(Reason::Resized {
                pool: pool.clone(),
                from: before[index],
                to: fleet.wanted,
                cause,
            });
        }
        turn.note(LiveReason::Size { pool, replicas: fleet.wanted, cause });
    }
    rollout::Rollout::new(turn, needs, fleets, demand.is_known).run(fleets);
}

fn reconfigure(turn: &mut Turn, stage: &Stage, fleet: &mut Fleet, config: &Config, motive: Motive) {
    turn.changes.push(Reason::Reconfigured {
        stage: stage.name().to_owned(),
        model: config.model().to_owned(),
        hardware: config.hardware().to_owned(),
        batch: config.batch,
        motive,
    });
    fleet.move_to(stage, config, turn.now);
    fleet.is_forced = matches!(motive, Motive::NothingUsable | Motive::Overloaded);
}

/// With no rate to plan by, a stage changes its configuration only for a pin.
fn follow_pin(turn: &mut Turn, needs: &Needs, index: usize, fleet: &mut Fleet) {
    let (problem, Some(pin)) = (&needs.problem, &needs.pins[index]) else { return };
    let has_a_size = !fleet.pools.is_empty() || pin.replicas.is_some();
    if has_a_size && size::current(problem, index, fleet).is_none() {
        let config = size::without_a_rate(problem, index, fleet);
        reconfigure(turn, &problem.pipeline().stages[index], fleet, &config, Motive::NothingUsable);
    }
}

/// While callers stay on a slower variant than is advised in place, the count is for that variant.
fn for_variant_in_use(turn: &mut Turn, needs: &Needs, index: usize, fleet: &Fleet) -> u32 {
    let (problem, stage) = (&needs.problem, &needs.problem.pipeline().stages[index]);
    let Some(pool) = fleet.pools.first().filter(|_| fleet.needed > 0) else { return 0 };
    let in_use = pool.in_use.as_ref().filter(|&model| *model != pool.model);
    let configs =
        in_use.and_then(|model| pool.config(stage, model).zip(pool.config(stage, &pool.model)));
    let is_slower =
        |(used, home): &(Config, Config)| used.server.capacity_rps() < home.server.capacity_rps();
    let Some((used, home)) = configs.filter(is_slower) else { return 0 };
    turn.standing.push(Reason::OldVariantInUse {
        stage: stage.name().to_owned(),
        model: used.model().to_owned(),
    });
    problem.replicas_within(index, &used, problem.predict(index, &home, fleet.needed).tail_ms)
}

/// Whether a stage whose minimum is `least` is to be at zero.
pub fn is_idle(
    spec: &StageSpec,
    least: u32,
    fleet: &Fleet,
    belief: &Belief,
    demand: &Demand,
) -> bool {
    // What a gap in the data may hide is no reason to wake a stage.
    let has_slept =
        |idle: Idle| idle.lasted_s >= spec.idle_s || (fleet.wanted == 0 && idle.is_unbroken);
    least == 0 && !demand.expects_a_rise && belief.idle.is_some_and(has_slept)
}

/// What is asked of one stage.
struct Asked<'a> {
    index: usize,
    needs: &'a Needs,
    belief: &'a Belief,
    demand: &'a Demand,
    for_backlog: u32,
}

impl Asked<'_> {
    /// Sets the size that the fleet is to have, and says what holds it there.
    fn hold(&self, fleet: &mut Fleet, now: f64) -> SizeCause {
        let Self { index, needs, belief, demand, for_backlog } = *self;
        let (spec, own) = (&needs.problem.pipeline().stages[index].spec, &demand.stages[index]);
        let pin = needs.pins[index].as_ref();
        let least = spec.min_replicas.max(pin.and_then(|pin| pin.min_replicas).unwrap_or(0));
        let idle = belief.idle.filter(|_| least == 0 && !demand.expects_a_rise);
        let is_idle = is_idle(spec, least, fleet, belief, demand);
        if fleet.pools.is_empty() {
            return SizeCause::Minimum;
        }
        if let Some(replicas) = pin.and_then(|pin| pin.replicas).or(is_idle.then_some(0)) {
            (fleet.wanted, fleet.holds) = (replicas, Holds::default());
            fleet.holds.add(replicas, now + own.hold_s, Why::Needed);
            let is_pinned = pin.is_some_and(|pin| pin.replicas.is_some());
            return if is_pinned { SizeCause::Pinned } else { SizeCause::Idle };
        }
        fleet.holds.add(fleet.needed, now + own.hold_s, Why::Needed);
        if own.reserve > 1.0 {
            // Enough to carry the same peak by switching costs little, so that stays longer.
            let by_switching = (f64::from(fleet.needed) / own.reserve).ceil() as u32;
            fleet.holds.add(by_switching, now + LONGEST_HOLD_S, Why::Needed);
        }
        fleet.holds.add(for_backlog, now + DRAIN_S, Why::Backlog);
        fleet.holds.cap(spec.max_replicas);
        fleet.wanted = fleet.holds.replicas().max(least).min(spec.max_replicas);
        match fleet.holds.cause().filter(|_| fleet.wanted > fleet.needed) {
            _ if fleet.wanted == least && least > spec.min_replicas => SizeCause::Pinned,
            _ if fleet.wanted == least && (least > 1 || !demand.is_known) => SizeCause::Minimum,
            Some(_) if belief.is_in_doubt && for_backlog < fleet.wanted => SizeCause::Paused,
            Some(cause) => cause,
            None if fleet.wanted == spec.max_replicas && !needs.fits => SizeCause::Maximum,
            None if idle.is_some() && fleet.wanted == 1 => SizeCause::Awake { idle_s: spec.idle_s },
            None => own.cause(),
        }
    }
}

/// Replicas that are only held give way to the limits, in the stages that use what is short.
fn shed_to_the_limits(
    turn: &mut Turn,
    needs: &Needs,
    fleets: &mut [Fleet],
    needed: Option<&Vec<Allocation>>,
    backlogged: Option<&Vec<Allocation>>,
) {
    let problem = &needs.problem;
    if problem.limits().on_resources().next().is_none() {
        return;
    }
    let stages = &problem.pipeline().stages;
    let running = |(index, fleet): (usize, &Fleet)| match fleet.mix {
        Some(_) => size::sized_for(problem, index, fleet),
        None => {
            let main = fleet.pools.first()?;
            Some(Allocation::single(main.config(&stages[index], &main.model)?, fleet.wanted))
        }
    };
    let Some(mut sized) = fleets.iter().enumerate().map(running).collect::<Option<Vec<_>>>() else {
        return;
    };
    let planned = |index: usize| needed.map_or(0, |all| all[index].main.replicas);
    let least = |index: usize| planned(index).max(problem.stages()[index].min_replicas);
    let urgent = |index: usize| backlogged.map_or(0, |all| all[index].main.replicas);
    loop {
        let used = size::resources(problem, &sized);
        let helps = |&index: &usize| {
            let each = &sized[index].main.config.offer.resources;
            fleets[index].mix.is_none()
                && sized[index].main.replicas > least(index)
                && used.is_over_in_what(each, problem.limits())
        };
        let spare = |&index: &usize| {
            (sized[index].main.replicas > urgent(index), sized[index].main.replicas - least(index))
        };
        let Some(index) = (0..sized.len()).filter(helps).max_by_key(spare) else { break };
        sized[index].main.replicas -= 1;
    }
    for ((stage, fleet), replicas) in stages.iter().zip(fleets).zip(counts(&sized)) {
        if replicas < fleet.wanted && fleet.mix.is_none() {
            fleet.wanted = replicas;
            fleet.holds.cap(replicas);
            turn.changes.push(Reason::ShedToLimits { stage: stage.name().to_owned(), replicas });
        }
    }
}
