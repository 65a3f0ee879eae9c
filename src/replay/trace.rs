//! A load over time, as requests in each second.

use rand::{RngExt, SeedableRng};
use rand_distr::Poisson;

use crate::base::bounds::{RATE_RPS, check_range};
use crate::base::error::{Error, Result};
use crate::engine::Tokens;
use crate::simulator::Random;

/// A week and a day.
pub const MAX_SECONDS: usize = 8 * 86_400;
pub const MAX_REQUESTS: f64 = 1e8;
pub const MAX_REQUESTS_A_SECOND: f64 = 1e6;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Trace {
    pub counts: Vec<u32>,
    /// The time of its first second, since 1970.
    pub start_s: f64,
    /// One for each request, in their order, or none at all.
    pub lengths: Vec<Tokens>,
}

impl Trace {
    /// Each step's requests are shared out evenly over its seconds.
    pub fn from_counts(requests: &[f64], step_s: f64) -> Result<Self> {
        let mut sent = 0.0;
        let mut due = 0.0;
        let rates: Vec<f64> = requests.iter().map(|count| count / step_s).collect();
        Self::from_means("requests", &rates, step_s, |mean| {
            due += mean;
            let count = (due - sent).round();
            sent += count;
            count
        })
    }

    /// Each second's count is drawn from a Poisson distribution.
    pub fn from_rates(rates_rps: &[f64], step_s: f64, seed: u64) -> Result<Self> {
        let mut random = Random::seed_from_u64(seed ^ 0x7ace);
        Self::from_means("rates_rps", rates_rps, step_s, |mean| {
            Poisson::new(mean).map_or(0.0, |counts| random.sample(counts))
        })
    }

    fn from_means(
        field: &str,
        rates: &[f64],
        step_s: f64,
        mut count: impl FnMut(f64) -> f64,
    ) -> Result<Self> {
        check_range("step_s", step_s, 0.001..=86_400.0)?;
        let seconds = (rates.len() as f64 * step_s - 1e-6).ceil().abs();
        check_length(seconds)?;
        let mut means = vec![0.0; seconds as usize];
        for (step, &rate) in rates.iter().enumerate() {
            let range = *RATE_RPS.start()..=MAX_REQUESTS_A_SECOND;
            check_range(field, rate, range)
                .map_err(|error| error.within(format!("step {}, as a rate", step + 1)))?;
            let (from, to) = (step as f64 * step_s, (step + 1) as f64 * step_s);
            for (second, mean) in
                means.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize)
            {
                *mean += rate * (to.min(second as f64 + 1.0) - from.max(second as f64));
            }
        }
        if means.iter().sum::<f64>() > MAX_REQUESTS {
            return Err(Error::field(
                field,
                format!("adds up to more than {MAX_REQUESTS} requests; replay a part"),
            ));
        }
        let counts = means.into_iter().map(|mean| count(mean) as u32).collect();
        Ok(Self { counts, ..Self::default() })
    }

    /// The requests in the busiest second.
    pub fn peak_rps(&self) -> u32 {
        self.counts.iter().copied().max().unwrap_or(0)
    }

    pub fn requests(&self) -> u64 {
        self.counts.iter().map(|&count| u64::from(count)).sum()
    }

    /// The mean rate over the `window_s` before `end_s`, and the window that there was. At the
    /// very start there is nothing before, so the first second stands in.
    pub fn rate_before(&self, end_s: usize, window_s: usize) -> (f64, usize) {
        let end = end_s.max(1);
        let window = &self.counts[end.saturating_sub(window_s)..end];
        (
            window.iter().map(|&count| f64::from(count)).sum::<f64>() / window.len() as f64,
            window.len(),
        )
    }
}

fn check_length(seconds: f64) -> Result<()> {
    if (1.0..=MAX_SECONDS as f64).contains(&seconds) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "a trace must last from 1 to {MAX_SECONDS} seconds, not {seconds}; times are read as \
         seconds"
    )))
}

/// A made-up rate for demonstrations: a slow swell around `usual_rps`, and every seven minutes
/// a burst that more than doubles it and fades.
pub fn sample_load(usual_rps: f64, at_s: f64) -> f64 {
    let swell = 1.0 + 0.25 * (std::f64::consts::TAU * at_s / 1100.0).sin();
    let since_burst_s = (at_s + 20.0) % 420.0;
    let burst = (since_burst_s / 12.0).min(1.0) * (-(since_burst_s / 70.0).powi(4)).exp();
    usual_rps * swell * (1.0 + 1.2 * burst)
}
