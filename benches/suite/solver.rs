//! The solver against HiGHS on the same problems, in the same run.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trimtab::base::limits::Limits;
use trimtab::base::numbers::median;
use trimtab::pipeline::{Config, Goal};
use trimtab::planner::{Plan, Problem, SearchBudget, plan, solve};

use crate::world::{self, Shape, between, resolve, seeded};
use crate::{data, verdict};

const BATCHES: [u32; 7] = [1, 2, 4, 8, 16, 32, 64];

struct Case {
    problem: Problem,
    size: (usize, usize),
    optimum: Option<f64>,
}

#[derive(Deserialize)]
struct Published {
    batches: Vec<u32>,
    cost_per_hour: BTreeMap<String, f64>,
    cases: Vec<PublishedCase>,
}

#[derive(Deserialize)]
struct PublishedCase {
    rate_rps: f64,
    slo_ms: f64,
    min_accuracy: Option<f64>,
    weights: Option<BTreeMap<String, f64>>,
    optimum: f64,
    stages: Vec<Vec<Variant>>,
}

#[derive(Deserialize)]
struct Variant {
    accuracy: f64,
    latency_ms: BTreeMap<String, Vec<f64>>,
}

/// The least cost above an accuracy floor, or the best weighted sum.
fn spec(stages: Vec<Value>, slo_ms: f64, min_accuracy: Option<f64>, weights: (f64, f64)) -> Value {
    let mut spec = json!({"slo": {"latency_ms": slo_ms}, "queueing": "none", "stages": stages});
    if min_accuracy.is_some() {
        spec["objective"] = json!({"goal": "cost"});
        spec["limits"] = json!({"min_accuracy": min_accuracy});
    } else {
        spec["objective"] = json!({"goal": "weighted", "accuracy": weights.0, "cost": weights.1});
        spec["accuracy_method"] = json!("sum");
    }
    spec
}

fn shape((tasks, variants): (usize, usize)) -> Shape<'static> {
    Shape { tasks, variants, hardware: 4, batches: &BATCHES, spread: false }
}

fn published(folder: &Path) -> Vec<Case> {
    let file: Published = data::cases(folder, "exact");
    let hardware: Vec<_> =
        file.cost_per_hour.iter().map(|(name, cost)| world::gpu(name, *cost)).collect();
    let convert = |case: &PublishedCase| {
        let size = (case.stages.len(), case.stages[0].len());
        let (mut models, mut runs) = (Vec::new(), Vec::new());
        let names = (0..size.0).flat_map(|task| shape(size).variants_of(task));
        for (name, variant) in names.zip(case.stages.iter().flatten()) {
            models.push(world::model(&name, variant.accuracy));
            for (hardware, latencies) in &variant.latency_ms {
                runs.extend(
                    file.batches
                        .iter()
                        .zip(latencies)
                        .map(|(&batch, &ms)| world::run(&name, hardware, batch, ms)),
                );
            }
        }
        let weights = case
            .weights
            .as_ref()
            .map_or((0.0, 0.0), |weights| (weights["accuracy"], weights["cost"]));
        let spec = spec(shape(size).chain(), case.slo_ms, case.min_accuracy, weights);
        let pipeline = resolve(spec, &world::catalog(hardware.clone(), models, runs));
        Case { problem: Problem::new(&pipeline, case.rate_rps), size, optimum: Some(case.optimum) }
    };
    file.cases.iter().map(convert).collect()
}

fn drawn(size: (usize, usize), seed: u64) -> Case {
    let mut random = seeded(seed);
    let floor = seed.is_multiple_of(2).then(|| 0.92f64.powi(size.0 as i32));
    let pipeline = resolve(
        spec(shape(size).chain(), 1.0, floor, (500.0, 1.0)),
        &shape(size).draw(&mut random),
    );
    let idle = Problem::new(&pipeline, 0.0);
    let slo_ms = idle.fastest_path_ms() * between(&mut random, 5.0, 15.0);
    let problem = idle.with_slo_ms(slo_ms).at_rate(between(&mut random, 300.0, 3000.0));
    Case { problem, size, optimum: None }
}

/// The case as a multiple-choice knapsack. Each option is `[objective, latency, -score]`.
fn knapsack(case: &Case) -> Value {
    let problem = &case.problem;
    let option = |config: &Config| {
        let cost = (problem.rate_rps() / config.server.capacity_rps() - 1e-9).ceil()
            * config.offer.cost_per_hour();
        let weights = problem.objective();
        let objective = weights.cost.unwrap_or(1.0) * cost
            - weights.accuracy.unwrap_or(0.0) * config.offer.score;
        [
            objective,
            config.server.full_batch_ms(),
            if weights.goal == Goal::Cost { -config.offer.score } else { 0.0 },
        ]
    };
    let stages: Vec<Vec<_>> =
        problem.stages().iter().map(|stage| stage.menu.iter().map(option).collect()).collect();
    json!({"stages": stages, "limits": [problem.slo().limit_ms(), problem.limits().min_accuracy.map_or(0.0, |floor| -floor.ln())]})
}

/// `(objective, seconds)` for each case.
fn highs(python: &Path, cases: &[Case]) -> Vec<(f64, f64)> {
    ask_python(python, "highs.py", &cases.iter().map(knapsack).collect())
}

/// Runs a script of this folder's parent, with JSON in and out.
pub fn ask_python<T: DeserializeOwned>(python: &Path, script: &str, problems: &Value) -> T {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches").join(script);
    let mut child = Command::new(python)
        .arg(script)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(problems.to_string().as_bytes()).unwrap();
    serde_json::from_slice(&child.wait_with_output().unwrap().stdout)
        .expect("highs.py needs highspy")
}

/// Nothing is kept between solves, so each is at a rate not seen before.
fn seconds(mut solve: impl FnMut()) -> f64 {
    let time = |_| {
        let started = Instant::now();
        solve();
        started.elapsed().as_secs_f64()
    };
    median((0..9).map(time)).unwrap()
}

pub fn run(folder: Option<&Path>, python: Option<&Path>) -> bool {
    let sizes = [(2, 5), (3, 6), (5, 8), (10, 10), (20, 20)];
    let all_drawn =
        || sizes.iter().flat_map(|&size| (0..6).map(move |seed| drawn(size, seed))).collect();
    let cases: Vec<Case> = folder.map_or_else(all_drawn, published);
    let peer = python.map(|python| highs(python, &cases));
    let mut exact = true;
    let mut times: BTreeMap<_, (Vec<f64>, Vec<f64>)> = BTreeMap::new();
    for (index, case) in cases.iter().enumerate() {
        let found: Plan = plan(&case.problem);
        let value = found.objective.unwrap_or(found.cost_per_hour);
        let peer = peer.as_ref().map(|results| results[index]);
        let mut known = case.optimum.into_iter().chain(peer.map(|(objective, _)| objective.abs()));
        if !found.optimal || known.any(|optimum| (optimum - value).abs() > 1e-6) {
            println!("case {index}: found {value}; published {:?}; HiGHS {peer:?}", case.optimum);
            exact = false;
        }
        let (ours, theirs) = times.entry(case.size).or_default();
        ours.push(seconds(|| drop(solve(&case.problem, &mut SearchBudget::full()))));
        theirs.extend(peer.map(|(_, seconds)| seconds));
    }
    for ((stages, variants), (ours, theirs)) in times {
        let (worst, ours) = (ours.iter().copied().fold(0.0, f64::max), median(ours).unwrap());
        let against = median(theirs)
            .map(|theirs| format!("; HiGHS {:.1} ms, {:.0}x", 1e3 * theirs, theirs / ours));
        println!(
            "{stages} x {variants}: {:.1} µs, at worst {:.0} µs{}",
            1e6 * ours,
            1e6 * worst,
            against.unwrap_or_default()
        );
    }
    exact &= with_queueing();
    verdict("every plan is proven and equals each known optimum", exact)
}

const GOALS: [&str; 3] = ["accuracy", "cost", "accuracy within a cost limit"];

/// Measurements have 3% of noise, so that no two profiles share a table. Each `run` has a percentile
/// of its own, by a hair, so that it finds no table from an earlier one either.
fn queued(size: (usize, usize), queueing: &str, goal: &str, seed: u64, run: &mut f64) -> Problem {
    let (random, noise) = (&mut seeded(seed), &mut seeded(!seed));
    let (rate_rps, factor) = (between(random, 300.0, 3000.0), between(random, 3.0, 12.0));
    let catalog = shape(size).draw_with(random, |ms| ms * between(noise, 0.97, 1.03));
    let mut fresh = || {
        *run += 1.0;
        let slo = json!({"factor": factor, "percentile": 99.0 + 1e-9 * *run});
        let spec = json!({"slo": slo, "queueing": queueing, "stages": shape(size).chain()});
        Problem::new(&resolve(spec, &catalog), rate_rps)
    };
    match goal {
        "accuracy" => fresh(),
        "cost" => {
            let min_accuracy = Some(0.92f64.powi(size.0 as i32));
            fresh().with_goal(Goal::Cost).with_limits(Limits { min_accuracy, ..Limits::default() })
        }
        _ => {
            let max_cost_per_hour = Some(0.5 * plan(&fresh()).cost_per_hour);
            fresh().with_limits(Limits { max_cost_per_hour, ..Limits::default() })
        }
    }
}

/// Returns whether every plan for ten stages was proven.
fn with_queueing() -> bool {
    let (mut run, mut all_proven) = (0.0, true);
    let per_replica = [(3, 6), (10, 10), (20, 20)].map(|size| (size, "per_replica"));
    for (size, queueing) in per_replica.into_iter().chain([((10, 10), "shared")]) {
        for goal in GOALS {
            let (mut times, mut proven) = ([Vec::new(), Vec::new()], 0);
            for seed in 0..20 {
                let problem = queued(size, queueing, goal, seed, &mut run);
                let mut optimal = false;
                for times in &mut times {
                    let started = Instant::now();
                    optimal = plan(&problem).optimal;
                    times.push(1e3 * started.elapsed().as_secs_f64());
                }
                proven += u32::from(optimal);
            }
            let [first, again] = times.map(|times| {
                let worst = times.iter().copied().fold(0.0, f64::max);
                format!("{:.1} ms, at worst {worst:.0}", median(times).unwrap())
            });
            let (stages, variants) = size;
            println!(
                "{stages} x {variants}, {queueing}, {goal}: first {first}; again {again}; {proven} of 20 proven"
            );
            all_proven &= proven == 20 || stages > 10;
        }
    }
    all_proven
}
