//! The one search behind every goal and queueing mode.
//!
//! The relaxation gives a bound and each candidate's reduced cost. The best plan is near the bound,
//! so only candidates of small reduced cost are combined, and the gap widens until a plan is
//! proven. docs/solver.md works an example through, and says why the result is exact.

mod combine;
mod knapsack;
mod layers;
mod program;
mod relaxation;
mod simplex;

pub use simplex::{Column, Simplex};

use super::attributes::{Attribute, Attributes};
use super::budget::SearchBudget;
use super::candidates::{Candidate, Candidates, Hints};
use super::cap::Cap;
use super::problem::Problem;
use crate::base::numbers::tolerance;
use crate::pipeline::{Allocation, Metric};
use crate::serving::Latency;
use combine::{Found, explore};
use layers::{Layers, Shortlist};
use program::Program;
use relaxation::{Pricing, lower_bound};

/// The length of a shortlist once the budget is spent.
const LAST_RESORT_CANDIDATES: usize = 100;
/// A candidate that beats another has about its reduced cost, so only this many are compared.
const RIVALS: usize = 100;
const LONG_SHORTLIST: usize = 50;

#[derive(Debug, Clone)]
pub struct Solution {
    pub allocations: Vec<Allocation>,
    pub totals: Attributes,
    /// As `Slo::reached_ms`.
    pub latency_ms: f64,
}

#[derive(Debug, Clone, Copy)]
pub struct Search<'a> {
    pub problem: &'a Problem,
    pub caps: &'a [Cap],
}

impl Search<'_> {
    /// The plan with the least `objective`, or None if none was found.
    pub fn minimize(
        &self,
        objective: Attributes,
        tie_break: Option<Attributes>,
        budget: &mut SearchBudget,
    ) -> Option<Solution> {
        let Some(problems) = self.problem.by_shared_variant() else {
            return self.minimize_freely(objective, tie_break, budget);
        };
        let solve = |problem| Search { problem, ..*self }.minimize(objective, tie_break, budget);
        let better = |a: Solution, b: Solution| {
            let rank = |weights: Attributes| (weights.dot(&a.totals), weights.dot(&b.totals));
            let mut ranks = [Some(objective), tie_break].into_iter().flatten().map(rank);
            let deciding = ranks.find(|(a, b)| (a - b).abs() > tolerance(*b));
            if deciding.is_some_and(|(a, b)| b < a) { b } else { a }
        };
        problems.iter().filter_map(solve).reduce(better)
    }

    /// Each stage chooses on its own.
    fn minimize_freely(
        &self,
        objective: Attributes,
        tie_break: Option<Attributes>,
        budget: &mut SearchBudget,
    ) -> Option<Solution> {
        let mut stages =
            Candidates::for_each_stage(self.problem, self.hints(objective, tie_break, budget));
        let worst = self.worst(objective, &stages);
        let objective_step = if objective == Attributes::only(Attribute::Cost) {
            self.problem.pipeline().price_step
        } else {
            0.0
        };
        let slo = self.problem.slo();
        let routes = self.problem.pipeline().routes.iter();
        let program = Program {
            problem: self.problem,
            objective,
            tie_break,
            caps: self.caps,
            routes: routes.filter_map(|route| Some((route, slo.scale(route.metric)?))).collect(),
            worst,
            objective_step,
        };
        let found = solve(&program, &mut stages, budget)?;
        let mut totals = Attributes::default();
        let mut allocations = Vec::with_capacity(stages.len());
        for (stage, candidate) in stages.iter().zip(&found.candidates) {
            totals.add_scaled(&candidate.attributes, 1.0);
            let config = stage.configs[candidate.config as usize].clone();
            allocations.push(Allocation::single(config, candidate.replicas));
        }
        let latency_ms = found.latency_ms.max(self.scaled_per_token_ms(&allocations));
        Some(Solution { allocations, totals, latency_ms })
    }

    /// Each stage keeps to this limit on its own, so it is no part of the program.
    fn scaled_per_token_ms(&self, allocations: &[Allocation]) -> f64 {
        let Some(scale) = self.problem.slo().scale(Metric::PerToken) else { return 0.0 };
        scale * Metric::PerToken.compose(&[], &self.problem.latencies(allocations))
    }

    fn hints(
        &self,
        objective: Attributes,
        tie_break: Option<Attributes>,
        budget: &SearchBudget,
    ) -> Hints {
        let (floors, others): (Vec<&Cap>, Vec<&Cap>) =
            self.caps.iter().partition(|cap| cap.attribute == Attribute::AccuracyLoss);
        Hints {
            most_predictions: budget.predictions_left(),
            min_score: floors.iter().map(|cap| -cap.most).fold(f64::MIN, f64::max),
            replicas_are_free: others.is_empty()
                && tie_break.is_none()
                && !objective.count_replicas(),
        }
    }

    fn worst(&self, objective: Attributes, stages: &[Candidates]) -> f64 {
        let own_caps = self
            .caps
            .iter()
            .filter(|cap| cap.hardware.is_none() && Attributes::only(cap.attribute) == objective);
        let unlimited = stages.iter().map(|stage| stage.worst(&objective)).sum();
        own_caps.map(|cap| cap.most + tolerance(cap.most)).fold(unlimited, f64::min)
    }
}

fn solve(program: &Program, stages: &mut [Candidates], budget: &mut SearchBudget) -> Option<Found> {
    let bound = lower_bound(program, stages);
    budget.spend(
        stages
            .iter()
            .map(|stage| {
                stage.predictions * SearchBudget::NODES_PER_PREDICTION + stage.list.len() as u64
            })
            .sum(),
    );
    let mut bound = bound?;
    // Lowering the bound by its rounding errors keeps it a true bound.
    let noise = 4.0 * tolerance(bound.value)
        + bound.stages.iter().map(|pricing| tolerance(pricing.least)).sum::<f64>();
    bound.value -= noise;
    let mut gap = first_gap(program, stages, &bound.stages).max(noise);
    let mut best: Option<Found> = None;
    loop {
        let ceiling = best.as_ref().map_or(program.worst, |found| found.objective);
        let last_round = gap >= ceiling - bound.value;
        gap = gap.min(ceiling - bound.value) + noise;
        let pairs = stages.iter_mut().zip(&bound.stages);
        let shortlists: Vec<Shortlist> =
            pairs.map(|(stage, pricing)| shortlist(program, stage, pricing, gap, budget)).collect();
        let listed: usize = shortlists.iter().map(Vec::len).sum();
        best =
            explore(&mut Layers::new(program, stages, shortlists, &bound, gap), gap, best, budget);
        let proven = best.as_ref().is_some_and(|found| found.objective <= bound.value + gap);
        if proven || last_round || (budget.exhausted && (best.is_some() || !budget.needs_an_answer))
        {
            return best;
        }
        // Work grows steeply with the gap, so once lists are long, overshooting costs more than
        // further rounds do.
        gap *= match budget.exhausted {
            true => 8.0,
            false if listed > LONG_SHORTLIST * stages.len() => 1.3,
            false => 2.0,
        };
    }
}

/// A guess at how far the best plan is above the bound, from how coarse the choices are.
fn first_gap(program: &Program, stages: &[Candidates], pricings: &[Pricing]) -> f64 {
    let least_step = |(stage, pricing): (&Candidates, &Pricing)| {
        let reduced_costs =
            stage.list.iter().map(|candidate| pricing.of(candidate, stage) - pricing.least);
        reduced_costs
            .filter(|&reduced_cost| reduced_cost > 1e-6 * pricing.least.abs())
            .fold(f64::MAX, f64::min)
    };
    let steps = stages.iter().zip(pricings).map(least_step);
    crate::base::numbers::median(steps).unwrap_or(0.0).min(program.worst.abs())
}

/// The stage's candidates within `gap` that no other beats on every count, by reduced cost.
fn shortlist(
    program: &Program,
    stage: &mut Candidates,
    pricing: &Pricing,
    gap: f64,
    budget: &mut SearchBudget,
) -> Shortlist {
    let mut within = Vec::new();
    let mut index = 0;
    while let Some(candidate) = stage.list.get(index) {
        let reduced_cost = pricing.of(candidate, stage) - pricing.least;
        let too_large = || program.caps.iter().any(|cap| cap.rules_out(candidate, stage.configs));
        if reduced_cost > gap || too_large() || (candidate.is_open() && budget.exhausted) {
            index += 1;
        } else if candidate.is_open() {
            let open = stage.list.swap_remove(index);
            stage.split(open);
            budget.spend(SearchBudget::NODES_PER_PREDICTION);
        } else {
            within.push((reduced_cost.max(0.0), *candidate));
            index += 1;
        }
    }
    let tail = |of: &Candidate| of.latency().tail_ms;
    let rank = |(reduced_cost, of): &(f64, Candidate)| {
        [*reduced_cost, of.attributes[Attribute::Cost], tail(of), of.attributes[Attribute::Batch]]
    };
    within.sort_unstable_by(|a, b| {
        rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal)
    });
    let beats = |a: &Candidate, b: &Candidate| {
        let no_worse =
            |weights: &Attributes| weights.dot(&a.attributes) <= weights.dot(&b.attributes);
        let is_as_fast = |a: Latency, b: Latency| a.tail_ms <= b.tail_ms && a.mean_ms <= b.mean_ms;
        is_as_fast(a.latency(), b.latency())
            && is_as_fast(a.latency().to_first_token(), b.latency().to_first_token())
            && no_worse(&program.objective)
            && program.tie_break.as_ref().is_none_or(no_worse)
            && program
                .caps
                .iter()
                .all(|cap| cap.used_by(a, stage.configs) <= cap.used_by(b, stage.configs))
    };
    let mut kept: Vec<(f64, Candidate)> = Vec::new();
    for entry in within {
        if budget.exhausted && kept.len() >= LAST_RESORT_CANDIDATES {
            break;
        }
        let beaten_by = kept.iter().rev().take(RIVALS).position(|other| beats(&other.1, &entry.1));
        budget.spend(beaten_by.unwrap_or(kept.len().min(RIVALS)) as u64 / 4);
        if beaten_by.is_none() {
            kept.push(entry);
        }
    }
    kept
}
