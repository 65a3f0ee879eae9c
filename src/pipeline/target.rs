//! What is scaled.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{PoolKey, StageSpec, check_object_name};
use crate::base::bounds::check_name;
use crate::base::error::{Error, Result};
use crate::engine::Role;

/// What exists for a stage and is scaled: a Deployment, or anything with a `/scale` subresource.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// Short for `name`, with the `kind` Deployment.
    #[serde(skip_serializing_if = "Option::is_none")]
    deployment: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    /// By default `Deployment`.
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<String>,
    /// Needed unless it is a Deployment, StatefulSet, LeaderWorkerSet or LLMInferenceService.
    #[serde(skip_serializing_if = "Option::is_none")]
    api_version: Option<String>,
    /// Its backend in the stage's `route`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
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
    StatefulSet,
    LeaderWorkerSet,
    /// KServe's. It has no `/scale`, and makes its own ScaledObject.
    LlmInferenceService,
    Other,
}

/// With their names and usual versions.
const KINDS: [(TargetKind, &str, &str); 4] = [
    (TargetKind::Deployment, "Deployment", "apps/v1"),
    (TargetKind::StatefulSet, "StatefulSet", "apps/v1"),
    (TargetKind::LeaderWorkerSet, "LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1"),
    (TargetKind::LlmInferenceService, "LLMInferenceService", "serving.kserve.io/v1alpha2"),
];

fn group(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or("", |(group, _)| group)
}

impl Target {
    pub fn name(&self) -> &str {
        self.deployment.as_deref().or(self.name.as_deref()).unwrap_or_default()
    }

    pub fn kind_name(&self) -> &str {
        self.kind.as_deref().unwrap_or(KINDS[0].1)
    }

    pub fn api_version(&self) -> &str {
        let usual = KINDS.iter().find(|(_, name, _)| *name == self.kind_name());
        self.api_version.as_deref().or(usual.map(|usual| usual.2)).unwrap_or_default()
    }

    /// Another project's kind may have the name of a known one.
    pub fn kind(&self) -> TargetKind {
        let mut known =
            KINDS.iter().filter(|(.., version)| group(version) == group(self.api_version()));
        known
            .find(|(_, name, _)| *name == self.kind_name())
            .map_or(TargetKind::Other, |known| known.0)
    }

    /// The Deployment that has its pods, if one does.
    pub fn deployment(&self) -> Option<String> {
        match self.kind() {
            TargetKind::Deployment => Some(self.name().to_owned()),
            TargetKind::LlmInferenceService => Some(format!("{}-kserve", self.name())),
            _ => None,
        }
    }

    pub(super) fn validate_object(&self) -> Result<()> {
        let version = self.api_version().rsplit('/').next().unwrap_or_default();
        let is_misspelt = |(_, name, _): &(_, &str, _)| {
            name.eq_ignore_ascii_case(self.kind_name()) && *name != self.kind_name()
        };
        let (field, complaint) = match (&self.deployment, &self.name) {
            (None, None) => ("deployment", "or else `name` must be given"),
            (Some(_), Some(_)) => ("name", "cannot be given beside `deployment`"),
            (Some(_), None) if self.kind() != TargetKind::Deployment => {
                ("deployment", "is only for a Deployment; give another kind a `name`")
            }
            _ if !self.kind_name().starts_with(|c: char| c.is_ascii_uppercase())
                || !self.kind_name().chars().all(|c| c.is_ascii_alphanumeric())
                || KINDS.iter().any(is_misspelt) =>
            {
                ("kind", "must be spelt as in the object's manifest, such as `StatefulSet`")
            }
            _ if self.api_version().is_empty() => (
                "api_version",
                "is needed, unless `kind` is Deployment, StatefulSet, LeaderWorkerSet or \
                 LLMInferenceService",
            ),
            _ if !version.starts_with('v') || version.contains('.') => {
                ("api_version", "must end in a version, as `argoproj.io/v1alpha1` does")
            }
            _ if self.service.as_ref().is_some_and(|name| name.contains('.')) => {
                ("service", "must be the Service's name alone, with no `.`")
            }
            _ => {
                check_name("deployment", self.name()).and(check_name("kind", self.kind_name()))?;
                let mut parts = self.api_version().splitn(2, '/');
                parts.try_for_each(|part| check_object_name("api_version", part))?;
                return self.service.iter().try_for_each(|name| check_object_name("service", name));
            }
        };
        Err(Error::field(field, complaint))
    }

    /// Whether both name the same object, whatever they say that it runs.
    pub fn is_same_object(&self, other: &Self) -> bool {
        self.name() == other.name() && self.kind_name() == other.kind_name()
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
