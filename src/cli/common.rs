//! What several commands share: the service's address, logs, and signals.

use std::io::IsTerminal;
use std::path::Path;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::clients::trimtab::Trimtab;

#[derive(clap::Args)]
pub struct Connection {
    /// The service's address
    #[arg(
        long,
        env = "TRIMTAB_URL",
        default_value = "http://127.0.0.1:8080",
        hide_env_values = true
    )]
    url: String,
    /// A bearer token, if the service needs one
    #[arg(long, env = "TRIMTAB_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

impl Connection {
    pub fn open(&self) -> anyhow::Result<Trimtab> {
        Trimtab::new(&self.url, self.token.as_deref())
    }
}

#[derive(clap::Args)]
pub struct Logs {
    /// Write logs as JSON lines; RUST_LOG sets their level
    #[arg(long, env = "TRIMTAB_LOG_JSON")]
    log_json: bool,
}

impl Logs {
    pub fn start(&self) {
        let filter =
            EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,trimtab=info".into());
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
        match self.log_json {
            true => logs.json().init(),
            false => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        }
        std::panic::set_hook(Box::new(|panic| tracing::error!(%panic, "a bug in Trimtab")));
    }
}

/// Listens from now on for SIGTERM and SIGINT. The future ends at the first.
pub fn told_to_stop() -> std::io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub fn print_notes(applied: &serde_json::Value) {
    let notes = applied["notes"].as_array().into_iter().flatten();
    notes.filter_map(|note| note.as_str()).for_each(|note| eprintln!("{note}"));
}

/// Reads a text file with `read`. An error names the file.
pub fn read_file<T>(
    file: &Path,
    read: impl FnOnce(&str) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let outcome = || read(&crate::formats::text(&std::fs::read(file)?)?);
    outcome().with_context(|| file.display().to_string())
}
