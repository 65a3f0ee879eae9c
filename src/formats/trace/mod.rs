//! A load over time, from CSV or from a Prometheus range query, with an account of how it was read.

mod cells;
mod csv;
mod range;
mod requests;
mod series;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::json;
use crate::base::error::Result;
use crate::base::numbers::brief;
use crate::replay::Trace;

pub use range::is_range_reply;

/// `rates`: requests a second. `counts`: the requests in each step. `requests`: each row is one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RowsAre {
    Rates,
    Counts,
    Requests,
}

/// What the file itself may not say.
#[derive(Debug, Clone, Copy, Default)]
pub struct Options<'a> {
    pub step_s: Option<f64>,
    pub rows_are: Option<RowsAre>,
    /// The columns or series to add up, separated by commas, or `*` for all.
    pub series: Option<&'a str>,
    pub seed: u64,
}

/// How a trace was read, and what it came to.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct TraceReading {
    /// `json`, `csv`, `locust` or `prometheus`.
    pub format: &'static str,
    pub time_column: Option<String>,
    /// The columns or series that were added up.
    pub series: Vec<String>,
    pub rows_are: RowsAre,
    /// Null if each row is one request.
    pub step_s: Option<f64>,
    /// Values that were missing, and were put on the straight line between their neighbours.
    pub bridged: usize,
    pub seconds: usize,
    /// With the warm-up, which the scores leave out.
    pub requests: u64,
    pub mean_rps: f64,
    /// In the busiest second.
    pub peak_rps: u32,
    pub notes: Vec<String>,
}

impl TraceReading {
    fn of(trace: &Trace, format: &'static str, rows_are: RowsAre) -> Self {
        let (seconds, requests) = (trace.counts.len(), trace.requests());
        Self {
            format,
            time_column: None,
            series: Vec::new(),
            rows_are,
            step_s: None,
            bridged: 0,
            seconds,
            requests,
            mean_rps: brief(requests as f64 / seconds as f64),
            peak_rps: trace.peak_rps(),
            notes: Vec::new(),
        }
    }
}

pub fn read(text: &str, options: Options) -> Result<(Trace, TraceReading)> {
    if json::starts_as_json(text) { range::read(text, options) } else { csv::read(text, options) }
}

/// One value for each step, as a request's JSON gives them.
pub fn of_list(
    name: &str,
    values: &[f64],
    rows_are: RowsAre,
    options: Options,
) -> Result<(Trace, TraceReading)> {
    let step_s = options.step_s.unwrap_or(1.0);
    let trace = match rows_are {
        RowsAre::Rates => Trace::from_rates(values, step_s, options.seed)?,
        _ => Trace::from_counts(values, step_s)?,
    };
    let reading = TraceReading::of(&trace, "json", rows_are);
    Ok((trace, TraceReading { series: vec![name.to_owned()], step_s: Some(step_s), ..reading }))
}
