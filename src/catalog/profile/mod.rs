//! Measurements in, a latency curve out.
//!
//! The curve is positive, never falls, and passes through what was measured wherever that allows.
//! Between measured sizes it is the straight line. A regression gives the trend and the outliers.

mod curve;
mod repair;
mod trend;

use serde::Serialize;
use utoipa::ToSchema;

pub use curve::{Curve, Service, interpolate};
pub use trend::Trend;

use crate::base::error::{Error, Result};
use crate::base::numbers::{mean, tidy};
use crate::catalog::measurement::Measurement;

/// A point is called an outlier when it is this many times off the trend of the others.
const OUTLIER_RATIO: f64 = 1.5;
/// A line through a point misses it by this much in floating point, which is no adjustment.
const ROUNDING: f64 = 1e-12;

#[derive(Debug, Clone)]
pub struct Profile {
    pub curve: Curve,
    pub fit: Fit,
    /// The newest upload that it rests on.
    pub version: i64,
    /// `(batch, watts)` where power was measured.
    pub power_w: Vec<(f64, f64)>,
    /// `(batch, share of the time)` where a prompt phase was measured.
    pub prompt_share: Vec<(f64, f64)>,
}

/// How a profile was fitted, and how far it can be trusted.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Fit {
    pub coefficients: Trend,
    /// The mean error when each inner batch size is predicted from the others. Needs three sizes.
    pub left_out_error_pct: Option<f64>,
    pub min_batch: u32,
    pub max_batch: u32,
    /// The sizes with a successful run or an estimate.
    pub measured_batches: Vec<u32>,
    /// Those of them that rest on an estimate.
    pub estimated_batches: Vec<u32>,
    /// Sizes whose latency was changed, so that the curve never falls.
    pub adjusted_batches: Vec<u32>,
    /// Sizes far off the trend, which are worth measuring again.
    pub outlier_batches: Vec<u32>,
    /// Sizes whose latest run failed. They are never recommended.
    pub failed_batches: Vec<u32>,
    /// The smallest size that ran out of memory. Nothing from there on is recommended.
    pub out_of_memory_batch: Option<u32>,
}

/// A profile at one batch size.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct CurvePoint {
    pub batch: u32,
    pub latency_ms: f64,
    pub throughput_rps: f64,
    /// False where the latency is fitted, estimated or adjusted.
    pub measured: bool,
}

impl Profile {
    /// Fits one measurement for each batch size, in rising order. None if no run is usable.
    pub fn fit<'a>(current: impl Iterator<Item = &'a Measurement>) -> Option<Self> {
        let (mut runs, failures): (Vec<_>, Vec<&Measurement>) =
            current.partition(|run| run.error.is_none());
        let out_of_memory = failures.iter().find(|run| run.ran_out_of_memory());
        let out_of_memory_batch = out_of_memory.map(|run| run.batch);
        runs.retain(|run| out_of_memory_batch.is_none_or(|limit| run.batch < limit));
        let (min_batch, max_batch) = (runs.first()?.batch, runs.last()?.batch);

        let measured = figures(&runs, |run| run.latency_ms);
        let latencies = repair::rising_latencies(&measured);
        let used: Vec<_> = measured.iter().map(|point| point.0).zip(latencies).collect();
        let coefficients = Trend::fit(&used, 2);
        let batches_where = |test: &dyn Fn(usize) -> bool| -> Vec<u32> {
            (0..runs.len()).filter(|&at| test(at)).map(|at| runs[at].batch).collect()
        };
        let off_trend = |at: usize| {
            let ratio = coefficients.at(measured[at].0) / measured[at].1;
            !(1.0 / OUTLIER_RATIO..OUTLIER_RATIO).contains(&ratio)
        };
        let fit = Fit {
            coefficients,
            left_out_error_pct: left_out_error(&measured).map(|error| 100.0 * error),
            min_batch,
            max_batch,
            measured_batches: batches_where(&|_| true),
            estimated_batches: batches_where(&|at| runs[at].estimated),
            adjusted_batches: batches_where(&|at| {
                (used[at].1 / measured[at].1 - 1.0).abs() > ROUNDING
            }),
            outlier_batches: batches_where(&off_trend),
            failed_batches: failures.iter().map(|run| run.batch).collect(),
            out_of_memory_batch,
        };
        let power_w = figures(&runs, Measurement::mean_power_w);
        let prompt_share = figures(&runs, Measurement::prompt_share);
        let version = runs.iter().chain(&failures).filter_map(|run| run.upload).max().unwrap_or(0);
        Some(Self { curve: curve_through(&used, &runs), fit, version, power_w, prompt_share })
    }

    /// Whether this batch size may be recommended.
    pub fn covers(&self, batch: u32) -> bool {
        let in_range = (self.fit.min_batch..=self.fit.max_batch).contains(&batch);
        in_range && !self.fit.failed_batches.contains(&batch)
    }

    pub fn is_measured(&self, batch: u32) -> bool {
        let fit = &self.fit;
        let listed = |batches: &[u32]| batches.binary_search(&batch).is_ok();
        listed(&fit.measured_batches)
            && !listed(&fit.estimated_batches)
            && !listed(&fit.adjusted_batches)
    }

    /// The measured sizes and the powers of two between them.
    pub fn usual_batches(&self) -> Vec<u32> {
        let mut batches = self.fit.measured_batches.clone();
        batches.extend((0..u32::BITS).map(|power| 1 << power).filter(|&batch| self.covers(batch)));
        batches.sort_unstable();
        batches.dedup();
        batches
    }

    pub fn latency_ms(&self, batch: u32) -> f64 {
        self.curve.at(f64::from(batch)).latency_ms
    }

    /// That of a server which pads each batch up to the next measured size.
    pub fn padded(&self) -> Self {
        Self { curve: self.curve.padded(), ..self.clone() }
    }

    /// That of a server which is `factor` times as slow.
    pub fn slowed(&self, factor: f64) -> Self {
        Self { curve: self.curve.scaled(factor), ..self.clone() }
    }

    pub fn point(&self, batch: u32) -> Result<CurvePoint> {
        let Fit { min_batch, max_batch, out_of_memory_batch, .. } = self.fit;
        if let Some(limit) = out_of_memory_batch.filter(|&limit| batch >= limit) {
            let complaint = format!("asks for {batch}, but a batch of {limit} ran out of memory");
            return Err(Error::field("batches", complaint));
        }
        if !(min_batch..=max_batch).contains(&batch) {
            let complaint = format!(
                "asks for {batch}, outside the measured range of {min_batch} to {max_batch}; \
                 measure it first"
            );
            return Err(Error::field("batches", complaint));
        }
        Ok(CurvePoint {
            batch,
            latency_ms: tidy(self.latency_ms(batch)),
            throughput_rps: tidy(self.curve.throughput_rps(batch)),
            measured: self.is_measured(batch),
        })
    }
}

/// `(batch, figure)` for the runs that have the figure.
fn figures(runs: &[&Measurement], figure: impl Fn(&Measurement) -> Option<f64>) -> Vec<(f64, f64)> {
    runs.iter().filter_map(|run| Some((f64::from(run.batch), figure(run)?))).collect()
}

fn curve_through(latencies: &[(f64, f64)], runs: &[&Measurement]) -> Curve {
    let spreads =
        figures(runs, |run| Some(curve::spread_from_p99(run.latency_p99_ms? / run.latency_ms?)));
    let knots = latencies.iter().zip(runs).map(|(&(batch, latency_ms), run)| {
        let busy_ms = run.throughput_rps.map_or(latency_ms, |rps| 1000.0 * batch / rps);
        let spread = interpolate(&spreads, batch).unwrap_or(0.0);
        (batch, Service { latency_ms, busy_ms, spread })
    });
    Curve::new(knots.collect())
}

fn left_out_error(points: &[(f64, f64)]) -> Option<f64> {
    mean(points.windows(3).filter_map(|three| {
        let (batch, latency_ms) = three[1];
        let predicted = interpolate(&[three[0], three[2]], batch)?;
        Some((predicted / latency_ms - 1.0).abs())
    }))
}
