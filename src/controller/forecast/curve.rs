//! How the share of misses grows, from the rate at which replicas just hold the SLO to the rate that
//! saturates them. With a queue for each replica that is a slope some 15% wide, and with a shared
//! queue a cliff.

use serde::{Deserialize, Serialize};

/// The odds of a miss are a power of the load.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct MissCurve {
    /// The share of requests that may miss.
    pub allowance: f64,
    power: f64,
}

impl Default for MissCurve {
    fn default() -> Self {
        Self::new(0.01, 1.0)
    }
}

fn odds(share: f64) -> f64 {
    share / (1.0 - share)
}

impl MissCurve {
    /// Half of the requests miss at `saturation` times the rate that just holds.
    pub fn new(allowance: f64, saturation: f64) -> Self {
        let power = -odds(allowance.min(0.1)).ln() / saturation.max(1.001).ln();
        Self { allowance, power: power.clamp(3.0, 100.0) }
    }

    /// At `ratio` times the rate that just holds.
    pub fn miss_share(self, ratio: f64) -> f64 {
        let odds = odds(self.allowance) * ratio.min(100.0).powf(self.power);
        odds / (1.0 + odds)
    }

    /// The ratio at which the odds of a miss are so many `times` those allowed.
    pub fn ratio_at(self, times: f64) -> f64 {
        times.powf(self.power.recip())
    }
}
