//! The cheapest plan at each accuracy, at a rate that the reader chooses.

use maud::{Html, html};

use super::chart::{Axis, Chart, Point, steps};
use super::layout::{figure, prose};
use crate::pipeline::Metric;
use crate::planner::Plan;

const LISTED: usize = 8;

pub fn draw(plans: &[Plan], best: &Plan) -> Html {
    let is_mixed = best.stages.iter().flat_map(|stage| &stage.pools).any(|it| it.weight.is_some());
    html! {
        section #frontier {
            div.heading {
                h2 { "Cost and accuracy" }
                form action="#frontier" {
                    label {
                        "at " input name="rate_rps" type="number" min="0" step="any" required
                            value=(best.rate_rps); " a second"
                    }
                    button { "Plan" }
                }
            }
            @if !best.feasible {
                @for reason in &best.reasons { p.notice { (prose(&reason.message)) } }
            }
            @if best.feasible && is_mixed {
                p.notice { (mixed(best)) }
            }
            @if !plans.is_empty() { div.pair { (chart(plans, best)) (table(plans, best)) } }
        }
    }
}

fn mixed(best: &Plan) -> String {
    let accuracy =
        best.accuracy.map_or_else(String::new, |it| format!(", at an accuracy of {it:.4}"));
    format!(
        "Only single pools are listed. The best mix costs {:.2} an hour{accuracy}.",
        best.cost_per_hour
    )
}

fn point(plan: &Plan) -> Option<Point> {
    Some((plan.cost_per_hour, plan.accuracy?))
}

fn chart(plans: &[Plan], best: &Plan) -> Html {
    let mut points: Vec<Point> = plans.iter().filter_map(point).collect();
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    let Some(&(dearest, _)) = points.last() else { return html! {} };
    let shown = || points.iter().copied().chain(point(best));
    let x = Axis::linear("cost an hour", shown().map(|point| point.0).chain([0.0]), 0.01);
    let y = Axis::linear("accuracy", shown().map(|point| point.1), 0.001);
    let chart = Chart { x, y, width: 520.0, height: 260.0 };
    chart.draw(
        "Accuracy against cost",
        html! {
            (chart.line(0, &steps(&points, dearest)))
            @for plan in plans {
                @if let Some(at) = point(plan) {
                    (chart.dot(0, "dot", at, &stage_lines(plan).join("\n")))
                }
            }
            @if let Some(at) = point(best).filter(|_| best.feasible) {
                (chart.dot(0, "ring", at, "The plan for the pipeline's goal"))
            }
        },
    )
}

fn stage_lines(plan: &Plan) -> Vec<String> {
    let stages = plan.pools();
    stages
        .map(|stage| {
            format!(
                "{} × {} on {}, batch {}",
                stage.replicas, stage.model, stage.hardware, stage.batch
            )
        })
        .collect()
}

fn table(plans: &[Plan], best: &Plan) -> Html {
    let whole = format!("p{}", best.percentile);
    let times: &[(Metric, &str)] = match best.tokens.tokens_per_s {
        Some(_) => &[(Metric::FirstToken, "TTFT"), (Metric::PerToken, "TPOT")],
        None => &[(Metric::EndToEnd, &whole)],
    };
    html! {
        div.scroll { table {
            thead {
                tr {
                    th { "Plan" }
                    th.number { "Accuracy" }
                    th.number { "Cost" }
                    @for (_, name) in times { th.number { (name) ", ms" } }
                }
            }
            @for plan in plans.iter().step_by(plans.len().div_ceil(LISTED)) {
                tr.chosen[point(plan) == point(best)] {
                    td.small { @for line in stage_lines(plan) { div { (line) } } }
                    td.number { (figure(plan.accuracy)) }
                    td.number { (figure(plan.cost_per_hour)) }
                    @for (metric, _) in times { td.number { (figure(plan.time_ms(*metric))) } }
                }
            }
        } }
    }
}
