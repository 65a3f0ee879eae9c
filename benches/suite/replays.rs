//! Decisions over time: the controller on four traces, against tuned peers.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use rand::RngExt;
use serde_json::json;
use trimtab::base::numbers::bisect;
use trimtab::catalog::Catalog;
use trimtab::pipeline::Pipeline;
use trimtab::replay::{Experiment, Rule, Settings, Summary, Trace};

use crate::world::{self, resolve, seeded};
use crate::{data, verdict};

const NAMES: [&str; 4] = ["twitter", "azure-code", "azure-conv", "worldcup"];
/// For each trace: the most missed in percent, the most cost, and the least accuracy.
const ONE_VARIANT: [(f64, f64, f64); 4] =
    [(1.0, 17.30, 0.0), (3.0, 31.60, 0.0), (1.0, 10.20, 0.0), (1.0, 9.62, 0.0)];
const IN_PLACE: [(f64, f64, f64); 4] =
    [(1.0, 7.79, 0.762), (1.0, 15.80, 0.750), (1.0, 9.27, 0.762), (1.0, 9.16, 0.762)];
/// A one-minute rate, read every 15 s and applied 15 s later.
const SLOW: Settings =
    Settings { interval_s: 15, window_s: 60, observation_delay_s: 0, warmup_s: 300, seed: 0 };

struct World {
    catalog: Catalog,
    /// For each stage, the most accurate last.
    variants: [Vec<&'static str>; 2],
    traces: Vec<(&'static str, Vec<f64>)>,
}

#[derive(Debug, Clone, Copy)]
struct Terms {
    in_place: bool,
    startup_s: f64,
    slo_ms: f64,
    queueing: &'static str,
    scale: f64,
}

const USUAL: Terms =
    Terms { in_place: true, startup_s: 30.0, slo_ms: 200.0, queueing: "per_replica", scale: 1.0 };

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

    fn pipeline(&self, terms: Terms) -> Arc<Pipeline> {
        let stage = |index: usize| {
            let all = &self.variants[index];
            json!({
                "name": format!("s{index}"),
                "variants": if terms.in_place { all } else { &all[all.len() - 1..] },
                "switching": if terms.in_place { "in_place" } else { "restart" },
                "startup_s": terms.startup_s,
                "max_replicas": 1000,
            })
        };
        let spec = json!({"slo": {"latency_ms": terms.slo_ms}, "queueing": terms.queueing, "stages": [stage(0), stage(1)]});
        resolve(spec, &self.catalog)
    }
}

fn trace(rates: &[f64], scale: f64, seed: u64) -> Trace {
    Trace::from_rates(&rates.iter().map(|rate| rate * scale).collect::<Vec<_>>(), 1.0, seed)
        .unwrap()
}

fn cell(summary: &Summary) -> String {
    format!(
        "{:.2}%, {:.2}, {:.4}",
        summary.missed_pct,
        summary.cost_per_hour,
        summary.accuracy.unwrap_or(0.0)
    )
}

/// The HPA's rule at the highest target that misses no more than `missed_pct`, found in hindsight.
fn tuned_hpa(experiment: Experiment, missed_pct: f64) -> String {
    let allocations = experiment.peer_allocations();
    let mut best = None;
    bisect(0.02, 1.1, 0.03, |target| {
        let summary = experiment.peer(Rule::Hpa, &allocations, target).unwrap();
        let holds = summary.missed_pct <= missed_pct;
        best = holds.then_some(summary).or(best.take());
        holds
    });
    best.map_or("none".to_owned(), |best| {
        format!("{:.2}%, {:.2}", best.missed_pct, best.cost_per_hour)
    })
}

pub fn run(folder: Option<&Path>, seed: u64) -> bool {
    let world = folder.map_or_else(World::drawn, World::published);
    let mut met = true;
    println!("missed, cost per hour, accuracy");
    for (title, in_place, targets) in
        [("one variant", false, ONE_VARIANT), ("in place", true, IN_PLACE)]
    {
        let pipeline = world.pipeline(Terms { in_place, ..USUAL });
        for ((name, rates), (missed_pct, cost, accuracy)) in world.traces.iter().zip(targets) {
            let (trace, started) = (trace(rates, 1.0, seed), Instant::now());
            let settings = Settings { seed, ..Settings::default() };
            let experiment = Experiment::new(&pipeline, &trace, settings);
            let replay = experiment.replay(in_place.then_some(0.7)).unwrap();
            let ours = &replay.summary;
            println!(
                "{title}, {name}: {}; {} changes, {} starts",
                cell(ours),
                replay.timeline.len(),
                ours.starts
            );
            if let Some(peers) = &replay.baselines {
                let (millions, seconds) =
                    (trace.requests() as f64 / 1e6, started.elapsed().as_secs_f64());
                println!(
                    "  HPA {}; Knative {}; fixed {}",
                    cell(&peers.hpa),
                    cell(&peers.knative),
                    cell(&peers.fixed)
                );
                println!("  {millions:.1} million requests, with the baselines, in {seconds:.1} s");
            }
            met &= ours.missed_pct <= missed_pct
                && ours.cost_per_hour <= cost
                && ours.accuracy >= Some(accuracy);
        }
    }
    folder.is_none() || verdict("both target rows", met)
}

/// The slow path, and terms that the defaults were not chosen on. Each is set beside the
/// HPA's rule.
pub fn run_variations(folder: Option<&Path>) -> bool {
    let world = folder.map_or_else(World::drawn, World::published);
    let quick = Settings::default();
    let variations = [
        ("slow path, one variant", Terms { in_place: false, ..USUAL }, SLOW),
        ("slow path, in place", USUAL, SLOW),
        ("start-up 10 s", Terms { startup_s: 10.0, ..USUAL }, quick),
        ("start-up 120 s", Terms { startup_s: 120.0, ..USUAL }, quick),
        ("SLO 100 ms", Terms { slo_ms: 100.0, ..USUAL }, quick),
        ("SLO 600 ms", Terms { slo_ms: 600.0, ..USUAL }, quick),
        ("load x 0.25", Terms { scale: 0.25, ..USUAL }, quick),
        ("load x 3", Terms { scale: 3.0, ..USUAL }, quick),
        ("shared queues", Terms { queueing: "shared", ..USUAL }, quick),
    ];
    for (title, terms, settings) in variations {
        let pipeline = world.pipeline(terms);
        let is_slow = settings.window_s == SLOW.window_s;
        let pipeline = pipeline.with_actuation_delay(if is_slow { 15.0 } else { 0.0 });
        for (name, rates) in &world.traces {
            let trace = trace(rates, terms.scale, 0);
            let experiment = Experiment::new(&pipeline, &trace, settings);
            let ours = experiment.replay(None).unwrap().summary;
            let peer = tuned_hpa(experiment, if is_slow { ours.missed_pct } else { 1.0 });
            println!("{title}, {name}: {}; tuned HPA {peer}", cell(&ours));
        }
    }
    true
}
