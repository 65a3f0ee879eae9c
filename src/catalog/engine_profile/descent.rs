//! Fits the coefficients by Levenberg-Marquardt, simulating the benchmarks at each try.

use linfa::prelude::{Dataset, Fit};
use linfa_linear::LinearRegression;
use ndarray::{Array1, Array2};

use super::prior::{self, Logs, logs_of, times_of};
use super::trial::{Hypothesis, Trial};

/// The change by which slopes are measured. A simulation is rough at smaller scales.
const PROBE: f64 = 0.08;
/// No coefficient moves by more than this, in its logarithm, in one round.
const LONGEST_MOVE: f64 = 1.0;
/// Each round tries these, and keeps the best.
const DAMPINGS: [f64; 3] = [0.3, 3.0, 30.0];
/// A round that gains less than this share of the loss is the last.
const SETTLED: f64 = 0.005;

/// A hypothesis, with how well it does.
#[derive(Debug, Clone)]
pub struct Scored {
    pub hypothesis: Hypothesis,
    /// Those of each trial in turn, and then the prior's.
    pub residuals: Vec<f64>,
    pub loss: f64,
}

/// The loss is quadratic within a figure's scatter and linear beyond, so that a cold run or a
/// stall cannot pull the fit far.
fn robust_loss(residual: f64) -> f64 {
    residual.hypot(1.0) - 1.0
}

/// What a row is multiplied by, so that least squares follows `robust_loss`.
fn robust_weight(residual: f64) -> f64 {
    residual.hypot(1.0).powf(-0.5)
}

impl Scored {
    pub fn new(hypothesis: Hypothesis, trials: &[Trial]) -> Self {
        let of_trials = trials.iter().flat_map(|trial| trial.residuals(&hypothesis));
        let residuals = Vec::from_iter(of_trials.chain(prior::residuals(&hypothesis.times)));
        let loss = residuals.iter().copied().map(robust_loss).sum();
        Self { hypothesis, residuals, loss }
    }

    fn moved(&self, change: Logs, trials: &[Trial]) -> Self {
        let from = logs_of(&self.hypothesis.times);
        let times = times_of(&std::array::from_fn(|at| from[at] + change[at]));
        Self::new(Hypothesis { times, ..self.hypothesis }, trials)
    }

    /// For each residual, its slope along each coefficient.
    pub fn slopes(&self, trials: &[Trial]) -> Vec<Logs> {
        let mut slopes = vec![Logs::default(); self.residuals.len()];
        for coefficient in 0..Logs::default().len() {
            let mut change = Logs::default();
            change[coefficient] = PROBE;
            let probed = self.moved(change, trials).residuals;
            for ((row, after), before) in slopes.iter_mut().zip(probed).zip(&self.residuals) {
                row[coefficient] = (after - before) / PROBE;
            }
        }
        slopes
    }

    /// The change that would best cancel the `counted` residuals, were they straight lines.
    pub fn best_change(
        &self,
        slopes: &[Logs],
        damping: f64,
        counted: impl Fn(usize) -> bool,
    ) -> Logs {
        let size = Logs::default().len();
        let mut rows = Array2::zeros((slopes.len() + size, size));
        let mut targets = Array1::zeros(slopes.len() + size);
        for at in (0..slopes.len()).filter(|&at| counted(at)) {
            let weight = robust_weight(self.residuals[at]);
            rows.row_mut(at).assign(&Array1::from_iter(slopes[at].map(|slope| weight * slope)));
            targets[at] = -weight * self.residuals[at];
        }
        (0..size).for_each(|at| rows[(slopes.len() + at, at)] = damping);
        let fitted =
            LinearRegression::new().with_intercept(false).fit(&Dataset::new(rows, targets));
        // The damping gives full rank, so it fails only on a figure that is not a number.
        fitted.map_or(Logs::default(), |fitted| std::array::from_fn(|at| fitted.params()[at]))
    }

    pub fn descend(mut self, trials: &[Trial], most_rounds: usize) -> Self {
        for _ in 0..most_rounds {
            let slopes = self.slopes(trials);
            let tries = DAMPINGS.map(|damping| {
                let change = self.best_change(&slopes, damping, |_| true);
                let longest = change.iter().fold(LONGEST_MOVE, |most, by| most.max(by.abs()));
                self.moved(change.map(|by| by * LONGEST_MOVE / longest), trials)
            });
            let before = self.loss;
            self = tries.into_iter().fold(self, Self::or_better);
            if self.loss > (1.0 - SETTLED) * before {
                break;
            }
        }
        self
    }

    pub fn or_better(self, other: Self) -> Self {
        if other.loss < self.loss { other } else { self }
    }
}
