//! What full batches leave behind.
//!
//! While every batch is full, the backlog is a random walk: up by what arrives during a batch, down
//! by a batch. Its length then has a geometric tail (Cramér and Lundberg). With T the batch's time
//! and B its size, each further unit is e^x times less likely, where
//!
//! ```text
//! E[exp(rate T (e^x - 1))] = exp(B x)
//! ```

use super::random::durations;
use crate::base::numbers::bisect;
use crate::catalog::profile::Service;

/// Lengths less likely than this, together, are taken as one.
const NEGLIGIBLE: f64 = 1e-3;
/// More than the x of any utilisation that is analysed.
const STEEPEST: f64 = 50.0;

#[derive(Debug)]
pub struct Backlog {
    /// Lengths and their chances, given that there is a backlog.
    pub lengths: Vec<(usize, f64)>,
    pub mean_length: f64,
    /// Each millisecond of a wait behind it is e^this times less likely.
    pub decay_per_ms: f64,
}

impl Backlog {
    pub fn new(full: Service, batch: usize, rate: f64) -> Self {
        let durations = Vec::from_iter(durations(full));
        let is_below_the_root = |x: f64| {
            let (up, down) = (rate * x.exp_m1(), batch as f64 * x);
            durations.iter().map(|(ms, chance)| chance * (up * ms - down).exp()).sum::<f64>() < 1.0
        };
        let decay = bisect(0.0, STEEPEST, 2e-3, is_below_the_root).max(f64::EPSILON);
        let mean_length = -1.0 / (-decay).exp_m1();

        // Arrivals vary by the root of a batch, so lengths much closer than that are alike.
        let stride = (0.5 * (batch as f64).sqrt()).min(1.0 + 0.5 / decay).max(1.0) as usize;
        let survival = (-decay * stride as f64).exp();
        let (mut lengths, mut length, mut rest) = (Vec::new(), 1, 1.0);
        while length <= batch && rest > NEGLIGIBLE {
            lengths.push((length + stride / 2, rest * (1.0 - survival)));
            (length, rest) = (length + stride, rest * survival);
        }
        // Past a batch the next is full for certain, so only the mean matters.
        let (further, fraction) = ((mean_length - 1.0) as usize, mean_length.fract());
        lengths.push((length + further, rest * (1.0 - fraction)));
        lengths.push((length + further + 1, rest * fraction));
        Self { lengths, mean_length, decay_per_ms: rate * decay.exp_m1() }
    }
}
