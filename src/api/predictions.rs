//! /v1/benchmarks/predictions

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;

use super::App;
use super::extract::Body;
use super::problem::Answer;
use super::respond::Page;
use crate::base::bounds::MAX_PREDICTIONS;
use crate::base::cancel::Cancel;
use crate::base::error::{Error, Result};
use crate::catalog::{Benchmark, Catalog};

/// A benchmark that was simulated and not run.
#[derive(Debug, Serialize, ToSchema)]
pub struct PredictedBenchmark {
    /// The fields of a `Benchmark`, with predicted results.
    #[serde(flatten)]
    #[schema(value_type = std::collections::BTreeMap<String, serde_json::Value>)]
    run: Benchmark,
    /// False if it asks more of a replica than any stored benchmark did, or than it can keep up with.
    /// The results are then unsure, by several times in the tail of TTFT.
    covered: bool,
}

/// Predict benchmarks
///
/// Each row is a benchmark without results. It is run on the fitted engine, from empty and for as
/// many `requests` as it gives. Limits that it leaves out are the profile's. Nothing is stored.
#[utoipa::path(
    post, path = "/v1/benchmarks/predictions", tag = "benchmarks",
    request_body(content = Vec<Benchmark>, example = json!([{
        "model": "llama-8b", "hardware": "h100", "load": "poisson", "rate_rps": 3,
        "prompt_tokens": 1024, "output_tokens": 256
    }])),
    responses((status = OK, body = Page<PredictedBenchmark>)),
)]
pub async fn predict_benchmarks(
    State(app): State<App>,
    Body(rows): Body<Vec<Benchmark>>,
) -> Answer<Json<Page<PredictedBenchmark>>> {
    if rows.len() > MAX_PREDICTIONS {
        let message = format!("at most {MAX_PREDICTIONS} rows are predicted at once; split them");
        return Err(Error::invalid(message).into());
    }
    let catalog = std::sync::Arc::clone(&app.snapshot().catalog);
    let predict_all = move |cancel: &Cancel| {
        let predict_row = |(index, row): (usize, &Benchmark)| {
            cancel.check()?;
            predict(&catalog, row).map_err(|error| error.within(format!("row {}", index + 1)))
        };
        rows.iter().enumerate().map(predict_row).collect()
    };
    Ok(Json(Page { items: app.executor.simulate(predict_all).await?, next_cursor: None }))
}

fn predict(catalog: &Catalog, row: &Benchmark) -> Result<PredictedBenchmark> {
    row.validate_setting()?;
    let Benchmark { model, hardware, .. } = row;
    let Some(engine) = catalog.engine_to_plan_with(model, hardware) else {
        return Err(Error::invalid(format!(
            "`{model}` on `{hardware}` has no benchmark to predict from"
        )));
    };
    let (run, covered) = engine.predict(row);
    Ok(PredictedBenchmark { run, covered })
}
