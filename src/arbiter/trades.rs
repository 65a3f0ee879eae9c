//! Who gave up what, to whom, and what one more GPU would buy.

use serde::Serialize;
use utoipa::ToSchema;

use super::amounts::Amounts;
use super::budget::Budget;
use super::plan::Choice;
use crate::base::limits::Resource;
use crate::base::numbers::{at_most, brief, tidy};
use crate::base::reason::{BudgetReason, Precedence};

const MOST_NAMED: usize = 5;

/// Against the plan that the member would have on its own.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct GaveUp {
    /// The load for which it no longer holds its SLO.
    pub rate_rps: f64,
    pub accuracy: f64,
    /// What it pays more. It is negative if it pays less.
    pub cost_per_hour: f64,
    /// The limits that leave no room for its own plan.
    pub lacks: Vec<String>,
    /// Up to five members that use most of those.
    pub to: Vec<Recipient>,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Recipient {
    pub pipeline: String,
    #[serde(rename = "for")]
    pub precedence: Precedence,
}

impl GaveUp {
    pub fn reason(&self) -> BudgetReason {
        let Self { rate_rps, accuracy, cost_per_hour, .. } = *self;
        let to = self.to.iter().map(|it| (it.pipeline.clone(), it.precedence)).collect();
        BudgetReason::GaveUp { rate_rps, accuracy, cost_per_hour, lacks: self.lacks.clone(), to }
    }
}

/// None if the member has its best.
pub fn gave_up(budget: &Budget, member: usize, rate_rps: f64, choice: &Choice) -> Option<GaveUp> {
    let (own, best) = (choice.of(member), &choice.bids[member][0]);
    let cost_per_hour = tidy(own.totals.cost_per_hour - best.totals.cost_per_hour);
    let accuracy = best.totals.accuracy.zip(own.totals.accuracy);
    let accuracy = accuracy.map_or(0.0, |(best, own)| (1e9 * (best - own)).round() / 1e9);
    if !own.standing.is_worse_than(best.standing) && cost_per_hour <= 0.0 && accuracy <= 0.0 {
        return None;
    }
    let others = || (0..choice.picks.len()).filter(|&other| other != member);
    let taken = Amounts::total(others().map(|other| &choice.of(other).amounts), &budget.limits);
    let is_lacking = |&(at, (_, most)): &(usize, _)| !at_most(taken[at] + best.amounts[at], most);
    let lacking = Vec::from_iter(budget.limits.on_resources().enumerate().filter(is_lacking));
    let share_held = |other: usize| -> f64 {
        lacking.iter().map(|&(at, (_, most))| choice.of(other).amounts[at] / most.max(1e-9)).sum()
    };
    let mut holders = Vec::from_iter(others().filter(|&other| share_held(other) > 0.0));
    holders.sort_by(|&a, &b| share_held(b).total_cmp(&share_held(a)));
    let recipient = |&other: &usize| {
        let (its, bid) = (&budget.pipelines[other], choice.of(other));
        let could_hold_on_less = choice.bids[other].iter().any(|less| {
            let frees = |&(at, _): &(usize, _)| less.amounts[at] < bid.amounts[at];
            less.standing.is_held()
                && less.amounts.fits_in(&bid.amounts)
                && lacking.iter().any(frees)
        });
        let precedence = match () {
            _ if its.is_guaranteed(&bid.amounts, &budget.limits) => Precedence::Guarantee,
            _ if !could_hold_on_less => Precedence::Slo,
            _ if its.priority > budget.pipelines[member].priority => Precedence::Priority,
            _ => Precedence::FairShare,
        };
        Recipient { pipeline: its.name.clone(), precedence }
    };
    Some(GaveUp {
        rate_rps: brief(rate_rps * (1.0 - own.standing.served)),
        accuracy,
        cost_per_hour,
        lacks: lacking.iter().map(|(_, (resource, _))| resource.name()).collect(),
        to: holders.iter().take(MOST_NAMED).map(recipient).collect(),
    })
}

/// How the joint plan changes if one limit is one higher.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct OneMore {
    /// The key of `max_gpus`. Null if that is one number.
    pub gpu: Option<String>,
    /// The members whose plans change. Empty if it buys nothing.
    pub changes: Vec<Gain>,
}

/// Each figure is the change in it.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Gain {
    pub pipeline: String,
    /// The share of its load for which it holds its SLO.
    pub served_share: f64,
    pub accuracy: f64,
    pub cost_per_hour: f64,
}

pub fn one_more(budget: &Budget, resource: Resource, before: &Choice, after: &Choice) -> OneMore {
    let change = |new: f64, old: f64| (1e9 * (new - old)).round() / 1e9;
    let gain = |(index, pipeline): (usize, &str)| {
        let (old, new) = (before.of(index), after.of(index));
        let accuracies = new.totals.accuracy.zip(old.totals.accuracy);
        let gain = Gain {
            pipeline: pipeline.to_owned(),
            served_share: brief(new.standing.served - old.standing.served),
            accuracy: accuracies.map_or(0.0, |(new, old)| change(new, old)),
            cost_per_hour: change(new.totals.cost_per_hour, old.totals.cost_per_hour),
        };
        ([gain.served_share, gain.accuracy, gain.cost_per_hour] != [0.0; 3]).then_some(gain)
    };
    // Without the GPU, another choice is only a tie.
    let all = (0..after.picks.len()).map(|index| &after.of(index).amounts);
    let needs_it = !Amounts::total(all, &budget.limits).fits_in(&Amounts::whole(&budget.limits));
    let changes = budget.names().enumerate().filter(|_| needs_it).filter_map(gain).collect();
    let Resource::Gpus(Some(key)) = resource else { return OneMore { gpu: None, changes } };
    OneMore { gpu: Some(key.to_owned()), changes }
}
