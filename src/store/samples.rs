//! The history's samples as they are stored.
//!
//! Each is its minute within the hour, its length in minutes, and one bit for each figure that is
//! known, followed by those figures as little-endian `f32`. That is 16 bytes for a load alone.

use std::collections::BTreeMap;

use crate::base::error::{Error, Kind, Result};
use crate::controller::Sample;

pub const HOUR_S: i64 = 3600;

fn figures(sample: &Sample) -> [Option<f32>; 9] {
    let [latency_ms, ttft_ms, tpot_ms] = sample.latencies_ms;
    [
        Some(sample.rate_rps),
        Some(sample.peak_rps),
        Some(sample.met_rps),
        sample.ready_capacity_rps,
        sample.cost_per_hour,
        latency_ms,
        ttft_ms,
        tpot_ms,
        sample.missed_share,
    ]
}

/// The bytes for each hour. A sample that spans several is in each.
pub fn encode(samples: &[Sample]) -> BTreeMap<i64, Vec<u8>> {
    let mut hours = BTreeMap::<i64, Vec<u8>>::new();
    for sample in samples {
        let figures = figures(sample);
        let known = figures
            .iter()
            .rev()
            .fold(0_u16, |bits, figure| bits << 1 | u16::from(figure.is_some()));
        for hour in sample.start.div_euclid(HOUR_S)..=(sample.end() - 1).div_euclid(HOUR_S) {
            let [from, to] = [sample.start, sample.end()]
                .map(|at| ((at - hour * HOUR_S).clamp(0, HOUR_S) / 60) as u8);
            let bytes = hours.entry(hour).or_default();
            bytes.extend([from, to - from]);
            bytes.extend(known.to_le_bytes());
            bytes.extend(figures.iter().flatten().flat_map(|figure| figure.to_le_bytes()));
        }
    }
    hours
}

pub fn decode(hour: i64, mut bytes: &[u8]) -> Result<Vec<Sample>> {
    let mut samples = Vec::new();
    while !bytes.is_empty() {
        let [minute, minutes, low, high] = take(&mut bytes)?;
        let mut figures = [None; 9];
        for (bit, figure) in figures.iter_mut().enumerate() {
            if u16::from_le_bytes([low, high]) >> bit & 1 == 1 {
                *figure = Some(f32::from_le_bytes(take(&mut bytes)?));
            }
        }
        let [rate, peak, met, ready_capacity_rps, cost_per_hour, latency, ttft, tpot, missed_share] =
            figures;
        samples.push(Sample {
            start: hour * HOUR_S + 60 * i64::from(minute),
            span_s: 60 * i64::from(minutes),
            rate_rps: rate.unwrap_or(0.0),
            peak_rps: peak.unwrap_or(0.0),
            met_rps: met.unwrap_or(0.0),
            ready_capacity_rps,
            cost_per_hour,
            latencies_ms: [latency, ttft, tpot],
            missed_share,
        });
    }
    Ok(samples)
}

fn take(bytes: &mut &[u8]) -> Result<[u8; 4]> {
    let damaged = || Error::new(Kind::Internal, "the stored history is damaged");
    let (first, rest) = bytes.split_first_chunk().ok_or_else(damaged)?;
    *bytes = rest;
    Ok(*first)
}
