//! What the controller is told.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Outlook;
use crate::arbiter::Grant;
use crate::base::bounds::{
    BACKLOG, CLOCK_SKEW_S, LATENCY_MS, MAX_BATCH, MAX_REPLICAS, MEAN_BATCH, MEAN_TOKENS, RATE_RPS,
    SHARE, check_count, check_name, check_range,
};
use crate::base::error::{Error, Result};
use crate::engine::Role;
use crate::pipeline::{Metric, Pipeline, RateKind, Slo, StageSpec, Weighting};
use crate::planner::Pin;

const MAX_POOLS: usize = 32;
/// The sources that are our own. Both count the whole load, and the operator does so sooner.
pub const OPERATOR: &str = "operator";
pub const PROMETHEUS: &str = "prometheus";

#[derive(Debug, Clone)]
pub enum Event {
    Observation(Observation),
    /// Time passed.
    Tick,
    /// Sets or lifts a manual override.
    Override(Option<Override>),
    /// The arbiter has changed its part of its budget.
    Granted(Box<Grant>),
    /// What a review of the history came to. `is_backfilled` if Prometheus has just filled it.
    Reviewed {
        outlook: Box<Outlook>,
        is_backfilled: bool,
    },
}

/// The load, and what is running. Every field is optional.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
#[schema(example = json!({
    "rate_rps": 612, "window_s": 2, "source": "gateway-0",
    "stages": [{"name": "answer", "backlog": 0, "pools": [
        {"model": "bert-large", "hardware": "a30", "batch": 8, "ready": 4, "pending": 1}
    ]}]
}))]
pub struct Observation {
    /// Requests a second at the pipeline's entry, as this source sees them. Missing is not zero.
    pub rate_rps: Option<f64>,
    pub rate_kind: RateKind,
    /// Failed requests a second. They are added to a `completed` rate.
    pub errors_rps: Option<f64>,
    /// The time over which the rate was counted. Without it, the rate is taken as exact.
    pub window_s: Option<f64>,
    /// Who reports. The rates and backlogs of fresh sources are summed.
    pub source: String,
    /// When the window ended; by default, now.
    pub observed_at: Option<DateTime<Utc>>,
    /// End to end, at the SLO's percentile, over the window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<f64>,
    /// To the first token, at the SLO's percentile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttft_ms: Option<f64>,
    /// Per token, at the SLO's percentile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tpot_ms: Option<f64>,
    /// The share of requests that missed the SLO, from 0 to 1. It takes the place of the three.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missed_share: Option<f64>,
    pub stages: Vec<StageObservation>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StageObservation {
    pub name: String,
    /// Items waiting.
    pub backlog: Option<f64>,
    /// The mean time that a batch took, without queueing. With `mean_batch`, it corrects
    /// the profile.
    pub service_ms: Option<f64>,
    /// What `service_ms` is a mean over: by default `batch`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_weighting: Option<Weighting>,
    pub mean_batch: Option<f64>,
    /// For a language model, the mean for a request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_tokens: Option<f64>,
    /// For a language model, the mean for a request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<f64>,
    /// All that runs for the stage. Without it, decisions are assumed to be carried out.
    pub pools: Option<Vec<RunningPool>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RunningPool {
    /// With `in_place`, the variant that callers use now.
    pub model: String,
    pub hardware: String,
    pub batch: u32,
    /// Required in a disaggregated stage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    #[serde(default)]
    pub ready: u32,
    #[serde(default)]
    pub pending: u32,
    /// The traffic that it gets. A pool that still gets some is not drained.
    pub rate_rps: Option<f64>,
    /// Its weight in the route, against the other pools'. It keeps the replicas for that share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<f64>,
}

/// Pins that bind live decisions until they expire. The pipeline's limits still hold.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Override {
    pub stages: Vec<Pin>,
    pub expires_at: DateTime<Utc>,
}

pub fn seconds(moment: DateTime<Utc>) -> f64 {
    moment.timestamp_millis() as f64 / 1000.0
}

pub fn moment(seconds: f64) -> DateTime<Utc> {
    DateTime::from_timestamp_millis((seconds * 1000.0).round() as i64).unwrap_or_default()
}

impl Observation {
    /// Requests that failed were offered too.
    pub(super) fn offered_rps(&self) -> Option<f64> {
        let errors_rps = self.errors_rps.filter(|_| self.rate_kind == RateKind::Completed);
        Some(self.rate_rps? + errors_rps.unwrap_or(0.0))
    }

    /// In the order of `Metric::ALL`.
    pub(super) fn latencies_ms(&self) -> [Option<f64>; 3] {
        [self.latency_ms, self.ttft_ms, self.tpot_ms]
    }

    /// The share that missed. From a percentile it is estimated as if the tail were exponential:
    /// with a p99 of twice the SLO, a tenth of the requests are late.
    pub(super) fn missed_share_of(&self, slo: Slo) -> Option<f64> {
        let estimate = |(metric, seen_ms): (Metric, Option<f64>)| {
            Some(slo.tail().powf(slo.of(metric)? / seen_ms.filter(|&ms| ms > 0.0)?))
        };
        let estimates = Metric::ALL.into_iter().zip(self.latencies_ms()).filter_map(estimate);
        self.missed_share.or(estimates.reduce(f64::max))
    }

    pub fn validate(&self, pipeline: &Pipeline, now: f64) -> Result<()> {
        check_range("rate_rps", self.rate_rps, RATE_RPS)?;
        check_range("errors_rps", self.errors_rps, RATE_RPS)?;
        check_range("window_s", self.window_s, 0.01..=3600.0)?;
        check_range("missed_share", self.missed_share, SHARE)?;
        for (field, seen_ms) in
            ["latency_ms", "ttft_ms", "tpot_ms"].into_iter().zip(self.latencies_ms())
        {
            check_range(field, seen_ms, 0.0..=*LATENCY_MS.end())?;
        }
        if !self.source.is_empty() {
            check_name("source", &self.source)?;
        }
        if self.observed_at.is_some_and(|at| seconds(at) > now + CLOCK_SKEW_S) {
            return Err(Error::field("observed_at", "is in the future; check the sender's clock"));
        }
        for (position, stage) in self.stages.iter().enumerate() {
            let index = pipeline
                .stage_index(&stage.name)
                .map_err(|error| Error::field("stages", format!("cannot be read: {error}")))?;
            if self.stages[..position].iter().any(|other| other.name == stage.name) {
                return Err(Error::field("stages", format!("lists `{}` twice", stage.name)));
            }
            stage
                .validate(&pipeline.stages[index].spec)
                .map_err(|error| error.within(format!("stage `{}`", stage.name)))?;
        }
        Ok(())
    }
}

impl StageObservation {
    fn validate(&self, spec: &StageSpec) -> Result<()> {
        for (field, tokens) in
            [("prompt_tokens", self.prompt_tokens), ("output_tokens", self.output_tokens)]
        {
            check_range(field, tokens, MEAN_TOKENS)?;
            if tokens.is_some() && !spec.is_a_language_model() {
                return Err(Error::field(
                    field,
                    "is for a language model, and the stage has no `lengths`",
                ));
            }
        }
        check_range("backlog", self.backlog, BACKLOG)?;
        check_range("service_ms", self.service_ms, LATENCY_MS)?;
        check_range("mean_batch", self.mean_batch, MEAN_BATCH)?;
        let pools = self.pools.as_deref().unwrap_or_default();
        if pools.len() > MAX_POOLS {
            return Err(Error::field("pools", format!("must list at most {MAX_POOLS} pools")));
        }
        for pool in pools {
            if pool.role.is_some() != spec.disaggregate {
                let complaint =
                    "must be given for each pool of a disaggregated stage, and no other";
                return Err(Error::field("role", complaint));
            }
            check_name("model", &pool.model)?;
            check_name("hardware", &pool.hardware)?;
            check_count("batch", pool.batch, 1..=MAX_BATCH)?;
            check_count("ready", pool.ready, 0..=MAX_REPLICAS)?;
            check_count("pending", pool.pending, 0..=MAX_REPLICAS)?;
            check_range("rate_rps", pool.rate_rps, RATE_RPS)?;
            check_range("weight", pool.weight, 0.0..=1e9)?;
        }
        Ok(())
    }
}
