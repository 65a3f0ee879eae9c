//! One round of the arbiter: from the members' claims to their grants.
//!
//! A member has reserved what it is allowed or what it uses, whichever is more. A grant rises only into
//! what nobody has reserved, so any of a round's grants may be stored without the others.

use std::cmp::Reverse;
use std::iter::zip;

use super::amounts::Amounts;
use super::budget::Budget;
use super::claim::{Arbiter, Award, Claim};
use super::grant::Grant;

/// Rounds that follow each other at once while grants change. One learns what a newcomer runs, one takes
/// back what was lent, and one hands that on.
pub const ROUNDS_AT_ONCE: usize = 4;
/// Replicas that are no longer asked for must have gone after this long, and the actuation delay.
const LEAVING_S: f64 = 120.0;
/// A move to a smaller plan replaces a quarter at a time, and may take this many start-ups more.
const MOVING_STARTUPS: f64 = 5.0;
/// A member that failed to release is asked again after this long.
const SPARED_S: f64 = 1800.0;
/// A grant that covers this many times the forecast is not written again for that figure alone.
const AMPLE: f64 = 1.5;
/// Stands for any rate, for a member that uses nothing that is limited.
const ANY_RPS: f64 = 1e12;

/// One member's figures in a round.
struct Account<'a> {
    claim: &'a Claim,
    grant: Grant,
    asked: Amounts,
    used: Amounts,
    /// What its grant allows. In what that does not limit yet, it is what it uses.
    entitled: Amounts,
    /// In what its grant does not limit yet, all that there is.
    reserved: Amounts,
    /// What it uses within its grant.
    held: Amounts,
}

impl<'a> Account<'a> {
    fn new(budget: &Budget, claim: &'a Claim, now: f64) -> Self {
        let own = claim.grant.clone().filter(|grant| grant.budget == budget.name);
        let (mut grant, limits) =
            (own.unwrap_or_else(|| Grant::provisional(budget)), &budget.limits);
        let [asked, used] = [&claim.asked, &claim.used].map(|it| Amounts::used_by(it, limits));
        let [planned, allowed] =
            [&grant.planned, &grant.allowed].map(|it| Amounts::allowed_by(it, limits));
        grant.spared_until.take_if(|until| now >= *until);
        if let Some(since) = grant.owing_since.filter(|_| !used.fits_in(&planned)) {
            let pipeline = claim.need.as_ref().map(|need| &need.pipeline);
            let patience_s = match asked.fits_in(&planned) {
                true => pipeline.map_or(0.0, |it| it.actuation.delay_s),
                false => pipeline.map_or(0.0, |it| MOVING_STARTUPS * it.startup_s()),
            };
            if claim.is_stuck || now - since > LEAVING_S + patience_s {
                grant.spared_until = Some(now + SPARED_S);
            }
        }
        let known =
            allowed.with(&used, |allowed, used| if allowed.is_finite() { allowed } else { used });
        let entitled = if grant.is_provisional { known.most(&used) } else { known };
        let reserved = allowed.least(&Amounts::whole(limits)).most(&entitled).most(&used);
        Self { claim, grant, asked, held: used.least(&entitled), entitled, reserved, used }
    }

    fn is_protected(&self) -> bool {
        self.claim.is_stale || self.grant.spared_until.is_some()
    }
}

struct Round<'a> {
    budget: &'a Budget,
    accounts: Vec<Account<'a>>,
    /// The members by falling priority.
    ranking: Vec<usize>,
}

impl Arbiter {
    /// `claims` has one for each member. A grant is None if the member's own is to stand as it is.
    pub fn grants(&self, budget: &Budget, claims: &[Claim], now: f64) -> Vec<Option<Grant>> {
        let mut ranking = Vec::from_iter(0..claims.len());
        ranking.sort_by_key(|&member| Reverse(budget.pipelines[member].priority));
        let accounts = claims.iter().map(|claim| Account::new(budget, claim, now)).collect();
        let round = Round { budget, accounts, ranking };
        let (awards, is_scarce) = self.awards(budget, claims, &round.kept_by_the_protected());
        let roomy = round.with_headroom(&awards);
        let allowed = round.as_far_as_released(&round.with_time_to_move(&awards, &roomy), &awards);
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

    fn classes(&self) -> impl Iterator<Item = &[usize]> {
        let priority = |member: &usize| self.budget.pipelines[*member].priority;
        self.ranking.chunk_by(move |a, b| priority(a) == priority(b))
    }

    /// A stale or stuck member keeps what it uses. Only if the budget is smaller than what all use does
    /// it lose some, in its turn.
    fn kept_by_the_protected(&self) -> Vec<Amounts> {
        let (mut kept, mut left, mut order) =
            (self.nothing_for_each(), self.whole(), self.ranking.clone());
        order.sort_by_key(|&at| {
            let (member, account) = (&self.budget.pipelines[at], &self.accounts[at]);
            let is_guaranteed = member.is_guaranteed(&account.held, &self.budget.limits);
            (!is_guaranteed, Reverse(member.priority), !account.is_protected())
        });
        order.iter().for_each(|&at| kept[at].top_up(&self.accounts[at].held, &mut left));
        for at in order {
            match self.accounts[at].is_protected() {
                true => kept[at].top_up(&self.accounts[at].used, &mut left),
                false => kept[at].fill(0.0),
            }
        }
        kept
    }

    fn with_an_overlap(&self, member: usize, award: &Award) -> Amounts {
        let Account { claim, asked, .. } = &self.accounts[member];
        match claim.wants_an_overlap || award.is_a_move {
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
            self.classes().for_each(|class| share_out(class, goal, &mut parts, &mut left));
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
        for class in self.classes() {
            let slow = class.iter().filter(|&&at| !self.accounts[at].claim.is_elastic);
            slow.for_each(|&at| parts[at].top_up(held(at), &mut left));
            class.iter().filter(is_urgent).for_each(|&at| parts[at].top_up(needed(at), &mut left));
            class.iter().for_each(|&at| parts[at].top_up(held(at), &mut left));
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
        let owing_since = old.owing_since.filter(|_| !has_released).unwrap_or(now);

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
            is_short: !bid.standing.is_held() || (is_waiting && claim.is_overloaded),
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
