//! A load over time, from CSV or from a Prometheus range query, with an account of how it was read.

mod cells;
mod csv;
mod range;
mod requests;
mod series;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::json;
use crate::base::bounds::{RATE_RPS, check_range};
use crate::base::error::{Error, Result};
use crate::base::numbers::brief;
use crate::engine::Tokens;
use crate::replay::Trace;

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
    /// Whether to read each request's tokens, where the file has them.
    pub wants_lengths: bool,
    /// Whether any share of the rates may be missing.
    pub keeps_gaps: bool,
}

/// How a trace was read, and what it came to.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct TraceReading {
    /// `json`, `csv`, `locust`, `mooncake` or `prometheus`.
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
    /// Whether each request had its own prompt and output tokens.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_lengths: bool,
    pub notes: Vec<String>,
}

/// What a file holds, with one value for each step.
#[derive(Debug)]
pub struct Load {
    /// Since 1970, if the file has dates.
    pub start_s: f64,
    pub step_s: f64,
    values: Vec<f64>,
    rows_are: RowsAre,
    /// Which values were missing, and have been bridged. It may be empty.
    gaps: Vec<bool>,
    lengths: Vec<Tokens>,
}

impl Load {
    fn new(values: Vec<f64>, rows_are: RowsAre, step_s: f64) -> Self {
        Self { start_s: 0.0, step_s, values, rows_are, gaps: Vec::new(), lengths: Vec::new() }
    }

    fn rate_rps(&self, value: f64) -> f64 {
        if self.rows_are == RowsAre::Rates { value } else { value / self.step_s }
    }

    /// None in a gap.
    pub fn rates_rps(&self) -> Result<Vec<Option<f64>>> {
        check_range("step_s", self.step_s, 0.001..=86_400.0)?;
        let rate = |(step, &value): (usize, &f64)| {
            let checked = check_range("rate_rps", self.rate_rps(value), RATE_RPS);
            checked.map_err(|error| error.within(format!("step {}", step + 1)))?;
            Ok((self.gaps.get(step) != Some(&true)).then(|| self.rate_rps(value)))
        };
        self.values.iter().enumerate().map(rate).collect()
    }

    /// With the reading's totals as they come out once rates are drawn from.
    pub fn into_trace(self, reading: TraceReading, seed: u64) -> Result<(Trace, TraceReading)> {
        let trace = match self.rows_are {
            RowsAre::Rates => Trace::from_rates(&self.values, self.step_s, seed)?,
            _ => Trace::from_counts(&self.values, self.step_s)?,
        };
        let (seconds, requests, peak_rps) =
            (trace.counts.len(), trace.requests(), trace.peak_rps());
        let mean_rps = brief(requests as f64 / seconds as f64);
        let trace = Trace { start_s: self.start_s.floor(), lengths: self.lengths, ..trace };
        Ok((trace, TraceReading { seconds, requests, mean_rps, peak_rps, ..reading }))
    }
}

impl TraceReading {
    fn of(load: &Load, format: &'static str) -> Self {
        let rates_rps = || load.values.iter().map(|&value| load.rate_rps(value));
        let seconds = load.values.len() as f64 * load.step_s;
        let requests = rates_rps().sum::<f64>() * load.step_s;
        Self {
            format,
            time_column: None,
            series: Vec::new(),
            rows_are: load.rows_are,
            step_s: (load.rows_are != RowsAre::Requests).then_some(load.step_s),
            bridged: 0,
            seconds: seconds.ceil() as usize,
            requests: requests.round() as u64,
            mean_rps: brief(requests / seconds),
            peak_rps: rates_rps().fold(0.0, f64::max).round() as u32,
            has_lengths: !load.lengths.is_empty(),
            notes: Vec::new(),
        }
    }
}

/// Tells a file from a request's own JSON.
pub fn is_a_file(text: &str) -> bool {
    !json::starts_as_json(text) || range::is_range_reply(text) || requests::is_mooncakes(text)
}

pub fn read_load(text: &str, options: Options) -> Result<(Load, TraceReading)> {
    match json::starts_as_json(text) {
        true if requests::is_mooncakes(text) => requests::read_mooncake(text),
        true => range::read(text, options),
        false => csv::read(text, options),
    }
}

/// One load for each name, from a file with a column or a series for each. All cover the same time.
pub fn read_each(
    text: &str,
    names: &[&str],
    options: Options,
) -> Result<Vec<(Load, TraceReading)>> {
    let of_series = |&name| range::read(text, Options { series: Some(name), ..options });
    let all = match json::starts_as_json(text) {
        true => names.iter().map(of_series).collect::<Result<_>>()?,
        false => csv::read_each(text, names, options)?,
    };
    let span = |(load, reading): &(Load, TraceReading)| (load.start_s, reading.seconds);
    match all.iter().position(|own| span(own) != span(&all[0])) {
        Some(other) => Err(Error::invalid(format!(
            "`{}` and `{}` do not begin and end together; fill in or remove the rows in which one has no value",
            names[0], names[other]
        ))),
        None => Ok(all),
    }
}

pub fn read(text: &str, options: Options) -> Result<(Trace, TraceReading)> {
    let (load, reading) = read_load(text, options)?;
    load.into_trace(reading, options.seed)
}

/// One value for each step, as a request's JSON gives them in one of two fields.
pub fn load_of_lists(
    requests: Option<&[f64]>,
    rates_rps: Option<&[f64]>,
    options: Options,
) -> Result<(Load, TraceReading)> {
    if options.rows_are.is_some() || options.series.is_some() {
        return Err(Error::invalid("`rows_are` and `series` apply only to a file"));
    }
    match (requests, rates_rps) {
        (Some(counts), None) => Ok(load_of_list("requests", counts, RowsAre::Counts, options)),
        (None, Some(rates)) => Ok(load_of_list("rates_rps", rates, RowsAre::Rates, options)),
        _ => Err(Error::field("requests", "or else `rates_rps` is required")),
    }
}

pub fn load_of_list(
    name: &str,
    values: &[f64],
    rows_are: RowsAre,
    options: Options,
) -> (Load, TraceReading) {
    let load = Load::new(values.to_vec(), rows_are, options.step_s.unwrap_or(1.0));
    let reading = TraceReading { series: vec![name.to_owned()], ..TraceReading::of(&load, "json") };
    (load, reading)
}
