//! One round of the arbiter: from the members' claims to their grants.
//!
//! A member has reserved what it is allowed or what it uses, whichever is more. A grant rises only into
//! what nobody has reserved, so any of a round's grants may be stored without the others.

use std::iter::zip;

use super::account::Account;
use super::amounts::Amounts;
use super::awards::{Arbiter, Award};
use super::budget::Budget;
use super::claim::Claim;
use super::grant::Grant;
use crate::base::numbers::bisect;

/// Rounds that follow each other at once while grants change. A newcomer may take two to be heard. One
/// then takes back what was lent, one hands that on, and one lends the rest.
pub const ROUNDS_AT_ONCE: usize = 5;
/// A grant that covers this many times the forecast is not written again for that figure alone.
const AMPLE: f64 = 1.5;
/// Stands for any rate, for a member that uses nothing that is limited.
const ANY_RPS: f64 = 1e12;

struct Round<'a> {
    budget: &'a Budget,
    accounts: Vec<Account<'a>>,
    /// The members by falling priority, in classes and all together.
    classes: Vec<Vec<usize>>,
    ranking: Vec<usize>,
}

impl Arbiter {
    /// `claims` has one for each member. A grant is None if the member's own is to stand as it is.
    pub fn grants(&self, budget: &Budget, claims: &[Claim], now: f64) -> Vec<Option<Grant>> {
        let classes = budget.classes();
        let accounts = claims.iter().map(|claim| Account::new(budget, claim, now)).collect();
        let round = Round { budget, accounts, ranking: classes.concat(), classes };
        let (awards, is_scarce) = self.awards(budget, claims, &round.kept_by_the_protected());
        let roomy = round.with_headroom(&awards);
        let allowed = round.as_far_as_released(&round.with_time_to_move(&awards, &roomy), &awards);
        debug_assert!(
            Amounts::total(&allowed, &budget.limits)
                .fits_in(&round.whole().map(|most| most + 1e-3))
        );
        let grant = |member: usize| {
            let (account, award) = (&round.accounts[member], &awards[member]);
            let grant = round.grant(account, award, &roomy[member], &allowed[member], now);
            let grant = Grant { is_scarce, ..grant };
            let must_cut = !account.asked.fits_in(&allowed[member]);
            (must_cut || account.claim.grant.as_ref() != Some(&grant)).then_some(grant)
        };
        (0..claims.len()).map(grant).collect()
    }
}

impl Round<'_> {
    fn whole(&self) -> Amounts {
        Amounts::whole(&self.budget.limits)
    }

    fn nothing_for_each(&self) -> Vec<Amounts> {
        vec![Amounts::none(&self.budget.limits); self.accounts.len()]
    }

    fn left_by(&self, parts: &[Amounts]) -> Amounts {
        &self.whole() - &Amounts::total(parts, &self.budget.limits)
    }

    /// A stale or stuck member keeps what it uses, unless all together use more than the budget has. What
    /// the others hold under a guarantee then comes first, then last replicas, then what was granted, and
    /// then what was found, each by priority.
    fn kept_by_the_protected(&self) -> Vec<Amounts> {
        let (limits, accounts) = (&self.budget.limits, &self.accounts);
        let (mut kept, mut left) = (self.nothing_for_each(), self.whole());
        let protected =
            Vec::from_iter(accounts.iter().map(|account| account.protected(self.budget)));
        if protected == kept {
            return kept;
        }
        let guaranteed = |at: usize| {
            let part = |share: f64| accounts[at].held.map(|held| (share * held).floor());
            let is_within =
                |share: f64| self.budget.pipelines[at].is_guaranteed(&part(share), limits);
            if is_within(0.0) { part(bisect(0.0, 1.001, 1e-4, is_within)) } else { part(0.0) }
        };
        let goals: [&dyn Fn(usize) -> Amounts; 4] = [
            &guaranteed,
            &|at| Amounts::used_by(&accounts[at].claim.last_replicas, limits),
            &|at| {
                Amounts::allowed_by(&accounts[at].grant.allowed, limits).least(&accounts[at].held)
            },
            &|at| accounts[at].held.most(&protected[at]),
        ];
        for goal in goals {
            self.classes.iter().for_each(|class| share_out(class, goal, &mut kept, &mut left));
        }
        zip(kept, protected).map(|(kept, protected)| kept.least(&protected)).collect()
    }

    fn with_an_overlap(&self, member: usize, award: &Award) -> Amounts {
        let Account { claim, asked, .. } = &self.accounts[member];
        match claim.is_replacing || claim.is_troubled || award.is_a_move {
            true => asked + &award.bid.amounts,
            false => Amounts::none(&self.budget.limits),
        }
    }

    /// Lends what the awards leave: for replicas that are only held, then standbys, then overlaps, and
    /// then as room to grow into without asking.
    fn with_headroom(&self, awards: &[Award]) -> Vec<Amounts> {
        let limits = &self.budget.limits;
        let mut parts = Vec::from_iter(awards.iter().map(|award| award.bid.amounts.clone()));
        let mut left = self.left_by(&parts);
        let with_a_standby = |at: usize| match &self.accounts[at].claim.need {
            Some(need) => {
                &awards[at].bid.amounts + &Amounts::used_by(&need.standbys.cautious, limits)
            }
            None => Amounts::none(limits),
        };
        let goals: [&dyn Fn(usize) -> Amounts; 2] =
            [&|at| self.accounts[at].used.clone(), &with_a_standby];
        for goal in goals {
            self.classes.iter().for_each(|class| share_out(class, goal, &mut parts, &mut left));
        }
        let mut overlapping = parts.clone();
        self.ranking.iter().for_each(|&at| {
            overlapping[at].top_up(&self.with_an_overlap(at, &awards[at]), &mut left)
        });
        // Half stays free, and the rest goes in powers of two, so that few grants change when one does.
        let even = |left: f64| (left / (2 * parts.len()) as f64).log2().floor().exp2().floor();
        let room = left.map(even);
        for part in &mut parts {
            part.top_up(&(&*part + &room), &mut left);
        }
        for &at in &self.ranking {
            let before = Amounts::allowed_by(&self.accounts[at].grant.planned, limits);
            let twice = &parts[at] + &room;
            parts[at].top_up(&before.least(&twice), &mut left);
        }
        parts
    }

    /// What each may occupy, if all that is released had gone. A member that is moving to a smaller plan
    /// keeps its replicas meanwhile, unless one that ranks above it is overloaded for lack of them. An
    /// elastic one lets go for an equal too.
    fn with_time_to_move(&self, awards: &[Award], roomy: &[Amounts]) -> Vec<Amounts> {
        let held = zip(&self.accounts, roomy).map(|(account, roomy)| account.used.least(roomy));
        let mut parts = Vec::from_iter(held);
        let mut left = self.left_by(&parts);
        let needed = |at: usize| &awards[at].bid.amounts;
        let is_urgent = |at: &&usize| self.accounts[**at].claim.is_overloaded;
        for &at in self.ranking.iter().filter(is_urgent) {
            if self.budget.pipelines[at].is_guaranteed(needed(at), &self.budget.limits) {
                parts[at].top_up(needed(at), &mut left);
            }
        }
        let held = |at: usize| &self.accounts[at].held;
        for class in &self.classes {
            let moving = || class.iter().filter(|&&at| self.accounts[at].is_moving);
            let slow = moving().filter(|&&at| !self.accounts[at].claim.is_elastic);
            slow.for_each(|&at| parts[at].top_up(held(at), &mut left));
            class.iter().filter(is_urgent).for_each(|&at| parts[at].top_up(needed(at), &mut left));
            moving().for_each(|&at| parts[at].top_up(held(at), &mut left));
        }
        let goals: [&dyn Fn(usize) -> Amounts; 3] =
            [&|at| needed(at).clone(), &|at| roomy[at].clone(), &|at| {
                self.with_an_overlap(at, &awards[at])
            }];
        for goal in goals {
            self.ranking.iter().for_each(|&at| parts[at].top_up(&goal(at), &mut left));
        }
        parts
    }

    fn as_far_as_released(&self, goals: &[Amounts], awards: &[Award]) -> Vec<Amounts> {
        let mut reserved =
            Vec::from_iter(self.accounts.iter().map(|account| account.reserved.clone()));
        let mut total = Amounts::total(&reserved, &self.budget.limits);
        let own = |(account, goal): (&Account, &Amounts)| account.entitled.least(goal);
        let mut parts = Vec::from_iter(zip(&self.accounts, goals).map(own));
        for is_for_the_award in [true, false] {
            for &at in &self.ranking {
                let goal = if is_for_the_award {
                    awards[at].bid.amounts.least(&goals[at])
                } else {
                    goals[at].clone()
                };
                // What it uses beyond its grant is its own again only if the budget has room for that too.
                let mut free = &(&self.whole() + &reserved[at]) - &(&total + &parts[at]);
                parts[at].top_up(&goal, &mut free);
                let more = &parts[at] - &reserved[at];
                (reserved[at], total) = (&reserved[at] + &more, &total + &more);
            }
        }
        parts
    }

    fn grant(
        &self,
        account: &Account,
        Award { bid, .. }: &Award,
        roomy: &Amounts,
        allowed: &Amounts,
        now: f64,
    ) -> Grant {
        let (limits, old, claim) = (&self.budget.limits, &account.grant, account.claim);
        // It plans with its award before that is released, so that it does not restart for a passing lack.
        let planned = roomy.least(allowed).most(&bid.amounts);
        let is_waiting = !planned.fits_in(allowed);
        let has_released = !Amounts::allowed_by(&old.allowed, limits).fits_in(allowed);
        // A move that has freed something starts its time again.
        let owing_since =
            old.owing_since.filter(|_| !(has_released && account.is_moving)).unwrap_or(now);

        let forecast_rps = claim.need.as_ref().map_or(0.0, |need| need.open.rate_rps());
        let used = zip(planned.iter(), bid.amounts.iter()).filter(|(_, needed)| **needed > 0.0);
        let room = used.map(|(planned, needed)| planned / needed).fold(f64::MAX, f64::min);
        let covered_rps = (forecast_rps * room).min(ANY_RPS);
        let planned_limits = planned.as_part_of(limits);
        let is_as_ample = |old_rps: &f64| {
            planned_limits == old.planned
                && forecast_rps > 0.0
                && covered_rps.min(*old_rps) >= AMPLE * forecast_rps
        };
        let covered_rps = old.covered_rps.filter(is_as_ample).unwrap_or(covered_rps);
        Grant {
            planned: planned_limits,
            allowed: allowed.as_part_of(limits),
            is_provisional: false,
            covered_rps: claim.has_a_forecast.then_some(covered_rps),
            standing: Some(bid.standing),
            is_short: claim.is_overloaded && (is_waiting || !bid.standing.is_held()),
            owing_since: (!account.used.fits_in(&planned)).then_some(owing_since),
            ..old.clone()
        }
    }
}

/// Raises equals towards their goals by the same share, in whole units, and then one after another.
fn share_out(
    class: &[usize],
    goal: &dyn Fn(usize) -> Amounts,
    parts: &mut [Amounts],
    left: &mut Amounts,
) {
    let lacks = Vec::from_iter(class.iter().map(|&at| &goal(at) - &parts[at]));
    let total = lacks.iter().fold(left.map(|_| 0.0), |total, own| &total + own);
    let share = left.with(&total, |left, total| (left / total).min(1.0));
    for (&at, lacks) in zip(class, &lacks) {
        let fair = &parts[at] + &lacks.with(&share, |lacks, share| (lacks * share).floor());
        parts[at].top_up(&fair, left);
    }
    class.iter().for_each(|&at| parts[at].top_up(&goal(at), left));
}
