//! Why no plan fits, and the smallest change to one field that would make one fit.

use crate::base::bounds::MAX_REPLICAS;
use crate::base::limits::Limit;
use crate::base::numbers::{bisect, brief, brief_above, tidy};
use crate::base::reason::Reason;
use crate::pipeline::{Metric, Pipeline};
use crate::planner::attributes::{Attribute, Attributes};
use crate::planner::budget::SearchBudget;
use crate::planner::cap::Cap;
use crate::planner::effort::least_latency;
use crate::planner::problem::{NO_LIMIT_MS, Problem, StageTerms};
use crate::planner::report::Plan;
use crate::planner::search::Search;
use crate::planner::stage_report::StagePlan;

pub fn causes(problem: &Problem, budget: &mut SearchBudget) -> Vec<Reason> {
    let caps = Cap::all_of(problem);
    let mut sensitivity = Sensitivity { search: Search { problem, caps: &caps }, budget };
    let mut reasons = Vec::new();
    reasons.extend((0..caps.len()).filter_map(|index| sensitivity.cap(index)));
    reasons.extend(sensitivity.max_replicas());
    reasons.extend((0..problem.stages().len()).filter_map(|index| sensitivity.stage_slo(index)));
    let (routes, floors) = (&problem.pipeline().routes, problem.least_latencies());
    for (metric, slo_ms) in problem.slo().limits() {
        reasons.extend(sensitivity.slo(metric, slo_ms));
        let fastest_ms = metric.compose(routes, &floors);
        if fastest_ms > slo_ms {
            reasons.insert(
                0,
                Reason::SloBelowFastestPath { limit: metric.limit(), fastest_ms, slo_ms },
            );
        }
    }
    if reasons.is_empty() {
        reasons.push(Reason::NoSingleCause);
    }
    reasons
}

/// Stages on which no variant reaches `min_replica_rps`.
pub fn short_replicas(pipeline: &Pipeline) -> impl Iterator<Item = Reason> {
    pipeline.stages.iter().filter_map(|stage| {
        let (wanted_rps, best_rps) = stage.spec.min_replica_rps.zip(stage.replica_rps_short)?;
        Some(binds(Limit::ReplicaRate, Some(stage.name()), wanted_rps, best_rps.floor()))
    })
}

fn binds(limit: Limit, stage: Option<&str>, value: f64, fits_at: f64) -> Reason {
    Reason::LimitBinds { limit, key: None, stage: stage.map(str::to_owned), value, fits_at }
}

struct Sensitivity<'a> {
    search: Search<'a>,
    budget: &'a mut SearchBudget,
}

impl Sensitivity<'_> {
    fn fits(&mut self, problem: &Problem) -> Option<Plan> {
        let search = Search { problem, ..self.search };
        let solution = search.minimize(Attributes::only(Attribute::Cost), None, self.budget)?;
        Some(Plan::of(problem, &solution.allocations))
    }

    fn cap(&mut self, index: usize) -> Option<Reason> {
        let mut caps = self.search.caps.to_vec();
        let cap = caps.remove(index);
        let solution = Search { caps: &caps, ..self.search }.minimize(
            Attributes::only(cap.attribute),
            None,
            self.budget,
        )?;
        let mut least = solution.totals[cap.attribute];
        if cap.attribute == Attribute::AccuracyLoss {
            let accuracy = |accuracy_loss: f64| {
                self.search.problem.pipeline().accuracy_method.accuracy(-accuracy_loss)
            };
            return Some(binds(
                cap.limit,
                None,
                accuracy(cap.most),
                (accuracy(least) * 1e6 + 1e-4).floor() / 1e6,
            ));
        }
        if cap.hardware.is_some() {
            // The fewest GPUs in all is only an upper bound on the fewest of one kind.
            caps.push(cap.clone());
            least = brief(bisect(least, cap.most, 1e-5, |most| {
                caps[self.search.caps.len() - 1].most = most;
                Search { caps: &caps, ..self.search }
                    .minimize(Attributes::only(Attribute::Cost), None, self.budget)
                    .is_some()
            }));
        }
        let fits_at = if cap.limit == Limit::Power { least.ceil() } else { tidy(least) };
        Some(Reason::LimitBinds {
            limit: cap.limit,
            key: cap.hardware,
            stage: None,
            value: cap.most,
            fits_at,
        })
    }

    /// The smallest `max_replicas` that fits when every stage may have that many.
    fn max_replicas(&mut self) -> Vec<Reason> {
        let problem = self.search.problem;
        let mut with_at_least = |most: u32| {
            let mut trial = problem.clone();
            (0..problem.stages().len()).for_each(|index| trial.raise_max_replicas(index, most));
            self.fits(&trial)
        };
        let Some(mut plan) = with_at_least(MAX_REPLICAS) else { return Vec::new() };
        let mut too_few = 0;
        let largest = |plan: &Plan| plan.pools().map(|stage| stage.replicas).max().unwrap_or(0);
        let mut enough = largest(&plan);
        while enough > too_few + 1 {
            let middle = u32::midpoint(too_few, enough);
            match with_at_least(middle) {
                Some(smaller) => (plan, enough) = (smaller, middle),
                None => too_few = middle,
            }
        }
        let stages = problem.stages().iter().zip(plan.pools());
        let over = stages.filter(|(terms, stage)| stage.replicas > terms.max_replicas);
        let reason = |(terms, stage): (&StageTerms, &StagePlan)| {
            let (allowed, needed) = (terms.max_replicas.into(), stage.replicas.into());
            binds(Limit::MaxReplicas, Some(&stage.name), allowed, needed)
        };
        over.map(reason).collect()
    }

    fn stage_slo(&mut self, index: usize) -> Option<Reason> {
        let stage = &self.search.problem.pipeline().stages[index];
        let limit = stage.spec.max_latency_ms?;
        let mut trial = self.search.problem.clone();
        let mut fits = |latency_ms: f64| {
            trial.set_stage_slo_ms(index, latency_ms);
            self.fits(&trial)
        };
        let enough = fits(f64::INFINITY)?.pools().nth(index)?.latency_ms?;
        let least = bisect(enough, limit, 1e-3, |latency_ms| fits(latency_ms).is_some());
        Some(binds(Limit::StageLatency, Some(stage.name()), limit, brief_above(least)))
    }

    /// One limit of the SLO, with the others as they are.
    fn slo(&mut self, metric: Metric, limit_ms: f64) -> Option<Reason> {
        let problem = self.search.problem;
        let least_ms = if problem.slo().limits().count() == 1 {
            least_latency(&problem.without_slo(), self.budget)?.latency_ms
        } else {
            let mut fits =
                |limit_ms| self.fits(&problem.with_slo(problem.slo().with(metric, limit_ms)));
            let enough_ms = fits(NO_LIMIT_MS)?.time_ms(metric)?;
            bisect(enough_ms, limit_ms, 1e-3, |limit_ms| fits(limit_ms).is_some())
        };
        Some(binds(metric.limit(), None, limit_ms, brief_above(least_ms)))
    }
}
