//! Rises that recur or are announced are met in advance.

use serde_json::{Value, json};
use trimtab::controller::{Event, LONGEST_PAUSE_S, Tuning, moment, samples_of};
use trimtab::replay::{Experiment, Settings, Trace};

use super::rig::{Rig, START, pipeline};

const DAY_S: f64 = 86_400.0;

/// Gives the rig `days` of a load, and then runs it for the next `more_s`, of which the last half
/// hour is live. The load is a function of the time since a Monday began.
fn after_history(days: f64, more_s: f64, load: impl Fn(f64) -> f64) -> Rig {
    let mut rig = Rig::new(json!({}), json!([{"startup_s": 180}]));
    let live_from_s = days * DAY_S + more_s - 1800.0;
    let rates = (0..live_from_s as usize / 30).map(|step| Some(load(30.0 * step as f64)));
    rig.history.add(samples_of(rates, [START, 30.0, 30.0], &rig.pipeline, &Tuning::USUAL));
    rig.now = START + live_from_s;
    for _ in 0..360 {
        rig.live(5, load(rig.now - START));
    }
    rig
}

#[test]
fn weekday_openings_are_met_on_monday_and_not_on_saturday() {
    let is_open =
        |at_s: f64| at_s / DAY_S % 7.0 < 5.0 && (9.0..17.0).contains(&(at_s % DAY_S / 3600.0));
    let before_nine = |day| {
        after_history(day, 9.0 * 3600.0 - 180.0, |at_s| if is_open(at_s) { 120.0 } else { 10.0 })
    };
    for weekday in [2.0, 7.0, 8.0, 14.0] {
        let rig = before_nine(weekday);
        rig.is_sized_for(120.0);
        rig.says("a daily rise");
    }
    for weekend in [12.0, 13.0] {
        before_nine(weekend).is_sized_for(10.0);
    }
}

#[test]
fn a_rise_is_met_at_any_period_and_not_paid_for_in_between() {
    for (period_s, cycles) in
        [(2830.0, 30.0), (6.5 * 3600.0, 5.0), (2.5 * DAY_S, 4.0), (7.0 * DAY_S, 2.0)]
    {
        let load =
            |at_s: f64| if (1200.0..1500.0).contains(&(at_s % period_s)) { 150.0 } else { 30.0 };
        let at_phase = |phase_s: f64| after_history(0.0, cycles * period_s + phase_s, load);
        at_phase(1200.0 - 180.0).is_sized_for(150.0);
        at_phase(600.0).is_sized_for(30.0);
    }
}

#[test]
fn one_load_test_is_not_a_habit() {
    let load =
        |at_s: f64| if (36_000.0..37_800.0).contains(&(at_s - 2.0 * DAY_S)) { 400.0 } else { 40.0 };
    after_history(3.0, 35_900.0, load).is_sized_for(40.0);
}

#[test]
fn bursts_every_quarter_of_an_hour_on_a_shared_queue_are_met_for_less_than_a_fixed_size() {
    let pipeline = pipeline(json!({"queueing": "shared"}), json!([{}]));
    let rates = Vec::from_iter((0..600).map(|minute| if minute % 15 < 2 { 120.0 } else { 20.0 }));
    let trace = Trace::from_rates(&rates, 60.0, 0).unwrap();
    let settings =
        Settings { interval_s: 5, window_s: 5, warmup_s: 4 * 3600, ..Settings::default() };
    let replay = Experiment::new(&pipeline, &trace, settings).replay(Some(0.7)).unwrap();
    let (ours, fixed) = (replay.summary, replay.baselines.unwrap().fixed);
    assert!(
        ours.missed_pct <= 1.0 && ours.cost_per_hour < 0.75 * fixed.cost_per_hour,
        "{ours:?} {fixed:?}"
    );
}

#[test]
fn the_actuation_delay_does_not_slow_a_switch() {
    let stage = json!([{"variants": ["heavy", "quick"], "switching": "in_place"}]);
    let rates = [40.0, 40.0, 40.0, 160.0, 40.0, 40.0, 40.0, 40.0, 150.0, 40.0];
    let trace = Trace::from_rates(&rates, 120.0, 0).unwrap();
    let missed_pct = |terms: Value| {
        let pipeline = pipeline(terms, stage.clone());
        Experiment::new(&pipeline, &trace, Settings::default())
            .replay(None)
            .unwrap()
            .summary
            .missed_pct
    };
    assert!(missed_pct(json!({"actuation_delay_s": 15})) < 1.5);
    assert!(missed_pct(json!({"routing_delay_s": 15})) > 4.0);
}

#[test]
fn a_scheduled_peak_wakes_the_stage_a_start_up_ahead_and_ends() {
    // Paris is an hour ahead of UTC in January.
    let peaks = [
        json!({"cron": "0 2 * * 1-5", "timezone": "Europe/Paris"}),
        json!({"at": moment(START + 3600.0)}),
    ];
    for mut peak in peaks {
        (peak["duration_s"], peak["rate_rps"]) = (json!(600), json!(200));
        let mut rig =
            Rig::new(json!({"schedule": [peak]}), json!([{"min_replicas": 0, "startup_s": 120}]));
        assert_eq!(rig.live(3420, 0.0).size(), 0);
        assert_eq!(rig.live(60, 0.0).size(), rig.planned(200.0));
        assert_eq!(rig.live(700, 0.0).size(), rig.planned(200.0));
        assert_eq!(rig.live(420, 0.0).size(), 0);
    }
}

#[test]
fn a_scheduled_peak_is_met_with_no_fresh_rate() {
    let peak = json!({"at": moment(START + 900.0), "duration_s": 600, "rate_rps": 200});
    let mut rig = Rig::new(json!({"schedule": [peak]}), json!([{}]));
    // Ticks may be half a minute apart, so that is added to the start-up time.
    let seconds = 900.0 - rig.pipeline.startup_s() - LONGEST_PAUSE_S;
    rig.observe(json!({"rate_rps": 20})).after(seconds + 1.0, &Event::Tick).is_sized_for(200.0);
}
