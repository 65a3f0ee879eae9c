//! Goals and limits as weighted sums of a candidate's figures, so that one search serves them all.

use std::ops::{Index, IndexMut};

use super::candidates::Candidate;
use crate::pipeline::{Config, GpuLimit, Resolved};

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

/// An upper limit on the sum of one figure.
#[derive(Debug, Clone, PartialEq)]
pub struct Cap {
    pub figure: Figure,
    /// If set, only the stages on this hardware or type of GPU count.
    pub hardware: Option<String>,
    pub most: f64,
}

impl Cap {
    pub fn all_of(pipeline: &Resolved) -> Vec<Self> {
        let limits = &pipeline.limits;
        let mut caps = Vec::new();
        let mut add = |figure, hardware: Option<&String>, most: Option<f64>| {
            caps.extend(most.map(|most| Self { figure, hardware: hardware.cloned(), most }));
        };
        let floor = limits.min_accuracy.filter(|&floor| floor > 0.0);
        add(
            Figure::Inaccuracy,
            None,
            floor.map(|floor| -pipeline.accuracy_method.total_score(floor)),
        );
        add(Figure::Cost, None, limits.max_cost_per_hour);
        add(Figure::Cpus, None, limits.max_cpus);
        add(Figure::Power, None, limits.max_power_w);
        for (key, most) in limits.max_gpus.iter().flat_map(GpuLimit::each) {
            add(Figure::Gpus, key, Some(most));
        }
        caps
    }

    pub fn used_by(&self, candidate: &Candidate, configs: &[Config]) -> f64 {
        match &self.hardware {
            Some(key) if !configs[candidate.config as usize].offer.hardware.counts_under(key) => {
                0.0
            }
            _ => candidate.figures[self.figure],
        }
    }

    /// Whether the candidate breaks this cap whatever the other stages choose.
    pub fn rules_out(&self, candidate: &Candidate, configs: &[Config]) -> bool {
        let only_grows = self.figure != Figure::Inaccuracy;
        only_grows && self.used_by(candidate, configs) > self.most + tolerance(self.most)
    }

    /// The pipeline's field that sets this cap.
    pub fn field(&self) -> String {
        let name = match self.figure {
            Figure::Inaccuracy => "min_accuracy",
            Figure::Cpus => "max_cpus",
            Figure::Gpus => "max_gpus",
            Figure::Power => "max_power_w",
            _ => "max_cost_per_hour",
        };
        match &self.hardware {
            Some(hardware) => format!("limits.{name}.{hardware}"),
            None => format!("limits.{name}"),
        }
    }
}

/// The slack that keeps rounding errors from turning an exact fit into a miss.
pub fn tolerance(value: f64) -> f64 {
    1e-9 * value.abs().max(1e-3)
}
