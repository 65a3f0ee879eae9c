//! GuideLLM's reports: the JSON of any version, and the CSV of 0.2 and 0.3.

use chrono::DateTime;

use super::Readings;
use super::object::{Object, as_strict_json};
use super::summary::{NO_SUCCESS, OTHER_ARRIVALS, Reading, Statistics, Summary};
use crate::base::bounds::MAX_UPLOAD_BENCHMARKS;
use crate::base::error::{Error, Result};
use crate::catalog::Load;
use crate::formats::{Row, Table, json};

/// The end of the name of a CSV column that lists these percentiles.
const PERCENTILES: &str = "min_0_1_1_5_10_25_75_90_95_99_max";

pub fn read(text: &str) -> Result<Readings> {
    if !json::starts_as_json(text) {
        let table = Table::find(text, &[&["successful_request_latency_mean"], &["args"]])?;
        return table.rows(MAX_UPLOAD_BENCHMARKS, |row| Ok((row.line(), from_csv(&table, row)?)));
    }
    let (text, mut readings) = (as_strict_json(text), Vec::new());
    for (_, report) in Object::all_in(&text)? {
        let model = report.object("args")?.text("model")?;
        for benchmark in report.objects("benchmarks")? {
            readings.push((readings.len() as u64 + 1, from_json(&benchmark, model.clone())?));
        }
    }
    Ok(readings)
}

/// Up to 0.3 the settings are in `args`, the counts at the top and the delays in `run_stats`.
fn from_json(benchmark: &Object, reports_model: Option<String>) -> Result<Reading> {
    let is_old = !benchmark.has("config");
    let settings = benchmark.object(if is_old { "args" } else { "config" })?;
    let metrics = benchmark.object("metrics")?;
    let totals = if is_old { benchmark } else { &metrics }.object("request_totals")?;
    let in_flight = metrics.object("request_concurrency")?.object("total")?.count("max")?;
    let statistics = |metric: &str| {
        let successful = metrics.object(metric)?.object("successful")?;
        let percentiles = successful.object("percentiles")?;
        Statistics::read(|name| match name {
            "mean" => successful.number("mean"),
            "p50" => successful.number("median"),
            _ => percentiles.number(name),
        })
    };
    let mut reading = summarize(&settings, totals.count("successful")?, in_flight, statistics)?;
    if let Ok(Summary { run, failed, send_delay_s, .. }) = &mut reading {
        let model = match is_old {
            true => benchmark.object("worker")?.text("backend_model")?,
            false => settings.object("backend")?.text("model")?,
        };
        run.model = model.filter(|model| !model.is_empty()).or(reports_model).unwrap_or_default();
        let started = benchmark.number("start_time")?;
        run.measured_at = started.and_then(|seconds| DateTime::from_timestamp(seconds as i64, 0));
        *failed = totals.count("errored")?.unwrap_or(0);
        *send_delay_s = match is_old {
            true => {
                benchmark.object("run_stats")?.number("request_start_time_targeted_delay_avg")?
            }
            false => {
                benchmark.object("scheduler_metrics")?.number("request_targeted_start_delay_avg")?
            }
        };
    }
    Ok(reading)
}

fn from_csv(table: &Table, row: &Row) -> Result<Reading> {
    let object =
        |column: &str| Object::parse(row.named(column).unwrap_or("{}"), format!("{column}."));
    let percentiles = |figure: &str| {
        let column = format!("{figure}_{PERCENTILES}");
        let list = row.named(&column).map(serde_json::from_str::<[f64; 11]>).transpose();
        list.map_err(|_| Error::field(&column, "must be a list of 11 numbers"))
    };
    let statistics = |metric: &str| {
        let figure = format!("successful_{metric}");
        let list = percentiles(&figure)?;
        Ok(Statistics {
            mean: row.named_number(&format!("{figure}_mean"))?,
            p10: list.map(|list| list[4]),
            p50: row.named_number(&format!("{figure}_median"))?,
            p90: list.map(|list| list[7]),
            p99: list.map(|list| list[9]),
        })
    };
    let count = |name| match table.column(&[name]) {
        None => Err(Error::field(name, "is missing from the header")),
        column => row.count(column),
    };
    let succeeded = Some(count("successful_requests")?).filter(|&count| count > 0);
    let in_flight = percentiles("successful_request_concurrency")?.map(|list| list[10] as u32);
    let mut reading = summarize(&object("args")?, succeeded, in_flight, statistics)?;
    if let Ok(Summary { run, failed, .. }) = &mut reading {
        run.model = object("worker")?.text("backend_model")?.unwrap_or_default();
        run.measured_at = row.moment(table.column(&["start_time"]))?;
        *failed = count("errored_requests")?;
    }
    Ok(reading)
}

/// `in_flight` is the most requests that were seen at once.
fn summarize(
    settings: &Object,
    succeeded: Option<u32>,
    in_flight: Option<u32>,
    statistics: impl Fn(&str) -> Result<Statistics>,
) -> Result<Reading> {
    let latency_s = statistics("request_latency")?;
    if succeeded.is_none() {
        return Ok(Err(NO_SUCCESS));
    } else if latency_s.mean.is_none() {
        return Ok(Err("its `metrics` have no statistics of the successful requests"));
    }
    let strategy = settings.object("strategy")?;
    let limit = strategy.count("max_concurrency")?;
    let at_rate =
        |load| strategy.required_number("rate").map(|rate| Summary::at_rate(load, rate, limit));
    let mut summary = match (strategy.text("type_")?.as_deref(), in_flight.or(limit)) {
        (Some("synchronous"), _) => Summary::at_concurrency(1),
        (Some("concurrent"), _) => {
            Summary::at_concurrency(strategy.required_number("streams")? as u32)
        }
        // It sends all that it may, which a short run never reaches.
        (Some("throughput"), Some(clients)) => Summary::at_concurrency(clients),
        (Some("constant"), _) => at_rate(Load::Constant)?,
        (Some("poisson"), _) => at_rate(Load::Poisson)?,
        (Some(_), _) => return Ok(Err(OTHER_ARRIVALS)),
        (None, _) => return Err(strategy.error("type_", "is missing")),
    };
    // Its `time_per_output_token_ms` includes the first token, so that is not TPOT.
    let tpot = statistics("inter_token_latency_ms")?;
    summary.set_times([statistics("time_to_first_token_ms")?, tpot, latency_s.times(1e3)]);
    summary.set_lengths(statistics("prompt_token_count")?, statistics("output_token_count")?);
    summary.run.requests = succeeded;
    summary.run.throughput_rps = statistics("requests_per_second")?.mean;
    Ok(Ok(summary))
}
