//! The frame of every page, and the small parts that pages share.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Html, Output, ToHtml, html};

use crate::api::problem::Problem;
use crate::base::numbers::brief;
use crate::base::reason::Code;
use crate::controller::HealthState;
use crate::formats::path_segment;
use crate::service::{Service, Status};

const STYLE: Html = Html::from_already_escaped_const(include_str!("style.css"));
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action \
                      'self'; frame-ancestors 'none'";

pub struct Page {
    pub title: String,
    pub body: Html,
    /// Whether the browser reloads it every few seconds.
    pub is_live: bool,
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    @if self.is_live { meta http-equiv="refresh" content="15"; }
                    link rel="icon" href="data:,";
                    title { (self.title) " · Trimtab" }
                    style { (STYLE) }
                }
                body {
                    nav {
                        a.brand href="/" { "Trimtab" }
                        a href="/" { "Pipelines" }
                        a href="/ui/models" { "Models" }
                        a href="/docs/" { "API" }
                    }
                    main { (self.body) }
                }
            }
        };
        ([(header::CONTENT_SECURITY_POLICY, POLICY), (header::CACHE_CONTROL, "no-store")], page)
            .into_response()
    }
}

/// A problem, as a page for people.
pub struct Refusal(Problem);

pub type Shown = Result<Page, Refusal>;

impl<E: Into<Problem>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Problem { title, status, detail, .. } = self.0;
        let body = html! { h1 { (title) } p.notice { (prose(&detail)) } };
        let page = Page { title: title.to_owned(), body, is_live: false };
        (StatusCode::from_u16(status).unwrap_or_default(), page).into_response()
    }
}

pub fn pipeline_url(name: &str) -> String {
    format!("/ui/pipelines/{}", path_segment(name))
}

pub fn model_url(name: &str) -> String {
    format!("/ui/models/{}", path_segment(name))
}

/// A message, with what stands in backticks set as code.
pub fn prose(message: &str) -> Html {
    html! {
        @for (place, part) in message.split('`').enumerate() {
            @if place % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// Four significant digits, or a dash for what is not known.
pub fn figure(value: impl Into<Option<f64>>) -> String {
    value.into().map_or("–".to_owned(), |value| brief(value).to_string())
}

pub fn tile(label: &str, value: impl ToHtml, unit: &str) -> Html {
    html! { div.tile { span { (label) } p { strong { (value) } " " (unit) } } }
}

/// Cuts a name to fit a drawing, where text does not wrap.
pub fn clipped(name: &str, most: usize) -> String {
    if name.chars().count() <= most { name.to_owned() } else { format!("{name:.*}…", most - 1) }
}

/// A pipeline's state at a glance. The worst come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Stalled,
    Infeasible,
    Missed,
    Stale,
    Overridden,
    Scaling,
    Steady,
    Undecided,
}

impl Health {
    pub fn of(status: &Status) -> Self {
        let state = &status.committed.state;
        match &state.decision {
            _ if status.stall.is_some() => Self::Stalled,
            None => Self::Undecided,
            Some(decision) if decision.has_reason(Code::Infeasible) => Self::Infeasible,
            Some(decision) if decision.health.state == HealthState::Missed => Self::Missed,
            Some(_) if status.is_stale() => Self::Stale,
            Some(_) if state.manual.is_some() => Self::Overridden,
            Some(_) if state.differs_from_advice() => Self::Scaling,
            Some(_) => Self::Steady,
        }
    }
}

impl ToHtml for Health {
    fn append_html_to(&self, output: &mut Output) {
        let (tone, words) = match self {
            Self::Stalled => ("bad", "Not being decided"),
            Self::Infeasible => ("bad", "Infeasible"),
            Self::Missed => ("bad", "Missing its SLO"),
            Self::Stale => ("warn", "Stale load"),
            Self::Overridden => ("warn", "Overridden"),
            Self::Scaling => ("busy", "Scaling"),
            Self::Steady => ("good", "Steady"),
            Self::Undecided => ("quiet", "No load yet"),
        };
        output.push(html! { span.badge.(tone) { (words) } });
    }
}

pub fn outage_notice(service: &Service) -> Html {
    html! {
        @if let Some(outage) = service.store.outage() {
            p.notice {
                "The database has been away for " (outage.since.elapsed().as_secs())
                " s. This is what was last seen."
            }
        }
    }
}
