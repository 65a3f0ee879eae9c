//! `trimtab serve`

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::formats::manifest::Manifest;
use crate::service::{ApplyOptions, Service};
use crate::store::Store;

const DEMO: &str = include_str!("../../examples/demo.yaml");
/// How long requests under way may take to finish. Kubernetes waits 30 s by default.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(25);

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The address to listen on
    #[arg(long, env = "TRIMTAB_LISTEN", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Where the embedded Postgres keeps its data
    #[arg(long, env = "TRIMTAB_DATA_DIR", default_value = "trimtab-data")]
    data_dir: PathBuf,
    /// Load a demo pipeline, leaving anything already stored as it is
    #[arg(long)]
    demo: bool,
    /// Write logs as JSON lines; RUST_LOG sets their level
    #[arg(long, env = "TRIMTAB_LOG_JSON")]
    log_json: bool,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,trimtab=info".into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match arguments.log_json {
        true => logs.json().init(),
        false => logs.with_ansi(std::io::stderr().is_terminal()).init(),
    }
    match std::env::var("DATABASE_URL").ok().filter(|url| !url.is_empty()) {
        Some(url) => serve(Store::connect(&url).await?, &arguments).await,
        None => serve_embedded(&arguments).await,
    }
}

#[cfg(feature = "embedded")]
async fn serve_embedded(arguments: &Arguments) -> anyhow::Result<()> {
    let (postgres, store) = crate::store::embedded::Embedded::start(&arguments.data_dir).await?;
    let outcome = serve(store.clone(), arguments).await;
    store.close().await;
    outcome.and(postgres.stop().await)
}

#[cfg(not(feature = "embedded"))]
async fn serve_embedded(arguments: &Arguments) -> anyhow::Result<()> {
    let folder = arguments.data_dir.display();
    anyhow::bail!("this build has no embedded Postgres to keep data in {folder}; set DATABASE_URL")
}

async fn serve(store: Store, arguments: &Arguments) -> anyhow::Result<()> {
    let service = Service::load(store).await?;
    service.start_background_tasks();
    let shutdown = service.shutdown.clone();
    let _stop_tasks = shutdown.clone().drop_guard();
    if arguments.demo {
        load_demo(&service).await?;
    }
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listener = TcpListener::bind(arguments.listen).await;
    let listener = listener.with_context(|| {
        format!("cannot listen on {}; choose another address with --listen", arguments.listen)
    })?;
    let address = listener.local_addr()?;
    println!("Trimtab is listening on http://{address}");
    println!("API docs: http://{address}/docs");
    if arguments.demo {
        println!("Try: curl 'http://{address}/v1/pipelines/demo/plan?rate_rps=600'");
    }
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let router = crate::api::router(service, address.ip().is_loopback());
    let server =
        axum::serve(listener, router).with_graceful_shutdown(shutdown.clone().cancelled_owned());
    let deadline = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("shutting down");
        shutdown.cancel();
        tokio::time::sleep(SHUTDOWN_GRACE).await;
    };
    tokio::select! {
        outcome = server => outcome?,
        () = deadline => tracing::warn!("some requests did not finish in time"),
    }
    Ok(())
}

/// Adds only what is missing, so that a user's own figures are never replaced.
async fn load_demo(service: &Arc<Service>) -> anyhow::Result<()> {
    let (mut demo, stored) = (Manifest::from_yaml(DEMO)?, service.snapshot());
    demo.hardware.retain(|hardware| !stored.catalog.hardware.contains_key(&hardware.name));
    demo.models.retain(|model| !stored.catalog.models.contains_key(&model.name));
    demo.measurements.retain(|run| stored.catalog.series_of(&run.model).next().is_none());
    demo.pipelines.retain(|pipeline| !stored.pipelines.contains_key(&pipeline.name));
    service.apply(demo, ApplyOptions::default()).await?;
    Ok(())
}
