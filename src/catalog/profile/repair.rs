//! Makes measured latencies rise with the batch size, changing as little as it can.

use super::curve::interpolate;
use super::trend::Trend;

/// A latency this far below that of a smaller batch is not noise: one of the two is wrong.
const OUTLIER_DIP: f64 = 0.85;
/// Bounds the work on a long and noisy series. What is left is levelled upwards, which is safe.
const MOST_OUTLIERS: usize = 8;

/// The latency to use at each of `points`, which are `(batch, latency_ms)` in rising order.
pub fn rising_latencies(points: &[(f64, f64)]) -> Vec<f64> {
    let trusted = without_outliers(points);
    let mut highest = 0.0_f64;
    let mut latencies = Vec::with_capacity(points.len());
    for &(batch, _) in points {
        highest = highest.max(from_trusted(&trusted, batch));
        latencies.push(highest);
    }
    latencies
}

fn without_outliers(points: &[(f64, f64)]) -> Vec<(f64, f64)> {
    let mut trusted = points.to_vec();
    for _ in 0..MOST_OUTLIERS {
        let dip = trusted.windows(2).position(|pair| pair[1].1 < OUTLIER_DIP * pair[0].1);
        // Of two points there is no telling which is wrong.
        let Some(before) = dip.filter(|_| trusted.len() > 2) else { break };
        let blame_before = misfit_without(&trusted, before) < misfit_without(&trusted, before + 1);
        trusted.remove(if blame_before { before } else { before + 1 });
    }
    trusted
}

/// How badly a rising line fits the other points. Near ties blame the faster point, to be safe.
fn misfit_without(points: &[(f64, f64)], left_out: usize) -> f64 {
    let mut others = points.to_vec();
    others.remove(left_out);
    let line = Trend::fit(&others, 1);
    let falls = others.windows(2).any(|pair| pair[1].1 < OUTLIER_DIP * pair[0].1);
    (line.error(&others) * 100.0).round() + if falls { 100.0 } else { 0.0 }
}

fn from_trusted(trusted: &[(f64, f64)], batch: f64) -> f64 {
    let level = interpolate(trusted, batch).unwrap_or_default();
    let beyond_the_last = trusted.last().is_some_and(|last| batch > last.0);
    if beyond_the_last { level.max(Trend::fit(trusted, 1).at(batch)) } else { level }
}
