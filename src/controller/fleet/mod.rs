//! What one stage runs: what was asked for, and what is believed to be there.

mod pool;

use serde::{Deserialize, Serialize};

pub use pool::Pool;

use super::commit::Holds;
use super::mix::Mix;
use super::observation::RunningPool;
use super::observe::{Drift, MeanLength};
use crate::pipeline::{Config, Stage, Switching, Tolerance};

/// A report of pools older than this is dropped, and decisions are assumed to be carried out.
const REPORT_FRESH_S: f64 = 120.0;
/// Replicas that are pending for five start-up times, and at least this long, are stuck.
const PENDING_DEADLINE_S: f64 = 600.0;
const MOST_POOLS: usize = 32;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Fleet {
    /// The first is the one to keep. The others go once it can take their traffic.
    pub pools: Vec<Pool>,
    /// The size that the first pool is to reach, limits allowing.
    pub wanted: u32,
    /// What the forecast needs of it now, and what is held for earlier needs.
    pub needed: u32,
    pub holds: Holds,
    /// Whether the first pool must replace the others, even if that stops the stage for a while.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_forced: bool,
    report: Option<(f64, Vec<RunningPool>)>,
    /// When that came. A sender's slow clock must not age it.
    received_at: f64,
    #[serde(skip_serializing_if = "Drift::is_unused")]
    pub drift: Drift,
    /// Of prompts and of outputs.
    pub lengths: [Option<MeanLength>; 2],
    /// Hardware on which replicas did not start, and until when it is avoided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub avoided: Option<(String, f64)>,
    /// Set if only this variant failed there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub avoided_model: Option<String>,
    /// Set while it mixes. All its pools are then kept, and `wanted` and `needed` are their sums.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mix: Option<Mix>,
    /// Whether the route of a mix has long had other weights than are advised.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_unfollowed: bool,
}

impl Fleet {
    pub fn has_report(&self) -> bool {
        self.report.is_some()
    }

    pub fn reported_at(&self) -> Option<f64> {
        self.report.as_ref().map(|(at, _)| *at)
    }

    pub fn differs_from_advice(&self) -> bool {
        let differs = |pool: &Pool| {
            pool.ready < pool.replicas
                || !Tolerance::USUAL.ignores_fall(pool.present, pool.replicas)
        };
        self.has_report() && self.pools.iter().any(differs)
    }

    pub fn assume_started(&mut self) {
        for pool in self.pools.iter_mut().filter(|_| self.report.is_none()) {
            pool.starting.clear();
            pool.ready = pool.replicas;
        }
    }

    /// Forgets what was planned for the pools of a mix.
    pub fn clear_plan(&mut self) {
        self.pools.iter_mut().for_each(|pool| (pool.planned, pool.share) = (0, 0.0));
    }

    pub fn is_growing(&self) -> bool {
        self.pools.iter().any(Pool::is_growing)
    }

    /// Whether replicas that are no longer asked for are still there.
    pub fn is_leaving(&self) -> bool {
        self.pools.iter().any(|pool| pool.present > pool.replicas)
    }

    /// Whether an old pool is still to be drained.
    pub fn is_replacing(&self) -> bool {
        match &self.mix {
            Some(mix) => mix.has_a_surplus,
            None => self.pools.iter().skip(1).any(|old| old.replicas > 0 && !old.is_kept()),
        }
    }

    /// Whether it has a route that no report has shown, which may then send its traffic anywhere.
    pub fn is_route_unseen(&self, stage: &Stage) -> bool {
        stage.spec.route.is_some() && self.pools.iter().all(|pool| pool.routed.is_none())
    }

    /// Whether its first replica is still on its way.
    pub fn is_waking(&self) -> bool {
        self.is_growing() && self.pools.iter().all(|pool| pool.ready == 0)
    }

    /// Of the replicas that should be serving by now.
    pub fn unready_share(&self) -> f64 {
        let due = |pool: &Pool| pool.replicas - pool.not_due();
        // A few that are stuck are a steady state, and no sign of trouble.
        let known = |pool: &Pool| pool.ready + if pool.stuck < pool.ready { pool.stuck } else { 0 };
        let unready: u32 =
            self.pools.iter().map(|pool| due(pool).saturating_sub(known(pool))).sum();
        f64::from(unready) / f64::from(self.pools.iter().map(due).sum::<u32>().max(1))
    }

    /// Takes in a report of what ran at `at`.
    pub fn record(&mut self, stage: &Stage, running: Vec<RunningPool>, at: f64, now: f64) {
        if self.report.as_ref().is_some_and(|(newest, _)| at < *newest) {
            return;
        }
        if self.report.is_none() && running.iter().any(|pool| pool.ready + pool.pending > 0) {
            // What was only assumed gives way to what is there.
            self.pools.retain(|pool| running.iter().any(|seen| pool.is_reported_as(stage, seen)));
        }
        let (first_report, had_pools) = (self.report.is_none(), !self.pools.is_empty());
        let mut adopted = false;
        for seen in &running {
            let present = seen.ready + seen.pending;
            let known = self.pools.iter().position(|pool| pool.is_reported_as(stage, seen));
            if known.is_none() && (present > 0 || !had_pools) && self.pools.len() < MOST_POOLS {
                self.pools.push(Pool::new(&seen.model, &seen.hardware, seen.batch, at));
            } else if known.is_none() {
                continue;
            }
            let index = known.unwrap_or(self.pools.len() - 1);
            let pool = &mut self.pools[index];
            if stage
                .spec
                .target_for(&seen.model, &seen.hardware)
                .is_some_and(|target| target.batch == seen.batch)
            {
                // An in-place target has one size for all its variants.
                pool.take_batches_from_targets(stage);
            }
            pool.batches.insert(seen.model.clone(), seen.batch);
            pool.batches.retain(|model, _| {
                stage.spec.variants.contains(model) || [&pool.model, &pool.serving].contains(&model)
            });
            if (known.is_none() || first_report) && present >= pool.replicas {
                pool.resize(seen.ready, at);
                pool.resize(present, at + stage.spec.startup_s);
                adopted = true;
            }
        }
        if adopted && first_report {
            self.pools.sort_by_key(|pool| std::cmp::Reverse(pool.replicas));
            if self.mix.take().is_some() {
                self.clear_plan();
            }
            if self.wanted != self.pools[0].replicas {
                // With no hold, the next commit holds the size as found.
                (self.wanted, self.holds) = (self.pools[0].replicas, Holds::default());
            }
        }
        self.record_route(stage, &running);
        (self.report, self.received_at) = (Some((at, running)), now);
    }

    /// A report without weights leaves the last ones, as a route outlives whatever wrote it.
    fn record_route(&mut self, stage: &Stage, running: &[RunningPool]) {
        let part = |seen: &RunningPool| seen.weight.or(seen.rate_rps.filter(|_| stage.spec.mix));
        let total: f64 = running.iter().filter_map(part).sum();
        for pool in &mut self.pools {
            let own = running.iter().filter(|seen| pool.is_reported_as(stage, seen));
            let share = own.filter_map(part).sum::<f64>() / total;
            let last = pool.routed.filter(|_| stage.spec.route.is_some());
            pool.routed = if total > 0.0 { Some(share) } else { last };
        }
    }

    /// Brings the belief about each pool up to `now`.
    pub fn refresh(&mut self, stage: &Stage, now: f64) {
        self.report.take_if(|(at, _)| now - at.max(self.received_at) > REPORT_FRESH_S);
        for pool in &mut self.pools {
            pool.starting.retain(|(due, _)| *due > now);
            let offer = stage.offers.iter().find(|offer| offer.hardware.name == pool.hardware);
            pool.each = offer.map(|offer| offer.resources.clone()).or(pool.each.take());
            let Some((_, running)) = &self.report else {
                pool.ready = pool.replicas - pool.not_due();
                (pool.present, pool.pending_since, pool.in_use, pool.has_traffic) =
                    (pool.replicas, None, None, false);
                (pool.short, pool.stuck) = (None, 0);
                pool.take_batches_from_targets(stage);
                continue;
            };
            let seen: Vec<_> =
                running.iter().filter(|seen| pool.is_reported_as(stage, seen)).collect();
            // An in-place Deployment may be listed once for each variant that gets traffic.
            let ready = seen.iter().map(|seen| seen.ready).max().unwrap_or(0);
            let pending = seen.iter().map(|seen| seen.pending).max().unwrap_or(0);
            let deadline_s = PENDING_DEADLINE_S.max(5.0 * stage.spec.startup_s);
            pool.record_pending(ready, pending, deadline_s, now);
            let as_before = pool.short.filter(|(_, present)| *present == pool.present);
            pool.short =
                (pool.present < pool.replicas).then(|| as_before.unwrap_or((now, pool.present)));
            let traffic = |seen: &RunningPool| seen.rate_rps.unwrap_or(0.0);
            pool.in_use = seen
                .iter()
                .max_by(|a, b| traffic(a).total_cmp(&traffic(b)))
                .map(|seen| seen.model.clone());
            pool.has_traffic = seen.iter().any(|seen| traffic(seen) > 0.0);
        }
        let is_route_unseen = self.is_route_unseen(stage);
        for pool in &mut self.pools {
            pool.has_traffic |= pool.routed > Some(0.0) || (is_route_unseen && pool.ready > 0);
            if self.mix.is_some() {
                pool.watch(now);
            }
        }
        self.is_unfollowed = self.pools.iter().any(|pool| pool.is_unfollowed(now));
        let mut is_first = true;
        self.pools
            .retain(|pool| std::mem::take(&mut is_first) || pool.occupied() + pool.planned > 0);
    }

    /// After a change to `restart`, a pool is the variant that it serves. After one to `in_place`,
    /// two pools may be one.
    pub fn follow_edits(&mut self, stage: &Stage) {
        let is_fixed = |pool: &&mut Pool| {
            stage.spec.switching == Switching::Restart && pool.model != pool.serving
        };
        for pool in self.pools.iter_mut().filter(is_fixed) {
            pool.model.clone_from(&pool.serving);
        }
        for later in (1..self.pools.len()).rev() {
            let key = self.pools[later].key(stage);
            let Some(first) = self.pools[..later].iter().position(|pool| pool.key(stage) == key)
            else {
                continue;
            };
            let other = self.pools.remove(later);
            let pool = &mut self.pools[first];
            if other.replicas > pool.replicas {
                (pool.replicas, pool.starting) = (other.replicas, other.starting);
            }
        }
    }

    /// That of the pool that runs `config`, which is added if there is none.
    pub fn position_of(&mut self, stage: &Stage, config: &Config, now: f64) -> usize {
        let (model, hardware, batch) = (config.model(), config.hardware(), config.batch);
        let key = stage.spec.pool_key(model, hardware, batch);
        let position = self.pools.iter().position(|pool| pool.key(stage) == key);
        let position = position.unwrap_or_else(|| {
            self.pools.push(Pool::new(model, hardware, batch, now));
            self.pools.len() - 1
        });
        let pool = &mut self.pools[position];
        (pool.model, pool.kept_until) = (model.to_owned(), None);
        pool.each = Some(config.offer.resources.clone());
        pool.batches.entry(model.to_owned()).or_insert(batch);
        position
    }

    /// Makes the pool that runs `config` the one to keep.
    pub fn move_to(&mut self, stage: &Stage, config: &Config, now: f64) {
        let position = self.position_of(stage, config, now);
        self.pools[..=position].rotate_right(1);
    }
}
