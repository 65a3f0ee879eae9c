//! What every request passes through: the browser guard, conditional reads, and the log.

use std::net::IpAddr;
use std::time::Instant;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::extract::text_of;
use super::problem::{self, Problem};

#[derive(Debug, Clone, Copy)]
pub struct Edge {
    pub listens_on_loopback: bool,
}

pub async fn handle(State(edge): State<Edge>, request: Request, next: Next) -> Response {
    let started = Instant::now();
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let cached =
        request.headers().get(header::IF_NONE_MATCH).filter(|_| method == Method::GET).cloned();
    let mut response = match edge.refusal(request.headers()) {
        Some(detail) => Problem::new(StatusCode::FORBIDDEN, detail).into_response(),
        None => next.run(request).await,
    };
    let status = response.status();
    if status.as_u16() >= 400
        && text_of(response.headers(), header::CONTENT_TYPE) != Some(problem::CONTENT_TYPE)
    {
        response = as_problem(response, &method, uri.path()).await;
    } else if let Some(tag) = cached.filter(|tag| response.headers().get(header::ETAG) == Some(tag))
    {
        response = (StatusCode::NOT_MODIFIED, [(header::ETAG, tag)]).into_response();
    }
    let (path, status, ms) =
        (uri.path(), status.as_u16(), started.elapsed().as_secs_f32() * 1000.0);
    // Autoscalers read and report every few seconds, which would drown the rest.
    if status < 400 && (method == Method::GET || path.ends_with("/observations")) {
        tracing::debug!(%method, path, status, ms);
    } else {
        tracing::info!(%method, path, status, ms);
    }
    response
}

impl Edge {
    /// Keeps a web page from driving the service through its visitor's browser.
    fn refusal(self, headers: &HeaderMap) -> Option<&'static str> {
        let host = text_of(headers, header::HOST);
        let own = |origin: &str| origin.split_once("://").map(|(_, authority)| authority) == host;
        let same_origin = text_of(headers, "sec-fetch-site") == Some("same-origin");
        if !same_origin && text_of(headers, header::ORIGIN).is_some_and(|origin| !own(origin)) {
            return Some("requests from a web page of another origin are refused");
        }
        // A page can point its own name at 127.0.0.1, but it cannot change the Host header.
        let rebound =
            self.listens_on_loopback && host.is_some_and(|host| !names_this_machine(host));
        rebound.then_some(
            "the service listens on loopback, so address it as localhost or by IP address",
        )
    }
}

fn names_this_machine(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.parse::<IpAddr>().is_ok() || name.eq_ignore_ascii_case("localhost")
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
