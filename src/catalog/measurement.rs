//! What one replica took for one batch: the record that every importer and the profiler make.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::base::bounds::{
    AMOUNT, LATENCY_MS, MAX_BATCH, check_count, check_list, check_moment, check_name, check_range,
};
use crate::base::error::{Error, Result};

const MAX_ERROR_BYTES: usize = 4096;
const MAX_GPUS: usize = 256;

/// The time one replica took for one batch, without queueing, or the error it hit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({
    "model": "bert-large", "hardware": "a30", "batch": 8, "latency_ms": 51.2
}))]
pub struct Measurement {
    pub model: String,
    pub hardware: String,
    /// The input class, such as `512-tokens`. Each class has a profile of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    #[schema(minimum = 1)]
    pub batch: u32,
    /// The mean time for the whole batch. Required unless `error` is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<f64>,
    /// The 99th percentile of that time, from which plans take its spread.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_p99_ms: Option<f64>,
    /// Items a second at this batch size. Overrides batch / latency.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throughput_rps: Option<f64>,
    /// What the replica drew while it ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power_w: Option<f64>,
    /// For a language model: the time of the batch's prompt phase, and of one step of its token
    /// phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_ms: Option<f64>,
    /// What the replica drew in each phase. With `prompt_ms`, they stand in for `power_w`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_power_w: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_power_w: Option<f64>,
    /// The GPUs' mean utilisation, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub utilization: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_memory_mib: Option<f64>,
    /// Where and when it ran. On upload, telemetry gives it `power_w`, `utilization` and
    /// `peak_memory_mib`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<Box<Window>>,
    /// Why the run failed. "OOM" or "out of memory" also rules out every larger batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// True if the figures were worked out, not measured. A measured value always beats them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measured_at: Option<DateTime<Utc>>,
    /// True takes back the measurement that counts at this batch size. It needs no figures.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withdrawn: bool,
    /// The file that it was applied from. Ignored when sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub file: Option<Arc<str>>,
    /// The upload that holds it. Ignored when sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upload: Option<i64>,
    /// How many runs were combined into it. Ignored when sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats: Option<u32>,
}

/// Some GPUs over a stretch of time, both ends included.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Window {
    pub gpus: Vec<String>,
    pub from: DateTime<Utc>,
    pub to: DateTime<Utc>,
}

impl Window {
    pub fn validate(&self) -> Result<()> {
        check_list("gpus", &self.gpus, MAX_GPUS)?;
        self.gpus.iter().try_for_each(|gpu| check_name("gpus", gpu))?;
        check_moment("from", Some(self.from))?;
        check_moment("to", Some(self.to))?;
        if self.to < self.from {
            Err(Error::field("to", "must not be before `from`"))
        } else {
            Ok(())
        }
    }
}

/// The mean draw of a run that spends `prompt_share` of its time in the prompt phase.
pub fn over_phases(
    prompt_share: Option<f64>,
    prompt_w: Option<f64>,
    token_w: Option<f64>,
) -> Option<f64> {
    Some(prompt_share? * prompt_w? + (1.0 - prompt_share?) * token_w?)
}

impl Measurement {
    /// The share of the batch's time that its prompt phase takes.
    pub fn prompt_share(&self) -> Option<f64> {
        Some((self.prompt_ms? / self.latency_ms?).min(1.0))
    }

    pub fn mean_power_w(&self) -> Option<f64> {
        self.power_w.or(over_phases(self.prompt_share(), self.prompt_power_w, self.token_power_w))
    }

    /// Every figure, for what is done to all alike.
    pub(crate) fn figures(&self) -> [Option<f64>; 10] {
        [
            self.latency_ms,
            self.latency_p99_ms,
            self.throughput_rps,
            self.power_w,
            self.prompt_ms,
            self.token_ms,
            self.prompt_power_w,
            self.token_power_w,
            self.utilization,
            self.peak_memory_mib,
        ]
    }

    /// In the same order.
    pub(crate) fn figures_mut(&mut self) -> [&mut Option<f64>; 10] {
        [
            &mut self.latency_ms,
            &mut self.latency_p99_ms,
            &mut self.throughput_rps,
            &mut self.power_w,
            &mut self.prompt_ms,
            &mut self.token_ms,
            &mut self.prompt_power_w,
            &mut self.token_power_w,
            &mut self.utilization,
            &mut self.peak_memory_mib,
        ]
    }

    pub fn validate(&self) -> Result<()> {
        check_name("model", &self.model)?;
        check_name("hardware", &self.hardware)?;
        if let Some(input) = &self.input {
            check_name("input", input)?;
        }
        check_count("batch", self.batch, 1..=MAX_BATCH)?;
        check_range("latency_ms", self.latency_ms, LATENCY_MS)?;
        check_range("latency_p99_ms", self.latency_p99_ms, LATENCY_MS)?;
        check_range("throughput_rps", self.throughput_rps, 1e-6..=1e9)?;
        check_range("power_w", self.power_w, AMOUNT)?;
        check_range("prompt_ms", self.prompt_ms, LATENCY_MS)?;
        check_range("token_ms", self.token_ms, LATENCY_MS)?;
        check_range("prompt_power_w", self.prompt_power_w, AMOUNT)?;
        check_range("token_power_w", self.token_power_w, AMOUNT)?;
        check_range("utilization", self.utilization, 0.0..=1.0)?;
        check_range("peak_memory_mib", self.peak_memory_mib, AMOUNT)?;
        self.window.iter().try_for_each(|window| window.validate())?;
        match &self.error {
            None if self.latency_ms.is_none() && !self.withdrawn => Err(Error::field(
                "latency_ms",
                "is required, unless `error` says why the run failed",
            )),
            Some(error) if error.trim().is_empty() || error.len() > MAX_ERROR_BYTES => {
                let complaint = format!("must hold 1 to {MAX_ERROR_BYTES} bytes, or be left out");
                Err(Error::field("error", complaint))
            }
            _ => Ok(()),
        }
    }

    pub fn ran_out_of_memory(&self) -> bool {
        let Some(error) = &self.error else { return false };
        let lower = error.to_lowercase();
        let words = || lower.split(|c: char| !c.is_alphanumeric());
        let joined: String = words().collect();
        let phrases = ["outofmemory", "resourceexhausted", "failedtoallocate", "oomkill"];
        words().any(|word| word == "oom") || phrases.iter().any(|phrase| joined.contains(phrase))
    }
}
