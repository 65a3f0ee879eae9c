//! How much better than a mixed plan any plan could be.
//!
//! The bounds are those of a linear program in which every stage may mix parts of replicas, and has
//! the SLO that the others would leave it if they were idle.

use super::kind::Kind;
use super::search::PENALTY;
use super::slot::Slot;
use crate::base::numbers::brief;
use crate::pipeline::{AccuracyMethod, Allocation, Goal};
use crate::planner::gap::Gap;
use crate::planner::problem::Problem;
use crate::planner::search::{Column, Simplex};

/// One kind, carrying all of its stage's load.
struct Whole {
    stage: usize,
    score: f64,
    cost_per_hour: f64,
    /// Of each limit on resources.
    uses: Vec<f64>,
}

pub fn gap(problem: &Problem, allocations: &[Allocation]) -> Gap {
    let (method, goal) = (problem.pipeline().accuracy_method, problem.objective().goal);
    let wholes = wholes(problem, allocations);
    let score: f64 = allocations.iter().map(|one| one.score(method)).sum();
    let cost: f64 = allocations.iter().map(|one| one.resources().cost_per_hour).sum();
    let floor = problem.limits().min_accuracy.filter(|&floor| floor > 0.0);
    let least_score = match goal {
        Goal::Cost => floor.map(|floor| method.total_score(floor)),
        _ => Some(score),
    };
    let scale = cost.max(1e-9);
    let least_cost = scale * least(problem, &wholes, least_score, |one| one.cost_per_hour / scale);
    let more_accuracy = || {
        let most_score = -least(problem, &wholes, None, |one| -one.score);
        let top: f64 = problem.stages().iter().map(|terms| terms.menu.top_score()).sum();
        method.accuracy(most_score.min(top)) - method.accuracy(score)
    };
    let rounded = |gap: f64| if gap > 1e-9 { brief(gap) } else { 0.0 };
    Gap {
        accuracy: (goal == Goal::Accuracy).then(|| rounded(more_accuracy())),
        cost_per_hour: rounded(cost - least_cost.max(0.0)),
    }
}

fn wholes(problem: &Problem, allocations: &[Allocation]) -> Vec<Whole> {
    let (method, mut wholes) = (problem.pipeline().accuracy_method, Vec::new());
    for (stage, allocation) in allocations.iter().enumerate() {
        let (slot, own) = (Slot::widest(problem, stage), allocation.score(method));
        let is_curved =
            method == AccuracyMethod::Multiply && problem.pipeline().stages[stage].spec.mix;
        for kind in Kind::all(&slot) {
            let (offer, replicas) = (&kind.configs[0].offer, kind.efficiency.recip());
            let uses = problem.limits().on_resources().map(|(it, _)| offer.resources.amount(it));
            wholes.push(Whole {
                stage,
                // The logarithm of a mean is below its tangent at the plan's own mean.
                score: if is_curved { own + (offer.score - own).exp_m1() } else { offer.score },
                cost_per_hour: replicas * offer.cost_per_hour(),
                uses: uses.map(|amount| replicas * amount).collect(),
            });
        }
    }
    wholes
}

/// A lower bound on the sum of `objective`. It holds at any prices, however exact the simplex is.
fn least(
    problem: &Problem,
    wholes: &[Whole],
    least_score: Option<f64>,
    objective: impl Fn(&Whole) -> f64,
) -> f64 {
    let limits = Vec::from_iter(problem.limits().on_resources().map(|(_, most)| most));
    let scaled = |amounts: &[f64], score: Option<f64>| {
        let shares = amounts.iter().zip(&limits).map(|(amount, most)| amount / most.max(1e-3));
        Vec::from_iter(shares.chain(score.map(|score| -score)))
    };
    let column = |whole: &Whole| Column {
        stage: whole.stage,
        objective: objective(whole),
        uses: scaled(&whole.uses, least_score.and(Some(whole.score))),
        excess_ms: 0.0,
    };
    let (bounds, columns) =
        (scaled(&limits, least_score), Vec::from_iter(wholes.iter().map(column)));
    let stages = Vec::from_iter(columns.chunk_by(|a, b| a.stage == b.stage));
    if stages.len() < problem.stages().len() {
        return f64::MIN;
    }
    let firsts = stages.iter().map(|own| own[0].clone()).collect();
    let mut simplex = Simplex::new(&bounds, firsts, PENALTY);
    stages.iter().flat_map(|own| &own[1..]).for_each(|column| simplex.add(column.clone()));
    simplex.optimize();
    let priced = |amounts: &[f64]| -> f64 {
        amounts.iter().zip(simplex.prices()).map(|(amount, price)| amount * price).sum()
    };
    let cheapest = |own: &&[Column]| {
        own.iter().map(|column| column.objective + priced(&column.uses)).fold(f64::MAX, f64::min)
    };
    stages.iter().map(cheapest).sum::<f64>() - priced(&bounds)
}
