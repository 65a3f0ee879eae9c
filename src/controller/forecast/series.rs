//! The history as arrays with one entry a minute, up to the present.

use crate::controller::History;
use crate::controller::history::MINUTE_S;

/// Two weeks and a bit: a weekly rise must be seen twice.
pub const REVIEWED_S: i64 = 15 * 86_400;

#[derive(Debug, Default)]
pub struct Series {
    pub start: i64,
    /// NaN in a gap.
    pub peaks: Vec<f32>,
    /// These two are 0 in a gap.
    pub rates: Vec<f32>,
    pub met: Vec<f32>,
    /// The minutes that are no gap, and the one after the last of them.
    pub known: usize,
    pub end: usize,
}

impl Series {
    pub fn new(history: &History, now: f64) -> Self {
        let present = (now as i64).div_euclid(MINUTE_S) * MINUTE_S;
        let mut samples = history.between(present - REVIEWED_S, present).peekable();
        let start = samples.peek().map_or(present, |first| first.start);
        let minutes = ((present - start) / MINUTE_S) as usize;
        let mut series = Self {
            start,
            peaks: vec![f32::NAN; minutes],
            rates: vec![0.0; minutes],
            met: vec![0.0; minutes],
            ..Self::default()
        };
        for sample in samples {
            let at = ((sample.start - start) / MINUTE_S) as usize;
            series.peaks[at] = sample.peak_rps;
            series.rates[at] = sample.rate_rps;
            series.met[at] = sample.met_rps;
            (series.known, series.end) = (series.known + 1, at + 1);
        }
        series
    }

    pub fn time_of(&self, minute: usize) -> f64 {
        (self.start + MINUTE_S * minute as i64) as f64
    }

    /// Those of the last day, or of the last third of a short history, and at least 15 minutes.
    pub fn peaks_of_late(&self) -> Vec<f32> {
        self.peaks_before(self.end, (self.known / 3).clamp(15, 1440))
    }

    /// The peaks that are known among the `count` minutes before `end`.
    pub fn peaks_before(&self, end: usize, count: usize) -> Vec<f32> {
        let end = end.min(self.peaks.len());
        let peaks = self.peaks[end.saturating_sub(count)..end].iter();
        peaks.copied().filter(|peak| !peak.is_nan()).collect()
    }
}
