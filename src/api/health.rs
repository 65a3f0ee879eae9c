//! Probes and metrics.

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use serde::Serialize;
use utoipa::ToSchema;

use super::App;

#[derive(Debug, Serialize, ToSchema)]
pub struct Health {
    #[schema(example = "ok")]
    status: &'static str,
}

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", tag = "service", responses((status = OK, body = Health)))]
pub async fn healthz() -> Json<Health> {
    Json(Health { status: "ok" })
}

/// Whether it can answer
///
/// The port opens only once a snapshot is loaded. Reads then come from memory, so a database
/// outage takes no instance out of service.
#[utoipa::path(get, path = "/readyz", tag = "service", responses((status = OK, body = Health)))]
pub async fn readyz() -> Json<Health> {
    Json(Health { status: "ready" })
}

/// Metrics for Prometheus
#[utoipa::path(
    get, path = "/metrics", tag = "service",
    responses((status = OK, body = String, content_type = "application/openmetrics-text")),
)]
pub async fn metrics(State(app): State<App>) -> impl IntoResponse {
    let snapshot = app.snapshot();
    let mut registry = Registry::with_prefix("trimtab");
    registry.register(
        "revision",
        "The last write that this instance has seen",
        ConstGauge::new(snapshot.revision),
    );
    registry.register(
        "pipelines",
        "Stored pipelines",
        ConstGauge::new(snapshot.pipelines.len() as i64),
    );
    registry.register(
        "profiles",
        "Measured profiles",
        ConstGauge::new(snapshot.catalog.series.len() as i64),
    );
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .expect("a String takes any text");
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
