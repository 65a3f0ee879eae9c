//! From benchmarks to coefficients and limits, and how well they predict a run that is left out.

use serde::Serialize;
use utoipa::ToSchema;

use super::descent::Scored;
use super::rehearsal::in_flight;
use super::trial::{Hypothesis, Trial};
use super::{limits, prior};
use crate::base::numbers::{brief, mean};
use crate::catalog::Benchmark;

/// The requests that one try simulates over all runs, as far as each allows.
const EFFORT: usize = 8_000;
const LEAST_EFFORT_EACH: usize = 200;
/// A fit makes a few hundred tries, so this much `Usage::work` in each comes to about a second.
/// Past it the fit uses an evenly spread part of the runs, and then fewer rounds.
const MOST_WORK: u64 = 80_000;
/// Most descents settle sooner.
const ROUNDS: u64 = 8;
const LEAST_ROUNDS: u64 = 2;
const ROUNDS_FOR_A_GUESS: usize = 2;
/// A left-out run is predicted by one step from the full fit, which this keeps finite.
const LEFT_OUT_DAMPING: f64 = 0.1;
/// With fewer, a left-out run says more of the prior than of the fit.
const LEAST_RUNS_TO_LEAVE_OUT: usize = 3;

/// The mean error, in percent, when each run's mean or median is predicted from the other runs.
/// Null where fewer than three runs have the figure.
#[derive(Debug, Clone, Copy, Default, Serialize, ToSchema)]
pub struct LeftOutError {
    pub ttft: Option<f64>,
    pub tpot: Option<f64>,
    pub latency: Option<f64>,
}

/// Timings of whole batches have no queue, so no limit can be inferred from them.
pub fn fit(runs: &[&Benchmark], infers_limits: bool) -> (Hypothesis, LeftOutError) {
    let effort = (EFFORT / runs.len()).max(LEAST_EFFORT_EACH);
    let all = Vec::from_iter(runs.iter().map(|run| Trial::new(run, effort)));
    let start = Hypothesis {
        times: prior::start(runs),
        limits: limits::before_fitting(runs),
        clients_in_process: false,
    };
    let (trials, work) = affordable(all, &start);
    let rounds = (ROUNDS * MOST_WORK / work.max(1)).clamp(LEAST_ROUNDS, ROUNDS) as usize;
    // Light loads reach no limit, so a wrong guess at one cannot bend what they give.
    let light = lighter_half(&trials);
    let start = Scored::new(start, &light).descend(&light, rounds).hypothesis;
    let mut best = Scored::new(start, &trials);
    if infers_limits {
        best = limits::infer(best, runs, &trials, 0);
    }
    best = best.descend(&trials, rounds);
    if infers_limits && rounds > ROUNDS_FOR_A_GUESS {
        let reconsidered = limits::infer(best.clone(), runs, &trials, ROUNDS_FOR_A_GUESS);
        if reconsidered.hypothesis != best.hypothesis {
            best = reconsidered.descend(&trials, rounds);
        }
    }
    (best.hypothesis, left_out_error(&best, &trials))
}

fn lighter_half<'a>(trials: &[Trial<'a>]) -> Vec<Trial<'a>> {
    let mut light = trials.to_vec();
    light.sort_by(|a, b| in_flight(a.run).total_cmp(&in_flight(b.run)));
    light.truncate(trials.len().div_ceil(2));
    light
}

/// The trials to fit on, and the work of one try.
fn affordable<'a>(all: Vec<Trial<'a>>, start: &Hypothesis) -> (Vec<Trial<'a>>, u64) {
    let mut costed =
        Vec::from_iter(all.into_iter().map(|trial| (trial.results(start).work, trial)));
    let (work, count) = (costed.iter().map(|one| one.0).sum::<u64>(), costed.len());
    let kept = ((count as u64 * MOST_WORK / work.max(1)) as usize).max(LEAST_RUNS_TO_LEAVE_OUT);
    if kept < count {
        costed.sort_by_key(|one| one.0);
        costed = (0..kept).map(|index| costed[index * (count - 1) / (kept - 1)].clone()).collect();
    }
    let work = costed.iter().map(|one| one.0).sum();
    (costed.into_iter().map(|one| one.1).collect(), work)
}

/// Refitting for each run would take too long, so the residuals are taken as straight lines.
fn left_out_error(best: &Scored, trials: &[Trial]) -> LeftOutError {
    let slopes = best.slopes(trials);
    let with_all = best.best_change(&slopes, LEFT_OUT_DAMPING, |_| true);
    let mut errors: [Vec<f64>; 3] = Default::default();
    let mut first_row = 0;
    for trial in trials {
        let rows = first_row..first_row + trial.figures().count();
        first_row = rows.end;
        let without = best.best_change(&slopes, LEFT_OUT_DAMPING, |row| !rows.contains(&row));
        for (metric, errors) in errors.iter_mut().enumerate() {
            let mut figures = rows.clone().zip(trial.figures());
            let Some((row, figure)) = figures.find(|one| one.1.metric == Some(metric)) else {
                continue;
            };
            let moves = (0..without.len()).map(|at| slopes[row][at] * (without[at] - with_all[at]));
            let residual = best.residuals[row] + moves.sum::<f64>();
            errors.push(100.0 * (residual * figure.scatter).exp_m1().abs());
        }
    }
    let [ttft, tpot, latency] = errors.map(|errors| {
        let is_enough = errors.len() >= LEAST_RUNS_TO_LEAVE_OUT;
        mean(errors).filter(|_| is_enough).map(brief)
    });
    LeftOutError { ttft, tpot, latency }
}
