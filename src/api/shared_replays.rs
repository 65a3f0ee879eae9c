//! /v1/budgets/{name}/replays

use std::collections::BTreeMap;
use std::iter::zip;

use axum::Json;
use axum::extract::{Path, State};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::extract::{File, Params};
use super::joint_plans::{budget_to_try, members};
use super::problem::Answer;
use super::replays::settings;
use crate::base::bounds::{MAX_REPLAYED_MEMBERS, check_list, check_moment};
use crate::base::cancel::Cancel;
use crate::base::error::Result;
use crate::base::limits::Limits;
use crate::formats::json;
use crate::formats::trace::{self, Load, RowsAre, TraceReading};
use crate::replay::{Experiment, Settings, SharedReplay, Sharing};

/// A trace for each member, and how to replay them. With a file, the settings go in the query.
#[derive(Debug, Default, Deserialize, ToSchema, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[schema(example = json!({"step_s": 60, "rates_rps": {
    "demo": [400, 420, 410, 400, 390, 400, 900, 850, 450, 400],
    "demo-retrieval": [4, 4, 5, 5, 4, 4, 2, 2, 4, 5]
}}))]
pub struct SharedReplayRequest {
    /// By pipeline: the requests in each step.
    #[param(ignore = true)]
    #[serde(default)]
    requests: BTreeMap<String, Vec<f64>>,
    /// By pipeline: the rate in each step.
    #[param(ignore = true)]
    #[serde(default)]
    rates_rps: BTreeMap<String, Vec<f64>>,
    /// In place of the budget's own. It cannot be given with a file.
    #[param(ignore = true)]
    limits: Option<Limits>,
    /// The length of a step: by default 1, or what a CSV's time column says.
    step_s: Option<f64>,
    /// Whether a CSV's columns hold `rates` or `counts`.
    #[param(inline, example = "rates")]
    rows_are: Option<RowsAre>,
    /// How often the load is reported: by default every 2 s.
    interval_s: Option<u32>,
    /// The time that each reported rate covers: by default the interval.
    window_s: Option<u32>,
    /// When the traces begin, for each `schedule`: by default their first date, or else 1970.
    start: Option<DateTime<Utc>>,
    /// The time at the start that is not scored: by default 300 s. Only its last hour is simulated.
    warmup_s: Option<u32>,
    /// Whether to search for the best fixed split too, which takes many more replays. By default, yes.
    baselines: Option<bool>,
    seed: Option<u64>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct SharedReplayed {
    /// How each member's trace was read.
    traces: BTreeMap<String, TraceReading>,
    #[serde(flatten)]
    replay: SharedReplay,
}

impl SharedReplayRequest {
    fn or(self, query: Self) -> Self {
        Self {
            step_s: self.step_s.or(query.step_s),
            rows_are: self.rows_are.or(query.rows_are),
            interval_s: self.interval_s.or(query.interval_s),
            window_s: self.window_s.or(query.window_s),
            start: self.start.or(query.start),
            warmup_s: self.warmup_s.or(query.warmup_s),
            baselines: self.baselines.or(query.baselines),
            seed: self.seed.or(query.seed),
            ..self
        }
    }

    fn loads(&self, file: Option<&str>, names: &[&str]) -> Result<Vec<(Load, TraceReading)>> {
        let options = trace::Options { step_s: self.step_s, ..Default::default() };
        let listed = |name: &&str| {
            let [requests, rates_rps] =
                [&self.requests, &self.rates_rps].map(|all| all.get(*name).map(Vec::as_slice));
            let load = trace::load_of_lists(requests, rates_rps, options);
            load.map_err(|error| error.within(format!("the trace of `{name}`")))
        };
        match file {
            Some(text) => {
                trace::read_each(text, names, trace::Options { rows_are: self.rows_are, ..options })
            }
            None => names.iter().map(listed).collect(),
        }
    }
}

/// Replay a whole budget
///
/// Simulates every member's requests under the controllers and the arbiter that run live, beside the
/// best fixed split of the same limits. No live state changes. A CSV has a column for each member.
#[utoipa::path(
    post, path = "/v1/budgets/{name}/replays", tag = "budgets",
    params(("name" = String, Path, example = "example"), SharedReplayRequest),
    request_body(content(
        (SharedReplayRequest = "application/json"),
        (String = "text/csv", example = "t_s,demo,demo-retrieval\n0,400,4\n60,900,2\n120,450,5\n"),
    )),
    responses((status = OK, body = SharedReplayed)),
)]
pub async fn replay_jointly(
    State(app): State<App>,
    Path(name): Path<String>,
    Params(query): Params<SharedReplayRequest>,
    file: File,
) -> Answer<Json<SharedReplayed>> {
    let snapshot = app.snapshot();
    snapshot.budget(&name)?;
    let job = move |cancel: &Cancel| {
        let text = file.text()?;
        let file = trace::is_a_file(&text).then_some(&*text);
        let request = if file.is_some() {
            query
        } else {
            json::parse::<SharedReplayRequest>(&text)?.or(query)
        };
        check_moment("start", request.start)?;
        let field = if request.requests.is_empty() { "rates_rps" } else { "requests" };
        let named = request.requests.keys().chain(request.rates_rps.keys());
        let budget = budget_to_try(&snapshot, &name, request.limits.clone(), (field, named))?;
        check_list("pipelines", &Vec::from_iter(budget.names()), MAX_REPLAYED_MEMBERS)
            .map_err(|error| error.within("for a budget to be replayed"))?;
        let pipelines = members(&budget, |name| snapshot.resolved_for_decisions(name))?;
        let settings =
            settings(request.interval_s, request.window_s, request.warmup_s, request.seed)?;
        // With one seed, the members' bursts would be drawn alike.
        let own =
            |index: usize| Settings { seed: settings.seed.wrapping_add(index as u64), ..settings };
        let names = Vec::from_iter(budget.names());
        let draw = |(index, (load, reading)): (usize, (Load, TraceReading))| {
            let drawn = load.into_trace(reading, own(index).seed);
            let (mut trace, reading) =
                drawn.map_err(|error| error.within(format!("the trace of `{}`", names[index])))?;
            trace.start_s = request.start.map_or(trace.start_s, |start| start.timestamp() as f64);
            Ok((trace, reading))
        };
        let loads = request.loads(file, &names)?.into_iter().enumerate();
        let (traces, readings): (Vec<_>, Vec<_>) = loads.map(draw).collect::<Result<_>>()?;
        let experiment = |(index, (pipeline, trace))| Experiment {
            pipeline,
            trace,
            settings: own(index),
            cancel,
        };
        let members = Vec::from_iter(zip(&pipelines, &traces).enumerate().map(experiment));
        let replay = Sharing { budget: &budget, members: &members }
            .replay(request.baselines != Some(false))?;
        Ok(SharedReplayed {
            traces: zip(budget.names().map(str::to_owned), readings).collect(),
            replay,
        })
    };
    Ok(Json(app.executor.simulate(job).await?))
}
