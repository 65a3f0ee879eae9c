//! perf_analyzer's CSV. Its times are microseconds a request, and its throughput counts items.
//!
//! Under load, a latency includes queueing and the server merges requests into batches of unknown
//! size. So only rows in which requests ran one at a time are used.

use super::{LIGHT_LOAD, OTHER_MODEL, Options, has_several, not_in_file, working_watts};
use crate::bounds::MAX_UPLOAD_ROWS;
use crate::catalog::Measurement;
use crate::error::{Error, Result};
use crate::formats::{Parsed, Row, Table};
use crate::numbers::{brief, tidy};

const MODEL: &[&str] = &["model", "model_name"];
const BATCH: &[&str] = &["batch", "batch_size", "batchsize"];
const COMPUTE: [&str; 4] =
    ["server_compute", "server_compute_input", "server_compute_infer", "server_compute_output"];
const OVERHEAD: [&str; 4] =
    ["client_send", "network_server_send_recv", "server_queue", "client_recv"];
/// How far the stated batch size may be from the one that throughput and latency imply.
const BATCH_TOLERANCE: f64 = 1.75;

pub fn read(text: &str, options: &Options) -> Result<Parsed<Measurement>> {
    let table = Table::find(text, &[&["inferences_second"], &["concurrency", "request_rate"]])?;
    let (model, batch) = (table.column(MODEL), table.column(BATCH));
    let hardware = options.required_hardware()?;
    let models = table.rows(MAX_UPLOAD_ROWS, |row| match model {
        Some(_) => row.required(model).map(str::to_owned),
        None => Ok(String::new()),
    })?;
    if model.is_none() && options.model.is_none() {
        return Err(not_in_file("model"));
    }
    if batch.is_none() && options.batch.is_none() {
        return Err(not_in_file("batch"));
    }
    let several = has_several(models.iter().map(String::as_str));
    let mut parsed = Parsed::default();
    table.rows(MAX_UPLOAD_ROWS, |row| {
        let batch = if batch.is_some() { row.count(batch)? } else { options.batch.unwrap_or(1) };
        match options.model_for(row.cell(model).unwrap_or_default(), several) {
            None => parsed.skipped(row.line(), OTHER_MODEL),
            Some(_) if options.batch.is_some_and(|wanted| wanted != batch) => {
                parsed.skipped(row.line(), "`batch` names another size than the row's");
            }
            Some(model) => {
                let (model, hardware, input) =
                    (model.to_owned(), hardware.to_owned(), options.input.clone());
                take(
                    row,
                    Measurement { model, hardware, input, batch, ..Default::default() },
                    &mut parsed,
                )?;
            }
        }
        Ok(())
    })?;
    parsed.or_refuse("service time; run perf_analyzer with --concurrency-range 1")
}

/// A row's means and percentiles, in milliseconds.
struct Times {
    compute: Option<f64>,
    overhead: f64,
    mean: Option<f64>,
    median: Option<f64>,
    p99: Option<f64>,
}

impl Times {
    fn of(row: &Row) -> Result<Self> {
        let ms = |name: &str| Ok::<_, Error>(row.named_number(name)?.map(|us| us / 1000.0));
        let sum = |names: [&str; 4]| {
            names.into_iter().filter_map(|name| ms(name).transpose()).sum::<Result<f64>>()
        };
        // A decoupled model goes on answering after its compute time has been counted.
        let is_decoupled = row.named_number("response_throughput")?.is_some();
        let compute = Some(sum(COMPUTE)?).filter(|&ms| ms > 0.0 && !is_decoupled);
        let overhead = sum(OVERHEAD)?;
        let mean = ms("avg_latency")?.or(compute.map(|compute| compute + overhead));
        Ok(Self { compute, overhead, mean, median: ms("p50_latency")?, p99: ms("p99_latency")? })
    }

    /// With one request at a time, items a second times seconds a request is the batch size.
    fn check_batch(&self, batch: u32, items_rps: f64) -> Result<()> {
        let implied =
            || [self.median, self.mean].into_iter().flatten().map(|ms| items_rps * ms / 1000.0);
        let fits = |size: f64| {
            (1.0 / BATCH_TOLERANCE..BATCH_TOLERANCE).contains(&(size / f64::from(batch)))
        };
        match implied().next() {
            Some(size) if !implied().any(fits) => Err(Error::field(
                "batch",
                format!(
                    "is {batch}, but the row's throughput and latency imply about {}",
                    brief(size)
                ),
            )),
            _ => Ok(()),
        }
    }
}

fn take(row: &Row, mut run: Measurement, parsed: &mut Parsed<Measurement>) -> Result<()> {
    let times = Times::of(row)?;
    let (latency_ms, reason) = match service_ms(row, &times, run.batch)? {
        Ok(used) => used,
        Err(reason) => {
            parsed.skipped(row.line(), reason);
            return Ok(());
        }
    };
    let overhead_ms = if times.compute.is_some() { times.overhead } else { 0.0 };
    run.latency_ms = Some(tidy(latency_ms));
    run.latency_p99_ms = times.p99.map(|ms| tidy((ms - overhead_ms).max(latency_ms)));
    // At a light rate the GPU mostly idles, so its draw is not the batch's.
    if row.named_number("concurrency")?.is_some() {
        run.power_w = watts(row);
    }
    run.validate()?;
    parsed.used(row.line(), reason);
    parsed.records.push(run);
    Ok(())
}

/// The service time and where it is from, or else why the row cannot give one.
fn service_ms(
    row: &Row,
    times: &Times,
    batch: u32,
) -> Result<Result<(f64, &'static str), &'static str>> {
    let Some(items_rps) = row.named_number("inferences_second")?.filter(|&rps| rps > 0.0) else {
        return Ok(Err("no request completed"));
    };
    if row.named_number("server_cache_hit")?.is_some_and(|us| us > 0.0) {
        return Ok(Err("the response cache answered some requests"));
    }
    if let Some(rate_rps) = row.named_number("request_rate")? {
        let latency_ms =
            times.mean.or(times.median).filter(|ms| rate_rps * ms / 1000.0 < LIGHT_LOAD);
        let service = latency_ms.map(|ms| {
            (times.compute.unwrap_or(ms), "at so light a rate, requests ran one at a time")
        });
        return Ok(service.ok_or("at this rate requests meet, so they queue and share batches"));
    }
    if row.named_number("concurrency")? != Some(1.0) {
        return Ok(Err("above concurrency 1, requests queue and share batches of unknown size"));
    }
    times.check_batch(batch, items_rps)?;
    let cycle_ms = 1000.0 * f64::from(batch) / items_rps;
    Ok(Ok(match times.compute {
        Some(compute_ms) if compute_ms <= 1.1 * cycle_ms => {
            (compute_ms, "concurrency 1: the server's compute time, input and output included")
        }
        Some(_) => (
            cycle_ms,
            "concurrency 1: batch / throughput, as the server's mean is longer than a whole \
             request and so holds a warm-up",
        ),
        None => (
            times.mean.unwrap_or(cycle_ms),
            "concurrency 1: the client's latency, as the file has no usable server time",
        ),
    }))
}

/// Cells are `uuid:value;`, repeated.
fn watts(row: &Row) -> Option<f64> {
    let by_gpu = |name| {
        let entries = row.named(name).unwrap_or_default().split(';');
        entries.filter_map(|entry| {
            let (gpu, value) = entry.rsplit_once(':')?;
            Some((gpu, value.trim().parse::<f64>().ok()?))
        })
    };
    let shares: std::collections::HashMap<_, _> = by_gpu("avg_gpu_utilization").collect();
    let gpus = by_gpu("avg_gpu_power_usage").map(|(gpu, watts)| (shares.get(gpu).copied(), watts));
    working_watts(&gpus.collect::<Vec<_>>())
}
