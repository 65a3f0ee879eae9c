//! Drawn configurations with their simulated percentiles. No plan chooses them, so they do not
//! depend on the factors that are fitted to them.

use std::path::Path;

use rand::RngExt;
use serde_json::json;
use trimtab::base::cancel::Cancel;
use trimtab::base::numbers::quantile;
use trimtab::pipeline::{Allocation, Config, Queueing};
use trimtab::planner::Problem;
use trimtab::serving::{Factors, PathLatency, Server, Workload};
use trimtab::simulator::{Random, send_poisson};

use crate::with_progress;
use crate::world::wide::{WideStage, wide_chain};
use crate::world::{between, pick, resolve, seeded};

pub const TAILS: [f64; 5] = [0.5, 0.1, 0.05, 0.01, 0.001];
const MOST_ITEMS: f64 = 3e6;

pub struct Sample {
    pub seed: u64,
    pub problem: Problem,
    pub allocations: Vec<Allocation>,
    /// At each of `TAILS`.
    simulated_ms: [f64; 5],
}

/// Simulating takes minutes, so the results are kept in `cache` for the next run.
pub fn drawn(seeds: u64, cache: &Path) -> Vec<Sample> {
    let mut samples = Vec::from_iter((0..seeds).filter_map(Sample::draw));
    let results: Vec<[f64; 5]> = match std::fs::read(cache) {
        Ok(kept) => {
            println!("Using the simulations in {}; delete it to redo them.", cache.display());
            serde_json::from_slice(&kept).unwrap()
        }
        Err(_) => with_progress(&samples, Sample::simulate),
    };
    assert_eq!(results.len(), samples.len(), "the kept simulations are of other samples");
    std::fs::write(cache, json!(results).to_string()).unwrap();
    samples.iter_mut().zip(results).for_each(|(sample, result)| sample.simulated_ms = result);
    samples
}

fn any_utilization(random: &mut Random) -> f64 {
    match random.random_range(0..8) {
        0 => between(random, 0.005, 0.3),
        1..=3 => 1.0 - between(random, 0.016, 0.3),
        _ => random.random_range(0.2..0.95),
    }
}

/// Plans for tight SLOs land where a pool can only just serve its requests one by one.
fn at_the_onset(random: &mut Random, config: &Config, replicas: f64) -> f64 {
    let busy = (random.random_range(-2.5..2.0) / replicas.sqrt()).exp();
    let one_by_one_rps = 1000.0 / config.server.floor_ms();
    (busy * one_by_one_rps / config.server.capacity_rps()).min(random.random_range(0.95..0.984))
}

impl Sample {
    fn draw(seed: u64) -> Option<Self> {
        let random = &mut seeded(seed);
        let stages = pick(random, &[1, 1, 1, 1, 1, 1, 2, 2, 3, 4, 8]);
        let is_plain = random.random_bool(if stages == 1 { 0.2 } else { 0.5 });
        let kind = if is_plain { WideStage::plain } else { WideStage::any };
        let (mut spec, catalog) = wide_chain(random, stages, kind);
        spec["slo"] = json!({"factor": 1000});
        // Most of the factors are for shared queues.
        if stages == 1 && random.random_bool(0.5) {
            spec["queueing"] = "shared".into();
        }
        let unit = Problem::new(&resolve(spec, &catalog), 1.0);
        let is_shared = unit.queueing() == Queueing::Shared;
        let most = pick(random, &[12.0, 500.0, 500.0]);
        let first_replicas = between(random, 1.0, most).floor();

        let (mut rate_rps, mut allocations) = (None, Vec::new());
        for (index, stage) in unit.stages().iter().enumerate() {
            let config = pick(random, &stage.menu);
            let utilization = match stages {
                1 if is_shared && random.random_bool(0.3) => {
                    at_the_onset(random, &config, first_replicas)
                }
                1 => any_utilization(random),
                _ => any_utilization(random).max(0.3),
            };
            let each_rps =
                utilization * config.server.capacity_rps() / unit.workload(index).items_rps;
            let rate_rps = *rate_rps.get_or_insert(first_replicas * each_rps);
            allocations
                .push(Allocation::single(config, (rate_rps / each_rps - 1e-9).ceil() as u32));
        }
        // A branch that few requests take is planned for as if all did, which is no error to fit.
        let all_pass = unit.stages().iter().all(|stage| stage.unit_workload.items_rps >= 1.0);
        let is_in_range = allocations.iter().all(|stage| stage.main.replicas <= 1000);
        let problem = unit.at_rate(rate_rps?);
        (all_pass && is_in_range).then_some(Self {
            seed,
            problem,
            allocations,
            simulated_ms: [0.0; 5],
        })
    }

    /// Enough for many batches on every replica, and for a busy queue to settle many times over.
    fn requests(&self) -> usize {
        let enough = |(index, allocation): (usize, &Allocation)| {
            let (workload, replicas) =
                (self.problem.workload(index), f64::from(allocation.main.replicas));
            let utilization = workload.items_rps / allocation.capacity_rps();
            let queues = if workload.queueing == Queueing::Shared { 1.0 } else { replicas };
            let in_batches =
                100.0 * replicas * f64::from(allocation.main.config.batch) * utilization;
            let to_settle = (3000.0 + 20.0 * queues) * workload.group / (1.0 - utilization).powi(2);
            (2e5 + in_batches + to_settle) * self.problem.rate_rps() / workload.items_rps
        };
        let requests = self.allocations.iter().enumerate().map(enough).fold(0.0, f64::max);
        requests.min(MOST_ITEMS / self.problem.pipeline().graph.items_per_request()) as usize
    }

    fn simulate(&self) -> [f64; 5] {
        let (pipeline, rate_rps) = (self.problem.pipeline(), self.problem.rate_rps());
        let run = send_poisson(
            pipeline,
            &self.allocations,
            rate_rps,
            self.requests(),
            self.seed,
            Cancel::never(),
        );
        let mut latencies_ms = run.unwrap().latencies_ms;
        TAILS.map(|tail| quantile(&mut latencies_ms, 1.0 - tail).unwrap())
    }

    /// The logarithm of predicted over simulated, at each of `TAILS`.
    pub fn errors(&self, factors: &Factors) -> [f64; 5] {
        std::array::from_fn(|at| {
            let predict = |(index, allocation): (usize, &Allocation)| {
                let Server::Batched(server) = &allocation.main.config.server else {
                    unreachable!("the samples run whole batches")
                };
                let workload = Workload { tail: TAILS[at], ..self.problem.workload(index) };
                server.predict_with(factors, allocation.main.replicas, &workload).latency()
            };
            let path = PathLatency::of(self.allocations.iter().enumerate().map(predict));
            (path.total_ms() / self.simulated_ms[at]).ln()
        })
    }
}
