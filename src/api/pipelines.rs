//! /v1/pipelines

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use utoipa::IntoParams;

use super::App;
use super::access::Caller;
use super::documents::{self, DryRun, Listing, Stored};
use super::extract::{Body, Params};
use super::problem::Answer;
use super::respond::{Page, Tagged};
use crate::pipeline::{PipelineSpec, Scaler};

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// Only pipelines with this variant in some stage.
    model: Option<String>,
    /// Only pipelines in this Kubernetes namespace.
    namespace: Option<String>,
    /// Only pipelines that this scales.
    #[param(inline)]
    scaler: Option<Scaler>,
    /// Only names that start with this.
    prefix: Option<String>,
    cursor: Option<String>,
    limit: Option<u32>,
}

/// List pipelines
#[utoipa::path(
    get, path = "/v1/pipelines", tag = "pipelines", params(Filter),
    responses((status = OK, body = Page<PipelineSpec>)),
)]
pub async fn list_pipelines(
    State(app): State<App>,
    Caller(team): Caller,
    Params(filter): Params<Filter>,
) -> Answer<Tagged<Page<PipelineSpec>>> {
    let Filter { model, namespace, scaler, prefix, cursor, limit } = filter;
    documents::list(&app, &Listing { prefix, cursor, limit }, |pipeline: &PipelineSpec| {
        let kubernetes = pipeline.kubernetes.as_ref();
        let has = |model| pipeline.stages.iter().any(|stage| stage.variants.contains(model));
        team.as_ref().is_none_or(|team| team.has(&pipeline.name))
            && model.as_ref().is_none_or(has)
            && (namespace.is_none()
                || namespace.as_ref() == kubernetes.map(|given| &given.namespace))
            && (scaler.is_none() || scaler == kubernetes.map(|given| given.scaler))
    })
}

/// Get one pipeline
#[utoipa::path(
    get, path = "/v1/pipelines/{name}", tag = "pipelines",
    params(("name" = String, Path, example = "demo")),
    responses((status = OK, body = PipelineSpec)),
)]
pub async fn get_pipeline(
    State(app): State<App>,
    Path(name): Path<String>,
) -> Answer<Tagged<PipelineSpec>> {
    documents::get(&app, &name)
}

/// Create or replace one pipeline
#[utoipa::path(
    put, path = "/v1/pipelines/{name}", tag = "pipelines", request_body = PipelineSpec,
    params(("name" = String, Path, example = "example"), DryRun),
    responses((status = OK, body = PipelineSpec), (status = CREATED, body = PipelineSpec)),
)]
pub async fn put_pipeline(
    State(app): State<App>,
    Path(name): Path<String>,
    Caller(team): Caller,
    Params(options): Params<DryRun>,
    headers: HeaderMap,
    Body(pipeline): Body<PipelineSpec>,
) -> Answer<Stored<PipelineSpec>> {
    let stored = documents::put(&app, team, &name, &headers, options.dry_run, pipeline).await?;
    if app.committed(&name).is_ok_and(|committed| committed.state.decision.is_some()) {
        app.reconsider(&name).await;
    }
    Ok(stored)
}

/// Delete one pipeline
///
/// Its decisions and what was learned of its load go with it.
#[utoipa::path(
    delete, path = "/v1/pipelines/{name}", tag = "pipelines",
    params(("name" = String, Path, example = "example")),
    responses((status = NO_CONTENT)),
)]
pub async fn delete_pipeline(
    State(app): State<App>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Answer<StatusCode> {
    let status = documents::delete::<PipelineSpec>(&app, name, &headers).await?;
    app.follow_controllers().await?;
    Ok(status)
}
