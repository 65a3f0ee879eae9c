//! The measurement that counts at one batch size, and those of other files that it covers.

use super::Measurement;

/// Files with new names, such as a nightly job's, would otherwise pile up for ever.
const MOST_COVERED: usize = 8;

/// What one file gave for the batch size. Uploads with no name count as one file.
#[derive(Debug, Clone)]
pub struct Layer {
    /// Its runs, combined.
    pub run: Measurement,
    /// Tells the same runs, sent again, from other runs with the same median.
    pub fingerprint: u64,
}

#[derive(Debug, Clone)]
pub struct Point {
    pub top: Layer,
    /// The oldest first. The newest counts again if the top one's file drops the row.
    covered: Vec<Layer>,
    /// The upload that first measured this batch size.
    pub added_by: i64,
}

impl Point {
    pub(super) fn new(top: Layer, upload: i64) -> Self {
        Self { top, covered: Vec::new(), added_by: upload }
    }

    pub fn batch(&self) -> u32 {
        self.top.run.batch
    }

    /// The oldest first.
    pub fn layers(&self) -> impl DoubleEndedIterator<Item = &Layer> {
        self.covered.iter().chain([&self.top])
    }

    /// Puts `new` on top, in place of what its file gave before. Returns whether that is news.
    pub(super) fn cover_with(&mut self, new: Layer) -> bool {
        if new.run.estimated && !self.top.run.estimated {
            return true;
        }
        let is_same = |old: &Layer| old.fingerprint == new.fingerprint;
        if is_same(&self.top) && new.run.file.is_none() && self.top.run.file.is_some() {
            return false;
        }
        let is_known = self.layers().any(|old| is_same(old) && old.run.file == new.run.file);
        let is_news = !(is_known && is_same(&self.top));
        let old = std::mem::replace(&mut self.top, new);
        // The same runs with no name came from this file, before its name was given.
        let is_own = |old: &Layer| {
            let is_same = old.fingerprint == self.top.fingerprint;
            old.run.file == self.top.run.file || (old.run.file.is_none() && is_same)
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
        layers.retain(|layer| layer.run.file.as_deref() != Some(file));
        Some(Self { top: layers.pop()?, covered: layers, added_by: self.added_by })
    }
}
