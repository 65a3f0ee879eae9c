//! Sums the readings of each minute up as a sample of the history.

use serde::{Deserialize, Serialize};

use super::level::{Level, Reading};
use crate::controller::history::MINUTE_S;
use crate::controller::{Sample, Tuning};
use crate::pipeline::Pipeline;

/// Reports that are further apart leave a gap.
const LONGEST_INTERVAL_S: i64 = 240;

/// The minute that is still open.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Recorder {
    start: i64,
    seconds: f32,
    requests: f32,
    /// The sum, over the requests, of the load that they met.
    met: f32,
    peak_rps: f32,
    ran: Ran,
}

/// What is known of the replicas during a reading.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Ran {
    pub ready_capacity_rps: Option<f32>,
    pub cost_per_hour: Option<f32>,
    pub latencies_ms: [Option<f32>; 3],
    pub missed_share: Option<f32>,
}

impl Recorder {
    /// `at` is the middle of the reading's window. Returns the sample that it closes, if any.
    pub fn record(&mut self, reading: Reading, level_rps: f64, at: f64) -> Option<Sample> {
        let start = (at as i64).div_euclid(MINUTE_S) * MINUTE_S;
        let mut closed = None;
        if start > self.start || self.seconds == 0.0 {
            let until_next_s = start - self.start;
            closed = self.sample(if until_next_s <= LONGEST_INTERVAL_S {
                until_next_s
            } else {
                MINUTE_S
            });
            *self = Self { start, ..Self::default() };
        }
        let seconds = reading.new_s.max(0.001) as f32;
        let requests = seconds * reading.rate_rps as f32;
        self.seconds += seconds;
        self.requests += requests;
        self.met += requests * level_rps as f32;
        self.peak_rps = self.peak_rps.max(level_rps as f32);
        closed
    }

    /// `new_s` is the time that `ran` stands for.
    pub fn record_ran(&mut self, ran: Ran, new_s: f64) {
        let weight = (new_s as f32 / self.seconds.max(0.001)).min(1.0);
        let merge = |old: Option<f32>, new: Option<f32>, both: &dyn Fn(f32, f32) -> f32| {
            old.zip(new).map(|(old, new)| both(old, new)).or(new).or(old)
        };
        let mean = |old, new| merge(old, new, &|old, new| old + weight * (new - old));
        let worst = |at: usize| merge(self.ran.latencies_ms[at], ran.latencies_ms[at], &f32::max);
        self.ran = Ran {
            ready_capacity_rps: mean(self.ran.ready_capacity_rps, ran.ready_capacity_rps),
            cost_per_hour: mean(self.ran.cost_per_hour, ran.cost_per_hour),
            latencies_ms: [0, 1, 2].map(worst),
            missed_share: mean(self.ran.missed_share, ran.missed_share),
        };
    }

    fn sample(&self, span_s: i64) -> Option<Sample> {
        let Ran { ready_capacity_rps, cost_per_hour, latencies_ms, missed_share } = self.ran;
        (self.seconds > 0.0).then(|| Sample {
            start: self.start,
            span_s,
            rate_rps: self.requests / self.seconds,
            peak_rps: self.peak_rps,
            met_rps: if self.requests > 0.0 { self.met / self.requests } else { self.peak_rps },
            ready_capacity_rps,
            cost_per_hour,
            latencies_ms,
            missed_share,
        })
    }
}

/// The history that the controller would have recorded of a past load. `rates_rps` has one rate for
/// each step from `start`, or None for a gap. Each was counted over `window_s` up to its step's end.
pub fn samples_of(
    rates_rps: impl IntoIterator<Item = Option<f64>>,
    [start, step_s, window_s]: [f64; 3],
    pipeline: &Pipeline,
    tuning: &Tuning,
) -> Vec<Sample> {
    let shortest_s = super::shortest_rate_s(pipeline);
    let (mut level, mut recorder, mut samples) =
        (Level::default(), Recorder::default(), Vec::new());
    // A long step is several readings, so that each minute gets one.
    let parts = (step_s / MINUTE_S as f64).ceil();
    let (new_s, window_s) = (step_s / parts, window_s / parts);
    let each_part =
        rates_rps.into_iter().flat_map(|rate| std::iter::repeat_n(rate, parts as usize));
    for (index, rate_rps) in each_part.enumerate() {
        let Some(rate_rps) = rate_rps else {
            samples.extend(std::mem::take(&mut recorder).sample(MINUTE_S));
            continue;
        };
        let reading = Reading { rate_rps, new_s, window_s: Some(window_s) };
        level.record(reading, shortest_s, tuning.change_deviations);
        let middle = start + (index + 1) as f64 * new_s - window_s / 2.0;
        samples.extend(recorder.record(reading, level.rate_rps, middle));
    }
    samples.extend(recorder.sample(MINUTE_S));
    samples
}
