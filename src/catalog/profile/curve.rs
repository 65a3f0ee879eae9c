//! Service time as a function of batch size: straight lines between knots.

/// A line this many times as steep as those on both sides of it is a step.
const STEP_STEEPNESS: f64 = 2.0;

/// What one batch of a given size takes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Service {
    pub latency_ms: f64,
    /// How long the replica cannot start another batch: batch / throughput. It equals the
    /// latency unless a throughput was measured.
    pub busy_ms: f64,
    /// The sigma of a lognormal factor, with mean 1, on both times.
    pub spread: f64,
}

type Knot = (f64, Service);

#[derive(Debug, Clone, PartialEq)]
pub struct Curve {
    /// Never empty, and in rising order of batch size.
    knots: Vec<(f64, Service)>,
    has_steps: bool,
}

impl Curve {
    pub fn new(knots: Vec<(f64, Service)>) -> Self {
        let is_a_step = |four: &[Knot]| {
            let [before, riser, after] = [0, 1, 2].map(|at| slope(&four[at], &four[at + 1]));
            riser > STEP_STEEPNESS * before.max(after)
        };
        Self { has_steps: knots.windows(4).any(is_a_step), knots }
    }

    /// The curve of a server that pads each batch up to the next knot.
    pub fn padded(&self) -> Self {
        let mut knots = vec![self.knots[0]];
        for pair in self.knots.windows(2) {
            let (first, (last, service)) = (pair[0].0 + 1.0, pair[1]);
            knots.extend((first < last).then_some((first, service)));
            knots.push((last, service));
        }
        Self { knots, has_steps: true }
    }

    pub fn has_steps(&self) -> bool {
        self.has_steps
    }

    /// A batch smaller than any measured is taken to last as long as the smallest measured.
    #[inline]
    pub fn at(&self, batch: f64) -> Service {
        let (low, high, share) = neighbours(&self.knots, batch);
        let between = |low: f64, high: f64| low + (high - low) * share;
        Service {
            latency_ms: between(low.latency_ms, high.latency_ms),
            busy_ms: between(low.busy_ms, high.busy_ms),
            spread: between(low.spread, high.spread),
        }
    }

    /// Items a second that one replica serves in full batches.
    pub fn throughput_rps(&self, batch: u32) -> f64 {
        1000.0 * f64::from(batch) / self.at(f64::from(batch)).busy_ms
    }

    /// The same curve for a server that is `factor` times as slow.
    pub fn scaled(&self, factor: f64) -> Self {
        let mut scaled = self.clone();
        for (_, service) in &mut scaled.knots {
            service.latency_ms *= factor;
            service.busy_ms *= factor;
        }
        scaled
    }

    /// The knots below `largest`, and then that size.
    pub fn knots_up_to(&self, largest: f64) -> impl Iterator<Item = (f64, Service)> + Clone {
        let smaller = self.knots.iter().copied().take_while(move |knot| knot.0 < largest);
        smaller.chain([(largest, self.at(largest))])
    }

    pub fn knots(&self) -> &[(f64, Service)] {
        &self.knots
    }
}

fn slope(from: &Knot, to: &Knot) -> f64 {
    (to.1.latency_ms - from.1.latency_ms) / (to.0 - from.0)
}

/// The values on either side of `x`, and how far `x` is from the first to the second.
fn neighbours<T>(points: &[(f64, T)], x: f64) -> (&T, &T, f64) {
    let above = points.partition_point(|point| point.0 < x).min(points.len() - 1);
    let (low, high) = (&points[above.saturating_sub(1)], &points[above]);
    let share = if x < high.0 && above > 0 { (x - low.0) / (high.0 - low.0) } else { 1.0 };
    (&low.1, &high.1, share)
}

/// Straight lines between sorted points, level beyond their ends.
pub fn interpolate(points: &[(f64, f64)], x: f64) -> Option<f64> {
    if points.is_empty() {
        return None;
    }
    let (low, high, share) = neighbours(points, x);
    Some(low + (high - low) * share)
}

/// The lognormal sigma at which the 99th percentile is `ratio` times the mean.
pub(super) fn spread_from_p99(ratio: f64) -> f64 {
    const Z_99: f64 = 2.326;
    // Solves ln(ratio) = z * sigma - sigma^2 / 2. No lognormal has a ratio above 15.
    let discriminant = Z_99 * Z_99 - 2.0 * ratio.max(1.0).ln();
    Z_99 - discriminant.max(0.0).sqrt()
}
