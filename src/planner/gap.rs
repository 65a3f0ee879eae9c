//! What is proven of a mixed plan.

use serde::Serialize;
use utoipa::ToSchema;

use crate::base::reason::{MixReason, Reason};
use crate::pipeline::Goal;

/// How far from the best a mixed plan is proven to be, at most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, ToSchema)]
pub struct Gap {
    /// No plan that fits is more accurate by more than this. Only under the goal `accuracy`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    /// None that is as accurate costs less by more than this. Under the goal `cost`, none that fits.
    pub cost_per_hour: f64,
}

impl Gap {
    pub(super) fn none(goal: Goal) -> Self {
        Self { accuracy: (goal == Goal::Accuracy).then_some(0.0), cost_per_hour: 0.0 }
    }

    pub(super) fn reason(self) -> Reason {
        Reason::Mix(MixReason::Gap { accuracy: self.accuracy, cost_per_hour: self.cost_per_hour })
    }
}
