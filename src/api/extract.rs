//! Reads requests, and refuses bad ones by the name of the field.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Bytes, HttpBody};
use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Multipart, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, SemaphorePermit};
use utoipa::IntoParams;

use super::problem::{Answer, Problem};
use crate::base::bounds::{MAX_BODY_BYTES, MAX_FILE_BYTES};
use crate::base::error::{Error, Kind, Result};
use crate::formats::{self, json};

/// A body that is too large is read this far and thrown away. A client that is cut off while it
/// sends sees a broken pipe and never the reason.
const MOST_DISCARDED_BYTES: usize = 2 * MAX_FILE_BYTES;
const MOST_FILES: usize = 64;
/// A sender that is silent this long has gone, and must not keep its room.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// The bytes of all bodies being worked on. Files have their own, so none holds up an observation.
static ROOM_FOR_BODIES: Semaphore = Semaphore::const_new(64 * MAX_BODY_BYTES);
static ROOM_FOR_FILES: Semaphore = Semaphore::const_new(2 * MAX_FILE_BYTES);

/// A JSON body, whatever its Content-Type says: `curl -d` sends the wrong one.
pub struct Body<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        let file = read(request, MAX_BODY_BYTES, &ROOM_FOR_BODIES).await?;
        Ok(Self(json::parse(&file.text()?)?))
    }
}

/// A body that may be large, and so is parsed off the request threads. Its room is free again once
/// every clone is dropped, so a handler keeps one for as long as it holds what was parsed.
#[derive(Clone)]
pub struct File {
    bytes: Bytes,
    room: Arc<SemaphorePermit<'static>>,
}

impl<S: Sync> FromRequest<S> for File {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        read(request, MAX_FILE_BYTES, &ROOM_FOR_FILES).await
    }
}

impl File {
    pub fn is_empty(&self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }

    pub fn text(&self) -> Result<Cow<'_, str>> {
        let text = formats::text(&self.bytes)?;
        if text.trim_start().is_empty() {
            return Err(Error::invalid(
                "the body is empty; with curl, send a file as --data-binary @FILE",
            ));
        }
        Ok(text)
    }

    /// Reads it as JSON if it starts as JSON does, and otherwise with `other`.
    pub fn parse<J: DeserializeOwned, T: From<J>>(
        &self,
        other: impl FnOnce(&str) -> Result<T>,
    ) -> Result<T> {
        let text = self.text()?;
        if json::starts_as_json(&text) {
            json::parse::<J>(&text).map(T::from)
        } else {
            other(&text)
        }
    }
}

/// The parts of a form with their file names, or else the whole body with none.
pub struct Files(pub Vec<(String, File)>);

impl<S: Send + Sync> FromRequest<S> for Files {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        let kind = text_of(request.headers(), header::CONTENT_TYPE);
        let form_type =
            kind.filter(|kind| kind.starts_with("multipart/form-data")).map(str::to_owned);
        let whole = File::from_request(request, state).await?;
        let Some(form_type) = form_type else { return Ok(Self(vec![(String::new(), whole)])) };
        let unreadable = || {
            Error::invalid("the form cannot be read; with curl, send each file as -F NAME=@FILE")
        };
        let request =
            Request::builder().header(header::CONTENT_TYPE, form_type).body(whole.bytes.into());
        let mut request = request.map_err(|_| unreadable())?;
        DefaultBodyLimit::disable().apply(&mut request);
        let mut form = Multipart::from_request(request, state).await.map_err(|_| unreadable())?;
        let mut files = Vec::new();
        while let Some(field) = form.next_field().await.map_err(|_| unreadable())? {
            if files.len() == MOST_FILES {
                return Err(
                    Error::invalid(format!("a form holds at most {MOST_FILES} files")).into()
                );
            }
            let name = field.file_name().unwrap_or_default().to_owned();
            let bytes = field.bytes().await.map_err(|_| unreadable())?;
            files.push((name, File { bytes, room: Arc::clone(&whole.room) }));
        }
        Ok(Self(files))
    }
}

/// The body's next piece, or None at its end.
pub async fn next_piece(body: &mut axum::body::BodyDataStream) -> Answer<Option<Bytes>> {
    let piece = tokio::time::timeout(LONGEST_SILENCE, body.next()).await;
    let piece =
        piece.map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body stopped coming"))?;
    piece.transpose().map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "the body was cut off"))
}

async fn read(request: Request, most_bytes: usize, all_room: &'static Semaphore) -> Answer<File> {
    let too_large = || {
        let detail = format!("the body is over the limit of {} MiB", most_bytes >> 20);
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
    };
    let take = |bytes: usize| {
        let busy = || {
            Error::new(Kind::Busy, "too many large bodies are being worked on; try again shortly")
        };
        if bytes > most_bytes {
            Err(too_large())
        } else {
            all_room.try_acquire_many(bytes as u32).map_err(|_| busy().into())
        }
    };
    let (parts, body) = request.into_parts();
    let announced = body.size_hint().lower() as usize;
    let mut kept = take(announced).map(|room| (Vec::with_capacity(announced), room));
    let asks_first = parts.headers.contains_key(header::EXPECT);
    let (mut body, mut received) = (body.into_data_stream(), 0);
    let is_worth_reading = kept.is_ok() || (!asks_first && announced <= MOST_DISCARDED_BYTES);
    while is_worth_reading
        && received <= MOST_DISCARDED_BYTES
        && let Some(piece) = next_piece(&mut body).await?
    {
        received += piece.len();
        kept = kept.and_then(|(mut bytes, mut room)| {
            if received > most_bytes {
                return Err(too_large());
            }
            room.merge(take(received.saturating_sub(room.num_permits()))?);
            bytes.extend_from_slice(&piece);
            Ok((bytes, room))
        });
    }
    kept.map(|(bytes, room)| File { bytes: bytes.into(), room: Arc::new(room) })
}

fn parse_query<T: DeserializeOwned>(query: &str) -> Result<T> {
    let pairs = form_urlencoded::parse(query.as_bytes());
    serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs))
        .map_err(|error| json::located(&error))
}

pub struct Params<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        Ok(Self(parse_query(parts.uri.query().unwrap_or_default())?))
    }
}

/// A query as two structs: the parameters that the first names, and the rest.
pub struct Split<A, B>(pub A, pub B);

impl<S: Sync, A: DeserializeOwned + IntoParams, B: DeserializeOwned> FromRequestParts<S>
    for Split<A, B>
{
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        let own = A::into_params(|| None);
        let is_own = |pair: &&str| {
            own.iter().any(|parameter| pair.split('=').next() == Some(&parameter.name))
        };
        let (first, rest): (Vec<&str>, Vec<&str>) =
            parts.uri.query().unwrap_or_default().split('&').partition(is_own);
        Ok(Self(parse_query(&first.join("&"))?, parse_query(&rest.join("&"))?))
    }
}

pub fn text_of(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("unreadable"))
}
