//! A pipeline as users write it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Kubernetes, Queries, Queueing, ScheduledPeak, StageSpec};
use crate::base::limits::{Limits, Resource};

/// A graph of stages with an SLO, an objective and limits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({
    "slo": {"latency_ms": 200, "percentile": 99},
    "limits": {"min_accuracy": 0.7, "max_cost_per_hour": 30},
    "stages": [
        {"name": "classify", "variants": ["gpunet-p0", "gpunet-d2"], "switching": "in_place",
            "startup_s": 30},
        {"name": "answer", "variants": ["bert-6l", "bert-large"], "switching": "in_place",
            "startup_s": 30}
    ]
}))]
#[serde(expecting = "struct Pipeline")]
#[schema(as = Pipeline)]
pub struct PipelineSpec {
    /// Taken from the path when left out.
    #[serde(default)]
    pub name: String,
    pub slo: SloSpec,
    #[serde(default)]
    pub objective: Objective,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub accuracy_method: AccuracyMethod,
    /// Score each variant by its rank in its stage, evenly from 0 to 1, instead of its accuracy.
    #[serde(default)]
    pub normalize_accuracy: bool,
    #[serde(default)]
    pub queueing: Queueing,
    /// How long a replica count takes to be acted on, such as an autoscaler's polling interval.
    #[serde(default)]
    pub actuation_delay_s: f64,
    /// How long callers take to follow a switch of variant in place.
    #[serde(default)]
    pub routing_delay_s: f64,
    /// Peaks to be ready for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub schedule: Vec<ScheduledPeak>,
    /// Let live decisions use measurements that are marked as estimates.
    #[serde(default)]
    pub decide_on_estimates: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<Kubernetes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queries: Option<Queries>,
    pub stages: Vec<StageSpec>,
}

impl PipelineSpec {
    pub fn has_a_language_model(&self) -> bool {
        self.stages.iter().any(StageSpec::is_a_language_model)
    }

    /// With each of its language-model stages disaggregated, or with none.
    pub fn disaggregated(mut self, is_split: bool) -> Self {
        for stage in self.stages.iter_mut().filter(|stage| stage.is_a_language_model()) {
            if stage.disaggregate != is_split {
                // They are for the other layout.
                stage.targets.clear();
            }
            stage.disaggregate = is_split;
        }
        self
    }
}

/// The latencies to hold: any of `latency_ms` or `factor`, `ttft_ms` and `tpot_ms`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[serde(expecting = "struct Slo")]
#[schema(as = Slo)]
pub struct SloSpec {
    /// End to end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<f64>,
    /// That many times the sum, over stages, of the variants' mean latency at their smallest
    /// batch on their fastest hardware.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub factor: Option<f64>,
    /// From the pipeline's entry to the first token of its last language model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttft_ms: Option<f64>,
    /// A request's mean gap between tokens, in each language model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tpot_ms: Option<f64>,
    #[serde(default = "default_percentile")]
    #[schema(default = 99, minimum = 50, maximum = 99.99)]
    pub percentile: f64,
}

fn default_percentile() -> f64 {
    99.0
}

/// What makes one plan better than another. The weights apply to the `weighted` goal only.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Objective {
    #[serde(default)]
    pub goal: Goal,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<f64>,
}

impl Objective {
    /// Whether a plan cannot be judged without its power.
    pub fn needs_power(&self, limits: &Limits) -> bool {
        self.goal == Goal::Energy || limits.on(Resource::Power).is_some()
    }
}

impl From<Goal> for Objective {
    fn from(goal: Goal) -> Self {
        Self { goal, ..Self::default() }
    }
}

/// `accuracy`: the most accurate plan that fits, then the cheapest. `cost` and `energy`: the
/// least, then the most accurate. `weighted`: the largest `accuracy` x the pipeline's accuracy -
/// `cost` x its cost per hour - `batch` x the sum of its batch sizes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    #[default]
    Accuracy,
    Cost,
    Energy,
    Weighted,
}

/// How the stages' accuracies make the pipeline's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AccuracyMethod {
    #[default]
    Multiply,
    Sum,
    Average,
}

/// Stands for the logarithm of an accuracy of zero: below that of any real accuracy, yet finite.
const LOG_OF_ZERO: f64 = -100.0;

impl AccuracyMethod {
    /// A stage's accuracy on a scale where stages add up.
    pub fn score(self, accuracy: f64, stages: usize) -> f64 {
        match self {
            Self::Multiply => accuracy.ln().max(LOG_OF_ZERO),
            Self::Sum => accuracy,
            Self::Average => accuracy / stages as f64,
        }
    }

    /// The pipeline's accuracy, from the sum of its stages' scores.
    pub fn accuracy(self, total_score: f64) -> f64 {
        match self {
            Self::Multiply if total_score <= LOG_OF_ZERO => 0.0,
            Self::Multiply => total_score.exp(),
            Self::Sum | Self::Average => total_score,
        }
    }

    /// A score on the scale where a mix's is the mean of its pools', by weight.
    pub fn linear(self, score: f64) -> f64 {
        if self == Self::Multiply { score.exp() } else { score }
    }

    pub fn score_of_linear(self, value: f64) -> f64 {
        if self == Self::Multiply { value.ln().max(LOG_OF_ZERO) } else { value }
    }

    /// The least sum of scores that reaches `accuracy`.
    pub fn total_score(self, accuracy: f64) -> f64 {
        if self == Self::Multiply { accuracy.ln() } else { accuracy }
    }
}
