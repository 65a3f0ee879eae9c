//! What one solve is asked.

use std::sync::Arc;

use crate::base::bounds::{LATENCY_MS, MAX_REPLICAS};
use crate::base::limits::Limits;
use crate::base::numbers::at_most;
use crate::base::reason::{Explanation, MixReason};
use crate::base::resources::Resources;
use crate::engine::Role;
use crate::pipeline::{
    AllocatedPool, Allocation, Config, Goal, Menu, Objective, Offer, Pipeline, Slo, Stage,
};
use crate::serving::{Latency, Prediction, Queueing, Workload};

/// Out of reach yet finite, as the search divides by it.
pub(super) const NO_LIMIT_MS: f64 = 100.0 * *LATENCY_MS.end();

/// A pipeline at one rate. Its terms start as the pipeline's own, and a what-if question is a copy
/// with some of them changed. Copies share all that they do not change.
#[derive(Debug, Clone)]
pub struct Problem {
    pipeline: Arc<Pipeline>,
    rate_rps: f64,
    slo: Slo,
    limits: Arc<Limits>,
    objective: Objective,
    stages: Arc<[StageTerms]>,
}

/// What is asked of one stage, and what it may run.
#[derive(Debug, Clone)]
pub struct StageTerms {
    pub menu: Menu,
    pub min_replicas: u32,
    pub max_replicas: u32,
    /// Infinite unless it has an SLO of its own.
    pub max_latency_ms: f64,
    /// For each request a second at the entry.
    pub unit_workload: Workload,
    /// Set if it stands in for a mix: the replicas that have the mix's resources.
    pub stands_in: Option<u32>,
}

impl Problem {
    pub fn new(pipeline: &Arc<Pipeline>, rate_rps: f64) -> Self {
        let terms = |stage: &Stage| StageTerms {
            menu: stage.menu.clone(),
            min_replicas: stage.spec.min_replicas,
            max_replicas: stage.spec.max_replicas,
            max_latency_ms: stage.spec.max_latency_ms.unwrap_or(f64::INFINITY),
            unit_workload: stage.unit_workload,
            stands_in: None,
        };
        Self {
            pipeline: Arc::clone(pipeline),
            rate_rps,
            slo: pipeline.slo,
            limits: Arc::clone(&pipeline.limits),
            objective: pipeline.objective,
            stages: pipeline.stages.iter().map(terms).collect(),
        }
    }

    pub fn pipeline(&self) -> &Arc<Pipeline> {
        &self.pipeline
    }

    /// Requests a second at the entry.
    pub fn rate_rps(&self) -> f64 {
        self.rate_rps
    }

    pub fn slo(&self) -> Slo {
        self.slo
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn objective(&self) -> Objective {
        self.objective
    }

    /// In the order of the pipeline's stages.
    pub fn stages(&self) -> &[StageTerms] {
        &self.stages
    }

    /// It is the same for every stage.
    pub fn queueing(&self) -> Queueing {
        self.stages[0].unit_workload.queueing
    }

    pub fn needs_power(&self) -> bool {
        self.objective.needs_power(&self.limits)
    }

    pub fn workload(&self, stage: usize) -> Workload {
        self.stages[stage].unit_workload.times(self.rate_rps)
    }

    pub fn mixed_stages(&self) -> impl Iterator<Item = usize> {
        (0..self.stages.len()).filter(|&index| self.pipeline.stages[index].spec.mix)
    }

    /// Whether some stage allows a mix, and there is load to split.
    pub fn may_mix(&self) -> bool {
        self.mixed_stages().next().is_some() && self.rate_rps() > 0.0
    }

    /// For an answer that leaves mixes out.
    pub fn note_on_single_pools(&self) -> Option<Explanation> {
        self.mixed_stages().next().map(|_| MixReason::NotTried.into())
    }

    fn predict_pool(&self, stage: usize, pool: &AllocatedPool) -> Prediction {
        pool.config.server.predict(pool.replicas, &self.workload(stage).share(pool.share))
    }

    /// The one that comes nearest to the SLO.
    pub(super) fn slowest_pool<'a>(&self, stage: usize, mix: &'a Allocation) -> &'a AllocatedPool {
        let reached_ms = |pool: &&AllocatedPool| {
            let mut latencies = self.least_latencies();
            latencies[stage] = self.predict_pool(stage, pool).latency();
            self.slo.reached_ms(&self.pipeline.routes, &latencies)
        };
        mix.pools().max_by(|a, b| reached_ms(a).total_cmp(&reached_ms(b))).unwrap_or(&mix.main)
    }

    /// With the watts of the work, if they matter.
    pub fn resources(&self, stage: usize, allocation: &Allocation) -> Resources {
        let watts = |pool: &AllocatedPool| {
            let (workload, prediction) =
                (self.workload(stage).share(pool.share), self.predict_pool(stage, pool));
            Some(
                f64::from(pool.replicas)
                    * pool.config.watts(pool.replicas, &workload, &prediction)?,
            )
        };
        let mut resources = allocation.resources();
        if self.needs_power() {
            resources.watts = allocation.pools().filter_map(watts).sum();
        }
        resources
    }

    pub fn predict(&self, stage: usize, config: &Config, replicas: u32) -> Prediction {
        config.server.predict(replicas, &self.workload(stage))
    }

    /// One for each stage. A mix has that of its slowest pool.
    pub fn latencies(&self, allocations: &[Allocation]) -> Vec<Latency> {
        let latency = |(stage, allocation): (usize, &Allocation)| {
            let pools = allocation.pools().map(|pool| self.predict_pool(stage, pool).latency());
            pools.reduce(Latency::slower).unwrap_or(Latency::OVERLOADED)
        };
        allocations.iter().enumerate().map(latency).collect()
    }

    /// Whether every stage keeps up, within the pipeline's SLO and its own.
    pub(super) fn is_met_by(&self, latencies: &[Latency]) -> bool {
        let mut stages = self.stages.iter().zip(latencies);
        at_most(self.slo.reached_ms(&self.pipeline.routes, latencies), self.slo.limit_ms())
            && stages.all(|(stage, latency)| {
                latency.tail_ms.is_finite() && at_most(latency.tail_ms, stage.max_latency_ms)
            })
    }

    /// The fewest replicas that keep a stage within `latency_ms`, or else its maximum.
    pub fn replicas_within(&self, stage: usize, config: &Config, latency_ms: f64) -> u32 {
        let (server, workload) = (&config.server, self.workload(stage));
        // A latency that this configuration can never reach is no reason to run the maximum.
        let latency_ms = latency_ms.max(2.0 * server.full_batch_ms().min(2.0 * server.floor_ms()));
        let most = self.stages[stage].max_replicas;
        let mut counts = server.fewest_replicas(&workload)..most;
        counts.find(|&count| server.predict(count, &workload).tail_ms <= latency_ms).unwrap_or(most)
    }

    /// For each stage, the least of each figure on any idle configuration.
    pub fn least_latencies(&self) -> Vec<Latency> {
        let least = |stage: &StageTerms| {
            let all =
                stage.menu.iter().map(|config| config.server.least_latency(&stage.unit_workload));
            all.fold(Latency::OVERLOADED, Latency::min)
        };
        self.stages.iter().map(least).collect()
    }

    /// The least SLO, as `Slo::limit_ms`, that idle stages on their fastest configurations keep to.
    pub fn fastest_path_ms(&self) -> f64 {
        self.slo.reached_ms(&self.pipeline.routes, &self.least_latencies())
    }

    /// Whether each disaggregated stage has a variant that both its pools may run.
    pub(super) fn has_shared_variants(&self) -> bool {
        let narrowed = self.by_shared_variant();
        narrowed.is_none_or(|problems| problems.first().is_some_and(Self::has_shared_variants))
    }

    /// For each variant that the first stage with a choice could run in both its prefill and its
    /// decode pool, the problem in which both do. None once no such stage has a choice.
    pub(super) fn by_shared_variant(&self) -> Option<Vec<Self>> {
        let has_a_choice = |&prefill: &usize| {
            let mut configs = self.stages[prefill..][..2].iter().flat_map(|pool| pool.menu.iter());
            configs.any(|config| config.model() != self.stages[prefill].menu[0].model())
        };
        let is_prefill = |&index: &usize| self.pipeline.stages[index].role == Some(Role::Prefill);
        let prefill = (0..self.stages.len()).filter(is_prefill).find(has_a_choice)?;
        let running = |model: &String| {
            let mut narrowed = self.clone();
            for pool in [prefill, prefill + 1] {
                let menu = self.stages[pool].menu.filtered(|config| config.model() == model)?;
                narrowed.set_menu(pool, menu);
            }
            Some(narrowed)
        };
        Some(self.pipeline.stages[prefill].spec.variants.iter().filter_map(running).collect())
    }
}

/// The same problem with one term changed.
impl Problem {
    pub fn at_rate(&self, rate_rps: f64) -> Self {
        Self { rate_rps, ..self.clone() }
    }

    pub fn with_goal(&self, goal: Goal) -> Self {
        Self { objective: goal.into(), ..self.clone() }
    }

    pub fn with_limits(&self, limits: Limits) -> Self {
        Self { limits: Arc::new(limits), ..self.clone() }
    }

    pub fn with_slo(&self, slo: Slo) -> Self {
        Self { slo, ..self.clone() }
    }

    /// Its other limits change in proportion.
    pub fn with_slo_ms(&self, limit_ms: f64) -> Self {
        self.with_slo(self.slo.scaled_to(limit_ms))
    }

    /// The stages' own SLOs stay.
    pub fn without_slo(&self) -> Self {
        self.with_slo_ms(NO_LIMIT_MS)
    }

    pub fn without_stage_slos(&self) -> Self {
        self.with_each_stage(|terms| terms.max_latency_ms = f64::INFINITY)
    }

    /// Stages whose benchmarks cover no number of replicas are planned from the fit alone.
    pub(super) fn extrapolating_where_nothing_is_covered(&self) -> Self {
        self.with_each_stage(|terms| {
            let workload = terms.unit_workload.times(self.rate_rps);
            let covers_none = |config: &Config| {
                config
                    .server
                    .continuous()
                    .is_some_and(|one| one.covered_rps(terms.max_replicas, &workload) == 0.0)
            };
            terms.unit_workload.extrapolates = terms.menu.iter().all(covers_none);
        })
    }

    pub fn without_queueing(&self) -> Self {
        self.with_each_stage(|terms| terms.unit_workload.queueing = Queueing::None)
    }

    /// A stage with targets gets the menu of what they can run, which `Pipeline::check_targets`
    /// makes sure is not empty.
    pub fn deployed(&self) -> Self {
        let mut narrowed = self.clone();
        for (index, stage) in self.pipeline.stages.iter().enumerate() {
            let deployed = stage.offers.iter().flat_map(|offer| stage.deployed(offer));
            if !stage.spec.targets.is_empty()
                && let Some(menu) = Menu::new(deployed)
            {
                narrowed.set_menu(index, menu);
            }
        }
        narrowed
    }

    fn with_each_stage(&self, change: impl Fn(&mut StageTerms)) -> Self {
        let mut changed = self.clone();
        Arc::make_mut(&mut changed.stages).iter_mut().for_each(change);
        changed
    }
}

/// Changes to the terms of one stage.
impl Problem {
    pub fn set_menu(&mut self, stage: usize, menu: Menu) {
        self.terms_mut(stage).menu = menu;
    }

    pub fn fix_replicas(&mut self, stage: usize, replicas: u32) {
        let terms = self.terms_mut(stage);
        (terms.min_replicas, terms.max_replicas) = (replicas, replicas);
    }

    /// As far as the maximum allows.
    pub fn raise_min_replicas(&mut self, stage: usize, replicas: u32) {
        let terms = self.terms_mut(stage);
        terms.min_replicas = replicas.clamp(terms.min_replicas, terms.max_replicas);
    }

    pub fn raise_max_replicas(&mut self, stage: usize, replicas: u32) {
        let terms = self.terms_mut(stage);
        terms.max_replicas = terms.max_replicas.max(replicas);
    }

    /// As far as the minimum allows.
    pub fn lower_max_replicas(&mut self, stage: usize, replicas: u32) {
        let terms = self.terms_mut(stage);
        terms.max_replicas = replicas.clamp(terms.min_replicas, terms.max_replicas);
    }

    pub fn set_stage_slo_ms(&mut self, stage: usize, latency_ms: f64) {
        self.terms_mut(stage).max_latency_ms = latency_ms;
    }

    /// Plans the stage for `factor` times its share of the rate.
    pub fn scale_workload(&mut self, stage: usize, factor: f64) {
        self.terms_mut(stage).unit_workload.items_rps *= factor;
    }

    /// Leaves the stage one choice, so that the other stages can be solved beside a mix. It has the
    /// latency of `pool`, and the accuracy, cost and resources of the whole `mix`.
    pub fn stand_in(&mut self, stage: usize, mix: &Allocation, pool: &AllocatedPool) {
        let offer = Offer {
            score: mix.score(self.pipeline.accuracy_method),
            resources: mix.resources().scaled(f64::from(pool.replicas).recip()),
            ..Offer::clone(&pool.config.offer)
        };
        self.fix_replicas(stage, pool.replicas);
        let terms = self.terms_mut(stage);
        terms.menu = Menu::only(Config { offer: Arc::new(offer), ..pool.config.clone() });
        terms.stands_in = Some(pool.replicas);
        terms.unit_workload = terms.unit_workload.share(pool.share);
    }

    /// Lets a stand-in have any number of replicas.
    pub fn open_replicas(&mut self, stage: usize) {
        let terms = self.terms_mut(stage);
        (terms.min_replicas, terms.max_replicas) = (1, MAX_REPLICAS);
    }

    fn terms_mut(&mut self, stage: usize) -> &mut StageTerms {
        &mut Arc::make_mut(&mut self.stages)[stage]
    }
}
