//! dcgm-exporter's text.

use chrono::{DateTime, Utc};
use prometheus_parse::{Sample, Scrape, Value};

use crate::base::bounds::{MAX_UPLOAD_ROWS, check_moment, check_name};
use crate::base::error::{Error, Result};
use crate::formats;
use crate::sources::telemetry::{
    self, ENERGY, ENGINE_ACTIVE, MEMORY_USED, POWER, Readings, UTILIZATION,
};

pub const PREFIX: &str = "DCGM_FI_";
const MAX_FIELDS: usize = 500;
/// What eight busy processes in one pod add up to.
const MOST_POD_RATIO: f64 = 8.0;

const MIB: f64 = 1.0 / (1 << 20) as f64;

/// Our name for a field. Then the exporter's after the prefix, with the factor to our unit: up to
/// dcgm-exporter 4.8, and from 4.9, which renamed the fields and changed their units.
const KNOWN: [(&str, [(&str, f64); 2]); 16] = [
    (POWER, [("DEV_POWER_USAGE", 1.0), ("DEV_BOARD_POWER_WATTS", 1.0)]),
    (ENERGY, [("DEV_TOTAL_ENERGY_CONSUMPTION", 0.001), ("DEV_GPU_ENERGY_JOULES_TOTAL", 1.0)]),
    ("power_limit_w", [("DEV_POWER_MGMT_LIMIT", 1.0); 2]),
    ("temperature_c", [("DEV_GPU_TEMP", 1.0), ("DEV_GPU_TEMP_CELSIUS", 1.0)]),
    ("memory_temperature_c", [("DEV_MEMORY_TEMP", 1.0), ("DEV_MEMORY_TEMP_CELSIUS", 1.0)]),
    ("sm_clock_mhz", [("DEV_SM_CLOCK", 1.0), ("DEV_SM_CLOCK_HERTZ", 1e-6)]),
    ("memory_clock_mhz", [("DEV_MEM_CLOCK", 1.0), ("DEV_MEMORY_CLOCK_HERTZ", 1e-6)]),
    (UTILIZATION, [("DEV_GPU_UTIL", 0.01), ("DEV_GPU_UTIL_RATIO", 1.0)]),
    ("memory_utilization", [("DEV_MEM_COPY_UTIL", 0.01), ("DEV_MEMORY_UTIL_RATIO", 1.0)]),
    (MEMORY_USED, [("DEV_FB_USED", 1.0), ("DEV_FB_USED_BYTES", MIB)]),
    ("memory_free_mib", [("DEV_FB_FREE", 1.0), ("DEV_FB_FREE_BYTES", MIB)]),
    ("memory_reserved_mib", [("DEV_FB_RESERVED", 1.0), ("DEV_FB_RESERVED_BYTES", MIB)]),
    ("memory_total_mib", [("DEV_FB_TOTAL", 1.0), ("DEV_FB_CAPACITY_BYTES", MIB)]),
    (ENGINE_ACTIVE, [("PROF_GR_ENGINE_ACTIVE", 1.0), ("PROF_GR_ENGINE_UTIL_RATIO", 1.0)]),
    ("tensor_active", [("PROF_PIPE_TENSOR_ACTIVE", 1.0), ("PROF_TENSOR_UTIL_RATIO", 1.0)]),
    ("dram_active", [("PROF_DRAM_ACTIVE", 1.0), ("PROF_DRAM_UTIL_RATIO", 1.0)]),
];

/// DCGM's blank values begin at these.
const BLANK_INT32: f64 = 2_147_483_632.0;
const BLANK_FP64: f64 = 140_737_488_355_328.0;
const BLANK_INT64: f64 = i64::MAX as f64;

fn known(metric: &str) -> Option<(&'static str, f64)> {
    let name = metric.strip_prefix(PREFIX)?;
    KNOWN.iter().find_map(|(field, names)| {
        names.iter().find(|(own, _)| *own == name).map(|(_, scale)| (*field, *scale))
    })
}

/// The name that a field is stored under, given by that name or by the exporter's.
pub fn field_name(name: &str) -> String {
    known(name).map_or_else(
        || name.strip_prefix(PREFIX).unwrap_or(name).to_lowercase(),
        |known| known.0.to_owned(),
    )
}

/// `at` is the time of samples that have none of their own.
pub fn read(text: &str, at: DateTime<Utc>) -> Result<Readings> {
    formats::check_line_lengths(text)?;
    let mut readings = Readings::default();
    for (number, line) in formats::numbered_lines(text).filter(|(_, line)| line.starts_with(PREFIX))
    {
        take(line, at, &mut readings).map_err(|error| error.within(format!("line {number}")))?;
        if readings.samples.len() > MAX_UPLOAD_ROWS || readings.fields.len() > MAX_FIELDS {
            return Err(Error::invalid(format!(
                "the text has over {MAX_UPLOAD_ROWS} samples or {MAX_FIELDS} fields"
            )));
        }
    }
    if readings.samples.is_empty() && readings.gaps == 0 {
        return Err(Error::invalid(format!("the text has no {PREFIX} reading of a GPU")));
    }
    Ok(readings)
}

fn take(line: &str, at: DateTime<Utc>, readings: &mut Readings) -> Result<()> {
    if line.contains("<<<") && line.ends_with(">>>") || line.ends_with(" N/A") {
        readings.gaps += 1;
        return Ok(());
    }
    // Line by line, because the library passes over what it cannot read without a word.
    let scrape = Scrape::parse_at(std::iter::once(Ok(line.to_owned())), Default::default());
    let Some(Sample { metric, value: Value::Untyped(value), labels, timestamp }) =
        scrape.ok().and_then(|mut scrape| scrape.samples.pop())
    else {
        return Err(Error::invalid("it is not a sample in Prometheus's text format"));
    };
    let label = |names: &[&str]| {
        names.iter().find_map(|name| labels.get(name).filter(|text| !text.is_empty()))
    };
    // Switches, links and CPUs have no UUID.
    let Some(board) = label(&["UUID", "uuid"]) else { return Ok(()) };
    let (field, scale) = (field_name(&metric), known(&metric).map(|known| known.1));
    if is_blank(value, &metric) {
        readings.gaps += 1;
        return Ok(());
    }
    // Each slice repeats the figures of its whole board.
    let is_of_board = ["power", "energy", "temp", "clock"].iter().any(|word| field.contains(word));
    let (gpu, model) = match label(&["GPU_I_ID"]).filter(|_| !is_of_board) {
        Some(instance) => (telemetry::slice_name(board, instance), label(&["GPU_I_PROFILE"])),
        None => (board.to_owned(), label(&["modelName"])),
    };
    let own_time = Some(timestamp.as_millisecond())
        .filter(|&ms| ms != 0)
        .and_then(DateTime::from_timestamp_millis);
    check_moment("timestamp", own_time)?;
    check_name("field", &field)?;
    let (at, mut value) = (own_time.unwrap_or(at), value * scale.unwrap_or(1.0));
    if metric.ends_with("_UTIL_RATIO") && metric.contains("_DEV_") && scale.is_some() {
        value = as_a_share(&metric, value, label(&["pod", "pod_name"]).is_some())?;
    }
    // A GPU that pods share comes once for each, and no pod's part exceeds the whole.
    if let Some(earlier) = readings.add(&gpu, at, &field, value) {
        readings.add(&gpu, at, &field, earlier.max(value));
    }
    readings.fields.insert(metric.clone(), field);
    readings.label(gpu, label(&["Hostname", "hostname"]), model)
}

/// A pod's ratio is a sum over its processes, and so can pass 1 by a little. But before 4.9 the
/// exporter could be given the new names too, and then wrote percentages under them.
fn as_a_share(metric: &str, ratio: f64, is_of_a_pod: bool) -> Result<f64> {
    if ratio <= if is_of_a_pod { MOST_POD_RATIO } else { 1.0 } {
        return Ok(ratio.min(1.0));
    }
    Err(Error::invalid(format!(
        "`{metric}` is {ratio}, but a ratio runs from 0 to 1; an exporter before 4.9 must be \
         given the old names, such as `DCGM_FI_DEV_GPU_UTIL`"
    )))
}

/// Counters and byte counts pass the lower blank values in earnest. So the known fields are judged
/// in our units, in which only energy gets that far, and the others by the few codes themselves.
fn is_blank(value: f64, metric: &str) -> bool {
    let is_code_from = |base: f64| (base..base + 16.0).contains(&value);
    let is_out_of_range = match known(metric) {
        Some((ENERGY, scale)) => value < 0.0 || value * scale >= BLANK_FP64,
        // A blank percentage, as a ratio, is the smallest of these.
        Some((_, scale)) => value < 0.0 || value * scale >= (BLANK_INT32 / 100.0).floor(),
        None => is_code_from(BLANK_INT32) && !metric.contains("_BYTES"),
    };
    value.is_nan() || value.abs() >= BLANK_INT64 || is_code_from(BLANK_FP64) || is_out_of_range
}
