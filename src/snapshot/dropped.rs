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

use crate::catalog::{Catalog, Layer, Point, Run, Series, SeriesKey};

pub struct Dropped<'a, R> {
    withdrawn: Vec<&'a R>,
    /// Rows that still count, though the user may think that they have gone.
    doubtful: Vec<&'a R>,
}

/// One file as it was in one upload.
type Version<'a> = (Option<i64>, Option<&'a str>);

fn version_of<R: Run>(layer: &Layer<R>) -> Version<'_> {
    (layer.run.upload(), layer.run.file())
}

/// A stored point: its series, its kind of run, and its place among those.
type Place<'a> = (&'a SeriesKey, &'static str, usize);

/// What an upload has in common with what is stored.
pub struct Overlap<'a> {
    catalog: &'a Catalog,
    /// The upload's files, empty ones included.
    names: &'a [String],
    /// The earlier versions of its named files.
    own: HashSet<Version<'a>>,
    /// The other files whose rows it repeats.
    repeated: HashSet<Version<'a>>,
    /// The latest upload that added one of those rows.
    newest: i64,
    has_news: bool,
    /// The stored points that it has rows for, with the files that those are in.
    given: HashMap<Place<'a>, HashSet<Option<&'a str>>>,
}

impl<'a> Overlap<'a> {
    pub fn new(catalog: &'a Catalog, names: &'a [String]) -> Self {
        let (own, repeated, given) = Default::default();
        Self { catalog, names, own, repeated, newest: 0, has_news: false, given }
    }

    /// `runs` are the upload's for one series, and `after` that series with them laid over it.
    pub fn add<R: Run>(&mut self, key: &'a SeriesKey, runs: &'a [R], after: &Series) {
        let Some(before) = self.catalog.series.get(key) else {
            self.has_news = true;
            return;
        };
        for repeats in runs.chunk_by(|a, b| a.setting() == b.setting() && a.file() == b.file()) {
            let (setting, file) = (repeats[0].setting(), repeats[0].file());
            let found = R::points(before).find(&setting).zip(R::points(after).find(&setting));
            let Some(((at, old), (_, new))) = found else {
                self.has_news = true;
                continue;
            };
            self.given.entry((key, R::KIND, at)).or_default().insert(file);
            let is_repeated = old.top.fingerprint == new.top.fingerprint;
            self.has_news |= !is_repeated;
            match old.layers().find(|layer| file.is_some() && layer.run.file() == file) {
                Some(own) => drop(self.own.insert(version_of(own))),
                None if is_repeated => {
                    self.repeated.insert(version_of(&old.top));
                    self.newest = self.newest.max(old.added_by);
                }
                None => {}
            }
        }
    }

    /// The stored runs of one kind that the upload lacks. Call it after the last `add`.
    pub fn dropped<R: Run>(&self) -> Dropped<'a, R> {
        let mut dropped = Dropped { withdrawn: Vec::new(), doubtful: Vec::new() };
        if self.names.is_empty() && self.repeated.is_empty() {
            return dropped;
        }
        let mut unrelated: HashSet<&str> = self.names.iter().map(String::as_str).collect();
        unrelated.retain(|name| self.own.iter().all(|own| own.1 != Some(name)));
        let mut beside_repeated = Vec::new();
        for (key, series) in &self.catalog.series {
            for (at, point) in R::points(series).all().iter().enumerate() {
                let files = self.given.get(&(key, R::KIND, at));
                let is_gone = |layer: &&Layer<R>| {
                    let version = version_of(layer);
                    self.own.contains(&version)
                        && files.is_none_or(|files| !files.contains(&version.1))
                };
                dropped.withdrawn.extend(point.layers().filter(is_gone).map(|layer| &layer.run));
                let left = point.layers().rfind(|layer| !is_gone(layer));
                let Some(left) = left.filter(|_| files.is_none()) else { continue };
                let is_a_copy = is_gone(&&point.top) && left.fingerprint == point.top.fingerprint;
                if is_a_copy || version_of(left).1.is_some_and(|name| unrelated.contains(name)) {
                    dropped.doubtful.push(&left.run);
                } else if self.repeated.contains(&version_of(&point.top)) {
                    beside_repeated.push(point);
                }
            }
        }
        let runs = beside_repeated.iter().map(|point| &point.top.run);
        match beside_repeated.iter().all(|point| self.goes_back_to_before(point)) {
            true => dropped.withdrawn.extend(runs),
            false => dropped.doubtful.extend(runs),
        }
        dropped
    }

    /// Whether an upload with no name added the point to just the rows that are sent now.
    fn goes_back_to_before<R: Run>(&self, point: &Point<R>) -> bool {
        let was_added_by_it = version_of(&point.top) == (Some(point.added_by), None);
        was_added_by_it && point.added_by > self.newest && !self.has_news
    }
}

impl<R: Run> Dropped<'_, R> {
    /// The rows that take back what has gone. The user is told of those, and of the doubtful.
    pub fn into_withdrawals(self, notes: &mut Vec<String>) -> Vec<R> {
        let Self { withdrawn, doubtful } = self;
        if !doubtful.is_empty() {
            notes.push(format!(
                "These are not in the file, but still count: {}. If they are wrong, send each \
                 with `\"withdrawn\": true`.",
                listed(&doubtful)
            ));
        }
        if !withdrawn.is_empty() {
            notes.push(format!("No longer in the file, and so withdrawn: {}.", listed(&withdrawn)));
        }
        withdrawn.into_iter().map(R::withdrawal).collect()
    }
}

/// The first few, for a note.
fn listed<R: Run>(runs: &[&R]) -> String {
    let one = |&run: &&R| {
        let file = run.file().map(|file| format!(" (from {file})")).unwrap_or_default();
        format!("{} at {}{file}", SeriesKey::of(run), run.setting())
    };
    let more = runs.len().checked_sub(5).filter(|&more| more > 0);
    let more = more.map(|more| format!("{more} more"));
    Vec::from_iter(runs.iter().take(5).map(one).chain(more)).join(", ")
}
