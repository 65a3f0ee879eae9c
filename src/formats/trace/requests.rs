//! A log with the time of each request. Times here are sorted.

use super::{RowsAre, TraceReading};
use crate::base::error::Result;
use crate::base::numbers::quantile;
use crate::replay::Trace;

/// How far a sampler's gap may be from its usual one. A fifth of random arrivals' gaps are as near.
const SAMPLERS_JITTER: f64 = 0.3;

pub fn counted(times_s: &[f64]) -> Result<(Trace, TraceReading)> {
    let has_repeats = times_s.windows(2).any(|pair| pair[0] == pair[1]);
    let is_in_minutes = has_repeats && times_s.iter().all(|time| time % 60.0 == 0.0);
    let (mut trace, mut notes) = (Trace::from_times(times_s)?, Vec::new());
    if is_in_minutes && trace.counts.len() > 1 {
        let each_minute = trace.counts.iter().step_by(60).map(|&count| f64::from(count));
        trace = Trace::from_counts(&Vec::from_iter(each_minute), 60.0)?;
        notes.push(
            "The times are whole minutes, so each one's requests were spread over it.".into(),
        );
    }
    let reading = TraceReading::of(&trace, "csv", RowsAre::Requests);
    Ok((trace, TraceReading { notes, ..reading }))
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
