//! vLLM's scheduling policy.
//!
//! Each step has one budget of tokens. Every decoding sequence takes one, and prompts take the
//! rest, in order, as far as the sequence limit and the KV cache admit them. When the cache runs
//! out, the newest sequence is preempted, and later recomputed.
//!
//! Steps that only decode differ in nothing but their growing context, so a whole stretch of them
//! is summed at once. The work is then a few events for each request, however long its output.

use std::collections::VecDeque;

use super::decoding::Decoding;
use super::sequence::Sequence;
use super::setup::attention_pairs;
use super::{Served, Setup, Tokens, Usage};

/// Bounds the work for one prompt, whatever the budget. Real prompts have far fewer chunks.
const MOST_CHUNKS: u32 = 256;

#[derive(Debug, Clone)]
pub struct Engine {
    setup: Setup,
    kv_tokens: u64,
    /// When the next step can start.
    now: f64,
    waiting: VecDeque<Sequence>,
    /// The prompt that the last step's budget cut short.
    prefilling: Option<Sequence>,
    /// The prompts that the present step completes.
    prefilled: VecDeque<Sequence>,
    decoding: Decoding,
    /// The tokens in the contexts of those that decode.
    context: u64,
    pub usage: Usage,
    /// Requests whose last step has started, for the caller to take.
    pub served: Vec<Served>,
}

/// Runs the engines up to `now`, and picks the one that holds the fewest requests. Of equals, it
/// takes the one that has waited longest for work.
pub fn least_loaded(engines: &mut [Engine], now: f64) -> Option<&mut Engine> {
    engines.iter_mut().for_each(|engine| engine.advance(now));
    engines
        .iter_mut()
        .min_by(|a, b| a.in_flight().cmp(&b.in_flight()).then(a.now.total_cmp(&b.now)))
}

impl Engine {
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            kv_tokens: setup.limits.kv_tokens.map_or(u64::MAX, u64::from),
            now: 0.0,
            waiting: VecDeque::new(),
            prefilling: None,
            prefilled: VecDeque::new(),
            decoding: Decoding::default(),
            context: 0,
            usage: Usage::default(),
            served: Vec::new(),
        }
    }

    /// When the step that started last ends.
    pub fn free_at(&self) -> f64 {
        self.now
    }

    pub fn in_flight(&self) -> usize {
        self.waiting.len() + self.running()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Takes out the first request that has not begun, if it is `hopeless`. Returns its id.
    pub fn drop_first_if(&mut self, hopeless: impl Fn(u32) -> bool) -> Option<u32> {
        let first = self.waiting.iter().position(|sequence| sequence.generated == 0)?;
        let first = Some(first).filter(|&first| hopeless(self.waiting[first].id))?;
        self.waiting.remove(first).map(|sequence| sequence.id)
    }

    /// Adds a request. Requests must come in the order of their arrival.
    pub fn submit(&mut self, id: u32, arrived: f64, tokens: Tokens) {
        self.advance(arrived);
        if self.now < arrived && !self.decoding.is_empty() {
            self.decode(self.steps_starting_before(arrived).min(self.stretch()));
        }
        self.now = self.now.max(arrived);
        self.waiting.push_back(Sequence {
            id,
            tokens: self.setup.share_of(tokens),
            computed: self.setup.cached_tokens(tokens.prompt),
            generated: 0,
            outside_ms: 0.0,
            arrived,
            first_token: 0.0,
        });
    }

    /// Serves every request whose last step starts before `until`.
    pub fn advance(&mut self, until: f64) {
        while self.run_next(until) {}
    }

    /// Runs one step, or one stretch of steps that only decode, if it all starts before `until`.
    pub fn run_next(&mut self, until: f64) -> bool {
        if self.now >= until {
            return false;
        }
        if self.prefilling.is_some() || self.cache_runs_out() || self.next_fits(0, 0) {
            self.step();
            return true;
        }
        let steps = self.stretch();
        let is_due = steps > 0 && self.now + self.stretch_ms(steps - 1) < until;
        if is_due {
            self.decode(steps);
        }
        is_due
    }

    fn running(&self) -> usize {
        self.decoding.len() + usize::from(self.prefilling.is_some())
    }

    /// The tokens in the cache once each decoding sequence has added one.
    fn kv_needed(&self) -> u64 {
        let prompt = self.prefilling.map_or(0, |sequence| sequence.context());
        self.context + self.decoding.len() as u64 + u64::from(prompt)
    }

    /// A request that is too long for the cache runs alone, so that every request ends.
    fn cache_runs_out(&self) -> bool {
        self.kv_needed() > self.kv_tokens && self.running() > 1
    }

    /// Whether the first waiting request can join, after `sequences` with `tokens` have.
    fn next_fits(&self, sequences: usize, tokens: u64) -> bool {
        let Some(next) = self.waiting.front() else { return false };
        let (running, limits) = (self.running() + sequences, self.setup.limits);
        let has_room = self.kv_needed() + tokens + u64::from(next.context()) <= self.kv_tokens;
        running == 0
            || (has_room && running < limits.max_sequences.min(limits.max_batch_tokens) as usize)
    }

    fn step(&mut self) {
        let admits = !self.cache_runs_out();
        while self.cache_runs_out() {
            self.preempt_newest();
        }
        let decoding = self.decoding.len() as u32;
        let budget = self.setup.limits.max_batch_tokens;
        let (mut tokens, mut pairs, mut new_context) = (decoding, 0.0, 0);
        while tokens < budget || self.prefilling.is_some() {
            let mut next = self.prefilling.take();
            let is_under_way = next.is_some();
            if !is_under_way && admits && self.next_fits(self.prefilled.len(), new_context) {
                next = self.waiting.pop_front();
            }
            let Some(mut sequence) = next else { break };
            let least = if is_under_way { sequence.context().div_ceil(MOST_CHUNKS) } else { 1 };
            let room = budget.saturating_sub(tokens).max(least);
            let chunk = room.min(sequence.context() - sequence.computed);
            tokens += chunk;
            pairs += attention_pairs(sequence.computed, chunk);
            sequence.computed += chunk;
            if sequence.computed < sequence.context() {
                self.prefilling = Some(sequence);
                break;
            }
            new_context += u64::from(sequence.context());
            self.prefilled.push_back(sequence);
        }
        let running = self.running() + self.prefilled.len();
        let times = &self.setup.times;
        // A cached prompt's one token runs like a decoding one.
        let has_a_prompt = tokens as usize > running;
        let prompt_ms = if has_a_prompt { times.prompt_ms(f64::from(tokens), pairs) } else { 0.0 };
        let time_ms = times.decode_ms(f64::from(decoding), self.context as f64) + prompt_ms;
        self.usage.prompt_ms += prompt_ms;
        self.usage.record(1, time_ms, running, self.kv_needed() + new_context);
        self.end_steps(1, time_ms);
        while let Some(sequence) = self.prefilled.pop_front() {
            self.start_decoding(sequence, running);
        }
    }

    /// The step that completes a prompt gives its first token.
    fn start_decoding(&mut self, mut sequence: Sequence, running: usize) {
        if sequence.generated == 0 {
            sequence.first_token = self.now;
            sequence.outside_ms = self.setup.outside_ms(sequence.tokens.prompt, running - 1) as f32;
        }
        sequence.generated += 1;
        match sequence.tokens.output - sequence.generated {
            0 => self.served.push(sequence.served_at(self.now)),
            left => {
                self.context += u64::from(sequence.context());
                let last_step = self.usage.steps + u64::from(left);
                self.decoding.push(last_step, sequence);
            }
        }
    }

    fn preempt_newest(&mut self) {
        let Some(sequence) = self.prefilling.take().or_else(|| self.stop_newest()) else { return };
        self.usage.preemptions += 1;
        self.waiting.push_front(Sequence { computed: 0, ..sequence });
    }

    fn stop_newest(&mut self) -> Option<Sequence> {
        let (last_step, mut sequence) = self.decoding.pop_newest()?;
        sequence.generated = sequence.tokens.output - (last_step - self.usage.steps) as u32;
        self.context -= u64::from(sequence.context());
        Some(sequence)
    }

    /// How many steps can run before a sequence ends or the cache runs out.
    fn stretch(&self) -> u64 {
        let Some(last_step) = self.decoding.next_end() else { return 0 };
        let (steps, sequences) = (last_step - self.usage.steps, self.decoding.len() as u64);
        if sequences == 1 || self.context + steps * sequences <= self.kv_tokens {
            return steps;
        }
        (self.kv_tokens - self.context) / sequences
    }

    /// The first step of a stretch, and what each step takes more than the one before.
    fn stretch_terms(&self) -> (f64, f64) {
        let (times, sequences) = (&self.setup.times, self.decoding.len() as f64);
        (times.decode_ms(sequences, self.context as f64), times.context_token_ms * sequences)
    }

    fn stretch_ms(&self, steps: u64) -> f64 {
        let ((first_ms, growth_ms), steps) = (self.stretch_terms(), steps as f64);
        steps * (first_ms + growth_ms * (steps - 1.0) / 2.0)
    }

    /// Solves `stretch_ms` for the steps, in the form that holds for a growth of zero too.
    fn steps_starting_before(&self, moment: f64) -> u64 {
        let ((first_ms, growth_ms), span_ms) = (self.stretch_terms(), moment - self.now);
        let linear = first_ms - growth_ms / 2.0;
        let root = (linear * linear + 2.0 * growth_ms * span_ms).sqrt();
        (2.0 * span_ms / (linear + root)) as u64 + 1
    }

    fn decode(&mut self, steps: u64) {
        let (time_ms, sequences) = (self.stretch_ms(steps), self.decoding.len());
        let mean_context = self.context + (steps + 1) * sequences as u64 / 2;
        self.usage.record(steps, time_ms, sequences, mean_context);
        self.end_steps(steps, time_ms);
    }

    fn end_steps(&mut self, steps: u64, time_ms: f64) {
        self.now += time_ms;
        self.context += steps * self.decoding.len() as u64;
        while let Some(sequence) = self.decoding.pop_ended(self.usage.steps) {
            self.context -= u64::from(sequence.tokens.prompt + sequence.tokens.output);
            self.served.push(sequence.served_at(self.now));
        }
    }
}
