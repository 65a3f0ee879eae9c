//! Catalogs and pipelines for tests and benchmarks: given, or drawn from a seed.

pub mod budgets;
pub mod llm;
pub mod wide;

use std::sync::Arc;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use trimtab::catalog::{Catalog, Hardware, Measurement, Model, Series, by_series};
use trimtab::formats::manifest::Manifest;
use trimtab::pipeline::{Estimates, Pipeline, PipelineSpec};
use trimtab::planner::Problem;
use trimtab::simulator::Random;

/// The hardware of drawn catalogs, with its price and its speed.
pub const KINDS: [(&str, f64, f64); 4] =
    [("small", 0.5, 1.0), ("medium", 1.2, 1.9), ("large", 2.0, 2.8), ("huge", 3.5, 4.2)];

pub fn seeded(seed: u64) -> Random {
    Random::seed_from_u64(seed)
}

pub fn pick<T: Clone>(random: &mut Random, options: &[T]) -> T {
    options.choose(random).unwrap().clone()
}

/// Uniform on a logarithmic scale.
pub fn between(random: &mut Random, low: f64, high: f64) -> f64 {
    low * (high / low).powf(random.random())
}

pub fn run(model: &str, hardware: &str, batch: u32, latency_ms: f64) -> Measurement {
    let (model, hardware) = (model.to_owned(), hardware.to_owned());
    Measurement { model, hardware, batch, latency_ms: Some(latency_ms), ..Measurement::default() }
}

pub fn gpu(name: &str, cost_per_hour: f64) -> Hardware {
    Hardware {
        name: name.to_owned(),
        cost_per_hour: Some(cost_per_hour),
        cpus: Some(2.0 + cost_per_hour.floor()),
        gpus: Some(1.0),
        idle_power_w: Some(20.0 + 10.0 * cost_per_hour),
        busy_power_w: Some(40.0 + 100.0 * cost_per_hour),
        prompt_power_w: Some(60.0 + 120.0 * cost_per_hour),
        token_power_w: Some(40.0 + 60.0 * cost_per_hour),
        server_idle_power_w: Some(15.0),
        ..Hardware::default()
    }
}

pub fn model(name: &str, accuracy: f64) -> Model {
    Model { name: name.to_owned(), accuracy: Some(accuracy) }
}

pub fn catalog(hardware: Vec<Hardware>, models: Vec<Model>, runs: Vec<Measurement>) -> Catalog {
    let fit = |(key, runs): (_, Vec<Measurement>)| {
        let mut series = Series::default();
        series.absorb(1, &runs);
        series.refit();
        (key, Arc::new(series))
    };
    Catalog {
        hardware: hardware.into_iter().map(|item| (item.name.clone(), Arc::new(item))).collect(),
        models: models.into_iter().map(|item| (item.name.clone(), Arc::new(item))).collect(),
        series: by_series(runs).into_iter().map(fit).collect(),
    }
}

pub fn demo() -> Catalog {
    let demo = Manifest::from_yaml(include_str!("../../examples/demo.yaml")).unwrap();
    catalog(demo.hardware, demo.models, demo.measurements)
}

pub fn resolve(pipeline: Value, catalog: &Catalog) -> Arc<Pipeline> {
    let pipeline: PipelineSpec = serde_json::from_value(pipeline).unwrap();
    pipeline.validate().unwrap();
    Pipeline::new(&pipeline, catalog, Estimates::Allowed).unwrap()
}

/// The size of a drawn catalog. Variant `v` of task `t` is the model `t{t}-v{v}`.
#[derive(Debug, Clone, Copy)]
pub struct Shape<'a> {
    pub tasks: usize,
    pub variants: usize,
    pub hardware: usize,
    pub batches: &'a [u32],
    /// Whether some models get a `latency_p99_ms`.
    pub spread: bool,
}

impl Shape<'_> {
    pub fn variants_of(&self, task: usize) -> Vec<String> {
        (0..self.variants).map(|variant| format!("t{task}-v{variant}")).collect()
    }

    /// More accurate variants are slower, and dearer hardware is faster, both with noise.
    pub fn draw(&self, random: &mut Random) -> Catalog {
        self.draw_with(random, |ms| ms)
    }

    /// `measure` turns a batch's true time into the one that is stored.
    pub fn draw_with(&self, random: &mut Random, mut measure: impl FnMut(f64) -> f64) -> Catalog {
        let kinds = &KINDS[..self.hardware];
        let (mut models, mut runs) = (Vec::new(), Vec::new());
        for task in 0..self.tasks {
            let (base_ms, fixed_share) =
                (between(random, 3.0, 30.0), random.random_range(0.1..0.9));
            for (variant, name) in self.variants_of(task).iter().enumerate() {
                let size = (variant as f64 + random.random::<f64>()) / self.variants as f64;
                models.push(model(name, (9800.0 - 2000.0 * (-2.5 * size).exp()).round() / 1e4));
                let p99_ratio =
                    (self.spread && random.random_bool(0.5)).then(|| between(random, 1.02, 2.5));
                for (hardware, _, speed) in kinds {
                    let one_ms = base_ms * 8f64.powf(size) / speed * random.random_range(0.8..1.25);
                    for &batch in self.batches {
                        let latency_ms = measure(
                            one_ms * (fixed_share + (1.0 - fixed_share) * f64::from(batch)),
                        );
                        let latency_p99_ms = p99_ratio.map(|ratio| ratio * latency_ms);
                        runs.push(Measurement {
                            latency_p99_ms,
                            // Power comes in turn from a constant, from a measurement and from
                            // phases.
                            power_w: ((task + variant) % 3 == 1)
                                .then(|| speed * (80.0 + 10.0 * f64::from(batch).ln())),
                            prompt_ms: ((task + variant) % 3 == 2)
                                .then_some(latency_ms - 0.8 * fixed_share * one_ms),
                            ..run(name, hardware, batch, latency_ms)
                        });
                    }
                }
            }
        }
        catalog(kinds.iter().map(|(name, cost, _)| gpu(name, *cost)).collect(), models, runs)
    }

    /// One stage for each task, in a chain.
    pub fn chain(&self) -> Vec<Value> {
        let stage = |task| json!({"name": format!("s{task}"), "variants": self.variants_of(task), "max_replicas": 1000});
        (0..self.tasks).map(stage).collect()
    }

    /// The same stages with branches, joins, fan-out and batch waits.
    pub fn graph(&self, random: &mut Random) -> Vec<Value> {
        let mut stages = self.chain();
        for (index, stage) in stages.iter_mut().enumerate() {
            if index > 0 && random.random_bool(0.5) {
                let parents = (0..index).filter(|_| random.random_bool(0.6));
                stage["after"] = parents.map(|parent| format!("s{parent}")).collect();
            }
            if random.random_bool(0.3) {
                stage["fanout"] = pick(random, &[0.2, 0.5, 1.5, 2.0, 4.0, 8.0]).into();
            }
            if random.random_bool(0.25) {
                stage["batch_wait_ms"] = between(random, 0.5, 30.0).into();
            }
        }
        stages
    }
}

/// A pipeline with every feature of the latency model, at some rate, with a cost goal.
pub fn any_problem(seed: u64) -> Problem {
    let mut random = seeded(seed);
    let tasks = random.random_range(1..=5);
    let shape =
        Shape { tasks, variants: 2, hardware: 3, batches: &[1, 2, 4, 8, 16, 32], spread: true };
    let mut spec = json!({
        "slo": {"latency_ms": 1, "percentile": pick(&mut random, &[50.0, 90.0, 95.0, 99.0, 99.0, 99.9])},
        "objective": {"goal": "cost"},
        "queueing": pick(&mut random, &["per_replica", "shared"]),
        "stages": shape.graph(&mut random),
    });
    let catalog = shape.draw(&mut random);
    let fastest_ms = Problem::new(&resolve(spec.clone(), &catalog), 0.0).fastest_path_ms();
    spec["slo"]["latency_ms"] = json!(fastest_ms * between(&mut random, 3.0, 40.0));
    Problem::new(&resolve(spec, &catalog), between(&mut random, 20.0, 3000.0))
}
