//! What a reader gives: the records, and an account of the rows that they came from.

use serde::Serialize;
use utoipa::ToSchema;

use crate::error::{Error, Result};

#[derive(Debug)]
pub struct Parsed<T> {
    pub records: Vec<T>,
    /// What the reader passed over, so that a misspelt column does not go unseen.
    pub notes: Vec<String>,
    /// Empty for Trimtab's own formats, in which every row is used.
    pub rows: Vec<Rows>,
}

impl<T> From<Vec<T>> for Parsed<T> {
    fn from(records: Vec<T>) -> Self {
        Self { records, notes: Vec::new(), rows: Vec::new() }
    }
}

impl<T> Default for Parsed<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

/// Rows that were used, or skipped, for one reason.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Rows {
    pub used: bool,
    pub reason: &'static str,
    pub count: usize,
    /// The first hundred.
    pub lines: Vec<u64>,
}

impl<T> Parsed<T> {
    pub(super) fn append(&mut self, mut other: Self) {
        if self.records.is_empty() {
            // Spares a large upload a copy.
            std::mem::swap(&mut self.records, &mut other.records);
        }
        self.records.extend(other.records);
        self.notes.extend(other.notes);
        self.rows.extend(other.rows);
    }

    pub(super) fn used(&mut self, line: u64, reason: &'static str) {
        self.account(true, line, reason);
    }

    pub(super) fn skipped(&mut self, line: u64, reason: &'static str) {
        self.account(false, line, reason);
    }

    fn account(&mut self, used: bool, line: u64, reason: &'static str) {
        let Some(rows) = self.rows.iter_mut().find(|rows| rows.reason == reason) else {
            return self.rows.push(Rows { used, reason, count: 1, lines: vec![line] });
        };
        rows.count += 1;
        if rows.lines.len() < 100 {
            rows.lines.push(line);
        }
    }

    /// Refuses a file that gave nothing, with the reasons for which its rows were skipped.
    pub(super) fn or_refuse(self, what: &str) -> Result<Self> {
        if !self.records.is_empty() {
            return Ok(self);
        }
        let reasons =
            self.rows.iter().map(|rows| format!("{} skipped: {}", rows.count, rows.reason));
        let reasons = if self.rows.is_empty() {
            "it has no rows".to_owned()
        } else {
            reasons.collect::<Vec<_>>().join("; ")
        };
        Err(Error::invalid(format!("the file gives no {what}: {reasons}")))
    }
}
