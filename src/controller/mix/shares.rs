//! The weights of a mix. The most accurate pools are filled first, and only the overflow goes on.

use super::Sized;
use super::plan::config_of;
use crate::base::numbers::tidy;
use crate::base::reason::{MixReason, Reason};
use crate::controller::Turn;
use crate::controller::fleet::{Fleet, Pool};
use crate::controller::forecast::MissCurve;
use crate::planner::{Slot, fill};

/// Weights stay for this long, unless a pool is overloaded or lost.
const LEAST_DWELL_S: f64 = 10.0;
/// A smaller shift is not worth a decision.
const LEAST_SHIFT: f64 = 0.02;
/// Weights are whole numbers of these parts.
const PARTS: f64 = 1000.0;

/// A pool, as the routing sees it.
#[derive(Clone, Copy, Default)]
struct Outlet {
    value: f64,
    /// The share of the load that its ready replicas carry within the SLO, and at all.
    carried: f64,
    saturating: f64,
    is_draining: bool,
}

/// Sets each pool's `weight`. `score` is that of what the other stages serve now.
pub fn share_out(
    turn: &mut Turn,
    sized: &Sized,
    rate_rps: Option<f64>,
    score: f64,
    curve: MissCurve,
    fleet: &mut Fleet,
) {
    let problem = sized.slot.problem.at_rate(rate_rps.unwrap_or(1.0).max(1e-6));
    let slot = &Slot { problem, score, ..sized.slot.clone() };
    let stage = slot.problem.pipeline().stages[slot.index].name().to_owned();
    let pools = || fleet.pools.iter().zip(&sized.offered);
    let mut outlets = Vec::from_iter(pools().map(|(pool, &offered)| outlet(slot, pool, offered)));
    if outlets.iter().all(|outlet| outlet.saturating == 0.0) {
        outlets = pools().map(|(pool, _)| outlet(slot, pool, u32::MAX)).collect();
    }
    let before = Vec::from_iter(fleet.pools.iter().map(|pool| pool.weight));
    let least_value = slot.least_value();
    let weights = match rate_rps {
        _ if outlets.iter().all(|outlet| outlet.saturating == 0.0) => {
            (0..before.len()).map(|position| f64::from(position == 0)).collect()
        }
        Some(_) => {
            // Nothing overflows from pools that carry it all. Once it does, they get some relief.
            let top = top_value(&outlets);
            let first = outlets.iter().filter(|outlet| outlet.value == top && !outlet.is_draining);
            let busy = match first.map(|outlet| outlet.carried).sum::<f64>() >= 1.0 {
                true => 1.0,
                false => curve.ratio_at(turn.tuning.misses_before_overflow),
            };
            let wanted = finished(&outlets, filled(&outlets, busy), least_value);
            let shifted_at = fleet.mix.as_ref().map_or(0.0, |mix| mix.shifted_at);
            let may_shift = turn.now - shifted_at >= LEAST_DWELL_S;
            let shifts = !is_usable(&outlets, &before, least_value)
                || is_worth_it(&outlets, &before, &wanted, may_shift);
            if shifts { wanted } else { before.clone() }
        }
        None if is_usable(&outlets, &before, least_value) => before.clone(),
        None => finished(&outlets, as_routed(&outlets, fleet), least_value),
    };
    let menu = &slot.problem.stages()[slot.index].menu;
    if mean_value(&outlets, &weights) < least_value - 1e-9
        && menu.iter().any(|config| slot.value(config) >= least_value - 1e-9)
        && fleet.pools.iter().any(|pool| pool.ready > 0)
    {
        turn.standing.push(Reason::Mix(MixReason::BelowTheFloor { stage: stage.clone() }));
    }
    if weights != before && !weights.is_empty() {
        fleet.pools.iter_mut().zip(weights).for_each(|(pool, weight)| pool.weight = weight);
        fleet.mix.iter_mut().for_each(|mix| mix.shifted_at = turn.now);
        let used = fleet.pools.iter().filter(|pool| pool.weight > 0.0);
        let shares = used.map(|pool| (pool.names(), pool.weight)).collect();
        turn.changes.push(Reason::Mix(MixReason::Shifted { stage, shares }));
    }
}

fn outlet(slot: &Slot, pool: &Pool, offered: u32) -> Outlet {
    let stage = &slot.problem.pipeline().stages[slot.index];
    let replicas = pool.serving_replicas().min(offered);
    let items_rps = slot.problem.workload(slot.index).items_rps;
    let own = pool.config(stage, &pool.model);
    // One that the pipeline no longer has still serves, and is taken to be like its first choice.
    let config = own.as_ref().unwrap_or(&slot.problem.stages()[slot.index].menu[0]);
    Outlet {
        value: slot.value(config),
        carried: if replicas > 0 { slot.carried(config, replicas) } else { 0.0 },
        saturating: f64::from(replicas) * config.server.capacity_rps() / items_rps,
        is_draining: config_of(slot, pool).is_none(),
    }
}

/// Each pool is filled to `busy` of what it carries. One that is being drained comes last.
fn filled(outlets: &[Outlet], busy: f64) -> Vec<f64> {
    let holds_anywhere = outlets.iter().any(|outlet| outlet.carried > 0.0);
    let room = |outlet: &Outlet| {
        let rank = if outlet.is_draining { f64::MIN } else { outlet.value };
        (rank, busy * if holds_anywhere { outlet.carried } else { outlet.saturating })
    };
    fill(&Vec::from_iter(outlets.iter().map(room)))
}

/// With no rate to go by: the last weights of the pools that serve, or else their capacities.
fn as_routed(outlets: &[Outlet], fleet: &Fleet) -> Vec<f64> {
    let last = |(outlet, pool): (&Outlet, &Pool)| match outlet.saturating > 0.0 {
        true => pool.routed.unwrap_or(pool.weight),
        false => 0.0,
    };
    let mut parts = Vec::from_iter(outlets.iter().zip(&fleet.pools).map(last));
    if parts.iter().all(|&part| part == 0.0) {
        parts = outlets.iter().map(|outlet| outlet.saturating).collect();
    }
    let total: f64 = parts.iter().sum();
    parts.iter().map(|part| part / total).collect()
}

fn mean_value(outlets: &[Outlet], shares: &[f64]) -> f64 {
    outlets.iter().zip(shares).map(|(outlet, share)| outlet.value * share).sum()
}

fn top_value(outlets: &[Outlet]) -> f64 {
    let serving = outlets.iter().filter(|outlet| outlet.saturating > 0.0);
    serving.map(|outlet| outlet.value).fold(f64::MIN, f64::max)
}

/// Moves enough to the most accurate pools to keep the floor, if they can, and rounds towards them.
fn finished(outlets: &[Outlet], mut shares: Vec<f64>, least_value: f64) -> Vec<f64> {
    let (top, mean) = (top_value(outlets), mean_value(outlets, &shares));
    if mean < least_value && least_value <= top + 1e-9 {
        let moved = ((least_value - mean) / (top - mean)).min(1.0);
        let size = |outlet: &Outlet| if outlet.value == top { outlet.saturating } else { 0.0 };
        let total: f64 = outlets.iter().map(size).sum();
        for (share, outlet) in shares.iter_mut().zip(outlets) {
            *share += moved * (size(outlet) / total - *share);
        }
    }
    let mut parts = Vec::from_iter(shares.iter().map(|share| (share * PARTS + 1e-6).floor()));
    let used = (0..parts.len()).filter(|&at| shares[at] > 0.0);
    let order = |at: &usize| (outlets[*at].value, shares[*at]);
    let first =
        used.max_by(|a, b| order(a).partial_cmp(&order(b)).unwrap_or(std::cmp::Ordering::Equal));
    parts[first.unwrap_or(0)] += PARTS - parts.iter().sum::<f64>();
    parts.iter().map(|part| tidy(part / PARTS)).collect()
}

/// Whether the weights are whole, go only to pools that serve, and keep the floor if any can.
fn is_usable(outlets: &[Outlet], weights: &[f64], least_value: f64) -> bool {
    let mut pools = outlets.iter().zip(weights);
    (weights.iter().sum::<f64>() - 1.0).abs() < 1e-7
        && pools.all(|(outlet, &weight)| weight == 0.0 || outlet.saturating > 0.0)
        && (mean_value(outlets, weights) >= least_value - 1e-9
            || top_value(outlets) < least_value - 1e-9)
}

fn is_worth_it(outlets: &[Outlet], before: &[f64], wanted: &[f64], may_shift: bool) -> bool {
    outlets.iter().zip(before).zip(wanted).any(|((outlet, &old), &new)| {
        let is_relieved = old > outlet.carried && new < (1.0 - LEAST_SHIFT) * old;
        let is_clear = (old - new).abs() > LEAST_SHIFT || (old > 0.0 && new == 0.0);
        is_relieved || (may_shift && is_clear)
    })
}
