//! The lists of pipelines and of models.

use std::sync::Arc;

use axum::extract::State;
use maud::{Html, html};
use serde::Deserialize;

use super::chart::sparkline;
use super::layout::{
    Health, Page, Shown, figure, model_url, outage_notice, pipeline_url, prose, tile,
};
use crate::api::App;
use crate::api::access::Caller;
use crate::api::extract::Params;
use crate::api::problem::Answer;
use crate::controller::Decision;
use crate::service::{Lane, Service};
use crate::snapshot::Team;

const LISTED: usize = 100;
const LISTED_IN_A_CELL: usize = 6;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    name: String,
}

impl Search {
    fn finds(&self, name: &str) -> bool {
        name.to_lowercase().contains(&self.name.to_lowercase())
    }

    fn heading(&self, title: &str) -> Html {
        html! {
            div.heading {
                h1 { (title) }
                form {
                    input name="name" type="search" placeholder="Find by name"
                        aria-label="Find by name" value=(self.name);
                }
            }
        }
    }
}

fn count_line(found: usize, if_none: &str) -> Html {
    html! {
        @if found == 0 { p.hint { (prose(if_none)) } }
        @if found > LISTED {
            p.hint { "These are " (LISTED) " of " (found) ". Find the others by name." }
        }
    }
}

pub async fn pipelines(
    State(app): State<App>,
    Caller(team): Caller,
    search: Answer<Params<Search>>,
) -> Shown {
    let (service, Params(search)) = (Arc::clone(&app), search?);
    let draw = move || {
        Ok(Page {
            title: "Pipelines".to_owned(),
            body: pipeline_list(&service, team.as_ref(), &search),
            is_live: true,
        })
    };
    Ok(app.executor.run(Lane::Reports, draw).await?)
}

fn pipeline_list(service: &Service, team: Option<&Team>, search: &Search) -> Html {
    let snapshot = service.snapshot();
    let names = snapshot
        .pipelines
        .keys()
        .filter(|name| search.finds(name) && team.is_none_or(|team| team.has(name)));
    let states = names.filter_map(|name| Some((name, service.status(name).ok()?)));
    let mut rows: Vec<_> =
        states.map(|(name, status)| (Health::of(&status), name, status.committed)).collect();
    rows.sort_by_key(|row| row.0);
    let decisions = || rows.iter().filter_map(|row| row.2.state.decision.as_ref());
    let pools = decisions().flat_map(|decision| &decision.stages).flat_map(|stage| &stage.pools);
    let cost_per_hour = decisions().fold(0.0, |sum, decision| sum + decision.cost_per_hour);
    html! {
        (outage_notice(service))
        (search.heading("Pipelines"))
        div.tiles {
            (tile("Pipelines", rows.len(), ""))
            (tile("Need attention", rows.iter().filter(|row| row.0 <= Health::Stale).count(), ""))
            (tile("Replicas", pools.map(|pool| u64::from(pool.replicas)).sum::<u64>(), ""))
            (tile("Cost", figure(cost_per_hour), "an hour"))
        }
        section {
            div.scroll { table {
                thead { tr {
                    th { "Pipeline" }
                    th { "State" }
                    th { "Last hour" }
                    th.number { "Load a second" }
                    th.number { "Cost an hour" }
                    th { "Pools" }
                } }
                @for (health, name, committed) in rows.iter().take(LISTED) {
                    @let decision = committed.state.decision.as_ref();
                    tr {
                        td { a href=(pipeline_url(name)) { (name) } }
                        td { (health) }
                        td { (sparkline(&service.recent_load(name))) }
                        td.number { (figure(decision.and_then(|decision| decision.rate_rps))) }
                        td.number { (figure(decision.map(|decision| decision.cost_per_hour))) }
                        td.small { @if let Some(decision) = decision { (pool_lines(decision)) } }
                    }
                }
            } }
            (count_line(rows.len(),
                "There is no such pipeline. `trimtab serve --demo` brings some."))
        }
    }
}

fn pool_lines(decision: &Decision) -> Html {
    let pools = Vec::from_iter(decision.stages.iter().flat_map(|stage| &stage.pools));
    html! {
        @for pool in pools.iter().take(LISTED_IN_A_CELL) {
            div { (pool.replicas) " × " (pool.model) " on " (pool.hardware) }
        }
        @if pools.len() > LISTED_IN_A_CELL {
            div { "and " (pools.len() - LISTED_IN_A_CELL) " more" }
        }
    }
}

pub async fn models(State(app): State<App>, search: Answer<Params<Search>>) -> Shown {
    let (catalog, Params(search)) = (Arc::clone(&app.snapshot().catalog), search?);
    let models = Vec::from_iter(catalog.models.values().filter(|model| search.finds(&model.name)));
    let hardware = |model| {
        let mut names =
            Vec::from_iter(catalog.series_of(model).map(|(key, _)| key.hardware.as_str()));
        names.dedup();
        names.join(", ")
    };
    let body = html! {
        (search.heading("Models"))
        section {
            div.scroll { table {
                thead { tr { th { "Model" } th.number { "Accuracy" } th { "Measured on" } } }
                @for model in models.iter().take(LISTED) {
                    tr {
                        td { a href=(model_url(&model.name)) { (model.name) } }
                        td.number { (figure(model.accuracy)) }
                        td { (hardware(&model.name)) }
                    }
                }
            } }
            (count_line(models.len(),
                "There is no such model. Uploading measurements creates one."))
        }
    };
    Ok(Page { title: "Models".to_owned(), body, is_live: false })
}
