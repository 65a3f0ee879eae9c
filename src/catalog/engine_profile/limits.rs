//! The engine's limits: as the benchmarks state them, as they show them, or by default.

use serde::Serialize;
use utoipa::ToSchema;

use super::descent::Scored;
use super::rehearsal::{decoding_sequences, typical};
use super::trial::{Hypothesis, Trial, is_overloaded};
use crate::base::bounds::MAX_BATCH;
use crate::catalog::Benchmark;
use crate::engine::EngineLimits;

/// vLLM's defaults on a GPU under 70 GiB, and then the token budgets that are in use.
const DEFAULT_SEQUENCES: u32 = 256;
const DEFAULT_BATCH_TOKENS: u32 = 2048;
const BATCH_TOKENS: [u32; 4] = [512, 2048, 8192, 16_384];
/// A full cache holds more than Little's law gives, by the ramps of a run and by what is too small
/// to use.
const KV_FACTORS: [f64; 7] = [0.94, 1.0, 1.06, 1.12, 1.2, 1.35, 1.5];
/// Another limit is believed if it lowers the loss to this share, and by this much.
const CLEARLY_BETTER: f64 = 0.95;
const LEAST_GAIN: f64 = 2.0;
/// A limit that raises the loss more than this, before the coefficients follow, is not pursued.
const WORTH_REFITTING: f64 = 1.3;

/// `stated` by the benchmarks, `inferred` from their results, or `assumed` to be vLLM's default.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = LimitOrigin)]
pub enum Origin {
    Stated,
    Inferred,
    Assumed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[schema(as = LimitOrigins)]
pub struct Origins {
    pub max_sequences: Origin,
    pub max_batch_tokens: Origin,
    pub kv_tokens: Origin,
}

impl Origins {
    pub(super) const ASSUMED: Self = Self {
        max_sequences: Origin::Assumed,
        max_batch_tokens: Origin::Assumed,
        kv_tokens: Origin::Assumed,
    };
}

/// The value that most runs state, or of those the largest.
fn usual(runs: &[&Benchmark], limit: impl Fn(&Benchmark) -> Option<u32>) -> Option<u32> {
    let mut values = Vec::from_iter(runs.iter().filter_map(|run| limit(run)));
    values.sort_unstable();
    values.chunk_by(|a, b| a == b).max_by_key(|same| same.len()).map(|same| same[0])
}

fn stated(runs: &[&Benchmark]) -> [Option<u32>; 3] {
    [
        usual(runs, |run| run.max_sequences),
        usual(runs, |run| run.max_batch_tokens),
        usual(runs, |run| run.kv_tokens),
    ]
}

/// The least power of two that lets every run have the sequences that it shows.
fn sequences_seen(runs: &[&Benchmark]) -> u32 {
    let most = runs.iter().filter_map(|run| decoding_sequences(run)).fold(1.0, f64::max);
    // Little's law overshoots a little where it has only medians.
    ((0.95 * most).ceil() as u32).min(MAX_BATCH).next_power_of_two()
}

pub fn before_fitting(runs: &[&Benchmark]) -> EngineLimits {
    let [sequences, batch_tokens, kv_tokens] = stated(runs);
    let max_sequences = sequences.unwrap_or(DEFAULT_SEQUENCES.max(sequences_seen(runs)));
    let max_batch_tokens = batch_tokens.unwrap_or(DEFAULT_BATCH_TOKENS.max(max_sequences));
    EngineLimits { max_sequences, max_batch_tokens, kv_tokens }
}

pub fn origins(runs: &[&Benchmark], limits: EngineLimits) -> Origins {
    let [sequences, batch_tokens, kv_tokens] = stated(runs);
    let origin = |stated: Option<u32>, is_default: bool| match stated {
        Some(_) => Origin::Stated,
        None if is_default => Origin::Assumed,
        None => Origin::Inferred,
    };
    Origins {
        max_sequences: origin(sequences, limits.max_sequences == DEFAULT_SEQUENCES),
        max_batch_tokens: origin(batch_tokens, limits.max_batch_tokens == DEFAULT_BATCH_TOKENS),
        kv_tokens: origin(kv_tokens, limits.kv_tokens.is_none()),
    }
}

/// Whether requests waited for room: far longer for a first token than in any other run.
fn has_a_queue(runs: &[&Benchmark]) -> bool {
    let ttfts = || runs.iter().filter_map(|run| typical(run.times()[0]));
    let least_ms = ttfts().fold(f64::INFINITY, f64::min);
    runs.iter().any(|run| is_overloaded(run)) || ttfts().any(|ttft_ms| ttft_ms > 10.0 * least_ms)
}

/// Tries other values for what the benchmarks do not state, one thing at a time. Each guess gets
/// so many `rounds` for the coefficients to follow it.
pub fn infer(mut best: Scored, runs: &[&Benchmark], trials: &[Trial], rounds: usize) -> Scored {
    // Both limits on room may bind, each in other runs.
    for guesses in [other_room, other_clients, other_budgets, other_room] {
        let scored = guesses(best.hypothesis, runs).into_iter().map(|one| Scored::new(one, trials));
        let rival = scored.reduce(Scored::or_better).filter(|rival| {
            rival.residuals != best.residuals && rival.loss < WORTH_REFITTING * best.loss
        });
        let most_loss = (CLEARLY_BETTER * best.loss).min(best.loss - LEAST_GAIN);
        let refitted = rival.map(|rival| rival.descend(trials, rounds));
        best = refitted.filter(|rival| rival.loss < most_loss).unwrap_or(best);
    }
    best
}

fn other_clients(from: Hypothesis, runs: &[&Benchmark]) -> Vec<Hypothesis> {
    let other = Hypothesis { clients_in_process: !from.clients_in_process, ..from };
    Vec::from_iter(runs.iter().any(|run| run.concurrency > Some(1)).then_some(other))
}

fn other_budgets(from: Hypothesis, runs: &[&Benchmark]) -> Vec<Hypothesis> {
    if stated(runs)[1].is_some() {
        return Vec::new();
    }
    let budgets = BATCH_TOKENS.into_iter().filter(|&budget| budget > from.limits.max_sequences);
    from.with_each(budgets.map(|max_batch_tokens| EngineLimits { max_batch_tokens, ..from.limits }))
}

/// Another limit on sequences, or on the KV cache.
fn other_room(from: Hypothesis, runs: &[&Benchmark]) -> Vec<Hypothesis> {
    let [sequences, _, kv_tokens] = stated(runs);
    let mut others = Vec::new();
    if sequences.is_none() && has_a_queue(runs) {
        others.push(EngineLimits { max_sequences: sequences_seen(runs), ..from.limits });
    }
    if kv_tokens.is_none() && has_a_queue(runs) {
        let sizes = KV_FACTORS.map(|factor| Some((factor * kv_tokens_seen(runs)) as u32));
        others.extend(sizes.map(|kv_tokens| EngineLimits { kv_tokens, ..from.limits }));
    }
    from.with_each(others)
}

impl Hypothesis {
    fn with_each(self, limits: impl IntoIterator<Item = EngineLimits>) -> Vec<Self> {
        let others = limits.into_iter().filter(|limits| *limits != self.limits);
        others.map(|limits| Self { limits, ..self }).collect()
    }
}

fn kv_tokens_seen(runs: &[&Benchmark]) -> f64 {
    let held = |run: &&Benchmark| {
        let [prompt, output] = run.mean_lengths();
        Some((decoding_sequences(run)? * (prompt + output / 2.0)).max(prompt + output))
    };
    runs.iter().filter_map(held).fold(1.0, f64::max)
}
