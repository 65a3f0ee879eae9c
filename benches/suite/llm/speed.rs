//! How long a simulation, a fit and plans take, on engines and lengths that nothing else has used.

use std::time::Instant;

use serde_json::json;
use trimtab::base::numbers::quantile;
use trimtab::catalog::Benchmark;
use trimtab::engine::Lengths;
use trimtab::planner;

use super::data::fit;
use super::plans::drawn;
use crate::world::llm::{engine, poisson};
use crate::world::{between, seeded};

const ENGINES: usize = 30;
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

    let [mut fits, mut blind_fits, mut firsts, mut agains, mut laters] = [const { Vec::new() }; 5];
    // Every third seed has another engine.
    for seed in (300..).step_by(3).take(ENGINES) {
        let (case, random) = (drawn(seed), &mut seeded(seed));
        let unstated =
            |run| Benchmark { max_sequences: None, max_batch_tokens: None, kv_tokens: None, ..run };
        let blind = Vec::from_iter(case.runs.iter().cloned().map(unstated));
        fits.push(milliseconds(|| fit(&case.runs)));
        blind_fits.push(milliseconds(|| fit(&blind)));
        firsts.push(milliseconds(|| planner::plan(&case.problem())));
        let problem = case.problem();
        agains.push(milliseconds(|| planner::plan(&problem)));
        for _ in 0..LATER_PLANS {
            let later = problem.at_rate(problem.rate_rps() * between(random, 0.1, 10.0));
            laters.push(milliseconds(|| planner::plan(&later)));
        }
    }
    let all = [
        ("a fit of 15 runs", fits),
        ("the same with no limit stated", blind_fits),
        ("a first plan", firsts),
        ("the same again", agains),
        ("later plans, at a tenth to ten times the rate", laters),
    ];
    for (name, mut times_ms) in all {
        let [median, p90, most] =
            [0.5, 0.9, 1.0].map(|share| quantile(&mut times_ms, share).unwrap());
        println!("{name}: median {median:.3} ms, p90 {p90:.3}, at most {most:.1}");
    }
    println!();
}
