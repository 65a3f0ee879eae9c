use serde_json::json;

use super::rig::{Rig, pool, seen};

#[test]
fn an_override_binds_until_it_expires() {
    let mut rig = Rig::plain();
    rig.live(5, 20.0).try_pins(300.0, json!([{"name": "a", "replicas": 9}])).unwrap();
    assert_eq!(rig.size(), 9);
    assert_eq!(rig.live(280, 20.0).size(), 9);
    rig.live(160, 20.0).is_sized_for(20.0);
}

#[test]
fn a_floor_is_no_ceiling() {
    let mut rig = Rig::plain();
    assert_eq!(
        rig.live(5, 20.0).pin(json!({"name": "a", "min_replicas": 9})).live(900, 20.0).size(),
        9
    );
    rig.live(10, 200.0).is_sized_for(200.0);
    let refused = rig.try_pins(60.0, json!([{"name": "a", "min_replicas": 101}])).unwrap_err();
    assert!(refused.message.contains("max_replicas"));
}

#[test]
fn what_is_not_pinned_stays_as_it_runs() {
    let mut rig = Rig::new(json!({}), json!([{"variants": ["heavy", "light"]}]));
    rig.live(60, 80.0).pin(json!({"name": "a", "replicas": 5})).live(1800, 80.0);
    assert_eq!(rig.pools(), ["5 heavy on h at 1"]);
}

#[test]
fn with_no_rate_a_pin_of_another_model_and_back_keeps_the_batch_size() {
    let stage = json!({"variants": ["heavy", "light"], "batches": [1, 2, 4, 8]});
    let mut rig = Rig::new(json!({"slo": {"latency_ms": 4000}}), json!([stage]));
    rig.observe(seen(None, &[pool("heavy", 4, 0)]));
    for model in ["light", "heavy"] {
        rig.pin(json!({"name": "a", "model": model})).keep_observing(600, json!({}));
        assert_eq!(rig.pools(), [format!("4 {model} on h at 1")]);
        assert_eq!(rig.decision().stages[0].pools[0].batch, 8);
    }
}

#[test]
fn limits_hold_under_an_override_and_with_no_rate() {
    let mut rig = Rig::new(json!({"limits": {"max_gpus": 8}}), json!([{}, {}]));
    let running = |a, b| {
        let stage = |name, ready| json!({"name": name, "pools": [pool("heavy", ready, 0)]});
        json!({"stages": [stage("a", a), stage("b", b)]})
    };
    assert_eq!(rig.observe(running(20, 4)).sizes(), [4, 4]);
    let pins = |a: u32| json!([{"name": "a", "replicas": a}, {"name": "b", "replicas": 2}]);
    assert!(rig.try_pins(600.0, pins(50)).unwrap_err().message.contains("limits.max_gpus"));
    rig.observe(running(4, 4)).try_pins(600.0, pins(6)).unwrap();
    assert_eq!(rig.sizes(), [4, 2]);
    assert_eq!(rig.observe(running(4, 2)).sizes(), [6, 2]);
}
