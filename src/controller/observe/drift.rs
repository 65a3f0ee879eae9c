//! Corrects a profile by the service times that are really seen.

use serde::{Deserialize, Serialize};

use crate::pipeline::{Offer, Stage};

/// Beyond these it is more likely a mix-up of units, which must not decide the size.
const APPLIED: (f64, f64) = (0.67, 10.0);
const SMOOTHING_S: f64 = 45.0;
/// The correction moves only in steps of this much, so that noise moves nothing.
const STEP: f64 = 0.03;
/// It ends this long after the last report of a service time.
const LASTS_S: f64 = 3600.0;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Drift {
    /// The logarithms of the real time over the profile's: smoothed, and as last acted on.
    seen: f64,
    applied: f64,
    /// The hardware and the profile's version. A correction is void on any other.
    basis: Option<(String, i64)>,
    updated_at: f64,
}

pub struct Slowdown<'a> {
    pub hardware: &'a str,
    pub seen: f64,
    pub applied: f64,
}

impl Drift {
    pub fn is_unused(&self) -> bool {
        self.basis.is_none()
    }

    pub fn record(&mut self, stage: &Stage, offer: &Offer, ratio: f64, now: f64) {
        if self.hardware(stage, now) != Some(&offer.hardware.name) {
            *self = Self { updated_at: now - 5.0, ..Self::default() };
        }
        self.basis = Some((offer.hardware.name.clone(), offer.profile.version()));
        let elapsed_s = (now - self.updated_at).clamp(0.0, SMOOTHING_S);
        self.seen += (ratio.ln() - self.seen) * (1.0 - (-elapsed_s / SMOOTHING_S).exp());
        self.updated_at = now;
        // Once it has settled, the last small step is taken too, so that the figure is the true one.
        let has_settled = (ratio.ln() - self.seen).abs() < STEP / 10.0;
        if (self.seen - self.applied).abs() > if has_settled { STEP / 3.0 } else { STEP } {
            self.applied = if self.seen.abs() < STEP { 0.0 } else { self.seen };
        }
    }

    /// The hardware that it is about, while it is valid.
    fn hardware(&self, stage: &Stage, now: f64) -> Option<&str> {
        let (hardware, version) =
            self.basis.as_ref().filter(|_| now - self.updated_at < LASTS_S)?;
        let is_basis =
            |offer: &Offer| offer.hardware.name == *hardware && offer.profile.version() == *version;
        stage.offers.iter().any(|offer| is_basis(offer)).then_some(hardware)
    }

    pub fn slowdown(&self, stage: &Stage, now: f64) -> Option<Slowdown<'_>> {
        let hardware = self.hardware(stage, now).filter(|_| self.applied != 0.0)?;
        let seen = self.applied.exp();
        Some(Slowdown { hardware, seen, applied: seen.clamp(APPLIED.0, APPLIED.1) })
    }
}
