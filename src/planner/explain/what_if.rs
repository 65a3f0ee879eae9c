//! Questions that users put in their own terms: pinned plans, and given configurations.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::base::bounds::{MAX_REPLICAS, check_count};
use crate::base::cancel::Cancel;
use crate::base::error::{Error, Result};
use crate::base::numbers::tidy;
use crate::base::reason::Reason;
use crate::pipeline::{Allocation, Config, Menu, Stage};
use crate::planner::problem::{Problem, StageTerms};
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

/// The problem with its choice narrowed by `pins`.
pub fn pinned(problem: &Problem, pins: &[Pin]) -> Result<Problem> {
    let mut narrowed = problem.clone();
    for (position, pin) in pins.iter().enumerate() {
        let index = problem
            .pipeline()
            .stage_index(&pin.name)
            .map_err(|error| Error::invalid(error.message))?;
        if pins[..position].iter().any(|other| other.name == pin.name) {
            return Err(Error::field("stages", format!("lists `{}` twice", pin.name)));
        }
        pin.apply(&mut narrowed, index)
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

    fn apply(&self, problem: &mut Problem, stage: usize) -> Result<()> {
        if let Some(replicas) = self.replicas {
            check_count("replicas", replicas, 1..=MAX_REPLICAS)?;
            problem.fix_replicas(stage, replicas);
        }
        let Some(menu) = self.narrow(&problem.stages()[stage].menu) else {
            let message = "no priced variant of the stage is profiled for this model, hardware \
                           and batch size";
            return Err(Error::invalid(message));
        };
        problem.set_menu(stage, menu);
        Ok(())
    }

    /// A pinned batch size need not be on the menu, as long as the profile covers it.
    fn narrow(&self, menu: &Menu) -> Option<Menu> {
        let allowed = menu.filtered(|config| self.allows(config))?;
        let Some(batch) = self.batch else { return Some(allowed) };
        let by_offer = allowed.chunk_by(|a, b| std::sync::Arc::ptr_eq(&a.offer, &b.offer));
        let offers = by_offer.map(|configs| &configs[0].offer);
        let covering = offers.filter(|offer| offer.profile.covers(batch));
        Menu::new(covering.map(|offer| Config::new(offer, batch)))
    }
}

/// The configuration that `stages` gives in full.
pub fn given(problem: &Problem, stages: &[Pin]) -> Result<Vec<Allocation>> {
    let narrowed = pinned(problem, stages)?;
    let allocation = |(stage, terms): (&Stage, &StageTerms)| {
        let pin = stages.iter().find(|pin| pin.name == stage.name());
        match (pin.and_then(|pin| pin.replicas), &terms.menu[..]) {
            (Some(replicas), [config]) => Ok(Allocation::single(config.clone(), replicas)),
            _ => Err(Error::field(
                "stages",
                format!("must give `{}` its model, hardware, batch and replicas", stage.name()),
            )),
        }
    };
    problem.pipeline().stages.iter().zip(narrowed.stages()).map(allocation).collect()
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
    pub fn by_model(problem: &Problem, allocations: &[Allocation]) -> Self {
        let mut plan = Plan::of(problem, allocations);
        let max_rate_rps = tidy(highest_rate(problem, allocations));
        if !holds(problem, allocations) {
            plan.add_reasons([Reason::HoldsOnlyUpTo { rate_rps: max_rate_rps }]);
        }
        plan.add_reasons(plan.broken_limits(problem).into_iter().map(Reason::LimitBroken));
        let relief = |index: usize| {
            let mut more = allocations.to_vec();
            more[index].main.replicas += 1;
            (highest_rate(problem, &more), plan.stages[index].utilization, index)
        };
        let mut reliefs: Vec<_> = (0..allocations.len()).map(relief).collect();
        reliefs.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1)));
        let bottlenecks = reliefs.iter().map(|relief| plan.stages[relief.2].name.clone()).collect();
        Self { plan, max_rate_rps, bottlenecks, simulated: None }
    }

    pub fn by_simulation(
        problem: &Problem,
        allocations: &[Allocation],
        requests: usize,
        seed: u64,
        cancel: &Cancel,
    ) -> Result<Self> {
        let simulated =
            simulate(problem.pipeline(), allocations, problem.rate_rps(), requests, seed, cancel)?;
        let mut evaluation = Self::by_model(problem, allocations);
        let plan = &mut evaluation.plan;
        plan.latency_ms = Some(simulated.latency_ms);
        for (stage, latency_ms) in plan.stages.iter_mut().zip(&simulated.stage_latencies_ms) {
            stage.latency_ms = *latency_ms;
        }
        let keeps_up = plan.unserved_rps == 0.0;
        let mut stages = plan.stages.iter().zip(problem.stages());
        let own_slos_hold =
            stages.all(|(plan, stage)| plan.latency_ms.is_none_or(|ms| ms <= stage.max_latency_ms));
        plan.feasible = keeps_up
            && own_slos_hold
            && simulated.latency_ms <= problem.slo().limit_ms
            && plan.broken_limits(problem).is_empty();
        evaluation.simulated = Some(simulated);
        Ok(evaluation)
    }
}
