//! /v1/pipelines/{name}/replays

use std::ops::RangeInclusive;

use axum::Json;
use axum::extract::{Path, State};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::extract::{File, Params};
use super::problem::Answer;
use crate::base::bounds::{check_count, check_moment, check_range};
use crate::base::cancel::Cancel;
use crate::base::error::Result;
use crate::formats::json;
use crate::formats::trace::{self, RowsAre, TraceReading};
use crate::pipeline::Pipeline;
use crate::replay::{Experiment, Replay, Settings, Trace, USUAL_BASELINE_TARGET};

/// A trace, as `requests` or as `rates_rps`, and how to replay it. With a file, the settings go
/// in the query.
#[derive(Debug, Default, Deserialize, ToSchema, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[schema(example = json!({
    "step_s": 60, "rates_rps": [400, 420, 410, 400, 390, 400, 1500, 1400, 450, 400]
}))]
pub struct ReplayRequest {
    /// The requests in each step.
    #[param(ignore = true)]
    requests: Option<Vec<f64>>,
    /// The rate in each step, from which each second's count is drawn.
    #[param(ignore = true)]
    rates_rps: Option<Vec<f64>>,
    /// The length of a step: by default 1, or what a CSV's time column says.
    step_s: Option<f64>,
    /// What a file's rows hold, if its header does not say.
    #[param(inline)]
    rows_are: Option<RowsAre>,
    /// The columns or series of a file to add up, separated by commas, or `*` for all.
    series: Option<String>,
    /// How often the load is reported: by default every 2 s.
    interval_s: Option<u32>,
    /// The time that each reported rate covers: by default the interval.
    window_s: Option<u32>,
    /// How old a rate is when it arrives.
    observation_delay_s: Option<u32>,
    /// How long a replica count takes to be acted on: by default the pipeline's own figure.
    actuation_delay_s: Option<f64>,
    /// How long callers take to follow a switch: by default the pipeline's own figure.
    routing_delay_s: Option<f64>,
    /// When the trace begins, for the `schedule`: by default its first date, or else 1970.
    start: Option<DateTime<Utc>>,
    /// The time at the start that is not scored: by default 300 s, or none if no load follows.
    /// Only its last hour is simulated, and the rest is history.
    warmup_s: Option<u32>,
    /// Whether to run the HPA's rule, Knative's rule and a fixed size too, and with a language
    /// model KEDA and Dynamo's rule. By default, yes.
    baselines: Option<bool>,
    /// The utilisation that the HPA's and Knative's rules aim at: by default 0.7.
    baseline_target: Option<f64>,
    seed: Option<u64>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Replayed {
    trace: TraceReading,
    #[serde(flatten)]
    replay: Replay,
}

impl ReplayRequest {
    fn or(self, query: Self) -> Self {
        Self {
            step_s: self.step_s.or(query.step_s),
            rows_are: self.rows_are.or(query.rows_are),
            series: self.series.or(query.series),
            interval_s: self.interval_s.or(query.interval_s),
            window_s: self.window_s.or(query.window_s),
            observation_delay_s: self.observation_delay_s.or(query.observation_delay_s),
            actuation_delay_s: self.actuation_delay_s.or(query.actuation_delay_s),
            routing_delay_s: self.routing_delay_s.or(query.routing_delay_s),
            start: self.start.or(query.start),
            warmup_s: self.warmup_s.or(query.warmup_s),
            baselines: self.baselines.or(query.baselines),
            baseline_target: self.baseline_target.or(query.baseline_target),
            seed: self.seed.or(query.seed),
            ..self
        }
    }

    fn trace_options(&self, pipeline: &Pipeline) -> trace::Options<'_> {
        trace::Options {
            step_s: self.step_s,
            rows_are: self.rows_are,
            series: self.series.as_deref(),
            seed: self.seed.unwrap_or(0),
            wants_lengths: pipeline.has_a_language_model(),
            keeps_gaps: false,
        }
    }

    fn own_trace(&self, pipeline: &Pipeline) -> Result<(Trace, TraceReading)> {
        let options = self.trace_options(pipeline);
        let (load, reading) =
            trace::load_of_lists(self.requests.as_deref(), self.rates_rps.as_deref(), options)?;
        load.into_trace(reading, options.seed)
    }

    fn run(&self, pipeline: &Pipeline, trace: &Trace, cancel: &Cancel) -> Result<Replay> {
        let usual = settings(self.interval_s, self.window_s, self.warmup_s, self.seed)?;
        let observation_delay_s =
            seconds("observation_delay_s", self.observation_delay_s, 0, 0..=600)?;
        let settings = Settings { observation_delay_s, ..usual };
        check_range("actuation_delay_s", self.actuation_delay_s, 0.0..=3600.0)?;
        check_range("baseline_target", self.baseline_target, 0.01..=2.0)?;
        let delay_s = self.actuation_delay_s.unwrap_or(pipeline.actuation.delay_s);
        check_range("routing_delay_s", self.routing_delay_s, 0.0..=3600.0)?;
        let routing_delay_s = self.routing_delay_s.unwrap_or(pipeline.actuation.routing_delay_s);
        let pipeline = &pipeline.with_delays(delay_s, routing_delay_s);
        let target = (self.baselines != Some(false))
            .then(|| self.baseline_target.unwrap_or(USUAL_BASELINE_TARGET));
        Experiment { pipeline, trace, settings, cancel }.replay(target)
    }
}

fn seconds(
    field: &str,
    given: Option<u32>,
    usual: usize,
    range: RangeInclusive<u32>,
) -> Result<usize> {
    given.map_or(Ok(usual), |given| check_count(field, given, range).map(|()| given as usize))
}

pub fn settings(
    interval_s: Option<u32>,
    window_s: Option<u32>,
    warmup_s: Option<u32>,
    seed: Option<u64>,
) -> Result<Settings> {
    let usual = Settings::default();
    let interval_s = seconds("interval_s", interval_s, usual.interval_s, 1..=120)?;
    Ok(Settings {
        interval_s,
        window_s: seconds("window_s", window_s, interval_s, 1..=3600)?,
        warmup_s: warmup_s.map_or(usual.warmup_s, |given| given as usize),
        seed: seed.unwrap_or(0),
        ..usual
    })
}

/// Replay a trace
///
/// Simulates every request under the controller that runs live, and under its peers' rules. No
/// live state changes. A CSV has a `requests` or `rate_rps` column, with or without `t_s`, or a
/// `timestamp` for each request. Locust's history, the reply of Prometheus's `query_range`, and
/// Azure's and Mooncake's traces with their token counts are read too.
/// The answer's `trace` says how the body was read.
#[utoipa::path(
    post, path = "/v1/pipelines/{name}/replays", tag = "decisions",
    params(("name" = String, Path, example = "demo"), ReplayRequest),
    request_body(content(
        (ReplayRequest = "application/json"),
        (String = "text/csv", example = "t_s,rate_rps\n0,400\n60,1500\n120,450\n"),
    )),
    responses((status = OK, body = Replayed)),
)]
pub async fn replay(
    State(app): State<App>,
    Path(name): Path<String>,
    Params(query): Params<ReplayRequest>,
    file: File,
) -> Answer<Json<Replayed>> {
    let pipeline = app.snapshot().resolved_for_decisions(&name)?;
    let job = move |cancel: &Cancel| {
        let text = file.text()?;
        let ((mut trace, reading), request) = if !trace::is_a_file(&text) {
            let request = json::parse::<ReplayRequest>(&text)?.or(query);
            (request.own_trace(&pipeline)?, request)
        } else {
            (trace::read(&text, query.trace_options(&pipeline))?, query)
        };
        check_moment("start", request.start)?;
        trace.start_s = request.start.map_or(trace.start_s, |start| start.timestamp() as f64);
        Ok(Replayed { trace: reading, replay: request.run(&pipeline, &trace, cancel)? })
    };
    Ok(Json(app.executor.simulate(job).await?))
}
