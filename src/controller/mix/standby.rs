//! Which pool could stand by for bursts. How large it is to be, `review` chooses by backtest.

use serde::{Deserialize, Serialize};

use super::plan::{config_of, pool_for};
use crate::base::resources::Resources;
use crate::controller::fleet::Fleet;
use crate::pipeline::{AllocatedPool, Config, Stage};
use crate::planner::Slot;

/// A standby must carry this many times as much for the money as the main pool does.
const LEAST_ADVANTAGE: f64 = 1.2;
/// A threefold burst overflows by this share. A floor that allows less makes a variant less useful.
const USEFUL_SHARE: f64 = 2.0 / 3.0;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Standby {
    model: String,
    hardware: String,
    batch: u32,
    pub replicas: u32,
    /// Those of them that are not there only because the history is short. A budget counts them as needed
    /// for the SLO.
    #[serde(default)]
    pub needed: u32,
    /// Whether the limits leave less room than a `burst_factor` needs.
    pub lacks_room: bool,
}

impl Standby {
    pub fn without_room() -> Self {
        Self { lacks_room: true, ..Self::default() }
    }

    /// What one of its replicas uses.
    pub fn each<'a>(&self, stage: &'a Stage) -> Option<&'a Resources> {
        Some(&stage.offer(&self.model, &self.hardware)?.resources)
    }

    /// Where GPUs are scarce, new ones take two start-ups to come, and some may be taken at any time. One
    /// warm replica covers both.
    pub fn in_a_budget(&self, is_scarce: bool) -> Self {
        let least = u32::from(is_scarce);
        Self { replicas: self.replicas.max(least), needed: self.needed.max(least), ..self.clone() }
    }

    /// Its configuration and size, if that is still on the menu.
    pub(super) fn among(&self, slot: &Slot, fleet: &Fleet) -> Option<(Config, u32)> {
        let mut own = slot.problem.stages()[slot.index].menu.of(&self.model, &self.hardware);
        let first = own.next().filter(|_| self.replicas > 0)?;
        let running = pool_for(fleet, first).and_then(|pool| config_of(slot, pool));
        let chosen = || own.find(|config| config.batch == self.batch).unwrap_or(first).clone();
        Some((running.unwrap_or_else(chosen), self.replicas))
    }
}

/// What could stand by beside a main pool.
pub struct Candidate {
    config: Config,
    /// What one replica carries and costs, against one of the main pool.
    pub capacity: f64,
    pub cost: f64,
    /// The share of the traffic that the accuracy floor allows it.
    pub most_share: f64,
    /// The replicas that the limits leave room for.
    pub most: u32,
    /// Whether it is less accurate than the main pool.
    pub is_lighter: bool,
}

impl Candidate {
    /// The one that carries most for the money. For a `burst_factor` it must be allowed all the
    /// overflow, and may be more of the main pool.
    pub fn best(slot: &Slot, main: &AllocatedPool, burst_factor: Option<f64>) -> Option<Self> {
        let terms = &slot.problem.stages()[slot.index];
        let each =
            |config: &Config, replicas: u32| slot.carried(config, replicas) / f64::from(replicas);
        let (main_carries, top) = (each(&main.config, main.replicas), slot.value(&main.config));
        let used = slot.used.clone() + main.config.offer.resources.times(main.replicas);
        let candidate = |config: &Config| {
            let lost = top - slot.value(config);
            let room = used.room_for(&config.offer.resources, slot.problem.limits());
            Self {
                config: config.clone(),
                capacity: each(config, 1) / main_carries,
                cost: config.offer.cost_per_hour().max(1e-9)
                    / main.config.offer.cost_per_hour().max(1e-9),
                most_share: if lost > 0.0 {
                    ((top - slot.least_value()) / lost).clamp(0.0, 1.0)
                } else {
                    1.0
                },
                most: room.min(terms.max_replicas.saturating_sub(main.replicas)),
                is_lighter: lost > 0.0,
            }
        };
        let worth = |one: &Self| one.capacity / one.cost * (one.most_share / USEFUL_SHARE).min(1.0);
        let pays = |one: &Self| match burst_factor {
            Some(factor) => {
                one.most_share >= 1.0 - main_carries * f64::from(main.replicas) / factor
            }
            None => one.capacity / one.cost > LEAST_ADVANTAGE,
        };
        let all = terms.menu.iter().filter(|_| main_carries > 0.0).map(candidate);
        let usable = all.filter(|one| one.most > 0 && worth(one) > 0.0 && pays(one));
        usable.max_by(|a, b| worth(a).total_cmp(&worth(b)))
    }

    pub fn of_size(&self, replicas: u32, needed: u32) -> Standby {
        let (model, hardware) = (self.config.model().to_owned(), self.config.hardware().to_owned());
        Standby {
            model,
            hardware,
            batch: self.config.batch,
            replicas: replicas.min(self.most),
            needed: needed.min(replicas).min(self.most),
            lacks_room: replicas > self.most,
        }
    }
}
