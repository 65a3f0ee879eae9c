//! The latency to hold, and how the stages' latencies make it.

use super::Graph;
use crate::serving::{PathLatency, Prediction};

#[derive(Debug, Clone, Copy)]
pub struct Slo {
    pub metric: Metric,
    pub limit_ms: f64,
    /// From 50 to 99.99.
    pub percentile: f64,
}

impl Slo {
    /// The share of requests that must be within the limit.
    pub fn quantile(self) -> f64 {
        self.percentile / 100.0
    }

    /// The share of requests that may be over it.
    pub fn tail(self) -> f64 {
        1.0 - self.quantile()
    }
}

/// Which of a request's times is limited.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Metric {
    /// From the entry until the last stage is done with it.
    EndToEnd,
}

impl Metric {
    /// The pipeline's figure at the percentile, from one prediction for each stage.
    pub fn compose(self, graph: &Graph, stages: &[Prediction]) -> f64 {
        match self {
            // A request waits for all its branches, so the slowest path decides.
            Self::EndToEnd => {
                let along = |path: &Vec<usize>| {
                    PathLatency::of(path.iter().map(|&stage| stages[stage])).total_ms()
                };
                graph.paths.iter().map(along).fold(0.0, f64::max)
            }
        }
    }
}
