//! Runs a trace through the very controller that runs live, and through its peers.

mod cluster;
mod peers;
mod trace;

use std::collections::VecDeque;
use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use serde::Serialize;
use utoipa::ToSchema;

pub use peers::Rule;
pub use trace::{Trace, sample_load};

use crate::base::cancel::Cancel;
use crate::base::error::{Error, Result};
use crate::base::numbers::tidy;
use crate::base::reason::Explanation;
use crate::controller::{
    self, Event, Observation, StageDecision, State, moment, steady_allocations,
};
use crate::pipeline::{Allocation, Pipeline};
use crate::simulator::Random;
use cluster::Cluster;

/// The utilisation that the peers' rules aim at, unless told otherwise.
pub const USUAL_BASELINE_TARGET: f64 = 0.7;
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
}

impl Default for Settings {
    fn default() -> Self {
        Self { interval_s: 2, window_s: 2, observation_delay_s: 0, warmup_s: 300, seed: 0 }
    }
}

/// The score of one policy, after the warm-up.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct Summary {
    pub requests: u64,
    /// The share of requests that took longer than the SLO, or were dropped at twice the SLO.
    pub missed_pct: f64,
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
    fn decide(&mut self, now_s: usize, cluster: &Cluster) -> Result<Option<Vec<StageDecision>>>;
}

#[derive(Debug, Clone, Copy)]
pub struct Experiment<'a> {
    pub pipeline: &'a Arc<Pipeline>,
    pub trace: &'a Trace,
    pub settings: Settings,
    pub cancel: &'a Cancel,
}

struct Trimtab<'a, F> {
    experiment: Experiment<'a>,
    state: State,
    timeline: Vec<Moment>,
    on_event: F,
}

impl<F: FnMut(f64, &Event)> Policy for Trimtab<'_, F> {
    fn decide(&mut self, now_s: usize, cluster: &Cluster) -> Result<Option<Vec<StageDecision>>> {
        let Experiment { pipeline, trace, settings, .. } = self.experiment;
        if !now_s.is_multiple_of(settings.interval_s) {
            return Ok(None);
        }
        let end_s = now_s.saturating_sub(settings.observation_delay_s);
        let (rate_rps, window_s) = trace.rate_before(end_s, settings.window_s);
        let mut stages = if now_s > 0 { cluster.observe() } else { Vec::new() };
        // A backlog is seen no sooner than the rate, and an old one says nothing.
        stages.iter_mut().for_each(|stage| {
            stage.backlog = stage.backlog.filter(|_| settings.observation_delay_s == 0)
        });
        let event = Event::Observation(Observation {
            rate_rps: Some(rate_rps),
            window_s: Some(window_s as f64),
            observed_at: Some(moment(end_s as f64)),
            stages,
            ..Observation::default()
        });
        (self.on_event)(now_s as f64, &event);
        let before = self.state.sequence();
        if let Some(next) = controller::step(&self.state, pipeline, &event, now_s as f64)? {
            self.state = next;
        }
        let Some(decision) =
            self.state.decision.clone().filter(|decision| decision.sequence != before)
        else {
            return Ok(None);
        };
        if self.timeline.len() < longest_timeline(pipeline) {
            self.timeline.push(Moment {
                t_s: now_s,
                rate_rps: decision.rate_rps,
                stages: decision.stages.clone(),
                reasons: decision.reasons,
            });
        }
        Ok(Some(decision.stages))
    }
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
        let mut policy =
            Trimtab { experiment: self, state: State::default(), timeline: Vec::new(), on_event };
        Ok((self.score(&mut policy)?, policy.timeline))
    }

    pub fn peer(self, rule: Rule, allocations: &[Allocation], target: f64) -> Result<Summary> {
        self.score(&mut peers::Peer::new(
            rule,
            allocations,
            target,
            self.pipeline,
            self.trace,
            self.settings,
        ))
    }

    /// The configuration that suits the trace's mean rate, chosen in hindsight.
    pub fn peer_allocations(self) -> Vec<Allocation> {
        steady_allocations(
            self.pipeline,
            (self.trace.requests() as f64 / self.trace.counts.len() as f64).max(1e-3),
        )
    }

    fn baselines(self, target: f64) -> Result<Baselines> {
        let usual = self.peer_allocations();
        let peak_rps = (1..=self.trace.counts.len())
            .map(|end_s| self.trace.rate_before(end_s, 10).0)
            .fold(1e-3, f64::max);
        Ok(Baselines {
            hpa: self.peer(Rule::Hpa, &usual, target)?,
            knative: self.peer(Rule::Knative, &usual, target)?,
            fixed: self.peer(Rule::Fixed, &steady_allocations(self.pipeline, peak_rps), target)?,
        })
    }

    /// None at all if no load would be left to score.
    fn warmup_s(self) -> usize {
        let mut later = self.trace.counts.iter().skip(self.settings.warmup_s);
        if later.any(|&count| count > 0) { self.settings.warmup_s } else { 0 }
    }

    fn check_size(self) -> Result<()> {
        let items_each = self.pipeline.graph.items_per_request();
        if self.trace.requests() as f64 * items_each > MAX_ITEMS {
            return Err(Error::invalid(format!(
                "with its stages and fanout, a replay may have at most {MAX_ITEMS} items; replay \
                 a part"
            )));
        }
        Ok(())
    }

    fn score(self, policy: &mut impl Policy) -> Result<Summary> {
        self.check_size()?;
        let Self { pipeline, trace, settings, cancel } = self;
        let warmup_s = self.warmup_s();
        let mut cluster = Cluster::new(pipeline, settings.seed);
        cluster.simulator.check_room_for(trace.peak_rps() as usize)?;
        let mut random = Random::seed_from_u64(!settings.seed);
        let mut on_their_way = VecDeque::new();
        let (mut met, mut accuracy, mut cost) = (0_u64, 0.0, 0.0);
        let (mut arrivals, mut joules) = (Vec::new(), Some(0.0));
        // The extra round lets the last requests finish.
        for (second, &count) in trace.counts.iter().chain([&0]).enumerate() {
            let (now_s, is_last) = (second as f64, second == trace.counts.len());
            cancel.check()?;
            let room = cluster.simulator.check_room_for(count as usize);
            room.map_err(|error| error.within(format!("second {second}")))?;
            cluster.start_due_replicas(now_s);
            if !is_last && let Some(decision) = policy.decide(second, &cluster)? {
                on_their_way.push_back((
                    if second == 0 { 0.0 } else { now_s + pipeline.actuation.delay_s },
                    decision,
                ));
            }
            while let Some((_, decision)) = on_their_way.pop_front_if(|(due_s, _)| *due_s <= now_s)
            {
                cluster.apply(&decision, now_s);
            }
            sorted_uniform(count, &mut random, &mut arrivals);
            arrivals.iter().for_each(|offset| cluster.simulator.admit(1000.0 * (now_s + offset)));
            let until_ms = if is_last { f64::INFINITY } else { 1000.0 * (now_s + 1.0) };
            for outcome in cluster.simulator.advance(until_ms) {
                if outcome.born >= 1000.0 * warmup_s as f64
                    && outcome.latency_ms <= pipeline.slo.limit_ms() + 1e-6
                {
                    met += 1;
                    accuracy += pipeline.accuracy_method.accuracy(outcome.score);
                }
            }
            if second + 1 == warmup_s {
                joules = Some(-cluster.working_joules());
            } else if second >= warmup_s && !is_last {
                cost += cluster.cost_per_hour();
                joules = joules.zip(cluster.standing_watts()).map(|(joules, watts)| joules + watts);
            }
        }
        let joules = joules.map(|joules| joules + cluster.working_joules());
        let seconds = (trace.counts.len() - warmup_s) as f64;
        let requests: u64 = trace.counts[warmup_s..].iter().map(|&count| u64::from(count)).sum();
        let rated =
            pipeline.accuracy_of(pipeline.stages.iter().map(|stage| &*stage.offers[0])).is_some();
        Ok(Summary {
            requests,
            missed_pct: tidy(100.0 * requests.saturating_sub(met) as f64 / requests.max(1) as f64),
            cost_per_hour: tidy(cost / seconds),
            accuracy: (rated && met > 0).then(|| tidy(accuracy / met as f64)),
            starts: cluster.starts,
            energy_kwh: joules.map(|joules| tidy(joules / 3.6e6)),
            power_w: joules.map(|joules| tidy(joules / seconds)),
            joules_per_request: joules
                .filter(|_| requests > 0)
                .map(|joules| tidy(joules / requests as f64)),
        })
    }
}

/// Uniform times from 0 to 1, in order without sorting: scaled sums of exponential gaps.
fn sorted_uniform(count: u32, random: &mut Random, times: &mut Vec<f64>) {
    let mut total = 0.0;
    let mut next = || {
        total += random.sample::<f64, _>(rand_distr::Exp1);
        total
    };
    times.clear();
    times.extend((0..count).map(|_| next()));
    let end = next();
    times.iter_mut().for_each(|time| *time /= end);
}
