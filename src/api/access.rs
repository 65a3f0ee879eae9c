//! Who may make a request: tokens and roles, and the guard against other sites' pages.

use std::convert::Infallible;
use std::net::IpAddr;

use axum::extract::{FromRequestParts, MatchedPath, Request};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;

use super::extract::text_of;
use super::problem::Problem;
use crate::service::{Permit, Role, Service};
use crate::snapshot::{Snapshot, Team};

/// POSTs that only ask a question.
const QUESTIONS: [&str; 6] =
    ["/plan", "/evaluations", "/replays", "/gaps", "/lookups", "/predictions"];
const REPORTS: [&str; 2] = ["/observations", "/v1/telemetry"];

/// The least role for a route, as the route table writes it. None if it is open to all.
pub fn role_needed(method: &Method, route: &str) -> Option<Role> {
    let is_post_to =
        |ends: &[&str]| method == Method::POST && ends.iter().any(|end| route.ends_with(end));
    if ["/healthz", "/readyz", "/openapi.json"].contains(&route) || route.starts_with("/docs") {
        None
    } else if route == "/v1/export" {
        Some(Role::Write)
    } else if method.is_safe() || is_post_to(&QUESTIONS) || is_dashboard(route) {
        Some(Role::Read)
    } else if is_post_to(&REPORTS) {
        Some(Role::Observe)
    } else {
        Some(Role::Write)
    }
}

fn is_dashboard(route: &str) -> bool {
    route == "/" || route.starts_with("/ui/")
}

/// The caller's team, if its token is limited to one.
#[derive(Clone)]
pub struct Caller(pub Option<Team>);

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(parts.extensions.get().cloned()))
    }
}

/// What a team may not do on a route, as `Team::refusal` takes it. Writes are checked once more for what
/// they would change.
fn barred_to(
    team: &Team,
    snapshot: &Snapshot,
    request: &Request,
    route: &str,
    needed: Role,
) -> Option<String> {
    let name = request.uri().path().split('/').nth(3).unwrap_or_default();
    let name = percent_decode_str(name).decode_utf8_lossy();
    let is_under = |start: &str| route.starts_with(start);
    if is_under("/v1/pipelines/{name}") || is_under("/ui/pipelines/{name}") {
        return (!team.has(&name)).then(|| format!("use pipeline `{name:.200}`"));
    }
    if is_under("/v1/budgets/{name}") && needed == Role::Read {
        let is_own = snapshot.budgets.get(&*name).is_some_and(|budget| team.is_in(budget));
        return (!is_own).then(|| "read a budget that has none of those".to_owned());
    }
    let is_open = route == "/v1/apply" || (needed == Role::Read && route != "/metrics");
    (!is_open).then(|| format!("{} {:.200}", request.method(), request.uri().path()))
}

/// If the request may go on, it is told the caller's team.
pub fn refusal(service: &Service, request: &mut Request) -> Option<Response> {
    let access = &service.settings.access;
    let (headers, route) = (request.headers(), request.extensions().get::<MatchedPath>());
    let route = route.map_or("", MatchedPath::as_str);
    let forbidden =
        |detail: String| Some(Problem::new(StatusCode::FORBIDDEN, detail).into_response());
    if is_from_another_origin(headers) {
        return forbidden("requests from a web page of another origin are refused".to_owned());
    }
    if !access.needs_tokens() {
        // A page can point its own name at 127.0.0.1, but it cannot change the Host header.
        text_of(headers, header::HOST).filter(|host| !names_this_machine(host))?;
        return forbidden(
            "the service listens on loopback, so address it as localhost or by IP address"
                .to_owned(),
        );
    }
    let needed = role_needed(request.method(), route)?;
    let token = token(headers, is_dashboard(route));
    let Some(Permit { role, team }) = token.and_then(|token| access.permit_of(&token, needed))
    else {
        return Some(challenge(is_dashboard(route)));
    };
    if role < needed {
        let (needed, role) = (needed.name(), role.name());
        return forbidden(format!("this needs the role `{needed}`, and the token has `{role}`"));
    }
    let team = team?;
    if let Some(what) = barred_to(&team, &service.snapshot(), request, route, needed) {
        return Some(Problem::from(team.refusal(&what)).into_response());
    }
    request.extensions_mut().insert(team);
    None
}

/// Browsers send Basic credentials unasked, so those open only the dashboard, which stores nothing.
fn token(headers: &HeaderMap, takes_basic: bool) -> Option<String> {
    let (scheme, credentials) = text_of(headers, header::AUTHORIZATION)?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(credentials.to_owned());
    }
    let is_basic = takes_basic && scheme.eq_ignore_ascii_case("basic");
    let pair = BASE64_STANDARD.decode(credentials).ok().filter(|_| is_basic)?;
    Some(String::from_utf8(pair).ok()?.split_once(':')?.1.to_owned())
}

fn challenge(for_people: bool) -> Response {
    let (scheme, detail) = match for_people {
        true => (r#"Basic realm="Trimtab""#, "sign in with any name, and a token as the password"),
        false => ("Bearer", "a valid token is needed, as `Authorization: Bearer TOKEN`"),
    };
    let scheme = [(header::WWW_AUTHENTICATE, HeaderValue::from_static(scheme))];
    (scheme, Problem::new(StatusCode::UNAUTHORIZED, detail)).into_response()
}

fn is_from_another_origin(headers: &HeaderMap) -> bool {
    let host = text_of(headers, header::HOST);
    let own = |origin: &str| origin.split_once("://").map(|(_, authority)| authority) == host;
    match text_of(headers, "sec-fetch-site") {
        Some("same-origin") => false,
        // An image or a script sends no Origin. Following a link is harmless.
        Some("cross-site" | "same-site")
            if text_of(headers, "sec-fetch-dest") != Some("document") =>
        {
            true
        }
        _ => text_of(headers, header::ORIGIN).is_some_and(|origin| !own(origin)),
    }
}

fn names_this_machine(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.parse::<IpAddr>().is_ok() || name.eq_ignore_ascii_case("localhost")
}
