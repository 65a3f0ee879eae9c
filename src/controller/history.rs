//! A pipeline's past, minute by minute. A time with no sample is a gap, and never a load of zero.

use std::collections::BTreeMap;

pub const MINUTE_S: i64 = 60;

/// Figures are None where they are not known.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Sample {
    pub start: i64,
    /// A minute, or a whole number of them once it is old.
    pub span_s: i64,
    /// The mean of what was counted.
    pub rate_rps: f32,
    /// The highest that the load was believed to be. Unlike the rate, it has no counting noise.
    pub peak_rps: f32,
    /// The mean of that belief over the requests: the load that they met.
    pub met_rps: f32,
    pub ready_capacity_rps: Option<f32>,
    pub cost_per_hour: Option<f32>,
    /// The worst reports of end-to-end latency, time to first token and time per token.
    pub latencies_ms: [Option<f32>; 3],
    pub missed_share: Option<f32>,
}

impl Sample {
    pub fn of_rate(start: i64, span_s: i64, rate_rps: f32) -> Self {
        Self { start, span_s, rate_rps, peak_rps: rate_rps, met_rps: rate_rps, ..Self::default() }
    }

    pub fn end(&self) -> i64 {
        self.start + self.span_s
    }

    /// This load, with what only an `earlier` sample of the same time knows of what ran.
    fn over(self, earlier: &Self) -> Self {
        Self {
            ready_capacity_rps: self.ready_capacity_rps.or(earlier.ready_capacity_rps),
            cost_per_hour: self.cost_per_hour.or(earlier.cost_per_hour),
            latencies_ms: [0, 1, 2].map(|at| self.latencies_ms[at].or(earlier.latencies_ms[at])),
            missed_share: self.missed_share.or(earlier.missed_share),
            ..self
        }
    }

    /// One sample for several, of which there is at least one.
    fn joined(parts: &[Self], start: i64, span_s: i64) -> Self {
        let mean = |figure: fn(&Self) -> Option<f32>, weight: fn(&Self) -> f32| {
            let known = || parts.iter().filter_map(|part| Some((figure(part)?, weight(part))));
            let total: f32 = known().map(|(_, weight)| weight).sum();
            (total > 0.0).then(|| known().map(|(value, weight)| value * (weight / total)).sum())
        };
        let by_time = |part: &Self| part.span_s as f32;
        let by_requests = |part: &Self| part.span_s as f32 * part.rate_rps;
        let worst =
            |at: usize| parts.iter().filter_map(|part| part.latencies_ms[at]).reduce(f32::max);
        Self {
            start,
            span_s,
            rate_rps: mean(|part| Some(part.rate_rps), by_time).unwrap_or(0.0),
            peak_rps: parts.iter().map(|part| part.peak_rps).fold(0.0, f32::max),
            met_rps: mean(|part| Some(part.met_rps), by_requests).unwrap_or(0.0),
            ready_capacity_rps: mean(|part| part.ready_capacity_rps, by_time),
            cost_per_hour: mean(|part| part.cost_per_hour, by_time),
            latencies_ms: [0, 1, 2].map(worst),
            missed_share: mean(|part| part.missed_share, by_requests),
        }
    }

    fn minutes(self) -> impl Iterator<Item = Self> {
        let starts = (self.start..self.end()).step_by(MINUTE_S as usize);
        starts.map(move |start| Self { start, span_s: MINUTE_S, ..self })
    }
}

/// Samples of one minute each, by their start.
#[derive(Debug, Clone, Default)]
pub struct History(BTreeMap<i64, Sample>);

impl History {
    /// A later sample corrects an earlier one of the same time.
    pub fn add(&mut self, samples: impl IntoIterator<Item = Sample>) {
        for new in samples.into_iter().flat_map(Sample::minutes) {
            self.0.entry(new.start).and_modify(|old| *old = new.over(old)).or_insert(new);
        }
    }

    pub fn fill_gaps(&mut self, samples: impl IntoIterator<Item = Sample>) {
        for new in samples.into_iter().flat_map(Sample::minutes) {
            self.0.entry(new.start).or_insert(new);
        }
    }

    /// Forgets each minute that overlaps the time from `from` to `to`.
    pub fn forget(&mut self, from: i64, to: i64) {
        self.0.retain(|_, sample| sample.end() <= from || sample.start >= to);
    }

    /// The minutes that overlap the time from `from` to `to`.
    pub fn between(&self, from: i64, to: i64) -> impl Iterator<Item = &Sample> {
        let first = from.saturating_sub(MINUTE_S - 1);
        self.0.range(first..to.max(first)).map(|(_, sample)| sample)
    }

    /// The same minutes, joined within each `step_s` as far as they have no gap.
    pub fn in_steps(&self, from: i64, to: i64, step_s: i64) -> Vec<Sample> {
        let minutes = Vec::from_iter(self.between(from, to).copied());
        let belong_together = |a: &Sample, b: &Sample| {
            a.end() == b.start && a.start.div_euclid(step_s) == b.start.div_euclid(step_s)
        };
        let join = |parts: &[Sample]| match parts {
            [only] => *only,
            _ => Sample::joined(parts, parts[0].start, MINUTE_S * parts.len() as i64),
        };
        minutes.chunk_by(belong_together).map(join).collect()
    }
}
