//! A run as any load generator sums it up, and the checks that it must pass whatever the tool.

use crate::base::bounds::MAX_CLIENTS;
use crate::catalog::{Benchmark, Load};
use crate::engine::{Count, Lengths};

/// Requests that fail leave early, so with more than this the rest met a lighter load than stated.
/// A single failure is always borne.
const MOST_FAILED_SHARE: f64 = 0.05;
/// A client has fallen behind if its requests left this late on average, and it completed less
/// than that share of its rate. A sound one is late by milliseconds.
const LATE_S: f64 = 1.0;
const KEPT_UP_SHARE: f64 = 0.9;
/// With this share of its limit in flight on average, the limit is what held a client back.
const AT_LIMIT_SHARE: f64 = 0.75;
const FEW_REQUESTS: u32 = 10;

pub const NO_SUCCESS: &str = "no request succeeded";
pub const RAMPED: &str = "the load changed during the run";
pub const OTHER_ARRIVALS: &str =
    "requests came neither at a fixed concurrency, nor as a Poisson stream, nor evenly spaced";

/// A run, or why it is skipped.
pub type Reading = Result<Summary, &'static str>;

#[derive(Debug, Default)]
pub struct Summary {
    /// With no hardware, and an empty model if the file names none.
    pub run: Benchmark,
    pub failed: u32,
    /// How long after their planned time requests were sent, on average.
    pub send_delay_s: Option<f64>,
    /// How it is used. `checked` sets it.
    pub verdict: &'static str,
    pub notes: Vec<&'static str>,
}

/// A tool's statistics of one figure over a run's successful requests.
#[derive(Debug, Clone, Copy, Default)]
pub struct Statistics {
    pub mean: Option<f64>,
    pub p10: Option<f64>,
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p99: Option<f64>,
}

impl Statistics {
    /// `figure` gives each by its name here.
    pub fn read<E>(figure: impl Fn(&str) -> Result<Option<f64>, E>) -> Result<Self, E> {
        let [mean, p10, p50, p90, p99] = ["mean", "p10", "p50", "p90", "p99"].map(figure);
        Ok(Self { mean: mean?, p10: p10?, p50: p50?, p90: p90?, p99: p99? })
    }

    pub fn times(self, factor: f64) -> Self {
        let Self { mean, p10, p50, p90, p99 } = self;
        let [mean, p10, p50, p90, p99] = [mean, p10, p50, p90, p99].map(|one| Some(one? * factor));
        Self { mean, p10, p50, p90, p99 }
    }

    /// These as lengths. A uniform range has 80% of its width between p10 and p90, and ends at
    /// twice its mean at most, so lengths with a p99 well past that are lognormal.
    fn as_lengths(self) -> Option<Count> {
        let (mean, width) = (self.mean?, (self.p90? - self.p10?) / 0.8);
        Some(match self.p99.filter(|&p99| p99 > 2.2 * mean) {
            // No lognormal has a p99 of 15 times its mean.
            Some(p99) => Count::Lognormal { mean, p99: p99.min(14.0 * mean) },
            None => {
                Count::Uniform { mean, spread: hundredths((width / 2.0 / mean).clamp(0.0, 1.0)) }
            }
        })
    }
}

pub fn hundredths(share: f64) -> f64 {
    (share * 100.0).round() / 100.0
}

impl Summary {
    pub fn at_concurrency(clients: u32) -> Self {
        let run = Benchmark { concurrency: Some(clients), ..Benchmark::default() };
        Self { run, ..Self::default() }
    }

    /// `limit` is the most requests that were let in flight.
    pub fn at_rate(load: Load, rate_rps: f64, limit: Option<u32>) -> Self {
        let concurrency = limit.filter(|&limit| limit <= MAX_CLIENTS);
        let run = Benchmark { load, rate_rps: Some(rate_rps), concurrency, ..Benchmark::default() };
        Self { run, ..Self::default() }
    }

    /// TTFT, TPOT and latency, in milliseconds.
    pub fn set_times(&mut self, times: [Statistics; 3]) {
        for (fields, time) in self.run.times_mut().into_iter().zip(times) {
            for (field, figure) in fields.into_iter().zip([time.mean, time.p50, time.p90, time.p99])
            {
                *field = figure;
            }
        }
    }

    pub fn set_lengths(&mut self, prompt: Statistics, output: Statistics) {
        (self.run.prompt_tokens, self.run.output_tokens) = (prompt.mean, output.mean);
        match (prompt.as_lengths(), output.as_lengths()) {
            (Some(Count::Uniform { spread: a, .. }), Some(Count::Uniform { spread: b, .. }))
                if (a - b).abs() <= 0.1 =>
            {
                self.run.length_spread = Some(hundredths((a + b) / 2.0));
            }
            (prompt_tokens @ Some(_), output_tokens @ Some(_)) => {
                self.run.lengths = Some(Lengths { prompt_tokens, output_tokens, sample: None });
            }
            _ => {}
        }
    }

    /// Skips a run that would mislead, and leaves out figures that cannot be times.
    pub fn checked(mut self) -> Reading {
        let succeeded = self.run.requests.ok_or(NO_SUCCESS)?;
        let failed_share = f64::from(self.failed) / (f64::from(self.failed) + f64::from(succeeded));
        if self.failed > 1 && failed_share > MOST_FAILED_SHARE {
            return Err(
                "over 5% of its requests failed, so the rest met a lighter load than it states",
            );
        }
        if self.run.prompt_tokens < Some(1.0) || self.run.output_tokens < Some(1.0) {
            return Err("it counted no prompt tokens or no output tokens");
        }
        if self.run.concurrency > Some(MAX_CLIENTS) {
            return Err("it had more requests in flight than the limit of 16,384");
        }
        if self.client_fell_behind() {
            return Err("the client fell behind its schedule, so the server never met the stated \
                        rate; allow it more requests in flight, or run at a fixed concurrency");
        }
        let has_a_negative = self.run.times().as_flattened().iter().flatten().any(|&ms| ms < 0.0);
        // Tools write 0 for what they did not time: TTFT without streaming, or TPOT of one token.
        for time in self.run.times_mut().into_iter().flatten() {
            time.take_if(|ms| *ms <= 0.0);
        }
        self.verdict = if has_a_negative {
            "its negative times, which are a fault of the tool, were left out"
        } else if self.failed > 0 {
            "a few requests failed, and the results are over the rest"
        } else if succeeded < FEW_REQUESTS {
            "it has under 10 requests, so its percentiles and throughput say little"
        } else {
            "it records no failed request"
        };
        Ok(self)
    }

    /// A client that waits because of a limit which the file records is not behind: the server is
    /// overloaded, and the run shows its capacity.
    fn client_fell_behind(&self) -> bool {
        let Benchmark { rate_rps, throughput_rps, concurrency, latency_mean_ms, .. } = self.run;
        let Some((rate, throughput)) = rate_rps.zip(throughput_rps) else { return false };
        // Little's law.
        let in_flight = throughput * latency_mean_ms.unwrap_or(0.0) / 1e3;
        let is_at_limit =
            concurrency.is_some_and(|limit| in_flight >= AT_LIMIT_SHARE * f64::from(limit));
        self.send_delay_s > Some(LATE_S) && throughput < KEPT_UP_SHARE * rate && !is_at_limit
    }
}
