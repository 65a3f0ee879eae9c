//! What a plan must keep to.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_accuracy: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_cost_per_hour: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_cpus: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_gpus: Option<GpuLimit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_power_w: Option<f64>,
    /// Its part of a budget, which holds too.
    #[serde(skip)]
    pub part: Option<Arc<Self>>,
}

/// A number of GPUs in all, or one for each hardware or `gpu_type` named.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a number, or an object of numbers by hardware name")]
pub enum GpuLimit {
    Total(f64),
    ByHardware(BTreeMap<String, f64>),
}

impl Limits {
    /// Each resource that is limited, with the most of it that may be used.
    pub fn on_resources(&self) -> impl Iterator<Item = (Resource<'_>, f64)> {
        self.own_resources().chain(self.part.iter().flat_map(|part| part.own_resources()))
    }

    fn own_resources(&self) -> impl Iterator<Item = (Resource<'_>, f64)> {
        let (all_gpus, gpus_by_key) = match &self.max_gpus {
            None => (None, None),
            Some(GpuLimit::Total(most)) => (Some(*most), None),
            Some(GpuLimit::ByHardware(each)) => (None, Some(each)),
        };
        let totals = [
            (Resource::Cost, self.max_cost_per_hour),
            (Resource::Cpus, self.max_cpus),
            (Resource::Power, self.max_power_w),
            (Resource::Gpus(None), all_gpus),
        ];
        let totals = totals.into_iter().filter_map(|(resource, most)| Some((resource, most?)));
        let keyed = gpus_by_key.into_iter().flatten();
        totals.chain(keyed.map(|(key, most)| (Resource::Gpus(Some(key)), *most)))
    }

    pub fn on(&self, wanted: Resource) -> Option<f64> {
        let own = self.on_resources().filter(|(resource, _)| *resource == wanted);
        own.map(|(_, most)| most).reduce(f64::min)
    }

    /// The keys of `max_gpus`.
    pub fn gpu_keys(&self) -> impl Iterator<Item = &str> {
        self.on_resources().filter_map(|(resource, _)| match resource {
            Resource::Gpus(key) => key,
            _ => None,
        })
    }

    /// These limits, and those of a part of a budget in place of any earlier part.
    pub fn within(&self, part: Self) -> Self {
        Self { part: Some(Arc::new(part)), ..self.clone() }
    }

    /// The same `min_accuracy`, with no limit on resources.
    pub fn only_the_floor(&self) -> Self {
        Self { min_accuracy: self.min_accuracy, ..Self::default() }
    }

    /// The margin is for the rounding of a plan's accuracy.
    pub fn allows_accuracy(&self, accuracy: Option<f64>) -> bool {
        self.min_accuracy.is_none_or(|floor| accuracy >= Some(floor - 1e-8))
    }
}

impl<'a> FromIterator<(Resource<'a>, f64)> for Limits {
    fn from_iter<I: IntoIterator<Item = (Resource<'a>, f64)>>(amounts: I) -> Self {
        let (mut limits, mut by_key) = (Self::default(), BTreeMap::new());
        for (resource, most) in amounts {
            match resource {
                Resource::Cost => limits.max_cost_per_hour = Some(most),
                Resource::Cpus => limits.max_cpus = Some(most),
                Resource::Power => limits.max_power_w = Some(most),
                Resource::Gpus(None) => limits.max_gpus = Some(GpuLimit::Total(most)),
                Resource::Gpus(Some(key)) => _ = by_key.insert(key.to_owned(), most),
            }
        }
        if !by_key.is_empty() {
            limits.max_gpus = Some(GpuLimit::ByHardware(by_key));
        }
        limits
    }
}

/// Something that replicas use up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Resource<'a> {
    Cost,
    Cpus,
    Power,
    /// Those of the hardware or type that a key of `max_gpus` names, or with no key, all.
    Gpus(Option<&'a str>),
}

impl Resource<'_> {
    /// As an answer or a gauge names it.
    pub fn name(self) -> String {
        match self {
            Self::Cost => "cost_per_hour".to_owned(),
            Self::Cpus => "cpus".to_owned(),
            Self::Power => "power_w".to_owned(),
            Self::Gpus(None) => "gpus".to_owned(),
            Self::Gpus(Some(key)) => format!("gpus.{key}"),
        }
    }

    pub fn limit(self) -> Limit {
        match self {
            Self::Cost => Limit::Cost,
            Self::Cpus => Limit::Cpus,
            Self::Power => Limit::Power,
            Self::Gpus(_) => Limit::Gpus,
        }
    }
}

/// A field of a pipeline that a plan can fail to keep to. Broken ones are reported in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Limit {
    Accuracy,
    Cost,
    Cpus,
    Gpus,
    Power,
    MinReplicas,
    MaxReplicas,
    ReplicaRate,
    Latency,
    FirstToken,
    PerToken,
    StageLatency,
}

impl Limit {
    pub fn field(self) -> &'static str {
        match self {
            Self::Accuracy => "limits.min_accuracy",
            Self::Cost => "limits.max_cost_per_hour",
            Self::Cpus => "limits.max_cpus",
            Self::Gpus => "limits.max_gpus",
            Self::Power => "limits.max_power_w",
            Self::MinReplicas => "min_replicas",
            Self::MaxReplicas => "max_replicas",
            Self::ReplicaRate => "min_replica_rps",
            Self::Latency => "slo.latency_ms",
            Self::FirstToken => "slo.ttft_ms",
            Self::PerToken => "slo.tpot_ms",
            Self::StageLatency => "max_latency_ms",
        }
    }

    /// Whether it is one of the pipeline's `limits`, which bind all stages together.
    pub fn is_in_limits(self) -> bool {
        matches!(self, Self::Accuracy | Self::Cost | Self::Cpus | Self::Gpus | Self::Power)
    }
}
