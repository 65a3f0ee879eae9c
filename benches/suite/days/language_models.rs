//! Language models over time, against KEDA on waiting requests and Dynamo's rule.
//!
//! The replicas are simulated from the profile's own fit, so this judges the decisions alone.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use trimtab::base::numbers::{bisect, mean};
use trimtab::catalog::Benchmark;
use trimtab::engine::Lengths;
use trimtab::formats::trace;
use trimtab::pipeline::Pipeline;
use trimtab::replay::{Experiment, Rule, Settings, Summary, Trace};

use super::{SetUp, loads, tuning};
use crate::llm::plans::trace_lengths;
use crate::world::llm::{benchmarks, engine, with_benchmarks};
use crate::world::{catalog, gpu, model, resolve};
use crate::{data, verdict, verdict_or_near, with_progress};

/// Both limits are at the 95th percentile.
pub const ALLOWED_PCT: f64 = 5.0;

struct Case {
    name: String,
    pipeline: Arc<Pipeline>,
    trace: Box<dyn Fn() -> Trace + Sync>,
    settings: Settings,
}

fn pipeline(runs: &[Benchmark], lengths: &Lengths, [ttft_ms, tpot_ms]: [u32; 2]) -> Arc<Pipeline> {
    let stage = json!({"name": "chat", "variants": ["m"], "lengths": lengths, "startup_s": 180, "max_replicas": 1000});
    let slo = json!({"percentile": 95, "ttft_ms": ttft_ms, "tpot_ms": tpot_ms});
    let catalog = catalog(vec![gpu("h", 1.0)], vec![model("m", 0.9)], Vec::new());
    resolve(
        json!({"slo": slo, "actuation_delay_s": 15, "stages": [stage]}),
        &with_benchmarks(catalog, runs.to_vec()),
    )
}

/// The benchmarks of the fastest published engine, and of the slowest.
pub fn published_engines(folder: &Path) -> [Vec<Benchmark>; 2] {
    let mut engines =
        Vec::from_iter(data::cases::<BTreeMap<String, Value>>(folder, "llm").into_values());
    let step_ms = |engine: &Value| engine["engine"]["step_ms"].as_f64().unwrap();
    engines.sort_by(|a, b| step_ms(a).total_cmp(&step_ms(b)));
    [0, engines.len() - 1].map(|index| {
        let mut runs = engines[index]["benchmarks"].take();
        for run in runs.as_array_mut().unwrap() {
            (run["model"], run["hardware"]) = (json!("m"), json!("h"));
        }
        serde_json::from_value(runs).unwrap()
    })
}

fn cases(folder: Option<&Path>, settings: Settings, only_for_tuning: bool) -> Vec<Case> {
    let drawn = || benchmarks("m", "h", engine(1.0), &[1, 4, 16, 64]);
    let [fast, slow] = folder.map_or_else(|| [drawn(), Vec::new()], published_engines);
    let lengths = folder.map_or_else(
        || Lengths::uniform(1000.0, 200.0, 0.8),
        |folder| trace_lengths(folder, "conv"),
    );
    let chat = pipeline(&fast, &lengths, [800, 40]);
    let of_load = |load: loads::Load| Case {
        name: load.name.to_owned(),
        pipeline: Arc::clone(&chat),
        trace: Box::new(move || SetUp::Prometheus.trace(&load, settings.seed)),
        settings,
    };
    let loads =
        loads::all(folder).into_iter().filter(|load| load.is_for_tuning || !only_for_tuning);
    let mut cases = Vec::from_iter(loads.map(of_load));
    let Some(folder) = folder.filter(|_| !only_for_tuning) else { return cases };
    for (name, limits_ms) in [("conv", [2000, 100]), ("code", [4000, 400])] {
        let file =
            data::read(folder, &format!("data/llm/traces/AzureLLMInferenceTrace_{name}.csv"));
        let options = trace::Options { wants_lengths: true, ..Default::default() };
        cases.push(Case {
            name: format!("azure-{name}"),
            pipeline: pipeline(&slow, &trace_lengths(folder, name), limits_ms),
            trace: Box::new(move || trace::read(&file, options).unwrap().0),
            settings: Settings { warmup_s: Settings::default().warmup_s, ..settings },
        });
    }
    cases
}

pub fn missed_pct(summary: &Summary) -> f64 {
    summary.missed_ttft_pct.unwrap_or(0.0).max(summary.missed_tpot_pct.unwrap_or(0.0))
}

/// The cheapest run that holds, among those of a search for the highest target that does.
pub fn tuned(experiment: Experiment, rule: Rule, [least, most]: [f64; 2]) -> Option<f64> {
    let (allocations, mut costs) = (experiment.peer_allocations(), Vec::new());
    // On a logarithmic scale, moved so that the search's relative precision is about 5% of a target.
    bisect(100.0 + least.ln(), 100.0 + most.ln(), 0.0005, |scaled| {
        let summary = experiment.peer(rule, &allocations, (scaled - 100.0).exp()).unwrap();
        let holds = missed_pct(&summary) <= ALLOWED_PCT;
        costs.extend(holds.then_some(summary.cost_per_hour));
        holds
    });
    costs.into_iter().reduce(f64::min)
}

pub fn run(folder: Option<&Path>, seed: u64, changes: &[String]) -> bool {
    let settings = SetUp::Prometheus.settings(seed, tuning::changed(changes));
    let cases = cases(folder, settings, !changes.is_empty());
    let results = with_progress(&cases, |case| {
        let trace = (case.trace)();
        let experiment = Experiment::new(&case.pipeline, &trace, case.settings);
        let peers = [
            tuned(experiment, Rule::Keda, [0.01, 5.0]),
            tuned(experiment, Rule::Dynamo, [0.05, 1.2]),
        ];
        (experiment.replay(None).unwrap().summary, peers)
    });
    println!(
        "missed (the worse of TTFT and TPOT), and cost; then the cost of tuned KEDA and Dynamo"
    );
    for (case, (ours, peers)) in cases.iter().zip(&results) {
        let [keda, dynamo] =
            peers.map(|cost| cost.map_or("none holds".to_owned(), |cost| format!("{cost:.2}")));
        println!(
            "  {:17} {:5.2}%  {:6.2}  {keda:>10}  {dynamo:>10}",
            case.name,
            missed_pct(ours),
            ours.cost_per_hour
        );
    }
    let holds = |ours: &Summary| missed_pct(ours) <= ALLOWED_PCT;
    let mut met = verdict_or_near(
        "both limits hold on each",
        results.iter().all(|(ours, _)| holds(ours)),
        results.iter().all(|(ours, peers)| holds(ours) || *peers == [None, None]),
    );
    for (index, peer) in ["KEDA", "Dynamo's rule"].into_iter().enumerate() {
        let ratios = results
            .iter()
            .filter_map(|(ours, peers)| Some((ours.cost_per_hour / peers[index]?).ln()));
        let ratio = mean(ratios).unwrap_or(0.0).exp();
        met &= verdict(
            &format!("at most the cost of {peer}, as a geometric mean: {ratio:.3}"),
            ratio <= 1.0,
        );
    }
    folder.is_none() || met
}
