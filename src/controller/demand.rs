//! Sums what the sources report, and tells changes of load from the noise of counting.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::observation::Observation;
use crate::base::error::{Error, Result};
use crate::pipeline::RateKind;

const MAX_SOURCES: usize = 256;
/// A source counts for three of its windows or reporting intervals, and at least this long.
const LEAST_FRESH_S: f64 = 15.0;
/// The interval assumed of a source that has given no window and reported only once.
const ASSUMED_INTERVAL_S: f64 = 30.0;
/// The level averages over about this many requests, which leaves 1% of noise, or this long.
const SMOOTHING_REQUESTS: f64 = 5000.0;
const LONGEST_SMOOTHING_S: f64 = 30.0;
const TREND_S: f64 = 12.0;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Demand {
    rates: BTreeMap<String, Sample>,
    /// By source, then stage.
    backlogs: BTreeMap<String, (f64, BTreeMap<String, f64>)>,
    pub level: Option<Level>,
    /// When a request was last seen.
    pub last_load_at: Option<f64>,
    /// When the newest rate was counted, fresh or not.
    pub newest_at: Option<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Sample {
    at: f64,
    fresh_until: f64,
    rate_rps: f64,
    kind: RateKind,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Level {
    pub rate_rps: f64,
    /// In requests a second, per second.
    pub slope: f64,
    /// How long after the middle of its window the news arrives, and the next is due.
    pub lateness_s: f64,
    /// When the slope was last updated, and the level then.
    anchor: (f64, f64),
}

impl Demand {
    /// `doubtful` says that a fall in completions may be the servers' fault and not the load's.
    /// Returns whether the rate is doubted.
    pub fn record(
        &mut self,
        observation: &Observation,
        at: f64,
        now: f64,
        doubtful: bool,
    ) -> Result<bool> {
        self.rates.retain(|_, sample| sample.fresh_until >= now);
        self.backlogs.retain(|_, (fresh_until, _)| *fresh_until >= now);
        let source = &observation.source;
        let known = self.rates.contains_key(source) || self.backlogs.contains_key(source);
        if !known && self.rates.len().max(self.backlogs.len()) >= MAX_SOURCES {
            return Err(Error::field(
                "source",
                format!("is one too many: a pipeline takes {MAX_SOURCES} at a time"),
            ));
        }
        let previous = self.rates.get(source).cloned();
        if previous.as_ref().is_some_and(|previous| at < previous.at) {
            return Ok(false);
        }
        let gap_s = previous.as_ref().map(|previous| at - previous.at);
        let interval_s = observation
            .window_s
            .unwrap_or(ASSUMED_INTERVAL_S)
            .max(gap_s.unwrap_or(0.0).min(ASSUMED_INTERVAL_S));
        let fresh_until = at + (3.0 * interval_s).clamp(LEAST_FRESH_S, 240.0);
        let piling_up = self.record_backlogs(observation, fresh_until, now);
        let Some(mut rate_rps) = observation.rate_rps else { return Ok(false) };
        self.newest_at = Some(self.newest_at.map_or(at, |newest| newest.max(at)));
        if fresh_until < now {
            return Ok(false);
        }
        let mut doubted = false;
        if observation.rate_kind == RateKind::Completed {
            let errors_rps = observation.errors_rps.unwrap_or(0.0);
            doubted = doubtful || piling_up || errors_rps > 0.02 * rate_rps;
            let earlier_rps =
                previous.filter(|_| doubted).map_or(0.0, |previous| previous.rate_rps);
            rate_rps = (rate_rps + errors_rps).max(earlier_rps);
        }
        let was_fresh = !self.rates.is_empty();
        self.rates.insert(
            source.clone(),
            Sample { at, fresh_until, rate_rps, kind: observation.rate_kind },
        );
        let total = self.rates.values().map(|sample| sample.rate_rps).sum();
        let lateness_s =
            now - at + observation.window_s.unwrap_or(0.0) / 2.0 + gap_s.unwrap_or(0.0);
        let level = self.level.filter(|_| was_fresh).unwrap_or(Level {
            rate_rps: total,
            slope: 0.0,
            lateness_s,
            anchor: (now, total),
        });
        self.level = Some(level.updated(total, observation.window_s, lateness_s, now));
        if total > 0.0 {
            self.last_load_at = Some(now);
        }
        Ok(doubted)
    }

    /// Returns whether any backlog grew.
    fn record_backlogs(&mut self, observation: &Observation, fresh_until: f64, now: f64) -> bool {
        let mut grew = false;
        for stage in observation.stages.iter().filter(|_| fresh_until >= now) {
            let Some(backlog) = stage.backlog else { continue };
            let (until, by_stage) = self.backlogs.entry(observation.source.clone()).or_default();
            *until = fresh_until;
            grew |=
                backlog > by_stage.insert(stage.name.clone(), backlog).unwrap_or(0.0) * 1.1 + 1.0;
            if backlog > 0.0 {
                self.last_load_at = Some(now);
            }
        }
        grew
    }

    pub fn fresh_level(&self, now: f64) -> Option<Level> {
        self.level.filter(|_| self.rates.values().any(|sample| sample.fresh_until >= now))
    }

    pub fn counts_completions(&self) -> bool {
        self.rates.values().any(|sample| sample.kind == RateKind::Completed)
    }

    pub fn backlog(&self, stage: &str, now: f64) -> f64 {
        let fresh = self.backlogs.values().filter(|(fresh_until, _)| *fresh_until >= now);
        fresh.filter_map(|(_, by_stage)| by_stage.get(stage)).sum()
    }
}

impl Level {
    fn updated(mut self, rate_rps: f64, window_s: Option<f64>, lateness_s: f64, now: f64) -> Self {
        let surprise = rate_rps - self.rate_rps;
        let gain = window_s.map_or(1.0, |window_s| {
            let larger = rate_rps.max(self.rate_rps).max(1e-9);
            let usual = window_s / (SMOOTHING_REQUESTS / larger).min(LONGEST_SMOOTHING_S);
            // Past a few standard deviations of a Poisson count, it is no longer noise. A false
            // alarm costs most where counts are small.
            let deviations: f64 = if larger * window_s < 200.0 { 3.5 } else { 2.5 };
            let jump = 1.0
                - (deviations.powi(2) * larger / window_s / surprise.powi(2).max(1e-18)).powi(2);
            usual.max(jump).min(1.0)
        });
        self.rate_rps += gain * surprise;
        self.lateness_s += 0.2 * (lateness_s - self.lateness_s);
        let elapsed_s = now - self.anchor.0;
        if elapsed_s >= 1.0 {
            let latest = (self.rate_rps - self.anchor.1) / elapsed_s;
            self.slope += (latest - self.slope) * (1.0 - (-elapsed_s / TREND_S).exp());
            self.anchor = (now, self.rate_rps);
        }
        self
    }

    /// How much noisier than usual the level is, as a share, because there are few requests to
    /// count.
    pub fn noise(&self) -> f64 {
        let counted = (self.rate_rps * LONGEST_SMOOTHING_S).clamp(1.0, SMOOTHING_REQUESTS);
        (4.0 * (counted.sqrt().recip() - SMOOTHING_REQUESTS.sqrt().recip())).min(0.15)
    }

    /// The rate in `seconds` if a rise goes on. A step looks like a steep rise, hence the cap.
    pub fn ahead(&self, seconds: f64) -> f64 {
        (self.rate_rps + self.slope.max(0.0) * seconds).min(1.5 * self.rate_rps)
    }
}
