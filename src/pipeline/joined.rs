//! A pipeline joined with the catalog: all that the planner needs, with no look-ups left.

use std::sync::Arc;

use super::{
    AccuracyMethod, Actuation, Allocation, Graph, Objective, Offer, Queueing, Route, Schedule, Slo,
    Stage,
};
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::base::numbers::tidy;
use crate::base::reason::Reason;

/// It is shared, and never changes. A question with other terms is a `Problem` on the same
/// pipeline.
#[derive(Debug, Clone)]
pub struct Pipeline {
    pub slo: Slo,
    pub objective: Objective,
    pub limits: Arc<Limits>,
    pub accuracy_method: AccuracyMethod,
    pub normalize_accuracy: bool,
    pub queueing: Queueing,
    pub actuation: Actuation,
    pub schedule: Arc<Schedule>,
    pub namespace: Option<String>,
    pub graph: Arc<Graph>,
    pub routes: Vec<Route>,
    pub stages: Vec<Stage>,
    /// Every price is a whole multiple of this, or it is zero.
    pub price_step: f64,
    /// What was left out of the choice, and why.
    pub notes: Vec<Reason>,
}

impl Pipeline {
    pub fn with_delays(&self, delay_s: f64, routing_delay_s: f64) -> Arc<Self> {
        let actuation = Actuation { delay_s, routing_delay_s, ..self.actuation };
        Arc::new(Self { actuation, ..self.clone() })
    }

    /// The pipeline as it is if one stage's prompts and outputs are so many times as long.
    pub fn with_lengths(&self, stage: usize, factors: [f64; 2]) -> Arc<Self> {
        let mut changed = self.clone();
        changed.stages[stage] = self.stages[stage].with_lengths(factors);
        Arc::new(changed)
    }

    /// From a decision until the slowest stage's new replicas serve.
    pub fn startup_s(&self) -> f64 {
        let slowest_s = self.stages.iter().map(|stage| stage.spec.startup_s).fold(0.0, f64::max);
        self.actuation.delay_s + slowest_s
    }

    /// The pipeline as it is if one stage takes `factor` times its profiles' time on `hardware`.
    pub fn with_slowdown(&self, stage: usize, hardware: &str, factor: f64) -> Arc<Self> {
        let mut slowed = self.clone();
        slowed.stages[stage] = self.stages[stage].with_slowdown(hardware, factor);
        Arc::new(slowed)
    }

    pub fn has_a_language_model(&self) -> bool {
        self.stages.iter().any(|stage| stage.spec.is_a_language_model())
    }

    /// The one that a trace's lengths are for.
    pub fn last_language_model(&self) -> Option<&Stage> {
        let mut stages = self.graph.order.iter().map(|&index| &self.stages[index]);
        stages.rfind(|stage| stage.spec.is_a_language_model())
    }

    /// Any offer on this hardware, for its price and size.
    pub fn offer_on(&self, hardware: &str) -> Option<&Offer> {
        let mut offers = self.stages.iter().flat_map(|stage| stage.offers.iter());
        offers.find(|offer| offer.hardware.name == hardware).map(|offer| &**offer)
    }

    /// Of a disaggregated stage, that of its prefill pool.
    pub fn stage_index(&self, name: &str) -> Result<usize> {
        let index = self.stages.iter().position(|stage| stage.spec.name == name);
        index.ok_or_else(|| Error::not_found("stage", name))
    }

    /// The pipeline's accuracy with one offer for each stage. None if no model has one.
    pub fn accuracy_of<'a>(&self, offers: impl Iterator<Item = &'a Offer>) -> Option<f64> {
        let rated = offers.filter(|offer| self.normalize_accuracy || offer.accuracy.is_some());
        let total = rated.map(|offer| offer.score).reduce(|sum, score| sum + score)?;
        Some(tidy(self.accuracy_method.accuracy(total)))
    }

    /// The same, with a mix's accuracy as the mean by weight.
    pub fn accuracy_with(&self, allocations: &[Allocation]) -> Option<f64> {
        let is_rated =
            |one: &&Allocation| self.normalize_accuracy || one.main.config.offer.accuracy.is_some();
        let scores = allocations.iter().filter(is_rated).map(|one| one.score(self.accuracy_method));
        Some(tidy(self.accuracy_method.accuracy(scores.reduce(|sum, score| sum + score)?)))
    }

    /// Refuses a target that no priced profile covers, and a stage none of whose targets may run.
    pub fn check_targets(&self) -> Result<()> {
        for stage in &self.stages {
            for target in &stage.spec.targets {
                let mut offers = stage.offers.iter().filter(|offer| {
                    offer.hardware.name == target.hardware && target.serves(&offer.model)
                });
                if !offers.any(|offer| offer.profile.covers(target.batch)) {
                    let complaint = format!(
                        "has `{}`, but no priced profile covers its variants, hardware and batch \
                         size",
                        target.name()
                    );
                    return Err(Error::field("targets", complaint)
                        .within(format!("stage `{}`", stage.name())));
                }
            }
            if stage.offers.iter().all(|offer| stage.deployed(offer).is_empty()) {
                let complaint = "has none that `min_replica_rps` and `batches` leave anything to \
                                 run on; remove those, or add a target on the hardware that they \
                                 choose";
                return Err(
                    Error::field("targets", complaint).within(format!("stage `{}`", stage.name()))
                );
            }
        }
        Ok(())
    }
}
