//! Measurements, benchmarks, hardware and models as CSV, with their JSON fields as columns.

use super::{Parsed, Row, Table};
use crate::base::bounds::{MAX_UPLOAD_BENCHMARKS, MAX_UPLOAD_ROWS, check_name};
use crate::base::error::{Error, Result};
use crate::catalog::{Benchmark, Hardware, Load, Measurement, Model};

const HARDWARE_FIGURES: [&str; 8] = [
    "cost_per_hour",
    "cpus",
    "gpus",
    "idle_power_w",
    "busy_power_w",
    "prompt_power_w",
    "token_power_w",
    "server_idle_power_w",
];
const HARDWARE_HEADER: &[&[&str]] = &[&["hardware", "name"], &HARDWARE_FIGURES];
const MODELS_HEADER: &[&[&str]] = &[&["model", "name"], &["accuracy"]];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum List {
    Hardware,
    Models,
}

/// Which list a table is, if it is not one of measurements: those all have a batch size or a load.
pub fn list_in(text: &str) -> Option<List> {
    let has = |header| Table::find(text, header).is_ok();
    if has(&[&["batch", "batch_size", "latency_ms", "inferences_second", "gpu_uuid"]]) {
        None
    } else if has(MODELS_HEADER) {
        Some(List::Models)
    } else {
        has(HARDWARE_HEADER).then_some(List::Hardware)
    }
}

/// Lists the columns that were never asked for, so that a misspelt one does not go unseen.
fn parsed<T>(
    table: &Table,
    records: Vec<T>,
    format: &'static str,
    times_in: Option<&'static str>,
) -> Parsed<T> {
    let mut parsed = Parsed::from(records);
    let unused = table.columns_where_used(false);
    match table.count() {
        0 => parsed.notes.push("The file has no rows.".to_owned()),
        _ => parsed
            .notes
            .extend(unused.iter().map(|name| format!("The column `{name}` was ignored."))),
    }
    parsed.describe(table, format, times_in);
    parsed
}

pub fn measurements(text: &str) -> Result<Parsed<Measurement>> {
    let table = Table::find(
        text,
        &[&["model"], &["hardware"], &["batch", "batch_size"], &["latency_ms", "error"]],
    )?;
    let batch = table.column(&["batch", "batch_size"]);
    let [model, hardware, input, error, estimated, measured_at] =
        ["model", "hardware", "input", "error", "estimated", "measured_at"]
            .map(|name| table.column(&[name]));
    let [latency, p99, throughput, power] =
        ["latency_ms", "latency_p99_ms", "throughput_rps", "power_w"]
            .map(|name| table.column(&[name]));
    let [prompt, token, prompt_power, token_power] =
        ["prompt_ms", "token_ms", "prompt_power_w", "token_power_w"]
            .map(|name| table.column(&[name]));
    let records = table.rows(MAX_UPLOAD_ROWS, |row| {
        let measurement = Measurement {
            model: row.required(model)?.to_owned(),
            hardware: row.required(hardware)?.to_owned(),
            input: row.cell(input).map(str::to_owned),
            batch: row.count(batch)?,
            latency_ms: row.number(latency)?,
            latency_p99_ms: row.number(p99)?,
            throughput_rps: row.number(throughput)?,
            power_w: row.number(power)?,
            prompt_ms: row.number(prompt)?,
            token_ms: row.number(token)?,
            prompt_power_w: row.number(prompt_power)?,
            token_power_w: row.number(token_power)?,
            error: row.cell(error).map(str::to_owned),
            estimated: row.flag(estimated)?.unwrap_or(false),
            measured_at: row.moment(measured_at)?,
            ..Measurement::default()
        };
        measurement.validate().map(|()| measurement)
    })?;
    Ok(parsed(&table, records, "measurements", Some("milliseconds")))
}

/// Whether the table has a column that only benchmarks have.
pub fn holds_benchmarks(text: &str) -> bool {
    let has = |columns: &[&str]| Table::find(text, &[columns]).is_ok();
    let is_benchmark = has(&["prompt_tokens"]) || has(Benchmark::TIME_FIELDS[..2].as_flattened());
    is_benchmark && !has(&["latency_ms"])
}

pub fn benchmarks(text: &str) -> Result<Parsed<Benchmark>> {
    let header: &[&[&str]] = &[
        &["model"],
        &["hardware"],
        &["concurrency", "rate_rps"],
        &["prompt_tokens"],
        &["output_tokens"],
    ];
    let table = Table::find(text, header)?;
    let records = table.rows(MAX_UPLOAD_BENCHMARKS, |row| {
        let column = |name| table.column(&[name]);
        let count = |name| row.cell(column(name)).map(|_| row.count(column(name))).transpose();
        let mut benchmark = Benchmark {
            model: row.required(column("model"))?.to_owned(),
            hardware: row.required(column("hardware"))?.to_owned(),
            load: load(row)?,
            concurrency: count("concurrency")?,
            rate_rps: row.named_number("rate_rps")?,
            requests: count("requests")?,
            prompt_tokens: row.named_number("prompt_tokens")?,
            output_tokens: row.named_number("output_tokens")?,
            length_spread: row.named_number("length_spread")?,
            cached_share: row.named_number("cached_share")?,
            max_sequences: count("max_sequences")?,
            max_batch_tokens: count("max_batch_tokens")?,
            kv_tokens: count("kv_tokens")?,
            throughput_rps: row.named_number("throughput_rps")?,
            power_w: row.named_number("power_w")?,
            measured_at: row.moment(column("measured_at"))?,
            withdrawn: row.flag(column("withdrawn"))?.unwrap_or(false),
            ..Benchmark::default()
        };
        let times = benchmark.times_mut().into_iter().flatten();
        for (time, name) in times.zip(Benchmark::TIME_FIELDS.as_flattened()) {
            *time = row.quantity(table.column(&[name, &as_vllm_names_it(name)]), "ms")?;
        }
        benchmark.validate().map(|()| benchmark)
    })?;
    Ok(parsed(&table, records, "benchmarks", Some("milliseconds")))
}

/// `median_ttft_ms` for `ttft_p50_ms`.
fn as_vllm_names_it(field: &str) -> String {
    let (metric, statistic) = field.trim_end_matches("_ms").split_once('_').unwrap_or_default();
    format!("{}_{}_ms", statistic.replace("p50", "median"), metric.replace("latency", "e2el"))
}

fn load(row: &Row) -> Result<Load> {
    match row.named("load").map(str::to_lowercase).as_deref() {
        None if row.named("rate_rps").is_some() => {
            Err(Error::field("load", "must be `poisson` or `constant` for a row with a rate"))
        }
        None | Some("concurrency") => Ok(Load::Concurrency),
        Some("poisson") => Ok(Load::Poisson),
        Some("constant") => Ok(Load::Constant),
        Some(other) => Err(Error::field(
            "load",
            format!("is `{other:.60}`, and must be `concurrency`, `poisson` or `constant`"),
        )),
    }
}

pub fn hardware(text: &str) -> Result<Parsed<Hardware>> {
    let table = Table::find(text, HARDWARE_HEADER)?;
    let name = table.column(&["hardware", "name"]);
    let [cost, cpus, gpus, idle, busy, prompt, token, server] =
        HARDWARE_FIGURES.map(|name| table.column(&[name]));
    let records = table.rows(MAX_UPLOAD_ROWS, |row| {
        let hardware = Hardware {
            gpu_type: row.named("gpu_type").map(str::to_owned),
            same_as: row.named("same_as").map(str::to_owned),
            name: row.required(name)?.to_owned(),
            cost_per_hour: row.quantity(cost, "$")?,
            cpus: row.number(cpus)?,
            gpus: row.number(gpus)?,
            idle_power_w: row.number(idle)?,
            busy_power_w: row.number(busy)?,
            prompt_power_w: row.number(prompt)?,
            token_power_w: row.number(token)?,
            server_idle_power_w: row.number(server)?,
        };
        check_name("hardware", &hardware.name).and(hardware.validate()).map(|()| hardware)
    })?;
    let sum = note_on_a_sum(&records);
    let mut parsed = parsed(&table, records, "hardware", None);
    parsed.notes.extend(sum);
    Ok(parsed)
}

/// A total under a name that we do not know for one. It could be a real price too, so it is kept.
fn note_on_a_sum(list: &[Hardware]) -> Option<String> {
    let (last, others) = list.split_last().filter(|(_, others)| others.len() > 1)?;
    let sum: f64 = others.iter().filter_map(|other| other.cost_per_hour).sum();
    let name = &last.name;
    ((last.cost_per_hour? - sum).abs() <= 0.001 * sum)
        .then(|| format!("`{name}` costs as much as all above it. If it is a total, delete it."))
}

pub fn models(text: &str) -> Result<Parsed<Model>> {
    let table = Table::find(text, MODELS_HEADER)?;
    let (name, accuracy) = (table.column(&["model", "name"]), table.column(&["accuracy"]));
    let records = table.rows(MAX_UPLOAD_ROWS, |row| {
        let model = Model { name: row.required(name)?.to_owned(), accuracy: row.number(accuracy)? };
        check_name("model", &model.name).and(model.validate()).map(|()| model)
    })?;
    Ok(parsed(&table, records, "models", None))
}
