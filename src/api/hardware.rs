//! /v1/hardware

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};

use super::App;
use super::documents::{self, DryRun, Listing, Stored};
use super::extract::{Body, File, Params};
use super::problem::Answer;
use super::respond::{Page, Tagged};
use crate::catalog::Hardware;
use crate::formats::manifest::SourceFile;
use crate::formats::records;
use crate::service::Applied;

/// List hardware
#[utoipa::path(
    get, path = "/v1/hardware", tag = "hardware", params(Listing),
    responses((status = OK, body = Page<Hardware>)),
)]
pub async fn list_hardware(
    State(app): State<App>,
    Params(listing): Params<Listing>,
) -> Answer<Tagged<Page<Hardware>>> {
    documents::list(&app, &listing, |_| true)
}

/// Store a list of hardware
///
/// Takes a JSON array or CSV. A field that is left out keeps its value.
#[utoipa::path(
    post, path = "/v1/hardware", tag = "hardware", params(DryRun),
    request_body(content(
        (Vec<Hardware> = "application/json",
            example = json!([{"name": "l4", "cost_per_hour": 0.8}])),
        (String = "text/csv", example = "hardware,cost_per_hour,gpus\nl4,0.8,1\n"),
    )),
    responses((status = OK, body = Applied)),
)]
pub async fn merge_hardware(
    State(app): State<App>,
    Params(options): Params<DryRun>,
    file: File,
) -> Answer<Json<Applied>> {
    let as_file = |hardware| SourceFile { hardware, ..SourceFile::default() };
    documents::merge(&app, file, options.dry_run, records::hardware, as_file).await
}

/// Get one hardware
#[utoipa::path(
    get, path = "/v1/hardware/{name}", tag = "hardware",
    params(("name" = String, Path, example = "a30")),
    responses((status = OK, body = Hardware)),
)]
pub async fn get_hardware(
    State(app): State<App>,
    Path(name): Path<String>,
) -> Answer<Tagged<Hardware>> {
    documents::get(&app, &name)
}

/// Create or replace one hardware
#[utoipa::path(
    put, path = "/v1/hardware/{name}", tag = "hardware", request_body = Hardware,
    params(("name" = String, Path, example = "example"), DryRun),
    responses((status = OK, body = Hardware), (status = CREATED, body = Hardware)),
)]
pub async fn put_hardware(
    State(app): State<App>,
    Path(name): Path<String>,
    Params(options): Params<DryRun>,
    headers: HeaderMap,
    Body(hardware): Body<Hardware>,
) -> Answer<Stored<Hardware>> {
    documents::put(&app, None, &name, &headers, options.dry_run, hardware).await
}

/// Delete one hardware
///
/// Its measurements go with it. Refused while a pipeline uses it.
#[utoipa::path(
    delete, path = "/v1/hardware/{name}", tag = "hardware",
    params(("name" = String, Path, example = "example")),
    responses((status = NO_CONTENT)),
)]
pub async fn delete_hardware(
    State(app): State<App>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Answer<StatusCode> {
    documents::delete::<Hardware>(&app, name, &headers).await
}
