//! The one way in for measurements, whatever their format.

use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use super::edit::to_json;
use super::{Change, Edit};
use crate::bounds::check_rows;
use crate::catalog::{Catalog, Hardware, Measurement, Model, Series, SeriesKey, by_series};
use crate::error::{Error, Result};
use crate::numbers::brief;
use crate::profile::Profile;

/// Runs in one stored row, which bounds the work of paging through history.
const RUNS_PER_PART: usize = 1000;
const FITS_WORTH_A_THREAD: usize = 256;
/// Beyond these ratios to a profile in use, a mix-up of files or units is likelier than a change.
const FASTEST_RATIO: f64 = 0.5;
const SLOWEST_RATIO: f64 = 10.0;

/// Valid measurements, sorted into their series.
#[derive(Debug)]
pub struct Upload {
    series: Vec<(SeriesKey, Vec<Measurement>)>,
}

#[derive(Debug)]
pub struct Part {
    pub key: SeriesKey,
    pub runs: usize,
    pub json: String,
}

#[derive(Debug, Clone, Default, Serialize, ToSchema)]
pub struct UploadSummary {
    /// The id by which it can be reverted. Null if nothing was stored, because all was current.
    pub upload: Option<i64>,
    pub measurements: usize,
    /// How many profiles were fitted anew.
    pub profiles: usize,
}

impl Upload {
    pub fn new(mut runs: Vec<Measurement>) -> Result<Self> {
        check_rows(runs.len())?;
        for (index, run) in runs.iter_mut().enumerate() {
            run.validate().map_err(|error| error.within(format!("measurement {}", index + 1)))?;
            (run.upload, run.repeats) = (None, None);
        }
        Ok(Self { series: by_series(runs) })
    }
}

/// One series with an upload's runs laid over it.
struct Fitted {
    series: Arc<Series>,
    is_news: bool,
    oddity: Option<String>,
    parts: Vec<Part>,
}

impl Fitted {
    fn of(catalog: &Catalog, upload: i64, key: &SeriesKey, runs: &[Measurement]) -> Self {
        let mut series = catalog.series.get(key).map(|old| Series::clone(old)).unwrap_or_default();
        let is_news = series.absorb(upload, runs);
        let fresh = series.current().filter(|run| run.upload == Some(upload));
        let oddity = series.profile.as_ref().and_then(|old| oddity(old, fresh));
        series.refit();
        let part =
            |runs: &[Measurement]| Part { key: key.clone(), runs: runs.len(), json: to_json(runs) };
        let parts = runs.chunks(RUNS_PER_PART).map(part).collect();
        Self { series: Arc::new(series), is_news, oddity, parts }
    }
}

/// Maps `items`, keeping their order. A short list is not worth a thread.
fn on_all_cores<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    if items.len() < FITS_WORTH_A_THREAD {
        return items.iter().map(work).collect();
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(cores));
        let threads = Vec::from_iter(
            shares.map(|share| scope.spawn(|| Vec::from_iter(share.iter().map(&work)))),
        );
        threads
            .into_iter()
            .flat_map(|thread| thread.join().expect("a fit does not panic"))
            .collect()
    })
}

impl Edit {
    /// Stores and fits the upload, and creates the models and hardware that it names first.
    pub fn upload(
        &mut self,
        upload: &Upload,
        replace: bool,
        changes: &mut Vec<Change>,
    ) -> Result<UploadSummary> {
        let id = self.snapshot.revision;
        let measurements = upload.series.iter().map(|(_, runs)| runs.len()).sum();
        let catalog = &self.snapshot.catalog;
        let fitted = on_all_cores(&upload.series, |(key, runs)| Fitted::of(catalog, id, key, runs));
        for ((key, _), fitted) in upload.series.iter().zip(&fitted).filter(|_| !replace) {
            fitted.oddity.iter().try_for_each(|oddity| self.refuse_if_in_use(key, oddity))?;
        }
        if !fitted.iter().any(|fitted| fitted.is_news) {
            return Ok(UploadSummary { upload: None, measurements, profiles: 0 });
        }
        for ((key, _), Fitted { series, parts, .. }) in upload.series.iter().zip(fitted) {
            if !self.snapshot.catalog.models.contains_key(&key.model) {
                changes.push(self.put(&Model { name: key.model.clone(), ..Model::default() })?);
            }
            if !self.snapshot.catalog.hardware.contains_key(&key.hardware) {
                changes.push(
                    self.put(&Hardware { name: key.hardware.clone(), ..Hardware::default() })?,
                );
            }
            Arc::make_mut(&mut self.snapshot.catalog).series.insert(key.clone(), series);
            self.writes.parts.extend(parts);
        }
        Ok(UploadSummary { upload: Some(id), measurements, profiles: upload.series.len() })
    }

    fn refuse_if_in_use(&self, key: &SeriesKey, oddity: &str) -> Result<()> {
        let mut pipelines = self.snapshot.pipelines.values().map(|entry| &entry.spec);
        match pipelines.find(|pipeline| pipeline.stages.iter().any(|stage| stage.uses(key))) {
            None => Ok(()),
            Some(user) => Err(Error::conflict(format!(
                "{key} {oddity}, and pipeline `{}` uses that profile; check the file and its \
                 units, or send it again with `replace=true`",
                user.name
            ))),
        }
    }
}

/// Describes the first run that is implausible beside the old profile.
fn oddity<'a>(old: &Profile, mut runs: impl Iterator<Item = &'a Measurement>) -> Option<String> {
    if old.fit.estimated_batches.len() == old.fit.measured_batches.len() {
        return None;
    }
    runs.find_map(|run| {
        let new_ms = run.latency_ms.filter(|_| run.error.is_none())?;
        let nearest = run.batch.clamp(old.fit.min_batch, old.fit.max_batch);
        let old_ms = old.curve.at(f64::from(nearest)).latency_ms;
        // Outside the old range, anything between level and proportional is plausible.
        let scaled_ms = old_ms * f64::from(run.batch) / f64::from(nearest);
        let odd = new_ms < FASTEST_RATIO * old_ms.min(scaled_ms)
            || new_ms > SLOWEST_RATIO * old_ms.max(scaled_ms);
        odd.then(|| {
            format!(
                "now takes {new_ms} ms at batch {}, against {} ms at batch {nearest}",
                run.batch,
                brief(old_ms)
            )
        })
    })
}
