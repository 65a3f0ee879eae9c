//! Plans against published Poisson sweeps.
//!
//! Each run that kept up sets an SLO: its own figures, and 1% more. The real server's limit for
//! that SLO lies between the highest rate that met it and the next, which did not.

use std::path::Path;

use serde_json::{Value, json};
use trimtab::catalog::{Benchmark, Load};
use trimtab::pipeline::{Allocation, Config};
use trimtab::planner::highest_rate;

use super::data::{problem, sweeps};
use crate::verdict;

const SLACK: f64 = 1.01;

/// The run's TTFT and TPOT, at p99 if the sweep has that, and otherwise its median TTFT.
fn figures(run: &Benchmark) -> (f64, [Option<f64>; 2]) {
    match run.ttft_p99_ms {
        Some(_) => (99.0, [run.ttft_p99_ms, run.tpot_p99_ms]),
        None => (50.0, [run.ttft_p50_ms, None]),
    }
}

fn slo_of(run: &Benchmark) -> Value {
    let (percentile, limits) = figures(run);
    let [ttft_ms, tpot_ms] = limits.map(|limit| limit.map(|limit| SLACK * limit));
    json!({"percentile": percentile, "ttft_ms": ttft_ms, "tpot_ms": tpot_ms})
}

/// It completed nearly all that it was sent, and the usual request did not queue for seconds.
fn kept_up(run: &Benchmark) -> bool {
    run.throughput_rps.unwrap() >= 0.9 * run.rate_rps.unwrap() && run.ttft_p50_ms.unwrap() < 1000.0
}

/// The highest rate that met the SLO which `point` sets, and the next one, or a tenth more.
fn real_limit(runs: &[Benchmark], point: &Benchmark) -> (f64, f64) {
    let meets = |run: &Benchmark| {
        let mut pairs = figures(run).1.into_iter().zip(figures(point).1);
        kept_up(run) && pairs.all(|(own, limit)| own <= limit.map(|limit| SLACK * limit))
    };
    let last = runs.iter().rposition(meets).unwrap();
    let rate_rps = |at: usize| runs.get(at).map(|run| run.rate_rps.unwrap());
    let met_rps = rate_rps(last).unwrap();
    (met_rps, rate_rps(last + 1).unwrap_or(1.1 * met_rps))
}

/// The most that any limit on sequences is planned to carry on one replica.
fn planned_rps(fitted: &[Benchmark], point: &Benchmark) -> f64 {
    let problem = problem(fitted, &point.lengths(), slo_of(point), 0.0);
    let rate_rps =
        |config: &Config| highest_rate(&problem, &[Allocation::single(config.clone(), 1)]);
    problem.stages()[0].menu.iter().map(rate_rps).fold(0.0, f64::max)
}

pub fn run(folder: &Path) -> bool {
    let (mut points, mut agreeing, mut near, mut hopeful) = (0, 0, 0, 0);
    for (name, runs) in sweeps(folder).iter().filter(|(_, runs)| runs[0].load == Load::Poisson) {
        let steady = Vec::from_iter(runs.iter().filter(|run| kept_up(run)).cloned());
        let light = &steady[..steady.len().div_ceil(2)];
        print!("{name}, planned against met:");
        for point in &steady {
            let ((met_rps, missed_rps), planned) =
                (real_limit(runs, point), planned_rps(runs, point));
            print!(" {planned:.1}/{met_rps:.1}");
            points += 1;
            agreeing += usize::from(planned >= 0.9 * met_rps && planned < missed_rps);
            near += usize::from((planned / met_rps - 1.0).abs() <= 0.1);
            hopeful += usize::from(planned_rps(light, point) >= missed_rps);
        }
        println!();
    }
    println!(
        "{agreeing} of {points} plans carry 90% of a rate that met the SLO, and none that missed"
    );
    println!("{near} are within 10% of it; the 1% in the SLO allows more where the curve is flat");
    println!("fitted on light loads, {hopeful} count on a rate that missed");
    verdict("plans agree with every Poisson sweep", agreeing == points && hopeful == 0)
}
