//! Stages that list their Deployments.

use std::sync::Arc;

use serde_json::json;
use trimtab::pipeline::Pipeline;

use super::rig::{Rig, pipeline, pool, seen};

fn on_kubernetes() -> Rig {
    let target =
        |name| json!({"deployment": name, "variants": [name], "hardware": "h", "batch": 8});
    let stage =
        json!({"variants": ["heavy", "light"], "targets": [target("heavy"), target("light")]});
    Rig::new(json!({"kubernetes": {"namespace": "n"}}), json!([stage]))
}

#[test]
fn with_targets_it_uses_only_what_is_deployed() {
    let target = json!({"deployment": "d", "variants": ["light"], "hardware": "dear", "batch": 8});
    let mut rig =
        Rig::new(json!({}), json!([{"variants": ["heavy", "light"], "targets": [target]}]));
    assert_eq!(rig.keep_observing(300, json!({"rate_rps": 50})).pools(), ["3 light on dear at 1"]);
}

#[test]
fn a_rise_that_the_hpa_ignores_is_raised_past_its_tolerance() {
    let (mut rig, stuck) = (on_kubernetes(), seen(None, &[pool("heavy", 20, 0)]));
    rig.observe(stuck.clone()).pin(json!({"name": "a", "model": "heavy", "replicas": 21}));
    assert_eq!(rig.keep_observing(30, stuck.clone()).sizes(), [21]);
    assert_eq!(rig.keep_observing(30, stuck).sizes(), [23]);
    assert_eq!(rig.keep_observing(120, seen(None, &[pool("heavy", 23, 0)])).sizes(), [21]);
}

#[test]
fn on_kubernetes_only_a_report_drains_the_old_variant() {
    let mut rig = on_kubernetes();
    rig.observe(seen(None, &[pool("heavy", 4, 0)]))
        .pin(json!({"name": "a", "model": "light", "replicas": 3}));
    assert_eq!(rig.keep_observing(900, json!({"rate_rps": 30})).sizes(), [7]);
    rig.says("No fresh report");
    assert_eq!(rig.observe(seen(30.0, &[pool("heavy", 4, 0), pool("light", 2, 1)])).sizes(), [7]);
    assert_eq!(rig.observe(seen(30.0, &[pool("heavy", 4, 0), pool("light", 3, 0)])).sizes(), [3]);
}

#[test]
fn a_removed_target_keeps_its_pods_until_its_successor_is_ready_and_is_then_told_zero() {
    // The first has another variant take over. The second only changes the Deployment's name.
    for (successor, variant) in [("light", "light"), ("heavy-2", "heavy")] {
        let mut rig = on_kubernetes();
        rig.observe(seen(35.0, &[pool("heavy", 4, 0)]));
        let target =
            json!({"deployment": successor, "variants": [variant], "hardware": "h", "batch": 8});
        let stage = json!({"variants": [variant], "targets": [target]});
        rig.pipeline = pipeline(json!({"kubernetes": {"namespace": "n"}}), json!([stage]));
        let old = |rig: &Rig| rig.state.replicas_of_removed(&rig.pipeline.stages[0].spec, "heavy");
        let report = |ready, pending| match variant {
            "heavy" => seen(35.0, &[pool("heavy", ready, pending)]),
            _ => seen(35.0, &[pool("heavy", 4, 0), pool("light", ready, pending)]),
        };
        assert!(old(&rig) >= Some(4), "{successor}");
        assert!(old(rig.keep_observing(200, report(0, 2))) >= Some(4), "{successor}");
        assert_eq!(old(rig.keep_observing(60, report(5, 0))), Some(0), "{successor}");
        assert_eq!(rig.decision().removed_targets.len(), 1);
        rig.keep_observing(700, seen(35.0, &[pool(variant, 5, 0)]));
        assert_eq!((old(&rig), rig.decision().removed_targets.len()), (Some(0), 0));
    }
}

/// The first variant runs in `deployment`.
fn with_only(deployment: &str, variants: [&str; 2]) -> Arc<Pipeline> {
    let target = |deployment, variant| json!({"deployment": deployment, "variants": [variant], "hardware": "h", "batch": 8});
    let stage = json!({"variants": variants, "targets": [target(deployment, variants[0]), target("light", "light")]});
    pipeline(json!({"kubernetes": {"namespace": "n"}}), json!([stage]))
}

#[test]
fn a_renamed_target_keeps_its_pods_through_a_change_of_variant() {
    let mut rig = on_kubernetes();
    rig.observe(seen(35.0, &[pool("heavy", 4, 0)]));
    rig.pipeline = with_only("heavy-2", ["heavy", "light"]);
    let old = |rig: &Rig| rig.state.replicas_of_removed(&rig.pipeline.stages[0].spec, "heavy");
    rig.keep_observing(60, seen(35.0, &[pool("heavy", 0, 4)]));
    rig.pin(json!({"name": "a", "model": "light", "replicas": 3}));
    assert!(old(rig.keep_observing(60, seen(35.0, &[pool("light", 0, 3)]))) >= Some(4));
    assert_eq!(old(rig.keep_observing(60, seen(35.0, &[pool("light", 3, 0)]))), Some(0));
}

#[test]
fn a_report_that_does_not_know_of_a_removal_moves_no_traffic() {
    let mut rig = on_kubernetes();
    rig.observe(seen(35.0, &[pool("heavy", 4, 0)]));
    rig.pipeline = with_only("quick", ["quick", "light"]);
    for _ in 0..2 {
        let pools = rig.observe(seen(35.0, &[pool("light", 0, 0)])).pools();
        assert!(pools.iter().any(|pool| pool.ends_with("heavy on h at 1")), "{pools:?}");
    }
}

#[test]
fn a_batch_size_that_nothing_could_apply_cannot_be_pinned() {
    let refused = on_kubernetes().try_pins(60.0, json!([{"name": "a", "batch": 2}])).unwrap_err();
    assert!(refused.message.contains("`batch_env`"), "{refused}");
}
