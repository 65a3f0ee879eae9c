//! `trimtab apply`

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::Value;

use super::common::Connection;
use crate::clients::trimtab::answer;
use crate::formats::manifest::Manifest;
use crate::formats::{self, json, records};
use crate::service::ApplyOptions;

#[derive(clap::Args)]
pub struct Arguments {
    /// YAML or JSON files of resources, and CSV files of measurements
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Check everything and show what would change, but store nothing
    #[arg(long)]
    dry_run: bool,
    /// Accept measurements that differ sharply from a profile in use
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut manifest = Manifest::default();
    for file in &arguments.files {
        manifest = manifest.and(read(file).with_context(|| file.display().to_string())?);
    }
    let options = ApplyOptions { dry_run: arguments.dry_run, replace: arguments.replace };
    let request = arguments.connection.open()?.post("/v1/apply");
    let applied: Value = answer(request.query(&options).json(&manifest)).await?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    for change in applied["changes"].as_array().into_iter().flatten() {
        println!(
            "{} {}: {}",
            text(&change["kind"]),
            text(&change["name"]),
            text(&change["action"])
        );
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
    applied["notes"].as_array().into_iter().flatten().for_each(|note| eprintln!("{}", text(note)));
    if arguments.dry_run {
        println!("Dry run: nothing was stored.");
    }
    Ok(())
}

fn read(file: &Path) -> anyhow::Result<Manifest> {
    let bytes = std::fs::read(file)?;
    let text = formats::text(&bytes)?;
    let extension = file.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    match extension.as_str() {
        "json" => Ok(json::parse(&text)?),
        "csv" | "tsv" => {
            let parsed = records::measurements(&text)?;
            parsed.notes.iter().for_each(|note| eprintln!("{}: {note}", file.display()));
            Ok(Manifest { measurements: parsed.records, ..Manifest::default() })
        }
        _ => Ok(Manifest::from_yaml(&text)?),
    }
}
