//! A joint plan for the hardest minute of the members' history. Peaks that did not coincide are not
//! added up.

use std::collections::{BTreeMap, HashMap};
use std::iter::zip;
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;
use utoipa::ToSchema;

use super::alternatives::{Alternative, Alternatives};
use super::budget::Budget;
use super::plan::{JointPlan, by_type, hardship, joint_plan};
use crate::base::cores::on_all_cores;
use crate::base::limits::{Limits, Resource};
use crate::base::numbers::brief_above;
use crate::base::reason::BudgetReason;
use crate::base::resources::Resources;
use crate::pipeline::{Allocation, Config};
use crate::planner::Problem;

/// Rates within this factor share one solve, at the higher end.
const RATE_STEP: f64 = 1.01;
/// Each takes a pass over the history and two joint plans.
const MOST_LIMITS_TRIED: usize = 8;
/// Rates below this share of a member's peak are taken as that.
const LEAST_SHARE: f64 = 0.02;

/// One member's load.
pub struct Load {
    /// At any rate.
    pub problem: Problem,
    /// The peak of each minute. All members have the same minutes, and at least one rate.
    pub rates_rps: Vec<Option<f32>>,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Peaks {
    /// The minute whose rates the members are planned for.
    pub at: DateTime<Utc>,
    /// What `wanted_gpus` would be if every member peaked at once.
    pub summed_gpus: BTreeMap<String, f64>,
}

/// What a member would use over time, on the variants and hardware of one plan for its peak. Nobody would
/// buy other GPUs for each lull.
struct Usage {
    problem: Problem,
    /// At each step below the peak that occurs, the peak itself first.
    sizes: Vec<Resources>,
    /// For each minute, its place in `sizes`.
    minutes: Vec<u16>,
}

impl Load {
    fn peak_rps(&self) -> f64 {
        self.rates_rps.iter().flatten().fold(0.0, |a, &b| f64::max(a, b.into()))
    }
}

impl Usage {
    fn of(load: &Load, at_the_peak: &Alternative, limits: &Limits) -> Self {
        let (mut problem, peak_rps) = (load.problem.clone(), load.peak_rps());
        for (index, own) in at_the_peak.allocations.iter().enumerate() {
            let is_used =
                |it: &Config| own.pools().any(|pool| Arc::ptr_eq(&pool.config.offer, &it.offer));
            let menu = &load.problem.stages()[index].menu;
            problem.set_menu(index, menu.filtered(is_used).unwrap_or_else(|| menu.clone()));
        }
        let size = |step: i32| {
            let lower = problem.at_rate(peak_rps / RATE_STEP.powi(step));
            let best = Alternatives::new(&lower, limits, 1).best;
            let idle: Resources = best.allocations.iter().map(Allocation::resources).sum();
            Resources { watts: best.totals.power_w.unwrap_or(0.0), ..idle }
        };
        let (mut sizes, mut places) = (vec![size(0)], HashMap::from([(0, 0)]));
        let place = |rate_rps: &Option<f32>| {
            // A gap may hide any load, so it counts as the peak.
            let share = rate_rps.map_or(1.0, |rate_rps| f64::from(rate_rps) / peak_rps);
            let step = -share.max(LEAST_SHARE).log(RATE_STEP) as i32;
            *places.entry(step).or_insert_with(|| {
                sizes.push(size(step));
                sizes.len() as u16 - 1
            })
        };
        let minutes = load.rates_rps.iter().map(place).collect();
        Self { problem, sizes, minutes }
    }
}

/// The minute in which all members use most of the resource, and how much. Of equals, the busiest.
/// A negative `busyness` is a minute that nobody recorded.
fn busiest(usages: &[Usage], busyness: &[f64], resource: Resource) -> (usize, f64) {
    let mut totals = vec![0.0; busyness.len()];
    for usage in usages {
        let amounts = Vec::from_iter(usage.sizes.iter().map(|size| size.amount(resource)));
        zip(&mut totals, &usage.minutes)
            .for_each(|(total, &place)| *total += amounts[usize::from(place)]);
    }
    let order = |&a: &usize, &b: &usize| {
        totals[a].total_cmp(&totals[b]).then(busyness[a].total_cmp(&busyness[b]))
    };
    (0..totals.len())
        .filter(|&minute| busyness[minute] >= 0.0)
        .max_by(order)
        .map_or((0, 0.0), |minute| (minute, totals[minute]))
}

/// The minutes in which the members could least do without each limited thing.
fn most_needed(budget: &Budget, loads: &[(&Load, Alternatives)], busyness: &[f64]) -> Vec<usize> {
    let leanest = on_all_cores(loads, |(_, at_the_peak)| at_the_peak.leanest());
    let members = Vec::from_iter(zip(loads, &leanest));
    let minute = |cost: &(dyn Fn(&Alternative) -> f64 + Sync), resource: Resource| {
        let usages = on_all_cores(&members, |((load, at_the_peak), leanest)| {
            let least = leanest.iter().min_by(|a, b| cost(a).total_cmp(&cost(b)));
            Usage::of(load, least.unwrap_or(&at_the_peak.best), &budget.limits)
        });
        busiest(&usages, busyness, resource).0
    };
    let limited = budget.limits.on_resources().enumerate().take(MOST_LIMITS_TRIED);
    let mut minutes =
        Vec::from_iter(limited.map(|(at, (resource, _))| minute(&|own| own.amounts[at], resource)));
    if budget.limits.gpu_keys().count() > 1 {
        minutes.push(minute(&|own| own.amounts.iter().sum(), Resource::Gpus(None)));
    }
    minutes
}

/// `start` is the time of the first minute.
pub fn plan_for_peaks(budget: &Budget, loads: &[Load], start: DateTime<Utc>) -> JointPlan {
    let peaks_rps = Vec::from_iter(loads.iter().map(Load::peak_rps));
    let at_the_peak =
        |load: &Load| Alternatives::new(&load.problem.at_rate(load.peak_rps()), &budget.limits, 1);
    let members = Vec::from_iter(zip(loads, on_all_cores(loads, at_the_peak)));
    let usages = on_all_cores(&members, |(load, all)| Usage::of(load, &all.best, &budget.limits));
    let rate_rps =
        |at: usize, minute: usize| loads[at].rates_rps[minute].map_or(peaks_rps[at], f64::from);
    let share_of_peaks = |minute: usize| -> f64 {
        if loads.iter().all(|load| load.rates_rps[minute].is_none()) {
            return -1.0;
        }
        (0..loads.len()).map(|at| rate_rps(at, minute) / peaks_rps[at].max(1e-9)).sum()
    };
    let minutes = loads.first().map_or(1, |load| load.rates_rps.len());
    let busyness = Vec::from_iter((0..minutes).map(share_of_peaks));

    let limited =
        budget.limits.on_resources().map(|(resource, _)| resource).take(MOST_LIMITS_TRIED);
    let resources = limited.chain([Resource::Cost, Resource::Gpus(None)]);
    let mut hardest = Vec::from_iter(resources.map(|it| busiest(&usages, &busyness, it).0));
    hardest.extend(most_needed(budget, &members, &busyness));
    hardest.sort_unstable();
    hardest.dedup();
    let problems_at = |minute: usize| {
        let problem = |at: usize| {
            let open = if budget.has_limits() { &loads[at].problem } else { &usages[at].problem };
            // As an `f32`, 0.1 is a little more than that.
            open.at_rate(brief_above(rate_rps(at, minute) * (1.0 - 1e-6)))
        };
        Vec::from_iter((0..loads.len()).map(problem))
    };
    let judged = hardest.into_iter().map(|minute| (hardship(budget, &problems_at(minute)), minute));
    let minute = judged.reduce(|a, b| if b.0 > a.0 { b } else { a }).map_or(0, |hardest| hardest.1);
    let mut plan = joint_plan(budget, &problems_at(minute));

    let problems = Vec::from_iter(loads.iter().map(|load| load.problem.clone()));
    let summed: Resources = usages.iter().map(|usage| usage.sizes[0].clone()).sum();
    let summed_gpus = by_type(&summed, &problems);
    for (gpu_type, wanted) in &mut plan.wanted_gpus {
        *wanted = busiest(&usages, &busyness, Resource::Gpus(Some(gpu_type))).1;
    }
    if !budget.has_limits() {
        plan.gpus = plan.wanted_gpus.clone();
    }
    plan.peaks = Some(Peaks { at: start + TimeDelta::minutes(minute as i64), summed_gpus });
    for (name, load) in zip(budget.names(), loads).filter(|(_, it)| it.rates_rps[minute].is_none())
    {
        let minutes = zip(&load.rates_rps, &busyness)
            .filter(|(own, all)| own.is_none() && **all >= 0.0)
            .count();
        plan.reasons.push(BudgetReason::Gaps { pipeline: name.to_owned(), minutes }.into());
    }
    plan
}
