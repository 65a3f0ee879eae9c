//! All that the planner and the controller know of how a replica serves.

use std::ops::RangeInclusive;

use super::{Batched, Latency, Prediction, Queueing, Upstream, Weighting, Workload};

#[derive(Debug, Clone)]
pub enum Server {
    Batched(Batched),
}

impl Server {
    /// The most items a second that one replica serves.
    pub fn capacity_rps(&self) -> f64 {
        match self {
            Self::Batched(server) => server.capacity_rps,
        }
    }

    /// No item is served faster than this.
    pub fn floor_ms(&self) -> f64 {
        match self {
            Self::Batched(server) => server.floor_ms,
        }
    }

    pub fn full_batch_ms(&self) -> f64 {
        match self {
            Self::Batched(server) => server.full_batch_ms,
        }
    }

    /// No prediction is below this. Without queueing, every batch is taken to be full.
    pub fn least_latency_ms(&self, queueing: Queueing) -> f64 {
        match queueing {
            Queueing::None => self.full_batch_ms(),
            Queueing::PerReplica | Queueing::Shared => self.floor_ms(),
        }
    }

    pub fn predict(&self, replicas: u32, workload: &Workload) -> Prediction {
        match self {
            Self::Batched(server) => server.predict(replicas, workload),
        }
    }

    /// No count in `replicas` is predicted a lower mean or a lower tail. The solver's pruning rests
    /// on this. All the counts must keep up with the workload.
    pub fn bound(&self, replicas: RangeInclusive<u32>, workload: &Workload) -> Latency {
        match self {
            Self::Batched(server) => server.bound(replicas, workload),
        }
    }

    /// Whether from `fewest` on, one more replica never raises the predicted mean or tail.
    pub fn more_replicas_never_hurt(&self, fewest: u32, workload: &Workload) -> bool {
        match self {
            Self::Batched(server) => server.more_replicas_never_hurt(fewest, workload),
        }
    }

    /// The bursts that it sends on, by its rate of requests.
    pub fn bursts(&self, workload: &Workload) -> Upstream {
        match self {
            Self::Batched(server) => server.bursts(workload),
        }
    }

    /// The most items a second that the replicas carry within `latency_ms`. The workload's own
    /// rate is ignored.
    pub fn highest_rate(&self, replicas: u32, workload: &Workload, latency_ms: f64) -> f64 {
        match self {
            Self::Batched(server) => server.highest_rate(replicas, workload, latency_ms),
        }
    }

    /// How many times the profile's time a reported one is, at the least. `mean_batch` is over
    /// batches.
    pub fn slowdown(&self, service_ms: f64, mean_batch: f64, weighting: Weighting) -> f64 {
        let (least_ms, most_ms) = match self {
            Self::Batched(server) => server.mean_service_range_ms(mean_batch, weighting),
        };
        service_ms / service_ms.clamp(least_ms, most_ms)
    }
}
