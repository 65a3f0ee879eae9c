//! A stage as users write it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::StageQueries;

/// One step of a pipeline, with the variants that can do it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Stage {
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batches: Option<Batches>,
    #[serde(default, skip_serializing_if = "Padding::is_none")]
    pub padding: Padding,
    /// The input class whose profiles it uses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// An SLO of its own, at the pipeline's percentile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_latency_ms: Option<f64>,
    /// The Deployments that exist for it. If listed, live decisions use only these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<Target>,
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
    #[serde(default)]
    pub switching: Switching,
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

/// A Deployment that exists for a stage.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// The Deployment's name.
    #[serde(alias = "name")]
    pub deployment: String,
    /// The variants it serves: by default all the stage's, which `restart` allows only for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variants: Option<Vec<String>>,
    pub hardware: String,
    /// The batch size it is configured with.
    pub batch: u32,
    /// The environment variable that sets its batch size. With it, or with `batch_arg`, the
    /// controller chooses the size and `trimtab operate` applies it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_env: Option<String>,
    /// The argument that sets its batch size, such as `--max-batch-size`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_arg: Option<String>,
    /// The container that has that setting, if the pod has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
}

impl Stage {
    pub fn target_for(&self, model: &str, hardware: &str) -> Option<&Target> {
        self.targets.iter().find(|target| target.hardware == hardware && target.serves(model))
    }
}

impl Target {
    /// Whether its batch size can be changed.
    pub fn is_adjustable(&self) -> bool {
        self.batch_env.is_some() || self.batch_arg.is_some()
    }

    pub fn first_variant<'a>(&'a self, stage: &'a Stage) -> &'a str {
        &self.variants.as_ref().unwrap_or(&stage.variants)[0]
    }

    pub fn serves(&self, model: &str) -> bool {
        self.variants.as_ref().is_none_or(|variants| variants.iter().any(|name| name == model))
    }
}
