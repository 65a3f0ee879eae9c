//! The two sources of chance: how many arrive during a batch, and how long the batch takes.

use crate::catalog::profile::Service;

/// Counts less likely than this are left out.
const NEGLIGIBLE: f64 = 1e-8;
/// Gauss and Hermite's rules for a normal variable: its values, and their weights.
const THREE_POINTS: [(f64, f64); 3] =
    [(-1.732051, 1.0 / 6.0), (0.0, 2.0 / 3.0), (1.732051, 1.0 / 6.0)];
const SEVEN_POINTS: [(f64, f64); 7] = [
    (-3.750440, 0.000548269),
    (-2.366759, 0.030757124),
    (-1.154405, 0.240123179),
    (0.0, 0.457142856),
    (1.154405, 0.240123179),
    (2.366759, 0.030757124),
    (3.750440, 0.000548269),
];
/// Below this spread a batch's time matters so little that three points do.
const SMALL_SPREAD: f64 = 0.1;

/// The times for which a batch keeps its replica busy, the shortest first, with their chances.
pub fn durations(service: Service) -> impl Iterator<Item = (f64, f64)> + Clone {
    let sigma = service.spread;
    let points: &[(f64, f64)] = match sigma {
        0.0 => &[(0.0, 1.0)],
        ..SMALL_SPREAD => &THREE_POINTS,
        _ => &SEVEN_POINTS,
    };
    let factor = move |score: f64| (sigma * score).exp();
    // The rules give a mean of nearly 1, but near saturation it has to be exact.
    let mean: f64 = points.iter().map(|&(score, chance)| chance * factor(score)).sum();
    points.iter().map(move |&(score, chance)| (service.busy_ms * factor(score) / mean, chance))
}

/// A Poisson distribution, without its negligible ends.
#[derive(Debug, Default)]
pub struct Poisson {
    pub least: usize,
    /// Of `least`, of one more, and so on.
    pub chances: Vec<f64>,
}

impl Poisson {
    /// If all likely counts are above `most`, that stands for them, so that the work is bounded.
    pub fn set(&mut self, mean: f64, most: usize) {
        self.least = ((mean - 5.5 * mean.sqrt()).max(0.0) as usize).min(most);
        self.chances.clear();
        if self.least == most {
            self.chances.push(1.0);
            return;
        }
        let (mut chance, mut sum, mut count) = (1.0, 0.0, self.least as f64);
        while chance > NEGLIGIBLE * sum || count <= mean {
            self.chances.push(chance);
            sum += chance;
            count += 1.0;
            chance *= mean / count;
        }
        let scale = 1.0 / sum;
        self.chances.iter_mut().for_each(|chance| *chance *= scale);
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, f64)> {
        (self.least..).zip(self.chances.iter().copied())
    }
}
