//! A file of resources that are applied together.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::catalog::{Hardware, Measurement, Model};
use crate::error::{Error, Result};
use crate::pipeline::Pipeline;

/// Resources to store in one transaction. Each needs its `name`; what is not named stays as it is.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
#[schema(example = json!({
    "hardware": [{"name": "l4", "cost_per_hour": 0.8, "gpus": 1}],
    "models": [{"name": "reranker", "accuracy": 0.9}],
    "measurements": [{"model": "reranker", "hardware": "l4", "batch": 1, "latency_ms": 12}],
    "pipelines": [{"name": "search", "slo": {"latency_ms": 100},
        "stages": [{"name": "rank", "variants": ["reranker"]}]}]
}))]
pub struct Manifest {
    pub hardware: Vec<Hardware>,
    pub models: Vec<Model>,
    pub measurements: Vec<Measurement>,
    pub pipelines: Vec<Pipeline>,
}

impl Manifest {
    pub fn of(measurements: Vec<Measurement>) -> Self {
        Self { measurements, ..Self::default() }
    }

    /// Reads one or more YAML documents.
    pub fn from_yaml(text: &str) -> Result<Self> {
        let documents: Vec<Self> =
            serde_saphyr::from_multiple(text).map_err(|error| match error.to_string() {
                message if message.contains("max_events") => Error::invalid(
                    "the YAML has more than a million parts; send long lists as CSV or JSON",
                ),
                message => Error::invalid(message),
            })?;
        if documents.is_empty() {
            return Err(Error::invalid("the YAML holds no document"));
        }
        Ok(documents.into_iter().fold(Self::default(), Self::and))
    }

    pub fn and(mut self, other: Self) -> Self {
        self.hardware.extend(other.hardware);
        self.models.extend(other.models);
        self.measurements.extend(other.measurements);
        self.pipelines.extend(other.pipelines);
        self
    }
}
