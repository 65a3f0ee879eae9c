//! What measurements and benchmarks have in common, so that one code path stores both.

use std::fmt::Debug;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Points, Series};
use crate::base::error::Result;

pub trait Run: Clone + Debug + PartialEq + Serialize + DeserializeOwned + Send + Sync {
    /// Its name in messages and in the store.
    const KIND: &'static str;
    type Setting: Setting;

    /// The model, hardware and input class of its series.
    fn names(&self) -> (&str, &str, Option<&str>);
    fn setting(&self) -> Self::Setting;
    fn validate(&self) -> Result<()>;

    fn upload(&self) -> Option<i64>;
    /// Marks it as a run that was sent in this upload, or not yet stored.
    fn set_upload(&mut self, upload: Option<i64>);
    fn file(&self) -> Option<&str>;
    fn set_file(&mut self, file: Option<Arc<str>>);

    fn is_withdrawn(&self) -> bool;
    /// The row that takes back what this run's file gave for its setting.
    fn withdrawal(&self) -> Self;
    fn is_estimated(&self) -> bool {
        false
    }

    /// A hash of what was found, and not of the file or upload that it came in.
    fn fingerprint(&self) -> u64;
    /// What counts of one upload's runs of one setting: a first run, and any others.
    fn combine(upload: i64, repeats: &[&Self]) -> (Self, Vec<Self>);

    fn points(series: &Series) -> &Points<Self>;
    fn points_mut(series: &mut Series) -> &mut Points<Self>;
}

/// What was chosen for a run, as opposed to what it found. A newer run replaces an older one of
/// the same setting. It is displayed to follow "at", as in "at batch 8".
pub trait Setting: Copy + Debug + PartialOrd + std::fmt::Display + Send + Sync {
    /// Settings sort by this first, and differ if it does. It lets a search skip most of them.
    fn level(&self) -> u32;

    /// None if they are different settings. Otherwise the smaller, the more alike they are.
    fn distance(&self, other: &Self) -> Option<f64>;

    /// Whether two runs in one upload are repeats, which later uploads replace together.
    fn repeats(&self, other: &Self) -> bool {
        self.distance(other).is_some()
    }
}
