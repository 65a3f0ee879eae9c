//! The cells of a trace: times, and loads as dashboards format them.

use super::RowsAre;
use crate::base::error::{Error, Result};
use crate::formats::Row;

/// Each with the seconds that it is for.
const RATE_UNITS: [(&str, f64); 6] = [
    ("req/s", 1.0),
    ("ops/s", 1.0),
    ("rps", 1.0),
    ("req/m", 60.0),
    ("req/min", 60.0),
    ("rpm", 60.0),
];
const MULTIPLES: [(&str, f64); 5] = [("m", 1e-3), ("K", 1e3), ("k", 1e3), ("Mil", 1e6), ("M", 1e6)];

/// A count, or a rate a second: `20`, `1.2K req/s` or `600 req/m`.
pub fn load(row: &Row, column: usize, rows_are: RowsAre) -> Result<f64> {
    let cell = row.required(Some(column))?;
    let (rest, per_s) = without_suffix(cell, &RATE_UNITS);
    if per_s.is_some() && rows_are == RowsAre::Counts {
        let message = format!("`{cell:.60}` is a rate, not a count; give `rows_are=rates`");
        return Err(Error::invalid(message));
    }
    let (digits, multiple) = without_suffix(rest, &MULTIPLES);
    let value = row.quantity(Some(column), &cell[digits.len()..])?.unwrap_or_default();
    Ok(value * multiple.unwrap_or(1.0) / per_s.unwrap_or(1.0))
}

fn without_suffix<'a>(text: &'a str, suffixes: &[(&str, f64)]) -> (&'a str, Option<f64>) {
    let strip = |(suffix, factor): &(&str, f64)| Some((text.strip_suffix(suffix)?, Some(*factor)));
    let (rest, factor) = suffixes.iter().find_map(strip).unwrap_or((text, None));
    (rest.trim_end(), factor)
}

/// A number of seconds, or a date and time.
pub fn seconds(row: &Row, column: Option<usize>) -> Result<f64> {
    row.required(column)?;
    match row.number(column) {
        // Only milliseconds since 1970 are this large, and they read as a date below.
        Ok(Some(seconds)) if seconds < 1e11 => Ok(seconds),
        _ => Ok(row.moment(column)?.map_or(0.0, |moment| moment.timestamp_micros() as f64 / 1e6)),
    }
}
