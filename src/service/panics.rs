//! Turns a panic into an error, so that it ends only the piece of work that it happened in.

use std::any::Any;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

use crate::base::error::{Error, Kind, Result};

/// Unwinding is safe here: work starts from an immutable snapshot or state, and its result is
/// installed only once it is whole.
pub async fn contain<T, E: From<Error>>(work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.unwrap_or_else(|panic| Err(error_of_panic(&*panic).into()))
}

pub fn error_of_panic(panic: &(dyn Any + Send)) -> Error {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::new(Kind::Internal, format!("a bug in Trimtab stopped the work: {message}"))
}
