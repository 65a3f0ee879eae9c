//! A trace as CSV: counts, rates, or the time of each request.

use super::{Row, Table};
use crate::error::{Error, Result};
use crate::replay::Trace;

const COUNTS: &[&str] = &["requests", "count", "counts", "request_count"];
const RATES: &[&str] = &["rate_rps", "rates_rps", "rate", "rps"];
const TIMES: &[&str] =
    &["t_s", "timestamp", "timestamp_s", "time", "time_s", "t", "second", "seconds"];
const MAX_TIMESTAMPS: usize = 20_000_000;
const MAX_STEPS: usize = 2_000_000;

/// `step_s` is the length of a row, for files with no time column.
pub fn read(text: &str, step_s: Option<f64>, seed: u64) -> Result<Trace> {
    let table = Table::find(text, &[&[COUNTS, RATES, TIMES].concat()])?;
    let (counts, rates, times) = (table.column(COUNTS), table.column(RATES), table.column(TIMES));
    if counts.is_none() && rates.is_none() {
        check_no_column_may_be_the_load(&table)?;
        let times_s = table.rows(MAX_TIMESTAMPS, |row| seconds(row, times))?;
        check_not_day_numbers(times_s.iter().copied())?;
        return Trace::from_times(&times_s);
    }
    let load = counts.or(rates);
    let read_row = |row: &Row| {
        row.required(load)?;
        Ok((
            times.map(|_| seconds(row, times)).transpose()?,
            row.number(load)?.unwrap_or_default(),
            row.line(),
        ))
    };
    let mut rows = table.rows(MAX_STEPS, read_row)?;
    check_not_day_numbers(rows.iter().filter_map(|row| row.0))?;
    rows.sort_by(|a, b| a.0.unwrap_or(0.0).total_cmp(&b.0.unwrap_or(0.0)));
    let gaps = || rows.windows(2).filter_map(|pair| Some((pair[1].0? - pair[0].0?, pair[1].2)));
    if let Some((_, line)) = gaps().find(|(gap_s, _)| *gap_s == 0.0) {
        return Err(Error::invalid(format!("line {line}: another row has the same time")));
    }
    let step_s = step_s.or(crate::numbers::median(gaps().map(|(gap_s, _)| gap_s))).unwrap_or(1.0);
    if let Some((gap_s, line)) = gaps().find(|(gap_s, _)| (gap_s - step_s).abs() > 0.1 * step_s) {
        return Err(Error::invalid(format!(
            "line {line}: it comes {gap_s} s after the row before, but the step is {step_s} s; \
             give one row for each step, with 0 for no load"
        )));
    }
    let values: Vec<f64> = rows.iter().map(|row| row.1).collect();
    if counts.is_some() {
        Trace::from_counts(&values, step_s)
    } else {
        Trace::from_rates(&values, step_s, seed)
    }
}

/// Times beside one unknown column are likelier a misnamed load than a log of requests.
fn check_no_column_may_be_the_load(table: &Table) -> Result<()> {
    let others: Vec<&String> = table
        .columns
        .iter()
        .filter(|name| !name.is_empty() && !TIMES.contains(&name.as_str()))
        .collect();
    match others[..] {
        [other] => Err(Error::invalid(format!(
            "the column `{other}` is not known; name it `requests` or `rate_rps` if it is the \
             load, or remove it if each row is one request"
        ))),
        _ => Ok(()),
    }
}

/// A spreadsheet's dates lose their format as days since 1900, which would pass for seconds.
fn check_not_day_numbers(times: impl Iterator<Item = f64>) -> Result<()> {
    let (first, last) =
        times.fold((f64::MAX, f64::MIN), |(first, last), time| (first.min(time), last.max(time)));
    if (40_000.0..60_000.0).contains(&first) && last - first < 10.0 {
        return Err(Error::invalid(
            "the times look like a spreadsheet's day numbers; save them as dates, or as seconds \
             from 0",
        ));
    }
    Ok(())
}

/// A number of seconds, or a date and time.
fn seconds(row: &Row, column: Option<usize>) -> Result<f64> {
    row.required(column)?;
    match row.number(column) {
        // Only milliseconds since 1970 are this large, and they read as a date below.
        Ok(Some(seconds)) if seconds < 1e11 => Ok(seconds),
        _ => Ok(row.moment(column)?.map_or(0.0, |moment| moment.timestamp_micros() as f64 / 1e6)),
    }
}
