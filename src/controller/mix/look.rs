//! The searches for a mix's pools, each bound in its own way by what is planned already.

use std::sync::Arc;

use super::plan::{config_of, pool_for};
use crate::base::resources::Resources;
use crate::controller::fleet::Fleet;
use crate::controller::size::RESTART_MARGIN;
use crate::pipeline::{AllocatedPool, Allocation, Config, Goal};
use crate::planner::{Mixer, SearchBudget, Sizes, Slot, fill};

/// A trade must save this share of the cost, or move this share of the traffic from the lightest
/// variant to the most accurate.
const LEAST_GAIN: f64 = 0.02;
/// Another batch size restarts a whole pool, so it must gain this much.
const LEAST_BATCH_GAIN: f64 = 0.15;

/// One search for what the pools should be.
pub struct Look<'a> {
    slot: &'a Slot,
    fleet: &'a Fleet,
    /// On the batch sizes that run, and on all if there are others.
    running: Mixer<'a>,
    open: Option<Mixer<'a>>,
}

impl<'a> Look<'a> {
    /// `narrowed` is the slot on the batch sizes that run.
    pub fn new(slot: &'a Slot, narrowed: &'a Slot, fleet: &'a Fleet) -> Self {
        let choices = |slot: &Slot| slot.problem.stages()[slot.index].menu.len();
        let open = (choices(narrowed) < choices(slot)).then(|| Mixer::new(slot));
        Self { slot, fleet, running: Mixer::new(narrowed), open }
    }

    fn planned(&self, config: &Config) -> u32 {
        pool_for(self.fleet, config).map_or(0, |pool| pool.planned)
    }

    /// The best for `load` times the forecast that takes no replica from any pool.
    pub fn grown(&self, load: f64) -> Option<Vec<AllocatedPool>> {
        let sizes = |config: &Config| Sizes { least: self.planned(config), ..Sizes::ANY };
        self.running.best(load, &sizes, &mut SearchBudget::live())
    }

    /// The best of those that take about the fewest replicas from the pools.
    pub fn nearest(&self, load: f64) -> Option<Vec<AllocatedPool>> {
        let best = self.best(load)?;
        let largest = self.fleet.pools.iter().map(|pool| pool.planned).max().unwrap_or(0);
        let giving_up = |given_up: u32, from: Option<&Config>| {
            let sizes = |config: &Config| {
                let gives = from.is_none_or(|from| Arc::ptr_eq(&from.offer, &config.offer));
                let least = self.planned(config).saturating_sub(if gives { given_up } else { 0 });
                Sizes { least, ..Sizes::ANY }
            };
            self.running.best(load, &sizes, &mut SearchBudget::live())
        };
        let planned = self.fleet.pools.iter().filter(|pool| pool.planned > 0);
        let planned = Vec::from_iter(planned.filter_map(|pool| config_of(self.slot, pool)));
        let mut counts = (0..).map(|power| 1 << power).take_while(|&count| count < 2 * largest);
        let from_one_pool =
            |count: u32| planned.iter().find_map(|config| giving_up(count, Some(config)));
        let nearest =
            counts.find_map(|count| from_one_pool(count).or_else(|| giving_up(count, None)));
        Some(nearest.unwrap_or(best))
    }

    fn grown_from(&self, pools: &[AllocatedPool], load: f64) -> Option<Vec<AllocatedPool>> {
        let sizes = |config: &Config| Sizes { least: size_in(pools, config), ..Sizes::ANY };
        self.open.as_ref().unwrap_or(&self.running).best(load, &sizes, &mut SearchBudget::live())
    }

    /// The best that adds no replica to `pools`.
    pub fn within(&self, pools: &[AllocatedPool], load: f64) -> Option<Vec<AllocatedPool>> {
        let sizes = |config: &Config| Sizes { most: size_in(pools, config), ..Sizes::ANY };
        self.running.best(load, &sizes, &mut SearchBudget::live())
    }

    fn best(&self, load: f64) -> Option<Vec<AllocatedPool>> {
        let best = |mixer: &Mixer| mixer.best(load, &|_| Sizes::ANY, &mut SearchBudget::live());
        let own = best(&self.running);
        let is_worth_it = |other: &Vec<AllocatedPool>| {
            own.as_ref().is_none_or(|own| gains(self.slot, own, other, LEAST_BATCH_GAIN))
        };
        self.open.as_ref().and_then(best).filter(is_worth_it).or(own)
    }

    /// Other pools that are clearly better than `kept`, and still are at the `busier` load.
    pub fn rival(
        &self,
        kept: &[AllocatedPool],
        load: f64,
        busier: f64,
    ) -> Option<Vec<AllocatedPool>> {
        let rival = self.best(load).filter(|rival| gains(self.slot, kept, rival, LEAST_GAIN))?;
        let problem = self.slot.problem.at_rate(busier * self.slot.problem.rate_rps());
        let slot = &Slot { problem, ..self.slot.clone() };
        let is_still_better = match (self.grown(busier), self.best(busier)) {
            (Some(kept), Some(best)) => gains(slot, &kept, &best, LEAST_GAIN),
            // At the edge of a limit, a saving would soon have to be undone.
            _ => cost(&rival) >= cost(kept) || self.grown_from(&rival, busier).is_some(),
        };
        is_still_better.then_some(rival)
    }

    /// What carries most. The planned pools stay unless others carry clearly more.
    pub fn best_effort(&self) -> Option<Vec<AllocatedPool>> {
        let effort = |sizes: &dyn Fn(&Config) -> Sizes| {
            self.running.best_effort(sizes, &mut SearchBudget::live())
        };
        let carried = |pools: &[AllocatedPool]| -> f64 {
            pools.iter().map(|pool| self.slot.carried(&pool.config, pool.replicas)).sum()
        };
        let best = effort(&|_| Sizes::ANY)?;
        let grown = effort(&|config| Sizes { least: self.planned(config), ..Sizes::ANY });
        let is_near = |grown: &Vec<_>| (1.0 + RESTART_MARGIN) * carried(grown) >= carried(&best);
        Some(grown.filter(is_near).unwrap_or(best))
    }
}

fn size_in(pools: &[AllocatedPool], config: &Config) -> u32 {
    let own = pools.iter().find(|pool| Arc::ptr_eq(&pool.config.offer, &config.offer));
    own.map_or(0, |pool| pool.replicas)
}

fn cost(pools: &[AllocatedPool]) -> f64 {
    pools.iter().map(|pool| f64::from(pool.replicas) * pool.config.offer.cost_per_hour()).sum()
}

/// The pools' shares at the slot's own load.
pub fn shares(slot: &Slot, pools: &[AllocatedPool]) -> Vec<f64> {
    let carrying = |pool: &AllocatedPool| {
        (slot.value(&pool.config), slot.carried(&pool.config, pool.replicas).max(1e-12))
    };
    fill(&Vec::from_iter(pools.iter().map(carrying)))
}

/// Whether `other` is better for the goal than `kept`, by `least`.
fn gains(slot: &Slot, kept: &[AllocatedPool], other: &[AllocatedPool], least: f64) -> bool {
    let figures = |pools: &[AllocatedPool]| {
        let (mut value, mut used) = (0.0, Resources::default());
        for (pool, share) in pools.iter().zip(shares(slot, pools)) {
            let mut alone = Allocation::single(pool.config.clone(), pool.replicas);
            alone.main.share = share.max(1e-9);
            value += share * slot.value(&pool.config);
            used = used + slot.problem.resources(slot.index, &alone);
        }
        (value, used)
    };
    let ((old_value, old), (new_value, new)) = (figures(kept), figures(other));
    let values = || slot.problem.stages()[slot.index].menu.iter().map(|config| slot.value(config));
    let top = values().fold(f64::MIN, f64::max);
    let range = top - values().fold(f64::MAX, f64::min);
    let is_more_accurate = new_value > old_value + least * range + 1e-9;
    let saves = new.cost_per_hour < (1.0 - least) * old.cost_per_hour;
    match slot.problem.objective().goal {
        Goal::Accuracy => is_more_accurate || (saves && new_value > old_value - 1e-9),
        Goal::Cost => saves || (is_more_accurate && new.cost_per_hour <= old.cost_per_hour),
        Goal::Energy => new.watts < (1.0 - least) * old.watts,
        Goal::Weighted => {
            let (loss, cost) = slot.weighted_prices();
            let (old, new) = (cost * old.cost_per_hour, cost * new.cost_per_hour);
            loss * (new_value - old_value) + old - new > least * old + 1e-9
        }
    }
}
