//! Runs a trace through the very controller that runs live, and through its peers.

mod cluster;
mod dynamo;
mod ours;
mod peers;
mod record;
mod run;
mod shared;
mod split;
mod trace;

use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

pub use peers::Rule;
pub use shared::{MemberSummary, SharedReplay, Sharing};
pub use trace::{Trace, sample_load};

use crate::base::cancel::Cancel;
use crate::base::error::{Error, Result};
use crate::base::numbers::mean;
use crate::base::reason::Explanation;
use crate::controller::{Event, StageDecision, Tuning, steady_allocations};
use crate::pipeline::{Allocation, Pipeline};
use cluster::Cluster;
use record::Record;

/// The utilisation that the peers' rules aim at, unless told otherwise.
pub const USUAL_BASELINE_TARGET: f64 = 0.7;
/// The waiting requests for each replica that KEDA aims at, as in vLLM's production stack.
const USUAL_WAITING: f64 = 5.0;
/// Of a longer warm-up, the start is only watched: it is history, and none of it is simulated.
const SIMULATED_WARMUP_S: usize = 3600;
/// Requests times the items that each brings, over all stages.
const MAX_ITEMS: f64 = 3e8;
/// Changes times stages that the timeline keeps. Each takes about a kilobyte.
const MAX_TIMELINE_ENTRIES: usize = 100_000;

/// How the load is observed and the run is scored. Times are whole seconds.
#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub interval_s: usize,
    pub window_s: usize,
    pub observation_delay_s: usize,
    pub warmup_s: usize,
    pub seed: u64,
    pub tuning: Tuning,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            interval_s: 2,
            window_s: 2,
            observation_delay_s: 0,
            warmup_s: 300,
            seed: 0,
            tuning: Tuning::USUAL,
        }
    }
}

/// The score of one policy, after the warm-up.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct Summary {
    pub requests: u64,
    /// The share of requests that were over a limit of the SLO, or were dropped at twice it.
    pub missed_pct: f64,
    /// The shares over `ttft_ms` and over `tpot_ms`, if the SLO has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missed_ttft_pct: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missed_tpot_pct: Option<f64>,
    pub cost_per_hour: f64,
    /// The mean over requests that met the SLO.
    pub accuracy: Option<f64>,
    /// Replicas started after the first decision, warm-up included.
    pub starts: u64,
    /// Null when the power of anything that ran is unknown.
    pub energy_kwh: Option<f64>,
    pub power_w: Option<f64>,
    pub joules_per_request: Option<f64>,
}

/// One change of decision.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct Moment {
    pub t_s: usize,
    pub rate_rps: Option<f64>,
    pub stages: Vec<StageDecision>,
    pub reasons: Vec<Explanation>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Baselines {
    /// The HPA's published rule.
    pub hpa: Summary,
    /// Knative's published rule.
    pub knative: Summary,
    /// The plan for the trace's busiest ten seconds, kept throughout.
    pub fixed: Summary,
    /// With a language model: KEDA on waiting requests, aiming at five a replica.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keda: Option<Summary>,
    /// With a language model: the published rule of Dynamo's Planner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dynamo: Option<Summary>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Replay {
    /// The warm-up before this second is not scored.
    pub scored_from_s: usize,
    pub summary: Summary,
    pub baselines: Option<Baselines>,
    pub timeline: Vec<Moment>,
    /// Present if the timeline is full and ends early. The scores are still of the whole trace.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub timeline_cut: bool,
}

fn longest_timeline(pipeline: &Pipeline) -> usize {
    MAX_TIMELINE_ENTRIES / pipeline.stages.len()
}

trait Policy {
    /// Called every second. Returns the decision if it has changed.
    fn decide(
        &mut self,
        now_s: usize,
        cluster: &Cluster,
        record: &Record,
    ) -> Result<Option<Vec<StageDecision>>>;
}

#[derive(Debug, Clone, Copy)]
pub struct Experiment<'a> {
    pub pipeline: &'a Arc<Pipeline>,
    pub trace: &'a Trace,
    pub settings: Settings,
    pub cancel: &'a Cancel,
}

impl<'a> Experiment<'a> {
    pub fn new(pipeline: &'a Arc<Pipeline>, trace: &'a Trace, settings: Settings) -> Self {
        Self { pipeline, trace, settings, cancel: Cancel::never() }
    }

    /// The controller, and with a `baseline_target` its peers at that utilisation too.
    pub fn replay(self, baseline_target: Option<f64>) -> Result<Replay> {
        let (summary, timeline) = self.trimtab(|_, _| {})?;
        let baselines = baseline_target.map(|target| self.baselines(target)).transpose()?;
        let timeline_cut = timeline.len() == longest_timeline(self.pipeline);
        Ok(Replay { scored_from_s: self.warmup_s(), summary, baselines, timeline, timeline_cut })
    }

    /// `on_event` is shown all that the controller is told, with its time.
    pub fn trimtab(self, on_event: impl FnMut(f64, &Event)) -> Result<(Summary, Vec<Moment>)> {
        let mut policy = ours::Trimtab::new(self, on_event);
        Ok((self.score(&mut policy)?, policy.timeline))
    }

    pub fn peer(self, rule: Rule, allocations: &[Allocation], target: f64) -> Result<Summary> {
        self.score(&mut peers::Peer::new(rule, allocations, target, self))
    }

    /// The configuration that suits the trace's mean rate, chosen in hindsight.
    pub fn peer_allocations(self) -> Vec<Allocation> {
        steady_allocations(
            &self.with_the_traces_lengths(),
            (self.trace.requests() as f64 / self.trace.counts.len() as f64).max(1e-3),
        )
    }

    /// The peers do not see lengths, so they are planned for the means that the trace has.
    fn with_the_traces_lengths(self) -> Arc<Pipeline> {
        let lengths = || self.trace.lengths.iter();
        let prompt = mean(lengths().map(|tokens| f64::from(tokens.prompt)));
        let output = mean(lengths().map(|tokens| f64::from(tokens.output)));
        let mut pipeline = Arc::clone(self.pipeline);
        let Some((prompt, output)) = prompt.zip(output) else { return pipeline };
        let last = self.pipeline.last_language_model();
        for (index, stage) in self.pipeline.stages.iter().enumerate() {
            let is_last = last.is_some_and(|last| last.name() == stage.name());
            if let Some(server) = stage.menu[0].server.continuous().filter(|_| is_last) {
                let declared = server.model().traffic.mean_lengths;
                pipeline =
                    pipeline.with_lengths(index, [prompt / declared[0], output / declared[1]]);
            }
        }
        pipeline
    }

    fn baselines(self, target: f64) -> Result<Baselines> {
        let usual = self.peer_allocations();
        let peak_rps = (1..=self.trace.counts.len())
            .map(|end_s| self.trace.rate_before(end_s, 10).0)
            .fold(1e-3, f64::max);
        let for_the_peak = steady_allocations(&self.with_the_traces_lengths(), peak_rps);
        let for_language_models = |rule, target| {
            self.pipeline
                .has_a_language_model()
                .then(|| self.peer(rule, &usual, target))
                .transpose()
        };
        Ok(Baselines {
            keda: for_language_models(Rule::Keda, USUAL_WAITING)?,
            dynamo: for_language_models(Rule::Dynamo, 1.0)?,
            hpa: self.peer(Rule::Hpa, &usual, target)?,
            knative: self.peer(Rule::Knative, &usual, target)?,
            fixed: self.peer(Rule::Fixed, &for_the_peak, target)?,
        })
    }

    /// None at all if no load would be left to score.
    fn warmup_s(self) -> usize {
        let mut later = self.trace.counts.iter().skip(self.settings.warmup_s);
        if later.any(|&count| count > 0) { self.settings.warmup_s } else { 0 }
    }

    /// The first second that is simulated.
    fn first_s(self) -> usize {
        let interval_s = self.settings.interval_s;
        self.warmup_s().saturating_sub(SIMULATED_WARMUP_S) / interval_s * interval_s
    }

    /// Those that are simulated, over all stages.
    fn items(self) -> f64 {
        let requests: f64 =
            self.trace.counts[self.first_s()..].iter().copied().map(f64::from).sum();
        requests * self.pipeline.graph.items_per_request()
    }

    fn check_size(self) -> Result<()> {
        if self.items() > MAX_ITEMS {
            return Err(Error::invalid(format!(
                "with its stages and fanout, a replay may have at most {MAX_ITEMS} items; replay \
                 a part"
            )));
        }
        Ok(())
    }
}
