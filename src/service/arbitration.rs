//! Runs the arbiter on the live members of each budget.
//!
//! A grant is part of its member's state. Any instance may run a round, and two at once could hand out
//! the same GPUs. So an instance first takes a turn in Postgres and then reads the states, and its grants
//! are stored only while the turn is still its own.

use std::collections::HashMap;
use std::iter::zip;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use chrono::Utc;

use super::chores::Chores;
use super::live::with_its_swap;
use super::slots::Slots;
use super::{Committed, Lane, Service};
use crate::arbiter::{Arbiter, Budget, Claim, Grant, ROUNDS_AT_ONCE};
use crate::base::error::{Error, Kind, Result};
use crate::controller::{self, Event, State, seconds};
use crate::snapshot::Snapshot;
use crate::store::{Swap, Turn};

const INTERVAL: Duration = Duration::from_secs(1);
/// While another instance has the turn: the pause between tries, and how many there are.
const RETRY: Duration = Duration::from_millis(25);
const MOST_TRIES: usize = 280;

#[derive(Default)]
pub struct Arbitration {
    arbiter: Arc<Arbiter>,
    /// By budget: held during its rounds, so that this instance never races itself.
    queues: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl Arbitration {
    async fn queue(&self, budget: &str) -> tokio::sync::OwnedMutexGuard<()> {
        let queue = {
            let mut queues = self.queues.lock().unwrap_or_else(PoisonError::into_inner);
            queues.retain(|_, queue| Arc::strong_count(queue) > 1);
            Arc::clone(queues.entry(budget.to_owned()).or_default())
        };
        queue.lock_owned().await
    }
}

/// A member's next state, and the swap that stores it.
type Change = (State, Swap);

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

    /// Brings the grants up to date, if that `is_needed` once this instance's earlier rounds are over.
    pub async fn arbitrate(&self, name: &str, is_needed: impl Fn() -> bool) -> Result<()> {
        let _queued = self.arbitration.queue(name).await;
        let has_a_state = |member: &str| self.slots.get(member).current().version > 0;
        let is_live =
            self.snapshot().budgets.get(name).is_some_and(|it| it.names().any(has_a_state));
        if !is_live || !is_needed() {
            return Ok(());
        }
        let turn = self.wait_for_a_turn(name).await?;
        let outcome = self.run_rounds(name, &turn).await;
        outcome.and(self.call_store(self.store.end_turn(turn)).await)
    }

    async fn wait_for_a_turn(&self, budget: &str) -> Result<Turn> {
        for _ in 0..MOST_TRIES {
            if let Some(turn) = self.call_store(self.store.take_turn(budget)).await? {
                return Ok(turn);
            }
            tokio::time::sleep(RETRY).await;
        }
        Err(Error::new(
            Kind::Busy,
            "other instances keep sharing out the budget; try again shortly",
        ))
    }

    async fn run_rounds(&self, name: &str, turn: &Turn) -> Result<()> {
        if turn.revision != self.snapshot().revision {
            self.refresh().await?;
        }
        for _ in 0..ROUNDS_AT_ONCE {
            self.follow_controllers().await?;
            let (snapshot, name) = (self.snapshot(), name.to_owned());
            let (arbiter, slots) = (Arc::clone(&self.arbitration.arbiter), Arc::clone(&self.slots));
            let job = move || {
                let budget = snapshot.budgets.get(&name).filter(|budget| budget.has_limits());
                let round = |budget| Round { snapshot: &snapshot, slots: &slots, budget };
                Ok(budget.map_or_else(Vec::new, |budget| round(budget).work_out(&arbiter)))
            };
            let changes = self.executor.run(Lane::Decisions, job).await?;
            if changes.is_empty() {
                break;
            }
            self.store_in_turn(turn, changes).await?;
        }
        Ok(())
    }

    /// A member that has stepped meanwhile keeps its grant until the next round.
    async fn store_in_turn(&self, turn: &Turn, changes: Vec<Change>) -> Result<()> {
        let (states, swaps): (Vec<State>, Vec<Swap>) = changes.into_iter().unzip();
        let too_slow = || {
            Error::new(
                Kind::Busy,
                "sharing out the budget took so long that another instance took over",
            )
        };
        let versions = self.call_store(self.store.swap_in_turn(turn, &swaps)).await?;
        let versions = HashMap::<String, i64>::from_iter(versions.ok_or_else(too_slow)?);
        for (state, swap) in zip(states, swaps) {
            let Some(&version) = versions.get(&swap.pipeline) else { continue };
            let committed = Arc::new(Committed { version, state, unreadable: None });
            self.slots.get(&swap.pipeline).install(swap.version, &committed);
        }
        Ok(())
    }
}

struct Round<'a> {
    snapshot: &'a Snapshot,
    slots: &'a Slots,
    budget: &'a Budget,
}

impl Round<'_> {
    fn work_out(&self, arbiter: &Arbiter) -> Vec<Change> {
        // Nobody may be cut for a newcomer before its first step as a member has said what it needs.
        let joining = Vec::from_iter(self.budget.names().filter_map(|name| self.join(name)));
        if !joining.is_empty() {
            return joining;
        }
        let now = seconds(Utc::now());
        let claim = |name: &str| {
            let (committed, pipeline) =
                (self.slots.get(name).current(), self.snapshot.resolved_for_decisions(name).ok());
            Claim {
                is_unreadable: committed.unreadable.is_some(),
                ..committed.state.claim(pipeline.as_ref(), now)
            }
        };
        let claims = Vec::from_iter(self.budget.names().map(claim));
        let grants = arbiter.grants(self.budget, &claims, now);
        let all = zip(self.budget.names(), zip(claims, grants));
        all.filter_map(|(name, (claim, grant))| self.hand_over(name, &claim.grant?, grant?))
            .collect()
    }

    fn join(&self, name: &str) -> Option<Change> {
        let before = self.slots.get(name).current();
        let has_a_state = before.version > 0 && before.unreadable.is_none();
        let joined = before.state.moved_to(Some(self.budget)).filter(|_| has_a_state)?;
        Some(self.step(name, &before, joined, &Event::Tick))
    }

    fn hand_over(&self, name: &str, claimed_under: &Grant, grant: Grant) -> Option<Change> {
        // Reports may have come meanwhile. One that made the grant provisional calls for another round.
        let before = self.slots.get(name).current();
        let mut state =
            (before.state.grant() == Some(claimed_under)).then(|| before.state.clone())?;
        state.take(&grant);
        let is_new = grant != *claimed_under;
        let change = self.step(name, &before, state, &Event::Granted(Box::new(grant)));
        (is_new || change.0.sequence() != before.state.sequence()).then_some(change)
    }

    /// A member that cannot be decided stays as `state`, and so still gives back what it does not use. Its
    /// status says what is wrong.
    fn step(&self, name: &str, before: &Committed, state: State, event: &Event) -> Change {
        let pipeline = self.snapshot.resolved_for_decisions(name).ok();
        let step = |pipeline| {
            let step = || controller::step(&state, pipeline, event, seconds(Utc::now()));
            catch_unwind(AssertUnwindSafe(step)).ok()?.ok()?
        };
        let stepped = pipeline.as_ref().and_then(step);
        with_its_swap(name.to_owned(), before, stepped.unwrap_or(state), pipeline.as_deref(), event)
    }
}
