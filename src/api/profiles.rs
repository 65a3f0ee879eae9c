//! /v1/models/{name}/profiles

use std::sync::Arc;

use axum::extract::{Path, State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::engines::EngineView;
use super::extract::Params;
use super::problem::Answer;
use super::respond::{Page, Pages, Paging, Tagged};
use crate::base::error::{Error, Kind, Result};
use crate::catalog::engine_profile::EngineProfile;
use crate::catalog::profile::{CurvePoint, Fit, Profile};
use crate::catalog::{Catalog, Model, SeriesKey};
use crate::service::Lane;
use crate::snapshot::Document;

/// What is fitted for a model on a hardware: a latency curve from its measurements, an engine from
/// its benchmarks, or both.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Profile)]
pub struct ProfileView {
    model: String,
    hardware: String,
    input: Option<String>,
    /// The newest upload that it rests on.
    version: i64,
    curve: Vec<CurvePoint>,
    /// Null without measurements.
    fit: Option<Fit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    engine: Option<EngineView>,
}

impl ProfileView {
    /// None if there is neither.
    fn new(
        key: &SeriesKey,
        profile: Option<&Profile>,
        engine: Option<&EngineProfile>,
    ) -> Option<Self> {
        let SeriesKey { model, hardware, input } = key.clone();
        let curve = profile.map(|profile| curve(profile, &profile.usual_batches()));
        Some(Self {
            model,
            hardware,
            input,
            version: profile.map(|one| one.version).max(engine.map(|one| one.version))?,
            curve: curve.transpose().ok()?.unwrap_or_default(),
            fit: profile.map(|profile| profile.fit.clone()),
            engine: engine.map(EngineView::from),
        })
    }
}

fn curve(profile: &Profile, batches: &[u32]) -> Result<Vec<CurvePoint>> {
    batches.iter().map(|&batch| profile.point(batch)).collect()
}

/// List a model's profiles
#[utoipa::path(
    get, path = "/v1/models/{name}/profiles", tag = "models",
    params(("name" = String, Path, example = "bert-large"), Pages),
    responses((status = OK, body = Page<ProfileView>)),
)]
pub async fn list_profiles(
    State(app): State<App>,
    Path(name): Path<String>,
    Params(pages): Params<Pages>,
) -> Answer<Tagged<Page<ProfileView>>> {
    let paging: Paging<(String, Option<String>)> = pages.paging()?;
    let snapshot = app.snapshot();
    Model::get(&snapshot, &name)?;
    let views = snapshot.catalog.series_of(&name).filter_map(|(key, series)| {
        let position = Some((key.hardware.clone(), key.input.clone()))
            .filter(|at| Some(at) >= paging.first.as_ref())?;
        Some((
            position,
            ProfileView::new(key, series.profile.as_deref(), series.engine.as_deref())?,
        ))
    });
    Ok(paging.page(views))
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Question {
    /// Batch sizes, separated by commas: by default the measured ones and the powers of
    /// two between.
    #[param(example = "3,6")]
    batches: Option<String>,
    /// The input class, if the measurements have one.
    input: Option<String>,
}

/// Get one profile
#[utoipa::path(
    get, path = "/v1/models/{name}/profiles/{hardware}", tag = "models",
    params(
        ("name" = String, Path, example = "bert-large"),
        ("hardware" = String, Path, example = "a30"), Question
    ),
    responses((status = OK, body = ProfileView)),
)]
pub async fn get_profile(
    State(app): State<App>,
    Path((model, hardware)): Path<(String, String)>,
    Params(question): Params<Question>,
) -> Answer<Tagged<ProfileView>> {
    let sizes = |list: String| {
        list.split(',').map(|size| size.trim().parse()).collect::<Result<Vec<u32>, _>>()
    };
    let batches = question.batches.map(sizes).transpose();
    let batches = batches
        .map_err(|_| Error::field("batches", "must be whole numbers separated by commas"))?;
    let key = SeriesKey { model, hardware, input: question.input };
    let catalog = Arc::clone(&app.snapshot().catalog);
    let series = catalog.series.get(&key).cloned().unwrap_or_default();
    let mut engine = series.engine.clone();
    if engine.is_none() && series.profile.is_none() && key.input.is_none() {
        // Seeding one from phase timings is a fit.
        let (catalog, key) = (Arc::clone(&catalog), key.clone());
        let seed = move || Ok(catalog.engine_to_plan_with(&key.model, &key.hardware));
        engine = app.executor.run(Lane::Solves, seed).await?;
    }
    let Some(mut view) = ProfileView::new(&key, series.profile.as_deref(), engine.as_deref())
    else {
        return Err(no_profile(&catalog, &key).into());
    };
    if let Some(batches) = batches {
        let complaint = "needs measurements; for a language model, ask for predictions instead";
        let profile = series.profile.as_ref().ok_or_else(|| Error::field("batches", complaint))?;
        view.curve = curve(profile, &batches)?;
    }
    Ok(Tagged(view))
}

fn no_profile(catalog: &Catalog, key: &SeriesKey) -> Error {
    let all = catalog.series_of(&key.model);
    let profiled = all.filter(|(_, series)| series.profile.is_some() || series.engine.is_some());
    let others =
        Vec::from_iter(profiled.take(10).map(|(key, _)| format!("; there is one for {key}")));
    let message =
        format!("{key} has no successful measurement, and so no profile{}", others.concat());
    Error::new(Kind::NotFound, message)
}
