//! `trimtab apply`

use std::path::PathBuf;

use serde_json::Value;

use super::common::{Connection, print_notes, read_file};
use crate::catalog::Measurement;
use crate::clients::trimtab::answer;
use crate::formats::manifest::Manifest;
use crate::formats::{Parsed, Rows, import, json};
use crate::numbers::brief;
use crate::service::ApplyOptions;

const PREVIEWED: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// YAML or JSON files of resources, and CSV files of measurements: Trimtab's own,
    /// perf_analyzer's, Model Analyzer's or Splitwise's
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
    let (manifest, Parsed { records, notes, rows }) = read(&arguments)?;
    let manifest = manifest.and(Manifest::of(records));
    let options = ApplyOptions { dry_run: arguments.dry_run, replace: arguments.replace };
    let request = arguments.connection.open()?.post("/v1/apply").query(&options);
    // Nothing is printed before this, so a reader that hangs up cannot stop the write.
    let applied = answer(request.json(&manifest)).await;
    rows.iter().for_each(print_rows);
    notes.iter().for_each(|note| eprintln!("{note}"));
    if arguments.dry_run {
        print_preview(&manifest.measurements);
    }
    print_outcome(&applied?);
    if arguments.dry_run {
        println!("Dry run: nothing was stored.");
    }
    Ok(())
}

fn read(arguments: &Arguments) -> anyhow::Result<(Manifest, Parsed<Measurement>)> {
    let (mut manifest, mut tables) = (Manifest::default(), Vec::new());
    for file in &arguments.files {
        let extension = file.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let is_table = match extension.as_str() {
            "yaml" | "yml" | "json" => false,
            "csv" | "tsv" => true,
            _ => arguments.import.format.is_some(),
        };
        if is_table {
            tables.push((file.display().to_string(), read_file(file, |text| Ok(text.to_owned()))?));
        } else if extension == "json" {
            manifest = manifest.and(read_file(file, |text| Ok(json::parse(text)?))?);
        } else {
            manifest = manifest.and(read_file(file, |text| Ok(Manifest::from_yaml(text)?))?);
        }
    }
    let tables = Vec::from_iter(tables.iter().map(|(name, text)| (name.as_str(), text.as_str())));
    Ok((manifest, import::measurements(&tables, &arguments.import)?))
}

fn print_rows(rows: &Rows) {
    let lines = Vec::from_iter(rows.lines.iter().take(8).map(u64::to_string)).join(", ");
    let more = if rows.count > 8 { ", ..." } else { "" };
    let verb = if rows.used { "used" } else { "skipped" };
    println!("{} {verb} (line {lines}{more}): {}", rows.count, rows.reason);
}

fn print_preview(runs: &[Measurement]) {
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
    let (count, profiles) = (&applied["measurements"], &applied["profiles"]);
    match applied["upload"].as_i64() {
        _ if count == 0 => {}
        _ if profiles == 0 => println!("{count} measurements: unchanged"),
        Some(upload) => {
            println!("{count} measurements: {profiles} profiles fitted, as upload {upload}")
        }
        None => println!("{count} measurements: {profiles} profiles fitted"),
    }
    print_notes(applied);
}
