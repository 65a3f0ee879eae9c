//! The one way in for measurements and benchmarks, whatever their format.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use super::dropped::Overlap;
use super::edit::to_json;
use super::oddity::oddity;
use super::{Change, Edit};
use crate::base::bounds::{
    MAX_BENCHMARKED_PROFILES, MAX_MODELS, MAX_PROFILE_BENCHMARKS, MAX_PROFILES,
    MAX_UPLOAD_BENCHMARKED_PROFILES, MAX_UPLOAD_BENCHMARKS, check_rows, check_stored,
};
use crate::base::cores::on_all_cores;
use crate::base::error::{Error, Result};
use crate::catalog::{
    Benchmark, Catalog, FITS_WORTH_A_THREAD, Hardware, Measurement, Model, Run, Series, SeriesKey,
    by_series, refit_all,
};
use crate::pipeline::StageSpec;

/// Runs in one stored row, which bounds the work of paging through history.
const RUNS_PER_PART: usize = 1000;

/// Valid runs, sorted into their series.
#[derive(Debug)]
pub struct Upload {
    series: Vec<(SeriesKey, Runs)>,
    /// If they are the rows of files: the names that those have. A program's list only ever adds.
    pub files: Option<Vec<String>>,
}

/// One upload's runs of one series.
#[derive(Debug, Default)]
struct Runs {
    measurements: Vec<Measurement>,
    benchmarks: Vec<Benchmark>,
}

#[derive(Debug)]
pub struct Part {
    pub key: SeriesKey,
    pub kind: &'static str,
    pub runs: usize,
    pub json: String,
}

#[derive(Debug, Clone, Default, Serialize, ToSchema)]
pub struct UploadSummary {
    /// The id by which it can be reverted. Null if nothing was stored, because all was current.
    pub upload: Option<i64>,
    pub measurements: usize,
    pub benchmarks: usize,
    /// How many profiles were fitted anew.
    pub profiles: usize,
    /// How many runs no longer count, because their rows have gone from their file.
    pub withdrawn: usize,
}

impl Upload {
    pub fn new(mut measurements: Vec<Measurement>, mut benchmarks: Vec<Benchmark>) -> Result<Self> {
        check_rows(measurements.len())?;
        check_in_upload("benchmarks", benchmarks.len(), MAX_UPLOAD_BENCHMARKS)?;
        admit(&mut measurements)?;
        admit(&mut benchmarks)?;
        let series = into_series(measurements, benchmarks);
        let benchmarked = series.iter().filter(|(_, runs)| !runs.benchmarks.is_empty()).count();
        check_in_upload("profiles with benchmarks", benchmarked, MAX_UPLOAD_BENCHMARKED_PROFILES)?;
        Ok(Self { series, files: None })
    }
}

fn check_in_upload(what: &str, count: usize, most: usize) -> Result<()> {
    if count > most {
        let message = format!("an upload holds at most {most} {what}, not {count}; split it");
        return Err(Error::invalid(message));
    }
    Ok(())
}

/// Validates the runs. Refuses, before they take memory, more models or profiles than could be
/// stored.
fn admit<R: Run>(runs: &mut [R]) -> Result<()> {
    for (index, run) in runs.iter_mut().enumerate() {
        run.validate().map_err(|error| error.within(format!("{} {}", R::KIND, index + 1)))?;
        run.set_upload(None);
    }
    let (mut models, mut profiles, mut last) = (HashSet::new(), HashSet::new(), None);
    for key in runs.iter().map(R::names) {
        if last.replace(key) != Some(key) {
            models.insert(key.0);
            profiles.insert(key);
            check_stored("models", models.len(), MAX_MODELS)?;
            check_stored("profiles", profiles.len(), MAX_PROFILES)?;
        }
    }
    Ok(())
}

fn into_series(
    measurements: Vec<Measurement>,
    benchmarks: Vec<Benchmark>,
) -> Vec<(SeriesKey, Runs)> {
    let measured = |(key, measurements)| (key, Runs { measurements, ..Runs::default() });
    let mut series = BTreeMap::from_iter(by_series(measurements).into_iter().map(measured));
    for (key, runs) in by_series(benchmarks) {
        series.entry(key).or_default().benchmarks = runs;
    }
    series.into_iter().collect()
}

/// One series with an upload's runs laid over it, and not yet refitted.
struct Draft {
    key: SeriesKey,
    series: Series,
    is_news: bool,
    parts: Vec<Part>,
}

impl Draft {
    fn of(catalog: &Catalog, upload: i64, key: &SeriesKey, runs: &Runs) -> Self {
        let series = catalog.series.get(key).map(|old| Series::clone(old)).unwrap_or_default();
        let mut draft = Self { key: key.clone(), series, is_news: false, parts: Vec::new() };
        draft.absorb(upload, &runs.measurements);
        draft.absorb(upload, &runs.benchmarks);
        draft
    }

    fn absorb<R: Run>(&mut self, upload: i64, runs: &[R]) {
        self.is_news |= self.series.absorb(upload, runs);
        self.parts.extend(runs.chunks(RUNS_PER_PART).map(|runs| Part {
            key: self.key.clone(),
            kind: R::KIND,
            runs: runs.len(),
            json: to_json(runs),
        }));
    }
}

/// Refuses more benchmarks than may be stored. What is over a limit already may still shrink.
fn check_room_for_benchmarks(catalog: &Catalog, drafts: &[Draft]) -> Result<()> {
    let (mut added, mut emptied) = (0, 0);
    for Draft { key, series, .. } in drafts {
        let before = catalog.series.get(key).map_or(0, |old| old.benchmarks().count());
        let after = series.benchmarks().count();
        if after > before.max(MAX_PROFILE_BENCHMARKS) {
            return Err(Error::invalid(format!(
                "{key} would have {after} benchmarks, and the limit is {MAX_PROFILE_BENCHMARKS}; \
                 send fewer, or withdraw or delete some"
            )));
        }
        added += usize::from(before == 0 && after > 0);
        emptied += usize::from(before > 0 && after == 0);
    }
    if added <= emptied {
        return Ok(());
    }
    let stored = catalog.series.values().filter(|series| series.has_benchmarks()).count();
    check_stored("profiles with benchmarks", stored + added - emptied, MAX_BENCHMARKED_PROFILES)
}

impl Edit {
    /// Stores and fits the upload, and creates the models and hardware that it names first.
    pub fn upload(
        &mut self,
        upload: &Upload,
        replace: bool,
        changes: &mut Vec<Change>,
    ) -> Result<UploadSummary> {
        let (catalog, id) = (&self.snapshot.catalog, self.snapshot.revision);
        let draft = |(key, runs): &(SeriesKey, Runs)| Draft::of(catalog, id, key, runs);
        let mut drafts = match upload.series.len() {
            ..FITS_WORTH_A_THREAD => upload.series.iter().map(draft).collect(),
            _ => on_all_cores(&upload.series, draft),
        };
        for Draft { key, series, .. } in drafts.iter().filter(|_| !replace) {
            let oddity = catalog.series.get(key).and_then(|before| oddity(before, series, id));
            oddity.iter().try_for_each(|oddity| self.refuse_if_in_use(key, oddity))?;
        }
        let summary = UploadSummary {
            measurements: upload.series.iter().map(|(_, runs)| runs.measurements.len()).sum(),
            benchmarks: upload.series.iter().map(|(_, runs)| runs.benchmarks.len()).sum(),
            withdrawn: self.withdraw(upload, &mut drafts),
            ..UploadSummary::default()
        };
        if !drafts.iter().any(|draft| draft.is_news) {
            return Ok(summary);
        }
        check_room_for_benchmarks(&self.snapshot.catalog, &drafts)?;
        refit_all(drafts.iter_mut().filter(|draft| draft.is_news).map(|draft| &mut draft.series));
        let (profiles, stored) = (drafts.len(), self.snapshot.catalog.series.len());
        for Draft { key, series, parts, .. } in drafts {
            if !self.snapshot.catalog.models.contains_key(&key.model) {
                changes.push(self.put(&Model { name: key.model.clone(), ..Model::default() })?);
            }
            if !self.snapshot.catalog.hardware.contains_key(&key.hardware) {
                changes.push(
                    self.put(&Hardware { name: key.hardware.clone(), ..Hardware::default() })?,
                );
            }
            Arc::make_mut(&mut self.snapshot.catalog).series.insert(key, Arc::new(series));
            self.writes.parts.extend(parts);
        }
        check_stored("profiles", self.snapshot.catalog.series.len(), MAX_PROFILES.max(stored))?;
        Ok(UploadSummary { upload: Some(id), profiles, ..summary })
    }

    /// Takes back the rows that have gone from the upload's files, as part of the upload, so that
    /// reverting it restores them. Returns how many there were.
    fn withdraw(&mut self, upload: &Upload, drafts: &mut Vec<Draft>) -> usize {
        let Some(names) = &upload.files else { return 0 };
        let (catalog, id) = (&self.snapshot.catalog, self.snapshot.revision);
        let mut overlap = Overlap::new(catalog, names);
        for ((key, runs), draft) in upload.series.iter().zip(drafts.iter()) {
            overlap.add(key, &runs.measurements, &draft.series);
            overlap.add(key, &runs.benchmarks, &draft.series);
        }
        let measurements = overlap.dropped::<Measurement>().into_withdrawals(&mut self.notes);
        let benchmarks = overlap.dropped::<Benchmark>().into_withdrawals(&mut self.notes);
        let count = measurements.len() + benchmarks.len();
        for (key, mut runs) in into_series(measurements, benchmarks) {
            match upload.series.binary_search_by(|(own, _)| own.cmp(&key)) {
                Ok(at) => {
                    runs.measurements.extend_from_slice(&upload.series[at].1.measurements);
                    runs.benchmarks.extend_from_slice(&upload.series[at].1.benchmarks);
                    drafts[at] = Draft::of(catalog, id, &key, &runs);
                }
                Err(_) => drafts.push(Draft::of(catalog, id, &key, &runs)),
            }
        }
        count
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
