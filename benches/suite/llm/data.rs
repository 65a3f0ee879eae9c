//! Published runs of language models.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use trimtab::catalog::Benchmark;
use trimtab::catalog::engine_profile::EngineProfile;
use trimtab::engine::Lengths;
use trimtab::planner::Problem;

use crate::data::read;
use crate::world::llm::with_benchmarks;
use crate::world::{catalog, gpu, model, resolve};

pub type Row = BTreeMap<String, String>;

pub fn rows(folder: &Path, file: &str) -> Vec<Row> {
    let text = read(folder, file);
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

/// A table of benchmarks by the column `key`, all named `m` on `h`.
pub fn runs_by(folder: &Path, file: &str, key: &str) -> BTreeMap<String, Vec<Benchmark>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for row in rows(folder, file) {
        let mut run = json!({"model": "m", "hardware": "h", "load": row["load"]});
        for (column, cell) in
            row.iter().filter(|(column, _)| ![key, "gpus"].contains(&column.as_str()))
        {
            if let Ok(number @ Value::Number(_)) = cell.parse() {
                run[column] = number;
            }
        }
        all.entry(row[key].clone()).or_default().push(serde_json::from_value(run).unwrap());
    }
    all
}

pub fn sweeps(folder: &Path) -> BTreeMap<String, Vec<Benchmark>> {
    runs_by(folder, "data/llm/sweeps.csv", "sweep")
}

pub fn fit(runs: &[Benchmark]) -> Arc<EngineProfile> {
    EngineProfile::fit(runs.iter(), false).unwrap()
}

pub fn sample(pairs: impl Iterator<Item = [u32; 2]>) -> Lengths {
    Lengths { prompt_tokens: None, output_tokens: None, sample: Some(pairs.collect()) }
}

/// One stage on these benchmarks, with every other setting at its default.
pub fn problem(runs: &[Benchmark], lengths: &Lengths, slo: Value, rate_rps: f64) -> Problem {
    let catalog = catalog(vec![gpu("h", 1.0)], vec![model("m", 1.0)], Vec::new());
    let stage = json!({"name": "s", "variants": ["m"], "lengths": lengths, "max_replicas": 1000});
    let spec = json!({"slo": slo, "stages": [stage]});
    Problem::new(&resolve(spec, &with_benchmarks(catalog, runs.to_vec())), rate_rps)
}

pub fn error_pct(predicted: f64, measured: f64) -> f64 {
    100.0 * (predicted / measured - 1.0).abs()
}
