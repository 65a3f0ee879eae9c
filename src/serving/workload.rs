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
    /// For a language model: whether a path through it has another, and whether it may be planned
    /// past its benchmarks, as a best effort is when they cover no load at all.
    pub meets_another_model: bool,
    pub extrapolates: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Prediction {
    /// The part of the latency that adds up in full along a path. Never above `tail_ms`.
    pub mean_ms: f64,
    /// The latency at the SLO's percentile; infinite when the stage is overloaded.
    pub tail_ms: f64,
    pub tokens: TokenTimes,
    /// The share of the time in which a replica runs a batch.
    pub busy: f64,
    pub mean_batch: f64,
}

/// A language model's times within a request. They are zero for other servers.
#[derive(Debug, Clone, Copy, Default)]
pub struct TokenTimes {
    /// Until the first token, in the same two parts as the latency.
    pub first_mean_ms: f64,
    pub first_tail_ms: f64,
    /// A request's mean gap between tokens, at the SLO's percentile.
    pub per_token_ms: f64,
}

/// The figures of a prediction that latency along a path is made of.
#[derive(Debug, Clone, Copy)]
pub struct Latency {
    pub mean_ms: f64,
    pub tail_ms: f64,
    pub tokens: TokenTimes,
}

impl Prediction {
    pub fn latency(self) -> Latency {
        Latency { mean_ms: self.mean_ms, tail_ms: self.tail_ms, tokens: self.tokens }
    }
}

impl Latency {
    pub const OVERLOADED: Self = Self {
        mean_ms: f64::INFINITY,
        tail_ms: f64::INFINITY,
        tokens: TokenTimes {
            first_mean_ms: f64::INFINITY,
            first_tail_ms: f64::INFINITY,
            per_token_ms: f64::INFINITY,
        },
    };

    pub fn new(mean_ms: f64, tail_ms: f64) -> Self {
        Self { mean_ms, tail_ms, tokens: TokenTimes::default() }
    }

    pub fn to_first_token(self) -> Self {
        Self::new(self.tokens.first_mean_ms, self.tokens.first_tail_ms)
    }

    /// Applies `combine` to each figure of `self` with the same figure of `other`.
    pub fn zip(self, other: Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        let tokens = TokenTimes {
            first_mean_ms: combine(self.tokens.first_mean_ms, other.tokens.first_mean_ms),
            first_tail_ms: combine(self.tokens.first_tail_ms, other.tokens.first_tail_ms),
            per_token_ms: combine(self.tokens.per_token_ms, other.tokens.per_token_ms),
        };
        let mean_ms = combine(self.mean_ms, other.mean_ms);
        Self { mean_ms, tail_ms: combine(self.tail_ms, other.tail_ms), tokens }
    }

    /// End to end, and to the first token, the figures of whichever has the longer tail.
    pub fn slower(self, other: Self) -> Self {
        let whole = if other.tail_ms > self.tail_ms { other } else { self };
        let (own, other) = (self.tokens, other.tokens);
        let first = if other.first_tail_ms > own.first_tail_ms { other } else { own };
        let per_token_ms = own.per_token_ms.max(other.per_token_ms);
        Self { tokens: TokenTimes { per_token_ms, ..first }, ..whole }
    }

    pub fn min(self, other: Self) -> Self {
        self.zip(other, f64::min)
    }
}

impl Workload {
    /// The same items, `factor` times as often.
    pub fn times(self, factor: f64) -> Self {
        Self { items_rps: self.items_rps * factor, ..self }
    }

    /// What reaches a pool that takes `share` of the items. Bursts from upstream are as for all.
    pub fn share(self, share: f64) -> Self {
        Self { upstream: self.upstream.by_rate_times(share), ..self.times(share) }
    }

    /// The fewest replicas, of this throughput each, that keep up at all.
    pub fn fewest_replicas(&self, throughput_rps: f64) -> u32 {
        self.replicas_at(throughput_rps * self.max_utilization())
    }

    /// The fewest replicas of which none gets more than `each_rps`.
    pub(super) fn replicas_at(&self, each_rps: f64) -> u32 {
        // The allowance stops 100 / (100 / 3) from rounding up to 4.
        let replicas = self.items_rps / each_rps - 1e-9;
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
