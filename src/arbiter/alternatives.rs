//! What one member could do at one rate, with more and with less.

use std::sync::OnceLock;

use super::amounts::Amounts;
use super::order::{Bid, Standing};
use super::walk::{Walk, best_of};
use crate::base::limits::Limits;
use crate::base::numbers::tidy;
use crate::base::reason::Totals;
use crate::base::resources::Resources;
use crate::pipeline::{AllocatedPool, Allocation, Goal};
use crate::planner::{Problem, SearchBudget, Slot, best_with_mixes};

/// No alternative has more replicas in a stage than its slowest configuration needs to keep up, or its own
/// plan has, plus the first and times the second. Proving that such idle fleets do not help is slow.
const SPARE: (u32, u32) = (2, 3);
/// The most sizes at which one plan is offered for a part of the load.
const MOST_PARTS: u32 = 32;

#[derive(Debug, Clone)]
pub struct Alternative {
    pub allocations: Vec<Allocation>,
    pub amounts: Amounts,
    pub totals: Totals,
    /// The share of the load that it holds the SLO for.
    pub served: f64,
}

impl Alternative {
    pub fn new(problem: &Problem, allocations: Vec<Allocation>, limits: &Limits) -> Self {
        let of_stage = |(index, own)| problem.resources(index, own);
        let resources: Resources = allocations.iter().enumerate().map(of_stage).sum();
        let totals = Totals {
            cost_per_hour: tidy(resources.cost_per_hour),
            power_w: Some(resources.watts),
            accuracy: problem.pipeline().accuracy_with(&allocations),
        };
        Self { allocations, amounts: Amounts::used_by(&resources, limits), totals, served: 1.0 }
    }

    /// What its goal is judged by.
    pub fn figures(&self) -> (Totals, f64) {
        let batches = self.allocations.iter().map(|own| f64::from(own.main.config.batch));
        (self.totals, batches.sum())
    }

    pub fn bid(&self, standing: Standing) -> Bid {
        Bid { amounts: self.amounts.clone(), standing, totals: self.totals }
    }
}

/// Those beyond the best take many solves, so they are found when they are first asked for.
pub struct Alternatives {
    problem: Problem,
    /// The budget's.
    limits: Limits,
    /// With how many members it shares the time for solves.
    members: usize,
    /// What it would run with no budget. If nothing holds its SLO, that is its best effort.
    pub best: Alternative,
    pub is_feasible: bool,
    pub is_proven: bool,
    others: OnceLock<(Vec<Alternative>, bool)>,
    parts: OnceLock<Vec<Alternative>>,
}

impl Alternatives {
    pub fn new(problem: &Problem, limits: &Limits, members: usize) -> Self {
        let (found, is_proven) = best_of(problem, problem.may_mix(), &mut SearchBudget::live());
        let is_feasible = found.is_some();
        let best = found.unwrap_or_else(|| best_with_mixes(problem, &mut SearchBudget::live()));
        // A limit on power is what makes the watts of the work count.
        let counted = Amounts::none(limits).map(|_| f64::MAX).as_part_of(limits);
        let mut problem = problem.with_limits(problem.limits().within(counted));
        for (index, own) in best.iter().enumerate() {
            let (menu, workload) = (&problem.stages()[index].menu, problem.workload(index));
            let saturated = menu.iter().map(|config| config.server.fewest_replicas(&workload));
            let usual = saturated.fold(own.replicas(), u32::max);
            problem
                .lower_max_replicas(index, usual.saturating_add(SPARE.0).saturating_mul(SPARE.1));
        }
        Self {
            best: Alternative::new(&problem, best, limits),
            problem,
            limits: limits.clone(),
            members,
            is_feasible,
            is_proven,
            others: OnceLock::new(),
            parts: OnceLock::new(),
        }
    }

    /// The plans within the budget that hold the SLO, and that no other beats on both the goal and every
    /// amount. Also whether those are surely all.
    pub fn others(&self) -> (&[Alternative], bool) {
        let (all, is_complete) = self.others.get_or_init(|| {
            let slot = Slot::widest(&self.problem, 0);
            let best = self.is_feasible.then(|| self.best.clone());
            let (mut found, is_complete) = Walk::new(&slot, &self.limits, self.members).all(best);
            found.retain(|other| other.amounts != self.best.amounts);
            if !is_complete {
                found.extend(self.leanest());
            }
            (found, is_complete)
        });
        (all, *is_complete)
    }

    /// Of the plans that hold the SLO, the cheapest that use least of each thing.
    pub fn leanest(&self) -> Vec<Alternative> {
        let slot = Slot::widest(&self.problem.with_goal(Goal::Cost), 0);
        let mut walk = Walk::new(&slot, &self.limits, self.members);
        let lean = Vec::from_iter((0..self.best.amounts.len()).filter_map(|at| walk.least_of(at)));
        let is_beaten = |at: usize| {
            let beats_it = |(other, its): (usize, &Alternative)| {
                its.amounts.fits_in(&lean[at].amounts)
                    && (other < at || its.amounts != lean[at].amounts)
            };
            lean.iter().enumerate().any(beats_it)
        };
        (0..lean.len()).filter(|&at| !is_beaten(at)).map(|at| lean[at].clone()).collect()
    }

    /// The leanest plans, whole and with fewer and fewer replicas, down to one for each stage.
    pub fn parts(&self) -> &[Alternative] {
        self.parts.get_or_init(|| {
            let mut parts = if self.is_feasible { self.leanest() } else { vec![self.best.clone()] };
            for whole in parts.clone() {
                let largest = whole.allocations.iter().map(Allocation::replicas).max().unwrap_or(0);
                let sizes = largest.min(MOST_PARTS);
                let shares = (0..sizes).map(|size| f64::from(size) / f64::from(sizes));
                parts.extend(shares.filter_map(|share| self.part_of(&whole, share)));
            }
            parts.dedup_by(|later, kept| {
                (&later.amounts, later.served) == (&kept.amounts, kept.served)
            });
            parts
        })
    }

    fn part_of(&self, whole: &Alternative, share: f64) -> Option<Alternative> {
        let smaller = |own: &Allocation| {
            let resized = |pool: &AllocatedPool| {
                let replicas = (share * f64::from(pool.replicas) + 1e-9) as u32;
                let share = pool.share * f64::from(replicas) / f64::from(pool.replicas);
                (replicas > 0).then(|| AllocatedPool {
                    config: pool.config.clone(),
                    replicas,
                    share,
                })
            };
            let last = || Allocation::single(own.main.config.clone(), 1);
            Allocation::split(own.pools().filter_map(resized).collect()).unwrap_or_else(last)
        };
        let allocations = Vec::from_iter(whole.allocations.iter().map(smaller));
        let kept = allocations.iter().zip(&whole.allocations);
        let served = kept.map(|(part, all)| part.capacity_rps() / all.capacity_rps());
        let served = served.fold(1.0, f64::min);
        let part = Alternative::new(&self.problem, allocations, &self.limits);
        (served < 1.0).then_some(Alternative { served, ..part })
    }
}
