//! Readers of the files that users bring. Each parses to the core's records and does no I/O.

mod cells;
pub mod json;
pub mod manifest;
pub mod records;
mod table;
pub mod trace;

use std::borrow::Cow;

pub use table::{Row, Table};

use crate::error::{Error, Result};

/// UTF-8, or what a byte order mark announces.
pub fn text(bytes: &[u8]) -> Result<Cow<'_, str>> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        _ => Err(Error::invalid("the text is not valid UTF-8; save it as UTF-8")),
    }
}
