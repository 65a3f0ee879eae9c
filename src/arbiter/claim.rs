//! What a live member asks of its budget.

use std::sync::Arc;

use super::grant::Grant;
use crate::base::resources::Resources;
use crate::pipeline::Pipeline;
use crate::planner::Problem;

/// A member as its controller sees it. The default is one that has never been heard of.
#[derive(Debug, Default)]
pub struct Claim {
    pub grant: Option<Grant>,
    /// What its decision asks for, and that with the replicas that are still leaving.
    pub asked: Resources,
    pub used: Resources,
    /// One replica of each stage that has any.
    pub last_replicas: Resources,
    /// None if it needs nothing, or cannot be planned.
    pub need: Option<Need>,
    /// From a rate or a scheduled peak.
    pub has_a_forecast: bool,
    /// Its load is not known, so it may need all that it has.
    pub is_stale: bool,
    /// What is to replace its old replicas does not start.
    pub is_stuck: bool,
    /// Its ready replicas do not carry its load.
    pub is_overloaded: bool,
    /// Every stage can move traffic to a lighter variant at once, so it needs no time to give way.
    pub is_elastic: bool,
    /// Old replicas are to go once new ones serve.
    pub is_replacing: bool,
    /// Some of its replicas are stuck or lost, so it could use room for others beside them.
    pub is_troubled: bool,
    /// Its state cannot be read, so it may be using anything.
    pub is_unreadable: bool,
}

#[derive(Debug)]
pub struct Need {
    /// As it was given. The problems have it as it really behaves.
    pub pipeline: Arc<Pipeline>,
    /// At the forecast, on all that it may run.
    pub open: Problem,
    /// The same on what it runs now, if that is still allowed.
    pub running: Option<Problem>,
    pub load_rps: f64,
    pub standbys: Standbys,
}

/// What the standbys of a member's mixes use.
#[derive(Debug, Default)]
pub struct Standbys {
    /// Those that its SLO needs, where the budget is ample and where it is scarce.
    pub if_ample: Resources,
    pub if_scarce: Resources,
    /// Those that it keeps beyond the first only because its history is short.
    pub cautious: Resources,
}

impl Standbys {
    pub(super) fn needed(&self, is_scarce: bool) -> &Resources {
        if is_scarce { &self.if_scarce } else { &self.if_ample }
    }
}
