//! The one way from the command line and the operator to the service.

use std::time::Duration;

use anyhow::{Context, bail};
use reqwest::{Method, RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{address, below, http_client, unanswered};

const JSON_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Trimtab {
    url: Url,
    token: Option<String>,
    client: reqwest::Client,
}

impl Trimtab {
    pub fn new(url: &str, token: Option<&str>) -> anyhow::Result<Self> {
        let token = token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
        Ok(Self { url: address("--url", url)?, token, client: http_client() })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, below(&self.url, path));
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path).timeout(JSON_TIMEOUT)
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.request(Method::POST, path).timeout(JSON_TIMEOUT)
    }

    /// Every item of a list.
    pub async fn all<T: DeserializeOwned>(
        &self,
        path: &str,
        filter: &[(&str, &str)],
    ) -> anyhow::Result<Vec<T>> {
        #[derive(serde::Deserialize)]
        struct Page<T> {
            items: Vec<T>,
            next_cursor: Option<String>,
        }
        let (mut items, mut cursor) = (Vec::new(), None);
        loop {
            let request = self.get(path).query(filter);
            let paging = [("limit", Some("1000")), ("cursor", cursor.as_deref())];
            let page: Page<T> = answer(request.query(&paging)).await?;
            items.extend(page.items);
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(items);
            }
        }
    }
}

/// Sends the request. A refusal becomes an error with the service's own words.
pub async fn send(request: RequestBuilder) -> anyhow::Result<Response> {
    let response = request.send().await.map_err(unanswered);
    let response =
        response.context("cannot reach trimtab; start it with `trimtab serve`, or give --url")?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let problem: Value = response.json().await.unwrap_or_default();
    match problem["detail"].as_str() {
        Some(detail) if status == 401 => bail!("{detail}; set TRIMTAB_TOKEN"),
        Some(detail) => bail!("{detail}"),
        None => bail!("the answer, {status}, is not trimtab's"),
    }
}

pub async fn answer<T: DeserializeOwned>(request: RequestBuilder) -> anyhow::Result<T> {
    let json = send(request).await?.json().await.map_err(reqwest::Error::without_url);
    json.context("the answer is not trimtab's")
}
