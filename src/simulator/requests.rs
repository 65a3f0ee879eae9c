//! The requests in flight, and their way through the graph.

use rand::RngExt;

use super::Random;
use crate::engine::{Role, Served, Tokens};
use crate::pipeline::{Node, Pipeline, Route, Stage};

/// A request's work for one stage, and when it got there.
#[derive(Debug, Clone, Copy)]
pub struct Item {
    pub at: f64,
    pub request: u32,
}

/// A request that has left the pipeline.
#[derive(Debug, Clone, Copy)]
pub struct Outcome {
    pub born: f64,
    /// Infinite if it was dropped.
    pub latency_ms: f64,
    /// Zero unless it reached a language model that no other follows.
    pub ttft_ms: f64,
    /// The worst of its language models.
    pub tpot_ms: f32,
    /// The sum of the accuracy scores of the stages that served it.
    pub score: f64,
}

#[derive(Debug, Clone, Copy, Default)]
struct Request {
    born: f64,
    ended: f64,
    ttft_ms: f64,
    tpot_ms: f32,
    score: f64,
    items_left: u32,
    lengths: Option<Tokens>,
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
    /// The worst of its items, at a language model.
    ttft_ms: f32,
    tpot_ms: f32,
}

#[derive(Debug)]
pub struct Requests {
    nodes: Vec<Node>,
    /// For each stage: whether the pipeline's first token is its own, and whether it is the decode
    /// pool of the stage before.
    gives_first_token: Vec<bool>,
    decodes: Vec<bool>,
    /// Whether it is the last language model, which takes a request's own lengths.
    is_last_model: Vec<bool>,
    drop_after_ms: Vec<f64>,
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
    /// At a language model.
    pub ttfts_ms: Vec<f32>,
    pub tpots_ms: Vec<f32>,
    /// At a decode pool, what each of the requests had spent in its prefill pool.
    pub prefills_ms: Vec<f32>,
}

impl Requests {
    pub fn new(pipeline: &Pipeline, drop_after_slos: f64) -> Self {
        let Pipeline { graph, routes, stages, .. } = pipeline;
        let is_first = |stage| routes.iter().any(|route| route.ends_at_first_token_of(stage));
        let drop_after_ms = |stage: usize| {
            let is_on_it = |route: &&Route| route.stages.contains(&stage);
            let limits_ms =
                routes.iter().filter(is_on_it).filter_map(|route| pipeline.slo.of(route.metric));
            drop_after_slos * limits_ms.fold(f64::INFINITY, f64::min)
        };
        let last_model = pipeline.last_language_model().map(Stage::name);
        Self {
            is_last_model: stages.iter().map(|stage| Some(stage.name()) == last_model).collect(),
            gives_first_token: (0..stages.len()).map(is_first).collect(),
            decodes: stages.iter().map(|stage| stage.role == Some(Role::Decode)).collect(),
            nodes: graph.nodes.clone(),
            drop_after_ms: (0..stages.len()).map(drop_after_ms).collect(),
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

    pub fn admit(&mut self, born: f64, lengths: Option<Tokens>, random: &mut Random) {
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
        self.in_flight[request as usize] =
            Request { born, ended: born, items_left, lengths, ..Request::default() };
        if items_left == 0 {
            self.leave(request);
        }
    }

    pub fn is_hopeless(&self, stage: usize, request: u32, now: f64) -> bool {
        let Request { born, ended, .. } = self.in_flight[request as usize];
        now - born > self.drop_after_ms[stage] || ended == f64::INFINITY
    }

    pub fn own_lengths(&self, stage: usize, item: Item) -> Option<Tokens> {
        self.in_flight[item.request as usize].lengths.filter(|_| self.is_last_model[stage])
    }

    /// Its request is just as hopeless at the later stages, which therefore drop it too.
    pub fn drop_item(&mut self, stage: usize, item: Item, now: f64) {
        self.in_flight[item.request as usize].ended = f64::INFINITY;
        self.finish_item(stage, item, now, 0.0);
    }

    /// Tells a request from others, and is the same in both the pools of a disaggregated stage.
    pub fn identity(&self, stage: usize, item: Item) -> (u64, usize) {
        let born = self.in_flight[item.request as usize].born;
        (born.to_bits(), stage - usize::from(self.decodes[stage]))
    }

    /// Finishes an item of a language model.
    pub fn finish_tokens(&mut self, stage: usize, served: &Served, score: f64) {
        let request = &mut self.in_flight[served.id as usize];
        if self.gives_first_token[stage] {
            request.ttft_ms = request.ttft_ms.max(served.first_token - request.born);
        }
        let visits = &mut self.visits[served.id as usize * self.nodes.len()..];
        let prefill_ms = self.decodes[stage].then(|| visits[stage - 1].ttft_ms);
        let visit = &mut visits[stage];
        visit.ttft_ms = visit.ttft_ms.max(served.ttft_ms() as f32);
        visit.tpot_ms = visit.tpot_ms.max(served.tpot_ms().unwrap_or(0.0) as f32);
        request.tpot_ms = request.tpot_ms.max(visit.tpot_ms);
        if let Some(times) = self.stage_times.get_mut(stage)
            && visit.done + 1 == visit.items
            && request.born >= times.from
        {
            times.ttfts_ms.push(visit.ttft_ms);
            times.tpots_ms.extend((visit.tpot_ms > 0.0).then_some(visit.tpot_ms));
            times.prefills_ms.extend(prefill_ms);
        }
        self.finish_item(
            stage,
            Item { at: served.arrived, request: served.id },
            served.done,
            score,
        );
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
        let Request { born, ended, ttft_ms, tpot_ms, score, .. } = self.in_flight[request as usize];
        self.outcomes.push(Outcome { born, latency_ms: ended - born, ttft_ms, tpot_ms, score });
        self.free_slots.push(request);
    }
}

fn send(inbox: &mut Vec<Item>, item: Item, copies: u32) {
    for _ in 0..copies {
        inbox.push(item);
    }
}
