//! Knows whether Postgres answers, so that nothing waits on one that does not.

use std::time::{Duration, Instant};

use sqlx::{Connection, PgConnection};

use super::Store;
use crate::error::{Error, Kind, Result};

/// A database that takes longer than this to write one row counts as away.
const PATIENCE: Duration = Duration::from_secs(3);
/// A real write, with the locks that a decision needs. A database that can only be read, such as a
/// standby or one with a full disk, would leave old advice standing as if it were fresh.
const PROBE: &str = "
    with state as (delete from controllers where false),
        log as (delete from decisions where false),
        catalog as (delete from documents where false),
        clock as (delete from revision where false)
    insert into claims values ('pulse', pg_backend_pid(), now())
    on conflict (kind, name) do update set until = excluded.until";

pub fn away() -> Error {
    Error::new(Kind::Unavailable, "the database is not available; try again shortly")
}

impl Store {
    /// How long Postgres has not answered, or None while it does.
    pub fn away_for(&self) -> Option<Duration> {
        self.shared.away_since.borrow().map(|since| since.elapsed())
    }

    /// Gives `call` up at once if Postgres is away, or as soon as it goes.
    pub async fn unless_away<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let mut away_since = self.shared.away_since.subscribe();
        tokio::select! {
            biased;
            _ = away_since.wait_for(Option::is_some) => Err(away()),
            outcome = call => outcome,
        }
    }

    /// Probes on a connection of its own, so that a busy pool does not pass for an outage. The
    /// embedded server has no connection to spare, and cannot go away alone.
    pub async fn take_pulse(&self) -> Result<()> {
        if self.shared.is_embedded {
            return Ok(());
        }
        let (started, mut connection) = (Instant::now(), self.shared.pulse.lock().await);
        let probed = tokio::time::timeout(PATIENCE, self.probe(connection.take())).await;
        *connection = probed.ok().and_then(Result::ok);
        match (connection.is_some(), self.away_for()) {
            (false, None) => drop(self.shared.away_since.send_replace(Some(started))),
            (true, Some(_)) => {
                // After a failover, the old connections may hang for many minutes.
                self.renew_pool();
                self.shared.away_since.send_replace(None);
            }
            _ => {}
        }
        connection.as_ref().map(drop).ok_or_else(away)
    }

    async fn probe(&self, earlier: Option<PgConnection>) -> sqlx::Result<PgConnection> {
        let write = || sqlx::query(PROBE);
        if let Some(mut connection) = earlier
            && write().execute(&mut connection).await.is_ok()
        {
            return Ok(connection);
        }
        let mut connection = PgConnection::connect_with(&self.pool().connect_options()).await?;
        super::configure(&mut connection).await?;
        write().execute(&mut connection).await?;
        Ok(connection)
    }
}
