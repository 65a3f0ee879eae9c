//! Each goal as one or more runs of the search.

use std::sync::Arc;

use super::attributes::{Attribute, Attributes};
use super::budget::SearchBudget;
use super::cap::Cap;
use super::problem::Problem;
use super::report::holds;
use super::search::{Search, Solution};
use crate::base::numbers::tolerance;
use crate::pipeline::{AccuracyMethod, AllocatedPool, Allocation, Config, Goal};

/// Latencies within this ratio are equal, as far as the model can tell.
const AS_FAST: f64 = 1.02;

/// The best plan for the pipeline's goal, or None if none was found that fits.
pub fn optimize(problem: &Problem, budget: &mut SearchBudget) -> Option<Solution> {
    let search = Search { problem, caps: &Cap::all_of(problem) };
    let most_accurate_next = Some(Attributes::only(Attribute::AccuracyLoss));
    let mut solution = match problem.objective().goal {
        Goal::Cost => {
            search.minimize(Attributes::only(Attribute::Cost), most_accurate_next, budget)
        }
        Goal::Energy => {
            search.minimize(Attributes::only(Attribute::Power), most_accurate_next, budget)
        }
        Goal::Accuracy => most_accurate(search, budget),
        Goal::Weighted => weighted(search, budget),
    }?;
    shed_free_replicas(problem, &mut solution.allocations);
    if !problem.needs_power() && problem.objective().batch.is_none_or(|weight| weight == 0.0) {
        choose_fastest_batches(problem, &mut solution.allocations);
    }
    Some(solution)
}

/// The goal is indifferent to replicas that cost nothing, but whoever else could use them is not.
fn shed_free_replicas(problem: &Problem, allocations: &mut [Allocation]) {
    let may_change_batch = problem.objective().batch.is_none_or(|weight| weight == 0.0);
    for (index, terms) in problem.stages().iter().enumerate() {
        let mut fewest = allocations[index].main.clone();
        if fewest.config.offer.cost_per_hour() > 0.0 || problem.needs_power() {
            continue;
        }
        let (offer, batch) = (Arc::clone(&fewest.config.offer), fewest.config.batch);
        let sizes = terms.menu.iter().filter(|config| Arc::ptr_eq(&config.offer, &offer));
        for config in sizes.filter(|config| may_change_batch || config.batch == batch) {
            let least = config.server.fewest_replicas(&problem.workload(index));
            let holds_with = |replicas: u32| {
                allocations[index] = Allocation::single(config.clone(), replicas);
                holds(problem, allocations)
            };
            if (least.max(terms.min_replicas)..fewest.replicas).any(holds_with) {
                fewest = allocations[index].main.clone();
            }
        }
        allocations[index].main = fewest;
    }
}

/// The goal is indifferent between batch sizes on the same replicas, but latency is not. Of those
/// that are about as fast as any, the smallest is taken, so that rounding does not decide.
fn choose_fastest_batches(problem: &Problem, allocations: &mut [Allocation]) {
    for index in 0..allocations.len() {
        let AllocatedPool { config: found, replicas, .. } = allocations[index].main.clone();
        let menu = problem.stages()[index].menu.iter();
        let sizes = menu.filter(|config| Arc::ptr_eq(&config.offer, &found.offer));
        if found.server.continuous().is_some() {
            prefer_a_measured_limit(problem, allocations, index, sizes);
            continue;
        }
        let timed = Vec::from_iter(
            sizes.map(|config| (config, problem.predict(index, config, replicas).tail_ms)),
        );
        let least_ms = timed.iter().map(|size| size.1).fold(f64::MAX, f64::min);
        let fits = |config: &&Config| {
            allocations[index].main.config = Config::clone(config);
            holds(problem, allocations)
        };
        let mut fast = timed.iter().filter(|size| size.1 <= AS_FAST * least_ms).map(|size| size.0);
        let chosen = fast.find(fits).unwrap_or(&found);
        allocations[index].main.config = chosen.clone();
    }
}

/// A limit on sequences that benchmarks ran with is surer than one that is only simulated.
fn prefer_a_measured_limit<'a>(
    problem: &Problem,
    allocations: &mut [Allocation],
    index: usize,
    limits: impl DoubleEndedIterator<Item = &'a Config>,
) {
    let found = allocations[index].main.config.clone();
    let mut measured = limits.filter(|config| config.offer.profile.is_measured(config.batch));
    let chosen = measured.rfind(|&config| {
        allocations[index].main.config = config.clone();
        holds(problem, allocations)
    });
    allocations[index].main.config = chosen.unwrap_or(&found).clone();
}

fn most_accurate(search: Search, budget: &mut SearchBudget) -> Option<Solution> {
    // Usually the most accurate variants fit. Failing that, usually only latency stands in the way.
    let mut tried: f64 = search.problem.stages().iter().map(|stage| stage.menu.top_score()).sum();
    let mut cheapest = cheapest_at(search, tried, budget);
    for caps in [&[], search.caps] {
        if cheapest.is_some() {
            break;
        }
        let accurate = Search { caps, ..search }.minimize(
            Attributes::only(Attribute::AccuracyLoss),
            None,
            budget,
        )?;
        let score = -accurate.totals[Attribute::AccuracyLoss];
        if score < tried - tolerance(tried) {
            tried = score;
            cheapest = cheapest_at(search, score, budget);
        }
        if caps.len() == search.caps.len() {
            return cheapest.or(Some(accurate));
        }
    }
    cheapest
}

fn cheapest_at(search: Search, score: f64, budget: &mut SearchBudget) -> Option<Solution> {
    let mut caps = search.caps.to_vec();
    // Once the product of accuracies is zero, no stage's variant makes a difference to it.
    let method = search.problem.pipeline().accuracy_method;
    if method != AccuracyMethod::Multiply || method.accuracy(score) > 0.0 {
        caps.push(Cap::on_accuracy_loss(-score));
    }
    Search { caps: &caps, ..search }.minimize(Attributes::only(Attribute::Cost), None, budget)
}

fn weighted(search: Search, budget: &mut SearchBudget) -> Option<Solution> {
    let objective = search.problem.objective();
    let mut penalties = Attributes::default();
    penalties[Attribute::Cost] = objective.cost.unwrap_or(0.0);
    penalties[Attribute::Batch] = objective.batch.unwrap_or(0.0);
    let goal = Weighted { search, reward: objective.accuracy.unwrap_or(0.0), penalties };
    match search.problem.pipeline().accuracy_method {
        _ if goal.penalties == Attributes::default() => most_accurate(search, budget),
        AccuracyMethod::Multiply if goal.reward > 0.0 => goal.best_product(budget),
        _ => goal.at_slope(goal.reward, budget).map(|(_, solution)| solution),
    }
}

struct Weighted<'a> {
    search: Search<'a>,
    reward: f64,
    penalties: Attributes,
}

impl Weighted<'_> {
    /// The best plan if each unit of accuracy score were worth `slope`.
    fn at_slope(&self, slope: f64, budget: &mut SearchBudget) -> Option<(f64, Solution)> {
        let mut weights = self.penalties;
        weights[Attribute::AccuracyLoss] = slope;
        Some((
            slope,
            self.search.minimize(weights, Some(Attributes::only(Attribute::Cost)), budget)?,
        ))
    }

    /// What one more unit of score, the logarithm of accuracy, is worth at this plan.
    fn own_slope(&self, solution: &Solution) -> f64 {
        self.reward * AccuracyMethod::Multiply.accuracy(-solution.totals[Attribute::AccuracyLoss])
    }

    fn value(&self, solution: &Solution) -> f64 {
        self.own_slope(solution) - self.penalties.dot(&solution.totals)
    }

    /// A product is convex in the sum of logarithms, so the best plan is also the best at its own
    /// slope. This walks the plans that are best at some slope, skipping spans that cannot hold it.
    fn best_product(&self, budget: &mut SearchBudget) -> Option<Solution> {
        let ends = (self.at_slope(0.0, budget)?, self.at_slope(self.reward, budget));
        let Some(steepest) = ends.1 else { return Some(ends.0.1) };
        let mut best = steepest.1.clone();
        let mut spans = vec![(ends.0, steepest)];
        while let Some((low, high)) = spans.pop() {
            if self.value(&low.1) > self.value(&best) {
                best = low.1.clone();
            }
            let gained =
                low.1.totals[Attribute::AccuracyLoss] - high.1.totals[Attribute::AccuracyLoss];
            let out_of_reach = self.own_slope(&high.1) < low.0 || self.own_slope(&low.1) > high.0;
            if gained <= 1e-9 || out_of_reach || budget.exhausted {
                continue;
            }
            let penalty = |solution: &Solution| self.penalties.dot(&solution.totals);
            let slope = ((penalty(&high.1) - penalty(&low.1)) / gained).max(0.0);
            let Some(middle) = self.at_slope(slope, budget) else { continue };
            let on_line = |solution: &Solution| {
                penalty(solution) + slope * solution.totals[Attribute::AccuracyLoss]
            };
            if on_line(&middle.1) < on_line(&low.1) - tolerance(on_line(&low.1)) {
                spans.extend([(low, middle.clone()), (middle, high)]);
            }
        }
        Some(best)
    }
}
