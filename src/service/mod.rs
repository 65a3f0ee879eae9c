//! The running service, and the snapshot that it answers from.

mod access;
mod apply;
mod arbitration;
mod backup;
mod budgets;
mod chores;
mod committer;
mod demo;
mod executor;
mod history;
mod live;
mod log;
mod panics;
mod polling;
mod settings;
mod slots;
mod status;
mod tasks;
mod telemetry;
mod writes;

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

pub use access::{Access, Permit, Role};
pub use apply::{AnyRun, Applied, ApplyOptions};
pub use backup::Spool;
pub use budgets::{Grants, MemberGrant};
pub use executor::{Executor, Lane};
pub use history::{Added, USUAL_BACKFILL_DAYS};
pub use log::LogEntry;
pub use panics::{contain, error_of_panic};
pub use polling::QueryOutcome;
pub use settings::{Counters, Settings, USUAL_STALE_LIMIT_S};
pub use slots::Committed;
pub use status::{Stall, Status};
pub use telemetry::TelemetrySettings;

use crate::base::error::Result;
use crate::pipeline::Pipeline;
use crate::snapshot::Snapshot;
use crate::store::Store;

/// How often a write is redone because another instance wrote first.
const MOST_ATTEMPTS: usize = 50;

pub struct Service {
    pub settings: Settings,
    pub counters: Counters,
    pub store: Store,
    pub executor: Executor,
    pub shutdown: CancellationToken,
    snapshot: ArcSwap<Snapshot>,
    slots: Arc<slots::Slots>,
    committer: committer::Committer,
    arbitration: arbitration::Arbitration,
    /// Held while the next snapshot is made, so that this instance never races itself.
    writing: Mutex<()>,
    backing_up: Mutex<()>,
    /// Held from reading a history until its review is stored, so that no older review replaces it.
    reviewing: Mutex<()>,
}

impl Service {
    /// Loads the first snapshot and the controllers' states.
    pub async fn load(store: Store, settings: Settings) -> Result<Arc<Self>> {
        let service = Arc::new(Self {
            settings,
            counters: Counters::default(),
            committer: committer::Committer::start(store.clone()),
            arbitration: arbitration::Arbitration::default(),
            store,
            executor: Executor::default(),
            shutdown: CancellationToken::new(),
            snapshot: ArcSwap::default(),
            slots: Arc::default(),
            writing: Mutex::default(),
            backing_up: Mutex::default(),
            reviewing: Mutex::default(),
        });
        service.refresh().await?;
        service.follow_controllers().await?;
        Ok(service)
    }

    /// Every call to the store goes through here, so that none waits on a database that is away.
    pub async fn call_store<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.store.unless_away(call).await
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    /// The pipeline, joined with the catalog.
    pub async fn resolved(&self, name: &str) -> Result<Arc<Pipeline>> {
        let snapshot = self.snapshot();
        if !snapshot.entry(name)?.is_slow_to_resolve() {
            return snapshot.resolved(name);
        }
        let name = name.to_owned();
        self.executor.run(Lane::Solves, move || snapshot.resolved(&name)).await
    }

    pub async fn refresh(&self) -> Result<()> {
        let _writing = self.writing.lock().await;
        self.catch_up().await.map(drop)
    }

    async fn catch_up(&self) -> Result<Arc<Snapshot>> {
        let mut known = self.snapshot();
        let mut news = self.call_store(self.store.news_since(known.revision)).await?;
        if news.as_ref().is_some_and(|news| news.revision < known.revision) {
            // The database was restored from a backup, so nothing known can be trusted.
            known = Arc::default();
            news = Some(self.call_store(self.store.news_since(0)).await?.unwrap_or_default());
        }
        let Some(news) = news else { return Ok(known) };
        let latest = Arc::new(self.executor.run(Lane::Catalog, move || known.with(&news)).await?);
        self.snapshot.store(Arc::clone(&latest));
        Ok(latest)
    }
}
