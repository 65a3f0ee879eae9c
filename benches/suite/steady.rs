//! Do plans hold their percentile in the simulator, at what cost, and how good is the prediction?

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use rand::RngExt;
use serde_json::{Value, json};
use trimtab::base::cancel::Cancel;
use trimtab::base::numbers::{mean, median, quantile};
use trimtab::catalog::Catalog;
use trimtab::pipeline::Pipeline;
use trimtab::planner::{Plan, Problem, SearchBudget, StagePlan, solve};
use trimtab::simulator::simulate;

use crate::world::{Shape, any_problem, between, pick, resolve, seeded};
use crate::{data, verdict};

pub const SAMPLING_ALLOWANCE: f64 = 1.03;

struct Trial {
    plan: Plan,
    simulated_ms: f64,
    power_error: Option<f64>,
}

impl Trial {
    fn run(problem: &Problem) -> Option<Self> {
        let (pipeline, rate_rps) = (problem.pipeline(), problem.rate_rps());
        let allocations = solve(problem, &mut SearchBudget::full()).allocations()?;
        let plan = Plan::of(problem, &allocations);
        let simulated = |requests| {
            simulate(pipeline, &allocations, rate_rps, requests, 1, Cancel::never()).unwrap()
        };
        let mut result = simulated(200_000);
        if result.latency_ms > 0.9 * problem.slo().limit_ms() {
            // A close call deserves a longer look.
            result = simulated((8e6 / pipeline.graph.items_per_request()) as usize);
        }
        let power_error = plan.power_w.zip(result.power_w).map(|(model, real)| model / real - 1.0);
        Some(Self { plan, simulated_ms: result.latency_ms, power_error })
    }

    fn holds(&self) -> bool {
        self.simulated_ms <= SAMPLING_ALLOWANCE * self.plan.slo_ms.unwrap()
    }

    fn error(&self) -> f64 {
        self.plan.latency_ms.unwrap() / self.simulated_ms - 1.0
    }
}

/// Prints the figures, and returns the median prediction error.
fn report(title: &str, trials: &[Trial]) -> f64 {
    let held = trials.iter().filter(|trial| trial.holds()).count();
    let worst = trials
        .iter()
        .map(|trial| trial.simulated_ms / trial.plan.slo_ms.unwrap())
        .fold(0.0, f64::max);
    let typical = median(trials.iter().map(|trial| trial.error().abs())).unwrap();
    let mut errors: Vec<f64> = trials.iter().map(|trial| 100.0 * trial.error()).collect();
    let [low, high] = [0.05, 0.95].map(|share| quantile(&mut errors, share).unwrap());
    println!("{title}: {held} of {} hold; the worst is at {worst:.3} of its SLO", trials.len());
    println!(
        "  prediction error: median {:.1}%, nine in ten from {low:+.0}% to {high:+.0}%",
        100.0 * typical
    );
    let mut power: Vec<f64> =
        trials.iter().filter_map(|trial| Some(100.0 * trial.power_error?.abs())).collect();
    if let [Some(middle), Some(most)] = [0.5, 1.0].map(|share| quantile(&mut power, share)) {
        println!("  power error: median {middle:.1}%, worst {most:.1}%");
    }
    for trial in trials.iter().filter(|trial| !trial.holds()) {
        let Plan { percentile, rate_rps, stages, .. } = &trial.plan;
        let slo_ms = trial.plan.slo_ms.unwrap();
        println!(
            "  missed: p{percentile} of {:.1} ms against {slo_ms:.1}, at {rate_rps:.0} a second",
            trial.simulated_ms
        );
        for StagePlan { replicas, model, batch, utilization, .. } in stages {
            println!("    {replicas} x {model}, batch {batch}, utilisation {utilization:.2}");
        }
    }
    typical
}

fn chain(variants: &Value, slo_ms: f64, queueing: &Value, catalog: &Catalog) -> Arc<Pipeline> {
    let stage = |(index, variants)| json!({"name": format!("s{index}"), "variants": variants, "max_replicas": 1000});
    let stages: Vec<Value> = variants.as_array().unwrap().iter().enumerate().map(stage).collect();
    let spec = json!({"slo": {"latency_ms": slo_ms}, "objective": {"goal": "cost"}, "queueing": queueing, "stages": stages});
    resolve(spec, catalog)
}

fn published(folder: &Path, catalog: &Catalog) -> bool {
    let (mut trials, mut log_ratios) = (Vec::new(), Vec::new());
    for case in data::cases::<Vec<Value>>(folder, "steady") {
        let pipeline =
            chain(&case["variants"], case["slo_ms"].as_f64().unwrap(), &case["queueing"], catalog);
        let trial = Trial::run(&Problem::new(&pipeline, case["rate_rps"].as_f64().unwrap()))
            .expect("a plan fits");
        log_ratios.push(
            (trial.plan.cost_per_hour / case["searched"]["cost_per_hour"].as_f64().unwrap()).ln(),
        );
        trials.push(trial);
    }
    let error = report("published chains", &trials);
    let cost = mean(log_ratios).unwrap().exp();
    println!("  cost against the search by simulation, geometric mean: {cost:.3}");
    verdict(
        "all hold, cost 1.03, error 10%",
        trials.iter().all(Trial::holds) && cost <= 1.03 && error <= 0.1,
    )
}

fn any_chain(seed: u64, stages: RangeInclusive<usize>, catalog: &Catalog) -> Option<Trial> {
    let mut random = seeded(seed);
    let models: Vec<&String> = catalog.models.keys().collect();
    let variants: Value =
        (0..random.random_range(stages)).map(|_| json!([pick(&mut random, &models)])).collect();
    let pipeline =
        chain(&variants, 1.0, &json!(pick(&mut random, &["per_replica", "shared"])), catalog);
    let idle = Problem::new(&pipeline, 0.0);
    let slo_ms = idle.fastest_path_ms() * between(&mut random, 3.0, 30.0);
    Trial::run(&idle.with_slo_ms(slo_ms).at_rate(between(&mut random, 100.0, 6000.0)))
}

pub fn run(folder: Option<&Path>, cases: u64) -> bool {
    let shape = Shape {
        tasks: 6,
        variants: 3,
        hardware: 4,
        batches: &[1, 2, 4, 8, 16, 32, 64],
        spread: false,
    };
    let catalog = folder.map_or_else(|| shape.draw(&mut seeded(0)), data::catalog);
    let published = folder.is_none_or(|folder| published(folder, &catalog));
    let chains = |stages: RangeInclusive<usize>, cases: u64| -> Vec<Trial> {
        (0..)
            .filter_map(|seed| any_chain(seed, stages.clone(), &catalog))
            .take(cases as usize)
            .collect()
    };
    let (short, long) = (chains(1..=4, cases), chains(5..=10, cases / 2));
    report("drawn chains of 1 to 4 stages, p99", &short);
    report("drawn chains of 5 to 10 stages, p99", &long);
    let graph = |problem| Trial::run(&problem);
    let graphs: Vec<Trial> =
        (0..).map(any_problem).filter_map(graph).take(cases as usize).collect();
    report("drawn graphs with fan-out, spread and waits, p50 to p99.9", &graphs);
    simulator_speed(&catalog);
    verdict("all drawn plans hold", short.iter().chain(&long).chain(&graphs).all(Trial::holds))
        && published
}

fn simulator_speed(catalog: &Catalog) {
    let model = catalog.models.keys().next().unwrap();
    for queueing in ["per_replica", "shared"] {
        let pipeline = chain(&json!([[model]]), 200.0, &json!(queueing), catalog);
        let allocations = solve(&Problem::new(&pipeline, 5000.0), &mut SearchBudget::full())
            .allocations()
            .unwrap();
        let started = Instant::now();
        simulate(&pipeline, &allocations, 5000.0, 10_000_000, 1, Cancel::never()).unwrap();
        let speed = 10.0 / started.elapsed().as_secs_f64();
        println!(
            "simulator, one stage of {} replicas, {queueing}: {speed:.1} million requests a second",
            allocations[0].main.replicas
        );
    }
}
