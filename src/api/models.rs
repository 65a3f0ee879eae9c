//! /v1/models

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};

use super::App;
use super::documents::{self, DryRun, Listing, Stored};
use super::extract::{Body, File, Params};
use super::problem::Answer;
use super::respond::{Page, Tagged};
use crate::catalog::Model;
use crate::formats::manifest::SourceFile;
use crate::formats::records;
use crate::service::Applied;

/// List models
#[utoipa::path(
    get, path = "/v1/models", tag = "models", params(Listing),
    responses((status = OK, body = Page<Model>)),
)]
pub async fn list_models(
    State(app): State<App>,
    Params(listing): Params<Listing>,
) -> Answer<Tagged<Page<Model>>> {
    documents::list(&app, &listing, |_| true)
}

/// Store a list of models
///
/// Takes a JSON array or CSV. A field that is left out keeps its value.
#[utoipa::path(
    post, path = "/v1/models", tag = "models", params(DryRun),
    request_body(content(
        (Vec<Model> = "application/json", example = json!([{"name": "reranker", "accuracy": 0.9}])),
        (String = "text/csv", example = "model,accuracy\nreranker,0.9\n"),
    )),
    responses((status = OK, body = Applied)),
)]
pub async fn merge_models(
    State(app): State<App>,
    Params(options): Params<DryRun>,
    file: File,
) -> Answer<Json<Applied>> {
    let as_file = |models| SourceFile { models, ..SourceFile::default() };
    documents::merge(&app, file, options.dry_run, records::models, as_file).await
}

/// Get one model
#[utoipa::path(
    get, path = "/v1/models/{name}", tag = "models",
    params(("name" = String, Path, example = "bert-large")),
    responses((status = OK, body = Model)),
)]
pub async fn get_model(State(app): State<App>, Path(name): Path<String>) -> Answer<Tagged<Model>> {
    documents::get(&app, &name)
}

/// Create or replace one model
#[utoipa::path(
    put, path = "/v1/models/{name}", tag = "models", request_body = Model,
    params(("name" = String, Path, example = "example"), DryRun),
    responses((status = OK, body = Model), (status = CREATED, body = Model)),
)]
pub async fn put_model(
    State(app): State<App>,
    Path(name): Path<String>,
    Params(options): Params<DryRun>,
    headers: HeaderMap,
    Body(model): Body<Model>,
) -> Answer<Stored<Model>> {
    documents::put(&app, None, &name, &headers, options.dry_run, model).await
}

/// Delete one model
///
/// Its measurements go with it. Refused while a pipeline uses it.
#[utoipa::path(
    delete, path = "/v1/models/{name}", tag = "models",
    params(("name" = String, Path, example = "example")),
    responses((status = NO_CONTENT)),
)]
pub async fn delete_model(
    State(app): State<App>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Answer<StatusCode> {
    documents::delete::<Model>(&app, name, &headers).await
}
