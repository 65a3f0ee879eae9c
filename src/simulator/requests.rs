//! The requests in flight, and their way through the graph.

use rand::RngExt;

use super::Random;
use crate::pipeline::{Graph, Node};

/// A request's work for one stage, and when it got there.
#[derive(Debug, Clone, Copy)]
pub struct Item {
    pub at: f64,
    request: u32,
}

/// A request that has left the pipeline.
#[derive(Debug, Clone, Copy)]
pub struct Outcome {
    pub born: f64,
    /// Infinite if it was dropped.
    pub latency_ms: f64,
    /// The sum of the accuracy scores of the stages that served it.
    pub score: f64,
}

#[derive(Debug, Clone, Copy, Default)]
struct Request {
    born: f64,
    ended: f64,
    score: f64,
    items_left: u32,
}

/// One request at one stage.
#[derive(Debug, Clone, Copy, Default)]
struct Visit {
    items: u32,
    /// Items of the parent stages that it still waits for, and the latest end among the others.
    awaited: u32,
    ready_at: f64,
    /// Its own items that are done, and the latest end among them.
    done: u32,
    ended: f64,
}

#[derive(Debug)]
pub struct Requests {
    nodes: Vec<Node>,
    drop_after_ms: f64,
    in_flight: Vec<Request>,
    /// One for each request and stage.
    visits: Vec<Visit>,
    free_slots: Vec<u32>,
    /// For each stage, the items on their way to it, in no order.
    pub inboxes: Vec<Vec<Item>>,
    pub outcomes: Vec<Outcome>,
    /// Empty unless stages are being timed.
    pub stage_times: Vec<StageTimes>,
}

/// How long requests stayed at one stage, until their last item left it.
#[derive(Debug, Clone, Default)]
pub struct StageTimes {
    /// Requests born before this are not counted.
    pub from: f64,
    pub latencies_ms: Vec<f32>,
}

impl Requests {
    pub fn new(graph: &Graph, drop_after_ms: f64) -> Self {
        Self {
            nodes: graph.nodes.clone(),
            drop_after_ms,
            in_flight: Vec::new(),
            visits: Vec::new(),
            free_slots: Vec::new(),
            inboxes: vec![Vec::new(); graph.nodes.len()],
            outcomes: Vec::new(),
            stage_times: Vec::new(),
        }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len() - self.free_slots.len()
    }

    /// The most memory that one request takes. Its items are in an inbox and then in a queue.
    pub fn bytes_each(&self) -> usize {
        let items: f64 = self.nodes.iter().map(|node| node.items_per_request).sum();
        size_of::<(Request, Outcome)>()
            + self.nodes.len() * size_of::<Visit>()
            + 2 * items.ceil() as usize * size_of::<Item>()
    }

    pub fn admit(&mut self, born: f64, random: &mut Random) {
        let stages = self.nodes.len();
        let request = self.free_slots.pop().unwrap_or_else(|| {
            self.in_flight.push(Request::default());
            self.visits.resize(self.visits.len() + stages, Visit::default());
            self.in_flight.len() as u32 - 1
        });
        let visits = &mut self.visits[request as usize * stages..][..stages];
        visits.fill(Visit::default());
        let draw: f64 = random.random();
        let mut items_left = 0;
        for (stage, node) in self.nodes.iter().enumerate() {
            if !node.requests.contains(draw) {
                continue;
            }
            // A fanout of 2.25 is two items, and a third for a quarter of the requests.
            let items =
                if node.group > 1.0 { (node.group + random.random::<f64>()) as u32 } else { 1 };
            visits[stage].items = items;
            items_left += items;
            for &child in &node.children {
                visits[child].awaited += items;
            }
            if node.parents.is_empty() {
                send(&mut self.inboxes[stage], Item { at: born, request }, items);
            }
        }
        self.in_flight[request as usize] = Request { born, ended: born, score: 0.0, items_left };
        if items_left == 0 {
            self.leave(request);
        }
    }

    pub fn is_hopeless(&self, item: &Item, now: f64) -> bool {
        now - self.in_flight[item.request as usize].born > self.drop_after_ms
    }

    /// Its request is just as hopeless at the later stages, which therefore drop it too.
    pub fn drop_item(&mut self, stage: usize, item: Item, now: f64) {
        self.in_flight[item.request as usize].ended = f64::INFINITY;
        self.finish_item(stage, item, now, 0.0);
    }

    pub fn finish_item(&mut self, stage: usize, item: Item, end: f64, score: f64) {
        let stages = self.nodes.len();
        let visits = &mut self.visits[item.request as usize * stages..][..stages];
        for &child in &self.nodes[stage].children {
            let visit = &mut visits[child];
            visit.awaited -= 1;
            visit.ready_at = visit.ready_at.max(end);
            if visit.awaited == 0 {
                send(&mut self.inboxes[child], Item { at: visit.ready_at, ..item }, visit.items);
            }
        }
        let request = &mut self.in_flight[item.request as usize];
        if let Some(times) = self.stage_times.get_mut(stage) {
            let visit = &mut visits[stage];
            (visit.done, visit.ended) = (visit.done + 1, visit.ended.max(end));
            if visit.done == visit.items && request.born >= times.from {
                times.latencies_ms.push((visit.ended - item.at) as f32);
            }
        }
        request.ended = request.ended.max(end);
        request.score += score / f64::from(visits[stage].items);
        request.items_left -= 1;
        if request.items_left == 0 {
            self.leave(item.request);
        }
    }

    fn leave(&mut self, request: u32) {
        let Request { born, ended, score, .. } = self.in_flight[request as usize];
        self.outcomes.push(Outcome { born, latency_ms: ended - born, score });
        self.free_slots.push(request);
    }
}

fn send(inbox: &mut Vec<Item>, item: Item, copies: u32) {
    for _ in 0..copies {
        inbox.push(item);
    }
}
