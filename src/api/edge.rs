//! What every request passes through: the access rules, conditional reads, and the log.

use std::any::Any;
use std::time::Instant;

use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tower_http::catch_panic::CatchPanicLayer;

use super::extract::text_of;
use super::problem::{self, Problem};
use super::{App, access};
use crate::service::error_of_panic;

/// Answers a handler's panic with a 500, which is counted and logged like any other.
pub fn panic_guard() -> CatchPanicLayer<fn(Box<dyn Any + Send>) -> Response> {
    CatchPanicLayer::custom(|panic| Problem::from(error_of_panic(&*panic)).into_response())
}

pub async fn handle(State(app): State<App>, mut request: Request, next: Next) -> Response {
    let started = Instant::now();
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let cached =
        request.headers().get(header::IF_NONE_MATCH).filter(|_| method == Method::GET).cloned();
    let mut response = match access::refusal(&app, &mut request) {
        Some(refusal) => refusal,
        None => next.run(request).await,
    };
    let status = response.status();
    let is_worded = |kind: &str| kind == problem::CONTENT_TYPE || kind.starts_with("text/html");
    if status.as_u16() >= 400
        && !text_of(response.headers(), header::CONTENT_TYPE).is_some_and(is_worded)
    {
        response = as_problem(response, &method, uri.path()).await;
    } else if let Some(tag) = cached.filter(|tag| response.headers().get(header::ETAG) == Some(tag))
    {
        response = (StatusCode::NOT_MODIFIED, [(header::ETAG, tag)]).into_response();
    }
    let (path, status, ms) =
        (uri.path(), status.as_u16(), started.elapsed().as_secs_f32() * 1000.0);
    app.counters.requests.get_or_create(&[("status", status)]).inc();
    // Autoscalers read and report every few seconds, which would drown the rest.
    let is_routine =
        method == Method::GET || path.ends_with("/observations") || path == "/v1/telemetry";
    if is_routine && matches!(status, ..400 | 409 | 503) {
        tracing::debug!(%method, path, status, ms);
    } else {
        tracing::info!(%method, path, status, ms);
    }
    response
}

/// Rewrites an error of the framework, which is plain text or empty.
async fn as_problem(response: Response, method: &Method, path: &str) -> Response {
    let (parts, body) = response.into_parts();
    let text = axum::body::to_bytes(body, 4096).await.unwrap_or_default();
    let detail = match parts.status {
        StatusCode::NOT_FOUND => {
            format!("nothing is served at {path}; see /docs, and write a `/` in a name as %2F")
        }
        StatusCode::METHOD_NOT_ALLOWED => format!("{path} does not take {method}; see /docs"),
        _ => String::from_utf8_lossy(&text).into_owned(),
    };
    let mut rewritten = Problem::new(parts.status, detail).into_response();
    rewritten
        .headers_mut()
        .extend(parts.headers.get(header::ALLOW).map(|allow| (header::ALLOW, allow.clone())));
    rewritten
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_handlers_panic_is_answered_as_a_problem() {
        let panics = axum::routing::get(async || -> () { panic!("out of bounds") });
        let router = axum::Router::new().route("/", panics).layer(panic_guard());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, router).into_future());

        let answer = crate::clients::http_client().get(url).send().await.unwrap();
        assert_eq!(answer.status(), 500);
        assert_eq!(answer.headers()[header::CONTENT_TYPE], problem::CONTENT_TYPE);
        assert!(answer.text().await.unwrap().contains("out of bounds"));
    }
}
