//! /v1/measurements

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;

use super::App;
use super::extract::{Body, Files, Params, Split};
use super::problem::Answer;
use super::respond::{Page, Paging, Tagged};
use super::runs::{self, Uploaded, matches};
use crate::catalog::{Gaps, Grid, Measurement, SeriesKey};
use crate::formats::import;
use crate::service::{Applied, ApplyOptions, Lane};
use crate::store::HistoryFilter;

/// Upload measurements
///
/// Takes a JSON array, CSV with the same names as columns, or a file of perf_analyzer, Model
/// Analyzer or Splitwise. Several files go as a form: `curl -F a=@inference.csv -F b=@gpu.csv`.
/// The upload is stored whole or not at all, and the profiles are fitted before the answer. New
/// models and hardware are created.
#[utoipa::path(
    post, path = "/v1/measurements", tag = "measurements", params(ApplyOptions, import::Options),
    request_body(content(
        (Vec<Measurement> = "application/json"),
        (String = "text/csv",
            example = "model,hardware,batch,latency_ms\nreranker,l4,1,12\nreranker,l4,8,40\n"),
    )),
    responses((status = CREATED, body = Applied),
        (status = OK, description = "Nothing was stored", body = Applied)),
)]
pub async fn upload_measurements(
    State(app): State<App>,
    Split(options, given): Split<ApplyOptions, import::Options>,
    files: Files,
) -> Answer<Uploaded> {
    let name = given.file.as_ref().map(|file| given.name_for(file));
    runs::upload(&app, files, name, options, move |files| import::measurements(files, &given)).await
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    model: Option<String>,
    hardware: Option<String>,
    input: Option<String>,
    batch: Option<u32>,
    /// Only failed runs, or only successful ones.
    failed: Option<bool>,
    /// Every run ever sent, oldest first, instead of those that count now.
    history: Option<bool>,
    /// The runs of one upload, even a reverted one.
    upload: Option<i64>,
    cursor: Option<String>,
    limit: Option<u32>,
}

impl Filter {
    fn passes(&self, run: &Measurement) -> bool {
        matches(&self.model, Some(&run.model))
            && matches(&self.hardware, Some(&run.hardware))
            && matches(&self.input, run.input.as_ref())
            && self.batch.is_none_or(|batch| batch == run.batch)
            && self.failed.is_none_or(|failed| failed == run.error.is_some())
    }
}

/// List measurements
///
/// By default those that count: for each model, hardware, input and batch size, the newest
/// upload's, with its repeats combined by their median. Failed runs are included.
#[utoipa::path(
    get, path = "/v1/measurements", tag = "measurements", params(Filter),
    responses((status = OK, body = Page<Measurement>)),
)]
pub async fn list_measurements(
    State(app): State<App>,
    Params(filter): Params<Filter>,
) -> Answer<Tagged<Page<Measurement>>> {
    let Filter { model, hardware, input, upload, cursor, limit, .. } = &filter;
    let narrowed = HistoryFilter {
        model: model.as_deref(),
        hardware: hardware.as_deref(),
        input: input.as_deref(),
        upload: *upload,
    };
    runs::check_names(narrowed)?;
    if filter.history == Some(true) || upload.is_some() {
        let wanted = |run: &Measurement| filter.passes(run);
        return runs::history(&app, narrowed, wanted, cursor.as_deref(), *limit).await;
    }
    let paging = Paging::<(String, String, Option<String>, u32)>::new(cursor.as_deref(), *limit)?;
    let first = paging
        .first
        .clone()
        .unwrap_or_else(|| (model.clone().unwrap_or_default(), String::new(), None, 0));
    let (model, hardware, input, _) = first.clone();
    let snapshot = app.snapshot();
    let runs = snapshot
        .catalog
        .series
        .range(SeriesKey { model, hardware, input }..)
        .flat_map(|(_, series)| series.current());
    let keyed = runs.filter(|run| filter.passes(run)).map(|run| {
        ((run.model.clone(), run.hardware.clone(), run.input.clone(), run.batch), run.clone())
    });
    Ok(paging.page(keyed.filter(|(key, _)| *key >= first)))
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Selection {
    #[param(example = "example")]
    model: String,
    hardware: Option<String>,
    input: Option<String>,
}

/// Delete a model's measurements
///
/// Their history goes too. Refused while a pipeline uses them; revert the upload instead.
#[utoipa::path(
    delete, path = "/v1/measurements", tag = "measurements", params(Selection),
    responses((status = NO_CONTENT)),
)]
pub async fn delete_measurements(
    State(app): State<App>,
    Params(chosen): Params<Selection>,
) -> Answer<StatusCode> {
    let deletion = app.write(false, move |edit| {
        edit.delete_runs::<Measurement>(|key| {
            key.model == chosen.model
                && matches(&chosen.hardware, Some(&key.hardware))
                && matches(&chosen.input, key.input.as_ref())
        })
    });
    deletion.await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Ask what is left to measure
///
/// Sorts a grid of models, hardware and batch sizes into missing, known and failed points. The
/// most informative of the missing come first. Nothing is stored.
#[utoipa::path(
    post, path = "/v1/measurements/gaps", tag = "measurements", request_body = Grid,
    responses((status = OK, body = Gaps)),
)]
pub async fn gaps(State(app): State<App>, Body(grid): Body<Grid>) -> Answer<Json<Gaps>> {
    let snapshot = app.snapshot();
    Ok(Json(app.executor.run(Lane::Solves, move || grid.gaps(&snapshot.catalog)).await?))
}
