//! Step 2: the peak between now and when a replica ordered now would serve.
//!
//! It is the highest of the load, its trend, the `rises` that recur and a floor, with headroom, or
//! else a scheduled peak. A `review` chooses the `rule` for that by `backtest`.

mod backtest;
mod curve;
mod periods;
mod review;
mod rises;
mod rule;
mod series;
mod standby;

pub use curve::MissCurve;
pub use review::{Outlook, review};
pub use rule::LONGEST_HOLD_S;
pub use series::REVIEWED_S;

use super::mix::Standby;
use super::observe::Belief;
use super::{LONGEST_PAUSE_S, Turn, moment};
use crate::base::reason::{Basis, LiveReason, SizeCause};
use crate::planner::Problem;
use rule::Rule;

/// Until a backtest says otherwise, replicas are held for this many start-ups.
const FIRST_HOLD: f64 = 2.0;
const FORESEEN_HOLD_S: f64 = 20.0;
/// Stands in for a rate of 0, so that a stage is still planned as one that may get a request.
const LEAST_RPS: f64 = 1e-6;

pub struct Demand {
    pub stages: Vec<StageDemand>,
    /// False if there is neither a fresh rate nor a scheduled peak.
    pub is_known: bool,
    /// Whether a rise or a scheduled peak is near, for which idle stages wake.
    pub expects_a_rise: bool,
    pub usual_peak_rps: f64,
}

#[derive(Debug, Clone)]
pub struct StageDemand {
    /// At the entry, with the headroom.
    pub rate_rps: f64,
    pub headroom: f64,
    pub basis: Basis,
    pub hold_s: f64,
    /// How many times the load its replicas carry by switching in place.
    pub reserve: f64,
    pub standby: Option<Standby>,
}

impl StageDemand {
    pub fn cause(&self) -> SizeCause {
        SizeCause::Demand { rate_rps: self.rate_rps, headroom: self.headroom, basis: self.basis }
    }
}

impl Demand {
    pub fn highest_rps(&self) -> f64 {
        self.stages.iter().map(|stage| stage.rate_rps).fold(0.0, f64::max)
    }
}

/// The problem in which each stage has a rate of its own.
pub fn at_rates(problem: &Problem, rates_rps: &[f64]) -> Problem {
    let highest_rps = rates_rps.iter().copied().fold(LEAST_RPS, f64::max);
    let mut loaded = problem.at_rate(highest_rps);
    for (index, rate_rps) in rates_rps.iter().enumerate().filter(|(_, rps)| **rps < highest_rps) {
        loaded.scale_workload(index, rate_rps.max(LEAST_RPS) / highest_rps);
    }
    loaded
}

/// A scheduled peak may be less than the load, so with no rate it counts only if there are pools.
pub(super) fn forecast(
    turn: &mut Turn,
    outlook: &mut Outlook,
    belief: &Belief,
    has_pools: bool,
) -> Demand {
    let (pipeline, now, lead_s) = (belief.problem.pipeline(), turn.now, belief.lead_s());
    if outlook.basis != review::basis_of(pipeline) {
        (outlook.review_at, outlook.rules, outlook.reserves) = (0.0, Vec::new(), Vec::new());
        outlook.better_batches.clear();
    }
    for (stage, &batch) in &outlook.better_batches {
        turn.note(LiveReason::BetterBatch { stage: stage.clone(), batch });
    }
    let cautious = Rule {
        headroom: review::least_headroom(turn.tuning, outlook.known_s) as f32,
        floor_rps: 0.0,
        hold_s: rule::hold_s(FIRST_HOLD, lead_s, pipeline.startup_s()),
        follows_trend: true,
    };
    let serving_at = now + pipeline.startup_s();
    outlook.rises.retain(|rise| rise.until > now);
    let near = outlook.rises.iter().filter(|rise| rise.from <= serving_at);
    let rise =
        near.max_by(|a, b| a.rate_rps.total_cmp(&b.rate_rps)).filter(|_| belief.load.is_some());
    // The next decision comes with the next report, or else with a slow tick. A rise has a minute's
    // slack of its own.
    let pause_s = belief.load.map_or(LONGEST_PAUSE_S, |_| belief.lateness_s.min(LONGEST_PAUSE_S));
    let scheduled = pipeline.schedule.highest(moment(now), moment(serving_at + pause_s));
    let scheduled =
        scheduled.filter(|&(rate_rps, _)| rate_rps > 0.0 && (has_pools || belief.load.is_some()));

    let of_stage = |index: usize| {
        let rule = outlook.rules.get(index).copied().flatten().unwrap_or(cautious);
        let load_rps = belief.rate_rps() as f32;
        let span = if rule.follows_trend { turn.tuning.trend_minutes } else { 0 };
        let mut highest = (load_rps, Basis::Load);
        let mut consider = |rate_rps: f32, basis| {
            if rate_rps > highest.0 && belief.load.is_some() {
                highest = (rate_rps, basis);
            }
        };
        consider(rule::with_trend(load_rps, &belief.recent_rps, span, lead_s), Basis::Trend);
        consider(rule.floor_rps, Basis::Floor);
        if let Some(rise) = rise {
            let (period_s, until) = (f64::from(rise.period_s), moment(rise.until));
            consider(rise.rate_rps, Basis::Recurring { period_s, until });
        }
        let rate_rps =
            if belief.load.is_some() { f64::from(rule.rate_rps(highest.0)) } else { 0.0 };
        let is_foreseen = rise.is_some_and(|rise| rule::is_foreseen(highest.0, rise.rate_rps));
        let hold_s = if is_foreseen { FORESEEN_HOLD_S } else { f64::from(rule.hold_s) };
        let reserve = outlook.reserves.get(index).copied().unwrap_or(1.0);
        let standby = outlook.standby_of(&pipeline.stages[index]).cloned();
        match scheduled.filter(|&(scheduled_rps, _)| scheduled_rps > rate_rps) {
            Some((rate_rps, until)) => StageDemand {
                rate_rps,
                headroom: 1.0,
                basis: Basis::Scheduled { until },
                hold_s,
                reserve,
                standby,
            },
            None => StageDemand {
                rate_rps,
                headroom: f64::from(rule.headroom),
                basis: highest.1,
                hold_s,
                reserve,
                standby,
            },
        }
    };
    Demand {
        stages: (0..pipeline.stages.len()).map(of_stage).collect(),
        is_known: belief.load.is_some() || scheduled.is_some(),
        expects_a_rise: rise.is_some() || scheduled.is_some(),
        usual_peak_rps: outlook.usual_peak_rps,
    }
}
