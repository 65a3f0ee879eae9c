//! /v1/benchmarks

use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;

use super::App;
use super::extract::{Files, Params, Split};
use super::problem::Answer;
use super::respond::{Page, Paging, Tagged};
use super::runs::{self, Uploaded, matches};
use crate::catalog::{Benchmark, SeriesKey};
use crate::formats::benchmarks;
use crate::service::{Applied, ApplyOptions};
use crate::store::HistoryFilter;

/// Upload benchmarks
///
/// Takes a JSON array, CSV with the same names as columns, or the results of `vllm bench serve`,
/// SGLang, GuideLLM, AIPerf or inference-perf, for which `rows` says which runs were used and why
/// not the others. Several files go as a form: `curl -F a=@first.json -F b=@second.json`. The
/// upload is stored whole or not at all, and the profiles are fitted before the answer. New models
/// and hardware are created.
#[utoipa::path(
    post, path = "/v1/benchmarks", tag = "benchmarks", params(ApplyOptions, benchmarks::Options),
    request_body(content(
        (Vec<Benchmark> = "application/json"),
        (String = "text/csv",
            example = "model,hardware,concurrency,prompt_tokens,output_tokens,\
                       ttft_mean_ms,tpot_mean_ms\n\
                       writer,l4,1,512,128,95,31\nwriter,l4,8,512,128,240,38\n"),
    )),
    responses((status = CREATED, body = Applied),
        (status = OK, description = "Nothing was stored", body = Applied)),
)]
pub async fn upload_benchmarks(
    State(app): State<App>,
    Split(options, given): Split<ApplyOptions, benchmarks::Options>,
    files: Files,
) -> Answer<Uploaded> {
    let name = given.file.as_ref().map(|file| given.name_for(file));
    runs::upload(&app, files, name, options, move |files| benchmarks::read(files, &given)).await
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    model: Option<String>,
    hardware: Option<String>,
    /// Every run ever sent, oldest first, instead of those that count now.
    history: Option<bool>,
    /// The runs of one upload, even a reverted one.
    upload: Option<i64>,
    cursor: Option<String>,
    limit: Option<u32>,
}

/// List benchmarks
///
/// By default those that count: for each model, hardware, load, lengths and limits, all the runs
/// of the newest upload.
#[utoipa::path(
    get, path = "/v1/benchmarks", tag = "benchmarks", params(Filter),
    responses((status = OK, body = Page<Benchmark>)),
)]
pub async fn list_benchmarks(
    State(app): State<App>,
    Params(filter): Params<Filter>,
) -> Answer<Tagged<Page<Benchmark>>> {
    let Filter { model, hardware, history, upload, cursor, limit } = filter;
    let narrowed = HistoryFilter {
        model: model.as_deref(),
        hardware: hardware.as_deref(),
        input: None,
        upload,
    };
    runs::check_names(narrowed)?;
    if history == Some(true) || upload.is_some() {
        return runs::history(&app, narrowed, |_| true, cursor.as_deref(), limit).await;
    }
    let paging = Paging::<(String, String, usize)>::new(cursor.as_deref(), limit)?;
    let (first_model, first_hardware, skipped) = paging.first.clone().unwrap_or_default();
    let first = SeriesKey { model: first_model, hardware: first_hardware, input: None };
    let snapshot = app.snapshot();
    let chosen = snapshot.catalog.series.range(&first..).filter(|(key, _)| {
        matches(&model, Some(&key.model)) && matches(&hardware, Some(&key.hardware))
    });
    let runs = chosen.flat_map(|(key, series)| {
        series.benchmarks().enumerate().skip(if *key == first { skipped } else { 0 })
    });
    Ok(paging
        .page(runs.map(|(at, run)| ((run.model.clone(), run.hardware.clone(), at), run.clone()))))
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Selection {
    #[param(example = "example")]
    model: String,
    hardware: Option<String>,
}

/// Delete a model's benchmarks
///
/// Their history goes too. Refused while a pipeline uses them; revert the upload instead.
#[utoipa::path(
    delete, path = "/v1/benchmarks", tag = "benchmarks", params(Selection),
    responses((status = NO_CONTENT)),
)]
pub async fn delete_benchmarks(
    State(app): State<App>,
    Params(chosen): Params<Selection>,
) -> Answer<StatusCode> {
    let deletion = app.write(false, move |edit| {
        edit.delete_runs::<Benchmark>(|key| {
            key.model == chosen.model && matches(&chosen.hardware, Some(&key.hardware))
        })
    });
    deletion.await?;
    Ok(StatusCode::NO_CONTENT)
}
