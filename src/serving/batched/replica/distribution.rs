//! A distribution of latencies: uniform pieces, and one exponential tail.
//!
//! A piece from a to b exceeds t by the share ((b - t)+ - (a - t)+) / (b - a). Sums of such ramps
//! are kept on a grid, so that adding a piece and reading a share both take constant time.

/// A float's exponent and the first six bits of its fraction: 64 grid points for each doubling.
const DROPPED_BITS: u32 = 52 - 6;
/// Pieces smaller than this, in units for each batch, could not show at any percentile.
const NEGLIGIBLE: f64 = 1e-9;
/// A single latency is a piece this narrow, as a share of it.
const NARROWEST: f64 = 1e-6;

#[derive(Debug, Clone, Copy)]
pub struct Exponential {
    pub amount: f64,
    pub mean_ms: f64,
    pub decay_per_ms: f64,
}

#[derive(Debug)]
pub struct Builder {
    least_ms: f64,
    /// For the ramps that end in each cell: the sum of their slopes, and of slope times end.
    cells: Vec<(f64, f64)>,
    amount: f64,
    sum_ms: f64,
}

#[derive(Debug)]
pub struct Distribution {
    pub least_ms: f64,
    pub mean_ms: f64,
    /// The share of the pieces above each grid point.
    above: Vec<f64>,
    /// With its amount as a share of the whole.
    tail: Exponential,
}

/// The grid point at or below a multiple of the least latency.
fn cell_of(ratio: f64) -> usize {
    ((ratio.to_bits() - 1f64.to_bits()) >> DROPPED_BITS) as usize
}

fn ratio_of(cell: usize) -> f64 {
    f64::from_bits(1f64.to_bits() + ((cell as u64) << DROPPED_BITS))
}

impl Builder {
    pub fn new(least_ms: f64) -> Self {
        Self { least_ms, cells: Vec::new(), amount: 0.0, sum_ms: 0.0 }
    }

    pub fn add(&mut self, amount: f64, from_ms: f64, to_ms: f64) {
        if amount < NEGLIGIBLE {
            return;
        }
        self.amount += amount;
        self.sum_ms += amount * f64::midpoint(from_ms, to_ms);
        let to = to_ms / self.least_ms;
        let from = (from_ms / self.least_ms).min(to * (1.0 - NARROWEST));
        let slope = amount / (to - from);
        self.add_ramp(slope, to);
        self.add_ramp(-slope, from);
    }

    fn add_ramp(&mut self, slope: f64, end: f64) {
        if end > 1.0 {
            let cell = cell_of(end);
            if cell >= self.cells.len() {
                self.cells.resize(cell + 1, (0.0, 0.0));
            }
            self.cells[cell].0 += slope;
            self.cells[cell].1 += slope * end;
        }
    }

    pub fn build(self, tail: Exponential) -> Distribution {
        let total = self.amount + tail.amount;
        let mut above = vec![0.0; self.cells.len()];
        let (mut slopes, mut ends) = (0.0, 0.0);
        for (cell, (slope, end)) in self.cells.iter().enumerate().rev() {
            (slopes, ends) = (slopes + slope, ends + end);
            above[cell] = (ends - slopes * ratio_of(cell)) / total;
        }
        Distribution {
            least_ms: self.least_ms,
            mean_ms: (self.sum_ms + tail.amount * tail.mean_ms) / total,
            above,
            tail: Exponential { amount: tail.amount / total, ..tail },
        }
    }
}

impl Distribution {
    pub fn share_above(&self, latency_ms: f64) -> f64 {
        let ratio = latency_ms / self.least_ms;
        if ratio < 1.0 - NARROWEST {
            return 1.0;
        }
        let cell = cell_of(ratio.max(1.0));
        let [low, high] = [cell, cell + 1].map(|cell| self.above.get(cell).unwrap_or(&0.0));
        let along = (ratio - ratio_of(cell)).max(0.0) / (ratio_of(cell + 1) - ratio_of(cell));
        let Exponential { amount, mean_ms, decay_per_ms } = self.tail;
        let in_the_tail = ((mean_ms - latency_ms) * decay_per_ms - 1.0).min(0.0).exp();
        (low + along * (high - low) + amount * in_the_tail).clamp(0.0, 1.0)
    }

    /// No share that matters is slower than this.
    pub fn most_ms(&self) -> f64 {
        let Exponential { mean_ms, decay_per_ms, .. } = self.tail;
        (self.least_ms * ratio_of(self.above.len())).max(mean_ms - NEGLIGIBLE.ln() / decay_per_ms)
    }
}
