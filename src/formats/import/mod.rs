//! Measurements from the files of other tools, with an account of each row.

mod model_analyzer;
mod perf_analyzer;
mod splitwise;

use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{Parsed, Table, benchmarks, json, records};
use crate::base::bounds::check_count;
use crate::base::error::{Error, Result};
use crate::catalog::Measurement;

/// At a fixed request rate, requests seldom meet while the server is busy less than this share.
const LIGHT_LOAD: f64 = 0.2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Format {
    /// Trimtab's own CSV or JSON
    #[serde(alias = "csv", alias = "json")]
    Trimtab,
    PerfAnalyzer,
    ModelAnalyzer,
    Splitwise,
}

/// What the file itself does not say.
#[derive(Debug, Clone, Default, Deserialize, IntoParams, clap::Args)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Options {
    /// The tool that wrote the file; by default its header tells
    #[arg(skip)]
    #[param(inline)]
    pub format: Option<Format>,
    /// The model's name; in a file of several models, the one to take
    #[arg(long)]
    pub model: Option<String>,
    /// The hardware that the tool ran against
    #[arg(long)]
    pub hardware: Option<String>,
    /// The input class that an analyzer ran with
    #[arg(long)]
    pub input: Option<String>,
    /// perf_analyzer's batch size, its -b
    #[arg(long)]
    pub batch: Option<u32>,
    /// Only this Model Config Path of Model Analyzer
    #[arg(long)]
    pub config: Option<String>,
    /// How many of `hardware` an analyzer's server used; its throughput is stored for one
    #[arg(long)]
    pub gpus: Option<u32>,
    /// One GPU's TDP, for Splitwise's power; by default 400 for an A100 and 700 for an H100
    #[arg(long)]
    pub tdp_w: Option<f64>,
    /// A name for the file. Rows that an earlier upload under this name had, and this one lacks,
    /// are withdrawn.
    #[arg(skip)]
    pub file: Option<String>,
}

/// Reads files, each with its name, which its measurements are marked with. Model Analyzer's are
/// read together.
pub fn measurements(files: &[(&str, &str)], options: &Options) -> Result<Parsed<Measurement>> {
    options.gpus.iter().try_for_each(|&gpus| check_count("gpus", gpus, 1..=1024))?;
    let (mut all, mut analyzer_files) = (Parsed::default(), Vec::new());
    for &(name, text) in files {
        let format = options.format.map_or_else(|| detect(text), Ok)?;
        let parsed = match format {
            Format::Trimtab if json::starts_as_json(text) => {
                json::parse::<Vec<_>>(text).map(Parsed::from)
            }
            Format::Trimtab => records::measurements(text),
            Format::PerfAnalyzer => perf_analyzer::read(text, options),
            Format::Splitwise => splitwise::read(text, options),
            Format::ModelAnalyzer => {
                analyzer_files.push((name, text));
                Ok(Parsed::default())
            }
        };
        // A file that cannot be read has no format for the options to fit.
        let parsed = parsed.and_then(|parsed| options.check_fit(format).map(|()| parsed));
        let parsed = parsed.map_err(|error| match benchmarks::are_in(text) {
            Ok(true) => Error::invalid(
                "these are benchmarks of a language model; POST them to /v1/benchmarks",
            ),
            _ => error,
        });
        all.append_file(name, parsed)?;
    }
    if !analyzer_files.is_empty() {
        analyzer_files.sort();
        let (names, texts): (Vec<&str>, Vec<&str>) = analyzer_files.into_iter().unzip();
        all.append_file(names.join(" ").trim(), Ok(model_analyzer::read(&texts, options)?))?;
    }
    Ok(all)
}

fn detect(text: &str) -> Result<Format> {
    let marks: [(Format, &[&str]); 4] = [
        (Format::Trimtab, &["latency_ms"]),
        (Format::PerfAnalyzer, &["inferences_second"]),
        (Format::ModelAnalyzer, &["model_config_path", "throughput_infer_sec", "gpu_uuid"]),
        (Format::Splitwise, &["e2e_time"]),
    ];
    if json::starts_as_json(text) {
        return Ok(Format::Trimtab);
    }
    let found = marks.into_iter().find(|(_, columns)| Table::find(text, &[columns]).is_ok());
    if found.is_none() && Table::find(text, &[&["input_shapes"]]).is_ok() {
        return Err(Error::invalid("these are timings of operators; POST them to /v1/operators"));
    }
    Ok(found.map_or(Format::Trimtab, |(format, _)| format))
}

impl Options {
    /// What a file is known by when it is read with these. Under other options it gives other
    /// measurements, and is no new version of it.
    pub fn name_for(&self, file: &str) -> String {
        let batch = self.batch.map(|batch| batch.to_string());
        let given = [
            ("model", &self.model),
            ("hardware", &self.hardware),
            ("input", &self.input),
            ("config", &self.config),
            ("batch", &batch),
        ];
        name_with(file, &given)
    }

    /// An option that the format would ignore is a misunderstanding, so it is refused.
    fn check_fit(&self, format: Format) -> Result<()> {
        let is_analyzer = matches!(format, Format::PerfAnalyzer | Format::ModelAnalyzer);
        let misfits = [
            ("model", self.model.is_some() && format == Format::Trimtab),
            ("hardware", self.hardware.is_some() && !is_analyzer),
            ("input", self.input.is_some() && !is_analyzer),
            ("gpus", self.gpus.is_some() && !is_analyzer),
            ("batch", self.batch.is_some() && format != Format::PerfAnalyzer),
            ("config", self.config.is_some() && format != Format::ModelAnalyzer),
            ("tdp_w", self.tdp_w.is_some() && format != Format::Splitwise),
        ];
        match misfits.into_iter().find(|(_, misfits)| *misfits) {
            Some((name, _)) => {
                Err(Error::field(name, "does not apply to a file of this format; leave it out"))
            }
            None => Ok(()),
        }
    }

    fn required_hardware(&self) -> Result<&str> {
        self.hardware.as_deref().ok_or_else(|| not_in_file("hardware"))
    }

    /// The name to store a row's model under, or None if another model is wanted.
    fn model_for<'a>(&'a self, in_row: &'a str, file_has_several: bool) -> Option<&'a str> {
        model_for(&self.model, in_row, file_has_several)
    }
}

pub(super) fn model_for<'a>(
    wanted: &'a Option<String>,
    in_row: &'a str,
    file_has_several: bool,
) -> Option<&'a str> {
    match wanted.as_deref() {
        None => Some(in_row),
        Some(wanted) => (!file_has_several || wanted == in_row).then_some(wanted),
    }
}

/// A file's name, followed by the options that are given.
pub(super) fn name_with(file: &str, options: &[(&str, &Option<String>)]) -> String {
    let given = options.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    given.fold(file.to_owned(), |whole, (name, value)| format!("{whole} {name}={value}"))
}

pub(super) const OTHER_MODEL: &str = "the file has several models, and `model` names another";

pub(super) fn not_in_file(option: &str) -> Error {
    let flag = option.replace('_', "-");
    Error::field(option, format!("is not in the file; give it as ?{option}= or --{flag}"))
}

pub(super) fn has_several<'a>(mut names: impl Iterator<Item = &'a str>) -> bool {
    names.next().is_some_and(|first| names.any(|name| name != first))
}

/// The GPUs that worked in a run. Tools list idle ones too.
#[derive(Debug, Clone, Copy, Default)]
struct Working {
    count: usize,
    watts: Option<f64>,
}

impl Working {
    /// From each GPU's utilisation and watts.
    fn of(gpus: &[(Option<f64>, f64)]) -> Self {
        let busiest = gpus.iter().filter_map(|gpu| gpu.0).fold(0.0, f64::max);
        let works = |share: Option<f64>| gpus.len() == 1 || share > Some(0.1 * busiest);
        let watts = Vec::from_iter(gpus.iter().filter(|gpu| works(gpu.0)).map(|gpu| gpu.1));
        let total = crate::base::numbers::tidy(watts.iter().sum());
        Self { count: watts.len(), watts: (total > 0.0).then_some(total) }
    }
}
