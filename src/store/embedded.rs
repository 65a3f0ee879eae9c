//! PostgreSQL inside the process, for use with no DATABASE_URL.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use oliphaunt_pgwire_server::{AsyncOliphauntServer, DatabaseStorage, ServerListen};
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use tempfile::TempDir;

use super::Store;

pub struct Embedded {
    server: AsyncOliphauntServer,
    /// The server asks for no password, so its socket lies where only the owner can enter. The
    /// data folder will not do: a socket's path may be only about 100 bytes long.
    _socket_folder: TempDir,
    _lock: File,
}

impl Embedded {
    pub async fn start(folder: &Path) -> anyhow::Result<(Self, Store)> {
        let place = || format!("cannot use the data folder {}", folder.display());
        DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(place)?;
        let lock = File::create(folder.join("lock")).with_context(place)?;
        lock.try_lock().ok().context("another trimtab is using it").with_context(place)?;
        let owner_only = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let socket_folder =
            tempfile::Builder::new().prefix("trimtab-").permissions(owner_only).tempdir()?;
        let server = AsyncOliphauntServer::builder()
            .storage(DatabaseStorage::Directory(folder.join("postgres")))
            .listen(ServerListen::unix(socket_folder.path()))
            .startup_gucs([("fsync", "on"), ("synchronous_commit", "on")])
            .start()
            .await
            .context("cannot start the embedded Postgres")?;
        // A connection that has met some thousand errors fails every query; the probe replaces it.
        let pool = PgPoolOptions::new().max_connections(1).acquire_timeout(Duration::from_secs(60));
        let pool = pool.test_before_acquire(false).before_acquire(|connection, _| {
            Box::pin(async move { Ok(sqlx::query("select 1").execute(connection).await.is_ok()) })
        });
        let options: PgConnectOptions = server.connection_string().parse()?;
        super::connect::migrate(options.connect().await?).await?;
        let store = Store::new(pool.connect_lazy_with(options), true);
        Ok((Self { server, _socket_folder: socket_folder, _lock: lock }, store))
    }

    pub async fn stop(self) -> anyhow::Result<()> {
        self.server.close().await.context("cannot stop the embedded Postgres")
    }
}
