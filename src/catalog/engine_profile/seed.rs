//! Whole-batch timings of a language model's two phases, such as Splitwise's, as benchmarks.

use crate::catalog::{Benchmark, Measurement};

/// The token budget of a seed whose batch needs no more: vLLM's on a large GPU.
const BATCH_TOKENS: u32 = 8192;

/// A batch is as many clients with one request each, whose prompts all run in one step. Only
/// measurements with both phases and an input such as `prompt512-output128` give one.
pub fn seeds<'a>(measurements: impl Iterator<Item = &'a Measurement>) -> Vec<Benchmark> {
    measurements.filter_map(seed).filter(|seed| seed.validate().is_ok()).collect()
}

fn seed(run: &Measurement) -> Option<Benchmark> {
    let (prompt, output) = run.input.as_ref()?.strip_prefix("prompt")?.split_once("-output")?;
    let (prompt, output): (u32, u32) = (prompt.parse().ok()?, output.parse().ok()?);
    run.error.is_none().then_some(Benchmark {
        model: run.model.clone(),
        hardware: run.hardware.clone(),
        concurrency: Some(run.batch),
        requests: Some(run.batch),
        prompt_tokens: Some(f64::from(prompt)),
        output_tokens: Some(f64::from(output)),
        max_batch_tokens: Some(run.batch.checked_mul(prompt)?.max(BATCH_TOKENS)),
        ttft_mean_ms: Some(run.prompt_ms?),
        tpot_mean_ms: Some(run.token_ms?),
        power_w: run.mean_power_w(),
        upload: run.upload,
        ..Benchmark::default()
    })
}
