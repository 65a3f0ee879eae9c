//! How many replicas stand by in a mix: the number with which the backtest does best.

use super::backtest::{Backtest, Overflow, Terms};
use super::rule::Rule;
use crate::controller::mix::Candidate;

/// With no history, the standby is for a burst of this many times the load...
const FIRST_BURST: f64 = 3.0;
/// ...if that costs at most this share of the main pool.
const MOST_FIRST_COST: f64 = 0.5;

/// The fewest that stand by, whatever the history shows. `load` is in replicas of the main pool, and
/// `caution` fades from 1 to 0 as the history grows.
pub fn fewest(candidate: &Candidate, load: f64, burst_factor: Option<f64>, caution: f64) -> u32 {
    let for_burst = |factor: f64| {
        let overflow = (factor - 1.0).min(factor * candidate.most_share);
        (overflow * load / candidate.capacity).ceil()
    };
    let affordable = (MOST_FIRST_COST * load.ceil() / candidate.cost).floor();
    let cautious = for_burst(1.0 + (FIRST_BURST - 1.0) * caution).min(affordable);
    burst_factor.map_or(cautious.min(candidate.most.into()), for_burst) as u32
}

/// The best size from `fewest` on, with its rule.
pub fn best(
    backtest: &mut Backtest,
    candidate: &Candidate,
    load: f64,
    fewest: u32,
) -> Option<(u32, Rule)> {
    let terms = backtest.terms;
    let (mut best, mut replicas) = (None::<(f64, u32, Rule)>, fewest.min(candidate.most));
    let most = ((backtest.highest_load() / candidate.capacity).ceil() as u32).min(candidate.most);
    // A large stage's standby grows in steps of a twentieth of its load.
    let least_step = (load / 20.0 / candidate.capacity).ceil().max(1.0) as u32;
    while replicas <= most.max(fewest.min(candidate.most)) {
        let overflow = Overflow {
            capacity: (f64::from(replicas) * candidate.capacity) as f32,
            cost: (f64::from(replicas) * candidate.cost) as f32,
            most_share: candidate.most_share as f32,
            is_lighter: candidate.is_lighter,
        };
        if best.is_some_and(|best| backtest.least_score(overflow.cost) >= best.0) {
            break;
        }
        // The standby meets what the history has not shown, in place of headroom.
        let least_headroom = (terms.least_headroom - f64::from(overflow.capacity) / load).max(1.0);
        backtest.terms = Terms { overflow: Some(overflow), least_headroom, ..terms };
        let (rule, total) = backtest.best_rule()?;
        if best.is_none_or(|best| total < best.0) {
            best = Some((total, replicas, rule));
        }
        replicas += least_step.max(replicas / 3);
    }
    best.map(|(_, replicas, rule)| (replicas, rule))
}
