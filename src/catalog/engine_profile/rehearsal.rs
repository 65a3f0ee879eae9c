//! A benchmark, run again on the simulated engine.
//!
//! It starts empty and drains at the end, as the real run did, since that shapes the figures of a
//! short one.

use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::base::numbers::{mean, quantile};
use crate::catalog::{Benchmark, Load};
use crate::engine::{Clients, Served, Setup, Usage};

/// The percentiles that a benchmark reports after its mean.
pub const QUANTILES: [f64; 3] = [0.5, 0.9, 0.99];
/// For a run that does not say. Load generators' examples send about ten requests for each client.
const USUAL_REQUESTS_PER_CLIENT: u32 = 10;
const USUAL_OPEN_REQUESTS: u32 = 2000;
/// A shortened run keeps so many times the requests in flight, so that its middle half is steady.
const LEAST_TURNOVERS: f64 = 6.0;
const MOST_REQUESTS: usize = 40_000;
const MOST_REPEATS: usize = 32;

/// A run's results, laid out as `Benchmark::times`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Results {
    pub times: [[Option<f64>; 4]; 3],
    pub throughput_rps: f64,
    /// `Usage::work`, over all repeats.
    pub work: u64,
    /// Of the first repeat.
    pub usage: Usage,
    pub duration_ms: f64,
}

#[derive(Debug, Clone)]
pub struct Rehearsal {
    /// A short run is repeated with other draws, and its results averaged.
    repeats: Vec<Clients>,
    /// The requests that a long run leaves out of its middle.
    skipped: f64,
}

impl Rehearsal {
    /// It simulates about `effort` requests, or more if the run has many in flight.
    pub fn new(run: &Benchmark, effort: usize) -> Self {
        let usual = match run.load {
            Load::Concurrency => USUAL_REQUESTS_PER_CLIENT * run.concurrency.unwrap_or(1),
            Load::Poisson | Load::Constant => USUAL_OPEN_REQUESTS,
        };
        let requests = run.requests.unwrap_or(usual) as usize;
        let needed = effort.max((LEAST_TURNOVERS * in_flight(run)) as usize);
        let count = requests.min(needed).min(MOST_REQUESTS);
        let repeats = match run.concurrency {
            Some(1) => 1,
            _ => (effort / count).clamp(1, MOST_REPEATS),
        };
        let lengths = run.lengths();
        let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
        let mut clients = || {
            let dealt = lengths.deal(count, &mut random);
            Clients {
                requests: due_times(run, count, &mut random).into_iter().zip(dealt).collect(),
                most_in_flight: run.concurrency.map_or(usize::MAX, |most| most as usize),
            }
        };
        let repeats = (0..repeats).map(|_| clients()).collect();
        Self { repeats, skipped: (requests - count) as f64 }
    }

    /// Only the `wanted` times are worked out.
    pub fn run(&self, setup: Setup, in_process: bool, wanted: [[bool; 4]; 3]) -> Results {
        let mut results = Results::default();
        let weight = 1.0 / self.repeats.len() as f64;
        let mut values = Vec::new();
        for clients in self.repeats.iter().rev() {
            let mut run = clients.run(setup, in_process);
            results.usage = run.usage;
            results.work += run.usage.work();
            results.duration_ms = run.served.last().map_or(0.0, |last| last.done);
            results.throughput_rps += weight * self.throughput_rps(&run.served);
            self.thin_the_ends(&mut run.served);
            for (metric, sums) in results.times.iter_mut().enumerate() {
                values.clear();
                values.extend(run.served.iter().filter_map(|served| time_of(served, metric)));
                for (statistic, sum) in sums.iter_mut().enumerate() {
                    let figure = match statistic {
                        _ if !wanted[metric][statistic] => None,
                        0 => mean(values.iter().copied()),
                        _ => quantile(&mut values, QUANTILES[statistic - 1]),
                    };
                    *sum = figure.map(|figure| sum.unwrap_or(0.0) + weight * figure);
                }
            }
        }
        results
    }

    /// The skipped requests pass at the pace of the middle half.
    fn throughput_rps(&self, served: &[Served]) -> f64 {
        let (count, done) = (served.len(), |index: usize| served[index].done);
        let (from, to) = (count / 4, 3 * count / 4);
        let pace_ms = (done(to) - done(from)) / (to - from).max(1) as f64;
        1000.0 * (count as f64 + self.skipped) / (done(count - 1) + self.skipped * pace_ms)
    }

    /// Gives the start and the end of a shortened run the weight that they had in the whole.
    fn thin_the_ends(&self, served: &mut Vec<Served>) {
        let count = served.len() as f64;
        let kept_share = count / (count + 2.0 * self.skipped);
        let is_in_the_middle = |id: f64| (count / 4.0..3.0 * count / 4.0).contains(&id);
        let is_kept = |id: f64| ((id + 1.0) * kept_share) as u32 > (id * kept_share) as u32;
        served.retain(|one| is_in_the_middle(f64::from(one.id)) || is_kept(f64::from(one.id)));
    }
}

fn time_of(served: &Served, metric: usize) -> Option<f64> {
    match metric {
        0 => Some(served.ttft_ms()),
        1 => served.tpot_ms(),
        _ => Some(served.latency_ms()),
    }
}

/// The mean, or else the first percentile that is given.
pub fn typical(statistics: [Option<f64>; 4]) -> Option<f64> {
    statistics.into_iter().flatten().next()
}

/// The time from a request's first token to its last, as far as the results tell.
pub fn decoding_ms(run: &Benchmark) -> Option<f64> {
    let [ttft, tpot, latency] = run.times().map(typical);
    let by_tpot = tpot.map(|tpot| tpot * (run.mean_lengths()[1] - 1.0));
    by_tpot.or(latency.map(|latency| (latency - ttft.unwrap_or(0.0)).max(0.0)))
}

/// The requests that the run completed a second, as far as the results tell.
pub fn achieved_rps(run: &Benchmark) -> Option<f64> {
    let by_little = || {
        let latency_ms = typical(run.times()[0]).unwrap_or(0.0) + decoding_ms(run)?;
        Some(1000.0 * f64::from(run.concurrency?) / latency_ms).filter(|rate| rate.is_finite())
    };
    run.throughput_rps.or(run.rate_rps).or_else(by_little)
}

/// The sequences that decoded at once, on average, by Little's law.
pub fn decoding_sequences(run: &Benchmark) -> Option<f64> {
    Some(achieved_rps(run)? * decoding_ms(run)? / 1000.0)
}

pub fn in_flight(run: &Benchmark) -> f64 {
    match run.load {
        Load::Concurrency => f64::from(run.concurrency.unwrap_or(1)),
        Load::Poisson | Load::Constant => decoding_sequences(run).unwrap_or(0.0),
    }
}

/// Poisson gaps are scaled to the stated rate, as `vllm bench serve` does.
fn due_times(run: &Benchmark, count: usize, random: &mut Xoshiro256PlusPlus) -> Vec<f64> {
    let mut elapsed = 0.0;
    let mut next = || {
        elapsed += if run.load == Load::Poisson { random.sample(Exp1) } else { 1.0 };
        elapsed
    };
    let unscaled = Vec::from_iter((0..count).map(|_| next()));
    let span_ms = run.rate_rps.map_or(0.0, |rate_rps| 1000.0 * count as f64 / rate_rps);
    unscaled.into_iter().map(|due| due * span_ms / elapsed).collect()
}
