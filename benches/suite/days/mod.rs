//! Decisions over a day, after a week of history, against peers that are tuned in hindsight.

pub mod language_models;
mod loads;
pub mod shared;
pub mod standby_models;
pub mod tuning;

use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use trimtab::base::numbers::{bisect, mean};
use trimtab::controller::Tuning;
use trimtab::pipeline::Pipeline;
use trimtab::replay::{Experiment, Rule, Settings, Summary, Trace};

use crate::world::{catalog, gpu, model, resolve, run as measured};
use crate::{cost_verdict, verdict, verdict_or_near, with_progress};
use loads::{DAY_S, Load, STEP_S};

#[derive(Debug, Clone, Copy, PartialEq)]
enum SetUp {
    /// One variant, and a one-minute mean every 15 s.
    Prometheus,
    /// The same, on the last day alone.
    NoHistory,
    /// Three variants, and a report every 2 s.
    InPlace,
    /// The same, with a pool for each variant.
    Standby,
}

impl SetUp {
    const ALL: [Self; 4] = [Self::Prometheus, Self::NoHistory, Self::InPlace, Self::Standby];

    fn has_variants(self) -> bool {
        matches!(self, Self::InPlace | Self::Standby)
    }

    /// All, or those that `DAYS_SET_UPS` names.
    fn chosen() -> Vec<Self> {
        let names = std::env::var("DAYS_SET_UPS").ok();
        let is_named =
            |it: &Self| names.as_ref().is_none_or(|names| names.contains(&format!("{it:?}")));
        Self::ALL.into_iter().filter(is_named).collect()
    }

    fn pipeline(self) -> Arc<Pipeline> {
        let variants = [
            ("light", 0.85, 60.0, 400.0),
            ("medium", 0.88, 110.0, 760.0),
            ("full", 0.9, 200.0, 1480.0),
        ];
        let runs = variants.map(|(name, _, one_ms, eight_ms)| {
            [measured(name, "gpu", 1, one_ms), measured(name, "gpu", 8, eight_ms)]
        });
        let models = variants.map(|(name, accuracy, ..)| model(name, accuracy));
        let mut stage =
            json!({"name": "run", "variants": ["full"], "startup_s": 180, "max_replicas": 1000});
        if self.has_variants() {
            stage["variants"] = json!(variants.map(|variant| variant.0));
            stage["switching"] = json!(if self == Self::InPlace { "in_place" } else { "restart" });
            stage["mix"] = json!(self == Self::Standby);
        }
        let delay_s = if self == Self::InPlace { 0 } else { 15 };
        let spec =
            json!({"slo": {"latency_ms": 4000}, "actuation_delay_s": delay_s, "stages": [stage]});
        resolve(spec, &catalog(vec![gpu("gpu", 1.0)], models.into(), runs.concat()))
    }

    fn settings(self, seed: u64, tuning: Tuning) -> Settings {
        let (interval_s, window_s) = if self.has_variants() { (2, 2) } else { (15, 60) };
        let warmup_s = if self == Self::NoHistory { 0 } else { 7 * DAY_S };
        Settings { interval_s, window_s, warmup_s, seed, tuning, ..Settings::default() }
    }

    fn trace(self, load: &Load, seed: u64) -> Trace {
        let skipped = if self == Self::NoHistory { 7 * DAY_S / STEP_S as usize } else { 0 };
        Trace::from_rates(&load.rates_rps[skipped..], STEP_S, seed).unwrap()
    }
}

struct Day {
    name: &'static str,
    summary: Summary,
    /// Against the tuned peer.
    cost: f64,
    hpa_missed_pct: Option<f64>,
}

/// The HPA's rule at the highest target that misses at most 1%.
fn tuned_hpa_cost(load: &Load) -> f64 {
    let set_up = SetUp::Prometheus;
    let (pipeline, trace) = (set_up.pipeline(), set_up.trace(load, 0));
    let experiment = Experiment::new(&pipeline, &trace, set_up.settings(0, Tuning::USUAL));
    let allocations = experiment.peer_allocations();
    let at = |target| experiment.peer(Rule::Hpa, &allocations, target).unwrap();
    at(bisect(0.05, 1.0, 0.03, |target| at(target).missed_pct <= 1.0)).cost_per_hour
}

fn peer_costs(loads: &[Load]) -> Vec<f64> {
    with_progress(loads, |load| {
        load.peers.map_or_else(|| tuned_hpa_cost(load), |peers| peers.tuned_cost())
    })
}

fn replay(
    set_up: SetUp,
    loads: &[Load],
    peer_costs: &[f64],
    seed: u64,
    tuning: Tuning,
) -> Vec<Day> {
    let pipeline = set_up.pipeline();
    with_progress(&Vec::from_iter(loads.iter().zip(peer_costs)), |&(load, peer_cost)| {
        let trace = set_up.trace(load, seed);
        let replay =
            Experiment::new(&pipeline, &trace, set_up.settings(seed, tuning)).replay(None).unwrap();
        let summary = replay.summary;
        let hpa_missed_pct = load.peers.map(|peers| peers.hpa_70.missed_pct);
        Day { name: load.name, cost: summary.cost_per_hour / peer_cost, summary, hpa_missed_pct }
    })
}

fn mean_cost<'a>(days: impl IntoIterator<Item = &'a Day>) -> f64 {
    mean(days.into_iter().map(|day| day.cost.ln())).unwrap_or(0.0).exp()
}

/// Prints each target. Returns whether all are met.
fn judge(set_up: SetUp, days: &[Day]) -> bool {
    let is_a_job = |day: &&Day| day.name.ends_with("-job");
    let named = |name| days.iter().filter(move |day| day.name == name);
    let holds = days.iter().all(|day| day.summary.missed_pct <= 1.0);
    let (all, others) = (mean_cost(days), mean_cost(days.iter().filter(|day| !is_a_job(day))));
    let is_half_the_hpas = |day: &Day| {
        day.summary.missed_pct <= day.hpa_missed_pct.map_or(1.0, |hpa| (hpa / 2.0).max(1.0))
    };
    let mut verdicts = Vec::new();
    match set_up {
        SetUp::Prometheus => {
            verdicts.push(verdict("at most 1% missed on each", holds));
            verdicts.extend(
                days.iter()
                    .filter(is_a_job)
                    .map(|day| cost_verdict(&format!("on {}", day.name), day.cost, 0.5)),
            );
            verdicts.push(cost_verdict("on the others", others, 1.05));
            verdicts.extend(
                named("flat").map(|day| verdict("2 starts on flat load", day.summary.starts <= 2)),
            );
        }
        SetUp::NoHistory => {
            verdicts
                .push(verdict("1% missed, or half the HPA's", days.iter().all(is_half_the_hpas)));
            verdicts.push(cost_verdict("on all", all, 1.0));
        }
        SetUp::InPlace | SetUp::Standby => {
            let [on_twitter, on_all] =
                if set_up == SetUp::InPlace { [0.4, 0.78] } else { [0.55, 0.85] };
            let reaches = |least| days.iter().all(|day| day.summary.accuracy >= Some(least));
            verdicts.push(verdict("at most 1% missed on each", holds));
            verdicts.push(verdict_or_near(
                "an accuracy of 0.895 on each",
                reaches(0.895),
                reaches(0.894),
            ));
            verdicts.extend(
                named("twitter").map(|day| cost_verdict("on twitter", day.cost, on_twitter)),
            );
            verdicts.push(cost_verdict("on all", all, on_all));
        }
    }
    !verdicts.contains(&false)
}

/// With `changes` to the tuning, only the loads that may be tuned on are run.
pub fn run(folder: Option<&Path>, seed: u64, changes: &[String]) -> bool {
    let mut loads = loads::all(folder);
    loads.retain(|load| load.is_for_tuning || changes.is_empty());
    let (peer_costs, mut met) = (peer_costs(&loads), true);
    for set_up in SetUp::chosen() {
        println!("{set_up:?}: missed, cost against the tuned peer, accuracy, starts");
        let days = replay(set_up, &loads, &peer_costs, seed, tuning::changed(changes));
        for Day { name, summary, cost, .. } in &days {
            let (missed_pct, accuracy) = (summary.missed_pct, summary.accuracy.unwrap_or(0.0));
            println!("  {name:17} {missed_pct:5.2}%  {cost:.3}  {accuracy:.4}  {}", summary.starts);
        }
        met &= folder.is_none() || judge(set_up, &days);
    }
    met
}
