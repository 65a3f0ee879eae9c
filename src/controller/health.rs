//! Whether the replicas that really run hold the SLO.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::fleet::Fleet;
use super::observe::Belief;
use super::route;
use crate::base::numbers::brief;
use crate::planner::highest_rate;

/// The model is good to a few percent, so a load this little over capacity may still be held.
const MODEL_ERROR: f64 = 1.03;

/// It is about what really runs, and not about the advice.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = DecisionHealth)]
pub struct Health {
    pub state: HealthState,
    /// The most that the ready replicas carry within the SLO. Null unless reports show them.
    pub ready_capacity_rps: Option<f64>,
    /// The load above that.
    pub short_rps: Option<f64>,
    /// The share of requests that miss the SLO, as reported or as estimated from reported latency.
    pub missed_share: Option<f64>,
    /// The share of the SLO's allowance of misses that is left, over about the last day. Misses
    /// are estimated where no latency is reported.
    pub allowance_left: Option<f64>,
}

/// `missed`: latency, a backlog or too few ready replicas show that the SLO is being missed.
/// `at_risk`: it holds, but fewer replicas are ready than the forecast needs. `unknown`: there is
/// no fresh report of latency, nor of both the load and the pods.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum HealthState {
    Held,
    AtRisk,
    Missed,
    #[default]
    Unknown,
}

impl HealthState {
    pub const ALL: [(Self, &str); 4] = [
        (Self::Held, "held"),
        (Self::AtRisk, "at_risk"),
        (Self::Missed, "missed"),
        (Self::Unknown, "unknown"),
    ];
}

/// What the ready replicas should carry, on the variants that callers use. Without reports, that
/// is the most that they could.
pub(super) fn capacity_rps(belief: &Belief, fleets: &[Fleet]) -> Option<f64> {
    let ready = route::ready(&belief.problem, fleets, |pool| {
        pool.in_use.as_ref().unwrap_or(&pool.serving)
    })?;
    if ready.iter().any(|allocation| allocation.main.replicas == 0) {
        return Some(0.0);
    }
    Some(highest_rate(&belief.problem.at_rate(belief.rate_rps()), &ready))
}

impl Health {
    pub(super) fn of(
        belief: &Belief,
        fleets: &[Fleet],
        capacity_rps: Option<f64>,
        spent_share: Option<f64>,
    ) -> Self {
        let allowance = belief.problem.slo().tail();
        let is_idle = fleets.iter().any(|fleet| fleet.wanted == 0) && belief.idle.is_some();
        let load_rps = belief.load.map(|load| if is_idle { 0.0 } else { load.rate_rps });
        let is_over = |margin: f64| {
            load_rps.zip(capacity_rps).is_some_and(|(load, capacity)| load > margin * capacity)
        };
        let ready_rps = capacity_rps.filter(|_| fleets.iter().all(Fleet::has_report));
        let short_rps = load_rps.zip(ready_rps).map(|(load, ready)| (load - ready).max(0.0));
        let lacks_replicas = |fleet: &Fleet| {
            let is_alone = fleet.pools.len() == 1 && fleet.wanted > 0;
            (is_alone && fleet.pools[0].ready < fleet.needed)
                || fleet.pools.iter().any(|pool| pool.ready < pool.planned)
        };
        let state = match belief.missed_share {
            _ if belief.backlogs.iter().any(|&waiting| waiting >= 1.0) => HealthState::Missed,
            Some(share) if share > allowance * (1.0 + 1e-9) => HealthState::Missed,
            None if is_over(MODEL_ERROR) => HealthState::Missed,
            None if short_rps.is_none() => HealthState::Unknown,
            _ if is_over(1.0) || fleets.iter().any(lacks_replicas) => HealthState::AtRisk,
            _ => HealthState::Held,
        };
        let left = |spent: f64| ((1.0 - spent / allowance).max(0.0) * 100.0).round() / 100.0;
        Self {
            state,
            ready_capacity_rps: ready_rps.map(brief),
            short_rps: short_rps.map(brief),
            missed_share: belief.missed_share.map(|share| brief((share * 1e6).round() / 1e6)),
            allowance_left: spent_share.map(left),
        }
    }
}
