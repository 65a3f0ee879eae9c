//! The limits as the search sees them.

use super::attributes::Figure;
use super::candidates::Candidate;
use crate::base::numbers::tolerance;
use crate::pipeline::{Config, GpuLimit, Resolved};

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
