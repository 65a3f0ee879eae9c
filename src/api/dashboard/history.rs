//! Load against capacity, and each stage's replicas and variant, over time.

use maud::{Html, html};

use super::chart::{Axis, Chart, Point, legend, steps};
use crate::controller::{StageDecision, capacities_rps, pools_of};
use crate::pipeline::{Pipeline, Stage};

const WIDTH: f64 = 1080.0;
const LOAD: usize = 0;
const CAPACITY: usize = 7;

pub struct History<'a> {
    pub pipeline: &'a Pipeline,
    pub span: (f64, f64),
    pub load: Vec<Point>,
    /// Each decision, from when it was made.
    pub decisions: Vec<(f64, &'a [StageDecision])>,
}

/// The colour of a variant, which is the same throughout a page.
pub fn variant_series(stage: &Stage, model: &str) -> usize {
    1 + stage.spec.variants.iter().position(|name| name == model).unwrap_or(0) % 6
}

impl History<'_> {
    pub fn draw(&self) -> Html {
        html! {
            section {
                h2 { "Load against capacity" }
                (self.load_chart())
            }
            section {
                h2 { "Replicas and variants" }
                @for stage in &self.pipeline.stages { (self.stage_chart(stage)) }
            }
        }
    }

    fn chart(&self, y: Axis, height: f64) -> Chart {
        Chart { x: Axis::time(self.span.0, self.span.1), y, width: WIDTH, height }
    }

    fn load_chart(&self) -> Html {
        let least =
            |stages| capacities_rps(self.pipeline, stages).into_iter().flatten().reduce(f64::min);
        let capacity = self.decisions.iter().filter_map(|&(at, stages)| Some((at, least(stages)?)));
        let capacity = steps(&Vec::from_iter(capacity), self.span.1);
        // A light variant can carry many times the load, which would flatten the rest of the chart.
        let peak = self.load.iter().map(|point| point.1).fold(0.0, f64::max);
        let rates = capacity.iter().map(|point| point.1.min(1.6 * peak)).chain([0.0, peak]);
        let chart = self.chart(Axis::linear("requests a second", rates, 0.01), 250.0);
        html! {
            (legend([(LOAD, "Load"),
                (CAPACITY, "Capacity of the advised pools, cut off at the top")]))
            (chart.draw("Load against capacity", html! {
                (chart.line(CAPACITY, &capacity))
                (chart.area(LOAD, &self.load))
            }))
        }
    }

    fn stage_chart(&self, stage: &Stage) -> Html {
        let ends = self.decisions.iter().skip(1).map(|next| next.0).chain([self.span.1]);
        let (mut blocks, mut used) = (Vec::new(), std::collections::BTreeSet::new());
        for (&(at, stages), until) in self.decisions.iter().zip(ends) {
            let mut below = 0.0;
            for pool in pools_of(stages, stage).unwrap_or_default() {
                let (series, top) =
                    (variant_series(stage, &pool.model), below + f64::from(pool.replicas));
                let hint = format!(
                    "{} × {} on {}, batch {}",
                    pool.replicas, pool.model, pool.hardware, pool.batch
                );
                blocks.push((series, (at, below), (until, top), hint));
                used.insert((series, pool.model.as_str()));
                below = top;
            }
        }
        let tops = blocks.iter().map(|block| block.2.1).chain([0.0]);
        let chart = self.chart(Axis::linear("replicas", tops, 1.0), 150.0);
        html! {
            div.heading { h3 { (stage.name()) } (legend(used)) }
            (chart.draw(stage.name(), html! {
                @for (series, from, to, hint) in &blocks {
                    (chart.block(*series, *from, *to, hint))
                }
            }))
        }
    }
}
