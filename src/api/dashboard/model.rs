//! One model: its measured points on the fitted curves, for each input class.

use std::collections::BTreeMap;

use axum::extract::{Path, State};
use maud::{Html, html};

use super::chart::{Axis, Chart, Point, legend};
use super::layout::{Page, Shown, figure};
use crate::api::App;
use crate::catalog::profile::Profile;
use crate::catalog::{Measurement, Model, Series};
use crate::service::Lane;
use crate::snapshot::Document;

const MOST_CLASSES: usize = 24;
const MOST_CURVES: usize = 16;
const MOST_DOTS: usize = 64;
const CURVE_POINTS: u32 = 64;

type Profiled<'a> = (&'a str, &'a Series, &'a Profile);

pub async fn page(State(app): State<App>, Path(name): Path<String>) -> Shown {
    let snapshot = app.snapshot();
    let draw = move || {
        let model = Model::get(&snapshot, &name)?;
        let mut classes = BTreeMap::<_, Vec<Profiled>>::new();
        for (key, series) in snapshot.catalog.series_of(&name) {
            let Some(profile) = &series.profile else { continue };
            classes.entry(key.input.as_deref()).or_default().push((&key.hardware, series, profile));
        }
        let is_cut =
            classes.len() > MOST_CLASSES || classes.values().any(|class| class.len() > MOST_CURVES);
        let body = html! {
            div.heading { h1 { (name) } p.hint { "Accuracy " (figure(model.accuracy)) } }
            @if snapshot.catalog.series_of(&name).any(|(_, series)| series.engine.is_some()) {
                p.hint { "It has benchmarks. The API's list of its profiles has their fit." }
            } @else if classes.is_empty() {
                p.notice { "It has no successful measurement yet." }
            }
            @for (input, profiles) in classes.iter().take(MOST_CLASSES) {
                (class(*input, &profiles[..profiles.len().min(MOST_CURVES)]))
            }
            @if is_cut {
                p.hint { "It has more profiles than are drawn here. The API lists them all." }
            }
        };
        Ok(Page { title: name.clone(), body, is_live: false })
    };
    Ok(app.executor.run(Lane::Reports, draw).await?)
}

fn class(input: Option<&str>, profiles: &[Profiled]) -> Html {
    let latency = |profile: &Profile, batch: f64| profile.curve.at(batch).latency_ms;
    let throughput =
        |profile: &Profile, batch: f64| 1000.0 * batch / profile.curve.at(batch).busy_ms;
    let measured_throughput = |run: &Measurement| {
        run.throughput_rps.or(run.latency_ms.map(|ms| 1000.0 * f64::from(run.batch) / ms))
    };
    html! {
        section {
            div.heading {
                h2 { @if let Some(input) = input { "Input " (input) } @else { "Profiles" } }
                (legend(profiles.iter().map(|profiled| profiled.0).enumerate()))
            }
            div.pair {
                (curves("ms a batch", profiles, latency, |run| run.latency_ms))
                (curves("items a second", profiles, throughput, measured_throughput))
            }
            p.hint { "Dots are measured, hollow dots are estimates, and lines are what plans use." }
            (table(profiles))
        }
    }
}

fn curves(
    unit: &'static str,
    profiles: &[Profiled],
    fitted: fn(&Profile, f64) -> f64,
    measured: fn(&Measurement) -> Option<f64>,
) -> Html {
    let line = |profile: &Profile| -> Vec<Point> {
        let (low, high) = (f64::from(profile.fit.min_batch), f64::from(profile.fit.max_batch));
        let batches = (0..=CURVE_POINTS)
            .map(|step| low * (high / low).powf(f64::from(step) / f64::from(CURVE_POINTS)));
        batches.map(|batch| (batch, fitted(profile, batch))).collect()
    };
    let lines = Vec::from_iter(profiles.iter().map(|profiled| line(profiled.2)));
    let mut dots = Vec::new();
    for (number, (_, series, profile)) in profiles.iter().enumerate() {
        let runs = series.current().filter(|run| run.error.is_none());
        let runs = runs.step_by(profile.fit.measured_batches.len().div_ceil(MOST_DOTS));
        dots.extend(
            runs.filter_map(|run| Some((number, run, (f64::from(run.batch), measured(run)?)))),
        );
    }
    let points = || lines.iter().flatten().chain(dots.iter().map(|dot| &dot.2));
    let x = Axis::logarithmic("batch size", points().map(|point| point.0), 2.0);
    let y = Axis::logarithmic(unit, points().map(|point| point.1), 2.0);
    let chart = Chart { x, y, width: 520.0, height: 300.0 };
    chart.draw(unit, html! {
        @for (number, line) in lines.iter().enumerate() { (chart.line(number, line)) }
        @for &(number, run, at) in &dots {
            @let hint = format!("{}, batch {}: {} {unit}", run.hardware, run.batch, figure(at.1));
            (chart.dot(number, if run.estimated { "hollow" } else { "dot" }, at, &hint))
        }
    })
}

fn table(profiles: &[Profiled]) -> Html {
    let listed =
        |batches: &[u32]| Vec::from_iter(batches.iter().take(12).map(u32::to_string)).join(", ");
    html! {
        div.scroll { table {
            thead {
                tr {
                    th { "Hardware" }
                    th { "Batch sizes" }
                    th.number { "Left-out error, %" }
                    th { "Off the trend" }
                    th { "Failed" }
                }
            }
            @for (hardware, _, Profile { fit, .. }) in profiles {
                tr {
                    td { (hardware) }
                    td {
                        (fit.min_batch) " to " (fit.max_batch) ", " (fit.measured_batches.len())
                            " measured"
                    }
                    td.number { (figure(fit.left_out_error_pct)) }
                    td { (listed(&fit.outlier_batches)) }
                    td { (listed(&fit.failed_batches)) }
                }
            }
        } }
    }
}
