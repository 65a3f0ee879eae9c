//! One variant on one hardware, as a pool of any size.

use std::cell::RefCell;
use std::collections::HashMap;

use super::slot::Slot;
use crate::base::resources::Resources;
use crate::pipeline::Config;

/// Capacities are found to 0.1%, so one may be this much above what its neighbours suggest.
const ROUNDING: f64 = 1.002;

pub struct Kind<'a> {
    slot: &'a Slot,
    /// Its batch sizes.
    pub configs: &'a [Config],
    pub value: f64,
    /// What one replica uses, with the watts of a full load if they matter.
    pub each: Resources,
    /// The most of the load that one replica carries, in a pool of any useful size.
    pub efficiency: f64,
    /// By size: the share that it carries, and at which of `configs`.
    known: RefCell<HashMap<u32, (f64, usize)>>,
}

impl<'a> Kind<'a> {
    /// Those that can hold the SLO, the most accurate first, and then the cheapest for the work.
    pub fn all(slot: &'a Slot) -> Vec<Self> {
        let menu = &slot.problem.stages()[slot.index].menu;
        let by_offer = menu.by_offer();
        let mut kinds = Vec::from_iter(by_offer.filter_map(|configs| Self::new(slot, configs)));
        let price = |kind: &Self| kind.each.cost_per_hour / kind.efficiency;
        kinds.sort_by(|a, b| b.value.total_cmp(&a.value).then(price(a).total_cmp(&price(b))));
        kinds
    }

    fn new(slot: &'a Slot, configs: &'a [Config]) -> Option<Self> {
        let (problem, index) = (&slot.problem, slot.index);
        let mut kind = Self {
            slot,
            configs,
            value: slot.value(&configs[0]),
            each: configs[0].offer.resources.clone(),
            efficiency: 0.0,
            known: RefCell::default(),
        };
        // Behind a shared queue, a replica carries more the larger its pool is.
        let (workload, most) = (problem.workload(index), problem.stages()[index].max_replicas);
        let fewest = configs.iter().map(|config| config.server.fewest_replicas(&workload)).min()?;
        let mut replicas = fewest.clamp(1, most);
        while replicas < most && kind.carried(replicas).0 < 1.0 {
            replicas = replicas.saturating_mul(2).min(most);
        }
        let (share, config) = kind.carried(replicas);
        kind.efficiency = ROUNDING * (share / f64::from(replicas)).max(kind.carried(1).0);
        if problem.needs_power() && share > 0.0 {
            let full = workload.share(share);
            kind.each.watts =
                config.watts(replicas, &full, &config.server.predict(replicas, &full))?;
        }
        (share > 0.0).then_some(kind)
    }

    /// The share that so many replicas carry, and the batch size at which they do.
    pub fn carried(&self, replicas: u32) -> (f64, &'a Config) {
        let best = || {
            let mut best = (0.0, 0);
            for (position, config) in self.configs.iter().enumerate() {
                let share = self.slot.carried(config, replicas);
                if share > ROUNDING * best.0 {
                    best = (share, position);
                }
            }
            best
        };
        let (share, position) = *self.known.borrow_mut().entry(replicas).or_insert_with(best);
        (share, &self.configs[position])
    }

    /// How many capacities `carried` would still have to work out for this size.
    pub fn work_for(&self, replicas: u32) -> usize {
        if self.known.borrow().contains_key(&replicas) { 0 } else { self.configs.len() }
    }
}
