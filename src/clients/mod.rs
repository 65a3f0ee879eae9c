//! HTTP clients of other programs, and of the service itself.

pub mod exporter;
pub mod inference;
pub mod openai;
pub mod prometheus;
pub mod trimtab;

use std::time::Duration;

use crate::base::error::{Error, Kind, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Chooses the cryptography of every TLS client in the process.
pub fn install_tls() {
    #[expect(deprecated, reason = "sqlx uses ring too, and it builds with only a C compiler")]
    let provider = rustls::crypto::ring::default_provider();
    // An error only means that a provider is installed already.
    let _ = provider.install_default();
}

pub fn http_client() -> reqwest::Client {
    install_tls();
    let builder = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT);
    builder.build().expect("the system has root certificates")
}

/// For pods' own addresses: it uses no proxy, and a pod cannot send it anywhere else.
pub fn pod_client() -> reqwest::Client {
    install_tls();
    let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    builder.build().expect("the system has root certificates")
}

/// Says why a request got no answer, without its address, which may hold a password.
pub fn unanswered(error: reqwest::Error) -> Error {
    let cause = anyhow::Error::new(error.without_url()).root_cause().to_string();
    Error::new(Kind::Unavailable, format!("there was no answer: {cause}"))
}

pub async fn body_within(mut response: reqwest::Response, most_bytes: usize) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unanswered)? {
        body.extend_from_slice(&chunk);
        if body.len() > most_bytes {
            return Err(Error::invalid(format!("the reply is over {} MiB", most_bytes >> 20)));
        }
    }
    Ok(body)
}

/// Reads a setting that is an address. The error does not repeat it, as it may hold a password.
pub fn address(setting: &str, text: &str) -> Result<reqwest::Url> {
    let url = reqwest::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| {
        Error::field(setting, "must be an address that starts with http:// or https://")
    })
}

/// A model server's refusal, in its own words.
fn complaint(status: reqwest::StatusCode, body: &[u8]) -> String {
    format!("{status}: {}", error_message(body))
}

/// Triton, then vLLM and llama.cpp, then SGLang each keep the message in another place.
fn error_message(body: &[u8]) -> String {
    let json: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let places = [&json["error"], &json["error"]["message"], &json["message"]];
    let message = places.into_iter().find_map(|place| place.as_str());
    let text = message.map_or(String::from_utf8_lossy(body), Into::into);
    format!("{:.900}", text.replace(char::is_control, " ").trim())
}

/// `path` below `base`, whether or not that ends in a slash.
fn below(base: &reqwest::Url, path: &str) -> String {
    format!("{}{path}", base.as_str().trim_end_matches('/'))
}
