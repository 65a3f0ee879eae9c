//! Limits on what users send, and the checks that enforce them. docs/running.md lists them.

use std::collections::HashSet;
use std::hash::Hash;
use std::ops::RangeInclusive;

use chrono::{DateTime, Datelike, Utc};

use crate::base::error::{Error, Result};

pub const MAX_BODY_BYTES: usize = 2 << 20;
pub const MAX_FILE_BYTES: usize = 64 << 20;
pub const MAX_UPLOAD_ROWS: usize = 500_000;
/// What may be stored in all. Every instance keeps it in memory.
pub const MAX_MODELS: usize = 20_000;
pub const MAX_HARDWARE: usize = 10_000;
pub const MAX_PROFILES: usize = 100_000;
/// Fitting an engine to a profile's benchmarks usually takes a tenth of a second, on upload and at
/// each start.
pub const MAX_BENCHMARKED_PROFILES: usize = 2_000;
pub const MAX_PROFILE_BENCHMARKS: usize = 500;
pub const MAX_UPLOAD_BENCHMARKS: usize = 5_000;
pub const MAX_UPLOAD_BENCHMARKED_PROFILES: usize = 100;
pub const MAX_PIPELINES: usize = 100_000;
pub const MAX_BUDGETS: usize = 1_000;
/// The pipelines in one budget.
pub const MAX_MEMBERS: usize = 1_000;
/// The same in a replay.
pub const MAX_REPLAYED_MEMBERS: usize = 32;
pub const MAX_NAME_BYTES: usize = 200;
pub const MAX_STAGES: usize = 32;
pub const MAX_VARIANTS: usize = 64;
/// Routes from an entry to an exit of a pipeline's graph. Each is a constraint for the solver.
pub const MAX_PATHS: usize = 128;
/// In a frontier or a list of breakpoints.
pub const MAX_LISTED_PLANS: usize = 200;
/// Combinations of variant, hardware and batch size in one pipeline.
pub const MAX_CONFIGURATIONS: usize = 100_000;
/// Those of language-model stages, each of which is simulated.
pub const MAX_ENGINE_CONFIGURATIONS: usize = 512;
/// Combinations of the variants of disaggregated stages, each of which is a search of its own.
pub const MAX_SPLIT_VARIANTS: usize = 64;
pub const MAX_BATCH: u32 = 65_536;
pub const MAX_REPLICAS: u32 = 10_000;
/// In one prompt or output.
pub const MAX_TOKENS: u32 = 2_000_000;
pub const MAX_SAMPLED_LENGTHS: usize = 100_000;
/// The benchmarks that one request may ask to have predicted.
pub const MAX_PREDICTIONS: usize = 1_000;
/// The concurrency of a benchmark.
pub const MAX_CLIENTS: u32 = 16_384;

/// How far ahead of ours a sender's clock may be.
pub const CLOCK_SKEW_S: f64 = 60.0;

pub const RATE_RPS: RangeInclusive<f64> = 0.0..=1e8;
/// From a microsecond to a day.
pub const LATENCY_MS: RangeInclusive<f64> = 0.001..=86_400_000.0;
pub const SHARE: RangeInclusive<f64> = 0.0..=1.0;
/// The mean length of prompts or of outputs.
pub const MEAN_TOKENS: RangeInclusive<f64> = 0.0..=MAX_TOKENS as f64;
pub const BACKLOG: RangeInclusive<f64> = 0.0..=1e9;
pub const MEAN_BATCH: RangeInclusive<f64> = 1.0..=MAX_BATCH as f64;
/// Prices, watts, CPUs, GPUs and weights.
pub const AMOUNT: RangeInclusive<f64> = 0.0..=1e9;

/// Refuses a value outside `range`, NaN included. An absent value passes.
pub fn check_range(
    field: &str,
    value: impl Into<Option<f64>>,
    range: RangeInclusive<f64>,
) -> Result<()> {
    match value.into() {
        Some(value) if !range.contains(&value) => {
            let (low, high) = range.into_inner();
            Err(Error::field(field, format!("must be from {low} to {high}, not {value:?}")))
        }
        _ => Ok(()),
    }
}

pub fn check_count(field: &str, count: u32, range: RangeInclusive<u32>) -> Result<()> {
    if range.contains(&count) {
        return Ok(());
    }
    let (low, high) = range.into_inner();
    Err(Error::field(field, format!("must be from {low} to {high}, not {count}")))
}

pub fn check_rows(count: usize) -> Result<()> {
    if count > MAX_UPLOAD_ROWS {
        return Err(Error::invalid(format!(
            "an upload holds at most {MAX_UPLOAD_ROWS} rows; split it"
        )));
    }
    Ok(())
}

pub fn check_stored(what: &str, count: usize, most: usize) -> Result<()> {
    if count > most {
        return Err(Error::invalid(format!(
            "the limit on stored {what} is {most}; is a column of names a run's number or time?"
        )));
    }
    Ok(())
}

/// Refuses a time that is likelier a wrong unit, and that Postgres might not take.
pub fn check_moment(field: &str, moment: Option<DateTime<Utc>>) -> Result<()> {
    match moment {
        Some(moment) if !(1970..=9999).contains(&moment.year()) => {
            Err(Error::field(field, format!("must be from the years 1970 to 9999, not {moment}")))
        }
        _ => Ok(()),
    }
}

pub fn check_name(field: &str, name: &str) -> Result<()> {
    let complaint = if name.is_empty() {
        "must not be empty".to_owned()
    } else if name.len() > MAX_NAME_BYTES {
        format!("must be at most {MAX_NAME_BYTES} bytes long")
    } else if name.trim() != name || name.chars().any(char::is_control) {
        format!("must hold no control characters and no outer spaces, but is {name:?}")
    } else if name == "." || name == ".." {
        "must not be `.` or `..`, which no URL can name".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::field(field, complaint))
}

/// Refuses a list that is empty, longer than `most`, or names something twice.
pub fn check_list<T>(field: &str, items: &[T], most: usize) -> Result<()>
where
    T: Eq + Hash + std::fmt::Display,
{
    if items.is_empty() || items.len() > most {
        let complaint = format!("must list from 1 to {most} entries, not {}", items.len());
        return Err(Error::field(field, complaint));
    }
    let mut seen = HashSet::new();
    match items.iter().find(|item| !seen.insert(*item)) {
        Some(repeated) => Err(Error::field(field, format!("lists `{repeated}` twice"))),
        None => Ok(()),
    }
}
