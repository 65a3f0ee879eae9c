//! All that is known of one model on one hardware: the runs that count, and their fit.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Benchmark, Measurement, Points, Run};
use crate::base::cores::for_each_on_all_cores;
use crate::catalog::engine_profile::EngineProfile;
use crate::catalog::profile::Profile;

/// Measurements fit in microseconds, so a few are done before a thread has started.
pub const FITS_WORTH_A_THREAD: usize = 256;

/// Names one profile.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SeriesKey {
    pub model: String,
    pub hardware: String,
    pub input: Option<String>,
}

impl SeriesKey {
    pub fn of(run: &impl Run) -> Self {
        let (model, hardware, input) = run.names();
        Self { model: model.into(), hardware: hardware.into(), input: input.map(Into::into) }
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

/// Sorts runs into their series, keeping their order within each.
pub fn by_series<R: Run>(runs: Vec<R>) -> Vec<(SeriesKey, Vec<R>)> {
    // Files come in stretches of one series, and sorting those moves far less than sorting runs.
    let lengths = Vec::from_iter(runs.chunk_by(|a, b| a.names() == b.names()).map(<[_]>::len));
    let (mut runs, mut series) = (runs.into_iter(), BTreeMap::<SeriesKey, Vec<R>>::new());
    for length in lengths {
        let key = SeriesKey::of(&runs.as_slice()[0]);
        series.entry(key).or_default().extend(runs.by_ref().take(length));
    }
    series.into_iter().collect()
}

/// The current runs of one model on one hardware and input class, and their fit.
#[derive(Debug, Clone, Default)]
pub struct Series {
    pub(super) measurements: Points<Measurement>,
    /// Only where there is no input class.
    pub(super) benchmarks: Points<Benchmark>,
    /// Absent while no usable measurement has succeeded.
    pub profile: Option<Arc<Profile>>,
    /// Absent without benchmarks.
    pub engine: Option<Arc<EngineProfile>>,
}

impl Series {
    /// The measurements that count, in rising order of batch size.
    pub fn current(&self) -> impl Iterator<Item = &Measurement> + Clone {
        self.measurements.runs()
    }

    /// The benchmarks that count: those at a rate, and then those at a concurrency, each rising.
    pub fn benchmarks(&self) -> impl Iterator<Item = &Benchmark> + Clone {
        self.benchmarks.runs()
    }

    pub fn has_benchmarks(&self) -> bool {
        self.benchmarks().next().is_some()
    }

    pub fn has_history(&self) -> bool {
        self.measurements.has_history || self.benchmarks.has_history
    }

    /// Lays one upload's runs over the current ones. Returns whether any of them was news.
    /// Call `refit` after the last upload.
    pub fn absorb<R: Run>(&mut self, upload: i64, runs: &[R]) -> bool {
        R::points_mut(self).absorb(upload, runs)
    }

    /// Takes over the fit of `old` if that was of the same runs. Returns whether it did.
    pub fn keep_fit_of(&mut self, old: &Self) -> bool {
        let is_same = self.current().eq(old.current()) && self.benchmarks().eq(old.benchmarks());
        if is_same {
            let Self { measurements, benchmarks, .. } = std::mem::take(self);
            *self = Self { measurements, benchmarks, ..old.clone() };
        }
        is_same
    }

    pub fn refit(&mut self) {
        self.profile = Profile::fit(self.current()).map(Arc::new);
        self.engine = EngineProfile::fit(self.benchmarks(), false);
    }
}

/// Refits them on all cores if that pays, as it does from two with benchmarks.
pub fn refit_all<'a>(all: impl IntoIterator<Item = &'a mut Series>) {
    let all = Vec::from_iter(all);
    let benchmarked = all.iter().filter(|series| series.has_benchmarks()).count();
    match benchmarked > 1 || all.len() >= FITS_WORTH_A_THREAD {
        true => for_each_on_all_cores(all, Series::refit),
        false => all.into_iter().for_each(Series::refit),
    }
}
