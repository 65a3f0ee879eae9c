//! A file of resources that are applied together.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::base::error::{Error, Result};
use crate::catalog::{Hardware, Measurement, Model};
use crate::pipeline::PipelineSpec;

/// Every run is stored with its file's name.
const MAX_PATH_BYTES: usize = 2048;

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
    pub pipelines: Vec<PipelineSpec>,
    pub files: Vec<SourceFile>,
}

/// What one file holds now, as `trimtab apply` sends it. Measurements that it held when it was last
/// applied, and now lacks, are withdrawn. In hardware and models, a field that is left out keeps its
/// value.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SourceFile {
    pub name: Option<String>,
    pub hardware: Vec<Hardware>,
    pub models: Vec<Model>,
    pub measurements: Vec<Measurement>,
}

impl Manifest {
    pub fn of(measurements: Vec<Measurement>) -> Self {
        Self { measurements, ..Self::default() }
    }

    pub fn of_file(file: SourceFile) -> Self {
        Self { files: vec![file], ..Self::default() }
    }

    /// Takes all the measurements out, each marked with its file.
    pub fn take_measurements(&mut self) -> Result<Vec<Measurement>> {
        let mut all = std::mem::take(&mut self.measurements);
        all.iter_mut().for_each(|run| run.file = None);
        for SourceFile { name, measurements, .. } in &mut self.files {
            if name.as_ref().is_some_and(|name| name.len() > MAX_PATH_BYTES || name.contains('\0'))
            {
                let complaint = format!("must be at most {MAX_PATH_BYTES} bytes long, with no NUL");
                return Err(Error::field("file", complaint));
            }
            let name = name.as_deref().map(Arc::from);
            for run in measurements.iter_mut() {
                // A withdrawal that a user writes takes back what any file gave.
                run.file = name.clone().filter(|_| !run.withdrawn);
            }
            if all.is_empty() {
                // Spares a large upload a copy.
                std::mem::swap(&mut all, measurements);
            }
            all.append(measurements);
        }
        Ok(all)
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
        self.files.extend(other.files);
        self
    }
}
