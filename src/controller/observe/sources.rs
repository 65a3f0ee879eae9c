//! Adds up what the sources report.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::level::Reading;
use crate::base::error::{Error, Result};
use crate::controller::{OPERATOR, Observation, PROMETHEUS};
use crate::pipeline::RateKind;

const MAX_SOURCES: usize = 256;
/// A source counts for three of its windows or reporting intervals, within these bounds.
const FRESH_S: (f64, f64) = (15.0, 240.0);
/// The interval assumed of a source that has given no window.
const ASSUMED_INTERVAL_S: f64 = 30.0;

/// Times are those of our clock at which reports came, so a sender's slow clock changes nothing.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sources(BTreeMap<String, Source>);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Source {
    /// By its own clock.
    observed_at: f64,
    rate: Option<Rate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    missed_share: Option<Fresh>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    backlogs: BTreeMap<String, Fresh>,
    last_at: f64,
    /// Whether its last report had the pools of each stage in it.
    sees_pods: bool,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Fresh {
    value: f64,
    until: f64,
}

impl Fresh {
    fn at(&self, now: f64) -> Option<f64> {
        (now <= self.until).then_some(self.value)
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Rate {
    rps: Fresh,
    kind: RateKind,
    first_at: f64,
    last_at: f64,
}

/// What one report adds.
#[derive(Debug, Clone, Copy)]
pub struct News {
    /// Since that source's last report.
    pub elapsed_s: f64,
    /// Of all sources together. None if the report has no rate.
    pub reading: Option<Reading>,
}

impl Sources {
    /// None for a report that a newer one from the same source has overtaken.
    pub fn record(
        &mut self,
        observation: &Observation,
        missed_share: Option<f64>,
        at: f64,
        now: f64,
    ) -> Result<Option<News>> {
        self.make_room(&observation.source, now)?;
        let is_outrun = observation.source == PROMETHEUS && self.has_rate_from(OPERATOR, now);
        if observation.source == OPERATOR && observation.rate_rps.is_some() {
            self.0.get_mut(PROMETHEUS).into_iter().for_each(|slower| slower.rate = None);
        }
        let is_new = !self.0.contains_key(&observation.source);
        let source = self.0.entry(observation.source.clone()).or_default();
        if at < source.observed_at {
            return Ok(None);
        }
        let window_s = observation.window_s.unwrap_or(ASSUMED_INTERVAL_S);
        let elapsed_s = if is_new { window_s } else { now - source.last_at };
        (source.observed_at, source.last_at) = (at, now);
        source.sees_pods = observation.stages.iter().all(|stage| stage.pools.is_some());
        let rate_gap_s = source.rate.map_or(window_s, |rate| now - rate.last_at);
        let fresh = |value, gap_s: f64| {
            // A longer silence was an outage, and not its interval.
            let interval_s = if gap_s > FRESH_S.1 { window_s } else { window_s.max(gap_s) };
            Fresh { value, until: now + (3.0 * interval_s).clamp(FRESH_S.0, FRESH_S.1) }
        };
        source.missed_share =
            missed_share.map(|share| fresh(share, elapsed_s)).or(source.missed_share);
        source.backlogs.retain(|_, backlog| backlog.until >= now);
        for stage in &observation.stages {
            let backlog =
                stage.backlog.map(|backlog| (stage.name.clone(), fresh(backlog, elapsed_s)));
            source.backlogs.extend(backlog);
        }
        let Some(offered_rps) = observation.offered_rps().filter(|_| !is_outrun) else {
            return Ok(Some(News { elapsed_s, reading: None }));
        };
        source.rate = Some(Rate {
            rps: fresh(offered_rps, rate_gap_s),
            kind: observation.rate_kind,
            first_at: source.rate.map_or(now, |rate| rate.first_at),
            last_at: now,
        });
        // Each of several sources brings a part of the news.
        let new_s = rate_gap_s.min(window_s) / self.rates(now).count() as f64;
        let reading =
            Reading { rate_rps: self.total_rps(now), new_s, window_s: observation.window_s };
        Ok(Some(News { elapsed_s, reading: Some(reading) }))
    }

    /// A silent source is remembered for a while, as its interval may just be long.
    fn make_room(&mut self, name: &str, now: f64) -> Result<()> {
        self.0.retain(|_, source| now - source.last_at <= FRESH_S.1);
        if self.0.len() >= MAX_SOURCES && !self.0.contains_key(name) {
            self.0.retain(|_, source| source.is_fresh(now));
        }
        if self.0.len() >= MAX_SOURCES && !self.0.contains_key(name) {
            let complaint = format!("is one too many: a pipeline takes {MAX_SOURCES} at a time");
            return Err(Error::field("source", complaint));
        }
        Ok(())
    }

    fn has_rate_from(&self, name: &str, now: f64) -> bool {
        self.0.get(name).and_then(|source| source.rate?.rps.at(now)).is_some()
    }

    pub fn gets_pods_from(&self, name: &str, now: f64) -> bool {
        self.0.get(name).is_some_and(|source| source.sees_pods && now - source.last_at <= FRESH_S.0)
    }

    fn rates(&self, now: f64) -> impl Iterator<Item = Rate> {
        self.0.values().filter_map(|source| source.rate).filter(move |rate| now <= rate.rps.until)
    }

    /// A source that has been silent since a new one appeared may have been replaced by it. So the
    /// two count once, until the older shows that it is still there.
    pub fn total_rps(&self, now: f64) -> f64 {
        let sum = |wanted: &dyn Fn(&Rate) -> bool| {
            self.rates(now).filter(wanted).fold(0.0, |sum, rate| sum + rate.rps.value)
        };
        let newest_start = self.rates(now).map(|rate| rate.first_at).fold(f64::MIN, f64::max);
        let is_silent = |rate: &Rate| rate.first_at < rate.last_at && rate.last_at < newest_start;
        let silent = self.rates(now).filter(is_silent);
        let silent_since = silent.map(|rate| rate.last_at).fold(f64::MAX, f64::min);
        let successors_rps = sum(&|rate| rate.first_at > silent_since && !is_silent(rate));
        sum(&|_| true) - sum(&is_silent).min(successors_rps)
    }

    /// When the last of the rates stops counting.
    pub fn fresh_until(&self) -> Option<f64> {
        self.0.values().filter_map(|source| Some(source.rate?.rps.until)).reduce(f64::max)
    }

    /// Whether the source gives the whole load, as far as is known.
    pub fn is_alone(&self, name: &str) -> bool {
        let has_company =
            self.0.iter().any(|(other, source)| other != name && source.rate.is_some());
        !has_company && (name.is_empty() || self.0.contains_key(name))
    }

    pub fn counts_completions(&self, now: f64) -> bool {
        self.rates(now).any(|rate| rate.kind == RateKind::Completed)
    }

    pub fn backlog(&self, stage: &str, now: f64) -> f64 {
        let fresh = self.0.values().filter_map(|source| source.backlogs.get(stage)?.at(now));
        fresh.fold(0.0, |sum, backlog| sum + backlog)
    }

    /// How many sources report latency, and so share the time between them.
    pub fn latency_sources(&self, now: f64) -> f64 {
        self.0.values().filter_map(|source| source.missed_share?.at(now)).count() as f64
    }

    /// The mean over the sources that report it, by their rates.
    pub fn missed_share(&self, now: f64) -> Option<f64> {
        let (mut missed, mut total) = (0.0, 0.0);
        for source in self.0.values() {
            let Some(share) = source.missed_share.and_then(|share| share.at(now)) else { continue };
            let weight = source.rate.map_or(1.0, |rate| rate.rps.value.max(1e-9));
            missed += weight * share;
            total += weight;
        }
        (total > 0.0).then(|| missed / total)
    }
}

impl Source {
    fn is_fresh(&self, now: f64) -> bool {
        let rate = self.rate.map(|rate| rate.rps);
        let mut figures = self.backlogs.values().chain(&rate).chain(&self.missed_share);
        figures.any(|figure| now <= figure.until)
    }
}
