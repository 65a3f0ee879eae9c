//! Adds time series up into one value for each step. A missing value is never taken for zero.

use super::{Load, Options, RowsAre, TraceReading};
use crate::base::error::{Error, Result};
use crate::base::numbers::{brief, quantile, tidy};
use crate::formats::table::{column_name, is_a_name_for_totals};

pub const MAX_STEPS: usize = 2_000_000;
pub const MAX_SERIES: usize = 1000;
/// The share of a step by which a time may be off, as those of scrapes and polls are.
const JITTER: f64 = 0.1;

#[derive(Debug)]
pub struct Series {
    pub name: String,
    pub points: Vec<Point>,
}

#[derive(Debug, Clone, Copy)]
pub struct Point {
    pub at_s: f64,
    pub value: f64,
    /// In a CSV.
    pub line: Option<u32>,
}

impl Point {
    fn refuse(&self, complaint: String) -> Error {
        let place = self.line.map_or(format!("time {}", self.at_s), |line| format!("line {line}"));
        Error::invalid(complaint).within(place)
    }
}

/// The first few names, for a message.
pub fn listed<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    let more = if names.len() > 8 { ", ..." } else { "" };
    Vec::from_iter(names.take(8).map(|name| format!("`{name:.100}`"))).join(", ") + more
}

/// The series that `wanted` names. Several may be parts of one load, or different loads, so the
/// user has to say. `holder` is what they are in, for the message.
pub fn choose(mut all: Vec<Series>, wanted: Option<&str>, holder: &str) -> Result<Vec<Series>> {
    let names = listed(all.iter().map(|series| series.name.as_str()));
    let Some(wanted) = wanted else {
        if all.len() == 1 {
            return Ok(all);
        }
        return Err(Error::invalid(format!(
            "{holder} has {} series ({names}); keep one, or give `series=*` to add them up, or \
             `series=NAME`",
            all.len()
        )));
    };
    if wanted == "*" {
        check_no_total(all.iter().map(|series| series.name.as_str()))?;
    } else {
        let is_known = |name: &&str| all.iter().any(|series| series.name == *name);
        // A series' own name may have commas.
        let wanted = match is_known(&wanted) {
            true => vec![wanted],
            false => wanted.split(',').map(str::trim).collect(),
        };
        if let Some(name) = wanted.iter().find(|name| !is_known(name)) {
            return Err(Error::field(
                "series",
                format!("names `{name:.100}`; {holder} has {names}"),
            ));
        }
        all.retain(|series| wanted.contains(&series.name.as_str()));
    }
    Ok(all)
}

/// Added to its own parts, a total would double the load.
pub fn check_no_total<'a>(mut names: impl ExactSizeIterator<Item = &'a str>) -> Result<()> {
    let has_several = names.len() > 1;
    match names.find(|name| has_several && is_a_name_for_totals(&column_name(name))) {
        Some(name) => Err(Error::invalid(format!(
            "`{name}` seems to sum up the other series; give `series={name}`, or list the others"
        ))),
        None => Ok(()),
    }
}

pub fn add_up(
    mut all: Vec<Series>,
    rows_are: RowsAre,
    options: Options,
) -> Result<(Load, TraceReading)> {
    for series in &mut all {
        series.points.sort_by(|a, b| a.at_s.total_cmp(&b.at_s));
        if let Some(pair) = series.points.windows(2).find(|pair| pair[0].at_s == pair[1].at_s) {
            return Err(pair[1].refuse("another row has the same time".to_owned()));
        }
    }
    let grid = Grid::of(&all, options.step_s, rows_are)?;
    if options.keeps_gaps {
        grid.check_times_are_kept()?;
    }
    let (mut sums, mut bridged, mut partial) = (vec![None; grid.steps], 0, Vec::new());
    let mut gaps = vec![true; grid.steps];
    for series in &all {
        let known = Vec::from_iter(series.points.iter().map(|at| (grid.step_of(at), at.value)));
        let span = known.last().zip(known.first()).map_or(0, |(last, first)| last.0 - first.0 + 1);
        check_gaps(&series.name, known.len(), span, rows_are, options)?;
        for (step, value) in bridge(&known) {
            *sums[step].get_or_insert(0.0) += value;
        }
        known.iter().for_each(|&(step, _)| gaps[step] = false);
        bridged += span - known.len();
        partial.extend((span < grid.steps).then_some(series.name.as_str()));
    }
    // One pod's series may end some time before the next one's begins.
    let covered = Vec::from_iter((0..).zip(sums).filter_map(|(step, sum)| Some((step, sum?))));
    check_gaps("the trace", covered.len(), grid.steps, rows_are, options)?;
    bridged += grid.steps - covered.len();

    let values = Vec::from_iter(bridge(&covered).map(|(_, value)| value));
    let is_rising = values.len() > 5 && values.is_sorted_by(|a, b| a < b);
    let load = Load { start_s: grid.times[0].0, gaps, ..Load::new(values, rows_are, grid.step_s) };
    let mut reading = TraceReading::of(&load, "csv");
    if !partial.is_empty() {
        let names = listed(partial.into_iter());
        reading
            .notes
            .push(format!("{names}: no load is counted before its start or after its end."));
    }
    if is_rising {
        let note = "The values only rise. If they are a running total, send its rate instead.";
        reading.notes.push(note.to_owned());
    }
    let series = all.into_iter().map(|series| series.name).collect();
    Ok((load, TraceReading { series, bridged, ..reading }))
}

fn check_gaps(
    name: &str,
    known: usize,
    steps: usize,
    rows_are: RowsAre,
    options: Options,
) -> Result<()> {
    let complaint = if known < steps && rows_are == RowsAre::Counts {
        "a missing count may be 0 or unknown, so give one for each step"
    } else if 2 * known < steps && !options.keeps_gaps {
        "that is too many to bridge, so send a part, a longer step, or the series' sum"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("`{name}` lacks {} of {steps} steps; {complaint}", steps - known)))
}

/// Each step from the first to the last of `known`, on straight lines.
fn bridge(known: &[(usize, f64)]) -> impl Iterator<Item = (usize, f64)> {
    let between = known.windows(2).flat_map(|pair| {
        let ((from, low), (to, high)) = (pair[0], pair[1]);
        let slope = (high - low) / (to - from) as f64;
        (from..to).map(move |step| (step, low + slope * (step - from) as f64))
    });
    between.chain(known.last().copied())
}

/// The times that any series has, each with its number of steps from the first.
struct Grid {
    step_s: f64,
    times: Vec<(f64, usize)>,
    steps: usize,
}

impl Grid {
    fn of(all: &[Series], given_step_s: Option<f64>, rows_are: RowsAre) -> Result<Self> {
        let mut points = Vec::from_iter(all.iter().flat_map(|series| &series.points));
        points.sort_by(|a, b| a.at_s.total_cmp(&b.at_s));
        points.dedup_by_key(|point| point.at_s);
        let first = points.first().ok_or_else(|| Error::invalid("the trace has no values"))?;
        let mut gaps_s = Vec::from_iter(points.windows(2).map(|pair| pair[1].at_s - pair[0].at_s));
        let step_s = given_step_s.or(quantile(&mut gaps_s, 0.5).map(tidy)).unwrap_or(1.0);
        let (mut times, mut step) = (vec![(first.at_s, 0)], 0.0);
        for pair in points.windows(2) {
            let gap_s = pair[1].at_s - pair[0].at_s;
            let may_skip = rows_are == RowsAre::Rates && given_step_s.is_none();
            let steps = if may_skip { (gap_s / step_s).round().max(1.0) } else { 1.0 };
            if (gap_s / steps - step_s).abs() > JITTER * step_s {
                return Err(pair[1].refuse(format!(
                    "it comes {} s after the row before, but the step is {step_s} s; give one row \
                     for each step, with 0 for no load, or send rates, which may have gaps",
                    brief(gap_s)
                )));
            }
            step += steps;
            if step >= MAX_STEPS as f64 {
                return Err(pair[1].refuse(format!("a trace has at most {MAX_STEPS} steps")));
            }
            times.push((pair[1].at_s, step as usize));
        }
        // Gaps that are each a little off would add up, and move the later rows.
        let lasts_s = times[times.len() - 1].0 - first.at_s;
        let drifts = (lasts_s - step * step_s).abs() > step_s / 2.0;
        let step_s = if drifts && given_step_s.is_none() { lasts_s / step } else { step_s };
        Ok(Self { step_s, times, steps: step as usize + 1 })
    }

    /// A history is read by the clock, so each row must stay near its own time.
    fn check_times_are_kept(&self) -> Result<()> {
        let off_s = |&(at_s, step): &(f64, usize)| {
            (at_s - self.times[0].0 - step as f64 * self.step_s).abs()
        };
        let worst_s = self.times.iter().map(off_s).fold(0.0, f64::max);
        if worst_s <= self.step_s.max(60.0) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the rows are not evenly spaced: at a step of {} s, one would be moved by {} s; send \
             the trace in parts",
            brief(self.step_s),
            brief(worst_s)
        )))
    }

    fn step_of(&self, point: &Point) -> usize {
        self.times[self.times.partition_point(|time| time.0 < point.at_s)].1
    }
}
