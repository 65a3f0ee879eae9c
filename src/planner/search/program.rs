//! The integer program that one search solves: a candidate for each stage, within caps and the SLO.

use crate::pipeline::Route;
use crate::planner::attributes::{Attribute, Attributes};
use crate::planner::cap::Cap;
use crate::planner::problem::Problem;

#[derive(Debug)]
pub struct Program<'a> {
    pub problem: &'a Problem,
    pub objective: Attributes,
    /// Decides between plans of equal objective. With none, any will do.
    pub tie_break: Option<Attributes>,
    pub caps: &'a [Cap],
    /// Those that the SLO limits, each with the factor that scales its time to `Slo::limit_ms`.
    pub routes: Vec<(&'a Route, f64)>,
    /// No plan's objective is above this.
    pub worst: f64,
    /// Two plans' objectives are equal or at least this far apart. Zero if unknown.
    pub objective_step: f64,
}

impl Program<'_> {
    pub fn seeks_accuracy_alone(&self) -> bool {
        self.objective == Attributes::only(Attribute::AccuracyLoss) && self.tie_break.is_none()
    }
}
