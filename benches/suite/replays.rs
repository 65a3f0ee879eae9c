//! A guard on short SLOs: two stages that switch in place, on four traces with no history.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use rand::RngExt;
use serde_json::json;
use trimtab::catalog::Catalog;
use trimtab::controller::Tuning;
use trimtab::pipeline::Pipeline;
use trimtab::replay::{Experiment, Settings, Summary, Trace};

use crate::world::{self, resolve, seeded};
use crate::{cost_verdict, data, verdict};

const NAMES: [&str; 4] = ["twitter", "azure-code", "azure-conv", "worldcup"];
/// For each trace: the cost of the best tuned peer, and the most that ours may be against that.
const COSTS: [(f64, f64); 4] = [(17.30, 0.5), (31.60, 0.55), (9.27, 1.05), (9.16, 1.05)];

struct World {
    catalog: Catalog,
    /// For each stage, the most accurate last.
    variants: [Vec<&'static str>; 2],
    traces: Vec<(&'static str, Vec<f64>)>,
}

impl World {
    fn published(folder: &Path) -> Self {
        let rates = |name| {
            let file = data::read(folder, &format!("data/traces/{name}.csv"));
            (
                name,
                file.lines()
                    .skip(1)
                    .map(|line| line.split(',').nth(1).unwrap().parse().unwrap())
                    .collect(),
            )
        };
        let variants = [
            vec!["gpunet-p0", "gpunet-2", "gpunet-d2"],
            vec!["bert-4l-torch", "bert-6l-torch", "bert-large-torch"],
        ];
        Self { catalog: data::catalog(folder), variants, traces: NAMES.map(rates).into() }
    }

    /// The demo's models, on a smooth hour and on an hour of jumps.
    fn drawn() -> Self {
        let mut random = seeded(0);
        let smooth =
            (0..3600).map(|second| 600.0 + 400.0 * (f64::from(second) / 600.0).sin()).collect();
        let mut minute = |_| {
            [if random.random_bool(0.15) { random.random_range(800.0..2000.0) } else { 400.0 }; 60]
        };
        let jumps = (0..60).flat_map(&mut minute).collect();
        let variants = [vec!["gpunet-p0", "gpunet-d2"], vec!["bert-6l", "bert-large"]];
        Self {
            catalog: world::demo(),
            variants,
            traces: vec![("smooth", smooth), ("jumps", jumps)],
        }
    }

    fn pipeline(&self) -> Arc<Pipeline> {
        let stage = |index: usize| {
            json!({
                "name": format!("s{index}"),
                "variants": self.variants[index],
                "switching": "in_place",
                "startup_s": 30,
                "max_replicas": 1000,
            })
        };
        resolve(json!({"slo": {"latency_ms": 200}, "stages": [stage(0), stage(1)]}), &self.catalog)
    }
}

fn cell(summary: &Summary) -> String {
    let accuracy = summary.accuracy.unwrap_or(0.0);
    format!("{:.2}%, {:.2}, {accuracy:.4}", summary.missed_pct, summary.cost_per_hour)
}

pub fn run(folder: Option<&Path>, seed: u64, tuning: Tuning) -> bool {
    let world = folder.map_or_else(World::drawn, World::published);
    let (pipeline, mut met) = (world.pipeline(), true);
    println!("missed, cost per hour, accuracy");
    for ((name, rates), (peer_cost, most)) in world.traces.iter().zip(COSTS) {
        let (trace, started) = (Trace::from_rates(rates, 1.0, seed).unwrap(), Instant::now());
        let settings = Settings { seed, tuning, ..Settings::default() };
        let replay = Experiment::new(&pipeline, &trace, settings).replay(Some(0.7)).unwrap();
        let (ours, peers) = (&replay.summary, replay.baselines.unwrap());
        println!(
            "{name}: {}; {} changes, {} starts",
            cell(ours),
            replay.timeline.len(),
            ours.starts
        );
        println!(
            "  HPA {}; Knative {}; fixed {}",
            cell(&peers.hpa),
            cell(&peers.knative),
            cell(&peers.fixed)
        );
        let (millions, seconds) = (trace.requests() as f64 / 1e6, started.elapsed().as_secs_f64());
        println!("  {millions:.1} million requests, with the baselines, in {seconds:.1} s");
        if folder.is_some() {
            met &= verdict("at most 1% missed", ours.missed_pct <= 1.0);
            met &= cost_verdict("against the tuned peer", ours.cost_per_hour / peer_cost, most);
        }
    }
    met
}
