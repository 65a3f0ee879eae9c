//! Runs the controller on live events, and keeps each pipeline's committed state in memory.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use utoipa::ToSchema;

use super::{Lane, MOST_ATTEMPTS, Service};
use crate::controller::{self, Decision, Event, Observation, State, seconds};
use crate::error::{Error, Kind, Result};
use crate::pipeline::Resolved;
use crate::snapshot::{stored, to_json};

#[derive(Debug, Default)]
pub struct Committed {
    version: i64,
    pub state: State,
}

#[derive(Debug, Default)]
struct Slot {
    committed: watch::Sender<Arc<Committed>>,
    /// Held during a step, so that this instance never races itself.
    stepping: Mutex<()>,
}

#[derive(Debug, Default)]
pub struct Controllers(RwLock<HashMap<String, Arc<Slot>>>);

impl Controllers {
    fn slot(&self, pipeline: &str) -> Arc<Slot> {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner).get(pipeline).cloned();
        known.unwrap_or_else(|| {
            Arc::clone(
                self.0
                    .write()
                    .unwrap_or_else(PoisonError::into_inner)
                    .entry(pipeline.to_owned())
                    .or_default(),
            )
        })
    }

    fn names(&self) -> Vec<String> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).keys().cloned().collect()
    }
}

/// One change of decision, with what it was made from.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LogEntry {
    #[serde(flatten)]
    pub decision: Decision,
    /// What prompted it. Null if that was an override or the passing of time.
    pub observation: Option<Observation>,
    /// The profile behind each pool.
    pub profiles: Vec<ProfileVersion>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ProfileVersion {
    pub model: String,
    pub hardware: String,
    /// The newest upload that it rested on.
    pub version: i64,
}

impl LogEntry {
    fn new(decision: &Decision, pipeline: &Resolved, event: &Event) -> Self {
        let stages = pipeline.stages.iter().zip(&decision.stages);
        let offers = stages.flat_map(|(stage, decided)| {
            decided.pools.iter().filter_map(|pool| stage.offer(&pool.model, &pool.hardware))
        });
        let profiles = offers.map(|offer| ProfileVersion {
            model: offer.model.clone(),
            hardware: offer.hardware.name.clone(),
            version: offer.profile.version,
        });
        let observation = if let Event::Observation(observation) = event {
            Some(observation.clone())
        } else {
            None
        };
        Self { decision: decision.clone(), observation, profiles: profiles.collect() }
    }
}

impl Service {
    /// The pipeline's committed state, and news of each later one.
    pub fn watch(&self, pipeline: &str) -> Result<watch::Receiver<Arc<Committed>>> {
        self.snapshot().entry(pipeline)?;
        Ok(self.controllers.slot(pipeline).committed.subscribe())
    }

    /// Steps the controller and commits the result, or steps again if another instance was first.
    pub async fn step(
        &self,
        name: &str,
        event: Event,
        now: DateTime<Utc>,
    ) -> Result<Arc<Committed>> {
        let pipeline = self.snapshot().resolved_for_decisions(name)?;
        let (slot, event) = (self.controllers.slot(name), Arc::new(event));
        let _stepping = slot.stepping.lock().await;
        for _ in 0..MOST_ATTEMPTS {
            let before = Arc::clone(&slot.committed.borrow());
            let (from, pipeline, event) =
                (Arc::clone(&before), Arc::clone(&pipeline), Arc::clone(&event));
            let work_out = move || {
                let Some(state) = controller::step(&from.state, &pipeline, &event, seconds(now))?
                else {
                    return Ok(None);
                };
                let changed = state
                    .decision
                    .as_ref()
                    .filter(|decision| decision.sequence != from.state.sequence());
                let change = changed.map(|decision| {
                    (decision.sequence, to_json(&LogEntry::new(decision, &pipeline, &event)))
                });
                Ok(Some((to_json(&state), state, change)))
            };
            let Some((json, state, change)) = self.executor.run(Lane::Decisions, work_out).await?
            else {
                return Ok(before);
            };
            if let Some(version) =
                self.store.swap_control_state(name, before.version, &json, change).await?
            {
                let committed = Arc::new(Committed { version, state });
                slot.committed.send_replace(Arc::clone(&committed));
                return Ok(committed);
            }
            self.reload(name, &slot).await?;
        }
        Err(Error::new(Kind::Busy, "other instances keep deciding first; try again shortly"))
    }

    /// The caller holds the slot's `stepping` lock.
    async fn reload(&self, name: &str, slot: &Slot) -> Result<()> {
        let committed = match self.store.control_state(name).await? {
            Some((version, json)) => Committed { version, state: stored(&json)? },
            None => Committed::default(),
        };
        slot.committed.send_replace(Arc::new(committed));
        Ok(())
    }

    /// Loads what other instances have committed, and forgets deleted pipelines.
    pub async fn follow_controllers(&self) -> Result<()> {
        let mut versions: HashMap<String, i64> =
            self.controllers.names().into_iter().map(|name| (name, 0)).collect();
        versions.extend(self.store.control_versions().await?);
        for (name, version) in versions {
            let slot = self.controllers.slot(&name);
            if slot.committed.borrow().version != version {
                let _stepping = slot.stepping.lock().await;
                if slot.committed.borrow().version != version {
                    self.reload(&name, &slot).await?;
                }
            }
            if version == 0 && self.snapshot().entry(&name).is_err() {
                self.controllers.0.write().unwrap_or_else(PoisonError::into_inner).remove(&name);
            }
        }
        Ok(())
    }

    /// Lets time pass for the pipelines that no observation has just moved.
    pub(super) async fn tick(&self) -> Result<()> {
        for name in self.controllers.names() {
            if self.controllers.slot(&name).committed.borrow().state.wants_tick(seconds(Utc::now()))
            {
                self.reconsider(&name).await?;
            }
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
