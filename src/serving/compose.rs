//! The rule that composes stages along a path: the sum of their means, plus the root of the summed
//! squares of what each tail exceeds its mean by. Stages are rarely all slow for the same request.

use super::Latency;

/// Both parts are sums over stages, which is what lets the solver prune on them.
#[derive(Debug, Clone, Copy, Default)]
pub struct PathLatency {
    pub mean_ms: f64,
    pub tail_mass: f64,
}

impl PathLatency {
    pub fn of(stages: impl Iterator<Item = Latency>) -> Self {
        let mut path = Self::default();
        for stage in stages {
            path.mean_ms += stage.mean_ms;
            path.tail_mass += tail_mass(stage.tail_ms - stage.mean_ms);
        }
        path
    }

    pub fn total_ms(self) -> f64 {
        self.mean_ms + self.tail_mass.sqrt()
    }
}

/// An excess, squared. An overloaded stage's is not a number; its mean says enough.
pub fn tail_mass(excess_ms: f64) -> f64 {
    if excess_ms > 0.0 { excess_ms * excess_ms } else { 0.0 }
}

/// The weight of a stage's excess in a straight-line lower bound on the root (Cauchy and
/// Schwarz). The bound is tight when the stage has this share of the path's tail mass.
pub fn excess_weight(share_of_mass: f64) -> f64 {
    share_of_mass.sqrt()
}
