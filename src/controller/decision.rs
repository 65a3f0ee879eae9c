//! What the controller answers.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Health, RemovedTarget};
use crate::base::error::{Error, Kind, Result};
use crate::base::reason::{Code, Explanation};
use crate::engine::Role;
use crate::pipeline::{Config, Pipeline, PoolKey, Stage, StageSpec, Switching, Target};

/// The pools that should exist now, and their shares of the traffic.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Decision {
    /// Rises by one with each change of the pools or their weights.
    pub sequence: i64,
    pub changed_at: DateTime<Utc>,
    /// True while the sizes are only being held: no fresh rate is known, or the pipeline is not
    /// being decided, and a reason with the code `stalled` says why.
    pub stale: bool,
    /// The load, without counting noise, summed over fresh sources.
    pub rate_rps: Option<f64>,
    /// The rate that replicas are sized for: the forecast with its headroom.
    pub planned_rps: Option<f64>,
    /// The load that the limits leave no capacity for.
    pub unserved_rps: f64,
    pub cost_per_hour: f64,
    #[serde(default)]
    pub health: Health,
    /// The causes of the last change, then whatever holds now.
    pub reasons: Vec<Explanation>,
    pub stages: Vec<StageDecision>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed_targets: Vec<RemovedTarget>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StageDecision {
    pub name: String,
    /// Empty while neither the load nor what runs for this stage is known.
    pub pools: Vec<PoolDecision>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PoolDecision {
    pub model: String,
    pub hardware: String,
    pub batch: u32,
    pub replicas: u32,
    /// In a disaggregated stage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// Its share of the stage's traffic, or of its role's.
    pub weight: f64,
    /// With `in_place`: the fixed batch size of each variant that its replicas hold.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub batches: BTreeMap<String, u32>,
}

impl StageDecision {
    /// From the pools of each stage as it is planned. To callers, the two roles of a disaggregated
    /// stage are one stage.
    pub fn all(pipeline: &Pipeline, pools: Vec<Vec<PoolDecision>>) -> Vec<Self> {
        let mut stages = Vec::<Self>::new();
        for (stage, pools) in pipeline.stages.iter().zip(pools) {
            match stages.last_mut().filter(|last| last.name == stage.name()) {
                Some(last) => last.pools.extend(pools),
                None => stages.push(Self { name: stage.name().to_owned(), pools }),
            }
        }
        stages
    }
}

impl PoolDecision {
    /// None if the pipeline no longer has this variant on this hardware.
    pub fn config(&self, stage: &Stage) -> Option<Config> {
        Some(Config::new(stage.offer(&self.model, &self.hardware)?, self.batch))
    }

    pub fn key(&self, stage: &StageSpec) -> PoolKey<'_> {
        stage.pool_key(&self.model, &self.hardware, self.batch)
    }
}

impl Decision {
    pub fn has_reason(&self, code: Code) -> bool {
        self.reasons.iter().any(|reason| reason.code == code)
    }

    pub fn replicas(&self, stage: &StageSpec, filter: PoolFilter) -> Result<u32> {
        replicas_in(&self.stages, stage, filter)
    }
}

/// Picks one Deployment of a stage, several, or by default all.
#[derive(Debug, Clone, Copy, Default)]
pub struct PoolFilter<'a> {
    pub model: Option<&'a str>,
    pub hardware: Option<&'a str>,
    pub role: Option<Role>,
}

impl<'a> PoolFilter<'a> {
    pub fn of_target(stage: &'a StageSpec, target: &'a Target) -> Self {
        let model = Some(target.first_variant(stage));
        Self { model, hardware: Some(&target.hardware), role: target.role }
    }
}

pub(super) fn replicas_in(
    decided: &[StageDecision],
    stage: &StageSpec,
    filter: PoolFilter,
) -> Result<u32> {
    let is_of_role = |pool: &&PoolDecision| filter.role.is_none_or(|role| pool.role == Some(role));
    let pools = pools_in(decided, &stage.name).unwrap_or_default().iter().filter(is_of_role);
    pools.clone().next().ok_or_else(undecided)?;
    // An in-place Deployment holds every variant, so a switch must not take its replicas away.
    let model = filter.model.filter(|_| stage.switching == Switching::Restart);
    let mut deployments = BTreeMap::new();
    for pool in pools {
        if model.is_none_or(|model| model == pool.model)
            && filter.hardware.is_none_or(|name| name == pool.hardware)
        {
            // Pools that differ only in batch size are one Deployment before and after a rollout.
            let replicas = deployments.entry((&pool.model, &pool.hardware, pool.role)).or_insert(0);
            *replicas = pool.replicas.max(*replicas);
        }
    }
    Ok(deployments.values().sum())
}

/// The pools of the stage with this name. None while nothing is decided for it.
pub fn pools_in<'a>(decided: &'a [StageDecision], stage: &str) -> Option<&'a [PoolDecision]> {
    let found = decided.iter().find(|decided| decided.name == stage)?;
    (!found.pools.is_empty()).then_some(&found.pools)
}

/// Those of one role, if the stage has one.
pub fn pools_of<'a>(decided: &'a [StageDecision], stage: &Stage) -> Option<&'a [PoolDecision]> {
    let mut roles = pools_in(decided, stage.name())?.chunk_by(|a, b| a.role == b.role);
    roles.find(|pools| pools[0].role == stage.role)
}

/// For each stage, the rate at the entry that saturates its pools with traffic. None if that is
/// unknown.
pub fn capacities_rps(pipeline: &Pipeline, decided: &[StageDecision]) -> Vec<Option<f64>> {
    let capacity = |stage: &Stage| {
        let pools = pools_of(decided, stage)?;
        let of_pool = |pool: &PoolDecision| {
            Some(f64::from(pool.replicas) * pool.config(stage)?.server.capacity_rps())
        };
        let items_rps: Option<f64> =
            pools.iter().filter(|pool| pool.weight > 0.0).map(of_pool).sum();
        Some(items_rps? / stage.unit_workload.items_rps)
    };
    pipeline.stages.iter().map(capacity).collect()
}

/// No number at all is safer than one that looks like advice: the autoscaler then holds.
pub fn undecided() -> Error {
    Error::new(
        Kind::Conflict,
        "there is no decision yet; post an observation with `rate_rps`, or with the running \
         `pools`",
    )
}
