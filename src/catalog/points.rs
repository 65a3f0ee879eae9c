//! Which runs of one kind count in a series: for each setting, the newest upload's.

use std::cmp::Ordering;

use super::{Layer, Point, Run, Setting};

#[derive(Debug, Clone)]
pub struct Points<R: Run> {
    /// In the order of their settings.
    all: Vec<Point<R>>,
    /// Whether the store holds runs of this kind, even if all were withdrawn.
    pub has_history: bool,
}

impl<R: Run> Default for Points<R> {
    fn default() -> Self {
        Self { all: Vec::new(), has_history: false }
    }
}

impl<R: Run> Points<R> {
    pub fn all(&self) -> &[Point<R>] {
        &self.all
    }

    /// The runs that count.
    pub fn runs(&self) -> impl Iterator<Item = &R> + Clone {
        self.all.iter().flat_map(|point| point.top.runs())
    }

    /// The point that a run of this setting would replace, and its place in `all`.
    pub fn find(&self, setting: &R::Setting) -> Option<(usize, &Point<R>)> {
        self.nearest(setting, |_, point| Some(&point.top)).map(|at| (at, &self.all[at]))
    }

    /// Lays one upload's runs over the current ones. Returns whether any of them was news.
    pub(super) fn absorb(&mut self, upload: i64, runs: &[R]) -> bool {
        if runs.is_empty() {
            return false;
        }
        self.has_history = true;
        let (withdrawals, runs): (Vec<_>, Vec<_>) = runs.iter().partition(|run| run.is_withdrawn());
        let mut news = self.withdraw(&withdrawals);
        let (mut covers, mut added) = (Vec::new(), Vec::new());
        // Two settings can both be near a stored one. The second must not cover the first.
        let mut is_free = vec![true; self.all.len()];
        for (setting, repeats) in by_setting(runs) {
            let layer = Layer::new(upload, setting, &repeats);
            match self.nearest(&setting, |at, point| is_free[at].then_some(&point.top)) {
                Some(at) => {
                    is_free[at] = false;
                    covers.push((at, layer));
                }
                None => added.push(Point::new(layer, upload)),
            }
        }
        for (at, layer) in covers {
            news |= self.all[at].cover_with(layer);
        }
        news |= !added.is_empty();
        self.all.reserve_exact(added.len());
        self.all.append(&mut added);
        self.sort();
        news
    }

    /// Returns whether there was anything to take back.
    fn withdraw(&mut self, withdrawals: &[&R]) -> bool {
        let find = |run: &&R| {
            let at = self.nearest(&run.setting(), |_, point| match run.file() {
                Some(file) => point.layers().find(|layer| layer.run.file() == Some(file)),
                None => Some(&point.top),
            });
            Some((at?, run.file().map(str::to_owned)))
        };
        let found = Vec::from_iter(withdrawals.iter().filter_map(find));
        if found.is_empty() {
            return false;
        }
        let mut left = Vec::from_iter(self.all.drain(..).map(Some));
        for (at, file) in found {
            left[at] = left[at].take().and_then(|point| point.without(file.as_deref()));
        }
        self.all = left.into_iter().flatten().collect();
        self.sort();
        true
    }

    /// The place of the point whose `layer` is most like the setting, if any is the same.
    fn nearest<'a>(
        &'a self,
        setting: &R::Setting,
        layer: impl Fn(usize, &'a Point<R>) -> Option<&'a Layer<R>>,
    ) -> Option<usize> {
        let level_at = |at: usize| self.all[at].top.setting.level();
        let first = self.all.partition_point(|point| point.top.setting.level() < setting.level());
        let same_level = (first..self.all.len()).take_while(|&at| level_at(at) == setting.level());
        let distance = |at| Some((at, layer(at, &self.all[at])?.setting.distance(setting)?));
        same_level.filter_map(distance).min_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at)
    }

    fn sort(&mut self) {
        self.all.sort_by(|a, b| in_order(&a.top.setting, &b.top.setting));
    }
}

/// Valid runs hold no NaN, so their settings always compare.
pub(super) fn in_order<S: PartialOrd>(a: &S, b: &S) -> Ordering {
    a.partial_cmp(b).unwrap_or(Ordering::Equal)
}

/// Gathers repeats. They are sorted first, so that the order of the rows does not matter.
fn by_setting<R: Run>(runs: Vec<&R>) -> Vec<(R::Setting, Vec<&R>)> {
    let mut sorted = Vec::from_iter(runs.into_iter().map(|run| (run.setting(), run)));
    sorted.sort_by(|a, b| in_order(&a.0, &b.0));
    let mut groups = Vec::<(R::Setting, Vec<&R>)>::new();
    for (setting, run) in sorted {
        let mut same_level =
            groups.iter_mut().rev().take_while(|group| group.0.level() == setting.level());
        match same_level.find(|group| group.0.repeats(&setting)) {
            Some(group) => group.1.push(run),
            None => groups.push((setting, vec![run])),
        }
    }
    groups
}
