//! Plans with `mix`, against a search that tries everything, and in simulation.

use rand::RngExt;
use serde_json::{Value, json};
use trimtab::base::numbers::bisect;
use trimtab::base::reason::Code;
use trimtab::engine::Lengths;
use trimtab::pipeline::{AllocatedPool, Allocation, Goal, PipelineSpec};
use trimtab::planner::{self, Evaluation, Pin, Plan, Problem, holds};

use crate::world::llm::{benchmarks, engine, with_benchmarks};
use crate::world::{Shape, between, catalog, gpu, model, pick, resolve, run, seeded};

/// Every stage mixes, up to `most` replicas. The rate is near what half of them carry.
fn drawn(seed: u64, tasks: usize, most: u32, batches: &[u32]) -> Problem {
    let random = &mut seeded(seed);
    let shape = Shape { tasks, variants: 2, hardware: 2, batches, spread: false };
    let (catalog, mut stages) = (shape.draw(random), shape.chain());
    for (index, stage) in stages.iter_mut().enumerate() {
        stage["mix"] = json!(index == 0 || random.random_bool(0.5));
        (stage["max_replicas"], stage["batches"]) = (json!(most), json!(batches));
        stage["min_replicas"] = json!(pick(random, &[1, 1, 1, 3]));
    }
    let size = f64::from(most) * tasks as f64;
    let mut limits = pick(
        random,
        &[
            json!({}),
            json!({"max_gpus": (0.7 * size).round()}),
            json!({"max_gpus": {"small": (0.4 * size).round(), "medium": (0.4 * size).round()}}),
            json!({"max_cost_per_hour": 0.6 * size}),
        ],
    );
    if random.random_bool(0.4) {
        limits["min_accuracy"] = json!(random.random_range(0.86..0.94f64).powi(tasks as i32));
    }
    let objectives = [
        json!({"goal": "accuracy"}),
        json!({"goal": "cost"}),
        json!({"goal": "weighted", "accuracy": 10.0 * size, "cost": 1}),
    ];
    let spec = json!({
        "slo": {"factor": between(random, 6.0, 30.0)},
        "objective": pick(random, &objectives),
        "queueing": pick(random, &["per_replica", "shared"]),
        "limits": limits,
        "stages": stages,
    });
    let pipeline = resolve(spec, &catalog);
    let fastest = |stage: &trimtab::pipeline::Stage| {
        stage.menu.iter().map(|config| config.server.capacity_rps()).fold(0.0, f64::max)
    };
    let each_rps = pipeline.stages.iter().map(fastest).fold(f64::MAX, f64::min);
    Problem::new(&pipeline, each_rps * f64::from(most) * between(random, 0.08, 0.5))
}

/// Every count of every configuration of the only stage, the most accurate filled first.
fn every_mix(problem: &Problem) -> Vec<Plan> {
    let terms = &problem.stages()[0];
    let mut configs = terms.menu.to_vec();
    configs.sort_by(|a, b| b.offer.score.total_cmp(&a.offer.score));
    let mut partial = vec![(Vec::<AllocatedPool>::new(), 1.0)];
    for config in configs {
        let before = partial.clone();
        for replicas in 1..=terms.max_replicas {
            let alone = [Allocation::single(config.clone(), replicas)];
            let holds_at = |share: f64| holds(&problem.at_rate(share * problem.rate_rps()), &alone);
            let carried = bisect(0.0, 2.0, 1e-6, holds_at);
            for (pools, left) in &before {
                let total: u32 = pools.iter().map(|pool| pool.replicas).sum();
                let share = f64::min(carried, *left);
                let is_new = pools
                    .iter()
                    .all(|pool| !std::sync::Arc::ptr_eq(&pool.config.offer, &config.offer));
                if share > 1e-9 && is_new && total + replicas <= terms.max_replicas {
                    let pool = AllocatedPool { config: config.clone(), replicas, share };
                    partial.push(([pools.clone(), vec![pool]].concat(), left - share));
                }
            }
        }
    }
    let whole = partial.into_iter().filter(|(_, left)| *left == 0.0);
    let plans = whole.map(|(pools, _)| Plan::of(problem, &[Allocation::split(pools).unwrap()]));
    plans.filter(|plan| plan.feasible).collect()
}

/// Capacities are found to 0.1%, so a rival must fit a little more load.
const MARGIN: f64 = 1.004;

#[test]
fn a_mixed_stage_is_as_good_as_the_best_of_all_mixes() {
    let (mut mixed, mut refused) = (0, 0);
    for seed in 0..300 {
        let problem = drawn(seed, 1, 6, &[2, 8]);
        let (plan, rivals) =
            (planner::plan(&problem), every_mix(&problem.at_rate(MARGIN * problem.rate_rps())));
        refused += u32::from(!plan.feasible);
        mixed += u32::from(plan.feasible && plan.stages[0].pools.len() > 1);
        assert_eq!(plan.optimal, plan.feasible, "seed {seed}");
        for rival in &rivals {
            let (more_accuracy, saving) = (
                rival.accuracy.unwrap() - plan.accuracy.unwrap(),
                plan.cost_per_hour - rival.cost_per_hour,
            );
            let is_better = match problem.objective().goal {
                Goal::Accuracy => more_accuracy > 1e-6 || (more_accuracy > -1e-9 && saving > 1e-6),
                Goal::Cost => saving > 1e-6 || (saving > -1e-9 && more_accuracy > 1e-6),
                _ => rival.objective.unwrap() > plan.objective.unwrap() + 1e-4,
            };
            assert!(plan.feasible && !is_better, "seed {seed}: {}\n{}", json!(plan), json!(rival));
        }
    }
    assert!(mixed > 60 && (1..150).contains(&refused), "{mixed} mixed, and {refused} did not fit");
}

/// The plan's own stages, as a user would send them to be evaluated.
fn allocations_of(problem: &Problem, plan: &Plan) -> Vec<Allocation> {
    let fields = |all: &Value, names: &[&str]| {
        Value::from_iter(names.iter().map(|&name| (name, all[name].clone())))
    };
    let given = |stage: &Value| match stage["pools"].as_array() {
        None => fields(stage, &["name", "model", "hardware", "batch", "replicas"]),
        Some(pools) => {
            let pool = |pool| fields(pool, &["model", "hardware", "batch", "replicas", "weight"]);
            json!({"name": stage["name"], "pools": Value::from_iter(pools.iter().map(pool))})
        }
    };
    let pins = Value::from_iter(json!(plan.stages).as_array().unwrap().iter().map(given));
    planner::given(problem, &serde_json::from_value::<Vec<Pin>>(pins).unwrap()).unwrap()
}

fn missed_pct(problem: &Problem, plan: &Plan, requests: usize) -> f64 {
    let allocations = allocations_of(problem, plan);
    let simulated =
        Evaluation::by_simulation(problem, &allocations, requests, 1, &Default::default());
    simulated.unwrap().simulated.unwrap().missed_pct
}

#[test]
fn mixed_plans_hold_in_simulation() {
    let mut misses_pct = Vec::new();
    for seed in 0..120 {
        let problem = drawn(seed, 1 + seed as usize % 3, 20, &[1, 4, 16]);
        let plan = planner::plan(&problem);
        if plan.feasible && plan.stages.iter().any(|stage| stage.pools.len() > 1) {
            misses_pct.push(missed_pct(&problem, &plan, 150_000));
        }
    }
    misses_pct.sort_by(|a, b| b.total_cmp(a));
    // The model is good to a few percent, and a mix fills a pool to the brim.
    assert!(misses_pct.len() > 40 && misses_pct[0] < 1.5, "{misses_pct:?}");
    assert!(misses_pct[misses_pct.len() / 10] <= 1.0, "{misses_pct:?}");
}

#[test]
fn with_several_stages_no_plan_beats_the_gap_and_single_pools_never_beat_the_mix() {
    let mut gains = 0;
    for seed in 0..150 {
        let problem =
            drawn(seed, 2, 4, &[4]).with_goal([Goal::Accuracy, Goal::Cost][seed as usize % 2]);
        let plan = planner::plan(&problem);
        let single = planner::solve(&problem, &mut planner::SearchBudget::full()).allocations();
        let single = single.map(|allocations| Plan::of(&problem, &allocations));
        let worth = |plan: &Plan| match problem.objective().goal {
            Goal::Accuracy => plan.accuracy.unwrap(),
            _ => -plan.cost_per_hour,
        };
        assert!(
            single.as_ref().is_none_or(|single| plan.feasible && worth(&plan) >= worth(single)),
            "seed {seed}"
        );
        let Some(gap) = plan.gap else { continue };
        gains += u32::from(single.is_none_or(|single| worth(&plan) > worth(&single)));
        let most = worth(&plan) + 1.001 * gap.accuracy.unwrap_or(gap.cost_per_hour) + 1e-9;
        let random = &mut seeded(seed);
        for _ in 0..2000 {
            let any = |stage: &trimtab::pipeline::Stage| {
                let pool = |_| AllocatedPool {
                    config: pick(random, &stage.menu),
                    replicas: random.random_range(1..=3),
                    share: random.random_range(0.05..1.0),
                };
                Allocation::split((0..=u32::from(stage.spec.mix)).map(pool).collect()).unwrap()
            };
            let rival =
                Plan::of(&problem, &Vec::from_iter(problem.pipeline().stages.iter().map(any)));
            assert!(
                !rival.feasible || worth(&rival) <= most,
                "seed {seed}: {}\n{}",
                json!(plan),
                json!(rival)
            );
        }
    }
    assert!(gains > 10, "{gains}");
}

fn plan_with(limits: Value, variants: &[&str], rate_rps: f64) -> Plan {
    let hardware = [("reserved", 1.0), ("spot", 1.5), ("on-demand", 3.0)];
    let mut runs = Vec::new();
    for (name, _) in hardware {
        runs.extend([run("heavy", name, 1, 100.0), run("light", name, 1, 25.0)]);
    }
    let models = vec![model("heavy", 0.9), model("light", 0.8)];
    let catalog = catalog(hardware.map(|(name, cost)| gpu(name, cost)).into(), models, runs);
    let stage = json!({"name": "a", "variants": variants, "mix": true});
    let spec = json!({"slo": {"latency_ms": 2000}, "limits": limits, "stages": [stage]});
    planner::plan(&Problem::new(&resolve(spec, &catalog), rate_rps))
}

fn sizes(plan: &Plan) -> Vec<(&str, &str, u32)> {
    plan.stages[0].pools.iter().map(|pool| (&*pool.model, &*pool.hardware, pool.replicas)).collect()
}

#[test]
fn reserved_gpus_fill_first_and_a_limit_keeps_what_it_can_on_the_accurate_variant() {
    let limits = json!({"max_gpus": {"reserved": 8, "spot": 4}});
    assert_eq!(sizes(&plan_with(limits.clone(), &["heavy"], 40.0)), [("heavy", "reserved", 5)]);
    let plan = plan_with(limits, &["heavy"], 120.0);
    assert_eq!(
        sizes(&plan),
        [("heavy", "reserved", 8), ("heavy", "spot", 4), ("heavy", "on-demand", 2)]
    );
    assert_eq!((plan.stages[0].replicas, plan.cost_per_hour), (8, 20.0));

    let plan = plan_with(json!({"max_gpus": 10}), &["heavy", "light"], 110.0);
    assert_eq!(sizes(&plan), [("heavy", "reserved", 9), ("light", "reserved", 1)]);
    let heavy = plan.stages[0].pools[0].weight.unwrap();
    assert!(heavy > 0.7 && (plan.accuracy.unwrap() - (0.8 + 0.1 * heavy)).abs() < 1e-6, "{plan:?}");
}

#[test]
fn with_too_few_gpus_the_best_effort_uses_every_kind() {
    let plan = plan_with(
        json!({"max_gpus": {"reserved": 3, "spot": 3, "on-demand": 0}}),
        &["heavy"],
        100.0,
    );
    assert!(!plan.feasible && plan.gap.is_none());
    assert_eq!(plan.stages[0].all_replicas(), 6);
    assert!(plan.reasons.iter().any(|reason| reason.code == Code::LoadUnserved), "{plan:?}");
}

#[test]
fn a_limit_s_nearest_value_is_that_at_which_a_mix_fits() {
    let fits_at = |plan: Plan, limit: &str| {
        let own = plan.reasons.iter().find(|reason| reason.limit.as_deref() == Some(limit));
        own.unwrap_or_else(|| panic!("{:?}", plan.reasons)).fits_at.unwrap()
    };
    let both = |floor: f64, gpus: f64| {
        plan_with(json!({"min_accuracy": floor, "max_gpus": gpus}), &["heavy", "light"], 110.0)
    };
    let (floor, gpus) = (
        fits_at(both(0.86, 6.0), "limits.min_accuracy"),
        fits_at(both(0.86, 6.0), "limits.max_gpus"),
    );
    assert!(both(floor, 6.0).feasible && !both(floor + 0.001, 6.0).feasible, "{floor}");
    assert!(both(0.86, gpus).feasible && !both(0.86, gpus - 1.0).feasible, "{gpus}");
}

#[test]
fn gpus_that_cost_nothing_are_not_all_taken() {
    let runs = vec![run("m", "free", 1, 10.0), run("m", "free", 8, 30.0)];
    let catalog = catalog(vec![gpu("free", 0.0)], vec![model("m", 0.9)], runs);
    for mix in [false, true] {
        let spec = json!({"slo": {"latency_ms": 500}, "stages": [{"name": "a", "variants": ["m"], "mix": mix}]});
        assert_eq!(
            planner::plan(&Problem::new(&resolve(spec, &catalog), 700.0)).stages[0].replicas,
            3
        );
    }
}

#[test]
fn a_large_and_a_small_language_model_share_a_stage_and_hold_both_limits() {
    let runs = [("large", 3.0), ("small", 1.0)]
        .map(|(name, slowdown)| benchmarks(name, "h", engine(slowdown), &[1, 4, 16, 64]));
    let models = vec![model("large", 0.9), model("small", 0.8)];
    let catalog = with_benchmarks(catalog(vec![gpu("h", 1.0)], models, Vec::new()), runs.concat());
    let stage = json!({"name": "chat", "variants": ["large", "small"], "mix": true, "lengths": Lengths::uniform(1000.0, 200.0, 0.5)});
    let slo = json!({"percentile": 95, "ttft_ms": 1500, "tpot_ms": 60});
    let spec = json!({"slo": slo, "limits": {"max_gpus": 8}, "stages": [stage]});
    let problem = Problem::new(&resolve(spec, &catalog), 55.0);
    let plan = planner::plan(&problem);
    assert!(plan.feasible && plan.stages[0].pools.len() == 2, "{}", json!(plan));
    assert!(missed_pct(&problem, &plan, 40_000) <= 5.0);
}

#[test]
fn what_cannot_be_mixed_or_routed_is_refused_with_its_cause() {
    let target = |more: Value| {
        let mut target = json!({"hardware": "h", "batch": 1, "variants": ["m"]});
        target.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        json!([target])
    };
    let served = || target(json!({"name": "m", "service": "m"}));
    let cases = [
        (json!({"mix": true, "switching": "in_place"}), "`mix` needs `switching`"),
        (json!({"burst_factor": 3}), "needs `mix`"),
        (json!({"route": {"name": "r"}}), "`service` must name"),
        (json!({"route": {"name": "r", "model_header": "x"}, "targets": served()}), "`in_place`"),
        (json!({"route": {"name": "r", "model_path": "/v2"}, "targets": served()}), "{model}"),
        (
            json!({"targets": target(json!({"name": "m", "kind": "Rollout"}))}),
            "`api_version` is needed",
        ),
        (json!({"targets": target(json!({"deployment": "m", "kind": "StatefulSet"}))}), "a `name`"),
        (json!({"targets": target(json!({"name": "m", "kind": "Statefulset"}))}), "must be spelt"),
        (json!({"targets": target(json!({}))}), "`name` must be given"),
    ];
    for (fields, cause) in cases {
        let mut stage =
            json!({"name": "a", "variants": ["m"], "targets": target(json!({"name": "m"}))});
        stage.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let spec =
            json!({"slo": {"latency_ms": 1}, "kubernetes": {"namespace": "ml"}, "stages": [stage]});
        let error = serde_json::from_value::<PipelineSpec>(spec).unwrap().validate().unwrap_err();
        assert!(error.message.contains(cause), "{error}");
    }
}
