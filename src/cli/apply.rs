//! `trimtab apply`

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use clap::builder::PossibleValuesParser;
use serde_json::Value;

use super::common::{Connection, print_notes, read_file};
use crate::base::error::Error;
use crate::base::numbers::brief;
use crate::catalog::{Benchmark, Measurement, Run};
use crate::clients::trimtab::answer;
use crate::formats::manifest::{Manifest, SourceFile};
use crate::formats::records::{self, List};
use crate::formats::{FileReading, Parsed, Rows, benchmarks, import, json};
use crate::service::ApplyOptions;

const PREVIEWED: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// YAML or JSON files of resources; CSV files of hardware, models, measurements or benchmarks;
    /// and the results of perf_analyzer, Model Analyzer, Splitwise, vLLM, SGLang, GuideLLM, AIPerf
    /// or inference-perf
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Check everything and show what would change, but store nothing
    #[arg(long)]
    dry_run: bool,
    /// Accept runs that differ sharply from a profile in use
    #[arg(long)]
    replace: bool,
    /// The tool that wrote the files; by default their content tells
    #[arg(long, value_parser = formats())]
    format: Option<String>,
    #[command(flatten)]
    import: import::Options,
    #[command(flatten)]
    benchmarks: benchmarks::Options,
    #[command(flatten)]
    connection: Connection,
}

/// Both kinds of run have the format `trimtab`.
fn formats() -> PossibleValuesParser {
    let of_measurements = import::Format::value_variants().iter().map(ValueEnum::to_possible_value);
    let tools = benchmarks::Format::value_variants().iter().filter(|format| is_a_generator(format));
    let all = of_measurements.chain(tools.map(ValueEnum::to_possible_value));
    PossibleValuesParser::new(all.flatten())
}

fn is_a_generator(format: &benchmarks::Format) -> bool {
    *format != benchmarks::Format::Trimtab
}

impl Arguments {
    /// Gives the options that both kinds of run take to the readers of each.
    fn share_options(&mut self) {
        let format = self.format.as_deref().unwrap_or_default();
        self.import.format = ValueEnum::from_str(format, false).ok();
        self.benchmarks.format = ValueEnum::from_str(format, false).ok();
        self.benchmarks.model.clone_from(&self.import.model);
        self.benchmarks.hardware.clone_from(&self.import.hardware);
    }
}

pub async fn run(mut arguments: Arguments) -> anyhow::Result<()> {
    arguments.share_options();
    let (manifest, Parsed { notes, rows, read, .. }) = read(&arguments)?;
    let options = ApplyOptions { dry_run: arguments.dry_run, replace: arguments.replace };
    let request = arguments.connection.open()?.post("/v1/apply").query(&options);
    // Nothing is printed before this, so a reader that hangs up cannot stop the write.
    let applied = answer(request.json(&manifest)).await;
    read.iter().for_each(print_reading);
    rows.iter().for_each(print_rows);
    notes.iter().for_each(|note| eprintln!("{note}"));
    if arguments.dry_run {
        let files = || manifest.files.iter();
        print_preview(files().flat_map(|file| &file.measurements), figures_of_measurement);
        print_preview(files().flat_map(|file| &file.benchmarks), figures_of_benchmark);
    }
    print_outcome(&applied?);
    if arguments.dry_run {
        println!("Dry run: nothing was stored.");
    }
    Ok(())
}

enum Content {
    Yaml,
    Json,
    List(List),
    Measurements,
    Benchmarks,
}

fn content_of(path: &Path, text: &str, arguments: &Arguments) -> anyhow::Result<Content> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_table = match extension.as_str() {
        "yaml" | "yml" => return Ok(Content::Yaml),
        "json" => false,
        "csv" | "tsv" => true,
        _ => arguments.format.is_some(),
    };
    let is_from_a_generator = arguments.benchmarks.format.as_ref().is_some_and(is_a_generator);
    Ok(match benchmarks::are_in(text) {
        Ok(true) => Content::Benchmarks,
        _ if extension == "jsonl" => Content::Benchmarks,
        Err(malformed) if extension == "json" => return Err(malformed.into()),
        _ if extension == "json" => Content::Json,
        _ if !is_table => Content::Yaml,
        _ => match records::list_in(text) {
            Some(list) => Content::List(list),
            None if is_from_a_generator => Content::Benchmarks,
            None => Content::Measurements,
        },
    })
}

/// The resources, and the account of the tables and other tools' results among the files.
fn read(arguments: &Arguments) -> anyhow::Result<(Manifest, Parsed<()>)> {
    let (mut manifest, mut account) = (Manifest::default(), Parsed::default());
    let (mut measured, mut benchmarked) = (Vec::new(), Vec::new());
    // With --hardware, the user may have taken the file for a tool's results.
    let as_resources = |error: Error| match arguments.import.hardware {
        Some(_) => {
            error.within("it holds no results that Trimtab knows, so it was read as resources")
        }
        None => error,
    };
    for path in &arguments.files {
        let name = name_of(path);
        let mut file = SourceFile { name: Some(name.clone()), ..SourceFile::default() };
        let mut own = read_file(path, |text| {
            match content_of(path, text, arguments)? {
                Content::Json => return Ok(json::parse(text).map_err(as_resources)?),
                Content::Yaml => return Ok(Manifest::from_yaml(text).map_err(as_resources)?),
                Content::Measurements => measured.push((name, text.to_owned())),
                Content::Benchmarks => benchmarked.push((name, text.to_owned())),
                Content::List(List::Hardware) => {
                    file.hardware = account.take_account(records::hardware(text)?.of_file(&name));
                }
                Content::List(List::Models) => {
                    file.models = account.take_account(records::models(text)?.of_file(&name));
                }
            }
            Ok(Manifest::default())
        })?;
        file.measurements = std::mem::take(&mut own.measurements);
        file.benchmarks = std::mem::take(&mut own.benchmarks);
        manifest = manifest.and(own).and(Manifest::of_file(file));
    }
    let Arguments { import, benchmarks, .. } = arguments;
    if let Some(option) = benchmarks.first_for_a_generator().filter(|_| benchmarked.is_empty()) {
        let flag = option.replace('_', "-");
        anyhow::bail!(
            "--{flag} is for a load generator's results, and none of the files holds any"
        );
    }
    let runs = account.take_account(import::measurements(&borrowed(&measured), import)?);
    for (name, measurements) in by_file(&runs, |file| import.name_for(file)) {
        manifest.files.push(SourceFile { name, measurements, ..SourceFile::default() });
    }
    let runs = account.take_account(benchmarks::read(&borrowed(&benchmarked), benchmarks)?);
    for (name, benchmarks) in by_file(&runs, |file| benchmarks.name_for(file)) {
        manifest.files.push(SourceFile { name, benchmarks, ..SourceFile::default() });
    }
    Ok((manifest, account))
}

fn borrowed(files: &[(String, String)]) -> Vec<(&str, &str)> {
    files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect()
}

/// Moves the file's name from each run to its group, so that it is sent once.
fn by_file<R: Run>(runs: &[R], name_for: impl Fn(&str) -> String) -> Vec<(Option<String>, Vec<R>)> {
    let group = |runs: &[R]| {
        let mut unmarked = runs.to_vec();
        unmarked.iter_mut().for_each(|run| run.set_file(None));
        (runs[0].file().map(&name_for), unmarked)
    };
    runs.chunk_by(|a, b| a.file() == b.file()).map(group).collect()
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
    let file = file.as_deref().unwrap_or_default();
    match columns.join(", ").as_str() {
        "" => println!("{file}: {rows} runs read as {format}"),
        columns => {
            println!("{file}: {rows} rows read as {format}{unit}, from the columns {columns}")
        }
    }
}

fn print_rows(rows: &Rows) {
    let lines = Vec::from_iter(rows.lines.iter().take(8).map(u64::to_string)).join(", ");
    let more = if rows.count > 8 { ", ..." } else { "" };
    let verb = if rows.used { "used" } else { "skipped" };
    let file = rows.file.as_deref().unwrap_or_default();
    println!("{file}: {} {verb} (line {lines}{more}): {}", rows.count, rows.reason);
}

fn print_preview<'a, R: Run + 'a>(
    mut runs: impl Iterator<Item = &'a R>,
    figures: fn(&R) -> String,
) {
    for run in runs.by_ref().take(PREVIEWED) {
        let (model, hardware, _) = run.names();
        println!("{model} on {hardware} at {}: {}", run.setting(), figures(run));
    }
    match runs.count() {
        0 => {}
        more => println!("... and {more} more"),
    }
}

fn figures_of_measurement(run: &Measurement) -> String {
    let figures = [(run.latency_ms, "ms"), (run.throughput_rps, "a second"), (run.power_w, "W")];
    run.error.clone().unwrap_or_else(|| with_units(&figures))
}

fn figures_of_benchmark(run: &Benchmark) -> String {
    with_units(&[
        (run.ttft_mean_ms.or(run.ttft_p50_ms), "ms to the first token"),
        (run.tpot_mean_ms.or(run.tpot_p50_ms), "ms a token"),
        (run.latency_mean_ms.or(run.latency_p50_ms), "ms in all"),
        (run.throughput_rps, "a second"),
    ])
}

fn with_units(figures: &[(Option<f64>, &str)]) -> String {
    let known =
        figures.iter().filter_map(|&(value, unit)| Some(format!("{} {unit}", brief(value?))));
    Vec::from_iter(known).join(", ")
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
