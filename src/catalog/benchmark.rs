//! One run of a load generator against one replica of a language model.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Run, Setting};
use crate::base::bounds::{
    AMOUNT, LATENCY_MS, MAX_BATCH, MAX_CLIENTS, MAX_TOKENS, check_count, check_moment, check_name,
    check_range,
};
use crate::base::error::{Error, Result};
use crate::engine::Lengths;

/// The fastest servers take three times this for a token, and most a hundred times.
const LEAST_TPOT_MS: f64 = 0.1;

/// `concurrency`: each client sends its next request when the last is answered. `poisson` and
/// `constant`: requests come at `rate_rps`, at random or evenly spaced.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Load {
    #[default]
    Concurrency,
    Poisson,
    Constant,
}

/// One run of a load generator against one replica of a language model. TTFT is the time to the
/// first token. TPOT is a request's mean gap between tokens, not a single gap.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({
    "model": "llama-8b", "hardware": "h100", "load": "concurrency", "concurrency": 16,
    "requests": 128, "prompt_tokens": 1024, "output_tokens": 128, "length_spread": 0.5,
    "ttft_mean_ms": 86, "ttft_p99_ms": 490, "tpot_mean_ms": 10.7, "tpot_p99_ms": 12
}))]
pub struct Benchmark {
    pub model: String,
    pub hardware: String,
    pub load: Load,
    /// The number of clients. With a rate, the most requests that were let in flight.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_rps: Option<f64>,
    /// How many requests the results are over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<u32>,
    /// The mean lengths. Required unless `lengths` is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_tokens: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<f64>,
    /// Lengths are uniform within this share of their mean. 0 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub length_spread: Option<f64>,
    /// Overrides the three fields above.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lengths: Option<Lengths>,
    /// The share of prompt tokens that the prefix cache held. 0 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached_share: Option<f64>,
    /// The engine's limit on sequences that run at once: vLLM's `--max-num-seqs`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_sequences: Option<u32>,
    /// Its limit on tokens in one step: vLLM's `--max-num-batched-tokens`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_batch_tokens: Option<u32>,
    /// The tokens that its KV cache holds: vLLM logs this as "GPU KV cache size".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kv_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttft_mean_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttft_p50_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttft_p90_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttft_p99_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tpot_mean_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tpot_p50_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tpot_p90_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tpot_p99_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_mean_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_p50_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_p90_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_p99_ms: Option<f64>,
    /// Requests completed a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throughput_rps: Option<f64>,
    /// What the replica drew while it ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power_w: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measured_at: Option<DateTime<Utc>>,
    /// True takes back the benchmark that counts for this load, lengths and limits. It needs no
    /// results.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withdrawn: bool,
    /// The file that it was applied from. Ignored when sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub file: Option<Arc<str>>,
    /// The upload that holds it. Ignored when sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upload: Option<i64>,
}

impl Benchmark {
    /// The names of `times`.
    pub const TIME_FIELDS: [[&str; 4]; 3] = [
        ["ttft_mean_ms", "ttft_p50_ms", "ttft_p90_ms", "ttft_p99_ms"],
        ["tpot_mean_ms", "tpot_p50_ms", "tpot_p90_ms", "tpot_p99_ms"],
        ["latency_mean_ms", "latency_p50_ms", "latency_p90_ms", "latency_p99_ms"],
    ];

    /// TTFT, TPOT and latency, each as its mean, p50, p90 and p99.
    pub fn times(&self) -> [[Option<f64>; 4]; 3] {
        [
            [self.ttft_mean_ms, self.ttft_p50_ms, self.ttft_p90_ms, self.ttft_p99_ms],
            [self.tpot_mean_ms, self.tpot_p50_ms, self.tpot_p90_ms, self.tpot_p99_ms],
            [self.latency_mean_ms, self.latency_p50_ms, self.latency_p90_ms, self.latency_p99_ms],
        ]
    }

    pub fn times_mut(&mut self) -> [[&mut Option<f64>; 4]; 3] {
        [
            [
                &mut self.ttft_mean_ms,
                &mut self.ttft_p50_ms,
                &mut self.ttft_p90_ms,
                &mut self.ttft_p99_ms,
            ],
            [
                &mut self.tpot_mean_ms,
                &mut self.tpot_p50_ms,
                &mut self.tpot_p90_ms,
                &mut self.tpot_p99_ms,
            ],
            [
                &mut self.latency_mean_ms,
                &mut self.latency_p50_ms,
                &mut self.latency_p90_ms,
                &mut self.latency_p99_ms,
            ],
        ]
    }

    pub fn lengths(&self) -> Lengths {
        self.lengths.clone().unwrap_or_else(|| {
            let [prompt, output] = self.mean_lengths();
            Lengths::uniform(prompt, output, self.length_spread.unwrap_or(0.0))
        })
    }

    /// Of prompts and of outputs.
    pub fn mean_lengths(&self) -> [f64; 2] {
        match &self.lengths {
            Some(lengths) => [lengths.mean_prompt(), lengths.mean_output()],
            None => [self.prompt_tokens, self.output_tokens].map(|mean| mean.unwrap_or(1.0)),
        }
    }

    /// Whether both ran one load, with the same lengths and limits, so that the newer replaces the
    /// older. A limit that only one of them states makes no difference.
    pub fn has_the_setting_of(&self, other: &Self) -> bool {
        self.setting().distance(&other.setting()).is_some()
    }

    pub fn validate(&self) -> Result<()> {
        self.validate_setting()?;
        check_range("throughput_rps", self.throughput_rps, 1e-6..=1e6)?;
        check_range("power_w", self.power_w, AMOUNT)?;
        check_moment("measured_at", self.measured_at)?;
        for (fields, times) in Self::TIME_FIELDS.into_iter().zip(self.times()) {
            let mut lower: Option<(&str, f64)> = None;
            for (index, (field, time)) in fields.into_iter().zip(times).enumerate() {
                check_range(field, time, LATENCY_MS)?;
                let Some(percentile) = time.filter(|_| index > 0) else { continue };
                if let Some((other, _)) = lower.filter(|lower| percentile < 0.999 * lower.1) {
                    return Err(Error::field(field, format!("must not be below `{other}`")));
                }
                lower = Some((field, percentile));
            }
        }
        if self.times()[1]
            .into_iter()
            .flatten()
            .reduce(f64::max)
            .is_some_and(|most| most < LEAST_TPOT_MS)
        {
            let message =
                format!("its TPOT is under {LEAST_TPOT_MS} ms; are its times in seconds?");
            return Err(Error::invalid(message));
        }
        let has_a_time = self.times().as_flattened().iter().any(Option::is_some);
        if has_a_time || self.throughput_rps.is_some() || self.withdrawn {
            return Ok(());
        }
        Err(Error::invalid("it has no result: one named such as `ttft_mean_ms` or `tpot_p50_ms`"))
    }

    /// Checks all but the results.
    pub fn validate_setting(&self) -> Result<()> {
        check_name("model", &self.model)?;
        check_name("hardware", &self.hardware)?;
        match (self.load, self.concurrency, self.rate_rps) {
            (Load::Concurrency, None, _) => {
                return Err(Error::field("concurrency", "is required for this `load`"));
            }
            (Load::Concurrency, _, Some(_)) => {
                return Err(Error::field("rate_rps", "needs a `load` of `poisson` or `constant`"));
            }
            (Load::Poisson | Load::Constant, _, None) => {
                return Err(Error::field("rate_rps", "is required for this `load`"));
            }
            _ => check_range("rate_rps", self.rate_rps, 1e-4..=1e5)?,
        }
        let counts = [
            ("concurrency", self.concurrency, MAX_CLIENTS),
            ("requests", self.requests, 1_000_000_000),
            ("max_sequences", self.max_sequences, MAX_BATCH),
            ("max_batch_tokens", self.max_batch_tokens, 1_000_000_000),
            ("kv_tokens", self.kv_tokens, 1_000_000_000),
        ];
        for (field, count, most) in counts {
            count.map_or(Ok(()), |count| check_count(field, count, 1..=most))?;
        }
        let means = [("prompt_tokens", self.prompt_tokens), ("output_tokens", self.output_tokens)];
        for (field, tokens) in means {
            check_range(field, tokens, 1.0..=f64::from(MAX_TOKENS))?;
            if tokens.is_none() && self.lengths.is_none() {
                return Err(Error::field(field, "is required, unless `lengths` is given"));
            }
        }
        check_range("length_spread", self.length_spread, 0.0..=1.0)?;
        check_range("cached_share", self.cached_share, 0.0..=1.0)?;
        self.lengths.iter().try_for_each(Lengths::validate)
    }
}
