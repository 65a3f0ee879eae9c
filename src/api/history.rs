//! /v1/pipelines/{name}/history

use std::ops::Range;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::extract::{File, Params};
use super::problem::Answer;
use super::respond::{Page, Paging, Tagged};
use crate::base::bounds::{CLOCK_SKEW_S, check_count, check_moment, check_range};
use crate::base::error::{Error, Result};
use crate::base::numbers::brief;
use crate::controller::{Sample, moment, seconds};
use crate::formats::json;
use crate::formats::trace::{self, Load, RowsAre, TraceReading};
use crate::service::{Added, Lane, USUAL_BACKFILL_DAYS};
use crate::store::KEPT_S;

const KEPT_DAYS: f64 = (KEPT_S / 86_400) as f64;
/// No earlier time is a date: the year 2001.
const FIRST_DATE_S: f64 = 1e9;

#[derive(Debug, Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Origin {
    Prometheus,
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Upload {
    /// Reads the load by the pipeline's `queries`, instead of from the body.
    #[param(inline)]
    from: Option<Origin>,
    /// How far back to read Prometheus.
    #[param(default = 14, maximum = 35)]
    days: Option<f64>,
    /// When a trace that has no dates begins.
    start: Option<DateTime<Utc>>,
    /// The length of a step, if the trace has no times.
    step_s: Option<f64>,
    /// What a file's rows hold, if its header does not say.
    #[param(inline)]
    rows_are: Option<RowsAre>,
    /// The columns or series of a file to add up, separated by commas, or `*` for all.
    series: Option<String>,
}

/// A load as `requests` or as `rates_rps`, with one value for each step.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"start": "2027-03-01T09:00:00Z", "step_s": 60, "rates_rps": [400, 450]}))]
pub struct PastLoad {
    start: Option<DateTime<Utc>>,
    step_s: Option<f64>,
    requests: Option<Vec<f64>>,
    rates_rps: Option<Vec<f64>>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Uploaded {
    #[serde(flatten)]
    added: Added,
    /// How the body was read. Its missing values stay gaps.
    trace: Option<TraceReading>,
}

impl Upload {
    fn read(&self, text: &str) -> Result<(Load, TraceReading)> {
        let series = self.series.as_deref();
        let options = trace::Options {
            step_s: self.step_s,
            rows_are: self.rows_are,
            series,
            keeps_gaps: true,
            ..Default::default()
        };
        let ((mut load, reading), start) = if trace::is_a_file(text) {
            (trace::read_load(text, options)?, self.start)
        } else {
            let PastLoad { start, step_s, requests, rates_rps } = json::parse(text)?;
            let options = trace::Options { step_s: step_s.or(self.step_s), ..options };
            (
                trace::load_of_lists(requests.as_deref(), rates_rps.as_deref(), options)?,
                start.or(self.start),
            )
        };
        check_moment("start", start)?;
        load.start_s = start.map_or(load.start_s, seconds);
        if load.start_s < FIRST_DATE_S {
            return Err(Error::invalid(
                "the trace has no dates; give it a column `timestamp`, or give `start`",
            ));
        }
        Ok((load, reading))
    }
}

/// The rates that are recent enough to keep, and when they begin.
fn kept_part(load: &Load, reading: &mut TraceReading, now: f64) -> Result<(Vec<Option<f64>>, f64)> {
    let mut rates_rps = load.rates_rps()?;
    let time_of = |step: usize| load.start_s + step as f64 * load.step_s;
    let last = time_of(rates_rps.len().saturating_sub(1));
    let last_shown = moment(last).format("%F %T UTC");
    if last > now + CLOCK_SKEW_S {
        return Err(Error::invalid(format!(
            "the trace goes on until {last_shown}, which is in the future; times with no offset \
             are read as UTC, and `start` moves them"
        )));
    }
    let too_old = ((now - KEPT_S as f64 - load.start_s) / load.step_s).ceil() as usize;
    if too_old >= rates_rps.len() {
        return Err(Error::invalid(format!(
            "the trace ends at {last_shown}, and only the last {KEPT_DAYS} days are kept; `start` moves it"
        )));
    }
    if too_old > 0 {
        reading.notes.push(format!("What is over {KEPT_DAYS} days old was left out."));
    }
    rates_rps.drain(..too_old);
    let missing = rates_rps.iter().filter(|rate| rate.is_none()).count();
    if missing > 0 {
        reading.notes.push(format!("{missing} steps have no value, and stay gaps."));
    }
    let requests = rates_rps.iter().flatten().sum::<f64>() * load.step_s;
    (reading.bridged, reading.requests) = (0, requests.round() as u64);
    Ok((rates_rps, time_of(too_old)))
}

/// Add to the history
///
/// Takes a trace with dates, in any format that a replay reads, or with `from=prometheus` reads the
/// pipeline's own queries. It replaces the load of the minutes that it has, and the forecast uses it
/// at once.
#[utoipa::path(
    post, path = "/v1/pipelines/{name}/history", tag = "decisions",
    params(("name" = String, Path, example = "demo"), Upload),
    request_body(content(
        (Option<String> = "text/csv", example = "timestamp,rate_rps\n2027-03-01T09:00:00Z,400\n2027-03-01T09:01:00Z,450\n"),
        (Option<PastLoad> = "application/json"),
    )),
    responses((status = OK, body = Uploaded)),
)]
pub async fn add_history(
    State(app): State<App>,
    Path(name): Path<String>,
    Params(upload): Params<Upload>,
    file: File,
) -> Answer<Json<Uploaded>> {
    app.snapshot().entry(&name)?;
    let (samples, trace) = match upload.from {
        Some(Origin::Prometheus) => {
            check_range("days", upload.days, 0.001..=KEPT_DAYS)?;
            let has_options = upload.start.is_some()
                || upload.step_s.is_some()
                || upload.rows_are.is_some()
                || upload.series.is_some();
            if has_options || !file.is_empty() {
                return Err(Error::field("from", "takes only `days`, and no body").into());
            }
            let samples = app
                .samples_from_prometheus(&name, upload.days.unwrap_or(USUAL_BACKFILL_DAYS))
                .await?;
            if samples.is_empty() {
                return Err(Error::invalid("the query `rate` gives no value in that time").into());
            }
            (samples, None)
        }
        None if upload.days.is_some() => {
            return Err(Error::field("days", "needs `from=prometheus`").into());
        }
        None => {
            let read = move || {
                let (load, mut reading) = upload.read(&file.text()?)?;
                let (rates_rps, start_s) = kept_part(&load, &mut reading, seconds(Utc::now()))?;
                Ok((rates_rps, [start_s, load.step_s, load.step_s], reading))
            };
            let (rates_rps, times, reading) = app.executor.run(Lane::Catalog, read).await?;
            (app.samples(&name, rates_rps, times).await?, Some(reading))
        }
    };
    Ok(Json(Uploaded { added: app.add_history(&name, samples).await?, trace }))
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Stretch {
    /// By default, the oldest that is kept.
    from: Option<DateTime<Utc>>,
    /// By default, now.
    to: Option<DateTime<Utc>>,
}

impl Stretch {
    fn times(&self) -> Result<Range<i64>> {
        check_moment("from", self.from).and(check_moment("to", self.to))?;
        if self.from.zip(self.to).is_some_and(|(from, to)| from >= to) {
            return Err(Error::field("from", "must be before `to`"));
        }
        Ok(self.from.map_or(i64::MIN, |from| from.timestamp())
            ..self.to.map_or(i64::MAX, |to| to.timestamp()))
    }
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    /// By default, the oldest that is kept.
    from: Option<DateTime<Utc>>,
    /// By default, now.
    to: Option<DateTime<Utc>>,
    /// Joins the minutes of each step of this many seconds.
    #[param(default = 60, minimum = 60, maximum = 86400, multiple_of = 60)]
    step_s: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    #[param(default = 100, minimum = 1, maximum = 1000)]
    limit: Option<u32>,
}

/// One stretch of the history. What was not reported is null.
#[derive(Debug, Serialize, ToSchema)]
pub struct HistoryPoint {
    at: DateTime<Utc>,
    duration_s: i64,
    rate_rps: f64,
    /// The highest that the load was, without counting noise.
    peak_rps: f64,
    ready_capacity_rps: Option<f64>,
    /// Each latency is the worst that was reported.
    latency_ms: Option<f64>,
    ttft_ms: Option<f64>,
    tpot_ms: Option<f64>,
    missed_share: Option<f64>,
    /// Of the decision.
    cost_per_hour: Option<f64>,
}

impl From<Sample> for HistoryPoint {
    fn from(sample: Sample) -> Self {
        let shown = |figure: f32| brief(f64::from(figure));
        let [latency_ms, ttft_ms, tpot_ms] = sample.latencies_ms.map(|time| time.map(shown));
        Self {
            at: moment(sample.start as f64),
            duration_s: sample.span_s,
            rate_rps: shown(sample.rate_rps),
            peak_rps: shown(sample.peak_rps.max(sample.rate_rps)),
            ready_capacity_rps: sample.ready_capacity_rps.map(shown),
            latency_ms,
            ttft_ms,
            tpot_ms,
            missed_share: sample.missed_share.map(shown),
            cost_per_hour: sample.cost_per_hour.map(shown),
        }
    }
}

/// List the history, the oldest first
///
/// A minute appears once it is over. Those with no report are left out.
#[utoipa::path(
    get, path = "/v1/pipelines/{name}/history", tag = "decisions",
    params(("name" = String, Path, example = "demo"), Listing),
    responses((status = OK, body = Page<HistoryPoint>)),
)]
pub async fn list_history(
    State(app): State<App>,
    Path(name): Path<String>,
    Params(listing): Params<Listing>,
) -> Answer<Tagged<Page<HistoryPoint>>> {
    let step_s = listing.step_s.unwrap_or(60);
    check_count("step_s", step_s, 60..=86_400)?;
    if !step_s.is_multiple_of(60) {
        return Err(Error::field("step_s", "must be a whole number of minutes").into());
    }
    let paging = Paging::<i64>::new(listing.cursor.as_deref(), listing.limit)?;
    let times = Stretch { from: listing.from, to: listing.to }.times()?;
    let from = times.start.max(paging.first.unwrap_or(i64::MIN));
    let samples =
        app.load_history(&name, from..times.end).await?.in_steps(from, times.end, step_s.into());
    Ok(paging.page(samples.into_iter().map(|sample| (sample.start, sample.into()))))
}

/// Forget a stretch of the history, or all of it
///
/// Use it after a load test. The forecast changes at once.
#[utoipa::path(
    delete, path = "/v1/pipelines/{name}/history", tag = "decisions",
    params(("name" = String, Path, example = "demo"), Stretch), responses((status = NO_CONTENT)),
)]
pub async fn forget_history(
    State(app): State<App>,
    Path(name): Path<String>,
    Params(stretch): Params<Stretch>,
) -> Answer<StatusCode> {
    app.forget_history(&name, stretch.times()?).await?;
    Ok(StatusCode::NO_CONTENT)
}
