//! Measurements from the files of other tools, with an account of each row.

mod model_analyzer;
mod perf_analyzer;
mod splitwise;

use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{Parsed, Table, json, records};
use crate::catalog::Measurement;
use crate::error::{Error, Result};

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
    #[arg(long)]
    #[param(inline)]
    pub format: Option<Format>,
    /// The model's name; in a file of several models, the one to take
    #[arg(long)]
    pub model: Option<String>,
    /// The hardware that an analyzer ran on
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
    /// One GPU's TDP, for Splitwise's power; by default 400 for an A100 and 700 for an H100
    #[arg(long)]
    pub tdp_w: Option<f64>,
}

/// Reads files, each with its name. Model Analyzer's are read together.
pub fn measurements(files: &[(&str, &str)], options: &Options) -> Result<Parsed<Measurement>> {
    let (mut all, mut analyzer_files) = (Parsed::default(), Vec::new());
    for &(name, text) in files {
        let format = options.format.map_or_else(|| detect(text), Ok)?;
        let parsed = options.check_fit(format).and_then(|()| match format {
            Format::Trimtab if json::starts_as_json(text) => {
                json::parse::<Vec<_>>(text).map(Parsed::from)
            }
            Format::Trimtab => records::measurements(text),
            Format::PerfAnalyzer => perf_analyzer::read(text, options),
            Format::Splitwise => splitwise::read(text, options),
            Format::ModelAnalyzer => {
                analyzer_files.push(text);
                Ok(Parsed::default())
            }
        });
        all.append(
            parsed.map_err(|error| if name.is_empty() { error } else { error.within(name) })?,
        );
    }
    if !analyzer_files.is_empty() {
        all.append(model_analyzer::read(&analyzer_files, options)?);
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
    /// An option that the format would ignore is a misunderstanding, so it is refused.
    fn check_fit(&self, format: Format) -> Result<()> {
        let is_analyzer = matches!(format, Format::PerfAnalyzer | Format::ModelAnalyzer);
        let misfits = [
            ("model", self.model.is_some() && format == Format::Trimtab),
            ("hardware", self.hardware.is_some() && !is_analyzer),
            ("input", self.input.is_some() && !is_analyzer),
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
        match self.model.as_deref() {
            None => Some(in_row),
            Some(wanted) => (!file_has_several || wanted == in_row).then_some(wanted),
        }
    }
}

const OTHER_MODEL: &str = "the file has several models, and `model` names another";

fn not_in_file(option: &str) -> Error {
    Error::field(option, format!("is not in the file; give it as ?{option}= or --{option}"))
}

fn has_several<'a>(mut names: impl Iterator<Item = &'a str>) -> bool {
    names.next().is_some_and(|first| names.any(|name| name != first))
}

/// The watts of the GPUs that worked, from each GPU's utilisation and watts. Tools list idle ones
/// too.
fn working_watts(gpus: &[(Option<f64>, f64)]) -> Option<f64> {
    if let [(_, watts)] = gpus {
        return Some(*watts).filter(|&watts| watts > 0.0);
    }
    let busiest = gpus.iter().filter_map(|gpu| gpu.0).fold(0.0, f64::max);
    let working = gpus.iter().filter(|gpu| gpu.0.is_some_and(|share| share > 0.1 * busiest));
    Some(crate::numbers::tidy(working.map(|gpu| gpu.1).sum())).filter(|&watts| watts > 0.0)
}
