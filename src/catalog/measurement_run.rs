//! How measurements are stored: one for each batch size, with repeats combined by their median.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::{Measurement, Points, Run, Series, SeriesKey, Setting};
use crate::base::error::Result;
use crate::base::numbers::median;

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub struct BatchSize(u32);

impl Setting for BatchSize {
    fn level(&self) -> u32 {
        self.0
    }

    fn distance(&self, other: &Self) -> Option<f64> {
        (self == other).then_some(0.0)
    }
}

impl std::fmt::Display for BatchSize {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "batch {}", self.0)
    }
}

impl Run for Measurement {
    const KIND: &'static str = "measurement";
    type Setting = BatchSize;

    fn names(&self) -> (&str, &str, Option<&str>) {
        (&self.model, &self.hardware, self.input.as_deref())
    }

    fn setting(&self) -> BatchSize {
        BatchSize(self.batch)
    }

    fn validate(&self) -> Result<()> {
        self.validate()
    }

    fn upload(&self) -> Option<i64> {
        self.upload
    }

    fn set_upload(&mut self, upload: Option<i64>) {
        (self.upload, self.repeats) = (upload, None);
    }

    fn file(&self) -> Option<&str> {
        self.file.as_deref()
    }

    fn set_file(&mut self, file: Option<Arc<str>>) {
        self.file = file;
    }

    fn is_withdrawn(&self) -> bool {
        self.withdrawn
    }

    fn withdrawal(&self) -> Self {
        let SeriesKey { model, hardware, input } = SeriesKey::of(self);
        let (batch, file) = (self.batch, self.file.clone());
        Self { model, hardware, input, batch, file, withdrawn: true, ..Self::default() }
    }

    fn is_estimated(&self) -> bool {
        self.estimated
    }

    fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for (at, figure) in self.figures().into_iter().enumerate() {
            figure.into_iter().for_each(|figure| (at, figure.to_bits()).hash(&mut hasher));
        }
        (&self.error, self.estimated, self.measured_at).hash(&mut hasher);
        hasher.finish()
    }

    fn combine(upload: i64, repeats: &[&Self]) -> (Self, Vec<Self>) {
        (median_run(upload, repeats), Vec::new())
    }

    fn points(series: &Series) -> &Points<Self> {
        &series.measurements
    }

    fn points_mut(series: &mut Series) -> &mut Points<Self> {
        &mut series.measurements
    }
}

fn median_run(upload: i64, repeats: &[&Measurement]) -> Measurement {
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
