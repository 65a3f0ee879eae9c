//! The planner against a search that tries everything.

use rand::RngExt;
use serde_json::{Value, json};
use trimtab::base::limits::Limits;
use trimtab::pipeline::{Allocation, Goal};
use trimtab::planner::{self, Pin, Plan, Problem};
use trimtab::simulator::Random;

use crate::world::wide::{WideStage, wide_chain};
use crate::world::{Shape, between, pick, resolve, seeded};

/// Two figures, the first deciding, where less is better.
fn rank(problem: &Problem, plan: &Plan) -> (f64, f64) {
    let accuracy = plan.accuracy.unwrap();
    match problem.objective().goal {
        Goal::Accuracy => (-accuracy, plan.cost_per_hour),
        Goal::Cost => (plan.cost_per_hour, -accuracy),
        Goal::Energy => (plan.power_w.unwrap(), -accuracy),
        Goal::Weighted => (-plan.objective.unwrap(), 0.0),
    }
}

fn best_of_all(problem: &Problem, chosen: &mut Vec<Allocation>) -> Option<(f64, f64)> {
    let Some(stage) = problem.stages().get(chosen.len()) else {
        let plan = Plan::of(problem, chosen);
        return plan.feasible.then(|| rank(problem, &plan));
    };
    let mut best = None;
    for config in stage.menu.iter() {
        for replicas in stage.min_replicas..=stage.max_replicas {
            if problem.predict(chosen.len(), config, replicas).tail_ms
                > problem.slo().limit_ms() * 1.001
            {
                continue;
            }
            chosen.push(Allocation::single(config.clone(), replicas));
            let found = best_of_all(problem, chosen);
            chosen.pop();
            if found.is_some() && (best.is_none() || found < best) {
                best = found;
            }
        }
    }
    best
}

fn any_limits(random: &mut Random, stages: f64, method: &str) -> Value {
    let mut limits = json!({});
    let typical_accuracy = match method {
        "multiply" => 0.88f64.powf(stages),
        "sum" => 0.88 * stages,
        _ => 0.88,
    };
    let options = [
        ("min_accuracy", json!(typical_accuracy * random.random_range(0.9..1.05))),
        ("max_cost_per_hour", json!(stages * between(random, 1.0, 5.0))),
        ("max_cpus", json!(stages * between(random, 4.0, 12.0))),
        ("max_power_w", json!(stages * between(random, 100.0, 400.0))),
        ("max_gpus", pick(random, &[json!(stages * 2.0), json!({"medium": 2, "small": 4})])),
    ];
    for (name, value) in options {
        if random.random_bool(0.25) {
            limits[name] = value;
        }
    }
    limits
}

fn small_problem(seed: u64) -> Problem {
    let mut random = seeded(seed);
    let tasks = pick(&mut random, &[1, 2, 2, 3, 3]);
    let variants = if tasks == 3 { 2 } else { 3 };
    let shape = Shape { tasks, variants, hardware: 2, batches: &[1, 4], spread: true };
    let mut stages = shape.graph(&mut random);
    for stage in &mut stages {
        stage["min_replicas"] = pick(&mut random, &[1, 1, 2]).into();
        stage["max_replicas"] = (if tasks == 3 { 4 } else { 8 }).into();
        if random.random_bool(0.15) {
            stage["max_latency_ms"] = between(&mut random, 30.0, 300.0).into();
        }
    }
    let weighted = json!({
        "goal": "weighted",
        "accuracy": between(&mut random, 5.0, 300.0),
        "cost": pick(&mut random, &[0.0, 1.0, 1.0]),
        "batch": pick(&mut random, &[0.0, 0.2]),
    });
    let objectives = [json!({}), json!({"goal": "cost"}), json!({"goal": "energy"}), weighted];
    let method = pick(&mut random, &["multiply", "multiply", "sum", "average"]);
    let spec = json!({
        "slo": {"factor": between(&mut random, 1.5, 12.0), "percentile": pick(&mut random, &[50.0, 95.0, 99.0])},
        "objective": pick(&mut random, &objectives),
        "limits": any_limits(&mut random, tasks as f64, method),
        "accuracy_method": method,
        "normalize_accuracy": random.random_bool(0.2),
        "queueing": pick(&mut random, &["per_replica", "shared", "none"]),
        "stages": stages,
    });
    Problem::new(&resolve(spec, &shape.draw(&mut random)), between(&mut random, 5.0, 200.0))
}

/// Large batches, and flat, steep and stepped profiles, on up to 60 replicas.
fn small_wide_problem(seed: u64) -> Problem {
    let random = &mut seeded(seed);
    let count = pick(random, &[1, 1, 2]);
    let (mut spec, catalog) = wide_chain(random, count, WideStage::any);
    let percentile = pick(random, &[50.0, 95.0, 99.0, 99.9]);
    spec["slo"] = json!({"factor": between(random, 1.2, 8.0), "percentile": percentile});
    spec["objective"] = json!({"goal": pick(random, &["cost", "accuracy", "energy"])});
    for stage in spec["stages"].as_array_mut().unwrap() {
        stage["max_replicas"] = (if count == 1 { 60 } else { 12 }).into();
        if random.random_bool(0.5) {
            stage["batches"] = json!([stage["batches"].as_array().unwrap().last()]);
        }
    }
    Problem::new(&resolve(spec, &catalog), between(random, 10.0, 1500.0))
}

#[test]
fn plans_equal_a_brute_force_search() {
    assert_equal_to_brute_force(small_problem);
}

#[test]
fn plans_equal_it_with_large_batches_flat_profiles_and_shared_queues() {
    assert_equal_to_brute_force(small_wide_problem);
}

/// Too many replicas to try them all, so each choice of variants is planned for its cost.
#[test]
fn the_most_accurate_plan_under_a_cost_limit_is_the_best_of_all_choices_of_variants() {
    let shape = Shape { tasks: 5, variants: 3, hardware: 2, batches: &[1, 4, 16], spread: false };
    for seed in 0..6 {
        let random = &mut seeded(seed);
        let spec = json!({"slo": {"factor": between(random, 3.0, 10.0)}, "stages": shape.chain()});
        let free =
            Problem::new(&resolve(spec, &shape.draw(random)), between(random, 500.0, 3000.0));
        let max_cost_per_hour = Some(0.5 * planner::plan(&free).cost_per_hour);
        let problem = free.with_limits(Limits { max_cost_per_hour, ..Limits::default() });
        let with_variants = |choice: usize| {
            let pin = |task: usize| Pin {
                pools: Vec::new(),
                min_replicas: None,
                role: None,
                name: format!("s{task}"),
                model: Some(format!("t{task}-v{}", choice / 3_usize.pow(task as u32) % 3)),
                hardware: None,
                batch: None,
                replicas: None,
            };
            let pinned = planner::pinned(&free, &Vec::from_iter((0..5).map(pin))).unwrap();
            let allocations =
                planner::solve(&pinned, &mut planner::SearchBudget::full()).allocations()?;
            let plan = Plan::of(&problem, &allocations);
            plan.feasible.then(|| rank(&problem, &plan))
        };
        let best = (0..243).filter_map(with_variants).reduce(|a, b| if b < a { b } else { a });
        assert_eq!(Some(rank(&problem, &planner::plan(&problem))), best, "seed {seed}");
    }
}

fn assert_equal_to_brute_force(draw: fn(u64) -> Problem) {
    let cases = std::env::var("TRIMTAB_CASES").map_or(300, |cases| cases.parse().unwrap());
    let mut feasible = 0;
    for seed in 0..cases {
        let problem = draw(seed);
        let plan = planner::plan(&problem);
        let best = best_of_all(&problem, &mut Vec::new());
        assert_eq!(plan.feasible, best.is_some(), "seed {seed}: {plan:#?}");
        let Some(best) = best else { continue };
        let found = rank(&problem, &plan);
        let same = (found.0 - best.0).abs() < 1e-6 && (found.1 - best.1).abs() < 1e-6;
        assert!(same && plan.optimal, "seed {seed}: {found:?} against {best:?}: {plan:#?}");
        feasible += 1;
    }
    assert!(
        (cases / 3..cases * 9 / 10).contains(&feasible),
        "{feasible} feasible cases is a poor mix"
    );
}

#[test]
fn an_infeasible_request_fits_at_each_value_that_its_reasons_name() {
    let mut checked = 0;
    for seed in 0..400 {
        let problem = small_problem(seed);
        for reason in planner::plan(&problem).reasons {
            let Some((limit, value)) = reason.limit.as_deref().zip(reason.fits_at) else {
                continue;
            };
            let fits_with = |value: f64| {
                let mut limits = problem.limits().clone();
                match limit {
                    "slo.latency_ms" => {
                        return Some(planner::plan(&problem.with_slo_ms(value)).feasible);
                    }
                    "limits.max_cost_per_hour" => limits.max_cost_per_hour = Some(value),
                    "limits.max_cpus" => limits.max_cpus = Some(value),
                    "limits.max_power_w" => limits.max_power_w = Some(value),
                    "limits.min_accuracy" => limits.min_accuracy = Some(value),
                    _ => return None,
                }
                Some(planner::plan(&problem.with_limits(limits)).feasible)
            };
            let Some(fits) = fits_with(value) else { continue };
            let tighter =
                if limit == "limits.min_accuracy" { value * 1.02 + 1e-4 } else { value * 0.98 };
            assert!(fits && fits_with(tighter) == Some(false), "seed {seed}: {reason:?}");
            checked += 1;
        }
    }
    assert!(checked > 40, "only {checked} reasons were checked");
}
