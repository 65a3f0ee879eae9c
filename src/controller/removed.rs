//! Deployments that were taken out of a stage's `targets`. Each is drained like any old pool, and
//! from then on is told 0, so that an autoscaler which still asks does not keep its pods.
//!
//! One whose whole stage has gone has no successor, and is left as it is.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::decision::replicas_in;
use super::fleet::Fleet;
use super::{PoolFilter, RunningPool, StageDecision};
use crate::base::resources::Resources;
use crate::pipeline::{Pipeline, Stage, StageSpec, Target};

/// The newest that are remembered.
const MOST_REMOVED: usize = 32;
/// How long one is still scaled after it is told 0: time for any scaler to have followed.
const LAST_SCALED_S: f64 = 600.0;
/// A report this soon after a removal may have been gathered before it.
const REPORT_IN_FLIGHT_S: f64 = 30.0;

/// A Deployment that is no longer among its stage's targets, and is being drained.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RemovedTarget {
    pub stage: String,
    pub target: Target,
    pub replicas: u32,
}

impl RemovedTarget {
    /// Whether a present target runs the same pool, as after a change of name. Its pods must then
    /// be left out of reports, or they would pass for the new Deployment's.
    pub fn is_replaced_in(&self, stage: &StageSpec) -> bool {
        let pool = stage.target_key(self.target.first_variant(stage), &self.target.hardware);
        stage.targets.iter().any(|other| other.role == self.target.role && other.runs(pool))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Targets {
    namespace: Option<String>,
    /// Those of the last turn, by stage, with their variants spelt out.
    present: Vec<(String, Target)>,
    removed: Vec<Removal>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Removal {
    removed: RemovedTarget,
    at: f64,
    /// Once it is told 0: until when it is still scaled.
    scaled_until: Option<f64>,
}

impl Targets {
    /// Notes which targets have gone, and gives each its count. `before` is the last decision.
    pub fn update(
        &mut self,
        pipeline: &Pipeline,
        before: &[StageDecision],
        decided: &[StageDecision],
        fleets: &[Fleet],
        now: f64,
    ) {
        if self.namespace != pipeline.namespace {
            *self = Self { namespace: pipeline.namespace.clone(), ..Self::default() };
        }
        let earlier = std::mem::replace(&mut self.present, present_in(pipeline));
        let is_present =
            |target: &Target| self.present.iter().any(|own| own.1.is_same_object(target));
        for (stage, target) in earlier.into_iter().filter(|(_, target)| !is_present(target)) {
            let spec = pipeline.stage_index(&stage).ok().map(|index| &pipeline.stages[index].spec);
            // One that never had a count was never ours to scale.
            if let Some(replicas) = spec.and_then(|spec| replicas_of_pool(before, spec, &target)) {
                let removed = RemovedTarget { stage, target, replicas };
                let scaled_until = (replicas == 0).then_some(now);
                self.removed.push(Removal { removed, at: now, scaled_until });
            }
        }
        self.removed.retain_mut(|removal| {
            let RemovedTarget { stage: name, target, .. } = &removal.removed;
            let is_its = |stage: &Stage| stage.name() == name && stage.role == target.role;
            let own = pipeline.stages.iter().position(is_its);
            let Some(index) = own.or(pipeline.stage_index(name).ok()) else { return false };
            let stage = &pipeline.stages[index];
            removal.follow(pipeline, stage, decided, &fleets[index], now);
            !stage.spec.targets.is_empty() && !is_present(&removal.removed.target)
        });
        self.removed.drain(..self.removed.len().saturating_sub(MOST_REMOVED));
    }

    /// Whether the report may lack a target's pods only because its sender did not yet know to
    /// count a removed one.
    pub fn is_left_out_of(&self, report: &[RunningPool], stage: &Stage, now: f64) -> bool {
        let (role, stage) = (stage.role, &stage.spec);
        let is_gone = |target: &Target| stage.targets.iter().all(|own| !own.is_same_object(target));
        let unnoticed =
            self.present.iter().filter(|(own, target)| *own == stage.name && is_gone(target));
        let mut lately = Vec::from_iter(unnoticed.map(|(_, target)| target));
        for Removal { removed, at, .. } in &self.removed {
            let is_new = now < at + REPORT_IN_FLIGHT_S && removed.replicas > 0;
            lately.extend((is_new && removed.stage == stage.name).then_some(&removed.target));
        }
        let is_reported = |target: &&Target| {
            report.iter().any(|pool| pool.hardware == target.hardware && target.serves(&pool.model))
        };
        !lately.iter().filter(|target| target.role == role).all(is_reported)
    }

    /// What renamed targets use. Their pods are in no pool and in no report.
    pub fn beside_the_pools(&self, pipeline: &Pipeline) -> Resources {
        let used = |removed: &RemovedTarget| {
            let stage = &pipeline.stages[pipeline.stage_index(&removed.stage).ok()?];
            let each = &pipeline.offer_on(&removed.target.hardware)?.resources;
            removed.is_replaced_in(&stage.spec).then(|| each.times(removed.replicas))
        };
        self.removed.iter().filter_map(|removal| used(&removal.removed)).sum()
    }

    pub fn draining(&self, now: f64) -> Vec<RemovedTarget> {
        let is_scaled = |removal: &&Removal| removal.scaled_until.is_none_or(|until| now < until);
        self.removed.iter().filter(is_scaled).map(|removal| removal.removed.clone()).collect()
    }

    /// The count for a Deployment that the stage no longer lists. None if it never did.
    pub fn replicas(
        &self,
        stage: &StageSpec,
        name: &str,
        decided: &[StageDecision],
    ) -> Option<u32> {
        let is_it = |own: &str, target: &Target| own == stage.name && target.name() == name;
        let mut removed = self.removed.iter().map(|removal| &removal.removed);
        if let Some(removed) = removed.find(|removed| is_it(&removed.stage, &removed.target)) {
            return Some(removed.replicas);
        }
        // It went so lately that no turn has seen it yet.
        let (_, target) = self.present.iter().find(|(own, target)| is_it(own, target))?;
        replicas_of_pool(decided, stage, target)
    }
}

impl Removal {
    fn follow(
        &mut self,
        pipeline: &Pipeline,
        stage: &Stage,
        decided: &[StageDecision],
        fleet: &Fleet,
        now: f64,
    ) {
        let replicas = replicas_of_pool(decided, &stage.spec, &self.removed.target);
        // After a change of `disaggregate` no pool has its role, and the stage as a whole succeeds it.
        let has_lost_its_role = self.removed.target.role != stage.role;
        let replicas = if has_lost_its_role { Some(0) } else { replicas };
        let Some(replicas) = replicas.filter(|_| self.scaled_until.is_none()) else { return };
        let could_be_ready = match fleet.reported_at() {
            Some(at) => at > self.at + REPORT_IN_FLIGHT_S,
            None if pipeline.actuation.reports_readiness => false,
            None => now > self.at + pipeline.actuation.delay_s + stage.spec.startup_s,
        };
        let is_ready = could_be_ready && fleet.pools.iter().all(|pool| pool.ready >= pool.replicas);
        self.removed.replicas = match has_lost_its_role || self.removed.is_replaced_in(&stage.spec)
        {
            true if is_ready => 0,
            // Reports leave its pods out, so the decision does not know that they serve.
            true => replicas.max(self.removed.replicas),
            false => replicas,
        };
        if self.removed.replicas == 0 {
            self.scaled_until = Some(now + LAST_SCALED_S);
        }
    }
}

fn replicas_of_pool(decided: &[StageDecision], stage: &StageSpec, target: &Target) -> Option<u32> {
    replicas_in(decided, stage, PoolFilter::of_target(stage, target)).ok()
}

fn present_in(pipeline: &Pipeline) -> Vec<(String, Target)> {
    let mut present = Vec::new();
    for stage in pipeline.stages.iter().map(|stage| &stage.spec) {
        for target in &stage.targets {
            present.push((stage.name.clone(), target.with_variants_listed(stage)));
        }
    }
    present
}
