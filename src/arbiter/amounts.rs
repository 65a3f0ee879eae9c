//! So much of each thing that a budget limits.

use std::collections::BTreeMap;
use std::iter::zip;
use std::ops::{Add, Deref, DerefMut, Sub};

use crate::base::limits::Limits;
use crate::base::numbers::{at_most, tidy};
use crate::base::resources::Resources;

/// In the order of the budget's `Limits::on_resources`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Amounts(Vec<f64>);

impl Amounts {
    pub fn whole(limits: &Limits) -> Self {
        limits.on_resources().map(|(_, most)| most).collect()
    }

    pub fn none(limits: &Limits) -> Self {
        limits.on_resources().map(|_| 0.0).collect()
    }

    pub fn used_by(resources: &Resources, limits: &Limits) -> Self {
        limits.on_resources().map(|(resource, _)| resources.amount(resource)).collect()
    }

    /// Infinite in what the `part` does not limit.
    pub fn allowed_by(part: &Limits, limits: &Limits) -> Self {
        let most = |(resource, _)| part.on(resource).unwrap_or(f64::INFINITY);
        limits.on_resources().map(most).collect()
    }

    pub fn total<'a>(parts: impl IntoIterator<Item = &'a Self>, limits: &Limits) -> Self {
        parts.into_iter().fold(Self::none(limits), |total, part| &total + part)
    }

    pub fn as_part_of(&self, limits: &Limits) -> Limits {
        let all = zip(limits.on_resources(), self.iter()).filter(|(_, most)| most.is_finite());
        all.map(|((resource, _), &most)| (resource, tidy(most))).collect()
    }

    /// By `Resource::name`.
    pub fn named(&self, limits: &Limits) -> BTreeMap<String, f64> {
        let all = zip(limits.on_resources(), self.iter());
        all.map(|((resource, _), &amount)| (resource.name(), tidy(amount))).collect()
    }

    pub fn fits_in(&self, other: &Self) -> bool {
        zip(self.iter(), other.iter()).all(|(&own, &most)| at_most(own, most))
    }

    pub fn map(&self, change: impl Fn(f64) -> f64) -> Self {
        self.iter().copied().map(change).collect()
    }

    pub fn with(&self, other: &Self, join: impl Fn(f64, f64) -> f64) -> Self {
        zip(self.iter(), other.iter()).map(|(&own, &other)| join(own, other)).collect()
    }

    pub fn least(&self, other: &Self) -> Self {
        self.with(other, f64::min)
    }

    pub fn most(&self, other: &Self) -> Self {
        self.with(other, f64::max)
    }

    /// Raises this towards `goal` out of what is `left`.
    pub fn top_up(&mut self, goal: &Self, left: &mut Self) {
        let taken = (goal - self).least(left);
        (*self, *left) = (&*self + &taken, &*left - &taken);
    }
}

impl FromIterator<f64> for Amounts {
    fn from_iter<I: IntoIterator<Item = f64>>(amounts: I) -> Self {
        Self(amounts.into_iter().collect())
    }
}

impl Deref for Amounts {
    type Target = [f64];

    fn deref(&self) -> &[f64] {
        &self.0
    }
}

impl DerefMut for Amounts {
    fn deref_mut(&mut self) -> &mut [f64] {
        &mut self.0
    }
}

impl Add for &Amounts {
    type Output = Amounts;

    fn add(self, other: Self) -> Amounts {
        self.with(other, |own, other| own + other)
    }
}

/// Nothing falls below zero.
impl Sub for &Amounts {
    type Output = Amounts;

    fn sub(self, other: Self) -> Amounts {
        self.with(other, |own, other| (own - other).max(0.0))
    }
}
