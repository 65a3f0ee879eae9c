//! /v1/models/{name}/profiles

use axum::extract::{Path, State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::extract::Params;
use super::problem::Answer;
use super::respond::{Page, Pages, Paging, Tagged};
use crate::base::error::{Error, Kind, Result};
use crate::catalog::profile::{CurvePoint, Fit, Profile};
use crate::catalog::{Model, SeriesKey};
use crate::snapshot::Document;

/// The fitted latency curve of a model on a hardware.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Profile)]
pub struct ProfileView {
    model: String,
    hardware: String,
    input: Option<String>,
    /// The newest upload that it rests on.
    version: i64,
    curve: Vec<CurvePoint>,
    fit: Fit,
}

impl ProfileView {
    fn new(key: &SeriesKey, profile: &Profile, batches: Option<Vec<u32>>) -> Result<Self> {
        let SeriesKey { model, hardware, input } = key.clone();
        let batches = batches.unwrap_or_else(|| profile.usual_batches());
        let curve = batches.into_iter().map(|batch| profile.point(batch)).collect::<Result<_>>()?;
        Ok(Self {
            model,
            hardware,
            input,
            version: profile.version,
            curve,
            fit: profile.fit.clone(),
        })
    }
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
        Some((position, ProfileView::new(key, series.profile.as_ref()?, None).ok()?))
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
    let snapshot = app.snapshot();
    let Some(profile) =
        snapshot.catalog.series.get(&key).and_then(|series| series.profile.as_ref())
    else {
        let profiled =
            snapshot.catalog.series_of(&key.model).filter(|(_, series)| series.profile.is_some());
        let others: Vec<String> =
            profiled.take(10).map(|(key, _)| format!("; there is one for {key}")).collect();
        let message =
            format!("{key} has no successful measurement, and so no profile{}", others.concat());
        return Err(Error::new(Kind::NotFound, message).into());
    };
    Ok(Tagged(ProfileView::new(&key, profile, batches)?))
}
