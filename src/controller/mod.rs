//! Decisions over time, as one pure function: state, pipeline, event and time in; state out.
//!
//! Each event goes through five steps and a check:
//!
//! 1. `observe` turns reports into a belief about the load and the pools.
//! 2. `forecast` says what load to be ready for when a replica ordered now would serve.
//! 3. `size` says what that load needs.
//! 4. `commit` grows at once, and shrinks or restarts only when that pays.
//! 5. `route` gives the traffic to the most accurate variants that the ready replicas carry.
//! 6. `check` refuses a decision that breaks a promise.
//!
//! A stage that runs several pools at once takes steps 3 to 5 in `mix`. In a budget, `member` keeps
//! the steps within the pipeline's grant.
//!
//! The history is not part of the state. Now and then `review` sums it up as an `Outlook`, which
//! comes in as an event. Times are seconds since 1970.

mod check;
mod commit;
mod decision;
mod fleet;
mod forecast;
mod health;
mod history;
mod member;
mod mix;
mod observation;
mod observe;
mod publish;
mod released;
mod removed;
mod route;
mod size;
mod state;
mod targets;
mod tuning;

use std::sync::Arc;

pub use decision::{
    Decision, PoolDecision, PoolFilter, StageDecision, capacities_rps, pools_in, pools_of,
    undecided,
};
pub use forecast::{Outlook, REVIEWED_S, review};
pub use health::{Health, HealthState};
pub use history::{History, Sample};
pub use observation::{
    Event, OPERATOR, Observation, Override, PROMETHEUS, RunningPool, StageObservation, moment,
    seconds,
};
pub use observe::samples_of;
pub use removed::RemovedTarget;
pub use state::{LONGEST_PAUSE_S, State};
pub use targets::{Pods, draining_targets, running_pools};
pub use tuning::Tuning;

use crate::base::error::{Error, Kind, Result};
use crate::base::limits::Limits;
use crate::base::reason::{LiveReason, Reason};
use crate::pipeline::{Allocation, Pipeline};
use crate::planner::Problem;

/// What the steps of one event share.
struct Turn<'a> {
    tuning: &'a Tuning,
    now: f64,
    /// Why something changes in this turn.
    changes: Vec<Reason>,
    /// What is worth saying whether or not anything does.
    standing: Vec<Reason>,
    /// None outside a budget.
    share: Option<member::Share>,
}

impl<'a> Turn<'a> {
    fn new(tuning: &'a Tuning, now: f64) -> Self {
        Self { tuning, now, changes: Vec::new(), standing: Vec::new(), share: None }
    }

    /// What its grant allows now.
    fn allowed(&self) -> Option<&Limits> {
        self.share.as_ref().map(|share| &share.allowed)
    }

    fn waits_for_a_grant(&self) -> bool {
        self.share.as_ref().is_some_and(|share| share.is_waiting)
    }

    fn note(&mut self, reason: LiveReason) {
        self.standing.push(Reason::Live(reason));
    }
}

/// The state after `event`, or None for a tick that changed nothing, which need not be stored.
pub fn step(
    state: &State,
    pipeline: &Arc<Pipeline>,
    event: &Event,
    now: f64,
) -> Result<Option<State>> {
    step_with(&Tuning::USUAL, state, pipeline, event, now)
}

pub fn step_with(
    tuning: &Tuning,
    before: &State,
    pipeline: &Arc<Pipeline>,
    event: &Event,
    now: f64,
) -> Result<Option<State>> {
    // Instances' clocks differ a little, and time must not run backwards.
    let now = now.max(before.stepped_at);
    let turn = &mut Turn::new(tuning, now);
    let (mut state, mut fleets) = before.opened(pipeline, event, now);

    let belief = observe::observe(turn, &mut state, &mut fleets, pipeline, event)?;
    let has_pools = fleets.iter().all(|fleet| !fleet.pools.is_empty());
    let mut demand = forecast::forecast(turn, &mut state.outlook, &belief, has_pools);
    if let Some(member) = &mut state.member {
        if !matches!(event, Event::Granted(_)) {
            member.notice_found_pods(&belief.problem, &fleets);
        }
        turn.share = Some(member.share(&belief, &mut demand, now));
    }
    let mut advised = fleets.clone();
    let choice = size::choice(turn, &belief.problem, &mut state.manual, &mut advised, event)?;
    if before.manual.is_some() && state.manual.is_none() {
        // What the override asked for must not pass for what the load needs.
        state.sizing = size::Sizing::default();
    }
    mix::follow(&choice, &mut advised);
    let mixes = mix::resize(turn, &choice, &belief, &demand, &mut advised);
    let needs = size::size(turn, &mut state.sizing, &choice, &mixes, &belief, &demand, &advised);
    commit::commit(turn, &mut state.rival, &mut advised, &needs, &belief, &demand);
    if let Event::Granted(grant) = event {
        member::cut_to_the_grant(turn, grant, &belief.problem, &mut advised);
    }
    let lacks_a_stage =
        advised.iter().any(|fleet| fleet.pools.iter().all(|pool| pool.replicas == 0));
    if state.awaits_its_first_grant()
        || (before.decision.is_none() && turn.waits_for_a_grant() && lacks_a_stage)
    {
        // An autoscaler holds while there is no decision, and would follow one of no replicas.
        state.keep(&belief.problem, fleets);
        return Ok(Some(state));
    }
    let mut is_first = before.decision.is_none();
    if let Some(member) = &mut state.member {
        is_first |= member.is_new && matches!(event, Event::Granted(_));
        member.is_new = is_first;
    }
    if is_first && belief.load.is_some() {
        // The load is being served by something, so the first advice is taken to be running.
        advised.iter_mut().for_each(fleet::Fleet::assume_started);
    }
    let pools = route::route(turn, &mut advised, &choice, &mixes, &belief, state.outlook.curve);

    let proposal = check::Proposal {
        pipeline,
        pools: &pools,
        fleets: &advised,
        before: before.decision.as_ref().map_or(&[], |last| &last.stages),
        pins: &choice.pins,
        idle_s: belief.idle.map(|idle| idle.lasted_s),
        allowed: turn.allowed(),
    };
    match proposal.check() {
        Ok(()) => {
            let outcome = publish::Outcome { belief, demand, needs, fleets: advised, pools };
            publish::publish(turn, &mut state, outcome);
        }
        Err(violation) if before.decision.is_none() => {
            return Err(Error::new(
                Kind::Internal,
                format!("the first decision failed its check: {violation}"),
            ));
        }
        Err(violation) => publish::refuse(turn, &mut state, &belief, fleets, violation),
    }
    let is_idle = matches!(event, Event::Tick) && state.says_the_same_as(before);
    Ok((!is_idle).then_some(state))
}

/// What a peer that never changes its configuration would run for `rate_rps`.
pub fn steady_allocations(pipeline: &Arc<Pipeline>, rate_rps: f64) -> Vec<Allocation> {
    size::best_to_start_with(&Problem::new(pipeline, rate_rps).deployed())
}
