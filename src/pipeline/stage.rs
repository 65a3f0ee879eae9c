//! A stage, joined with the catalog.

use std::sync::Arc;

use super::{Config, Menu, Offer, StageSpec};
use crate::engine::Role;
use crate::serving::Workload;

#[derive(Debug, Clone)]
pub struct Stage {
    pub spec: Arc<StageSpec>,
    /// A disaggregated stage is two in a row, with one spec.
    pub role: Option<Role>,
    /// Every priced and profiled pair that the stage allows, by variant.
    pub offers: Arc<[Arc<Offer>]>,
    pub menu: Menu,
    /// The most that one replica carries within the SLO, if no variant reaches `min_replica_rps`.
    pub replica_rps_short: Option<f64>,
    /// What reaches it when one request a second enters the pipeline.
    pub unit_workload: Workload,
}

impl Stage {
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// The configurations of an offer that the stage's targets, if it has any, can run.
    pub fn deployed(&self, offer: &Arc<Offer>) -> Vec<Config> {
        match self.spec.target_for(&offer.model, &offer.hardware.name) {
            None if !self.spec.targets.is_empty() => Vec::new(),
            Some(target) if !target.is_adjustable() => {
                vec![Config::new(offer, target.batch.min(offer.profile.max_batch()))]
            }
            _ => self.menu.of(&offer.model, &offer.hardware.name).cloned().collect(),
        }
    }

    pub fn offer(&self, model: &str, hardware: &str) -> Option<&Arc<Offer>> {
        self.offers.iter().find(|offer| offer.model == model && offer.hardware.name == hardware)
    }

    pub(super) fn with_slowdown(&self, hardware: &str, factor: f64) -> Self {
        let slowed = |offer: &Arc<Offer>| {
            if offer.hardware.name != hardware {
                return Arc::clone(offer);
            }
            let profile = offer.profile.slowed(factor);
            Arc::new(Offer { profile, ..Offer::clone(offer) })
        };
        let stage = Self { offers: self.offers.iter().map(slowed).collect(), ..self.clone() };
        let on_new_offer = |config: &Config| {
            let offer = stage.offer(config.model(), config.hardware());
            Config::new(offer.unwrap_or(&config.offer), config.batch)
        };
        Self { menu: self.menu.map(on_new_offer), ..stage }
    }
}
