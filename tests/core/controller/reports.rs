//! Reports that are missing, late, doubled or misleading.

use serde_json::json;
use trimtab::base::reason::Code;
use trimtab::controller::{Event, Observation, moment};

use super::rig::{Rig, pool, seen};

#[test]
fn with_no_rate_it_holds_what_runs_within_the_bounds() {
    let mut rig = Rig::plain();
    assert_eq!(rig.keep_observing(900, seen(None, &[pool("heavy", 8, 0)])).size(), 8);
    rig.reason(Code::NoData);
    let mut rig = Rig::new(json!({}), json!([{"min_replicas": 2}]));
    assert_eq!(rig.observe(seen(None, &[pool("heavy", 1, 0)])).size(), 2);
}

#[test]
fn with_nothing_known_there_is_no_advice() {
    assert!(Rig::plain().observe(json!({})).after(60.0, &Event::Tick).state.decision.is_none());
}

#[test]
fn a_rate_that_is_no_rate_is_refused_by_name() {
    for rate_rps in [f64::NAN, -1.0, 1e308] {
        let observation = Observation { rate_rps: Some(rate_rps), ..Observation::default() };
        let refused = Rig::plain().attempt(&Event::Observation(observation)).unwrap_err();
        assert!(refused.message.contains("rate_rps"));
    }
}

#[test]
fn a_real_zero_comes_down_to_the_minimum_but_one_low_sample_does_not() {
    let mut rig = Rig::plain();
    assert_eq!(rig.observe(seen(0.0, &[pool("heavy", 10, 0)])).size(), 10);
    rig.says("found running");
    assert_eq!(rig.keep_observing(150, json!({"rate_rps": 0})).size(), 1);
}

#[test]
fn an_old_sample_holds_and_reports_its_age() {
    let mut rig = Rig::plain();
    let size = rig.observe(json!({"rate_rps": 70})).size();
    assert_eq!(rig.after(600.0, &Event::Tick).size(), size);
    rig.says("10 minutes old");
    assert!(rig.decision().stale);
    assert_eq!(rig.keep_observing(20, json!({"rate_rps": 1})).size(), size);
}

#[test]
fn fresh_sources_are_summed() {
    let mut rig = Rig::plain();
    rig.observe(json!({"rate_rps": 30, "source": "x"}))
        .observe(json!({"rate_rps": 40, "source": "y"}));
    assert_eq!(rig.decision().rate_rps, Some(70.0));
    rig.keep_observing(120, json!({"rate_rps": 40, "source": "y"}));
    assert_eq!(rig.decision().rate_rps, Some(40.0));
}

#[test]
fn replaced_gateways_count_once_and_added_ones_add() {
    let mut rig = Rig { step_s: 1.0, ..Rig::plain() };
    let mut report = |sources: &[&str]| {
        let each = sources.iter().cycle().take(20 * sources.len());
        let size =
            |source| rig.observe(json!({"rate_rps": 30, "window_s": 2, "source": source})).size();
        (each.map(size).max().unwrap(), rig.decision().rate_rps)
    };
    let before = report(&["a", "b"]);
    assert_eq!(report(&["c", "d"]), before);
    assert_eq!(report(&["e", "d"]), before);
    assert!(report(&["e", "d", "f"]).1 > Some(85.0));
}

#[test]
fn late_reports_count_and_one_that_is_far_too_late_becomes_history() {
    let mut rig = Rig::plain();
    for _ in 0..10 {
        rig.observe(json!({"rate_rps": 50, "window_s": 2, "observed_at": moment(rig.now - 25.0)}));
    }
    assert_eq!(rig.decision().rate_rps, Some(50.0));
    let long_ago = rig.now - 3600.0;
    rig.observe(json!({"rate_rps": 500, "window_s": 60, "observed_at": moment(long_ago)}));
    rig.is_sized_for(50.0);
    rig.says("over five minutes old");
    assert_eq!(rig.history.between(0, long_ago as i64).next().unwrap().rate_rps, 500.0);
}

#[test]
fn reports_that_are_further_apart_than_their_window_still_shrink_the_stage() {
    let mut rig = Rig { step_s: 20.0, ..Rig::plain() };
    rig.keep_observing(600, json!({"rate_rps": 200, "window_s": 5}));
    rig.keep_observing(900, json!({"rate_rps": 10, "window_s": 5})).is_sized_for(10.0);
}

#[test]
fn falling_completions_shrink_nothing_while_the_servers_are_in_trouble() {
    let troubles = [
        json!({"errors_rps": 5}),
        json!({"stages": [{"name": "a", "backlog": 500}]}),
        seen(None, &[pool("heavy", 1, 9)]),
    ];
    for mut trouble in troubles {
        let mut rig = Rig::new(json!({}), json!([{"min_replicas": 0}]));
        let before =
            rig.keep_observing(900, json!({"rate_rps": 80, "rate_kind": "completed"})).size();
        (trouble["rate_rps"], trouble["rate_kind"]) = (json!(10), json!("completed"));
        assert!(rig.keep_observing(400, trouble.clone()).size() >= before, "{trouble}");
    }
    let mut rig = Rig::new(json!({}), json!([{"min_replicas": 0}]));
    assert_eq!(rig.keep_observing(900, json!({"rate_rps": 0, "rate_kind": "completed"})).size(), 1);
    rig.says("Scale to zero is refused");
}

#[test]
fn steady_errors_or_one_stuck_pod_do_not_keep_the_peak_size() {
    for (error_share, always_unready) in [(0.03, 0), (0.2, 0), (0.0, 1)] {
        let mut rig = Rig::plain();
        let completed = |rate_rps: f64| json!({"rate_rps": rate_rps, "errors_rps": error_share * rate_rps, "rate_kind": "completed", "window_s": 5});
        rig.live_on(60, completed(200.0));
        rig.cluster.always_unready = always_unready;
        rig.live_on(600, completed(10.0));
        assert!(rig.size() <= 4, "{:#?}", rig.decision());
    }
}

#[test]
fn one_low_sample_after_an_outage_of_the_source_or_the_service_takes_nothing_away() {
    for ticks in [0, 60] {
        let mut rig = Rig { step_s: 15.0, ..Rig::plain() };
        let before = rig.keep_observing(3600, json!({"rate_rps": 100, "window_s": 60})).size();
        for _ in 0..ticks {
            rig.after(5.0, &Event::Tick);
        }
        rig.now += 5.0 * f64::from(60 - ticks);
        rig.observe(json!({"rate_rps": 5, "window_s": 60})).after(5.0, &Event::Tick);
        assert_eq!(rig.size(), before, "after {ticks} ticks");
    }
}

#[test]
fn a_short_idle_time_does_not_run_out_between_reports_of_load() {
    let mut rig = Rig::new(json!({}), json!([{"min_replicas": 0, "idle_s": 10}]));
    let before = rig.observe(json!({"rate_rps": 100, "window_s": 60})).size();
    assert_eq!(rig.after(55.0, &Event::Tick).size(), before);
}

#[test]
fn a_stage_that_is_found_at_zero_takes_no_other_with_it() {
    let mut rig = Rig::new(json!({}), json!([{"min_replicas": 0}, {"min_replicas": 0}]));
    let stages = json!([{"name": "a", "pools": [pool("heavy", 0, 0)]}, {"name": "b", "pools": [pool("heavy", 10, 0)]}]);
    assert_eq!(rig.observe(json!({"rate_rps": 0, "stages": stages})).sizes(), [0, 10]);
}
