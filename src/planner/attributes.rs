//! What a candidate adds to a plan. Every goal and limit is a weighted sum of these attributes.

use std::ops::{Index, IndexMut};

use crate::base::limits::Resource;
use crate::pipeline::Route;

/// Every attribute adds up over stages, and less is better.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attribute {
    Mean,
    /// The tail latency less the mean.
    Excess,
    /// The same two until a language model's first token.
    FirstMean,
    FirstExcess,
    /// Minus the accuracy score.
    AccuracyLoss,
    Cost,
    Cpus,
    Gpus,
    Power,
    Batch,
}

impl Attribute {
    /// The mean and the excess that a stage adds to a route. None if it is not on it.
    pub fn on_route(route: &Route, stage: usize) -> Option<[Self; 2]> {
        if route.ends_at_first_token_of(stage) {
            return Some([Self::FirstMean, Self::FirstExcess]);
        }
        route.stages.contains(&stage).then_some([Self::Mean, Self::Excess])
    }
}

impl From<Resource<'_>> for Attribute {
    fn from(resource: Resource) -> Self {
        match resource {
            Resource::Cost => Self::Cost,
            Resource::Cpus => Self::Cpus,
            Resource::Power => Self::Power,
            Resource::Gpus(_) => Self::Gpus,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Attributes([f64; 10]);

impl Index<Attribute> for Attributes {
    type Output = f64;

    fn index(&self, attribute: Attribute) -> &f64 {
        &self.0[attribute as usize]
    }
}

impl IndexMut<Attribute> for Attributes {
    fn index_mut(&mut self, attribute: Attribute) -> &mut f64 {
        &mut self.0[attribute as usize]
    }
}

impl Attributes {
    pub fn only(attribute: Attribute) -> Self {
        let mut weights = Self::default();
        weights[attribute] = 1.0;
        weights
    }

    pub fn dot(&self, other: &Self) -> f64 {
        // Summed as a tree, so that the compiler can use vector instructions.
        let p: [f64; 10] = std::array::from_fn(|at| self.0[at] * other.0[at]);
        ((p[0] + p[2]) + (p[4] + p[6]) + p[8]) + ((p[1] + p[3]) + (p[5] + p[7]) + p[9])
    }

    pub fn add_scaled(&mut self, other: &Self, factor: f64) {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            *own += factor * other;
        }
    }

    /// Whether these weights make a replica cost anything.
    pub fn count_replicas(&self) -> bool {
        [Attribute::Cost, Attribute::Cpus, Attribute::Gpus, Attribute::Power]
            .iter()
            .any(|&attribute| self[attribute] > 0.0)
    }
}
