//! Model Analyzer's `metrics-model-inference.csv`, with its GPU and server-only files if given.
//!
//! A row with one request at a time gives a service time. A row under load gives a throughput,
//! but only if the server could not merge requests, as its batches are otherwise of unknown size.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{LIGHT_LOAD, OTHER_MODEL, Options, Working, has_several};
use crate::base::bounds::MAX_UPLOAD_ROWS;
use crate::base::error::{Error, Result};
use crate::base::numbers::{brief, tidy};
use crate::catalog::Measurement;
use crate::formats::{Parsed, Row, Table};

const LOAD: &[&str] = &["concurrency", "request_rate"];
const THROUGHPUT: &str = "throughput_infer_sec";
const POWER: &str = "gpu_power_usage_w";
/// Load speeds a fast model up a little, by raising clocks and keeping threads awake. A latency is
/// really shorter than another only if it is under this share of it, and by this many ms.
const SHORTER: (f64, f64) = (0.75, 1.0);

const WAITS: &str = "its configuration is slower with one client than with several, so a request \
                     waits for its batch to fill; profile with `max_queue_delay_microseconds: 0`";

/// Model, config, client batch, and concurrency or rate: what joins the two files.
type Join = (String, String, u32, u64);

struct Run {
    line: u64,
    model: String,
    config: String,
    /// Each member's instances by kind, summed over all GPUs.
    instances: String,
    batch: u32,
    concurrency: Option<f64>,
    rate_rps: Option<f64>,
    /// Whether two requests fit into one of the server's batches, or may.
    merges: bool,
    items_rps: f64,
    mean_ms: Option<f64>,
    p99_ms: Option<f64>,
    join: Join,
}

pub fn read(files: &[&str], options: &Options) -> Result<Parsed<Measurement>> {
    let (mut runs, mut gpus, mut parsed) = (Vec::new(), HashMap::new(), Parsed::default());
    let mut has_timings = false;
    for text in files {
        let table = Table::find(text, &[&["model"], &[THROUGHPUT, POWER, "gpu_uuid"]])?;
        if table.column(&[THROUGHPUT]).is_some() {
            has_timings = true;
            let table = Table::find(text, &[&["model"], &["batch"], LOAD, &[THROUGHPUT]])?;
            runs.extend(table.rows(MAX_UPLOAD_ROWS, |row| Run::of(&table, row))?);
            parsed.describe(&table, "model_analyzer", Some("milliseconds"));
        } else {
            read_gpu_file(&table, &mut gpus, &mut parsed.notes)?;
            parsed.describe(&table, "model_analyzer", None);
        }
    }
    if !has_timings {
        let message = "this is Model Analyzer's GPU or server file, which has no timings; send it \
                       together with metrics-model-inference.csv.";
        return Err(Error::invalid(format!("{message} {}", parsed.notes.join(" ")).trim_end()));
    }
    let listed_gpus = gpus.values().map(BTreeMap::len).max();
    let gpu_count = options.gpus.or(ran_on_one_gpu(&runs, listed_gpus).then_some(1));
    let watts = |run: &Run| {
        let is_on_cpus = run.instances.contains("cpu") && !run.instances.contains("gpu");
        let listed = gpus.get(&run.join).filter(|_| !is_on_cpus)?;
        let working = Working::of(&Vec::from_iter(listed.values().copied()));
        working.watts.map(|watts| tidy(watts / f64::from(gpu_count.unwrap_or(1))))
    };
    if !gpus.is_empty() && !runs.iter().any(|run| gpus.contains_key(&run.join)) {
        parsed.notes.push(
            "No row of the GPU file matches a run, so power is unknown. Are the files from one \
             run?"
                .to_owned(),
        );
    }
    let hardware = options.required_hardware()?;
    let several_models = has_several(runs.iter().map(|run| run.model.as_str()));
    let mut groups = BTreeMap::<_, Vec<&Run>>::new();
    for run in &runs {
        let config = run.config.split(':').next();
        match options.model_for(&run.model, several_models) {
            None => parsed.skipped(run.line, OTHER_MODEL),
            Some(_) if options.config.is_some() && options.config.as_deref() != config => {
                parsed.skipped(run.line, "`config` names another configuration");
            }
            Some(model) => {
                groups.entry((model, run.instances.as_str(), run.batch)).or_default().push(run)
            }
        }
    }
    let several_groups = has_several(groups.keys().map(|key| key.1));
    let mut derived = BTreeSet::new();
    for ((model, instances, batch), runs) in groups {
        let (model, input) = (model.to_owned(), options.input.clone());
        let own = if several_groups {
            hardware_for(hardware, instances, gpu_count.unwrap_or(1))
        } else {
            hardware.to_owned()
        };
        let template =
            Measurement { model, hardware: own.clone(), input, batch, ..Default::default() };
        if take(&runs, &template, gpu_count, watts, &mut parsed)? && own != hardware {
            derived.insert(format!("`{own}`"));
        }
    }
    if !derived.is_empty() {
        let names = Vec::from_iter(derived).join(", ");
        parsed.notes.push(format!(
            "Another instance group is another hardware, which needs its own price: {names}."
        ));
    }
    parsed.or_refuse("service time; profile with concurrency 1 too")
}

fn join_of(table: &Table, row: &Row) -> Result<Join> {
    let model = row.required(table.column(&["model"]))?;
    if model.contains(',') {
        return Err(Error::invalid(
            "these models ran together and slowed each other, which gives a profile of neither; \
             profile each alone",
        ));
    }
    let config = row.named("model_config_path").unwrap_or_default().to_owned();
    let load = row.number(table.column(LOAD))?.unwrap_or_default();
    Ok((model.to_owned(), config, row.count(table.column(&["batch"]))?, load.to_bits()))
}

/// Keeps each GPU's utilisation and watts by run. The server-only file has no runs.
fn read_gpu_file(
    table: &Table,
    gpus: &mut HashMap<Join, BTreeMap<String, (Option<f64>, f64)>>,
    notes: &mut Vec<String>,
) -> Result<()> {
    let is_of_runs = table.column(&["batch"]).is_some();
    let idle = table.rows(MAX_UPLOAD_ROWS, |row| {
        let watts = row.named_number(POWER)?;
        if let Some(watts) = watts.filter(|_| is_of_runs) {
            let gpu = row.named("gpu_uuid").unwrap_or_default().to_owned();
            let figures = (row.named_number("gpu_utilization")?, watts);
            gpus.entry(join_of(table, row)?).or_default().insert(gpu, figures);
        }
        Ok(watts.filter(|_| !is_of_runs))
    })?;
    if let Some(watts) = crate::base::numbers::mean(idle.into_iter().flatten()) {
        notes.push(format!(
            "An idle GPU drew {} W; that is the hardware's `idle_power_w`.",
            tidy(watts)
        ));
    }
    Ok(())
}

impl Run {
    fn of(table: &Table, row: &Row) -> Result<Self> {
        let join = join_of(table, row)?;
        let (model, config, batch, _) = join.clone();
        // An ensemble lists a limit for each member.
        let mut limits = row.named("max_batch_size").unwrap_or_default().split(',');
        let merges = limits.any(|limit| {
            !limit.trim().parse().is_ok_and(|most: f64| most < 2.0 * f64::from(batch))
        });
        Ok(Self {
            line: row.line(),
            model,
            config,
            instances: row
                .named("instance_group")
                .unwrap_or_default()
                .to_lowercase()
                .replace([':', '/', ' '], ""),
            batch,
            concurrency: row.named_number("concurrency")?,
            rate_rps: row.named_number("request_rate")?,
            merges,
            items_rps: row.named_number(THROUGHPUT)?.unwrap_or_default(),
            mean_ms: row.named_number("avg_latency_ms")?,
            p99_ms: row.named_number("p99_latency_ms")?,
            join,
        })
    }

    fn service_ms(&self) -> Option<(f64, &'static str)> {
        if self.concurrency == Some(1.0) {
            // The latency columns have one decimal, which is too coarse for a fast model.
            let cycle_ms = 1000.0 * f64::from(self.batch) / self.items_rps;
            return Some((cycle_ms, "concurrency 1: the service time is batch / throughput"));
        }
        let (latency_ms, reason) = match self.mean_ms {
            Some(mean_ms) => (mean_ms, "at so light a rate, requests ran one at a time"),
            None => (
                self.p99_ms?,
                "at so light a rate, requests ran one at a time; with no mean in the file, the \
                 p99 stands in",
            ),
        };
        (latency_ms > 0.0 && self.rate_rps? * latency_ms / 1000.0 < LIGHT_LOAD)
            .then_some((latency_ms, reason))
    }
}

/// The count of each group on GPUs: 2 and 4 for `2gpu+1cpu,4gpu`.
fn gpu_instances(instances: &str) -> impl Iterator<Item = u32> {
    instances.split([',', '+']).filter_map(|group| group.strip_suffix("gpu")?.parse().ok())
}

/// Each GPU gets the same instances and the file gives their sum. So `4:GPU` may be four GPUs, but
/// counts with no common divisor are of one.
fn ran_on_one_gpu(runs: &[Run], listed_gpus: Option<usize>) -> bool {
    let counts = BTreeSet::from_iter(runs.iter().flat_map(|run| gpu_instances(&run.instances)));
    let mut divisor = 0;
    for mut count in counts {
        while count > 0 {
            (divisor, count) = (count, divisor % count);
        }
    }
    divisor <= 1 || listed_gpus == Some(1)
}

/// One instance on a GPU is the hardware as named. Two are `a30:2gpu`.
fn hardware_for(hardware: &str, instances: &str, gpus: u32) -> String {
    let on_each = |group: &str| match group.strip_suffix("gpu").map(str::parse::<u32>) {
        Some(Ok(count)) => format!("{}gpu", count.div_ceil(gpus)),
        _ => group.to_owned(),
    };
    let groups = Vec::from_iter(instances.split(',').map(on_each));
    match groups.iter().all(|group| group == "1gpu") {
        true => hardware.to_owned(),
        false => format!("{hardware}:{}", groups.join("-")),
    }
}

fn is_shorter(ms: f64, than_ms: f64) -> bool {
    ms < SHORTER.0 * than_ms && ms < than_ms - SHORTER.1
}

/// No request is faster in company than alone, unless alone it waits for a batch to fill. Gives
/// the configurations in which a run with several clients shows that.
fn waiting_configs<'a>(runs: &[&'a Run]) -> BTreeSet<&'a str> {
    let mut fastest_ms = BTreeMap::<&str, f64>::new();
    for run in runs.iter().filter(|run| run.merges && run.items_rps > 0.0) {
        // By Little's law, this is the mean latency.
        let clients = run.concurrency.filter(|&clients| clients > 1.0);
        let mean_ms =
            clients.map(|clients| 1000.0 * clients * f64::from(run.batch) / run.items_rps);
        if let Some(ms) = mean_ms.or(run.mean_ms).or(run.p99_ms) {
            fastest_ms.entry(&run.config).and_modify(|least| *least = least.min(ms)).or_insert(ms);
        }
    }
    let waits = |run: &&&Run| {
        let both = fastest_ms.get(run.config.as_str()).zip(run.service_ms());
        both.is_some_and(|(&fastest_ms, (alone_ms, _))| is_shorter(fastest_ms, alone_ms))
    };
    runs.iter().filter(waits).map(|run| run.config.as_str()).collect()
}

/// Repeats are combined by their median, which is right only if they are of the same thing.
fn check_configs_agree(alone: &[(&Run, f64)]) -> Result<()> {
    let by_time = |a: &&(&Run, f64), b: &&(&Run, f64)| a.1.total_cmp(&b.1);
    match alone.iter().min_by(by_time).zip(alone.iter().max_by(by_time)) {
        Some(((fast, fast_ms), (slow, slow_ms)))
            if fast.config != slow.config && is_shorter(*fast_ms, *slow_ms) =>
        {
            Err(Error::invalid(format!(
                "at batch {}, one request takes {} ms in `{}` and {} ms in `{}`, which may wait \
                 to fill a batch; give `config` to choose one",
                fast.batch,
                brief(*fast_ms),
                fast.config,
                brief(*slow_ms),
                slow.config
            )))
        }
        _ => Ok(()),
    }
}

/// The best concurrency's run. Where settings that the file does not show differ, the slowest.
fn saturated<'a>(runs: &[&'a Run]) -> Option<&'a Run> {
    let mut slowest = BTreeMap::<&Join, &Run>::new();
    for run in runs.iter().filter(|run| run.concurrency > Some(1.0) && !run.merges) {
        let kept = slowest.entry(&run.join).or_insert(run);
        if run.items_rps < kept.items_rps {
            *kept = run;
        }
    }
    slowest.into_values().max_by(|a, b| a.items_rps.total_cmp(&b.items_rps))
}

/// Takes the runs of one model, instance group and batch size. Returns whether any was of use.
fn take(
    runs: &[&Run],
    template: &Measurement,
    gpus: Option<u32>,
    watts: impl Fn(&Run) -> Option<f64>,
    parsed: &mut Parsed<Measurement>,
) -> Result<bool> {
    let waiting = waiting_configs(runs);
    let waits = |run: &Run| waiting.contains(run.config.as_str());
    let service = |run: &Run| run.service_ms().filter(|_| run.items_rps > 0.0 && !waits(run));
    let alone = Vec::from_iter(runs.iter().filter_map(|&run| Some((run, service(run)?.0))));
    check_configs_agree(&alone)?;
    let alone_rps = alone.iter().map(|(run, _)| run.items_rps).reduce(f64::max);
    let is_on_gpus = gpu_instances(&runs[0].instances).next().is_some();
    let gpus = if is_on_gpus { gpus } else { Some(1) };
    let on_each = |run: &Run| run.items_rps / f64::from(gpus.unwrap_or(1));
    let peak = saturated(runs).filter(|peak| alone_rps.is_some_and(|rps| on_each(peak) > rps));
    if let Some(peak) = peak.filter(|_| gpus.is_none()) {
        return Err(Error::field(
            "gpus",
            format!(
                "is needed: the instances of line {} may be spread over several GPUs, and then \
                 its throughput is not that of one; give their number, or 1 if the hardware \
                 stands for all of them",
                peak.line
            ),
        ));
    }
    for &run in runs {
        let Some((latency_ms, reason)) = service(run) else {
            match peak {
                Some(peak) if std::ptr::eq(peak, run) => {
                    parsed.used(
                        run.line,
                        "the highest throughput at which the server could not merge requests",
                    );
                }
                _ if waits(run) => parsed.skipped(run.line, WAITS),
                _ => parsed.skipped(run.line, why_skipped(run, alone_rps.is_some())),
            }
            continue;
        };
        let measurement = Measurement {
            latency_ms: Some(tidy(latency_ms)),
            latency_p99_ms: run.p99_ms.map(|ms| tidy(ms.max(latency_ms))),
            throughput_rps: peak.map(|peak| tidy(on_each(peak))),
            // At a light rate the GPU mostly idles, so its draw is not the batch's.
            // Nor is it when one client's requests go to several GPUs in turn.
            power_w: run
                .concurrency
                .and(peak.or((gpus == Some(1)).then_some(run)))
                .and_then(&watts),
            ..template.clone()
        };
        measurement.validate().map_err(|error| error.within(format!("line {}", run.line)))?;
        parsed.used(run.line, reason);
        parsed.records.push(measurement);
    }
    Ok(alone_rps.is_some())
}

fn why_skipped(run: &Run, has_service_time: bool) -> &'static str {
    if run.items_rps <= 0.0 {
        "no request completed"
    } else if run.concurrency.is_none() {
        "at this rate requests may queue, and the throughput is only what was offered"
    } else if !has_service_time {
        "its latency includes queueing, and its instance group and batch size have no run at \
         concurrency 1"
    } else if run.merges {
        "its latency includes queueing, and the server may have merged requests into larger batches"
    } else {
        "its latency includes queueing, and another row gives the throughput"
    }
}
