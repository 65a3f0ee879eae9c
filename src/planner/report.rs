//! A configuration's figures at a rate, for each stage and for the whole.

use serde::Serialize;
use utoipa::ToSchema;

use super::problem::Problem;
use crate::base::limits::{Limit, Resource};
use crate::base::numbers::at_most;
use crate::base::numbers::{bisect, tidy};
use crate::base::reason::{Explanation, Reason, Totals};
use crate::base::resources::Resources;
use crate::pipeline::{Allocation, Goal, Stage};
use crate::serving::Prediction;

/// A configuration for one steady rate, and what it will do there.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Plan {
    /// Whether it holds the SLO within every limit. If not, it is the best effort.
    pub feasible: bool,
    /// Whether it is proven to be the best plan that fits.
    pub optimal: bool,
    pub rate_rps: f64,
    pub slo_ms: f64,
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
    /// The value of the `weighted` goal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objective: Option<f64>,
    pub reasons: Vec<Explanation>,
    pub stages: Vec<StagePlan>,
    /// The totals above, with GPUs by kind.
    #[serde(skip)]
    pub resources: Resources,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct StagePlan {
    pub name: String,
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
    /// The time for one full batch.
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
}

fn predictions(problem: &Problem, allocations: &[Allocation]) -> Vec<Prediction> {
    let predict = |(index, allocation): (usize, &Allocation)| {
        problem.predict(index, &allocation.main.config, allocation.main.replicas)
    };
    allocations.iter().enumerate().map(predict).collect()
}

/// Whether the pipeline's SLO and the stages' own hold at this rate.
pub fn holds(problem: &Problem, allocations: &[Allocation]) -> bool {
    meets_slos(problem, &predictions(problem, allocations))
}

fn latency_ms(problem: &Problem, predictions: &[Prediction]) -> f64 {
    problem.slo().metric.compose(&problem.pipeline().graph, predictions)
}

fn meets_slos(problem: &Problem, predictions: &[Prediction]) -> bool {
    let mut stages = problem.stages().iter().zip(predictions);
    at_most(latency_ms(problem, predictions), problem.slo().limit_ms)
        && stages.all(|(stage, prediction)| at_most(prediction.tail_ms, stage.max_latency_ms))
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
    /// Each stage must have one pool: the model has no prediction for a mix.
    pub fn of(problem: &Problem, allocations: &[Allocation]) -> Self {
        debug_assert!(allocations.iter().all(|allocation| allocation.pools().count() == 1));
        let (rate_rps, predictions) = (problem.rate_rps(), predictions(problem, allocations));
        let stage_plan =
            |index| StagePlan::of(problem, index, &allocations[index], &predictions[index]);
        let stages: Vec<StagePlan> = (0..allocations.len()).map(stage_plan).collect();
        let total = |figure: fn(&StagePlan) -> f64| tidy(stages.iter().map(figure).sum());
        let capacity = |index: &usize| capacity_rps(problem, *index, allocations);
        let bottleneck =
            (0..allocations.len()).min_by(|a, b| capacity(a).total_cmp(&capacity(b))).unwrap_or(0);
        let power_w = stages.iter().map(|stage| stage.power_w).sum::<Option<f64>>().map(tidy);
        let offers = allocations.iter().map(|allocation| &*allocation.main.config.offer);
        let idle: Resources = allocations.iter().map(Allocation::resources).sum();
        let mut plan = Self {
            feasible: false,
            optimal: false,
            rate_rps,
            slo_ms: tidy(problem.slo().limit_ms),
            percentile: problem.slo().percentile,
            latency_ms: finite(latency_ms(problem, &predictions)),
            capacity_rps: tidy(capacity(&bottleneck)),
            utilization: stages[bottleneck].utilization,
            unserved_rps: tidy((rate_rps - capacity(&bottleneck)).max(0.0)),
            bottleneck: stages[bottleneck].name.clone(),
            accuracy: problem.pipeline().accuracy_of(offers),
            cost_per_hour: total(|stage| stage.cost_per_hour),
            cpus: total(|stage| stage.cpus),
            gpus: total(|stage| stage.gpus),
            power_w,
            joules_per_request: power_w.and_then(|watts| finite(watts / rate_rps)),
            objective: None,
            reasons: Vec::new(),
            stages,
            resources: Resources { watts: power_w.unwrap_or(0.0), ..idle },
        };
        plan.add_reasons(estimates_used(problem, allocations));
        plan.add_reasons(gpus_without_a_limit(problem, allocations));
        plan.feasible = meets_slos(problem, &predictions) && plan.broken_limits(problem).is_empty();
        plan.objective =
            (problem.objective().goal == Goal::Weighted).then(|| plan.weighted_value(problem));
        plan
    }

    pub fn add_reasons(&mut self, reasons: impl IntoIterator<Item = Reason>) {
        self.reasons.extend(reasons.into_iter().map(Explanation::from));
    }

    pub fn totals(&self) -> Totals {
        Totals { cost_per_hour: self.cost_per_hour, power_w: self.power_w, accuracy: self.accuracy }
    }

    /// The limits of the pipeline, other than its SLOs, that this plan does not keep to.
    pub fn broken_limits(&self, problem: &Problem) -> Vec<Limit> {
        let stages = || self.stages.iter().zip(problem.stages());
        let checks = [
            (Limit::Accuracy, !problem.limits().allows_accuracy(self.accuracy)),
            (Limit::MinReplicas, stages().any(|(plan, stage)| plan.replicas < stage.min_replicas)),
            (Limit::MaxReplicas, stages().any(|(plan, stage)| plan.replicas > stage.max_replicas)),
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
        let batches: f64 = self.stages.iter().map(|stage| f64::from(stage.batch)).sum();
        let reward = weights.accuracy.unwrap_or(0.0) * self.accuracy.unwrap_or(0.0);
        tidy(
            reward
                - weights.cost.unwrap_or(0.0) * self.cost_per_hour
                - weights.batch.unwrap_or(0.0) * batches,
        )
    }
}

impl StagePlan {
    fn of(
        problem: &Problem,
        index: usize,
        allocation: &Allocation,
        prediction: &Prediction,
    ) -> Self {
        let (config, count) = (&allocation.main.config, f64::from(allocation.main.replicas));
        let offer = &config.offer;
        let used = |resource| count * offer.resources.amount(resource);
        let (rate_rps, items_rps) = (problem.rate_rps(), problem.workload(index).items_rps);
        let capacity_rps = allocation.capacity_rps();
        let power_w =
            offer.watts(prediction.busy, prediction.mean_batch).map(|watts| tidy(count * watts));
        Self {
            name: problem.pipeline().stages[index].name().to_owned(),
            model: offer.model.clone(),
            hardware: offer.hardware.name.clone(),
            batch: config.batch,
            replicas: allocation.main.replicas,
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
        }
    }
}

fn estimates_used(problem: &Problem, allocations: &[Allocation]) -> Vec<Reason> {
    let mut reasons = Vec::new();
    for (stage, allocation) in problem.pipeline().stages.iter().zip(allocations) {
        let config = &allocation.main.config;
        if !config.offer.profile.fit.estimated_batches.is_empty() {
            reasons.push(Reason::Estimated {
                stage: stage.name().to_owned(),
                model: config.model().to_owned(),
                hardware: config.hardware().to_owned(),
            });
        }
    }
    reasons
}

fn gpus_without_a_limit(problem: &Problem, allocations: &[Allocation]) -> Vec<Reason> {
    let note = |(stage, allocation): (&Stage, &Allocation)| {
        allocation.main.config.offer.note_if_unlimited(stage.name(), problem.limits())
    };
    problem.pipeline().stages.iter().zip(allocations).filter_map(note).collect()
}

fn finite(value: f64) -> Option<f64> {
    value.is_finite().then(|| tidy(value))
}
