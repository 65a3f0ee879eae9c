//! What has happened in a replay so far, second by second, as a monitor would see it.

use crate::engine::Tokens;
use crate::pipeline::{Metric, Slo};
use crate::simulator::Outcome;

/// Running totals.
#[derive(Debug, Clone, Copy, Default)]
pub struct Totals {
    pub ended: u64,
    /// Those of them over each limit, in the order of `Metric::ALL`.
    pub late: [u64; 3],
    /// The arrivals that have lengths of their own, and their prompt and output tokens.
    measured: u64,
    tokens: [u64; 2],
}

impl Totals {
    /// Returns whether the request kept to every limit.
    pub fn count(&mut self, outcome: &Outcome, slo: Slo) -> bool {
        let times_ms = [outcome.latency_ms, outcome.ttft_ms, f64::from(outcome.tpot_ms)];
        let mut is_in_time = true;
        for (metric, limit_ms) in slo.limits() {
            let is_late =
                outcome.latency_ms.is_infinite() || times_ms[metric as usize] > limit_ms + 1e-6;
            self.late[metric as usize] += u64::from(is_late);
            is_in_time &= !is_late;
        }
        self.ended += 1;
        is_in_time
    }

    pub fn count_lengths(&mut self, lengths: Tokens) {
        self.measured += 1;
        self.tokens[0] += u64::from(lengths.prompt);
        self.tokens[1] += u64::from(lengths.output);
    }

    pub fn late_share(&self, metric: Metric) -> f64 {
        self.late[metric as usize] as f64 / self.ended.max(1) as f64
    }
}

pub struct Record {
    first_s: usize,
    /// At the start of each second.
    totals: Vec<Totals>,
}

impl Record {
    pub fn new(first_s: usize) -> Self {
        Self { first_s, totals: vec![Totals::default()] }
    }

    pub fn end_second(&mut self, totals: Totals) {
        self.totals.push(totals);
    }

    fn window(&self, end_s: usize, window_s: usize) -> [Totals; 2] {
        [end_s.saturating_sub(window_s), end_s]
            .map(|at| self.totals[at.saturating_sub(self.first_s)])
    }

    /// That of the limit which most requests were over. None if no request ended.
    pub fn missed_share(&self, end_s: usize, window_s: usize) -> Option<f64> {
        let [before, after] = self.window(end_s, window_s);
        let late = (0..3).map(|metric| after.late[metric] - before.late[metric]).max()?;
        (after.ended > before.ended).then(|| late as f64 / (after.ended - before.ended) as f64)
    }

    /// Of prompts and of outputs.
    pub fn mean_lengths(&self, end_s: usize, window_s: usize) -> Option<[f64; 2]> {
        let [before, after] = self.window(end_s, window_s);
        let requests = (after.measured - before.measured) as f64;
        (requests > 0.0).then(|| {
            [0, 1].map(|part| (after.tokens[part] - before.tokens[part]) as f64 / requests)
        })
    }
}
