//! Step 1: reports become a belief about the load, the pools, and how well the profiles fit.

mod allowance;
mod correction;
mod drift;
mod intake;
mod lengths;
mod level;
mod recorder;
mod sources;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use drift::Drift;
pub use lengths::MeanLength;
pub use recorder::samples_of;

use super::fleet::Fleet;
use super::{Event, State, Turn, moment};
use crate::base::error::Result;
use crate::base::reason::{LiveReason, Reason};
use crate::pipeline::{Metric, Pipeline, Stage};
use crate::planner::Problem;

/// A completed rate is doubted while the share of errors is this far above its usual one...
const ERRORS_RISEN: f64 = 0.02;
/// ...or more than this share of the replicas are unready, and the rest are at least half busy.
const UNREADY: f64 = 0.1;
/// The first rate after a gap shows the load of this much of it.
const READING_S: f64 = 15.0;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Observed {
    sources: sources::Sources,
    level: level::Level,
    recorder: recorder::Recorder,
    /// The peaks of the last few whole minutes, the oldest first.
    recent_rps: Vec<f32>,
    /// From a change of load until a report shows it.
    pub lateness_s: f64,
    /// When a rate last came that counted, and how many have.
    read_at: Option<(f64, u64)>,
    /// When the newest rate was counted, fresh or not.
    newest_at: Option<f64>,
    /// A source whose reports are too old to count, and until when that is said.
    #[serde(skip_serializing_if = "Option::is_none")]
    too_late: Option<(String, f64)>,
    /// When a request was last seen or a replica was still starting, and when the watch began.
    busy_at: Option<f64>,
    watched_from: Option<f64>,
    /// Of a completed rate: the latest, and the mean of the last quarter of an hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    error_shares: Option<(f64, f64)>,
    pub allowance: allowance::Allowance,
    correction: correction::Correction,
    /// What the ready replicas should carry within the SLO, as of the last step.
    pub capacity_rps: Option<f64>,
}

#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub rate_rps: f64,
    /// Its standard error, as a share of it.
    pub noise: f64,
}

pub struct Belief {
    /// The pipeline as it really behaves, at a rate of 0.
    pub problem: Problem,
    /// None while no rate is fresh.
    pub load: Option<Load>,
    pub recent_rps: Vec<f32>,
    pub lateness_s: f64,
    /// For each stage, the requests that wait beyond an ordinary queue.
    pub backlogs: Vec<f64>,
    /// As reported, and not as predicted.
    pub missed_share: Option<f64>,
    /// None while there is load, or nothing may go to zero.
    pub idle: Option<Idle>,
    /// Whether the load may be higher than it looks.
    pub is_in_doubt: bool,
    /// For how long since the last rate it was. None unless this event brought a rate.
    pub doubted_s: Option<f64>,
}

#[derive(Debug, Clone, Copy)]
pub struct Idle {
    /// The time since the last work ended.
    pub lasted_s: f64,
    /// Whether no request has come since the watch began.
    pub is_unbroken: bool,
}

impl Belief {
    /// From a change of load until replicas for it serve.
    pub fn lead_s(&self) -> f64 {
        self.problem.pipeline().startup_s() + self.lateness_s
    }

    pub fn rate_rps(&self) -> f64 {
        self.load.map_or(0.0, |load| load.rate_rps)
    }

    /// The problem at the present load, which is never quite 0.
    pub fn at_its_rate(&self, problem: &Problem) -> Problem {
        problem.at_rate(self.rate_rps().max(1e-6))
    }

    /// For each stage, the rate that clears its backlog and its parents' in `drain_s`. An SLO that
    /// is longer than that leaves more time.
    pub fn draining_rps(&self, drain_s: f64) -> Vec<f64> {
        let graph = &self.problem.pipeline().graph;
        let drain_s = drain_s.max(self.problem.slo().limit_ms() / 1000.0);
        let mut extras = vec![0.0; self.backlogs.len()];
        for &index in &graph.order {
            let from_parents = graph.nodes[index].parents.iter().map(|&parent| extras[parent]);
            extras[index] = from_parents.fold(self.backlogs[index] / drain_s, f64::max);
        }
        extras
    }
}

pub(super) fn observe(
    turn: &mut Turn,
    state: &mut State,
    fleets: &mut [Fleet],
    pipeline: &Arc<Pipeline>,
    event: &Event,
) -> Result<Belief> {
    let now = turn.now;
    let (follows_a_gap, last_read_at) =
        (!state.observed.has_fresh_rate(now), state.observed.read_at);
    if follows_a_gap {
        state.observed.watched_from = None;
    }
    state.observed.correction.refresh(newest_version(pipeline), now);
    pipeline.stages.iter().zip(&mut *fleets).for_each(|(stage, fleet)| fleet.follow_edits(stage));
    if let Event::Observation(observation) = event {
        intake::take_in(turn, state, fleets, pipeline, observation)?;
    }
    for (stage, fleet) in pipeline.stages.iter().zip(&mut *fleets) {
        fleet.refresh(stage, now);
    }
    let observed = &mut state.observed;
    let problem = observed.as_it_behaves(turn, pipeline, fleets);
    let load = observed.load(now);
    if load.is_none() {
        turn.standing.push(match observed.newest_at {
            None => Reason::NoRate,
            Some(at) => Reason::StaleRate { age_s: now - at },
        });
    }
    observed.too_late.take_if(|(_, until)| now > *until);
    if let Some((source, _)) = observed.too_late.clone() {
        turn.note(LiveReason::ReportTooLate { source });
    }
    let backlogs = observed.backlogs(pipeline, now);
    let is_backlogged = backlogs.iter().any(|&waiting| waiting > 0.0);
    let is_distrusted = observed.sources.counts_completions(now)
        && (is_backlogged || observed.servers_are_in_trouble(fleets));
    if is_distrusted {
        turn.standing.push(Reason::CompletionsDistrusted);
    }
    let is_catching_up = is_backlogged && fleets.iter().any(Fleet::is_growing);
    let is_in_doubt = load.is_none() || is_distrusted || is_catching_up;
    let doubted_s = |since: f64| match follows_a_gap {
        _ if is_in_doubt => now - since,
        true => (now - since - READING_S).max(0.0),
        false => 0.0,
    };
    let has_a_reading = observed.read_at != last_read_at;
    Ok(Belief {
        idle: observed.idle(turn, &problem, fleets),
        problem,
        load,
        recent_rps: observed.recent_rps.clone(),
        lateness_s: observed.lateness_s,
        backlogs,
        missed_share: observed.sources.missed_share(now),
        is_in_doubt,
        doubted_s: has_a_reading.then(|| last_read_at.map_or(0.0, |(at, _)| doubted_s(at))),
    })
}

fn newest_version(pipeline: &Pipeline) -> i64 {
    let offers = pipeline.stages.iter().flat_map(|stage| stage.offers.iter());
    offers.map(|offer| offer.profile.version()).max().unwrap_or(0)
}

/// The longest that a request takes on idle replicas, on whichever variants run.
fn service_s(pipeline: &Pipeline) -> f64 {
    pipeline.stages.iter().map(Stage::slowest_service_ms).sum::<f64>() / 1000.0
}

/// The shortest time over which requests make a rate. Three that come within one service time need
/// at most three replicas, and if the SLO leaves time to start one, there is time to wait and see.
fn shortest_rate_s(pipeline: &Pipeline) -> f64 {
    let slo_s = pipeline.slo.limit_ms() / 1000.0;
    let service_s = service_s(pipeline).min(slo_s);
    service_s.max(slo_s - service_s - pipeline.startup_s())
}

impl Observed {
    pub fn last_seen(newest_at: Option<f64>, busy_at: Option<f64>) -> Self {
        Self { newest_at, busy_at, ..Self::default() }
    }

    pub fn has_fresh_rate(&self, now: f64) -> bool {
        self.sources.fresh_until().is_some_and(|until| now <= until)
    }

    pub fn gets_pods_from_the_operator(&self, now: f64) -> bool {
        self.sources.gets_pods_from(super::OPERATOR, now)
    }

    pub fn last_rate_rps(&self) -> Option<f64> {
        self.newest_at.map(|_| self.level.rate_rps)
    }

    fn load(&self, now: f64) -> Option<Load> {
        let load = Load { rate_rps: self.level.rate_rps, noise: f64::from(self.level.noise) };
        self.has_fresh_rate(now).then_some(load)
    }

    /// A disaggregated stage's backlog waits for its prefill pool.
    fn backlogs(&self, pipeline: &Pipeline, now: f64) -> Vec<f64> {
        // Up to one SLO's worth of requests is an ordinary queue.
        let rate_rps = self.load(now).map_or(0.0, |load| load.rate_rps);
        let ordinary = rate_rps * pipeline.slo.limit_ms() / 1000.0;
        let beyond_it = |(index, stage): (usize, &Stage)| {
            let items = match pipeline.stage_index(stage.name()) == Ok(index) {
                true => self.sources.backlog(stage.name(), now),
                false => 0.0,
            };
            (items / pipeline.graph.nodes[index].items_per_request - ordinary).max(0.0)
        };
        pipeline.stages.iter().enumerate().map(beyond_it).collect()
    }

    /// A steady share of errors, or a pod that is stuck beside idle ones, hides no load.
    fn servers_are_in_trouble(&self, fleets: &[Fleet]) -> bool {
        let errors_rose = self.error_shares.is_some_and(|(now, usual)| now > usual + ERRORS_RISEN);
        let is_busy = self.capacity_rps.is_none_or(|rps| self.level.rate_rps >= rps / 2.0);
        errors_rose || (is_busy && fleets.iter().any(|fleet| fleet.unready_share() > UNREADY))
    }

    fn idle(&mut self, turn: &mut Turn, problem: &Problem, fleets: &[Fleet]) -> Option<Idle> {
        let (pipeline, now) = (problem.pipeline(), turn.now);
        let is_waited_for = |stage: &Stage| self.sources.backlog(stage.name(), now) > 0.0;
        let has_work =
            self.sources.total_rps(now) > 0.0 || pipeline.stages.iter().any(is_waited_for);
        if has_work || fleets.iter().any(Fleet::is_waking) {
            self.busy_at = Some(now);
        }
        let watched_from = self.watched_from.filter(|_| self.has_fresh_rate(now))?;
        if self.sources.counts_completions(now) {
            let could_idle = pipeline.stages.iter().filter(|stage| stage.spec.min_replicas == 0);
            let refusal = |stage: &Stage| Reason::ZeroRefused { stage: stage.name().to_owned() };
            turn.standing.extend(could_idle.map(refusal));
            return None;
        }
        // A request may wait and run for as long as the SLO, and be in time.
        let slo_s = pipeline.slo.of(Metric::EndToEnd).unwrap_or(0.0) / 1000.0;
        let work_ends = self.busy_at.map_or(f64::MIN, |at| at + service_s(pipeline).max(slo_s));
        let (lasted_s, is_unbroken) =
            (now - work_ends.max(watched_from), self.busy_at < Some(watched_from));
        (self.busy_at != Some(now)).then_some(Idle { lasted_s, is_unbroken })
    }

    /// The pipeline with the service times, the lengths and the capacity that were seen.
    pub fn as_it_behaves(
        &self,
        turn: &mut Turn,
        given: &Arc<Pipeline>,
        fleets: &[Fleet],
    ) -> Problem {
        let mut pipeline = Arc::clone(given);
        for (index, (stage, fleet)) in given.stages.iter().zip(fleets).enumerate() {
            let name = || stage.name().to_owned();
            if let Some(drift::Slowdown { hardware, seen, applied }) =
                fleet.drift.slowdown(stage, turn.now)
            {
                pipeline = pipeline.with_slowdown(index, hardware, applied);
                turn.note(LiveReason::Drift { stage: name(), seen, applied });
            }
            let Some(server) = stage.menu[0].server.continuous() else { continue };
            let declared = server.model().traffic.mean_lengths;
            let factors = [0, 1].map(|at| {
                fleet.lengths[at].map_or(1.0, |seen| seen.factor(declared[at], turn.now))
            });
            if factors != [1.0; 2] {
                pipeline = pipeline.with_lengths(index, factors);
                if given.stage_index(stage.name()) == Ok(index) {
                    let means = [0, 1].map(|at| factors[at] * declared[at]);
                    turn.note(LiveReason::Lengths { stage: name(), means });
                }
            }
        }
        let mut problem = Problem::new(&pipeline, 0.0);
        if let Some(correction::Applied { factor, until, .. }) = self.correction.applied {
            (0..fleets.len()).for_each(|index| problem.scale_workload(index, factor));
            turn.note(LiveReason::Corrected { factor, until: moment(until) });
        }
        if self.correction.is_futile && self.sources.missed_share(turn.now).is_some() {
            turn.note(LiveReason::ReplicasDoNotHelp);
        }
        problem
    }
}
