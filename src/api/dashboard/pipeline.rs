//! One pipeline: what it runs, how it got there, and what else it could run.

use std::sync::Arc;

use axum::extract::{Path, State};
use chrono::Utc;
use maud::{Html, html};
use serde::Deserialize;

use super::chart::Point;
use super::history::History;
use super::layout::{Health, Page, Shown, figure, outage_notice, pipeline_url, prose, tile};
use super::{frontier, graph};
use crate::api::App;
use crate::api::extract::Params;
use crate::api::problem::Answer;
use crate::base::bounds::{RATE_RPS, check_range};
use crate::base::reason::{Code, Explanation};
use crate::controller::{Decision, seconds};
use crate::pipeline::Pipeline;
use crate::planner::{self, Problem, SearchBudget};
use crate::service::Lane;

const SHOWN_S: f64 = 3600.0;
const DRAWN_CHANGES: usize = 500;
const LISTED_CHANGES: usize = 8;
/// What a pipeline with no load is planned for, until the reader chooses.
pub const FIRST_RATE_RPS: f64 = 100.0;
const FIRST_LANGUAGE_RATE_RPS: f64 = 10.0;

#[derive(Deserialize)]
pub struct Choice {
    rate_rps: Option<f64>,
}

pub async fn page(
    State(app): State<App>,
    Path(name): Path<String>,
    choice: Answer<Params<Choice>>,
) -> Shown {
    let (status, chosen_rps) = (app.status(&name)?, choice?.0.rate_rps);
    check_range("rate_rps", chosen_rps, RATE_RPS)?;
    let pipeline = app.resolved(&name).await?;
    // Without the database there is no log, but the rest is still worth seeing.
    let log = app.decision_log(&name, i64::MAX, DRAWN_CHANGES).await.unwrap_or_default();
    let (service, mut load) = (Arc::clone(&app), app.recent_load(&name));
    let draw = move || {
        let state = &status.committed.state;
        let (decision, now) = (state.decision.as_ref(), seconds(Utc::now()));
        let changes: Vec<&Decision> = log.iter().map(|entry| &entry.decision).collect();
        let load_rps = decision.and_then(|decision| decision.rate_rps);
        load.extend(load_rps.map(|rps| (now, rps)));
        let first_rps =
            if pipeline.has_a_language_model() { FIRST_LANGUAGE_RATE_RPS } else { FIRST_RATE_RPS };
        let rate_rps = chosen_rps.or(load_rps.map(f64::ceil)).unwrap_or(first_rps);
        // Plans on this page must agree with the decision beside them, if there can be one.
        let live = service.snapshot().resolved_for_decisions(&name);
        let deployed = match live {
            Ok(live) => Problem::new(&live, rate_rps).deployed(),
            Err(_) => Problem::new(&pipeline, rate_rps),
        };
        let plans = planner::frontier(&deployed, &mut SearchBudget::live()).plans;
        let body = html! {
            (outage_notice(&service))
            div.heading {
                h1 { (name) " " (Health::of(&status)) }
                a.button href={ (pipeline_url(&name)) "/replay" } { "Replay against the HPA" }
            }
            @if let Some(stall) = &status.stall { p.notice { (reason_line(&stall.reason())) } }
            (tiles(&pipeline, decision))
            section {
                h2 { "Stages" }
                (graph::draw(&pipeline, decision.map_or(&[], |decision| &decision.stages),
                    load_rps))
                (standing(state.standing_reasons(), decision.is_some()))
            }
            @if !changes.is_empty() {
                (history(&pipeline, &changes, load, now).draw())
                (last_changes(&changes))
            }
            (frontier::draw(&plans, &planner::plan(&deployed)))
        };
        Ok(Page { title: name, body, is_live: false })
    };
    Ok(app.executor.run(Lane::Solves, draw).await?)
}

fn tiles(pipeline: &Pipeline, decision: Option<&Decision>) -> Html {
    html! {
        div.tiles {
            (tile("Load", figure(decision.and_then(|decision| decision.rate_rps)), "a second"))
            (tile("Sized for", figure(decision.and_then(|decision| decision.planned_rps)),
                "a second"))
            (tile("Cost", figure(decision.map(|decision| decision.cost_per_hour)), "an hour"))
            @for (metric, limit_ms) in pipeline.slo.limits() {
                @let name = ["SLO", "First token", "Per token"][metric as usize];
                (tile(&format!("{name}, p{}", pipeline.slo.percentile), figure(limit_ms), "ms"))
            }
        }
    }
}

fn reason_line(reason: &Explanation) -> Html {
    html! { @if let Some(stage) = &reason.stage { b { (stage) } " " } (prose(&reason.message)) }
}

fn standing(reasons: &[Explanation], is_decided: bool) -> Html {
    html! {
        @if !is_decided {
            p.hint {
                "There is no decision yet. Post an observation, or give the pipeline " code
                    { "queries" } "."
            }
        }
        @for reason in reasons {
            p.(if reason.code == Code::Forecast { "hint" } else { "notice" }) {
                (reason_line(reason))
            }
        }
    }
}

/// `changes` has the newest first. An instance remembers the load only since it started, so the
/// rates in the log fill in the time before that.
fn history<'a>(
    pipeline: &'a Pipeline,
    changes: &[&'a Decision],
    recent: Vec<Point>,
    now: f64,
) -> History<'a> {
    let made_at = |decision: &Decision| seconds(decision.changed_at);
    let start = changes.last().map_or(now, |oldest| made_at(oldest)).max(now - SHOWN_S);
    let shown = changes.iter().take_while(|decision| made_at(decision) > start).count() + 1;
    let oldest_first = || changes.iter().take(shown).rev();
    let mut load: Vec<Point> = oldest_first()
        .filter_map(|decision| Some((made_at(decision), decision.rate_rps?)))
        .collect();
    load.extend(recent);
    load.retain(|point| point.0 >= start);
    load.sort_by(|a, b| a.0.total_cmp(&b.0));
    let decisions =
        oldest_first().map(|decision| (made_at(decision), &decision.stages[..])).collect();
    History { pipeline, span: (start, now), load, decisions }
}

fn last_changes(changes: &[&Decision]) -> Html {
    html! {
        section {
            h2 { "The last changes" }
            div.scroll { table {
                thead { tr { th { "UTC" } th { "Why" } th.number { "Load" } th.number { "Cost" } } }
                @for decision in changes.iter().take(LISTED_CHANGES) {
                    tr {
                        td.time { (decision.changed_at.format("%b %-d, %T")) }
                        td {
                            @for reason in decision.reasons.iter().filter(|reason| reason.code !=
                                Code::Forecast) {
                                div { (reason_line(reason)) }
                            }
                        }
                        td.number { (figure(decision.rate_rps)) }
                        td.number { (figure(decision.cost_per_hour)) }
                    }
                }
            } }
        }
    }
}
