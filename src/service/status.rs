//! Whether a pipeline is being decided. That is worked out when it is read, from when its
//! controller last ran, so a cause that nobody foresaw shows like any other.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;

use super::{Committed, Service};
use crate::base::error::{Error, Kind, Result};
use crate::base::reason::{Code, Explanation, Reason};
use crate::controller::{Decision, Event, Health, LONGEST_PAUSE_S, seconds, undecided};

/// A controller that has missed two of its slowest ticks is not running.
const OVERDUE_S: f64 = 2.0 * LONGEST_PAUSE_S;

/// A pipeline's committed state, and how far it can be trusted now.
#[derive(Debug)]
pub struct Status {
    pub committed: Arc<Committed>,
    /// Why the controller is not running, if it is not.
    pub stall: Option<Stall>,
    has_fresh_rate: bool,
    stale_limit: Duration,
}

#[derive(Debug, PartialEq)]
pub struct Stall {
    pub cause: String,
    pub lasted_s: f64,
}

/// How the controller's steps have gone on this instance.
#[derive(Debug)]
pub(super) struct Runs {
    /// The last step that worked, or else when the instance first knew of the pipeline.
    succeeded_at: f64,
    failure: Option<Failure>,
}

#[derive(Debug)]
struct Failure {
    cause: String,
    at: f64,
    was_a_tick: bool,
}

impl Default for Runs {
    fn default() -> Self {
        Self { succeeded_at: seconds(Utc::now()), failure: None }
    }
}

impl Runs {
    /// Logs a failure when it appears, changes or ends.
    pub fn record(&mut self, pipeline: &str, event: &Event, error: Option<&Error>, now: f64) {
        let was_a_tick = matches!(event, Event::Tick | Event::Reviewed { .. } | Event::Granted(_));
        let Some(error) = error else {
            self.succeeded_at = now;
            // A tick that works says nothing of whether an observation would.
            if self.failure.take_if(|failure| failure.was_a_tick || !was_a_tick).is_some() {
                tracing::info!(pipeline, "deciding again");
            }
            return;
        };
        if self.failure.as_ref().is_none_or(|known| known.cause != error.message) {
            tracing::error!(pipeline, %error, "not being decided");
        }
        self.failure = Some(Failure { cause: error.message.clone(), at: now, was_a_tick });
    }

    /// `stepped_at` is the last step that any instance committed.
    fn stall(&self, known_cause: Option<String>, stepped_at: f64, now: f64) -> Option<Stall> {
        let lasted_s = now - self.succeeded_at.max(stepped_at);
        // One that has not come again may have been put right through another instance.
        let failure = self.failure.as_ref().filter(|failure| now - failure.at < OVERDUE_S);
        let cause = known_cause.or(failure.map(|failure| failure.cause.clone()));
        let overdue = || format!("the controller has not run for {lasted_s:.0} s");
        let cause = cause.or_else(|| (lasted_s > OVERDUE_S).then(overdue))?;
        Some(Stall { cause, lasted_s })
    }
}

impl Service {
    pub fn status(&self, name: &str) -> Result<Status> {
        let snapshot = self.snapshot();
        let is_polled = snapshot.entry(name)?.spec.queries.is_some();
        let (slot, now) = (self.slots.get(name), seconds(Utc::now()));
        let committed = slot.current();
        let state = &committed.state;
        let stall = if !committed.is_live() && !is_polled {
            None
        } else if let Some(outage) = self.store.outage() {
            let lasted_s = outage.since.elapsed().as_secs_f64();
            Some(Stall { cause: outage.error.message, lasted_s })
        } else if committed.is_live() {
            let obstacle = committed.unreadable.clone();
            let obstacle = obstacle.or_else(|| snapshot.resolved_for_decisions(name).err());
            slot.local().runs.stall(obstacle.map(|error| error.message), state.stepped_at(), now)
        } else {
            // No caller is there to be told why its observations are refused.
            let obstacle = snapshot.resolved_for_decisions(name).err();
            obstacle.map(|error| Stall { cause: error.message, lasted_s: 0.0 })
        };
        let has_fresh_rate = state.has_fresh_rate(now);
        Ok(Status { committed, stall, has_fresh_rate, stale_limit: self.settings.stale_limit })
    }
}

impl Status {
    /// Whether the sizes are only being held.
    pub fn is_stale(&self) -> bool {
        let decision = self.committed.state.decision.as_ref();
        let is_refused = decision.is_some_and(|decision| decision.has_reason(Code::CheckFailed));
        self.stall.is_some() || !self.has_fresh_rate || is_refused
    }

    /// What was last known says nothing of the present once the controller has stopped.
    pub fn health(&self) -> Option<Health> {
        let decision = self.committed.state.decision.as_ref()?;
        Some(if self.stall.is_some() { Health::default() } else { decision.health.clone() })
    }

    /// The decision as callers get it.
    pub fn decision(&self) -> Result<Decision> {
        let mut decision = self.stored_decision()?.clone();
        decision.stale |= self.is_stale();
        decision.health = self.health().unwrap_or_default();
        decision.reasons.extend(self.stall.as_ref().map(Stall::reason));
        Ok(decision)
    }

    /// The decision to scale by. After a long stall an error is the honest answer, and lets an
    /// autoscaler's fallback act.
    pub fn advice(&self) -> Result<&Decision> {
        match &self.stall {
            Some(Stall { cause, lasted_s }) if *lasted_s > self.stale_limit.as_secs_f64() => {
                let message = format!(
                    "nothing was decided for {lasted_s:.0} s, so there is no advice: {cause}"
                );
                Err(Error::new(Kind::Unavailable, message))
            }
            _ => self.stored_decision(),
        }
    }

    fn stored_decision(&self) -> Result<&Decision> {
        self.committed.check_readable()?;
        let state = &self.committed.state;
        state.decision.as_ref().ok_or_else(|| match state.grant().filter(|grant| grant.is_waiting()) {
            Some(grant) => Error::conflict(format!(
                "the report is stored, but there is no decision until other members of budget `{}` have made room",
                grant.budget
            )),
            None => undecided(),
        })
    }
}

impl Stall {
    pub fn reason(&self) -> Explanation {
        Reason::Stalled { cause: self.cause.to_string() }.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::Observation;

    fn cause(runs: &Runs, now: f64) -> Option<String> {
        runs.stall(None, 0.0, now).map(|stall| stall.cause)
    }

    #[test]
    fn a_controller_that_stops_for_no_known_cause_is_stalled() {
        let runs = Runs { succeeded_at: 100.0, failure: None };
        assert_eq!(cause(&runs, 150.0), None);
        assert_eq!(cause(&runs, 170.0).unwrap(), "the controller has not run for 70 s");
        let stepped_elsewhere = 165.0;
        assert_eq!(runs.stall(None, stepped_elsewhere, 170.0), None);
    }

    #[test]
    fn a_tick_does_not_hide_that_observations_fail() {
        let mut runs = Runs { succeeded_at: 0.0, failure: None };
        let observation = Event::Observation(Observation::default());
        runs.record("p", &observation, Some(&Error::new(Kind::Internal, "a bug")), 1.0);
        runs.record("p", &Event::Tick, None, 2.0);
        assert_eq!(cause(&runs, 3.0).unwrap(), "a bug");
        runs.record("p", &observation, None, 4.0);
        assert_eq!(cause(&runs, 5.0), None);
    }
}
