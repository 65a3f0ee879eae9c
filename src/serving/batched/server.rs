//! A replica that runs one whole batch at a time, by its profile.

use std::sync::Arc;

use super::shape::{Minorant, Own};
use crate::catalog::profile::{Curve, Profile, Service};
use crate::serving::{Upstream, Weighting, Workload};

#[derive(Debug, Clone)]
pub struct Batched {
    profile: Arc<Profile>,
    /// The largest batch that it forms.
    pub batch: u32,
    // Read off the curve once, because the search asks for them at every candidate.
    pub capacity_rps: f64,
    pub full_batch_ms: f64,
    pub floor_ms: f64,
    pub(super) own: Own,
    pub(super) minorant: Minorant,
}

impl Batched {
    pub fn new(profile: &Arc<Profile>, batch: u32) -> Self {
        Self {
            profile: Arc::clone(profile),
            batch,
            capacity_rps: profile.curve.throughput_rps(batch),
            full_batch_ms: profile.latency_ms(batch),
            floor_ms: profile.latency_ms(1),
            own: Own::new(&profile.curve, batch),
            minorant: Minorant::new(&profile.curve, batch),
        }
    }

    pub fn curve(&self) -> &Curve {
        &self.profile.curve
    }

    pub fn bursts(&self, workload: &Workload) -> Upstream {
        let (batch, group) = (f64::from(self.batch), workload.group);
        let busy_ms = |requests: f64| self.curve().at((requests * group).min(batch)).busy_ms;
        let gathering_ms = |requests: f64| busy_ms(requests).max(workload.batch_wait_ms);
        Upstream::of_batches((batch / group).ceil(), gathering_ms)
    }

    /// What a batch of 1, 2, ... items takes, up to the largest.
    pub fn service_table(&self) -> impl Iterator<Item = Service> {
        (1..=self.batch).map(|size| self.curve().at(f64::from(size)))
    }

    /// The least and the most that a reported mean of batch times can be, if the profile is right.
    pub fn mean_service_range_ms(&self, mean_batch: f64, weighting: Weighting) -> (f64, f64) {
        let batch_ms = |size: f64| self.curve().at(size).latency_ms;
        match weighting {
            Weighting::Batch if !self.curve().has_steps() => {
                (batch_ms(mean_batch), batch_ms(mean_batch))
            }
            Weighting::Batch => self.range_of_mean(mean_batch, batch_ms),
            Weighting::Request => {
                self.range_of_mean(mean_batch, |size| batch_ms(size) * size / mean_batch)
            }
        }
    }

    /// The least and the most that the mean of `figure` over batches can be.
    ///
    /// On a staircase, or where large batches count for more, it depends on how the sizes are
    /// mixed, which is not reported. With 10 ms at batch 1 and 38 ms at 8, batches that are all of
    /// 2 give 14 ms over requests. Six of 1 and one of 8 have the same mean size, but give (6 x 10
    /// + 8 x 38) / 14 = 26 ms.
    ///
    /// The mean is linear in the shares of the sizes, which obey two equations, so its extremes are
    /// mixes of at most two sizes.
    fn range_of_mean(&self, mean_batch: f64, figure: impl Fn(f64) -> f64) -> (f64, f64) {
        let (curve, largest) = (self.curve(), f64::from(self.batch).max(mean_batch));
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
}
