//! Corrects a profile by the service times that are really seen.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::catalog::profile::Profile;
use crate::pipeline::{Config, Offer, ResolvedStage, Weighting};

/// Beyond these the report or the profile is simply wrong, and should be measured again.
const BOUNDS: (f64, f64) = (0.67, 2.0);
const SMOOTHING_S: f64 = 45.0;
/// The correction moves only in steps of this much, so that noise moves nothing.
const STEP: f64 = 0.03;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Drift {
    /// The logarithms of the real time over the profile's: smoothed, and as applied.
    seen: f64,
    applied: f64,
    /// The hardware and the profile's version. A correction is void on any other.
    basis: Option<(String, i64)>,
    updated_at: f64,
}

/// How many times the profile's time a reported one is, at the least. `mean_batch` is over batches.
pub fn ratio(config: &Config, service_ms: f64, mean_batch: f64, weighting: Weighting) -> f64 {
    let curve = &config.offer.profile.curve;
    let batch_ms = |size: f64| curve.at(size).latency_ms;
    let (least_ms, most_ms) = match weighting {
        Weighting::Batch if !curve.has_steps() => (batch_ms(mean_batch), batch_ms(mean_batch)),
        Weighting::Batch => range_of_mean(config, mean_batch, batch_ms),
        Weighting::Request => {
            range_of_mean(config, mean_batch, |size| batch_ms(size) * size / mean_batch)
        }
    };
    service_ms / service_ms.clamp(least_ms, most_ms)
}

/// The least and the most that the mean of `figure` over batches can be.
///
/// On a staircase, or where large batches count for more, it depends on how the sizes are mixed,
/// which is not reported. With 10 ms at batch 1 and 38 ms at 8, batches that are all of 2 give
/// 14 ms over requests. Six of 1 and one of 8 have the same mean size, but give
/// (6 x 10 + 8 x 38) / 14 = 26 ms.
///
/// The mean is linear in the shares of the sizes, which obey two equations, so its extremes are
/// mixes of at most two sizes.
fn range_of_mean(config: &Config, mean_batch: f64, figure: impl Fn(f64) -> f64) -> (f64, f64) {
    let (curve, largest) = (&config.offer.profile.curve, f64::from(config.batch).max(mean_batch));
    // Pairs of sizes are tried, so a profile with thousands of them is thinned out.
    let knots = curve.knots().iter().step_by(curve.knots().len().div_ceil(64));
    let knots = knots.map(|knot| knot.0).filter(|&size| size < largest);
    let sizes = Vec::from_iter(knots.chain([1.0, mean_batch, largest]));
    let mut range = (figure(mean_batch), figure(mean_batch));
    for &small in sizes.iter().filter(|&&size| size < mean_batch) {
        for &large in sizes.iter().filter(|&&size| size > mean_batch) {
            let share = (mean_batch - small) / (large - small);
            let mean = (1.0 - share) * figure(small) + share * figure(large);
            range = (range.0.min(mean), range.1.max(mean));
        }
    }
    range
}

impl Drift {
    pub fn record(&mut self, offer: &Offer, ratio: f64, now: f64) {
        let basis = Some((offer.hardware.name.clone(), offer.profile.version));
        if self.basis.as_ref().is_none_or(|(hardware, _)| *hardware != offer.hardware.name) {
            *self = Self { updated_at: now - 5.0, ..Self::default() };
        }
        self.basis = basis;
        let ratio = ratio.clamp(BOUNDS.0, BOUNDS.1);
        let elapsed_s = (now - self.updated_at).clamp(0.0, SMOOTHING_S);
        self.seen += (ratio.ln() - self.seen) * (1.0 - (-elapsed_s / SMOOTHING_S).exp());
        self.updated_at = now;
        if (self.seen - self.applied).abs() > STEP {
            self.applied = if self.seen.abs() < STEP / 2.0 { 0.0 } else { self.seen };
        }
    }

    /// Slows down the stage's profiles on the hardware where drift was seen, and returns
    /// by how much.
    pub fn correct(&self, stage: &mut ResolvedStage) -> Option<f64> {
        let (hardware, version) = self.basis.as_ref().filter(|_| self.applied != 0.0)?;
        let affected = |offer: &Offer| offer.hardware.name == *hardware;
        stage.offers.iter().find(|offer| affected(offer) && offer.profile.version == *version)?;
        let factor = self.applied.exp();
        let slowed = |offer: &Arc<Offer>| {
            if !affected(offer) {
                return Arc::clone(offer);
            }
            let profile = Profile {
                curve: offer.profile.curve.scaled(factor),
                ..Profile::clone(&offer.profile)
            };
            Arc::new(Offer { profile: Arc::new(profile), ..Offer::clone(offer) })
        };
        stage.offers = stage.offers.iter().map(slowed).collect();
        let again = |config: &Config| {
            Some(Config::new(stage.offer(config.model(), config.hardware())?, config.batch))
        };
        stage.configs = stage.configs.iter().filter_map(again).collect();
        Some(factor)
    }
}
