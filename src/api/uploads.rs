//! /v1/uploads and /v1/apply

use axum::Json;
use axum::extract::{Path, State};

use super::App;
use super::access::Caller;
use super::extract::{File, Params};
use super::problem::Answer;
use super::respond::{Page, Pages, Tagged};
use crate::formats::manifest::Manifest;
use crate::service::{Applied, ApplyOptions, Lane};
use crate::store::StoredUpload;

/// List uploads, the newest first
#[utoipa::path(
    get, path = "/v1/uploads", tag = "measurements", params(Pages),
    responses((status = OK, body = Page<StoredUpload>)),
)]
pub async fn list_uploads(
    State(app): State<App>,
    Params(pages): Params<Pages>,
) -> Answer<Tagged<Page<StoredUpload>>> {
    let paging = pages.paging()?;
    let uploads = app
        .call_store(app.store.uploads(paging.first.unwrap_or(i64::MAX), paging.needed()))
        .await?;
    Ok(paging.page(uploads.into_iter().map(|upload| (upload.id, upload))))
}

/// Get one upload
#[utoipa::path(
    get, path = "/v1/uploads/{id}", tag = "measurements", params(("id" = i64, Path, example = 1)),
    responses((status = OK, body = StoredUpload)),
)]
pub async fn get_upload(
    State(app): State<App>,
    Path(id): Path<i64>,
) -> Answer<Tagged<StoredUpload>> {
    Ok(Tagged(app.call_store(app.store.upload(id)).await?))
}

/// Revert an upload
///
/// The runs that it replaced count again. To undo this, send the upload again. Refused
/// if a live pipeline could then not be decided.
#[utoipa::path(
    post, path = "/v1/uploads/{id}/revert", tag = "measurements",
    params(("id" = i64, Path, example = 1)),
    responses((status = OK, body = StoredUpload)),
)]
pub async fn revert_upload(
    State(app): State<App>,
    Path(id): Path<i64>,
) -> Answer<Tagged<StoredUpload>> {
    let upload = app.call_store(app.store.upload(id)).await?;
    app.revert(id).await?;
    Ok(Tagged(StoredUpload { reverted: true, ..upload }))
}

/// Apply a file of resources
///
/// Hardware, models, measurements, benchmarks, pipelines and budgets, as JSON or YAML, in one
/// transaction.
#[utoipa::path(
    post, path = "/v1/apply", tag = "pipelines", params(ApplyOptions),
    request_body(content((Manifest = "application/json"), (Manifest = "application/yaml"))),
    responses((status = OK, body = Applied)),
)]
pub async fn apply(
    State(app): State<App>,
    Caller(team): Caller,
    Params(options): Params<ApplyOptions>,
    file: File,
) -> Answer<Json<Applied>> {
    let _room = file.clone();
    let manifest = app
        .executor
        .run(Lane::Catalog, move || file.parse::<Manifest, _>(Manifest::from_yaml))
        .await?;
    Ok(Json(app.apply_as(team, manifest, options).await?))
}
