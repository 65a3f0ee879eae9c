//! `trimtab apply`

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::common::{Connection, print_notes, read_file};
use crate::base::numbers::brief;
use crate::catalog::Measurement;
use crate::clients::trimtab::answer;
use crate::formats::manifest::{Manifest, SourceFile};
use crate::formats::records::{self, List};
use crate::formats::{FileReading, Parsed, Rows, import, json};
use crate::service::ApplyOptions;

const PREVIEWED: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// YAML or JSON files of resources, and CSV files of hardware, models or measurements:
    /// Trimtab's own, perf_analyzer's, Model Analyzer's or Splitwise's
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Check everything and show what would change, but store nothing
    #[arg(long)]
    dry_run: bool,
    /// Accept measurements that differ sharply from a profile in use
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    import: import::Options,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let (manifest, Parsed { notes, rows, read, .. }) = read(&arguments)?;
    let options = ApplyOptions { dry_run: arguments.dry_run, replace: arguments.replace };
    let request = arguments.connection.open()?.post("/v1/apply").query(&options);
    // Nothing is printed before this, so a reader that hangs up cannot stop the write.
    let applied = answer(request.json(&manifest)).await;
    read.iter().for_each(print_reading);
    rows.iter().for_each(print_rows);
    notes.iter().for_each(|note| eprintln!("{note}"));
    if arguments.dry_run {
        print_preview(&Vec::from_iter(manifest.files.iter().flat_map(|file| &file.measurements)));
    }
    print_outcome(&applied?);
    if arguments.dry_run {
        println!("Dry run: nothing was stored.");
    }
    Ok(())
}

/// The resources, and the account of the tables among the files.
fn read(arguments: &Arguments) -> anyhow::Result<(Manifest, Parsed<Measurement>)> {
    let (mut manifest, mut account, mut tables) = (Manifest::default(), Parsed::default(), vec![]);
    for path in &arguments.files {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let is_table = match extension.as_str() {
            "yaml" | "yml" | "json" => false,
            "csv" | "tsv" => true,
            _ => arguments.import.format.is_some(),
        };
        let name = name_of(path);
        let mut file = SourceFile { name: Some(name.clone()), ..SourceFile::default() };
        let mut own = read_file(path, |text| {
            match is_table.then(|| records::list_in(text)) {
                None if extension == "json" => return Ok(json::parse(text)?),
                None => return Ok(Manifest::from_yaml(text)?),
                Some(None) => tables.push((name, text.to_owned())),
                Some(Some(List::Hardware)) => {
                    file.hardware = account.take_account(records::hardware(text)?.of_file(&name));
                }
                Some(Some(List::Models)) => {
                    file.models = account.take_account(records::models(text)?.of_file(&name));
                }
            }
            Ok(Manifest::default())
        })?;
        file.measurements = std::mem::take(&mut own.measurements);
        file.benchmarks = std::mem::take(&mut own.benchmarks);
        manifest = manifest.and(own).and(Manifest::of_file(file));
    }
    let tables = Vec::from_iter(tables.iter().map(|(name, text)| (name.as_str(), text.as_str())));
    let runs = account.take_account(import::measurements(&tables, &arguments.import)?);
    for runs in runs.chunk_by(|a, b| a.file == b.file) {
        let unmarked = |run: &Measurement| Measurement { file: None, ..run.clone() };
        let name = runs[0].file.as_deref().map(|file| arguments.import.name_for(file));
        let measurements = runs.iter().map(unmarked).collect();
        manifest.files.push(SourceFile { name, measurements, ..SourceFile::default() });
    }
    Ok((manifest, account))
}

/// What the service knows a file by: its whole path, or that within its git checkout, so that the
/// checkout may be anywhere.
fn name_of(path: &Path) -> String {
    let whole = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let checkout = whole.ancestors().find(|folder| folder.join(".git").exists());
    let within = checkout.and_then(|checkout| whole.strip_prefix(checkout).ok());
    within.unwrap_or(&whole).display().to_string()
}

fn print_reading(reading: &FileReading) {
    let FileReading { file, format, columns, times_in, rows } = reading;
    let unit = times_in.map(|unit| format!(", with times in {unit}")).unwrap_or_default();
    let (file, columns) = (file.as_deref().unwrap_or_default(), columns.join(", "));
    println!("{file}: {rows} rows read as {format}{unit}, from the columns {columns}");
}

fn print_rows(rows: &Rows) {
    let lines = Vec::from_iter(rows.lines.iter().take(8).map(u64::to_string)).join(", ");
    let more = if rows.count > 8 { ", ..." } else { "" };
    let verb = if rows.used { "used" } else { "skipped" };
    println!("{} {verb} (line {lines}{more}): {}", rows.count, rows.reason);
}

fn print_preview(runs: &[&Measurement]) {
    for run in runs.iter().take(PREVIEWED) {
        let figures =
            [(run.latency_ms, "ms"), (run.throughput_rps, "a second"), (run.power_w, "W")];
        let figures = figures
            .into_iter()
            .filter_map(|(value, unit)| Some(format!("{} {unit}", brief(value?))));
        let outcome = run.error.clone().unwrap_or_else(|| Vec::from_iter(figures).join(", "));
        println!("{} on {} at batch {}: {outcome}", run.model, run.hardware, run.batch);
    }
    if runs.len() > PREVIEWED {
        println!("... and {} more", runs.len() - PREVIEWED);
    }
}

fn print_outcome(applied: &Value) {
    for change in applied["changes"].as_array().into_iter().flatten() {
        let [kind, name, action] =
            ["kind", "name", "action"].map(|field| change[field].as_str().unwrap_or_default());
        println!("{kind} {name}: {action}");
    }
    let kinds = ["measurements", "benchmarks"].into_iter().filter(|kind| applied[kind] != 0);
    let runs = Vec::from_iter(kinds.map(|kind| format!("{} {kind}", applied[kind]))).join(" and ");
    let profiles = &applied["profiles"];
    match applied["upload"].as_i64() {
        _ if runs.is_empty() => {}
        _ if profiles == 0 => println!("{runs}: unchanged"),
        Some(upload) => println!("{runs}: {profiles} profiles fitted, as upload {upload}"),
        None => println!("{runs}: {profiles} profiles fitted"),
    }
    print_notes(applied);
}
