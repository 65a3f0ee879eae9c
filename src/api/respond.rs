//! What all answers share: entity tags, the list envelope and its cursor.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::base::bounds::check_count;
use crate::base::error::{Error, Result};
use crate::snapshot::{etag, to_json};

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;

/// JSON with an ETag.
pub struct Tagged<T>(pub T);

impl<T: Serialize> IntoResponse for Tagged<T> {
    fn into_response(self) -> Response {
        let json = serde_json::to_vec(&self.0).expect("answers have only string keys");
        ([(header::CONTENT_TYPE, "application/json")], [(header::ETAG, etag(&json))], json)
            .into_response()
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `cursor` to get the next page. Null on the last.
    pub next_cursor: Option<String>,
}

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Pages {
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    pub limit: Option<u32>,
}

impl Pages {
    pub fn paging<K: Serialize + DeserializeOwned>(&self) -> Result<Paging<K>> {
        Paging::new(self.cursor.as_deref(), self.limit)
    }
}

pub fn cursor_of(key: &impl Serialize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(to_json(key))
}

/// A request for one page. The cursor is the key of its first item.
pub struct Paging<K> {
    pub first: Option<K>,
    pub limit: usize,
}

impl<K: Serialize + DeserializeOwned> Paging<K> {
    pub fn new(cursor: Option<&str>, limit: Option<u32>) -> Result<Self> {
        let limit = limit.unwrap_or(DEFAULT_LIMIT);
        check_count("limit", limit, 1..=MAX_LIMIT)?;
        let decode = |cursor| {
            let key = BASE64_URL_SAFE_NO_PAD
                .decode(cursor)
                .ok()
                // No key holds a control character, and Postgres takes no NUL.
                .filter(|json| !json.windows(6).any(|escape| escape == br"\u0000"))
                .and_then(|json| serde_json::from_slice(&json).ok());
            key.ok_or_else(|| Error::field("cursor", "is not a `next_cursor` of this list"))
        };
        Ok(Self {
            first: cursor.filter(|cursor| !cursor.is_empty()).map(decode).transpose()?,
            limit: limit as usize,
        })
    }

    /// How many items `page` needs to know whether another page follows.
    pub fn needed(&self) -> usize {
        self.limit + 1
    }

    pub fn page<T>(&self, keyed: impl IntoIterator<Item = (K, T)>) -> Tagged<Page<T>> {
        let mut keyed = keyed.into_iter();
        let items = keyed.by_ref().take(self.limit).map(|(_, item)| item).collect();
        Tagged(Page { items, next_cursor: keyed.next().map(|(key, _)| cursor_of(&key)) })
    }
}
