//! What a reader gives: the records, and an account of the rows that they came from.

use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use super::Table;
use crate::base::error::{Error, Result};
use crate::catalog::Run;

#[derive(Debug)]
pub struct Parsed<T> {
    pub records: Vec<T>,
    /// What the reader passed over, so that a misspelt column does not go unseen.
    pub notes: Vec<String>,
    /// Empty for Trimtab's own formats, in which every row is used.
    pub rows: Vec<Rows>,
    pub read: Vec<FileReading>,
}

/// How one file was read.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct FileReading {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    pub format: &'static str,
    /// Those that were used, in lower case with `_` between words. None for JSON.
    pub columns: Vec<String>,
    /// The unit that its times were taken to have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub times_in: Option<&'static str>,
    pub rows: usize,
}

impl<T> From<Vec<T>> for Parsed<T> {
    fn from(records: Vec<T>) -> Self {
        Self { records, notes: Vec::new(), rows: Vec::new(), read: Vec::new() }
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    pub used: bool,
    pub reason: &'static str,
    pub count: usize,
    /// The first hundred. For GuideLLM's JSON, the places of the runs in the report.
    pub lines: Vec<u64>,
}

impl<R: Run> Parsed<R> {
    /// Adds what was read from a file. Its name, unless empty, marks its runs or its error.
    pub(super) fn append_file(&mut self, name: &str, read: Result<Self>) -> Result<()> {
        let mut read =
            read.map_err(|error| if name.is_empty() { error } else { error.within(name) })?;
        if !name.is_empty() {
            let file = Some(Arc::from(name));
            read.records.iter_mut().for_each(|run| run.set_file(file.clone()));
            read = read.of_file(name);
        }
        let mut records = self.take_account(read);
        if self.records.is_empty() {
            // Spares a large upload a copy.
            std::mem::swap(&mut self.records, &mut records);
        }
        self.records.extend(records);
        Ok(())
    }
}

impl<T> Parsed<T> {
    /// Adds what `other` says of its reading to this, and returns its records.
    pub fn take_account<R>(&mut self, other: Parsed<R>) -> Vec<R> {
        self.notes.extend(other.notes);
        self.rows.extend(other.rows);
        self.read.extend(other.read);
        other.records
    }

    /// Says how `table` was read, once its rows have been.
    pub(crate) fn describe(
        &mut self,
        table: &Table,
        format: &'static str,
        times_in: Option<&'static str>,
    ) {
        let columns = table.columns_where_used(true);
        self.read.push(FileReading { file: None, format, columns, times_in, rows: table.count() });
        self.notes.extend(table.note_on_totals());
    }

    /// Marks it as read from this file.
    pub fn of_file(mut self, name: &str) -> Self {
        self.read.iter_mut().for_each(|reading| reading.file = Some(name.to_owned()));
        self.rows.iter_mut().for_each(|rows| rows.file = Some(name.to_owned()));
        self
    }

    pub(crate) fn used(&mut self, line: u64, reason: &'static str) {
        self.account(true, line, reason);
    }

    pub(crate) fn skipped(&mut self, line: u64, reason: &'static str) {
        self.account(false, line, reason);
    }

    fn account(&mut self, used: bool, line: u64, reason: &'static str) {
        let Some(rows) = self.rows.iter_mut().find(|rows| rows.reason == reason) else {
            return self.rows.push(Rows { file: None, used, reason, count: 1, lines: vec![line] });
        };
        rows.count += 1;
        if rows.lines.len() < 100 {
            rows.lines.push(line);
        }
    }

    /// Refuses a file that gave nothing, with the reasons for which its rows were skipped.
    pub(crate) fn or_refuse(self, what: &str) -> Result<Self> {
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
