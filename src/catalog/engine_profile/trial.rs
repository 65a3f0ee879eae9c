//! What the fit compares: one benchmark's figures with those of its rehearsal.

use super::rehearsal::{Rehearsal, Results, typical};
use crate::catalog::Benchmark;
use crate::engine::{EngineLimits, Setup, StepTimes};

/// How far each figure strays between honest runs, as a share, laid out as `Benchmark::times`. A
/// residual is counted in these units. TPOT averages many steps, and a p99 rests on few requests.
const SCATTER: [[f64; 4]; 3] =
    [[0.06, 0.08, 0.12, 0.2], [0.015, 0.03, 0.05, 0.06], [0.04, 0.08, 0.12, 0.16]];
const THROUGHPUT_SCATTER: f64 = 0.03;
/// A queue of so many, or of this share of a short run's requests, is not a steady one.
const LONG_QUEUE: f64 = 25.0;
const LONG_QUEUE_SHARE: f64 = 0.03;
const SHORT_QUEUE: f64 = 3.0;
/// A server that keeps up completes this share of the offered rate, or has only to drain.
const KEEPING_UP: f64 = 0.95;
/// Two tails and the longest output bound a latency, but for rounding and for the rarest requests.
const UNEXPLAINED: f64 = 1.15;

/// All that is fitted. The limits stand in for those that a benchmark does not state.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Hypothesis {
    pub times: StepTimes,
    pub limits: EngineLimits,
    /// Whether closed-loop clients send again in time for the engine's next step.
    pub clients_in_process: bool,
}

impl Hypothesis {
    pub fn setup_for(&self, run: &Benchmark) -> Setup {
        let limits = EngineLimits {
            max_sequences: run.max_sequences.unwrap_or(self.limits.max_sequences),
            max_batch_tokens: run.max_batch_tokens.unwrap_or(self.limits.max_batch_tokens),
            kv_tokens: run.kv_tokens.or(self.limits.kv_tokens),
        };
        Setup { cached_share: run.cached_share.unwrap_or(0.0), ..Setup::new(self.times, limits) }
    }
}

/// Whether requests came faster than the server took them in. The waits of such a run depend on
/// how long it lasted and on the client's own limits, so it gives only throughput and TPOT.
pub fn is_overloaded(run: &Benchmark) -> bool {
    let (Some(rate_rps), Some(ttft_ms)) = (run.rate_rps, typical(run.times()[0])) else {
        return false;
    };
    let requests = run.requests.map_or(f64::INFINITY, f64::from);
    let long_queue = (LONG_QUEUE_SHARE * requests).clamp(SHORT_QUEUE, LONG_QUEUE);
    let kept_up = run.throughput_rps.is_some_and(|achieved| achieved >= KEEPING_UP * rate_rps);
    !kept_up && rate_rps * ttft_ms / 1000.0 > long_queue
}

/// Whether its slowest requests took longer than the lengths that it states can explain, as when a
/// summary of real conversations gives only their means.
pub fn lengths_varied(run: &Benchmark) -> bool {
    let [ttft, tpot, latency] = run.times().map(|[_, _, p90, p99]| p99.or(p90));
    let gaps = run.lengths().longest_output() - 1.0;
    let explained_ms = ttft.zip(tpot).map(|(ttft_ms, tpot_ms)| ttft_ms + gaps * tpot_ms);
    latency.zip(explained_ms).is_some_and(|(took_ms, most_ms)| took_ms > UNEXPLAINED * most_ms)
}

/// Where the lengths varied, the percentiles are more about them than about the server.
pub fn counted_times(run: &Benchmark) -> [[Option<f64>; 4]; 3] {
    let times = match lengths_varied(run) {
        true => {
            run.times().map(|[mean, p50, ..]| [mean, p50.filter(|_| mean.is_none()), None, None])
        }
        false => run.times(),
    };
    if is_overloaded(run) { [[None; 4], times[1], [None; 4]] } else { times }
}

#[derive(Debug, Clone)]
pub struct Trial<'a> {
    pub run: &'a Benchmark,
    pub rehearsal: Rehearsal,
    /// The figures that count.
    times: [[Option<f64>; 4]; 3],
    throughput_rps: Option<f64>,
}

/// One figure of a run. `metric` and `statistic` index `Benchmark::times`.
#[derive(Debug, Clone, Copy)]
pub struct Figure {
    /// None for the throughput.
    pub metric: Option<usize>,
    pub statistic: usize,
    pub scatter: f64,
}

impl<'a> Trial<'a> {
    pub fn new(run: &'a Benchmark, effort: usize) -> Self {
        let times = counted_times(run);
        // Otherwise the throughput only repeats the offered rate, or the latency.
        let tells_more = is_overloaded(run) || typical(times[1]).is_none();
        let throughput_rps = run.throughput_rps.filter(|_| tells_more);
        Self { run, rehearsal: Rehearsal::new(run, effort), times, throughput_rps }
    }

    pub fn results(&self, hypothesis: &Hypothesis) -> Results {
        let wanted = self.times.map(|statistics| statistics.map(|time| time.is_some()));
        self.rehearsal.run(hypothesis.setup_for(self.run), hypothesis.clients_in_process, wanted)
    }

    pub fn figures(&self) -> impl Iterator<Item = Figure> {
        let all = (0..3).flat_map(|metric| (0..4).map(move |statistic| (metric, statistic)));
        let given = all.filter(|&(metric, statistic)| self.times[metric][statistic].is_some());
        let times = given.map(|(metric, statistic)| Figure {
            metric: Some(metric),
            statistic,
            scatter: SCATTER[metric][statistic],
        });
        let throughput = Figure { metric: None, statistic: 0, scatter: THROUGHPUT_SCATTER };
        times.chain(self.throughput_rps.map(|_| throughput))
    }

    /// For each of `figures`, the logarithm of simulated over measured, in units of its scatter.
    pub fn residuals(&self, hypothesis: &Hypothesis) -> impl Iterator<Item = f64> {
        let results = self.results(hypothesis);
        self.figures().map(move |Figure { metric, statistic, scatter }| {
            let pair = match metric {
                Some(at) => results.times[at][statistic].zip(self.times[at][statistic]),
                None => Some(results.throughput_rps).zip(self.throughput_rps),
            };
            pair.map_or(0.0, |(simulated, measured)| (simulated / measured).ln() / scatter)
        })
    }
}
