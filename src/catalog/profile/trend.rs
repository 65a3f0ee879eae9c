//! The regression behind a profile: its trend, and the judge of which point is the outlier.

use linfa::Dataset;
use linfa::traits::Fit;
use linfa_linear::LinearRegression;
use ndarray::{Array1, Array2};
use serde::Serialize;
use utoipa::ToSchema;

/// latency_ms = constant + linear x batch + quadratic x batch², fitted for relative error.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, ToSchema)]
pub struct Trend {
    pub constant: f64,
    pub linear: f64,
    pub quadratic: f64,
}

impl Trend {
    /// Fits `(batch, latency_ms)` points with distinct batch sizes, in rising order.
    pub fn fit(points: &[(f64, f64)], highest_degree: usize) -> Self {
        // linfa returns nonsense, not an error, for a degree that the points cannot carry.
        let highest_degree = highest_degree.min(points.len() - 1);
        let level = Self { constant: points[0].1, linear: 0.0, quadratic: 0.0 };
        (1..=highest_degree).rev().find_map(|degree| regress(points, degree)).unwrap_or(level)
    }

    pub fn at(&self, batch: f64) -> f64 {
        self.constant + batch * (self.linear + batch * self.quadratic)
    }

    /// The mean relative error at `points`.
    pub fn error(&self, points: &[(f64, f64)]) -> f64 {
        let errors = points.iter().map(|&(batch, ms)| (self.at(batch) / ms - 1.0).abs());
        errors.sum::<f64>() / points.len() as f64
    }
}

fn regress(points: &[(f64, f64)], degree: usize) -> Option<Trend> {
    // linfa ignores weights, so each row is divided by its latency, which makes errors relative.
    // Both axes are scaled to about 1 to keep the solve well conditioned.
    let (largest_batch, largest_ms) = points[points.len() - 1];
    let rows = Array2::from_shape_fn((points.len(), degree + 1), |(row, power)| {
        let (batch, ms) = points[row];
        (batch / largest_batch).powi(power as i32) * largest_ms / ms
    });
    let dataset = Dataset::new(rows, Array1::<f64>::ones(points.len()));
    let fitted = LinearRegression::new().with_intercept(false).fit(&dataset).ok()?;
    let coefficient = |power: usize| {
        let scaled = fitted.params().get(power).copied().unwrap_or(0.0);
        scaled * largest_ms / largest_batch.powi(power as i32)
    };
    let trend =
        Trend { constant: coefficient(0), linear: coefficient(1), quadratic: coefficient(2) };
    trend.error(points).is_finite().then_some(trend)
}
