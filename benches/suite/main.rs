//! The benchmarks behind docs/benchmarks.md. Speeds are only printed; a miss of any other target
//! fails the run.

mod data;
mod fits;
mod real_gpu;
mod replays;
mod solver;
mod steady;
#[path = "../../tests/world/mod.rs"]
mod world;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Part {
    Fits,
    Steady,
    RealGpu,
    Solver,
    Replays,
    Variations,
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
    /// How many pipelines of each kind `steady` draws
    #[arg(long, default_value_t = 300)]
    cases: u64,
    /// For the requests that `replays` draws
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Passed by `cargo bench`, and not by `cargo test`
    #[arg(long, hide = true)]
    bench: bool,
}

fn verdict(target: &str, met: bool) -> bool {
    println!("{}: {target}\n", if met { "met" } else { "MISSED" });
    met
}

fn main() -> ExitCode {
    let Arguments { parts, data, python, cases, seed, bench } = Arguments::parse();
    let parts = if parts.is_empty() && bench { Part::value_variants() } else { &parts };
    let run = |part: &&Part| match part {
        Part::Fits => fits::run(data.as_deref()),
        Part::Steady => steady::run(data.as_deref(), cases),
        Part::RealGpu => data.as_deref().is_none_or(real_gpu::run),
        Part::Replays => replays::run(data.as_deref(), seed),
        Part::Variations => replays::run_variations(data.as_deref()),
        Part::Solver => solver::run(data.as_deref(), python.as_deref()),
    };
    let met = parts.iter().filter(run).count();
    if met == parts.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
