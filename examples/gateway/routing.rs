//! Counts requests, reports them, and sends each to the variant and pool that the decision names.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, header};
use rand::seq::IndexedRandom;
use serde_json::json;
use tokio::sync::watch;
use trimtab::controller::{Decision, PoolDecision};
use trimtab::formats::path_segment;

#[derive(clap::Parser)]
pub struct Settings {
    #[arg(long, default_value = "127.0.0.1:8000")]
    pub listen: SocketAddr,
    #[arg(long, default_value = "http://127.0.0.1:8080")]
    trimtab: String,
    /// A token with the role `observe`, if Trimtab needs one
    #[arg(long, env = "TRIMTAB_TOKEN", hide_env_values = true)]
    token: Option<String>,
    #[arg(long)]
    pipeline: String,
    /// The stage to route for. The counts that this gateway pushes must be the pipeline's
    /// entry rate
    #[arg(long)]
    stage: String,
    /// HARDWARE=URL, or MODEL@HARDWARE=URL where each variant has a Deployment of its own
    #[arg(long, required = true)]
    backend: Vec<String>,
    /// Must differ between the gateway's instances
    #[arg(long, env = "HOSTNAME", default_value = "gateway")]
    source: String,
    #[arg(long, default_value_t = 2.0)]
    interval_s: f64,
}

struct Gateway {
    settings: Settings,
    client: reqwest::Client,
    arrivals: AtomicU64,
    pools: watch::Sender<Vec<PoolDecision>>,
}

pub fn start(settings: Settings) -> Router {
    let client = trimtab::clients::http_client();
    let gateway = Arc::new(Gateway {
        settings,
        client,
        arrivals: AtomicU64::new(0),
        pools: watch::Sender::default(),
    });
    tokio::spawn(Arc::clone(&gateway).push_counts());
    tokio::spawn(Arc::clone(&gateway).follow_decisions());
    Router::new().route("/infer", axum::routing::post(forward)).with_state(gateway)
}

impl Gateway {
    fn request(&self, method: Method, resource: &str) -> reqwest::RequestBuilder {
        let Settings { trimtab, pipeline, token, .. } = &self.settings;
        let url = format!("{trimtab}/v1/pipelines/{}/{resource}", path_segment(pipeline));
        token.iter().fold(self.client.request(method, url), reqwest::RequestBuilder::bearer_auth)
    }

    /// Counts arrivals, not completions, so that the rate stays true under overload.
    async fn push_counts(self: Arc<Self>) {
        let mut since = Instant::now();
        loop {
            tokio::time::sleep(Duration::from_secs_f64(self.settings.interval_s)).await;
            let window_s = std::mem::replace(&mut since, Instant::now()).elapsed().as_secs_f64();
            let rate_rps = self.arrivals.swap(0, Ordering::Relaxed) as f64 / window_s;
            let observation =
                json!({"rate_rps": rate_rps, "window_s": window_s, "source": self.settings.source});
            let request = self
                .request(Method::POST, "observations")
                .timeout(Duration::from_secs(5))
                .json(&observation);
            if let Err(error) = request.send().await.and_then(reqwest::Response::error_for_status) {
                eprintln!("cannot report the load: {error}");
            }
        }
    }

    /// Waits for each change, whichever gateway's report caused it. While Trimtab is away, the last
    /// decision stays in use.
    async fn follow_decisions(self: Arc<Self>) {
        let mut sequence = 0;
        loop {
            let request = self
                .request(Method::GET, "decision")
                .query(&[("after", sequence)])
                .timeout(Duration::from_secs(40));
            let Ok(decision) =
                async { request.send().await?.error_for_status()?.json::<Decision>().await }.await
            else {
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            };
            sequence = decision.sequence;
            let stage = decision.stages.into_iter().find(|stage| stage.name == self.settings.stage);
            self.pools.send_replace(stage.map(|stage| stage.pools).unwrap_or_default());
        }
    }

    async fn choose_backend(&self) -> Option<String> {
        let mut pools = self.pools.subscribe();
        let pools = tokio::time::timeout(
            Duration::from_secs(10),
            pools.wait_for(|pools| !pools.is_empty()),
        )
        .await
        .ok()?
        .ok()?;
        let pool = pools.choose_weighted(&mut rand::rng(), |pool| pool.weight).ok()?;
        let keys = [format!("{}@{}=", pool.model, pool.hardware), format!("{}=", pool.hardware)];
        let base = keys.iter().find_map(|key| {
            self.settings.backend.iter().find_map(|backend| backend.strip_prefix(key))
        })?;
        Some(format!("{base}/v2/models/{}/infer", path_segment(&pool.model)))
    }
}

async fn forward(
    State(gateway): State<Arc<Gateway>>,
    mut headers: HeaderMap,
    body: Bytes,
) -> Result<(StatusCode, HeaderMap, Bytes), (StatusCode, String)> {
    gateway.arrivals.fetch_add(1, Ordering::Relaxed);
    let no_route =
        (StatusCode::SERVICE_UNAVAILABLE, "no decision yet, or no --backend for it".to_owned());
    let url = gateway.choose_backend().await.ok_or(no_route)?;
    let bad_gateway = |error: reqwest::Error| (StatusCode::BAD_GATEWAY, error.to_string());
    headers.remove(header::HOST);
    let mut response =
        gateway.client.post(url).headers(headers).body(body).send().await.map_err(bad_gateway)?;
    response.headers_mut().remove(header::TRANSFER_ENCODING);
    Ok((
        response.status(),
        response.headers().clone(),
        response.bytes().await.map_err(bad_gateway)?,
    ))
}
