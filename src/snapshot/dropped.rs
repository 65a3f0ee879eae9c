//! Finds the rows that a file had when it was last applied, and has no longer.
//!
//! Uploads add up, so a row that an upload lacks usually stays in force. It is withdrawn only when
//! the upload is plainly a new version of the file that the row came from:
//!
//! - the file has the same name, and still has one of the old version's rows; or
//! - it has no name, and is exactly what was sent before the row was added.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::catalog::{Catalog, Measurement, Series, SeriesKey};

#[derive(Debug, Default)]
pub struct Dropped<'a> {
    pub withdrawn: Vec<&'a Measurement>,
    /// Rows that came with ones which the upload repeats. It may be a part of that file, so they
    /// stay.
    pub doubtful: Vec<&'a Measurement>,
}

/// What the upload has in common with the measurements that count.
#[derive(Default)]
struct Overlap<'a> {
    /// The earlier versions of its named files: upload and name.
    versions: HashSet<(Option<i64>, &'a str)>,
    /// The uploads of no name whose rows it repeats.
    repeated: HashSet<Option<i64>>,
    has_news: bool,
    /// The latest upload that first gave one of the rows which it repeats.
    newest: i64,
}

impl<'a> Dropped<'a> {
    /// `given` are an upload's runs, and `after` their series with the upload `id` laid over them.
    pub fn of(
        catalog: &'a Catalog,
        id: i64,
        given: &'a [(SeriesKey, Vec<Measurement>)],
        after: &[&Series],
    ) -> Self {
        let (mut overlap, mut named) = (Overlap::default(), HashMap::new());
        for ((key, runs), after) in given.iter().zip(after) {
            let Some(before) = catalog.series.get(key) else {
                overlap.has_news = true;
                continue;
            };
            overlap.add(id, runs, before, after);
            named.insert(key, BTreeSet::from_iter(runs.iter().map(|run| run.batch)));
        }
        let mut dropped = Self::default();
        if overlap.versions.is_empty() && overlap.repeated.is_empty() {
            return dropped;
        }
        let mut were_added_later = true;
        for (key, series) in &catalog.series {
            let is_named = |batch| named.get(key).is_some_and(|sizes| sizes.contains(&batch));
            for (run, since) in series.current_since().filter(|(run, _)| !is_named(run.batch)) {
                match run.file.as_deref() {
                    Some(file) if overlap.versions.contains(&(run.upload, file)) => {
                        dropped.withdrawn.push(run);
                    }
                    None if overlap.repeated.contains(&run.upload) => {
                        were_added_later &= since > overlap.newest;
                        dropped.doubtful.push(run);
                    }
                    _ => {}
                }
            }
        }
        if were_added_later && !overlap.has_news {
            dropped.withdrawn.append(&mut dropped.doubtful);
        }
        dropped
    }
}

impl<'a> Overlap<'a> {
    fn add(&mut self, id: i64, runs: &'a [Measurement], before: &'a Series, after: &Series) {
        let old: HashMap<u32, &Measurement> =
            before.current().map(|run| (run.batch, run)).collect();
        for run in runs {
            if let Some((old, file)) = old.get(&run.batch).zip(run.file.as_deref())
                && old.file == run.file
            {
                self.versions.insert((old.upload, file));
            }
        }
        for (run, since) in after.current_since().filter(|(run, _)| run.upload == Some(id)) {
            if since == id {
                self.has_news = true;
            } else if let Some(old) = old.get(&run.batch).filter(|old| old.file.is_none()) {
                self.repeated.insert(old.upload);
                self.newest = self.newest.max(since);
            }
        }
    }
}

/// The first few, for a note.
pub fn listed(runs: &[&Measurement]) -> String {
    let one = |run: &&Measurement| format!("{} at batch {}", SeriesKey::of(run), run.batch);
    let more = runs.len().checked_sub(5).filter(|&more| more > 0);
    let more = more.map(|more| format!("{more} more"));
    Vec::from_iter(runs.iter().take(5).map(one).chain(more)).join(", ")
}
