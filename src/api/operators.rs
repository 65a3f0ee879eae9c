//! /v1/operators

use std::collections::HashSet;

use axum::Json;
use axum::extract::State;
use chrono::Utc;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::extract::{Body, File, Params, Split};
use super::problem::Answer;
use super::respond::{Page, Pages, Paging, Tagged};
use crate::bounds::{check_count, check_rows};
use crate::catalog::Measurement;
use crate::error::{Error, Result};
use crate::formats::manifest::Manifest;
use crate::formats::{Parsed, Rows, ascend, autotvm, json};
use crate::service::{ApplyOptions, Lane};
use crate::store::NewTimings;
use crate::timings::{self, Call, Estimate, Index, Key, Lookup, Outcome, Timing};

const MAX_ASKED: u32 = 10_000;
/// Stored keys that one question may draw on.
const MAX_CONSULTED: usize = 200_000;

#[derive(Debug, Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Ascend,
    Autotvm,
    Json,
}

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
    rows: Vec<Rows>,
}

fn read(text: &str, format: Option<Source>, given: &Key) -> Result<Parsed<Outcome>> {
    let mut lines = text.lines().map(str::trim_start).filter(|line| !line.starts_with('#'));
    let detected = match lines.find_map(|line| line.chars().next()) {
        Some('[') => Source::Json,
        Some('{') => Source::Autotvm,
        _ => Source::Ascend,
    };
    match format.unwrap_or(detected) {
        Source::Ascend => ascend::read(text, given),
        Source::Autotvm => autotvm::read(text, given),
        Source::Json => {
            let mut outcomes: Vec<Outcome> = json::parse(text)?;
            check_rows(outcomes.len())?;
            for (number, outcome) in (1..).zip(&mut outcomes) {
                outcome.key = outcome.key.or(given);
                outcome.validate().map_err(|error| error.within(format!("result {number}")))?;
            }
            Ok(outcomes.into())
        }
    }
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
        let Parsed { records, rows, .. } = read(&file.text()?, options.format, &given)?;
        Ok((NewTimings::of(&records, Utc::now()), records.len(), rows))
    };
    let (new, results, rows) = app.executor.run(Lane::Catalog, parse).await?;
    let dry_run = options.dry_run == Some(true);
    let new_results = app.ask(app.store.add_timings(&new, dry_run)).await?;
    Ok(Json(TimingsAdded { dry_run, results, new_results, keys: new.key_count(), rows }))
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
    let timings = app.ask(app.store.timings(&[filter], first, paging.needed())).await?;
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
    Ok(paging.page(app.ask(app.store.timing_results(&filter, &first, paging.needed())).await?))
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
    Ok(Json(TimingsDeleted { results: app.ask(app.store.delete_timings(&filter)).await? }))
}

/// Completes each key with `shared`, and loads the timings of the same types on the same hardware.
async fn consult(app: &App, keys: Vec<&mut Key>, shared: &Key) -> Result<Vec<Timing>> {
    check_count("operators", keys.len() as u32, 1..=MAX_ASKED)
        .map_err(|error| error.within("in number"))?;
    let mut families = HashSet::new();
    for (number, key) in (1..).zip(keys) {
        *key = key.or(shared);
        key.validate().map_err(|error| error.within(format!("operator {number}")))?;
        families.insert(
            Key { kind: key.kind.clone(), hardware: key.hardware.clone(), ..Key::default() }
                .or(shared),
        );
    }
    let timings =
        app.ask(app.store.timings(&Vec::from_iter(families), "", MAX_CONSULTED + 1)).await?;
    if timings.len() > MAX_CONSULTED {
        let message = format!(
            "over {MAX_CONSULTED} stored keys are of these types; narrow them in the query"
        );
        return Err(Error::invalid(message));
    }
    Ok(timings)
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"operators": [{"type": "MatMul", "input_shapes": "4096,1536;12288,1536"}]}))]
pub struct LookupRequest {
    operators: Vec<Key>,
}

/// Ask which operators are measured, failed or unmeasured
///
/// The query gives the parts that all the keys share.
#[utoipa::path(
    post, path = "/v1/operators/lookups", tag = "operators", params(Key), request_body = LookupRequest,
    responses((status = OK, body = Page<Lookup>)),
)]
pub async fn look_up(
    State(app): State<App>,
    Params(shared): Params<Key>,
    Body(LookupRequest { mut operators }): Body<LookupRequest>,
) -> Answer<Json<Page<Lookup>>> {
    let timings = consult(&app, operators.iter_mut().collect(), &shared).await?;
    let job = move || {
        let index = Index::of(&timings);
        Ok(operators.into_iter().map(|key| index.look_up(key)).collect())
    };
    Ok(Json(Page { items: app.executor.run(Lane::Solves, job).await?, next_cursor: None }))
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"operators": [{"key": {"type": "MatMul", "input_shapes": "4096,1536;12288,1536"}, "count": 24}]}))]
pub struct EstimateRequest {
    operators: Vec<Call>,
    /// Store it as a measurement that is marked as an estimate. Every operator must be covered.
    store_as: Option<StoreAs>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StoreAs {
    model: String,
    batch: u32,
    input: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Estimated {
    #[serde(flatten)]
    estimate: Estimate,
    /// The upload that stored it, if one did.
    upload: Option<i64>,
}

/// Estimate a model from its operators
///
/// Exact matches first, then a regression on size within the type. The query gives the parts
/// that all the keys share.
#[utoipa::path(
    post, path = "/v1/operators/estimates", tag = "operators", params(Key), request_body = EstimateRequest,
    responses((status = OK, body = Estimated)),
)]
pub async fn estimate(
    State(app): State<App>,
    Params(shared): Params<Key>,
    Body(EstimateRequest { mut operators, store_as }): Body<EstimateRequest>,
) -> Answer<Json<Estimated>> {
    let timings =
        consult(&app, operators.iter_mut().map(|call| &mut call.key).collect(), &shared).await?;
    let hardware = operators[0].key.hardware.clone();
    if operators.iter().any(|call| call.key.hardware != hardware) {
        return Err(Error::field("hardware", "must be the same for every operator").into());
    }
    let estimate =
        app.executor.run(Lane::Solves, move || Ok(timings::estimate(&operators, &timings))).await?;
    let Some(StoreAs { model, batch, input }) = store_as else {
        return Ok(Json(Estimated { estimate, upload: None }));
    };
    if estimate.covered_share < 1.0 {
        let complaint = format!(
            "is refused, because only {:.1}% of the calls have a time; ask without it to see which lack one",
            (1000.0 * estimate.covered_share).floor() / 10.0
        );
        return Err(Error::field("store_as", complaint).into());
    }
    let (hardware, latency_ms) = (hardware.unwrap_or_default(), Some(estimate.latency_ms));
    let run = Measurement {
        model,
        hardware,
        input,
        batch,
        latency_ms,
        estimated: true,
        ..Default::default()
    };
    let applied = app.apply(Manifest::of(vec![run]), ApplyOptions::default()).await?;
    Ok(Json(Estimated { estimate, upload: applied.upload.upload }))
}
