//! A stage's candidates: each configuration at each useful number of replicas.
//!
//! There are too many to predict them all. So a configuration starts as one *open* candidate, which
//! stands for a range of replica counts, with attributes that are never worse than the real ones.
//! The search splits an open candidate only when it looks good enough to matter.

use super::attributes::{Attribute, Attributes};
use super::problem::Problem;
use crate::base::limits::Resource;
use crate::pipeline::{Config, Metric, Queueing};
use crate::serving::{Latency, TokenTimes, Workload};

/// Once the budget is spent, the counts that are tried are this part of a count apart.
const SAMPLED_STRIDE: u32 = 4;

#[derive(Debug, Clone, Copy)]
pub struct Candidate {
    pub attributes: Attributes,
    pub config: u32,
    pub replicas: u32,
    /// The end of an open candidate's range; otherwise the same as `replicas`.
    pub up_to: u32,
    known: Known,
}

/// What a candidate's latency is, from the least work to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Known {
    /// The time of one item alone.
    Floor,
    /// The server's bound for a range that ends where this one does.
    Bound,
    Predicted,
}

impl Candidate {
    pub fn is_open(&self) -> bool {
        self.known != Known::Predicted
    }

    /// Without the time per token, which does not add up over stages.
    pub fn latency(&self) -> Latency {
        let [mean_ms, first_mean_ms] =
            [Attribute::Mean, Attribute::FirstMean].map(|at| self.attributes[at]);
        let first_tail_ms = first_mean_ms + self.attributes[Attribute::FirstExcess];
        let tokens = TokenTimes { first_mean_ms, first_tail_ms, per_token_ms: 0.0 };
        Latency { mean_ms, tail_ms: mean_ms + self.attributes[Attribute::Excess], tokens }
    }

    fn with_latency(mut self, known: Known, latency: Latency) -> Self {
        let first = latency.to_first_token();
        self.attributes[Attribute::Mean] = latency.mean_ms;
        self.attributes[Attribute::Excess] = latency.tail_ms - latency.mean_ms;
        self.attributes[Attribute::FirstMean] = first.mean_ms;
        self.attributes[Attribute::FirstExcess] = first.tail_ms - first.mean_ms;
        Self { known, ..self }
    }
}

/// What the other stages leave of each SLO, at best, or the stage's own SLO.
#[derive(Debug, Clone, Copy)]
struct Allowance {
    whole_ms: f64,
    first_token_ms: f64,
    per_token_ms: f64,
}

impl Allowance {
    fn new(problem: &Problem, stage: usize, floors: &[Latency]) -> Self {
        let slo = problem.slo();
        let mut left = [problem.stages()[stage].max_latency_ms, f64::INFINITY];
        for route in problem.pipeline().routes.iter().filter(|route| route.stages.contains(&stage))
        {
            let Some(limit_ms) = slo.of(route.metric) else { continue };
            let others = route.stages.iter().filter(|&&other| other != stage);
            let taken_ms: f64 = others.map(|&on| route.part_of(on, floors[on]).mean_ms).sum();
            let left_ms = &mut left[usize::from(route.ends_at_first_token_of(stage))];
            *left_ms = left_ms.min(limit_ms * (1.0 + 1e-9) - taken_ms);
        }
        let per_token_ms = slo.of(Metric::PerToken).unwrap_or(f64::INFINITY);
        let [whole_ms, first_token_ms, per_token_ms] =
            [left[0], left[1], per_token_ms].map(|most_ms| most_ms * (1.0 + 1e-9));
        Self { whole_ms, first_token_ms, per_token_ms }
    }

    fn admits(&self, latency: Latency) -> bool {
        latency.tail_ms <= self.whole_ms
            && latency.tokens.first_tail_ms <= self.first_token_ms
            && latency.tokens.per_token_ms <= self.per_token_ms
    }
}

#[derive(Debug)]
pub struct Candidates<'a> {
    pub configs: &'a [Config],
    pub list: Vec<Candidate>,
    workload: Workload,
    max_replicas: u32,
    allowance: Allowance,
    needs_power: bool,
    /// Predictions made, which count against the search's budget.
    pub predictions: u64,
    most_predictions: u64,
}

/// What the search already knows, which saves making useless candidates.
#[derive(Debug, Clone, Copy)]
pub struct Hints {
    /// The least sum of accuracy scores that is allowed.
    pub min_score: f64,
    /// Nothing counts against replicas, so only the most allowed are worth a look.
    pub replicas_are_free: bool,
    /// What the budget has left. Past that, ranges are only sampled.
    pub most_predictions: u64,
}

impl<'a> Candidates<'a> {
    pub fn for_each_stage(problem: &'a Problem, hints: Hints) -> Vec<Self> {
        let floors = problem.least_latencies();
        let mut best_scores = Vec::new();
        for stage in &problem.pipeline().stages {
            best_scores.push(stage.offers.iter().map(|offer| offer.score).fold(f64::MIN, f64::max));
        }
        let spare_score = best_scores.iter().sum::<f64>() - hints.min_score + 1e-9;
        let stage_candidates = |index: usize| {
            let stage = &problem.stages()[index];
            let mut candidates = Self {
                configs: &stage.menu,
                list: Vec::with_capacity(stage.menu.len()),
                workload: problem.workload(index),
                max_replicas: stage.max_replicas,
                allowance: Allowance::new(problem, index, &floors),
                needs_power: problem.needs_power(),
                predictions: 0,
                most_predictions: hints.most_predictions,
            };
            let min_score = best_scores[index] - spare_score;
            candidates.fill(stage.min_replicas, min_score, hints.replicas_are_free);
            candidates
        };
        (0..problem.stages().len()).map(stage_candidates).collect()
    }

    fn fill(&mut self, least_replicas: u32, min_score: f64, replicas_are_free: bool) {
        let queues = self.workload.queueing != Queueing::None;
        for (index, config) in self.configs.iter().enumerate() {
            let floor = config.server.least_latency(&self.workload);
            if !self.allowance.admits(floor) || config.offer.score < min_score {
                continue;
            }
            let replicas = config.server.fewest_replicas(&self.workload).max(least_replicas);
            if replicas > self.max_replicas {
                continue;
            }
            let (index, most) = (index as u32, self.max_replicas);
            if queues {
                let most_is_best = replicas_are_free
                    && config.server.more_replicas_never_hurt(replicas, &self.workload);
                let fewest = if most_is_best { most } else { replicas };
                self.list
                    .push(candidate(config, index, fewest, most).with_latency(Known::Floor, floor));
                continue;
            }
            // Without queueing, all but the power is known already, and more replicas never help.
            let known = if self.needs_power { Known::Bound } else { Known::Predicted };
            let only = candidate(config, index, replicas, replicas).with_latency(known, floor);
            if only.is_open() || !self.repeats_the_last(&only) {
                self.list.push(only);
            }
        }
    }

    /// A larger batch on as many replicas is only slower.
    fn repeats_the_last(&self, candidate: &Candidate) -> bool {
        self.list.last().is_some_and(|last| {
            let offer = |of: &Candidate| &self.configs[of.config as usize].offer;
            last.replicas <= candidate.replicas
                && last.latency().tail_ms <= candidate.latency().tail_ms
                && std::sync::Arc::ptr_eq(offer(last), offer(candidate))
        })
    }

    /// No candidate, open or not, weighs more than this.
    pub fn worst(&self, weights: &Attributes) -> f64 {
        let at_its_worst = |known: &Candidate| {
            if !known.is_open() {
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

    /// Replaces an open candidate, which was taken off the list, by what is closer to the truth:
    /// its two halves, or for a single count its prediction.
    pub fn split(&mut self, open: Candidate) {
        self.predictions += 1;
        if open.replicas == open.up_to && open.known == Known::Bound {
            return self.predict(open);
        }
        let config = &self.configs[open.config as usize];
        if self.predictions > self.most_predictions {
            let next = open.replicas + 1 + open.replicas / SAMPLED_STRIDE;
            let more = candidate(config, open.config, next, open.up_to);
            self.list.extend(
                (next <= open.up_to).then(|| more.with_latency(open.known, open.latency())),
            );
            return self.predict(Candidate { up_to: open.replicas, ..open });
        }
        // The best count is usually near the start of the range.
        let middle = open.replicas + (open.replicas / 2).min((open.up_to - open.replicas) / 2);
        let of_use = |latency| self.allowance.admits(latency);
        let bound = config.server.bound(open.replicas..=middle, &self.workload, &of_use);

        // Once nothing waits, more replicas can gain nothing but a lower power.
        let is_floor = |tail_ms: f64| tail_ms <= config.server.floor_ms() * (1.0 + 1e-9);
        let more_are_useless = !self.needs_power
            && config.server.continuous().is_none()
            && is_floor(bound.tail_ms)
            && is_floor(config.server.predict(middle, &self.workload).tail_ms);
        if middle < open.up_to && !more_are_useless {
            let more = candidate(config, open.config, middle + 1, open.up_to);
            self.list.push(more.with_latency(open.known, open.latency()));
        }
        if self.allowance.admits(bound) {
            self.list.push(Candidate { up_to: middle, ..open }.with_latency(Known::Bound, bound));
        }
    }

    fn predict(&mut self, single: Candidate) {
        let config = &self.configs[single.config as usize];
        let prediction = config.server.predict(single.replicas, &self.workload);
        if !self.allowance.admits(prediction.latency()) {
            return;
        }
        let mut predicted = single.with_latency(Known::Predicted, prediction.latency());
        if self.needs_power {
            let watts = config.watts(single.replicas, &self.workload, &prediction).unwrap_or(0.0);
            predicted.attributes[Attribute::Power] = f64::from(single.replicas) * watts;
        }
        self.list.push(predicted);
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
    Candidate { attributes, config: index, replicas, up_to, known: Known::Floor }
}
