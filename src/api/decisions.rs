//! Observations in, decisions out. A GET never decides.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use chrono::{TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::extract::{Body, Params};
use super::problem::Answer;
use super::respond::{Page, Pages, Tagged};
use crate::base::bounds::check_range;
use crate::base::error::{Error, Kind, Result};
use crate::controller::{Decision, Event, Observation, Override, PoolFilter};
use crate::engine::Role;
use crate::pipeline::StageSpec;
use crate::planner::Pin;
use crate::service::LogEntry;

const MAX_OVERRIDE_S: f64 = 7.0 * 86_400.0;

/// Report the load
///
/// Answers with the decision, once that is stored.
#[utoipa::path(
    post, path = "/v1/pipelines/{name}/observations", tag = "decisions", request_body = Observation,
    params(("name" = String, Path, example = "demo")), responses((status = OK, body = Decision)),
)]
pub async fn observe(
    State(app): State<App>,
    Path(name): Path<String>,
    Body(observation): Body<Observation>,
) -> Answer<Json<Decision>> {
    app.step(&name, Event::Observation(observation), Utc::now()).await?;
    Ok(Json(app.status(&name)?.decision()?))
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Wait {
    /// Wait until `sequence` is no longer this.
    after: Option<i64>,
    /// How long to wait at most. The unchanged decision is returned then.
    #[param(default = 30, minimum = 0, maximum = 300)]
    wait_s: Option<f64>,
}

/// Get the decision, or wait for the next
#[utoipa::path(
    get, path = "/v1/pipelines/{name}/decision", tag = "decisions",
    params(("name" = String, Path, example = "demo"), Wait),
    responses((status = OK, body = Decision)),
)]
pub async fn get_decision(
    State(app): State<App>,
    Path(name): Path<String>,
    Params(wait): Params<Wait>,
) -> Answer<Tagged<Decision>> {
    check_range("wait_s", wait.wait_s, 0.0..=300.0)?;
    let mut watch = app.watch(&name)?;
    if let Some(after) = wait.after {
        let changed =
            async { drop(watch.wait_for(|committed| committed.state.sequence() != after).await) };
        let longest_wait = Duration::from_secs_f64(wait.wait_s.unwrap_or(30.0));
        app.shutdown.run_until_cancelled(tokio::time::timeout(longest_wait, changed)).await;
    }
    Ok(Tagged(app.status(&name)?.decision()?))
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Deployment {
    /// One of the stage's `targets`, by name, instead of `model` and `hardware`.
    deployment: Option<String>,
    /// Only this variant's replicas. An `in_place` Deployment holds every variant.
    model: Option<String>,
    /// Only the replicas on this hardware.
    hardware: Option<String>,
    /// Only this pool of a disaggregated stage.
    #[param(inline)]
    role: Option<Role>,
}

impl Deployment {
    /// The pools that are meant.
    fn within<'a>(&'a self, stage: &'a StageSpec) -> Result<PoolFilter<'a>> {
        let Some(name) = &self.deployment else {
            if self.role.is_some() && !stage.disaggregate {
                return Err(Error::field("role", "needs a stage that is disaggregated"));
            }
            return Ok(PoolFilter {
                model: self.model.as_deref(),
                hardware: self.hardware.as_deref(),
                role: self.role,
            });
        };
        if self.model.is_some() || self.hardware.is_some() || self.role.is_some() {
            return Err(Error::field(
                "deployment",
                "cannot be given beside `model`, `hardware` or `role`",
            ));
        }
        let target = stage.targets.iter().find(|target| target.name() == name);
        Ok(PoolFilter::of_target(stage, target.ok_or_else(|| Error::not_found("target", name))?))
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Replicas {
    #[schema(example = 5)]
    replicas: u32,
    /// Present while the count is only being held. The decision says why.
    #[serde(skip_serializing_if = "Option::is_none")]
    stale: Option<bool>,
}

/// Get a stage's replica count
///
/// 409 until something is known, so that an autoscaler holds. A variant or hardware that the
/// stage could use but does not answers 0; one that it does not have answers 404. A target that
/// was removed is drained, and then answers 0. 503 once the
/// pipeline has not been decided for five minutes.
#[utoipa::path(
    get, path = "/v1/pipelines/{name}/stages/{stage}/replicas", tag = "decisions",
    params(
        ("name" = String, Path, example = "demo"), ("stage" = String, Path, example = "answer"),
        Deployment
    ),
    responses((status = OK, body = Replicas)),
)]
pub async fn get_replicas(
    State(app): State<App>,
    Path((name, stage)): Path<(String, String)>,
    Params(wanted): Params<Deployment>,
) -> Answer<Json<Replicas>> {
    let snapshot = app.snapshot();
    let spec = snapshot.entry(&name)?.spec.stages.iter().find(|spec| spec.name == stage);
    let spec = spec.ok_or_else(|| Error::not_found("stage", &stage))?;
    let status = app.status(&name)?;
    let stale = status.is_stale().then_some(true);
    let filter = match wanted.within(spec) {
        Err(error) if error.kind == Kind::NotFound => {
            let deployment = wanted.deployment.as_deref().unwrap_or_default();
            let pipeline = &snapshot.entry(&name)?.spec;
            // One that has moved to another pipeline is not ours to drain.
            let replicas = status.committed.state.replicas_of_removed(spec, deployment);
            let replicas =
                replicas.filter(|_| snapshot.other_owner(pipeline, deployment).is_none());
            let replicas = replicas.ok_or(error)?;
            return Ok(Json(status.advice().map(|_| Replicas { replicas, stale })?));
        }
        outcome => outcome?,
    };
    let PoolFilter { model, hardware, .. } = filter;
    let replicas = status.advice().and_then(|decision| decision.replicas(spec, filter));
    if wanted.deployment.is_none()
        && (model.is_some() || hardware.is_some())
        && !matches!(replicas, Ok(1..))
    {
        snapshot.check_stage_has(spec, model, hardware)?;
    }
    Ok(Json(Replicas { replicas: replicas?, stale }))
}

/// List changes of decision, the newest first
///
/// Each has its reasons, the observation that prompted it and the profiles' versions. The newest
/// 10,000 are kept.
#[utoipa::path(
    get, path = "/v1/pipelines/{name}/decisions", tag = "decisions",
    params(("name" = String, Path, example = "demo"), Pages),
    responses((status = OK, body = Page<LogEntry>)),
)]
pub async fn list_decisions(
    State(app): State<App>,
    Path(name): Path<String>,
    Params(pages): Params<Pages>,
) -> Answer<Tagged<Page<LogEntry>>> {
    let paging = pages.paging()?;
    let entries =
        app.decision_log(&name, paging.first.unwrap_or(i64::MAX), paging.needed()).await?;
    Ok(paging.page(entries.into_iter().map(|entry| (entry.decision.sequence, entry))))
}

/// Give either `ttl_s` or `expires_at`, at most a week ahead.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"ttl_s": 600, "stages": [{"name": "answer", "replicas": 8}]}))]
pub struct OverrideRequest {
    stages: Vec<Pin>,
    ttl_s: Option<f64>,
    expires_at: Option<chrono::DateTime<Utc>>,
}

/// Override decisions for a time
///
/// The pins bind until the override expires, even with no data, and what they leave out stays as it
/// runs. `min_replicas` is a floor, and fixes nothing else.
/// The pipeline's `limits` and each
/// stage's `max_replicas` still hold.
#[utoipa::path(
    put, path = "/v1/pipelines/{name}/override", tag = "decisions", request_body = OverrideRequest,
    params(("name" = String, Path, example = "demo")), responses((status = OK, body = Override)),
)]
pub async fn put_override(
    State(app): State<App>,
    Path(name): Path<String>,
    Body(request): Body<OverrideRequest>,
) -> Answer<Tagged<Override>> {
    let now = Utc::now();
    let (field, ttl_s) = match (request.ttl_s, request.expires_at) {
        (Some(ttl_s), None) => ("ttl_s", ttl_s),
        (None, Some(expires_at)) => ("expires_at", (expires_at - now).as_seconds_f64()),
        _ => {
            return Err(Error::field(
                "ttl_s",
                "or else `expires_at` is required: an override always expires",
            )
            .into());
        }
    };
    check_range(field, ttl_s, 0.001..=MAX_OVERRIDE_S)
        .map_err(|error| error.within("in seconds from now"))?;
    let expires_at =
        request.expires_at.unwrap_or(now + TimeDelta::milliseconds((1000.0 * ttl_s) as i64));
    let manual = Override { stages: request.stages, expires_at };
    app.step(&name, Event::Override(Some(manual.clone())), now).await?;
    Ok(Tagged(manual))
}

/// Get the override in force
#[utoipa::path(
    get, path = "/v1/pipelines/{name}/override", tag = "decisions",
    params(("name" = String, Path, example = "demo")), responses((status = OK, body = Override)),
)]
pub async fn get_override(
    State(app): State<App>,
    Path(name): Path<String>,
) -> Answer<Tagged<Override>> {
    let manual =
        app.committed(&name)?.state.manual.clone().filter(|manual| manual.expires_at > Utc::now());
    Ok(Tagged(manual.ok_or_else(|| Error::not_found("override on the pipeline", &name))?))
}

/// Lift the override
#[utoipa::path(
    delete, path = "/v1/pipelines/{name}/override", tag = "decisions",
    params(("name" = String, Path, example = "demo")), responses((status = NO_CONTENT)),
)]
pub async fn delete_override(
    State(app): State<App>,
    Path(name): Path<String>,
) -> Answer<StatusCode> {
    app.step(&name, Event::Override(None), Utc::now()).await?;
    Ok(StatusCode::NO_CONTENT)
}
