//! Decisions over time, as one pure function: state, pipeline, event and time in; state out.
//!
//! `demand` says what the load is and `headroom` what to size for. `sizing` chooses the pools,
//! `rollout` gets there within the limits, and `absorber` switches variants in the meantime.
//! Times are seconds since 1970, or since the start of a replay.

mod absorber;
mod cliff;
mod daily;
mod decision;
mod demand;
mod drift;
mod fleet;
mod headroom;
mod menu;
mod observation;
mod removed;
mod rollout;
mod sizing;
mod targets;
mod turn;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use decision::{Decision, PoolDecision, StageDecision, capacities_rps, pools_in, undecided};
pub use observation::{
    Event, Observation, Override, RunningPool, StageObservation, moment, seconds,
};
pub use removed::RemovedTarget;
pub use targets::{Pods, draining_targets, running_pools};

use crate::base::error::Result;
use crate::base::reason::{Code, Explanation};
use crate::pipeline::{Allocation, Pipeline, StageSpec};
use crate::planner::Problem;
use decision::replicas_in;

const QUIET_S: f64 = 3.0;
/// The time between ticks while a rate is fresh or an override runs, and while sizes are only held.
const TICK_S: f64 = 5.0;
pub const LONGEST_PAUSE_S: f64 = 30.0;

/// All that the controller remembers of one pipeline. It is stored as JSON, so a new field needs
/// a default, and any other change a migration.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    demand: demand::Demand,
    headroom: headroom::Headroom,
    daily: daily::Daily,
    sizing: sizing::Sizing,
    fleets: BTreeMap<String, fleet::Fleet>,
    targets: removed::Targets,
    /// How many times the load each stage could carry by switching in place.
    reserves: Vec<f64>,
    cliff: cliff::Cliff,
    stepped_at: f64,
    reviewed_at: Option<f64>,
    /// When the controller began to see a rate without a break.
    watching_since: Option<f64>,
    pub manual: Option<Override>,
    /// The causes of the last change.
    causes: Vec<Explanation>,
    pub decision: Option<Decision>,
}

/// The state after `event`, or None for a tick that changed nothing, which need not be stored.
pub fn step(
    state: &State,
    pipeline: &Arc<Pipeline>,
    event: &Event,
    now: f64,
) -> Result<Option<State>> {
    let next = turn::Turn::new(state.clone(), pipeline, now).take(event)?;
    let idle_tick = matches!(event, Event::Tick)
        && next.manual == state.manual
        && next.targets == state.targets
        && next.advice() == state.advice();
    Ok((!idle_tick).then_some(next))
}

impl State {
    pub fn sequence(&self) -> i64 {
        self.decision.as_ref().map_or(0, |decision| decision.sequence)
    }

    /// Observations move the controller themselves, so ticks are needed only in their absence.
    /// `ticked_at` is None if the pipeline has changed since the last tick.
    pub fn wants_tick(&self, now: f64, ticked_at: Option<f64>) -> bool {
        let Some(decision) = &self.decision else { return false };
        let pause_s =
            if decision.stale && self.manual.is_none() { LONGEST_PAUSE_S } else { TICK_S };
        now - self.stepped_at >= QUIET_S && ticked_at.is_none_or(|at| now - at >= pause_s)
    }

    pub fn has_fresh_rate(&self, now: f64) -> bool {
        self.demand.fresh_level(now).is_some()
    }

    pub fn stepped_at(&self) -> f64 {
        self.stepped_at
    }

    /// What holds now. The decision lists the causes of its last change before these.
    pub fn standing_reasons(&self) -> &[Explanation] {
        let reasons =
            self.decision.as_ref().and_then(|decision| decision.reasons.get(self.causes.len()..));
        reasons.unwrap_or_default()
    }

    /// Whether reports show other replicas or variants than the decision has.
    pub fn differs_from_advice(&self) -> bool {
        self.standing_reasons().iter().any(|reason| reason.code == Code::AdviceNotApplied)
            || self.fleets.values().any(fleet::Fleet::differs_from_advice)
    }

    /// The count for a Deployment that was among the stage's targets, and is no longer.
    pub fn replicas_of_removed(&self, stage: &StageSpec, deployment: &str) -> Option<u32> {
        self.targets.replicas(stage, deployment, &self.decision.as_ref()?.stages)
    }

    /// Whether a fresh report shows what runs for the stage.
    pub fn knows_pods_of(&self, stage: &str) -> bool {
        self.fleets.get(stage).is_some_and(fleet::Fleet::has_report)
    }

    /// The last load that was known, however old.
    pub fn last_rate_rps(&self) -> Option<f64> {
        self.demand.level.map(|level| level.rate_rps)
    }

    fn advice(&self) -> Option<(i64, &[Explanation], &[RemovedTarget])> {
        let decision = self.decision.as_ref()?;
        Some((decision.sequence, &decision.reasons, &decision.removed_targets))
    }
}

/// What a peer that never changes its configuration would run for `rate_rps`.
pub fn steady_allocations(pipeline: &Arc<Pipeline>, rate_rps: f64) -> Vec<Allocation> {
    let problem = Problem::new(pipeline, rate_rps).deployed();
    let mut allocations = sizing::best_possible(&problem);
    menu::widen_batches(&problem, &mut allocations);
    allocations
}
