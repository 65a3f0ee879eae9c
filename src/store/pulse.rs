//! Knows whether Postgres takes writes, so that nothing waits on one that does not.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use sqlx::{Connection, PgConnection};

use super::{Store, cause_of, connect};
use crate::base::error::{Error, Kind, Result};

/// A database that takes longer than this to write one row counts as away.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// A real write, with the locks that a decision needs. A database that can only be read, such as a
/// standby, would leave old advice standing as if it were fresh.
const WRITE: &str = "
    with state as (delete from controllers where false),
        log as (delete from decisions where false),
        catalog as (delete from documents where false),
        clock as (delete from revision where false)
    insert into claims values ('pulse', pg_backend_pid(), now())
    on conflict (kind, name) do update set until = excluded.until";
/// On a full disk that row still fits on its old page. This needs 256 KiB of new ones, and is
/// rolled back.
const TAKE_SPACE: &str = "
    create table space_probe as select repeat('x', 1024) from generate_series(1, 256)";

#[derive(Debug, Clone)]
pub struct Outage {
    pub since: Instant,
    pub error: Error,
}

pub fn away(cause: String) -> Error {
    Error::new(Kind::Unavailable, format!("the database is not available: {cause}"))
}

impl Store {
    /// None while Postgres takes writes.
    pub fn outage(&self) -> Option<Outage> {
        self.shared.outage.borrow().clone()
    }

    /// Gives `call` up at once if Postgres is away, or as soon as it goes.
    pub async fn unless_away<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let mut news = self.shared.outage.subscribe();
        let gone = async { Some(news.wait_for(Option::is_some).await.ok()?.clone()?.error) };
        let outcome = tokio::select! {
            biased;
            Some(error) = gone => return Err(error),
            outcome = call => outcome,
        };
        if outcome.as_ref().is_err_and(|error| error.kind == Kind::Unavailable) {
            self.shared.is_suspect.store(true, Ordering::Relaxed);
        }
        outcome
    }

    /// Begins or ends an outage. After a failed call it looks harder, so that what stops real
    /// writes cannot pass the probe.
    pub async fn take_pulse(&self) -> Result<()> {
        let (started, known) = (Instant::now(), self.outage());
        let in_doubt = self.shared.is_suspect.swap(false, Ordering::Relaxed) || known.is_some();
        let outcome = match self.shared.is_embedded {
            true if !in_doubt => Ok(()),
            // It reports a full disk only as an I/O error.
            true => self
                .probe_embedded()
                .await
                .map_err(|error| format!("{} (is the disk of --data-dir full?)", cause_of(&error))),
            false => match tokio::time::timeout(PROBE_TIMEOUT, self.probe_apart(in_doubt)).await {
                Ok(probed) => probed.map_err(|error| cause_of(&error)),
                Err(_) => Err(format!("a small write took over {PROBE_TIMEOUT:?}")),
            },
        };
        let (since, outcome) = (known.map_or(started, |known| known.since), outcome.map_err(away));
        self.shared.outage.send_if_modified(|outage| {
            let was_away = outage.is_some();
            *outage = outcome.clone().err().map(|error| Outage { since, error });
            was_away != outage.is_some()
        });
        outcome
    }

    /// The embedded server has no connection to spare, and cannot go away alone.
    async fn probe_embedded(&self) -> sqlx::Result<()> {
        probe(&mut *self.pool().acquire().await?, true).await
    }

    /// Probes on a connection of its own, so that a busy pool does not pass for an outage.
    async fn probe_apart(&self, in_doubt: bool) -> sqlx::Result<()> {
        let mut kept = self.shared.pulse.lock().await;
        let earlier = kept.take();
        let is_first = earlier.is_none() && !in_doubt;
        if let Some(mut connection) = earlier.filter(|_| !in_doubt)
            && probe(&mut connection, false).await.is_ok()
        {
            *kept = Some(connection);
            return Ok(());
        }
        let mut connection = PgConnection::connect_with(&self.pool().connect_options()).await?;
        connect::configure(&mut connection).await?;
        probe(&mut connection, in_doubt).await?;
        // The address may lead to another server now, and the pool's connections to the old one,
        // which hangs or can only be read.
        if !is_first {
            self.renew_pool();
        }
        *kept = Some(connection);
        Ok(())
    }
}

async fn probe(connection: &mut PgConnection, needs_space: bool) -> sqlx::Result<()> {
    sqlx::query(WRITE).execute(&mut *connection).await?;
    if needs_space {
        let mut trial = connection.begin().await?;
        sqlx::raw_sql(TAKE_SPACE).execute(&mut *trial).await?;
        trial.rollback().await?;
    }
    Ok(())
}
