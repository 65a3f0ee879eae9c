//! Chooses for one member after another, keeping each partial choice that could still keep to the rows
//! and that no other beats. If there are too many, the cheapest are kept.

use std::iter::zip;

use super::prices::{Free, Priced, cost};

/// In sorted order, a partial choice that beats another is nearly always one of the last few.
const RIVALS: usize = 12;

pub struct Beam<'a> {
    priced: &'a Priced,
    steps: Vec<Step<'a>>,
}

/// One member's turn.
struct Step<'a> {
    member: usize,
    /// Those within the gap, with their amounts.
    options: Vec<(usize, &'a [i64])>,
    /// After it, a total above this cannot be completed...
    ceilings: Vec<i64>,
    /// ...and one below this is no better than this, as the later members cannot use the difference.
    floors: Vec<i64>,
    most_cost: f64,
}

struct Partial {
    /// Where its totals begin.
    start: usize,
    cost: f64,
    /// Its place in the step before, and the option that it adds.
    link: (usize, usize),
}

pub struct Found {
    /// If a row is to be minimised, the best that was found.
    pub picks: Option<Vec<usize>>,
    pub is_exact: bool,
}

impl<'a> Beam<'a> {
    pub fn new(priced: &'a Priced) -> Self {
        // Members whose second option is nearly as good go last, where they can fill what is left.
        let second = |free: &Free| {
            let mut costs = free.reduced_costs.clone();
            *costs.select_nth_unstable_by(1, f64::total_cmp).1
        };
        let mut last_first = Vec::from_iter(priced.free.iter().map(|free| (second(free), free)));
        last_first.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut ceilings, mut floors) = (priced.slacks.clone(), priced.slacks.clone());
        if let Some(goal) = floors.last_mut().filter(|_| priced.has_a_goal) {
            *goal = 0;
        }
        let (mut steps, mut later_cost) = (Vec::new(), 0.0);
        for (_, free) in last_first {
            let within = (0..free.options.len()).filter(|&at| free.reduced_costs[at] <= priced.gap);
            let options =
                Vec::from_iter(within.map(|at| (free.options[at], &free.amounts[at][..])));
            let step = Step {
                member: free.member,
                options,
                ceilings: ceilings.clone(),
                floors: floors.clone(),
                most_cost: cost(&priced.slacks, &priced.prices) * (1.0 + 1e-11) - later_cost,
            };
            let all = || step.options.iter().map(|(_, amounts)| amounts);
            for row in 0..ceilings.len() {
                ceilings[row] -= all().map(|amounts| amounts[row]).min().unwrap_or(0);
                floors[row] -= all().map(|amounts| amounts[row]).max().unwrap_or(0);
            }
            later_cost += all().map(|own| cost(own, &priced.prices)).fold(f64::MAX, f64::min);
            steps.push(step);
        }
        steps.reverse();
        Self { priced, steps }
    }

    pub fn search(&self, width: usize, work_left: &mut usize) -> Found {
        let rows = self.priced.slacks.len();
        let (mut totals, mut is_exact) = (vec![0; rows], true);
        let mut partials = vec![Partial { start: 0, cost: 0.0, link: (0, 0) }];
        let mut links = Vec::new();
        for step in &self.steps {
            *work_left = work_left.saturating_sub(partials.len() * step.options.len());
            (partials, totals) = self.extend(step, &partials, &totals);
            partials = self.unbeaten(partials, &totals);
            if partials.len() > width {
                partials.sort_by(|a, b| a.cost.total_cmp(&b.cost));
                partials.truncate(width);
                is_exact = false;
            }
            links.push(Vec::from_iter(partials.iter().map(|partial| partial.link)));
        }
        let goal = |&place: &usize| totals[partials[place].start..][..rows].last().copied();
        let picks = (0..partials.len()).min_by_key(goal).map(|mut place| {
            let mut picks = self.priced.picks.clone();
            for (step, links) in zip(&self.steps, &links).rev() {
                (place, picks[step.member]) = links[place];
            }
            picks
        });
        Found { picks, is_exact }
    }

    fn extend(
        &self,
        step: &Step,
        partials: &[Partial],
        totals: &[i64],
    ) -> (Vec<Partial>, Vec<i64>) {
        let (mut longer, mut sums) = (Vec::new(), Vec::new());
        for (place, partial) in partials.iter().enumerate() {
            for &(option, amounts) in &step.options {
                let start = sums.len();
                let added = zip(&totals[partial.start..], amounts).map(|(total, own)| total + own);
                sums.extend(zip(added, &step.floors).map(|(total, &floor)| total.max(floor)));
                let cost = cost(&sums[start..], &self.priced.prices);
                let fits = zip(&sums[start..], &step.ceilings).all(|(total, most)| total <= most);
                match fits && cost <= step.most_cost + 1e-12 {
                    true => longer.push(Partial { start, cost, link: (place, option) }),
                    false => sums.truncate(start),
                }
            }
        }
        (longer, sums)
    }

    fn unbeaten(&self, mut partials: Vec<Partial>, totals: &[i64]) -> Vec<Partial> {
        let (implied, rows) = (self.priced.implied, self.priced.slacks.len());
        let own = |partial: &Partial| &totals[partial.start + implied..partial.start + rows];
        partials.sort_by_key(own);
        let mut kept = Vec::<Partial>::new();
        for partial in partials {
            let beats_it = |rival| zip(own(rival), own(&partial)).all(|(its, own)| its <= own);
            if !kept.iter().rev().take(RIVALS).any(beats_it) {
                kept.push(partial);
            }
        }
        kept
    }
}
