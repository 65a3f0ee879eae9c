//! How long a simulation, a fit and plans take, on engines and lengths that nothing else has used.

use std::time::Instant;

use serde_json::json;
use trimtab::base::numbers::quantile;
use trimtab::catalog::Benchmark;
use trimtab::engine::Lengths;
use trimtab::planner;

use super::data::{fit, problem};
use crate::world::llm::{any_engine, benchmarks, engine, poisson};
use crate::world::{between, seeded};

const ENGINES: u64 = 10;
const LATER_PLANS: usize = 100;

fn milliseconds<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    std::hint::black_box(work());
    1000.0 * start.elapsed().as_secs_f64()
}

fn lengths(prompt: f64, output: f64) -> Lengths {
    let count = |mean: f64| json!({"mean": mean, "p99": 3.5 * mean});
    serde_json::from_value(json!({"prompt_tokens": count(prompt), "output_tokens": count(output)}))
        .unwrap()
}

pub fn run() {
    let (count, rate_rps) = (1_000_000, 10.0);
    let took_ms =
        milliseconds(|| poisson(engine(1.0), &lengths(1150.0, 200.0), rate_rps, count, 0));
    let factor = 1000.0 * count as f64 / rate_rps / took_ms;
    println!("one replica at {rate_rps} requests a second: {factor:.0} times real time");

    let [mut fits, mut blind_fits, mut firsts, mut laters] = [const { Vec::new() }; 4];
    for seed in 100..100 + ENGINES {
        let random = &mut seeded(seed);
        let runs = benchmarks("m", "h", any_engine(seed), &[1, 4, 16, 64, 128]);
        let unstated =
            |run| Benchmark { max_sequences: None, max_batch_tokens: None, kv_tokens: None, ..run };
        let blind = Vec::from_iter(runs.iter().cloned().map(unstated));
        fits.push(milliseconds(|| fit(&runs)));
        blind_fits.push(milliseconds(|| fit(&blind)));
        let lengths = lengths(between(random, 300.0, 3000.0), between(random, 30.0, 300.0));
        let slo = json!({"percentile": 95, "ttft_ms": 2000, "tpot_ms": 100});
        let problem = problem(&runs, &lengths, slo, 100.0);
        firsts.push(milliseconds(|| planner::plan(&problem)));
        let mut later = || problem.at_rate(between(random, 10.0, 1000.0));
        laters.extend(
            (0..LATER_PLANS).map(|_| later()).map(|at| milliseconds(|| planner::plan(&at))),
        );
    }
    let all = [
        ("a fit of 15 runs", fits),
        ("the same with no limit stated", blind_fits),
        ("a first plan", firsts),
        ("a later plan, at another rate", laters),
    ];
    for (name, mut times_ms) in all {
        let [median, p90, most] =
            [0.5, 0.9, 1.0].map(|share| quantile(&mut times_ms, share).unwrap());
        println!("{name}: median {median:.3} ms, p90 {p90:.3}, at most {most:.1}");
    }
    println!();
}
