//! Ascend's `kernel_details.csv`, and msprof's `op_summary`, which names the same columns
//! otherwise.

use chrono::DateTime;

use super::{Key, Outcome};
use crate::base::bounds::MAX_UPLOAD_ROWS;
use crate::base::error::Result;
use crate::formats::{Parsed, Row, Table};

const TYPE: &[&str] = &["type", "op_type"];
const DURATION: &[&str] = &["duration_us", "task_duration_us"];

/// `given` has the parts of the key that the file lacks: the hardware and the software.
pub fn read(text: &str, given: &Key) -> Result<Parsed<Outcome>> {
    let table = Table::find(text, &[TYPE, DURATION, &["input_shapes"]])?;
    let (kind, duration) = (table.column(TYPE), table.column(DURATION));
    let core = table.column(&["accelerator_core", "task_type"]);
    let start = table.column(&["start_time_us", "task_start_time_us"]);
    let mut parsed = Parsed::default();
    table.rows(MAX_UPLOAD_ROWS, |row| {
        let key = Key {
            kind: Some(row.required(kind)?.to_owned()),
            core: row.cell(core).map(str::to_owned),
            input_shapes: shapes(row, "input_shapes"),
            output_shapes: shapes(row, "output_shapes"),
            dtype: row.named("input_data_types").map(dtype),
            attributes: row.named("input_formats").map(str::to_owned),
            ..Key::default()
        };
        let duration_us = row.number(duration)?.filter(|&us| us != 0.0);
        if row.required(kind)?.to_lowercase().starts_with("hcom") {
            parsed.skipped(
                row.line(),
                "communication waits for other devices, so its time is not its own",
            );
        } else if key.input_shapes.is_none() {
            parsed.skipped(row.line(), "it has no input shapes to be found by");
        } else if duration_us.is_none() {
            parsed.skipped(row.line(), "it has no duration");
        } else {
            let measured_at =
                row.number(start)?.and_then(|us| DateTime::from_timestamp_micros(us as i64));
            let outcome =
                Outcome { key: key.or(given), duration_us, error_code: None, measured_at };
            outcome.validate()?;
            parsed.used(row.line(), "one run of an operator");
            parsed.records.push(outcome);
        }
        Ok(())
    })?;
    parsed.describe(&table, "ascend", Some("microseconds"));
    parsed.or_refuse("operator timing")
}

/// Shapes keep a second pair of quotes inside the CSV's own.
fn shapes(row: &Row, column: &str) -> Option<String> {
    let shapes = row.named(column)?.replace(['"', ' '], "");
    (!shapes.is_empty()).then_some(shapes)
}

/// `FLOAT16;FLOAT16` is `float16`, and `DT_BF16;INT64` is `bf16;int64`.
fn dtype(cell: &str) -> String {
    let lower = cell.to_lowercase();
    let mut types: Vec<&str> =
        lower.split(';').map(|name| name.trim().trim_start_matches("dt_")).collect();
    types.dedup();
    types.join(";")
}
