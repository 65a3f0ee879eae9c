//! Postgres, the only state. No function here holds a transaction while it acquires another
//! connection, because the embedded server has just one.

mod backup;
mod catalog;
mod claims;
mod control;
#[cfg(feature = "embedded")]
pub mod embedded;
mod history;
mod pulse;
mod telemetry;
mod timings;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use arc_swap::ArcSwap;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection, PgConnection, PgPool};
use tokio::sync::{Mutex, watch};

pub use control::Swap;
pub use history::{HistoryFilter, StoredUpload};
pub use telemetry::{Latest, NewTelemetry, Source};
pub use timings::NewTimings;

use crate::error::{Error, Kind, Result};

const CONNECTIONS: u32 = 8;
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
}

struct Shared {
    pool: ArcSwap<PgPool>,
    is_embedded: bool,
    pulse: Mutex<Option<PgConnection>>,
    telemetry_turn: Mutex<()>,
    away_since: watch::Sender<Option<Instant>>,
}

impl Store {
    pub async fn connect(url: &str) -> anyhow::Result<Self> {
        let options = parse_url(url)?;
        let place =
            format!("cannot connect to Postgres at {}:{}", options.get_host(), options.get_port());
        // Migrations wait for other instances', and take their time: they get no timeouts.
        let first =
            tokio::time::timeout(ACQUIRE_TIMEOUT, PgConnection::connect_with(&options)).await;
        migrate(first.context(place.clone())?.context(place)?).await?;
        let pool = PgPoolOptions::new()
            .max_connections(CONNECTIONS)
            .acquire_timeout(ACQUIRE_TIMEOUT)
            .after_connect(|connection, _| Box::pin(configure(connection)));
        Ok(Self::new(pool.connect_lazy_with(options), false))
    }

    fn new(pool: PgPool, is_embedded: bool) -> Self {
        let (pool, away_since) = (ArcSwap::from_pointee(pool), watch::Sender::new(None));
        Self {
            shared: Arc::new(Shared {
                pool,
                is_embedded,
                pulse: Mutex::default(),
                telemetry_turn: Mutex::default(),
                away_since,
            }),
        }
    }

    fn pool(&self) -> PgPool {
        PgPool::clone(&self.shared.pool.load())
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

/// No error here repeats the address: a password with a stray `/`, `?` or `#` could be anywhere.
fn parse_url(url: &str) -> anyhow::Result<PgConnectOptions> {
    let parsed = reqwest::Url::parse(url).ok();
    let whole = parsed.filter(|parsed| {
        let has_credentials = !parsed.username().is_empty() || parsed.password().is_some();
        let in_query = parsed.query_pairs().any(|(name, _)| name == "user" || name == "password");
        let is_cut = url.contains('@') && !has_credentials && !in_query;
        !is_cut && !parsed.path().contains('@') && parsed.fragment().is_none()
    });
    // sqlx logs a parameter that it does not know with its value, which may be a key's password.
    let silence = tracing::subscriber::NoSubscriber::new();
    let options = tracing::subscriber::with_default(silence, || whole?.as_str().parse().ok());
    options.context("DATABASE_URL is not a valid postgres:// address; percent-encode its password")
}

async fn migrate(mut connection: PgConnection) -> anyhow::Result<()> {
    sqlx::migrate!().run(&mut connection).await.context("cannot migrate the database")?;
    Ok(connection.close().await?)
}

/// An instance that hangs inside a transaction must not hold the others up for long. And compiling
/// a query takes longer than any of ours runs.
async fn configure(connection: &mut PgConnection) -> sqlx::Result<()> {
    let settings = "select set_config('lock_timeout', '20s', false),
        set_config('statement_timeout', '5min', false), set_config('jit', 'off', false),
        set_config('idle_in_transaction_session_timeout', '15s', false)";
    sqlx::query(settings).execute(connection).await.map(drop)
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        tracing::debug!(%error, "a database call failed");
        // SQLSTATE classes 22, 23 and 42 blame the statement; the others pass with time.
        let code = error.as_database_error().and_then(|error| error.code());
        let is_ours =
            code.is_some_and(|code| ["22", "23", "42"].iter().any(|class| code.starts_with(class)));
        if is_ours || matches!(error, sqlx::Error::ColumnDecode { .. }) {
            return Self::new(Kind::Internal, format!("the database refused a statement: {error}"));
        }
        pulse::away()
    }
}
