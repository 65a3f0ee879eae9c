//! AutoTVM's logs, versions 0.1 and 0.2: one JSON record a line, with costs in seconds.

use chrono::DateTime;
use serde::Deserialize;
use serde_json::Value;

use super::{Key, Outcome};
use crate::base::bounds::MAX_UPLOAD_ROWS;
use crate::base::error::{Error, Result};
use crate::base::numbers::mean;
use crate::formats::{self, FileReading, Parsed, json};

#[derive(Deserialize)]
struct Record {
    /// Target, task, arguments and keyword arguments; in 0.1, then the workload and the config.
    #[serde(alias = "i")]
    input: Vec<Value>,
    config: Option<Value>,
    /// Costs, error number, the time with compilation, and when.
    #[serde(alias = "r")]
    result: (Vec<f64>, i32, f64, f64),
    tvm_version: Option<String>,
}

/// `given` has the parts of the key that the file lacks.
pub fn read(text: &str, given: &Key) -> Result<Parsed<Outcome>> {
    formats::check_line_lengths(text)?;
    let mut parsed = Parsed::default();
    for (line, text) in formats::numbered_lines(text) {
        if text.is_empty() || text.starts_with('#') {
            continue;
        }
        if parsed.records.len() == MAX_UPLOAD_ROWS {
            return Err(Error::invalid(format!(
                "the log has more than {MAX_UPLOAD_ROWS} records; split it"
            )));
        }
        let outcome = json::parse(text).and_then(|record| outcome(record, given));
        let outcome = outcome.map_err(|error| error.within(format!("line {line}")))?;
        let reason = if outcome.error_code.is_some() {
            "a failure, kept with its error code"
        } else {
            "the mean of its costs"
        };
        parsed.used(line, reason);
        parsed.records.push(outcome);
    }
    let (format, columns, rows) = ("autotvm", Vec::new(), parsed.records.len());
    parsed.read.push(FileReading { file: None, format, columns, times_in: Some("seconds"), rows });
    parsed.or_refuse("operator timing")
}

fn outcome(record: Record, given: &Key) -> Result<Outcome> {
    let [Value::String(target), Value::String(task), Value::Array(arguments), rest @ ..] =
        &record.input[..]
    else {
        return Err(Error::invalid("it is no AutoTVM record; auto-scheduler logs are not read"));
    };
    let config = record.config.as_ref().or(rest.get(2));
    let knobs = config.and_then(|config| config.get("entity").or(config.get("e")));
    let named = |option| target.split_whitespace().find_map(|word| word.strip_prefix(option));
    let device = named("-model=").filter(|name| *name != "unknown").or(named("-mcpu="));
    let key = Key {
        core: Some(target.clone()),
        kind: Some(task.clone()),
        toolkit: record.tvm_version,
        config: knobs.map(Value::to_string),
        ..describe(arguments, rest.first())
    };
    // The user's name for the hardware beats the target's, which is often only an instruction set.
    let hardware = given.hardware.clone().or(device.map(str::to_owned));
    let (costs_s, error_code, _, at_s) = record.result;
    let outcome = Outcome {
        key: Key { hardware, ..key.or(given) },
        duration_us: mean(costs_s).filter(|_| error_code == 0).map(|seconds| 1e6 * seconds),
        error_code: Some(error_code).filter(|&code| code != 0),
        measured_at: DateTime::from_timestamp_micros((1e6 * at_s) as i64),
    };
    outcome.validate().map(|()| outcome)
}

/// Tensors are `["TENSOR", shape, dtype]`. A custom task has bare numbers, which form one shape.
fn describe(arguments: &[Value], keywords: Option<&Value>) -> Key {
    let commas =
        |sizes: &[&Value]| sizes.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    let (tensors, mut others): (Vec<&Value>, Vec<&Value>) =
        arguments.iter().partition(|argument| argument[0] == "TENSOR");
    let shape =
        |tensor: &&Value| commas(&Vec::from_iter(tensor[1].as_array().into_iter().flatten()));
    let mut shapes: Vec<String> = tensors.iter().map(shape).collect();
    if tensors.is_empty() {
        shapes.push(commas(
            &others.extract_if(.., |argument| argument.is_number()).collect::<Vec<_>>(),
        ));
    }
    others.extend(
        keywords.filter(|keywords| keywords.as_object().is_some_and(|all| !all.is_empty())),
    );
    let mut dtypes: Vec<&str> = tensors.iter().filter_map(|tensor| tensor[2].as_str()).collect();
    dtypes.dedup();
    let unless_empty = |text: String| (!text.is_empty()).then_some(text);
    Key {
        input_shapes: unless_empty(shapes.join(";")),
        dtype: unless_empty(dtypes.join(";")),
        attributes: unless_empty(commas(&others)),
        ..Key::default()
    }
}
