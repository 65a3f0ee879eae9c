//! The replicas of a language-model stage.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use rand::RngExt;

use super::requests::{Item, Requests};
use super::{Activity, Random};
use crate::engine::{Engine, Setup, Tokens, least_loaded};
use crate::pipeline::{Config, Offer};
use crate::serving::Traffic;

/// Replicas that take one share of the stage's items.
#[derive(Debug)]
pub struct EnginePool {
    traffic: Arc<Traffic>,
    /// Those that take new items come first, and then the removed ones, which finish what they hold.
    engines: Vec<Engine>,
    replicas: Vec<Replica>,
    open: usize,
    /// Items that came while no replica was ready.
    stranded: Vec<(Item, Tokens)>,
    /// What the replicas that have gone did.
    earlier: Activity,
}

#[derive(Debug)]
struct Replica {
    id: u64,
    offer: Arc<Offer>,
    setup: Setup,
}

impl Replica {
    fn add_activity(&self, engine: &Engine, activity: &mut Activity) {
        let usage = engine.usage;
        let while_busy = usage.occupancy(&self.setup.times, usage.busy_ms);
        let watts = self.offer.watts_at(&while_busy).zip(self.offer.watts(0.0, 1.0));
        activity.busy_ms += usage.busy_ms;
        activity.extra_joules +=
            watts.map_or(0.0, |(busy, idle)| busy - idle) * usage.busy_ms / 1000.0;
    }
}

impl EnginePool {
    /// With no replicas yet. None for a configuration that runs whole batches.
    pub fn new(config: &Config) -> Option<Self> {
        Some(Self {
            traffic: Arc::clone(&config.server.continuous()?.model().traffic),
            engines: Vec::new(),
            replicas: Vec::new(),
            open: 0,
            stranded: Vec::new(),
            earlier: Activity::default(),
        })
    }

    pub fn add(&mut self, id: u64, config: &Config, now: f64) {
        let Some(setup) = config.server.continuous().map(|server| server.setup()) else { return };
        let mut engine = Engine::new(setup);
        self.stranded.drain(..).for_each(|(item, tokens)| engine.submit(item.request, now, tokens));
        self.engines.insert(self.open, engine);
        self.replicas.insert(self.open, Replica { id, offer: Arc::clone(&config.offer), setup });
        self.open += 1;
    }

    pub fn remove(&mut self, id: u64) {
        if let Some(index) = self.replicas[..self.open].iter().position(|replica| replica.id == id)
        {
            self.open -= 1;
            self.engines.swap(index, self.open);
            self.replicas.swap(index, self.open);
        }
    }

    pub fn backlog(&self) -> usize {
        self.stranded.len() + self.engines.iter().map(Engine::waiting).sum::<usize>()
    }

    /// Items with the same `identity` have the same lengths, as a request has in both the pools of
    /// a disaggregated stage.
    pub fn lengths(&self, identity: impl Hash) -> Tokens {
        let mut hasher = DefaultHasher::new();
        identity.hash(&mut hasher);
        self.traffic.sample[hasher.finish() as usize % self.traffic.sample.len()]
    }

    pub fn submit(&mut self, item: Item, tokens: Tokens, shared: bool, random: &mut Random) {
        let engine = match self.open {
            0 => return self.stranded.push((item, tokens)),
            open if shared => least_loaded(&mut self.engines[..open], item.at),
            open => self.engines.get_mut(random.random_range(0..open)),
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
        for (engine, replica) in self.engines.iter_mut().zip(&self.replicas) {
            engine.advance(until);
            for served in engine.served.drain(..) {
                requests.finish_tokens(stage, &served, replica.offer.score);
            }
            while let Some(request) =
                engine.drop_first_if(|request| requests.is_hopeless(stage, request, until))
            {
                requests.drop_item(stage, Item { at: until, request }, until);
            }
        }
        let hopeless = self
            .stranded
            .iter()
            .take_while(|(item, _)| requests.is_hopeless(stage, item.request, until))
            .count();
        for (item, _) in self.stranded.drain(..hopeless) {
            requests.drop_item(stage, item, until);
        }
        for index in (self.open..self.engines.len()).rev() {
            if self.engines[index].in_flight() == 0 {
                let engine = self.engines.swap_remove(index);
                self.replicas.swap_remove(index).add_activity(&engine, &mut self.earlier);
            }
        }
        activity.busy_ms += self.earlier.busy_ms;
        activity.extra_joules += self.earlier.extra_joules;
        for (engine, replica) in self.engines.iter().zip(&self.replicas) {
            replica.add_activity(engine, activity);
        }
    }
}
