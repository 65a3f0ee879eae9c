//! The bid that each live member is to have.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::iter::zip;
use std::sync::Arc;

use quick_cache::sync::Cache;

use super::alternatives::{Alternative, Alternatives};
use super::amounts::Amounts;
use super::budget::Budget;
use super::claim::{Claim, Need};
use super::order::{Bid, Order, Standing};
use crate::base::cores::on_all_cores;
use crate::pipeline::Pipeline;
use crate::planner::Problem;

/// A controller restarts by choice only for a plan that stands a tenth more load, and some noise.
const RESTART_FACTOR: f64 = 1.12;
/// Some tens of milliseconds, in partial choices.
const WORK: usize = 300_000;
/// Lists of alternatives: those of a few hundred members, at the rates that they usually have.
const REMEMBERED: usize = 8192;
/// Fewer members are not worth starting threads for.
const MANY: usize = 16;

/// The bid that a member is to have.
#[derive(Debug, Clone)]
pub struct Award {
    pub bid: Bid,
    /// Whether the member may have to start other replicas for it.
    pub is_a_move: bool,
}

/// It remembers alternatives, which changes how long a round takes and never what it comes to.
pub struct Arbiter {
    /// The pipeline is kept so that its address, which is in the key, is not used again.
    known: Cache<u64, (Arc<Alternatives>, Arc<Pipeline>)>,
}

impl Default for Arbiter {
    fn default() -> Self {
        Self { known: Cache::new(REMEMBERED) }
    }
}

/// How far a member's alternatives are listed.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Depth {
    Best,
    Ready,
    All,
}

impl Arbiter {
    /// No member gets less than it `keeps`. Also whether the budget is too small for all to have their best.
    pub(super) fn awards(
        &self,
        budget: &Budget,
        claims: &[Claim],
        keeps: &[Amounts],
    ) -> (Vec<Award>, bool) {
        let grants = || claims.iter().map(|claim| claim.grant.as_ref());
        let before = Vec::from_iter(grants().map(|grant| grant?.standing));
        // It stays scarce until there is room for all with the standbys that that brings.
        let was_scarce = grants().flatten().any(|grant| grant.is_scarce);
        let members = Vec::from_iter(zip(claims, keeps));
        let at_depth = |depth: Depth| {
            let list = |&(claim, keeps): &(&Claim, &Amounts)| {
                let mut awards =
                    self.possible(budget, claim, depth, was_scarce || depth > Depth::Best);
                awards.iter_mut().for_each(|it| it.bid.amounts = it.bid.amounts.most(keeps));
                awards
            };
            let awards = match members.len() < MANY {
                true => members.iter().map(list).collect(),
                false => on_all_cores(&members, list),
            };
            let bids_of = |own: &Vec<Award>| own.iter().map(|award| award.bid.clone()).collect();
            let bids = Vec::from_iter(awards.iter().map(bids_of));
            let order = Order { budget, bids: &bids, before: &before, work: WORK };
            let (picks, _) = if depth == Depth::All {
                order.choose()
            } else {
                order.choose_if_all_are_ready()?
            };
            Some(Vec::from_iter(zip(awards, picks).map(|(mut own, pick)| own.swap_remove(pick))))
        };
        let is_full = |award: &Award| award.bid.standing == Standing::FULL;
        let best = at_depth(Depth::Best).filter(|awards| awards.iter().all(is_full));
        let is_scarce = best.is_none();
        let awards = best.or_else(|| at_depth(Depth::Ready)).or_else(|| at_depth(Depth::All));
        (awards.unwrap_or_default(), is_scarce)
    }

    /// The last is nothing at all.
    fn possible(
        &self,
        budget: &Budget,
        claim: &Claim,
        depth: Depth,
        is_scarce: bool,
    ) -> Vec<Award> {
        let mut nothing = Award { bid: Bid::nothing(budget), is_a_move: false };
        let Some(need) = &claim.need else {
            nothing.bid.standing = Standing::FULL;
            return vec![nothing];
        };
        let of = |problem: &Problem| self.alternatives(&need.pipeline, problem, budget);
        let running = need.running.as_ref().map(of).filter(|running| running.is_feasible);
        let factor = if running.is_some() { RESTART_FACTOR } else { 1.0 };
        let open = (!claim.is_stale || running.is_none())
            .then(|| of(&need.open.at_rate(factor * need.open.rate_rps())))
            .filter(|open| open.is_feasible || running.is_none());
        let mut ready = Vec::<(&Alternative, bool)>::new();
        for (all, is_a_move) in [(&running, false), (&open, true)] {
            let Some(all) = all else { continue };
            let others = if depth == Depth::Best { &[] } else { all.others().0 };
            ready.extend([&all.best].into_iter().chain(others).map(|own| (own, is_a_move)));
        }
        let beside = |own: &Alternative, best: &Alternative| {
            Standing::beside(need.open.objective(), own.figures(), best.figures())
        };
        let bests = running.iter().chain(&open).map(|all| &all.best);
        let best = bests.reduce(|a, b| if beside(a, b).loss > 0.0 { b } else { a });
        let standby = Amounts::used_by(need.standbys.needed(is_scarce), &budget.limits);
        let award = |&(own, is_a_move): &(&Alternative, bool)| {
            let bid = Bid { amounts: &own.amounts + &standby, ..own.bid(beside(own, best?)) };
            Some(Award { bid, is_a_move })
        };
        let mut awards = Vec::from_iter(ready.iter().filter_map(award));
        awards.sort_by_key(|award| award.bid.standing != Standing::FULL);
        if depth == Depth::All {
            let forecasts = running.iter().chain(&open).map(|all| &**all);
            let bids = self.bids_below_the_forecast(budget, need, forecasts);
            awards.extend(bids.into_iter().map(|bid| Award { bid, is_a_move: false }));
        }
        awards.push(nothing);
        awards
    }

    /// Parts of the plans for the load, and the parts of those for the forecast that are larger.
    fn bids_below_the_forecast<'a>(
        &self,
        budget: &Budget,
        need: &Need,
        forecasts: impl Iterator<Item = &'a Alternatives>,
    ) -> Vec<Bid> {
        let at_the_load = |problem: &Problem| {
            self.alternatives(&need.pipeline, &problem.at_rate(need.load_rps), budget)
        };
        // What runs must not pass for enough where only something else would be.
        let running = need.running.iter().map(at_the_load).filter(|running| running.is_feasible);
        let mut bids = Vec::new();
        for all in running.chain([at_the_load(&need.open)]) {
            bids.extend(all.parts().iter().map(|own| own.bid(Standing::serving(own.served))));
        }
        let holds = |own: &&Alternative| {
            bids.iter().any(|it| it.standing.is_held() && it.amounts.fits_in(&own.amounts))
        };
        let with_headroom =
            |own: &Alternative| own.bid(Standing { covered: own.served, ..Standing::serving(1.0) });
        let larger = Vec::from_iter(
            forecasts.flat_map(Alternatives::parts).filter(holds).map(with_headroom),
        );
        [bids, larger].concat()
    }

    fn alternatives(
        &self,
        pipeline: &Arc<Pipeline>,
        problem: &Problem,
        budget: &Budget,
    ) -> Arc<Alternatives> {
        let key = fingerprint(pipeline, problem, budget);
        if let Some((known, _)) = self.known.get(&key) {
            return known;
        }
        let fresh = Arc::new(Alternatives::new(problem, &budget.limits, budget.pipelines.len()));
        self.known.insert(key, (Arc::clone(&fresh), Arc::clone(pipeline)));
        fresh
    }
}

/// All that a controller changes in a pipeline's problem. Drift and lengths show in the capacities.
fn fingerprint(pipeline: &Arc<Pipeline>, problem: &Problem, budget: &Budget) -> u64 {
    let hasher = &mut DefaultHasher::new();
    (Arc::as_ptr(pipeline), problem.rate_rps().to_bits(), budget.pipelines.len()).hash(hasher);
    for (resource, most) in budget.limits.on_resources() {
        (resource, most.to_bits()).hash(hasher);
    }
    for terms in problem.stages() {
        let items_rps = terms.unit_workload.items_rps.to_bits();
        (terms.min_replicas, terms.max_replicas, items_rps, terms.menu.len()).hash(hasher);
        for config in terms.menu.iter() {
            let capacity_rps = config.server.capacity_rps().to_bits();
            (config.model(), config.hardware(), config.batch, capacity_rps).hash(hasher);
        }
    }
    hasher.finish()
}
