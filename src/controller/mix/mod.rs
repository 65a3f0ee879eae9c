//! Stages that run several pools at once. They are sized and moved here, before the others, and
//! then stand in for themselves while those are.
//!
//! `slots` says what the other stages leave them. `plan` finds the pools for the forecast, `goals`
//! adds the standby and what makes up for lost pods, `moves` gets there, and `shares` routes.

mod goals;
mod look;
mod moves;
mod plan;
mod shares;
mod slots;
mod standby;

use std::ops::Add;

use serde::{Deserialize, Serialize};

pub(super) use shares::share_out;
pub use standby::{Candidate, Standby};

use super::Turn;
use super::commit::{Holds, Why, is_idle};
use super::fleet::{Fleet, Pool};
use super::forecast::{Demand, LONGEST_HOLD_S};
use super::observe::Belief;
use super::size::{Choice, DRAIN_S};
use crate::base::reason::{LiveReason, MixReason, Reason, SizeCause};
use crate::pipeline::{AllocatedPool, Allocation, Stage};
use crate::planner::{Problem, Slot};

/// Rates are held in steps of this factor, from the lowest.
const RATE_STEP: f64 = 1.005;
const LOWEST_RPS: f64 = 1e-6;

/// What is stored of a mix, beside what its pools have.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Mix {
    /// Of rates, in steps. Replicas of different pools cannot be added up.
    holds: Holds,
    /// The pools that were found running do not shrink before this.
    found_until: Option<f64>,
    /// When the pools were last planned, and for which step of the rate.
    looked: (f64, u32),
    /// Whether they then held the SLO.
    pub fits: bool,
    /// Since when other pools would have been better.
    rival_since: Option<f64>,
    /// Whether a pool has replicas that are to go.
    pub has_a_surplus: bool,
    shifted_at: f64,
}

/// What a mix comes to in this turn.
pub struct Sized {
    /// At the rate that it is sized for.
    slot: Slot,
    /// For each pool, the replicas that may get traffic.
    offered: Vec<u32>,
    /// The plan for all stages that its slot came from. Empty if there is only one.
    pub reference: Vec<Allocation>,
}

/// Starts and ends mixes after edits and overrides. A pin of anything but a floor is of one pool.
pub fn follow(choice: &Choice, fleets: &mut [Fleet]) {
    for (index, fleet) in fleets.iter_mut().enumerate() {
        let is_pinned = choice.pin(index).is_some_and(|pin| !pin.is_only_a_floor());
        if choice.sizing.pipeline().stages[index].spec.mix && !is_pinned {
            fleet.mix.get_or_insert_default();
        } else if fleet.mix.take().is_some() {
            fleet.clear_plan();
            fleet.wanted = fleet.pools.first().map_or(0, |main| main.replicas);
            (fleet.needed, fleet.holds) = (fleet.wanted, Holds::default());
        }
    }
}

/// For each stage, None unless it mixes.
pub(super) fn resize(
    turn: &mut Turn,
    choice: &Choice,
    belief: &Belief,
    demand: &Demand,
    fleets: &mut [Fleet],
) -> Vec<Option<Sized>> {
    let mut all = Vec::from_iter(fleets.iter().map(|_| None));
    if fleets.iter().all(|fleet| fleet.mix.is_none()) {
        return all;
    }
    let mut slots = slots::Slots::new(&choice.sizing, demand, fleets);
    for index in 0..fleets.len() {
        let Some(mut mix) = fleets[index].mix.take() else { continue };
        let (fleet, own) = (&mut fleets[index], &demand.stages[index]);
        let stage = &choice.sizing.pipeline().stages[index];
        let (step, cause) = mix.hold(index, belief, demand, turn.now);
        // In a budget, a rate that is only held must not cost accuracy.
        let covered_rps = turn.share.as_ref().map_or(f64::MAX, |share| share.covered_rps);
        let step = step.min(step_for(covered_rps.max(own.rate_rps)));
        let found_until = mix.hold_what_was_found(belief, turn.now + own.hold_s, turn.now);
        let slot = slots.of(index, rate_at(step));
        let least = slot.problem.stages()[index].min_replicas;
        let sleeps = is_idle(&stage.spec, least, fleet, belief, demand);
        if sleeps {
            fleet.clear_plan();
        } else if demand.is_known {
            let granted = own
                .standby
                .iter()
                .filter(|_| turn.share.as_ref().is_some_and(|it| it.has_standbys));
            let standing_by = granted.filter_map(|it| Some(it.each(stage)?.times(it.needed)));
            let beside_it =
                Slot { used: standing_by.fold(slot.used.clone(), Add::add), ..slot.clone() };
            plan::plan(turn, &beside_it, step, belief, &mut mix, fleet);
        }
        let (mut goals, is_covered) = match demand.is_known {
            _ if sleeps => (vec![0; fleet.pools.len()], true),
            true => goals::goals(turn, &slot, own.standby.as_ref(), fleet),
            false => (goals::as_it_runs(&slot, fleet), true),
        };
        let is_found =
            !sleeps && turn.now < found_until && goals::keep_found(&slot, fleet, &mut goals);
        let before = Vec::from_iter(fleet.pools.iter().map(|pool| pool.replicas));
        fleet.needed = fleet.pools.iter().map(|pool| pool.planned).sum();
        fleet.wanted = goals.iter().sum();
        let cause = match () {
            _ if sleeps => SizeCause::Idle,
            _ if is_found => SizeCause::FoundRunning { until: super::moment(found_until.ceil()) },
            _ if !demand.is_known => SizeCause::Paused,
            _ if fleet.needed == least && least > 1 => SizeCause::Minimum,
            _ => cause,
        };
        fleet.mix = Some(mix);
        slots.settle(&slot, fleet, goals::used(&slot, fleet, &goals));
        let at_the_load = Slot { problem: belief.at_its_rate(&slot.problem), ..slot.clone() };
        let offered = moves::move_to(turn, &at_the_load, &goals, is_covered, fleets);
        explain(turn, stage, &fleets[index], &before, cause);
        all[index] = Some(Sized { slot, offered, reference: slots.reference.clone() });
    }
    all
}

fn rate_at(step: u32) -> f64 {
    LOWEST_RPS * RATE_STEP.powi(step as i32)
}

fn step_for(rate_rps: f64) -> u32 {
    (rate_rps / LOWEST_RPS).log(RATE_STEP).ceil() as u32
}

impl Mix {
    pub fn look_again(&mut self) {
        self.looked = Default::default();
    }

    /// Until when. Only rates show that replicas are not needed, so the time starts with the first.
    fn hold_what_was_found(&mut self, belief: &Belief, from_now: f64, now: f64) -> f64 {
        if !belief.is_in_doubt {
            self.found_until.get_or_insert(from_now);
        } else if self.found_until > Some(now) {
            self.found_until = None;
        }
        self.found_until.unwrap_or(from_now)
    }

    /// The step of the rate to size for, and what holds it there.
    fn hold(
        &mut self,
        index: usize,
        belief: &Belief,
        demand: &Demand,
        now: f64,
    ) -> (u32, SizeCause) {
        let own = &demand.stages[index];
        if let Some(doubted_s) = belief.doubted_s {
            self.holds.let_time_pass(doubted_s, now + LONGEST_HOLD_S.max(own.hold_s), now);
        }
        let needed = step_for(own.rate_rps);
        self.holds.add(needed, now + own.hold_s, Why::Needed);
        let draining_rps = belief.draining_rps(DRAIN_S)[index];
        if draining_rps > 0.0 {
            self.holds.add(step_for(belief.rate_rps() + draining_rps), now + DRAIN_S, Why::Backlog);
        }
        let held = self.holds.replicas();
        (held, self.holds.cause().filter(|_| held > needed).unwrap_or(own.cause()))
    }
}

fn explain(turn: &mut Turn, stage: &Stage, fleet: &Fleet, before: &[u32], cause: SizeCause) {
    let name = || stage.name().to_owned();
    for (pool, &from) in
        fleet.pools.iter().zip(before).filter(|(pool, from)| pool.replicas != **from)
    {
        let resized =
            MixReason::Resized { stage: name(), pool: pool.names(), from, to: pool.replicas };
        turn.changes.push(Reason::Mix(resized));
    }
    if !fleet.pools.is_empty() {
        let replicas = if matches!(cause, SizeCause::FoundRunning { .. } | SizeCause::Paused) {
            fleet.wanted
        } else {
            fleet.needed
        };
        turn.note(LiveReason::Size { pool: (name(), None), replicas, cause });
    }
}

/// The pools with so many replicas and such shares. None if none has a share, or one that has is no
/// longer in the pipeline.
pub fn allocation(
    stage: &Stage,
    fleet: &Fleet,
    size: impl Fn(&Pool) -> (u32, f64),
) -> Option<Allocation> {
    let allocated = |pool: &Pool| {
        let (replicas, share) = size(pool);
        Some(AllocatedPool { config: pool.config(stage, &pool.model)?, replicas, share })
    };
    let used = fleet.pools.iter().filter(|pool| size(pool).1 > 0.0);
    Allocation::split(used.map(allocated).collect::<Option<_>>()?)
}

/// What the forecast needs, without the standby.
pub fn planned(stage: &Stage, fleet: &Fleet) -> Option<Allocation> {
    allocation(stage, fleet, |pool| (pool.planned, pool.share))
}

impl Sized {
    /// It stands in as the single pool of the reference, with its own accuracy and resources. Its
    /// count is left open, so that another stage may trade time with it.
    pub fn stand_in(&self, problem: &mut Problem, fleet: &Fleet) {
        let index = self.slot.index;
        let Some(mix) = planned(&problem.pipeline().stages[index], fleet) else { return };
        let own = self.reference.get(index).unwrap_or(&mix);
        problem.stand_in(index, &mix, &own.main);
        problem.open_replicas(index);
    }
}
