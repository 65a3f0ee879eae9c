//! Six real loads in one budget: the fewest GPUs that keep every member at 1% missed and an accuracy of
//! 0.89, against a fixed split with one variant.

use std::iter::zip;
use std::path::Path;

use serde_json::json;
use trimtab::controller::Tuning;
use trimtab::pipeline::Allocation;
use trimtab::replay::{Experiment, MemberSummary, Rule, SharedReplay, Sharing, Trace};

use super::SetUp;
use super::loads::{self, DAY_S, Load, STEP_S};
use crate::with_progress;
use crate::world::budgets::budget;

const REAL: [&str; 6] =
    ["nasa", "worldcup-matches", "worldcup-quiet", "qwen-large", "qwen-mid", "qwen-small"];
const LEAST_ACCURACY: f64 = 0.89;

/// The first count from 1 on for which `holds`, if it does so for all above that too.
fn fewest(mut enough: u32, holds: impl Fn(u32) -> bool) -> u32 {
    let mut too_few = 0;
    while enough - too_few > 1 {
        let middle = enough.midpoint(too_few);
        *(if holds(middle) { &mut enough } else { &mut too_few }) = middle;
    }
    enough
}

/// Replicas of `full` that never change, at the batch size that needs fewest. No autoscaler in a fixed
/// part does better, as these never wait for a start.
fn fixed_part(trace: &Trace, seed: u64) -> u32 {
    let pipeline = SetUp::Prometheus.pipeline();
    let experiment =
        Experiment::new(&pipeline, trace, SetUp::Prometheus.settings(seed, Tuning::USUAL));
    let on = |config: &_| {
        fewest(128, |replicas| {
            let fixed = [Allocation::single(Clone::clone(config), replicas)];
            experiment.peer(Rule::Fixed, &fixed, 1.0).unwrap().missed_pct <= 1.0
        })
    };
    pipeline.stages[0].menu.iter().map(on).min().unwrap()
}

fn replay(set_up: SetUp, traces: &[Trace], gpus: u32, seed: u64, is_split: bool) -> SharedReplay {
    let (pipeline, settings) =
        (set_up.pipeline(), |index| set_up.settings(seed + index, Tuning::USUAL));
    let members =
        zip(0.., traces).map(|(index, trace)| Experiment::new(&pipeline, trace, settings(index)));
    let budget = budget(json!({"max_gpus": gpus}), vec![json!({}); traces.len()]);
    Sharing { budget: &budget, members: &Vec::from_iter(members) }.replay(is_split).unwrap()
}

/// Prints the members' figures.
fn meets_the_terms<'a>(
    title: &str,
    members: impl Iterator<Item = &'a MemberSummary> + Clone,
) -> bool {
    let figures = |it: &MemberSummary| {
        format!("{:5.2}% {:.4}", it.summary.missed_pct, it.summary.accuracy.unwrap_or(0.0))
    };
    let is_met = members.clone().all(|it| it.holds && it.summary.accuracy >= Some(LEAST_ACCURACY));
    let verdict = if is_met { "met" } else { "not met" };
    println!("  {title:16} {}  {verdict}", Vec::from_iter(members.map(figures)).join("  "));
    is_met
}

/// `SHARED_GPUS` lists the budgets to replay, from the smallest, and `SHARED_SPLIT` adds the best fixed split of each. With
/// `SHARED_EARLIER` the day before the last is scored, which is the one to try changes on.
pub fn run(folder: Option<&Path>, seed: u64) -> bool {
    let is_tuning = std::env::var("SHARED_EARLIER").is_ok();
    let mut loads = loads::all(folder);
    loads.retain(|load| folder.is_none() || REAL.contains(&load.name));
    let trace = |(index, load): (u64, &Load)| {
        let day = DAY_S / STEP_S as usize;
        let earlier = [&load.rates_rps[..day], &load.rates_rps[..7 * day]].concat();
        Trace::from_rates(if is_tuning { &earlier } else { &load.rates_rps }, STEP_S, seed + index)
            .unwrap()
    };
    let traces = Vec::from_iter(zip(0.., &loads).map(trace));
    let parts = with_progress(&traces, |trace| fixed_part(trace, seed));
    let fixed: u32 = parts.iter().sum();
    println!(
        "A fixed split with one variant needs {fixed} GPUs: {:?}",
        Vec::from_iter(zip(loads.iter().map(|it| it.name), parts))
    );
    let listed = std::env::var("SHARED_GPUS").ok();
    let listed =
        listed.map(|list| Vec::from_iter(list.split(',').map(|gpus| gpus.parse().unwrap())));
    let budgets =
        listed.unwrap_or_else(|| (10..=18).map(|twentieths| fixed * twentieths / 20).collect());
    let is_split = std::env::var("SHARED_SPLIT").is_ok();
    for set_up in SetUp::chosen().into_iter().filter(|set_up| set_up.has_variants()) {
        println!("{set_up:?}: each member's misses and accuracy");
        let replays =
            with_progress(&budgets, |&gpus| replay(set_up, &traces, gpus, seed, is_split));
        let mut enough = None;
        for (gpus, shared) in zip(&budgets, replays) {
            assert!(
                shared.most_used["gpus"] <= f64::from(*gpus),
                "{:?} of {gpus}",
                shared.most_used
            );
            let share = f64::from(*gpus) / f64::from(fixed);
            let is_met =
                meets_the_terms(&format!("{gpus} GPUs, {share:.2}"), shared.pipelines.iter());
            enough = is_met.then(|| enough.unwrap_or(*gpus));
            if let Some(split) = &shared.fixed_split {
                meets_the_terms(
                    "  its best split",
                    split.pipelines.iter().map(|part| &part.member),
                );
            }
        }
        match enough {
            Some(gpus) => println!("Enough from {gpus} GPUs on, where the aim is {}\n", fixed / 2),
            None => println!("None of these is enough\n"),
        }
    }
    true
}
