//! The state as it is stored.

use serde_json::{Value, json};
use trimtab::controller::{Event, State};

use super::rig::Rig;
use crate::world::{demo, resolve};

fn released_state() -> String {
    let rows = include_str!("../../stored/backup_1.jsonl").lines();
    let mut rows = rows.map(|line| serde_json::from_str::<Value>(line).unwrap());
    let row = rows.find(|row| row["table"] == "controllers").unwrap();
    row["row"]["state"].as_str().unwrap().to_owned()
}

#[test]
fn a_released_state_keeps_its_sizes_and_override_and_its_peaks_become_history() {
    let stage = |name, variants| json!({"name": name, "variants": variants, "switching": "in_place", "startup_s": 30});
    let stages =
        [stage("classify", ["gpunet-p0", "gpunet-d2"]), stage("answer", ["bert-6l", "bert-large"])];
    let mut rig = Rig::of(resolve(json!({"slo": {"latency_ms": 200}, "stages": stages}), &demo()));
    rig.state = State::from_stored(&released_state()).unwrap();
    (rig.now, rig.step_s) = (rig.state.stepped_at(), 1.0);
    let (manual, sequence) = (rig.state.manual.clone(), rig.decision().sequence);
    rig.after(1.0, &Event::Tick).after(1.0, &Event::Tick);

    assert!(manual.is_some() && rig.state.manual == manual && rig.decision().sequence >= sequence);
    let sizes = |stage: usize| {
        Vec::from_iter(rig.decision().stages[stage].pools.iter().map(|pool| pool.replicas))
    };
    assert_eq!([sizes(0), sizes(1)], [[3, 2], [8, 10]]);
    let peaks =
        Vec::from_iter(rig.history.between(0, i64::MAX).map(|sample| sample.peak_rps.round()));
    assert_eq!(peaks, [1500.0; 10]);
}

#[test]
fn a_later_format_is_not_guessed_at() {
    assert!(State::from_stored(r#"{"format": 3}"#).unwrap_err().to_string().contains("format 3"));
}

#[test]
fn the_state_stays_small() {
    let mut rig = Rig { step_s: 30.0, ..Rig::plain() };
    for minute in 0..2880 {
        rig.live(60, if minute % 60 < 4 { 150.0 } else { 40.0 + f64::from(minute % 7) });
    }
    let stored = serde_json::to_string(&rig.state).unwrap();
    assert!(stored.len() < 3500 && stored.starts_with(r#"{"format":2,"#), "{stored}");
}
