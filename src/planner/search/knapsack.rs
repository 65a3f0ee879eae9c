//! A bound that keeps the choice of variants whole.
//!
//! The relaxation may mix two variants so as to use an allowance of accuracy to the last digit. A
//! real plan leaves some unused, and that waste counts against it at the allowance's price. Say
//! 0.010 of accuracy may still be lost, at a price of 1,000, and the later stages can lose 0.004 at
//! a reduced cost of 0, or 0.009 at one of 2. They then add at least min(0 + 6, 2 + 1) = 3, where
//! the relaxation sees 0.
//!
//! Without this, all the ways to share out replicas within that waste would be tried.

/// Past this many points, neighbours are merged into one that is better than both.
const MOST_POINTS: usize = 512;

/// What some stages can do together: `(accuracy loss, reduced cost less the loss's price)`. The
/// first rises and the second falls.
#[derive(Debug, Clone)]
pub struct Knapsack {
    price: f64,
    points: Vec<(f64, f64)>,
}

impl Knapsack {
    /// For no stages. `price` is what a unit of accuracy loss is charged.
    pub fn new(price: f64) -> Self {
        Self { price, points: vec![(0.0, 0.0)] }
    }

    /// With one more stage, whose `(accuracy loss, reduced cost)` come by rising reduced cost.
    pub fn with(&self, candidates: impl Iterator<Item = (f64, f64)>, gap: f64) -> Self {
        let (mut losses, mut points) = (Vec::new(), Vec::new());
        for (loss, reduced_cost) in candidates {
            if losses.contains(&loss) {
                continue;
            }
            losses.push(loss);
            let rest = reduced_cost - self.price * loss;
            let sums = self.points.iter().map(|point| (point.0 + loss, point.1 + rest));
            points.extend(sums.filter(|(loss, rest)| rest + self.price * loss <= gap));
        }
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        points.dedup_by(|later, kept| later.1 >= kept.1);
        if points.len() > MOST_POINTS {
            let runs = points.chunks(points.len().div_ceil(MOST_POINTS));
            points = runs.map(|run| (run[0].0, run[run.len() - 1].1)).collect();
        }
        Self { price: self.price, points }
    }

    /// The least that the stages add, waste included, if they may lose `allowed`.
    pub fn least_reduced_cost(&self, allowed: f64) -> f64 {
        let within = self.points.partition_point(|point| point.0 <= allowed + 1e-12);
        self.points[..within].last().map_or(f64::INFINITY, |point| point.1 + self.price * allowed)
    }
}
