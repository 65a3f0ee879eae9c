//! The route that `trimtab operate` writes for a stage, and the metrics that it reads the load from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{StageSpec, Switching, check_object_name};
use crate::base::bounds::{MAX_VARIANTS, check_count, check_list, check_name};
use crate::base::error::{Error, Result};

const MAX_SELECTOR_LABELS: usize = 16;
const MODEL: &str = "{model}";

/// An HTTPRoute in the pipeline's namespace. The operator sets the weight of each target's `service`
/// in it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with the `name` of an HTTPRoute")]
pub struct HttpRoute {
    pub name: String,
    /// With `in_place`: the request header that is set to the variant's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_header: Option<String>,
    /// With `in_place`: what the path is rewritten to, with `{model}` for the variant's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = "/v2/models/{model}")]
    pub model_path: Option<String>,
}

/// Pods whose metrics count the pipeline's requests. The operator reads them in every round.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LoadSource {
    pub kind: LoadKind,
    /// The labels of the gateway's pods, or of all the first stage's servers.
    pub selector: BTreeMap<String, String>,
    /// By default the pipeline's own. The operator must have been given it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Where the metrics are: by default 19001 for Envoy, 9100 for Traefik, 8000 for vLLM and 8002 for
    /// Triton.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// For a server, the models to count: by default all. For a gateway, how the names of the clusters
    /// or services to count begin: by default as those of the first stage's `route` do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LoadKind {
    Envoy,
    Traefik,
    Vllm,
    Triton,
}

impl HttpRoute {
    /// `model` must be fit for a path already.
    pub fn path_for(&self, model: &str) -> Option<String> {
        Some(self.model_path.as_ref()?.replace(MODEL, model))
    }

    pub fn is_a_model_path(&self, path: &str) -> bool {
        let around = self.model_path.as_ref().and_then(|pattern| pattern.split_once(MODEL));
        let model =
            around.and_then(|(before, after)| path.strip_prefix(before)?.strip_suffix(after));
        model.is_some_and(|model| !model.is_empty() && !model.contains('/'))
    }

    pub(super) fn validate(&self, stage: &StageSpec) -> Result<()> {
        check_object_name("route.name", &self.name)?;
        if stage.disaggregate {
            return Err(Error::field("route", "cannot be given beside `disaggregate`"));
        }
        if let Some(target) = stage.targets.iter().find(|target| target.service.is_none()) {
            let error = Error::field("service", "must name the target's backend in the `route`");
            return Err(error.within(format!("target `{}`", target.name())));
        }
        if let Some(header) = &self.model_header {
            check_name("route.model_header", header)?;
            if !header.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
                return Err(Error::field("route.model_header", "must be a header's name alone"));
            }
        }
        if let Some(path) = &self.model_path {
            check_name("route.model_path", path)?;
            if !path.starts_with('/') || !path.contains(MODEL) {
                let complaint = format!("must start with `/`, and have `{MODEL}` in it");
                return Err(Error::field("route.model_path", complaint));
            }
        }
        let names_the_model = self.model_header.is_some() || self.model_path.is_some();
        let complaint = match stage.switching {
            Switching::Restart if names_the_model => {
                "has `model_header` or `model_path`, which need `switching` to be `in_place`"
            }
            Switching::InPlace if !names_the_model && stage.variants.len() > 1 => {
                "needs `model_header` or `model_path`, to tell an in-place server which variant to run"
            }
            _ => return Ok(()),
        };
        Err(Error::field("route", complaint))
    }
}

impl LoadSource {
    pub(super) fn validate(&self, stages: &[StageSpec]) -> Result<()> {
        let field = "kubernetes.load.selector";
        if !(1..=MAX_SELECTOR_LABELS).contains(&self.selector.len()) {
            return Err(Error::field(
                field,
                format!("must have 1 to {MAX_SELECTOR_LABELS} labels"),
            ));
        }
        for text in self.selector.iter().flat_map(|(label, value)| [label, value]) {
            check_name(field, text)?;
            if !text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c)) {
                return Err(Error::field(field, format!("has `{text}`, which no label can have")));
            }
        }
        self.namespace
            .iter()
            .try_for_each(|it| check_object_name("kubernetes.load.namespace", it))?;
        if !self.names.is_empty() {
            check_list("kubernetes.load.names", &self.names, MAX_VARIANTS)?;
        }
        self.names.iter().try_for_each(|name| check_name("kubernetes.load.names", name))?;
        check_count("kubernetes.load.port", self.port.unwrap_or(1).into(), 1..=65_535)?;
        let is_a_gateway = matches!(self.kind, LoadKind::Envoy | LoadKind::Traefik);
        let mut routes = stages.iter().map(|stage| stage.route.as_ref().map(|route| &route.name));
        let first = routes.next().flatten();
        let is_its_own = first.is_some() && routes.all(|other| other != first);
        if is_a_gateway && self.names.is_empty() && !is_its_own {
            let complaint = "needs `names`, or a `route` that only the first stage has, to tell the \
                             pipeline's requests from the gateway's others";
            return Err(Error::field("kubernetes.load", complaint));
        }
        Ok(())
    }
}
