//! The best pools for one stage, by branch and bound over their sizes.
//!
//! Given the sizes, the best shares fill the most accurate pool first. So the kinds are sized in that
//! order, each taking what it carries of the load that is left. The bound lets the kinds still to come
//! have parts of replicas, and prices the limits as the linear program does.

use super::kind::Kind;
use super::slot::{Slot, fill};
use crate::base::limits::Limits;
use crate::base::numbers::bisect;
use crate::pipeline::{AllocatedPool, Config, Goal};
use crate::planner::budget::SearchBudget;
use crate::planner::search::{Column, Simplex};

/// The weight of what a goal puts second, and of one more pool or replica.
const TIE: f64 = 1e-6;
const POOL_TIE: f64 = 1e-10;
/// For breaking a limit by all of it, where the objective is about 1.
pub(super) const PENALTY: f64 = 1e4;
/// A capacity takes about this many predictions, and a size that is tried as many nodes.
const PREDICTIONS_PER_CAPACITY: u64 = 12;
const NODES_PER_SIZE: u64 = 4;

/// The sizes that one pool may have.
#[derive(Debug, Clone, Copy)]
pub struct Sizes {
    pub least: u32,
    pub most: u32,
    /// So many of its replicas use resources, and carry nothing.
    pub idle: u32,
}

impl Sizes {
    pub const ANY: Self = Self { least: 0, most: u32::MAX, idle: 0 };
}

/// It remembers the capacities that it has worked out, so further searches are quick.
pub struct Mixer<'a> {
    slot: &'a Slot,
    kinds: Vec<Kind<'a>>,
}

impl<'a> Mixer<'a> {
    pub fn new(slot: &'a Slot) -> Self {
        Self { slot, kinds: Kind::all(slot) }
    }

    /// The best pools for `load` times the stage's load. One that `sizes` forces may have no share.
    pub fn best(
        &self,
        load: f64,
        sizes: &dyn Fn(&Config) -> Sizes,
        budget: &mut SearchBudget,
    ) -> Option<Vec<AllocatedPool>> {
        self.best_within(self.slot.problem.limits(), load, sizes, budget)
    }

    /// The same under other limits on resources. If they limit power, the slot's must too.
    pub fn best_within(
        &self,
        limits: &Limits,
        load: f64,
        sizes: &dyn Fn(&Config) -> Sizes,
        budget: &mut SearchBudget,
    ) -> Option<Vec<AllocatedPool>> {
        let mut search = Search::new(self, limits, load, sizes, budget)?;
        search.visit(0, 1.0, &vec![0.0; search.bounds.len()]);
        let counts = search.best;

        let (mut pools, mut carrying) = (Vec::new(), Vec::new());
        for (kind, replicas) in self.kinds.iter().zip(counts?).filter(|(_, count)| *count > 0) {
            let (share, config) =
                kind.carried(replicas.saturating_sub(sizes(&kind.configs[0]).idle));
            pools.push(AllocatedPool { config: config.clone(), replicas, share });
            carrying.push((kind.value, share / load));
        }
        pools.iter_mut().zip(fill(&carrying)).for_each(|(pool, share)| pool.share = share);
        Some(pools)
    }

    /// The pools that carry most of a load that none can carry whole.
    pub fn best_effort(
        &self,
        sizes: &dyn Fn(&Config) -> Sizes,
        budget: &mut SearchBudget,
    ) -> Option<Vec<AllocatedPool>> {
        let least = 1e-6;
        let mut carrying = self.best(least, sizes, budget)?;
        bisect(least, 1.0, 2e-3, |load| {
            self.best(load, sizes, budget).map(|pools| carrying = pools).is_some()
        });
        Some(carrying)
    }

    /// What the goal makes of a unit of value lost, of cost and of power.
    fn weights(&self, load: f64) -> [f64; 3] {
        let scale = |amount: fn(&Kind) -> f64| {
            let for_all = |kind: &Kind| amount(kind) * (load / kind.efficiency).max(1.0);
            let dearest = self.kinds.iter().map(for_all).fold(0.0, f64::max);
            if dearest > 0.0 { dearest.recip() } else { 1.0 }
        };
        let range = self.kinds[0].value - self.kinds[self.kinds.len() - 1].value;
        let (loss, cost) = (range.max(1e-9).recip(), scale(|kind| kind.each.cost_per_hour));
        let (reward, price) = self.slot.weighted_prices();
        match self.slot.problem.objective().goal {
            Goal::Weighted if price > 0.0 => {
                let size = reward / loss + price / cost;
                [(reward / size).max(TIE * loss), price / size, 0.0]
            }
            Goal::Accuracy | Goal::Weighted => [loss, TIE * cost, 0.0],
            Goal::Cost => [TIE * loss, cost, 0.0],
            Goal::Energy => [TIE * loss, TIE * cost, scale(|kind| kind.each.watts)],
        }
    }
}

/// What a kind adds to each row. The first row is the objective, and the others are the limits,
/// scaled to about 1.
struct Terms {
    sizes: Sizes,
    per_replica: Vec<f64>,
    per_share: Vec<f64>,
    /// The share that one replica carries at most.
    efficiency: f64,
}

impl Terms {
    /// At least what it adds for carrying the whole load.
    fn for_all(&self) -> Vec<f64> {
        let rows = self.per_replica.iter().zip(&self.per_share);
        rows.map(|(replica, share)| replica / self.efficiency + share).collect()
    }
}

/// The best that one kind and those after it can do for the whole load.
#[derive(Clone)]
struct Rest {
    least: Vec<f64>,
    least_priced: f64,
    capacity: f64,
}

struct Search<'a> {
    mixer: &'a Mixer<'a>,
    budget: &'a mut SearchBudget,
    load: f64,
    terms: Vec<Terms>,
    rests: Vec<Rest>,
    /// For each row. The first is the objective to beat.
    bounds: Vec<f64>,
    prices: Vec<f64>,
    /// Each kind's share in the linear program, where its search starts.
    aims: Vec<f64>,
    counts: Vec<u32>,
    best: Option<Vec<u32>>,
}

impl<'a> Search<'a> {
    fn new(
        mixer: &'a Mixer<'a>,
        limits: &Limits,
        load: f64,
        sizes: &dyn Fn(&Config) -> Sizes,
        budget: &'a mut SearchBudget,
    ) -> Option<Self> {
        let (slot, top) = (mixer.slot, mixer.kinds.first()?.value);
        let most = slot.problem.stages()[slot.index].max_replicas;
        let spare = limits.on_resources().map(|(resource, most)| most - slot.used.amount(resource));
        let most_loss = (top - slot.least_value()).min(top.abs() + 1.0);
        let spare = [most_loss, f64::from(most)].into_iter().chain(spare.map(|left| left.max(0.0)));
        let spare = Vec::from_iter(spare);
        let row = |objective: f64, amounts: &[f64]| {
            let scaled = amounts.iter().zip(&spare).map(|(amount, most)| amount / most.max(1e-3));
            Vec::from_iter([objective].into_iter().chain(scaled))
        };
        let [loss, cost, power] = mixer.weights(load);
        let terms = |kind: &Kind| {
            let (each, mut lost) = (&kind.each, vec![0.0; spare.len()]);
            lost[0] = top - kind.value;
            let uses = limits.on_resources().map(|(resource, _)| each.amount(resource));
            let uses = Vec::from_iter([0.0, 1.0].into_iter().chain(uses));
            let own = sizes(&kind.configs[0]);
            Terms {
                sizes: Sizes {
                    most: own.most.min(most).min(slot.used.room_for(each, limits)),
                    ..own
                },
                per_replica: row(cost * each.cost_per_hour + power * each.watts + POOL_TIE, &uses),
                per_share: row(loss * lost[0], &lost),
                efficiency: kind.efficiency / load,
            }
        };
        let mut search = Self {
            mixer,
            budget,
            load,
            terms: mixer.kinds.iter().map(terms).collect(),
            rests: Vec::new(),
            bounds: row(f64::MAX, &spare),
            prices: vec![1.0],
            aims: vec![0.0; mixer.kinds.len()],
            counts: Vec::new(),
            best: None,
        };
        search.bounds[1..].iter_mut().for_each(|bound| *bound += 1e-9);
        search.relax().map(|()| search)
    }

    /// Finds the prices, and what they say of each tail of the kinds.
    fn relax(&mut self) -> Option<()> {
        let usable =
            Vec::from_iter((0..self.terms.len()).filter(|&at| self.terms[at].sizes.most > 0));
        let columns = Vec::from_iter(usable.iter().map(|&at| {
            let mut uses = self.terms[at].for_all();
            Column { stage: 0, objective: uses.remove(0), uses, excess_ms: 0.0 }
        }));
        let mut simplex = Simplex::new(&self.bounds[1..], vec![columns.first()?.clone()], PENALTY);
        columns.into_iter().skip(1).for_each(|column| simplex.add(column));
        simplex.optimize();
        self.prices.extend(simplex.prices());
        simplex.shares().for_each(|(column, share)| self.aims[usable[column]] = share);

        let least = vec![f64::MAX; self.bounds.len()];
        let mut rest = Rest { least, least_priced: f64::MAX, capacity: 0.0 };
        self.rests = vec![rest.clone()];
        for terms in self.terms.iter().rev() {
            if terms.sizes.most > 0 {
                let own = terms.for_all();
                rest.least.iter_mut().zip(&own).for_each(|(least, own)| *least = least.min(*own));
                rest.least_priced = rest.least_priced.min(self.priced(&own));
                rest.capacity += f64::from(terms.sizes.most) * terms.efficiency;
            }
            self.rests.insert(0, rest.clone());
        }
        Some(())
    }

    fn priced(&self, rows: &[f64]) -> f64 {
        rows.iter().zip(&self.prices).map(|(amount, price)| amount * price).sum()
    }

    /// Whether the kinds from `at` on could carry what is `left`, and beat the best so far.
    fn is_promising(&self, at: usize, left: f64, totals: &[f64]) -> bool {
        let rest = &self.rests[at];
        let mut rows = totals.iter().zip(&rest.least).zip(&self.bounds);
        left <= rest.capacity
            && rows.all(|((total, least), bound)| total + left * least <= *bound)
            && self.priced(totals) + left * rest.least_priced <= self.priced(&self.bounds)
    }

    fn visit(&mut self, at: usize, left: f64, totals: &[f64]) {
        let Some(&Terms { sizes, efficiency, .. }) = self.terms.get(at) else {
            self.bounds[0] = totals[0] - POOL_TIE / 100.0;
            self.best = Some(self.counts.clone());
            return;
        };
        if sizes.least > sizes.most {
            return;
        }
        let aim = (self.aims[at].min(left) / efficiency).ceil() as u32;
        let aim = aim.clamp(sizes.least, sizes.most);
        let mut is_enough = self.try_size(at, aim, left, totals);
        for replicas in aim + 1..=sizes.most {
            let slot = self.mixer.slot;
            let least = slot.problem.stages()[slot.index].min_replicas;
            if is_enough && self.counts.iter().sum::<u32>() + replicas > least {
                break;
            }
            is_enough = self.try_size(at, replicas, left, totals);
        }
        for replicas in (sizes.least..aim).rev() {
            if self.budget.is_spent() {
                break;
            }
            self.try_size(at, replicas, left, totals);
        }
    }

    /// Returns whether no larger size is worth trying.
    fn try_size(&mut self, at: usize, replicas: u32, left: f64, before: &[f64]) -> bool {
        self.budget.spend(NODES_PER_SIZE);
        let (terms, slot) = (&self.terms[at], self.mixer.slot);
        let with_share = |share: f64| {
            let rows = before.iter().zip(&terms.per_replica).zip(&terms.per_share);
            let add = |((total, each), all): ((&f64, &f64), &f64)| {
                total + f64::from(replicas) * each + share * all
            };
            let mut totals = Vec::from_iter(rows.map(add));
            totals[0] += f64::from(replicas.min(1)) * POOL_TIE;
            totals
        };
        if self.budget.is_spent() || !self.is_promising(at, 0.0, &with_share(0.0)) {
            return true;
        }
        let serving = replicas.saturating_sub(terms.sizes.idle);
        let most = (f64::from(serving) * terms.efficiency).min(left);
        // A capacity is slow to work out, and most sizes fail even on the most that it could be.
        if most < left && !self.is_promising(at + 1, left - most, &with_share(most)) {
            return false;
        }
        let kind = &self.mixer.kinds[at];
        let predictions = kind.work_for(serving) as u64 * PREDICTIONS_PER_CAPACITY;
        self.budget.spend(predictions * SearchBudget::NODES_PER_PREDICTION);
        let share = (kind.carried(serving).0 / self.load).min(left);
        let totals = with_share(share);
        self.counts.push(replicas);
        let is_last = at + 1 == self.terms.len();
        let lacks_replicas = is_last
            && self.counts.iter().sum::<u32>() < slot.problem.stages()[slot.index].min_replicas;
        if !lacks_replicas && self.is_promising(at + 1, left - share, &totals) {
            self.visit(at + 1, left - share, &totals);
        }
        self.counts.pop();
        share == left
    }
}
