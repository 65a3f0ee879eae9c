//! /v1/export and /v1/import

use std::collections::BTreeMap;

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::Serialize;
use tokio_util::io::ReaderStream;
use utoipa::ToSchema;

use super::App;
use super::extract::next_piece;
use super::problem::{Answer, Problem};
use crate::service::Spool;

const MAX_BACKUP_BYTES: u64 = 32 << 30;

/// Export everything
///
/// Hardware, models, every upload, pipelines with their decisions, operator timings and
/// telemetry, as they were at one instant.
#[utoipa::path(
    get, path = "/v1/export", tag = "service",
    responses((status = OK, body = String, content_type = "application/x-ndjson")),
)]
pub async fn export(State(app): State<App>) -> Answer<impl IntoResponse> {
    let _only = app.begin_backup()?;
    let lines = ReaderStream::with_capacity(app.export().await?, 1 << 16);
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)))
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Imported {
    /// By table.
    rows: BTreeMap<String, u64>,
}

/// Import an export
///
/// Whole or not at all, and only into a service that holds nothing yet.
#[utoipa::path(
    post, path = "/v1/import", tag = "service",
    request_body(content = String, content_type = "application/x-ndjson"),
    responses((status = OK, body = Imported)),
)]
pub async fn import(State(app): State<App>, body: Body) -> Answer<Json<Imported>> {
    let _only = app.begin_backup()?;
    let (announced, mut body) = (body.size_hint().lower(), body.into_data_stream());
    let (mut spool, mut received) = (Spool::new()?, 0);
    while announced.max(received) <= MAX_BACKUP_BYTES {
        let Some(piece) = next_piece(&mut body).await? else {
            return Ok(Json(Imported { rows: app.import(spool).await? }));
        };
        received += piece.len() as u64;
        spool.write(&piece).await?;
    }
    let detail = format!("a backup holds at most {} GiB; use pg_dump", MAX_BACKUP_BYTES >> 30);
    Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail))
}
