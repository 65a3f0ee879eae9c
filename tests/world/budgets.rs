//! Budgets and their members, drawn from a seed.

use rand::RngExt;
use serde_json::{Value, json};
use trimtab::arbiter::Budget;
use trimtab::base::resources::Resources;
use trimtab::pipeline::Goal;
use trimtab::planner::{Plan, Problem};
use trimtab::simulator::Random;

use super::{Shape, between, pick, resolve};

/// Its members are `p0`, `p1` and so on.
pub fn budget(limits: Value, mut members: Vec<Value>) -> Budget {
    for (index, member) in members.iter_mut().enumerate() {
        member["name"] = json!(format!("p{index}"));
    }
    serde_json::from_value(json!({"name": "all", "limits": limits, "pipelines": members})).unwrap()
}

/// A chain with a catalog of its own, at a rate that takes it a few replicas times `size`.
pub fn member(
    random: &mut Random,
    shape: Shape,
    mut terms: Value,
    stage: &Value,
    size: f64,
) -> Problem {
    let mut stages = shape.chain();
    for (field, value) in stage.as_object().unwrap() {
        stages.iter_mut().for_each(|own| own[field] = value.clone());
    }
    terms["stages"] = json!(stages);
    terms["slo"] = json!({"factor": between(random, 4.0, 20.0)});
    terms["objective"] = json!({"goal": pick(random, &["accuracy", "accuracy", "cost"])});
    if random.random_bool(0.3) {
        terms["limits"] = json!({"min_accuracy": 0.88f64.powi(shape.tasks as i32)});
    }
    let pipeline = resolve(terms, &shape.draw(random));
    let slowest_ms = pipeline.stages.iter().map(|it| it.slowest_service_ms()).fold(0.0, f64::max);
    Problem::new(&pipeline, size * between(random, 0.5, 2.0) * 1000.0 / slowest_ms)
}

/// The share of its goal that a member gives up, as docs/budgets.md defines it.
pub fn loss(problem: &Problem, (accuracy, cost): (f64, f64), best: &Plan) -> f64 {
    match problem.objective().goal {
        Goal::Cost => (cost - best.cost_per_hour) / (cost + 0.01),
        _ => 1.0 - accuracy / best.accuracy.unwrap(),
    }
}

/// The weight of a member's loss: the largest share of a limit that its own plan would take.
pub fn size(budget: &Budget, alone: &Resources) -> f64 {
    let shares = budget.limits.on_resources().map(|(resource, most)| alone.amount(resource) / most);
    shares.fold(0.001, f64::max).min(1.0)
}
