//! Reads requests, and refuses bad ones by the name of the field.

use std::future::poll_fn;
use std::pin::Pin;

use axum::body::{Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use serde::de::DeserializeOwned;

use super::problem::{Answer, Problem};
use crate::bounds::{MAX_BODY_BYTES, MAX_FILE_BYTES};
use crate::error::{Error, Result};
use crate::formats::{self, json};

/// A body that is too large is read this far and thrown away. A client that is cut off while it
/// sends sees a broken pipe and never the reason.
const MOST_DISCARDED_BYTES: usize = 2 * MAX_FILE_BYTES;

/// A JSON body, whatever its Content-Type says: `curl -d` sends the wrong one.
pub struct Body<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        let bytes = read(request, MAX_BODY_BYTES).await?;
        Ok(Self(json::parse(&formats::text(&bytes)?)?))
    }
}

/// A body that may be large, and so is parsed off the request threads.
pub struct File(Bytes);

impl<S: Sync> FromRequest<S> for File {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        read(request, MAX_FILE_BYTES).await.map(Self)
    }
}

impl File {
    /// Reads it as JSON if it starts as JSON does, and otherwise with `other`.
    pub fn parse<J: DeserializeOwned, T: From<J>>(
        &self,
        other: impl FnOnce(&str) -> Result<T>,
    ) -> Result<T> {
        let text = formats::text(&self.0)?;
        match text.trim_start().chars().next() {
            None => Err(Error::invalid(
                "the body is empty; with curl, send a file as --data-binary @FILE",
            )),
            Some('[' | '{') => json::parse::<J>(&text).map(T::from),
            Some(_) => other(&text),
        }
    }
}

async fn read(request: Request, most_bytes: usize) -> Answer<Bytes> {
    let too_large = || {
        let detail = format!("the body is over the limit of {} MiB", most_bytes >> 20);
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
    };
    let (parts, mut body) = request.into_parts();
    let announced = body.size_hint().lower() as usize;
    let asks_first = parts.headers.contains_key(header::EXPECT);
    if announced > if asks_first { most_bytes } else { MOST_DISCARDED_BYTES } {
        return Err(too_large());
    }
    let (mut kept, mut received) = (Vec::new(), 0);
    while let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
        let frame =
            frame.map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "the body was cut off"))?;
        let data = frame.into_data().unwrap_or_default();
        received += data.len();
        if received.max(announced) <= most_bytes {
            kept.extend_from_slice(&data);
        } else if received > MOST_DISCARDED_BYTES {
            break;
        }
    }
    if received > most_bytes { Err(too_large()) } else { Ok(kept.into()) }
}

pub struct Params<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or("").as_bytes());
        let parsed = serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs));
        Ok(Self(parsed.map_err(|error| json::located(&error))?))
    }
}

pub fn text_of(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("unreadable"))
}
