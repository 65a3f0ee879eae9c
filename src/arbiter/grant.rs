//! One member's part of a budget, as its controller keeps it.

use serde::{Deserialize, Serialize};

use super::amounts::Amounts;
use super::budget::Budget;
use super::order::Standing;
use crate::base::limits::Limits;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub budget: String,
    /// What it plans within.
    pub planned: Limits,
    /// What it may occupy now. That is less while it waits for a release, and more while it moves to a
    /// smaller plan.
    pub allowed: Limits,
    /// Set until the arbiter has seen what it runs. Until then it neither grows nor gives anything up.
    pub is_provisional: bool,
    /// The highest forecast that `planned` was made for, or leaves room for. None if it had none.
    pub covered_rps: Option<f64>,
    pub standing: Option<Standing>,
    /// Whether the budget is too small for every member to have its best.
    pub is_scarce: bool,
    /// Whether the budget keeps it from holding its SLO at its present load.
    pub is_short: bool,
    /// Since when it has used more than is planned, and released none of that.
    pub owing_since: Option<f64>,
    pub reprieve: Option<Reprieve>,
}

/// The member failed to release, so for a time the others are planned around what it then used.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reprieve {
    pub until: f64,
    pub kept: Limits,
}

impl Grant {
    /// For a pipeline that has just joined.
    pub fn provisional(budget: &Budget) -> Self {
        let nothing = Amounts::none(&budget.limits).as_part_of(&budget.limits);
        Self {
            budget: budget.name.clone(),
            planned: nothing.clone(),
            allowed: nothing,
            is_provisional: true,
            covered_rps: None,
            standing: None,
            is_scarce: false,
            is_short: false,
            owing_since: None,
            reprieve: None,
        }
    }

    /// What it allows of the budget's `limits`. Where the arbiter has had no say yet, that is what is used.
    pub fn entitles_to(&self, used: &Amounts, limits: &Limits) -> Amounts {
        let known = |allowed: f64, used: f64| match allowed.is_finite() {
            true if self.is_provisional => allowed.max(used),
            true => allowed,
            false => used,
        };
        Amounts::allowed_by(&self.allowed, limits).with(used, known)
    }

    pub fn is_waiting(&self) -> bool {
        !Amounts::whole(&self.planned).fits_in(&Amounts::whole(&self.allowed))
    }
}
