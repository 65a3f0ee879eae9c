//! A trace as CSV: a column of rates or counts, several of them, or the time of each request.

use std::collections::{BTreeMap, HashSet};

use super::series::{JITTER, MAX_SERIES, MAX_STEPS, Point, Series, add_up, choose, listed};
use super::{Options, RowsAre, TraceReading};
use crate::error::{Error, Result};
use crate::formats::table::column_name;
use crate::formats::{Row, Table};
use crate::numbers::quantile;
use crate::replay::Trace;

const COUNTS: &[&str] = &["requests", "count", "counts", "request_count"];
const RATES: &[&str] =
    &["rate_rps", "rates_rps", "rate", "rps", "qps", "requests_s", "req_s", "requests_per_second"];
const TIMES: &[&str] = &[
    "t_s",
    "timestamp",
    "timestamp_s",
    "time",
    "time_s",
    "t",
    "second",
    "seconds",
    "datetime",
    "date",
];
/// A column with one of these in its name may well be a load.
const LOAD_WORDS: &[&str] = &["requests", "rate", "rps", "qps", "rpm", "throughput", "load"];
const MAX_TIMESTAMPS: usize = 20_000_000;
/// Columns that are tried as the names of series.
const MOST_LABEL_COLUMNS: usize = 8;

struct File<'a> {
    table: Table<'a>,
    time: Option<usize>,
    is_locust: bool,
    options: Options<'a>,
}

pub fn read(text: &str, options: Options) -> Result<(Trace, TraceReading)> {
    let table = Table::find(text, &[&[COUNTS, RATES, TIMES].concat()])?;
    let is_locust = ["user_count", "requests_s"].iter().all(|name| table.column(&[name]).is_some());
    let file = File { time: table.column(TIMES), table, is_locust, options };
    let (trace, mut reading) = file.read()?;
    reading.format = if is_locust { "locust" } else { "csv" };
    reading.time_column = file.time.map(|column| file.name(column).to_owned());
    reading.notes.extend(file.table.note_on_totals());
    Ok((trace, reading))
}

fn kind_of(name: &str) -> Option<RowsAre> {
    let counts = COUNTS.contains(&name).then_some(RowsAre::Counts);
    counts.or(RATES.contains(&name).then_some(RowsAre::Rates))
}

impl File<'_> {
    fn name(&self, column: usize) -> &str {
        &self.table.columns[column]
    }

    fn names(&self, columns: &[usize]) -> String {
        listed(columns.iter().map(|&column| self.name(column)))
    }

    /// The named columns that hold no time.
    fn others(&self) -> Vec<usize> {
        let is_other = |name: &str| !name.is_empty() && !TIMES.contains(&name);
        (0..self.table.columns.len()).filter(|&column| is_other(self.name(column))).collect()
    }

    fn read(&self) -> Result<(Trace, TraceReading)> {
        let (others, Options { rows_are, series, .. }) = (self.others(), self.options);
        let is_load = |column: &usize| kind_of(self.name(*column)).is_some();
        let loads: Vec<usize> = others.iter().copied().filter(is_load).collect();
        let find = |name| self.table.column(&[&column_name(name)]).filter(|at| others.contains(at));
        let named = series.and_then(|names| names.split(',').map(find).collect::<Option<Vec<_>>>());
        match (rows_are, named) {
            (Some(RowsAre::Requests), _) => self.of_requests(&[]),
            (_, Some(named)) => self.of_columns(&named),
            _ if !loads.is_empty() => self.of_known_loads(&loads, &others),
            (None, _) if series.is_none() => self.of_requests(&others),
            _ if series == Some("*") || (series.is_none() && others.len() == 1) => {
                self.of_columns(&others)
            }
            _ => Err(self.unknown(&others)),
        }
    }

    fn unknown(&self, columns: &[usize]) -> Error {
        Error::invalid(format!(
            "the load may be in {}; name its column `rate_rps` or `requests`, or give \
             `rows_are=rates` or `rows_are=counts` with `series=NAME`, or `series=*` to add all \
             up; if each row is one request, give `rows_are=requests`",
            self.names(columns)
        ))
    }

    /// A count beside its own rate is one load. Columns that disagree are two readings.
    fn of_known_loads(&self, loads: &[usize], others: &[usize]) -> Result<(Trace, TraceReading)> {
        let rest = Vec::from_iter(others.iter().copied().filter(|at| !loads.contains(at)));
        if self.time.is_none() && self.options.step_s.is_none() && !rest.is_empty() {
            return Err(Error::invalid(format!(
                "the time may be in {}; name its column `t_s` or `timestamp`, or give `step_s`",
                self.names(&rest)
            )));
        }
        let first = self.table.column(COUNTS).unwrap_or(loads[0]);
        let (trace, reading) = self.of_one_column(first, &rest)?;
        for &other in loads.iter().filter(|&&other| other != first) {
            let (ours, theirs) = (reading.requests, self.of_one_column(other, &rest)?.1.requests);
            // Rates are drawn from, so a few standard deviations of a count are allowed too.
            if ours.abs_diff(theirs) as f64 > 0.05 * ours as f64 + 4.0 * (ours as f64).sqrt() {
                return Err(Error::invalid(format!(
                    "`{}` comes to {ours} requests and `{}` to {theirs}; remove one, or give \
                     `series=NAME`",
                    self.name(first),
                    self.name(other)
                )));
            }
        }
        Ok((trace, reading))
    }

    /// Where times repeat, one of `labels` has to say which series each row belongs to.
    fn of_one_column(&self, load: usize, labels: &[usize]) -> Result<(Trace, TraceReading)> {
        let (rows_are, mut all) = (self.kind(&[load])?, self.series_in(&[load])?);
        let mut holder = "the file".to_owned();
        if has_repeats(&all[0].points) {
            for &label in labels.iter().take(MOST_LABEL_COLUMNS) {
                if let Some(split) = self.split(&all[0].points, label) {
                    (all, holder) = (split, format!("the column `{}`", self.name(label)));
                    break;
                }
            }
        }
        add_up(choose(all, self.options.series, &holder)?, rows_are, self.options)
    }

    fn of_columns(&self, columns: &[usize]) -> Result<(Trace, TraceReading)> {
        add_up(self.series_in(columns)?, self.kind(columns)?, self.options)
    }

    fn kind(&self, columns: &[usize]) -> Result<RowsAre> {
        let by_name = columns.first().and_then(|&first| kind_of(self.name(first)));
        let agreed =
            by_name.filter(|_| columns.iter().all(|&at| kind_of(self.name(at)) == by_name));
        self.options.rows_are.or(agreed).ok_or_else(|| self.unknown(columns))
    }

    fn series_in(&self, columns: &[usize]) -> Result<Vec<Series>> {
        let empty = |&column| Series { name: self.name(column).to_owned(), points: Vec::new() };
        let mut all: Vec<Series> = columns.iter().map(empty).collect();
        let (step_s, mut number) = (self.options.step_s.unwrap_or(1.0), 0.0);
        // With no time, or in a count, a blank cannot be told from a mistake.
        let may_lack = self.time.is_some() && self.kind(columns)? == RowsAre::Rates;
        self.table.rows(MAX_STEPS / columns.len().max(1), |row| {
            // Locust may list each endpoint as well as their sum.
            if self.is_locust && row.named("name").is_some_and(|name| name != "Aggregated") {
                return Ok(());
            }
            let at_s = self.time.map_or(Ok(number * step_s), |_| seconds(row, self.time))?;
            number += 1.0;
            for (series, &column) in all.iter_mut().zip(columns) {
                let is_gap = row.cell(Some(column)).is_none_or(|cell| cell == "NaN");
                if is_gap && may_lack {
                    continue;
                }
                row.required(Some(column))?;
                let value = row.quantity(Some(column), "req/s")?.unwrap_or_default();
                series.points.push(Point { at_s, value, line: Some(row.line() as u32) });
            }
            Ok(())
        })?;
        for series in &mut all {
            if self.is_locust {
                // Its times are rounded down to seconds, so now and then one comes twice.
                series.points.dedup_by_key(|point| point.at_s);
            }
            check_not_day_numbers(series.points.iter().map(|point| point.at_s))?;
        }
        Ok(all)
    }

    /// A series for each value of the column, if that leaves no time twice in any.
    fn split(&self, points: &[Point], label: usize) -> Option<Vec<Series>> {
        let (mut rest, mut by_name) = (points.iter().peekable(), BTreeMap::<_, Vec<_>>::new());
        let sorted = self.table.rows(MAX_STEPS, |row| {
            if let Some(point) = rest.next_if(|point| point.line == Some(row.line() as u32)) {
                let name = row.cell(Some(label)).unwrap_or_default().to_owned();
                by_name.entry(name).or_default().push(*point);
            }
            if by_name.len() > MAX_SERIES { Err(Error::invalid("it is no label")) } else { Ok(()) }
        });
        let is_label = sorted.is_ok() && !by_name.values().any(|points| has_repeats(points));
        let all = by_name.into_iter().map(|(name, points)| Series { name, points });
        is_label.then(|| all.collect())
    }

    /// `doubtful` are the columns that could be a load instead.
    fn of_requests(&self, doubtful: &[usize]) -> Result<(Trace, TraceReading)> {
        if self.time.is_none() {
            return Err(Error::invalid("each request needs its time, in a column `timestamp`"));
        }
        let mut times_s = self.table.rows(MAX_TIMESTAMPS, |row| seconds(row, self.time))?;
        times_s.sort_unstable_by(f64::total_cmp);
        check_not_day_numbers(times_s.iter().copied())?;
        let sounds_like_a_load =
            |&column: &usize| self.name(column).split('_').any(|word| LOAD_WORDS.contains(&word));
        let is_doubtful = doubtful.len() == 1 || doubtful.iter().any(sounds_like_a_load);
        if is_doubtful || (!doubtful.is_empty() && are_sampled(&times_s)) {
            return Err(self.unknown(doubtful));
        }
        let trace = Trace::from_times(&times_s)?;
        let reading = TraceReading::of(&trace, "csv", RowsAre::Requests);
        Ok((trace, reading))
    }
}

fn has_repeats(points: &[Point]) -> bool {
    let mut seen = HashSet::new();
    !points.iter().all(|point| seen.insert(point.at_s.to_bits()))
}

/// Whether sorted times are mostly evenly spaced, as a sampler's are and requests' are not. A busy
/// log with times in whole seconds is even too, but has a different number of rows at each.
fn are_sampled(times_s: &[f64]) -> bool {
    let same_time = || times_s.chunk_by(|a, b| a == b);
    let gaps_s = same_time().zip(same_time().skip(1)).map(|(before, after)| after[0] - before[0]);
    let usual = |mut values: Vec<f64>, tolerance: f64| {
        let middle = quantile(&mut values, 0.5)?;
        let near = values.iter().filter(|value| (*value - middle).abs() <= tolerance * middle);
        (3 * near.count() > 2 * values.len()).then_some(middle)
    };
    let has_equal_counts = || usual(same_time().map(|rows| rows.len() as f64).collect(), 0.0);
    let step_s = usual(gaps_s.collect(), JITTER);
    step_s.is_some_and(|step_s| step_s > 1.0 + JITTER || has_equal_counts().is_some())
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
