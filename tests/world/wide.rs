//! Profiles and stages of every shape that the latency model claims to cover.

use rand::RngExt;
use serde_json::{Value, json};
use trimtab::catalog::{Catalog, Measurement};
use trimtab::planner::{Problem, StageTerms};
use trimtab::simulator::Random;

use super::{between, catalog, gpu, model, pick, resolve, run, seeded};

/// How a batch's time grows with its size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Growth {
    Flat,
    Steep,
    Line,
    Power,
    /// Level until the hardware is full, and then in proportion.
    Knee,
    /// Padded up to a power of two, which the stage declares.
    Padded,
    /// Padded up to a multiple of some size, and measured at every size.
    Tiled,
    /// Any rise from one power of two to the next.
    Rough,
}

impl Growth {
    pub const ALL: [Self; 8] = [
        Self::Flat,
        Self::Steep,
        Self::Line,
        Self::Power,
        Self::Knee,
        Self::Padded,
        Self::Tiled,
        Self::Rough,
    ];

    /// `(size, time)` up to `largest`, where a batch of one takes 1.
    fn times(self, random: &mut Random, largest: u32) -> Vec<(u32, f64)> {
        let slope = match self {
            Self::Flat => between(random, 0.0005, 0.05),
            Self::Steep => random.random_range(0.85..1.0),
            _ => random.random_range(0.05..0.85),
        };
        let (exponent, width) = (random.random_range(0.2..0.95), pick(random, &[2.0, 4.0, 8.0]));
        let mut rough = 1.0;
        let mut time = |size: f64| match self {
            Self::Power => size.powf(exponent),
            Self::Knee => (1.0 + 0.02 * (size - 1.0)).max(size / width),
            Self::Tiled => 1.0 + slope * ((size / width).ceil() - 1.0),
            Self::Rough if size > 1.0 => {
                rough *= random.random_range(1.0..2.1);
                rough
            }
            _ => 1.0 + slope * (size - 1.0),
        };
        let sizes = (1..=largest).filter(|size| self == Self::Tiled || size.is_power_of_two());
        sizes.map(|size| (size, time(f64::from(size)))).collect()
    }
}

/// A stage with a model of its own, on the hardware `gpu`.
#[derive(Debug, Clone)]
pub struct WideStage {
    pub spec: Value,
    pub runs: Vec<Measurement>,
}

impl WideStage {
    /// A straight profile, with no spread, fan-out or wait.
    pub fn plain(random: &mut Random, name: &str) -> Self {
        Self::with_growth(random, name, Growth::Line)
    }

    pub fn any(random: &mut Random, name: &str) -> Self {
        let growth = pick(random, &Growth::ALL);
        let mut stage = Self::with_growth(random, name, growth);
        if random.random_bool(0.3) {
            let ratio = between(random, 1.05, 2.5);
            for run in &mut stage.runs {
                run.latency_p99_ms = run.latency_ms.map(|mean_ms| ratio * mean_ms);
            }
        }
        if random.random_bool(0.25) {
            stage.spec["fanout"] = pick(random, &[0.3, 1.5, 2.0, 3.0, 4.0, 8.0, 16.0]).into();
        }
        if random.random_bool(0.25) {
            stage.spec["batch_wait_ms"] = between(random, 0.5, 30.0).into();
        }
        stage
    }

    fn with_growth(random: &mut Random, name: &str, growth: Growth) -> Self {
        let largest = pick(random, &[1, 2, 4, 8, 8, 16, 16, 32, 32, 64, 64, 256]);
        let one_ms = between(random, 3.0, 30.0);
        let measure = |(size, time): (u32, f64)| run(name, "gpu", size, one_ms * time);
        let runs = growth.times(random, largest).into_iter().map(measure).collect();
        let spec = json!({
            "name": name,
            "variants": [name],
            "batches": Vec::from_iter((0..=largest.ilog2()).map(|power| 1 << power)),
            "padding": if growth == Growth::Padded { "measured" } else { "none" },
            "max_replicas": 1000,
        });
        Self { spec, runs }
    }
}

/// A chain of `count` stages for the goal `cost`, with its catalog. It has no SLO yet.
pub fn wide_chain(
    random: &mut Random,
    count: usize,
    draw: fn(&mut Random, &str) -> WideStage,
) -> (Value, Catalog) {
    let names = Vec::from_iter((0..count).map(|index| format!("s{index}")));
    let stages = Vec::from_iter(names.iter().map(|name| draw(random, name)));
    let spec = json!({
        "objective": {"goal": "cost"},
        "queueing": pick(random, &["per_replica", "shared"]),
        "stages": Vec::from_iter(stages.iter().map(|stage| &stage.spec)),
    });
    let models = names.iter().map(|name| model(name, 0.9)).collect();
    let runs = stages.into_iter().flat_map(|stage| stage.runs).collect();
    (spec, catalog(vec![gpu("gpu", 1.0)], models, runs))
}

/// One to three stages of any shape, with an SLO from 1.5 batch times up, at a rate that keeps from
/// a third of a replica to 400 busy.
pub fn wide_problem(seed: u64) -> Problem {
    let random = &mut seeded(seed);
    let stages = pick(random, &[1, 1, 1, 2, 3]);
    let (mut spec, catalog) = wide_chain(random, stages, WideStage::any);
    spec["slo"] = json!({
        "factor": between(random, 1.5, 20.0),
        "percentile": pick(random, &[90.0, 95.0, 99.0, 99.0, 99.0, 99.9]),
    });
    let unit = Problem::new(&resolve(spec, &catalog), 1.0);
    let one_replica_rps = |stage: &StageTerms| {
        let capacities = stage.menu.iter().map(|config| config.server.capacity_rps());
        capacities.fold(0.0, f64::max) / stage.unit_workload.items_rps
    };
    let bottleneck_rps = unit.stages().iter().map(one_replica_rps).fold(f64::MAX, f64::min);
    unit.at_rate(bottleneck_rps * between(random, 0.3, 400.0))
}
