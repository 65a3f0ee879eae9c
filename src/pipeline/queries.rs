//! The PromQL that gives a pipeline's load.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{PipelineSpec, Scaler, SloSpec};
use crate::base::bounds::check_range;
use crate::base::error::{Error, Result};
use crate::serving::Weighting;

const MAX_QUERY_BYTES: usize = 8192;
const USUAL_POLL_INTERVAL_S: f64 = 15.0;

/// PromQL that the service polls. Each query must give one series, or a scalar.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Queries {
    /// Requests a second at the pipeline's entry.
    #[schema(example = "sum(rate(gateway_requests_total[1m]))")]
    pub rate: String,
    pub rate_kind: RateKind,
    /// Failed requests a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errors: Option<String>,
    /// End to end, at the SLO's percentile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<String>,
    /// To the first token, at the SLO's percentile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttft_ms: Option<String>,
    /// Per token, at the SLO's percentile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tpot_ms: Option<String>,
    /// The share of requests that missed the SLO, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missed_share: Option<String>,
    /// The range over which `rate` is taken.
    #[serde(default = "default_window_s")]
    #[schema(default = 60)]
    pub window_s: f64,
    #[serde(default = "default_interval_s")]
    #[schema(default = 15, minimum = 1, maximum = 120)]
    pub interval_s: f64,
}

fn default_window_s() -> f64 {
    60.0
}

fn default_interval_s() -> f64 {
    USUAL_POLL_INTERVAL_S
}

/// A `completed` rate falls when servers hang, so it is trusted less and never scales to zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RateKind {
    #[default]
    Offered,
    Completed,
}

/// PromQL for the fields of the same names in a stage's observation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StageQueries {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_ms: Option<String>,
    /// By default `request` for Triton's compute times, which are always so, and otherwise `batch`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_weighting: Option<Weighting>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mean_batch: Option<String>,
    /// The mean for a request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_tokens: Option<String>,
    /// The mean for a request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<String>,
}

impl PipelineSpec {
    /// How often Prometheus is asked. None if there is nothing to ask it.
    pub fn poll_interval_s(&self) -> Option<f64> {
        let has_more = self.scaled_by(Scaler::Keda).is_some()
            || self.stages.iter().any(|stage| stage.queries.is_some());
        let own_s = self.queries.as_ref().map(|queries| queries.interval_s);
        own_s.or(has_more.then_some(USUAL_POLL_INTERVAL_S))
    }
}

impl Queries {
    pub(super) fn validate(&self, slo: &SloSpec) -> Result<()> {
        let latencies = [
            ("queries.latency_ms", &self.latency_ms, slo.latency_ms.or(slo.factor)),
            ("queries.ttft_ms", &self.ttft_ms, slo.ttft_ms),
            ("queries.tpot_ms", &self.tpot_ms, slo.tpot_ms),
        ];
        for (field, query, limit) in latencies {
            check_query(field, query.as_ref())?;
            if query.is_some() && limit.is_none() {
                return Err(Error::field(field, "is for a time that `slo` does not limit"));
            }
        }
        check_query("queries.missed_share", self.missed_share.as_ref())?;
        check_query("queries.rate", Some(&self.rate))?;
        check_query("queries.errors", self.errors.as_ref())?;
        check_range("queries.window_s", self.window_s, 1.0..=3600.0)?;
        check_range("queries.interval_s", self.interval_s, 1.0..=120.0)
    }
}

impl StageQueries {
    pub fn weighting(&self) -> Option<Weighting> {
        let is_tritons = self.service_ms.as_ref()?.contains("nv_inference_compute_");
        self.service_weighting.or(is_tritons.then_some(Weighting::Request))
    }

    pub(super) fn validate(&self) -> Result<()> {
        check_query("queries.backlog", self.backlog.as_ref())?;
        check_query("queries.service_ms", self.service_ms.as_ref())?;
        check_query("queries.prompt_tokens", self.prompt_tokens.as_ref())?;
        check_query("queries.output_tokens", self.output_tokens.as_ref())?;
        check_query("queries.mean_batch", self.mean_batch.as_ref())
    }
}

fn check_query(field: &str, query: Option<&String>) -> Result<()> {
    if query.is_some_and(|query| query.trim().is_empty() || query.len() > MAX_QUERY_BYTES) {
        return Err(Error::field(
            field,
            format!("must hold 1 to {MAX_QUERY_BYTES} bytes of PromQL"),
        ));
    }
    Ok(())
}
