//! Puts a price on each limit, which gives a lower bound on the objective (Lagrange).
//!
//! With prices, each stage can be judged alone. What a candidate costs above its stage's cheapest
//! is its *reduced cost*, and no plan is better than the bound plus the reduced costs of its
//! candidates.

use std::cmp::Ordering;
use std::collections::binary_heap::{BinaryHeap, PeekMut};

use super::program::Program;
use super::simplex::{Column, Simplex};
use crate::base::numbers::tolerance;
use crate::pipeline::{Config, Route};
use crate::planner::attributes::{Attribute, Attributes};
use crate::planner::candidates::{Candidate, Candidates};
use crate::planner::cap::Cap;
use crate::serving::{excess_weight, tail_mass};

/// More rounds only tighten the bound, so stopping early is safe.
const MOST_ROUNDS: usize = 200;
const MOST_TAIL_ROUNDS: usize = 8;

/// The objective with the limits priced in, for one stage.
#[derive(Debug, Clone)]
pub struct Pricing<'a> {
    weights: Attributes,
    /// Caps on one hardware cannot be written as weights.
    hardware_caps: Vec<(&'a Cap, f64)>,
    /// The price of the stage's cheapest candidate.
    pub least: f64,
}

impl Pricing<'_> {
    pub fn of(&self, candidate: &Candidate, stage: &Candidates) -> f64 {
        let mut price = self.weights.dot(&candidate.attributes);
        for (cap, cap_price) in &self.hardware_caps {
            price += cap_price * cap.used_by(candidate, stage.configs);
        }
        price
    }

    /// Finds the stage's cheapest candidate, splitting the open ones that might beat it.
    fn cheapest(&mut self, stage: &mut Candidates) -> Option<Candidate> {
        let mut best = None;
        self.least = f64::INFINITY;
        let mut least_open = f64::INFINITY;
        for candidate in &stage.list {
            let price = self.of(candidate, stage);
            if candidate.is_open() {
                least_open = least_open.min(price);
            } else if price < self.least {
                (best, self.least) = (Some(*candidate), price);
            }
        }
        if least_open >= self.least {
            return best;
        }
        // Cheapest first, because each find spares work on the others.
        let mut open = BinaryHeap::new();
        let mut unseen = 0;
        loop {
            for index in (unseen..stage.list.len()).rev() {
                let candidate = stage.list[index];
                let price = self.of(&candidate, stage);
                if price < self.least && candidate.is_open() {
                    open.push(Priced(price, stage.list.swap_remove(index)));
                } else if price < self.least {
                    (best, self.least) = (Some(candidate), price);
                }
            }
            unseen = stage.list.len();
            match open.peek_mut().filter(|next| next.0 < self.least) {
                Some(next) => stage.split(PeekMut::pop(next).1),
                None => break,
            }
        }
        stage.list.extend(open.into_iter().map(|priced| priced.1));
        best
    }
}

/// Ordered so that a heap gives the cheapest, and of those the narrowest.
struct Priced(f64, Candidate);

impl Ord for Priced {
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.total_cmp(&self.0).then(other.1.up_to.cmp(&self.1.up_to))
    }
}

impl PartialOrd for Priced {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Priced {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Priced {}

#[derive(Debug, Clone)]
pub struct Bound<'a> {
    pub value: f64,
    pub stages: Vec<Pricing<'a>>,
    /// The limits that have a price.
    pub multipliers: Vec<Multiplier<'a>>,
    prices: Vec<f64>,
}

/// A Lagrange multiplier: the price of one unit of a constraint.
#[derive(Debug, Clone)]
pub struct Multiplier<'a> {
    pub constraint: Constraint<'a>,
    pub value: f64,
    pub most: f64,
}

#[derive(Debug, Clone)]
pub enum Constraint<'a> {
    Cap(&'a Cap),
    /// The path's number, and the weights of each stage's latency on it.
    Path(usize, Vec<Attributes>),
}

impl Multiplier<'_> {
    pub fn on(&self, stage: usize, candidate: &Candidate, configs: &[Config]) -> f64 {
        let used = match &self.constraint {
            Constraint::Cap(cap) => cap.used_by(candidate, configs),
            Constraint::Path(_, weights) => weights[stage].dot(&candidate.attributes),
        };
        self.value * used
    }
}

/// The limits as straight-line rows: the caps, then the paths.
struct Rows<'a> {
    program: &'a Program<'a>,
    /// What each row is divided by.
    scales: Vec<f64>,
    bounds: Vec<f64>,
    /// For each path and stage, the weights of its latency; all zero off the path.
    path_weights: Vec<Vec<Attributes>>,
}

/// None if no plan can exist.
pub fn lower_bound<'a>(program: &'a Program, stages: &mut [Candidates]) -> Option<Bound<'a>> {
    let (mut best, mut solved) = Rows::new(program, &vec![1.0; stages.len()]).price(stages)?;
    // The bound on the tails is tight only near the solution, and the solution moves with the
    // bound. Averaging the solutions so far makes the two meet.
    let mut excesses = vec![0.0; stages.len()];
    for round in 1..=stages.len().min(MOST_TAIL_ROUNDS) {
        let Some(latest) = solved else { break };
        let step = if round == 1 { 1.0 } else { 1.5 / (round + 1) as f64 };
        excesses
            .iter_mut()
            .zip(latest)
            .for_each(|(excess, latest)| *excess += step * (latest - *excess));
        let floor = if round == 1 { 0.3 } else { 0.01 } * excesses.iter().sum::<f64>()
            / stages.len() as f64;
        excesses.iter_mut().for_each(|excess| *excess += floor);
        let masses: Vec<f64> = excesses.iter().map(|&excess| tail_mass(excess)).collect();
        let (bound, next) = Rows::new(program, &masses).price(stages)?;
        let settled = (bound.value - best.value).abs() < 1e-4 * best.value.abs();
        best = if bound.value > best.value { bound } else { best };
        solved = next.filter(|_| !settled);
    }
    Some(best)
}

impl<'a> Rows<'a> {
    fn new(program: &'a Program, tail_masses: &[f64]) -> Self {
        let (paths, slo_ms) = (&program.routes, program.problem.slo().limit_ms());
        let limits = || program.caps.iter().map(|cap| cap.most).chain(paths.iter().map(|_| slo_ms));
        let scales: Vec<f64> = limits().map(|limit| limit.abs().max(1e-3)).collect();
        let bounds = limits()
            .zip(&scales)
            .map(|(limit, scale)| (limit + tolerance(limit)) / scale)
            .collect();
        let weights_on = |&(route, scale): &(&Route, f64)| {
            let total: f64 = route.stages.iter().map(|&stage| tail_masses[stage]).sum();
            let mut weights = vec![Attributes::default(); tail_masses.len()];
            for (stage, weights) in weights.iter_mut().enumerate() {
                let Some([mean, excess]) = Attribute::on_route(route, stage) else { continue };
                weights[mean] = scale;
                weights[excess] = scale * excess_weight(tail_masses[stage] / total);
            }
            weights
        };
        Self { program, scales, bounds, path_weights: paths.iter().map(weights_on).collect() }
    }

    /// Column generation. Also returns the solution's tail excesses, if the SLO binds on them.
    fn price(&self, stages: &mut [Candidates]) -> Option<(Bound<'a>, Option<Vec<f64>>)> {
        let mut prices = vec![0.0; self.bounds.len()];
        let (mut best, cheapest) = self.bound_at(&prices, stages)?;
        let columns =
            (0..stages.len()).map(|index| self.column(index, &cheapest[index], &stages[index]));
        // A mild penalty keeps early prices, and so the candidates split, near the final ones.
        let mut simplex =
            Simplex::new(&self.bounds, columns.collect(), 0.5 * best.value.abs().max(1e-6));
        for _ in 0..MOST_ROUNDS {
            simplex.optimize();
            let mut improving = false;
            if !simplex.prices().eq(prices.iter().copied()) {
                prices = simplex.prices().collect();
                let (bound, cheapest) = self.bound_at(&prices, stages)?;
                for (index, candidate) in cheapest.iter().enumerate() {
                    if simplex.wants(index, bound.stages[index].least) {
                        simplex.add(self.column(index, candidate, &stages[index]));
                        improving = true;
                    }
                }
                best = if bound.value > best.value { bound } else { best };
            }
            if best.value > self.program.worst + tolerance(self.program.worst) {
                return None;
            }
            match (improving, simplex.breaks_a_limit()) {
                (true, _) => {}
                (false, true) if simplex.penalty < 1e7 * self.program.worst.abs().max(1.0) => {
                    simplex.penalty *= 6.0
                }
                (false, _) => break,
            }
        }
        best.multipliers = self.multipliers(&best.prices);
        let mut excesses = vec![0.0; stages.len()];
        simplex
            .mix()
            .for_each(|(column, share)| excesses[column.stage] += share * column.excess_ms);
        let slo_binds = prices[self.program.caps.len()..].iter().any(|&price| price > 0.0);
        let worth_refining =
            slo_binds && stages.len() > 1 && excesses.iter().any(|&excess| excess > 1e-6);
        Some((best, worth_refining.then_some(excesses)))
    }

    fn multipliers(&self, prices: &[f64]) -> Vec<Multiplier<'a>> {
        let caps = self.program.caps;
        let multiplier = |row: usize| Multiplier {
            constraint: match row.checked_sub(caps.len()) {
                None => Constraint::Cap(&caps[row]),
                Some(path) => Constraint::Path(path, self.path_weights[path].clone()),
            },
            value: prices[row] / self.scales[row],
            most: self.bounds[row] * self.scales[row],
        };
        (0..prices.len()).filter(|&row| prices[row] > 0.0).map(multiplier).collect()
    }

    fn bound_at(
        &self,
        prices: &[f64],
        stages: &mut [Candidates],
    ) -> Option<(Bound<'a>, Vec<Candidate>)> {
        let mut value =
            -prices.iter().zip(&self.bounds).map(|(price, bound)| price * bound).sum::<f64>();
        let (mut pricings, mut cheapest) =
            (Vec::with_capacity(stages.len()), Vec::with_capacity(stages.len()));
        for (index, stage) in stages.iter_mut().enumerate() {
            let mut pricing = self.pricing(index, prices);
            cheapest.push(pricing.cheapest(stage)?);
            value += pricing.least;
            pricings.push(pricing);
        }
        Some((
            Bound { value, stages: pricings, multipliers: Vec::new(), prices: prices.to_vec() },
            cheapest,
        ))
    }

    fn pricing(&self, stage: usize, prices: &[f64]) -> Pricing<'a> {
        let mut pricing =
            Pricing { weights: self.program.objective, hardware_caps: Vec::new(), least: 0.0 };
        let mut unscaled = prices.iter().zip(&self.scales).map(|(price, scale)| price / scale);
        for (cap, price) in self.program.caps.iter().zip(&mut unscaled) {
            match cap.hardware {
                None => pricing.weights[cap.attribute] += price,
                Some(_) if price > 0.0 => pricing.hardware_caps.push((cap, price)),
                Some(_) => {}
            }
        }
        for (weights, price) in self.path_weights.iter().zip(unscaled) {
            pricing.weights.add_scaled(&weights[stage], price);
        }
        pricing
    }

    fn column(&self, index: usize, candidate: &Candidate, stage: &Candidates) -> Column {
        let caps = self.program.caps.iter().map(|cap| cap.used_by(candidate, stage.configs));
        let paths =
            self.path_weights.iter().map(|weights| weights[index].dot(&candidate.attributes));
        // Any masses give a true bound. These suit the first route through the stage.
        let mut on_routes = self.program.routes.iter();
        let first = on_routes.find_map(|(route, _)| Attribute::on_route(route, index));
        Column {
            stage: index,
            objective: self.program.objective.dot(&candidate.attributes),
            uses: caps.chain(paths).zip(&self.scales).map(|(used, scale)| used / scale).collect(),
            excess_ms: first.map_or(0.0, |[_, excess]| candidate.attributes[excess]),
        }
    }
}
