//! A pipeline in a budget. It plans within its grant, and keeps what the arbiter must know of it.

mod claim;
mod cut;

use std::iter::zip;

use serde::{Deserialize, Serialize};

pub(super) use cut::cut_to_the_grant;

use super::commit::{Holds, Why, each_of, rival_wait_s, working_watts};
use super::fleet::{Fleet, Pool};
use super::forecast::Demand;
use super::observe::Belief;
use super::{StageDecision, Turn, pools_in};
use crate::arbiter::{Amounts, Grant};
use crate::base::limits::{Limits, Resource};
use crate::base::reason::{BudgetReason, LiveReason, Reason};
use crate::base::resources::Resources;
use crate::pipeline::Pipeline;
use crate::planner::Problem;

/// Rates are claimed in steps of this factor, from the lowest.
const RATE_STEP: f64 = 1.02;
const LOWEST_RPS: f64 = 1e-6;
/// A forecast above what the grant covers waits this long for the arbiter. Planned at once, it could
/// restart replicas on a lighter variant while there are GPUs to be had.
const ANSWER_S: f64 = 10.0;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Membership {
    pub grant: Grant,
    /// In steps. They are claimed for two start-up times, so that a GPU which has moved is of use
    /// before it moves again.
    loads: Holds,
    forecasts: Holds,
    /// For each stage, the steps by which its forecast is below the highest.
    steps_below: Vec<u32>,
    uncovered_since: Option<f64>,
    /// What the decision asks for, and what may be there, which is no less.
    asked: Resources,
    used: Resources,
    /// When the last fall in what is asked for has been acted on.
    acted_at: f64,
    /// Whether it has had only grants since its first decision, which are then part of that.
    pub(super) is_new: bool,
}

/// The grant, as one step keeps to it.
pub struct Share {
    /// None while the grant is provisional.
    pub planned: Option<Limits>,
    pub allowed: Limits,
    /// Nothing is given up for a move that cannot begin.
    pub is_waiting: bool,
    pub covered_rps: f64,
    /// Whether `planned` has room for the standbys that the SLO needs.
    pub has_standbys: bool,
    /// Whether it has had a start-up time to release what it owes without misses.
    pub is_pressed: bool,
}

fn rate_at(step: u32) -> f64 {
    LOWEST_RPS * RATE_STEP.powi(step as i32)
}

fn step_for(rate_rps: f64) -> u32 {
    (rate_rps / LOWEST_RPS).log(RATE_STEP).ceil() as u32
}

/// With no report, `present` is only what was asked for a step ago.
fn occupied(fleet: &Fleet, pool: &Pool) -> u32 {
    if fleet.has_report() { pool.occupied() } else { pool.replicas }
}

fn total(problem: &Problem, fleets: &[Fleet], count: fn(&Fleet, &Pool) -> u32) -> Resources {
    let pools = fleets.iter().enumerate().flat_map(|(index, fleet)| {
        fleet.pools.iter().map(move |pool| each_of(problem, index, pool).times(count(fleet, pool)))
    });
    pools.sum()
}

impl Membership {
    /// With what the pools use already.
    pub(super) fn new<'a>(grant: Grant, pools: impl Iterator<Item = &'a Pool> + Clone) -> Self {
        let total = |count: fn(&Pool) -> u32| {
            pools.clone().filter_map(|pool| Some(pool.each.as_ref()?.times(count(pool)))).sum()
        };
        let (asked, used) = (total(|pool| pool.replicas), total(Pool::occupied));
        let (loads, forecasts, steps_below, uncovered_since) = Default::default();
        Self {
            grant,
            loads,
            forecasts,
            steps_below,
            uncovered_since,
            asked,
            used,
            acted_at: 0.0,
            is_new: false,
        }
    }

    pub fn take(&mut self, grant: &Grant) {
        (self.grant, self.uncovered_since) = (grant.clone(), None);
    }

    pub fn used(&self) -> &Resources {
        &self.used
    }

    pub(super) fn claims_the_same_as(&self, other: &Self) -> bool {
        let rates =
            |it: &Self| (it.loads.replicas(), it.forecasts.replicas(), it.forecasts.is_empty());
        (&self.grant, &self.used, rates(self)) == (&other.grant, &other.used, rates(other))
    }

    /// Pods that were found beyond the grant may be serving, so the arbiter must see them first.
    pub(super) fn notice_found_pods(&mut self, problem: &Problem, fleets: &[Fleet]) {
        let found = total(problem, fleets, occupied);
        self.grant.is_provisional |=
            !found.is_within(&self.used) && !found.fits_in(&self.grant.allowed);
    }

    /// Notes the rates to claim, and holds the demand to what the grant was made for.
    pub(super) fn share(&mut self, belief: &Belief, demand: &mut Demand, now: f64) -> Share {
        if demand.is_known {
            let highest = step_for(demand.highest_rps());
            for (holds, step) in
                [(&mut self.loads, step_for(belief.rate_rps())), (&mut self.forecasts, highest)]
            {
                holds.let_time_pass(0.0, now, now);
                holds.add(step, now + rival_wait_s(belief), Why::Needed);
            }
            self.steps_below =
                demand.stages.iter().map(|own| highest - step_for(own.rate_rps)).collect();
            self.grant.is_provisional |= self.grant.covered_rps.is_none();
        } else {
            (self.loads, self.forecasts) = Default::default();
        }
        let Grant { planned, allowed, is_provisional, covered_rps, .. } = &self.grant;
        let covered_rps = covered_rps.filter(|_| !is_provisional).unwrap_or(f64::MAX);
        let is_uncovered = demand.highest_rps() > covered_rps;
        self.uncovered_since = is_uncovered.then(|| self.uncovered_since.unwrap_or(now));
        if self.uncovered_since.is_some_and(|since| now - since < ANSWER_S) {
            demand.stages.iter_mut().for_each(|own| own.rate_rps = own.rate_rps.min(covered_rps));
        }
        for standby in demand.stages.iter_mut().flat_map(|own| &mut own.standby) {
            *standby = standby.in_a_budget(self.grant.is_scarce);
        }
        let is_waiting = self.grant.is_waiting();
        let with_what_it_has =
            || Amounts::whole(planned).most(&Amounts::whole(allowed)).as_part_of(planned);
        Share {
            planned: (!is_provisional)
                .then(|| if is_waiting { with_what_it_has() } else { planned.clone() }),
            allowed: allowed.clone(),
            is_waiting: is_waiting || *is_provisional,
            covered_rps,
            is_pressed: self.grant.owing_since.is_some_and(|since| now - since > belief.lead_s()),
            has_standbys: !is_provisional && self.grant.standing.is_some_and(|it| it.is_ready),
        }
    }

    /// A release counts once it has been acted on, and where pods are reported, once it has been seen.
    /// `renamed` is what runs beside the pools, under a target's old name.
    pub(super) fn count(
        &mut self,
        problem: &Problem,
        fleets: &[Fleet],
        renamed: Resources,
        now: f64,
    ) {
        let actuation = problem.pipeline().actuation;
        let asked = total(problem, fleets, |_, pool| pool.replicas);
        if !self.asked.is_within(&asked) {
            self.acted_at = now + actuation.delay_s;
        }
        let mut used = total(problem, fleets, occupied) + renamed;
        if self.grant.allowed.on(Resource::Power).is_some() {
            used.watts += working_watts(problem, fleets);
        }
        let shows_it = |fleet: &Fleet| {
            fleet.reported_at().map_or(!actuation.reports_readiness, |at| at > self.acted_at)
        };
        let is_seen = fleets.iter().all(shows_it);
        self.used =
            if is_seen && now >= self.acted_at { used.max(&asked) } else { used.max(&self.used) };
        self.asked = asked.max(&Resources::default());
    }

    /// Says what the budget holds back, in place of blaming a limit that the pipeline does not have.
    pub(super) fn explain(&self, turn: &mut Turn, pipeline: &Pipeline, decided: &[StageDecision]) {
        let is_held_back =
            self.grant.is_waiting() || self.grant.standing.is_some_and(|it| !it.is_ready);
        turn.standing.retain(|reason| match reason {
            Reason::Live(LiveReason::LimitInTheWay { limit, .. }) => {
                let mut granted = self.grant.allowed.on_resources();
                !granted.any(|(resource, _)| resource.limit() == *limit)
                    || pipeline
                        .limits
                        .on_resources()
                        .any(|(resource, _)| resource.limit() == *limit)
            }
            // It would name a size that the grant does not allow.
            Reason::Live(LiveReason::Size { pool: (stage, _), replicas, .. }) => {
                let pools = pools_in(decided, stage).unwrap_or_default();
                !is_held_back || *replicas <= pools.iter().map(|pool| pool.replicas).sum()
            }
            _ => true,
        });
        let budget = || self.grant.budget.clone();
        let held_back = self.grant.standing.and_then(|standing| match standing {
            _ if !standing.is_held() && self.grant.is_short => {
                Some(BudgetReason::Short { budget: budget(), served: standing.served })
            }
            _ if !standing.is_ready => Some(BudgetReason::NoHeadroom(budget())),
            _ => (standing.loss > 0.0).then(|| BudgetReason::GoalGivenUp(budget())),
        });
        let waiting = self.grant.is_waiting().then(|| BudgetReason::Waiting(budget()));
        turn.standing.extend(held_back.into_iter().chain(waiting).map(Reason::Budget));
    }

    /// Each stage's forecast, as it is claimed.
    fn claimed_rps(&self, stages: usize) -> Vec<f64> {
        let below = self.steps_below.iter().chain(std::iter::repeat(&0));
        let rate_rps =
            |(_, below): (_, &u32)| rate_at(self.forecasts.replicas().saturating_sub(*below));
        zip(0..stages, below).map(rate_rps).collect()
    }
}
