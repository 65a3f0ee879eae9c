//! A log with the time of each request. Times here are sorted.

use serde::Deserialize;

use super::{Load, RowsAre, TraceReading};
use crate::base::bounds::{MAX_TOKENS, check_count};
use crate::base::error::{Error, Result};
use crate::base::numbers::quantile;
use crate::engine::Tokens;
use crate::formats::json;

pub const MAX_REQUESTS: usize = 20_000_000;
/// The longest history, and a day.
const MAX_SECONDS: f64 = 36.0 * 86_400.0;
/// How far a sampler's gap may be from its usual one. A fifth of random arrivals' gaps are as near.
const SAMPLERS_JITTER: f64 = 0.3;

pub struct Request {
    pub at_s: f64,
    pub lengths: Option<Tokens>,
}

/// Logs have requests with no output. They are served as if they had one token.
pub fn lengths(prompt: u32, output: u32) -> Result<Tokens> {
    check_count("prompt_tokens", prompt, 0..=MAX_TOKENS)?;
    check_count("output_tokens", output, 0..=MAX_TOKENS)?;
    Ok(Tokens { prompt: prompt.max(1), output: output.max(1) })
}

pub fn counted(requests: &[Request], format: &'static str) -> Result<(Load, TraceReading)> {
    let has_repeats = requests.windows(2).any(|pair| pair[0].at_s == pair[1].at_s);
    let start_s = requests.first().map_or(0.0, |first| first.at_s.floor());
    let seconds = requests.last().map_or(0.0, |last| (last.at_s - start_s).floor() + 1.0);
    if !(1.0..=MAX_SECONDS).contains(&seconds) {
        return Err(Error::invalid(format!(
            "a trace must last from 1 to {MAX_SECONDS} seconds, not {seconds}; times are read as seconds"
        )));
    }
    let is_in_minutes =
        has_repeats && seconds > 1.0 && requests.iter().all(|request| request.at_s % 60.0 == 0.0);
    let step_s = if is_in_minutes { 60.0 } else { 1.0 };
    let mut values = vec![0.0; (seconds / step_s).ceil() as usize];
    requests.iter().for_each(|request| values[((request.at_s - start_s) / step_s) as usize] += 1.0);
    let lengths = requests.iter().filter_map(|request| request.lengths).collect();
    let load = Load { start_s, lengths, ..Load::new(values, RowsAre::Requests, step_s) };
    let mut reading = TraceReading::of(&load, format);
    if is_in_minutes {
        reading.notes.push(
            "The times are whole minutes, so each one's requests were spread over it.".into(),
        );
    }
    Ok((load, reading))
}

pub fn is_mooncakes(text: &str) -> bool {
    text.trim_start().lines().next().is_some_and(|line| line.contains(r#""input_length""#))
}

/// One JSON object a line, with its time in milliseconds.
pub fn read_mooncake(text: &str) -> Result<(Load, TraceReading)> {
    #[derive(Deserialize)]
    struct Line {
        timestamp: f64,
        input_length: u32,
        output_length: u32,
    }
    let request = |line: &str| {
        let Line { timestamp, input_length, output_length } = json::parse(line)?;
        Ok(Request {
            at_s: timestamp / 1000.0,
            lengths: Some(lengths(input_length, output_length)?),
        })
    };
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let read = lines.map(|(line, number)| {
        request(line).map_err(|error: Error| error.within(format!("line {number}")))
    });
    let mut requests = read.collect::<Result<Vec<_>>>()?;
    requests.sort_by(|a, b| a.at_s.total_cmp(&b.at_s));
    counted(&requests, "mooncake")
}

/// Whether the times are mostly evenly spaced, as a sampler's are and requests' are not. A busy
/// log with times in whole seconds is even too, but has a different number of rows at each.
pub fn are_sampled(times_s: &[f64]) -> bool {
    let same_time = || times_s.chunk_by(|a, b| a == b);
    let gaps_s = same_time().zip(same_time().skip(1)).map(|(before, after)| after[0] - before[0]);
    let usual = |mut values: Vec<f64>, tolerance: f64| {
        let middle = quantile(&mut values, 0.5)?;
        let near = values.iter().filter(|value| (*value - middle).abs() <= tolerance * middle);
        (3 * near.count() > 2 * values.len()).then_some(middle)
    };
    let has_equal_counts = || usual(same_time().map(|rows| rows.len() as f64).collect(), 0.0);
    let step_s = usual(gaps_s.collect(), SAMPLERS_JITTER);
    step_s.is_some_and(|step_s| step_s > 1.0 + SAMPLERS_JITTER || has_equal_counts().is_some())
}
