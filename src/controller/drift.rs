//! Corrects a profile by the service times that are really seen.

use serde::{Deserialize, Serialize};

use crate::pipeline::{Offer, Stage};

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

impl Drift {
    pub fn record(&mut self, offer: &Offer, ratio: f64, now: f64) {
        let basis = Some((offer.hardware.name.clone(), offer.profile.version()));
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

    /// The hardware on which the stage's profiles are to be slowed down, and by how much.
    pub fn correction(&self, stage: &Stage) -> Option<(&str, f64)> {
        let (hardware, version) = self.basis.as_ref().filter(|_| self.applied != 0.0)?;
        let is_basis =
            |offer: &Offer| offer.hardware.name == *hardware && offer.profile.version() == *version;
        stage
            .offers
            .iter()
            .any(|offer| is_basis(offer))
            .then(|| (hardware.as_str(), self.applied.exp()))
    }
}
