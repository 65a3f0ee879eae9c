//! The command line's one way to the service.

use anyhow::{Context, bail};
use serde::Serialize;
use serde_json::Value;

#[derive(Debug, clap::Args)]
pub struct Client {
    /// The service's address
    #[arg(long, env = "TRIMTAB_URL", default_value = "http://127.0.0.1:8080")]
    url: String,
}

impl Client {
    pub async fn post(
        &self,
        path: &str,
        query: &impl Serialize,
        body: &impl Serialize,
    ) -> anyhow::Result<Value> {
        let url = format!("{}{path}", self.url.trim_end_matches('/'));
        let response = http_client().post(url).query(query).json(body).send().await;
        let response = response
            .context("cannot reach trimtab; start it with `trimtab serve`, or give --url")?;
        let status = response.status();
        let answer: Value = response
            .json()
            .await
            .with_context(|| format!("the answer, {status}, is not trimtab's"))?;
        if !status.is_success() {
            bail!("{}", answer["detail"].as_str().unwrap_or(status.as_str()));
        }
        Ok(answer)
    }
}

pub fn http_client() -> reqwest::Client {
    #[expect(deprecated, reason = "sqlx uses ring too, and it builds with only a C compiler")]
    let provider = rustls::crypto::ring::default_provider();
    // An error only means that a provider is installed already.
    let _ = provider.install_default();
    reqwest::Client::new()
}
