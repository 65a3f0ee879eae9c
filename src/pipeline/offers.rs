//! Finds what a stage can run on, and says what to add when the catalog falls short.

use std::sync::Arc;

use super::{Goal, Offer, OfferProfile, Padding, PipelineSpec, StageSpec};
use crate::base::error::{Error, Result};
use crate::base::reason::{Omission, Reason};
use crate::catalog::engine_profile::Origin;
use crate::catalog::profile::Profile;
use crate::catalog::{Catalog, Series, SeriesKey, plain_name};
use crate::engine::Role;
use crate::serving::{LanguageModel, Traffic};

/// Whether measurements marked as estimates may be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Estimates {
    Allowed,
    Refused,
}

pub(super) struct Offers<'a> {
    pub pipeline: &'a PipelineSpec,
    pub stage: &'a StageSpec,
    pub role: Option<Role>,
    pub catalog: &'a Catalog,
    pub estimates: Estimates,
}

impl StageSpec {
    /// Whether the stage may plan with this profile.
    pub fn uses(&self, key: &SeriesKey) -> bool {
        // Measurements of any input class can seed a language model's profile.
        let has_its_input = key.input == self.input || self.is_a_language_model();
        self.allows(&key.hardware) && has_its_input && self.variants.contains(&key.model)
    }

    fn allows(&self, hardware: &str) -> bool {
        self.hardware.as_ref().is_none_or(|names| names.iter().any(|name| name == hardware))
    }
}

impl Offers<'_> {
    pub fn gather(&self, notes: &mut Vec<Reason>) -> Result<Vec<Arc<Offer>>> {
        let rated_stages = self.rated_stages();
        let accuracies = self.accuracies(rated_stages)?;
        let mut offers = Vec::new();
        let mut gaps = Vec::new();
        let cached_share = self.stage.cached_share.unwrap_or(0.0);
        let traffic =
            self.stage.lengths.as_ref().map(|lengths| Traffic::new(lengths, cached_share));
        let traffic = traffic.map(Arc::new);
        for (model, &accuracy) in self.stage.variants.iter().zip(&accuracies) {
            let counted = match self.pipeline.normalize_accuracy {
                true => Some(rank(accuracy, &accuracies)),
                false => accuracy,
            };
            let method = self.pipeline.accuracy_method;
            let score = counted.map_or(0.0, |counted| method.score(counted, rated_stages));
            // A disaggregated stage's accuracy counts once, in its decode pool.
            let (accuracy, score) =
                if self.role == Some(Role::Prefill) { (None, 0.0) } else { (accuracy, score) };
            let profiles = match &traffic {
                Some(traffic) => self.engine_profiles(model, traffic, &mut gaps),
                None => self.batch_profiles(model, &mut gaps),
            };
            for (name, profile) in profiles {
                let hardware = self.catalog.hardware_to_plan_with(&name);
                let Some(resources) = hardware.resources() else {
                    gaps.push(self.no_price(&name));
                    continue;
                };
                let model = model.clone();
                offers.push(Arc::new(Offer {
                    model,
                    accuracy,
                    score,
                    hardware,
                    resources,
                    profile,
                }));
            }
        }
        gaps.sort_by_cached_key(Omission::to_string);
        gaps.dedup();
        if offers.is_empty() {
            let gaps: Vec<String> = gaps.iter().map(Omission::to_string).collect();
            return Err(Error::invalid(gaps.join("; ")));
        }
        // A gap beside usable offers is no error: one new upload must not stop a live pipeline.
        let note = |omission| Reason::LeftOut { stage: self.stage.name.clone(), omission };
        if self.role != Some(Role::Prefill) {
            notes.extend(gaps.into_iter().map(note));
        }
        Ok(offers)
    }

    /// By hardware. What is lacking goes to `gaps`.
    fn batch_profiles(&self, model: &str, gaps: &mut Vec<Omission>) -> Vec<(String, OfferProfile)> {
        let all = self.catalog.series_to_plan_with(model).into_iter();
        let found = Vec::from_iter(all.filter(|(key, _)| self.stage.uses(key)).filter_map(
            |(key, series)| Some((key.hardware, OfferProfile::Batched(self.profile(series)?))),
        ));
        gaps.extend(found.is_empty().then(|| self.no_profile(model)));
        found
    }

    /// The same for a language model.
    fn engine_profiles(
        &self,
        model: &str,
        traffic: &Arc<Traffic>,
        gaps: &mut Vec<Omission>,
    ) -> Vec<(String, OfferProfile)> {
        let mut engines = self.catalog.engines_to_plan_with(model, |name| self.stage.allows(name));
        engines.retain(|(_, engine)| !engine.estimated || self.estimates == Estimates::Allowed);
        gaps.extend(engines.is_empty().then(|| Omission::Benchmark { model: model.to_owned() }));
        let request_tokens = traffic.quantile(0.99, |tokens| tokens.prompt + tokens.output);
        let mut found = Vec::new();
        for (hardware, profile) in engines {
            // A size that is only inferred rules nothing out.
            let is_stated = profile.origins.kv_tokens == Origin::Stated;
            match profile.limits().kv_tokens.filter(|_| is_stated) {
                Some(kv_tokens) if f64::from(kv_tokens) < request_tokens => {
                    let model = model.to_owned();
                    gaps.push(Omission::KvCache { model, hardware, kv_tokens, request_tokens });
                }
                _ => {
                    let served = LanguageModel {
                        profile,
                        traffic: Arc::clone(traffic),
                        role: self.role,
                        transfer_token_ms: self.stage.transfer_token_ms,
                    };
                    found.push((hardware, OfferProfile::Continuous(Arc::new(served))));
                }
            }
        }
        found
    }

    fn profile(&self, series: &Series) -> Option<Arc<Profile>> {
        let mut profile = Arc::clone(series.profile.as_ref()?);
        if self.estimates == Estimates::Refused && !profile.fit.estimated_batches.is_empty() {
            profile = Arc::new(Profile::fit(series.current().filter(|run| !run.estimated))?);
        }
        if self.stage.padding == Padding::Measured {
            profile = Arc::new(profile.padded());
        }
        Some(profile)
    }

    /// The stages that count towards the pipeline's accuracy. One whose only variant has none
    /// cannot affect the choice, and is left out.
    fn rated_stages(&self) -> usize {
        let is_rated = |stage: &&StageSpec| {
            let first = self.catalog.models.get(&stage.variants[0]);
            self.pipeline.normalize_accuracy || first.is_some_and(|model| model.accuracy.is_some())
        };
        self.pipeline.stages.iter().filter(is_rated).count()
    }

    fn accuracies(&self, rated_stages: usize) -> Result<Vec<Option<f64>>> {
        let pipeline = self.pipeline;
        let weighed =
            pipeline.objective.goal == Goal::Weighted && pipeline.objective.accuracy.is_some();
        let value_matters = weighed || pipeline.limits.min_accuracy.is_some();
        let needed = self.stage.variants.len() > 1 || (value_matters && rated_stages == 0);
        let accuracy =
            |name: &String| match self.catalog.models.get(name).and_then(|model| model.accuracy) {
                None if needed => Err(Error::invalid(format!(
                    "model `{name}` has no accuracy, so it cannot be compared; give it an \
                     `accuracy`"
                ))),
                accuracy => Ok(accuracy),
            };
        self.stage.variants.iter().map(accuracy).collect()
    }

    fn no_price(&self, hardware: &str) -> Omission {
        let is_alike =
            |name: &str| name.len() == hardware.len() && plain_name(name) == plain_name(hardware);
        let mut priced = self.catalog.hardware.values().filter(|all| all.cost_per_hour.is_some());
        let priced_as = priced.find(|other| is_alike(&other.name)).map(|other| other.name.clone());
        Omission::Price { hardware: hardware.to_owned(), priced_as }
    }

    fn no_profile(&self, model: &str) -> Omission {
        if self.catalog.series_of(model).any(|(_, series)| series.engine.is_some()) {
            return Omission::Lengths { model: model.to_owned() };
        }
        let mut measured_inputs: Vec<String> =
            self.catalog.series_of(model).filter_map(|(key, _)| key.input.clone()).collect();
        measured_inputs.sort_unstable();
        measured_inputs.dedup();
        Omission::Profile {
            model: model.to_owned(),
            input: self.stage.input.clone(),
            measured_inputs,
        }
    }
}

/// From 0 for the least accurate to 1 for the most. Equal accuracies share a rank.
fn rank(accuracy: Option<f64>, all: &[Option<f64>]) -> f64 {
    let mut distinct: Vec<f64> = all.iter().flatten().copied().collect();
    distinct.sort_by(f64::total_cmp);
    distinct.dedup();
    match distinct.iter().position(|&other| Some(other) == accuracy) {
        Some(position) if distinct.len() > 1 => position as f64 / (distinct.len() - 1) as f64,
        _ => 1.0,
    }
}
