//! Timings of single kernels, from which a model that was never run can be estimated.
//!
//! The API and the tables call a kernel an `operator`. In the code that word is Kubernetes's.

pub mod ascend;
pub mod autotvm;
mod estimate;
mod size;
pub mod upload;

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

pub use estimate::{Call, Estimate, estimate};

use crate::base::bounds::check_range;
use crate::base::error::{Error, Result};

const MAX_PART_BYTES: usize = 8192;

/// What makes two results repeats of each other. In a question, a part left out matches any.
#[derive(
    Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema, IntoParams,
)]
#[serde(deny_unknown_fields)]
#[schema(as = OperatorKey)]
#[into_params(parameter_in = Query)]
pub struct Key {
    #[param(example = "910b")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hardware: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    /// The version of CANN or TVM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toolkit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jit: Option<String>,
    /// Ascend's accelerator core, or TVM's target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub core: Option<String>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Commas between dimensions and semicolons between tensors: `4096,1536;12288,1536`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_shapes: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_shapes: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dtype: Option<String>,
    /// Other arguments, such as strides and layouts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attributes: Option<String>,
    /// The tuning configuration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<String>,
}

impl Key {
    fn parts(&self) -> [&Option<String>; 11] {
        let Self { hardware, driver, toolkit, jit, core, kind, .. } = self;
        let Self { input_shapes, output_shapes, dtype, attributes, config, .. } = self;
        [
            hardware,
            driver,
            toolkit,
            jit,
            core,
            kind,
            input_shapes,
            output_shapes,
            dtype,
            attributes,
            config,
        ]
    }

    /// This key, with the parts that it leaves out taken from `other`.
    pub fn or(&self, other: &Self) -> Self {
        let either =
            |own: &Option<String>, other: &Option<String>| own.clone().or_else(|| other.clone());
        Self {
            hardware: either(&self.hardware, &other.hardware),
            driver: either(&self.driver, &other.driver),
            toolkit: either(&self.toolkit, &other.toolkit),
            jit: either(&self.jit, &other.jit),
            core: either(&self.core, &other.core),
            kind: either(&self.kind, &other.kind),
            input_shapes: either(&self.input_shapes, &other.input_shapes),
            output_shapes: either(&self.output_shapes, &other.output_shapes),
            dtype: either(&self.dtype, &other.dtype),
            attributes: either(&self.attributes, &other.attributes),
            config: either(&self.config, &other.config),
        }
    }

    fn matches(&self, stored: &Self) -> bool {
        self.parts()
            .into_iter()
            .zip(stored.parts())
            .all(|(wanted, part)| wanted.is_none() || wanted == part)
    }

    pub fn check_text(&self) -> Result<()> {
        let is_bad = |part: &String| part.len() > MAX_PART_BYTES || part.contains(char::is_control);
        if self.parts().into_iter().flatten().any(is_bad) {
            let message = format!(
                "each part of a key holds at most {MAX_PART_BYTES} bytes, and no control \
                 characters"
            );
            return Err(Error::invalid(message));
        }
        Ok(())
    }

    /// Refuses a key that does not name one kind of kernel on one hardware.
    pub fn validate(&self) -> Result<()> {
        match (&self.hardware, &self.kind) {
            (None, _) => Err(Error::field("hardware", "is not given; add ?hardware=")),
            (_, None) => Err(Error::field("type", "is required of each operator")),
            _ => self.check_text(),
        }
    }
}

/// One run of an operator: its time, or its error.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = OperatorResult, example = json!({
    "key": {"hardware": "910b", "type": "MatMul", "input_shapes": "4096,1536;12288,1536",
        "dtype": "float16"},
    "duration_us": 520.5
}))]
pub struct Outcome {
    pub key: Key,
    pub duration_us: Option<f64>,
    /// AutoTVM's `error_no`, or any other code but 0.
    pub error_code: Option<i32>,
    /// By default, now. A result that is sent again with its time counts once.
    pub measured_at: Option<DateTime<Utc>>,
}

impl Outcome {
    pub fn validate(&self) -> Result<()> {
        self.key.validate()?;
        check_range("duration_us", self.duration_us, 1e-6..=1e11)?;
        crate::base::bounds::check_moment("measured_at", self.measured_at)?;
        match (self.duration_us, self.error_code) {
            (Some(_), None) => Ok(()),
            (None, Some(code)) if code != 0 => Ok(()),
            _ => {
                Err(Error::field("duration_us", "or else an `error_code` other than 0 is required"))
            }
        }
    }
}

/// All the results of one key.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = OperatorTiming)]
pub struct Timing {
    /// Its place in a list.
    #[serde(skip_serializing)]
    #[schema(ignore)]
    pub id: String,
    pub key: Key,
    /// Successful results, which the mean is over.
    pub count: i64,
    pub mean_us: Option<f64>,
    pub fastest_us: Option<f64>,
    pub failures: i64,
    /// The newest result is either a time or an error.
    pub latest_us: Option<f64>,
    pub latest_error_code: Option<i32>,
    pub latest_at: DateTime<Utc>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = OperatorStatus)]
pub enum Status {
    Measured,
    /// It was run, and never succeeded.
    Failed,
    Unmeasured,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = OperatorLookup)]
pub struct Lookup {
    pub key: Key,
    pub status: Status,
    /// Of the stored keys that match, the one with the least mean, or else one that failed.
    pub best: Option<Timing>,
}

/// Finds the timings that match a key without passing over those of other kernels.
pub struct Index<'a> {
    by_kind: HashMap<&'a Option<String>, Vec<&'a Timing>>,
    by_shapes: HashMap<(&'a Option<String>, &'a Option<String>), Vec<&'a Timing>>,
    by_config: HashMap<&'a Option<String>, Vec<&'a Timing>>,
}

impl<'a> Index<'a> {
    pub fn of(timings: &'a [Timing]) -> Self {
        let mut index =
            Self { by_kind: HashMap::new(), by_shapes: HashMap::new(), by_config: HashMap::new() };
        for timing in timings {
            let Key { kind, input_shapes, config, .. } = &timing.key;
            index.by_kind.entry(kind).or_default().push(timing);
            index.by_shapes.entry((kind, input_shapes)).or_default().push(timing);
            index.by_config.entry(config).or_default().push(timing);
        }
        index
    }

    fn matching(&self, key: &Key) -> Vec<&'a Timing> {
        let near = match key {
            Key { config: Some(_), .. } => self.by_config.get(&key.config),
            Key { input_shapes: Some(_), .. } => {
                self.by_shapes.get(&(&key.kind, &key.input_shapes))
            }
            _ => self.by_kind.get(&key.kind),
        };
        near.into_iter().flatten().copied().filter(|timing| key.matches(&timing.key)).collect()
    }

    pub fn look_up(&self, key: Key) -> Lookup {
        let mean_us = |timing: &Timing| timing.mean_us.unwrap_or(f64::INFINITY);
        let best = self.matching(&key).into_iter().min_by(|a, b| mean_us(a).total_cmp(&mean_us(b)));
        let status = match best.map(|best| best.count) {
            None => Status::Unmeasured,
            Some(0) => Status::Failed,
            Some(_) => Status::Measured,
        };
        Lookup { key, status, best: best.cloned() }
    }
}
