//! Questions on kernel timings: what is measured, and what a model would take.

use std::collections::HashSet;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::App;
use super::extract::{Body, Params};
use super::problem::Answer;
use super::respond::Page;
use crate::base::bounds::check_count;
use crate::base::error::{Error, Result};
use crate::catalog::Measurement;
use crate::formats::manifest::Manifest;
use crate::service::{ApplyOptions, Lane};
use crate::sources::kernels::{self, Call, Estimate, Index, Key, Lookup, Timing};

const MAX_ASKED: u32 = 10_000;
/// Stored keys that one question may draw on.
const MAX_CONSULTED: usize = 200_000;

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
        app.call_store(app.store.timings(&Vec::from_iter(families), "", MAX_CONSULTED + 1)).await?;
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
#[schema(example = json!({
    "operators": [{"type": "MatMul", "input_shapes": "4096,1536;12288,1536"}]
}))]
pub struct LookupRequest {
    operators: Vec<Key>,
}

/// Ask which operators are measured, failed or unmeasured
///
/// The query gives the parts that all the keys share.
#[utoipa::path(
    post, path = "/v1/operators/lookups", tag = "operators", params(Key),
    request_body = LookupRequest,
    responses((status = OK, body = Page<Lookup>)),
)]
pub async fn look_up(
    State(app): State<App>,
    Params(shared): Params<Key>,
    Body(LookupRequest { operators: mut kernels }): Body<LookupRequest>,
) -> Answer<Json<Page<Lookup>>> {
    let timings = consult(&app, kernels.iter_mut().collect(), &shared).await?;
    let job = move || {
        let index = Index::of(&timings);
        Ok(kernels.into_iter().map(|key| index.look_up(key)).collect())
    };
    Ok(Json(Page { items: app.executor.run(Lane::Solves, job).await?, next_cursor: None }))
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({
    "operators": [{"key": {"type": "MatMul", "input_shapes": "4096,1536;12288,1536"}, "count": 24}]
}))]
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
    post, path = "/v1/operators/estimates", tag = "operators", params(Key),
    request_body = EstimateRequest,
    responses((status = OK, body = Estimated)),
)]
pub async fn estimate(
    State(app): State<App>,
    Params(shared): Params<Key>,
    Body(EstimateRequest { operators: mut kernels, store_as }): Body<EstimateRequest>,
) -> Answer<Json<Estimated>> {
    let timings =
        consult(&app, kernels.iter_mut().map(|call| &mut call.key).collect(), &shared).await?;
    let hardware = kernels[0].key.hardware.clone();
    if kernels.iter().any(|call| call.key.hardware != hardware) {
        return Err(Error::field("hardware", "must be the same for every operator").into());
    }
    let estimate =
        app.executor.run(Lane::Solves, move || Ok(kernels::estimate(&kernels, &timings))).await?;
    let Some(StoreAs { model, batch, input }) = store_as else {
        return Ok(Json(Estimated { estimate, upload: None }));
    };
    if estimate.covered_share < 1.0 {
        let complaint = format!(
            "is refused, because only {:.1}% of the calls have a time; ask without it to see \
             which lack one",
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
