//! The stages in the order they are combined, and the bounds on what the later ones can add.

use super::program::Program;
use super::relaxation::{Bound, Charge, Limit};
use crate::base::numbers::tolerance;
use crate::planner::attributes::Figure;
use crate::planner::candidates::{Candidate, Candidates};
use crate::serving::{PathLatency, tail_mass};

/// A partial plan is a vector of sums: these, then one for each cap, two for each path, and one
/// for each charge.
pub const OBJECTIVE: usize = 0;
pub const TIE_BREAK: usize = 1;
/// Followed by the inaccuracy.
pub const COST: usize = 2;
const REGRET: usize = 4;
const FIRST_CAP: usize = 5;

/// A partial plan that uses too much or too little of a limit makes the later stages pay. Raising
/// and lowering the limit's price by these shares shows how much.
const PRICE_SHIFTS: [f64; 10] = [-1.0, -0.3, -0.1, -0.03, 0.0, 0.03, 0.1, 0.3, 1.0, 3.0];
/// The most numbers that one layer's partial plans may take up.
const MOST_SUMS: usize = 16_000_000;

pub type Shortlist = Vec<(f64, Candidate)>;

pub struct Layer {
    pub stage: usize,
    /// Candidates with their regrets, the least first.
    pub shortlist: Shortlist,
    /// What each candidate adds to the sums.
    pub steps: Vec<f64>,
    /// The least and the most that the later layers add to each sum.
    pub least_rest: Vec<f64>,
    most_rest: Vec<f64>,
    outlooks: Vec<Outlook>,
}

/// The later layers, as one charge sees them.
#[derive(Clone)]
struct Outlook {
    /// Their least regret at each shift of the price.
    regrets: [f64; PRICE_SHIFTS.len()],
    /// For a path: the weight that they leave for the root of the tail mass so far.
    excess_weight: f64,
}

pub struct Layers<'a> {
    pub program: &'a Program<'a>,
    pub list: Vec<Layer>,
    pub width: usize,
    pub bound: f64,
    charges: &'a [Charge<'a>],
    first_path: usize,
    first_charge: usize,
}

impl<'a> Layers<'a> {
    pub fn new(
        program: &'a Program,
        stages: &[Candidates],
        shortlists: Vec<Shortlist>,
        bound: &'a Bound,
    ) -> Self {
        let first_path = FIRST_CAP + program.caps.len();
        let first_charge = first_path + 2 * program.pipeline.graph.paths.len();
        let (charges, width) = (&bound.charges[..], first_charge + bound.charges.len());
        let mut layers = Self {
            program,
            list: Vec::new(),
            width,
            bound: bound.value,
            charges,
            first_path,
            first_charge,
        };
        let mut order: Vec<(usize, Shortlist)> = shortlists.into_iter().enumerate().collect();
        // Few choices first keeps the early layers small.
        order.sort_by_key(|(_, shortlist)| shortlist.len());
        let (mut least_rest, mut most_rest) = (vec![0.0; width], vec![0.0; width]);
        let mut outlooks =
            vec![Outlook { regrets: [0.0; PRICE_SHIFTS.len()], excess_weight: 1.0 }; charges.len()];
        for (stage, shortlist) in order.into_iter().rev() {
            let steps = layers.steps(stage, &stages[stage], &shortlist);
            let layer = Layer {
                stage,
                shortlist,
                steps,
                least_rest: least_rest.clone(),
                most_rest: most_rest.clone(),
                outlooks: outlooks.clone(),
            };
            let steps = || layer.steps.chunks_exact(width);
            for sum in 0..width {
                least_rest[sum] += steps().map(|step| step[sum]).fold(f64::INFINITY, f64::min);
                most_rest[sum] += steps().map(|step| step[sum]).fold(f64::NEG_INFINITY, f64::max);
            }
            for (at, outlook) in outlooks.iter_mut().enumerate() {
                for (regret, shift) in outlook.regrets.iter_mut().zip(PRICE_SHIFTS) {
                    *regret += steps()
                        .map(|step| step[REGRET] + shift * step[first_charge + at])
                        .fold(f64::MAX, f64::min);
                }
                if let Limit::Path(_, weights) = &charges[at].limit {
                    let left =
                        outlook.excess_weight.powi(2) - weights[stage][Figure::Excess].powi(2);
                    outlook.excess_weight = left.max(0.0).sqrt();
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
        for (regret, candidate) in shortlist {
            let figures = &candidate.figures;
            let tie_break = program.tie_break.map_or(0.0, |weights| weights.dot(figures));
            steps.extend([
                program.objective.dot(figures),
                tie_break,
                figures[Figure::Cost],
                figures[Figure::Inaccuracy],
                *regret,
            ]);
            steps.extend(program.caps.iter().map(|cap| cap.used_by(candidate, stage.configs)));
            let latency = [figures[Figure::Mean], tail_mass(figures[Figure::Excess])];
            for path in &program.pipeline.graph.paths {
                steps.extend(if path.contains(&index) { latency } else { [0.0; 2] });
            }
            steps.extend(
                self.charges.iter().map(|charge| charge.on(index, candidate, stage.configs)),
            );
        }
        steps
    }

    /// How many partial plans can be extended without passing `MOST_SUMS`.
    pub fn room(&self) -> usize {
        let longest = self.list.last().map_or(1, |layer| layer.shortlist.len().max(1));
        (MOST_SUMS / (self.width * longest)).max(1)
    }

    pub fn plain_regret(&self, sums: &[f64]) -> f64 {
        sums[REGRET]
    }

    /// A lower bound on how far any completion's objective is above the bound.
    pub fn least_regret(&self, layer: &Layer, sums: &[f64]) -> f64 {
        let (mut regret, mut imbalance) = (sums[REGRET], 0.0_f64);
        for (at, (charge, outlook)) in self.charges.iter().zip(&layer.outlooks).enumerate() {
            let mut charged = sums[self.first_charge + at];
            if let Limit::Path(path, _) = charge.limit {
                // The tails so far are known, so their root replaces its straight-line bound.
                let known = &sums[self.first_path + 2 * path..];
                let exact = charge.price * (known[0] + outlook.excess_weight * known[1].sqrt());
                regret += exact - charged;
                charged = exact;
            }
            let over = charged - charge.price * charge.most;
            for (rest, shift) in outlook.regrets.iter().zip(PRICE_SHIFTS) {
                let shifted = rest + shift * over;
                imbalance = if shifted > imbalance { shifted } else { imbalance };
            }
        }
        regret + imbalance
    }

    /// The least latency of any completion, or None if none can keep within the limits.
    pub fn least_latency(&self, layer: &Layer, sums: &[f64]) -> Option<f64> {
        let mut caps = self.program.caps.iter().zip(FIRST_CAP..);
        if caps.any(|(cap, at)| sums[at] + layer.least_rest[at] > cap.most + tolerance(cap.most)) {
            return None;
        }
        let longest = self.latencies(sums, &layer.least_rest).fold(0.0, f64::max);
        let slo_ms = self.program.pipeline.slo_ms;
        (longest <= slo_ms + tolerance(slo_ms)).then_some(longest)
    }

    /// Fills `counts` with all on which one partial plan must match another to beat it. A path's
    /// latency counts twice: with the later stages' tails at their least and at their most.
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
        (self.first_path..self.first_charge).step_by(2).map(move |at| total(at).total_ms())
    }
}
