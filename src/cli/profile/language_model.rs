//! Benchmarks a language model's server. Each run is stored as it ends, and the next is chosen
//! from what is stored, so the command can be interrupted and started again.

use anyhow::Context;
use chrono::Utc;
use serde_json::Value;

use super::options::{LanguageOptions, Subject};
use crate::base::numbers::brief;
use crate::catalog::Benchmark;
use crate::cli::common::print_notes;
use crate::clients::openai::OpenAiServer;
use crate::clients::trimtab::{Trimtab, answer};
use crate::sources::profiler::sweep::{ASSUMED_CONTEXT_TOKENS, Sweep};
use crate::sources::profiler::{closed_loop, progress_bar};

pub async fn run(
    subject: &Subject,
    options: &LanguageOptions,
    server: &OpenAiServer,
    trimtab: &Trimtab,
) -> anyhow::Result<()> {
    let sweep = choose_runs(subject, options, server).await?;
    let filter = [("model", subject.model.as_str()), ("hardware", subject.hardware.as_str())];
    let mut stored: Vec<Benchmark> = trimtab.all("/v1/benchmarks", &filter).await?;
    if options.rerun {
        stored.clear();
    }
    if sweep.next(&stored).is_none() {
        println!("Every run is stored already. To repeat them, give --rerun.");
        return Ok(());
    }
    let progress = progress_bar()?;
    closed_loop::check_streaming(server, &progress).await?;
    while let Some(setting) = sweep.next(&stored) {
        let name = describe_setting(&setting);
        progress.set_prefix(name.clone());
        let run = closed_loop::measure(server, setting, &progress).await;
        let run = run.with_context(|| format!("at {name}"))?;
        let run = Benchmark { measured_at: Some(Utc::now()), ..run };
        progress.suspend(|| println!("{name}: {}", describe_results(&run)));
        let upload = trimtab.post("/v1/benchmarks").query(&[("replace", subject.replace)]);
        let applied: Value = answer(upload.json(&[&run])).await?;
        progress.suspend(|| print_notes(&applied));
        stored.push(run);
    }
    progress.finish_and_clear();
    Ok(())
}

async fn choose_runs(
    subject: &Subject,
    options: &LanguageOptions,
    server: &OpenAiServer,
) -> anyhow::Result<Sweep> {
    let stated_context = server.context_tokens().await?;
    let context_tokens = options.context_tokens.or(stated_context);
    if context_tokens.is_none() {
        eprintln!(
            "The server does not say how long its context is. It is taken to hold the lengths \
             given, and at least {ASSUMED_CONTEXT_TOKENS} tokens; --context-tokens changes that."
        );
    }
    let given = Benchmark {
        model: subject.model.clone(),
        hardware: subject.hardware.clone(),
        prompt_tokens: options.prompt_tokens,
        output_tokens: options.output_tokens,
        max_sequences: options.max_sequences,
        max_batch_tokens: options.max_batch_tokens,
        kv_tokens: options.kv_tokens,
        ..Benchmark::default()
    };
    Sweep::new(&given, &options.concurrency, options.rounds, context_tokens)
}

fn describe_setting(run: &Benchmark) -> String {
    let [prompt, output] = run.mean_lengths();
    format!("{prompt} tokens in, {output} out, concurrency {}", run.concurrency.unwrap_or(1))
}

fn describe_results(run: &Benchmark) -> String {
    let parts = [
        run.throughput_rps.map(|rps| format!("{} requests a second", brief(rps))),
        run.ttft_mean_ms.map(|ms| format!("mean TTFT {} ms", brief(ms))),
        run.tpot_mean_ms.map(|ms| format!("mean TPOT {} ms", brief(ms))),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}
