//! Why a more accurate variant was not chosen, and whether disaggregation would pay.

use crate::base::reason::{LanguageReason, Reason};
use crate::pipeline::Config;
use crate::planner::budget::SearchBudget;
use crate::planner::outcome::{Outcome, solve};
use crate::planner::problem::Problem;
use crate::planner::report::Plan;

/// For each stage, what the best plan with its next more accurate variant would give up.
pub fn why_variants_lost(problem: &Problem, plan: &Plan, budget: &mut SearchBudget) -> Vec<Reason> {
    let mut reasons = Vec::new();
    for (index, (stage, chosen)) in problem.stages().iter().zip(plan.pools()).enumerate() {
        if problem.pipeline().stages[index].spec.mix {
            continue;
        }
        let better = stage.menu.iter().filter(|config| config.offer.accuracy > chosen.accuracy);
        let by_score = |a: &&Config, b: &&Config| a.offer.score.total_cmp(&b.offer.score);
        let Some(rival) = better.min_by(by_score).map(Config::model) else { continue };
        let Some(menu) = stage.menu.filtered(|config| config.model() == rival) else { continue };
        let mut trial = problem.clone();
        trial.set_menu(index, menu);
        let (stage, model) = (chosen.name.clone(), rival.to_owned());
        reasons.push(match solve(&trial, budget) {
            Outcome::Optimal(solution) | Outcome::BestFound(solution) => {
                let with_it = Plan::of(&trial, &solution.allocations).totals();
                Reason::VariantWorse { stage, model, with_it, chosen: plan.totals() }
            }
            Outcome::Infeasible(infeasible) => {
                Reason::VariantInfeasible { stage, model, causes: infeasible.causes(budget) }
            }
        });
    }
    reasons
}

/// `other` is the plan's problem with its language models split, or if they are split, joined.
pub fn whether_splitting_pays(plan: &Plan, other: &Problem, budget: &mut SearchBudget) -> Reason {
    let best = solve(other, budget).allocations();
    Reason::Language(LanguageReason::Disaggregation {
        is_split: plan.pools().any(|pool| pool.role.is_some()),
        other: best.map(|allocations| Plan::of(other, &allocations).totals()),
        chosen: plan.feasible.then(|| plan.totals()),
    })
}
