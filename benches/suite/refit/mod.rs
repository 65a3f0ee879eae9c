//! Fits the latency model's `Factors` to the simulator, and tests them on what was held out.

mod samples;

use std::path::Path;

use linfa::Dataset;
use linfa::traits::Fit;
use linfa_linear::LinearRegression;
use ndarray::{Array1, Array2};
use trimtab::base::cores::on_all_cores;
use trimtab::base::numbers::quantile;
use trimtab::pipeline::Queueing;
use trimtab::serving::Factors;

use crate::verdict;
use samples::Sample;

const SEEDS: u64 = 10_000;
/// Every fourth seed is held out.
const HELD_OUT: u64 = 4;
/// For the median, p90, p95, p99 and p99.9. The p99 is the usual SLO, and the p99.9 is noisy.
const WEIGHTS: [f64; 5] = [0.4, 0.7, 1.0, 1.5, 0.5];
/// A prediction that is too low breaks an SLO, so it counts this many times, and in full.
const TOO_LOW: f64 = 3.5;
/// More so from this many replicas, where rounding up leaves a plan no slack.
const MANY_REPLICAS: u32 = 16;
const TOO_LOW_ON_MANY: f64 = 8.0;
/// But this much is within the noise of a simulation.
const NOISE: f64 = 0.01;
/// One that is too high by more than this counts ever less, since a plan just avoids it.
const FAR_TOO_HIGH: f64 = 0.05;
/// How strongly a factor that the samples say little about stays at its first guess.
const PULL_TO_GUESS: f64 = 0.5;
const MOST_STEPS: usize = 15;

pub fn run() -> bool {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("refit.json");
    let (held_out, training): (Vec<_>, Vec<_>) =
        samples::drawn(SEEDS, &cache).into_iter().partition(|sample| sample.seed % HELD_OUT == 0);
    let mut fitted = factors(&fit(&training));
    let mut committed = Factors::FITTED;
    let mut agree = true;
    for ((name, new), (_, old)) in fitted.each_mut().into_iter().zip(committed.each_mut()) {
        println!("{name}: {new:.4}, committed {old}");
        agree &= (*new / *old - 1.0).abs() < 0.02;
    }
    report("fitted to", &training, &fitted);
    report("held out", &held_out, &fitted);
    verdict("the committed factors are the fitted ones", agree)
}

/// The unknowns are the logarithms of the factors over their guesses, so all stay positive.
fn factors(unknowns: &Array1<f64>) -> Factors {
    let mut factors = Factors::GUESSED;
    for ((_, factor), unknown) in factors.each_mut().into_iter().zip(unknowns) {
        *factor *= unknown.exp();
    }
    factors
}

/// The sum of their squares is the loss.
fn residuals(samples: &[Sample], unknowns: &Array1<f64>) -> Array1<f64> {
    let factors = factors(unknowns);
    let of_sample = |sample: &Sample| {
        let has_many = sample.allocations.iter().any(|stage| stage.main.replicas >= MANY_REPLICAS);
        let too_low = if has_many { TOO_LOW_ON_MANY } else { TOO_LOW };
        sample.errors(&factors).into_iter().zip(WEIGHTS).map(move |(error, weight)| match error {
            ..0.0 => weight * too_low * (error + NOISE).min(0.0),
            _ => weight * FAR_TOO_HIGH * (error / FAR_TOO_HIGH).powi(2).ln_1p().sqrt(),
        })
    };
    let pulls = unknowns.iter().map(|unknown| PULL_TO_GUESS * unknown);
    samples.iter().flat_map(of_sample).chain(pulls).collect()
}

/// Levenberg and Marquardt's method.
fn fit(samples: &[Sample]) -> Array1<f64> {
    let count = Factors::GUESSED.clone().each_mut().len();
    let (mut unknowns, mut damping) = (Array1::zeros(count), 1.0);
    for _ in 0..MOST_STEPS {
        let now = residuals(samples, &unknowns);
        let mut slopes = Array2::zeros((now.len() + count, count));
        let slope_of = |&at: &usize| {
            let mut moved = unknowns.clone();
            moved[at] += 0.02;
            (residuals(samples, &moved) - &now) / 0.02
        };
        for (at, slope) in on_all_cores(&Vec::from_iter(0..count), slope_of).iter().enumerate() {
            slopes.slice_mut(ndarray::s![..now.len(), at]).assign(slope);
        }
        let wanted =
            Array1::from_iter(now.iter().map(|residual| -residual).chain(vec![0.0; count]));
        for _ in 0..8 {
            (0..count).for_each(|at| slopes[(now.len() + at, at)] = damping);
            let regression = LinearRegression::new().with_intercept(false);
            let step = regression.fit(&Dataset::new(slopes.clone(), wanted.clone())).unwrap();
            let next = &unknowns + step.params();
            let then = residuals(samples, &next);
            if then.dot(&then) < now.dot(&now) {
                (unknowns, damping) = (next, damping / 2.0);
                break;
            }
            damping *= 2.5;
        }
    }
    unknowns
}

fn report(title: &str, samples: &[Sample], factors: &Factors) {
    let kind = |sample: &Sample| {
        let has_pool = sample.problem.queueing() == Queueing::Shared
            && sample.allocations.iter().any(|stage| stage.main.replicas > 1);
        (sample.allocations.len() > 1, has_pool)
    };
    let kinds = [
        ("one stage, a queue for each replica", (false, false)),
        ("one stage, a shared queue", (false, true)),
        ("chains, a queue for each replica", (true, false)),
        ("chains, shared queues", (true, true)),
    ];
    for (name, wanted) in kinds {
        let own = samples.iter().filter(|sample| kind(sample) == wanted);
        let mut errors =
            Vec::from_iter(own.map(|sample| 100.0 * sample.errors(factors)[3].exp_m1()));
        let [low, middle, high] =
            [0.01, 0.5, 0.9].map(|share| quantile(&mut errors, share).unwrap());
        println!(
            "{title}, {name}: {} cases; p99 error {middle:+.1}%, 1 in 100 below {low:+.1}%, 1 in 10 \
             above {high:+.0}%",
            errors.len()
        );
    }
}
