use std::sync::Arc;

use serde_json::json;
use trimtab::base::cancel::Cancel;
use trimtab::catalog::{Hardware, Measurement};
use trimtab::pipeline::{Estimates, Goal, Pipeline};
use trimtab::planner::{Plan, Problem, SearchBudget, plan, solve};
use trimtab::replay::{Experiment, Settings, Trace};
use trimtab::simulator::simulate;

use crate::world::{any_problem, catalog, run};

/// One replica, which takes 100 ms a request.
fn pipeline(
    watts: serde_json::Value,
    run: Measurement,
    goal: &str,
) -> Result<Arc<Pipeline>, String> {
    let hardware = Hardware {
        name: "h".into(),
        cost_per_hour: Some(1.0),
        ..serde_json::from_value(watts).unwrap()
    };
    let stages = json!([{"name": "s", "variants": ["m"], "max_replicas": 1}]);
    let spec = json!({"slo": {"latency_ms": 5000}, "objective": {"goal": goal}, "stages": stages});
    let known = catalog(vec![hardware], vec![], vec![run]);
    Pipeline::new(&serde_json::from_value(spec).unwrap(), &known, Estimates::Allowed)
        .map_err(|error| error.message)
}

#[test]
fn measured_watts_beat_those_of_the_phases_which_beat_the_busy_constant() {
    let watts = json!({
        "idle_power_w": 60, "server_idle_power_w": 40, "busy_power_w": 160, "prompt_power_w": 400, "token_power_w": 200,
    });
    let plain = run("m", "h", 1, 100.0);
    let phased = Measurement { prompt_ms: Some(30.0), ..plain.clone() };
    let by_phase =
        Measurement { prompt_power_w: Some(500.0), token_power_w: Some(300.0), ..phased.clone() };
    let measured = Measurement { power_w: Some(460.0), ..by_phase.clone() };
    // Five requests a second keep it busy half the time.
    for (run, expected_w) in [(plain, 150.0), (phased, 200.0), (by_phase, 250.0), (measured, 300.0)]
    {
        let plan = plan(&Problem::new(&pipeline(watts.clone(), run, "energy").unwrap(), 5.0));
        assert_eq!(
            (plan.power_w, plan.joules_per_request),
            (Some(expected_w), Some(expected_w / 5.0))
        );
    }
}

#[test]
fn unknown_power_is_never_zero() {
    let with = |watts, goal| pipeline(watts, run("m", "h", 1, 100.0), goal);
    assert!(with(json!({"busy_power_w": 9}), "energy").unwrap_err().ends_with("an `idle_power_w`"));
    let phases = json!({"idle_power_w": 1, "prompt_power_w": 9, "token_power_w": 5});
    assert!(with(phases.clone(), "energy").unwrap_err().contains("`prompt_ms`"));
    let (pipeline, trace) =
        (with(phases, "cost").unwrap(), Trace { counts: vec![5; 20], ..Trace::default() });
    assert_eq!(plan(&Problem::new(&pipeline, 5.0)).power_w, None);
    let replay = Experiment::new(&pipeline, &trace, Settings::default());
    assert_eq!(replay.replay(None).unwrap().summary.energy_kwh, None);
}

#[test]
fn a_replay_counts_the_energy_after_its_warm_up() {
    let watts = json!({"idle_power_w": 60, "server_idle_power_w": 40, "busy_power_w": 160});
    let pipeline = pipeline(watts, run("m", "h", 1, 100.0), "cost").unwrap();
    let trace = Trace { counts: [vec![1; 300], vec![5; 360]].concat(), ..Trace::default() };
    let replay = Experiment::new(&pipeline, &trace, Settings::default());
    let summary = replay.replay(None).unwrap().summary;
    assert!((summary.energy_kwh.unwrap() / 0.015 - 1.0).abs() < 0.002, "{summary:?}");
}

/// The few that are further off have a stage which gets its items in bursts, or a shared queue
/// with small batches.
#[test]
fn predicted_energy_is_within_five_percent_of_the_simulated_for_nearly_every_pipeline() {
    let error = |seed| {
        let problem =
            any_problem(seed).with_goal(if seed % 2 == 0 { Goal::Energy } else { Goal::Cost });
        let best = solve(&problem, &mut SearchBudget::full()).allocations().unwrap();
        let predicted_w = Plan::of(&problem, &best).power_w.unwrap();
        let simulated_w =
            simulate(problem.pipeline(), &best, problem.rate_rps(), 20_000, seed, Cancel::never())
                .unwrap()
                .power_w
                .unwrap();
        100.0 * (predicted_w / simulated_w - 1.0).abs()
    };
    let mut errors_pct: Vec<f64> = (0..900).map(error).collect();
    errors_pct.sort_by(f64::total_cmp);
    let within = errors_pct.partition_point(|&error| error <= 5.0);
    println!(
        "{within} of 900 within 5%; median {:.1}%, worst {:.1}%",
        errors_pct[450], errors_pct[899]
    );
    assert!(within >= 880 && errors_pct[899] < 10.0);
}
