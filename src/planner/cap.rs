//! The limits as the search sees them.

use super::attributes::Attribute;
use super::candidates::Candidate;
use super::problem::Problem;
use crate::base::limits::{Limit, Resource};
use crate::base::numbers::tolerance;
use crate::pipeline::Config;

/// An upper limit on the sum of one attribute.
#[derive(Debug, Clone, PartialEq)]
pub struct Cap {
    pub limit: Limit,
    pub attribute: Attribute,
    /// If set, only the stages on this hardware or type of GPU count.
    pub hardware: Option<String>,
    pub most: f64,
}

impl Cap {
    pub fn all_of(problem: &Problem) -> Vec<Self> {
        let floor = problem.limits().min_accuracy.filter(|&floor| floor > 0.0);
        let on_accuracy = floor.map(|floor| {
            Self::on_accuracy_loss(-problem.pipeline().accuracy_method.total_score(floor))
        });
        on_accuracy
            .into_iter()
            .chain(problem.limits().on_resources().map(Self::on_resource))
            .collect()
    }

    pub fn on_accuracy_loss(most: f64) -> Self {
        Self { limit: Limit::Accuracy, attribute: Attribute::AccuracyLoss, hardware: None, most }
    }

    fn on_resource((resource, most): (Resource, f64)) -> Self {
        let hardware = match resource {
            Resource::Gpus(key) => key.map(str::to_owned),
            _ => None,
        };
        Self { limit: resource.limit(), attribute: resource.into(), hardware, most }
    }

    pub fn used_by(&self, candidate: &Candidate, configs: &[Config]) -> f64 {
        let Some(key) = &self.hardware else { return candidate.attributes[self.attribute] };
        let each = &configs[candidate.config as usize].offer.resources;
        f64::from(candidate.replicas) * each.amount(Resource::Gpus(Some(key)))
    }

    /// Whether the candidate breaks this cap whatever the other stages choose.
    pub fn rules_out(&self, candidate: &Candidate, configs: &[Config]) -> bool {
        let only_grows = self.attribute != Attribute::AccuracyLoss;
        only_grows && self.used_by(candidate, configs) > self.most + tolerance(self.most)
    }
}
