//! The read-only dashboard: pages drawn on the server, with no script and nothing from elsewhere.
//! The templates escape all text.

mod chart;
mod frontier;
mod graph;
mod history;
mod layout;
mod model;
mod overview;
mod pipeline;
mod replay;

use axum::Router;
use axum::routing::get;

use super::App;

pub fn routes() -> Router<App> {
    Router::new()
        .route("/", get(overview::pipelines))
        .route("/ui/models", get(overview::models))
        .route("/ui/models/{name}", get(model::page))
        .route("/ui/pipelines/{name}", get(pipeline::page))
        .route("/ui/pipelines/{name}/replay", get(replay::of_sample).post(replay::of_file))
}
