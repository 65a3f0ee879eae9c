//! Prices for the rows, from the linear program in which members may mix their options.
//!
//! A choice that keeps to every row costs at most what the rows' limits are worth, at any prices. The
//! cheapest options of all members leave a `gap` to that, and a choice can spend only so much on dearer
//! ones. Good prices make the gap small, and rounding in them can cost time but never the optimum.

use std::iter::zip;

use super::row::{Open, Row, narrow};
use crate::planner::{Column, Simplex};

const PENALTY: f64 = 1e3;
/// Where one row is to be minimised, the others are kept clear by only this share as much.
const BESIDE_THE_GOAL: f64 = 0.01;
const MOST_COLUMNS: usize = 100;
/// The gap, in the units of an implied row.
const WHOLE_GAP: f64 = 1e9;

/// A member that still has a choice.
pub struct Free {
    pub member: usize,
    pub options: Vec<usize>,
    /// For each option, one for each row: what it adds above the member's least.
    pub amounts: Vec<Vec<i64>>,
    /// For each option: what it costs above the member's cheapest.
    pub reduced_costs: Vec<f64>,
}

pub struct Priced {
    /// An option for each member, which is the only one of those that are not free.
    pub picks: Vec<usize>,
    pub free: Vec<Free>,
    /// For each row that can bind: its limit above the members' least, and the price of a unit.
    pub slacks: Vec<i64>,
    pub prices: Vec<f64>,
    /// So many of the rows come first, and are implied by the others.
    pub implied: usize,
    /// Whether the last row is to be minimised.
    pub has_a_goal: bool,
    pub gap: f64,
}

pub fn cost(amounts: &[i64], prices: &[f64]) -> f64 {
    zip(amounts, prices).map(|(&amount, price)| amount as f64 * price).sum()
}

impl Priced {
    /// None if no choice keeps to the rows.
    pub fn new(rows: &[Row], mut open: Open, has_a_goal: bool) -> Option<Self> {
        narrow(rows, &mut open).then_some(())?;
        let (others, goal) = rows.split_at(rows.len() - usize::from(has_a_goal));
        let mut rows = Vec::from_iter(others.iter().filter(|row| row.can_bind(&open)));
        rows.sort_by_key(|row| !row.is_implied);
        rows.extend(goal);
        let least = Vec::from_iter(rows.iter().map(|row| row.least(&open)));
        let free = |(member, options): (usize, &Vec<usize>)| {
            let above_the_least = |&option: &usize| {
                zip(&rows, &least).map(|(row, own)| row.of(member, option) - own[member]).collect()
            };
            let amounts = options.iter().map(above_the_least).collect();
            Free { member, options: options.clone(), amounts, reduced_costs: Vec::new() }
        };
        let mut priced = Self {
            picks: open.iter().map(|own| own[0]).collect(),
            free: open.iter().enumerate().filter(|(_, own)| own.len() > 1).map(free).collect(),
            slacks: zip(&rows, &least)
                .map(|(row, own)| row.most - own.iter().sum::<i64>())
                .collect(),
            prices: Vec::new(),
            implied: rows.iter().filter(|row| row.is_implied).count(),
            has_a_goal,
            gap: 0.0,
        };
        priced.round_slacks_down();
        priced.prices = priced.best_prices();
        priced.find_reduced_costs().then_some(priced)
    }

    /// Where every option takes GPUs in fours, 7 spare ones are 4.
    fn round_slacks_down(&mut self) {
        for (row, slack) in self.slacks.iter_mut().enumerate() {
            let mut divisor = 0;
            for amounts in self.free.iter().flat_map(|free| &free.amounts) {
                let mut rest = amounts[row];
                while rest > 0 && divisor != 1 {
                    (divisor, rest) = (rest, divisor % rest);
                }
            }
            *slack -= *slack % divisor.max(1);
        }
    }

    /// The totals if each member takes its cheapest option.
    fn cheapest(&self, prices: &[f64]) -> Vec<i64> {
        let mut totals = vec![0; prices.len()];
        for free in &self.free {
            let costs = free.amounts.iter().map(|amounts| (cost(amounts, prices), amounts));
            let Some((_, amounts)) = costs.min_by(|a, b| a.0.total_cmp(&b.0)) else { continue };
            zip(&mut totals, amounts).for_each(|(total, amount)| *total += amount);
        }
        totals
    }

    /// Those of the mix that keeps furthest clear of the limits. Each column is a whole choice, the
    /// cheapest at the prices so far.
    fn best_prices(&self) -> Vec<f64> {
        let scales = Vec::from_iter(self.slacks[self.implied..].iter().map(|&it| it.max(1) as f64));
        let for_units = |scaled: &[f64]| {
            let own = zip(scaled, &scales).map(|(price, scale)| price / scale);
            Vec::from_iter(std::iter::repeat_n(0.0, self.implied).chain(own))
        };
        let column = |stage, objective, uses| Column { stage, objective, uses, excess_ms: 0.0 };
        let choice = |scaled: &[f64]| {
            let totals = self.cheapest(&for_units(scaled));
            let uses = zip(&totals[self.implied..], &scales).map(|(&it, scale)| it as f64 / scale);
            column(0, 0.0, uses.collect())
        };
        let bounds = vec![1.0; scales.len()];
        let mut clearance = vec![if self.has_a_goal { BESIDE_THE_GOAL } else { 1.0 }; scales.len()];
        clearance.last_mut().into_iter().for_each(|last| *last = 1.0);
        let first = vec![choice(&bounds), column(1, 0.0, vec![0.0; scales.len()])];
        let (mut simplex, mut scaled) = (Simplex::new(&bounds, first, PENALTY), bounds);
        simplex.add(column(1, -1.0, clearance));
        for _ in 0..MOST_COLUMNS {
            simplex.optimize();
            scaled = simplex.prices().collect();
            let next = choice(&scaled);
            let least: f64 = zip(&next.uses, &scaled).map(|(used, price)| used * price).sum();
            let is_hopeless = least > 1.001 * scaled.iter().sum::<f64>();
            if is_hopeless || !simplex.wants(0, least) {
                break;
            }
            simplex.add(next);
        }
        for_units(&scaled)
    }

    /// False if even the cheapest options cost too much.
    fn find_reduced_costs(&mut self) -> bool {
        let worth = cost(&self.slacks, &self.prices);
        self.gap = worth * (1.0 + 1e-11) + 1e-12 - cost(&self.cheapest(&self.prices), &self.prices);
        for free in &mut self.free {
            let costs = Vec::from_iter(free.amounts.iter().map(|own| cost(own, &self.prices)));
            let least = costs.iter().copied().fold(f64::MAX, f64::min);
            free.reduced_costs = costs.iter().map(|cost| cost - least).collect();
        }
        self.gap >= 0.0
    }

    /// That the reduced costs stay within the gap.
    pub fn as_row(&self) -> Row {
        let mut amounts = vec![Vec::new(); self.picks.len()];
        for free in &self.free {
            let own = &mut amounts[free.member];
            for (&option, reduced_cost) in zip(&free.options, &free.reduced_costs) {
                own.resize(own.len().max(option + 1), 0);
                own[option] = (WHOLE_GAP * (reduced_cost / self.gap).min(2.0)) as i64;
            }
        }
        let mut row = Row::new(amounts, WHOLE_GAP as i64);
        row.is_implied = true;
        row
    }
}
