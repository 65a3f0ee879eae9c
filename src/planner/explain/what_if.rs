//! Questions that users put in their own terms: pinned plans, and given configurations.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::base::bounds::{MAX_REPLICAS, check_count, check_range};
use crate::base::cancel::Cancel;
use crate::base::error::{Error, Result};
use crate::base::numbers::tidy;
use crate::base::reason::Reason;
use crate::engine::Role;
use crate::pipeline::{AllocatedPool, Allocation, Config, Menu, Metric, Stage};
use crate::planner::evidence::is_covered;
use crate::planner::problem::Problem;
use crate::planner::report::{Plan, highest_rate, holds};
use crate::planner::stage_report::StagePlan;
use crate::simulator::{Simulated, simulate};

const MOST_GIVEN_POOLS: u32 = 32;

/// Fixes part of what one stage runs. Pinning `model`, `hardware` and `batch` gives a scale-only
/// plan; pinning `hardware` and `replicas` gives a switch-only one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    /// The stage's name.
    pub name: String,
    /// One pool of a disaggregated stage. By default the pin is for both.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    pub model: Option<String>,
    pub hardware: Option<String>,
    pub batch: Option<u32>,
    pub replicas: Option<u32>,
    /// A floor: more replicas run if the load needs them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_replicas: Option<u32>,
    /// Only in an evaluation: the pools of a stage that has `mix`, in place of the fields above.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<GivenPool>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GivenPool {
    pub model: String,
    pub hardware: String,
    pub batch: u32,
    pub replicas: u32,
    /// Against the other pools' weights.
    pub weight: f64,
}

/// The problem with its choice narrowed by `pins`.
pub fn pinned(problem: &Problem, pins: &[Pin]) -> Result<Problem> {
    let mut narrowed = problem.clone();
    for (position, pin) in pins.iter().enumerate() {
        let stages = &problem.pipeline().stages;
        problem.pipeline().stage_index(&pin.name).map_err(|error| Error::invalid(error.message))?;
        let in_stage = |error: Error| error.within(format!("stage `{}`", pin.name));
        if !stages.iter().any(|stage| pin.is_for(stage)) {
            return Err(in_stage(Error::field("role", "needs a stage that is disaggregated")));
        }
        for index in (0..stages.len()).filter(|&index| pin.is_for(&stages[index])) {
            if pins[..position].iter().any(|other| other.is_for(&stages[index])) {
                return Err(Error::field("stages", format!("lists `{}` twice", pin.name)));
            }
            pin.apply(&mut narrowed, index).map_err(in_stage)?;
        }
    }
    if !narrowed.has_shared_variants() {
        return Err(Error::field("stages", "gives the two pools of a stage different models"));
    }
    Ok(narrowed)
}

impl Pin {
    pub fn is_for(&self, stage: &Stage) -> bool {
        self.name == stage.name() && (self.role.is_none() || self.role == stage.role)
    }

    pub fn is_only_a_floor(&self) -> bool {
        self.replicas.or(self.batch).is_none() && self.model.is_none() && self.hardware.is_none()
    }

    /// Whether the configuration has the model and the hardware that are pinned, if any are.
    pub fn allows(&self, config: &Config) -> bool {
        self.model.as_ref().is_none_or(|model| model == config.model())
            && self.hardware.as_ref().is_none_or(|hardware| hardware == config.hardware())
    }

    fn apply(&self, problem: &mut Problem, stage: usize) -> Result<()> {
        if !self.pools.is_empty() {
            return Err(Error::field("pools", "can be given only in an evaluation"));
        }
        if let Some(replicas) = self.replicas {
            check_count("replicas", replicas, 1..=MAX_REPLICAS)?;
            problem.fix_replicas(stage, replicas);
        }
        if let Some(floor) = self.min_replicas {
            if self.replicas.is_some() {
                return Err(Error::field("min_replicas", "cannot be given beside `replicas`"));
            }
            let most = problem.stages()[stage].max_replicas;
            if floor > most {
                let complaint = format!("is {floor}, but `max_replicas` is {most}");
                return Err(Error::field("min_replicas", complaint));
            }
            problem.raise_min_replicas(stage, floor);
        }
        let menu = self.narrow(&problem.stages()[stage].menu).ok_or_else(not_profiled)?;
        problem.set_menu(stage, menu);
        Ok(())
    }

    fn mix(&self, stage: &Stage, menu: &Menu) -> Result<Allocation> {
        if !stage.spec.mix {
            return Err(Error::field("pools", "needs a stage that has `mix`"));
        }
        check_count("pools", self.pools.len() as u32, 1..=MOST_GIVEN_POOLS)?;
        let pool = |given: &GivenPool| {
            check_count("replicas", given.replicas, 1..=MAX_REPLICAS)?;
            let (model, hardware) = (Some(given.model.clone()), Some(given.hardware.clone()));
            let pin = Self { model, hardware, batch: Some(given.batch), ..self.clone() };
            let named =
                format!("`{}` on `{}` at batch {}", given.model, given.hardware, given.batch);
            let config = pin.narrow(menu).ok_or_else(|| not_profiled().within(named))?[0].clone();
            check_range("weight", given.weight, 0.0..=1e9)?;
            Ok(AllocatedPool { config, replicas: given.replicas, share: given.weight })
        };
        let pools = self.pools.iter().map(pool).collect::<Result<_>>()?;
        let mix =
            Allocation::of_pools(pools).filter(|_| self.pools.iter().any(|it| it.weight > 0.0));
        mix.ok_or_else(|| Error::field("weight", "must be above 0 for some pool"))
    }

    /// A pinned batch size need not be on the menu, as long as the profile covers it.
    fn narrow(&self, menu: &Menu) -> Option<Menu> {
        let allowed = menu.filtered(|config| self.allows(config))?;
        let Some(batch) = self.batch else { return Some(allowed) };
        let by_offer = allowed.by_offer();
        let offers = by_offer.map(|configs| &configs[0].offer);
        let covering = offers.filter(|offer| offer.profile.covers(batch));
        Menu::new(covering.map(|offer| Config::new(offer, batch)))
    }
}

fn not_profiled() -> Error {
    Error::invalid(
        "no priced variant of the stage is profiled for this model, hardware and batch size",
    )
}

/// The configuration that `stages` gives in full.
pub fn given(problem: &Problem, stages: &[Pin]) -> Result<Vec<Allocation>> {
    let without_pools = |pin: &Pin| Pin { pools: Vec::new(), ..pin.clone() };
    let narrowed = pinned(problem, &Vec::from_iter(stages.iter().map(without_pools)))?;
    let allocation = |(index, stage): (usize, &Stage)| {
        let pin = stages.iter().find(|pin| pin.is_for(stage));
        if let Some(pin) = pin.filter(|pin| !pin.pools.is_empty()) {
            let mix = pin.mix(stage, &problem.stages()[index].menu);
            return mix.map_err(|error| error.within(format!("stage `{}`", pin.name)));
        }
        match (pin.and_then(|pin| pin.replicas), &narrowed.stages()[index].menu[..]) {
            (Some(replicas), [config]) => Ok(Allocation::single(config.clone(), replicas)),
            _ => Err(Error::field(
                "stages",
                format!("must give `{}` its model, hardware, batch and replicas", stage.name()),
            )),
        }
    };
    problem.pipeline().stages.iter().enumerate().map(allocation).collect()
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
    /// Present when simulated; each time and `feasible` then come from the simulation too.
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
        let relief = |(index, pool): (usize, &StagePlan)| {
            let mut more = allocations.to_vec();
            more[index].main.replicas += 1;
            (highest_rate(problem, &more), pool.utilization, pool.name.clone())
        };
        let mut reliefs: Vec<_> = plan.pools().enumerate().map(relief).collect();
        reliefs.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1)));
        let mut bottlenecks = Vec::new();
        for (.., name) in reliefs {
            if !bottlenecks.contains(&name) {
                bottlenecks.push(name);
            }
        }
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
        (plan.tokens.ttft_ms, plan.tokens.tpot_ms) = (simulated.ttft_ms, simulated.tpot_ms);
        let mut times = simulated.stages.iter();
        for stage in &mut plan.stages {
            let roles = if stage.is_disaggregated() { stage.pools.len() } else { 0 };
            for (pool, times) in stage.pools[..roles].iter_mut().zip(&mut times.clone()) {
                pool.take_times(times.alone);
            }
            let last = times.nth(roles.saturating_sub(1));
            last.into_iter().for_each(|times| stage.take_times(times.with_prefill));
        }
        let keeps_up = plan.unserved_rps == 0.0 && is_covered(problem, allocations);
        let own_slos_hold = plan.pools().zip(problem.stages()).all(|(plan, stage)| {
            plan.latency_ms.is_none_or(|latency_ms| latency_ms <= stage.max_latency_ms)
        });
        let is_kept = |(metric, limit_ms): (Metric, f64)| plan.time_ms(metric) <= Some(limit_ms);
        plan.feasible = keeps_up
            && own_slos_hold
            && problem.slo().limits().all(is_kept)
            && plan.broken_limits(problem).is_empty();
        evaluation.simulated = Some(simulated);
        Ok(evaluation)
    }
}

impl StagePlan {
    fn take_times(&mut self, [latency_ms, ttft_ms, tpot_ms]: [Option<f64>; 3]) {
        (self.latency_ms, self.tokens.ttft_ms, self.tokens.tpot_ms) =
            (latency_ms, ttft_ms, tpot_ms);
    }
}
