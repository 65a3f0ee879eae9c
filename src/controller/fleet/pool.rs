//! Replicas that run the same thing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::resources::Resources;
use crate::controller::RunningPool;
use crate::pipeline::{Config, PoolKey, Stage, Tolerance};

/// How much later than due a switch or a first replica may come.
const GRACE_S: f64 = 20.0;
/// A route has whole weights, and a share that is measured has noise.
const ROUTE_ROUNDING: f64 = 0.03;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) starting: Vec<(f64, u32)>,
    pub ready: u32,
    /// Ready or pending.
    pub present: u32,
    /// Since when some replicas have been pending without a break.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) pending_since: Option<f64>,
    /// How many of them are past the deadline.
    pub stuck: u32,
    /// What one replica uses. It is kept here, as the pipeline may stop listing the hardware.
    pub each: Option<Resources>,
    /// Until when it stays beside the first pool, which makes up only what this one lacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_until: Option<f64>,
    /// Since when reports have shown fewer replicas than asked for, and how many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) short: Option<(f64, u32)>,
    /// As reported: the variant that callers use, and whether it gets traffic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_use: Option<String>,
    pub has_traffic: bool,
    /// Its share of the route when that was last seen, however long ago.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routed: Option<f64>,
    /// In a mix: the replicas that the forecast needs of it, and its share of that load.
    #[serde(skip_serializing_if = "is_zero")]
    pub planned: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub share: f64,
    /// In a mix: the share of the traffic that is advised now.
    #[serde(skip_serializing_if = "is_zero")]
    pub weight: f64,
    /// Since when the route has sent it more than that.
    #[serde(skip_serializing_if = "Option::is_none")]
    unfollowed_since: Option<f64>,
    /// Since when fewer replicas have been ready than are due.
    #[serde(skip_serializing_if = "Option::is_none")]
    lacking_since: Option<f64>,
}

fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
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

    pub fn key(&self, stage: &Stage) -> PoolKey<'_> {
        let batch = self.batches.get(&self.model).copied().unwrap_or(1);
        stage.spec.pool_key(&self.model, &self.hardware, batch)
    }

    pub(super) fn is_reported_as(&self, stage: &Stage, seen: &RunningPool) -> bool {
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
    pub(super) fn take_batches_from_targets(&mut self, stage: &Stage) {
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
            && now - self.serving_since > GRACE_S
    }

    /// The least size that its scaler would act on, if that has ignored a smaller rise.
    pub fn size_beyond(&self, tolerance: Tolerance, delay_s: f64, now: f64) -> Option<u32> {
        let (since, present) = self.short?;
        let heeded = tolerance.least_rise_from(present);
        let is_overdue = now - since > tolerance.ignored_after_s + delay_s;
        (is_overdue && (present + 1..heeded).contains(&self.replicas)).then_some(heeded)
    }

    /// Whether none of it is ready, well after the first replicas were due.
    pub fn is_overdue(&self, startup_s: f64, now: f64) -> bool {
        let never_made = self.short.filter(|(_, present)| *present == 0).map(|(since, _)| since);
        let waited = |since: f64| now - since > startup_s + GRACE_S;
        self.ready == 0 && self.pending_since.or(never_made).is_some_and(waited)
    }

    /// Its variant and its hardware.
    pub fn names(&self) -> (String, String) {
        (self.model.clone(), self.hardware.clone())
    }

    /// Starts and stops the clocks of `is_unfollowed` and `is_lacking`.
    pub(super) fn watch(&mut self, now: f64) {
        let is_sent_more = self.routed.is_some_and(|share| share > self.weight + ROUTE_ROUNDING);
        self.unfollowed_since = is_sent_more.then(|| self.unfollowed_since.unwrap_or(now));
        let lacks = self.ready < self.replicas - self.not_due();
        self.lacking_since = lacks.then(|| self.lacking_since.unwrap_or(now));
    }

    pub fn is_unfollowed(&self, now: f64) -> bool {
        self.unfollowed_since.is_some_and(|since| now - since > GRACE_S)
    }

    /// Whether pods were lost, or are well past their start-up time.
    pub fn is_lacking(&self, stage: &Stage, now: f64) -> bool {
        let grace_s = GRACE_S.max(stage.spec.startup_s / 4.0);
        self.replicas > 0 && self.lacking_since.is_some_and(|since| now - since > grace_s)
    }

    /// Whether some of its replicas are stuck, lost or not made.
    pub fn is_troubled(&self) -> bool {
        self.stuck > 0
            || self.lacking_since.is_some()
            || self.ready < self.replicas - self.not_due()
    }

    pub fn is_kept(&self) -> bool {
        self.kept_until.is_some()
    }

    /// Those that use resources: asked for, or still there.
    pub fn occupied(&self) -> u32 {
        self.replicas.max(self.present)
    }

    pub(super) fn not_due(&self) -> u32 {
        self.starting.iter().map(|(_, count)| count).sum()
    }

    pub(super) fn is_growing(&self) -> bool {
        self.is_starting() || (self.ready < self.replicas && self.present > self.ready + self.stuck)
    }

    pub(super) fn record_pending(&mut self, ready: u32, pending: u32, deadline_s: f64, now: f64) {
        self.stuck = self.stuck.min(pending);
        // Others that get ready say nothing for those that are stuck already.
        let progressed = ready > self.ready && self.stuck == 0;
        let since = self.pending_since.filter(|_| !progressed).unwrap_or(now);
        self.pending_since = (pending > 0).then_some(since);
        if self.stuck == 0 && now - since > deadline_s {
            self.stuck = pending.saturating_sub(self.not_due());
        }
        (self.ready, self.present) = (ready, ready + pending);
    }

    pub fn is_starting(&self) -> bool {
        !self.starting.is_empty()
    }

    /// Those that serve and are to stay.
    pub fn serving_replicas(&self) -> u32 {
        self.ready.min(self.replicas)
    }
}
