//! Connects to a Postgres, and refuses a way to it that would be unsafe.

use std::time::Duration;

use anyhow::{Context, ensure};
use reqwest::Url;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions, PgSslMode};
use sqlx::{Connection, PgConnection, Row};

use super::Store;

const CONNECTIONS: u32 = 8;
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(10);

impl Store {
    pub async fn connect(url: &str) -> anyhow::Result<Self> {
        let options = parse_url(url)?;
        let (host, port) = (options.get_host(), options.get_port());
        let first = tokio::time::timeout(ACQUIRE_TIMEOUT, open_session(&options)).await;
        let first = first.context("there was no answer").flatten();
        let first =
            first.with_context(|| format!("cannot connect to Postgres at {host}:{port}"))?;
        // Migrations wait for other instances', and take their time: they get no timeouts.
        migrate(first).await?;
        let pool = PgPoolOptions::new()
            .max_connections(CONNECTIONS)
            .acquire_timeout(ACQUIRE_TIMEOUT)
            .after_connect(|connection, _| Box::pin(configure(connection)));
        Ok(Self::new(pool.connect_lazy_with(options), false))
    }
}

/// No error here repeats the address: a password with a stray `/`, `?` or `#` could be anywhere.
fn parse_url(text: &str) -> anyhow::Result<PgConnectOptions> {
    let invalid = "DATABASE_URL is not a valid postgres:// address; percent-encode its password";
    let url = Url::parse(text).ok().filter(|url| is_whole(url, text)).context(invalid)?;
    // sqlx logs a parameter that it does not know with its value, which may be a key's password.
    let silence = tracing::subscriber::NoSubscriber::new();
    let options = tracing::subscriber::with_default(silence, || url.as_str().parse().ok());
    let options: PgConnectOptions = options.context(invalid)?;
    // sqlx would read an authority and then check nothing against it. libpq checks.
    let in_url = has_parameter(&url, &["sslrootcert", "ssl-root-cert", "ssl-ca"]);
    let mode = match options.get_ssl_mode() {
        PgSslMode::Require if in_url || std::env::var_os("PGSSLROOTCERT").is_some() => {
            PgSslMode::VerifyCa
        }
        PgSslMode::Prefer | PgSslMode::Allow if in_url => PgSslMode::VerifyCa,
        mode => mode,
    };
    // PgBouncer refuses that setting, and since version 12 Postgres keeps every digit without it.
    Ok(options.ssl_mode(mode).extra_float_digits(None))
}

fn is_whole(url: &Url, text: &str) -> bool {
    let has_credentials = !url.username().is_empty() || url.password().is_some();
    let is_cut =
        text.contains('@') && !has_credentials && !has_parameter(url, &["user", "password"]);
    !is_cut && !url.path().contains('@') && url.fragment().is_none()
}

fn has_parameter(url: &Url, names: &[&str]) -> bool {
    url.query_pairs().any(|(name, _)| names.contains(&&*name))
}

/// A connection that has a server process to itself. The migrations' lock, our timeouts and
/// prepared statements all belong to a session.
///
/// A pooler in transaction mode lends an idle client's process to the next that asks, so a second
/// connection either gets the first one's process, or the first has another afterwards.
async fn open_session(options: &PgConnectOptions) -> anyhow::Result<PgConnection> {
    let mut first = PgConnection::connect_with(options).await?;
    let mut second = PgConnection::connect_with(options).await?;
    let own = process_of(&mut first).await?;
    let mut held = second.begin().await?;
    let is_kept = process_of(&mut held).await? != own && process_of(&mut first).await? == own;
    held.rollback().await?;
    second.close().await?;
    ensure!(
        is_kept,
        "it is behind a pooler in transaction mode, which does not keep a session's locks and \
         settings; connect directly, or give PgBouncer `pool_mode = session` for this database"
    );
    Ok(first)
}

async fn process_of(connection: &mut PgConnection) -> sqlx::Result<i32> {
    sqlx::raw_sql("select pg_backend_pid()").fetch_one(connection).await?.try_get(0)
}

pub(super) async fn migrate(mut connection: PgConnection) -> anyhow::Result<()> {
    sqlx::migrate!().run(&mut connection).await.context("cannot migrate the database")?;
    Ok(connection.close().await?)
}

/// An instance that hangs inside a transaction must not hold the others up for long. And compiling
/// a query takes longer than any of ours runs.
pub(super) async fn configure(connection: &mut PgConnection) -> sqlx::Result<()> {
    let settings = "select set_config('lock_timeout', '20s', false),
        set_config('statement_timeout', '5min', false), set_config('jit', 'off', false),
        set_config('idle_in_transaction_session_timeout', '15s', false)";
    sqlx::query(settings).execute(connection).await.map(drop)
}
