//! AIPerf's profile_export_aiperf.json.

use chrono::NaiveDateTime;

use super::object::Object;
use super::summary::{OTHER_ARRIVALS, RAMPED, Reading, Statistics, Summary};
use crate::base::error::Result;
use crate::catalog::Load;

pub fn read(export: &Object) -> Result<Reading> {
    let config = export.object("input_config")?;
    let mut summary = match load(&config)? {
        Ok(summary) => summary,
        skipped => return Ok(skipped),
    };
    // Its `inter_token_latency` is a request's mean gap.
    let [ttft, tpot, latency] = ["time_to_first_token", "inter_token_latency", "request_latency"]
        .map(|metric| milliseconds(&export.object(metric)?));
    summary.set_times([ttft?, tpot?, latency?]);

    // The server's counts include the chat template, which the engine works through too.
    let tokens = |servers: &str, own: &str| {
        statistics(&export.object(if export.has(servers) { servers } else { own })?)
    };
    let prompt = tokens("usage_prompt_tokens", "input_sequence_length")?;
    summary.set_lengths(prompt, tokens("usage_completion_tokens", "output_sequence_length")?);
    let mean = |metric| export.object(metric)?.number("avg");
    if mean("input_sequence_length")?.zip(prompt.mean).is_some_and(|(own, used)| used > 1.05 * own)
    {
        summary.notes.push(
            "Prompt lengths are the server's counts, which are above AIPerf's own, as with a chat \
             template.",
        );
    }

    summary.failed = export.object("error_request_count")?.count("avg")?.unwrap_or(0);
    let run = &mut summary.run;
    run.model = model(&config)?.unwrap_or_default();
    run.requests = export.object("request_count")?.count("avg")?;
    run.throughput_rps = mean("request_throughput")?;
    let cached_percent = mean("overall_usage_prompt_cache_read_pct")?;
    run.cached_share =
        cached_percent.filter(|&percent| percent > 0.0).map(|percent| percent / 100.0);
    let started = export.text("start_time")?.and_then(|time| time.parse::<NaiveDateTime>().ok());
    run.measured_at = started.map(|time| time.and_utc());
    Ok(Ok(summary))
}

fn statistics(metric: &Object) -> Result<Statistics> {
    Statistics::read(|name| metric.number(if name == "mean" { "avg" } else { name }))
}

fn milliseconds(metric: &Object) -> Result<Statistics> {
    let factor = match metric.text("unit")?.as_deref() {
        None if !metric.has("avg") => return Ok(Statistics::default()),
        Some("sec" | "s") => 1e3,
        Some("ms") => 1.0,
        Some("us") => 1e-3,
        Some("ns") => 1e-6,
        _ => return Err(metric.error("unit", "must be `sec`, `ms`, `us` or `ns`")),
    };
    Ok(statistics(metric)?.times(factor))
}

fn model(config: &Object) -> Result<Option<String>> {
    if let Some(first) = config.object("models")?.objects("items")?.first() {
        return first.text("name");
    }
    let names: Option<Vec<String>> =
        config.object("endpoint")?.get("model_names", "a list of names")?;
    Ok(names.into_iter().flatten().next())
}

fn load(config: &Object) -> Result<Reading> {
    // Early versions have one set of options in place of phases.
    if config.has("loadgen") {
        let options = config.object("loadgen")?;
        let arrivals = options.text("arrival_pattern")?.or(options.text("request_rate_mode")?);
        let rate_rps = options.number("request_rate")?;
        let kind = rate_rps.map_or("concurrency", |_| arrivals.as_deref().unwrap_or("poisson"));
        return Ok(of_kind(kind, rate_rps, options.count("concurrency")?));
    }
    let mut measured = Vec::new();
    for phase in config.objects("phases")? {
        let is_warm_up = phase.text("kind")?.or(phase.text("name")?).as_deref() == Some("warmup");
        if !phase.get("exclude_from_results", "true or false")?.unwrap_or(is_warm_up) {
            measured.push(phase);
        }
    }
    let phase = match measured.as_slice() {
        [] => return Ok(Err("its `input_config` does not say what load was sent")),
        [phase] => phase,
        _ => return Ok(Err("its results are over several phases together")),
    };
    if ["rate_ramp", "rate_series", "concurrency_ramp"].into_iter().any(|ramp| phase.has(ramp)) {
        return Ok(Err(RAMPED));
    }
    let kind = phase.text("type")?.unwrap_or_default();
    let is_poisson =
        kind == "gamma" && phase.number("smoothness")?.is_none_or(|shape| shape == 1.0);
    let kind = if is_poisson { "poisson" } else { &kind };
    Ok(of_kind(kind, phase.number("rate")?, phase.count("concurrency")?))
}

fn of_kind(kind: &str, rate_rps: Option<f64>, concurrency: Option<u32>) -> Reading {
    match (kind, rate_rps) {
        ("concurrency", _) => Ok(Summary::at_concurrency(concurrency.unwrap_or(1))),
        ("poisson", Some(rate_rps)) => Ok(Summary::at_rate(Load::Poisson, rate_rps, concurrency)),
        ("constant", Some(rate_rps)) => Ok(Summary::at_rate(Load::Constant, rate_rps, concurrency)),
        _ => Err(OTHER_ARRIVALS),
    }
}
