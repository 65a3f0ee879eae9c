//! The mean lengths of a language model's requests, as they are seen.

use serde::{Deserialize, Serialize};

/// Each new pair of lengths is simulated, so they move in steps of this factor.
const STEP: f64 = 1.1;
/// Lengths spread about as widely as their mean, so this many requests leave 3% of noise.
const SMOOTHING_REQUESTS: f64 = 500.0;
const LONGEST_SMOOTHING_S: f64 = 600.0;
/// With no report for this long, the declared lengths count again.
const LASTS_S: f64 = 3600.0;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct MeanLength {
    smoothed: f64,
    /// The value of `smoothed` when it last moved by a step.
    applied: f64,
    updated_at: f64,
}

impl MeanLength {
    /// `requests` is how many the report is a mean of, if that is known.
    pub fn updated(
        known: Option<Self>,
        tokens: f64,
        requests: Option<f64>,
        elapsed_s: f64,
        deviations: f64,
        now: f64,
    ) -> Self {
        let tokens = tokens.max(1.0);
        let Some((known, requests)) = known.zip(requests) else {
            return Self { smoothed: tokens, applied: tokens, updated_at: now };
        };
        let surprise = (tokens - known.smoothed).abs() / tokens.max(known.smoothed);
        let is_a_change = surprise * requests.sqrt() > deviations;
        let usual = (requests / SMOOTHING_REQUESTS).max(elapsed_s / LONGEST_SMOOTHING_S);
        let gain = if is_a_change { 1.0 } else { usual.min(1.0) };
        let smoothed = known.smoothed + gain * (tokens - known.smoothed);
        let has_moved = (smoothed / known.applied).log(STEP).abs() > 0.5;
        Self {
            smoothed,
            applied: if has_moved { smoothed } else { known.applied },
            updated_at: now,
        }
    }

    /// How many times the `declared` length it is, to the nearest step.
    pub fn factor(self, declared: f64, now: f64) -> f64 {
        if now - self.updated_at > LASTS_S {
            return 1.0;
        }
        STEP.powi((self.applied / declared).log(STEP).round() as i32)
    }
}
