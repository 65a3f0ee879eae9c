//! Questions that users put in their own terms: pinned plans, and given configurations.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::base::bounds::{MAX_REPLICAS, check_count};
use crate::base::cancel::Cancel;
use crate::base::error::{Error, Result};

use crate::base::numbers::tidy;
use crate::base::reason::Reason;
use crate::pipeline::{Allocation, Config, Resolved, ResolvedStage};
use crate::planner::report::{Plan, highest_rate, holds};
use crate::simulator::{Simulated, simulate};

/// Fixes part of what one stage runs. Pinning `model`, `hardware` and `batch` gives a scale-only
/// plan; pinning `hardware` and `replicas` gives a switch-only one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    /// The stage's name.
    pub name: String,
    pub model: Option<String>,
    pub hardware: Option<String>,
    pub batch: Option<u32>,
    pub replicas: Option<u32>,
}

/// The pipeline with its choice narrowed by `pins`.
pub fn pinned(pipeline: &Resolved, pins: &[Pin]) -> Result<Resolved> {
    let mut narrowed = pipeline.clone();
    for (position, pin) in pins.iter().enumerate() {
        let index =
            pipeline.stage_index(&pin.name).map_err(|error| Error::invalid(error.message))?;
        if pins[..position].iter().any(|other| other.name == pin.name) {
            return Err(Error::field("stages", format!("lists `{}` twice", pin.name)));
        }
        pin.apply(&mut narrowed.stages[index])
            .map_err(|error| error.within(format!("stage `{}`", pin.name)))?;
    }
    Ok(narrowed)
}

impl Pin {
    /// Whether the configuration has the model and the hardware that are pinned, if any are.
    pub fn allows(&self, config: &Config) -> bool {
        self.model.as_ref().is_none_or(|model| model == config.model())
            && self.hardware.as_ref().is_none_or(|hardware| hardware == config.hardware())
    }

    fn apply(&self, stage: &mut ResolvedStage) -> Result<()> {
        if let Some(replicas) = self.replicas {
            check_count("replicas", replicas, 1..=MAX_REPLICAS)?;
            (stage.min_replicas, stage.max_replicas) = (replicas, replicas);
        }
        stage.keep(|config| self.allows(config));
        if let Some(batch) = self.batch {
            let offers = stage.configs.chunk_by(|a, b| std::sync::Arc::ptr_eq(&a.offer, &b.offer));
            let covering =
                offers.map(|configs| &configs[0].offer).filter(|offer| offer.profile.covers(batch));
            stage.configs = covering.map(|offer| Config::new(offer, batch)).collect();
        }
        if stage.configs.is_empty() {
            let message = "no priced variant of the stage is profiled for this model, hardware \
                           and batch size";
            return Err(Error::invalid(message));
        }
        Ok(())
    }
}

/// The configuration that `stages` gives in full.
pub fn given(pipeline: &Resolved, stages: &[Pin]) -> Result<Vec<Allocation>> {
    let narrowed = pinned(pipeline, stages)?;
    let allocation = |stage: &ResolvedStage| {
        let pin = stages.iter().find(|pin| pin.name == stage.name());
        match (pin.and_then(|pin| pin.replicas), &stage.configs[..]) {
            (Some(replicas), [config]) => Ok(Allocation::single(config.clone(), replicas)),
            _ => Err(Error::field(
                "stages",
                format!("must give `{}` its model, hardware, batch and replicas", stage.name()),
            )),
        }
    };
    narrowed.stages.iter().map(allocation).collect()
}

/// What a given configuration does at a rate.
#[derive(Debug, Serialize, ToSchema)]
pub struct Evaluation {
    #[serde(flatten)]
    pub plan: Plan,
    /// The highest rate at which it holds the SLO, by the model.
    pub max_rate_rps: f64,
    /// The stages, the one on which another replica raises that rate most coming first.
    pub bottlenecks: Vec<String>,
    /// Present when simulated; each `latency_ms` and `feasible` then come from the simulation too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub simulated: Option<Simulated>,
}

impl Evaluation {
    pub fn by_model(pipeline: &Resolved, rate_rps: f64, allocations: &[Allocation]) -> Self {
        let mut plan = Plan::of(pipeline, rate_rps, allocations);
        let max_rate_rps = tidy(highest_rate(pipeline, allocations, rate_rps));
        if !holds(pipeline, rate_rps, allocations) {
            plan.add_reasons([Reason::HoldsOnlyUpTo { rate_rps: max_rate_rps }]);
        }
        plan.add_reasons(plan.broken_limits(pipeline).into_iter().map(Reason::LimitBroken));
        let relief = |index: usize| {
            let mut more = allocations.to_vec();
            more[index].main.replicas += 1;
            (highest_rate(pipeline, &more, rate_rps), plan.stages[index].utilization, index)
        };
        let mut reliefs: Vec<_> = (0..allocations.len()).map(relief).collect();
        reliefs.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1)));
        let bottlenecks = reliefs.iter().map(|relief| plan.stages[relief.2].name.clone()).collect();
        Self { plan, max_rate_rps, bottlenecks, simulated: None }
    }

    pub fn by_simulation(
        pipeline: &Resolved,
        rate_rps: f64,
        allocations: &[Allocation],
        requests: usize,
        seed: u64,
        cancel: &Cancel,
    ) -> Result<Self> {
        let simulated = simulate(pipeline, allocations, rate_rps, requests, seed, cancel)?;
        let mut evaluation = Self::by_model(pipeline, rate_rps, allocations);
        let plan = &mut evaluation.plan;
        plan.latency_ms = Some(simulated.latency_ms);
        for (stage, latency_ms) in plan.stages.iter_mut().zip(&simulated.stage_latencies_ms) {
            stage.latency_ms = *latency_ms;
        }
        let keeps_up = plan.unserved_rps == 0.0;
        let mut stages = plan.stages.iter().zip(&pipeline.stages);
        let own_slos_hold =
            stages.all(|(plan, stage)| plan.latency_ms.is_none_or(|ms| ms <= stage.max_latency_ms));
        plan.feasible = keeps_up
            && own_slos_hold
            && simulated.latency_ms <= pipeline.slo.limit_ms
            && plan.broken_limits(pipeline).is_empty();
        evaluation.simulated = Some(simulated);
        Ok(evaluation)
    }
}
