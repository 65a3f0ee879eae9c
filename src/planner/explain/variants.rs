//! Why a more accurate variant was not chosen.

use super::causes::causes;

use crate::base::reason::Reason;
use crate::pipeline::{Config, Resolved};
use crate::planner::budget::Budget;
use crate::planner::goals::optimize;
use crate::planner::report::Plan;

/// For each stage, what the best plan with its next more accurate variant would give up.
pub fn why_variants_lost(pipeline: &Resolved, plan: &Plan, budget: &mut Budget) -> Vec<Reason> {
    let mut reasons = Vec::new();
    for (index, (stage, chosen)) in pipeline.stages.iter().zip(&plan.stages).enumerate() {
        let better = stage.configs.iter().filter(|config| config.offer.accuracy > chosen.accuracy);
        let by_score = |a: &&Config, b: &&Config| a.offer.score.total_cmp(&b.offer.score);
        let Some(rival) = better.min_by(by_score).map(Config::model) else { continue };
        let mut trial = pipeline.clone();
        trial.stages[index].keep(|config| config.model() == rival);
        let (stage, model) = (stage.name().to_owned(), rival.to_owned());
        reasons.push(match optimize(&trial, plan.rate_rps, budget) {
            Some(solution) => {
                let with_it = Plan::of(&trial, plan.rate_rps, &solution.allocations).totals();
                Reason::VariantWorse { stage, model, with_it, chosen: plan.totals() }
            }
            None => Reason::VariantInfeasible {
                stage,
                model,
                causes: causes(&trial, plan.rate_rps, budget),
            },
        });
    }
    reasons
}
