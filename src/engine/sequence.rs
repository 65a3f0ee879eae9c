//! One request, inside the engine and after it.

use super::Tokens;

/// A request that is done. Its times are those that its client sees, in milliseconds.
#[derive(Debug, Clone, Copy)]
pub struct Served {
    pub id: u32,
    pub output_tokens: u32,
    pub arrived: f64,
    pub first_token: f64,
    pub done: f64,
}

impl Served {
    pub fn ttft_ms(&self) -> f64 {
        self.first_token - self.arrived
    }

    /// The mean gap between its tokens. A single token has none.
    pub fn tpot_ms(&self) -> Option<f64> {
        let gaps = self.output_tokens - 1;
        (gaps > 0).then(|| (self.done - self.first_token) / f64::from(gaps))
    }

    pub fn latency_ms(&self) -> f64 {
        self.done - self.arrived
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Sequence {
    pub id: u32,
    pub tokens: Tokens,
    /// The tokens whose KV is computed, while it is not decoding.
    pub computed: u32,
    /// Its output so far, while it is not decoding.
    pub generated: u32,
    pub outside_ms: f32,
    pub arrived: f64,
    pub first_token: f64,
}

impl Sequence {
    /// After a preemption, the output so far is recomputed with the prompt.
    pub fn context(&self) -> u32 {
        self.tokens.prompt + self.generated
    }

    pub fn served_at(&self, now: f64) -> Served {
        Served {
            id: self.id,
            output_tokens: self.tokens.output,
            arrived: self.arrived,
            first_token: self.first_token + f64::from(self.outside_ms),
            done: now + f64::from(self.outside_ms),
        }
    }
}
