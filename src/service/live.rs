//! Runs the controller on live events.

use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::slots::Slot;
use super::{Committed, Lane, LogEntry, MOST_ATTEMPTS, Service, contain};
use crate::arbiter::Budget;
use crate::base::error::{Error, Kind, Result};
use crate::controller::{self, Decision, Event, State, seconds};
use crate::pipeline::Pipeline;
use crate::snapshot::to_json;
use crate::store::Swap;

const TICKS_AT_ONCE: usize = 16;
/// Up to so many stages and configurations, a step takes less than handing it to another thread.
const SMALL_PIPELINE: (usize, usize) = (3, 200);

/// The next state and the swap that stores it, or None if the event changed nothing.
fn work_out(
    name: String,
    before: &Committed,
    pipeline: &Arc<Pipeline>,
    budget: Option<&Budget>,
    event: &Event,
    now: f64,
) -> Result<Option<(State, Swap)>> {
    let moved = before.state.moved_to(budget);
    let stepped = controller::step(moved.as_ref().unwrap_or(&before.state), pipeline, event, now)?;
    Ok(stepped.or(moved).map(|state| with_its_swap(name, before, state, Some(pipeline), event)))
}

pub(super) fn with_its_swap(
    name: String,
    before: &Committed,
    mut state: State,
    pipeline: Option<&Pipeline>,
    event: &Event,
) -> (State, Swap) {
    let changed = state.decision.as_ref().filter(|new| new.sequence != before.state.sequence());
    let entry = |(new, pipeline): (&Decision, _)| {
        (new.sequence, to_json(&LogEntry::new(new, pipeline, event)))
    };
    let (change, samples) =
        (changed.zip(pipeline).map(entry), std::mem::take(&mut state.new_samples));
    let swap =
        Swap { pipeline: name, version: before.version, state: to_json(&state), change, samples };
    (state, swap)
}

impl Service {
    /// Steps the controller and commits the result. How that went shows in the pipeline's status.
    pub async fn step(
        &self,
        name: &str,
        event: Event,
        now: DateTime<Utc>,
    ) -> Result<Arc<Committed>> {
        let snapshot = self.snapshot();
        snapshot.entry(name)?;
        let (slot, event) = (self.slots.get(name), Arc::new(event));
        let outcome = contain(async {
            let pipeline = snapshot.resolved_for_decisions(name)?;
            self.step_until_first(name, &slot, &pipeline, &event, now).await
        });
        let outcome = outcome.await;
        let error = outcome.as_ref().err();
        // An outage is told once for all pipelines, and a caller's mistake stops no decision.
        let is_told_elsewhere = error.is_some_and(|error| match error.kind {
            Kind::Internal => false,
            Kind::Unavailable => true,
            _ => !matches!(*event, Event::Tick),
        });
        if !is_told_elsewhere {
            slot.local().runs.record(name, &event, error, seconds(Utc::now()));
        }
        self.with_a_first_grant(name, outcome?).await
    }

    /// Steps again if another instance committed first.
    async fn step_until_first(
        &self,
        name: &str,
        slot: &Slot,
        pipeline: &Arc<Pipeline>,
        event: &Arc<Event>,
        now: DateTime<Utc>,
    ) -> Result<Arc<Committed>> {
        let _stepping = slot.stepping.lock().await;
        for _ in 0..MOST_ATTEMPTS {
            let before = slot.current();
            before.check_readable()?;
            if !before.state.is_in(self.snapshot().budget_of(name).map(Arc::as_ref)) {
                // Another instance may know of a newer budget.
                self.refresh().await?;
            }
            let worked_out = self.run_controller(name, &before, pipeline, event, now);
            let Some((state, swap)) = self.call_store(worked_out).await? else {
                return Ok(before);
            };
            if let Some(version) = self.committer.swap(swap).await? {
                let committed = Arc::new(Committed { version, state, unreadable: None });
                slot.install(before.version, &committed);
                return Ok(committed);
            }
            self.reload(&[name]).await?;
            self.snapshot().entry(name)?;
        }
        Err(Error::new(Kind::Busy, "other instances keep deciding first; try again shortly"))
    }

    async fn run_controller(
        &self,
        name: &str,
        before: &Arc<Committed>,
        pipeline: &Arc<Pipeline>,
        event: &Arc<Event>,
        now: DateTime<Utc>,
    ) -> Result<Option<(State, Swap)>> {
        let allocations: usize = pipeline.stages.iter().map(|stage| stage.menu.len()).sum();
        let is_small = pipeline.stages.len() <= SMALL_PIPELINE.0
            && allocations <= SMALL_PIPELINE.1
            && !pipeline.has_a_language_model();
        let (name, before) = (name.to_owned(), Arc::clone(before));
        let (pipeline, event) = (Arc::clone(pipeline), Arc::clone(event));
        let budget = self.snapshot().budget_of(&name).cloned();
        let job =
            move || work_out(name, &before, &pipeline, budget.as_deref(), &event, seconds(now));
        if is_small { job() } else { self.executor.run(Lane::Decisions, job).await }
    }

    /// Lets time pass for the pipelines that no observation has just moved.
    pub(super) async fn tick(&self) -> Result<()> {
        if self.store.outage().is_some() {
            // So all are due as soon as it ends.
            return Ok(());
        }
        let (snapshot, now) = (self.snapshot(), seconds(Utc::now()));
        let is_due = |name: &str, slot: &Slot| {
            let Some(entry) = snapshot.pipelines.get(name) else { return false };
            let ticked = &mut slot.local().ticked;
            let is_edited = ticked.1.as_ptr() != Arc::as_ptr(entry);
            let state = &slot.current().state;
            // A grant must not outlive its budget, or it could count again if the pipeline came back.
            let has_left =
                state.grant().is_some() && !state.is_in(snapshot.budget_of(name).map(Arc::as_ref));
            let is_due = has_left || state.wants_tick(now, (!is_edited).then_some(ticked.0));
            if is_due {
                *ticked = (now, Arc::downgrade(entry));
            }
            is_due
        };
        for names in self.slots.names(is_due).chunks(TICKS_AT_ONCE) {
            futures_util::future::join_all(names.iter().map(|name| self.reconsider(name))).await;
        }
        Ok(())
    }

    /// Brings a decision into line with the time, and with its pipeline as that is now. If that
    /// fails, the last decision stands, and its status says why.
    pub async fn reconsider(&self, name: &str) {
        drop(self.step(name, Event::Tick, Utc::now()).await);
    }
}
