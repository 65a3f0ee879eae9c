//! Finds a member's alternatives by solving again and again, each time with less of one thing than the
//! last plans used. A plan that is not found so uses no less of anything than one that is, and is no better.

use super::alternatives::Alternative;
use super::amounts::Amounts;
use crate::base::limits::{Limits, Resource};
use crate::pipeline::Allocation;
use crate::planner::{
    Mixer, Outcome, Problem, SearchBudget, Sizes, Slot, fitting_mixes, holds, solve,
};

/// A sweep asks for at least this share less at every step. The first is exact. If it runs out of solves,
/// the others cover the rest of the range coarsely.
const STRIDES: [f64; 3] = [0.0, 0.3, 0.08];
/// The solves of one sweep. A mix has an alternative for nearly every count of GPUs, so all members share
/// a number of those.
const SOLVES: usize = 400;
const MIXED_SOLVES: usize = 4000;
const FEWEST_MIXED_SOLVES: usize = 20;
/// Mixes among several stages take a thousand times as long, so single pools do most of the walk.
const SOLVES_OF_SEVERAL_MIXES: usize = 6;
/// How much less is less, where amounts are not whole.
const LEAST_STEP: f64 = 1e-4;

/// The best plan if any fits, and whether that is proven.
pub fn best_of(
    problem: &Problem,
    with_mixes: bool,
    work: &mut SearchBudget,
) -> (Option<Vec<Allocation>>, bool) {
    if with_mixes {
        let found = fitting_mixes(problem, work);
        return (found, !work.exhausted && problem.stages().len() == 1 && !problem.needs_power());
    }
    match solve(problem, work) {
        Outcome::Optimal(best) => (Some(best.allocations), true),
        Outcome::BestFound(best) => (Some(best.allocations), false),
        Outcome::Infeasible(none) => (None, none.is_proven),
    }
}

enum Solver<'a> {
    SinglePools,
    /// For one stage. It remembers what each pool carries.
    OneMix(Mixer<'a>),
    SeveralMixes,
}

pub struct Walk<'a> {
    problem: &'a Problem,
    /// The budget's.
    limits: &'a Limits,
    /// With how many it shares the time for solves.
    members: usize,
    solver: Solver<'a>,
    /// How much less is less, for each thing.
    steps: Amounts,
    /// The best within each of some limits. It is also the best within any tighter ones that it fits.
    known: Vec<(Amounts, Option<Alternative>)>,
    solves_left: usize,
    is_proven: bool,
}

impl<'a> Walk<'a> {
    /// `slot` is that of the problem's first stage.
    pub fn new(slot: &'a Slot, limits: &'a Limits, members: usize) -> Self {
        let problem = &slot.problem;
        let step = |(resource, _)| {
            let mut offers = problem.pipeline().stages.iter().flat_map(|stage| stage.offers.iter());
            let is_whole = offers.all(|offer| offer.resources.amount(resource).fract() == 0.0);
            if is_whole && resource != Resource::Power { 1.0 } else { LEAST_STEP }
        };
        let is_one_mix = problem.may_mix() && problem.stages().len() == 1;
        Self {
            problem,
            limits,
            members,
            solver: if is_one_mix { Solver::OneMix(Mixer::new(slot)) } else { Solver::SinglePools },
            steps: limits.on_resources().map(step).collect(),
            known: Vec::new(),
            solves_left: usize::MAX,
            is_proven: !problem.may_mix() || (is_one_mix && !problem.needs_power()),
        }
    }

    fn unlimited(&self) -> Amounts {
        self.steps.map(|_| f64::INFINITY)
    }

    /// Those within the budget, and whether they are surely all. `best` is the plan with no budget.
    pub fn all(mut self, best: Option<Alternative>) -> (Vec<Alternative>, bool) {
        let (whole, mut found) = (Amounts::whole(self.limits), Vec::new());
        let mut solves = SOLVES;
        self.known.push((self.unlimited(), best));
        match self.solver {
            Solver::OneMix(_) => {
                solves = (MIXED_SOLVES / self.members).clamp(FEWEST_MIXED_SOLVES, SOLVES)
            }
            _ if self.problem.may_mix() => {
                (self.solver, self.solves_left) = (Solver::SeveralMixes, SOLVES_OF_SEVERAL_MIXES);
                self.sweep(0, whole.clone(), STRIDES[1] / 2.0);
                (self.solver, found) = (Solver::SinglePools, std::mem::take(&mut self.known));
            }
            _ => {}
        }
        for stride in STRIDES {
            self.solves_left = solves;
            self.sweep(0, whole.clone(), stride);
            if stride == 0.0 && self.solves_left > 0 {
                break;
            }
            self.is_proven = false;
        }
        (found.into_iter().chain(self.known).filter_map(|(_, own)| own).collect(), self.is_proven)
    }

    /// The best of the plans that use least of one thing, to a hundredth, whatever the budget.
    pub fn least_of(&mut self, at: usize) -> Option<Alternative> {
        let mut most = self.unlimited();
        let (mut least, mut too_little) = (self.best_within(&most)?.clone(), None);
        loop {
            let amount = least.amounts[at];
            let is_near =
                |too_little: f64| amount - too_little <= self.steps[at].max(0.01 * amount);
            if amount < LEAST_STEP || too_little.is_some_and(is_near) {
                return Some(least);
            }
            most[at] = too_little.map_or(0.0, |too_little| amount.midpoint(too_little));
            match self.best_within(&most) {
                Some(smaller) => least = smaller.clone(),
                None => too_little = Some(most[at]),
            }
        }
    }

    /// None also if that is not known, and no solve is left.
    fn best_within(&mut self, most: &Amounts) -> Option<&Alternative> {
        let settles_it = |(wider, found): &(Amounts, Option<Alternative>)| {
            most.fits_in(wider) && found.as_ref().is_none_or(|found| found.amounts.fits_in(most))
        };
        if let Some(place) = self.known.iter().rposition(settles_it) {
            return self.known[place].1.as_ref();
        }
        self.solves_left = self.solves_left.checked_sub(1)?;
        let (found, is_proven) =
            self.solve(self.problem.limits().within(most.as_part_of(self.limits)));
        self.is_proven &= is_proven;
        let found = found.map(|found| Alternative::new(self.problem, found, self.limits));
        // A mix is searched with the watts of a full load, which its own may pass.
        self.known.push((most.clone(), found.filter(|found| found.amounts.fits_in(most))));
        self.known.last()?.1.as_ref()
    }

    fn solve(&self, limits: Limits) -> (Option<Vec<Allocation>>, bool) {
        let work = &mut SearchBudget::one_of(self.members);
        let Solver::OneMix(mixer) = &self.solver else {
            let with_mixes = matches!(self.solver, Solver::SeveralMixes);
            return best_of(&self.problem.with_limits(limits), with_mixes, work);
        };
        let pools = mixer.best_within(&limits, 1.0, &|_| Sizes::ANY, work);
        match pools.and_then(Allocation::of_pools).map(|mix| vec![mix]) {
            // The search takes a pool to hold at any load below its most, which a batch wait can undo.
            Some(mix) if !holds(self.problem, &mix) => {
                (best_of(&self.problem.with_limits(limits), false, work).0, false)
            }
            found => (found, !work.exhausted),
        }
    }

    /// Lowers the limits from the one at `at` on. Returns the most that any plan within them used.
    fn sweep(&mut self, at: usize, mut most: Amounts, stride: f64) -> Option<Amounts> {
        if at == most.len() {
            return Some(self.best_within(&most)?.amounts.clone());
        }
        let mut all: Option<Amounts> = None;
        while let Some(used) = self.sweep(at + 1, most.clone(), stride) {
            let amount = used[at].min(most[at]);
            all = Some(all.map_or_else(|| used.clone(), |all| all.most(&used)));
            if amount < LEAST_STEP {
                break;
            }
            most[at] = (amount - self.steps[at].max(stride * amount)).max(0.0);
        }
        all
    }
}
