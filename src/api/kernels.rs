//! /v1/operators

use axum::Json;
use axum::extract::State;
use chrono::Utc;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::extract::{File, Params, Split};
use super::problem::Answer;
use super::respond::{Page, Pages, Paging, Tagged};
use crate::base::error::Error;
use crate::formats::{FileReading, Rows};
use crate::service::Lane;
use crate::sources::kernels::upload::{Source, read};
use crate::sources::kernels::{Key, Outcome, Timing};
use crate::store::NewTimings;

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UploadOptions {
    /// By default, the file's first characters tell.
    #[param(inline)]
    format: Option<Source>,
    /// Check everything and report what would change, but store nothing.
    dry_run: Option<bool>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TimingsAdded {
    dry_run: bool,
    results: usize,
    /// Those that were not stored already.
    new_results: u64,
    keys: usize,
    read: Vec<FileReading>,
    rows: Vec<Rows>,
    notes: Vec<String>,
}

/// Upload operator timings
///
/// Ascend's `kernel_details.csv`, an AutoTVM log, or a JSON array. The query gives the parts of
/// the key that the file lacks, such as `hardware`, `driver`, `toolkit` and `jit`.
#[utoipa::path(
    post, path = "/v1/operators", tag = "operators", params(UploadOptions, Key),
    request_body(content(
        (Vec<Outcome> = "application/json"),
        (String = "text/csv", example = "Type,Input Shapes,Duration(us)\nAdd,\"1024;1024\",3.5\n"),
    )),
    responses((status = OK, body = TimingsAdded)),
)]
pub async fn upload_timings(
    State(app): State<App>,
    Split(options, given): Split<UploadOptions, Key>,
    file: File,
) -> Answer<Json<TimingsAdded>> {
    let _room = file.clone();
    let parse = move || {
        let mut parsed = read(&file.text()?, options.format, &given)?;
        let records = std::mem::take(&mut parsed.records);
        Ok((NewTimings::of(&records, Utc::now()), records.len(), parsed))
    };
    let (new, results, parsed) = app.executor.run(Lane::Catalog, parse).await?;
    let dry_run = options.dry_run == Some(true);
    let new_results = app.call_store(app.store.add_timings(&new, dry_run)).await?;
    let (keys, read, rows, notes) = (new.key_count, parsed.read, parsed.rows, parsed.notes);
    Ok(Json(TimingsAdded { dry_run, results, new_results, keys, read, rows, notes }))
}

/// List operator timings
///
/// One for each key, with the mean, the fastest and the latest of its results.
#[utoipa::path(
    get, path = "/v1/operators", tag = "operators", params(Key, Pages),
    responses((status = OK, body = Page<Timing>)),
)]
pub async fn list_timings(
    State(app): State<App>,
    Split(pages, filter): Split<Pages, Key>,
) -> Answer<Tagged<Page<Timing>>> {
    filter.check_text()?;
    let paging: Paging<String> = pages.paging()?;
    let first = paging.first.as_deref().unwrap_or_default();
    let timings = app.call_store(app.store.timings(&[filter], first, paging.needed())).await?;
    Ok(paging.page(timings.into_iter().map(|timing| (timing.id.clone(), timing))))
}

/// List every single result
#[utoipa::path(
    get, path = "/v1/operators/results", tag = "operators", params(Key, Pages),
    responses((status = OK, body = Page<Outcome>)),
)]
pub async fn list_results(
    State(app): State<App>,
    Split(pages, filter): Split<Pages, Key>,
) -> Answer<Tagged<Page<Outcome>>> {
    filter.check_text()?;
    let paging: Paging<(String, String)> = pages.paging()?;
    let first = paging.first.clone().unwrap_or_default();
    Ok(paging
        .page(app.call_store(app.store.timing_results(&filter, &first, paging.needed())).await?))
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TimingsDeleted {
    results: u64,
}

/// Delete operator timings
///
/// All whose keys have the given parts, of which there must be at least one.
#[utoipa::path(
    delete, path = "/v1/operators", tag = "operators", params(Key),
    responses((status = OK, body = TimingsDeleted)),
)]
pub async fn delete_timings(
    State(app): State<App>,
    Params(filter): Params<Key>,
) -> Answer<Json<TimingsDeleted>> {
    filter.check_text()?;
    if filter == Key::default() {
        return Err(Error::invalid("say which timings to delete, such as ?hardware=910b").into());
    }
    Ok(Json(TimingsDeleted { results: app.call_store(app.store.delete_timings(&filter)).await? }))
}
