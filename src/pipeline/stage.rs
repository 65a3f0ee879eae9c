//! A stage, joined with the catalog.

use std::sync::Arc;

use super::{Config, Menu, Offer, OfferProfile, StageSpec};
use crate::engine::Role;
use crate::serving::{LanguageModel, Workload};

#[derive(Debug, Clone)]
pub struct Stage {
    pub spec: Arc<StageSpec>,
    /// A disaggregated stage is two in a row, each with the targets of its role.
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

    /// Its name, with its role if it has one.
    pub fn key(&self) -> String {
        match self.role {
            None => self.name().to_owned(),
            // No name of a user's has a control character.
            Some(role) => format!("{}\n{role}", self.name()),
        }
    }

    /// The longest that a request takes on an idle replica, on whichever variant runs.
    pub fn slowest_service_ms(&self) -> f64 {
        self.offers.iter().map(|offer| offer.profile.fastest_ms()).fold(0.0, f64::max)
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
        self.with_profiles(|offer| {
            (offer.hardware.name == hardware).then(|| offer.profile.slowed(factor))
        })
    }

    pub(super) fn with_lengths(&self, factors: [f64; 2]) -> Self {
        self.with_profiles(|offer| match &offer.profile {
            OfferProfile::Batched(_) => None,
            OfferProfile::Continuous(model) => {
                let traffic = model.traffic.scaled(factors);
                let model = LanguageModel { traffic, ..LanguageModel::clone(model) };
                Some(OfferProfile::Continuous(Arc::new(model)))
            }
        })
    }

    /// `changed` gives None for an offer that stays as it is.
    fn with_profiles(&self, changed: impl Fn(&Offer) -> Option<OfferProfile>) -> Self {
        let new_offer = |offer: &Arc<Offer>| match changed(offer) {
            Some(profile) => Arc::new(Offer { profile, ..Offer::clone(offer) }),
            None => Arc::clone(offer),
        };
        let stage = Self { offers: self.offers.iter().map(new_offer).collect(), ..self.clone() };
        let on_new_offer = |config: &Config| {
            let offer = stage.offer(config.model(), config.hardware());
            Config::new(offer.unwrap_or(&config.offer), config.batch)
        };
        Self { menu: self.menu.map(on_new_offer), ..stage }
    }
}
