//! One queue and the replicas that take batches from it.

use std::collections::VecDeque;
use std::sync::Arc;

use rand::RngExt;
use rand_distr::StandardNormal;

use super::Random;
use super::requests::{Item, Requests};
use crate::catalog::profile::Service;
use crate::pipeline::Config;
use crate::serving::Server;

/// What a replica runs. Times in the simulator are milliseconds.
#[derive(Debug, Clone)]
pub struct Work {
    /// For a batch of 1, 2, ... items: its service, and the watts that it adds to the idle draw.
    by_size: Vec<(Service, f64)>,
    /// The variant's accuracy, on the scale where stages add up.
    score: f64,
}

impl Work {
    pub fn new(config: &Config) -> Arc<Self> {
        let offer = &config.offer;
        let extra_watts = |size| Some(offer.watts(1.0, size)? - offer.watts(0.0, size)?);
        let Server::Batched(server) = &config.server else {
            unreachable!("a language model's replicas are engines, and run no batches")
        };
        let watts_by_size = (1..).map(|size: u32| extra_watts(f64::from(size)).unwrap_or(0.0));
        let by_size = server.service_table().zip(watts_by_size);
        Arc::new(Self { by_size: by_size.collect(), score: offer.score })
    }
}

#[derive(Debug, Clone)]
pub struct Replica {
    pub id: u64,
    pub work: Arc<Work>,
    pub free_at: f64,
}

/// What a stage has done so far.
#[derive(Debug, Clone, Copy, Default)]
pub struct Activity {
    pub busy_ms: f64,
    /// The energy above the idle draw.
    pub extra_joules: f64,
}

/// What serving needs from outside the queue.
pub struct Context<'a> {
    pub stage: usize,
    pub batch_wait_ms: f64,
    pub requests: &'a mut Requests,
    pub random: &'a mut Random,
    pub activity: &'a mut Activity,
}

#[derive(Debug, Default)]
pub struct Queue {
    pub waiting: VecDeque<Item>,
    /// The one that is free first stands at the front.
    pub replicas: VecDeque<Replica>,
}

impl Queue {
    pub fn add_replica(&mut self, replica: Replica) {
        // Searching from the back is quick: the batch that started last usually ends last.
        let earlier = self.replicas.iter().rposition(|other| other.free_at <= replica.free_at);
        self.replicas.insert(earlier.map_or(0, |index| index + 1), replica);
    }

    /// Starts every batch that is due before `now`. Items that arrive at one instant are thus
    /// all queued before a replica takes any.
    pub fn serve_until(&mut self, now: f64, context: &mut Context) {
        while let Some(start) = self.next_start(context.batch_wait_ms).filter(|&start| start < now)
        {
            self.run_batch(start, context);
            if self.replicas.len() > 1
                && let Some(replica) = self.replicas.pop_front()
            {
                self.add_replica(replica);
            }
        }
    }

    fn next_start(&self, batch_wait_ms: f64) -> Option<f64> {
        let (oldest, replica) = (self.waiting.front()?, self.replicas.front()?);
        let filled = self.waiting.get(replica.work.by_size.len() - 1);
        let due = (oldest.at + batch_wait_ms).min(filled.map_or(f64::INFINITY, |item| item.at));
        Some(due.max(replica.free_at))
    }

    fn run_batch(&mut self, start: f64, context: &mut Context) {
        let mut dropped = false;
        while let Some(item) = self
            .waiting
            .pop_front_if(|item| context.requests.is_hopeless(context.stage, item.request, start))
        {
            context.requests.drop_item(context.stage, item, start);
            dropped = true;
        }
        let replica = &mut self.replicas[0];
        let size = self.waiting.len().min(replica.work.by_size.len());
        if size == 0 || dropped {
            // What is left may not be due yet.
            replica.free_at = start;
            return;
        }
        let (service, extra_watts) = replica.work.by_size[size - 1];
        let factor = lognormal(service.spread, context.random);
        let end = start + service.latency_ms * factor;
        replica.free_at = start + service.busy_ms * factor;
        for item in self.waiting.drain(..size) {
            context.requests.finish_item(context.stage, item, end, replica.work.score);
        }
        context.activity.busy_ms += service.busy_ms * factor;
        context.activity.extra_joules += extra_watts * service.busy_ms * factor / 1000.0;
    }
}

/// A random factor with a mean of 1.
fn lognormal(sigma: f64, random: &mut Random) -> f64 {
    if sigma == 0.0 {
        return 1.0;
    }
    let normal: f64 = random.sample(StandardNormal);
    (sigma * (normal - sigma / 2.0)).exp()
}
