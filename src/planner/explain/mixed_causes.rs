//! The nearest value of each limit at which a mix fits. That is often nearer than for single pools.

use crate::base::bounds::MAX_REPLICAS;
use crate::base::limits::{GpuLimit, Limit, Limits, Resource};
use crate::base::numbers::{bisect, brief_above};
use crate::base::reason::Reason;
use crate::pipeline::Goal;
use crate::planner::budget::SearchBudget;
use crate::planner::mix::fitting_mixes;
use crate::planner::problem::Problem;
use crate::planner::report::Plan;

/// `single` are the causes for single pools. Those that name a latency stay as they are.
pub fn causes_with_mixes(problem: &Problem, single: Vec<Reason>) -> Vec<Reason> {
    let mut reasons = Vec::from_iter(floor(problem));
    let limits = problem.limits().on_resources();
    reasons.extend(limits.filter_map(|(resource, most)| on_resource(problem, resource, most)));
    reasons.extend(problem.mixed_stages().filter_map(|index| max_replicas(problem, index)));
    let is_replaced = |old: &Reason| {
        reasons.iter().any(|new| match (old, new) {
            (
                Reason::LimitBinds { limit, key, stage, .. },
                Reason::LimitBinds { limit: own, key: own_key, stage: own_stage, .. },
            ) => (limit, key, stage) == (own, own_key, own_stage),
            _ => *old == Reason::NoSingleCause,
        })
    };
    let kept = Vec::from_iter(single.into_iter().filter(|old| !is_replaced(old)));
    [reasons, kept].concat()
}

fn best(problem: &Problem, goal: Goal) -> Option<Plan> {
    let problem = &problem.with_goal(goal);
    Some(Plan::of(problem, &fitting_mixes(problem, &mut SearchBudget::live())?))
}

/// The least of something that a plan uses, where none fits at `most`.
fn least(most: f64, trial: impl Fn(f64) -> Problem, used: impl Fn(&Plan) -> f64) -> Option<f64> {
    let mut least = used(&best(&trial(f64::from(MAX_REPLICAS) * 1e6), Goal::Cost)?);
    bisect(least, most, 5e-3, |most| {
        most >= least || best(&trial(most), Goal::Cost).map(|plan| least = used(&plan)).is_some()
    });
    Some(least)
}

fn floor(problem: &Problem) -> Option<Reason> {
    let value = problem.limits().min_accuracy?;
    let floorless = problem.with_limits(Limits { min_accuracy: None, ..problem.limits().clone() });
    let fits_at = (best(&floorless, Goal::Accuracy)?.accuracy? * 1e4 + 1e-6).floor() / 1e4;
    Some(Reason::LimitBinds { limit: Limit::Accuracy, key: None, stage: None, value, fits_at })
}

fn on_resource(problem: &Problem, resource: Resource, value: f64) -> Option<Reason> {
    let key = if let Resource::Gpus(key) = resource { key.map(str::to_owned) } else { None };
    let trial = |most: f64| {
        let mut limits = problem.limits().clone();
        match (resource, &mut limits.max_gpus, &key) {
            (Resource::Cost, ..) => limits.max_cost_per_hour = Some(most),
            (Resource::Cpus, ..) => limits.max_cpus = Some(most),
            (Resource::Power, ..) => limits.max_power_w = Some(most),
            (_, Some(GpuLimit::ByHardware(each)), Some(key)) => _ = each.insert(key.clone(), most),
            _ => limits.max_gpus = Some(GpuLimit::Total(most)),
        }
        problem.with_limits(limits)
    };
    let fits_at = brief_above(least(value, trial, |plan| plan.resources.amount(resource))?);
    Some(Reason::LimitBinds { limit: resource.limit(), key, stage: None, value, fits_at })
}

fn max_replicas(problem: &Problem, index: usize) -> Option<Reason> {
    let trial = |most: f64| {
        let mut trial = problem.clone();
        trial.raise_max_replicas(index, (most as u32).min(MAX_REPLICAS));
        trial
    };
    let used = |plan: &Plan| plan.pools().nth(index).map_or(0.0, |own| own.all_replicas().into());
    let value = problem.stages()[index].max_replicas.into();
    let (stage, fits_at) = (problem.pipeline().stages[index].name(), least(value, trial, used)?);
    let stage = Some(stage.to_owned());
    Some(Reason::LimitBinds { limit: Limit::MaxReplicas, key: None, stage, value, fits_at })
}
