//! perf_analyzer's CSV. Its times are microseconds a request, and its throughput counts items.
//!
//! Under load, a latency includes queueing and the server merges requests into batches of unknown
//! size. So service times come only from rows in which requests ran one at a time. A row in which
//! several ran side by side, with no queue and hardly slower, shows several model instances, and
//! gives the throughput.

use std::collections::BTreeMap;

use super::{LIGHT_LOAD, OTHER_MODEL, Options, Working, has_several, not_in_file};
use crate::base::bounds::MAX_UPLOAD_ROWS;
use crate::base::error::{Error, Result};
use crate::base::numbers::{brief, tidy};
use crate::catalog::Measurement;
use crate::formats::{Parsed, Row, Table};

const MODEL: &[&str] = &["model", "model_name"];
const BATCH: &[&str] = &["batch", "batch_size", "batchsize"];
const COMPUTE: [&str; 4] =
    ["server_compute", "server_compute_input", "server_compute_infer", "server_compute_output"];
const OVERHEAD: [&str; 4] =
    ["client_send", "network_server_send_recv", "server_queue", "client_recv"];
/// How far the stated batch size may be from the one that throughput and latency imply.
const BATCH_TOLERANCE: f64 = 1.75;
/// Two latencies or throughputs within this ratio count as the same: runs are short, and noisy.
const SAME: f64 = 1.25;
/// A request did not queue if that took less than this share of its compute time.
const NO_QUEUE: f64 = 0.1;

/// A row with a fixed number of clients.
struct Closed {
    line: u64,
    clients: f64,
    items_rps: f64,
    has_queue: bool,
    gpus: Working,
}

/// By model and batch size.
type Sweeps = BTreeMap<(String, u32), Vec<Closed>>;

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
    let (mut parsed, mut sweeps) = (Parsed::default(), Sweeps::new());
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
                    &mut sweeps,
                )?;
            }
        }
        Ok(())
    })?;
    take_throughputs(&sweeps, options.gpus, &mut parsed);
    parsed.describe(&table, "perf_analyzer", Some("microseconds"));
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

fn take(
    row: &Row,
    mut run: Measurement,
    parsed: &mut Parsed<Measurement>,
    sweeps: &mut Sweeps,
) -> Result<()> {
    let times = Times::of(row)?;
    if let Some(closed) = Closed::of(row, &times)? {
        let is_loaded = closed.clients > 1.0;
        sweeps.entry((run.model.clone(), run.batch)).or_default().push(closed);
        if is_loaded {
            return Ok(());
        }
    }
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
        run.power_w = gpus(row).watts;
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
    if hit_the_cache(row)? {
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
        return Ok(Err("it has neither a concurrency nor a request rate"));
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

fn hit_the_cache(row: &Row) -> Result<bool> {
    Ok(row.named_number("server_cache_hit")?.is_some_and(|us| us > 0.0))
}

impl Closed {
    fn of(row: &Row, times: &Times) -> Result<Option<Self>> {
        let clients = row.named_number("concurrency")?;
        let items_rps = row.named_number("inferences_second")?.filter(|&rps| rps > 0.0);
        let Some((clients, items_rps)) = clients.zip(items_rps) else { return Ok(None) };
        let queue_ms = row.named_number("server_queue")?.map(|us| us / 1000.0);
        let has_queue = queue_ms.zip(times.compute).is_none_or(|(ms, of)| ms > NO_QUEUE * of);
        let closed = Self { line: row.line(), clients, items_rps, has_queue, gpus: gpus(row) };
        Ok((!hit_the_cache(row)?).then_some(closed))
    }
}

/// The busiest row in which each client was served about as fast as one alone. A queue with one
/// client is a batcher's wait, and then requests that seem to run side by side were merged.
fn side_by_side(sweep: &[Closed]) -> Option<&Closed> {
    let alone = sweep.iter().find(|row| row.clients == 1.0).filter(|row| !row.has_queue)?;
    let keeps_pace = |row: &&Closed| SAME * row.items_rps >= row.clients * alone.items_rps;
    let rows = sweep.iter().filter(|row| row.clients > 1.0 && !row.has_queue).filter(keeps_pace);
    rows.max_by(|a, b| a.items_rps.total_cmp(&b.items_rps))
}

/// Accounts for the rows under load, and says so where the file reaches more than is stored.
fn take_throughputs(sweeps: &Sweeps, given_gpus: Option<u32>, parsed: &mut Parsed<Measurement>) {
    let (mut taken, mut notes) = (BTreeMap::new(), BTreeMap::new());
    let shares = f64::from(given_gpus.unwrap_or(1));
    for run in &mut parsed.records {
        let key = (run.model.clone(), run.batch);
        let Some((sweep, latency_ms)) = sweeps.get(&key).zip(run.latency_ms) else { continue };
        let alone_rps = 1000.0 * f64::from(run.batch) / latency_ms;
        let best = side_by_side(sweep).filter(|row| row.items_rps / shares > SAME * alone_rps);
        let note = match best {
            Some(row) if row.gpus.count > 1 && given_gpus.is_none() => format!(
                "reaches {} a second on {} GPUs, but is stored as on one; give `gpus=1` if the \
                 hardware stands for all of them",
                brief(row.items_rps),
                row.gpus.count
            ),
            Some(row) => {
                run.throughput_rps = Some(tidy(row.items_rps / shares));
                run.power_w = row.gpus.watts.map(|watts| tidy(watts / shares));
                taken.insert(key, row.line);
                format!(
                    "ran {} requests side by side, so one replica is stored as serving {} a \
                     second; `gpus` says over how many of the hardware they were spread",
                    row.clients,
                    brief(row.items_rps / shares)
                )
            }
            None => {
                let most_rps = sweep.iter().map(|row| row.items_rps / shares).fold(0.0, f64::max);
                if most_rps <= SAME * alone_rps {
                    continue;
                }
                format!(
                    "reaches {} a second under load, and {} is stored; if the server merged \
                     requests, measure larger batch sizes",
                    brief(most_rps),
                    brief(alone_rps)
                )
            }
        };
        let (model, batch) = (&run.model, run.batch);
        notes.entry(model.clone()).or_insert(format!("`{model}` at batch {batch} {note}."));
    }
    parsed.notes.extend(notes.into_values());
    for (key, sweep) in sweeps {
        for row in sweep.iter().filter(|row| row.clients > 1.0) {
            if taken.get(key) == Some(&row.line) {
                parsed.used(row.line, "the throughput of instances that ran side by side");
            } else {
                let reason =
                    "above concurrency 1, requests queue and share batches of unknown size";
                parsed.skipped(row.line, reason);
            }
        }
    }
}

/// Cells are `uuid:value;`, repeated.
fn gpus(row: &Row) -> Working {
    let by_gpu = |name| {
        let entries = row.named(name).unwrap_or_default().split(';');
        entries.filter_map(|entry| {
            let (gpu, value) = entry.rsplit_once(':')?;
            Some((gpu, value.trim().parse::<f64>().ok()?))
        })
    };
    let shares: std::collections::HashMap<_, _> = by_gpu("avg_gpu_utilization").collect();
    let gpus = by_gpu("avg_gpu_power_usage").map(|(gpu, watts)| (shares.get(gpu).copied(), watts));
    Working::of(&gpus.collect::<Vec<_>>())
}
