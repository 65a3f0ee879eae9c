//! What is scaled.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{PoolKey, StageSpec};
use crate::engine::Role;

/// A Deployment that exists for a stage.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// The Deployment's name.
    #[serde(alias = "name")]
    deployment: String,
    /// The variants it serves: by default all the stage's, which `restart` allows only for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variants: Option<Vec<String>>,
    pub hardware: String,
    /// Which pool of a disaggregated stage it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TargetKind {
    Deployment,
}

impl fmt::Display for TargetKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Deployment => "Deployment",
        })
    }
}

impl Target {
    pub fn name(&self) -> &str {
        &self.deployment
    }

    pub fn kind(&self) -> TargetKind {
        TargetKind::Deployment
    }

    /// Whether both name the same object, whatever they say that it runs.
    pub fn is_same_object(&self, other: &Self) -> bool {
        self.kind() == other.kind() && self.name() == other.name()
    }

    /// Whether its batch size can be changed.
    pub fn is_adjustable(&self) -> bool {
        self.batch_env.is_some() || self.batch_arg.is_some()
    }

    pub fn variants_in<'a>(&'a self, stage: &'a StageSpec) -> &'a [String] {
        self.variants.as_ref().unwrap_or(&stage.variants)
    }

    pub fn first_variant<'a>(&'a self, stage: &'a StageSpec) -> &'a str {
        &self.variants_in(stage)[0]
    }

    /// A copy that still says what it serves once the stage has changed.
    pub fn with_variants_listed(&self, stage: &StageSpec) -> Self {
        Self { variants: Some(self.variants_in(stage).to_vec()), ..self.clone() }
    }

    pub fn serves(&self, model: &str) -> bool {
        self.variants.as_ref().is_none_or(|variants| variants.iter().any(|name| name == model))
    }

    /// Whether that pool's replicas would be its pods.
    pub fn runs(&self, pool: PoolKey) -> bool {
        self.hardware == pool.hardware && pool.model.is_none_or(|model| self.serves(model))
    }
}
