//! dcgm-exporter's text.

use chrono::{DateTime, Utc};
use prometheus_parse::{Sample, Scrape, Value};

use crate::bounds::{MAX_UPLOAD_ROWS, check_moment, check_name};
use crate::error::{Error, Result};
use crate::telemetry::{self, ENERGY, ENGINE_ACTIVE, MEMORY_USED, POWER, Readings, UTILIZATION};

pub const PREFIX: &str = "DCGM_FI_";
const MAX_FIELDS: usize = 500;

/// The exporter's name after the prefix, ours, and the factor between their units.
const KNOWN: [(&str, &str, f64); 18] = [
    ("DEV_POWER_USAGE", POWER, 1.0),
    ("DEV_BOARD_POWER_WATTS", POWER, 1.0),
    ("DEV_TOTAL_ENERGY_CONSUMPTION", ENERGY, 0.001),
    ("DEV_POWER_MGMT_LIMIT", "power_limit_w", 1.0),
    ("DEV_GPU_TEMP", "temperature_c", 1.0),
    ("DEV_MEMORY_TEMP", "memory_temperature_c", 1.0),
    ("DEV_SM_CLOCK", "sm_clock_mhz", 1.0),
    ("DEV_MEM_CLOCK", "memory_clock_mhz", 1.0),
    ("DEV_GPU_UTIL", UTILIZATION, 0.01),
    // Despite its name, this is the same field as the one before.
    ("DEV_GPU_UTIL_RATIO", UTILIZATION, 0.01),
    ("DEV_MEM_COPY_UTIL", "memory_utilization", 0.01),
    ("DEV_FB_USED", MEMORY_USED, 1.0),
    ("DEV_FB_FREE", "memory_free_mib", 1.0),
    ("DEV_FB_RESERVED", "memory_reserved_mib", 1.0),
    ("DEV_FB_TOTAL", "memory_total_mib", 1.0),
    ("PROF_GR_ENGINE_ACTIVE", ENGINE_ACTIVE, 1.0),
    ("PROF_PIPE_TENSOR_ACTIVE", "tensor_active", 1.0),
    ("PROF_DRAM_ACTIVE", "dram_active", 1.0),
];

/// DCGM's blank values begin at these.
const BLANK_INT32: f64 = 2_147_483_632.0;
const BLANK_FP64: f64 = 140_737_488_355_328.0;
const BLANK_INT64: f64 = i64::MAX as f64;

fn known(metric: &str) -> Option<(&'static str, f64)> {
    let name = metric.strip_prefix(PREFIX)?;
    KNOWN.iter().find(|known| known.0 == name).map(|known| (known.1, known.2))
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
    super::check_line_lengths(text)?;
    let mut readings = Readings::default();
    let mut fields = std::collections::HashSet::new();
    let lines = (1..).zip(text.lines().map(str::trim));
    for (number, line) in lines.filter(|(_, line)| line.starts_with(PREFIX)) {
        let field = take(line, at, &mut readings)
            .map_err(|error| error.within(format!("line {number}")))?;
        fields.extend(field);
        if readings.samples.len() > MAX_UPLOAD_ROWS || fields.len() > MAX_FIELDS {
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

/// Returns the field that the line added to.
fn take(line: &str, at: DateTime<Utc>, readings: &mut Readings) -> Result<Option<String>> {
    if line.contains("<<<") && line.ends_with(">>>") || line.ends_with(" N/A") {
        readings.gaps += 1;
        return Ok(None);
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
    let Some(board) = label(&["UUID", "uuid"]) else { return Ok(None) };
    let (field, scale) = (field_name(&metric), known(&metric).map(|known| known.1));
    if is_blank(value, &field, scale.is_some()) {
        readings.gaps += 1;
        return Ok(None);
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
    readings.add(&gpu, own_time.unwrap_or(at), &field, value * scale.unwrap_or(1.0));
    readings.label(gpu, label(&["Hostname", "hostname"]), model)?;
    Ok(Some(field))
}

/// Counters pass the lower blank values in earnest, so for them only the few codes there are blank.
fn is_blank(value: f64, field: &str, is_known: bool) -> bool {
    let is_code_from = |base: f64| (base..base + 16.0).contains(&value);
    let is_int32_blank = match is_known {
        true => value < 0.0 || (field != ENERGY && value >= BLANK_INT32),
        false => is_code_from(BLANK_INT32),
    };
    value.is_nan() || value.abs() >= BLANK_INT64 || is_code_from(BLANK_FP64) || is_int32_blank
}
