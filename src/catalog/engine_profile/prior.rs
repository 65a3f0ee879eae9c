//! Where the fit starts, and what it assumes where the benchmarks are silent.
//!
//! One sweep at one pair of lengths cannot tell a sequence's cost from its context's. The ratios
//! below then decide. They follow from the shape of an 8B model on a datacentre GPU, and hold
//! within a few times for others, because a step's fixed part is the time to read the weights.

use super::rehearsal::{achieved_rps, decoding_ms, typical};
use super::trial::is_overloaded;
use crate::catalog::Benchmark;
use crate::engine::StepTimes;

/// A token's KV is 131 kB against 16 GB of weights, and is read a little more efficiently.
const CONTEXT_TOKEN_PER_STEP: f64 = 5e-6;
/// Sampling and bookkeeping double a step at about 500 sequences.
const SEQUENCE_PER_STEP: f64 = 0.002;
/// A prompt's attention costs as much as the rest at about 50,000 tokens.
const PAIR_PER_PROMPT_TOKEN: f64 = 4e-5;
/// The share of a step's fixed time in which prompt tokens compute for free.
const FREE_SHARE: f64 = 0.6;
/// Arithmetic takes as long as reading the weights at about 250 tokens.
const PROMPT_TOKEN_PER_STEP: f64 = 0.004;
/// Too small to matter, unless the benchmarks show it.
const OVERHEAD_SEQUENCE_PER_STEP: f64 = 0.001;
/// For benchmarks that give no time at all.
const USUAL_STEP_MS: f64 = 10.0;

/// The natural logarithms of the coefficients, so that all stay positive.
pub type Logs = [f64; 8];

pub fn logs_of(times: &StepTimes) -> Logs {
    times.to_array().map(f64::ln)
}

pub fn times_of(logs: &Logs) -> StepTimes {
    StepTimes::from_array(logs.map(f64::exp))
}

fn usual(step_ms: f64, prompt_token_ms: f64, overhead_ms: f64) -> StepTimes {
    StepTimes {
        step_ms,
        sequence_ms: SEQUENCE_PER_STEP * step_ms,
        context_token_ms: CONTEXT_TOKEN_PER_STEP * step_ms,
        prompt_token_ms,
        free_tokens: FREE_SHARE * step_ms / prompt_token_ms,
        attended_token_ms: PAIR_PER_PROMPT_TOKEN * prompt_token_ms,
        overhead_ms,
        overhead_sequence_ms: OVERHEAD_SEQUENCE_PER_STEP * step_ms,
    }
}

/// How unusual each coefficient is, given the others. A factor of e counts as a figure that is off
/// by its scatter, so a few benchmarks outweigh it.
pub fn residuals(times: &StepTimes) -> impl Iterator<Item = f64> {
    let expected = StepTimes {
        prompt_token_ms: PROMPT_TOKEN_PER_STEP * times.step_ms,
        ..usual(times.step_ms, times.prompt_token_ms, times.step_ms)
    };
    logs_of(times).into_iter().zip(logs_of(&expected)).map(|(own, expected)| own - expected)
}

/// A first guess, from the fastest figures.
pub fn start(runs: &[&Benchmark]) -> StepTimes {
    let least = |figure: &dyn Fn(&Benchmark) -> Option<f64>| {
        let figures = runs.iter().filter_map(|run| figure(run));
        figures.filter(|figure| figure.is_normal()).reduce(f64::min)
    };
    let computed =
        |run: &Benchmark| run.mean_lengths()[0] * (1.0 - run.cached_share.unwrap_or(0.0));
    let ttft_ms = |run: &Benchmark| typical(run.times()[0]);
    let step_ms = least(&|run| Some(decoding_ms(run)? / (run.mean_lengths()[1] - 1.0)))
        .or(least(&ttft_ms))
        .unwrap_or(USUAL_STEP_MS);
    // A slow network looks like slow prompts, but those would not have let the throughput through.
    let by_ttft = least(&|run| Some(0.7 * ttft_ms(run)? / computed(run)));
    let by_throughput = least(&|run| Some(600.0 / (achieved_rps(run)? * computed(run))));
    let prompt_token_ms = by_ttft
        .unwrap_or(PROMPT_TOKEN_PER_STEP * step_ms)
        .min(by_throughput.unwrap_or(f64::INFINITY));
    let unexplained = |run: &Benchmark| {
        // The wait of many clients is for each other.
        let alone_ms =
            ttft_ms(run).filter(|_| run.concurrency <= Some(1) && !is_overloaded(run))?;
        Some((alone_ms - step_ms - prompt_token_ms * computed(run)).max(step_ms / 2.0))
    };
    usual(step_ms, prompt_token_ms, least(&unexplained).unwrap_or(step_ms))
}
