//! One stage's replicas and queues.

use std::sync::Arc;

use rand::RngExt;

use super::Random;
use super::queue::{Activity, Context, Queue, Replica, Work};
use super::requests::Requests;

#[derive(Debug)]
pub struct Station {
    stage: usize,
    shared: bool,
    batch_wait_ms: f64,
    /// Those that take new items: one for each replica, or one for all when shared.
    open: Vec<Queue>,
    /// Queues of removed replicas, which finish what they hold.
    draining: Vec<Queue>,
    /// Items that came while no replica was ready.
    stranded: Queue,
    pub activity: Activity,
}

impl Station {
    pub(super) fn new(stage: usize, shared: bool, batch_wait_ms: f64) -> Self {
        Self {
            stage,
            shared,
            batch_wait_ms,
            open: Vec::new(),
            draining: Vec::new(),
            stranded: Queue::default(),
            activity: Activity::default(),
        }
    }

    pub fn add_replica(&mut self, id: u64, work: Arc<Work>, now: f64) {
        if !self.shared || self.open.is_empty() {
            self.open.push(std::mem::take(&mut self.stranded));
        }
        if let Some(queue) = self.open.last_mut() {
            queue.add_replica(Replica { id, work, free_at: now });
        }
    }

    pub fn remove_replica(&mut self, id: u64) {
        let holds_it = |queue: &Queue| queue.replicas.iter().any(|replica| replica.id == id);
        let Some(index) = self.open.iter().rposition(holds_it) else { return };
        if self.open[index].replicas.len() == 1 {
            self.draining.push(self.open.remove(index));
        } else {
            self.open[index].replicas.retain(|replica| replica.id != id);
        }
    }

    /// The chosen replicas run `work` from their next batch on, and keep their queues.
    pub fn switch(&mut self, chosen: impl Fn(u64) -> bool, work: &Arc<Work>, now: f64) {
        let replicas = self.open.iter_mut().flat_map(|queue| &mut queue.replicas);
        for replica in replicas.filter(|replica| chosen(replica.id)) {
            replica.work = Arc::clone(work);
            replica.free_at = replica.free_at.max(now);
        }
    }

    pub fn backlog(&self) -> usize {
        let queues = self.open.iter().chain(&self.draining).chain([&self.stranded]);
        queues.map(|queue| queue.waiting.len()).sum()
    }

    /// Takes in the items that arrive before `until`, and starts the batches due before it.
    pub(super) fn advance(&mut self, until: f64, requests: &mut Requests, random: &mut Random) {
        let mut inbox = std::mem::take(&mut requests.inboxes[self.stage]);
        inbox.sort_by(|a, b| a.at.total_cmp(&b.at));
        let arrived = inbox.partition_point(|item| item.at < until);
        let (stage, batch_wait_ms) = (self.stage, self.batch_wait_ms);
        let mut context =
            Context { stage, batch_wait_ms, requests, random, activity: &mut self.activity };
        for item in inbox.drain(..arrived) {
            let queue = match self.open.len() {
                0 => &mut self.stranded,
                1 => &mut self.open[0],
                queues => &mut self.open[context.random.random_range(0..queues as u32) as usize],
            };
            queue.serve_until(item.at, &mut context);
            queue.waiting.push_back(item);
        }
        for queue in self.open.iter_mut().chain(&mut self.draining) {
            queue.serve_until(until, &mut context);
        }
        self.draining.retain(|queue| !queue.waiting.is_empty());
        while let Some(item) =
            self.stranded.waiting.pop_front_if(|item| requests.is_hopeless(item, until))
        {
            requests.drop_item(stage, item, until);
        }
        requests.inboxes[stage] = inbox;
    }
}
