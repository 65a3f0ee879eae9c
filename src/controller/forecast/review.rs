//! Sums the history up as an outlook, which is small enough to keep in the state.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::backtest::{Backtest, Terms};
use super::curve::MissCurve;
use super::rises::{Recurrence, Rise};
use super::rule::Rule;
use super::series::Series;
use super::standby;
use crate::base::bounds::MAX_REPLICAS;
use crate::base::limits::Limits;
use crate::base::numbers::quantile;
use crate::controller::fleet::Fleet;
use crate::controller::mix::{Candidate, Standby};
use crate::controller::route::reserves;
use crate::controller::size::{best_possible, best_to_start_with, fitting, held_to, incumbent};
use crate::controller::{History, State, Tuning, Turn};
use crate::pipeline::{Allocation, Menu, Pipeline, Stage, Switching};
use crate::planner::{Problem, Slot, StageTerms, highest_rate};

/// The time between reviews is a quarter of the history, within these bounds.
const REVIEW_MINUTES: (usize, usize) = (2, 30);
/// A standby for a `burst_factor` follows the median load of so many minutes, at such intervals.
const RECENT_MINUTES: usize = 15;
const BURST_REVIEW_MINUTES: usize = 5;
const LEAST_MINUTES: usize = 5;
/// Users are told if a fixed batch size needs this many times the replicas of another.
const WORTH_A_RESTART: f64 = 1.2;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outlook {
    pub review_at: f64,
    /// The terms that it was made for. Others call for a new review.
    pub(super) basis: Vec<f64>,
    pub(super) known_s: f64,
    /// For each stage. None where the history is too short to choose by.
    pub(super) rules: Vec<Option<Rule>>,
    /// For each stage, how many times the load its replicas carry by switching in place.
    pub(super) reserves: Vec<f64>,
    pub(super) rises: Vec<Rise>,
    /// A load that was reached often enough of late to expect it again.
    pub(super) usual_peak_rps: f64,
    pub curve: MissCurve,
    /// By stage: a batch size that would carry much more than the one that is fixed in place.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) better_batches: BTreeMap<String, u32>,
    /// By stage, for each that could have one. It may have no replicas.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) standbys: BTreeMap<String, Standby>,
}

impl Outlook {
    pub(in crate::controller) fn standby_of(&self, stage: &Stage) -> Option<&Standby> {
        self.standbys.get(stage.name())
    }
}

pub(super) fn basis_of(pipeline: &Pipeline) -> Vec<f64> {
    let in_place = pipeline.stages.iter().map(|stage| stage.spec.switching == Switching::InPlace);
    let times = [pipeline.startup_s(), pipeline.actuation.routing_delay_s];
    let slo = [pipeline.slo.limit_ms(), pipeline.slo.percentile];
    let mixed = pipeline.stages.iter().filter(|stage| stage.spec.mix);
    let floor = pipeline.limits.min_accuracy.unwrap_or(0.0);
    let mixes = mixed.flat_map(|stage| {
        [
            stage.spec.burst_factor.unwrap_or(0.0),
            floor,
            (stage.offers.len() + stage.spec.targets.len()) as f64,
        ]
    });
    times.into_iter().chain(slo).chain(in_place.map(f64::from)).chain(mixes).collect()
}

pub(super) fn least_headroom(tuning: &Tuning, known_s: f64) -> f64 {
    1.0 + (tuning.first_headroom - 1.0) * caution(tuning, known_s)
}

fn caution(tuning: &Tuning, known_s: f64) -> f64 {
    (1.0 - known_s / tuning.caution_s).max(0.0)
}

pub fn review(
    tuning: &Tuning,
    state: &State,
    pipeline: &Arc<Pipeline>,
    history: &History,
    now: f64,
) -> Outlook {
    let series = Series::new(history, now);
    let follows_the_load = pipeline.stages.iter().any(|stage| stage.spec.burst_factor.is_some());
    let longest = if follows_the_load { BURST_REVIEW_MINUTES } else { REVIEW_MINUTES.1 };
    let review_minutes = (series.known / 4).clamp(REVIEW_MINUTES.0, longest);
    let lateness_s = state.observed.lateness_s;
    let (startup_s, lead_s) = (pipeline.startup_s(), pipeline.startup_s() + lateness_s);
    let lead_minutes = (lead_s / 60.0).ceil() as usize;
    let recurrence = Recurrence::new(&series, lead_minutes, tuning.least_rise as f32);
    let mut outlook = Outlook {
        review_at: now + 60.0 * review_minutes as f64,
        basis: basis_of(pipeline),
        known_s: 60.0 * series.known as f64,
        // Enough to outlast a review that comes late.
        rises: recurrence.coming(2 * review_minutes + lead_minutes),
        usual_peak_rps: quantile(&mut series.peaks_of_late(), 0.9).unwrap_or(0.0),
        ..Outlook::default()
    };

    let fleet = |stage: &Stage| state.fleets.get(&stage.key()).cloned().unwrap_or_default();
    let fleets = Vec::from_iter(pipeline.stages.iter().map(fleet));
    let turn = &mut Turn::new(tuning, now);
    let typical_rps = typical_rps(&series).or(state.last_rate_rps()).unwrap_or(0.0).max(1e-6);
    let problem =
        state.observed.as_it_behaves(turn, pipeline, &fleets).at_rate(typical_rps).deployed();
    let sized = typical_allocations(&problem, &fleets);
    for (index, stage) in pipeline.stages.iter().enumerate() {
        let better = better_batch(&problem, &sized, index);
        outlook.better_batches.extend(better.map(|batch| (stage.name().to_owned(), batch)));
    }
    let holding_rps = highest_rate(&problem, &sized);
    let saturating_rps = |(allocation, stage): (&Allocation, &StageTerms)| {
        allocation.capacity_rps() / stage.unit_workload.items_rps
    };
    let saturating_rps =
        sized.iter().zip(problem.stages()).map(saturating_rps).fold(f64::MAX, f64::min);
    outlook.curve = MissCurve::new(pipeline.slo.tail(), saturating_rps / holding_rps);
    let is_followed = |fleet: &Fleet| fleet.pools.iter().all(|pool| !pool.ignores_switch(now));
    let usable = |(reserve, fleet): (f64, &Fleet)| if is_followed(fleet) { reserve } else { 1.0 };
    outlook.reserves = reserves(&problem, &sized).into_iter().zip(&fleets).map(usable).collect();
    if holding_rps == 0.0 {
        return outlook;
    }

    let cost = |allocation: &Allocation| allocation.resources().cost_per_hour;
    let dearest = sized.iter().max_by(|a, b| cost(a).total_cmp(&cost(b)));
    let terms = Terms {
        replica_rps: holding_rps / f64::from(dearest.map_or(1, |stage| stage.main.replicas.max(1))),
        curve: outlook.curve,
        startup_s,
        lead_s,
        reserve: 1.0,
        overflow: None,
        reaction_s: lateness_s + pipeline.actuation.routing_delay_s,
        least_headroom: least_headroom(tuning, outlook.known_s),
        aim: aim(tuning, state, pipeline.slo.tail()),
    };
    let backtest = |terms: Terms| {
        let is_long_enough = series.known >= LEAST_MINUTES;
        is_long_enough.then(|| Backtest::new(tuning, terms, &series, &recurrence, review_minutes))
    };
    let best = |reserve: f64| {
        // A switch meets whatever the history has not shown, so it needs no caution.
        let least_headroom = if reserve > 1.0 { 1.0 } else { terms.least_headroom };
        Some(backtest(Terms { reserve, least_headroom, ..terms })?.best_rule()?.0)
    };
    let reserves = || outlook.reserves.iter().copied();
    let if_fixed = reserves().find(|&reserve| reserve == 1.0).and_then(best);
    let if_switching = reserves().filter(|&reserve| reserve > 1.0).reduce(f64::min).and_then(best);
    outlook.rules =
        reserves().map(|reserve| if reserve > 1.0 { if_switching } else { if_fixed }).collect();

    let recent_rps = quantile(&mut series.peaks_before(series.end, RECENT_MINUTES), 0.5);
    let recent_rps = recent_rps.or(state.last_rate_rps()).unwrap_or(0.0).max(1e-6);
    for index in problem.mixed_stages() {
        let (spec, main) = (&pipeline.stages[index].spec, &sized[index].main);
        let slot = Slot::among(&problem, index, &sized);
        let candidate = Candidate::best(&slot, main, spec.burst_factor);
        let Some(candidate) = candidate else {
            let unmet = spec.burst_factor.map(|_| (spec.name.clone(), Standby::without_room()));
            outlook.standbys.extend(unmet);
            continue;
        };
        let carried_rps = typical_rps * slot.carried(&main.config, main.replicas);
        let replica_rps = carried_rps / f64::from(main.replicas);
        let (load, caution) = (recent_rps / replica_rps, caution(tuning, outlook.known_s));
        let mut replicas = standby::fewest(&candidate, load, spec.burst_factor, caution);
        let for_caution = if spec.burst_factor.is_some() { 0 } else { replicas };
        if let Some(mut backtest) = backtest(Terms { replica_rps, ..terms })
            && let Some(best) = standby::best(&mut backtest, &candidate, load, replicas)
        {
            (replicas, outlook.rules[index]) = (replicas.max(best.0), Some(best.1));
        }
        outlook
            .standbys
            .insert(spec.name.clone(), candidate.of_size(replicas, replicas - for_caution));
    }
    outlook
}

/// The median load of the last day's minutes that had any.
fn typical_rps(series: &Series) -> Option<f64> {
    let mut peaks = series.peaks_before(series.end, 1440);
    peaks.retain(|&peak| peak > 0.0);
    quantile(&mut peaks, 0.5)
}

/// What runs, or else what would, at the size that the problem's rate needs with no limits.
fn typical_allocations(problem: &Problem, fleets: &[Fleet]) -> Vec<Allocation> {
    let mut running = incumbent(problem, fleets).unwrap_or_else(|| best_to_start_with(problem));
    // What a mix runs follows from the review, so it must not decide the review in turn.
    if problem.mixed_stages().next().is_some() {
        let floor = problem.limits().only_the_floor();
        let mut open = problem.with_limits(floor);
        for (index, own) in running.iter().enumerate() {
            match problem.pipeline().stages[index].spec.mix {
                true => open.raise_max_replicas(index, MAX_REPLICAS),
                false => open.set_menu(index, Menu::only(own.main.config.clone())),
            }
        }
        running = best_to_start_with(&open);
    }
    best_possible(&held_to(problem, &running).with_limits(Limits::default()))
}

/// A batch size at which an in-place stage would need far fewer replicas than at its own.
fn better_batch(problem: &Problem, sized: &[Allocation], index: usize) -> Option<u32> {
    let (stage, own) = (&problem.pipeline().stages[index], &sized[index].main);
    if stage.spec.switching != Switching::InPlace {
        return None;
    }
    let mut open = held_to(problem, sized).with_limits(Limits::default());
    open.set_menu(index, stage.menu.filtered(|it| Arc::ptr_eq(&it.offer, &own.config.offer))?);
    let best = fitting(&open)?.swap_remove(index).main;
    let saves = f64::from(own.replicas) > WORTH_A_RESTART * f64::from(best.replicas);
    (saves && best.config.batch != own.config.batch).then_some(best.config.batch)
}

/// Misses that were saved may be spent, and those overspent are earned back.
fn aim(tuning: &Tuning, state: &State, allowance: f64) -> f64 {
    let usual = tuning.aim * allowance;
    let spent = state.observed.allowance.missed_share_with_credit(usual);
    (usual + tuning.feedback * (usual - spent)).clamp(0.4 * usual, 1.5 * usual)
}
