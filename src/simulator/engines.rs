//! The replicas of a language-model stage.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use rand::RngExt;

use super::requests::{Item, Requests};
use super::{Activity, Random};
use crate::engine::{Engine, Setup, Tokens, least_loaded};
use crate::pipeline::{AllocatedPool, Offer};
use crate::serving::Traffic;

/// Replicas that take one share of the stage's items.
#[derive(Debug)]
pub struct EnginePool {
    offer: Arc<Offer>,
    traffic: Arc<Traffic>,
    setup: Setup,
    engines: Vec<Engine>,
}

impl EnginePool {
    /// None for a pool that runs whole batches.
    pub fn new(pool: &AllocatedPool) -> Option<Self> {
        let server = pool.config.server.continuous()?;
        Some(Self {
            offer: Arc::clone(&pool.config.offer),
            traffic: Arc::clone(&server.model().traffic),
            setup: server.setup(),
            engines: vec![Engine::new(server.setup()); pool.replicas.max(1) as usize],
        })
    }

    /// Items with the same `identity` have the same lengths, as a request has in both the pools of
    /// a disaggregated stage.
    fn lengths(&self, identity: impl Hash) -> Tokens {
        let mut hasher = DefaultHasher::new();
        identity.hash(&mut hasher);
        self.traffic.sample[hasher.finish() as usize % self.traffic.sample.len()]
    }

    pub fn submit(&mut self, item: Item, identity: impl Hash, shared: bool, random: &mut Random) {
        let (tokens, count) = (self.lengths(identity), self.engines.len());
        let engine = match shared {
            true => least_loaded(&mut self.engines, item.at),
            false => self.engines.get_mut(random.random_range(0..count)),
        };
        engine.into_iter().for_each(|engine| engine.submit(item.request, item.at, tokens));
    }

    /// Passes on what is served before `until`, and adds all that it has done to `activity`.
    pub fn advance(
        &mut self,
        stage: usize,
        until: f64,
        requests: &mut Requests,
        activity: &mut Activity,
    ) {
        for engine in &mut self.engines {
            engine.advance(until);
            for served in engine.served.drain(..) {
                requests.finish_tokens(stage, &served, self.offer.score);
            }
            let usage = engine.usage;
            let while_busy = usage.occupancy(&self.setup.times, usage.busy_ms);
            let watts = self.offer.watts_at(&while_busy).zip(self.offer.watts(0.0, 1.0));
            activity.busy_ms += usage.busy_ms;
            activity.extra_joules +=
                watts.map_or(0.0, |(busy, idle)| busy - idle) * usage.busy_ms / 1000.0;
        }
    }
}
