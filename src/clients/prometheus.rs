//! Instant queries to the one Prometheus that the server's settings name.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::{address, below, body_within, http_client, unanswered};
use crate::base::bounds::MAX_BODY_BYTES;
use crate::base::error::{Error, Result};
use crate::formats::prometheus::{self, STALE_S, Series};

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Prometheus {
    query_url: String,
    token_file: Option<PathBuf>,
    headers: HeaderMap,
    client: reqwest::Client,
}

impl Prometheus {
    /// `headers` has a `Name: value` on each line.
    pub fn new(url: &str, token_file: Option<PathBuf>, headers: &str) -> Result<Self> {
        let query_url = below(&address("--prometheus-url", url)?, "/api/v1/query");
        let lines = headers.lines().filter(|line| !line.trim().is_empty());
        // The error does not repeat the line, which may hold a key.
        let headers = lines.map(header).collect::<Option<_>>().ok_or_else(|| {
            Error::field("--prometheus-headers", "must be lines like `X-Scope-OrgID: team`")
        })?;
        Ok(Self { query_url, token_file, headers, client: http_client() })
    }

    pub async fn query(&self, query: &str) -> Result<Vec<Series>> {
        // Prometheus would otherwise repeat a sample for five minutes.
        let form = [("query", query), ("lookback_delta", &format!("{STALE_S}s"))];
        let request = self.client.post(&self.query_url).headers(self.headers.clone());
        let mut request = request.form(&form).timeout(TIMEOUT);
        if let Some(file) = &self.token_file {
            // Read each time, because Kubernetes rotates such files.
            let token = tokio::fs::read_to_string(file).await.map_err(|error| {
                Error::invalid(format!("the token file for Prometheus cannot be read: {error}"))
            })?;
            request = request.bearer_auth(token.trim());
        }
        let response = request.send().await.map_err(unanswered)?;
        let status = response.status();
        let series = prometheus::series(&body_within(response, MAX_BODY_BYTES).await?);
        match series {
            Ok(_) if !status.is_success() => Err(Error::invalid(format!("the status is {status}"))),
            Err(error) if !status.is_success() => Err(error.within(status)),
            series => series,
        }
    }
}

fn header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    let mut value = HeaderValue::from_str(value.trim()).ok()?;
    value.set_sensitive(true);
    Some((name.trim().parse().ok()?, value))
}
