//! One stage's figures in a plan.

use serde::Serialize;
use utoipa::ToSchema;

use super::problem::Problem;
use crate::base::limits::Resource;
use crate::base::numbers::tidy;
use crate::engine::Role;
use crate::pipeline::{AllocatedPool, Allocation};
use crate::serving::{Continuous, Latency, PathLatency, Workload};

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct StagePlan {
    pub name: String,
    /// Only in `pools`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// Only in the `pools` of a mix: its share of the stage's traffic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<f64>,
    pub model: String,
    pub hardware: String,
    pub batch: u32,
    pub replicas: u32,
    /// False when the latency at this batch size is fitted or estimated.
    pub measured: bool,
    /// Items a second that reach this stage.
    pub rate_rps: f64,
    /// This stage alone, queueing included, at the SLO's percentile. Null when it cannot keep up.
    pub latency_ms: Option<f64>,
    /// The time for one full batch; for a language model, for one step with all its sequences.
    pub batch_latency_ms: f64,
    pub mean_batch: f64,
    /// Items a second that its replicas serve in full batches.
    pub capacity_rps: f64,
    pub utilization: f64,
    pub accuracy: Option<f64>,
    pub cost_per_hour: f64,
    pub cpus: f64,
    pub gpus: f64,
    pub power_w: Option<f64>,
    pub joules_per_request: Option<f64>,
    #[serde(flatten)]
    pub tokens: TokenFigures,
    #[serde(flatten)]
    pub engine: EngineFigures,
    /// A disaggregated stage's prefill and decode pools. The stage has the latencies, cost and
    /// power of both, and otherwise the decode pool's figures.
    /// Or the pools of a mix. The stage has their totals, their mean accuracy and the slowest one's
    /// latencies, and otherwise the figures of the first, which has most traffic.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(no_recursion)]
    pub pools: Vec<StagePlan>,
}

/// What language models add to a plan and to their stages. A time is left out when a stage cannot
/// keep up.
#[derive(Debug, Clone, Default, Serialize, ToSchema)]
pub struct TokenFigures {
    /// Until the first token, at the SLO's percentile: for a plan from the pipeline's entry, and
    /// for a stage from its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttft_ms: Option<f64>,
    /// A request's mean gap between tokens, at that percentile. A plan's is its slowest stage's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tpot_ms: Option<f64>,
    /// Output tokens a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens_per_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_tokens_per_s: Option<f64>,
    /// The whole cost and the whole energy, against the output tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_per_million_tokens: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joules_per_token: Option<f64>,
}

/// How one replica of a language model is used.
#[derive(Debug, Clone, Default, Serialize, ToSchema)]
pub struct EngineFigures {
    /// The mean number of tokens in a replica's KV cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kv_tokens_used: Option<f64>,
    /// That as a share of the cache, if its size is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kv_utilization: Option<f64>,
    /// The items a second up to which benchmarks cover its replicas. No plan goes past it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub covered_rps: Option<f64>,
}

impl StagePlan {
    /// One for each stage as the user wrote it, with the latency of each as it is planned.
    pub(super) fn all(problem: &Problem, allocations: &[Allocation]) -> (Vec<Self>, Vec<Latency>) {
        let (mut stages, mut latencies) = (Vec::<Self>::new(), Vec::new());
        for (index, allocation) in allocations.iter().enumerate() {
            let (stage, latency) = match problem.pipeline().stages[index].spec.mix {
                true => Self::mixed(problem, index, allocation),
                false => Self::of(problem, index, &allocation.main),
            };
            match stages.pop_if(|last| last.role == Some(Role::Prefill)) {
                Some(prefill) => stages.push(prefill.joined(stage, latencies[index - 1], latency)),
                None => stages.push(stage),
            }
            latencies.push(latency);
        }
        (stages, latencies)
    }

    /// This prefill pool and its `decode` pool, as one stage.
    fn joined(self, decode: Self, own: Latency, decoding: Latency) -> Self {
        let after_prefill =
            |then: Latency| finite(PathLatency::of([own, then].into_iter()).total_ms());
        let sum = |figure: fn(&Self) -> Option<f64>| Some(tidy(figure(&self)? + figure(&decode)?));
        let cost_per_hour = tidy(self.cost_per_hour + decode.cost_per_hour);
        let power_w = sum(|pool| pool.power_w);
        let tokens = TokenFigures {
            ttft_ms: after_prefill(decoding.to_first_token()),
            prompt_tokens_per_s: self.tokens.prompt_tokens_per_s,
            ..decode.tokens.clone()
        };
        let covered_rps = self.engine.covered_rps.zip(decode.engine.covered_rps);
        let covered_rps = covered_rps.map(|(prefill, decode)| prefill.min(decode));
        Self {
            role: None,
            latency_ms: after_prefill(decoding),
            capacity_rps: self.capacity_rps.min(decode.capacity_rps),
            utilization: self.utilization.max(decode.utilization),
            cost_per_hour,
            cpus: tidy(self.cpus + decode.cpus),
            gpus: tidy(self.gpus + decode.gpus),
            power_w,
            joules_per_request: sum(|pool| pool.joules_per_request),
            tokens: tokens.priced(cost_per_hour, power_w),
            engine: EngineFigures { covered_rps, ..decode.engine.clone() },
            pools: vec![self, decode.clone()],
            ..decode
        }
    }

    pub fn is_disaggregated(&self) -> bool {
        self.pools.iter().any(|pool| pool.role.is_some())
    }

    /// In a mix, those of all its pools.
    pub fn all_replicas(&self) -> u32 {
        let mixed = self.pools.iter().filter(|pool| pool.weight.is_some());
        mixed.map(|pool| pool.replicas).sum::<u32>().max(self.replicas)
    }

    fn mixed(problem: &Problem, index: usize, mix: &Allocation) -> (Self, Latency) {
        let (mut pools, mut slowest) = (Vec::new(), Latency::new(0.0, 0.0));
        for pool in mix.pools() {
            let (plan, latency) = Self::of(problem, index, pool);
            pools.push(Self { weight: Some(tidy(pool.share)), ..plan });
            slowest = slowest.slower(latency);
        }
        let sum = |figure: fn(&Self) -> Option<f64>| {
            pools.iter().map(figure).sum::<Option<f64>>().map(tidy)
        };
        let total = |figure: fn(&Self) -> f64| tidy(pools.iter().map(figure).sum());
        let (cost_per_hour, power_w) = (total(|pool| pool.cost_per_hour), sum(|pool| pool.power_w));
        let workload = problem.workload(index);
        let engine = mix.main.config.server.continuous();
        let tokens = engine.map(|server| TokenFigures::of(server, &workload, slowest));
        let covered_rps = |pool: &Self| Some(tidy(pool.engine.covered_rps? / pool.weight?));
        let covered_rps = pools.iter().filter_map(covered_rps).reduce(f64::min);
        let plan = Self {
            weight: None,
            measured: pools.iter().all(|pool| pool.measured),
            rate_rps: tidy(workload.items_rps),
            latency_ms: finite(slowest.tail_ms),
            capacity_rps: tidy(mix.capacity_rps()),
            utilization: finite(workload.items_rps / mix.capacity_rps()).unwrap_or(0.0),
            accuracy: sum(|pool| Some(pool.accuracy? * pool.weight?)),
            cost_per_hour,
            cpus: total(|pool| pool.cpus),
            gpus: total(|pool| pool.gpus),
            power_w,
            joules_per_request: sum(|pool| pool.joules_per_request),
            tokens: tokens.unwrap_or_default().priced(cost_per_hour, power_w),
            engine: EngineFigures { covered_rps, ..pools[0].engine.clone() },
            ..pools[0].clone()
        };
        (Self { pools, ..plan }, slowest)
    }

    fn of(problem: &Problem, index: usize, pool: &AllocatedPool) -> (Self, Latency) {
        let (config, replicas) = (&pool.config, pool.replicas);
        let (offer, count, workload) =
            (&config.offer, f64::from(replicas), problem.workload(index).share(pool.share));
        let prediction = config.server.predict(replicas, &workload);
        let used = |resource| count * offer.resources.amount(resource);
        let (rate_rps, items_rps) = (problem.rate_rps(), workload.items_rps);
        let capacity_rps = count * config.server.capacity_rps();
        let power_w =
            config.watts(replicas, &workload, &prediction).map(|watts| tidy(count * watts));
        let engine = config.server.continuous();
        let tokens = engine.map(|server| TokenFigures::of(server, &workload, prediction.latency()));
        let engine = engine.map(|server| EngineFigures::of(server, replicas, &workload));
        let plan = Self {
            name: problem.pipeline().stages[index].name().to_owned(),
            role: problem.pipeline().stages[index].role,
            weight: None,
            model: offer.model.clone(),
            hardware: offer.hardware.name.clone(),
            batch: config.batch,
            replicas,
            measured: offer.profile.is_measured(config.batch),
            rate_rps: tidy(items_rps),
            latency_ms: finite(prediction.tail_ms),
            batch_latency_ms: tidy(config.server.full_batch_ms()),
            mean_batch: tidy(prediction.mean_batch),
            capacity_rps: tidy(capacity_rps),
            utilization: finite(items_rps / capacity_rps).unwrap_or(0.0),
            accuracy: offer.accuracy,
            cost_per_hour: tidy(used(Resource::Cost)),
            cpus: tidy(used(Resource::Cpus)),
            gpus: tidy(used(Resource::Gpus(None))),
            power_w,
            joules_per_request: power_w.and_then(|watts| finite(watts / rate_rps)),
            tokens: tokens.unwrap_or_default().priced(used(Resource::Cost), power_w),
            engine: engine.unwrap_or_default(),
            pools: Vec::new(),
        };
        (plan, prediction.latency())
    }
}

impl TokenFigures {
    /// Adds the figures that follow from `tokens_per_s`.
    pub(super) fn priced(self, cost_per_hour: f64, power_w: Option<f64>) -> Self {
        let per_token = |each_second: f64| finite(each_second / self.tokens_per_s?);
        Self {
            cost_per_million_tokens: per_token(1e6 * cost_per_hour / 3600.0),
            joules_per_token: power_w.and_then(per_token),
            ..self
        }
    }

    fn of(server: &Continuous, workload: &Workload, latency: Latency) -> Self {
        let [prompt, output] = server.model().traffic.mean_lengths;
        let role = server.setup().role;
        let decodes = role != Some(Role::Prefill);
        Self {
            ttft_ms: finite(latency.tokens.first_tail_ms),
            tpot_ms: finite(latency.tokens.per_token_ms).filter(|_| decodes),
            tokens_per_s: decodes.then(|| tidy(workload.items_rps * output)),
            prompt_tokens_per_s: (role != Some(Role::Decode))
                .then(|| tidy(workload.items_rps * prompt)),
            ..Self::default()
        }
    }
}

impl EngineFigures {
    fn of(server: &Continuous, replicas: u32, workload: &Workload) -> Self {
        let used = server.steady_state(replicas, workload).1.kv_tokens;
        let size = server.setup().limits.kv_tokens;
        Self {
            kv_tokens_used: Some(used.round()),
            kv_utilization: size.map(|size| tidy(used / f64::from(size))),
            covered_rps: Some(tidy(f64::from(replicas) * server.covered_rps(replicas, workload))),
        }
    }
}

pub(super) fn finite(value: f64) -> Option<f64> {
    value.is_finite().then(|| tidy(value))
}
