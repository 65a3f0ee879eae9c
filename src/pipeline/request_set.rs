//! Which requests a stage sees.
//!
//! Every request draws one number from 0 to 1, so a set of requests is a set of ranges. That
//! gives the planner exact shares at joins, and the simulator the very same routes.

use std::ops::Range;

#[derive(Debug, Clone, PartialEq)]
pub struct RequestSet(Vec<Range<f64>>);

impl RequestSet {
    pub fn all() -> Self {
        Self(vec![Range { start: 0.0, end: 1.0 }])
    }

    pub fn share(&self) -> f64 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    pub fn contains(&self, draw: f64) -> bool {
        self.0.iter().any(|range| range.contains(&draw))
    }

    pub fn union<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        let mut ranges: Vec<_> = parts.flat_map(|part| part.0.iter().cloned()).collect();
        ranges.sort_by(|a, b| a.start.total_cmp(&b.start));
        let mut merged: Vec<Range<f64>> = Vec::new();
        for range in ranges {
            match merged.last_mut() {
                Some(last) if range.start <= last.end + 1e-12 => last.end = last.end.max(range.end),
                _ => merged.push(range),
            }
        }
        Self(merged)
    }

    /// The `fraction` of these requests that follows the first `skipped`, wrapping at the end.
    pub fn part(&self, skipped: f64, fraction: f64) -> Self {
        let start = skipped.fract();
        let end = start + fraction;
        Self::union([self.slice(start, end), self.slice(0.0, end - 1.0)].iter())
    }

    fn slice(&self, from: f64, to: f64) -> Self {
        let share = self.share();
        let mut passed = 0.0;
        let mut ranges = Vec::new();
        for range in &self.0 {
            let start = range.start + (from * share - passed).max(0.0);
            let end = range.end.min(range.start + to * share - passed);
            if start < end {
                ranges.push(start..end);
            }
            passed += range.end - range.start;
        }
        Self(ranges)
    }
}
