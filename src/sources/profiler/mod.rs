//! Measures a live server. Here, one batch size, one request at a time so that nothing queues.
//! `sweep` and `closed_loop` are for language models.

pub mod closed_loop;
pub mod distortions;
mod inputs;
pub mod padding;
pub mod samples;
pub mod sweep;

use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use indicatif::{ProgressBar, ProgressStyle};

pub use inputs::Inputs;

use crate::base::numbers::{mean, quantile, tidy};
use crate::clients::inference::{Failure, InferenceServer, Payload};

/// The first requests of a new shape compile kernels and grow buffers.
const WARM_UP_REQUESTS: usize = 3;
/// Stable means a standard error under this share of the mean, and halves within twice that.
const PRECISION: f64 = 0.02;
pub const REPEATS_FOR_A_P99: usize = 100;

#[derive(Debug, Clone, Copy)]
pub struct Effort {
    pub warm_up: Duration,
    pub least_repeats: usize,
    pub least_time: Duration,
    /// After this long, an unstable mean is taken as it is.
    pub most_time: Duration,
}

#[derive(Debug)]
pub struct Timed {
    pub latency_ms: f64,
    pub latency_p99_ms: Option<f64>,
    pub repeats: usize,
    pub is_stable: bool,
    /// When the warm-up ended.
    pub started_at: DateTime<Utc>,
}

pub fn progress_bar() -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template("{spinner} [{bar:30}] {pos}/{len} {prefix}: {msg}")?;
    Ok(ProgressBar::no_length().with_style(style.progress_chars("=> ")))
}

pub async fn measure(
    server: &InferenceServer,
    mut next_request: impl FnMut() -> anyhow::Result<Payload>,
    effort: Effort,
    progress: &ProgressBar,
) -> anyhow::Result<Result<Timed, Failure>> {
    let (began, mut sent) = (Instant::now(), 0);
    progress.set_message("warming up");
    while sent < WARM_UP_REQUESTS || began.elapsed() < effort.warm_up {
        if let Err(failure) = server.infer(&next_request()?).await? {
            return Ok(Err(failure));
        }
        sent += 1;
    }
    let (began, started_at, mut times_ms) = (Instant::now(), Utc::now(), Vec::new());
    let mut next_check = effort.least_repeats;
    loop {
        match server.infer(&next_request()?).await? {
            Ok(time) => times_ms.push(1000.0 * time.as_secs_f64()),
            Err(failure) => return Ok(Err(failure)),
        }
        let repeats = times_ms.len();
        progress.set_message(format!("{repeats} repeats"));
        let is_over = began.elapsed() >= effort.most_time && repeats >= effort.least_repeats;
        if !is_over && (repeats < next_check || began.elapsed() < effort.least_time) {
            continue;
        }
        next_check = repeats + repeats / 10 + 1;
        let is_stable = is_stable(&times_ms);
        if is_stable || is_over {
            let latency_ms = tidy(mean(times_ms.iter().copied()).unwrap_or_default());
            let p99_ms = quantile(&mut times_ms, 0.99).filter(|_| repeats >= REPEATS_FOR_A_P99);
            return Ok(Ok(Timed {
                latency_ms,
                latency_p99_ms: p99_ms.map(tidy),
                repeats,
                is_stable,
                started_at,
            }));
        }
    }
}

fn is_stable(times_ms: &[f64]) -> bool {
    let mean_of = |times: &[f64]| mean(times.iter().copied()).unwrap_or(f64::NAN);
    let (all, (early, late)) = (mean_of(times_ms), times_ms.split_at(times_ms.len() / 2));
    let variance = mean(times_ms.iter().map(|ms| (ms - all).powi(2))).unwrap_or(f64::NAN);
    let standard_error = (variance / times_ms.len() as f64).sqrt();
    standard_error <= PRECISION * all
        && (mean_of(early) - mean_of(late)).abs() <= 2.0 * PRECISION * all
}
