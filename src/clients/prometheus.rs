//! Queries to the one Prometheus that the server's settings name.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::{address, below, body_within, http_client, unanswered};
use crate::base::bounds::{MAX_BODY_BYTES, RATE_RPS};
use crate::base::error::{Error, Result};
use crate::formats::prometheus::{self, STALE_S, Series};

const TIMEOUT: Duration = Duration::from_secs(10);
const RANGE_TIMEOUT: Duration = Duration::from_secs(60);
/// Well within Prometheus's 11,000, and its limit on the samples that one query loads.
const STEPS_A_PAGE: usize = 2880;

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
        self.ask(&self.query_url, &[("query", query)], TIMEOUT, prometheus::series).await
    }

    /// A rate at each of `steps` times from `start`, or None where it has none.
    pub async fn values(
        &self,
        query: &str,
        start: f64,
        step_s: f64,
        steps: usize,
    ) -> Result<Vec<Option<f64>>> {
        let (url, mut values) = (format!("{}_range", self.query_url), vec![None; steps]);
        for (page, values) in values.chunks_mut(STEPS_A_PAGE).enumerate() {
            let first = start + (page * STEPS_A_PAGE) as f64 * step_s;
            let last = first + (values.len() - 1) as f64 * step_s;
            let [from, to, step] = [first, last, step_s].map(|seconds| seconds.to_string());
            let form = [("query", query), ("start", &from), ("end", &to), ("step", &step)];
            let read = |reply: &[u8]| prometheus::range(&String::from_utf8_lossy(reply));
            for (at, text) in self
                .ask(&url, &form, RANGE_TIMEOUT, read)
                .await?
                .iter()
                .flat_map(|series| &series.values)
            {
                let Some(value) = values.get_mut(((at - first) / step_s).round() as usize) else {
                    continue;
                };
                // Series that follow each other, as after a change of label, are one load.
                if value.is_some() {
                    return Err(Error::invalid(
                        "it gives several series at once; wrap it in sum()",
                    ));
                }
                *value = text.parse().ok().filter(|rate_rps| RATE_RPS.contains(rate_rps));
            }
        }
        Ok(values)
    }

    async fn ask(
        &self,
        url: &str,
        form: &[(&str, &str)],
        timeout: Duration,
        read: fn(&[u8]) -> Result<Vec<Series>>,
    ) -> Result<Vec<Series>> {
        // Prometheus would otherwise repeat a sample for five minutes.
        let lookback = format!("{STALE_S}s");
        let form = [form, &[("lookback_delta", &lookback)]].concat();
        let request = self.client.post(url).headers(self.headers.clone());
        let mut request = request.form(&form).timeout(timeout);
        if let Some(file) = &self.token_file {
            // Read each time, because Kubernetes rotates such files.
            let token = tokio::fs::read_to_string(file).await.map_err(|error| {
                Error::invalid(format!("the token file for Prometheus cannot be read: {error}"))
            })?;
            request = request.bearer_auth(token.trim());
        }
        let response = request.send().await.map_err(unanswered)?;
        let status = response.status();
        let series = read(&body_within(response, MAX_BODY_BYTES).await?);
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
