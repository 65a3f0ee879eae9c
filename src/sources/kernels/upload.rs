//! Kernel timings, in whichever format they come.

use serde::Deserialize;
use utoipa::ToSchema;

use super::{Key, Outcome, ascend, autotvm};
use crate::base::bounds::check_rows;
use crate::base::error::Result;
use crate::formats::{self, Parsed, json};

#[derive(Debug, Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Ascend,
    Autotvm,
    Json,
}

/// `given` has the parts of the key that the file lacks.
pub fn read(text: &str, format: Option<Source>, given: &Key) -> Result<Parsed<Outcome>> {
    let mut lines = formats::numbered_lines(text).filter(|(_, line)| !line.starts_with('#'));
    let detected = match lines.find_map(|(_, line)| line.chars().next()) {
        Some('[') => Source::Json,
        Some('{') => Source::Autotvm,
        _ => Source::Ascend,
    };
    match format.unwrap_or(detected) {
        Source::Ascend => ascend::read(text, given),
        Source::Autotvm => autotvm::read(text, given),
        Source::Json => {
            let mut outcomes: Vec<Outcome> = json::parse(text)?;
            check_rows(outcomes.len())?;
            for (number, outcome) in (1..).zip(&mut outcomes) {
                outcome.key = outcome.key.or(given);
                outcome.validate().map_err(|error| error.within(format!("result {number}")))?;
            }
            Ok(outcomes.into())
        }
    }
}
