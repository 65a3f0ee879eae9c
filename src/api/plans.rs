//! Plans, and the questions around them. Nothing here stores anything.

use axum::Json;
use axum::extract::{Path, State};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::extract::{Body, Params};
use super::problem::Answer;
use crate::base::bounds::{RATE_RPS, check_range};
use crate::base::cancel::Cancel;
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::base::reason::Reason;
use crate::pipeline::{Objective, PipelineSpec, Queueing, SloSpec};
use crate::planner::{self, Breakpoints, Evaluation, Frontier, Pin, Plan, Problem, SearchBudget};
use crate::service::Lane;
use crate::snapshot::{Document, Snapshot};

const DEFAULT_SIMULATED_REQUESTS: usize = 500_000;

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PlanQuery {
    /// Requests a second offered at the pipeline's entry.
    #[param(example = 600, minimum = 0)]
    rate_rps: f64,
    /// Also say why each stage's next more accurate variant lost, and whether disaggregating
    /// language models would pay.
    explain: Option<bool>,
    /// Use only what the stages' `targets` can run, as live decisions do.
    deployed: Option<bool>,
}

/// Plan for a rate
///
/// The best variant, hardware, batch size and replica count for each stage. When nothing fits,
/// the answer is still 200: the best effort, with what would make it fit.
#[utoipa::path(
    get, path = "/v1/pipelines/{name}/plan", tag = "plans",
    params(("name" = String, Path, example = "demo"), PlanQuery),
    responses((status = OK, body = Plan)),
)]
pub async fn plan(
    State(app): State<App>,
    Path(name): Path<String>,
    Params(query): Params<PlanQuery>,
) -> Answer<Json<Plan>> {
    let problem = problem(&app, &name, query.rate_rps, query.deployed).await?;
    check_range("rate_rps", query.rate_rps, RATE_RPS)?;
    let explain = query.explain == Some(true);
    if !explain && let Some(plan) = planner::quick_plan(&problem) {
        return Ok(Json(plan));
    }
    let snapshot = app.snapshot();
    let job = move || {
        let mut plan = solve(&problem, explain);
        if explain {
            plan.add_reasons(splitting(&snapshot, &snapshot.entry(&name)?.spec, &plan));
        }
        Ok(Json(plan))
    };
    Ok(app.executor.run(Lane::Solves, job).await?)
}

async fn problem(app: &App, name: &str, rate_rps: f64, deployed: Option<bool>) -> Result<Problem> {
    Ok(match deployed {
        Some(true) => {
            Problem::new(&app.snapshot().resolved_for_decisions(name)?, rate_rps).deployed()
        }
        _ => Problem::new(&app.resolved(name).await?, rate_rps),
    })
}

fn solve(problem: &Problem, explain: bool) -> Plan {
    let mut plan = planner::plan(problem);
    if explain && plan.feasible {
        plan.add_reasons(planner::why_variants_lost(problem, &plan, &mut SearchBudget::full()));
    }
    plan
}

/// Compares a plan with the best that has its language models split, or if they are, joined. None
/// where there is no such pipeline.
fn splitting(snapshot: &Snapshot, spec: &PipelineSpec, plan: &Plan) -> Option<Reason> {
    let is_split = spec.stages.iter().any(|stage| stage.disaggregate);
    let other = spec.clone().disaggregated(!is_split);
    if other == *spec || other.validate().is_err() {
        return None;
    }
    let other = Problem::new(&snapshot.resolve_afresh(&other).ok()?, plan.rate_rps);
    Some(planner::whether_splitting_pays(plan, &other, &mut SearchBudget::full()))
}

/// A plan under other terms. Each field that is given replaces the pipeline's own.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({
    "rate_rps": 600, "stages": [{"name": "answer", "hardware": "a30", "replicas": 2}]
}))]
pub struct WhatIf {
    rate_rps: f64,
    #[serde(default)]
    stages: Vec<Pin>,
    slo: Option<SloSpec>,
    objective: Option<Objective>,
    limits: Option<Limits>,
    queueing: Option<Queueing>,
    /// For every language-model stage.
    disaggregate: Option<bool>,
    #[serde(default)]
    explain: bool,
    /// Use only what the stages' `targets` can run, as live decisions do.
    #[serde(default)]
    deployed: bool,
}

/// Plan with pins or other terms
#[utoipa::path(
    post, path = "/v1/pipelines/{name}/plan", tag = "plans", request_body = WhatIf,
    params(("name" = String, Path, example = "demo")), responses((status = OK, body = Plan)),
)]
pub async fn plan_what_if(
    State(app): State<App>,
    Path(name): Path<String>,
    Body(terms): Body<WhatIf>,
) -> Answer<Json<Plan>> {
    let snapshot = app.snapshot();
    let mut stored = PipelineSpec::clone(&snapshot.entry(&name)?.spec);
    if let Some(is_split) = terms.disaggregate {
        if !stored.has_a_language_model() {
            return Err(Error::field("disaggregate", "needs a stage with `lengths`").into());
        }
        stored = stored.disaggregated(is_split);
    }
    let changed = PipelineSpec {
        slo: terms.slo.unwrap_or(stored.slo),
        objective: terms.objective.unwrap_or(stored.objective),
        limits: terms.limits.unwrap_or(stored.limits),
        queueing: terms.queueing.unwrap_or(stored.queueing),
        ..stored
    };
    check_range("rate_rps", terms.rate_rps, RATE_RPS)?;
    let job = move || {
        changed.check(&snapshot)?;
        let problem = match terms.deployed {
            true => Problem::new(&snapshot.resolve_as_live(&changed)?, terms.rate_rps).deployed(),
            false => Problem::new(&snapshot.resolve_afresh(&changed)?, terms.rate_rps),
        };
        let pinned = planner::pinned(&problem, &terms.stages)?;
        let mut plan = solve(&pinned, terms.explain);
        if terms.explain && terms.stages.is_empty() {
            plan.add_reasons(splitting(&snapshot, &changed, &plan));
        }
        Ok(Json(plan))
    };
    Ok(app.executor.run(Lane::Solves, job).await?)
}

#[derive(Debug, Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    #[default]
    Model,
    Simulation,
}

/// A configuration to judge at a rate.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"rate_rps": 600, "method": "simulation", "stages": [
    {"name": "classify", "model": "gpunet-d2", "hardware": "v100", "batch": 16, "replicas": 1},
    {"name": "answer", "model": "bert-large", "hardware": "a30", "batch": 8, "replicas": 5}
]}))]
pub struct Configuration {
    rate_rps: f64,
    /// Every stage, with its model, hardware, batch and replicas.
    stages: Vec<Pin>,
    #[serde(default)]
    method: Method,
    /// How many requests to simulate.
    #[schema(default = 500_000)]
    requests: Option<usize>,
    /// The same seed gives the same simulation.
    #[serde(default)]
    seed: u64,
}

/// Evaluate a configuration
///
/// Its latency at a rate, by model or by simulation, the highest rate it holds, and its
/// bottlenecks.
#[utoipa::path(
    post, path = "/v1/pipelines/{name}/evaluations", tag = "plans", request_body = Configuration,
    params(("name" = String, Path, example = "demo")), responses((status = OK, body = Evaluation)),
)]
pub async fn evaluate(
    State(app): State<App>,
    Path(name): Path<String>,
    Body(given): Body<Configuration>,
) -> Answer<Json<Evaluation>> {
    let Configuration { rate_rps, stages, method, requests, seed } = given;
    check_range("rate_rps", rate_rps, RATE_RPS)?;
    let problem = problem(&app, &name, rate_rps, None).await?;
    let allocations = planner::given(&problem, &stages)?;
    let requests = requests.unwrap_or(DEFAULT_SIMULATED_REQUESTS);
    let evaluation = match method {
        Method::Model => {
            app.executor
                .run(Lane::Solves, move || Ok(Evaluation::by_model(&problem, &allocations)))
                .await
        }
        Method::Simulation => {
            let simulate = move |cancel: &Cancel| {
                Evaluation::by_simulation(&problem, &allocations, requests, seed, cancel)
            };
            app.executor.simulate(simulate).await
        }
    };
    Ok(Json(evaluation?))
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Rate {
    #[param(example = 600, minimum = 0)]
    rate_rps: f64,
    /// Use only what the stages' `targets` can run, as live decisions do.
    deployed: Option<bool>,
}

/// The cost and accuracy frontier at a rate
#[utoipa::path(
    get, path = "/v1/pipelines/{name}/frontier", tag = "plans",
    params(("name" = String, Path, example = "demo"), Rate),
    responses((status = OK, body = Frontier)),
)]
pub async fn frontier(
    State(app): State<App>,
    Path(name): Path<String>,
    Params(Rate { rate_rps, deployed }): Params<Rate>,
) -> Answer<Json<Frontier>> {
    check_range("rate_rps", rate_rps, RATE_RPS)?;
    let problem = problem(&app, &name, rate_rps, deployed).await?;
    let solve = move || Ok(Json(planner::frontier(&problem, &mut SearchBudget::full())));
    Ok(app.executor.run(Lane::Solves, solve).await?)
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RateRange {
    #[param(default = 0, minimum = 0)]
    from_rps: Option<f64>,
    #[param(example = 2000, minimum = 0)]
    to_rps: f64,
}

/// The rates at which the plan changes
///
/// A step ends where a stage's variant, hardware or replica count changes, to within 0.3%.
#[utoipa::path(
    get, path = "/v1/pipelines/{name}/breakpoints", tag = "plans",
    params(("name" = String, Path, example = "demo"), RateRange),
    responses((status = OK, body = Breakpoints)),
)]
pub async fn breakpoints(
    State(app): State<App>,
    Path(name): Path<String>,
    Params(range): Params<RateRange>,
) -> Answer<Json<Breakpoints>> {
    let from_rps = range.from_rps.unwrap_or(0.0);
    check_range("from_rps", from_rps, RATE_RPS)?;
    check_range("to_rps", range.to_rps, from_rps..=*RATE_RPS.end())?;
    let problem = problem(&app, &name, from_rps, None).await?;
    let solve =
        move || Ok(Json(planner::breakpoints(&problem, range.to_rps, &mut SearchBudget::full())));
    Ok(app.executor.run(Lane::Solves, solve).await?)
}
