//! The results of `vllm bench serve` and of SGLang's `bench_serving`, which share most fields.

use chrono::NaiveDateTime;

use super::object::Object;
use super::summary::{
    NO_SUCCESS, OTHER_ARRIVALS, RAMPED, Reading, Statistics, Summary, hundredths,
};
use crate::base::error::Result;
use crate::catalog::{Benchmark, Load};
use crate::engine::Lengths;

/// Gaps between requests are gamma distributed, with `burstiness` as the shape. From this shape on
/// they vary by a tenth or less.
const EVEN_BURSTINESS: f64 = 100.0;
/// Enough to show the tail of the lengths, and small enough to store with every run.
const MOST_SAMPLED: usize = 1000;

pub fn vllm(result: &Object) -> Result<Reading> {
    let mut reading = read(result, "e2el")?;
    if let Ok(Summary { run, .. }) = &mut reading {
        run.model = result.text("model_id")?.unwrap_or_default();
        let date = result.text("date")?.unwrap_or_default();
        run.measured_at =
            NaiveDateTime::parse_from_str(&date, "%Y%m%d-%H%M%S").ok().map(|at| at.and_utc());
        // The ratio is now below 1. Older versions wrote 1 for fixed lengths.
        let ratio = result.number("random_range_ratio")?;
        run.length_spread = ratio.map(|ratio| if ratio < 1.0 { ratio } else { 0.0 });
    }
    Ok(reading)
}

pub fn sglang(result: &Object) -> Result<Reading> {
    let mut reading = read(result, "e2e_latency")?;
    if let Ok(Summary { run, .. }) = &mut reading {
        if result.text("dataset_name")?.is_some_and(|name| name.starts_with("random")) {
            // Lengths run from the ratio times the length up to the length. With 0.5 and 1,000 that
            // is 500 to 1,000, or 750 give or take a third.
            let ratio = result.number("random_range_ratio")?;
            run.length_spread = ratio.map(|ratio| hundredths((1.0 - ratio) / (1.0 + ratio)));
        }
        add_server_settings(run, &result.object("server_info")?)?;
    }
    Ok(reading)
}

fn add_server_settings(run: &mut Benchmark, server: &Object) -> Result<()> {
    run.model =
        server.text("served_model_name")?.or(server.text("model_path")?).unwrap_or_default();
    // With data parallelism, some of these are of one rank and some of all.
    if server.count("dp_size")? <= Some(1) {
        run.max_sequences = server.count("max_running_requests")?;
        run.max_batch_tokens = server.count("chunked_prefill_size")?;
        run.kv_tokens = server.count("max_total_num_tokens")?;
    }
    Ok(())
}

/// `latency` is the tool's name for a request's whole time.
fn read(result: &Object, latency: &str) -> Result<Reading> {
    let completed = result.required_number("completed")?;
    if completed < 1.0 {
        return Ok(Err(NO_SUCCESS));
    }
    let requests = completed as u32;
    let failed = match (result.number("failed")?, result.count("num_prompts")?) {
        (Some(failed), _) => failed as u32,
        (None, Some(sent)) => sent.saturating_sub(requests),
        (None, None) => {
            let errors: Option<Vec<Option<String>>> = result.get("errors", "a list of strings")?;
            errors.iter().flatten().flatten().filter(|error| !error.is_empty()).count() as u32
        }
    };
    let mut summary = match load(result, requests.saturating_add(failed))? {
        Ok(summary) => Summary { failed, ..summary },
        skipped => return Ok(skipped),
    };
    // `itl` is left alone: those are single gaps, and a gap may hold several tokens.
    let time = |metric: &str| {
        Statistics::read(|name| {
            let name = if name == "p50" { "median" } else { name };
            result.number(&format!("{name}_{metric}_ms"))
        })
    };
    summary.set_times([time("ttft")?, time("tpot")?, time(latency)?]);
    let over_duration = result.number("duration")?.map(|seconds| completed / seconds);
    summary.run = Benchmark {
        requests: Some(requests),
        prompt_tokens: Some(result.required_number("total_input_tokens")? / completed),
        output_tokens: Some(result.required_number("total_output_tokens")? / completed),
        lengths: sampled_lengths(result)?,
        throughput_rps: result.number("request_throughput")?.or(over_duration),
        ..summary.run
    };
    Ok(Ok(summary))
}

fn load(result: &Object, sent: u32) -> Result<Reading> {
    if result.has("ramp_up_strategy") {
        return Ok(Err(RAMPED));
    }
    if result.text("request_rate").is_ok_and(|rate| rate.as_deref() == Some("trace")) {
        return Ok(Err(OTHER_ARRIVALS));
    }
    let limit = result.count("max_concurrency")?;
    let rate_rps = result.required_number("request_rate")?;
    Ok(match result.number("burstiness")?.unwrap_or(1.0) {
        // With no limit either, all were sent at once: as many clients as requests.
        _ if rate_rps.is_infinite() => Ok(Summary::at_concurrency(limit.unwrap_or(sent).min(sent))),
        1.0 => Ok(Summary::at_rate(Load::Poisson, rate_rps, limit)),
        EVEN_BURSTINESS.. => Ok(Summary::at_rate(Load::Constant, rate_rps, limit)),
        _ => Err(OTHER_ARRIVALS),
    })
}

/// A detailed result lists each request's lengths, with no output for those that failed.
fn sampled_lengths(result: &Object) -> Result<Option<Lengths>> {
    let list = |key| result.get::<Vec<u32>>(key, "a list of whole numbers");
    let Some((prompts, outputs)) = list("input_lens")?.zip(list("output_lens")?) else {
        return Ok(None);
    };
    let mut pairs = Vec::from_iter(prompts.into_iter().zip(outputs).map(<[u32; 2]>::from));
    pairs.retain(|[_, output]| *output > 0);
    pairs.sort_unstable();
    let step = pairs.len().div_ceil(MOST_SAMPLED).max(1);
    let sample = Vec::from_iter(pairs.into_iter().skip(step / 2).step_by(step));
    let lengths =
        |sample| Lengths { prompt_tokens: None, output_tokens: None, sample: Some(sample) };
    Ok(Some(sample).filter(|sample| !sample.is_empty()).map(lengths))
}
