//! /v1/budgets/{name}/plan

use std::collections::BTreeMap;
use std::iter::zip;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use chrono::Utc;
use serde::Deserialize;
use tokio::sync::Semaphore;
use utoipa::ToSchema;

use super::App;
use super::extract::Body;
use super::problem::Answer;
use crate::arbiter::{Budget, JointPlan, Load, joint_plan, plan_for_peaks};
use crate::base::bounds::{RATE_RPS, check_range};
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::controller::moment;
use crate::pipeline::Pipeline;
use crate::planner::Problem;
use crate::service::Lane;
use crate::snapshot::{Snapshot, check_gpu_keys};

const USUAL_DAYS: f64 = 14.0;
/// Members times days. That is ten million minutes, or about 100 MB.
const MOST_RECORDED_DAYS: f64 = 7000.0;
/// The plans that hold histories at once.
static ROOM_FOR_HISTORIES: Semaphore = Semaphore::const_new(2);

/// A member with no rate here is planned for its history.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"rates_rps": {"demo": 600, "demo-retrieval": 10}}))]
pub struct JointQuestion {
    /// By pipeline.
    #[serde(default)]
    rates_rps: BTreeMap<String, f64>,
    /// Multiplies every rate, given or recorded.
    #[schema(default = 1)]
    factor: Option<f64>,
    /// How far back the history is read.
    #[schema(default = 14, maximum = 35)]
    days: Option<f64>,
    /// In place of the budget's own. With `{}`, the answer is what the members need.
    limits: Option<Limits>,
    /// Use only what the stages' `targets` can run, as live decisions do.
    #[serde(default)]
    deployed: bool,
}

/// The stored budget, under other `limits` if there are any. `named` must all be its members.
pub fn budget_to_try<'a>(
    snapshot: &Snapshot,
    name: &str,
    limits: Option<Limits>,
    (field, mut named): (&str, impl Iterator<Item = &'a String>),
) -> Result<Budget> {
    let stored = snapshot.budget(name)?;
    if let Some(stranger) = named.find(|own| stored.names().all(|member| member != *own)) {
        return Err(Error::field(
            field,
            format!("names `{stranger:.200}`, which is not in the budget"),
        ));
    }
    let budget = stored.with_limits(limits.unwrap_or_else(|| stored.limits.clone()))?;
    check_gpu_keys(&budget.limits, &snapshot.catalog).map(|()| budget)
}

/// The members, as `resolve` joins them with the catalog.
pub fn members(
    budget: &Budget,
    resolve: impl Fn(&str) -> Result<Arc<Pipeline>>,
) -> Result<Vec<Arc<Pipeline>>> {
    let member = |name: &str| {
        let pipeline = resolve(name)?;
        budget.limits.max_power_w.map_or(Ok(()), |_| pipeline.check_power_is_known())?;
        Ok(pipeline)
    };
    budget
        .names()
        .map(|name| member(name).map_err(|error: Error| error.within(format!("pipeline `{name}`"))))
        .collect()
}

/// Plan all members together
///
/// For given rates, or for the hardest minute of their history. It says who gives up what, to whom, and
/// what one more GPU would buy. When not every SLO can be held, the answer is still 200.
#[utoipa::path(
    post, path = "/v1/budgets/{name}/plan", tag = "budgets", request_body = JointQuestion,
    params(("name" = String, Path, example = "example")), responses((status = OK, body = JointPlan)),
)]
pub async fn plan_jointly(
    State(app): State<App>,
    Path(name): Path<String>,
    Body(question): Body<JointQuestion>,
) -> Answer<Json<JointPlan>> {
    let (JointQuestion { rates_rps, factor, days, limits, deployed }, snapshot) =
        (question, app.snapshot());
    let budget = budget_to_try(&snapshot, &name, limits, ("rates_rps", rates_rps.keys()))?;
    check_range("factor", factor, 0.001..=1000.0)?;
    check_range("days", days, 0.001..=35.0)?;
    let factor = factor.unwrap_or(1.0);
    for (name, rate_rps) in &rates_rps {
        let checked = check_range("rates_rps", factor * rate_rps, RATE_RPS);
        checked.map_err(|error| error.within(format!("pipeline `{name}`")))?;
    }
    let given = Vec::from_iter(budget.names().map(|name| Some(factor * rates_rps.get(name)?)));
    let (mut room, mut history) = (None, None);
    if given.contains(&None) {
        room = ROOM_FOR_HISTORIES.acquire().await.ok();
        history = Some(recorded(&app, &budget, &given, days.unwrap_or(USUAL_DAYS), factor).await?);
    }
    let job = move || {
        let _room = room;
        let resolve = |name: &str| {
            if deployed { snapshot.resolved_for_decisions(name) } else { snapshot.resolved(name) }
        };
        let problem = |(pipeline, rate_rps): (&Arc<Pipeline>, &Option<f64>)| {
            let problem = Problem::new(pipeline, rate_rps.unwrap_or(0.0));
            if deployed { problem.deployed() } else { problem }
        };
        let problems = Vec::from_iter(zip(&members(&budget, resolve)?, &given).map(problem));
        let Some((start, peaks)) = history else { return Ok(joint_plan(&budget, &problems)) };
        let loads = zip(problems, peaks).map(|(problem, rates_rps)| Load { problem, rates_rps });
        Ok(plan_for_peaks(&budget, &Vec::from_iter(loads), moment(start as f64)))
    };
    Ok(Json(app.executor.run(Lane::Solves, job).await?))
}

/// The first minute, and each member's peaks from then on. A rate that is given holds throughout.
async fn recorded(
    app: &App,
    budget: &Budget,
    given: &[Option<f64>],
    days: f64,
    factor: f64,
) -> Result<(i64, Vec<Vec<Option<f32>>>)> {
    check_range("days", days, 0.0..=MOST_RECORDED_DAYS / given.len() as f64)
        .map_err(|error| error.within("with so many members"))?;
    let minutes = (days * 1440.0).ceil() as usize;
    let (start, mut all) = (60 * (Utc::now().timestamp() / 60 + 1 - minutes as i64), Vec::new());
    for (name, given) in zip(budget.names(), given) {
        let peaks = match given {
            Some(_) => vec![None; minutes],
            None => app.peaks_rps(name, start, minutes, factor).await?,
        };
        let highest_rps =
            given.or(peaks.iter().flatten().map(|&it| f64::from(it)).reduce(f64::max));
        let complaint =
            || format!("needs a rate for `{name}`, which has no history in the last {days} days");
        check_range(
            "factor",
            highest_rps.ok_or_else(|| Error::field("rates_rps", complaint()))?,
            RATE_RPS,
        )
        .map_err(|error| error.within(format!("times the peak of `{name}`")))?;
        all.push(peaks);
    }
    // A minute that no history has says nothing.
    for minute in 0..minutes {
        if all.iter().any(|own| own[minute].is_some()) {
            for (own, given) in zip(&mut all, given) {
                own[minute] = own[minute].or(given.map(|rate_rps| rate_rps as f32));
            }
        }
    }
    Ok((start, all))
}
