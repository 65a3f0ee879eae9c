//! The backup file: JSON lines. The first names the format, each row has its table, and the last
//! is a SHA-256 of all before it, so that a file which was cut short or edited is refused.

use serde::Deserialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::hex;
use crate::base::error::{Error, Result};

/// Format 2 added benchmarks, and 3 the history and budgets. Every earlier format is still read.
const FORMAT: u32 = 3;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    trimtab_backup: Option<u32>,
    table: Option<&'a str>,
    #[serde(borrow)]
    row: Option<&'a RawValue>,
    sha256: Option<&'a str>,
}

/// Makes the lines of a backup, each with its line end.
pub struct Writer(Sha256);

impl Writer {
    pub fn start() -> (Self, String) {
        let mut writer = Self(Sha256::new());
        let line = writer.counted(format!(r#"{{"trimtab_backup":{FORMAT}}}"#));
        (writer, line)
    }

    pub fn row(&mut self, table: &str, json: &str) -> String {
        self.counted(format!(r#"{{"table":"{table}","row":{json}}}"#))
    }

    pub fn end(self) -> String {
        format!("{{\"sha256\":\"{}\"}}\n", hex(&self.0.finalize()))
    }

    fn counted(&mut self, line: String) -> String {
        self.0.update(&line);
        line + "\n"
    }
}

/// Takes the lines of a backup in turn.
#[derive(Default)]
pub struct Reader {
    digest: Sha256,
    has_begun: bool,
    has_ended: bool,
}

impl Reader {
    /// Returns the table and the JSON, if the line is a row.
    pub fn take<'a>(&mut self, line: &'a str) -> Result<Option<(&'a str, &'a str)>> {
        let text = line.trim_end();
        let row = match (serde_json::from_str(text).ok(), self.has_begun) {
            _ if text.is_empty() => None,
            _ if self.has_ended => {
                return Err(Error::invalid("there is more after the backup's end"));
            }
            (Some(Line { trimtab_backup: Some(1..=FORMAT), .. }), false) => None,
            (Some(Line { trimtab_backup: Some(newer), .. }), false) => {
                return Err(Error::invalid(format!(
                    "the backup has format {newer}; upgrade Trimtab to read it"
                )));
            }
            (_, false) => {
                return Err(Error::invalid("this is not a file that `trimtab export` wrote"));
            }
            (Some(Line { table: Some(table), row: Some(row), .. }), true) => {
                Some((table, row.get()))
            }
            (Some(Line { sha256: Some(sum), .. }), true)
                if sum == hex(&self.digest.clone().finalize()) =>
            {
                self.has_ended = true;
                None
            }
            _ => return Err(Error::invalid("the backup is damaged, or was edited")),
        };
        self.has_begun |= !text.is_empty();
        self.digest.update(text);
        Ok(row)
    }

    pub fn finish(self) -> Result<()> {
        if self.has_ended { Ok(()) } else { Err(Error::invalid("the backup is cut short")) }
    }
}
