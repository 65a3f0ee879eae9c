//! A replica's latencies at a ladder of rates, simulated when first needed.
//!
//! The rungs form a binary tree over the rate. Each is held between the two that enclose it, so
//! that latency never falls with the rate, whatever the noise and whichever is asked for first.

use std::sync::OnceLock;

use crate::engine::Occupancy;
use crate::serving::Latency;

/// The most by which neighbouring rungs differ: in the logarithm of what is left of the capacity,
/// as a share of the capacity, and as a ratio of their rates.
const HEADROOM_STEP: f64 = 0.3;
const UTILIZATION_STEP: f64 = 0.061;
const RATE_STEP: f64 = 1.35;
/// Below this share of the capacity, requests hardly meet.
const LEAST_UTILIZATION: f64 = 0.002;

#[derive(Debug, Clone, Copy)]
pub struct Rung {
    pub rate_rps: f64,
    pub latency: Latency,
    pub occupancy: Occupancy,
}

/// The rates between two rungs: a rung among them, and the two parts that it leaves.
#[derive(Debug, Default)]
struct Span(OnceLock<Box<(Rung, [Span; 2])>>);

#[derive(Debug)]
pub struct Ladder {
    capacity_rps: f64,
    top_rps: f64,
    /// Rates that get a rung of their own, in rising order.
    measured_rps: Vec<f64>,
    idle: Rung,
    top: OnceLock<Rung>,
    span: Span,
}

impl Ladder {
    pub fn new(idle: Latency, capacity_rps: f64, top_rps: f64, measured_rps: Vec<f64>) -> Self {
        let idle = Rung { rate_rps: 0.0, latency: idle, occupancy: Occupancy::default() };
        Self {
            capacity_rps,
            top_rps,
            measured_rps,
            idle,
            top: OnceLock::new(),
            span: Span::default(),
        }
    }

    /// For a rate above zero, up to the top. It stops at the first rung below that rate whose
    /// latency is not `of_use`, as the rungs near the top cost the most.
    pub fn at(
        &self,
        rate_rps: f64,
        simulate: impl Fn(f64) -> Rung,
        of_use: &dyn Fn(Latency) -> bool,
    ) -> Rung {
        let (mut low, mut high, mut span) = (&self.idle, None::<&Rung>, &self.span);
        let high_rps = |high: Option<&Rung>| high.map_or(self.top_rps, |high| high.rate_rps);
        while let Some(middle_rps) = self.middle(low.rate_rps, high_rps(high)) {
            let split = || Box::new((simulate(middle_rps).within(low, high), Default::default()));
            let (middle, [below, above]) = &**span.0.get_or_init(split);
            match rate_rps <= middle_rps {
                true => (high, span) = (Some(middle), below),
                false if !of_use(middle.latency) => return *middle,
                false => (low, span) = (middle, above),
            }
        }
        let top = || self.top.get_or_init(|| simulate(self.top_rps).within(low, None));
        let high = high.unwrap_or_else(top);
        let (from, to) = (self.position(low.rate_rps), self.position(high.rate_rps));
        let along = (self.position(rate_rps) - from) / (to - from);
        // Items that come together meet at any rate, which the idle rung does not show.
        let slowest = if low.rate_rps == 0.0 { high } else { low };
        // A queue's latency grows as 1 / (1 - utilisation), which this follows exactly.
        let between = |low: f64, high: f64| match low > 0.0 {
            true => (low * (high / low).powf(along)).min(high),
            false => along * high,
        };
        Rung {
            rate_rps,
            latency: slowest.latency.zip(high.latency, between),
            occupancy: low.occupancy.towards(&high.occupancy, along),
        }
    }

    fn position(&self, rate_rps: f64) -> f64 {
        -(-rate_rps / self.capacity_rps).ln_1p()
    }

    /// Where a span is split. None if it is narrow enough.
    fn middle(&self, low_rps: f64, high_rps: f64) -> Option<f64> {
        let from = self.measured_rps.partition_point(|&rate_rps| rate_rps <= low_rps);
        let to = self.measured_rps.partition_point(|&rate_rps| rate_rps < high_rps);
        if from < to {
            return Some(self.measured_rps[from.midpoint(to)]);
        }
        let (low, high) = (self.position(low_rps), self.position(high_rps));
        let is_narrow = high - low <= HEADROOM_STEP
            && high_rps - low_rps <= UTILIZATION_STEP * self.capacity_rps
            && high_rps <= RATE_STEP * low_rps;
        let is_wide = !is_narrow && high_rps > LEAST_UTILIZATION * self.capacity_rps;
        is_wide.then(|| low_rps.midpoint(high_rps))
    }
}

impl Rung {
    fn within(self, low: &Self, high: Option<&Self>) -> Self {
        let latency = self.latency.zip(low.latency, f64::max);
        Self { latency: high.map_or(latency, |high| latency.min(high.latency)), ..self }
    }
}
