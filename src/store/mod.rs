//! Postgres, the only state. No function here holds a transaction while it acquires another
//! connection, because the embedded server has just one.

mod catalog;
mod control;
#[cfg(feature = "embedded")]
pub mod embedded;
mod history;

use std::time::Duration;

use anyhow::Context;
use sqlx::PgPool;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};

pub use history::{HistoryFilter, StoredUpload};

use crate::error::{Error, Kind};

const CONNECTIONS: u32 = 8;
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone)]
pub struct Store {
    pool: PgPool,
}

impl Store {
    pub async fn connect(url: &str) -> anyhow::Result<Self> {
        // The parser's own error could quote the password.
        let options =
            url.parse().ok().context("DATABASE_URL is not a valid postgres:// address")?;
        Self::open(
            PgPoolOptions::new().max_connections(CONNECTIONS).acquire_timeout(ACQUIRE_TIMEOUT),
            options,
        )
        .await
    }

    async fn open(pool: PgPoolOptions, options: PgConnectOptions) -> anyhow::Result<Self> {
        let place = format!("{}:{}", options.get_host(), options.get_port());
        let pool = pool
            .connect_with(options)
            .await
            .with_context(|| format!("cannot connect to Postgres at {place}"))?;
        sqlx::migrate!().run(&pool).await.context("cannot migrate the database")?;
        Ok(Self { pool })
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        tracing::debug!(%error, "a database call failed");
        // SQLSTATE classes 22, 23 and 42 blame the statement; the others pass with time.
        let code = error.as_database_error().and_then(|error| error.code());
        if code.is_some_and(|code| ["22", "23", "42"].iter().any(|class| code.starts_with(class))) {
            return Self::new(Kind::Internal, format!("the database refused a statement: {error}"));
        }
        Self::new(Kind::Unavailable, "the database is not available; try again shortly")
    }
}
