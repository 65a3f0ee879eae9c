//! What one stage runs: what was asked for, and what is believed to be there.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::drift::Drift;
use super::observation::RunningPool;
use crate::pipeline::{Config, PoolKey, Stage, Tolerance};

/// A report of pools older than this is dropped, and decisions are assumed to be carried out.
const REPORT_FRESH_S: f64 = 120.0;
const SWITCH_GRACE_S: f64 = 20.0;
const MOST_POOLS: usize = 32;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Fleet {
    /// The first is the one to keep. The others go once it can take their traffic.
    pub pools: Vec<Pool>,
    /// The size that the first pool is to reach, limits allowing.
    pub wanted: u32,
    report: Option<(f64, Vec<RunningPool>)>,
    pub drift: Drift,
    /// Hardware on which replicas did not start, and until when it is avoided.
    pub avoided: Option<(String, f64)>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Pool {
    /// The variant that it is sized for.
    pub model: String,
    /// The variant that callers are told to use, and since when.
    pub serving: String,
    pub serving_since: f64,
    pub hardware: String,
    /// The batch size of each variant that its replicas hold.
    pub batches: BTreeMap<String, u32>,
    pub replicas: u32,
    /// Replicas asked for that are not due yet: when they are, and how many.
    starting: Vec<(f64, u32)>,
    pub ready: u32,
    /// Ready or pending.
    pub present: u32,
    /// Since when some replicas have been pending without a break.
    pub pending_since: Option<f64>,
    /// Since when reports have shown fewer replicas than asked for, and how many.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    short: Option<(f64, u32)>,
    /// As reported: the variant that callers use, and whether it gets traffic.
    pub in_use: Option<String>,
    pub has_traffic: bool,
}

impl Pool {
    pub fn new(model: &str, hardware: &str, batch: u32, now: f64) -> Self {
        Self {
            model: model.to_owned(),
            serving: model.to_owned(),
            serving_since: now,
            hardware: hardware.to_owned(),
            batches: BTreeMap::from([(model.to_owned(), batch)]),
            ..Self::default()
        }
    }

    fn key(&self, stage: &Stage) -> PoolKey<'_> {
        let batch = self.batches.get(&self.model).copied().unwrap_or(1);
        stage.spec.pool_key(&self.model, &self.hardware, batch)
    }

    fn is_reported_as(&self, stage: &Stage, seen: &RunningPool) -> bool {
        self.key(stage) == stage.spec.pool_key(&seen.model, &seen.hardware, seen.batch)
    }

    /// None if the pipeline no longer has this variant on this hardware.
    pub fn config(&self, stage: &Stage, model: &str) -> Option<Config> {
        let offer = stage.offer(model, &self.hardware)?;
        Some(Config::new(offer, (*self.batches.get(model)?).min(offer.profile.max_batch())))
    }

    /// Asks for `replicas`. New ones are due at `due`; the newest are the first to go.
    pub fn resize(&mut self, replicas: u32, due: f64) {
        if replicas > self.replicas {
            self.starting.push((due, replicas - self.replicas));
        }
        let mut surplus = self.replicas.saturating_sub(replicas);
        while let Some(newest) = self.starting.last_mut().filter(|_| surplus > 0) {
            let taken = newest.1.min(surplus);
            (newest.1, surplus) = (newest.1 - taken, surplus - taken);
            self.starting.pop_if(|newest| newest.1 == 0);
        }
        self.replicas = replicas;
    }

    /// Unless a report says otherwise, a fixed target runs the batch size that the pipeline gives.
    fn take_batches_from_targets(&mut self, stage: &Stage) {
        for (model, batch) in &mut self.batches {
            let target = stage.spec.target_for(model, &self.hardware);
            *batch = target
                .filter(|target| !target.is_adjustable())
                .map_or(*batch, |target| target.batch);
        }
    }

    /// Whether callers are still on another variant, long after they were told.
    pub fn ignores_switch(&self, now: f64) -> bool {
        self.in_use.as_ref().is_some_and(|model| *model != self.serving)
            && now - self.serving_since > SWITCH_GRACE_S
    }

    /// The least size that its scaler would act on, if that has ignored a smaller rise.
    pub fn size_beyond(&self, tolerance: Tolerance, delay_s: f64, now: f64) -> Option<u32> {
        let (since, present) = self.short?;
        let heeded = tolerance.least_rise_from(present);
        let is_overdue = now - since > tolerance.ignored_after_s + delay_s;
        (is_overdue && (present + 1..heeded).contains(&self.replicas)).then_some(heeded)
    }

    /// Whether none of it exists, long after it was due.
    pub fn was_never_made(&self, now: f64) -> bool {
        let is_overdue = |(since, present)| present == 0 && now - since > SWITCH_GRACE_S;
        self.short.is_some_and(is_overdue) && !self.is_starting()
    }

    pub fn is_starting(&self) -> bool {
        !self.starting.is_empty()
    }

    /// Those that serve and are to stay.
    pub fn serving_replicas(&self) -> u32 {
        self.ready.min(self.replicas)
    }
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
        self.pools.iter_mut().for_each(|pool| pool.starting.clear());
    }

    /// Takes in a report. Returns whether it showed pools that were not known.
    pub fn record(&mut self, stage: &Stage, running: &[RunningPool], at: f64) -> bool {
        if self.report.as_ref().is_some_and(|(newest, _)| at < *newest) {
            return false;
        }
        if self.report.is_none() && running.iter().any(|pool| pool.ready + pool.pending > 0) {
            // What was only assumed gives way to what is there.
            self.pools.retain(|pool| running.iter().any(|seen| pool.is_reported_as(stage, seen)));
        }
        let (first_report, had_pools) = (self.report.is_none(), !self.pools.is_empty());
        let mut adopted = false;
        for seen in running {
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
            self.wanted = self.pools[0].replicas;
        }
        self.report = Some((at, running.to_vec()));
        adopted
    }

    /// Brings the belief about each pool up to `now`.
    pub fn refresh(&mut self, stage: &Stage, now: f64) {
        self.report.take_if(|(at, _)| now - *at > REPORT_FRESH_S);
        for pool in &mut self.pools {
            pool.starting.retain(|(due, _)| *due > now);
            let Some((_, running)) = &self.report else {
                pool.ready =
                    pool.replicas - pool.starting.iter().map(|(_, count)| count).sum::<u32>();
                (pool.present, pool.pending_since, pool.in_use, pool.has_traffic) =
                    (pool.replicas, None, None, false);
                pool.short = None;
                pool.take_batches_from_targets(stage);
                continue;
            };
            let seen: Vec<_> =
                running.iter().filter(|seen| pool.is_reported_as(stage, seen)).collect();
            // An in-place Deployment may be listed once for each variant that gets traffic.
            let ready = seen.iter().map(|seen| seen.ready).max().unwrap_or(0);
            let pending = seen.iter().map(|seen| seen.pending).max().unwrap_or(0);
            let progressed = ready > pool.ready;
            pool.pending_since =
                (pending > 0).then(|| pool.pending_since.filter(|_| !progressed).unwrap_or(now));
            (pool.ready, pool.present) = (ready, ready + pending);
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
        let mut is_first = true;
        self.pools
            .retain(|pool| std::mem::take(&mut is_first) || pool.replicas > 0 || pool.present > 0);
    }

    /// Makes the pool that runs `config` the one to keep.
    pub fn move_to(&mut self, stage: &Stage, config: &Config, now: f64) {
        let (model, hardware, batch) = (config.model(), config.hardware(), config.batch);
        let key = stage.spec.pool_key(model, hardware, batch);
        let known = self.pools.iter().position(|pool| pool.key(stage) == key);
        let mut pool = known.map_or_else(
            || Pool::new(model, hardware, batch, now),
            |index| self.pools.remove(index),
        );
        pool.model = model.to_owned();
        pool.batches.entry(model.to_owned()).or_insert(batch);
        self.pools.insert(0, pool);
    }
}
