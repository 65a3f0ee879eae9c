//! A model's time, as the sum of its kernels': measured where they are, regressed where not.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::size::size;
use super::{Index, Key, Timing};
use crate::base::numbers::{mean, tidy};
use crate::catalog::profile::Trend;

/// An operator of a model, and how often one batch runs it.
#[derive(Debug, Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = OperatorCall)]
pub struct Call {
    pub key: Key,
    pub count: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = OperatorBasis)]
pub enum Basis {
    Exact,
    Regression,
    Unknown,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = OperatorPart)]
pub struct Part {
    pub basis: Basis,
    /// For one call.
    pub duration_us: Option<f64>,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = OperatorEstimate)]
pub struct Estimate {
    /// The sum over the covered calls, so too short unless `covered_share` is 1.
    pub latency_ms: f64,
    /// The share of calls that have a time, and of those that were measured exactly.
    pub covered_share: f64,
    pub exact_share: f64,
    /// In the order of the question.
    pub operators: Vec<Part>,
}

pub fn estimate(calls: &[Call], timings: &[Timing]) -> Estimate {
    let (index, mut lines) = (Index::of(timings), HashMap::new());
    let mut part = |Call { key, .. }: &Call| {
        // Without its shapes, a key would match kernels of every size.
        let exact = key
            .input_shapes
            .as_ref()
            .and_then(|_| mean(tuned(index.matching(key)).into_iter().map(|(_, us)| us)));
        if exact.is_some() {
            return Part { basis: Basis::Exact, duration_us: exact.map(tidy) };
        }
        let family = Key {
            input_shapes: None,
            output_shapes: None,
            attributes: None,
            config: None,
            ..key.clone()
        };
        let line =
            lines.entry(family).or_insert_with_key(|family| Line::through(index.matching(family)));
        let duration_us = line.as_ref().zip(size(key)).map(|(line, size)| tidy(line.at(size)));
        Part {
            basis: if duration_us.is_some() { Basis::Regression } else { Basis::Unknown },
            duration_us,
        }
    };
    let parts: Vec<Part> = calls.iter().map(&mut part).collect();
    let total = |weight: fn(&Part) -> f64| -> f64 {
        calls.iter().zip(&parts).map(|(call, part)| f64::from(call.count) * weight(part)).sum()
    };
    let all = total(|_| 1.0).max(1.0);
    Estimate {
        latency_ms: tidy(total(|part| part.duration_us.unwrap_or(0.0)) / 1000.0),
        covered_share: total(|part| f64::from(part.basis != Basis::Unknown)) / all,
        exact_share: total(|part| f64::from(part.basis == Basis::Exact)) / all,
        operators: parts,
    }
}

/// Each kernel's mean under its best tuning configuration, which is the one that would be
/// deployed.
fn tuned(timings: Vec<&Timing>) -> Vec<(Key, f64)> {
    let mut best = HashMap::<Key, f64>::new();
    for (key, mean_us) in timings.iter().filter_map(|timing| Some((&timing.key, timing.mean_us?))) {
        let least = best.entry(Key { config: None, ..key.clone() }).or_insert(mean_us);
        *least = least.min(mean_us);
    }
    let mut best = Vec::from_iter(best);
    best.sort_by(|a, b| a.1.total_cmp(&b.1));
    best
}

/// Time against size, within one type of kernel.
struct Line {
    trend: Trend,
    least_us: f64,
}

impl Line {
    /// None unless two sizes were measured.
    fn through(timings: Vec<&Timing>) -> Option<Self> {
        let sized = tuned(timings).into_iter().filter_map(|(key, us)| Some((size(&key)?, us)));
        let mut points: Vec<(f64, f64)> = sized.collect();
        let least_us = points.first()?.1;
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        let same_size = points.chunk_by(|a, b| a.0 == b.0);
        let points: Vec<_> = same_size
            .filter_map(|same| Some((same[0].0, mean(same.iter().map(|point| point.1))?)))
            .collect();
        (points.len() > 1).then(|| Self { trend: Trend::fit(&points, 1), least_us })
    }

    /// Launching a kernel takes time however small it is, so the line stops at the least seen.
    fn at(&self, size: f64) -> f64 {
        self.trend.at(size).max(self.least_us)
    }
}
