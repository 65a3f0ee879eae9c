//! Changes of variant and hardware, and pods that do not start.

use serde_json::{Value, json};
use trimtab::base::reason::Code;

use super::rig::{Rig, pipeline, pool, seen};

fn two_variants() -> Value {
    json!([{"variants": ["heavy", "light"], "hardware": ["h"]}])
}

#[test]
fn stages_that_trade_gpus_shrink_first() {
    let terms = json!({"limits": {"max_gpus": 8}, "slo": {"latency_ms": 4000}});
    let mut rig = Rig::new(terms, json!([{}, {"variants": ["quick"]}]));
    let running = |a, b| {
        let stages = json!([{"name": "a", "pools": [pool("heavy", a, 0)]}, {"name": "b", "pools": [pool("quick", b, 0)]}]);
        json!({"rate_rps": 55, "stages": stages})
    };
    assert_eq!(rig.observe(running(4, 4)).sizes(), [4, 2]);
    assert_eq!(rig.observe(running(4, 2)).sizes(), [6, 2]);
}

#[test]
fn a_full_fleet_changes_variant_a_few_at_a_time() {
    let mut rig = Rig::new(json!({"limits": {"max_gpus": 8}}), two_variants());
    rig.live(60, 65.0);
    let sizes = rig.live_on(600, json!({"rate_rps": 150}));
    assert!(sizes.iter().all(|size| (6..=8).contains(size)), "{sizes:?}");
    assert_eq!(rig.pools(), ["8 light on h at 1"]);
}

#[test]
fn a_switch_by_choice_never_stops_a_whole_stage() {
    let mut rig = Rig::new(json!({"limits": {"max_gpus": 1}}), two_variants());
    assert!(rig.live(60, 15.0).live_on(3600, json!({"rate_rps": 3})).iter().all(|&size| size == 1));
    assert_eq!(rig.pools(), ["1 light on h at 1"]);
}

#[test]
fn old_hardware_counts_against_the_limits_after_an_edit() {
    let on =
        |hardware| pipeline(json!({"limits": {"max_gpus": 8}}), json!([{"hardware": [hardware]}]));
    let mut rig = Rig::of(on("h"));
    assert_eq!(rig.live(60, 70.0).size(), 8);
    rig.pipeline = on("dear");
    assert_eq!(rig.live_on(600, json!({"rate_rps": 70})).into_iter().max(), Some(8));
    assert_eq!(rig.pools(), ["8 heavy on dear at 1"]);
}

#[test]
fn what_serves_follows_the_load_and_a_rollout_that_never_starts_is_given_up() {
    let mut rig = Rig::new(json!({}), json!([{"variants": ["light"]}]));
    rig.live(60, 60.0);
    (rig.pipeline, rig.cluster.broken) =
        (pipeline(json!({}), two_variants()), Some("heavy".into()));
    let asked = rig.live(300, 60.0).size_of("heavy");
    assert!(asked > 0);
    rig.live(10, 240.0);
    assert!(rig.size_of("light") >= 11 && rig.size_of("heavy") <= asked, "{:?}", rig.pools());
    assert_eq!(rig.live(600, 240.0).size_of("heavy"), 0);
    assert!(rig.reason(Code::Pending).message.contains("given up"));
}

#[test]
fn an_old_pool_follows_the_load_and_drains_only_once_its_traffic_has_moved() {
    let mut rig = Rig::new(json!({}), two_variants());
    rig.keep_observing(240, seen(50.0, &[pool("light", 3, 0)]));
    assert_eq!(rig.pools(), ["6 heavy on h at 0", "3 light on h at 1"]);
    assert!(rig.keep_observing(20, seen(100.0, &[pool("light", 3, 0)])).size_of("light") >= 5);
    let (mut old, new) = (pool("light", 6, 0), pool("heavy", 12, 0));
    old["rate_rps"] = json!(100);
    rig.observe(seen(100.0, &[old.clone(), new.clone()]));
    assert!(rig.size_of("light") >= 5 && rig.decision().stages[0].pools[0].weight == 1.0);
    old["rate_rps"] = json!(0);
    assert_eq!(rig.keep_observing(10, seen(100.0, &[old, new])).pools().len(), 1);
}

#[test]
fn one_pod_that_never_gets_ready_moves_nothing() {
    let mut rig = Rig::plain();
    let before = rig.live(60, 145.0).size();
    rig.cluster.always_unready = 1;
    rig.live(3600, 145.0);
    assert_eq!(rig.pools(), [format!("{} heavy on h at 1", before + 1)]);
    rig.reason(Code::Pending);
}

#[test]
fn hardware_that_runs_out_keeps_what_started_and_other_hardware_makes_up_the_rest() {
    let mut rig = Rig::new(json!({"limits": {"max_gpus": 20}}), json!([{}]));
    rig.cluster.quota = Some(("h".into(), 4));
    let needed = rig.live(60, 30.0).live(300, 70.0).size();
    assert_eq!(rig.size_of("dear"), 0);
    rig.live(600, 70.0);
    assert_eq!([rig.size_of("h"), rig.size_of("dear")], [4, needed - 4]);
    assert!(rig.decision().stages[0].pools.iter().all(|pool| pool.weight > 0.0));
    rig.cluster.quota = None;
    assert_eq!(rig.live(5400, 70.0).size_of("dear"), 0);
    rig.is_sized_for(70.0);
}

fn three_variants(switching: &str) -> Value {
    json!([{"variants": ["heavy", "light", "quick"], "switching": switching}])
}

#[test]
fn in_place_it_switches_at_once_and_back_when_replicas_serve() {
    let mut rig = Rig::new(json!({"actuation_delay_s": 15}), three_variants("in_place"));
    let decided = rig.live(60, 40.0).live(5, 75.0).decision().stages[0].pools[0].clone();
    assert!(decided.model == "light" && decided.replicas >= 8, "{decided:?}");
    assert_eq!(rig.live(80, 75.0).size_of("heavy"), rig.size());
}

#[test]
fn a_change_to_restart_during_a_burst_ends_on_the_plans_variant() {
    let mut rig = Rig::new(json!({}), three_variants("in_place"));
    assert!(rig.live(60, 40.0).live(10, 75.0).size_of("light") > 0);
    rig.pipeline = pipeline(json!({}), three_variants("restart"));
    rig.live(900, 40.0).is_sized_for(40.0);
    assert_eq!(rig.size_of("heavy"), rig.size());
}

#[test]
fn a_minimum_that_is_raised_while_a_rollout_is_stalled_goes_to_the_pool_that_serves() {
    let mut rig = Rig::new(json!({}), json!([{"variants": ["light"]}]));
    rig.live(60, 30.0);
    (rig.pipeline, rig.cluster.broken) =
        (pipeline(json!({}), two_variants()), Some("heavy".into()));
    assert!(rig.live(300, 30.0).size_of("heavy") > 0);
    assert_eq!(rig.pin(json!({"name": "a", "min_replicas": 10})).size_of("light"), 10);
}
