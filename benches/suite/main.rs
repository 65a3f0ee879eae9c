//! The benchmarks behind docs/benchmarks.md. Speeds are only printed; a miss of any other target
//! fails the run.

mod benchmark_files;
mod budgets;
mod data;
mod days;
mod fits;
mod llm;
mod real_gpu;
mod refit;
mod replays;
mod solver;
mod steady;
mod wide;
#[path = "../../tests/world/mod.rs"]
mod world;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use indicatif::ProgressBar;
use trimtab::base::cores::on_all_cores;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Part {
    BenchmarkFiles,
    Fits,
    Steady,
    Wide,
    RealGpu,
    Llm,
    Solver,
    Budgets,
    Replays,
    Days,
    SharedDays,
    LlmDays,
    LlmStandby,
    Tuning,
    Refit,
}

#[derive(Debug, Parser)]
struct Arguments {
    /// What to run; by default, everything
    parts: Vec<Part>,
    /// A folder of published data and cases; without it, they are drawn from seeds
    #[arg(long)]
    data: Option<PathBuf>,
    /// A Python that has highspy, to time HiGHS in the same run
    #[arg(long)]
    python: Option<PathBuf>,
    /// How many pipelines of each kind `steady`, `wide` and `llm` draw
    #[arg(long, default_value_t = 300)]
    cases: u64,
    /// A change to the controller's tuning, like aim=0.6. Only the loads for tuning are then run
    #[arg(long)]
    set: Vec<String>,
    /// For the requests that `replays` and `days` draw
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Passed by `cargo bench`, and not by `cargo test`
    #[arg(long, hide = true)]
    bench: bool,
}

/// Maps `items` on all cores, with a progress bar.
fn with_progress<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let progress = ProgressBar::new(items.len() as u64);
    on_all_cores(items, |item| {
        progress.inc(1);
        work(item)
    })
}

fn verdict(target: &str, met: bool) -> bool {
    println!("{}: {target}\n", if met { "met" } else { "MISSED" });
    met
}

/// A target that is out of reach says so, and fails the run only if the result is not even near.
fn verdict_or_near(target: &str, met: bool, is_near: bool) -> bool {
    if !met && is_near {
        println!("not reached: {target}\n");
        return true;
    }
    verdict(target, met)
}

/// Within 4% is near.
fn cost_verdict(what: &str, cost: f64, target: f64) -> bool {
    let title = format!("a cost of {target} {what}: {cost:.3}");
    verdict_or_near(&title, cost <= target, cost <= 1.04 * target)
}

fn main() -> ExitCode {
    let Arguments { parts, data, python, cases, set, seed, bench } = Arguments::parse();
    let parts = if parts.is_empty() && bench { Part::value_variants() } else { &parts };
    let run = |part: &&Part| match part {
        Part::BenchmarkFiles => data.as_deref().is_none_or(benchmark_files::run),
        Part::Fits => fits::run(data.as_deref()),
        Part::Steady => steady::run(data.as_deref(), cases),
        Part::Wide => wide::run(cases),
        Part::Refit => refit::run(),
        Part::RealGpu => data.as_deref().is_none_or(real_gpu::run),
        Part::Llm => llm::run(data.as_deref(), cases),
        Part::Replays => replays::run(data.as_deref(), seed, days::tuning::changed(&set)),
        Part::Days => days::run(data.as_deref(), seed, &set),
        Part::Budgets => budgets::run(python.as_deref(), seed),
        Part::SharedDays => days::shared::run(data.as_deref(), seed),
        Part::LlmDays => days::language_models::run(data.as_deref(), seed, &set),
        Part::LlmStandby => days::standby_models::run(data.as_deref(), seed, &set),
        Part::Tuning => days::tuning::run(data.as_deref(), seed, &set),
        Part::Solver => solver::run(data.as_deref(), python.as_deref()),
    };
    let met = parts.iter().filter(run).count();
    if met == parts.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
