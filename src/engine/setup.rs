//! How long an engine's steps take, and what it may hold.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Tokens;

/// A step takes `step_ms`, plus `sequence_ms` for each sequence that decodes and
/// `context_token_ms` for each token of their contexts. One that works on a prompt adds
/// `prompt_token_ms` for each of its tokens past `free_tokens`, and `attended_token_ms` for each
/// pair of a prompt token and one before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StepTimes {
    pub step_ms: f64,
    pub sequence_ms: f64,
    pub context_token_ms: f64,
    pub prompt_token_ms: f64,
    pub free_tokens: f64,
    pub attended_token_ms: f64,
    /// What a request spends outside the engine: the network, tokenizing and streaming.
    pub overhead_ms: f64,
    /// What each running sequence adds to that, as the server has more to stream.
    #[serde(default)]
    pub overhead_sequence_ms: f64,
}

impl StepTimes {
    pub fn to_array(self) -> [f64; 8] {
        [
            self.step_ms,
            self.sequence_ms,
            self.context_token_ms,
            self.prompt_token_ms,
            self.free_tokens,
            self.attended_token_ms,
            self.overhead_ms,
            self.overhead_sequence_ms,
        ]
    }

    pub fn from_array(all: [f64; 8]) -> Self {
        Self {
            step_ms: all[0],
            sequence_ms: all[1],
            context_token_ms: all[2],
            prompt_token_ms: all[3],
            free_tokens: all[4],
            attended_token_ms: all[5],
            overhead_ms: all[6],
            overhead_sequence_ms: all[7],
        }
    }

    pub fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self::from_array(self.to_array().map(change))
    }

    pub fn decode_ms(&self, sequences: f64, context_tokens: f64) -> f64 {
        self.step_ms + self.sequence_ms * sequences + self.context_token_ms * context_tokens
    }

    /// What work on prompts adds to a step of so many `tokens` in all.
    pub fn prompt_ms(&self, tokens: f64, pairs: f64) -> f64 {
        self.prompt_token_ms * (tokens - self.free_tokens).max(0.0) + self.attended_token_ms * pairs
    }
}

/// The pairs that attention visits for `tokens` of a prompt that follow `earlier` ones.
pub(super) fn attention_pairs(earlier: u32, tokens: u32) -> f64 {
    f64::from(tokens) * (f64::from(earlier) + f64::from(tokens) / 2.0)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct EngineLimits {
    pub max_sequences: u32,
    pub max_batch_tokens: u32,
    /// Null if unknown.
    pub kv_tokens: Option<u32>,
}

/// A `prefill` replica works through prompts, and hands their KV cache to a `decode` replica,
/// which writes the outputs.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Prefill,
    Decode,
}

impl fmt::Display for Role {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Prefill => "prefill",
            Self::Decode => "decode",
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Setup {
    pub times: StepTimes,
    pub limits: EngineLimits,
    /// The share of each prompt that the prefix cache holds.
    pub cached_share: f64,
    /// None if it does both.
    pub role: Option<Role>,
    /// What a decode replica waits for each token of a prompt's KV cache.
    pub transfer_token_ms: f64,
}

impl Setup {
    pub fn new(times: StepTimes, limits: EngineLimits) -> Self {
        Self { times, limits, cached_share: 0.0, role: None, transfer_token_ms: 0.0 }
    }

    /// Its part of a request.
    pub fn share_of(&self, tokens: Tokens) -> Tokens {
        if self.role == Some(Role::Prefill) { Tokens { output: 1, ..tokens } } else { tokens }
    }

    /// The prompt tokens that it skips. The last is always computed, as it gives the first output.
    pub(super) fn cached_tokens(&self, prompt: u32) -> u32 {
        let share = if self.role == Some(Role::Decode) { 1.0 } else { self.cached_share };
        ((share * f64::from(prompt)) as u32).min(prompt - 1)
    }

    /// What a request's prompt adds to the steps that it shares with `decoding` sequences.
    pub fn prompt_ms(&self, prompt: u32, decoding: f64) -> f64 {
        let cached = self.cached_tokens(prompt);
        let tokens = f64::from(prompt - cached);
        if tokens <= 1.0 {
            return 0.0;
        }
        let chunks = (tokens / f64::from(self.limits.max_batch_tokens)).ceil();
        let pairs = attention_pairs(cached, prompt - cached);
        chunks * self.times.prompt_ms(tokens / chunks + decoding, pairs / chunks)
    }

    /// The time that a request spends outside the engine. A split request pays it once.
    pub(super) fn outside_ms(&self, prompt: u32, running: usize) -> f64 {
        let overhead_ms = self.times.overhead_ms + self.times.overhead_sequence_ms * running as f64;
        match self.role {
            None => overhead_ms,
            Some(Role::Prefill) => 0.0,
            Some(Role::Decode) => overhead_ms + self.transfer_token_ms * f64::from(prompt),
        }
    }
}
