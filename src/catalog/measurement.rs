use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::bounds::{AMOUNT, LATENCY_MS, MAX_BATCH, check_count, check_name, check_range};
use crate::error::{Error, Result};

const MAX_ERROR_BYTES: usize = 4096;

/// The time one replica took for one batch, without queueing, or the error it hit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"model": "bert-large", "hardware": "a30", "batch": 8, "latency_ms": 51.2}))]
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
    /// Why the run failed. "OOM" or "out of memory" also rules out every larger batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// True if the figures were worked out, not measured. A measured value always beats them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measured_at: Option<DateTime<Utc>>,
    /// The upload that holds it. Ignored when sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upload: Option<i64>,
    /// How many runs were combined into it. Ignored when sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats: Option<u32>,
}

impl Measurement {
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
        match &self.error {
            None if self.latency_ms.is_none() => Err(Error::field(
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
