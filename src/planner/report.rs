//! A configuration's figures at a rate, for each stage and for the whole.

use serde::Serialize;
use utoipa::ToSchema;

use super::limit::Limit;
use crate::base::numbers::tolerance;
use crate::base::numbers::{bisect, tidy};
use crate::base::reason::{Code, Reason};
use crate::pipeline::{Choice, Goal, GpuLimit, Resolved, ResolvedStage};
use crate::serving::{PathLatency, Prediction};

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
    pub reasons: Vec<Reason>,
    pub stages: Vec<StagePlan>,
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

fn predictions(pipeline: &Resolved, rate_rps: f64, choices: &[Choice]) -> Vec<Prediction> {
    let predict = |(index, choice): (usize, &Choice)| {
        pipeline.predict(index, rate_rps, &choice.config, choice.replicas)
    };
    choices.iter().enumerate().map(predict).collect()
}

fn end_to_end_ms(pipeline: &Resolved, predictions: &[Prediction]) -> f64 {
    let along = |path: &Vec<usize>| {
        PathLatency::of(path.iter().map(|&stage| predictions[stage])).total_ms()
    };
    pipeline.graph.paths.iter().map(along).fold(0.0, f64::max)
}

fn within(value: f64, limit: f64) -> bool {
    value <= limit + 2.0 * tolerance(limit)
}

/// Whether the pipeline's SLO and the stages' own hold at this rate.
pub fn holds(pipeline: &Resolved, rate_rps: f64, choices: &[Choice]) -> bool {
    meets_slos(pipeline, &predictions(pipeline, rate_rps, choices))
}

fn meets_slos(pipeline: &Resolved, predictions: &[Prediction]) -> bool {
    let mut stages = pipeline.stages.iter().zip(predictions);
    within(end_to_end_ms(pipeline, predictions), pipeline.slo_ms)
        && stages.all(|(stage, prediction)| within(prediction.tail_ms, stage.max_latency_ms))
}

/// The highest rate at which the SLOs hold. With a batch wait they may fail at low rates too, so
/// the search starts from `near_rps` if they hold there.
pub fn highest_rate(pipeline: &Resolved, choices: &[Choice], near_rps: f64) -> f64 {
    let holds_at = |rate_rps| holds(pipeline, rate_rps, choices);
    let capacity = (0..choices.len())
        .map(|index| capacity_rps(pipeline, index, choices))
        .fold(f64::MAX, f64::min);
    if holds_at(capacity) {
        return capacity;
    }
    bisect(if holds_at(near_rps) { near_rps } else { 0.0 }, capacity, 1e-3, holds_at)
}

/// The rate at the entry that saturates a stage.
fn capacity_rps(pipeline: &Resolved, index: usize, choices: &[Choice]) -> f64 {
    let Choice { config, replicas } = &choices[index];
    f64::from(*replicas) * config.server.capacity_rps() / pipeline.workload(index, 1.0).items_rps
}

impl Plan {
    pub fn of(pipeline: &Resolved, rate_rps: f64, choices: &[Choice]) -> Self {
        let predictions = predictions(pipeline, rate_rps, choices);
        let stage_plan =
            |index| StagePlan::of(pipeline, rate_rps, index, &choices[index], &predictions[index]);
        let stages: Vec<StagePlan> = (0..choices.len()).map(stage_plan).collect();
        let total = |figure: fn(&StagePlan) -> f64| tidy(stages.iter().map(figure).sum());
        let capacity = |index: &usize| capacity_rps(pipeline, *index, choices);
        let bottleneck =
            (0..choices.len()).min_by(|a, b| capacity(a).total_cmp(&capacity(b))).unwrap_or(0);
        let power_w = stages.iter().map(|stage| stage.power_w).sum::<Option<f64>>().map(tidy);
        let mut plan = Self {
            feasible: false,
            optimal: false,
            rate_rps,
            slo_ms: tidy(pipeline.slo_ms),
            percentile: pipeline.percentile,
            latency_ms: finite(end_to_end_ms(pipeline, &predictions)),
            capacity_rps: tidy(capacity(&bottleneck)),
            utilization: stages[bottleneck].utilization,
            unserved_rps: tidy((rate_rps - capacity(&bottleneck)).max(0.0)),
            bottleneck: stages[bottleneck].name.clone(),
            accuracy: pipeline.accuracy_of(choices.iter().map(|choice| &*choice.config.offer)),
            cost_per_hour: total(|stage| stage.cost_per_hour),
            cpus: total(|stage| stage.cpus),
            gpus: total(|stage| stage.gpus),
            power_w,
            joules_per_request: power_w.and_then(|watts| finite(watts / rate_rps)),
            objective: None,
            reasons: [estimates_used(pipeline, choices), gpus_without_a_limit(pipeline, choices)]
                .concat(),
            stages,
        };
        plan.feasible =
            meets_slos(pipeline, &predictions) && plan.broken_limits(pipeline).is_empty();
        plan.objective =
            (pipeline.objective.goal == Goal::Weighted).then(|| plan.weighted_value(pipeline));
        plan
    }

    /// The limits of the pipeline, other than its SLOs, that this plan does not keep to.
    pub fn broken_limits(&self, pipeline: &Resolved) -> Vec<Limit> {
        let limits = &pipeline.limits;
        let over =
            |value: f64, limit: Option<f64>| limit.is_some_and(|limit| !within(value, limit));
        let gpus_under = |key| {
            let used = |stage: &StagePlan| {
                let each = pipeline.offer_on(&stage.hardware).map(|offer| offer.gpus_under(key));
                f64::from(stage.replicas) * each.unwrap_or(0.0)
            };
            self.stages.iter().map(used).sum()
        };
        let mut gpu_limits = limits.max_gpus.iter().flat_map(GpuLimit::each);
        let too_many_gpus = gpu_limits.any(|(key, most)| !within(gpus_under(key), most));
        let stages = || self.stages.iter().zip(&pipeline.stages);
        let checks = [
            (
                Limit::Accuracy,
                limits.min_accuracy.is_some_and(|floor| self.accuracy < Some(floor - 1e-8)),
            ),
            (Limit::Cost, over(self.cost_per_hour, limits.max_cost_per_hour)),
            (Limit::Cpus, over(self.cpus, limits.max_cpus)),
            (Limit::Gpus, too_many_gpus),
            (Limit::Power, over(self.power_w.unwrap_or(0.0), limits.max_power_w)),
            (Limit::MinReplicas, stages().any(|(plan, stage)| plan.replicas < stage.min_replicas)),
            (Limit::MaxReplicas, stages().any(|(plan, stage)| plan.replicas > stage.max_replicas)),
            (
                Limit::ReplicaRate,
                pipeline.stages.iter().any(|stage| stage.replica_rps_short.is_some()),
            ),
        ];
        checks.into_iter().filter_map(|(limit, broken)| broken.then_some(limit)).collect()
    }

    fn weighted_value(&self, pipeline: &Resolved) -> f64 {
        let weights = pipeline.objective;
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
        pipeline: &Resolved,
        rate_rps: f64,
        index: usize,
        choice: &Choice,
        prediction: &Prediction,
    ) -> Self {
        let (config, count) = (&choice.config, f64::from(choice.replicas));
        let offer = &config.offer;
        let items_rps = pipeline.workload(index, rate_rps).items_rps;
        let capacity_rps = count * config.server.capacity_rps();
        let power_w =
            offer.watts(prediction.busy, prediction.mean_batch).map(|watts| tidy(count * watts));
        Self {
            name: pipeline.stages[index].name().to_owned(),
            model: offer.model.clone(),
            hardware: offer.hardware.name.clone(),
            batch: config.batch,
            replicas: choice.replicas,
            measured: offer.profile.is_measured(config.batch),
            rate_rps: tidy(items_rps),
            latency_ms: finite(prediction.tail_ms),
            batch_latency_ms: tidy(config.server.full_batch_ms()),
            mean_batch: tidy(prediction.mean_batch),
            capacity_rps: tidy(capacity_rps),
            utilization: finite(items_rps / capacity_rps).unwrap_or(0.0),
            accuracy: offer.accuracy,
            cost_per_hour: tidy(count * offer.cost_per_hour),
            cpus: tidy(count * offer.hardware.cpus.unwrap_or(0.0)),
            gpus: tidy(count * offer.hardware.gpus.unwrap_or(0.0)),
            power_w,
            joules_per_request: power_w.and_then(|watts| finite(watts / rate_rps)),
        }
    }
}

fn estimates_used(pipeline: &Resolved, choices: &[Choice]) -> Vec<Reason> {
    let mut reasons = Vec::new();
    for (stage, Choice { config, .. }) in pipeline.stages.iter().zip(choices) {
        if !config.offer.profile.fit.estimated_batches.is_empty() {
            let message = format!(
                "`{}` on `{}` rests on an estimate; measure it.",
                config.model(),
                config.hardware()
            );
            reasons.push(Reason::new(Code::Estimated, message).at(stage.name()));
        }
    }
    reasons
}

fn gpus_without_a_limit(pipeline: &Resolved, choices: &[Choice]) -> Vec<Reason> {
    let note = |(stage, choice): (&ResolvedStage, &Choice)| {
        Some(choice.config.offer.note_if_unlimited(&pipeline.limits)?.at(stage.name()))
    };
    pipeline.stages.iter().zip(choices).filter_map(note).collect()
}

fn finite(value: f64) -> Option<f64> {
    value.is_finite().then(|| tidy(value))
}
