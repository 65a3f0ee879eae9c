//! The lowest line over a curve that never falls and never bends upwards: its concave majorant.

use crate::catalog::profile::{Curve, Service, interpolate};

/// `(batch, milliseconds)` at its corners, from a batch of one.
#[derive(Debug)]
pub struct Majorant(Vec<(f64, f64)>);

impl Majorant {
    pub fn new(curve: &Curve, largest: f64, time: impl Fn(&Service) -> f64) -> Self {
        let slope = |from: (f64, f64), to: (f64, f64)| (to.1 - from.1) / (to.0 - from.0);
        let mut corners = vec![(1.0, time(&curve.at(1.0)))];
        for (batch, service) in curve.knots_up_to(largest).skip_while(|knot| knot.0 <= 1.0) {
            let next = (batch, time(&service).max(corners[corners.len() - 1].1));
            while let [.., before, last] = corners[..]
                && slope(before, last) < slope(last, next)
            {
                corners.pop();
            }
            corners.push(next);
        }
        Self(corners)
    }

    pub fn at(&self, batch: f64) -> f64 {
        interpolate(&self.0, batch).unwrap_or_default()
    }

    /// The largest batch that is refilled by what arrives during it, and `surplus` items more.
    pub fn sustained_batch(&self, items_per_ms: f64, surplus: f64) -> f64 {
        let mut above: Option<(f64, f64)> = None;
        for &(batch, ms) in self.0.iter().rev() {
            let spare = items_per_ms * ms + surplus - batch;
            if spare >= 0.0 {
                return above
                    .map_or(batch, |(to, short)| batch + (to - batch) * spare / (spare - short));
            }
            above = Some((batch, spare));
        }
        1.0
    }
}
