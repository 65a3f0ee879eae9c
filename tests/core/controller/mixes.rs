//! Stages with `mix`. One replica of `light` carries a little over twice what one of `heavy` does.

use serde_json::{Value, json};
use trimtab::base::reason::Code;
use trimtab::controller::{Event, HealthState};

use super::rig::{Rig, pipeline, pool, seen};

fn mixing(terms: Value, mut stage: Value) -> Rig {
    stage["mix"] = json!(true);
    let mut rig = Rig::new(terms, json!([stage]));
    rig.step_s = 2.0;
    rig
}

fn with_a_standby() -> Rig {
    let stage = json!({"variants": ["heavy", "light"], "hardware": ["h"], "burst_factor": 3});
    let mut rig = mixing(json!({}), stage);
    rig.live(600, 100.0);
    rig
}

fn weight_of(rig: &Rig, name: &str) -> f64 {
    let pools = rig.decision().stages[0].pools.iter();
    pools.filter(|pool| pool.model == name || pool.hardware == name).map(|pool| pool.weight).sum()
}

#[test]
fn the_standby_takes_only_a_burst_s_overflow_and_gives_it_back() {
    let mut rig = with_a_standby();
    let (heavy, light) = (rig.size_of("heavy"), rig.size_of("light"));
    assert!(light > 0 && weight_of(&rig, "light") == 0.0, "{:?}", rig.pools());
    rig.says("Standing by");

    rig.live(2, 300.0);
    let on_heavy_rps = 300.0 * weight_of(&rig, "heavy") / f64::from(heavy);
    assert!((8.5..11.0).contains(&on_heavy_rps), "{:?}", rig.pools());
    assert!(rig.size_of("heavy") > 2 * heavy);
    assert_ne!(rig.live(10, 300.0).decision().health.state, HealthState::Missed);
    assert_eq!(weight_of(rig.live(70, 300.0), "light"), 0.0, "{:?}", rig.pools());
}

#[test]
fn the_overflow_stops_at_the_accuracy_floor() {
    let stage = json!({"variants": ["heavy", "light"], "hardware": ["h"]});
    let mut rig = mixing(json!({"limits": {"min_accuracy": 0.87}}), stage);
    assert_eq!(weight_of(rig.live(600, 100.0).live(10, 300.0), "light"), 0.3);
}

#[test]
fn a_standby_is_kept_for_bursts_in_the_history_and_not_for_flat_load() {
    let standby_after = |burst_rps: f64| {
        let stage = json!({"variants": ["heavy", "quick"], "hardware": ["h"], "startup_s": 180});
        let mut rig = mixing(json!({}), stage);
        let sample = |minute: i64| {
            let is_a_burst = (minute / 5).pow(2) % 97 < 3;
            let start = rig.now as i64 - 60 * minute;
            trimtab::controller::Sample::of_rate(
                start,
                60,
                if is_a_burst { burst_rps as f32 } else { 100.0 },
            )
        };
        let samples = Vec::from_iter((1..7 * 1440).rev().map(sample));
        rig.history.add(samples);
        rig.live(900, 100.0);
        (rig.size_of("heavy"), rig.size_of("quick"))
    };
    assert_eq!(standby_after(100.0).1, 0);
    let (heavy, quick) = standby_after(300.0);
    assert!(heavy < 14 && (2..=4).contains(&quick), "{heavy} and {quick}");
}

#[test]
fn under_a_limit_the_light_variant_takes_what_the_heavy_cannot_and_goes_when_it_can() {
    let stage = json!({"variants": ["heavy", "light"], "hardware": ["h"]});
    let mut rig = mixing(json!({"limits": {"max_gpus": 12}}), stage);
    rig.live(600, 60.0).live(1500, 140.0);
    assert_eq!(
        (rig.size(), rig.decision().health.state),
        (12, HealthState::Held),
        "{:?}",
        rig.pools()
    );
    assert!((0.5..0.9).contains(&weight_of(&rig, "heavy")), "{:?}", rig.pools());
    rig.says("`limits.max_gpus` rules out a more accurate plan");
    assert_eq!(weight_of(rig.live(2400, 60.0), "heavy"), 1.0, "{:?}", rig.pools());
}

#[test]
fn lost_spot_gpus_are_made_up_elsewhere_and_used_again_once_they_are_back() {
    let mut rig = mixing(json!({"limits": {"max_gpus": {"h": 8}}}), json!({}));
    rig.live(600, 120.0);
    let dear = rig.size_of("dear");
    assert_eq!(rig.size_of("h"), 8);

    rig.cluster.broken = Some("h".to_owned());
    rig.cluster.lose_pods_on("h");
    assert_eq!(weight_of(rig.live(4, 120.0), "h"), 0.0);
    rig.live(100, 120.0);
    assert!(rig.size_of("dear") >= dear + 7 && rig.size_of("h") > 0, "{:?}", rig.pools());
    assert_eq!(rig.decision().health.short_rps, Some(0.0));
    rig.reason(Code::Pending);

    rig.cluster.broken = None;
    rig.live(200, 120.0);
    assert!(rig.size_of("h") == 8 && rig.size_of("dear") <= dear, "{:?}", rig.pools());
}

#[test]
fn a_pool_stays_sized_for_a_route_that_nothing_moves_any_more() {
    let mut rig = with_a_standby();
    rig.live(10, 300.0);
    rig.cluster.is_route_stuck = true;
    let share = weight_of(&rig, "light");
    rig.live(1200, 600.0);
    assert_eq!(weight_of(&rig, "light"), 0.0);
    assert!(f64::from(rig.size_of("light")) > share * 600.0 / 24.0, "{:?}", rig.pools());
    assert!(rig.decision().health.state != HealthState::Missed);
    rig.says("The route still sends");
}

#[test]
fn when_reports_stop_in_a_burst_the_pools_and_weights_stay() {
    let mut rig = with_a_standby();
    let during = rig.live(10, 300.0).pools();
    for _ in 0..100 {
        rig.after(30.0, &Event::Tick);
    }
    assert!(rig.decision().stale && rig.size_of("light") > 0);
    assert_eq!(rig.pools().len(), during.len());
    assert!(rig.size_of("heavy") >= rig.planned(300.0), "{:?}", rig.pools());
}

#[test]
fn an_idle_mix_goes_to_zero_and_a_pin_makes_it_one_pool() {
    let stage = json!({"variants": ["heavy", "light"], "hardware": ["h"], "min_replicas": 0, "burst_factor": 2});
    let mut rig = mixing(json!({}), stage);
    assert_eq!(rig.live(300, 50.0).live(400, 0.0).size(), 0);
    assert!(rig.live(600, 50.0).size_of("light") > 0);
    rig.pin(json!({"name": "a", "model": "heavy"})).live(100, 50.0);
    assert_eq!(rig.size_of("light"), 0);
}

#[test]
fn a_mix_leaves_another_stage_the_gpus_and_the_time_that_it_needs() {
    let stages = json!([
        {"variants": ["quick"], "hardware": ["h"]},
        {"variants": ["heavy", "light"], "hardware": ["h"], "mix": true},
    ]);
    let mut rig = Rig::new(json!({"limits": {"max_gpus": 16}}), stages);
    rig.live(600, 50.0).live(1800, 170.0);
    assert_eq!(rig.sizes().iter().sum::<u32>(), 16, "{:?}", rig.decision());
    assert_eq!(rig.decision().health.state, HealthState::Held, "{:?}", rig.decision());
    assert_eq!(rig.decision().stages[1].pools.len(), 2);
}

#[test]
fn the_operator_and_prometheus_both_count_the_whole_load_so_they_are_not_added_up() {
    let mut rig = Rig::plain();
    let from = |source: &str, rate_rps: f64| json!({"source": source, "rate_rps": rate_rps});
    for source in ["prometheus", "operator", "prometheus", "operator", "prometheus"] {
        assert_eq!(rig.observe(from(source, 50.0)).decision().rate_rps, Some(50.0));
    }
    assert_eq!(rig.keep_observing(120, from("prometheus", 70.0)).decision().rate_rps, Some(70.0));
    assert_eq!(rig.observe(from("operator", 80.0)).decision().rate_rps, Some(80.0));
}

#[test]
fn a_pool_that_is_to_go_stays_and_follows_the_load_if_its_successor_never_starts() {
    let mut rig = mixing(json!({}), json!({"variants": ["light"], "hardware": ["h"]}));
    rig.live(300, 100.0).cluster.broken = Some("heavy".to_owned());
    let both = json!([{"variants": ["light", "heavy"], "hardware": ["h"], "mix": true}]);
    rig.pipeline = pipeline(json!({"limits": {"min_accuracy": 0.9}}), both);
    assert_eq!(rig.live(600, 100.0).live(200, 200.0).decision().health.short_rps, Some(0.0));
    rig.says("lighter ones serve");

    let only_heavy = json!([{"hardware": ["h"], "mix": true}]);
    rig.pipeline = pipeline(json!({}), only_heavy);
    assert!(rig.live(600, 200.0).size_of("light") >= 9, "{:?}", rig.pools());
    rig.cluster.broken = None;
    assert_eq!(rig.live(200, 200.0).size_of("light"), 0);
}

#[test]
fn nothing_that_serves_is_drained_until_its_route_has_been_seen() {
    for mix in [false, true] {
        let target = |model| json!({"name": model, "service": model, "variants": [model], "hardware": "h", "batch": 8});
        let stage = json!({
            "variants": ["heavy", "light"], "mix": mix, "route": {"name": "r"},
            "targets": [target("heavy"), target("light")],
        });
        let terms = json!({"kubernetes": {"namespace": "ml"}, "objective": {"goal": "cost"}});
        let mut rig = Rig::new(terms, json!([stage]));
        let mut pools = [pool("heavy", 12, 0), pool("light", 8, 0)];
        if !mix {
            rig.observe(seen(100.0, &pools)).pin(json!({"name": "a", "model": "light"}));
        }
        assert!(rig.keep_observing(1800, seen(100.0, &pools)).size_of("heavy") >= 10, "{mix}");
        rig.says("No report has shown the weights");
        (pools[0]["weight"], pools[1]["weight"]) = (json!(0), json!(1000));
        // In a mix, one of them is as cheap as one more of the light ones.
        assert_eq!(rig.keep_observing(60, seen(100.0, &pools)).size_of("heavy"), u32::from(mix));
    }
}

#[test]
fn a_burst_factor_that_the_limits_leave_no_room_for_is_named() {
    let stage = json!({"variants": ["heavy", "light"], "hardware": ["h"], "burst_factor": 3});
    mixing(json!({"limits": {"max_gpus": 12}}), stage).live(600, 100.0).says("too little room");
}

#[test]
fn two_mixes_under_one_limit_are_as_accurate_as_single_pools() {
    let stage = json!({"variants": ["heavy", "light", "quick"], "hardware": ["h"], "mix": true});
    let mut rig = Rig::new(
        json!({"limits": {"max_gpus": 12}, "slo": {"latency_ms": 5000}}),
        json!([stage, stage]),
    );
    rig.live(1800, 100.0);
    let mut pools = rig.decision().stages.iter().flat_map(|stage| &stage.pools);
    assert!(pools.all(|pool| pool.model != "quick" || pool.weight < 0.6), "{:?}", rig.decision());
}

#[test]
fn pools_that_were_found_are_held_from_the_first_rate_on() {
    let mut rig = mixing(json!({}), json!({"hardware": ["h"]}));
    let found = [pool("heavy", 20, 0)];
    assert_eq!(rig.keep_observing(3600, seen(None, &found)).observe(seen(10.0, &found)).size(), 20);
    assert!(rig.keep_observing(300, seen(10.0, &found)).size() < 4);
}
