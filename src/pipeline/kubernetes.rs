//! Where a pipeline's Deployments are, and what scales them.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{LoadSource, PipelineSpec, StageSpec, Switching, Target, TargetKind};
use crate::base::bounds::check_name;
use crate::base::error::{Error, Result};

const MAX_NAMESPACE_BYTES: usize = 63;
const MAX_MATCHERS: usize = 16;

/// With this set, an old pool drains only once a report shows its successor ready.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Kubernetes {
    /// The namespace of every stage's `targets`.
    #[schema(example = "inference")]
    pub namespace: String,
    #[serde(default)]
    pub scaler: Scaler,
    /// Where `trimtab operate` reads the load, whichever the `scaler` is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load: Option<LoadSource>,
    /// Labels that pick this cluster's kube-state-metrics out of a store that holds several.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(example = json!({"cluster": "eu-1"}))]
    pub matchers: BTreeMap<String, String>,
    /// The label that has a Deployment's namespace there: by default `exported_namespace` where
    /// there is one, and otherwise `namespace`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_label: Option<String>,
}

/// `keda`: an autoscaler reads the replica counts, and pods are seen through kube-state-metrics.
/// `operator`: `trimtab operate` reports the pods, and applies replicas and batch sizes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scaler {
    #[default]
    Keda,
    Operator,
}

impl PipelineSpec {
    pub fn scaled_by(&self, scaler: Scaler) -> Option<&Kubernetes> {
        self.kubernetes.as_ref().filter(|given| given.scaler == scaler)
    }

    /// Under KEDA too, it reads a `load`, writes a `route`, and sees the pods of unusual kinds.
    pub fn needs_the_operator(&self) -> bool {
        let asks = |given: &Kubernetes| given.scaler == Scaler::Operator || given.load.is_some();
        self.kubernetes.as_ref().is_some_and(asks)
            || self.stages.iter().any(|stage| stage.route.is_some())
            || self.targets().any(|(_, target)| target.kind() == TargetKind::Other)
    }

    pub fn targets(&self) -> impl Iterator<Item = (&StageSpec, &Target)> {
        self.stages.iter().flat_map(|stage| stage.targets.iter().map(move |target| (stage, target)))
    }
}

impl Kubernetes {
    pub(super) fn validate(&self, stages: &[StageSpec]) -> Result<()> {
        check_object_name("kubernetes.namespace", &self.namespace)?;
        if self.namespace.len() > MAX_NAMESPACE_BYTES || self.namespace.contains('.') {
            let complaint = format!("must be at most {MAX_NAMESPACE_BYTES} long, with no `.`");
            return Err(Error::field("kubernetes.namespace", complaint));
        }
        self.validate_labels()?;
        self.load.iter().try_for_each(|load| load.validate(stages))?;
        let (mut named, mut backends) = (HashSet::new(), HashSet::new());
        for stage in stages {
            let in_stage = |error: Error| error.within(format!("stage `{}`", stage.name));
            if stage.targets.is_empty() {
                let complaint = "must list the stage's Deployments, as `kubernetes` is set";
                return Err(in_stage(Error::field("targets", complaint)));
            }
            for target in &stage.targets {
                let name = target.name();
                check_object_name("deployment", name).map_err(in_stage)?;
                if target.kind() == TargetKind::LlmInferenceService && self.scaler != Scaler::Keda {
                    let complaint = format!(
                        "has `{name}`, which KServe scales; set `kubernetes.scaler` to `keda`"
                    );
                    return Err(in_stage(Error::field("targets", complaint)));
                }
                if let Some((route, service)) = stage.route.as_ref().zip(target.service.as_ref())
                    && !backends.insert((&route.name, service))
                {
                    let complaint = format!(
                        "is `{service}` for two targets, so weights cannot tell them apart"
                    );
                    return Err(in_stage(Error::field("service", complaint)));
                }
                if !named.insert(name) {
                    let complaint = format!("names `{name}`, which another stage scales");
                    return Err(in_stage(Error::field("targets", complaint)));
                }
            }
        }
        Ok(())
    }

    fn validate_labels(&self) -> Result<()> {
        let field = "kubernetes.matchers";
        if self.matchers.len() > MAX_MATCHERS {
            return Err(Error::field(field, format!("must have at most {MAX_MATCHERS} labels")));
        }
        for (label, value) in &self.matchers {
            check_label(field, label).and(check_name(field, value))?;
        }
        let mut own = self.namespace_label.iter();
        own.try_for_each(|label| check_label("kubernetes.namespace_label", label))
    }
}

fn check_label(field: &str, label: &str) -> Result<()> {
    check_name(field, label)?;
    let is_plain = label.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain && !label.starts_with(|c: char| c.is_ascii_digit()) && !label.starts_with("__") {
        return Ok(());
    }
    Err(Error::field(field, format!("has `{label}`, which is not the name of a Prometheus label")))
}

impl Target {
    pub(super) fn validate_batch_setting(&self, stage: &StageSpec, scaler: Scaler) -> Result<()> {
        let (field, setting) = match (&self.batch_env, &self.batch_arg) {
            (None, None) => return Ok(()),
            (Some(name), None) => ("batch_env", name),
            (None, Some(flag)) => ("batch_arg", flag),
            _ => return Err(Error::field("batch_arg", "cannot be given beside `batch_env`")),
        };
        check_name(field, setting)?;
        self.container.iter().try_for_each(|name| check_object_name("container", name))?;
        let complaint = if setting.contains(['=', ' ']) {
            "must be only the name, with no value"
        } else if scaler != Scaler::Operator {
            "needs `kubernetes.scaler` to be `operator`, because KEDA sets only replicas"
        } else if self.kind() != TargetKind::Deployment {
            "is only for a Deployment"
        } else if stage.switching == Switching::InPlace {
            "needs `switching` to be `restart`, because in-place batch sizes are fixed"
        } else {
            return Ok(());
        };
        Err(Error::field(field, complaint))
    }
}

/// Refuses what Kubernetes would. Such a name needs no quoting in PromQL or in a URL.
pub fn check_object_name(field: &str, name: &str) -> Result<()> {
    check_name(field, name)?;
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(plain)
            && label.ends_with(plain)
            && label.chars().all(|c| plain(c) || c == '-')
    };
    if name.split('.').all(is_label) {
        return Ok(());
    }
    let complaint = format!("is `{name}`, but Kubernetes takes lower-case letters, digits and `-`");
    Err(Error::field(field, complaint))
}
