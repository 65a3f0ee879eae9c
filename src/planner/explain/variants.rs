//! Why a more accurate variant was not chosen.

use crate::base::reason::Reason;
use crate::pipeline::Config;
use crate::planner::budget::Budget;
use crate::planner::outcome::{Outcome, solve};
use crate::planner::problem::Problem;
use crate::planner::report::Plan;

/// For each stage, what the best plan with its next more accurate variant would give up.
pub fn why_variants_lost(problem: &Problem, plan: &Plan, budget: &mut Budget) -> Vec<Reason> {
    let mut reasons = Vec::new();
    for (index, (stage, chosen)) in problem.stages().iter().zip(&plan.stages).enumerate() {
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
