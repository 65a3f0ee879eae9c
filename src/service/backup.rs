//! Export and import. Both go through a temporary file, so that a slow client holds no database
//! connection, and a backup of any size takes little memory.

use std::collections::BTreeMap;

use serde::Deserialize;
use tokio::fs::File;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufReader, BufWriter};

use super::{LogEntry, Service};
use crate::arbiter::Budget;
use crate::base::bounds::MAX_FILE_BYTES;
use crate::base::error::{Error, Kind, Result};
use crate::catalog::{Benchmark, Hardware, Measurement, Model, Run};
use crate::controller::State;
use crate::formats::backup::Reader;
use crate::formats::json::parse;
use crate::pipeline::PipelineSpec;
use crate::snapshot::Document;

/// Rows are inserted once they come to this many bytes.
const BATCH_BYTES: usize = 1 << 20;

/// A file with no name, which goes when it is dropped.
pub struct Spool(BufWriter<File>);

impl Spool {
    pub fn new() -> Result<Self> {
        Ok(Self(BufWriter::new(File::from_std(tempfile::tempfile().map_err(no_space)?))))
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write_all(bytes).await.map_err(no_space)
    }

    async fn rewound(mut self) -> Result<File> {
        self.0.flush().await.and(self.0.rewind().await).map_err(no_space)?;
        Ok(self.0.into_inner())
    }
}

fn no_space(error: std::io::Error) -> Error {
    Error::new(Kind::Unavailable, format!("a backup needs room in the service's TMPDIR: {error}"))
}

impl Service {
    /// One backup at a time, in or out.
    pub fn begin_backup(&self) -> Result<tokio::sync::MutexGuard<'_, ()>> {
        self.backing_up
            .try_lock()
            .map_err(|_| Error::new(Kind::Busy, "another backup is under way"))
    }

    pub async fn export(&self) -> Result<File> {
        let Spool(mut file) = Spool::new()?;
        let _no_writes =
            if self.store.is_embedded() { Some(self.writing.lock().await) } else { None };
        self.call_store(self.store.export(&mut file, no_space)).await?;
        Spool(file).rewound().await
    }

    /// Stores all of it or nothing. Returns the number of rows in each table.
    pub async fn import(&self, backup: Spool) -> Result<BTreeMap<String, u64>> {
        let counts = self.call_store(self.restore(backup.rewound().await?)).await?;
        self.refresh().await?;
        self.follow_controllers().await?;
        Ok(counts)
    }

    async fn restore(&self, file: File) -> Result<BTreeMap<String, u64>> {
        let (mut file, mut reader) = (BufReader::new(file), Reader::default());
        let mut restore = self.store.begin_restore().await?;
        let (mut counts, mut line) = (BTreeMap::new(), String::new());
        let (mut table, mut rows, mut bytes) = (String::new(), Vec::new(), 0);
        for number in 1.. {
            line.clear();
            let read = (&mut file).take(MAX_FILE_BYTES as u64).read_line(&mut line).await;
            let is_last = read
                .map_err(|_| Error::invalid("this is not a file that `trimtab export` wrote"))?
                == 0;
            let row = reader.take(&line).and_then(|row| row.map(check).transpose());
            let row = row
                .map_err(|error| Error::invalid(error.message).within(format!("line {number}")))?;
            if !rows.is_empty() && (row.is_none_or(|row| row.0 != table) || bytes > BATCH_BYTES) {
                restore.insert(&table, &rows).await?;
                *counts.entry(table.clone()).or_default() += rows.len() as u64;
                (rows, bytes) = (Vec::new(), 0);
            }
            if let Some((name, json)) = row {
                name.clone_into(&mut table);
                bytes += json.len();
                rows.push(json.to_owned());
            }
            if is_last {
                break;
            }
        }
        reader.finish()?;
        restore.finish().await?;
        Ok(counts)
    }
}

/// The columns that hold JSON which every instance must be able to load.
#[derive(Deserialize)]
struct Loaded {
    kind: Option<String>,
    body: Option<String>,
    runs: Option<String>,
    state: Option<String>,
    entry: Option<String>,
}

fn check<'a>(row: (&'a str, &'a str)) -> Result<(&'a str, &'a str)> {
    let Loaded { kind, body, runs, state, entry } = parse(row.1)?;
    match (kind.as_deref(), body) {
        (_, None) => {}
        (Some(Hardware::KIND), Some(body)) => parse::<Hardware>(&body)?.validate()?,
        (Some(Model::KIND), Some(body)) => parse::<Model>(&body)?.validate()?,
        (Some(Budget::KIND), Some(body)) => parse::<Budget>(&body)?.validate()?,
        (_, Some(body)) => parse::<PipelineSpec>(&body)?.validate()?,
    }
    match (kind.as_deref(), runs) {
        (_, None) => {}
        (Some(Benchmark::KIND), Some(runs)) => check_runs::<Benchmark>(&runs)?,
        (_, Some(runs)) => check_runs::<Measurement>(&runs)?,
    }
    let unreadable =
        |error| Error::invalid(format!("a controller's state cannot be read: {error}"));
    state.map(|state| State::from_stored(&state)).transpose().map_err(unreadable)?;
    entry.map(|entry| parse::<LogEntry>(&entry)).transpose()?;
    Ok(row)
}

fn check_runs<R: Run>(json: &str) -> Result<()> {
    parse::<Vec<R>>(json)?.iter().try_for_each(R::validate)
}
