//! Profiles without their scale, so that many can share one table.
//!
//! A queue twice as slow under half the load behaves alike, in units twice as long. So times are
//! taken in units of a batch of one.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::catalog::profile::{Curve, Service};

/// A profile's own times are rounded to this many bits, which is to 0.1%.
const OWN_BITS: u32 = 9;
/// A minorant's full batch is rounded down to this many, which is by at most 3%.
const MINORANT_BITS: u32 = 5;
/// It starts at no less than this share of the fastest batch.
const LOWEST_START: f64 = 0.7;
const MINORANT_SPREAD_STEP: f64 = 0.05;

/// A replica's own curve, up to its batch size.
#[derive(Debug, Clone, Copy)]
pub struct Own {
    pub unit_ms: f64,
    /// Stands for the rounded curve.
    pub fingerprint: u64,
    /// A measured throughput can have a larger batch free its replica sooner than a smaller one.
    pub busy_time_falls: bool,
    pub most_spread: f64,
}

/// A straight profile that is nowhere slower than a replica's own.
///
/// A search meets thousands of profiles, and solving the chain for each would take most of its
/// time. Lines differ only in their slope and their spread, so with those rounded down a few tables
/// serve all profiles. They rule most configurations out.
#[derive(Debug, Clone, Copy)]
pub struct Minorant {
    pub unit_ms: f64,
    pub line: Line,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Line {
    rise_bits: u64,
    spread_steps: u32,
}

/// Keeps so many bits of the fraction.
fn round_down(value: f64, bits: u32) -> f64 {
    let dropped = f64::MANTISSA_DIGITS - 1 - bits;
    f64::from_bits(value.to_bits() >> dropped << dropped)
}

fn round(value: f64) -> f64 {
    let half_a_bit = 0.5 / f64::from(2 << OWN_BITS);
    round_down(value * (1.0 + half_a_bit), OWN_BITS)
}

impl Own {
    pub fn new(curve: &Curve, batch: u32) -> Self {
        let mut hasher = DefaultHasher::new();
        for (size, Service { latency_ms, busy_ms, spread }) in Self::knots(curve, batch) {
            [size, latency_ms, busy_ms, spread].map(f64::to_bits).hash(&mut hasher);
        }
        let busy_time_falls = !Self::knots(curve, batch).map(|knot| knot.1.busy_ms).is_sorted();
        let most_spread =
            curve.knots_up_to(batch.into()).map(|knot| knot.1.spread).fold(0.0, f64::max);
        let (unit_ms, fingerprint) = (curve.at(1.0).latency_ms, hasher.finish());
        Self { unit_ms, fingerprint, busy_time_falls, most_spread }
    }

    pub fn in_units(&self, ms: f64) -> f64 {
        round(ms / self.unit_ms)
    }

    pub fn curve(curve: &Curve, batch: u32) -> Curve {
        Curve::new(Self::knots(curve, batch).collect())
    }

    fn knots(curve: &Curve, batch: u32) -> impl Iterator<Item = (f64, Service)> {
        let unit_ms = curve.at(1.0).latency_ms;
        curve.knots_up_to(batch.into()).map(move |(size, service)| {
            let [latency_ms, busy_ms] =
                [service.latency_ms, service.busy_ms].map(|ms| round(ms / unit_ms));
            (size, Service { latency_ms, busy_ms, spread: round(service.spread) })
        })
    }
}

impl Minorant {
    pub fn new(curve: &Curve, batch: u32) -> Self {
        let knots = curve.knots_up_to(batch.into());
        let time = |service: Service| service.latency_ms.min(service.busy_ms);
        let fastest_ms = knots.clone().map(|knot| time(knot.1)).fold(f64::MAX, f64::min);
        // Latency depends most on capacity, so the line ends at the full batch if it can, and
        // starts as much lower as that takes.
        let (largest, full_ms) = (f64::from(batch), time(curve.at(f64::from(batch))));
        let start_ms = |(size, service): (f64, Service)| {
            time(service) - (size - 1.0) * (full_ms - time(service)) / (largest - size)
        };
        let starts = knots.clone().filter(|knot| knot.0 < largest).map(start_ms);
        let unit_ms = starts.fold(fastest_ms, f64::min).max(LOWEST_START * fastest_ms);
        let spread = knots.clone().map(|knot| knot.1.spread).fold(f64::MAX, f64::min);
        let slope =
            |(size, service): (f64, Service)| (time(service) / unit_ms - 1.0) / (size - 1.0);
        let slope = knots.filter(|knot| knot.0 > 1.0).map(slope).reduce(f64::min);
        let rise = 1.0 + slope.unwrap_or(0.0) * f64::from(batch - 1);
        let line = Line {
            rise_bits: round_down(rise, MINORANT_BITS).to_bits(),
            spread_steps: (spread / MINORANT_SPREAD_STEP) as u32,
        };
        Self { unit_ms, line }
    }
}

impl Line {
    /// The time of a full batch.
    pub fn rise(self) -> f64 {
        f64::from_bits(self.rise_bits)
    }

    pub fn curve(self, batch: u32) -> Curve {
        let spread = MINORANT_SPREAD_STEP * f64::from(self.spread_steps);
        let taking = |time| Service { latency_ms: time, busy_ms: time, spread };
        let full = (batch > 1).then(|| (f64::from(batch), taking(self.rise())));
        Curve::new([(1.0, taking(1.0))].into_iter().chain(full).collect())
    }
}
