//! What is asked of a stage, and what a server is predicted to make of it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Upstream;

/// Above this, a queue takes so long to settle that no steady-state figure means anything.
const MAX_UTILIZATION: f64 = 0.985;

/// `per_replica`: a request goes to a random replica and waits there, as behind a Service.
/// `shared`: one queue for each stage. `none`: nothing waits, so batch latencies add up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Queueing {
    #[default]
    PerReplica,
    Shared,
    None,
}

/// What is asked of a stage.
#[derive(Debug, Clone, Copy)]
pub struct Workload {
    pub items_rps: f64,
    /// The mean number of items that arrive together.
    pub group: f64,
    pub queueing: Queueing,
    pub batch_wait_ms: f64,
    /// The share of requests that may be slower than the predicted tail.
    pub tail: f64,
    /// By `items_rps`.
    pub upstream: Upstream,
    /// The stages on the longest path through this one, and on the longest way from it to an exit.
    pub path_stages: u32,
    pub stages_after: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct Prediction {
    /// The part of the latency that adds up in full along a path. Never above `tail_ms`.
    pub mean_ms: f64,
    /// The latency at the SLO's percentile; infinite when the stage is overloaded.
    pub tail_ms: f64,
    /// The share of the time in which a replica runs a batch.
    pub busy: f64,
    pub mean_batch: f64,
}

/// The two figures of a prediction that latency along a path is made of.
#[derive(Debug, Clone, Copy)]
pub struct Latency {
    pub mean_ms: f64,
    pub tail_ms: f64,
}

impl Prediction {
    pub fn latency(self) -> Latency {
        Latency { mean_ms: self.mean_ms, tail_ms: self.tail_ms }
    }
}

impl Latency {
    pub fn min(self, other: Self) -> Self {
        Self { mean_ms: self.mean_ms.min(other.mean_ms), tail_ms: self.tail_ms.min(other.tail_ms) }
    }
}

impl Workload {
    /// The same items, `factor` times as often.
    pub fn times(self, factor: f64) -> Self {
        Self { items_rps: self.items_rps * factor, ..self }
    }

    /// The fewest replicas, of this throughput each, that keep up at all.
    pub fn fewest_replicas(&self, throughput_rps: f64) -> u32 {
        // The allowance stops 100 / (100 / 3) from rounding up to 4.
        let replicas = self.items_rps / (throughput_rps * self.max_utilization()) - 1e-9;
        let whole = replicas as u32;
        let rounded_up = whole.saturating_add(u32::from(f64::from(whole) < replicas));
        rounded_up.max(u32::from(self.items_rps > 0.0))
    }

    /// A path's allowance of late requests, shared out among its stages.
    pub(super) fn rare_tail(&self) -> f64 {
        self.tail / f64::from(self.path_stages)
    }

    pub(super) fn max_utilization(&self) -> f64 {
        if self.queueing == Queueing::None { 1.0 } else { MAX_UTILIZATION }
    }
}

/// Whether a mean of batch times counts each `batch` once, or once for each `request` in it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Weighting {
    #[default]
    Batch,
    Request,
}
