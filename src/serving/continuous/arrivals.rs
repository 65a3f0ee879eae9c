//! How requests reach a language model's replicas, apart from their rate.
//!
//! Each kind needs simulations of its own, so the figures are rounded to a few.

use crate::serving::{Queueing, Workload};

/// Larger pools behind a least-loaded router gain little more.
const LARGEST_POOL: u32 = 16;
/// Clumps of 1, 1.19, 1.41, ... are told apart.
const CLUMPS_PER_DOUBLING: f64 = 4.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Arrivals {
    /// The replicas that are simulated together, behind a least-loaded router.
    pub pool: u32,
    /// Whether its latency adds to that of another language model.
    pub adds_to_another: bool,
    clump_steps: u32,
    window_doublings: Option<i32>,
    tail_bits: u64,
}

/// An item, and those of its request that reach the same `pool` of the replicas.
pub fn clump(pool: u32, replicas: u32, workload: &Workload) -> f64 {
    1.0 + (workload.group - 1.0) * f64::from(pool) / f64::from(replicas)
}

impl Arrivals {
    /// One by one, at one replica.
    pub fn poisson(tail: f64) -> Self {
        Self {
            pool: 1,
            adds_to_another: false,
            clump_steps: 0,
            window_doublings: None,
            tail_bits: tail.to_bits(),
        }
    }

    /// A request that fans out is as slow as its slowest item, so each gets a part of the tail.
    pub fn alone(workload: &Workload) -> Self {
        Self {
            adds_to_another: workload.meets_another_model,
            ..Self::poisson(workload.tail / workload.group)
        }
    }

    /// Requests that come within `step_ms` of each other share a step anyway.
    pub fn new(replicas: u32, workload: &Workload, step_ms: f64) -> Self {
        let pool = match workload.queueing {
            Queueing::Shared => (1 << replicas.ilog2()).min(LARGEST_POOL),
            Queueing::PerReplica | Queueing::None => 1,
        };
        let clump = clump(pool, replicas, workload);
        let window_ms = workload.upstream.gathering_ms(workload.items_rps, workload.group);
        Self {
            pool,
            clump_steps: (CLUMPS_PER_DOUBLING * clump.log2()).round() as u32,
            window_doublings: (window_ms > step_ms).then(|| window_ms.log2().round() as i32),
            ..Self::alone(workload)
        }
    }

    /// The mean number of one request's items that reach the pool together.
    pub fn clump(self) -> f64 {
        (f64::from(self.clump_steps) / CLUMPS_PER_DOUBLING).exp2()
    }

    /// The stage before lets its requests go a batch at a time, so often.
    pub fn window_ms(self) -> Option<f64> {
        self.window_doublings.map(|doublings| 2f64.powi(doublings))
    }

    pub fn tail(self) -> f64 {
        f64::from_bits(self.tail_bits)
    }
}
