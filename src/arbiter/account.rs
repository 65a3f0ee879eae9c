//! One member's figures in a round of the arbiter.
//!
//! Say a member was allowed 10 GPUs and ran 8, and its grant has just fallen to 5. It has `asked` for 5,
//! and has `used` 8 until three pods are seen gone. It is `entitled` to 5, so it has `held` 5, and it has
//! `reserved` 8, which nobody else can be given.

use super::amounts::Amounts;
use super::budget::Budget;
use super::claim::Claim;
use super::grant::{Grant, Reprieve};

/// Replicas that are no longer asked for must have gone after this long, and the actuation delay.
const LEAVING_S: f64 = 120.0;
/// A move to a smaller plan replaces a quarter at a time, and may take this many start-ups more.
const MOVING_STARTUPS: f64 = 5.0;
/// A member that has begun no move this long after its plan was lowered is not going to.
const BEGINNING_S: f64 = 3.0;
/// A member that failed to release is asked again after this long.
const REPRIEVE_S: f64 = 1800.0;

pub struct Account<'a> {
    pub claim: &'a Claim,
    pub grant: Grant,
    pub asked: Amounts,
    pub used: Amounts,
    pub entitled: Amounts,
    pub held: Amounts,
    pub reserved: Amounts,
    /// Whether it may keep more than is planned for it, until its new replicas serve.
    pub is_moving: bool,
}

impl<'a> Account<'a> {
    pub fn new(budget: &Budget, claim: &'a Claim, now: f64) -> Self {
        let limits = &budget.limits;
        let mut grant = claim.grant.clone().unwrap_or_else(|| Grant::provisional(budget));
        let [asked, used] = [&claim.asked, &claim.used].map(|it| Amounts::used_by(it, limits));
        let [planned, allowed] =
            [&grant.planned, &grant.allowed].map(|it| Amounts::allowed_by(it, limits));
        grant.reprieve.take_if(|reprieve| now >= reprieve.until);
        let owing_s = grant.owing_since.map_or(0.0, |since| now - since);
        let pipeline = claim.need.as_ref().map(|need| &need.pipeline);
        let patience_s = match asked.fits_in(&planned) {
            true => pipeline.map_or(0.0, |it| it.actuation.delay_s),
            false => pipeline.map_or(0.0, |it| MOVING_STARTUPS * it.startup_s()),
        };
        let has_failed = claim.is_stuck || owing_s > LEAVING_S + patience_s;
        if has_failed && grant.owing_since.is_some() && !used.fits_in(&planned) {
            grant.reprieve =
                Some(Reprieve { until: now + REPRIEVE_S, kept: used.as_part_of(limits) });
        }
        let entitled = grant.entitles_to(&used, limits);
        // It may be taking any amount of what its grant does not limit yet.
        let unlimited = if claim.is_unreadable {
            Amounts::whole(limits)
        } else {
            allowed.least(&Amounts::whole(limits))
        };
        Self {
            is_moving: owing_s <= BEGINNING_S || claim.is_replacing || grant.is_waiting(),
            held: used.least(&entitled),
            reserved: unlimited.most(&entitled).most(&used),
            claim,
            grant,
            asked,
            used,
            entitled,
        }
    }

    /// What it is not asked to give up: all that it uses if it is stale, and what it failed to release.
    pub fn protected(&self, budget: &Budget) -> Amounts {
        match &self.grant.reprieve {
            _ if self.claim.is_stale => self.used.clone(),
            Some(reprieve) => Amounts::allowed_by(&reprieve.kept, &budget.limits).least(&self.used),
            None => Amounts::none(&budget.limits),
        }
    }
}
