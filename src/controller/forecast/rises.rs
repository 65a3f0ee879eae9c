//! Rises that recur. One is expected where most of the last seven cycles of some period had one, and
//! at least two. Only its onset is listed: from then on, the load speaks for itself.

use serde::{Deserialize, Serialize};

use super::periods::periods;
use super::series::Series;
use crate::base::numbers::quantile;

const DAY: usize = 1440;
const WEEK: usize = 7 * DAY;
const CYCLES: usize = 7;
/// The base that a rise adds to is the lower quartile of so many minutes.
const BASE_MINUTES: usize = 60;
/// Minutes whose rates are within this factor are one entry.
const ALIKE: f32 = 1.1;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Rise {
    pub from: f64,
    pub until: f64,
    pub rate_rps: f32,
    pub period_s: f32,
}

pub struct Recurrence<'a> {
    series: &'a Series,
    /// The highest peak within a minute of each, as a rise may come a little early or late.
    highs: Vec<f32>,
    /// How far that is above the load one start-up earlier: 0 if not far, and NaN if unknown.
    gains: Vec<f32>,
    /// In minutes.
    periods: Vec<f64>,
}

/// The middle value, but never the highest: one event is not a habit. Needs two values.
fn habitual(values: &mut [f32]) -> f32 {
    values.sort_unstable_by(|a, b| b.total_cmp(a));
    values[habitual_rank(values.len())]
}

fn habitual_rank(count: usize) -> usize {
    (count.saturating_sub(1) / 2).max(1)
}

impl<'a> Recurrence<'a> {
    pub fn new(series: &'a Series, lead_minutes: usize, least_rise: f32) -> Self {
        let peaks = &series.peaks;
        let high = |at: usize| {
            let near = &peaks[at.saturating_sub(1)..peaks.len().min(at + 2)];
            near.iter().copied().fold(f32::NAN, f32::max)
        };
        let highs = Vec::from_iter((0..peaks.len()).map(high));
        let gain = |at: usize| {
            let before =
                at.checked_sub(lead_minutes + 1).map_or(f32::NAN, |earlier| peaks[earlier]);
            let gain = highs[at] - before;
            if gain <= least_rise * before { 0.0 } else { gain }
        };
        let gains = Vec::from_iter((0..peaks.len()).map(gain));
        let mut periods = periods(&gains);
        periods
            .retain(|&period| [DAY, WEEK].iter().all(|&fixed| (period - fixed as f64).abs() > 2.0));
        periods.extend([DAY as f64, WEEK as f64]);
        Self { series, highs, gains, periods }
    }

    /// For each of the `count` minutes from `now`: the rate that is expected and its period, or 0.
    /// It uses only the minutes before `now`.
    pub fn expected(&self, now: usize, count: usize) -> Vec<(f32, f64)> {
        let mut expected = vec![(0.0, 0.0); count];
        for &period in &self.periods {
            for (offset, best) in expected.iter_mut().enumerate() {
                let rate_rps = self.at(now + offset, now, period).unwrap_or(0.0);
                if rate_rps > best.0 {
                    *best = (rate_rps, period);
                }
            }
        }
        expected
    }

    fn at(&self, minute: usize, now: usize, period: f64) -> Option<f32> {
        let first_cycle = ((minute + 2 - now) as f64 / period).ceil() as usize;
        let lags =
            (first_cycle..first_cycle + CYCLES).map(|cycle| (cycle as f64 * period + 0.5) as usize);
        let lags = lags.filter(|&lag| lag <= minute && !self.gains[minute - lag].is_nan());
        let (mut known, mut risen) = (0, 0);
        for lag in lags.clone() {
            known += 1;
            risen += usize::from(self.gains[minute - lag] > 0.0);
        }
        if risen <= habitual_rank(known) {
            return None;
        }
        // Each cycle's rise is put on today's base.
        let base = |end: usize| {
            quantile(&mut self.series.peaks_before(end, BASE_MINUTES), 0.25).map(|rps| rps as f32)
        };
        let today = base(now);
        let shift = |lag: usize| {
            today.zip(base(now.saturating_sub(lag))).map_or(0.0, |(today, then)| today - then)
        };
        let rate_rps = habitual(&mut Vec::from_iter(
            lags.clone().map(|lag| self.highs[minute - lag] + shift(lag)),
        ));
        let high = habitual(&mut Vec::from_iter(lags.clone().map(|lag| self.highs[minute - lag])));
        let gain = habitual(&mut Vec::from_iter(lags.map(|lag| self.gains[minute - lag])));
        (period > DAY as f64 || !self.is_a_day_off(minute, high - gain / 2.0)).then_some(rate_rps)
    }

    /// Whether, on this day of the last two weeks, the load stayed below `rate_rps` around this time.
    /// It takes five other days that reached it, so a rise that is new or was once skipped stays.
    fn is_a_day_off(&self, minute: usize, rate_rps: f32) -> bool {
        let reached = |days: usize| {
            let around = self.series.peaks_before((minute + 30).checked_sub(days * DAY)?, 60);
            around.into_iter().reduce(f32::max).map(|peak| peak >= rate_rps)
        };
        let same_day = [7, 14].map(reached);
        let is_weekly = || (1..7).filter(|&days| reached(days) == Some(true)).count() == 5;
        same_day.contains(&Some(false)) && !same_day.contains(&Some(true)) && is_weekly()
    }

    /// The rises of the `count` minutes that follow the series.
    pub fn coming(&self, count: usize) -> Vec<Rise> {
        let now = self.series.peaks.len();
        let (mut rises, mut first_rps) = (Vec::<Rise>::new(), 0.0);
        for (offset, (rate_rps, period)) in self.expected(now, count).into_iter().enumerate() {
            let [from, until] = [0, 1].map(|end| self.series.time_of(now + offset + end));
            let is_alike = (first_rps / ALIKE..first_rps * ALIKE).contains(&rate_rps);
            match rises.last_mut().filter(|last| last.until == from && is_alike) {
                Some(last) => (last.until, last.rate_rps) = (until, last.rate_rps.max(rate_rps)),
                None if rate_rps > 0.0 => {
                    rises.push(Rise { from, until, rate_rps, period_s: 60.0 * period as f32 });
                    first_rps = rate_rps;
                }
                None => {}
            }
        }
        rises
    }
}
