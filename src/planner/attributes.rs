//! Goals and limits as weighted sums of a candidate's figures, so that one search serves them all.

use std::ops::{Index, IndexMut};

/// Every figure adds up over stages, and less is better.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Figure {
    Mean,
    /// The tail latency less the mean.
    Excess,
    /// Minus the accuracy score.
    Inaccuracy,
    Cost,
    Cpus,
    Gpus,
    Power,
    Batch,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Figures([f64; 8]);

impl Index<Figure> for Figures {
    type Output = f64;

    fn index(&self, figure: Figure) -> &f64 {
        &self.0[figure as usize]
    }
}

impl IndexMut<Figure> for Figures {
    fn index_mut(&mut self, figure: Figure) -> &mut f64 {
        &mut self.0[figure as usize]
    }
}

impl Figures {
    pub fn only(figure: Figure) -> Self {
        let mut weights = Self::default();
        weights[figure] = 1.0;
        weights
    }

    pub fn dot(&self, other: &Self) -> f64 {
        // Summed as a tree, so that the compiler can use vector instructions.
        let p: [f64; 8] = std::array::from_fn(|at| self.0[at] * other.0[at]);
        ((p[0] + p[2]) + (p[4] + p[6])) + ((p[1] + p[3]) + (p[5] + p[7]))
    }

    pub fn add_scaled(&mut self, other: &Self, factor: f64) {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            *own += factor * other;
        }
    }

    /// Whether these weights make a replica cost anything.
    pub fn count_replicas(&self) -> bool {
        [Figure::Cost, Figure::Cpus, Figure::Gpus, Figure::Power]
            .iter()
            .any(|&figure| self[figure] > 0.0)
    }
}
