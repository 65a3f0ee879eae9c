//! A reason names what really set the size.

use serde_json::json;

use super::rig::Rig;

#[test]
fn an_override_is_the_cause_while_it_lasts_and_no_longer() {
    let mut rig = Rig::plain();
    rig.live(60, 20.0).try_pins(30.0, json!([{"name": "a", "min_replicas": 30}])).unwrap();
    rig.says("to 30 replicas, as the override says");
    while rig.decision().reasons.iter().any(|reason| reason.message.starts_with("30 replicas, as"))
    {
        rig.observe(json!({"rate_rps": 20}));
    }
    rig.says("30 replicas, held until");
}

#[test]
fn a_stage_at_its_maximum_says_so() {
    let mut rig = Rig::new(json!({}), json!([{"max_replicas": 3}]));
    rig.live(20, 500.0).says("3 replicas, which is its `max_replicas`");
}

#[test]
fn a_stage_with_no_load_says_when_it_sleeps() {
    let mut rig = Rig::new(json!({}), json!([{"min_replicas": 0, "idle_s": 1800}]));
    rig.live(60, 1.0).live(900, 0.0).says("1 replica, until it has had no work for 1800 s");
}
