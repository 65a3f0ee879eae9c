//! A file of resources that are applied together.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::arbiter::Budget;
use crate::base::error::{Error, Result};
use crate::catalog::{Benchmark, Hardware, Measurement, Model, Run};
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
    pub benchmarks: Vec<Benchmark>,
    pub pipelines: Vec<PipelineSpec>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<Budget>,
    pub files: Vec<SourceFile>,
}

/// What one file holds now, as `trimtab apply` sends it. Measurements and benchmarks that it held
/// when it was last applied, and now lacks, are withdrawn. In hardware and models, a field that is
/// left out keeps its value.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SourceFile {
    pub name: Option<String>,
    pub hardware: Vec<Hardware>,
    pub models: Vec<Model>,
    pub measurements: Vec<Measurement>,
    pub benchmarks: Vec<Benchmark>,
}

impl Manifest {
    pub fn of(measurements: Vec<Measurement>) -> Self {
        Self { measurements, ..Self::default() }
    }

    pub fn of_file(file: SourceFile) -> Self {
        Self { files: vec![file], ..Self::default() }
    }

    /// Takes all the runs out, each marked with its file.
    pub fn take_runs(&mut self) -> Result<(Vec<Measurement>, Vec<Benchmark>)> {
        let (mut measurements, mut benchmarks) = (Vec::new(), Vec::new());
        move_runs(&mut self.measurements, &None, &mut measurements);
        move_runs(&mut self.benchmarks, &None, &mut benchmarks);
        for file in &mut self.files {
            let name = file.name.as_deref();
            if name.is_some_and(|name| name.len() > MAX_PATH_BYTES || name.contains('\0')) {
                let complaint = format!("must be at most {MAX_PATH_BYTES} bytes long, with no NUL");
                return Err(Error::field("file", complaint));
            }
            let name = name.map(Arc::from);
            move_runs(&mut file.measurements, &name, &mut measurements);
            move_runs(&mut file.benchmarks, &name, &mut benchmarks);
        }
        Ok((measurements, benchmarks))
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
        self.benchmarks.extend(other.benchmarks);
        self.pipelines.extend(other.pipelines);
        self.budgets.extend(other.budgets);
        self.files.extend(other.files);
        self
    }
}

fn move_runs<R: Run>(runs: &mut Vec<R>, file: &Option<Arc<str>>, all: &mut Vec<R>) {
    for run in runs.iter_mut() {
        // A withdrawal that a user writes takes back what any file gave.
        run.set_file(file.clone().filter(|_| !run.is_withdrawn()));
    }
    if all.is_empty() {
        // Spares a large upload a copy.
        std::mem::swap(all, runs);
    }
    all.append(runs);
}
