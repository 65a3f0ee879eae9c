//! A pipeline may be edited while it runs. Its controller must go on, whatever the edit.

use rand::RngExt;
use serde_json::{Value, json};
use trimtab::base::reason::Code;
use trimtab::controller::{Event, Observation, State, step};
use trimtab::pipeline::{Estimates, Pipeline, PipelineSpec};
use trimtab::simulator::Random;

use super::rig::{Rig, pipeline};
use crate::world::{Shape, between, pick, seeded};

const SHAPE: Shape =
    Shape { tasks: 2, variants: 3, hardware: 3, batches: &[1, 4, 16], spread: false };
const HARDWARE: [&str; 3] = ["small", "medium", "large"];

fn any_stage(random: &mut Random, task: usize) -> Value {
    let mut variants = SHAPE.variants_of(task);
    variants.truncate(random.random_range(1..=3));
    let switching = pick(random, &["restart", "restart", "in_place"]);
    let mut targets = Vec::new();
    for _ in 0..random.random_range(0..4) {
        let (variant, hardware) = (pick(random, &variants), pick(random, &HARDWARE));
        let is_restarted = switching == "restart";
        targets.push(json!({
            "deployment": format!("{variant}-{hardware}-{}", random.random_range(0..2)),
            "variants": is_restarted.then_some([variant]),
            "hardware": hardware,
            "batch": pick(random, &[1, 4]),
            "batch_env": (is_restarted && random.random_bool(0.5)).then_some("BATCH"),
        }));
    }
    let mut stage = json!({
        "name": format!("s{task}"),
        "variants": variants,
        "switching": switching,
        "targets": targets,
        "min_replicas": pick(random, &[0, 1, 2]),
        "max_replicas": pick(random, &[2, 40]),
        "startup_s": pick(random, &[0, 30]),
    });
    let narrowing = [
        ("min_replica_rps", json!(between(random, 1.0, 200.0))),
        ("batches", json!([pick(random, &[1, 4, 16])])),
        ("hardware", json!([pick(random, &HARDWARE)])),
    ];
    for (field, value) in narrowing {
        if random.random_bool(0.25) {
            stage[field] = value;
        }
    }
    stage
}

fn any_spec(random: &mut Random) -> PipelineSpec {
    let stages = Vec::from_iter((0..random.random_range(1..=2)).map(|at| any_stage(random, at)));
    let kubernetes = json!({"namespace": "n", "scaler": "operator"});
    let spec = json!({
        "slo": {"latency_ms": between(random, 20.0, 2000.0)},
        "limits": {"max_gpus": pick(random, &[None, Some(4), Some(20)])},
        "kubernetes": random.random_bool(0.8).then_some(kubernetes),
        "stages": stages,
    });
    serde_json::from_value(spec).unwrap()
}

#[test]
fn every_pipeline_that_is_accepted_can_be_decided_from_any_earlier_one() {
    let mut accepted = 0;
    for seed in 0..150 {
        let mut random = seeded(seed);
        let (catalog, mut state, mut now) = (SHAPE.draw(&mut random), State::default(), 1e9);
        for _ in 0..40 {
            let spec = any_spec(&mut random);
            let resolve = || Pipeline::new(&spec, &catalog, Estimates::Allowed);
            let Ok(pipeline) = spec.validate().and_then(|()| resolve()) else { continue };
            if pipeline.check_targets().is_err() {
                continue;
            }
            accepted += 1;
            let rate_rps = Some(between(&mut random, 1.0, 500.0));
            let observed = Event::Observation(Observation { rate_rps, ..Observation::default() });
            for event in [Event::Tick, observed, Event::Tick] {
                now += pick(&mut random, &[2.0, 40.0, 700.0]);
                let next = step(&state, &pipeline, &event, now);
                state =
                    next.unwrap_or_else(|error| panic!("seed {seed}: {error}")).unwrap_or(state);
            }
            assert!(
                !state.decision.as_ref().unwrap().has_reason(Code::CheckFailed),
                "seed {seed}: {:?}",
                state.decision
            );
            let decided = &state.decision.as_ref().unwrap().stages;
            assert_eq!(decided.len(), spec.stages.len(), "seed {seed}");
        }
    }
    assert!(accepted > 500, "only {accepted} were accepted");
}

#[test]
fn with_no_fresh_rate_a_lower_minimum_takes_nothing_away() {
    let with_minimum = |least: u32| pipeline(json!({}), json!([{"min_replicas": least}]));
    let mut rig = Rig::of(with_minimum(0));
    assert_eq!(rig.live(900, 0.0).after(600.0, &Event::Tick).size(), 0);
    for least in [2, 0] {
        rig.pipeline = with_minimum(least);
        assert_eq!(rig.after(100.0, &Event::Tick).after(100.0, &Event::Tick).size(), 2);
    }
}
