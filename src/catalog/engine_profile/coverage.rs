//! The load that benchmarks vouch for.
//!
//! Past it a fit is too hopeful: real servers run out of cache, of CPU or of power. A load is
//! described in the engine's terms, so that a run at one pair of lengths says something of others.

use crate::base::numbers::{bisect, mean};
use crate::engine::{Setup, Tokens};

/// The sequences of a Poisson load are above their mean by more deviations than this for 2% of the
/// time.
const DEVIATIONS: f64 = 2.0;
/// A cache that fills and preempts peaks this close to its size, and runs of one setting differ by
/// as much.
const ALLOWANCE: f64 = 1.02;

/// What a load asks of one replica.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Footprint {
    /// The sequences that run at once, at their usual peak.
    pub sequences: f64,
    /// The tokens in the KV cache then.
    pub kv_tokens: f64,
    /// The share of the time that goes to prompts.
    pub prompt_share: f64,
}

impl Footprint {
    pub fn max(self, other: Self) -> Self {
        Self {
            sequences: self.sequences.max(other.sequences),
            kv_tokens: self.kv_tokens.max(other.kv_tokens),
            prompt_share: self.prompt_share.max(other.prompt_share),
        }
    }

    pub fn covers(&self, load: &Self) -> bool {
        load.sequences <= ALLOWANCE * self.sequences
            && load.kv_tokens <= ALLOWANCE * self.kv_tokens
            && load.prompt_share <= ALLOWANCE * self.prompt_share
    }
}

/// Requests of some lengths on some engine, by their means. It only compares loads with each other:
/// latencies come from the simulation.
#[derive(Debug, Clone, Copy)]
pub struct MeanRequest {
    setup: Setup,
    output_tokens: f64,
    /// Over all steps, so that long outputs count for more.
    context_tokens: f64,
    prompt_ms: f64,
}

impl MeanRequest {
    pub fn new(setup: Setup, requests: &[Tokens]) -> Self {
        let over_all = |figure: &dyn Fn(Tokens) -> f64| {
            mean(requests.iter().map(|&tokens| figure(setup.share_of(tokens)))).unwrap_or(1.0)
        };
        let output_tokens = over_all(&|tokens| f64::from(tokens.output));
        let token_steps = over_all(&|Tokens { prompt, output }| {
            f64::from(output) * (f64::from(prompt) + f64::from(output) / 2.0)
        });
        // Under load the free tokens are taken, by decoding sequences or by other prompts.
        let prompt_ms = over_all(&|tokens| setup.prompt_ms(tokens.prompt, setup.times.free_tokens));
        Self { setup, output_tokens, context_tokens: token_steps / output_tokens, prompt_ms }
    }

    pub fn prompt_share(&self, rate_rps: f64) -> f64 {
        rate_rps * self.prompt_ms / 1000.0
    }

    /// That of Poisson arrivals. By Little's law n = rate x output x the time per token, and the
    /// time per token is a step of n sequences, stretched by the share that prompts take.
    /// Requests come in clumps of `clump`, and at any rate a whole clump runs at once.
    pub fn footprint(&self, rate_rps: f64, clump: f64) -> Footprint {
        let Setup { times, limits, .. } = self.setup;
        let prompt_share = self.prompt_share(rate_rps);
        let tokens_per_ms = rate_rps * self.output_tokens / 1000.0;
        let each_ms = times.decode_ms(1.0, self.context_tokens) - times.step_ms;
        let spare = (1.0 - prompt_share - tokens_per_ms * each_ms).max(1e-9);
        let mean = tokens_per_ms * times.step_ms / spare;
        let in_cache = limits.kv_tokens.map_or(f64::MAX, f64::from) / self.context_tokens;
        let most = f64::from(limits.max_sequences).min(in_cache);
        let sequences = (mean + DEVIATIONS * (mean * clump).sqrt()).max(clump).min(most);
        Footprint { sequences, kv_tokens: sequences * self.context_tokens, prompt_share }
    }

    /// The highest rate, up to `most_rps`, whose footprint is `covered`.
    pub fn covered_rps(&self, covered: &Footprint, most_rps: f64, clump: f64) -> f64 {
        let is_covered = |rate_rps| covered.covers(&self.footprint(rate_rps, clump));
        if is_covered(most_rps) { most_rps } else { bisect(0.0, most_rps, 1e-4, is_covered) }
    }
}
