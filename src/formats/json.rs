//! JSON, with errors that name the field.

use serde::de::DeserializeOwned;

use crate::base::bounds::MAX_UPLOAD_ROWS;
use crate::base::error::{Error, Result};

/// A few bytes of JSON can become hundreds in memory, so the marks are counted before the parse.
const MOST_MARKS: [(u8, usize, &str); 2] =
    [(b'{', 2 * MAX_UPLOAD_ROWS + 1, "objects"), (b',', 16 * MAX_UPLOAD_ROWS, "values")];

pub(super) fn check_size(text: &str) -> Result<()> {
    for (mark, most, what) in MOST_MARKS {
        if text.len() > most && text.bytes().filter(|&byte| byte == mark).count() > most {
            return Err(Error::invalid(format!(
                "the JSON has more than {most} {what}, and a list holds at most {MAX_UPLOAD_ROWS} \
                 rows; split it"
            )));
        }
    }
    Ok(())
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    check_size(text)?;
    // Tracking the path is slow, so only text that fails is read that way.
    serde_json::from_str(text).map_err(|plain| {
        match serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(
            text,
        )) {
            Err(tracked) => located(&tracked),
            Ok(_) => Error::invalid(format!("the text is not valid JSON: {plain}")),
        }
    })
}

pub fn located<E: std::fmt::Display>(error: &serde_path_to_error::Error<E>) -> Error {
    let path = error.path().to_string();
    match path.as_str() {
        "." | "?" => Error::invalid(format!("the request cannot be read: {}", error.inner())),
        _ => Error::field(&path, format!("cannot be read: {}", error.inner())),
    }
}

pub fn starts_as_json(text: &str) -> bool {
    text.trim_start().starts_with(['[', '{'])
}
