//! Finds the rows that a file had when it was last applied, and has no longer.
//!
//! Uploads add up, so a row that an upload lacks usually stays in force. It is withdrawn only when
//! the upload is plainly a new version of the file that the row came from:
//!
//! - the file has the same name, and still has one of the old version's rows; or
//! - the old version had no name, and this is just what was there before it added the row.
//!
//! Where it may be a new version, the rows stay and the user is told.

use std::collections::{HashMap, HashSet};

use crate::catalog::{Catalog, Layer, Measurement, Point, Series, SeriesKey};

#[derive(Debug, Default)]
pub struct Dropped<'a> {
    pub withdrawn: Vec<&'a Measurement>,
    /// Rows that still count, though the user may think that they have gone.
    pub doubtful: Vec<&'a Measurement>,
}

/// One file as it was in one upload.
type Version<'a> = (Option<i64>, Option<&'a str>);

fn version_of(layer: &Layer) -> Version<'_> {
    (layer.run.upload, layer.run.file.as_deref())
}

/// What the upload has in common with what is stored.
#[derive(Default)]
struct Overlap<'a> {
    /// The earlier versions of its named files.
    own: HashSet<Version<'a>>,
    /// The other files whose rows it repeats.
    repeated: HashSet<Version<'a>>,
    /// The latest upload that added one of those rows.
    newest: i64,
    has_news: bool,
    /// The stored points that it has rows for, with the files that those are in.
    given: HashMap<(&'a SeriesKey, u32), HashSet<Option<&'a str>>>,
}

impl<'a> Dropped<'a> {
    /// `given` are an upload's runs, `after` their series with those laid over them, and `names`
    /// the upload's files, empty ones included.
    pub fn of(
        catalog: &'a Catalog,
        given: &'a [(SeriesKey, Vec<Measurement>)],
        after: &[&Series],
        names: &[String],
    ) -> Self {
        let (mut overlap, mut dropped) = (Overlap::default(), Self::default());
        for ((key, runs), after) in given.iter().zip(after) {
            match catalog.series.get(key) {
                Some(before) => overlap.add(key, runs, before, after),
                None => overlap.has_news = true,
            }
        }
        if names.is_empty() && overlap.repeated.is_empty() {
            return dropped;
        }
        let mut unrelated: HashSet<&str> = names.iter().map(String::as_str).collect();
        unrelated.retain(|name| overlap.own.iter().all(|own| own.1 != Some(name)));
        let mut beside_repeated = Vec::new();
        for (key, series) in &catalog.series {
            for point in series.points() {
                let files = overlap.given.get(&(key, point.batch()));
                let is_gone = |layer: &&Layer| {
                    let version = version_of(layer);
                    overlap.own.contains(&version)
                        && files.is_none_or(|files| !files.contains(&version.1))
                };
                dropped.withdrawn.extend(point.layers().filter(is_gone).map(|layer| &layer.run));
                let left = point.layers().rfind(|layer| !is_gone(layer));
                let Some(left) = left.filter(|_| files.is_none()) else { continue };
                let is_a_copy = is_gone(&&point.top) && left.fingerprint == point.top.fingerprint;
                if is_a_copy || version_of(left).1.is_some_and(|name| unrelated.contains(name)) {
                    dropped.doubtful.push(&left.run);
                } else if overlap.repeated.contains(&version_of(&point.top)) {
                    beside_repeated.push(point);
                }
            }
        }
        let runs = beside_repeated.iter().map(|point| &point.top.run);
        match beside_repeated.iter().all(|point| overlap.goes_back_to_before(point)) {
            true => dropped.withdrawn.extend(runs),
            false => dropped.doubtful.extend(runs),
        }
        dropped
    }
}

impl<'a> Overlap<'a> {
    fn add(
        &mut self,
        key: &'a SeriesKey,
        runs: &'a [Measurement],
        before: &'a Series,
        after: &Series,
    ) {
        for repeats in runs.chunk_by(|a, b| a.batch == b.batch && a.file == b.file) {
            let run = &repeats[0];
            let Some((old, new)) = before.point(run.batch).zip(after.point(run.batch)) else {
                self.has_news = true;
                continue;
            };
            let file = run.file.as_deref();
            self.given.entry((key, run.batch)).or_default().insert(file);
            let is_repeated = old.top.fingerprint == new.top.fingerprint;
            self.has_news |= !is_repeated;
            match old.layers().find(|layer| file.is_some() && layer.run.file == run.file) {
                Some(own) => drop(self.own.insert(version_of(own))),
                None if is_repeated => {
                    self.repeated.insert(version_of(&old.top));
                    self.newest = self.newest.max(old.added_by);
                }
                None => {}
            }
        }
    }

    /// Whether an upload with no name added the point to just the rows that are sent now.
    fn goes_back_to_before(&self, point: &Point) -> bool {
        let was_added_by_it = version_of(&point.top) == (Some(point.added_by), None);
        was_added_by_it && point.added_by > self.newest && !self.has_news
    }
}

/// The first few, for a note.
pub fn listed(runs: &[&Measurement]) -> String {
    let one = |run: &&Measurement| {
        let file = run.file.as_ref().map(|file| format!(" (from {file})")).unwrap_or_default();
        format!("{} at batch {}{file}", SeriesKey::of(run), run.batch)
    };
    let more = runs.len().checked_sub(5).filter(|&more| more > 0);
    let more = more.map(|more| format!("{more} more"));
    Vec::from_iter(runs.iter().take(5).map(one).chain(more)).join(", ")
}
