//! The engine against real runs, request by request, on their own arrivals.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use trimtab::base::numbers::median;
use trimtab::catalog::{Benchmark, Load};
use trimtab::engine::{Clients, EngineLimits, Served, Setup, Tokens};

use super::data::{error_pct, fit, rows, sample};
use super::real::h100_runs;
use crate::data::read;
use crate::world::llm::with_results;

const VLLM_RUNS: [&str; 3] =
    ["RTX4090-Llama-3.1-8B", "RTXPRO6000-Llama-3.1-8B", "RTXPRO6000-Qwen3-32B"];

#[derive(Deserialize)]
struct Logged {
    input_toks: u32,
    output_toks: u32,
    queued_ts: f64,
    first_token_ts: f64,
    last_token_ts: f64,
}

/// A request as it was seen, from its arrival, first token and end in seconds.
fn seen(tokens: Tokens, [arrived, first_token, done]: [f64; 3]) -> (Tokens, Served) {
    let [arrived, first_token, done] = [arrived, first_token, done].map(|at| 1000.0 * at);
    (tokens, Served { id: 0, output_tokens: tokens.output, arrived, first_token, done })
}

/// Each request's error in TTFT and in latency.
fn replay(setup: Setup, mut real: Vec<(Tokens, Served)>) -> Vec<[f64; 2]> {
    real.sort_by(|a, b| a.1.arrived.total_cmp(&b.1.arrived));
    let requests = real.iter().map(|(tokens, served)| (served.arrived, *tokens)).collect();
    let run = Clients { requests, most_in_flight: usize::MAX }.run(setup, false);
    let errors = |served: &Served| {
        let real = real[served.id as usize].1;
        [
            error_pct(served.ttft_ms(), real.ttft_ms()),
            error_pct(served.latency_ms(), real.latency_ms()),
        ]
    };
    run.served.iter().map(errors).collect()
}

fn print(name: &str, errors: &[[f64; 2]]) {
    let [ttft, latency] = [0, 1].map(|at| median(errors.iter().map(|error| error[at])).unwrap());
    println!(
        "{name}, {} requests: median error {ttft:.1}% in TTFT, {latency:.1}% in latency",
        errors.len()
    );
}

fn h100(folder: &Path) {
    let ((closed, open), requests) =
        (h100_runs(folder), rows(folder, "data/h100/llm_requests.csv"));
    let (profile, mut errors) = (fit(&closed), Vec::new());
    for (name, run) in open {
        let real = requests.iter().filter(|row| row["run"] == name).map(|row| {
            let [prompt, output] =
                ["prompt_tokens", "output_tokens"].map(|at| row[at].parse().unwrap());
            let times = ["arrival_s", "first_token_s", "done_s"].map(|at| row[at].parse().unwrap());
            seen(Tokens { prompt, output }, times)
        });
        let (max_sequences, max_batch_tokens) =
            run.max_sequences.zip(run.max_batch_tokens).unwrap();
        let limits = EngineLimits { max_sequences, max_batch_tokens, kv_tokens: run.kv_tokens };
        errors.extend(replay(Setup::new(profile.times(), limits), real.collect()));
    }
    print("H100, fitted on closed loops", &errors);
}

/// There is one run of each server, so the fit has only that run's summary to go on.
fn vllm(folder: &Path, name: &str) {
    let file = |suffix| read(folder, &format!("data/llm/samples/per-request/{name}-{suffix}"));
    let meta: Value = serde_json::from_str(&file("meta.json")).unwrap();
    let limit = |pointer| meta.pointer(pointer).and_then(Value::as_u64).map(|limit| limit as u32);
    let log = file("requests.jsonl");
    let logged =
        Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Logged>(line).unwrap()));
    let start = logged.iter().map(|one| one.queued_ts).fold(f64::MAX, f64::min);
    let real = Vec::from_iter(logged.iter().map(|one| {
        let times = [one.queued_ts, one.first_token_ts, one.last_token_ts].map(|at| at - start);
        seen(Tokens { prompt: one.input_toks, output: one.output_toks }, times)
    }));
    let served = Vec::from_iter(real.iter().map(|one| one.1));
    let sending_ms = served.iter().map(|one| one.arrived).fold(0.0, f64::max);
    let setting = Benchmark {
        load: Load::Poisson,
        rate_rps: Some(1000.0 * served.len() as f64 / sending_ms),
        lengths: Some(sample(real.iter().map(|(tokens, _)| [tokens.prompt, tokens.output]))),
        max_sequences: limit("/engine_kwargs/max_num_seqs"),
        max_batch_tokens: limit("/engine_kwargs/max_num_batched_tokens"),
        kv_tokens: limit("/kv_cache/num_kv_tokens"),
        ..Benchmark::default()
    };
    let profile = fit(&[with_results(setting, &served, 1.0)]);
    print(
        &format!("{name}, overloaded"),
        &replay(Setup::new(profile.times(), profile.limits()), real),
    );
}

pub fn run(folder: &Path) {
    h100(folder);
    VLLM_RUNS.iter().for_each(|name| vllm(folder, name));
    println!();
}
