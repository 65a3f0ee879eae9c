//! Postgres, the only state. No function here holds a transaction while it acquires another
//! connection, because the embedded server has just one.

mod backup;
mod catalog;
mod claims;
mod connect;
mod control;
#[cfg(feature = "embedded")]
pub mod embedded;
mod history;
mod kernels;
mod pulse;
mod samples;
mod telemetry;
mod uploads;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;
use sqlx::{PgConnection, PgPool};
use tokio::sync::{Mutex, watch};

pub use claims::Turn;
pub use control::Swap;
pub use history::KEPT_S;
pub use kernels::NewTimings;
pub use pulse::Outage;
pub use telemetry::{Latest, NewTelemetry, Source};
pub use uploads::{HistoryFilter, StoredUpload};

use crate::base::error::{Error, Kind, Result};

/// Small rows that are written or read in one step, which takes some tens of milliseconds.
const ROWS_A_STEP: usize = 2000;

type Transaction = sqlx::Transaction<'static, sqlx::Postgres>;

#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
}

struct Shared {
    pool: ArcSwap<PgPool>,
    is_embedded: bool,
    pulse: Mutex<Option<PgConnection>>,
    /// Writers of telemetry and timings queue here, so that they never take decisions' connections.
    bulk_turn: Mutex<()>,
    outage: watch::Sender<Option<Outage>>,
    /// Whether a call has failed since the last probe.
    is_suspect: AtomicBool,
}

impl Store {
    fn new(pool: PgPool, is_embedded: bool) -> Self {
        let shared = Shared {
            pool: ArcSwap::from_pointee(pool),
            is_embedded,
            pulse: Mutex::default(),
            bulk_turn: Mutex::default(),
            outage: watch::Sender::new(None),
            is_suspect: AtomicBool::new(false),
        };
        Self { shared: Arc::new(shared) }
    }

    pub fn is_embedded(&self) -> bool {
        self.shared.is_embedded
    }

    fn pool(&self) -> PgPool {
        PgPool::clone(&self.shared.pool.load())
    }

    /// Reads all tables as they were at one instant.
    async fn view(&self) -> Result<Transaction> {
        Ok(self.pool().begin_with("begin isolation level repeatable read read only").await?)
    }

    /// Goes between the steps of long work. On the embedded server it commits, so that decisions
    /// which wait for the one connection get it. Elsewhere the work stays one transaction.
    async fn give_way(&self, transaction: Transaction) -> Result<Transaction> {
        if !self.shared.is_embedded {
            return Ok(transaction);
        }
        transaction.commit().await?;
        Ok(self.pool().begin().await?)
    }

    fn renew_pool(&self) {
        let old = self.pool();
        let new = old.options().clone().connect_lazy_with((*old.connect_options()).clone());
        self.shared.pool.store(Arc::new(new));
    }

    /// Frees the space of what was replaced or deleted. The embedded server has no autovacuum.
    pub async fn tidy(&self) -> Result<()> {
        self.forget_old_claims().await?;
        if self.shared.is_embedded {
            sqlx::raw_sql("vacuum").execute(&self.pool()).await?;
        }
        Ok(())
    }

    pub async fn close(&self) {
        self.pool().close().await;
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        tracing::warn!(%error, "a database call failed");
        // SQLSTATE classes 22, 23 and 42 blame the statement; the others pass with time.
        let code = error.as_database_error().and_then(|error| error.code());
        let is_ours =
            code.is_some_and(|code| ["22", "23", "42"].iter().any(|class| code.starts_with(class)));
        if is_ours || matches!(error, sqlx::Error::ColumnDecode { .. }) {
            return Self::new(Kind::Internal, format!("the database refused a statement: {error}"));
        }
        pulse::away(cause_of(&error))
    }
}

/// Postgres's own words, without the line of its source that sqlx adds.
fn cause_of(error: &sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| error.to_string(), |own| own.message().to_owned())
}
