//! A language model's part of a profile.

use serde::Serialize;
use utoipa::ToSchema;

use crate::base::numbers::{brief, tidy};
use crate::catalog::Load;
use crate::catalog::engine_profile::{EngineProfile, Evidence, LeftOutError, Origins, Regime};
use crate::engine::{EngineLimits, StepTimes};

/// The engine that was fitted to a language model's benchmarks.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Engine)]
pub struct EngineView {
    coefficients: StepTimes,
    /// Those that plans assume, and where each comes from.
    limits: EngineLimits,
    limit_origins: Origins,
    left_out_error_pct: LeftOutError,
    covers: Coverage,
    /// True if it rests on the phase timings of whole batches, and not on benchmarks.
    estimated: bool,
    /// In rising order of rate.
    runs: Vec<FittedRun>,
}

/// The most that any benchmark asked of a replica, which no plan exceeds, and the lengths run.
#[derive(Debug, Serialize, ToSchema)]
struct Coverage {
    /// The sequences that ran at once.
    sequences: f64,
    kv_tokens: f64,
    /// The share of the time that went to prompts.
    prompt_share: f64,
    /// The least and the most of the runs' mean lengths.
    prompt_tokens: [f64; 2],
    output_tokens: [f64; 2],
}

/// One benchmark, beside the fit.
#[derive(Debug, Serialize, ToSchema)]
struct FittedRun {
    load: Load,
    concurrency: Option<u32>,
    rate_rps: Option<f64>,
    prompt_tokens: f64,
    output_tokens: f64,
    regime: Regime,
    /// True if its latencies show that its lengths varied more than it states. Its percentiles
    /// then do not count; give it `lengths` or `length_spread`.
    lengths_varied: bool,
    /// How far the fitted engine is above what was measured, in the mean or else the median. Null
    /// for a figure that the run lacks, or that does not count.
    ttft_error_pct: Option<f64>,
    tpot_error_pct: Option<f64>,
    latency_error_pct: Option<f64>,
}

impl From<&EngineProfile> for EngineView {
    fn from(profile: &EngineProfile) -> Self {
        let [prompt_tokens, output_tokens] = profile.length_ranges().map(|range| range.map(brief));
        Self {
            coefficients: profile.times().map(brief),
            limits: profile.limits(),
            limit_origins: profile.origins,
            left_out_error_pct: profile.left_out_error_pct,
            covers: Coverage {
                sequences: brief(profile.covered.sequences),
                kv_tokens: profile.covered.kv_tokens.round(),
                prompt_share: brief(profile.covered.prompt_share),
                prompt_tokens,
                output_tokens,
            },
            estimated: profile.estimated,
            runs: profile.evidence.iter().map(FittedRun::from).collect(),
        }
    }
}

impl From<&Evidence> for FittedRun {
    fn from(evidence: &Evidence) -> Self {
        let run = &evidence.run;
        let [prompt_tokens, output_tokens] = run.mean_lengths().map(tidy);
        let [ttft_error_pct, tpot_error_pct, latency_error_pct] =
            evidence.errors().map(|error| error.map(|error| (1000.0 * error).round() / 10.0));
        Self {
            load: run.load,
            concurrency: run.concurrency,
            rate_rps: run.rate_rps,
            prompt_tokens,
            output_tokens,
            regime: evidence.regime,
            lengths_varied: evidence.lengths_varied,
            ttft_error_pct,
            tpot_error_pct,
            latency_error_pct,
        }
    }
}
