//! Questions around a plan: what accuracy costs, where the plan changes, and why a variant lost.

use serde::Serialize;
use utoipa::ToSchema;

use super::causes::causes;
use super::form::{Cap, Figure, Figures};
use super::goals::optimize;
use super::report::{Plan, highest_rate};
use super::search::{Budget, Search};
use crate::numbers::{bisect, brief, tidy};
use crate::pipeline::{Choice, Config, Goal, Resolved};
use crate::reason::{Code, Reason};

/// The most plans in a frontier or a list of steps.
pub const MOST_PLANS: usize = 200;

/// Plans in which more accuracy costs more, from the cheapest to the most accurate.
#[derive(Debug, Serialize, ToSchema)]
pub struct Frontier {
    pub plans: Vec<Plan>,
    /// False if there were too many to list, so that some between these are left out.
    pub complete: bool,
}

pub fn frontier(pipeline: &Resolved, rate_rps: f64, budget: &mut Budget) -> Frontier {
    let most_accurate = optimize(
        &Resolved { objective: Goal::Accuracy.into(), ..pipeline.clone() },
        rate_rps,
        budget,
    );
    let Some(top) = most_accurate else {
        return Frontier { plans: Vec::new(), complete: !budget.exhausted };
    };
    let mut caps = Cap::all_of(pipeline);
    let own_caps = caps.len();
    let (mut solutions, mut complete) = (Vec::new(), true);
    while let Some(solution) = (Search { pipeline, rate_rps, caps: &caps }).minimize(
        Figures::only(Figure::Cost),
        Some(Figures::only(Figure::Inaccuracy)),
        budget,
    ) {
        let inaccuracy = solution.totals[Figure::Inaccuracy];
        let left = inaccuracy - top.totals[Figure::Inaccuracy];
        if left < 1e-7 || budget.exhausted {
            break;
        }
        solutions.push(solution);
        // Past half the room, the plans that are left are sampled evenly.
        complete = solutions.len() < MOST_PLANS / 2;
        let step =
            if complete { 1e-7 } else { (left / (MOST_PLANS - solutions.len()) as f64).max(1e-7) };
        caps.truncate(own_caps);
        caps.push(Cap { figure: Figure::Inaccuracy, hardware: None, most: inaccuracy - step });
    }
    solutions.push(top);
    let optimal = !budget.exhausted;
    let plans = solutions
        .iter()
        .map(|solution| Plan { optimal, ..Plan::of(pipeline, rate_rps, &solution.choices) });
    Frontier { plans: plans.collect(), complete: complete && optimal }
}

/// The best plan's price and accuracy stay the same from one rate to another.
#[derive(Debug, Serialize, ToSchema)]
pub struct Step {
    pub from_rps: f64,
    pub to_rps: f64,
    /// The plan at `to_rps`.
    pub plan: Plan,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Breakpoints {
    pub steps: Vec<Step>,
    /// The rate, within the range asked for, above which no plan fits.
    pub infeasible_above_rps: Option<f64>,
    /// False if the list stops early; ask again from where it ends.
    pub complete: bool,
}

pub fn breakpoints(
    pipeline: &Resolved,
    from_rps: f64,
    to_rps: f64,
    budget: &mut Budget,
) -> Breakpoints {
    let mut steps: Vec<Step> = Vec::new();
    let mut previous: Vec<Choice> = Vec::new();
    let (mut reached, mut rate_rps) = (from_rps, from_rps);
    while steps.len() < MOST_PLANS {
        let Some(solution) = optimize(pipeline, rate_rps, budget).filter(|_| !budget.exhausted)
        else {
            let complete = !budget.exhausted;
            return Breakpoints {
                steps,
                infeasible_above_rps: complete.then_some(reached),
                complete,
            };
        };
        let mut end = highest_rate(pipeline, &solution.choices, rate_rps).min(to_rps).max(rate_rps);
        if pipeline.needs_power() {
            // Power grows with the load, so another plan may win while this one still holds.
            let mut still_best = |rate_rps| {
                optimize(pipeline, rate_rps, budget)
                    .is_some_and(|best| same_replicas(&best.choices, &solution.choices))
            };
            end = if still_best(end) { end } else { bisect(rate_rps, end, 1e-3, still_best) };
        }
        let plan = Plan { optimal: true, ..Plan::of(pipeline, end, &solution.choices) };
        let continued = steps.pop_if(|_| same_replicas(&previous, &solution.choices));
        steps.push(Step {
            from_rps: continued.map_or(reached, |step| step.from_rps),
            to_rps: tidy(end),
            plan,
        });
        if end >= to_rps {
            return Breakpoints { steps, infeasible_above_rps: None, complete: true };
        }
        (previous, reached, rate_rps) =
            (solution.choices, tidy(end), (end * 1.002 + 1e-6).min(to_rps));
    }
    Breakpoints { steps, infeasible_above_rps: None, complete: false }
}

fn same_replicas(a: &[Choice], b: &[Choice]) -> bool {
    let same = |(a, b): (&Choice, &Choice)| {
        a.replicas == b.replicas && std::sync::Arc::ptr_eq(&a.config.offer, &b.config.offer)
    };
    a.len() == b.len() && a.iter().zip(b).all(same)
}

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
                let other = Plan::of(&trial, plan.rate_rps, &solution.choices);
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
