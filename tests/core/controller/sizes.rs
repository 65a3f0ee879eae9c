//! Growing, shrinking, and going to zero.

use rand::RngExt;
use rand_distr::Poisson;
use serde_json::{Value, json};
use trimtab::base::reason::Code;
use trimtab::controller::seconds;

use super::rig::{Rig, pipeline, pool, seen};
use crate::world::seeded;

#[test]
fn it_sizes_for_what_is_offered_not_what_is_served() {
    Rig::plain().observe(seen(100.0, &[pool("heavy", 4, 0)])).is_sized_for(100.0);
}

#[test]
fn a_swinging_rate_rises_once_and_stays() {
    for middle_rps in [33.0, 36.0, 38.0, 40.0, 42.0] {
        let (mut rig, mut sizes) = (Rig::plain(), Vec::new());
        for round in 0..120 {
            sizes.extend(rig.live_on(
                15,
                json!({"rate_rps": middle_rps + if round % 2 == 0 { -1.0 } else { 1.0 }}),
            ));
        }
        sizes.dedup();
        assert!(sizes.len() <= 2 && sizes.is_sorted(), "{sizes:?}");
    }
}

#[test]
fn two_stages_of_equal_cost_are_still_on_flat_load() {
    let mut random = seeded(0);
    for rate_rps in (12..30).map(f64::from) {
        let mut rig = Rig::new(json!({"slo": {"latency_ms": 1500}}), json!([{}, {}]));
        let mut sequence_after = |seconds: u32| {
            for _ in 0..seconds / 5 {
                let count: f64 = random.sample(Poisson::new(5.0 * rate_rps).unwrap());
                rig.live(5, count / 5.0);
            }
            rig.decision().sequence
        };
        let settled = sequence_after(1200);
        assert!(sequence_after(3600) - settled <= 3, "at {rate_rps}");
    }
}

#[test]
fn a_spike_or_a_bad_sample_is_gone_within_fifteen_minutes() {
    for (history_s, spike_s, spike_rps) in
        [(150, 5, 250_000.0), (7200, 60, 1200.0), (1800, 1200, 400.0)]
    {
        let mut rig = Rig::plain();
        rig.live(history_s, 60.0).live(spike_s, spike_rps).live(900, 60.0).is_sized_for(60.0);
        let later = rig.live_on(7200, json!({"rate_rps": 60, "window_s": 5}));
        assert!(later.into_iter().max() <= Some(rig.planned(75.0)));
    }
}

#[test]
fn a_minute_of_zero_takes_nothing_from_a_stage_that_starts_slowly() {
    let mut rig = Rig::new(json!({}), json!([{"startup_s": 300}]));
    let before = rig.live(7200, 100.0).size();
    assert_eq!(
        rig.live_on(60, json!({"rate_rps": 0, "window_s": 5})).into_iter().min(),
        Some(before)
    );
}

#[test]
fn after_a_burst_no_replica_is_given_up_only_to_be_started_again() {
    let mut rig = Rig::new(json!({}), json!([{"startup_s": 360}]));
    rig.live(3600, 40.0).live(240, 110.0);
    let sizes = rig.live_on(5400, json!({"rate_rps": 40, "window_s": 5}));
    assert!(sizes.is_sorted_by(|a, b| a >= b), "{sizes:?}");
    rig.is_sized_for(40.0);
}

#[test]
fn a_held_size_says_why_and_until_when() {
    let mut rig = Rig::plain();
    let held = rig.live(60, 100.0).live(20, 30.0).size();
    let reason =
        rig.decision().reasons.iter().find(|reason| reason.until.is_some()).unwrap().clone();
    assert!(
        reason.stage.as_deref() == Some("a")
            && reason.message.starts_with(&format!("{held} replicas, held"))
    );
    let until = seconds(reason.until.unwrap());
    while rig.live(5, 30.0).now < until - 1.0 {
        assert_eq!(rig.size(), held);
    }
    rig.live(15, 30.0).is_sized_for(30.0);
    rig.says("the present load");
}

#[test]
fn a_scale_up_is_not_undone_while_it_starts() {
    let mut rig = Rig::plain();
    for round in 1..=40 {
        let mut observation = seen(40.0, &[pool("heavy", 4, 16)]);
        observation["stages"][0]["backlog"] = json!(100 * round);
        assert!(rig.observe(observation).size() >= 20);
    }
}

#[test]
fn a_backlog_adds_replicas_to_its_stage_at_any_rate() {
    let sizes = |rate_rps: u32, backlog: u32| {
        let observation =
            json!({"rate_rps": rate_rps, "stages": [{"name": "a", "backlog": backlog}]});
        Rig::new(json!({}), json!([{}, {"variants": ["quick"]}])).observe(observation).sizes()
    };
    let (usual, backlogged) = (sizes(50, 0), sizes(50, 400));
    assert!(backlogged[0] > usual[0] && backlogged[1] == 1, "{usual:?} {backlogged:?}");
    // 12,000 in 20 s, at up to 12.1 a second each.
    assert!(sizes(0, 12_000)[0] >= 50);
}

#[test]
fn an_slo_below_the_fastest_path_is_named_and_sized_for_throughput() {
    let mut rig = Rig::new(json!({"slo": {"latency_ms": 100}}), json!([{}]));
    assert!((5..=7).contains(&rig.live(60, 50.0).size()));
    assert!(rig.reason(Code::Infeasible).message.contains("120 ms"));
}

#[test]
fn at_a_limit_it_goes_lighter_down_to_the_floor_and_reports_the_rest() {
    let limits = json!({"limits": {"max_gpus": 32, "min_accuracy": 0.75}});
    let mut rig = Rig::new(limits, json!([{"variants": ["heavy", "light", "quick"]}]));
    rig.live(60, 200.0);
    assert_eq!(rig.live_on(900, json!({"rate_rps": 900})).into_iter().max(), Some(32));
    assert_eq!(rig.pools(), ["32 light on h at 1"]);
    assert!((rig.decision().unserved_rps - (900.0 - 32.0 * 8.0 / 0.33)).abs() < 1.0);
    assert_eq!(rig.reason(Code::LimitBinds).limit.as_deref(), Some("limits.max_gpus"));
}

#[test]
fn a_default_limit_that_forces_a_lighter_variant_is_named() {
    let mut rig = Rig::new(json!({}), json!([{"variants": ["heavy", "light"]}]));
    assert!(rig.live(30, 1300.0).size_of("light") > 0);
    assert!(rig.reason(Code::LimitBinds).limit.as_ref().unwrap().contains("max_replicas"));
}

#[test]
fn with_no_rate_only_what_uses_the_resource_shrinks() {
    let mut rig = Rig::new(json!({"limits": {"max_gpus": 4}}), json!([{"hardware": ["cpu"]}, {}]));
    let mut on_cpus = pool("heavy", 40, 0);
    on_cpus["hardware"] = json!("cpu");
    let stages =
        json!([{"name": "a", "pools": [on_cpus]}, {"name": "b", "pools": [pool("heavy", 5, 0)]}]);
    assert_eq!(rig.observe(json!({"stages": stages})).sizes(), [40, 4]);
}

#[test]
fn one_request_wakes_every_stage_from_zero() {
    let stages = json!([{"min_replicas": 0}, {"min_replicas": 0, "idle_s": 30}]);
    let mut rig = Rig::new(json!({}), stages);
    assert_eq!(rig.live(5, 2.0).live(60, 0.0).sizes(), [1, 0]);
    assert_eq!(rig.live(300, 0.0).sizes(), [0, 0]);
    assert_eq!(rig.live(5, 0.2).sizes(), [1, 1]);
}

#[test]
fn idle_time_starts_when_the_woken_replica_is_ready() {
    let mut rig = Rig::new(json!({}), json!([{"min_replicas": 0, "startup_s": 120}]));
    rig.observe(seen(0.0, &[pool("heavy", 0, 0)])).observe(seen(0.2, &[pool("heavy", 0, 0)]));
    assert_eq!(rig.keep_observing(500, seen(0.0, &[pool("heavy", 0, 1)])).size(), 1);
    assert_eq!(rig.keep_observing(280, seen(0.0, &[pool("heavy", 1, 0)])).size(), 1);
    assert_eq!(rig.keep_observing(40, seen(0.0, &[pool("heavy", 1, 0)])).size(), 0);
}

fn ten_minute_jobs(mut stage: Value) -> Rig {
    (stage["variants"], stage["batches"]) = (json!(["slow"]), json!([1]));
    Rig::of(pipeline(json!({"slo": {"latency_ms": 3_600_000}}), json!([stage])))
}

#[test]
fn the_last_replica_stays_while_a_long_job_runs() {
    let mut rig = ten_minute_jobs(json!({"min_replicas": 0}));
    assert!(rig.live(5, 0.2).live(900, 0.0).size() >= 1);
    assert_eq!(rig.live(3600, 0.0).size(), 0);
}

#[test]
fn one_slow_request_is_no_rate_and_rare_ones_are_sized_near_the_plan() {
    let mut rig = ten_minute_jobs(json!({"startup_s": 180}));
    assert!(rig.live(10, 0.0).live(5, 0.2).size() <= 2);
    let (mut random, mut total) = (seeded(1), 0);
    rig.step_s = 20.0;
    for _ in 0..4320 {
        let count: f64 = random.sample(Poisson::new(0.1).unwrap());
        total += rig.live(20, count / 20.0).size();
    }
    let against_plan = f64::from(total) / 4320.0 / f64::from(rig.planned(0.005));
    assert!((0.8..1.6).contains(&against_plan), "{against_plan}");
}
