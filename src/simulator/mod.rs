//! A seeded, request-level simulator of a pipeline.
//!
//! No stage pushes back on its parents, so time advances in windows, one stage after another,
//! with no global event queue.

mod engines;
mod queue;
mod requests;
mod station;
mod steady;

use rand::SeedableRng;

pub use queue::Activity;
pub use requests::Outcome;
pub use station::Station;
pub use steady::{Simulated, send_poisson, simulate};

use crate::base::error::{Error, Result};
use crate::engine::Tokens;
use crate::pipeline::{Pipeline, Queueing};
use requests::Requests;

/// The most memory that the requests in flight may take.
const MAX_BYTES_IN_FLIGHT: usize = 256 << 20;

pub type Random = rand_xoshiro::Xoshiro256PlusPlus;

#[derive(Debug)]
pub struct Simulator {
    pub stations: Vec<Station>,
    order: Vec<usize>,
    requests: Requests,
    random: Random,
}

impl Simulator {
    /// A request that waits past `drop_after_slos` times a limit of the SLO is dropped. `Queueing::None`
    /// describes no real system, so it is simulated as `per_replica`.
    pub fn new(pipeline: &Pipeline, drop_after_slos: f64, seed: u64) -> Self {
        let shared = pipeline.queueing == Queueing::Shared;
        let stages = pipeline.stages.iter().enumerate();
        Self {
            stations: stages.map(|(index, stage)| Station::new(index, stage, shared)).collect(),
            order: pipeline.graph.order.clone(),
            requests: Requests::new(pipeline, drop_after_slos),
            random: Random::seed_from_u64(seed),
        }
    }

    /// Refuses to take in `count` more requests if that could pass the limit on memory.
    pub fn check_room_for(&self, count: usize) -> Result<()> {
        let most = MAX_BYTES_IN_FLIGHT / self.requests.bytes_each();
        if self.requests.in_flight() + count <= most {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "more than {most} requests would be in this pipeline at once, which is the most that a \
             simulation holds; lower the rate, or allow the replicas that it needs"
        )))
    }

    /// Adds a request. It must not be born before the last `advance`. Without `lengths`, it gets
    /// some of those that its stages declare.
    pub fn admit(&mut self, born_ms: f64, lengths: Option<Tokens>) {
        self.requests.admit(born_ms, lengths, &mut self.random);
    }

    /// Runs up to `until_ms`, and returns the requests whose last batch has started.
    pub fn advance(&mut self, until_ms: f64) -> std::vec::Drain<'_, Outcome> {
        for &stage in &self.order {
            self.stations[stage].advance(until_ms, &mut self.requests, &mut self.random);
        }
        self.requests.outcomes.drain(..)
    }
}
