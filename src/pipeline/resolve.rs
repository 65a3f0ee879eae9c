//! Joins a pipeline with the catalog: all that the planner needs, with no look-ups left.

use std::sync::Arc;

use super::offers::{Offers, batch_sizes};
use super::{
    AccuracyMethod, Actuation, Config, Goal, Graph, Metric, Objective, Offer, Pipeline, Queueing,
    Slo, Stage,
};
use crate::base::bounds::MAX_CONFIGURATIONS;
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::base::numbers::{mean, tidy};
use crate::base::reason::Reason;
use crate::catalog::Catalog;
use crate::serving::{Prediction, Workload};

/// Cheap to clone, so that a what-if question is a changed copy.
#[derive(Debug, Clone)]
pub struct Resolved {
    pub slo: Slo,
    pub objective: Objective,
    pub limits: Limits,
    pub accuracy_method: AccuracyMethod,
    pub normalize_accuracy: bool,
    pub queueing: Queueing,
    pub actuation: Actuation,
    pub namespace: Option<String>,
    pub graph: Arc<Graph>,
    pub stages: Vec<ResolvedStage>,
    /// Every price is a whole multiple of this, or it is zero.
    pub price_step: f64,
    /// What was left out of the choice, and why.
    pub notes: Vec<Reason>,
}

#[derive(Debug, Clone)]
pub struct ResolvedStage {
    pub spec: Arc<Stage>,
    /// Every priced and profiled pair that the stage allows, by variant.
    pub offers: Arc<[Arc<Offer>]>,
    /// What the planner chooses from: by offer, then in rising order of batch size.
    pub configs: Arc<[Config]>,
    pub min_replicas: u32,
    pub max_replicas: u32,
    pub max_latency_ms: f64,
    /// The most that one replica carries within the SLO, if no variant reaches `min_replica_rps`.
    pub replica_rps_short: Option<f64>,
    /// The load on this stage for one request a second at the entry.
    unit_workload: Workload,
}

/// Whether measurements marked as estimates may be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Estimates {
    Allowed,
    Refused,
}

impl Resolved {
    pub fn new(pipeline: &Pipeline, catalog: &Catalog, estimates: Estimates) -> Result<Self> {
        let graph = Graph::new(&pipeline.stages)?;
        let mut notes = Vec::new();
        let mut stages = Vec::new();
        let mut room = MAX_CONFIGURATIONS;
        for (index, stage) in pipeline.stages.iter().enumerate() {
            let in_stage = |error: Error| error.within(format!("stage `{}`", stage.name));
            let offers = Offers { pipeline, stage, catalog, estimates }
                .gather(&mut notes)
                .map_err(in_stage)?;
            let configs = configs(stage, &offers, room).map_err(in_stage)?;
            room -= configs.len();
            stages.push(ResolvedStage {
                spec: Arc::new(stage.clone()),
                offers: offers.into(),
                configs: configs.into(),
                min_replicas: stage.min_replicas,
                max_replicas: stage.max_replicas,
                max_latency_ms: stage.max_latency_ms.unwrap_or(f64::INFINITY),
                replica_rps_short: None,
                unit_workload: unit_workload(pipeline, &graph, index),
            });
        }
        let derived_slo =
            || pipeline.slo.factor.unwrap_or(1.0) * stages.iter().map(base_latency_ms).sum::<f64>();
        let mut resolved = Self {
            slo: Slo {
                metric: Metric::EndToEnd,
                limit_ms: pipeline.slo.latency_ms.unwrap_or_else(derived_slo),
                percentile: pipeline.slo.percentile,
            },
            objective: pipeline.objective,
            limits: pipeline.limits.clone(),
            accuracy_method: pipeline.accuracy_method,
            normalize_accuracy: pipeline.normalize_accuracy,
            queueing: pipeline.queueing,
            actuation: Actuation::of(pipeline),
            namespace: pipeline.kubernetes.as_ref().map(|given| given.namespace.clone()),
            graph: Arc::new(graph),
            price_step: price_step(&stages),
            stages,
            notes,
        };
        resolved.check_power_is_known()?;
        (0..resolved.stages.len()).for_each(|index| resolved.hold_to_cheapest_hardware(index));
        Ok(resolved)
    }

    pub fn with_actuation_delay(&self, delay_s: f64) -> Self {
        Self { actuation: Actuation { delay_s, ..self.actuation }, ..self.clone() }
    }

    /// The load on a stage when `rate_rps` enters the pipeline.
    pub fn workload(&self, stage: usize, rate_rps: f64) -> Workload {
        let unit = self.stages[stage].unit_workload;
        Workload { items_rps: unit.items_rps * rate_rps, queueing: self.queueing, ..unit }
    }

    pub fn predict(
        &self,
        stage: usize,
        rate_rps: f64,
        config: &Config,
        replicas: u32,
    ) -> Prediction {
        config.server.predict(replicas, &self.workload(stage, rate_rps))
    }

    /// The fewest replicas that keep a stage within `latency_ms`, or else its maximum.
    pub fn replicas_within(
        &self,
        stage: usize,
        rate_rps: f64,
        config: &Config,
        latency_ms: f64,
    ) -> u32 {
        // A latency that this configuration can never reach is no reason to run the maximum.
        let latency_ms =
            latency_ms.max(2.0 * config.server.full_batch_ms().min(2.0 * config.server.floor_ms()));
        let most = self.stages[stage].max_replicas;
        let mut counts =
            self.workload(stage, rate_rps).fewest_replicas(config.server.capacity_rps())..most;
        counts
            .find(|&count| self.predict(stage, rate_rps, config, count).tail_ms <= latency_ms)
            .unwrap_or(most)
    }

    /// Any offer on this hardware, for its price and size.
    pub fn offer_on(&self, hardware: &str) -> Option<&Offer> {
        let mut offers = self.stages.iter().flat_map(|stage| stage.offers.iter());
        offers.find(|offer| offer.hardware.name == hardware).map(|offer| &**offer)
    }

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

    pub fn needs_power(&self) -> bool {
        self.objective.goal == Goal::Energy || self.limits.max_power_w.is_some()
    }

    /// The same pipeline with only what its targets can run. They must have passed `check_targets`.
    pub fn deployed(&self) -> Self {
        let mut narrowed = self.clone();
        for stage in narrowed.stages.iter_mut().filter(|stage| !stage.spec.targets.is_empty()) {
            stage.configs = stage.offers.iter().flat_map(|offer| stage.deployed(offer)).collect();
        }
        narrowed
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

    fn check_power_is_known(&self) -> Result<()> {
        let mut offers = self.stages.iter().flat_map(|stage| stage.offers.iter());
        match offers.find(|offer| self.needs_power() && offer.watts(1.0, 1.0).is_none()) {
            None => Ok(()),
            Some(offer) => {
                let lacking = match offer.hardware.idle_power_w {
                    None if offer.peak_watts() == 0.0 => "an `idle_power_w` and a `busy_power_w`",
                    None => "an `idle_power_w`",
                    Some(_) => {
                        "a `busy_power_w`, or measure `power_w`; the watts of the two phases need \
                         a measured `prompt_ms`"
                    }
                };
                Err(Error::invalid(format!(
                    "the power of `{}` on `{1}` is unknown; give hardware `{1}` {lacking}",
                    offer.model, offer.hardware.name
                )))
            }
        }
    }

    /// Applies `min_replica_rps`.
    fn hold_to_cheapest_hardware(&mut self, index: usize) {
        let stage = &self.stages[index];
        let Some(wanted_rps) = stage.spec.min_replica_rps else { return };
        let within_ms = stage.max_latency_ms.min(self.slo.limit_ms);
        let load = self.workload(index, 1.0);
        let carried = |config: &Config| config.server.highest_rate(1, &load, within_ms);
        let mut kept = Vec::new();
        for variant in stage.configs.chunk_by(|a, b| a.model() == b.model()) {
            let enough =
                variant.iter().filter(|config| carried(config) >= wanted_rps * (1.0 - 1e-9));
            let cheapest =
                enough.min_by(|a, b| a.offer.cost_per_hour().total_cmp(&b.offer.cost_per_hour()));
            let Some(cheapest) = cheapest else {
                self.notes.push(Reason::ReplicaTooSlow {
                    stage: stage.name().to_owned(),
                    model: variant[0].model().to_owned(),
                    wanted_rps,
                });
                continue;
            };
            kept.extend(
                variant.iter().filter(|config| config.hardware() == cheapest.hardware()).cloned(),
            );
        }
        if kept.is_empty() {
            self.stages[index].replica_rps_short =
                stage.configs.iter().map(carried).reduce(f64::max);
        } else {
            self.stages[index].configs = kept.into();
        }
    }
}

impl ResolvedStage {
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// The configurations of an offer that the stage's targets, if it has any, can run.
    pub fn deployed(&self, offer: &Arc<Offer>) -> Vec<Config> {
        match self.spec.target_for(&offer.model, &offer.hardware.name) {
            None if !self.spec.targets.is_empty() => Vec::new(),
            Some(target) if !target.is_adjustable() => {
                vec![Config::new(offer, target.batch.min(offer.profile.fit.max_batch))]
            }
            _ => self.configs_of(&offer.model, &offer.hardware.name).cloned().collect(),
        }
    }

    pub fn configs_of(&self, model: &str, hardware: &str) -> impl Iterator<Item = &Config> {
        let is_own =
            move |config: &&Config| config.model() == model && config.hardware() == hardware;
        self.configs.iter().filter(is_own)
    }

    /// Narrows the planner's choice.
    pub fn keep(&mut self, wanted: impl Fn(&Config) -> bool) {
        self.configs = self.configs.iter().filter(|config| wanted(config)).cloned().collect();
    }

    pub fn offer(&self, model: &str, hardware: &str) -> Option<&Arc<Offer>> {
        self.offers.iter().find(|offer| offer.model == model && offer.hardware.name == hardware)
    }

    /// Plans this stage for `factor` times its share of the pipeline's rate.
    pub fn scale_load(&mut self, factor: f64) {
        self.unit_workload.items_rps *= factor;
    }
}

fn configs(stage: &Stage, offers: &[Arc<Offer>], room: usize) -> Result<Vec<Config>> {
    let mut configs = Vec::new();
    for offer in offers {
        configs.extend(
            batch_sizes(stage, &offer.profile).into_iter().map(|batch| Config::new(offer, batch)),
        );
        if configs.len() > room {
            return Err(Error::invalid(format!(
                "the pipeline has more than {MAX_CONFIGURATIONS} combinations of variant, \
                 hardware and batch size; narrow `hardware` or `batches`"
            )));
        }
    }
    if configs.is_empty() {
        return Err(Error::field(
            "batches",
            "lists no size within a variant's measured range; measure one first",
        ));
    }
    Ok(configs)
}

fn price_step(stages: &[ResolvedStage]) -> f64 {
    const UNITS: f64 = 10_000.0;
    let mut divisor = 0.0;
    for offer in stages.iter().flat_map(|stage| stage.offers.iter()) {
        let mut units = (offer.cost_per_hour() * UNITS).round();
        if (units - offer.cost_per_hour() * UNITS).abs() > 1e-6 {
            return 0.0;
        }
        while units > 0.0 {
            (divisor, units) = (units, divisor % units);
        }
    }
    divisor / UNITS
}

fn unit_workload(pipeline: &Pipeline, graph: &Graph, index: usize) -> Workload {
    let node = &graph.nodes[index];
    Workload {
        items_rps: node.items_per_request,
        group: node.group,
        queueing: pipeline.queueing,
        batch_wait_ms: pipeline.stages[index].batch_wait_ms,
        tail: (1.0 - pipeline.slo.percentile / 100.0) / graph.width(index),
        has_parents: !node.parents.is_empty(),
        stages_after: graph.stages_after(index),
    }
}

/// The variants' mean latency at their smallest batch on their fastest hardware.
fn base_latency_ms(stage: &ResolvedStage) -> f64 {
    let fastest = |variant: &[Arc<Offer>]| {
        variant.iter().map(|offer| offer.fastest_ms()).fold(f64::INFINITY, f64::min)
    };
    mean(stage.offers.chunk_by(|a, b| a.model == b.model).map(fastest)).unwrap_or(0.0)
}
