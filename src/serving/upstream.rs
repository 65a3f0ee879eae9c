//! How large a burst the stages before this one can send.
//!
//! That depends on what they run, but the solver judges each stage alone. So this is the most that
//! any of their configurations could send, on one replica.

/// A count that is this many deviations above its mean is rarer than one in a hundred.
const DEVIATIONS: f64 = 2.5;
/// Bursts of 2, 4, ... 4,096 requests are told apart.
const SIZES: usize = 12;

#[derive(Debug, Clone, Copy)]
pub struct Upstream {
    /// In requests.
    largest: f64,
    /// The least rate at which a burst of each size forms.
    from_rps: [f32; SIZES],
}

fn size(index: usize) -> f64 {
    f64::from(2 << index)
}

/// A batch holds what arrived during the last one, so a size b forms once the mean m of those
/// arrivals has m + `DEVIATIONS` x root m = b.
fn mean_burst(size: f64) -> f64 {
    let root = ((DEVIATIONS.powi(2) + 4.0 * size).sqrt() - DEVIATIONS) / 2.0;
    root * root
}

impl Upstream {
    /// For an entry, which gets its requests one by one.
    pub const NONE: Self = Self { largest: 1.0, from_rps: [f32::INFINITY; SIZES] };

    /// For batches of up to `largest` requests, of which so many gather for `time_ms`.
    pub(super) fn of_batches(largest: f64, time_ms: impl Fn(f64) -> f64) -> Self {
        let from_rps = std::array::from_fn(|index| {
            let is_in_reach = size(index) < 2.0 * largest;
            let rate_rps = 1000.0 * mean_burst(size(index)) / time_ms(size(index).min(largest));
            if is_in_reach { rate_rps as f32 } else { f32::INFINITY }
        });
        Self { largest, from_rps }
    }

    pub fn max(self, other: Self) -> Self {
        let from_rps = std::array::from_fn(|index| self.from_rps[index].min(other.from_rps[index]));
        Self { largest: self.largest.max(other.largest), from_rps }
    }

    /// The same bursts, by a rate that is `factor` times the one so far.
    pub fn by_rate_times(self, factor: f64) -> Self {
        Self { from_rps: self.from_rps.map(|rate_rps| rate_rps * factor as f32), ..self }
    }

    /// How long the largest burst takes to gather, at a rate of items that come `group` a request.
    pub(super) fn gathering_ms(&self, items_rps: f64, group: f64) -> f64 {
        let largest = self.largest_burst(items_rps);
        if largest < 2.0 { 0.0 } else { 1000.0 * mean_burst(largest) * group / items_rps }
    }

    pub(super) fn largest_burst(&self, rate_rps: f64) -> f64 {
        let from_rps = |index: usize| f64::from(self.from_rps[index]);
        let next =
            (0..SIZES).rfind(|&index| from_rps(index) <= rate_rps).map_or(0, |last| last + 1);
        if next == SIZES {
            return self.largest;
        }
        let low_rps = next.checked_sub(1).map_or(0.0, from_rps);
        let along = (rate_rps - low_rps) / (from_rps(next) - low_rps);
        (size(next) / 2.0 * (1.0 + along)).min(self.largest)
    }
}
