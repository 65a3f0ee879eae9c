//! The output of `nvidia-smi --query-gpu=... --format=csv`, with or without `nounits`.

use chrono::{DateTime, FixedOffset, Utc};

use super::{MEMORY_USED, POWER, Readings, UTILIZATION};
use crate::base::bounds::{AMOUNT, MAX_UPLOAD_ROWS, check_moment, check_range};
use crate::base::error::{Error, Result};
use crate::formats::{Row, Table};

/// The columns that a field may stand in, its unit in a cell, our name, and the factor to our unit.
const FIELDS: [(&[&str], &str, &str, f64); 12] = [
    (&["power_draw_w", "power_draw_average_w", "power_draw_instant_w"], "W", POWER, 1.0),
    (&["power_limit_w"], "W", "power_limit_w", 1.0),
    (&["utilization_gpu"], "%", UTILIZATION, 0.01),
    (&["utilization_memory"], "%", "memory_utilization", 0.01),
    (&["memory_used_mib"], "MiB", MEMORY_USED, 1.0),
    (&["memory_free_mib"], "MiB", "memory_free_mib", 1.0),
    (&["memory_reserved_mib"], "MiB", "memory_reserved_mib", 1.0),
    (&["memory_total_mib"], "MiB", "memory_total_mib", 1.0),
    (&["temperature_gpu"], "", "temperature_c", 1.0),
    (&["temperature_memory"], "", "memory_temperature_c", 1.0),
    (&["clocks_current_sm_mhz", "clocks_sm_mhz"], "MHz", "sm_clock_mhz", 1.0),
    (&["clocks_current_memory_mhz", "clocks_mem_mhz"], "MHz", "memory_clock_mhz", 1.0),
];

/// The columns that say which GPU, and when.
const KEYS: [&str; 5] = ["timestamp", "uuid", "index", "pci_bus_id", "name"];

/// What the file itself may not say.
#[derive(Debug, Clone, Copy)]
pub struct Origin<'a> {
    pub host: Option<&'a str>,
    /// The time of rows that have none.
    pub at: DateTime<Utc>,
    /// nvidia-smi writes local time, with no zone.
    pub utc_offset: Option<FixedOffset>,
}

pub fn read(text: &str, origin: Origin) -> Result<Readings> {
    let names: Vec<&str> = FIELDS.iter().flat_map(|field| field.0).copied().collect();
    let table = Table::find(text, &[&names]).map_err(|_| {
        Error::invalid(
            "this is neither dcgm-exporter's text nor nvidia-smi's CSV with a header such as \
             `power.draw [W]`",
        )
    })?;
    let (columns, time) = (FIELDS.map(|field| table.column(field.0)), table.column(&["timestamp"]));
    let mut readings = Readings::default();
    table.rows(MAX_UPLOAD_ROWS, |row| {
        let gpu = gpu_of(row, origin.host)?;
        let at = match time {
            Some(_) => {
                row.required(time).and_then(|_| row.local_moment(time, origin.utc_offset))?
            }
            None => None,
        };
        check_moment("timestamp", at)?;
        for ((_, unit, field, scale), column) in
            FIELDS.into_iter().zip(columns).filter(|(_, column)| column.is_some())
        {
            // Such as [N/A], [Not Supported] and [Unknown Error].
            let is_gap = row.cell(column).is_none_or(|cell| cell.starts_with('['));
            let Some(value) = (if is_gap { None } else { row.quantity(column, unit)? }) else {
                readings.gaps += 1;
                continue;
            };
            check_range(field, value, AMOUNT)?;
            let earlier = readings.add(&gpu, at.unwrap_or(origin.at), field, value * scale);
            if earlier.is_some_and(|earlier| (earlier - value * scale).abs() > 1e-6) {
                return Err(Error::invalid(
                    "another row has the same GPU and time; each needs a `uuid`, and a `timestamp` with its seconds",
                ));
            }
        }
        readings.label(gpu, origin.host, row.named("name"))
    })?;
    if readings.labels.is_empty() {
        return Err(Error::invalid("the CSV has no rows"));
    }
    for ((_, _, field, _), column) in FIELDS.into_iter().zip(columns) {
        readings.fields.extend(column.map(|at| (table.columns[at].clone(), field.to_owned())));
    }
    readings.notes.extend(table.note_on_totals());
    let is_read = |name: &&String| {
        name.is_empty() || names.contains(&name.as_str()) || KEYS.contains(&name.as_str())
    };
    let ignored = Vec::from_iter(table.columns.iter().filter(|name| !is_read(name)));
    if let Some(first) = ignored.first() {
        readings
            .notes
            .push(format!("Columns ignored: {}, starting with `{first}`.", ignored.len()));
    }
    if time.is_some() && origin.utc_offset.is_none() {
        readings
            .notes
            .push("Times with no zone were taken as UTC; `utc_offset` says otherwise.".to_owned());
    }
    Ok(readings)
}

fn gpu_of(row: &Row, host: Option<&str>) -> Result<String> {
    if let Some(uuid) = row.named("uuid").filter(|uuid| !uuid.starts_with('[')) {
        return Ok(uuid.to_owned());
    }
    let host = host.ok_or_else(|| {
        Error::field("host", "is needed to tell GPUs apart, as the file has no `uuid`; add ?host=")
    })?;
    Ok(format!("{host}:{}", row.named("index").or(row.named("pci_bus_id")).unwrap_or("0")))
}
