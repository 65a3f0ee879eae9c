//! Readers of the files that users bring. Each parses to the core's records and does no I/O.

pub mod backup;
pub mod benchmarks;
mod cells;
pub mod import;
pub mod json;
pub mod manifest;
mod parsed;
pub mod prometheus;
pub mod promql;
pub mod records;
mod table;
pub mod trace;

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

pub use parsed::{FileReading, Parsed, Rows};
pub use table::{Row, Table};

use crate::base::error::{Error, Result};

/// UTF-8, or what a byte order mark announces.
pub fn text(bytes: &[u8]) -> Result<Cow<'_, str>> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        _ => Err(Error::invalid("the text is not valid UTF-8; save it as UTF-8")),
    }
}

/// A name as one part of a URL.
pub fn path_segment(name: &str) -> impl std::fmt::Display {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(name, ESCAPED)
}

/// 96 bits of SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes)[..12])
}

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}

/// Refuses a line of a mebibyte, whose cells or labels would fill far more memory than that.
pub(crate) fn check_line_lengths(text: &str) -> Result<()> {
    let (pieces, _) = text.as_bytes().as_chunks::<{ 1 << 19 }>();
    match pieces.iter().all(|piece| piece.iter().any(|byte| matches!(byte, b'\n' | b'\r'))) {
        true => Ok(()),
        false => Err(Error::invalid("a line is over the limit of 512 KiB")),
    }
}

/// Lines with their numbers, whether they end in LF, CRLF or CR.
pub(crate) fn numbered_lines(text: &str) -> impl Iterator<Item = (u64, &str)> {
    (1..).zip(text.lines().flat_map(|line| line.split('\r')).map(str::trim))
}
