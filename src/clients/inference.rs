//! One model on a server of the Open Inference Protocol (KServe v2), over HTTP.

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use axum::body::Bytes;
use reqwest::{Method, RequestBuilder, StatusCode, header};
use serde_json::Value;

use super::{address, below, http_client, unanswered};
use crate::formats::path_segment;

pub struct InferenceServer {
    model_url: String,
    token: Option<String>,
    timeout: Duration,
    client: reqwest::Client,
}

/// A request that the model could not serve. That is a result, unlike a server that is away.
#[derive(Debug)]
pub struct Failure {
    pub message: String,
    pub blames_request: bool,
}

impl InferenceServer {
    pub fn new(
        url: &str,
        model: &str,
        token: Option<String>,
        timeout: Duration,
    ) -> anyhow::Result<Self> {
        let model_url =
            below(&address("--server", url)?, &format!("/v2/models/{}", path_segment(model)));
        Ok(Self { model_url, token, timeout, client: http_client() })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request =
            self.client.request(method, format!("{}{path}", self.model_url)).timeout(self.timeout);
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    pub async fn metadata(&self) -> anyhow::Result<Value> {
        let response = self.request(Method::GET, "").send().await.map_err(unanswered);
        let response = response.context("cannot reach the inference server")?;
        let (status, body) = (response.status(), response.bytes().await.map_err(unanswered)?);
        if !status.is_success() {
            bail!(
                "the inference server does not describe the model ({}); check --served-as",
                complaint(status, &body)
            );
        }
        serde_json::from_slice(&body)
            .context("the server does not speak the Open Inference Protocol")
    }

    /// The time from sending a request until the last byte of its answer.
    pub async fn infer(&self, request: &Bytes) -> anyhow::Result<Result<Duration, Failure>> {
        let request = self.request(Method::POST, "/infer").body(request.clone());
        let started = Instant::now();
        let exchange = async {
            let response = request.header(header::CONTENT_TYPE, "application/json").send().await?;
            reqwest::Result::Ok((response.status(), response.bytes().await?))
        };
        let (status, body) = match exchange.await {
            Err(error) if error.is_timeout() && !error.is_connect() => {
                let message = format!("no answer in {} s", self.timeout.as_secs());
                return Ok(Err(Failure { message, blames_request: false }));
            }
            outcome => outcome.map_err(unanswered).context("the inference server is gone")?,
        };
        match status.as_u16() {
            200..300 => Ok(Ok(started.elapsed())),
            401 | 403 | 404 | 429 | 502 | 503 => {
                bail!("the inference server is not serving: {}", complaint(status, &body))
            }
            _ => Ok(Err(Failure {
                message: complaint(status, &body),
                blames_request: status.is_client_error(),
            })),
        }
    }
}

fn complaint(status: StatusCode, body: &[u8]) -> String {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let text = json["error"].as_str().map_or(String::from_utf8_lossy(body), Into::into);
    let text = text.replace(char::is_control, " ");
    format!("{status}: {:.900}", text.trim())
}
