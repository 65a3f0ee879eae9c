//! What an engine has done, summed over its steps.

use super::StepTimes;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Usage {
    pub steps: u64,
    pub busy_ms: f64,
    /// The part of that which prompts added.
    pub prompt_ms: f64,
    /// The running sequences and the tokens in the KV cache, each times how long they were there.
    pub sequence_ms: f64,
    pub kv_token_ms: f64,
    pub peak_sequences: u32,
    pub peak_kv_tokens: u64,
    pub preemptions: u64,
    /// Single steps, and stretches of them.
    stretches: u64,
}

/// How one replica is used, on average.
#[derive(Debug, Clone, Copy, Default)]
pub struct Occupancy {
    /// The share of the time in which it runs a step.
    pub busy: f64,
    /// The shares of that time which go to prompts, and to anything but a step's fixed part.
    pub prompt_share: f64,
    pub fill: f64,
    /// While it is busy.
    pub sequences: f64,
    pub kv_tokens: f64,
}

impl Usage {
    pub(super) fn record(&mut self, steps: u64, time_ms: f64, sequences: usize, kv_tokens: u64) {
        self.steps += steps;
        self.stretches += 1;
        self.busy_ms += time_ms;
        self.sequence_ms += time_ms * sequences as f64;
        self.kv_token_ms += time_ms * kv_tokens as f64;
        self.peak_sequences = self.peak_sequences.max(sequences as u32);
        self.peak_kv_tokens = self.peak_kv_tokens.max(kv_tokens);
    }

    /// What it took to simulate, in units of some tens of nanoseconds.
    pub fn work(&self) -> u64 {
        self.stretches + 2 * self.preemptions
    }

    pub fn occupancy(&self, times: &StepTimes, duration_ms: f64) -> Occupancy {
        if self.steps == 0 {
            return Occupancy::default();
        }
        Occupancy {
            busy: (self.busy_ms / duration_ms).min(1.0),
            prompt_share: self.prompt_ms / self.busy_ms,
            fill: 1.0 - times.step_ms * self.steps as f64 / self.busy_ms,
            sequences: self.sequence_ms / self.busy_ms,
            kv_tokens: self.kv_token_ms / duration_ms.max(self.busy_ms),
        }
    }
}

impl Occupancy {
    /// The one that lies `along` of the way from this to `other`.
    pub fn towards(&self, other: &Self, along: f64) -> Self {
        let between = |from: f64, to: f64| from + along * (to - from);
        Self {
            busy: between(self.busy, other.busy),
            prompt_share: between(self.prompt_share, other.prompt_share),
            fill: between(self.fill, other.fill),
            sequences: between(self.sequences, other.sequences),
            kv_tokens: between(self.kv_tokens, other.kv_tokens),
        }
    }
}
