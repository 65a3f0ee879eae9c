//! Whether the SLO is really held, and what is done when the profiles say that it should be.

use serde_json::json;
use trimtab::base::reason::Code;
use trimtab::controller::HealthState;

use super::rig::{Rig, models, pool, seen, spec};
use crate::world::{catalog, gpu, model, resolve, run};

#[test]
fn health_is_about_what_really_runs() {
    let state = |observation| Rig::plain().observe(observation).decision().health.state;
    let with = |field: &str, value: f64| {
        let mut observation = seen(100.0, &[pool("heavy", 14, 0)]);
        match field {
            "backlog" => observation["stages"][0][field] = json!(value),
            _ => observation[field] = json!(value),
        }
        observation
    };
    assert_eq!(state(json!({"rate_rps": 100})), HealthState::Unknown);
    assert_eq!(state(with("latency_ms", 1500.0)), HealthState::Held);
    assert_eq!(state(seen(100.0, &[pool("heavy", 10, 4)])), HealthState::AtRisk);
    for missing in
        [with("backlog", 20_000.0), with("latency_ms", 2100.0), with("missed_share", 0.02)]
    {
        assert_eq!(state(missing), HealthState::Missed);
    }
    let mut rig = Rig::plain();
    let health = &rig.keep_observing(60, seen(140.0, &[pool("heavy", 6, 8)])).decision().health;
    assert_eq!((health.state, health.allowance_left), (HealthState::Missed, Some(0.0)));
    assert!(
        (55.0..70.0).contains(&health.ready_capacity_rps.unwrap()) && health.short_rps > Some(70.0)
    );
}

/// Runs for `seconds` at 100 a second, on replicas that really carry `each_rps`.
fn live_with_latency(rig: &mut Rig, seconds: u32, each_rps: f64) -> Vec<u32> {
    let report = |_| {
        let pods = rig.cluster.report(&rig.pipeline, rig.now + 5.0);
        let ready: u32 =
            pods.iter().flat_map(|stage| stage.pools.iter().flatten()).map(|pool| pool.ready).sum();
        let ratio = 100.0 / (each_rps * f64::from(ready.max(1)));
        let latency_ms = (2000.0 * ratio.powi(4)).clamp(500.0, 60_000.0);
        rig.live_on(5, json!({"rate_rps": 100, "window_s": 5, "latency_ms": latency_ms}))[0]
    };
    (0..seconds / 5).map(report).collect()
}

#[test]
fn observed_latency_corrects_a_wrong_profile_within_minutes_and_without_oscillating() {
    for each_rps in [7.5, 6.0, 4.5, 3.5] {
        let mut rig = Rig::plain();
        let needed = (100.0_f64 / each_rps).ceil() as u32;
        let first = live_with_latency(&mut rig, 1200, each_rps);
        assert!(
            first.is_sorted() && (needed..2 * needed).contains(&rig.size()),
            "{each_rps}: {first:?}"
        );
        rig.reason(Code::Corrected);
        let later = live_with_latency(&mut rig, 12 * 3600, each_rps);
        let rises = later.windows(2).filter(|pair| pair[1] > pair[0]).count();
        let short = later.iter().filter(|&&size| size + 1 < needed).count();
        assert!(
            rises <= 3 && 50 * short < later.len(),
            "{each_rps}: {rises} rises, short {short} times"
        );
    }
}

#[test]
fn a_correction_ends_once_its_cause_has() {
    let mut rig = Rig::plain();
    live_with_latency(&mut rig, 900, 6.0);
    live_with_latency(&mut rig, 3 * 3600, 11.0);
    assert!(!rig.decision().has_reason(Code::Corrected));
    rig.is_sized_for(100.0);
}

#[test]
fn when_more_replicas_do_not_help_no_more_are_added() {
    for latency_ms in [2600, 50_000] {
        let mut rig = Rig::plain();
        let sizes = rig
            .live_on(4 * 3600, json!({"rate_rps": 100, "window_s": 5, "latency_ms": latency_ms}));
        assert!(sizes.iter().all(|&size| size <= 3 * sizes[0] + 1), "{sizes:?}");
        rig.reason(Code::ReplicasDoNotHelp);
        rig.is_sized_for(100.0);
    }
}

#[test]
fn service_times_correct_a_profile_by_the_true_figure_until_it_is_replaced() {
    let terms = || spec(json!({"slo": {"latency_ms": 20_000}}), json!([{}]));
    let slowed = |times: f64| json!({"rate_rps": 50, "stages": [{"name": "a", "service_ms": times * 660.0, "mean_batch": 8}]});
    let corrected = || {
        let mut rig = Rig::of(resolve(terms(), &models()));
        let sizes = rig.live_on(900, slowed(4.5));
        assert!(sizes.is_sorted() && rig.size() >= rig.planned(4.5 * 50.0), "{sizes:?}");
        let words = rig.reason(Code::Drift).message.split(' ');
        let said: Vec<f64> = words.filter_map(|word| word.parse().ok()).collect();
        assert!(said.len() == 1 && (said[0] - 4.5).abs() < 0.05, "{said:?}");
        rig
    };
    corrected().live(4500, 50.0).is_sized_for(50.0);

    let (mut rig, mut catalog) = (corrected(), models());
    for series in catalog.series.values_mut() {
        let series = std::sync::Arc::make_mut(series);
        series.absorb(2, &[run("heavy", "h", 8, 660.0)]);
        series.refit();
    }
    rig.pipeline = resolve(terms(), &catalog);
    assert!(!rig.live(5, 50.0).decision().has_reason(Code::Drift));
}

#[test]
fn a_server_that_pads_shows_no_drift_whichever_step_its_mean_batch_is_on() {
    let runs = vec![run("m", "h", 16, 30.0), run("m", "h", 32, 55.0)];
    let catalog = catalog(vec![gpu("h", 1.0)], vec![model("m", 0.9)], runs);
    let stage = json!({"name": "a", "variants": ["m"], "batches": [32], "padding": "measured"});
    let pipeline = resolve(json!({"slo": {"latency_ms": 300}, "stages": [stage]}), &catalog);
    for (mean_batch, service_ms, drifts) in [(17, 43.6, false), (16, 41.4, false), (16, 80.0, true)]
    {
        let mut rig = Rig::of(pipeline.clone());
        let stage = json!({"name": "a", "mean_batch": mean_batch, "service_ms": service_ms});
        rig.keep_observing(300, json!({"rate_rps": 5000, "stages": [stage]}));
        assert_eq!(rig.decision().has_reason(Code::Drift), drifts, "{service_ms}");
    }
}
