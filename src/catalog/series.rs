//! Which measurements count: for each batch size, the newest upload's, combined by their median.

use std::collections::{BTreeMap, BTreeSet};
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

impl SeriesKey {
    pub fn of(run: &Measurement) -> Self {
        Self { model: run.model.clone(), hardware: run.hardware.clone(), input: run.input.clone() }
    }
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
pub fn by_series(runs: Vec<Measurement>) -> Vec<(SeriesKey, Vec<Measurement>)> {
    // Files come in stretches of one series, and sorting those moves far less than sorting runs.
    let same = |a: &Measurement, b: &Measurement| {
        (&a.model, &a.hardware, &a.input) == (&b.model, &b.hardware, &b.input)
    };
    let lengths: Vec<usize> = runs.chunk_by(same).map(<[_]>::len).collect();
    let (mut runs, mut series) = (runs.into_iter(), BTreeMap::<SeriesKey, Vec<Measurement>>::new());
    for length in lengths {
        let key = SeriesKey::of(&runs.as_slice()[0]);
        series.entry(key).or_default().extend(runs.by_ref().take(length));
    }
    series.into_iter().collect()
}

/// The current measurements of one model on one hardware and input class, and their fit.
#[derive(Debug, Clone, Default)]
pub struct Series {
    /// In rising order of batch size.
    points: Vec<Point>,
    /// Absent while no usable run has succeeded.
    pub profile: Option<Arc<Profile>>,
}

#[derive(Debug, Clone)]
struct Point {
    combined: Measurement,
    /// Tells the same runs, sent again, from other runs with the same median.
    fingerprint: u64,
    /// The upload that first gave these runs. Later ones may have repeated them.
    since: i64,
    /// What counted until a file overwrote it, and counts again if the file drops the row.
    covered: Option<Box<Point>>,
}

impl Point {
    /// Takes the place of `old`. Returns whether that is news.
    fn replace(mut self, old: &mut Self) -> bool {
        let (file, is_same) = (&self.combined.file, self.fingerprint == old.fingerprint);
        let is_of_another_file = file.is_some() && *file != old.combined.file;
        if self.combined.estimated && !old.combined.estimated {
            return true;
        }
        if is_same {
            self.since = old.since;
            self.combined.file = file.clone().or(old.combined.file.take());
        }
        let covered = old.covered.take();
        let old_point = std::mem::replace(old, self);
        old.covered = match is_of_another_file && !is_same {
            true => Some(Box::new(old_point)),
            false => covered.filter(|_| old.combined.file.is_some()),
        };
        !is_same || is_of_another_file
    }
}

impl Series {
    pub fn current(&self) -> impl Iterator<Item = &Measurement> {
        self.points.iter().map(|point| &point.combined)
    }

    /// Each measurement that counts, with the upload that first gave it.
    pub fn current_since(&self) -> impl Iterator<Item = (&Measurement, i64)> {
        self.points.iter().map(|point| (&point.combined, point.since))
    }

    /// Lays one upload's runs over the current ones. Returns whether any of them was news.
    /// Call `refit` after the last upload.
    pub fn absorb(&mut self, upload: i64, runs: &[Measurement]) -> bool {
        let (withdrawn, mut by_batch): (Vec<_>, Vec<_>) =
            runs.iter().partition(|run| run.withdrawn);
        let mut news = self.withdraw(&withdrawn.iter().map(|run| run.batch).collect());
        by_batch.sort_by_key(|run| run.batch);
        let same_batch = || by_batch.chunk_by(|a, b| a.batch == b.batch);
        let known = self.points.len();
        self.points.reserve_exact(same_batch().count().saturating_sub(known));
        for repeats in same_batch() {
            let (combined, fingerprint) = (combine(upload, repeats), fingerprint(repeats));
            let place = self.points[..known]
                .binary_search_by_key(&combined.batch, |old| old.combined.batch);
            let point = Point { combined, fingerprint, since: upload, covered: None };
            match place {
                Ok(at) => news |= point.replace(&mut self.points[at]),
                Err(_) => self.points.push(point),
            }
        }
        self.points.sort_unstable_by_key(|point| point.combined.batch);
        news || self.points.len() > known
    }

    /// Returns whether any of the sizes had a measurement.
    fn withdraw(&mut self, batches: &BTreeSet<u32>) -> bool {
        let chosen = self.points.extract_if(.., |point| batches.contains(&point.combined.batch));
        let gone: Vec<Point> = chosen.collect();
        let is_news = !gone.is_empty();
        self.points.extend(gone.into_iter().filter_map(|point| Some(*point.covered?)));
        self.points.sort_unstable_by_key(|point| point.combined.batch);
        is_news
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
        for (at, figure) in run.figures().into_iter().enumerate() {
            figure.into_iter().for_each(|figure| (at, figure.to_bits()).hash(&mut hasher));
        }
        (&run.error, run.estimated, run.measured_at).hash(&mut hasher);
        hasher.finish()
    };
    repeats.iter().map(hash).fold(0, u64::wrapping_add)
}
