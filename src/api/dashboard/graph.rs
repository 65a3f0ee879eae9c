//! A pipeline's stages from left to right, each with its pools.

use maud::{Html, html};

use super::chart::colour;
use super::history::variant_series;
use super::layout::{clipped, model_url};
use crate::controller::{PoolDecision, StageDecision, capacities_rps, pools_of};
use crate::pipeline::Pipeline;

const WIDTH: f64 = 280.0;
const GAP: (f64, f64) = (64.0, 20.0);
const POOL_HEIGHT: f64 = 42.0;
/// The title above the pools, and the meter below them.
const FRAME_HEIGHT: f64 = 84.0;

pub fn draw(pipeline: &Pipeline, stages: &[StageDecision], rate_rps: Option<f64>) -> Html {
    let pools = |index: usize| pools_of(stages, &pipeline.stages[index]).unwrap_or_default();
    let all = || 0..pipeline.stages.len();
    let height = FRAME_HEIGHT
        + POOL_HEIGHT * all().map(|index| pools(index).len()).fold(1, usize::max) as f64;
    let corners = corners(pipeline, height);
    let (right, bottom) =
        corners.iter().fold((0.0, 0.0), |far: (f64, f64), at| (far.0.max(at.0), far.1.max(at.1)));
    let capacities = capacities_rps(pipeline, stages);
    let least = capacities.iter().flatten().copied().reduce(f64::min);
    html! {
        div.scroll {
            svg.graph width=(right + WIDTH + 2.0) height=(bottom + height + 2.0) role="img"
                aria-label="The stages" {
                @for (index, node) in pipeline.graph.nodes.iter().enumerate() {
                    @for &parent in &node.parents {
                        (arrow(corners[parent], corners[index], height))
                    }
                }
                @for index in all() {
                    @let stage = &pipeline.stages[index];
                    @let is_bottleneck = least.is_some() && capacities[index] == least;
                    g transform={ "translate(" (corners[index].0) "," (corners[index].1) ")" } {
                        rect.node.bottleneck[is_bottleneck] width=(WIDTH) height=(height) rx="10" {}
                        text.name x="16" y="28" {
                            title { (stage.name()) } (clipped(stage.name(), 18))
                        }
                        @if is_bottleneck {
                            text.flag x=(WIDTH - 16.0) y="27" text-anchor="end" { "bottleneck" }
                        }
                        @for (row, pool) in pools(index).iter().enumerate() {
                            (pool_row(pool, variant_series(stage, &pool.model), row))
                        }
                        @if let Some((rate, capacity)) = rate_rps.zip(capacities[index]) {
                            (meter(rate / capacity.max(1e-9), height - 24.0))
                        }
                    }
                }
            }
        }
    }
}

/// A stage stands one column right of its furthest parent.
fn corners(pipeline: &Pipeline, height: f64) -> Vec<(f64, f64)> {
    let count = pipeline.stages.len();
    let (mut columns, mut filled, mut corners) =
        (vec![0; count], vec![0.0; count], vec![(0.0, 0.0); count]);
    for &index in &pipeline.graph.order {
        let parents = pipeline.graph.nodes[index].parents.iter();
        let column = parents.map(|&parent| columns[parent] + 1).max().unwrap_or(0);
        columns[index] = column;
        corners[index] = (1.0 + column as f64 * (WIDTH + GAP.0), 1.0 + filled[column]);
        filled[column] += height + GAP.1;
    }
    corners
}

fn arrow(from: (f64, f64), to: (f64, f64), height: f64) -> Html {
    let (x1, y1, x2, y2) = (from.0 + WIDTH, from.1 + height / 2.0, to.0 - 2.0, to.1 + height / 2.0);
    let bend = x2 - GAP.0 / 2.0;
    html! {
        path.arrow d=(format!("M{x1},{y1} C{bend},{y1} {bend},{y2} {x2},{y2} m-7,-5 l7,5 l-7,5")) {}
    }
}

fn pool_row(pool: &PoolDecision, series: usize, row: usize) -> Html {
    let y = 56.0 + POOL_HEIGHT * row as f64;
    html! {
        circle.dot.(colour(series)) cx="21" cy=(y - 5.0) r="5" {}
        a href=(model_url(&pool.model)) {
            text x="34" y=(y) {
                title { (pool.model) } (pool.replicas) " × " (clipped(&pool.model, 24))
            }
        }
        text.small x="34" y=(y + 17.0) {
            (clipped(&pool.hardware, 14)) " · batch " (pool.batch)
            " · " ((100.0 * pool.weight).round()) "% of traffic"
        }
    }
}

fn meter(used: f64, y: f64) -> Html {
    let length = WIDTH - 150.0;
    html! {
        rect.track x="16" y=(y) width=(length) height="6" rx="3" {}
        rect.level.over[used > 1.0] x="16" y=(y) width=(length * used.min(1.0)) height="6" rx="3" {}
        text.small x=(WIDTH - 16.0) y=(y + 7.0) text-anchor="end" {
            ((100.0 * used).round().min(999.0)) "% of capacity"
        }
    }
}
