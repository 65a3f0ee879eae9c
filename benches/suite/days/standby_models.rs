//! A large language model with a small one standing by, against peers that have only the large one.
//!
//! The two are the slowest and the fastest of the published engines. Their replicas cost the same.

use std::path::Path;

use serde_json::json;
use trimtab::engine::Lengths;
use trimtab::replay::{Experiment, Rule};

use super::language_models::{ALLOWED_PCT, missed_pct, published_engines, tuned};
use super::{SetUp, loads, tuning};
use crate::llm::plans::trace_lengths;
use crate::world::llm::{benchmarks, engine, with_benchmarks};
use crate::world::{catalog, gpu, model, resolve};
use crate::{cost_verdict, verdict, with_progress};

const BURSTY: [&str; 5] = ["twitter", "hourly-job", "odd-job", "job", "bursts"];

pub fn run(folder: Option<&Path>, seed: u64, changes: &[String]) -> bool {
    let drawn =
        || [1.0, 3.0].map(|slowdown| benchmarks("m", "h", engine(slowdown), &[1, 4, 16, 64]));
    let [mut small, large] = folder.map_or_else(drawn, published_engines);
    small.iter_mut().for_each(|run| run.model = "small".to_owned());
    let models = vec![model("m", 0.9), model("small", 0.85)];
    let catalog =
        with_benchmarks(catalog(vec![gpu("h", 1.0)], models, Vec::new()), [small, large].concat());
    let lengths = folder.map_or_else(
        || Lengths::uniform(1000.0, 200.0, 0.8),
        |folder| trace_lengths(folder, "conv"),
    );
    let pipeline = |variants: &[&str]| {
        let stage = json!({
            "name": "chat", "variants": variants, "mix": variants.len() > 1,
            "lengths": lengths, "startup_s": 180, "max_replicas": 1000,
        });
        let slo = json!({"percentile": 95, "ttft_ms": 2000, "tpot_ms": 100});
        resolve(json!({"slo": slo, "actuation_delay_s": 15, "stages": [stage]}), &catalog)
    };
    let (alone, mixed) = (pipeline(&["m"]), pipeline(&["m", "small"]));
    let mut loads = loads::all(folder);
    loads.retain(|load| BURSTY.contains(&load.name) && (load.is_for_tuning || changes.is_empty()));
    let results = with_progress(&loads, |load| {
        let (trace, tuning) = (SetUp::Standby.trace(load, seed), tuning::changed(changes));
        let peers = Experiment::new(&alone, &trace, SetUp::Prometheus.settings(seed, tuning));
        let peers =
            [tuned(peers, Rule::Keda, [0.01, 5.0]), tuned(peers, Rule::Dynamo, [0.05, 1.2])];
        let ours = Experiment::new(&mixed, &trace, SetUp::Standby.settings(seed, tuning));
        (ours.replay(None).unwrap().summary, peers.into_iter().flatten().reduce(f64::min))
    });
    println!(
        "missed (the worse of TTFT and TPOT), accuracy, cost, and that of the cheaper tuned peer"
    );
    let mut logarithms = Vec::new();
    for (load, (ours, peer)) in loads.iter().zip(&results) {
        let (accuracy, cost) = (ours.accuracy.unwrap_or(0.0), ours.cost_per_hour);
        println!(
            "  {:17} {:5.2}%  {accuracy:.4}  {cost:6.2}  {peer:.2?}",
            load.name,
            missed_pct(ours)
        );
        logarithms.extend(peer.map(|peer| (cost / peer).ln()));
    }
    let ratio = trimtab::base::numbers::mean(logarithms).unwrap_or(0.0).exp();
    let holds = results.iter().all(|(ours, _)| missed_pct(ours) <= ALLOWED_PCT);
    let verdicts =
        [verdict("both limits hold on each", holds), cost_verdict("on bursty load", ratio, 0.5)];
    folder.is_none() || !verdicts.contains(&false)
}
