//! What a pipeline needs in a cluster: KEDA's manifests, and a check of its Prometheus queries.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::header;
use axum::response::IntoResponse;
use serde::Deserialize;
use utoipa::IntoParams;

use super::App;
use super::extract::Params;
use super::problem::Answer;
use super::respond::Page;
use crate::base::error::{Error, Result};
use crate::clients::address;
use crate::kubernetes::keda;
use crate::pipeline::PipelineSpec;
use crate::service::{QueryOutcome, Status};
use crate::snapshot::Snapshot;

const USUAL_SECRET: &str = "trimtab-keda";

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct KedaQuery {
    /// This service's address, as KEDA reaches it.
    #[param(example = "http://trimtab.trimtab:8080")]
    url: String,
    /// The Secret in the pipeline's namespace whose key `token` holds a read token. If the
    /// service needs tokens, it is `trimtab-keda` by default.
    secret: Option<String>,
    /// False leaves the HPA's `tolerance` out, for versions of KEDA that do not know the field.
    #[param(default = true)]
    tolerance: Option<bool>,
    /// Answer 409 until every stage is decided and its pods have been seen. Applied before that,
    /// the manifests wake idle Deployments, or stop one that serves.
    ready: Option<bool>,
    /// One of KServe's LLMInferenceServices. The answer is then a merge patch for its `spec.scaling`.
    target: Option<String>,
}

/// Generate KEDA's manifests
///
/// A ScaledObject for each of the pipeline's `targets`, and for each removed one that is still
/// draining. All have the label `trimtab/pipeline`, to prune by.
#[utoipa::path(
    get, path = "/v1/pipelines/{name}/keda", tag = "kubernetes",
    params(("name" = String, Path, example = "demo-live"), KedaQuery),
    responses((status = OK, body = String, content_type = "application/yaml")),
)]
pub async fn keda_manifests(
    State(app): State<App>,
    Path(name): Path<String>,
    Params(query): Params<KedaQuery>,
) -> Answer<impl IntoResponse> {
    let url = address("url", &query.url)?;
    let usual_secret = app.settings.access.needs_tokens().then_some(USUAL_SECRET);
    let (snapshot, status) = (app.snapshot(), app.status(&name)?);
    let (pipeline, state) = (&snapshot.entry(&name)?.spec, &status.committed.state);
    let removed = state.decision.iter().flat_map(|decision| &decision.removed_targets);
    let removed =
        removed.filter(|removed| snapshot.other_owner(pipeline, removed.target.name()).is_none());
    let options = keda::Options {
        url: url.as_str(),
        secret: query.secret.as_deref().or(usual_secret),
        sets_tolerance: query.tolerance != Some(false),
        removed: &Vec::from_iter(removed),
        patched: query.target.as_deref(),
    };
    let mut yaml = keda::manifests(pipeline, options)?;
    // A target that no profile covers would never get an answer.
    snapshot.resolved_for_decisions(&name)?;
    match check_ready(&snapshot, pipeline, &status) {
        Ok(()) => {}
        Err(error) if query.ready == Some(true) => return Err(error.into()),
        // As a quoted string, no name in it can end the comment.
        Err(error) => yaml.insert_str(0, &format!("# Not ready to apply: {:?}\n", error.message)),
    }
    Ok(([(header::CONTENT_TYPE, "application/yaml")], yaml))
}

fn check_ready(snapshot: &Snapshot, pipeline: &PipelineSpec, status: &Status) -> Result<()> {
    for name in pipeline.targets().map(|(_, target)| target.name()) {
        if let Some(other) = snapshot.other_owner(pipeline, name) {
            let message = format!("pipeline `{other}` has the target `{name}` too");
            return Err(Error::conflict(message));
        }
    }
    let decision = status.advice()?;
    for stage in &pipeline.stages {
        decision.replicas(stage, Default::default())?;
        if !status.committed.state.knows_pods_of(&stage.name) {
            return Err(Error::conflict(format!(
                "the pods of stage `{}` have not been seen; the pipeline's /queries says why",
                stage.name
            )));
        }
    }
    Ok(())
}

/// Try the pipeline's Prometheus queries
///
/// Runs them now, and gives each one's value or problem. Nothing is stored.
#[utoipa::path(
    get, path = "/v1/pipelines/{name}/queries", tag = "kubernetes",
    params(("name" = String, Path, example = "demo")),
    responses((status = OK, body = Page<QueryOutcome>)),
)]
pub async fn try_queries(
    State(app): State<App>,
    Path(name): Path<String>,
) -> Answer<Json<Page<QueryOutcome>>> {
    let pipeline = Arc::clone(&app.snapshot().entry(&name)?.spec);
    let items = match pipeline.poll_interval_s() {
        Some(_) => app.query(&pipeline).await?.1,
        None => Vec::new(),
    };
    Ok(Json(Page { items, next_cursor: None }))
}
