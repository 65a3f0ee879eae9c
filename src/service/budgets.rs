//! What is read of a budget: its live grants, and its members' loads from the history.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Serialize;
use utoipa::ToSchema;

use super::Service;
use crate::arbiter::{Amounts, Budget, Standing};
use crate::base::error::Result;
use crate::base::numbers::brief;
use crate::controller::{moment, seconds};

/// Amounts are keyed by what the budget limits: `gpus`, `gpus.KEY`, `cost_per_hour`, `cpus`, `power_w`.
#[derive(Debug, Serialize, ToSchema)]
pub struct Grants {
    pub limits: BTreeMap<String, f64>,
    pub used: BTreeMap<String, f64>,
    pub pipelines: Vec<MemberGrant>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct MemberGrant {
    pub name: String,
    pub priority: i32,
    pub state: GrantState,
    /// What it may occupy now, with what it is lent and does not use.
    pub granted: BTreeMap<String, f64>,
    /// What its replicas use, with those that are starting or leaving.
    pub used: BTreeMap<String, f64>,
    /// What it is to get once other members have released it.
    pub awaited: BTreeMap<String, f64>,
    /// The share of its load for which it holds its SLO, once it has what is awaited.
    pub served_share: f64,
    /// The share of its own goal that it gives up.
    pub goal_given_up: f64,
    /// It did not release what it was asked to, and is not asked again before this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stuck_until: Option<DateTime<Utc>>,
}

/// The first that holds. `short`: the budget keeps it from holding its SLO. `stale`: its load is unknown,
/// so it keeps what it has. `no_headroom`: it has enough for its load, but not for its forecast.
/// `gave_way`: it does less well by its goal than it would on its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum GrantState {
    Short,
    Stale,
    NoHeadroom,
    GaveWay,
    Full,
}

impl MemberGrant {
    pub fn is_short(&self) -> bool {
        self.state == GrantState::Short
    }
}

impl Service {
    pub fn grants(&self, budget: &Budget) -> Grants {
        let (limits, now) = (&budget.limits, seconds(Utc::now()));
        let (mut total, mut pipelines) = (Amounts::none(limits), Vec::new());
        for member in &budget.pipelines {
            let committed = self.slots.get(&member.name).current();
            let joined = committed.state.moved_to(Some(budget));
            let state = joined.as_ref().unwrap_or(&committed.state);
            let Some((grant, used)) = state.grant().zip(state.used()) else { continue };
            let used = Amounts::used_by(used, limits);
            let allowed = grant.entitles_to(&used, limits);
            let awaited = &Amounts::allowed_by(&grant.planned, limits)
                - &Amounts::allowed_by(&grant.allowed, limits);
            let standing = grant.standing.unwrap_or(Standing::FULL);
            total = &total + &used;
            pipelines.push(MemberGrant {
                name: member.name.clone(),
                priority: member.priority,
                state: match () {
                    _ if grant.is_short => GrantState::Short,
                    _ if !state.has_fresh_rate(now) => GrantState::Stale,
                    _ if !standing.is_ready => GrantState::NoHeadroom,
                    _ if standing.loss > 0.0 => GrantState::GaveWay,
                    _ => GrantState::Full,
                },
                granted: allowed.named(limits),
                used: used.named(limits),
                awaited: awaited.named(limits),
                served_share: brief(standing.served),
                goal_given_up: brief(standing.loss),
                stuck_until: grant.reprieve.as_ref().map(|it| moment(it.until.ceil())),
            });
        }
        Grants {
            limits: Amounts::whole(limits).named(limits),
            used: total.named(limits),
            pipelines,
        }
    }

    /// The peak of each of so many minutes from `start`, times `factor`.
    pub async fn peaks_rps(
        &self,
        pipeline: &str,
        start: i64,
        minutes: usize,
        factor: f64,
    ) -> Result<Vec<Option<f32>>> {
        let end = start + 60 * minutes as i64;
        let (history, mut peaks) =
            (self.load_history(pipeline, start..end).await?, vec![None; minutes]);
        for sample in history.between(start, end) {
            peaks[((sample.start - start) / 60) as usize] = Some(factor as f32 * sample.peak_rps);
        }
        Ok(peaks)
    }
}
