//! Combines the stages' shortlists, one stage at a time.
//!
//! A partial plan is dropped when its bound is too high, or when another is no worse on any count.

use super::layers::{ACCURACY_LOSS, COST, Layer, Layers, OBJECTIVE, TIE_BREAK};
use crate::base::numbers::tolerance;
use crate::planner::budget::SearchBudget;
use crate::planner::candidates::Candidate;

/// Past this many partial plans in a layer only the most promising are kept, and the answer is
/// no longer proven.
const MOST_PARTIAL_PLANS: usize = 30_000;
/// The most numbers that one layer's partial plans may take up, which bounds memory.
const MOST_SUMS: usize = 16_000_000;
/// How many are kept once the budget is spent.
const LAST_RESORT_PLANS: usize = 300;
/// How many a first, narrow pass keeps. It seldom misses the best plan, and knowing that plan
/// spares the full pass most of its work.
const BEAM_WIDTH: usize = 64;
/// Partial plans are sorted so that one which beats another stands shortly before it.
const RIVALS: usize = 24;

#[derive(Debug, Clone)]
pub struct Found {
    /// One for each stage, in the pipeline's order.
    pub candidates: Vec<Candidate>,
    pub objective: f64,
    tie_break: f64,
    pub latency_ms: f64,
}

#[derive(Debug, Clone, Copy)]
struct Partial {
    parent: u32,
    pick: u32,
    /// No completion has a smaller reduced cost.
    reduced_cost: f64,
    latency_ms: f64,
}

/// Partial plans over the same stages, with `width` sums for each.
#[derive(Debug, Default)]
struct Generation {
    plans: Vec<Partial>,
    sums: Vec<f64>,
}

/// Tries every plan within `gap` of the bound, and returns the best that is now known.
pub fn explore(
    layers: &mut Layers,
    mut gap: f64,
    mut best: Option<Found>,
    budget: &mut SearchBudget,
) -> Option<Found> {
    let mut width = BEAM_WIDTH;
    loop {
        if let Some(best) = best.as_ref().filter(|_| layers.program.seeks_accuracy_alone()) {
            layers.most_loss = layers.most_loss.min(cutoff(layers, best, f64::MAX));
            gap = layers.most_loss - layers.bound;
        }
        let (found, was_cut) = pass(layers, gap, best.as_ref(), width, budget);
        if found.is_none() {
            width = usize::MAX;
        }
        best = found.or(best);
        if !was_cut || (budget.exhausted && best.is_some()) {
            return best;
        }
    }
}

/// A plan that is better than `best`, and whether `width` kept any from being tried.
fn pass(
    layers: &Layers,
    gap: f64,
    best: Option<&Found>,
    width: usize,
    budget: &mut SearchBudget,
) -> (Option<Found>, bool) {
    let mut was_cut = false;
    let root = Partial { parent: 0, pick: 0, reduced_cost: 0.0, latency_ms: 0.0 };
    let mut current = Generation { plans: vec![root], sums: vec![0.0; layers.width] };
    let mut history = Vec::with_capacity(layers.list.len());
    for (depth, layer) in layers.list.iter().enumerate() {
        // A complete plan is worth having even if its reduced costs are beyond the gap.
        let gap = if depth + 1 == layers.list.len() { f64::MAX } else { gap };
        let (grown, tried) = extend(layers, layer, &current, gap, best);
        budget.spend(tried + 4 * grown.plans.len() as u64);
        budget.exhausted |= grown.sums.len() > MOST_SUMS;
        history.push(current.plans);
        if gap == f64::MAX {
            return (best_of(layers, &grown, &history), was_cut);
        }
        let mut kept = undominated(layers, layer, &grown);
        let room = if budget.exhausted { LAST_RESORT_PLANS } else { MOST_PARTIAL_PLANS };
        was_cut |= width < room.min(kept.len());
        budget.exhausted |= room < kept.len() && room <= width;
        keep_most_promising(&mut kept, &grown, room.min(width));
        current = grown.only(&kept, layers.width);
    }
    (None, was_cut)
}

/// The best of the complete plans, traced back through the `history` of its parents.
fn best_of(layers: &Layers, current: &Generation, history: &[Vec<Partial>]) -> Option<Found> {
    let rank = |at: usize| {
        let sums = &current.sums[at * layers.width..];
        [sums[OBJECTIVE], sums[TIE_BREAK], current.plans[at].latency_ms]
    };
    let better = |a: usize, b: usize| {
        let deciding =
            rank(a).into_iter().zip(rank(b)).find(|(a, b)| (a - b).abs() > tolerance(*b));
        if deciding.is_some_and(|(a, b)| b < a) { b } else { a }
    };
    let winner = (0..current.plans.len()).reduce(better)?;
    let [objective, tie_break, latency_ms] = rank(winner);
    let mut candidates = vec![layers.list[0].shortlist[0].1; layers.list.len()];
    let mut plan = current.plans[winner];
    for (layer, parents) in layers.list.iter().zip(history).rev() {
        candidates[layer.stage] = layer.shortlist[plan.pick as usize].1;
        plan = parents[plan.parent as usize];
    }
    Some(Found { candidates, objective, tie_break, latency_ms })
}

/// The next generation, and how many partial plans were tried for it.
fn extend(
    layers: &Layers,
    layer: &Layer,
    parents: &Generation,
    gap: f64,
    best: Option<&Found>,
) -> (Generation, u64) {
    let (mut grown, mut tried) = (Generation::default(), 0);
    let mut sums = vec![0.0; layers.width];
    for (parent, before) in parents.sums.chunks_exact(layers.width).enumerate() {
        if grown.sums.len() > MOST_SUMS {
            break;
        }
        for (pick, step) in layer.steps.chunks_exact(layers.width).enumerate() {
            if layers.summed_reduced_cost(before) + layer.shortlist[pick].0 > gap {
                break;
            }
            tried += 1;
            sums.iter_mut()
                .zip(before)
                .zip(step)
                .for_each(|((sum, before), step)| *sum = before + step);
            let reduced_cost = layers.least_reduced_cost(layer, &sums);
            let least = |sum: usize| sums[sum] + layer.least_rest[sum];
            let objective = least(OBJECTIVE).max(layers.bound + reduced_cost);
            if reduced_cost > gap
                || best.is_some_and(|best| objective > cutoff(layers, best, least(TIE_BREAK)))
            {
                continue;
            }
            if let Some(latency_ms) = layers.least_latency(layer, &sums) {
                grown.plans.push(Partial {
                    parent: parent as u32,
                    pick: pick as u32,
                    reduced_cost,
                    latency_ms,
                });
                grown.sums.extend_from_slice(&sums);
            }
        }
    }
    (grown, tried)
}

/// The highest objective that would still improve on `best`, given the least possible tie-break.
fn cutoff(layers: &Layers, best: &Found, tie_break: f64) -> f64 {
    if tie_break < best.tie_break - tolerance(best.tie_break) {
        return best.objective + tolerance(best.objective);
    }
    best.objective - (0.999 * layers.program.objective_step).max(10.0 * tolerance(best.objective))
}

/// The positions of the partial plans that no other was seen to beat.
fn undominated(layers: &Layers, layer: &Layer, grown: &Generation) -> Vec<usize> {
    let sums = |at: usize| &grown.sums[at * layers.width..][..layers.width];
    let key = |at: usize| {
        // Rounded, so that sums which differ only in the order of adding sort together.
        let [objective, cost, accuracy_loss] =
            [sums(at)[OBJECTIVE], sums(at)[COST], sums(at)[ACCURACY_LOSS]]
                .map(|sum| (sum * 1e9).round() as i64);
        (objective, cost, accuracy_loss, grown.plans[at].latency_ms.to_bits(), at)
    };
    let mut order: Vec<_> = (0..grown.plans.len()).map(key).collect();
    order.sort_unstable();
    let mut kept = Vec::new();
    let (mut kept_counts, mut counts) = (Vec::new(), Vec::new());
    for (.., at) in order {
        layers.counts(layer, sums(at), &mut counts);
        let beats = |rival: &[f64]| {
            rival.iter().zip(&counts).all(|(rival, own)| *rival <= own + 1e-12 * own.abs())
        };
        if !kept_counts.rchunks_exact(counts.len()).take(RIVALS).any(beats) {
            kept_counts.extend_from_slice(&counts);
            kept.push(at);
        }
    }
    kept
}

fn keep_most_promising(kept: &mut Vec<usize>, grown: &Generation, most: usize) {
    if kept.len() > most {
        let reduced_cost = |at: usize| grown.plans[at].reduced_cost;
        kept.select_nth_unstable_by(most, |&a, &b| reduced_cost(a).total_cmp(&reduced_cost(b)));
        kept.truncate(most);
    }
}

impl Generation {
    fn only(&self, kept: &[usize], width: usize) -> Self {
        Self {
            plans: kept.iter().map(|&at| self.plans[at]).collect(),
            sums: kept.iter().flat_map(|&at| &self.sums[at * width..][..width]).copied().collect(),
        }
    }
}
