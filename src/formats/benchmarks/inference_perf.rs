//! inference-perf's report of one stage: stage_N_lifecycle_metrics.json. Its times are seconds.

use super::object::Object;
use super::summary::{Reading, Statistics, Summary, hundredths};
use crate::base::error::Result;
use crate::catalog::Load;

pub fn read(report: &Object) -> Result<Reading> {
    if !report.has("load_summary") {
        return Err(report.error("load_summary", "is missing"));
    }
    let (load, successes) = (report.object("load_summary")?, report.object("successes")?);
    let mut summary = match (load.count("concurrency")?, load.number("requested_rate")?) {
        (Some(clients), _) => Summary::at_concurrency(clients),
        // Its `constant` load has exponential gaps too.
        (None, Some(rate_rps)) => Summary::at_rate(Load::Poisson, rate_rps, None),
        (None, None) => {
            return Ok(Err(
                "it is over all stages together; send each stage_N_lifecycle_metrics.json",
            ));
        }
    };
    // Newer reports have the server's counts of tokens beside the client's, or in their place.
    let tokens = |newer: &str, older: &str| {
        statistics(&successes.object(if successes.object(newer)?.has("mean") {
            newer
        } else {
            older
        })?)
    };
    let output = tokens("output_tokens", "output_len")?;
    summary.set_lengths(tokens("prompt_tokens", "prompt_len")?, output);

    let times = successes.object("latency")?;
    let ttft = statistics(&times.object("time_to_first_token")?)?.times(1e3);
    let latency = statistics(&times.object("request_latency")?)?.times(1e3);
    // Its own `time_per_output_token` is half the truth in reports from 2025.
    let gaps = output.mean.map(|tokens| tokens - 1.0).filter(|&gaps| gaps > 0.0);
    let decode_ms = latency.mean.zip(ttft.mean).map(|(whole, first)| whole - first);
    let tpot = Statistics {
        mean: decode_ms.zip(gaps).map(|(ms, gaps)| ms / gaps),
        ..Statistics::default()
    };
    summary.set_times([ttft, tpot, latency]);

    summary.failed = report.object("failures")?.count("count")?.unwrap_or(0);
    summary.send_delay_s = load.object("schedule_delay")?.number("mean")?;
    summary.run.requests = successes.count("count")?;
    summary.run.throughput_rps = successes.object("throughput")?.number("requests_per_sec")?;
    let prompts = successes.object("prompt_tokens")?;
    let cached = prompts.number("cached")?.filter(|&tokens| tokens > 0.0);
    summary.run.cached_share =
        cached.zip(prompts.number("total")?).map(|(cached, total)| hundredths(cached / total));
    Ok(Ok(summary))
}

fn statistics(metric: &Object) -> Result<Statistics> {
    Statistics::read(|name| metric.number(if name == "p50" { "median" } else { name }))
}
