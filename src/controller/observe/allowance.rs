//! How much of the SLO's allowance of misses has been spent of late.

use serde::{Deserialize, Serialize};

const MEMORY_S: f64 = 86_400.0;
/// The traffic of this much time to come can be drawn on, so that one early jump is not everything.
const CREDIT_S: f64 = 3600.0;

/// Sums that fade over a day.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Allowance {
    seconds: f64,
    requests: f64,
    missed: f64,
}

impl Allowance {
    pub fn record(&mut self, seconds: f64, rate_rps: f64, missed_share: f64) {
        let kept = (-seconds / MEMORY_S).exp();
        self.seconds = kept * self.seconds + seconds;
        self.requests = kept * self.requests + seconds * rate_rps;
        self.missed = kept * self.missed + seconds * rate_rps * missed_share;
    }

    /// None before any request.
    pub fn missed_share(&self) -> Option<f64> {
        (self.requests > 0.0).then(|| self.missed / self.requests)
    }

    /// The same, if the next hour were to miss the share `expected`.
    pub fn missed_share_with_credit(&self, expected: f64) -> f64 {
        let known = self.seconds / (self.seconds + CREDIT_S);
        expected + known * (self.missed_share().unwrap_or(expected) - expected)
    }
}
