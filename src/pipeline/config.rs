//! What a replica can be: a variant on a hardware, at a batch size.

use std::sync::Arc;

use crate::base::limits::{GpuLimit, Limits, Resource};
use crate::base::reason::Reason;
use crate::base::resources::Resources;
use crate::catalog::Hardware;
use crate::catalog::measurement::over_phases;
use crate::catalog::profile::{Profile, interpolate};
use crate::serving::{Batched, Server};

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
    pub profile: Arc<Profile>,
}

impl Offer {
    /// The latency of its smallest batch.
    pub fn fastest_ms(&self) -> f64 {
        self.profile.latency_ms(1)
    }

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
        let Self { hardware, profile, .. } = self;
        let by_phase = || {
            let prompt_share = interpolate(&profile.prompt_share, mean_batch);
            over_phases(prompt_share, hardware.prompt_power_w, hardware.token_power_w)
        };
        let active =
            interpolate(&profile.power_w, mean_batch).or_else(by_phase).or(hardware.busy_power_w)?;
        Some(hardware.standing_watts()? + busy * (active - hardware.idle_power_w?).max(0.0))
    }

    /// The most that one replica draws, as far as is known.
    pub fn peak_watts(&self) -> f64 {
        let hardware = &self.hardware;
        let constants = hardware.working_power_w().into_iter().filter_map(|(_, watts)| watts);
        let all = constants.chain(self.profile.power_w.iter().map(|point| point.1));
        all.chain(hardware.idle_power_w).fold(0.0, f64::max)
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
        let server = Server::Batched(Batched::new(&offer.profile, batch));
        Self { offer: Arc::clone(offer), batch, server }
    }

    pub fn model(&self) -> &str {
        &self.offer.model
    }

    pub fn hardware(&self) -> &str {
        &self.offer.hardware.name
    }
}
