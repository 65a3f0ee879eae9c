//! A dcgm-exporter.

use std::time::Duration;

use reqwest::Url;

use super::{address, body_within, unanswered};
use crate::base::bounds::MAX_FILE_BYTES;
use crate::base::error::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Exporter {
    url: Url,
    client: reqwest::Client,
}

impl Exporter {
    pub fn new(url: &str, client: reqwest::Client) -> Result<Self> {
        let mut url = address("exporter", url)?;
        if url.path() == "/" {
            url.set_path("/metrics");
        }
        Ok(Self { url, client })
    }

    /// Its address without credentials, fit for a log.
    pub fn name(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }

    pub async fn scrape(&self) -> Result<Vec<u8>> {
        let response =
            self.client.get(self.url.clone()).timeout(TIMEOUT).send().await.map_err(unanswered)?;
        if !response.status().is_success() {
            return Err(Error::invalid(format!("the status is {}", response.status())));
        }
        body_within(response, MAX_FILE_BYTES).await
    }
}
