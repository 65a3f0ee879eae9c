//! Each pipeline's committed state in memory, and how it keeps up with other instances'.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, Weak};

use tokio::sync::watch;

use super::status::Runs;
use super::{Lane, Service};
use crate::base::error::{Error, Kind, Result};
use crate::controller::State;
use crate::snapshot::Entry;

/// States loaded in one query.
const CHUNK: usize = 256;
/// The load is remembered at this step, for an hour, to be drawn.
const LOAD_STEP_S: u32 = 10;
const LOAD_POINTS: usize = 360;

#[derive(Debug, Default)]
pub struct Committed {
    pub(super) version: i64,
    pub state: State,
    /// Why the stored state could not be loaded. It is left as it is, as a newer version of Trimtab
    /// may have written it.
    pub(super) unreadable: Option<Error>,
}

impl Committed {
    fn of_stored(version: i64, json: &str) -> Self {
        let advice = "upgrade Trimtab, or delete the pipeline and put it again to start afresh";
        let explain = |error: serde_json::Error| {
            let message = format!("the pipeline's stored state cannot be read ({error}); {advice}");
            Error::new(Kind::Unavailable, message)
        };
        match State::from_stored(json) {
            Ok(state) => Self { version, state, unreadable: None },
            Err(error) => {
                Self { version, state: State::default(), unreadable: Some(explain(error)) }
            }
        }
    }

    pub(super) fn check_readable(&self) -> Result<()> {
        self.unreadable.clone().map_or(Ok(()), Err)
    }

    /// Whether an autoscaler may be following it.
    pub fn is_live(&self) -> bool {
        self.state.decision.is_some() || self.unreadable.is_some()
    }
}

#[derive(Default)]
pub(super) struct Slot {
    pub committed: watch::Sender<Arc<Committed>>,
    /// Held during a step, so that this instance never races itself.
    pub stepping: tokio::sync::Mutex<()>,
    local: Mutex<Local>,
}

/// What only this instance knows, and loses when it stops.
#[derive(Default)]
pub(super) struct Local {
    /// When time was last let pass, and under which version of the pipeline.
    pub ticked: (f64, Weak<Entry>),
    pub runs: Runs,
    /// Seconds since 1970, and the rate then.
    load: VecDeque<(u32, f32)>,
}

impl Slot {
    pub fn current(&self) -> Arc<Committed> {
        Arc::clone(&self.committed.borrow())
    }

    pub fn local(&self) -> MutexGuard<'_, Local> {
        self.local.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes what was read or written while the slot was at version `seen`, unless a newer state
    /// has come meanwhile. So a deletion or a restore can lower the version, and a race cannot.
    pub fn install(&self, seen: i64, new: &Arc<Committed>) {
        self.committed.send_if_modified(|old| {
            let replaces = old.version == seen || old.version < new.version;
            if replaces {
                *old = Arc::clone(new);
            }
            replaces
        });
        let Some(rate_rps) = new.state.decision.as_ref().and_then(|decision| decision.rate_rps)
        else {
            return;
        };
        let (at, load) = (new.state.stepped_at() as u32, &mut self.local().load);
        if load.back().is_none_or(|last| at >= last.0 + LOAD_STEP_S) {
            if load.len() == LOAD_POINTS {
                load.pop_front();
            }
            load.push_back((at, rate_rps as f32));
        }
    }
}

#[derive(Default)]
pub(super) struct Slots {
    by_name: RwLock<HashMap<String, Arc<Slot>>>,
    /// The revision at which all versions were last compared, and how far changes are known.
    followed: tokio::sync::Mutex<Option<(i64, String)>>,
}

impl Slots {
    pub fn get(&self, pipeline: &str) -> Arc<Slot> {
        let known =
            self.by_name.read().unwrap_or_else(PoisonError::into_inner).get(pipeline).cloned();
        known.unwrap_or_else(|| {
            let mut by_name = self.by_name.write().unwrap_or_else(PoisonError::into_inner);
            Arc::clone(by_name.entry(pipeline.to_owned()).or_default())
        })
    }

    pub fn is_live(&self, pipeline: &str) -> bool {
        let by_name = self.by_name.read().unwrap_or_else(PoisonError::into_inner);
        by_name.get(pipeline).is_some_and(|slot| slot.current().is_live())
    }

    /// The names of the slots that pass `test`.
    pub fn names(&self, test: impl Fn(&str, &Slot) -> bool) -> Vec<String> {
        let by_name = self.by_name.read().unwrap_or_else(PoisonError::into_inner);
        by_name
            .iter()
            .filter(|(name, slot)| test(name, slot))
            .map(|(name, _)| name.clone())
            .collect()
    }
}

impl Service {
    pub fn committed(&self, pipeline: &str) -> Result<Arc<Committed>> {
        self.snapshot.load().entry(pipeline)?;
        Ok(self.slots.get(pipeline).current())
    }

    /// The pipeline's committed state, and news of each later one.
    pub fn watch(&self, pipeline: &str) -> Result<watch::Receiver<Arc<Committed>>> {
        self.snapshot.load().entry(pipeline)?;
        Ok(self.slots.get(pipeline).committed.subscribe())
    }

    /// Times and rates of the last hour, as far as this instance has run.
    pub fn recent_load(&self, pipeline: &str) -> Vec<(f64, f64)> {
        let slot = self.slots.get(pipeline);
        slot.local().load.iter().map(|&(at, rps)| (f64::from(at), f64::from(rps))).collect()
    }

    pub(super) async fn reload(&self, names: &[&str]) -> Result<()> {
        for names in names.chunks(CHUNK) {
            let slots = names.iter().map(|name| self.slots.get(name));
            let seen: Vec<_> = slots.map(|slot| (slot.current().version, slot)).collect();
            let rows = self.call_store(self.store.control_states(names)).await?;
            let parse = |(name, version, json): (String, i64, String)| {
                let committed = Committed::of_stored(version, &json);
                if let Some(error) = &committed.unreadable {
                    tracing::error!(pipeline = name, %error, "not being decided");
                }
                (name, Arc::new(committed))
            };
            let parse_all = move || Ok(rows.into_iter().map(parse).collect());
            let mut states: HashMap<_, _> = self.executor.run(Lane::Decisions, parse_all).await?;
            for (name, (version, slot)) in names.iter().zip(seen) {
                slot.install(version, &states.remove(*name).unwrap_or_default());
            }
        }
        Ok(())
    }

    /// Loads what other instances have committed. All versions are compared after a failure or
    /// a write, which may have deleted a pipeline, and otherwise only the changed ones.
    pub async fn follow_controllers(&self) -> Result<()> {
        let mut followed = self.slots.followed.lock().await;
        let snapshot = self.snapshot();
        let earlier = followed.take().filter(|(revision, _)| *revision == snapshot.revision);
        let since = earlier.as_ref().map(|(_, bookmark)| bookmark.as_str());
        let (versions, bookmark) = self.call_store(self.store.control_versions(since)).await?;
        let mut versions = HashMap::<String, i64>::from_iter(versions);
        if since.is_none() {
            for name in self.slots.names(|_, _| true) {
                versions.entry(name).or_insert(0);
            }
        }
        let is_behind = |name: &str, stored: i64| {
            let own = self.slots.get(name).current().version;
            own < stored || (since.is_none() && own != stored)
        };
        let behind = versions.iter().filter(|(name, version)| is_behind(name, **version));
        self.reload(&behind.map(|(name, _)| name.as_str()).collect::<Vec<_>>()).await?;
        if since.is_none() {
            let (snapshot, by_name) = (self.snapshot(), self.slots.by_name.write());
            by_name.unwrap_or_else(PoisonError::into_inner).retain(|name, slot| {
                snapshot.pipelines.contains_key(name) || slot.current().version > 0
            });
        }
        *followed = Some((snapshot.revision, bookmark));
        Ok(())
    }
}
