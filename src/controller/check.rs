//! The promises that every decision keeps. It shares no logic with the steps, so that one mistake
//! cannot be in both.

use std::collections::BTreeMap;

use super::fleet::Fleet;
use super::{PoolDecision, StageDecision, pools_of};
use crate::base::limits::{Limits, Resource};
use crate::base::resources::Resources;
use crate::pipeline::{Pipeline, Stage};
use crate::planner::Pin;

/// A decision, and the facts that it is checked against.
pub struct Proposal<'a> {
    pub pipeline: &'a Pipeline,
    /// For each stage.
    pub pools: &'a [Vec<PoolDecision>],
    /// For which replicas are there and ready, what each uses, and whether a change was forced.
    pub fleets: &'a [Fleet],
    pub before: &'a [StageDecision],
    pub pins: &'a [Pin],
    /// For how long no request has come, or None if that is not known.
    pub idle_s: Option<f64>,
    /// What its grant allows, if it is in a budget.
    pub allowed: Option<&'a Limits>,
}

/// One stage's replicas on one hardware.
#[derive(Default)]
struct Tally {
    asked: u32,
    asked_before: u32,
    present: u32,
    each: Resources,
}

impl Tally {
    fn grows(&self) -> bool {
        self.asked > self.asked_before.max(self.present)
    }
}

struct Checked<'a> {
    stage: &'a Stage,
    pools: &'a [PoolDecision],
    fleet: &'a Fleet,
    pin: Option<&'a Pin>,
    by_hardware: BTreeMap<&'a str, Tally>,
}

impl Checked<'_> {
    fn total(&self, count: fn(&Tally) -> u32) -> u32 {
        self.by_hardware.values().map(count).sum()
    }
}

impl<'a> Proposal<'a> {
    /// The first promise that it breaks.
    pub fn check(&self) -> Result<(), String> {
        let stages = Vec::from_iter((0..self.pools.len()).map(|index| self.tally(index)));
        let tallies = || stages.iter().flat_map(|stage| stage.by_hardware.values());
        let used: Resources =
            tallies().map(|tally| tally.each.times(tally.asked.max(tally.present))).sum();
        // Old replicas must sometimes go before new ones can come.
        let is_in_transition = self.fleets.iter().any(|fleet| fleet.pools.len() > 1)
            || tallies().any(|tally| tally.present > tally.asked);
        for stage in stages.iter().filter(|stage| !stage.pools.is_empty()) {
            let is_limited =
                self.pipeline.limits.on_resources().next().is_some() || self.allowed.is_some();
            let is_full =
                stage.total(|tally| tally.present + tally.asked) >= stage.stage.spec.max_replicas;
            let is_rationed = self.is_rationed(stage, &used);
            let waits_for_room = is_rationed || (is_in_transition && (is_limited || is_full));
            self.check_limits(stage, &used)
                .and_then(|()| if waits_for_room { Ok(()) } else { check_least(stage, is_limited) })
                .and_then(|()| self.check_grant(stage, &used))
                .and_then(|()| if is_rationed { Ok(()) } else { self.check_last_replica(stage) })
                .and_then(|()| check_shares(stage))
                .and_then(|()| check_pin(stage))
                .map_err(|violation| format!("stage `{}` {violation}", stage.stage.name()))?;
        }
        Ok(())
    }

    fn tally(&self, index: usize) -> Checked<'a> {
        let (stage, pools) = (&self.pipeline.stages[index], &self.pools[index]);
        let mut by_hardware = BTreeMap::<&str, Tally>::new();
        for pool in pools {
            by_hardware.entry(&pool.hardware).or_default().asked += pool.replicas;
        }
        for pool in pools_of(self.before, stage).unwrap_or_default() {
            by_hardware.entry(&pool.hardware).or_default().asked_before += pool.replicas;
        }
        for pool in &self.fleets[index].pools {
            let tally = by_hardware.entry(&pool.hardware).or_default();
            tally.present += pool.present;
            tally.each = pool.each.clone().unwrap_or_default();
        }
        Checked {
            stage,
            pools,
            fleet: &self.fleets[index],
            pin: self.pins.iter().find(|pin| pin.is_for(stage)),
            by_hardware,
        }
    }

    /// What is over a limit already may stay for a while, but nothing may be added to it.
    fn check_limits(&self, stage: &Checked, used: &Resources) -> Result<(), String> {
        let (spec, asked) = (&stage.stage.spec, stage.total(|tally| tally.asked));
        let mut growing = stage.by_hardware.values().filter(|tally| tally.grows()).peekable();
        if stage.pools[0].replicas > spec.max_replicas
            || (growing.peek().is_some() && asked > spec.max_replicas)
        {
            return Err(format!("would have {asked} replicas, over `max_replicas`"));
        }
        // The minimum comes before the limits.
        for tally in growing.filter(|_| asked > spec.min_replicas.max(1)) {
            for (resource, most) in self.pipeline.limits.on_resources() {
                if tally.each.amount(resource) > 0.0 && used.amount(resource) > most * (1.0 + 1e-5)
                {
                    return Err(format!("would grow past `{}`", resource.limit().field()));
                }
            }
        }
        Ok(())
    }

    /// Unlike the limits, a grant comes before the minimum.
    fn check_grant(&self, stage: &Checked, used: &Resources) -> Result<(), String> {
        let growing = || stage.by_hardware.values().filter(|tally| tally.grows());
        for (resource, most) in self.allowed.into_iter().flat_map(Limits::on_resources) {
            let adds_to_it = growing().any(|tally| tally.each.amount(resource) > 0.0);
            if adds_to_it && used.amount(resource) > most * (1.0 + 1e-5) {
                return Err(format!("would grow past its grant of `{}`", resource.name()));
            }
        }
        Ok(())
    }

    /// Whether the grant may leave no room for one more replica. The watts of the work are not known here.
    fn is_rationed(&self, stage: &Checked, used: &Resources) -> bool {
        let mut granted = self.allowed.into_iter().flat_map(Limits::on_resources);
        granted.any(|(resource, most)| {
            let one_more = |tally: &Tally| used.amount(resource) + tally.each.amount(resource);
            resource == Resource::Power || stage.by_hardware.values().any(|it| one_more(it) > most)
        })
    }

    /// Where the limits allow no overlap, a change that cannot be avoided does stop the stage.
    fn check_last_replica(&self, stage: &Checked) -> Result<(), String> {
        let is_lost =
            stage.total(|tally| tally.asked) == 0 && stage.total(|tally| tally.asked_before) > 0;
        let is_idle = self.idle_s.is_some_and(|idle_s| idle_s >= stage.stage.spec.idle_s);
        let is_unavoidable = stage.fleet.pools.len() > 1 && stage.fleet.is_forced;
        let serves = stage.fleet.pools.iter().any(|pool| pool.ready > 0);
        if is_lost && serves && !is_idle && !is_unavoidable {
            return Err("would lose its last replica while it may have load".to_owned());
        }
        Ok(())
    }
}

fn check_least(stage: &Checked, is_limited: bool) -> Result<(), String> {
    let asked = stage.total(|tally| tally.asked);
    // Unlike the stage's own minimum, an override's gives way to the limits.
    let floor = stage.pin.and_then(|pin| pin.min_replicas).filter(|_| !is_limited).unwrap_or(0);
    let least = stage.stage.spec.min_replicas.max(floor);
    let is_pinned = stage.pin.is_some_and(|pin| pin.replicas.is_some());
    if asked < least && !is_pinned {
        return Err(format!("would have {asked} replicas, under `min_replicas`"));
    }
    Ok(())
}

fn check_shares(stage: &Checked) -> Result<(), String> {
    let total: f64 = stage.pools.iter().map(|pool| pool.weight).sum();
    if !(0.999_999..=1.000_001).contains(&total) || stage.pools.iter().any(|pool| pool.weight < 0.0)
    {
        return Err(format!("would have weights that add up to {total}"));
    }
    let serves = |pool: &PoolDecision| {
        let mut seen = stage
            .fleet
            .pools
            .iter()
            .filter(|seen| seen.key(stage.stage) == pool.key(&stage.stage.spec));
        pool.replicas > 0 && seen.any(|seen| seen.ready > 0)
    };
    match stage.pools.iter().find(|pool| pool.weight > 0.0 && !serves(pool)) {
        Some(pool) if stage.pools.iter().any(serves) => Err(format!(
            "would send traffic to `{}` on `{}`, which is not ready",
            pool.model, pool.hardware
        )),
        _ => Ok(()),
    }
}

fn check_pin(stage: &Checked) -> Result<(), String> {
    let (Some(pin), main) = (stage.pin, &stage.pools[0]) else { return Ok(()) };
    // An HPA's tolerance may take a tenth more to get past.
    let is_kept = pin.model.as_ref().is_none_or(|model| *model == main.model)
        && pin.hardware.as_ref().is_none_or(|hardware| *hardware == main.hardware)
        && pin.replicas.is_none_or(|replicas| main.replicas <= replicas + replicas / 10 + 1);
    if is_kept { Ok(()) } else { Err("would not keep to its override".to_owned()) }
}
