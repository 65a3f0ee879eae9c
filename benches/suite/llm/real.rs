//! The fit against runs of real servers that it has not seen.

use std::path::Path;

use trimtab::base::numbers::median;
use trimtab::catalog::Benchmark;
use trimtab::catalog::engine_profile::EngineProfile;

use super::data::{error_pct, fit, rows, runs_by, sample, sweeps};
use crate::verdict;

const FITTED_PAIRS: [&str; 4] = ["i256-o256", "i1024-o1024", "i4096-o256", "i64-o1024"];

/// Of mean TTFT and TPOT: the sum of absolute differences over the sum of what was measured.
fn summed_error_pct(profile: &EngineProfile, runs: &[Benchmark]) -> [f64; 2] {
    let predicted = Vec::from_iter(runs.iter().map(|run| profile.predict(run).0));
    [0, 1].map(|metric| {
        let mean = |run: &Benchmark| run.times()[metric][0];
        let pairs = || runs.iter().zip(&predicted).filter_map(|(a, b)| mean(a).zip(mean(b)));
        100.0 * pairs().map(|(a, b)| (a - b).abs()).sum::<f64>()
            / pairs().map(|(a, _)| a).sum::<f64>()
    })
}

pub fn unseen_lengths(folder: &Path) -> bool {
    let (mut fitted, mut unseen) = (Vec::new(), Vec::new());
    for (name, mut runs) in sweeps(folder) {
        let Some(pair) = name.strip_prefix("inferno-llama8b-") else { continue };
        // One client, and the six lowest rates.
        runs.retain(|run| run.concurrency.is_none_or(|clients| clients == 1));
        runs.sort_by(|a, b| a.rate_rps.partial_cmp(&b.rate_rps).unwrap());
        runs.truncate(7);
        if FITTED_PAIRS.contains(&pair) { fitted.extend(runs) } else { unseen.extend(runs) }
    }
    let [ttft, tpot] = summed_error_pct(&fit(&fitted), &unseen);
    println!("vLLM, 12 pairs of lengths from 4: mean TTFT {ttft:.1}%, mean TPOT {tpot:.1}%");
    let all = [fitted, unseen].concat();
    let [own_ttft, own_tpot] = summed_error_pct(&fit(&all), &all);
    println!("fitted on all 16, as llm-inferno is: {own_ttft:.1}% and {own_tpot:.1}%");
    println!("{}: mean TPOT within 3.0%", if tpot <= 3.0 { "met" } else { "not reached" });
    verdict(
        "mean TTFT within 7.3%, and mean TPOT within llm-inferno's 6.0%",
        ttft <= 7.3 && tpot <= 6.0,
    )
}

/// The closed-loop runs, and the Poisson ones by name, with the lengths of their requests.
pub fn h100_runs(folder: &Path) -> (Vec<Benchmark>, Vec<(String, Benchmark)>) {
    let requests = rows(folder, "data/h100/llm_requests.csv");
    let (mut closed, mut open) = (Vec::new(), Vec::new());
    for (name, mut runs) in runs_by(folder, "data/h100/llm_benchmarks.csv", "run") {
        let run = runs.remove(0);
        if run.rate_rps.is_none() {
            closed.push(run);
            continue;
        }
        let own = requests.iter().filter(|row| row["run"] == name);
        let pairs =
            own.map(|row| ["prompt_tokens", "output_tokens"].map(|at| row[at].parse().unwrap()));
        let lengths = Some(sample(pairs));
        open.push((name, Benchmark { lengths, ..run }));
    }
    (closed, open)
}

pub fn closed_to_poisson(folder: &Path) -> bool {
    let (closed, open) = h100_runs(folder);
    let profile = fit(&closed);
    let pairs =
        Vec::from_iter(open.iter().map(|(_, run)| (profile.predict(run).0.times(), run.times())));
    let [mean, p90, p99] = [(0, 0), (0, 2), (1, 3)].map(|(metric, at)| {
        let errors =
            pairs.iter().map(|(a, b)| error_pct(a[metric][at].unwrap(), b[metric][at].unwrap()));
        median(errors).unwrap()
    });
    println!("H100, {} Poisson runs from closed loops, median error:", open.len());
    println!("mean TTFT {mean:.1}%, p90 TTFT {p90:.1}%, p99 TPOT {p99:.1}%");
    verdict("each within 8%", mean.max(p90).max(p99) <= 8.0)
}
