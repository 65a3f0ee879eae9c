//! The one way in for measurements, whatever their format.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use super::dropped::{Dropped, listed};
use super::edit::to_json;
use super::{Change, Edit};
use crate::base::bounds::{MAX_MODELS, MAX_PROFILES, check_rows, check_stored};
use crate::base::cores::on_all_cores;
use crate::base::error::{Error, Result};
use crate::base::numbers::brief;
use crate::catalog::profile::Profile;
use crate::catalog::{Catalog, Hardware, Measurement, Model, Series, SeriesKey, by_series};
use crate::pipeline::StageSpec;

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
    /// If they are the rows of files: the names that those have. A program's list only ever adds.
    pub files: Option<Vec<String>>,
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
    /// How many measurements no longer count, because their rows have gone from their file.
    pub withdrawn: usize,
}

impl Upload {
    pub fn new(mut runs: Vec<Measurement>) -> Result<Self> {
        check_rows(runs.len())?;
        for (index, run) in runs.iter_mut().enumerate() {
            run.validate().map_err(|error| error.within(format!("measurement {}", index + 1)))?;
            (run.upload, run.repeats) = (None, None);
        }
        check_variety(&runs)?;
        Ok(Self { series: by_series(runs), files: None })
    }
}

/// Refuses, before they take memory, more models or profiles than could be stored.
fn check_variety(runs: &[Measurement]) -> Result<()> {
    let (mut models, mut profiles, mut last) = (HashSet::new(), HashSet::new(), None);
    for run in runs {
        let key = (&run.model, &run.hardware, &run.input);
        if last.replace(key) != Some(key) {
            models.insert(&run.model);
            profiles.insert(key);
            check_stored("models", models.len(), MAX_MODELS)?;
            check_stored("profiles", profiles.len(), MAX_PROFILES)?;
        }
    }
    Ok(())
}

/// One series with an upload's runs laid over it.
struct Fitted {
    key: SeriesKey,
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
        Self { key: key.clone(), series: Arc::new(series), is_news, oddity, parts }
    }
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
        let fit = |(key, runs): &(SeriesKey, Vec<Measurement>)| Fitted::of(catalog, id, key, runs);
        let mut fitted = match upload.series.len() {
            ..FITS_WORTH_A_THREAD => upload.series.iter().map(fit).collect(),
            _ => on_all_cores(&upload.series, fit),
        };
        for Fitted { key, oddity, .. } in fitted.iter().filter(|_| !replace) {
            oddity.iter().try_for_each(|oddity| self.refuse_if_in_use(key, oddity))?;
        }
        let withdrawn = self.withdraw(upload, &mut fitted);
        if !fitted.iter().any(|fitted| fitted.is_news) {
            return Ok(UploadSummary { upload: None, measurements, profiles: 0, withdrawn });
        }
        let (profiles, stored) = (fitted.len(), self.snapshot.catalog.series.len());
        for Fitted { key, series, parts, .. } in fitted {
            if !self.snapshot.catalog.models.contains_key(&key.model) {
                changes.push(self.put(&Model { name: key.model.clone(), ..Model::default() })?);
            }
            if !self.snapshot.catalog.hardware.contains_key(&key.hardware) {
                changes.push(
                    self.put(&Hardware { name: key.hardware.clone(), ..Hardware::default() })?,
                );
            }
            Arc::make_mut(&mut self.snapshot.catalog).series.insert(key, series);
            self.writes.parts.extend(parts);
        }
        check_stored("profiles", self.snapshot.catalog.series.len(), MAX_PROFILES.max(stored))?;
        Ok(UploadSummary { upload: Some(id), measurements, profiles, withdrawn })
    }

    /// Takes back the rows that have gone from the upload's files, as part of the upload, so that
    /// reverting it restores them. Returns how many there were.
    fn withdraw(&mut self, upload: &Upload, fitted: &mut Vec<Fitted>) -> usize {
        let Some(names) = &upload.files else { return 0 };
        let (catalog, id) = (&self.snapshot.catalog, self.snapshot.revision);
        let after = Vec::from_iter(fitted.iter().map(|fitted| &*fitted.series));
        let Dropped { withdrawn, doubtful } = Dropped::of(catalog, &upload.series, &after, names);
        if !doubtful.is_empty() {
            self.notes.push(format!(
                "These are not in the file, but still count: {}. If they are wrong, send each \
                 with `\"withdrawn\": true`.",
                listed(&doubtful)
            ));
        }
        if !withdrawn.is_empty() {
            let note = format!("No longer in the file, and so withdrawn: {}.", listed(&withdrawn));
            self.notes.push(note);
        }
        let withdrawal = |run: &&Measurement| {
            let SeriesKey { model, hardware, input } = SeriesKey::of(run);
            let (batch, file, withdrawn) = (run.batch, run.file.clone(), true);
            Measurement { model, hardware, input, batch, file, withdrawn, ..Measurement::default() }
        };
        for (key, mut runs) in by_series(withdrawn.iter().map(withdrawal).collect()) {
            match upload.series.binary_search_by(|(own, _)| own.cmp(&key)) {
                Ok(at) => {
                    runs.extend_from_slice(&upload.series[at].1);
                    fitted[at] = Fitted::of(catalog, id, &key, &runs);
                }
                Err(_) => fitted.push(Fitted::of(catalog, id, &key, &runs)),
            }
        }
        withdrawn.len()
    }

    fn refuse_if_in_use(&self, key: &SeriesKey, oddity: &str) -> Result<()> {
        let mut pipelines = self.snapshot.pipelines.values().map(|entry| &entry.spec);
        let keys = self.snapshot.catalog.keys_served_by(key);
        let uses_it = |stage: &StageSpec| keys.iter().any(|key| stage.uses(key));
        match pipelines.find(|pipeline| pipeline.stages.iter().any(uses_it)) {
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
        let old_ms = old.latency_ms(nearest);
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
