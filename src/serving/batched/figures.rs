//! What the analysis of one queue yields.

/// Latencies are a request's, until its last item is served, with its own batch at its mean time.
#[derive(Debug, Clone, Copy)]
pub struct QueueFigures {
    pub mean_ms: f64,
    /// At the workload's `tail`, and at its `rare_tail`.
    pub tail_ms: f64,
    pub rare_tail_ms: f64,
    /// What the spread of a request's own batch adds at the tail, were there no queue.
    pub slow_batch_ms: f64,
    /// The items of other requests in a request's batch, at the tail.
    pub most_others: f64,
    pub mean_batch: f64,
    /// The share of the time that a replica is busy, over its utilisation. Full batches make it 1.
    pub busy_ratio: f64,
}

impl QueueFigures {
    /// Applies `combine` to each figure of `self` with the same figure of `other`.
    pub fn zip(&self, other: &Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            mean_ms: combine(self.mean_ms, other.mean_ms),
            tail_ms: combine(self.tail_ms, other.tail_ms),
            rare_tail_ms: combine(self.rare_tail_ms, other.rare_tail_ms),
            slow_batch_ms: combine(self.slow_batch_ms, other.slow_batch_ms),
            most_others: combine(self.most_others, other.most_others),
            mean_batch: combine(self.mean_batch, other.mean_batch),
            busy_ratio: combine(self.busy_ratio, other.busy_ratio),
        }
    }

    /// These two keep the figures for power as they are, since no bound rests on them.
    pub fn no_better_than(&self, other: &Self) -> Self {
        self.with_latencies_of(self.zip(other, f64::max))
    }

    pub fn no_worse_than(&self, other: &Self) -> Self {
        self.with_latencies_of(self.zip(other, f64::min))
    }

    fn with_latencies_of(&self, other: Self) -> Self {
        Self { mean_batch: self.mean_batch, busy_ratio: self.busy_ratio, ..other }
    }

    pub fn at_least(self, floor_ms: f64) -> Self {
        Self {
            mean_ms: self.mean_ms.max(floor_ms),
            tail_ms: self.tail_ms.max(floor_ms),
            rare_tail_ms: self.rare_tail_ms.max(floor_ms),
            ..self
        }
    }

    /// For figures whose times are in units of `unit_ms`.
    pub fn in_ms(self, unit_ms: f64) -> Self {
        Self {
            mean_ms: unit_ms * self.mean_ms,
            tail_ms: unit_ms * self.tail_ms,
            rare_tail_ms: unit_ms * self.rare_tail_ms,
            slow_batch_ms: unit_ms * self.slow_batch_ms,
            ..self
        }
    }
}

/// How much longer than its mean a lognormal time is, as a share, `score` deviations up.
pub fn slowdown(spread: f64, score: f64) -> f64 {
    (spread * (score - spread / 2.0)).exp_m1().max(0.0)
}
