//! What is stored of one pipeline between events.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Serialize};

use super::commit::Rival;
use super::fleet::Fleet;
use super::member::Membership;
use super::mix::Mix;
use super::observe::Observed;
use super::size::Sizing;
use super::{Decision, Event, Outlook, Override, Sample, released, removed};
use crate::arbiter::{Budget, Grant};
use crate::base::reason::{Code, Explanation};
use crate::base::resources::Resources;
use crate::pipeline::{Pipeline, Stage, StageSpec};
use crate::planner::Problem;

/// A new field needs only a default. Any other change needs the next number, and a migration in
/// `from_stored`. The first format had no number.
const FORMAT: u32 = 2;
const QUIET_S: f64 = 3.0;
/// The time between ticks while a rate is fresh or an override runs, and while sizes are only held.
const TICK_S: f64 = 5.0;
pub const LONGEST_PAUSE_S: f64 = 30.0;

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Format(u32);

impl Default for Format {
    fn default() -> Self {
        Self(FORMAT)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    format: Format,
    pub(super) stepped_at: f64,
    pub(super) observed: Observed,
    pub(super) outlook: Outlook,
    pub(super) sizing: Sizing,
    pub(super) rival: Option<Rival>,
    /// By `Stage::key`.
    pub(super) fleets: BTreeMap<String, Fleet>,
    pub(super) targets: removed::Targets,
    pub manual: Option<Override>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) member: Option<Membership>,
    /// How many of the decision's reasons are the causes of its last change.
    pub(super) causes: usize,
    pub decision: Option<Decision>,
    /// Whether the history has been filled from Prometheus, which is done once.
    pub is_backfilled: bool,
    /// What the step that made this state adds to the history.
    #[serde(skip)]
    pub new_samples: Vec<Sample>,
    /// What the next step is to add, from a state of the first format.
    #[serde(skip)]
    pub(super) migrated_samples: Vec<Sample>,
}

impl State {
    /// Reads every format that has been released.
    pub fn from_stored(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: Option<u32>,
        }
        match serde_json::from_str::<Header>(json)?.format {
            None => released::migrate(json),
            Some(FORMAT) => serde_json::from_str(json),
            Some(other) => Err(serde_json::Error::custom(format!("it has format {other}"))),
        }
    }

    /// The copy that a step works on, with its fleets taken out in the order of the stages.
    pub(super) fn opened(
        &self,
        pipeline: &Pipeline,
        event: &Event,
        now: f64,
    ) -> (Self, Vec<Fleet>) {
        let mut next = self.clone();
        next.stepped_at = now;
        next.new_samples = std::mem::take(&mut next.migrated_samples);
        match event {
            Event::Override(manual) => next.manual.clone_from(manual),
            Event::Reviewed { outlook, is_backfilled } => {
                next.outlook = Outlook::clone(outlook);
                next.is_backfilled |= is_backfilled;
            }
            Event::Granted(grant) => next.take(grant),
            Event::Observation(_) | Event::Tick => {}
        }
        let fleet = |stage: &Stage| next.fleets.remove(&stage.key()).unwrap_or_default();
        let fleets = pipeline.stages.iter().map(fleet).collect();
        (next, fleets)
    }

    /// Puts the fleets back. `problem` is at the rate that they are sized for, if there is one.
    pub(super) fn keep(&mut self, problem: &Problem, fleets: Vec<Fleet>) {
        if let Some(member) = &mut self.member {
            member.count(
                problem,
                &fleets,
                self.targets.beside_the_pools(problem.pipeline()),
                self.stepped_at,
            );
        }
        self.fleets = problem.pipeline().stages.iter().map(Stage::key).zip(fleets).collect();
    }

    pub fn grant(&self) -> Option<&Grant> {
        self.member.as_ref().map(|member| &member.grant)
    }

    /// What counts against its budget.
    pub fn used(&self) -> Option<&Resources> {
        self.member.as_ref().map(Membership::used)
    }

    pub fn awaits_its_first_grant(&self) -> bool {
        self.decision.is_none() && self.grant().is_some_and(|grant| grant.is_provisional)
    }

    /// With None: whether it is in no budget.
    pub fn is_in(&self, budget: Option<&Budget>) -> bool {
        self.grant().map(|grant| &grant.budget) == budget.map(|budget| &budget.name)
    }

    /// The state once it has joined this budget, or left any. None if that is so already.
    pub fn moved_to(&self, budget: Option<&Budget>) -> Option<Self> {
        let pools = self.fleets.values().flat_map(|fleet| &fleet.pools);
        let member = || Some(Membership::new(Grant::provisional(budget?), pools));
        (!self.is_in(budget)).then(|| Self { member: member(), ..self.clone() })
    }

    /// Plans that were made under another grant are looked at again.
    pub fn take(&mut self, grant: &Grant) {
        let Some(member) = &mut self.member else { return };
        if member.grant.planned != grant.planned {
            self.sizing = Sizing::default();
            self.fleets.values_mut().flat_map(|fleet| &mut fleet.mix).for_each(Mix::look_again);
        }
        member.take(grant);
    }

    pub(super) fn says_the_same_as(&self, before: &Self) -> bool {
        let is_same_advice = match (&self.decision, &before.decision) {
            (Some(new), Some(old)) => {
                (new.sequence, new.health.state) == (old.sequence, old.health.state)
                    && (&new.reasons, &new.removed_targets) == (&old.reasons, &old.removed_targets)
            }
            (new, old) => new.is_none() && old.is_none(),
        };
        is_same_advice
            && self.new_samples.is_empty()
            && self
                .member
                .as_ref()
                .zip(before.member.as_ref())
                .is_none_or(|(new, old)| new.claims_the_same_as(old))
            && (&self.manual, &self.targets) == (&before.manual, &before.targets)
    }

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

    /// Whether it is time to `review` the history again.
    pub fn wants_review(&self, now: f64) -> bool {
        self.has_fresh_rate(now) && now >= self.outlook.review_at
    }

    pub fn has_fresh_rate(&self, now: f64) -> bool {
        self.observed.has_fresh_rate(now)
    }

    pub fn gets_pods_from_the_operator(&self, now: f64) -> bool {
        self.observed.gets_pods_from_the_operator(now)
    }

    pub fn stepped_at(&self) -> f64 {
        self.stepped_at
    }

    /// What holds now. The decision lists the causes of its last change before these.
    pub fn standing_reasons(&self) -> &[Explanation] {
        let reasons =
            self.decision.as_ref().and_then(|decision| decision.reasons.get(self.causes..));
        reasons.unwrap_or_default()
    }

    /// Whether reports show other replicas or variants than the decision has.
    pub fn differs_from_advice(&self) -> bool {
        self.standing_reasons().iter().any(|reason| reason.code == Code::AdviceNotApplied)
            || self.fleets.values().any(Fleet::differs_from_advice)
    }

    /// The count for a Deployment that was among the stage's targets, and is no longer.
    pub fn replicas_of_removed(&self, stage: &StageSpec, deployment: &str) -> Option<u32> {
        self.targets.replicas(stage, deployment, &self.decision.as_ref()?.stages)
    }

    /// Whether a fresh report shows what runs for the stage.
    pub fn knows_pods_of(&self, stage: &str) -> bool {
        let is_its_key = |key: &str| key.lines().next() == Some(stage);
        self.fleets.iter().any(|(key, fleet)| is_its_key(key) && fleet.has_report())
    }

    /// The last load that was known, however old.
    pub fn last_rate_rps(&self) -> Option<f64> {
        self.observed.last_rate_rps()
    }
}
