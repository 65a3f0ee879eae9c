//! The limits as the search sees them.

use super::attributes::Attribute;
use super::candidates::Candidate;
use crate::base::numbers::tolerance;
use crate::pipeline::{Config, GpuLimit, Resolved};

/// An upper limit on the sum of one attribute.
#[derive(Debug, Clone, PartialEq)]
pub struct Cap {
    pub attribute: Attribute,
    /// If set, only the stages on this hardware or type of GPU count.
    pub hardware: Option<String>,
    pub most: f64,
}

impl Cap {
    pub fn all_of(pipeline: &Resolved) -> Vec<Self> {
        let limits = &pipeline.limits;
        let mut caps = Vec::new();
        let mut add = |attribute, hardware: Option<&String>, most: Option<f64>| {
            caps.extend(most.map(|most| Self { attribute, hardware: hardware.cloned(), most }));
        };
        let floor = limits.min_accuracy.filter(|&floor| floor > 0.0);
        add(
            Attribute::AccuracyLoss,
            None,
            floor.map(|floor| -pipeline.accuracy_method.total_score(floor)),
        );
        add(Attribute::Cost, None, limits.max_cost_per_hour);
        add(Attribute::Cpus, None, limits.max_cpus);
        add(Attribute::Power, None, limits.max_power_w);
        for (key, most) in limits.max_gpus.iter().flat_map(GpuLimit::each) {
            add(Attribute::Gpus, key, Some(most));
        }
        caps
    }

    pub fn used_by(&self, candidate: &Candidate, configs: &[Config]) -> f64 {
        match &self.hardware {
            Some(key) if !configs[candidate.config as usize].offer.hardware.counts_under(key) => {
                0.0
            }
            _ => candidate.attributes[self.attribute],
        }
    }

    /// Whether the candidate breaks this cap whatever the other stages choose.
    pub fn rules_out(&self, candidate: &Candidate, configs: &[Config]) -> bool {
        let only_grows = self.attribute != Attribute::AccuracyLoss;
        only_grows && self.used_by(candidate, configs) > self.most + tolerance(self.most)
    }

    /// The pipeline's field that sets this cap.
    pub fn field(&self) -> String {
        let name = match self.attribute {
            Attribute::AccuracyLoss => "min_accuracy",
            Attribute::Cpus => "max_cpus",
            Attribute::Gpus => "max_gpus",
            Attribute::Power => "max_power_w",
            _ => "max_cost_per_hour",
        };
        match &self.hardware {
            Some(hardware) => format!("limits.{name}.{hardware}"),
            None => format!("limits.{name}"),
        }
    }
}
