//! Runs the controller on live events.

use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::slots::Slot;
use super::{Committed, Lane, LogEntry, MOST_ATTEMPTS, Service};
use crate::controller::{self, Decision, Event, State, seconds, undecided};
use crate::error::{Error, Kind, Result};
use crate::pipeline::Resolved;
use crate::reason::{Code, Reason};
use crate::snapshot::to_json;
use crate::store::Swap;

const TICKS_AT_ONCE: usize = 16;
/// Up to so many stages and configurations, a step takes less than handing it to another thread.
const SMALL_PIPELINE: (usize, usize) = (3, 200);

/// The next state and the swap that stores it, or None if the event changed nothing.
fn work_out(
    name: String,
    before: &Committed,
    pipeline: &Resolved,
    event: &Event,
    now: f64,
) -> Result<Option<(State, Swap)>> {
    let Some(state) = controller::step(&before.state, pipeline, event, now)? else {
        return Ok(None);
    };
    let changed = state.decision.as_ref().filter(|new| new.sequence != before.state.sequence());
    let change = changed.map(|new| (new.sequence, to_json(&LogEntry::new(new, pipeline, event))));
    let swap = Swap { pipeline: name, version: before.version, state: to_json(&state), change };
    Ok(Some((state, swap)))
}

impl Service {
    /// Steps the controller and commits the result, or steps again if another instance was first.
    pub async fn step(
        &self,
        name: &str,
        event: Event,
        now: DateTime<Utc>,
    ) -> Result<Arc<Committed>> {
        let pipeline = self.snapshot().resolved_for_decisions(name)?;
        let (slot, event) = (self.slots.get(name), Arc::new(event));
        let _stepping = slot.stepping.lock().await;
        for _ in 0..MOST_ATTEMPTS {
            let before = slot.current();
            let Some((state, swap)) =
                self.ask(self.think(name, &before, &pipeline, &event, now)).await?
            else {
                return Ok(before);
            };
            if let Some(version) = self.committer.swap(swap).await? {
                let committed = Arc::new(Committed { version, state });
                slot.install(before.version, &committed);
                return Ok(committed);
            }
            self.reload(&[name]).await?;
            self.snapshot().entry(name)?;
        }
        Err(Error::new(Kind::Busy, "other instances keep deciding first; try again shortly"))
    }

    async fn think(
        &self,
        name: &str,
        before: &Arc<Committed>,
        pipeline: &Arc<Resolved>,
        event: &Arc<Event>,
        now: DateTime<Utc>,
    ) -> Result<Option<(State, Swap)>> {
        let choices: usize = pipeline.stages.iter().map(|stage| stage.configs.len()).sum();
        let is_small = pipeline.stages.len() <= SMALL_PIPELINE.0 && choices <= SMALL_PIPELINE.1;
        let (name, before) = (name.to_owned(), Arc::clone(before));
        let (pipeline, event) = (Arc::clone(pipeline), Arc::clone(event));
        let job = move || work_out(name, &before, &pipeline, &event, seconds(now));
        if is_small { job() } else { self.executor.run(Lane::Decisions, job).await }
    }

    /// The decision as callers get it: marked stale while the database is away.
    pub fn decision(&self, committed: &Committed) -> Result<Decision> {
        let mut decision = committed.state.decision.clone().ok_or_else(undecided)?;
        if self.store.away_for().is_some() {
            let message = "The database is away, so this is the last decision that was seen.";
            decision.reasons.push(Reason::new(Code::NoData, message));
            decision.stale = true;
        }
        Ok(decision)
    }

    /// After a long outage an error is the honest answer, and lets an autoscaler's fallback act.
    pub fn check_advice_is_usable(&self) -> Result<()> {
        match self.store.away_for() {
            Some(away) if away > self.settings.stale_limit => Err(Error::new(
                Kind::Unavailable,
                format!(
                    "the database has been away for {} s, so there is no advice",
                    away.as_secs()
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Lets time pass for the pipelines that no observation has just moved.
    pub(super) async fn tick(&self) -> Result<()> {
        let (snapshot, now) = (self.snapshot(), seconds(Utc::now()));
        let is_due = |name: &str, slot: &Slot| {
            let Some(entry) = snapshot.pipelines.get(name) else { return false };
            let ticked = &mut slot.local().ticked;
            let is_edited = ticked.1.as_ptr() != Arc::as_ptr(entry);
            let is_due = slot.current().state.wants_tick(now, (!is_edited).then_some(ticked.0));
            if is_due {
                *ticked = (now, Arc::downgrade(entry));
            }
            is_due
        };
        for names in self.slots.names(is_due).chunks(TICKS_AT_ONCE) {
            futures_util::future::try_join_all(names.iter().map(|name| self.reconsider(name)))
                .await?;
        }
        Ok(())
    }

    /// Brings a decision into line with the time, and with its pipeline as that is now.
    pub async fn reconsider(&self, name: &str) -> Result<()> {
        match self.step(name, Event::Tick, Utc::now()).await {
            Err(error) if error.kind == Kind::Unavailable => return Err(error),
            // A pipeline that cannot be planned keeps its last decision.
            Err(error) => tracing::debug!(pipeline = name, %error, "no tick"),
            Ok(_) => {}
        }
        Ok(())
    }
}
