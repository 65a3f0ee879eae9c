//! What comes first when a budget is too small for all.

use std::iter::zip;

use serde::{Deserialize, Serialize};

use super::amounts::Amounts;
use super::budget::{Budget, Member};
use super::knapsack::{Knapsack, Level, Row};
use crate::base::reason::Totals;
use crate::pipeline::{Goal, Objective};

/// Resources count to a millionth, and squared losses to a millionth of that.
const RESOURCE_UNITS: f64 = 1e6;
const LOSS_UNITS: f64 = 1e12;
/// Taking something from a member counts this share more than giving it, so that it stays given.
const STICKINESS: f64 = 0.25;
/// A member that wants nothing of the budget may still have alternatives that do.
const LEAST_SIZE: f64 = 1e-3;
/// Added to costs and watts, so that a loss has a size even where the best plan is free.
const NEXT_TO_NOTHING: f64 = 0.01;

/// How well a member does.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// The share of its load that it holds the SLO for.
    pub served: f64,
    /// The same for its forecast, once it holds it for all its load.
    pub covered: f64,
    /// Whether it holds it for all of that, and has the standbys that it needs.
    pub is_ready: bool,
    /// The share of its own goal that it gives up, from 0 to 1.
    pub loss: f64,
}

impl Standing {
    pub const FULL: Self = Self { served: 1.0, covered: 1.0, is_ready: true, loss: 0.0 };

    pub fn serving(served: f64) -> Self {
        Self { served, covered: 0.0, is_ready: false, loss: 0.0 }
    }

    /// Against the plan that the member would have on its own. The last of each is its batch sizes' sum.
    pub fn beside(objective: Objective, own: (Totals, f64), best: (Totals, f64)) -> Self {
        let terms = |(totals, batches): (Totals, f64)| {
            let reward = objective.accuracy.unwrap_or(0.0) * totals.accuracy.unwrap_or(0.0);
            let cost = objective.cost.unwrap_or(0.0) * totals.cost_per_hour;
            (reward, cost + objective.batch.unwrap_or(0.0) * batches)
        };
        let of_less = |own: f64, best: f64| (own - best) / (own + NEXT_TO_NOTHING);
        let loss = match objective.goal {
            Goal::Cost => of_less(own.0.cost_per_hour, best.0.cost_per_hour),
            Goal::Energy => of_less(own.0.power_w.unwrap_or(0.0), best.0.power_w.unwrap_or(0.0)),
            Goal::Weighted if terms(best) != (0.0, 0.0) => {
                let (own, best) = (terms(own), terms(best));
                let lost = (best.0 - best.1) - (own.0 - own.1);
                lost / (best.0 + best.1 + lost.max(0.0))
            }
            Goal::Accuracy | Goal::Weighted => {
                own.0.accuracy.zip(best.0.accuracy).map_or(0.0, |(own, best)| 1.0 - own / best)
            }
        };
        Self { loss: if loss > 1e-9 { loss } else { 0.0 }, ..Self::FULL }
    }

    pub fn is_held(self) -> bool {
        self.served == 1.0
    }

    pub fn is_worse_than(self, other: Self) -> bool {
        let rank = |it: Self| (it.served, it.covered, it.is_ready, -it.loss);
        rank(self) < rank(other)
    }
}

/// What a member would use, and how well it would do.
#[derive(Debug, Clone)]
pub struct Bid {
    pub amounts: Amounts,
    pub standing: Standing,
    pub totals: Totals,
}

impl Bid {
    pub fn nothing(budget: &Budget) -> Self {
        let totals = Totals { cost_per_hour: 0.0, power_w: None, accuracy: None };
        Self { amounts: Amounts::none(&budget.limits), standing: Standing::serving(0.0), totals }
    }
}

/// The largest share of any limit that a member's own plan would take.
fn size(alone: &Amounts, budget: &Budget) -> f64 {
    let shares = alone.with(&Amounts::whole(&budget.limits), |own, whole| own / whole.max(own));
    shares.iter().copied().fold(LEAST_SIZE, f64::max)
}

/// What a standing costs in one level, for a member of some size.
type Cost = fn(Standing, f64) -> f64;

/// Each is settled for every priority, from the highest, before the next one is for any.
///
/// Equals share by squares, which make two small losses better than one of their sum. A large member frees
/// more by the same loss, so without its size as a weight it would be made to lose more.
const TIERS: [&[Cost]; 4] = [
    &[|it, _| f64::from(it.served == 0.0)],
    &[|it, _| f64::from(!it.is_held()), |it, _| (1.0 - it.served).powi(2)],
    &[|it, _| f64::from(!it.is_ready), |it, _| (1.0 - it.covered).powi(2)],
    &[|it, size| size * it.loss.powi(2)],
];

pub struct Order<'a> {
    pub budget: &'a Budget,
    /// For each member. The first is its own plan, and the last ones of all must fit together.
    pub bids: &'a [Vec<Bid>],
    /// How each member stands now, if they are live.
    pub before: &'a [Option<Standing>],
    /// The partial choices that the search may try.
    pub work: usize,
}

impl Order<'_> {
    /// The best bid for each member, and whether that is proven.
    pub fn choose(&self) -> (Vec<usize>, bool) {
        let mut knapsack = self.knapsack();
        knapsack.settle(&self.levels());
        (knapsack.picks, knapsack.is_proven)
    }

    /// The same, if a quick look finds room for every member to have its guarantee, its SLO and its forecast.
    pub fn choose_if_all_are_ready(&self) -> Option<(Vec<usize>, bool)> {
        let has_one = |own: &Vec<Bid>| own.iter().any(|bid| bid.standing.is_ready);
        let mut first = self.guarantees();
        first.push(self.level(&self.all(), |_, bid| i64::from(!bid.standing.is_ready)));
        let mut knapsack = self.knapsack();
        (self.bids.iter().all(has_one) && knapsack.give_each_its_best(&first)).then(|| {
            knapsack.settle(&self.levels());
            (knapsack.picks, knapsack.is_proven)
        })
    }

    /// Leaves out the members to whom it makes no difference.
    fn level(&self, members: &[usize], cost: impl Fn(usize, &Bid) -> i64) -> Level {
        let costs = |&member: &usize| {
            (member, Vec::from_iter(self.bids[member].iter().map(|bid| cost(member, bid))))
        };
        members
            .iter()
            .map(costs)
            .filter(|(_, own)| own.iter().any(|&cost| cost != own[0]))
            .collect()
    }

    fn all(&self) -> Vec<usize> {
        (0..self.bids.len()).collect()
    }

    fn knapsack(&self) -> Knapsack {
        // Rounding down lets six sixths of a GPU fit in one.
        let units = |amount: f64| (amount * RESOURCE_UNITS + 1e-3) as i64;
        let row = |(at, &most): (usize, &f64)| {
            // What is over the limit anyway must not make a sum overflow.
            let amount = |bid: &Bid| units(bid.amounts[at]).min(units(most) + 1);
            Row::new(
                self.bids.iter().map(|own| own.iter().map(amount).collect()).collect(),
                units(most),
            )
        };
        let rows = Amounts::whole(&self.budget.limits).iter().enumerate().map(row).collect();
        Knapsack::new(rows, &Vec::from_iter(self.bids.iter().map(Vec::len)), self.work)
    }

    /// Guarantees of different kinds may not all fit, so they too have a level for each priority.
    fn guarantees(&self) -> Vec<Level> {
        let due = Vec::from_iter(
            zip(&self.budget.pipelines, self.bids).map(|(it, own)| self.due(it, own)),
        );
        let is_broken = |member: usize, bid: &Bid| {
            due[member].is_some_and(|due| bid.standing.is_worse_than(due))
        };
        let level =
            |class: &Vec<usize>| self.level(class, |member, bid| is_broken(member, bid).into());
        self.budget.classes().iter().map(level).collect()
    }

    fn levels(&self) -> Vec<Level> {
        let (mut levels, classes) = (self.guarantees(), self.budget.classes());
        let sizes = Vec::from_iter(self.bids.iter().map(|own| size(&own[0].amounts, self.budget)));
        let in_loss_units = |cost: Cost, member: usize, bid: &Bid| {
            let cost = |standing| cost(standing, sizes[member]);
            let own = cost(bid.standing);
            let before = self.before.get(member).copied().flatten().map_or(own, cost);
            (LOSS_UNITS * (own + STICKINESS * (own - before).max(0.0))).ceil() as i64
        };
        for tier in TIERS {
            for class in &classes {
                let level = |&cost: &Cost| {
                    self.level(class, |member, bid| in_loss_units(cost, member, bid))
                };
                levels.extend(tier.iter().map(level));
            }
        }
        let in_units = |figure: f64| (figure * RESOURCE_UNITS).round().min(1e15) as i64;
        levels.push(self.level(&self.all(), |_, bid| in_units(bid.totals.cost_per_hour)));
        levels
            .push(self.level(&self.all(), |_, bid| in_units(-bid.totals.accuracy.unwrap_or(0.0))));
        levels.retain(|level| !level.is_empty());
        levels
    }

    /// The best that the member could do within its guarantee.
    fn due(&self, member: &Member, bids: &[Bid]) -> Option<Standing> {
        let (limits, whole) = (&self.budget.limits, Amounts::whole(&self.budget.limits));
        let within = bids
            .iter()
            .filter(|it| member.is_guaranteed(&it.amounts, limits) && it.amounts.fits_in(&whole));
        within.map(|bid| bid.standing).reduce(|a, b| if a.is_worse_than(b) { b } else { a })
    }
}
