//! One stage's replicas and queues.

use std::sync::Arc;

use rand::RngExt;

use super::Random;
use super::engines::EnginePool;
use super::queue::{Activity, Context, Queue, Replica, Work};
use super::requests::{Item, Requests};
use crate::pipeline::{Allocation, Config, Stage};

#[derive(Debug)]
pub struct Station {
    stage: usize,
    shared: bool,
    batch_wait_ms: f64,
    /// Never empty.
    pools: Vec<Pool>,
    /// For a language model, the replicas of each pool. Its queues are then unused.
    engines: Vec<EnginePool>,
    /// Queues of removed replicas, which finish what they hold.
    draining: Vec<Queue>,
    pub activity: Activity,
}

/// Replicas that take one share of the stage's items.
#[derive(Debug)]
struct Pool {
    share: f64,
    /// The queues that take new items: one for each replica, or one for all when shared.
    open: Vec<Queue>,
    /// Items that came while no replica was ready.
    stranded: Queue,
}

impl Pool {
    fn new(share: f64) -> Self {
        Self { share, open: Vec::new(), stranded: Queue::default() }
    }

    fn any_queue(&mut self, random: &mut Random) -> &mut Queue {
        match self.open.len() {
            0 => &mut self.stranded,
            1 => &mut self.open[0],
            queues => &mut self.open[random.random_range(0..queues as u32) as usize],
        }
    }
}

/// Draws a pool by the shares. With only one, no random number is spent.
fn any_pool(pools: &[Pool], random: &mut Random) -> usize {
    let mut index = 0;
    if pools.len() > 1 {
        let mut draw: f64 = random.random();
        while index + 1 < pools.len() && draw >= pools[index].share {
            draw -= pools[index].share;
            index += 1;
        }
    }
    index
}

impl Station {
    /// It has one pool, with no replicas yet.
    pub(super) fn new(index: usize, stage: &Stage, shared: bool) -> Self {
        Self {
            stage: index,
            shared,
            batch_wait_ms: stage.spec.batch_wait_ms,
            pools: vec![Pool::new(1.0)],
            engines: Vec::from_iter(EnginePool::new(&stage.menu[0])),
            draining: Vec::new(),
            activity: Activity::default(),
        }
    }

    /// Gives a new station the allocation's pools, ready at once.
    pub(super) fn start(&mut self, allocation: &Allocation) {
        self.pools = allocation.pools().map(|pool| Pool::new(pool.share)).collect();
        self.engines =
            allocation.pools().filter_map(|pool| EnginePool::new(&pool.config)).collect();
        let mut ids = 0..;
        for (index, pool) in allocation.pools().enumerate() {
            let replicas = pool.replicas.max(u32::from(!self.engines.is_empty()));
            self.add_replicas(index, ids.by_ref().take(replicas as usize), &pool.config, 0.0);
        }
    }

    /// Adds pools, with no share, until there are `count`.
    pub fn open_pools(&mut self, count: usize, config: &Config) {
        while self.pools.len() < count {
            self.pools.push(Pool::new(0.0));
            self.engines.extend(EnginePool::new(config));
        }
    }

    /// Pools with their shares, which must add up to 1. The others get none.
    pub fn set_shares(&mut self, shares: &[(usize, f64)]) {
        self.pools.iter_mut().for_each(|pool| pool.share = 0.0);
        shares.iter().for_each(|&(pool, share)| self.pools[pool].share = share);
    }

    pub fn add_replicas(
        &mut self,
        pool: usize,
        ids: impl Iterator<Item = u64>,
        config: &Config,
        now: f64,
    ) {
        match self.engines.get_mut(pool) {
            Some(engines) => ids.for_each(|id| engines.add(id, config, now)),
            None => {
                let work = Work::new(config);
                ids.for_each(|id| self.add_replica(pool, id, Arc::clone(&work), now));
            }
        }
    }

    fn add_replica(&mut self, pool: usize, id: u64, work: Arc<Work>, now: f64) {
        let Pool { open, stranded, .. } = &mut self.pools[pool];
        if !self.shared || open.is_empty() {
            open.push(std::mem::take(stranded));
        }
        if let Some(queue) = open.last_mut() {
            queue.add_replica(Replica { id, work, free_at: now });
        }
    }

    pub fn remove_replica(&mut self, id: u64) {
        self.engines.iter_mut().for_each(|engines| engines.remove(id));
        let holds_it = |queue: &Queue| queue.replicas.iter().any(|replica| replica.id == id);
        for Pool { open, .. } in &mut self.pools {
            let Some(index) = open.iter().rposition(holds_it) else { continue };
            if open[index].replicas.len() == 1 {
                self.draining.push(open.remove(index));
            } else {
                open[index].replicas.retain(|replica| replica.id != id);
            }
        }
    }

    /// The replicas with these ids, which are in order, run `config` from their next batch on, and
    /// keep their queues. An engine first finishes what it holds, beside its new work.
    pub fn switch(&mut self, ids: &[u64], config: &Config, now: f64) {
        if let Some(engines) = self.engines.first_mut() {
            for &id in ids {
                engines.remove(id);
                engines.add(id, config, now);
            }
            return;
        }
        let work = &Work::new(config);
        let queues = self.pools.iter_mut().flat_map(|pool| &mut pool.open);
        let replicas = queues.flat_map(|queue| &mut queue.replicas);
        for replica in replicas.filter(|replica| ids.binary_search(&replica.id).is_ok()) {
            replica.work = Arc::clone(work);
            replica.free_at = replica.free_at.max(now);
        }
    }

    pub fn backlog(&self) -> usize {
        let queues = self.pools.iter().flat_map(|pool| pool.open.iter().chain([&pool.stranded]));
        let queued: usize = queues.chain(&self.draining).map(|queue| queue.waiting.len()).sum();
        queued + self.engines.iter().map(EnginePool::backlog).sum::<usize>()
    }

    /// Takes in the items that arrive before `until`, and starts the batches due before it.
    pub(super) fn advance(&mut self, until: f64, requests: &mut Requests, random: &mut Random) {
        let mut inbox = std::mem::take(&mut requests.inboxes[self.stage]);
        inbox.sort_by(|a, b| a.at.total_cmp(&b.at));
        let arrived = inbox.partition_point(|item| item.at < until);
        match self.engines.is_empty() {
            true => self.run_batches(&inbox[..arrived], until, requests, random),
            false => self.run_engines(&inbox[..arrived], until, requests, random),
        }
        inbox.drain(..arrived);
        requests.inboxes[self.stage] = inbox;
    }

    fn run_engines(
        &mut self,
        items: &[Item],
        until: f64,
        requests: &mut Requests,
        random: &mut Random,
    ) {
        for group in items.chunk_by(|a, b| a.request == b.request) {
            for (position, &item) in group.iter().enumerate() {
                if requests.is_hopeless(self.stage, item.request, item.at) {
                    requests.drop_item(self.stage, item, item.at);
                    continue;
                }
                let pool = &mut self.engines[any_pool(&self.pools, random)];
                let drawn = || pool.lengths((requests.identity(self.stage, item), position));
                let tokens = requests.own_lengths(self.stage, item).unwrap_or_else(drawn);
                pool.submit(item, tokens, self.shared, random);
            }
        }
        self.activity = Activity::default();
        for pool in &mut self.engines {
            pool.advance(self.stage, until, requests, &mut self.activity);
        }
    }

    fn run_batches(
        &mut self,
        items: &[Item],
        until: f64,
        requests: &mut Requests,
        random: &mut Random,
    ) {
        let (stage, batch_wait_ms) = (self.stage, self.batch_wait_ms);
        let mut context =
            Context { stage, batch_wait_ms, requests, random, activity: &mut self.activity };
        for &item in items {
            let pool = any_pool(&self.pools, context.random);
            let queue = self.pools[pool].any_queue(context.random);
            queue.serve_until(item.at, &mut context);
            queue.waiting.push_back(item);
        }
        let open = self.pools.iter_mut().flat_map(|pool| &mut pool.open);
        for queue in open.chain(&mut self.draining) {
            queue.serve_until(until, &mut context);
        }
        self.draining.retain(|queue| !queue.waiting.is_empty());
        for Pool { stranded, .. } in &mut self.pools {
            while let Some(item) = stranded
                .waiting
                .pop_front_if(|item| requests.is_hopeless(stage, item.request, until))
            {
                requests.drop_item(stage, item, until);
            }
        }
    }
}
