//! A trace as CSV: a column of rates or counts, several of them, or the time of each request.

use std::collections::{BTreeMap, HashSet};

use super::cells::{self, seconds};
use super::requests::{MAX_REQUESTS, Request, are_sampled, counted, lengths};
use super::series::{MAX_SERIES, MAX_STEPS, Point, Series, add_up, check_no_total, choose, listed};
use super::{Load, Options, RowsAre, TraceReading};
use crate::base::error::{Error, Result};
use crate::formats::Table;
use crate::formats::table::column_name;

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
const LOAD_WORDS: &[&str] =
    &["requests", "rate", "rps", "qps", "rpm", "throughput", "load", "value"];
/// A rate whose name has one of these is not for each second.
const SLOWER_WORDS: &[&str] = &["rpm", "minute", "min", "hour"];
const PROMPTS: &[&str] = &[
    "prompt_tokens",
    "contexttokens",
    "context_tokens",
    "input_tokens",
    "input_length",
    "request_tokens",
];
const OUTPUTS: &[&str] = &[
    "output_tokens",
    "generatedtokens",
    "generated_tokens",
    "completion_tokens",
    "output_length",
    "response_tokens",
];
/// Columns that are tried as the names of series.
const MOST_LABEL_COLUMNS: usize = 8;

struct File<'a> {
    table: Table<'a>,
    time: Option<usize>,
    is_locust: bool,
    options: Options<'a>,
}

pub fn read(text: &str, mut options: Options) -> Result<(Load, TraceReading)> {
    // An error names the first four.
    let usual = ["timestamp", "t_s", "rate_rps", "requests"];
    let table = Table::find(text, &[&[&usual, COUNTS, RATES, TIMES].concat()])?;
    let is_locust = ["user_count", "requests_s"].iter().all(|name| table.column(&[name]).is_some());
    // k6 writes a row for each metric of a request.
    let is_k6 = ["metric_name", "metric_value"].iter().all(|name| table.column(&[name]).is_some());
    if is_k6 && options.rows_are.is_none_or(|rows_are| rows_are == RowsAre::Requests) {
        options.rows_are = Some(RowsAre::Requests);
        options.series.get_or_insert("http_reqs");
    }
    let file = File { time: table.column(TIMES), table, is_locust, options };
    let (load, mut reading) = file.read()?;
    reading.format = if is_locust { "locust" } else { "csv" };
    reading.time_column = file.time.map(|column| file.name(column).to_owned());
    reading.notes.extend(file.table.note_on_totals());
    let unused = file.table.columns_where_used(false);
    if !unused.is_empty() && !is_locust && !is_k6 {
        let names = listed(unused.iter().map(String::as_str));
        reading.notes.push(format!("No load was read from {names}."));
    }
    Ok((load, reading))
}

/// Each of the named columns, as a load of its own.
pub fn read_each(
    text: &str,
    names: &[&str],
    options: Options,
) -> Result<Vec<(Load, TraceReading)>> {
    let plain = Vec::from_iter(names.iter().map(|name| column_name(name)));
    let known = Vec::from_iter(plain.iter().map(String::as_str).chain(TIMES.iter().copied()));
    let table = Table::find(text, &[&known])?;
    if !matches!(options.rows_are, Some(RowsAre::Rates | RowsAre::Counts)) {
        return Err(Error::field(
            "rows_are",
            "must say whether the columns hold `rates` or `counts`",
        ));
    }
    let file = File { time: table.column(TIMES), table, is_locust: false, options };
    let read = |(at, name): (usize, &&str)| {
        let column =
            file.table.column(&[&plain[at]]).filter(|column| file.others().contains(column));
        let column = column.filter(|_| !plain[..at].contains(&plain[at])).ok_or_else(|| {
            Error::invalid(format!(
                "the file has no column of its own for `{name}`; it has {}",
                file.names(&file.others())
            ))
        })?;
        let (load, mut reading) =
            file.of_columns(&[column]).map_err(|error| error.within(format!("column `{name}`")))?;
        reading.time_column = file.time.map(|column| file.name(column).to_owned());
        reading.notes.extend(file.table.note_on_totals());
        Ok((load, reading))
    };
    names.iter().enumerate().map(read).collect()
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

    fn read(&self) -> Result<(Load, TraceReading)> {
        let (others, Options { rows_are, series, .. }) = (self.others(), self.options);
        let is_load = |column: &usize| kind_of(self.name(*column)).is_some();
        let loads: Vec<usize> = others.iter().copied().filter(is_load).collect();
        let find =
            |name: &str| self.table.column(&[&column_name(name)]).filter(|at| others.contains(at));
        let list = |names: &str| names.split(',').map(find).collect::<Option<Vec<_>>>();
        // A series' own name may have commas.
        let named = series.and_then(|names| find(names).map(|one| vec![one]).or(list(names)));
        match (rows_are, named, find("value")) {
            (Some(RowsAre::Requests), ..) => self.of_requests(&[]),
            (_, Some(named), _) => self.of_columns(&named),
            _ if !loads.is_empty() => self.of_known_loads(&loads, &others),
            (Some(_), _, Some(value)) => self.of_known_loads(&[value], &others),
            (None, ..) if series.is_none() => self.of_requests(&others),
            _ if series == Some("*") || (series.is_none() && others.len() == 1) => {
                check_no_total(others.iter().map(|&column| self.name(column)))?;
                self.of_columns(&others)
            }
            (Some(_), ..) if series.is_some() => {
                let complaint = format!("must be `*`, or some of {}", self.names(&others));
                Err(Error::field("series", complaint))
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
    fn of_known_loads(&self, loads: &[usize], others: &[usize]) -> Result<(Load, TraceReading)> {
        let rest = Vec::from_iter(others.iter().copied().filter(|at| !loads.contains(at)));
        if self.time.is_none() && self.options.step_s.is_none() && !rest.is_empty() {
            return Err(Error::invalid(format!(
                "the time may be in {}; give `step_s`, or a column `t_s` of seconds or `timestamp`",
                self.names(&rest)
            )));
        }
        let first = self.table.column(COUNTS).unwrap_or(loads[0]);
        let (load, reading) = self.of_one_column(first, &rest)?;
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
        Ok((load, reading))
    }

    /// One of `labels` may say which series each row belongs to. Where times repeat, one must.
    fn of_one_column(&self, load: usize, labels: &[usize]) -> Result<(Load, TraceReading)> {
        let (rows_are, mut all) = (self.kind(&[load])?, self.series_in(&[load])?);
        let (mut holder, must_split) = ("the file".to_owned(), has_repeats(&all[0].points));
        let labels = labels.iter().filter(|_| self.time.is_some() && !self.is_locust);
        for &label in labels.take(MOST_LABEL_COLUMNS) {
            if let Some(split) = self.split(&all[0].points, label)
                && (must_split || run_side_by_side(&split))
            {
                (all, holder) = (split, format!("the column `{}`", self.name(label)));
                break;
            }
        }
        add_up(choose(all, self.options.series, &holder)?, rows_are, self.options)
    }

    fn of_columns(&self, columns: &[usize]) -> Result<(Load, TraceReading)> {
        add_up(self.series_in(columns)?, self.kind(columns)?, self.options)
    }

    fn kind(&self, columns: &[usize]) -> Result<RowsAre> {
        let by_name = columns.first().and_then(|&first| kind_of(self.name(first)));
        let agreed =
            by_name.filter(|_| columns.iter().all(|&at| kind_of(self.name(at)) == by_name));
        let kind = self.options.rows_are.or(agreed).ok_or_else(|| self.unknown(columns))?;
        let is_slower = |name: &&str| name.split('_').any(|word| SLOWER_WORDS.contains(&word));
        match columns.iter().map(|&column| self.name(column)).find(is_slower) {
            Some(name) if kind == RowsAre::Rates => Err(Error::invalid(format!(
                "`{name}` does not seem to be requests a second; convert and rename it, or give \
                 `rows_are=counts` if each row has the requests of its own step"
            ))),
            _ => Ok(kind),
        }
    }

    fn series_in(&self, columns: &[usize]) -> Result<Vec<Series>> {
        let empty = |&column| Series { name: self.name(column).to_owned(), points: Vec::new() };
        let mut all: Vec<Series> = columns.iter().map(empty).collect();
        let (step_s, mut number) = (self.options.step_s.unwrap_or(1.0), 0.0);
        // With no time, or in a count, a blank cannot be told from a mistake.
        let kind = self.kind(columns)?;
        let may_lack = self.time.is_some() && kind == RowsAre::Rates;
        self.table.rows(MAX_STEPS / columns.len().max(1), |row| {
            // Locust may list each endpoint as well as their sum.
            if self.is_locust && row.named("name").is_some_and(|name| name != "Aggregated") {
                return Ok(());
            }
            let at_s = self.time.map_or(Ok(number * step_s), |_| seconds(row, self.time))?;
            number += 1.0;
            for (series, &column) in all.iter_mut().zip(columns) {
                let is_gap =
                    row.cell(Some(column)).is_none_or(|cell| ["NaN", "undefined"].contains(&cell));
                if is_gap && may_lack {
                    continue;
                }
                let value = cells::load(row, column, kind)?;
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
    fn of_requests(&self, doubtful: &[usize]) -> Result<(Load, TraceReading)> {
        if self.time.is_none() {
            return Err(Error::invalid("each request needs its time, in a column `timestamp`"));
        }
        let wanted = self.options.series.filter(|names| *names != "*");
        let wanted = Vec::from_iter(wanted.into_iter().flat_map(|names| names.split(',')));
        let (others, mut requests) = (self.others(), Vec::new());
        let columns = self.table.column(PROMPTS).zip(self.table.column(OUTPUTS));
        let columns = columns.filter(|_| self.options.wants_lengths);
        let is_a_length =
            |at: &usize| columns.is_some_and(|(prompt, output)| [prompt, output].contains(at));
        let doubtful = Vec::from_iter(doubtful.iter().copied().filter(|at| !is_a_length(at)));
        let mut unseen: HashSet<&str> = wanted.iter().map(|name| name.trim()).collect();
        self.table.rows(MAX_REQUESTS, |row| {
            let has = |name: &str| others.iter().any(|&at| row.cell(Some(at)) == Some(name));
            let found = wanted.iter().map(|name| name.trim()).find(|name| has(name));
            if let Some(name) = found {
                unseen.remove(name);
            }
            if wanted.is_empty() || found.is_some() {
                let own =
                    |(prompt, output)| lengths(row.count(Some(prompt))?, row.count(Some(output))?);
                let lengths = columns.map(own).transpose()?;
                requests.push(Request { at_s: seconds(row, self.time)?, lengths });
            }
            Ok(())
        })?;
        if let Some(name) = unseen.into_iter().min() {
            return Err(Error::field("series", format!("names `{name:.100}`, which no row has")));
        }
        requests.sort_by(|a, b| a.at_s.total_cmp(&b.at_s));
        let times_s = Vec::from_iter(requests.iter().map(|request| request.at_s));
        check_not_day_numbers(times_s.iter().copied())?;
        let sounds_like_a_load =
            |&column: &usize| self.name(column).split('_').any(|word| LOAD_WORDS.contains(&word));
        let is_doubtful =
            (doubtful.len() == 1 && columns.is_none()) || doubtful.iter().any(sounds_like_a_load);
        if is_doubtful || (!doubtful.is_empty() && are_sampled(&times_s)) {
            return Err(self.unknown(&doubtful));
        }
        let (load, reading) = counted(&requests, "csv")?;
        let series = wanted.into_iter().map(str::to_owned).collect();
        Ok((load, TraceReading { series, ..reading }))
    }
}

/// Whether these are series that were sampled at different moments, and not the phases of one.
fn run_side_by_side(all: &[Series]) -> bool {
    let span = |series: &Series| {
        let times = series.points.iter().map(|point| point.at_s);
        (times.clone().fold(f64::MAX, f64::min), times.fold(f64::MIN, f64::max))
    };
    let is_a_series = |series: &&Series| {
        let mut times_s = Vec::from_iter(series.points.iter().map(|point| point.at_s));
        times_s.sort_unstable_by(f64::total_cmp);
        series.name.contains(char::is_alphabetic) && times_s.len() > 2 && are_sampled(&times_s)
    };
    let mut spans = Vec::from_iter(all.iter().filter(is_a_series).map(span));
    spans.sort_by(|a, b| a.0.total_cmp(&b.0));
    spans.len() == all.len() && spans.windows(2).any(|pair| pair[1].0 < pair[0].1)
}

fn has_repeats(points: &[Point]) -> bool {
    let mut seen = HashSet::new();
    !points.iter().all(|point| seen.insert(point.at_s.to_bits()))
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
