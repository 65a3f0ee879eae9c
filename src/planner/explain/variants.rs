//! Why a more accurate variant was not chosen.

use super::causes::causes;
use crate::base::numbers::brief;
use crate::base::reason::{Code, Reason};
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
        let message = match optimize(&trial, plan.rate_rps, budget) {
            Some(solution) => {
                let other = Plan::of(&trial, plan.rate_rps, &solution.allocations);
                format!(
                    "The best plan with `{rival}` has {}, against {}.",
                    summary(&other),
                    summary(plan)
                )
            }
            None => {
                let causes: Vec<String> = causes(&trial, plan.rate_rps, budget)
                    .into_iter()
                    .map(|cause| cause.message)
                    .collect();
                format!("No plan with `{rival}` fits. {}", causes.join(" "))
            }
        };
        reasons.push(Reason::new(Code::VariantLost, message).at(stage.name()));
    }
    reasons
}

fn summary(plan: &Plan) -> String {
    let accuracy = plan.accuracy.map(|accuracy| format!(" at an accuracy of {}", brief(accuracy)));
    let power = plan.power_w.map(|watts| format!(" and {} W", brief(watts)));
    format!(
        "a cost of {} an hour{}{}",
        plan.cost_per_hour,
        power.unwrap_or_default(),
        accuracy.unwrap_or_default()
    )
}
