//! Benchmarks from Trimtab's own files and load generators', with an account of each run.

mod aiperf;
mod bench_serve;
mod detect;
mod guidellm;
mod inference_perf;
mod object;
mod options;
mod summary;

pub use detect::are_in;
pub use options::{Format, Options};

use super::import::{OTHER_MODEL, has_several, model_for, not_in_file};
use super::{FileReading, Parsed, json, records};
use crate::base::error::{Error, Result};
use crate::catalog::Benchmark;
use detect::Content;
use object::Object;
use summary::{Reading, Summary};

/// The runs of one file, each with its line, or its place in a GuideLLM report.
type Readings = Vec<(u64, Reading)>;

/// Reads files, each with its name, which its benchmarks are marked with.
pub fn read(files: &[(&str, &str)], options: &Options) -> Result<Parsed<Benchmark>> {
    let mut all = Parsed::default();
    for &(name, text) in files {
        all.append_file(name, read_file(text, options))?;
    }
    let mut seen = std::collections::HashSet::new();
    all.notes.retain(|note| seen.insert(note.clone()));
    // Tools write a file for each load, so one that gives nothing does not spoil the others.
    if all.rows.is_empty() { Ok(all) } else { all.or_refuse("benchmarks") }
}

fn read_file(text: &str, options: &Options) -> Result<Parsed<Benchmark>> {
    let is_json_later = || text.lines().skip(1).any(|line| line.starts_with('{'));
    let format = match (detect::content(text)?, options.format) {
        (Content::Unusable(why), _) => return Err(Error::invalid(why)),
        (Content::Unknown, _) if !json::starts_as_json(text) && is_json_later() => {
            return Err(Error::invalid("there is other text before the JSON; delete it"));
        }
        (_, Some(format)) | (Content::Runs(format), None) => format,
        (Content::Unknown, None) => {
            let unknown = "this is no summary of vLLM, SGLang, GuideLLM, AIPerf or inference-perf, \
                           and no list of benchmarks";
            let read = own_records(text).map_err(|error| error.within(unknown))?;
            return options.check_unneeded().map(|()| read);
        }
    };
    let readings = match format {
        Format::Trimtab => return options.check_unneeded().and_then(|()| own_records(text)),
        Format::Vllm => each_object(text, bench_serve::vllm),
        Format::Sglang => each_object(text, bench_serve::sglang),
        Format::Guidellm => guidellm::read(text),
        Format::Aiperf => each_object(text, aiperf::read),
        Format::InferencePerf => each_object(text, inference_perf::read),
    };
    account_for(readings?, format, options)
}

fn own_records(text: &str) -> Result<Parsed<Benchmark>> {
    match json::starts_as_json(text) {
        true if text.trim_start().starts_with('{') => {
            Err(Error::invalid("benchmarks in JSON are a list, so put one alone in `[` and `]`"))
        }
        true => json::parse::<Vec<_>>(text).map(Parsed::from),
        false => records::benchmarks(text),
    }
}

fn each_object(text: &str, read: fn(&Object) -> Result<Reading>) -> Result<Readings> {
    let text = object::as_strict_json(text);
    let read_one = |(line, object): (u64, Object)| {
        Ok((line, read(&object).map_err(|error| error.within(format!("line {line}")))?))
    };
    Object::all_in(&text)?.into_iter().map(read_one).collect()
}

fn account_for(readings: Readings, format: Format, options: &Options) -> Result<Parsed<Benchmark>> {
    if readings.is_empty() {
        return Err(Error::invalid("the file has no runs"));
    }
    let hardware = options.hardware.as_ref().ok_or_else(|| not_in_file("hardware"))?;
    let summaries = readings.iter().filter_map(|(_, reading)| reading.as_ref().ok());
    let several = has_several(summaries.map(|summary| summary.run.model.as_str()));
    let mut parsed = Parsed::default();
    let (format, rows) = (format.name(), readings.len());
    parsed.read.push(FileReading { file: None, format, columns: Vec::new(), times_in: None, rows });
    for (line, reading) in readings {
        let chosen = reading.and_then(Summary::checked).and_then(|summary| {
            let model = model_for(&options.model, &summary.run.model, several);
            Ok((model.ok_or(OTHER_MODEL)?.to_owned(), summary))
        });
        let (model, summary) = match chosen {
            Ok(chosen) => chosen,
            Err(why) => {
                parsed.skipped(line, why);
                continue;
            }
        };
        if model.is_empty() {
            return Err(not_in_file("model"));
        }
        let mut run = Benchmark { model, hardware: hardware.clone(), ..summary.run };
        options.complete(&mut run);
        run.validate().map_err(|error| error.within(format!("line {line}")))?;
        parsed.used(line, summary.verdict);
        parsed.notes.extend(summary.notes.iter().map(|&note| note.to_owned()));
        if run.length_spread.is_none() && run.lengths.is_none() {
            let note = "The file does not say how lengths varied, so they are taken as fixed. If \
                        they were not, give `length_spread`.";
            parsed.notes.push(note.to_owned());
        }
        parsed.records.push(run);
    }
    Ok(parsed)
}
