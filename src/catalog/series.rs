//! Which measurements count: for each batch size, the newest upload's, combined by their median.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::Measurement;
use crate::numbers::median;
use crate::profile::Profile;

/// Names one profile.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SeriesKey {
    pub model: String,
    pub hardware: String,
    pub input: Option<String>,
}

impl std::fmt::Display for SeriesKey {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "`{}` on `{}`", self.model, self.hardware)?;
        match &self.input {
            Some(input) => write!(out, " with input `{input}`"),
            None => Ok(()),
        }
    }
}

/// Sorts measurements into their series, keeping their order within each.
pub fn by_series(mut runs: Vec<Measurement>) -> Vec<(SeriesKey, Vec<Measurement>)> {
    fn key(run: &Measurement) -> (&str, &str, Option<&str>) {
        (&run.model, &run.hardware, run.input.as_deref())
    }
    runs.sort_by(|a, b| key(a).cmp(&key(b)));
    let lengths: Vec<usize> = runs.chunk_by(|a, b| key(a) == key(b)).map(<[_]>::len).collect();
    let mut runs = runs.into_iter();
    let series = lengths.into_iter().map(|length| {
        let runs: Vec<Measurement> = runs.by_ref().take(length).collect();
        let Measurement { model, hardware, input, .. } = runs[0].clone();
        (SeriesKey { model, hardware, input }, runs)
    });
    series.collect()
}

/// The current measurements of one model on one hardware and input class, and their fit.
#[derive(Debug, Clone, Default)]
pub struct Series {
    points: BTreeMap<u32, Point>,
    /// Absent while no usable run has succeeded.
    pub profile: Option<Arc<Profile>>,
}

#[derive(Debug, Clone)]
struct Point {
    combined: Measurement,
    /// Tells the same runs, sent again, from other runs with the same median.
    fingerprint: u64,
}

impl Series {
    pub fn current(&self) -> impl Iterator<Item = &Measurement> {
        self.points.values().map(|point| &point.combined)
    }

    /// Lays one upload's runs over the current ones. Returns whether any of them was news.
    /// Call `refit` after the last upload.
    pub fn absorb(&mut self, upload: i64, runs: &[Measurement]) -> bool {
        let mut by_batch: Vec<&Measurement> = runs.iter().collect();
        by_batch.sort_by_key(|run| run.batch);
        let mut news = false;
        for repeats in by_batch.chunk_by(|a, b| a.batch == b.batch) {
            let point =
                Point { combined: combine(upload, repeats), fingerprint: fingerprint(repeats) };
            let batch = point.combined.batch;
            let old = self.points.get(&batch);
            news |= old.is_none_or(|old| old.fingerprint != point.fingerprint);
            if !point.combined.estimated || old.is_none_or(|old| old.combined.estimated) {
                self.points.insert(batch, point);
            }
        }
        news
    }

    pub fn refit(&mut self) {
        self.profile = Profile::fit(self.current()).map(Arc::new);
    }
}

fn combine(upload: i64, repeats: &[&Measurement]) -> Measurement {
    let all_estimated = repeats.iter().all(|run| run.estimated);
    let counted = || repeats.iter().copied().filter(move |run| run.estimated == all_estimated);
    let successes = || counted().filter(|run| run.error.is_none());
    // A batch that ran out of memory even once will do so in production.
    let failure = counted().find(|run| run.ran_out_of_memory());
    let chosen = failure.or(successes().next()).or(counted().next()).unwrap_or(repeats[0]);
    let mut combined = Measurement { upload: Some(upload), repeats: Some(1), ..chosen.clone() };
    if combined.error.is_none() && repeats.len() > 1 {
        for (at, figure) in combined.figures_mut().into_iter().enumerate() {
            *figure = median(successes().filter_map(|run| run.figures()[at]));
        }
        combined.window = None;
        combined.measured_at = successes().filter_map(|run| run.measured_at).max();
        combined.repeats = Some(successes().count() as u32);
    }
    combined
}

/// A sum of hashes, so that the order of the rows does not matter.
fn fingerprint(repeats: &[&Measurement]) -> u64 {
    let hash = |run: &&Measurement| {
        let mut hasher = std::hash::DefaultHasher::new();
        run.figures().map(|figure| figure.map(f64::to_bits)).hash(&mut hasher);
        (&run.error, run.estimated, run.measured_at).hash(&mut hasher);
        hasher.finish()
    };
    repeats.iter().map(hash).fold(0, u64::wrapping_add)
}
