//! Between pools and Deployments: what a decision asks of a target, and what a target runs.

use super::{Decision, PoolDecision, PoolFilter, RunningPool, pools_in};
use crate::base::error::Result;
use crate::pipeline::{StageSpec, Switching, Target};

/// The pods of one Deployment that share a batch size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pods {
    pub batch: u32,
    pub ready: u32,
    pub pending: u32,
}

impl Decision {
    pub fn replicas_of(&self, stage: &StageSpec, target: &Target) -> Result<u32> {
        self.replicas(stage, PoolFilter::of_target(stage, target))
    }

    /// The share of the stage's traffic that the target is to get.
    pub fn weight_of(&self, stage: &StageSpec, target: &Target) -> f64 {
        let pools = pools_in(&self.stages, &stage.name).unwrap_or_default().iter();
        let own = pools.filter(|pool| target.runs(stage.target_key(&pool.model, &pool.hardware)));
        own.map(|pool| pool.weight).sum()
    }

    /// The variant that an in-place stage's callers are to name.
    pub fn model_of(&self, stage: &StageSpec) -> Option<&str> {
        let pools = pools_in(&self.stages, &stage.name)
            .filter(|_| stage.switching == Switching::InPlace)?;
        pools.iter().max_by(|a, b| a.weight.total_cmp(&b.weight)).map(|pool| pool.model.as_str())
    }

    /// The pool that the target is to end up running. None if it is to be idle.
    pub fn pool_of(&self, stage: &StageSpec, target: &Target) -> Option<&PoolDecision> {
        pools_in(&self.stages, &stage.name)?.iter().find(|pool| {
            pool.replicas > 0
                && pool.role == target.role
                && target.runs(stage.target_key(&pool.model, &pool.hardware))
        })
    }
}

/// The removed targets whose pods belong in the stage's report.
pub fn draining_targets<'a>(
    stage: &'a StageSpec,
    decision: Option<&'a Decision>,
) -> impl Iterator<Item = &'a Target> {
    let removed = decision.into_iter().flat_map(|decision| &decision.removed_targets);
    let own =
        removed.filter(|removed| removed.stage == stage.name && !removed.is_replaced_in(stage));
    own.map(|removed| &removed.target)
}

/// A stage's report. Pods do not show which variant callers use in place, so the advice is assumed.
pub fn running_pools(
    stage: &StageSpec,
    pods: &[(&Target, Pods)],
    decision: Option<&Decision>,
) -> Vec<RunningPool> {
    let describe = |(target, pods): &(&Target, Pods)| {
        let advised = decision.and_then(|decision| decision.pool_of(stage, target));
        let model = advised.map(|pool| pool.model.as_str()).filter(|model| target.serves(model));
        RunningPool {
            model: model.unwrap_or(target.first_variant(stage)).to_owned(),
            hardware: target.hardware.clone(),
            batch: pods.batch,
            role: target.role,
            ready: pods.ready,
            pending: pods.pending,
            rate_rps: None,
            weight: None,
        }
    };
    let mut present: Vec<_> =
        pods.iter().filter(|(_, pods)| pods.ready + pods.pending > 0).collect();
    // An idle stage or role is reported too, so that it is known to be at zero.
    for first in pods {
        if present.iter().all(|(target, _)| target.role != first.0.role) {
            present.push(first);
        }
    }
    present.into_iter().map(describe).collect()
}
