//! The running service: the current snapshot, the way writes reach it, and background tasks.

mod access;
mod apply;
mod backup;
mod chores;
mod committer;
mod demo;
mod executor;
mod live;
mod log;
mod polling;
mod settings;
mod slots;
mod telemetry;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

pub use access::{Access, Role};
pub use apply::{Applied, ApplyOptions};
pub use backup::Spool;
pub use executor::{Executor, Lane};
pub use log::LogEntry;
pub use polling::QueryOutcome;
pub use settings::{Counters, Settings, USUAL_STALE_LIMIT_S};
pub use slots::Committed;
pub use telemetry::TelemetrySettings;

use crate::error::{Error, Kind, Result};
use crate::snapshot::{Edit, Snapshot};
use crate::store::Store;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const PULSE_INTERVAL: Duration = Duration::from_millis(500);
const TICK_INTERVAL: Duration = Duration::from_secs(1);
const TOKEN_INTERVAL: Duration = Duration::from_secs(2);
const RETENTION_INTERVAL: Duration = Duration::from_secs(5);
const TIDY_INTERVAL: Duration = Duration::from_secs(60);
/// How often a write is redone because another instance wrote first.
const MOST_ATTEMPTS: usize = 50;

pub struct Service {
    pub settings: Settings,
    pub counters: Counters,
    pub store: Store,
    pub executor: Executor,
    pub shutdown: CancellationToken,
    snapshot: ArcSwap<Snapshot>,
    slots: slots::Slots,
    committer: committer::Committer,
    /// Held while the next snapshot is made, so that this instance never races itself.
    writing: Mutex<()>,
    backing_up: Mutex<()>,
}

impl Service {
    /// Loads the first snapshot and the controllers' states.
    pub async fn load(store: Store, settings: Settings) -> Result<Arc<Self>> {
        let service = Arc::new(Self {
            settings,
            counters: Counters::default(),
            committer: committer::Committer::start(store.clone()),
            store,
            executor: Executor::default(),
            shutdown: CancellationToken::new(),
            snapshot: ArcSwap::default(),
            slots: slots::Slots::default(),
            writing: Mutex::default(),
            backing_up: Mutex::default(),
        });
        service.refresh().await?;
        service.follow_controllers().await?;
        Ok(service)
    }

    pub fn start_background_tasks(self: &Arc<Self>) {
        self.repeat("refresh", POLL_INTERVAL, async |service| service.refresh().await);
        self.repeat("follow decisions", POLL_INTERVAL, async |service| {
            service.follow_controllers().await
        });
        self.repeat("tick", TICK_INTERVAL, async |service| service.tick().await);
        self.repeat("database", PULSE_INTERVAL, async |service| service.store.take_pulse().await);
        self.repeat("tidy", TIDY_INTERVAL, async |service| service.ask(service.store.tidy()).await);
        self.repeat("tokens", TOKEN_INTERVAL, async |service| service.settings.access.read_files());
        self.repeat("retention", RETENTION_INTERVAL, async |service| {
            service.ask(service.store.expire_telemetry()).await
        });
        self.start_polling();
        self.start_scraping();
    }

    /// Every call to the store goes through here, so that none waits on a database that is away.
    pub async fn ask<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.store.unless_away(call).await
    }

    /// Sleeps. Returns false if the service is stopping.
    pub async fn pause(&self, time: Duration) -> bool {
        self.shutdown.run_until_cancelled(tokio::time::sleep(time)).await.is_some()
    }

    /// Runs `task` until shutdown, and logs when it starts or stops failing.
    fn repeat<F>(
        self: &Arc<Self>,
        name: &'static str,
        pause: Duration,
        task: impl Fn(Arc<Self>) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<()>> + Send,
    {
        let service = Arc::clone(self);
        tokio::spawn(async move {
            let mut failing = false;
            while service.pause(pause).await {
                let outcome = task(Arc::clone(&service)).await;
                match &outcome {
                    Err(error) if !failing && !service.shutdown.is_cancelled() => {
                        tracing::warn!(task = name, %error, "failing")
                    }
                    Ok(()) if failing => tracing::info!(task = name, "recovered"),
                    _ => {}
                }
                failing = outcome.is_err();
            }
        });
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    pub async fn refresh(&self) -> Result<()> {
        let _writing = self.writing.lock().await;
        self.catch_up().await.map(drop)
    }

    async fn catch_up(&self) -> Result<Arc<Snapshot>> {
        let mut known = self.snapshot();
        let mut news = self.ask(self.store.news_since(known.revision)).await?;
        if news.as_ref().is_some_and(|news| news.revision < known.revision) {
            // The database was restored from a backup, so nothing known can be trusted.
            known = Arc::default();
            news = Some(self.ask(self.store.news_since(0)).await?.unwrap_or_default());
        }
        let Some(news) = news else { return Ok(known) };
        let latest = Arc::new(self.executor.run(Lane::Catalog, move || known.with(news)).await?);
        self.snapshot.store(Arc::clone(&latest));
        Ok(latest)
    }

    /// Works `change` out on the latest snapshot, and stores the result unless it is a dry run.
    pub async fn write<T, F>(&self, dry_run: bool, change: F) -> Result<T>
    where
        T: Send + 'static,
        F: Fn(&mut Edit) -> Result<T> + Send + Sync + 'static,
    {
        let change = Arc::new(change);
        let _writing = self.writing.lock().await;
        for _ in 0..MOST_ATTEMPTS {
            let (before, change) = (self.catch_up().await?, Arc::clone(&change));
            let work_out = move || {
                let mut edit = Edit::new(&before);
                Ok((change(&mut edit)?, edit.finish()))
            };
            let (outcome, (after, writes)) = self.executor.run(Lane::Catalog, work_out).await?;
            if dry_run || writes.is_empty() {
                return Ok(outcome);
            }
            if self.ask(self.store.commit(after.revision, &writes)).await? {
                self.snapshot.store(Arc::new(after));
                return Ok(outcome);
            }
        }
        Err(Error::new(Kind::Busy, "other instances keep writing first; try again shortly"))
    }
}
