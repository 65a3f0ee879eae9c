//! A joint plan for the hardest minute of the members' history. Peaks that did not coincide are not
//! added up.

use std::collections::{BTreeMap, HashMap};
use std::iter::zip;

use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;
use utoipa::ToSchema;

use super::alternatives::Alternatives;
use super::budget::Budget;
use super::plan::{JointPlan, by_type, joint_plan};
use crate::base::cores::on_all_cores;
use crate::base::limits::{Limits, Resource};
use crate::base::numbers::brief_above;
use crate::base::reason::BudgetReason;
use crate::base::resources::Resources;
use crate::pipeline::{AllocatedPool, Allocation};
use crate::planner::Problem;

/// Rates within this factor share one solve, at the higher end.
const RATE_STEP: f64 = 1.01;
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

/// What a member would use on its own over time.
struct Usage {
    /// Held to the variants and hardware that suit its peak, as nobody would buy GPUs for each lull.
    problem: Problem,
    peak_rps: f64,
    /// At each step below the peak that occurs, the peak itself first.
    sizes: Vec<Resources>,
    /// For each minute, its place in `sizes`.
    minutes: Vec<usize>,
}

impl Usage {
    fn of(load: &Load, limits: &Limits) -> Self {
        let peak_rps = load.rates_rps.iter().flatten().fold(0.0, |a, &b| f64::max(a, b.into()));
        let at_the_peak = Alternatives::new(&load.problem.at_rate(peak_rps), limits, 1).best;
        let mut problem = load.problem.clone();
        for (index, own) in at_the_peak.allocations.iter().enumerate() {
            let runs = |pool: &AllocatedPool, model: &str, hardware: &str| {
                (pool.config.model(), pool.config.hardware()) == (model, hardware)
            };
            let menu = &load.problem.stages()[index].menu;
            let kept =
                menu.filtered(|it| own.pools().any(|pool| runs(pool, it.model(), it.hardware())));
            problem.set_menu(index, kept.unwrap_or_else(|| menu.clone()));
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
                sizes.len() - 1
            })
        };
        let minutes = load.rates_rps.iter().map(place).collect();
        Self { problem, peak_rps, sizes, minutes }
    }
}

/// The minute in which all members use most of the resource, and how much. Of equals, the busiest.
/// A negative `busyness` is a minute that nobody recorded.
fn busiest(usages: &[Usage], busyness: &[f64], resource: Resource) -> (usize, f64) {
    let mut totals = vec![0.0; busyness.len()];
    for usage in usages {
        let amounts = Vec::from_iter(usage.sizes.iter().map(|size| size.amount(resource)));
        zip(&mut totals, &usage.minutes).for_each(|(total, &place)| *total += amounts[place]);
    }
    let order = |&a: &usize, &b: &usize| {
        totals[a].total_cmp(&totals[b]).then(busyness[a].total_cmp(&busyness[b]))
    };
    (0..totals.len())
        .filter(|&minute| busyness[minute] >= 0.0)
        .max_by(order)
        .map_or((0, 0.0), |minute| (minute, totals[minute]))
}

/// `start` is the time of the first minute.
pub fn plan_for_peaks(budget: &Budget, loads: &[Load], start: DateTime<Utc>) -> JointPlan {
    let usages = on_all_cores(loads, |load| Usage::of(load, &budget.limits));
    let rate_rps = |index: usize, minute: usize| {
        loads[index].rates_rps[minute].map_or(usages[index].peak_rps, f64::from)
    };
    let share_of_peaks = |minute: usize| -> f64 {
        if loads.iter().all(|load| load.rates_rps[minute].is_none()) {
            return -1.0;
        }
        (0..loads.len()).map(|at| rate_rps(at, minute) / usages[at].peak_rps.max(1e-9)).sum()
    };
    let minutes = loads.first().map_or(1, |load| load.rates_rps.len());
    let busyness = Vec::from_iter((0..minutes).map(share_of_peaks));

    let limited = budget.limits.on_resources().map(|(resource, _)| resource);
    let resources = limited.chain([Resource::Cost, Resource::Gpus(None)]);
    let mut hardest = Vec::from_iter(resources.map(|it| busiest(&usages, &busyness, it).0));
    hardest.sort_unstable();
    hardest.dedup();
    let plan_at = |minute: usize| {
        let problem = |index: usize| {
            let open =
                if budget.has_limits() { &loads[index].problem } else { &usages[index].problem };
            // As an `f32`, 0.1 is a little more than that.
            open.at_rate(brief_above(rate_rps(index, minute) * (1.0 - 1e-6)))
        };
        (minute, joint_plan(budget, &Vec::from_iter((0..loads.len()).map(problem))))
    };
    let hardship = |(_, plan): &(usize, JointPlan)| {
        let standings = || plan.pipelines.iter().map(|member| member.standing);
        let unserved: f64 = standings().map(|standing| 1.0 - standing.served).sum();
        (unserved, standings().map(|standing| standing.loss).sum::<f64>(), plan.cost_per_hour)
    };
    let harder = |a, b| if hardship(&b) > hardship(&a) { b } else { a };
    let first = plan_at(hardest[0]);
    let (minute, mut plan) = hardest[1..].iter().map(|&it| plan_at(it)).fold(first, harder);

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
