//! All that the planner and the controller know of how a replica serves.

use std::ops::RangeInclusive;

use super::{Batched, Continuous, Latency, Prediction, Queueing, Upstream, Weighting, Workload};

#[derive(Debug, Clone)]
pub enum Server {
    Batched(Batched),
    Continuous(Continuous),
}

impl Server {
    /// The most items a second that one replica serves.
    pub fn capacity_rps(&self) -> f64 {
        match self {
            Self::Batched(server) => server.capacity_rps,
            Self::Continuous(server) => server.capacity_rps(),
        }
    }

    /// The fewest replicas that a plan may have: they keep up, on a load that was measured.
    pub fn fewest_replicas(&self, workload: &Workload) -> u32 {
        match self {
            Self::Batched(server) => workload.fewest_replicas(server.capacity_rps),
            Self::Continuous(server) => server.fewest_replicas(workload),
        }
    }

    pub fn continuous(&self) -> Option<&Continuous> {
        match self {
            Self::Batched(_) => None,
            Self::Continuous(server) => Some(server),
        }
    }

    /// What an item takes on an idle replica.
    pub fn floor_ms(&self) -> f64 {
        match self {
            Self::Batched(server) => server.floor_ms,
            Self::Continuous(server) => server.model().alone_ms(),
        }
    }

    pub fn full_batch_ms(&self) -> f64 {
        match self {
            Self::Batched(server) => server.full_batch_ms,
            Self::Continuous(server) => server.full_step_ms(),
        }
    }

    /// No prediction is below this. Without queueing, every batch is taken to be full.
    pub fn least_latency(&self, workload: &Workload) -> Latency {
        let least_ms = match (self, workload.queueing) {
            (Self::Batched(server), Queueing::None) => server.full_batch_ms,
            (Self::Batched(server), _) => server.floor_ms,
            (Self::Continuous(server), _) => return server.floor(workload),
        };
        Latency::new(least_ms, least_ms)
    }

    pub fn predict(&self, replicas: u32, workload: &Workload) -> Prediction {
        match self {
            Self::Batched(server) => server.predict(replicas, workload),
            Self::Continuous(server) => server.predict(replicas, workload),
        }
    }

    /// No count in `replicas` is predicted a lower mean or a lower tail. The solver's pruning rests
    /// on this. All the counts must keep up with the workload.
    /// It may stop working on a bound that is already too high to be `of_use`.
    pub fn bound(
        &self,
        replicas: RangeInclusive<u32>,
        workload: &Workload,
        of_use: &dyn Fn(Latency) -> bool,
    ) -> Latency {
        match self {
            Self::Batched(server) => server.bound(replicas, workload),
            Self::Continuous(server) => server.bound(replicas, workload, of_use),
        }
    }

    /// Whether from `fewest` on, one more replica never raises the predicted mean or tail.
    pub fn more_replicas_never_hurt(&self, fewest: u32, workload: &Workload) -> bool {
        match self {
            Self::Batched(server) => server.more_replicas_never_hurt(fewest, workload),
            Self::Continuous(server) => server.more_replicas_never_hurt(workload),
        }
    }

    /// The bursts that it sends on, by its rate of requests.
    pub fn bursts(&self, workload: &Workload) -> Upstream {
        match self {
            Self::Batched(server) => server.bursts(workload),
            // Its requests end one by one.
            Self::Continuous(_) => Upstream::NONE,
        }
    }

    /// The most items a second that the replicas carry within `latency_ms`. The workload's own
    /// rate is ignored.
    pub fn highest_rate(&self, replicas: u32, workload: &Workload, latency_ms: f64) -> f64 {
        match self {
            Self::Batched(server) => server.highest_rate(replicas, workload, latency_ms),
            Self::Continuous(server) => server.highest_rate(replicas, workload, latency_ms),
        }
    }

    /// How many times the profile's time a reported one is, at the least. `mean_batch` is over
    /// batches.
    pub fn slowdown(&self, service_ms: f64, mean_batch: f64, weighting: Weighting) -> f64 {
        let (least_ms, most_ms) = match self {
            Self::Batched(server) => server.mean_service_range_ms(mean_batch, weighting),
            // It has no batches whose time could be reported.
            Self::Continuous(_) => return 1.0,
        };
        service_ms / service_ms.clamp(least_ms, most_ms)
    }
}
