//! A configuration's figures at a rate, for each stage and for the whole.

use serde::Serialize;
use utoipa::ToSchema;

use super::evidence::{self, is_covered};
use super::gap::Gap;
use super::problem::Problem;
use super::stage_report::{StagePlan, TokenFigures, finite};
use crate::base::limits::Limit;
use crate::base::numbers::{bisect, tidy};
use crate::base::reason::{Explanation, Reason, Totals};
use crate::base::resources::Resources;
use crate::pipeline::{Allocation, Config, Goal, Metric, Stage};
use crate::serving::Latency;

/// A configuration for one steady rate, and what it will do there.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Plan {
    /// Whether it holds the SLO within every limit. If not, it is the best effort.
    pub feasible: bool,
    /// Whether it is proven to be the best plan that fits.
    pub optimal: bool,
    /// Only with `mix`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<Gap>,
    pub rate_rps: f64,
    /// The limit on `latency_ms`. Null if the SLO has only the other two.
    pub slo_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slo_ttft_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slo_tpot_ms: Option<f64>,
    pub percentile: f64,
    /// End to end, at the SLO's percentile. Null when a stage cannot keep up.
    pub latency_ms: Option<f64>,
    /// The rate at the entry at which the bottleneck is saturated.
    pub capacity_rps: f64,
    /// The rate against that capacity.
    pub utilization: f64,
    /// The load above capacity.
    pub unserved_rps: f64,
    /// The stage with the least capacity.
    pub bottleneck: String,
    /// Over the stages whose models have one. Null if none does.
    pub accuracy: Option<f64>,
    pub cost_per_hour: f64,
    pub cpus: f64,
    pub gpus: f64,
    /// Null when a hardware's power is unknown.
    pub power_w: Option<f64>,
    pub joules_per_request: Option<f64>,
    #[serde(flatten)]
    pub tokens: TokenFigures,
    /// The value of the `weighted` goal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objective: Option<f64>,
    pub reasons: Vec<Explanation>,
    pub stages: Vec<StagePlan>,
    /// The totals above, with GPUs by kind.
    #[serde(skip)]
    pub resources: Resources,
}

/// Whether the pipeline's SLO and the stages' own hold at this rate, on loads that were measured.
pub fn holds(problem: &Problem, allocations: &[Allocation]) -> bool {
    is_covered(problem, allocations) && problem.is_met_by(&problem.latencies(allocations))
}

/// The highest rate at which the SLOs hold. With a batch wait they may fail at low rates too, so
/// the search starts from the problem's own rate if they hold there.
pub fn highest_rate(problem: &Problem, allocations: &[Allocation]) -> f64 {
    let holds_at = |rate_rps| holds(&problem.at_rate(rate_rps), allocations);
    let capacities = (0..allocations.len()).map(|index| capacity_rps(problem, index, allocations));
    let capacity = capacities.fold(f64::MAX, f64::min);
    if holds_at(capacity) {
        return capacity;
    }
    let holding_rps = if holds(problem, allocations) { problem.rate_rps() } else { 0.0 };
    bisect(holding_rps, capacity, 1e-3, holds_at)
}

/// The rate at the entry that saturates a stage.
fn capacity_rps(problem: &Problem, index: usize, allocations: &[Allocation]) -> f64 {
    allocations[index].capacity_rps() / problem.stages()[index].unit_workload.items_rps
}

impl Plan {
    pub fn of(problem: &Problem, allocations: &[Allocation]) -> Self {
        let (rate_rps, (stages, latencies)) =
            (problem.rate_rps(), StagePlan::all(problem, allocations));
        let total = |figure: fn(&StagePlan) -> f64| tidy(stages.iter().map(figure).sum());
        let capacity = |index: &usize| capacity_rps(problem, *index, allocations);
        let bottleneck =
            (0..allocations.len()).min_by(|a, b| capacity(a).total_cmp(&capacity(b))).unwrap_or(0);
        let power_w = stages.iter().map(|stage| stage.power_w).sum::<Option<f64>>().map(tidy);
        let idle: Resources = allocations.iter().map(Allocation::resources).sum();
        let cost_per_hour = total(|stage| stage.cost_per_hour);
        let [slo_ms, slo_ttft_ms, slo_tpot_ms] =
            Metric::ALL.map(|of| problem.slo().of(of).map(tidy));
        let mut plan = Self {
            feasible: false,
            optimal: false,
            gap: None,
            rate_rps,
            slo_ms,
            slo_ttft_ms,
            slo_tpot_ms,
            percentile: problem.slo().percentile,
            latency_ms: finite(Metric::EndToEnd.compose(&problem.pipeline().routes, &latencies)),
            capacity_rps: tidy(capacity(&bottleneck)),
            utilization: finite(rate_rps / capacity(&bottleneck)).unwrap_or(0.0),
            unserved_rps: tidy((rate_rps - capacity(&bottleneck)).max(0.0)),
            bottleneck: problem.pipeline().stages[bottleneck].name().to_owned(),
            accuracy: problem.pipeline().accuracy_with(allocations),
            cost_per_hour,
            cpus: total(|stage| stage.cpus),
            gpus: total(|stage| stage.gpus),
            power_w,
            joules_per_request: power_w.and_then(|watts| finite(watts / rate_rps)),
            tokens: token_figures(problem, &stages, &latencies).priced(cost_per_hour, power_w),
            objective: None,
            reasons: Vec::new(),
            stages,
            resources: Resources { watts: power_w.unwrap_or(0.0), ..idle },
        };
        plan.add_reasons(estimates_used(problem, allocations));
        plan.add_reasons(gpus_without_a_limit(problem, allocations));
        plan.add_reasons(evidence::reasons(problem, allocations));
        plan.feasible = problem.is_met_by(&latencies)
            && is_covered(problem, allocations)
            && plan.broken_limits(problem).is_empty();
        plan.objective =
            (problem.objective().goal == Goal::Weighted).then(|| plan.weighted_value(problem));
        plan
    }

    /// One for each stage as it is planned, so two for one that is disaggregated.
    pub fn pools(&self) -> impl Iterator<Item = &StagePlan> {
        self.stages.iter().flat_map(|stage| match stage.is_disaggregated() {
            true => &stage.pools[..],
            false => std::slice::from_ref(stage),
        })
    }

    pub fn time_ms(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::EndToEnd => self.latency_ms,
            Metric::FirstToken => self.tokens.ttft_ms,
            Metric::PerToken => self.tokens.tpot_ms,
        }
    }

    pub fn add_reasons(&mut self, reasons: impl IntoIterator<Item = Reason>) {
        self.reasons.extend(reasons.into_iter().map(Explanation::from));
    }

    pub fn totals(&self) -> Totals {
        Totals { cost_per_hour: self.cost_per_hour, power_w: self.power_w, accuracy: self.accuracy }
    }

    /// The limits of the pipeline, other than its SLOs, that this plan does not keep to.
    pub fn broken_limits(&self, problem: &Problem) -> Vec<Limit> {
        let stages = || self.pools().zip(problem.stages());
        let checks = [
            (Limit::Accuracy, !problem.limits().allows_accuracy(self.accuracy)),
            (
                Limit::MinReplicas,
                stages().any(|(plan, stage)| plan.all_replicas() < stage.min_replicas),
            ),
            (
                Limit::MaxReplicas,
                stages().any(|(plan, stage)| plan.all_replicas() > stage.max_replicas),
            ),
            (
                Limit::ReplicaRate,
                problem.pipeline().stages.iter().any(|stage| stage.replica_rps_short.is_some()),
            ),
        ];
        let mut broken = self.resources.binding_limits(problem.limits());
        broken.extend(checks.into_iter().filter_map(|(limit, fails)| fails.then_some(limit)));
        broken.sort_unstable();
        broken
    }

    fn weighted_value(&self, problem: &Problem) -> f64 {
        let weights = problem.objective();
        let batches: f64 = self.pools().map(|stage| f64::from(stage.batch)).sum();
        let reward = weights.accuracy.unwrap_or(0.0) * self.accuracy.unwrap_or(0.0);
        tidy(
            reward
                - weights.cost.unwrap_or(0.0) * self.cost_per_hour
                - weights.batch.unwrap_or(0.0) * batches,
        )
    }
}

fn token_figures(problem: &Problem, stages: &[StagePlan], latencies: &[Latency]) -> TokenFigures {
    if !problem.pipeline().has_a_language_model() {
        return TokenFigures::default();
    }
    let total = |figure: fn(&TokenFigures) -> Option<f64>| {
        Some(tidy(stages.iter().filter_map(|stage| figure(&stage.tokens)).sum()))
    };
    let composed = |metric: Metric| finite(metric.compose(&problem.pipeline().routes, latencies));
    TokenFigures {
        ttft_ms: composed(Metric::FirstToken),
        tpot_ms: composed(Metric::PerToken),
        tokens_per_s: total(|stage| stage.tokens_per_s),
        prompt_tokens_per_s: total(|stage| stage.prompt_tokens_per_s),
        ..TokenFigures::default()
    }
}

fn estimates_used(problem: &Problem, allocations: &[Allocation]) -> Vec<Reason> {
    let mut reasons = Vec::new();
    for (stage, config) in configs(problem, allocations) {
        if config.offer.profile.rests_on_an_estimate() {
            reasons.push(Reason::Estimated {
                stage: stage.name().to_owned(),
                model: config.model().to_owned(),
                hardware: config.hardware().to_owned(),
            });
        }
    }
    reasons.dedup();
    reasons
}

fn gpus_without_a_limit(problem: &Problem, allocations: &[Allocation]) -> Vec<Reason> {
    let note = |(stage, config): (&Stage, &Config)| {
        config.offer.note_if_unlimited(stage.name(), problem.limits())
    };
    let mut reasons = Vec::new();
    for reason in configs(problem, allocations).filter_map(note) {
        if !reasons.contains(&reason) {
            reasons.push(reason);
        }
    }
    reasons
}

/// That of each pool, with its stage.
fn configs<'a>(
    problem: &'a Problem,
    allocations: &'a [Allocation],
) -> impl Iterator<Item = (&'a Stage, &'a Config)> {
    let stages = problem.pipeline().stages.iter().zip(allocations);
    stages.flat_map(|(stage, all)| all.pools().map(move |pool| (stage, &pool.config)))
}
