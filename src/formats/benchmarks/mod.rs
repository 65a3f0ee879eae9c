//! Benchmarks from files.

use serde::Deserialize;
use utoipa::IntoParams;

use super::{Parsed, json, records};
use crate::base::error::Result;
use crate::catalog::Benchmark;

/// What the file itself does not say.
#[derive(Debug, Clone, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Options {
    /// A name for the file. Runs that an earlier upload under this name had, and this one lacks,
    /// are withdrawn.
    pub file: Option<String>,
}

impl Options {
    pub fn name_for(&self, file: &str) -> String {
        file.to_owned()
    }
}

/// Reads files, each with its name, which its benchmarks are marked with.
pub fn read(files: &[(&str, &str)], _: &Options) -> Result<Parsed<Benchmark>> {
    let mut all = Parsed::default();
    for &(name, text) in files {
        let parsed = match json::starts_as_json(text) {
            true => json::parse::<Vec<_>>(text).map(Parsed::from),
            false => records::benchmarks(text),
        };
        all.append_file(name, parsed)?;
    }
    Ok(all)
}
