//! Which measurements count: for each batch size, the newest upload's, combined by their median.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::{Layer, Measurement, Point};
use crate::base::numbers::median;
use crate::catalog::profile::Profile;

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

impl Series {
    pub fn current(&self) -> impl Iterator<Item = &Measurement> + Clone {
        self.points.iter().map(|point| &point.top.run)
    }

    pub fn points(&self) -> &[Point] {
        &self.points
    }

    pub fn point(&self, batch: u32) -> Option<&Point> {
        Some(&self.points[self.points.binary_search_by_key(&batch, Point::batch).ok()?])
    }

    /// Lays one upload's runs over the current ones. Returns whether any of them was news.
    /// Call `refit` after the last upload.
    pub fn absorb(&mut self, upload: i64, runs: &[Measurement]) -> bool {
        let (withdrawn, mut by_batch): (Vec<_>, Vec<_>) =
            runs.iter().partition(|run| run.withdrawn);
        let mut news = self.withdraw(&withdrawn);
        by_batch.sort_by_key(|run| run.batch);
        let same_batch = || by_batch.chunk_by(|a, b| a.batch == b.batch);
        let known = self.points.len();
        self.points.reserve_exact(same_batch().count().saturating_sub(known));
        for repeats in same_batch() {
            let layer = Layer { run: combine(upload, repeats), fingerprint: fingerprint(repeats) };
            match self.points[..known].binary_search_by_key(&layer.run.batch, Point::batch) {
                Ok(at) => news |= self.points[at].cover_with(layer),
                Err(_) => self.points.push(Point::new(layer, upload)),
            }
        }
        self.points.sort_unstable_by_key(Point::batch);
        news || self.points.len() > known
    }

    /// Returns whether any of the sizes had a measurement.
    fn withdraw(&mut self, withdrawals: &[&Measurement]) -> bool {
        if !withdrawals.iter().any(|run| self.point(run.batch).is_some()) {
            return false;
        }
        let mut points = BTreeMap::from_iter(self.points.drain(..).map(|at| (at.batch(), at)));
        for run in withdrawals {
            let left = points.remove(&run.batch).and_then(|at| at.without(run.file.as_deref()));
            points.extend(left.map(|left| (run.batch, left)));
        }
        self.points = points.into_values().collect();
        true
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
