//! What a replica can be: a variant on a hardware, at a batch size.

use std::sync::Arc;

use super::OfferProfile;
use crate::base::limits::{GpuLimit, Limits, Resource};
use crate::base::reason::Reason;
use crate::base::resources::Resources;
use crate::catalog::Hardware;
use crate::catalog::measurement::over_phases;
use crate::catalog::profile::interpolate;
use crate::engine::Occupancy;
use crate::serving::{Prediction, Server, Workload};

/// A variant on a hardware, with all that planning needs to know of the pair.
#[derive(Debug, Clone)]
pub struct Offer {
    pub model: String,
    pub accuracy: Option<f64>,
    /// Its accuracy, or its rank, on the scale where stages add up.
    pub score: f64,
    pub hardware: Arc<Hardware>,
    /// What one idle replica uses.
    pub resources: Resources,
    pub profile: OfferProfile,
}

impl Offer {
    pub fn cost_per_hour(&self) -> f64 {
        self.resources.cost_per_hour
    }

    /// Says so if `max_gpus` has keys, and none of them counts these GPUs.
    pub fn note_if_unlimited(&self, stage: &str, limits: &Limits) -> Option<Reason> {
        let Some(GpuLimit::ByHardware(each)) = &limits.max_gpus else { return None };
        let uses = |key| self.resources.amount(Resource::Gpus(key)) > 0.0;
        if !uses(None) || each.keys().any(|key| uses(Some(key))) {
            return None;
        }
        Some(Reason::GpusUnlimited {
            stage: stage.to_owned(),
            hardware: self.hardware.name.clone(),
        })
    }

    /// What one replica draws when it runs batches of `mean_batch` for `busy` of the time.
    pub fn watts(&self, busy: f64, mean_batch: f64) -> Option<f64> {
        self.watts_at(&Occupancy { busy, sequences: mean_batch, ..Occupancy::default() })
    }

    /// Power that was measured comes first, then the hardware's by phase, then its busy power.
    pub fn watts_at(&self, occupancy: &Occupancy) -> Option<f64> {
        let (hardware, idle_w) = (&self.hardware, self.hardware.idle_power_w?);
        let (measured, prompt_share) = match &self.profile {
            OfferProfile::Batched(profile) => (
                interpolate(&profile.power_w, occupancy.sequences),
                interpolate(&profile.prompt_share, occupancy.sequences),
            ),
            OfferProfile::Continuous(model) => {
                (model.profile.active_watts(occupancy.fill, idle_w), Some(occupancy.prompt_share))
            }
        };
        let by_phase = over_phases(prompt_share, hardware.prompt_power_w, hardware.token_power_w);
        let active = measured.or(by_phase).or(hardware.busy_power_w)?;
        Some(hardware.standing_watts()? + occupancy.busy * (active - idle_w).max(0.0))
    }

    /// The most that one replica draws, as far as is known.
    pub fn peak_watts(&self) -> f64 {
        let hardware = &self.hardware;
        let constants = hardware.working_power_w().into_iter().filter_map(|(_, watts)| watts);
        let measured = match &self.profile {
            OfferProfile::Batched(profile) => {
                profile.power_w.iter().map(|at| at.1).reduce(f64::max)
            }
            OfferProfile::Continuous(model) => {
                model.profile.peak_watts(hardware.idle_power_w.unwrap_or(0.0))
            }
        };
        constants.chain(measured).chain(hardware.idle_power_w).fold(0.0, f64::max)
            + hardware.server_idle_power_w.unwrap_or(0.0)
    }
}

#[derive(Debug, Clone)]
pub struct Config {
    pub offer: Arc<Offer>,
    pub batch: u32,
    pub server: Server,
}

impl Config {
    pub fn new(offer: &Arc<Offer>, batch: u32) -> Self {
        Self { offer: Arc::clone(offer), batch, server: offer.profile.server(batch) }
    }

    /// What each replica draws. `prediction` is for these replicas and this workload.
    pub fn watts(
        &self,
        replicas: u32,
        workload: &Workload,
        prediction: &Prediction,
    ) -> Option<f64> {
        match self.server.continuous() {
            Some(server) => self.offer.watts_at(&server.steady_state(replicas, workload).1),
            None => self.offer.watts(prediction.busy, prediction.mean_batch),
        }
    }

    pub fn model(&self) -> &str {
        &self.offer.model
    }

    pub fn hardware(&self) -> &str {
        &self.offer.hardware.name
    }
}
