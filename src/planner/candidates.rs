//! A stage's candidates: each configuration at each useful number of replicas.
//!
//! There are too many to predict them all. So a configuration starts as one *open* candidate, which
//! stands for a range of replica counts, with attributes that are never worse than the real ones.
//! The search splits an open candidate only when it looks good enough to matter.

use super::attributes::{Attribute, Attributes};
use super::problem::Problem;
use crate::base::limits::Resource;
use crate::pipeline::{Config, Queueing};
use crate::serving::Workload;

#[derive(Debug, Clone, Copy)]
pub struct Candidate {
    pub attributes: Attributes,
    pub config: u32,
    pub replicas: u32,
    /// The end of an open candidate's range; otherwise the same as `replicas`.
    pub up_to: u32,
    pub open: bool,
}

#[derive(Debug)]
pub struct Candidates<'a> {
    pub configs: &'a [Config],
    pub list: Vec<Candidate>,
    workload: Workload,
    max_replicas: u32,
    /// What the other stages leave of the SLO, at best, or the stage's own SLO.
    max_latency_ms: f64,
    needs_power: bool,
    /// Predictions made, which count against the search's budget.
    pub predictions: u64,
}

/// What the search already knows, which saves making useless candidates.
#[derive(Debug, Clone, Copy)]
pub struct Hints {
    /// The least sum of accuracy scores that is allowed.
    pub min_score: f64,
    /// Nothing counts against replicas, so only the most allowed are worth a look.
    pub replicas_are_free: bool,
}

impl<'a> Candidates<'a> {
    pub fn for_each_stage(problem: &'a Problem, hints: Hints) -> Vec<Self> {
        let mut floors = Vec::new();
        let mut best_scores = Vec::new();
        for stage in &problem.pipeline().stages {
            let offers = || stage.offers.iter();
            floors.push(offers().map(|offer| offer.fastest_ms()).fold(f64::MAX, f64::min));
            best_scores.push(offers().map(|offer| offer.score).fold(f64::MIN, f64::max));
        }
        let spare_score = best_scores.iter().sum::<f64>() - hints.min_score + 1e-9;
        let stage_candidates = |index: usize| {
            let stage = &problem.stages()[index];
            let paths = problem.pipeline().graph.paths.iter().filter(|path| path.contains(&index));
            let longest =
                paths.map(|path| path.iter().map(|&on| floors[on]).sum()).fold(0.0, f64::max);
            let slo_left_ms = problem.slo().limit_ms - longest + floors[index];
            let mut candidates = Self {
                configs: &stage.menu,
                list: Vec::with_capacity(stage.menu.len()),
                workload: problem.workload(index),
                max_replicas: stage.max_replicas,
                max_latency_ms: stage.max_latency_ms.min(slo_left_ms) * (1.0 + 1e-9),
                needs_power: problem.needs_power(),
                predictions: 0,
            };
            let most_is_best =
                hints.replicas_are_free && candidates.workload.more_replicas_never_hurt();
            let least = if most_is_best { stage.max_replicas } else { stage.min_replicas };
            candidates.fill(least, best_scores[index] - spare_score);
            candidates
        };
        (0..problem.stages().len()).map(stage_candidates).collect()
    }

    fn fill(&mut self, least_replicas: u32, min_score: f64) {
        let queues = self.workload.queueing != Queueing::None;
        for (index, config) in self.configs.iter().enumerate() {
            let floor_ms = config.server.least_latency_ms(self.workload.queueing);
            if floor_ms > self.max_latency_ms || config.offer.score < min_score {
                continue;
            }
            let replicas =
                self.workload.fewest_replicas(config.server.capacity_rps()).max(least_replicas);
            if replicas > self.max_replicas {
                continue;
            }
            let mut candidate = candidate(
                config,
                index as u32,
                replicas,
                if queues { self.max_replicas } else { replicas },
            );
            candidate.attributes[Attribute::Mean] = floor_ms;
            // Without queueing, all but the power is known already, and more replicas never help.
            candidate.open = queues || self.needs_power;
            if candidate.open || !self.repeats_the_last(&candidate) {
                self.list.push(candidate);
            }
        }
    }

    /// A larger batch on as many replicas is only slower.
    fn repeats_the_last(&self, candidate: &Candidate) -> bool {
        self.list.last().is_some_and(|last| {
            let offer = |of: &Candidate| &self.configs[of.config as usize].offer;
            last.replicas <= candidate.replicas
                && std::sync::Arc::ptr_eq(offer(last), offer(candidate))
        })
    }

    /// No candidate, open or not, weighs more than this.
    pub fn worst(&self, weights: &Attributes) -> f64 {
        let at_its_worst = |known: &Candidate| {
            if !known.open {
                return weights.dot(&known.attributes);
            }
            let config = &self.configs[known.config as usize];
            let mut attributes =
                candidate(config, known.config, known.up_to, known.up_to).attributes;
            if self.needs_power {
                attributes[Attribute::Power] = f64::from(known.up_to) * config.offer.peak_watts();
            }
            weights.dot(&attributes)
        };
        self.list.iter().map(at_its_worst).fold(f64::MIN, f64::max)
    }

    /// Predicts one count in the range of an open candidate that was taken off the list, and
    /// appends that count and the ranges on either side of it.
    pub fn split(&mut self, open: Candidate) {
        let config = &self.configs[open.config as usize];
        let ordered = self.workload.more_replicas_never_hurt();
        // The best count is usually near the start of the range.
        let stride =
            if ordered { (open.replicas / 2).min((open.up_to - open.replicas) / 2) } else { 0 };
        let replicas = open.replicas + stride;
        let prediction = config.server.predict(replicas, &self.workload);
        self.predictions += 1;
        let with_latency = |mut candidate: Candidate, mean_ms, excess_ms| {
            candidate.attributes[Attribute::Mean] = mean_ms;
            candidate.attributes[Attribute::Excess] = excess_ms;
            candidate
        };
        let (floor_ms, floor_excess_ms) =
            (open.attributes[Attribute::Mean], open.attributes[Attribute::Excess]);
        let at_the_floor =
            prediction.tail_ms <= config.server.floor_ms() * (1.0 + 1e-9) && !self.needs_power;
        if replicas < open.up_to && !at_the_floor {
            let more = candidate(config, open.config, replicas + 1, open.up_to);
            self.list.push(with_latency(more, floor_ms, floor_excess_ms));
        }
        if prediction.tail_ms > self.max_latency_ms {
            return;
        }
        let (mean_ms, excess_ms) = (prediction.mean_ms, prediction.tail_ms - prediction.mean_ms);
        if stride > 0 {
            let fewer = candidate(config, open.config, open.replicas, replicas - 1);
            self.list.push(with_latency(fewer, mean_ms, excess_ms));
        }
        let mut exact =
            with_latency(candidate(config, open.config, replicas, replicas), mean_ms, excess_ms);
        if self.needs_power {
            let watts = config.offer.watts(prediction.busy, prediction.mean_batch);
            exact.attributes[Attribute::Power] = f64::from(replicas) * watts.unwrap_or(0.0);
        }
        self.list.push(Candidate { open: false, ..exact });
    }
}

/// An open candidate, with no latency yet.
fn candidate(config: &Config, index: u32, replicas: u32, up_to: u32) -> Candidate {
    let (offer, count) = (&config.offer, f64::from(replicas));
    let mut attributes = Attributes::default();
    attributes[Attribute::AccuracyLoss] = -offer.score;
    for resource in [Resource::Cost, Resource::Cpus, Resource::Power, Resource::Gpus(None)] {
        attributes[resource.into()] = count * offer.resources.amount(resource);
    }
    attributes[Attribute::Batch] = f64::from(config.batch);
    Candidate { attributes, config: index, replicas, up_to, open: true }
}
