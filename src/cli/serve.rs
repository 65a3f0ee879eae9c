//! `trimtab serve`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;

use super::common::{Logs, read_file, told_to_stop};
use crate::clients::prometheus::Prometheus;
use crate::service::{Access, Service, Settings, TelemetrySettings, USUAL_STALE_LIMIT_S};
use crate::store::Store;

/// How long requests under way may take to finish. Kubernetes waits 30 s by default.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(25);

#[derive(clap::Args)]
pub struct Arguments {
    /// The address to listen on
    #[arg(long, env = "TRIMTAB_LISTEN", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Where the embedded Postgres keeps its data
    #[arg(long, env = "TRIMTAB_DATA_DIR", default_value = "trimtab-data")]
    data_dir: PathBuf,
    /// Load three demo pipelines, one under a made-up load, leaving what is stored as it is
    #[arg(long)]
    demo: bool,
    /// Tokens that may read, separated by commas
    #[arg(long, env = "TRIMTAB_READ_TOKENS", hide_env_values = true)]
    read_tokens: Option<String>,
    /// Tokens that may also report load and telemetry
    #[arg(long, env = "TRIMTAB_OBSERVE_TOKENS", hide_env_values = true)]
    observe_tokens: Option<String>,
    /// Tokens that may do everything
    #[arg(long, env = "TRIMTAB_WRITE_TOKENS", hide_env_values = true)]
    write_tokens: Option<String>,
    /// A folder with files named read, observe and write, one token a line; changes apply live
    #[arg(long, env = "TRIMTAB_TOKEN_DIR")]
    token_dir: Option<PathBuf>,
    /// The Prometheus that pipelines' queries go to; may hold user:password@
    #[arg(long, env = "TRIMTAB_PROMETHEUS_URL", hide_env_values = true)]
    prometheus_url: Option<String>,
    /// A file with a bearer token for Prometheus
    #[arg(long, env = "TRIMTAB_PROMETHEUS_TOKEN_FILE", requires = "prometheus_url")]
    prometheus_token_file: Option<PathBuf>,
    /// More headers for Prometheus, one a line, such as Mimir's `X-Scope-OrgID: team`
    #[arg(long, env = "TRIMTAB_PROMETHEUS_HEADERS", hide_env_values = true)]
    #[arg(requires = "prometheus_url")]
    prometheus_headers: Option<String>,
    /// A YAML file of the dcgm-exporters to scrape, and of how long telemetry is kept
    #[arg(long, env = "TRIMTAB_TELEMETRY")]
    telemetry: Option<PathBuf>,
    /// How long the last replica counts are still given once a pipeline is not being decided
    #[arg(long, env = "TRIMTAB_STALE_LIMIT_S", default_value_t = USUAL_STALE_LIMIT_S)]
    stale_limit_s: u64,
    #[command(flatten)]
    logs: Logs,
}

impl Arguments {
    fn settings(&self) -> anyhow::Result<Settings> {
        let listed = [&self.read_tokens, &self.observe_tokens, &self.write_tokens];
        let access = Access::new(listed.map(Option::as_deref), self.token_dir.clone())?;
        anyhow::ensure!(
            access.needs_tokens() || self.listen.ip().is_loopback(),
            "anyone who reaches {} could rescale your models; set TRIMTAB_WRITE_TOKENS to the \
             output of `openssl rand -hex 24`, or listen on 127.0.0.1",
            self.listen
        );
        let url = self.prometheus_url.as_deref().filter(|url| !url.is_empty());
        let headers = self.prometheus_headers.as_deref().unwrap_or_default();
        let prometheus =
            url.map(|url| Prometheus::new(url, self.prometheus_token_file.clone(), headers));
        let telemetry = self
            .telemetry
            .as_deref()
            .map(|file| read_file(file, |text| Ok(TelemetrySettings::from_yaml(text)?)));
        Ok(Settings {
            telemetry: telemetry.transpose()?.unwrap_or_default(),
            access,
            prometheus: prometheus.transpose()?,
            stale_limit: Duration::from_secs(self.stale_limit_s),
        })
    }
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    arguments.logs.start();
    let settings = arguments.settings()?;
    match std::env::var("DATABASE_URL").ok().filter(|url| !url.is_empty()) {
        Some(url) => serve(Store::connect(&url).await?, settings, &arguments).await,
        None => serve_embedded(settings, &arguments).await,
    }
}

#[cfg(feature = "embedded")]
async fn serve_embedded(settings: Settings, arguments: &Arguments) -> anyhow::Result<()> {
    let (postgres, store) = crate::store::embedded::Embedded::start(&arguments.data_dir).await?;
    let outcome = serve(store.clone(), settings, arguments).await;
    store.close().await;
    outcome.and(postgres.stop().await)
}

#[cfg(not(feature = "embedded"))]
async fn serve_embedded(_: Settings, arguments: &Arguments) -> anyhow::Result<()> {
    let folder = arguments.data_dir.display();
    anyhow::bail!("this build has no embedded Postgres to keep data in {folder}; set DATABASE_URL")
}

async fn serve(store: Store, settings: Settings, arguments: &Arguments) -> anyhow::Result<()> {
    let service = Service::load(store, settings).await?;
    let shutdown = service.shutdown.clone();
    let _stop_tasks = shutdown.clone().drop_guard();
    if arguments.demo {
        service.start_demo().await?;
    }
    service.start_background_tasks();
    let told_to_stop = told_to_stop()?;
    let listener = TcpListener::bind(arguments.listen).await;
    let listener = listener.with_context(|| {
        format!("cannot listen on {}; choose another address with --listen", arguments.listen)
    })?;
    let address = listener.local_addr()?;
    println!("Trimtab is listening on http://{address}");
    println!("The dashboard is there, and the API docs are at http://{address}/docs");
    if arguments.demo {
        println!("Try: curl 'http://{address}/v1/pipelines/demo/plan?rate_rps=600'");
    }
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let router = crate::api::router(service);
    let server =
        axum::serve(listener, router).with_graceful_shutdown(shutdown.clone().cancelled_owned());
    let deadline = async {
        told_to_stop.await;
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
