//! The stages in the order they are combined, and the bounds on what the later ones can add.

use super::knapsack::Knapsack;
use super::program::Program;
use super::relaxation::{Bound, Constraint, Multiplier};
use crate::base::numbers::tolerance;
use crate::planner::attributes::Attribute;
use crate::planner::candidates::{Candidate, Candidates};
use crate::serving::{PathLatency, tail_mass};

/// A partial plan is a vector of sums: these, then one for each cap, two for each path, and one
/// for each multiplier.
pub const OBJECTIVE: usize = 0;
pub const TIE_BREAK: usize = 1;
pub const COST: usize = 2;
pub const ACCURACY_LOSS: usize = 3;
const REDUCED_COST: usize = 4;
const FIRST_CAP: usize = 5;

/// A partial plan that uses too much or too little of a limit makes the later stages pay. Raising
/// and lowering the limit's price by these shares shows how much.
const MULTIPLIER_SHIFTS: [f64; 10] = [-1.0, -0.3, -0.1, -0.03, 0.0, 0.03, 0.1, 0.3, 1.0, 3.0];

pub type Shortlist = Vec<(f64, Candidate)>;

pub struct Layer {
    pub stage: usize,
    /// Candidates with their reduced costs, the least first.
    pub shortlist: Shortlist,
    /// What each candidate adds to the sums.
    pub steps: Vec<f64>,
    /// The least and the most that the later layers add to each sum.
    pub least_rest: Vec<f64>,
    most_rest: Vec<f64>,
    costs_to_go: Vec<CostToGo>,
    /// The later layers, if accuracy has a price.
    knapsack: Option<Knapsack>,
}

/// The later layers, as one multiplier sees them.
#[derive(Clone)]
struct CostToGo {
    /// Their least reduced cost at each shift of the price.
    reduced_costs: [f64; MULTIPLIER_SHIFTS.len()],
    /// For a path: the weight that they leave for the root of the tail mass so far.
    excess_weight: f64,
}

pub struct Layers<'a> {
    pub program: &'a Program<'a>,
    pub list: Vec<Layer>,
    pub width: usize,
    pub bound: f64,
    /// The most accuracy that a plan worth having loses.
    pub most_loss: f64,
    multipliers: &'a [Multiplier<'a>],
    first_path: usize,
    first_multiplier: usize,
}

impl<'a> Layers<'a> {
    pub fn new(
        program: &'a Program,
        stages: &[Candidates],
        shortlists: Vec<Shortlist>,
        bound: &'a Bound,
        gap: f64,
    ) -> Self {
        let first_path = FIRST_CAP + program.caps.len();
        let first_multiplier = first_path + 2 * program.routes.len();
        let (multipliers, width) =
            (&bound.multipliers[..], first_multiplier + bound.multipliers.len());
        let allowance = accuracy_allowance(program, bound, gap);
        let mut knapsack = allowance.map(|(price, _)| Knapsack::new(price));
        let mut layers = Self {
            program,
            list: Vec::new(),
            width,
            bound: bound.value,
            most_loss: allowance.map_or(f64::INFINITY, |(_, most)| most),
            multipliers,
            first_path,
            first_multiplier,
        };
        let mut order: Vec<(usize, Shortlist)> = shortlists.into_iter().enumerate().collect();
        // Few choices first keeps the early layers small.
        order.sort_by_key(|(_, shortlist)| shortlist.len());
        let (mut least_rest, mut most_rest) = (vec![0.0; width], vec![0.0; width]);
        let mut costs_to_go =
            vec![
                CostToGo { reduced_costs: [0.0; MULTIPLIER_SHIFTS.len()], excess_weight: 1.0 };
                multipliers.len()
            ];
        for (stage, shortlist) in order.into_iter().rev() {
            let steps = layers.steps(stage, &stages[stage], &shortlist);
            let losses = shortlist.iter().map(|(reduced_cost, candidate)| {
                (candidate.attributes[Attribute::AccuracyLoss], *reduced_cost)
            });
            let with_this_stage = knapsack.as_ref().map(|later| later.with(losses, gap));
            let layer = Layer {
                stage,
                shortlist,
                steps,
                least_rest: least_rest.clone(),
                most_rest: most_rest.clone(),
                costs_to_go: costs_to_go.clone(),
                knapsack: std::mem::replace(&mut knapsack, with_this_stage),
            };
            let steps = || layer.steps.chunks_exact(width);
            for sum in 0..width {
                least_rest[sum] += steps().map(|step| step[sum]).fold(f64::INFINITY, f64::min);
                most_rest[sum] += steps().map(|step| step[sum]).fold(f64::NEG_INFINITY, f64::max);
            }
            for (at, to_go) in costs_to_go.iter_mut().enumerate() {
                for (reduced_cost, shift) in to_go.reduced_costs.iter_mut().zip(MULTIPLIER_SHIFTS) {
                    *reduced_cost += steps()
                        .map(|step| step[REDUCED_COST] + shift * step[first_multiplier + at])
                        .fold(f64::MAX, f64::min);
                }
                if let Constraint::Path(path, weights) = &multipliers[at].constraint {
                    let (route, scale) = program.routes[*path];
                    let own = Attribute::on_route(route, stage);
                    let weight = own.map_or(0.0, |[_, excess]| weights[stage][excess] / scale);
                    let left = to_go.excess_weight.powi(2) - weight.powi(2);
                    to_go.excess_weight = left.max(0.0).sqrt();
                }
            }
            layers.list.push(layer);
        }
        layers.list.reverse();
        layers
    }

    fn steps(&self, index: usize, stage: &Candidates, shortlist: &Shortlist) -> Vec<f64> {
        let program = self.program;
        let mut steps = Vec::with_capacity(self.width * shortlist.len());
        for (reduced_cost, candidate) in shortlist {
            let attributes = &candidate.attributes;
            let tie_break = program.tie_break.map_or(0.0, |weights| weights.dot(attributes));
            steps.extend([
                program.objective.dot(attributes),
                tie_break,
                attributes[Attribute::Cost],
                attributes[Attribute::AccuracyLoss],
                *reduced_cost,
            ]);
            steps.extend(program.caps.iter().map(|cap| cap.used_by(candidate, stage.configs)));
            for &(route, scale) in &program.routes {
                let parts = Attribute::on_route(route, index);
                let [mean, excess] =
                    parts.map_or([0.0; 2], |at| at.map(|at| scale * attributes[at]));
                steps.extend([mean, tail_mass(excess)]);
            }
            steps.extend(
                self.multipliers
                    .iter()
                    .map(|multiplier| multiplier.on(index, candidate, stage.configs)),
            );
        }
        steps
    }

    pub fn summed_reduced_cost(&self, sums: &[f64]) -> f64 {
        sums[REDUCED_COST]
    }

    /// A lower bound on how far any completion's objective is above the bound.
    ///
    /// For any plan that fits, objective = bound + the sum of its reduced costs + each multiplier
    /// times what the plan leaves unused of that limit. All these terms are positive or zero. This
    /// takes the known reduced costs, and bounds the rest in two ways, of which the larger counts.
    ///
    /// The first looks at one limit at a time. What is unused of it is at least -s times itself,
    /// for any s from -1 up. Written out, that is s times the known overuse, plus the later stages'
    /// reduced costs at a multiplier 1 + s times as large, whose least sum is in `costs_to_go`.
    /// The second is the `Knapsack`.
    ///
    /// Where accuracy is the objective, the gap is a floor on it, and what a plan leaves unused of
    /// that floor counts too. The result is then within the gap only if some completion may be.
    pub fn least_reduced_cost(&self, layer: &Layer, sums: &[f64]) -> f64 {
        let (mut reduced_cost, mut imbalance) = (sums[REDUCED_COST], 0.0_f64);
        for (at, (multiplier, to_go)) in self.multipliers.iter().zip(&layer.costs_to_go).enumerate()
        {
            let mut penalty = sums[self.first_multiplier + at];
            if let Constraint::Path(path, _) = multiplier.constraint {
                // The tails so far are known, so their root replaces its straight-line bound.
                let known = &sums[self.first_path + 2 * path..];
                let exact = multiplier.value * (known[0] + to_go.excess_weight * known[1].sqrt());
                reduced_cost += exact - penalty;
                penalty = exact;
            }
            let over = penalty - multiplier.value * multiplier.most;
            for (rest, shift) in to_go.reduced_costs.iter().zip(MULTIPLIER_SHIFTS) {
                let shifted = rest + shift * over;
                imbalance = if shifted > imbalance { shifted } else { imbalance };
            }
        }
        if let Some(knapsack) = &layer.knapsack {
            let allowed = self.most_loss - sums[ACCURACY_LOSS];
            imbalance = imbalance.max(knapsack.least_reduced_cost(allowed));
        }
        reduced_cost + imbalance
    }

    /// The least latency of any completion, or None if none can keep within the limits.
    pub fn least_latency(&self, layer: &Layer, sums: &[f64]) -> Option<f64> {
        let mut caps = self.program.caps.iter().zip(FIRST_CAP..);
        if caps.any(|(cap, at)| sums[at] + layer.least_rest[at] > cap.most + tolerance(cap.most)) {
            return None;
        }
        let longest = self.latencies(sums, &layer.least_rest).fold(0.0, f64::max);
        let slo_ms = self.program.problem.slo().limit_ms();
        (longest <= slo_ms + tolerance(slo_ms)).then_some(longest)
    }

    /// Fills `counts` with all on which one partial plan must match another to beat it. A path's
    /// latency counts twice: with the later stages' tails at their least and at their most. The
    /// difference of two such latencies moves one way as those tails grow, so the ends decide.
    pub fn counts(&self, layer: &Layer, sums: &[f64], counts: &mut Vec<f64>) {
        counts.clear();
        counts.extend(
            self.latencies(sums, &layer.least_rest).chain(self.latencies(sums, &layer.most_rest)),
        );
        counts.extend(sums[..COST].iter().chain(&sums[FIRST_CAP..self.first_path]));
    }

    fn latencies(&self, sums: &[f64], rest: &[f64]) -> impl Iterator<Item = f64> {
        let total = move |at: usize| PathLatency {
            mean_ms: sums[at] + rest[at],
            tail_mass: sums[at + 1] + rest[at + 1],
        };
        (self.first_path..self.first_multiplier).step_by(2).map(move |at| total(at).total_ms())
    }
}

/// The price of accuracy loss, and the most of it that is allowed: by the floor, or by the gap
/// where accuracy is the objective.
fn accuracy_allowance(program: &Program, bound: &Bound, gap: f64) -> Option<(f64, f64)> {
    if program.seeks_accuracy_alone() {
        return Some((1.0, bound.value + gap));
    }
    bound.multipliers.iter().find_map(|multiplier| match multiplier.constraint {
        Constraint::Cap(cap) if cap.attribute == Attribute::AccuracyLoss => {
            Some((multiplier.value, multiplier.most))
        }
        _ => None,
    })
}
