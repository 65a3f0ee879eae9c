//! What plans mean, on figures small enough to check by hand.

use serde_json::{Value, json};
use trimtab::base::cancel::Cancel;
use trimtab::base::limits::Limit;
use trimtab::base::reason::{Code, Reason};
use trimtab::catalog::{Catalog, Hardware, Model};
use trimtab::pipeline::{Allocation, Estimates, Graph, Pipeline, PipelineSpec, Stage};
use trimtab::planner::{self, Evaluation, Plan, Problem, SearchBudget};

use crate::world::{catalog, gpu, model, resolve, run};

/// One replica of `heavy` carries 10 a second on `cheap` and 25 on `fast`; `light` twice that.
fn small_catalog() -> Catalog {
    let runs = vec![
        run("heavy", "cheap", 1, 100.0),
        run("heavy", "fast", 1, 40.0),
        run("light", "cheap", 1, 50.0),
        run("light", "fast", 1, 20.0),
        run("unrated", "cheap", 1, 10.0),
        run("unrated", "unpriced", 1, 1.0),
    ];
    let hardware = vec![
        gpu("cheap", 1.0),
        gpu("fast", 3.0),
        Hardware { name: "unpriced".into(), ..Hardware::default() },
    ];
    let unrated = Model { name: "unrated".into(), accuracy: None };
    catalog(hardware, vec![model("heavy", 0.9), model("light", 0.8), unrated], runs)
}

fn spec(mut terms: Value, mut stage: Value) -> Value {
    let defaults = json!({"slo": {"latency_ms": 500}, "queueing": "none"});
    for (field, value) in defaults.as_object().unwrap() {
        terms.as_object_mut().unwrap().entry(field).or_insert(value.clone());
    }
    stage["name"] = json!("only");
    stage.as_object_mut().unwrap().entry("variants").or_insert(json!(["heavy", "light"]));
    terms["stages"] = json!([stage]);
    terms
}

fn plan(terms: Value, stage: Value, rate_rps: f64) -> Plan {
    planner::plan(&Problem::new(&resolve(spec(terms, stage), &small_catalog()), rate_rps))
}

fn runs(plan: &Plan) -> String {
    let stage = &plan.stages[0];
    format!("{} x {} on {}", stage.replicas, stage.model, stage.hardware)
}

fn fits_at(plan: &Plan, limit: &str) -> Option<f64> {
    plan.reasons.iter().find(|reason| reason.limit.as_deref() == Some(limit))?.fits_at
}

#[test]
fn each_goal_picks_its_own_plan() {
    let with_goal = |objective| runs(&plan(json!({"objective": objective}), json!({}), 100.0));
    assert_eq!(with_goal(json!({})), "10 x heavy on cheap");
    assert_eq!(with_goal(json!({"goal": "cost"})), "5 x light on cheap");
    assert_eq!(with_goal(json!({"goal": "energy"})), "2 x light on fast");
    assert_eq!(
        with_goal(json!({"goal": "weighted", "accuracy": 49, "cost": 1})),
        "5 x light on cheap"
    );
    assert_eq!(
        with_goal(json!({"goal": "weighted", "accuracy": 51, "cost": 1})),
        "10 x heavy on cheap"
    );
}

#[test]
fn a_derived_slo_is_a_multiple_of_the_mean_fastest_latency() {
    assert_eq!(plan(json!({"slo": {"factor": 2}}), json!({}), 10.0).slo_ms, Some(60.0));
}

#[test]
fn min_replica_rps_holds_a_variant_to_the_cheapest_hardware_that_reaches_it() {
    assert_eq!(runs(&plan(json!({}), json!({"min_replica_rps": 15}), 100.0)), "4 x heavy on fast");
    let unreachable = plan(json!({}), json!({"min_replica_rps": 80}), 100.0);
    assert_eq!(
        (unreachable.feasible, fits_at(&unreachable, "min_replica_rps")),
        (false, Some(50.0))
    );
}

#[test]
fn an_slo_below_the_fastest_path_is_named_and_the_plan_sized_for_throughput() {
    let terms = json!({"slo": {"latency_ms": 15}, "queueing": "per_replica"});
    let plan = plan(terms, json!({}), 200.0);
    assert!(!plan.feasible && plan.reasons[0].message.contains("takes 20 ms"));
    assert_eq!(runs(&plan), "5 x light on fast");
}

#[test]
fn past_a_limit_the_best_effort_keeps_to_it_and_reports_the_unserved_load() {
    let plan = plan(json!({"limits": {"max_gpus": 4, "min_accuracy": 0.75}}), json!({}), 300.0);
    assert_eq!((runs(&plan).as_str(), plan.unserved_rps), ("4 x light on fast", 100.0));
    assert_eq!((plan.feasible, fits_at(&plan, "limits.max_gpus")), (false, Some(6.0)));
    let capped = self::plan(json!({}), json!({"max_replicas": 2}), 300.0);
    assert_eq!(fits_at(&capped, "max_replicas"), Some(6.0));
}

#[test]
fn hardware_with_no_price_and_models_with_no_accuracy_are_never_guessed() {
    let error = |stage| {
        let pipeline: PipelineSpec = serde_json::from_value(spec(json!({}), stage)).unwrap();
        Pipeline::new(&pipeline, &small_catalog(), Estimates::Allowed).unwrap_err().message
    };
    assert!(error(json!({"variants": ["heavy", "unrated"]})).contains("`unrated` has no accuracy"));
    assert!(
        error(json!({"variants": ["unrated"], "hardware": ["unpriced"]}))
            .contains("`cost_per_hour`")
    );
    let alone = plan(json!({}), json!({"variants": ["unrated"]}), 10.0);
    assert_eq!((runs(&alone).as_str(), alone.accuracy), ("1 x unrated on cheap", None));
    assert!(alone.reasons.iter().any(|reason| reason.message.contains("`unpriced` has no price")));
}

#[test]
fn the_frontier_and_the_breakpoints_agree_with_the_figures() {
    let (terms, stage) =
        (json!({"limits": {"max_cost_per_hour": 3}}), json!({"hardware": ["cheap"]}));
    let problem = Problem::new(&resolve(spec(terms, stage), &small_catalog()), 0.0);
    let frontier = planner::frontier(&problem.at_rate(20.0), &mut SearchBudget::full());
    assert_eq!(
        frontier.plans.iter().map(runs).collect::<Vec<_>>(),
        ["1 x light on cheap", "2 x heavy on cheap"]
    );
    let changes = planner::breakpoints(&problem, 100.0, &mut SearchBudget::full());
    let ends: Vec<f64> = changes.steps.iter().map(|step| step.to_rps).collect();
    assert_eq!(
        (ends, changes.infeasible_above_rps),
        (vec![10.0, 20.0, 30.0, 40.0, 60.0], Some(60.0))
    );
    let loaded = problem.at_rate(40.0);
    let lost =
        planner::why_variants_lost(&loaded, &planner::plan(&loaded), &mut SearchBudget::full());
    let [Reason::VariantInfeasible { model, causes, .. }] = &lost[..] else { panic!("{lost:?}") };
    assert_eq!(model, "heavy");
    assert!(
        matches!(causes[..], [Reason::LimitBinds { limit: Limit::Cost, fits_at: 4.0, .. }]),
        "{causes:?}"
    );
}

fn graph(mut stages: Value) -> Result<Graph, String> {
    stages.as_array_mut().unwrap().iter_mut().for_each(|stage| stage["variants"] = json!(["m"]));
    Graph::new(&serde_json::from_value::<Vec<_>>(stages).unwrap()).map_err(|error| error.message)
}

#[test]
fn load_follows_fan_out_branches_and_joins() {
    let graph = graph(json!([
        {"name": "detect"},
        {"name": "crops", "fanout": 4},
        {"name": "faces", "fanout": 0.25},
        {"name": "plates", "after": ["crops"], "fanout": 0.5},
        {"name": "read", "fanout": 2},
        {"name": "join", "after": ["faces", "read"]},
    ]));
    let items: Vec<f64> = graph.unwrap().nodes.iter().map(|node| node.items_per_request).collect();
    assert_eq!(items, [1.0, 4.0, 0.25, 0.5, 1.0, 0.75]);
}

#[test]
fn cycles_and_unknown_parents_are_refused() {
    assert!(
        graph(json!([{"name": "a", "after": ["b"]}, {"name": "b"}])).unwrap_err().contains("cycle")
    );
    assert!(graph(json!([{"name": "a", "after": ["z"]}])).unwrap_err().contains("`z`"));
}

#[test]
fn a_limit_on_a_type_of_gpu_counts_every_hardware_of_that_type() {
    let four = Hardware { gpus: Some(4.0), ..gpu("h100:tp4", 4.0) };
    let spot = Hardware {
        gpu_type: Some("h100".into()),
        same_as: Some("h100:tp4".into()),
        name: "spot".into(),
        cost_per_hour: Some(3.0),
        ..Hardware::default()
    };
    let runs = vec![run("heavy", "h100:tp4", 1, 10.0), run("heavy", "t4", 1, 400.0)];
    let catalog = catalog(vec![four, spot, gpu("t4", 1.0)], vec![model("heavy", 0.9)], runs);
    let plan = |rate_rps| {
        let (limits, stage) = (json!({"max_gpus": {"h100": 8}}), json!({"variants": ["heavy"]}));
        planner::plan(&Problem::new(
            &resolve(spec(json!({"limits": limits}), stage), &catalog),
            rate_rps,
        ))
    };
    let says_unlimited = |plan: &Plan| plan.reasons.iter().any(|one| one.code == Code::Unlimited);
    let (within, beyond, far_beyond) = (plan(200.0), plan(220.0), plan(900.0));
    assert_eq!((&*within.stages[0].hardware, within.gpus), ("spot", 8.0));
    assert_eq!(beyond.stages[0].hardware, "t4");
    assert!(says_unlimited(&beyond) && !says_unlimited(&within));
    assert_eq!(fits_at(&far_beyond, "limits.max_gpus.h100"), Some(36.0));
}

#[test]
fn a_stage_with_one_variant_needs_no_accuracy() {
    for method in ["multiply", "sum", "average"] {
        let terms = json!({
            "accuracy_method": method,
            "objective": {"goal": "cost"},
            "limits": {"min_accuracy": 0.85},
        });
        let mut spec = spec(terms, json!({}));
        spec["stages"].as_array_mut().unwrap().push(json!({"name": "b", "variants": ["unrated"]}));
        let plan = planner::plan(&Problem::new(&resolve(spec, &small_catalog()), 40.0));
        assert_eq!((plan.feasible, plan.accuracy), (true, Some(0.9)), "{method}");
    }
}

#[test]
fn a_simulation_judges_a_stages_own_slo_too() {
    let evaluate = |max_latency_ms: f64| {
        let stage =
            json!({"variants": ["light"], "hardware": ["fast"], "max_latency_ms": max_latency_ms});
        let mut spec = spec(json!({"queueing": "per_replica"}), stage);
        spec["stages"].as_array_mut().unwrap().push(json!({"name": "b", "variants": ["unrated"]}));
        let pipeline = resolve(spec, &small_catalog());
        let one = |stage: &Stage| Allocation::single(stage.menu[0].clone(), 1);
        let allocations = Vec::from_iter(pipeline.stages.iter().map(one));
        let problem = Problem::new(&pipeline, 30.0);
        let simulated =
            Evaluation::by_simulation(&problem, &allocations, 200_000, 1, Cancel::never());
        (Evaluation::by_model(&problem, &allocations).plan, simulated.unwrap().plan)
    };
    let (modelled, simulated) = evaluate(1000.0);
    let [by_model, first, second] =
        [&modelled.stages[0], &simulated.stages[0], &simulated.stages[1]]
            .map(|stage| stage.latency_ms.unwrap());
    // The first stage spaces requests 20 ms apart, so none waits at the second.
    assert!(first < by_model && (second - 10.0).abs() < 1e-3, "{first} {by_model} {second}");
    let (modelled, simulated) = evaluate(f64::midpoint(first, by_model));
    assert!(simulated.feasible && !modelled.feasible && !evaluate(0.99 * first).1.feasible);
}
