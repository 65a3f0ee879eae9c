//! A stage as users write it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{HttpRoute, PoolKey, StageQueries, Target};
use crate::engine::{Lengths, Role};

/// One step of a pipeline, with the variants that can do it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[serde(expecting = "struct Stage")]
#[schema(as = Stage)]
pub struct StageSpec {
    pub name: String,
    /// Names of models.
    pub variants: Vec<String>,
    /// The stages it follows: by default the one before it in the list. `[]` makes it an entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Vec<String>>,
    /// Items for each request that its parents pass on: 4 crops a frame, or 0.2 for a branch
    /// that a fifth take.
    #[serde(default = "default_fanout")]
    #[schema(default = 1)]
    pub fanout: f64,
    /// The hardware it may use: by default all that is profiled and priced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hardware: Option<Vec<String>>,
    /// The batch sizes it may use: by default the measured ones and the powers of two between.
    /// For a language model they are limits on the sequences that run at once: by default those
    /// of its benchmarks, and a half, a quarter and an eighth.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batches: Option<Batches>,
    #[serde(default, skip_serializing_if = "Padding::is_none")]
    pub padding: Padding,
    /// The input class whose profiles it uses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// Makes it a language-model stage, which is planned from benchmarks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lengths: Option<Lengths>,
    /// The share of prompt tokens that the prefix cache holds. 0 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached_share: Option<f64>,
    /// Runs prompts and outputs in separate pools, each with its own hardware and count.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub disaggregate: bool,
    /// What handing the KV cache from one pool to the other takes for each prompt token. By
    /// default it is that of a 200 Gbit/s link, estimated from the profile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transfer_token_ms: Option<f64>,
    /// An SLO of its own, at the pipeline's percentile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_latency_ms: Option<f64>,
    /// The Deployments that exist for it. If listed, live decisions use only these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<Target>,
    /// The HTTPRoute that `trimtab operate` moves its traffic with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<HttpRoute>,
    /// Holds each variant to the cheapest hardware on which one replica carries this rate
    /// within the SLO.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_replica_rps: Option<f64>,
    /// 0 opts into scale to zero.
    #[serde(default = "default_min_replicas")]
    #[schema(default = 1)]
    pub min_replicas: u32,
    #[serde(default = "default_max_replicas")]
    #[schema(default = 100)]
    pub max_replicas: u32,
    /// How long a free replica waits for a batch to fill, from the arrival of its oldest item.
    #[serde(default)]
    pub batch_wait_ms: f64,
    /// From asking for a replica until it serves.
    #[serde(default = "default_startup_s")]
    #[schema(default = 60)]
    pub startup_s: f64,
    /// With `min_replicas` 0: how long after its last work it goes to zero.
    #[serde(default = "default_idle_s")]
    #[schema(default = 300)]
    pub idle_s: f64,
    #[serde(default)]
    pub switching: Switching,
    /// Lets it run several variants or hardware at once, each with a share of the traffic. A
    /// router must follow the pools' weights.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub mix: bool,
    /// With `mix`: keeps enough standing by for this many times the recent load, even if the history
    /// has no such burst.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub burst_factor: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queries: Option<StageQueries>,
}

fn default_fanout() -> f64 {
    1.0
}

fn default_min_replicas() -> u32 {
    1
}

fn default_max_replicas() -> u32 {
    100
}

fn default_startup_s() -> f64 {
    60.0
}

fn default_idle_s() -> f64 {
    300.0
}

/// A list of batch sizes, or `"measured"` to use no fitted size.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a list of batch sizes, or \"measured\"")]
pub enum Batches {
    Listed(Vec<u32>),
    Rule(BatchRule),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BatchRule {
    Measured,
}

/// `measured`: the server pads a batch up to the next measured size, as with CUDA graphs or static
/// TensorRT or XLA shapes, so a batch takes as long as one of that size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Padding {
    #[default]
    None,
    Measured,
}

impl Padding {
    fn is_none(&self) -> bool {
        *self == Self::None
    }
}

/// `restart`: another variant or batch size means new replicas. `in_place`: a replica holds all
/// the stage's variants, each with a fixed batch size, so a switch starts nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Switching {
    #[default]
    Restart,
    InPlace,
}

impl StageSpec {
    pub fn is_a_language_model(&self) -> bool {
        self.lengths.is_some()
    }

    /// The stage with only the targets of one role.
    pub fn for_role(&self, role: Option<Role>) -> Self {
        let targets = self.targets.iter().filter(|target| target.role == role).cloned().collect();
        Self { targets, ..self.clone() }
    }

    pub fn target_for(&self, model: &str, hardware: &str) -> Option<&Target> {
        self.targets.iter().find(|target| target.hardware == hardware && target.serves(model))
    }

    /// The pool whose replicas run this.
    pub fn pool_key<'a>(&self, model: &'a str, hardware: &'a str, batch: u32) -> PoolKey<'a> {
        let key = self.target_key(model, hardware);
        // A fixed target is one pool, whatever batch size it turns out to run.
        let batch_can_differ = || {
            self.targets.is_empty()
                || self.target_for(model, hardware).is_some_and(Target::is_adjustable)
        };
        PoolKey { batch: (key.model.is_some() && batch_can_differ()).then_some(batch), ..key }
    }

    /// The same at any batch size, since one target runs them all in turn.
    pub fn target_key<'a>(&self, model: &'a str, hardware: &'a str) -> PoolKey<'a> {
        let model = (self.switching == Switching::Restart).then_some(model);
        PoolKey { hardware, model, batch: None }
    }
}
