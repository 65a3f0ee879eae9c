//! A replay beside its baselines, of a sample load or of the reader's file. Nothing is stored.

use axum::extract::{Path, State};
use maud::{Html, html};
use serde::Deserialize;

use super::chart::Point;
use super::history::History;
use super::layout::{Page, Shown, figure, pipeline_url, prose};
use super::pipeline::FIRST_RATE_RPS;
use crate::api::App;
use crate::api::extract::{Files, Params};
use crate::api::problem::Answer;
use crate::base::bounds::check_range;
use crate::base::cancel::Cancel;
use crate::base::error::{Error, Result};
use crate::base::numbers::median;
use crate::formats::trace::{self, RowsAre, TraceReading};
use crate::replay::{
    Experiment, Replay, Settings, Summary, Trace, USUAL_BASELINE_TARGET, sample_load,
};

const SAMPLE_S: u32 = 1800;
const MOST_SAMPLE_RPS: f64 = 20_000.0;
const DRAWN_POINTS: usize = 1000;

#[derive(Deserialize)]
pub struct Choice {
    rate_rps: Option<f64>,
}

pub async fn of_sample(
    State(app): State<App>,
    Path(name): Path<String>,
    choice: Answer<Params<Choice>>,
) -> Shown {
    app.snapshot().entry(&name)?;
    let usual_rps =
        median(app.recent_load(&name).into_iter().map(|point| point.1.clamp(1.0, 2000.0).round()));
    let rate_rps = choice?.0.rate_rps.or(usual_rps).unwrap_or(FIRST_RATE_RPS);
    check_range("rate_rps", rate_rps, 0.1..=MOST_SAMPLE_RPS)?;
    let rates = Vec::from_iter((0..SAMPLE_S).map(|at| sample_load(rate_rps, f64::from(at))));
    let what = format!("A made-up half hour around {rate_rps} requests a second, with bursts");
    show(&app, name, what, rate_rps, move |options| {
        let (load, reading) = trace::load_of_list("the sample", &rates, RowsAre::Rates, options);
        load.into_trace(reading, 0)
    })
    .await
}

pub async fn of_file(
    State(app): State<App>,
    Path(name): Path<String>,
    files: Answer<Files>,
) -> Shown {
    let (file_name, file) = files?.0.pop().ok_or_else(|| Error::invalid("choose a CSV file"))?;
    show(&app, name, file_name, FIRST_RATE_RPS, move |options| trace::read(&file.text()?, options))
        .await
}

async fn show(
    app: &App,
    name: String,
    what: String,
    rate_rps: f64,
    trace: impl FnOnce(trace::Options) -> Result<(Trace, TraceReading)> + Send + 'static,
) -> Shown {
    let pipeline = app.snapshot().resolved_for_decisions(&name)?;
    let draw = move |cancel: &Cancel| {
        let options =
            trace::Options { wants_lengths: pipeline.has_a_language_model(), ..Default::default() };
        let ((trace, reading), settings) = (trace(options)?, Settings::default());
        let experiment = Experiment { pipeline: &pipeline, trace: &trace, settings, cancel };
        let replay = experiment.replay(Some(USUAL_BASELINE_TARGET))?;
        let changes =
            replay.timeline.iter().step_by(replay.timeline.len().div_ceil(DRAWN_POINTS).max(1));
        let decisions = changes.map(|moment| (moment.t_s as f64, &moment.stages[..])).collect();
        let history = History {
            pipeline: &pipeline,
            span: (0.0, trace.counts.len() as f64),
            load: load(&trace),
            decisions,
        };
        let body = html! {
            h1 { "Replay of " a href=(pipeline_url(&name)) { (name) } }
            (forms(rate_rps))
            section {
                h2 { (what) }
                (how_it_was_read(&reading))
                (scores(&replay))
                p.hint {
                    "Every request is simulated. The HPA and Knative are their published rules at "
                    "70% utilisation, not their binaries, and the fixed size suits the busiest ten "
                    "seconds. Scores count from second " (replay.scored_from_s) "."
                }
            }
            (history.draw())
        };
        Ok(Page { title: format!("Replay of {name}"), body, is_live: false })
    };
    Ok(app.executor.simulate(draw).await?)
}

fn how_it_was_read(reading: &TraceReading) -> Html {
    let (names, step_s) = (reading.series.join(" + "), figure(reading.step_s));
    html! {
        p.hint #reading {
            @match reading.rows_are {
                RowsAre::Rates => { "Read " (names) " as requests a second, every " (step_s) " s" }
                RowsAre::Counts => { "Read " (names) " as the requests in each " (step_s) " s" }
                RowsAre::Requests => { "Read each row as one request" }
            }
            ": " (reading.requests) " requests in " (reading.seconds) " s. "
            @if reading.bridged > 0 { (reading.bridged) " missing values were bridged. " }
            (prose(&reading.notes.join(" ")))
        }
    }
}

fn load(trace: &Trace) -> Vec<Point> {
    let step_s = trace.counts.len().div_ceil(DRAWN_POINTS).max(1);
    let ends = (step_s..=trace.counts.len()).step_by(step_s);
    ends.map(|end_s| (end_s as f64, trace.rate_before(end_s, step_s).0)).collect()
}

fn forms(rate_rps: f64) -> Html {
    html! {
        div.heading {
            form {
                label {
                    "Sample load around " input name="rate_rps" type="number" min="0.1" step="any"
                        required value=(rate_rps); " a second"
                }
                button { "Replay" }
            }
            form method="post" enctype="multipart/form-data" {
                label { "Your trace, as CSV " input name="trace" type="file" required; }
                button { "Replay the file" }
            }
        }
    }
}

fn scores(replay: &Replay) -> Html {
    let mut rows = vec![("Trimtab", &replay.summary)];
    if let Some(peers) = &replay.baselines {
        rows.extend([
            ("HPA", &peers.hpa),
            ("Knative", &peers.knative),
            ("Fixed size", &peers.fixed),
        ]);
    }
    let bar = |summary: &Summary, of: fn(&Summary) -> f64| {
        let most = rows.iter().map(|row| of(row.1)).fold(1e-9, f64::max);
        html! {
            div.bar {
                span { (format!("{:.2}", of(summary))) }
                i style={ "width: " ((180.0 * of(summary) / most).ceil()) "px" } {}
            }
        }
    };
    html! {
        div.scroll { table #scores {
            thead { tr {
                th { "Autoscaler" }
                th { "Requests late, %" }
                th { "Cost an hour" }
                th.number { "Accuracy" }
                th.number { "Starts" }
                th.number { "kWh" }
            } }
            @for (place, (name, summary)) in rows.iter().enumerate() {
                tr.chosen[place == 0] {
                    td { (name) }
                    td { (bar(summary, |summary| summary.missed_pct)) }
                    td { (bar(summary, |summary| summary.cost_per_hour)) }
                    td.number { (figure(summary.accuracy)) }
                    td.number { (summary.starts) }
                    td.number { (figure(summary.energy_kwh)) }
                }
            }
        } }
    }
}
