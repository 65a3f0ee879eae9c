//! Runs the arbiter on the live members of each budget.
//!
//! A grant is part of its member's state. Any instance may run a round, and two at once could hand out
//! the same GPUs. So a round first takes a fence and then reads the states, and its grants are stored
//! only while the fence is still its own.

use std::collections::HashMap;
use std::iter::zip;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use chrono::Utc;

use super::chores::Chores;
use super::live::with_its_swap;
use super::{Committed, Lane, Service};
use crate::arbiter::{Arbiter, Budget, Grant, ROUNDS_AT_ONCE};
use crate::base::error::Result;
use crate::controller::{self, Event, State, seconds};
use crate::snapshot::Snapshot;
use crate::store::Swap;

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Arbitration {
    arbiter: Arc<Arbiter>,
    /// By budget: held during its rounds, so that this instance never races itself.
    turns: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl Arbitration {
    async fn turn(&self, budget: &str) -> tokio::sync::OwnedMutexGuard<()> {
        let turn = {
            let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
            turns.retain(|_, turn| Arc::strong_count(turn) > 1);
            Arc::clone(turns.entry(budget.to_owned()).or_default())
        };
        turn.lock_owned().await
    }
}

/// A member's next state, and the swap that stores it.
type Granted = (State, Swap);

impl Service {
    pub(super) fn start_arbitrating(self: &Arc<Self>) {
        let list = |service: &Self| {
            let snapshot = service.snapshot();
            let limited = snapshot.budgets.values().filter(|budget| budget.has_limits());
            limited.map(|budget| (budget.name.clone(), INTERVAL)).collect()
        };
        Chores::start(self, "arbitrate", list, |service, name| async move {
            service.arbitrate(&name, || true).await
        });
    }

    /// A member has no decision before its first grant, so its caller is not left to wait for that.
    pub(super) async fn with_a_first_grant(
        &self,
        name: &str,
        committed: Arc<Committed>,
    ) -> Result<Arc<Committed>> {
        let Some(grant) =
            committed.state.grant().filter(|_| committed.state.awaits_its_first_grant())
        else {
            return Ok(committed);
        };
        let slot = self.slots.get(name);
        self.arbitrate(&grant.budget, || slot.current().state.awaits_its_first_grant()).await?;
        Ok(slot.current())
    }

    /// Brings the grants up to date, if that `is_needed` once it is its turn.
    pub async fn arbitrate(&self, budget: &str, is_needed: impl Fn() -> bool) -> Result<()> {
        let _turn = self.arbitration.turn(budget).await;
        if !is_needed() {
            return Ok(());
        }
        for _ in 0..ROUNDS_AT_ONCE {
            if !self.run_round(budget).await? {
                break;
            }
        }
        Ok(())
    }

    /// Returns whether any grant was to change.
    async fn run_round(&self, name: &str) -> Result<bool> {
        let has_a_state = |member: &str| self.slots.get(member).current().version > 0;
        if !self.snapshot().budgets.get(name).is_some_and(|it| it.names().any(has_a_state)) {
            return Ok(false);
        }
        let (fence, revision) = self.call_store(self.store.begin_round(name)).await?;
        if revision != self.snapshot().revision {
            self.refresh().await?;
        }
        self.follow_controllers().await?;
        let (snapshot, name) = (self.snapshot(), name.to_owned());
        let (arbiter, slots) = (Arc::clone(&self.arbitration.arbiter), Arc::clone(&self.slots));
        let job = move || {
            let budget = snapshot.budgets.get(&name).filter(|budget| budget.has_limits());
            let current = |member: &str| slots.get(member).current();
            Ok(budget
                .map_or_else(Vec::new, |budget| work_out(&arbiter, &snapshot, budget, current)))
        };
        let (states, swaps): (Vec<State>, Vec<Swap>) =
            self.executor.run(Lane::Decisions, job).await?.into_iter().unzip();
        if swaps.is_empty() {
            return Ok(false);
        }
        let versions = self.call_store(self.store.swap_in_round(&fence, &swaps)).await?;
        let versions = HashMap::<String, i64>::from_iter(versions);
        for (state, swap) in zip(states, swaps) {
            let Some(&version) = versions.get(&swap.pipeline) else { continue };
            let committed = Arc::new(Committed { version, state, unreadable: None });
            self.slots.get(&swap.pipeline).install(swap.version, &committed);
        }
        Ok(true)
    }
}

fn work_out(
    arbiter: &Arbiter,
    snapshot: &Snapshot,
    budget: &Budget,
    current: impl Fn(&str) -> Arc<Committed>,
) -> Vec<Granted> {
    let claim = |name: &str| {
        let (state, pipeline) = (&current(name).state, snapshot.resolved_for_decisions(name).ok());
        let joined = state.moved_to(Some(budget));
        joined.as_ref().unwrap_or(state).claim(pipeline.as_ref(), seconds(Utc::now()))
    };
    let claims = Vec::from_iter(budget.names().map(claim));
    let grants = arbiter.grants(budget, &claims, seconds(Utc::now()));
    let mut granted = Vec::new();
    for (name, (claim, grant)) in zip(budget.names(), zip(claims, grants)) {
        // Reports may have come meanwhile. One that made the grant provisional calls for another round.
        let before = current(name);
        let joined = before.state.moved_to(Some(budget));
        let state = joined.as_ref().unwrap_or(&before.state);
        let is_as_claimed = state.grant() == claim.grant.as_ref();
        let has_a_state = before.version > 0 && before.unreadable.is_none();
        if let Some(grant) = grant.filter(|_| is_as_claimed && has_a_state) {
            granted.push(hand_over(snapshot, name, &before, state, grant));
        }
    }
    granted
}

/// A member that cannot be decided still gives back what it does not use. Its status says what is wrong.
fn hand_over(
    snapshot: &Snapshot,
    name: &str,
    before: &Committed,
    state: &State,
    grant: Grant,
) -> Granted {
    let (pipeline, event) =
        (snapshot.resolved_for_decisions(name).ok(), Event::Granted(Box::new(grant.clone())));
    let step = |pipeline| {
        let step = || controller::step(state, pipeline, &event, seconds(Utc::now()));
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(step)).ok()?.ok()?
    };
    let next = pipeline.as_ref().and_then(step).unwrap_or_else(|| {
        let mut undecided = state.clone();
        undecided.take(&grant);
        undecided
    });
    with_its_swap(name.to_owned(), before, next, pipeline.as_deref(), &event)
}
