//! The model's p99 against runs of a batching server on a real H100.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use trimtab::base::numbers::median;
use trimtab::catalog::Measurement;
use trimtab::pipeline::Pipeline;
use trimtab::planner::Problem;

use crate::world::{catalog, gpu, model, resolve, run as measured};
use crate::{data, verdict};

#[derive(Deserialize)]
struct Point {
    model: String,
    lengths: String,
    batch: u32,
    latency_ms: f64,
    latency_p99_ms: f64,
}

#[derive(Deserialize)]
struct Run {
    model: String,
    max_batch: u32,
    /// `exact`, `pow2` for padded batches, or `varlen` for inputs of varying length.
    mode: String,
    wait_ms: f64,
    rate_rps: f64,
    latency_p99_ms: f64,
}

fn rows<T: DeserializeOwned>(folder: &Path, name: &str) -> Vec<T> {
    let text = data::read(folder, &format!("data/h100/{name}.csv"));
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

impl Run {
    /// As a user would profile it: at powers of two, with the inputs that it serves.
    fn pipeline(&self, points: &[Point]) -> Arc<Pipeline> {
        let lengths = if self.mode == "varlen" { "sampled" } else { "fixed" };
        let is_own = |point: &&Point| {
            point.model == self.model && point.lengths == lengths && point.batch.is_power_of_two()
        };
        let measurement = |point: &Point| Measurement {
            latency_p99_ms: Some(point.latency_p99_ms.max(point.latency_ms)),
            ..measured("m", "h100", point.batch, point.latency_ms)
        };
        let runs = points.iter().filter(is_own).map(measurement).collect();
        let stage = json!({
            "name": "s",
            "variants": ["m"],
            "batches": [self.max_batch],
            "batch_wait_ms": self.wait_ms,
            "padding": if self.mode == "pow2" { "measured" } else { "none" },
        });
        let spec = json!({"slo": {"latency_ms": 1000}, "stages": [stage]});
        resolve(spec, &catalog(vec![gpu("h100", 1.0)], vec![model("m", 1.0)], runs))
    }

    fn error(&self, points: &[Point]) -> f64 {
        let problem = Problem::new(&self.pipeline(points), self.rate_rps);
        let predicted = problem.predict(0, &problem.stages()[0].menu[0], 1);
        predicted.tail_ms / self.latency_p99_ms - 1.0
    }
}

pub fn run(folder: &Path) -> bool {
    let (points, runs) = (rows(folder, "batch_profiles"), rows::<Run>(folder, "batch_runs"));
    let mut all = Vec::new();
    for mode in ["exact", "pow2", "varlen"] {
        let own = runs.iter().filter(|run| run.mode == mode);
        let mut errors = Vec::from_iter(own.map(|run| 100.0 * run.error(&points)));
        errors.sort_by(f64::total_cmp);
        let (count, least, most) = (errors.len(), errors[0], errors[errors.len() - 1]);
        let typical = median(errors.iter().map(|error| error.abs())).unwrap();
        println!("{count} {mode} runs: median {typical:.1}%, from {least:+.0}% to {most:+.0}%");
        all.extend(errors);
    }
    println!("median of all: {:.1}%", median(all.iter().map(|error| error.abs())).unwrap());
    verdict("no p99 is under-predicted by over 8%", all.iter().all(|&error| error >= -8.0))
}
