//! What replicas use, and how that compares with the limits.

use std::iter::Sum;
use std::ops::Add;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::limits::{Limit, Limits, Resource};
use super::numbers::at_most;

/// The two names by which a key of `max_gpus` can mean a hardware's GPUs.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuKind {
    pub hardware: String,
    pub gpu_type: String,
}

impl GpuKind {
    pub fn counts_under(&self, key: &str) -> bool {
        key == self.hardware || key == self.gpu_type
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    pub cost_per_hour: f64,
    pub cpus: f64,
    pub watts: f64,
    /// A kind may be listed more than once.
    pub gpus: Vec<(Arc<GpuKind>, f64)>,
}

impl Resources {
    /// What `replicas` use, if this is what one does.
    pub fn times(&self, replicas: u32) -> Self {
        self.scaled(f64::from(replicas))
    }

    pub fn scaled(&self, count: f64) -> Self {
        Self {
            cost_per_hour: count * self.cost_per_hour,
            cpus: count * self.cpus,
            watts: count * self.watts,
            gpus: self.gpus.iter().map(|(kind, gpus)| (Arc::clone(kind), count * gpus)).collect(),
        }
    }

    pub fn amount(&self, resource: Resource) -> f64 {
        match resource {
            Resource::Cost => self.cost_per_hour,
            Resource::Cpus => self.cpus,
            Resource::Power => self.watts,
            Resource::Gpus(key) => {
                let counts = |kind: &GpuKind| key.is_none_or(|key| kind.counts_under(key));
                let counted = self.gpus.iter().filter(|(kind, _)| counts(kind));
                // `sum` would make no GPUs -0, which shows in JSON.
                counted.fold(0.0, |total, (_, gpus)| total + gpus)
            }
        }
    }

    /// The larger of the two in each resource.
    pub fn max(&self, other: &Self) -> Self {
        let of_kind = |own: &Self, kind: &GpuKind| -> f64 {
            own.gpus.iter().filter(|(listed, _)| **listed == *kind).map(|(_, gpus)| gpus).sum()
        };
        let mut gpus = Vec::<(Arc<GpuKind>, f64)>::new();
        for (kind, _) in self.gpus.iter().chain(&other.gpus) {
            let most = of_kind(self, kind).max(of_kind(other, kind));
            if most > 0.0 && gpus.iter().all(|(listed, _)| listed != kind) {
                gpus.push((Arc::clone(kind), most));
            }
        }
        Self {
            cost_per_hour: self.cost_per_hour.max(other.cost_per_hour),
            cpus: self.cpus.max(other.cpus),
            watts: self.watts.max(other.watts),
            gpus,
        }
    }

    /// Whether it is no more than `other` in any resource.
    pub fn is_within(&self, other: &Self) -> bool {
        let gpus = self.gpus.iter().map(|(kind, _)| Resource::Gpus(Some(&kind.hardware)));
        let mut all = [Resource::Cost, Resource::Cpus, Resource::Power].into_iter().chain(gpus);
        all.all(|resource| at_most(self.amount(resource), other.amount(resource)))
    }

    pub fn fits_in(&self, limits: &Limits) -> bool {
        self.binding_limits(limits).is_empty()
    }

    /// The limits that this is over.
    pub fn binding_limits(&self, limits: &Limits) -> Vec<Limit> {
        let over =
            limits.on_resources().filter(|&(resource, most)| !at_most(self.amount(resource), most));
        let mut binding: Vec<Limit> = over.map(|(resource, _)| resource.limit()).collect();
        binding.sort_unstable();
        binding.dedup();
        binding
    }

    /// Whether this is over a limit on something that `each` uses.
    pub fn is_over_in_what(&self, each: &Self, limits: &Limits) -> bool {
        let mut used = limits.on_resources().filter(|&(resource, _)| each.amount(resource) > 0.0);
        used.any(|(resource, most)| !at_most(self.amount(resource), most))
    }

    /// How many replicas that use `each` fit beside this. A limit on what they do not use is no
    /// obstacle, even if it is broken already.
    pub fn room_for(&self, each: &Self, limits: &Limits) -> u32 {
        let used = limits.on_resources().filter(|&(resource, _)| each.amount(resource) > 0.0);
        // The margin stops 0.3 / 0.1 from rounding down to 2.
        let room = |(resource, most): (Resource, f64)| {
            ((most - self.amount(resource)) / each.amount(resource) + 1e-6) as u32
        };
        used.map(room).min().unwrap_or(u32::MAX)
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self.cost_per_hour += other.cost_per_hour;
        self.cpus += other.cpus;
        self.watts += other.watts;
        self.gpus.extend(other.gpus);
        self
    }
}

impl Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.reduce(Add::add).unwrap_or_default()
    }
}
