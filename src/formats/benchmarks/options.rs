//! What the user says of a load generator's file.

use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::base::error::{Error, Result};
use crate::catalog::Benchmark;
use crate::formats::import::name_with;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
#[schema(as = BenchmarkFormat)]
pub enum Format {
    #[serde(alias = "csv", alias = "json")]
    Trimtab,
    Vllm,
    Sglang,
    Guidellm,
    Aiperf,
    InferencePerf,
}

impl Format {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Trimtab => "benchmarks",
            Self::Vllm => "vllm",
            Self::Sglang => "sglang",
            Self::Guidellm => "guidellm",
            Self::Aiperf => "aiperf",
            Self::InferencePerf => "inference_perf",
        }
    }
}

/// What the file itself does not say. Where it does, these override it.
// On the command line, measurements' files have the first three options too, and lend them.
#[derive(Debug, Clone, Default, Deserialize, IntoParams, clap::Args)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[group(skip)]
pub struct Options {
    /// The tool that wrote the file; by default its content tells
    #[arg(skip)]
    #[param(inline)]
    pub format: Option<Format>,
    /// The model's name; in a file of several models, the one to take
    #[arg(skip)]
    pub model: Option<String>,
    /// The hardware of the one replica that a load generator ran against
    #[arg(skip)]
    pub hardware: Option<String>,
    /// The benchmarked engine's limit on sequences: vLLM's --max-num-seqs
    #[arg(long)]
    pub max_sequences: Option<u32>,
    /// Its limit on tokens in one step: vLLM's --max-num-batched-tokens
    #[arg(long)]
    pub max_batch_tokens: Option<u32>,
    /// The tokens that its KV cache holds: vLLM logs this as "GPU KV cache size"
    #[arg(long)]
    pub kv_tokens: Option<u32>,
    /// A benchmark's lengths were uniform within this share of their mean: vLLM's
    /// --random-range-ratio
    #[arg(long)]
    pub length_spread: Option<f64>,
    /// The share of a benchmark's prompt tokens that the prefix cache held
    #[arg(long)]
    pub cached_share: Option<f64>,
    /// A name for the file. Runs that an earlier upload under this name had, and this one lacks,
    /// are withdrawn.
    #[arg(skip)]
    pub file: Option<String>,
}

impl Options {
    /// What a file is known by when it is read with these.
    pub fn name_for(&self, file: &str) -> String {
        name_with(file, &[("model", &self.model), ("hardware", &self.hardware)])
    }

    /// The first that is given of the options which only a load generator's file takes.
    pub fn first_for_a_generator(&self) -> Option<&'static str> {
        let given = [
            ("max_sequences", self.max_sequences.is_some()),
            ("max_batch_tokens", self.max_batch_tokens.is_some()),
            ("kv_tokens", self.kv_tokens.is_some()),
            ("length_spread", self.length_spread.is_some()),
            ("cached_share", self.cached_share.is_some()),
        ];
        given.into_iter().find(|(_, is_given)| *is_given).map(|(name, _)| name)
    }

    /// Trimtab's own rows say everything themselves, so an option would be a misunderstanding.
    pub(super) fn check_unneeded(&self) -> Result<()> {
        let name = self.model.as_ref().map(|_| "model");
        let name = name.or(self.hardware.as_ref().map(|_| "hardware"));
        match name.or(self.first_for_a_generator()) {
            Some(name) => {
                Err(Error::field(name, "is for a load generator's file; here, put it in each row"))
            }
            None => Ok(()),
        }
    }

    pub(super) fn complete(&self, run: &mut Benchmark) {
        run.max_sequences = self.max_sequences.or(run.max_sequences);
        run.max_batch_tokens = self.max_batch_tokens.or(run.max_batch_tokens);
        run.kv_tokens = self.kv_tokens.or(run.kv_tokens);
        run.cached_share = self.cached_share.or(run.cached_share);
        if self.length_spread.is_some() {
            (run.length_spread, run.lengths) = (self.length_spread, None);
        }
    }
}
