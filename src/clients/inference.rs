//! One model on a server of the Open Inference Protocol (KServe v2), over HTTP.

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use axum::body::Bytes;
use reqwest::{Method, RequestBuilder, header};
use serde_json::Value;

use super::{address, below, complaint, http_client, unanswered};
use crate::formats::path_segment;

pub struct InferenceServer {
    server_url: String,
    model_url: String,
    token: Option<String>,
    timeout: Duration,
    client: reqwest::Client,
}

/// A request that the model could not serve. That is a result, unlike a server that is away.
#[derive(Debug)]
pub struct Failure {
    pub message: String,
}

/// The body of an inference request.
#[derive(Debug, Clone)]
pub struct Payload {
    pub body: Bytes,
    /// Where the JSON ends, if binary tensors follow it.
    pub json_length: Option<usize>,
}

impl InferenceServer {
    pub fn new(
        url: &str,
        model: &str,
        token: Option<String>,
        timeout: Duration,
    ) -> anyhow::Result<Self> {
        let server_url = below(&address("--server", url)?, "/v2");
        let model_url = format!("{server_url}/models/{}", path_segment(model));
        Ok(Self { server_url, model_url, token, timeout, client: http_client() })
    }

    fn request(&self, method: Method, url: &str) -> RequestBuilder {
        let request = self.client.request(method, url).timeout(self.timeout);
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    /// What only some servers have. Null if this one does not.
    async fn optional(&self, url: &str) -> Value {
        let answer = async { self.request(Method::GET, url).send().await?.json().await };
        answer.await.unwrap_or_default()
    }

    /// Only a server that lists its extensions, and not this one, is taken to lack it.
    pub async fn takes_binary_tensors(&self) -> bool {
        let extensions = self.optional(&self.server_url).await["extensions"].take();
        extensions.as_array().is_none_or(|all| all.iter().any(|one| one == "binary_tensor_data"))
    }

    /// By Triton's configuration of the model.
    pub async fn says_it_caches(&self) -> bool {
        self.optional(&format!("{}/config", self.model_url)).await["response_cache"]["enable"]
            == true
    }

    pub async fn metadata(&self) -> anyhow::Result<Value> {
        let response = self.request(Method::GET, &self.model_url).send().await.map_err(unanswered);
        let response = response.context("cannot reach the inference server")?;
        let (status, body) = (response.status(), response.bytes().await.map_err(unanswered)?);
        if !status.is_success() {
            bail!(
                "the inference server does not describe the model ({}); check --served-as, or \
                 give --protocol openai for a language model",
                complaint(status, &body)
            );
        }
        serde_json::from_slice(&body)
            .context("the server does not speak the Open Inference Protocol")
    }

    /// The time from sending a request until the last byte of its answer.
    pub async fn infer(&self, payload: &Payload) -> anyhow::Result<Result<Duration, Failure>> {
        let request = self.request(Method::POST, &format!("{}/infer", self.model_url));
        let request = match payload.json_length {
            None => request.header(header::CONTENT_TYPE, "application/json"),
            Some(length) => request
                .header(header::CONTENT_TYPE, "application/octet-stream")
                .header("Inference-Header-Content-Length", length),
        };
        let started = Instant::now();
        let exchange = async {
            let response = request.body(payload.body.clone()).send().await?;
            reqwest::Result::Ok((response.status(), response.bytes().await?))
        };
        let (status, body) = match exchange.await {
            Err(error) if error.is_timeout() && !error.is_connect() => {
                let message = format!("no answer in {} s", self.timeout.as_secs());
                return Ok(Err(Failure { message }));
            }
            outcome => outcome.map_err(unanswered).context("the inference server is gone")?,
        };
        match status.as_u16() {
            200..300 => Ok(Ok(started.elapsed())),
            401 | 403 | 404 | 429 | 502 | 503 => {
                bail!("the inference server is not serving: {}", complaint(status, &body))
            }
            _ => Ok(Err(Failure { message: complaint(status, &body) })),
        }
    }
}
