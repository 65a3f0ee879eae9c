//! Upload and history, as measurements and benchmarks both do them.

use axum::Json;
use axum::http::StatusCode;

use super::extract::Files;
use super::problem::Answer;
use super::respond::{Page, Paging, Tagged};
use crate::base::bounds::check_name;
use crate::base::error::{Error, Result};
use crate::catalog::{Benchmark, Measurement, Run};
use crate::formats::Parsed;
use crate::formats::manifest::{Manifest, SourceFile};
use crate::service::{AnyRun, Applied, ApplyOptions, Lane, Service};
use crate::store::HistoryFilter;

const PREVIEWED: usize = 100;

pub type Uploaded = (StatusCode, Json<Applied>);

/// Where a kind of run goes in a request to apply, and in its answer.
pub trait Uploadable: Run + 'static {
    fn as_file(runs: Vec<Self>) -> SourceFile;
    fn preview(&self) -> AnyRun;
}

impl Uploadable for Measurement {
    fn as_file(measurements: Vec<Self>) -> SourceFile {
        SourceFile { measurements, ..SourceFile::default() }
    }

    fn preview(&self) -> AnyRun {
        AnyRun::Measurement(Box::new(self.clone()))
    }
}

impl Uploadable for Benchmark {
    fn as_file(benchmarks: Vec<Self>) -> SourceFile {
        SourceFile { benchmarks, ..SourceFile::default() }
    }

    fn preview(&self) -> AnyRun {
        AnyRun::Benchmark(Box::new(self.clone()))
    }
}

/// `read` is given each file's name and text. `name` is what they are known by together.
pub async fn upload<R: Uploadable>(
    service: &Service,
    Files(files): Files,
    name: Option<String>,
    options: ApplyOptions,
    read: impl FnOnce(&[(&str, &str)]) -> Result<Parsed<R>> + Send + 'static,
) -> Answer<Uploaded> {
    let _room = files.clone();
    let parse = move || {
        let texts = files.iter().map(|(_, file)| file.text()).collect::<Result<Vec<_>>>()?;
        let named = files.iter().zip(&texts).map(|((name, _), text)| (name.as_str(), &**text));
        read(&Vec::from_iter(named))
    };
    let Parsed { records, notes, rows, read } = service.executor.run(Lane::Catalog, parse).await?;
    if records.is_empty() {
        return Err(Error::invalid(format!(
            "there are no {}s in the body; with curl, send a file as --data-binary @FILE",
            R::KIND
        ))
        .into());
    }
    let shown = if options.dry_run || !rows.is_empty() { PREVIEWED } else { 0 };
    let preview = records.iter().take(shown).map(R::preview).collect();
    let file = SourceFile { name, ..R::as_file(records) };
    let manifest = match file.name.is_some() || !read.is_empty() {
        true => Manifest::of_file(file),
        false => Manifest {
            measurements: file.measurements,
            benchmarks: file.benchmarks,
            ..Manifest::default()
        },
    };
    let mut applied = Applied { read, rows, preview, ..service.apply(manifest, options).await? };
    applied.notes.extend(notes);
    let status = if applied.upload.upload.is_some() { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(applied)))
}

/// Whether a name passes a filter that may be absent.
pub fn matches(wanted: &Option<String>, name: Option<&String>) -> bool {
    wanted.is_none() || wanted.as_ref() == name
}

pub fn check_names(filter: HistoryFilter) -> Result<()> {
    let names = [("model", filter.model), ("hardware", filter.hardware), ("input", filter.input)];
    names
        .into_iter()
        .try_for_each(|(field, name)| name.map_or(Ok(()), |name| check_name(field, name)))
}

/// A page of every run that was sent, oldest first.
pub async fn history<R: Run>(
    service: &Service,
    filter: HistoryFilter<'_>,
    wanted: impl Fn(&R) -> bool,
    cursor: Option<&str>,
    limit: Option<u32>,
) -> Answer<Tagged<Page<R>>> {
    let paging = Paging::new(cursor, limit)?;
    let first = paging.first.unwrap_or_default();
    let runs = service.store.history(filter, wanted, first, paging.needed());
    Ok(paging.page(service.call_store(runs).await?))
}
