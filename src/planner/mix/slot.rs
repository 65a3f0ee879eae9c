//! One stage's place in a pipeline: the time, resources and accuracy that the others leave it.

use crate::base::numbers::bisect;
use crate::base::resources::Resources;
use crate::pipeline::{Allocation, Config};
use crate::planner::problem::Problem;
use crate::serving::Latency;

#[derive(Debug, Clone)]
pub struct Slot {
    pub problem: Problem,
    pub index: usize,
    /// One for each stage. Its own is not read.
    pub latencies: Vec<Latency>,
    /// What the other stages use, and the sum of their scores.
    pub used: Resources,
    pub score: f64,
}

impl Slot {
    /// As if the other stages were idle, free and at their most accurate. No plan leaves it more.
    pub fn widest(problem: &Problem, index: usize) -> Self {
        let others = problem.stages().iter().enumerate().filter(|(at, _)| *at != index);
        Self {
            problem: problem.clone(),
            index,
            latencies: problem.least_latencies(),
            used: Resources::default(),
            score: others.map(|(_, terms)| terms.menu.top_score()).sum(),
        }
    }

    pub fn among(problem: &Problem, index: usize, allocations: &[Allocation]) -> Self {
        let others = || allocations.iter().enumerate().filter(|(at, _)| *at != index);
        let method = problem.pipeline().accuracy_method;
        Self {
            problem: problem.clone(),
            index,
            latencies: problem.latencies(allocations),
            used: others().map(|(at, other)| problem.resources(at, other)).sum(),
            score: others().map(|(_, other)| other.score(method)).sum(),
        }
    }

    /// The share of the stage's load that these replicas carry within the SLOs. It may be above 1.
    pub fn carried(&self, config: &Config, replicas: u32) -> f64 {
        let mut latencies = self.latencies.clone();
        let mut holds = |share: f64| {
            let workload = self.problem.workload(self.index).share(share);
            if replicas < config.server.fewest_replicas(&workload) {
                return false;
            }
            latencies[self.index] = config.server.predict(replicas, &workload).latency();
            self.problem.is_met_by(&latencies)
        };
        let capacity_rps = f64::from(replicas) * config.server.capacity_rps();
        let saturating = capacity_rps / self.problem.workload(self.index).items_rps;
        // A batch wait may be too long at a low rate, and short enough at a higher one.
        let holding = [1.0, 0.5, 0.75, 0.25, 0.9, 1e-4].map(|part| part * saturating);
        match holding.into_iter().find(|&share| replicas > 0 && holds(share)) {
            Some(share) => bisect(share, saturating, 1e-3, holds),
            None => 0.0,
        }
    }

    /// A variant's accuracy, on the scale where a mix's is the mean by weight.
    pub fn value(&self, config: &Config) -> f64 {
        self.problem.pipeline().accuracy_method.linear(config.offer.score)
    }

    /// What the `weighted` goal gives for a unit of value, and for one of cost.
    pub fn weighted_prices(&self) -> (f64, f64) {
        let (objective, method) =
            (self.problem.objective(), self.problem.pipeline().accuracy_method);
        // The pipeline's accuracy is linear in this stage's mean value.
        let accuracy_at = |value| method.accuracy(self.score + method.score_of_linear(value));
        let reward = objective.accuracy.unwrap_or(0.0) * (accuracy_at(1.0) - accuracy_at(0.0));
        (reward, objective.cost.unwrap_or(0.0))
    }

    /// The least mean value that keeps the pipeline's floor.
    pub fn least_value(&self) -> f64 {
        let method = self.problem.pipeline().accuracy_method;
        let floor = self.problem.limits().min_accuracy.filter(|&floor| floor > 0.0);
        floor.map_or(f64::MIN, |floor| method.linear(method.total_score(floor) - self.score))
    }
}

/// Shares that fill the most accurate pools first. Each pool is its value, and the share that it
/// carries. Pools that are as accurate are equally busy, and so are all if they cannot carry the load.
pub fn fill(pools: &[(f64, f64)]) -> Vec<f64> {
    let carried_by = |wanted: &dyn Fn(f64) -> bool| -> f64 {
        pools.iter().filter(|pool| wanted(pool.0)).map(|pool| pool.1).sum()
    };
    let overload = carried_by(&|_| true).recip().max(1.0);
    let share = |&(value, carried): &(f64, f64)| {
        let left = 1.0 - overload * carried_by(&|other| other > value);
        let busy = (left / carried_by(&|other| other == value)).min(overload);
        if carried > 0.0 && left > 1e-9 { busy * carried } else { 0.0 }
    };
    pools.iter().map(share).collect()
}
