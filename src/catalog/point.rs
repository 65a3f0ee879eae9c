//! What counts at one setting, and the runs of other files that it covers.

use super::Run;

/// Files with new names, such as a nightly job's, would otherwise pile up for ever.
const MOST_COVERED: usize = 8;

/// What one file gave for the setting. Uploads with no name count as one file.
#[derive(Debug, Clone)]
pub struct Layer<R: Run> {
    /// Its measurements combined, or the first of its benchmarks.
    pub run: R,
    others: Box<[R]>,
    pub setting: R::Setting,
    /// Tells the same runs, sent again, from other runs with the same median. It is a sum of
    /// hashes, so that the order of the rows does not matter.
    pub fingerprint: u64,
}

impl<R: Run> Layer<R> {
    pub(super) fn new(upload: i64, setting: R::Setting, repeats: &[&R]) -> Self {
        let (run, others) = R::combine(upload, repeats);
        let fingerprint = repeats.iter().map(|run| run.fingerprint()).fold(0, u64::wrapping_add);
        Self { run, others: others.into(), setting, fingerprint }
    }

    pub fn runs(&self) -> impl Iterator<Item = &R> + Clone {
        std::iter::once(&self.run).chain(&self.others)
    }
}

#[derive(Debug, Clone)]
pub struct Point<R: Run> {
    pub top: Layer<R>,
    /// The oldest first. The newest counts again if the top one's file drops the row.
    covered: Vec<Layer<R>>,
    /// The upload that first ran this setting.
    pub added_by: i64,
}

impl<R: Run> Point<R> {
    pub(super) fn new(top: Layer<R>, upload: i64) -> Self {
        Self { top, covered: Vec::new(), added_by: upload }
    }

    /// The oldest first.
    pub fn layers(&self) -> impl DoubleEndedIterator<Item = &Layer<R>> {
        self.covered.iter().chain([&self.top])
    }

    /// Puts `new` on top, in place of what its file gave before. Returns whether that is news.
    pub(super) fn cover_with(&mut self, new: Layer<R>) -> bool {
        if new.run.is_estimated() && !self.top.run.is_estimated() {
            return true;
        }
        let is_same = |old: &Layer<R>| old.fingerprint == new.fingerprint;
        if is_same(&self.top) && new.run.file().is_none() && self.top.run.file().is_some() {
            return false;
        }
        let is_known = self.layers().any(|old| is_same(old) && old.run.file() == new.run.file());
        let is_news = !(is_known && is_same(&self.top));
        let old = std::mem::replace(&mut self.top, new);
        // The same runs with no name came from this file, before its name was given.
        let is_own = |old: &Layer<R>| {
            let is_same = old.fingerprint == self.top.fingerprint;
            old.run.file() == self.top.run.file() || (old.run.file().is_none() && is_same)
        };
        self.covered.retain(|old| !is_own(old));
        if !is_own(&old) {
            self.covered.reserve_exact(1);
            self.covered.push(old);
        }
        self.covered.drain(..self.covered.len().saturating_sub(MOST_COVERED));
        is_news
    }

    /// Takes back what `file` gave, or with no file, all. None if nothing is left.
    pub(super) fn without(self, file: Option<&str>) -> Option<Self> {
        let (file, mut layers) = (file?, self.covered);
        layers.push(self.top);
        layers.retain(|layer| layer.run.file() != Some(file));
        Some(Self { top: layers.pop()?, covered: layers, added_by: self.added_by })
    }
}
