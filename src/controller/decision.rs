//! What the controller answers.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::RemovedTarget;
use crate::base::error::{Error, Kind, Result};
use crate::base::reason::{Code, Explanation};
use crate::pipeline::{Config, Pipeline, PoolKey, Stage, StageSpec, Switching};

/// The pools that should exist now, and their shares of the traffic.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Decision {
    /// Rises by one with each change of the pools or their weights.
    pub sequence: i64,
    pub changed_at: DateTime<Utc>,
    /// True while the sizes are only being held: no fresh rate is known, or the pipeline is not
    /// being decided, and a reason with the code `stalled` says why.
    pub stale: bool,
    /// The load, smoothed and summed over fresh sources.
    pub rate_rps: Option<f64>,
    /// The rate that replicas are sized for: the forecast with its headroom.
    pub planned_rps: Option<f64>,
    /// The load that the limits leave no capacity for.
    pub unserved_rps: f64,
    pub cost_per_hour: f64,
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
    /// Its share of the stage's traffic.
    pub weight: f64,
    /// With `in_place`: the fixed batch size of each variant that its replicas hold.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub batches: BTreeMap<String, u32>,
}

impl PoolDecision {
    pub fn key(&self, stage: &StageSpec) -> PoolKey<'_> {
        stage.pool_key(&self.model, &self.hardware, self.batch)
    }
}

impl Decision {
    pub fn has_reason(&self, code: Code) -> bool {
        self.reasons.iter().any(|reason| reason.code == code)
    }

    /// The replica count for one Deployment of a stage, or for all of them.
    pub fn replicas(
        &self,
        stage: &StageSpec,
        model: Option<&str>,
        hardware: Option<&str>,
    ) -> Result<u32> {
        replicas_in(&self.stages, stage, model, hardware)
    }
}

pub(super) fn replicas_in(
    decided: &[StageDecision],
    stage: &StageSpec,
    model: Option<&str>,
    hardware: Option<&str>,
) -> Result<u32> {
    let pools = pools_in(decided, &stage.name).ok_or_else(undecided)?;
    // An in-place Deployment holds every variant, so a switch must not take its replicas away.
    let model = model.filter(|_| stage.switching == Switching::Restart);
    let mut deployments = BTreeMap::new();
    for pool in pools {
        if model.is_none_or(|model| model == pool.model)
            && hardware.is_none_or(|name| name == pool.hardware)
        {
            // Pools that differ only in batch size are one Deployment before and after a rollout.
            let replicas = deployments.entry((&pool.model, &pool.hardware)).or_insert(0);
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

/// For each stage, the rate at the entry that saturates its pools with traffic. None if that is
/// unknown.
pub fn capacities_rps(pipeline: &Pipeline, decided: &[StageDecision]) -> Vec<Option<f64>> {
    let capacity = |stage: &Stage| {
        let pools = pools_in(decided, stage.name())?;
        let of_pool = |pool: &PoolDecision| {
            let config = Config::new(stage.offer(&pool.model, &pool.hardware)?, pool.batch);
            Some(f64::from(pool.replicas) * config.server.capacity_rps())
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
