//! JSON as Python writes it, read one level at a time. A report may hold the text of every request,
//! and what is not asked for is never copied.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::base::bounds::MAX_UPLOAD_BENCHMARKS;
use crate::base::error::{Error, Result};
use crate::formats::json;

/// Replaces the words that Python writes for numbers which JSON lacks: `Infinity` becomes `"inf"`,
/// as vLLM writes it, and the others become null.
pub fn as_strict_json(text: &str) -> Cow<'_, str> {
    const WORDS: [(&str, &str); 3] =
        [("Infinity", "\"inf\""), ("-Infinity", "null"), ("NaN", "null")];
    let (mut strict, mut copied) = (String::new(), 0);
    let (mut is_in_string, mut is_escaped) = (false, false);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = is_in_string,
            b'"' => is_in_string = !is_in_string,
            b'I' | b'-' | b'N' if !is_in_string && at >= copied => {
                if let Some((word, value)) =
                    WORDS.iter().find(|word| text[at..].starts_with(word.0))
                {
                    strict.extend([&text[copied..at], value]);
                    copied = at + word.len();
                }
            }
            _ => {}
        }
    }
    if copied == 0 { text.into() } else { (strict + &text[copied..]).into() }
}

/// A field that is null counts as absent.
#[derive(Debug, Default)]
pub struct Object<'a> {
    /// The keys that lead to it, each followed by a dot.
    path: String,
    fields: HashMap<String, &'a RawValue>,
}

impl<'a> Object<'a> {
    /// The objects of a file, with their lines: one, one a line, or a list of them.
    pub fn all_in(text: &'a str) -> Result<Vec<(u64, Self)>> {
        let values = top_level(text, MAX_UPLOAD_BENCHMARKS + 1)?;
        check_count(values.len())?;
        let (mut line, mut counted) = (1, 0);
        let with_line = |value: &'a RawValue| {
            let start = value.get().as_ptr().addr() - text.as_ptr().addr();
            line += text[counted..start].matches('\n').count() as u64;
            counted = start;
            let object = Self::parse(value.get(), String::new());
            Ok((line, object.map_err(|error| error.within(format!("line {line}")))?))
        };
        values.into_iter().map(with_line).collect()
    }

    /// The first of those, if the file starts with an object.
    pub fn first_in(text: &'a str) -> Result<Option<Self>> {
        let first = top_level(text, 1)?.first().copied();
        Ok(first.and_then(|value| Self::parse(value.get(), String::new()).ok()))
    }

    /// `path` is empty, or ends in a dot.
    pub fn parse(json: &'a str, path: String) -> Result<Self> {
        let mut fields: HashMap<String, &RawValue> =
            serde_json::from_str(json).map_err(|_| match path.strip_suffix('.') {
                Some(field) => Error::field(field, "must be a JSON object"),
                None => Error::invalid("a run must be a JSON object"),
            })?;
        fields.retain(|_, value| value.get() != "null");
        Ok(Self { path, fields })
    }

    pub fn has(&self, key: &str) -> bool {
        self.fields.contains_key(key)
    }

    /// Empty if it is absent.
    pub fn object(&self, key: &str) -> Result<Self> {
        let json = self.fields.get(key).map_or("{}", |value| value.get());
        Self::parse(json, format!("{}{key}.", self.path))
    }

    /// Empty if it is absent.
    pub fn objects(&self, key: &str) -> Result<Vec<Self>> {
        let values: Vec<&RawValue> = self.get(key, "a list")?.unwrap_or_default();
        check_count(values.len())?;
        let parse = |(index, value): (usize, &'a RawValue)| {
            Self::parse(value.get(), format!("{}{key}[{index}].", self.path))
        };
        values.into_iter().enumerate().map(parse).collect()
    }

    pub fn text(&self, key: &str) -> Result<Option<String>> {
        self.get(key, "a string")
    }

    /// It may be in quotes, as `"inf"` and the metadata that users add are.
    pub fn number(&self, key: &str) -> Result<Option<f64>> {
        let quoted = self.text(key).ok().flatten().and_then(|text| text.parse::<f64>().ok());
        match quoted {
            Some(number) => Ok(Some(number).filter(|number| !number.is_nan())),
            None => self.get(key, "a number"),
        }
    }

    pub fn required_number(&self, key: &str) -> Result<f64> {
        self.number(key)?.ok_or_else(|| self.error(key, "is missing"))
    }

    /// None unless it is at least 1, as tools write 0 or -1 for no limit.
    pub fn count(&self, key: &str) -> Result<Option<u32>> {
        let count = self.number(key)?.filter(|count| count.is_finite() && *count >= 1.0);
        Ok(count.map(|count| count.round() as u32))
    }

    /// `what` names the type for the error.
    pub fn get<T: Deserialize<'a>>(&self, key: &str, what: &str) -> Result<Option<T>> {
        let Some(json) = self.fields.get(key).map(|value| value.get()) else { return Ok(None) };
        serde_json::from_str(json)
            .map_err(|_| self.error(key, format!("must be {what}, not {json:.60}")))
    }

    pub fn error(&self, key: &str, complaint: impl AsRef<str>) -> Error {
        Error::field(&format!("{}{key}", self.path), complaint)
    }
}

/// The first `most` values, or if the first is a list, all of its items.
fn top_level(text: &str, most: usize) -> Result<Vec<&RawValue>> {
    json::check_size(text)?;
    let values = match text.trim_start().starts_with('[') {
        true => serde_json::from_str(text),
        false => serde_json::Deserializer::from_str(text).into_iter().take(most).collect(),
    };
    values.map_err(|error| Error::invalid(format!("the text is not valid JSON: {error}")))
}

fn check_count(runs: usize) -> Result<()> {
    if runs > MAX_UPLOAD_BENCHMARKS {
        let message = format!("the file has more than {MAX_UPLOAD_BENCHMARKS} runs; split it");
        return Err(Error::invalid(message));
    }
    Ok(())
}
