//! States of the first format. Their pools, override and decision carry over, and their daily peaks
//! become history. Their load is of the last few seconds, and the next report replaces it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::fleet::Fleet;
use super::observe::Observed;
use super::{Decision, Override, Sample, State, removed};

const SLOT_S: i64 = 600;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Released {
    demand: Demand,
    daily: Daily,
    fleets: BTreeMap<String, Fleet>,
    targets: removed::Targets,
    stepped_at: f64,
    manual: Option<Override>,
    causes: Vec<IgnoredAny>,
    decision: Option<Decision>,
}

#[derive(Default, Deserialize)]
struct Demand {
    newest_at: Option<f64>,
    last_load_at: Option<f64>,
}

/// The peak of each slot, up to the slot `newest`, which is counted from 1970.
#[derive(Default, Deserialize)]
struct Daily {
    newest: i64,
    peaks: Vec<f32>,
}

pub fn migrate(json: &str) -> serde_json::Result<State> {
    let old: Released = serde_json::from_str(json)?;
    let slots = (0..).map(|age| old.daily.newest - age);
    // A 0 may be a gap.
    let peaks = slots.zip(old.daily.peaks.iter().rev()).filter(|(_, peak)| **peak > 0.0);
    let sample = |(slot, &peak): (i64, &f32)| Sample::of_rate(slot * SLOT_S, SLOT_S, peak);

    let mut state = State::default();
    state.migrated_samples = peaks.map(sample).collect();
    state.observed = Observed::last_seen(old.demand.newest_at, old.demand.last_load_at);
    (state.fleets, state.targets, state.manual) = (old.fleets, old.targets, old.manual);
    (state.stepped_at, state.causes) = (old.stepped_at, old.causes.len());
    state.decision = old.decision;
    Ok(state)
}
