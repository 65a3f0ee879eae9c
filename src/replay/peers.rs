//! The published rules of other autoscalers, run in the same world. They are not their binaries.
//!
//! Each keeps one configuration and sizes it by the rate against a replica's full-batch throughput.

use std::collections::VecDeque;

use super::cluster::Cluster;
use super::record::Record;
use super::{Experiment, Policy, Settings, Trace, USUAL_BASELINE_TARGET, dynamo};
use crate::base::error::Result;
use crate::controller::{PoolDecision, StageDecision};
use crate::pipeline::{AllocatedPool, Allocation, Pipeline, Stage};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// Every 15 s on a 60 s mean, with a 10% tolerance, step limits and a 300 s window down.
    Hpa,
    /// Every 2 s on 60 s and 6 s means, panicking at twice the ready replicas.
    Knative,
    /// The HPA's rule on a language model's waiting requests, with the target as so many a replica.
    Keda,
    /// Every 180 s on the rate and the lengths. The target is the share of its engine rate to use.
    Dynamo,
    /// The size that it is given.
    Fixed,
}

pub struct Peer<'a> {
    rule: Rule,
    pipeline: &'a Pipeline,
    trace: &'a Trace,
    settings: Settings,
    first_s: usize,
    /// The utilisation to aim at, unless the rule says otherwise.
    target: f64,
    stages: Vec<PeerStage>,
}

struct PeerStage {
    allocation: Allocation,
    recommendations: VecDeque<(usize, u32)>,
    panicking_until: usize,
}

impl<'a> Peer<'a> {
    pub fn new(
        rule: Rule,
        allocations: &[Allocation],
        target: f64,
        experiment: Experiment<'a>,
    ) -> Self {
        let Experiment { pipeline, trace, settings, .. } = experiment;
        let stage = |allocation: &Allocation| PeerStage {
            allocation: allocation.clone(),
            recommendations: VecDeque::new(),
            panicking_until: 0,
        };
        Self {
            rule,
            pipeline,
            trace,
            settings,
            first_s: experiment.first_s(),
            target,
            stages: allocations.iter().map(stage).collect(),
        }
    }

    fn items_rps(&self, index: usize, now_s: usize, window_s: usize) -> f64 {
        let end_s = now_s.saturating_sub(self.settings.observation_delay_s);
        let (rate_rps, _) = self.trace.rate_before(end_s, window_s.max(self.settings.window_s));
        self.pipeline.stages[index].unit_workload.times(rate_rps).items_rps
    }

    /// The replicas, not rounded, that the mean over `window_s` calls for.
    fn called_for(&self, index: usize, now_s: usize, window_s: usize) -> f64 {
        let is_by_utilization = matches!(self.rule, Rule::Hpa | Rule::Knative);
        let utilization = if is_by_utilization { self.target } else { USUAL_BASELINE_TARGET };
        let capacity_rps = self.stages[index].allocation.main.config.server.capacity_rps();
        self.items_rps(index, now_s, window_s) / (utilization * capacity_rps)
    }

    fn dynamo(&self, index: usize, now_s: usize, record: &Record) -> Option<u32> {
        let server = self.stages[index].allocation.main.config.server.continuous()?;
        let (stage, last) = (&self.pipeline.stages[index], self.pipeline.last_language_model()?);
        let seen =
            record.mean_lengths(now_s, dynamo::INTERVAL_S).filter(|_| stage.name() == last.name());
        let lengths = seen.unwrap_or(server.model().traffic.mean_lengths);
        let engine_rps = dynamo::engine_rps(server, lengths, self.pipeline.slo);
        Some((self.items_rps(index, now_s, dynamo::INTERVAL_S) / (self.target * engine_rps)).ceil()
            as u32)
    }

    fn hpa(&mut self, index: usize, now_s: usize, called_for: f64) -> u32 {
        let stage = &mut self.stages[index];
        let current = stage.allocation.main.replicas;
        let tolerated = (called_for / f64::from(current) - 1.0).abs() <= 0.1;
        let wanted = if tolerated { current } else { called_for.ceil() as u32 };
        stage.recommendations.retain(|(at, _)| at + 300 > now_s);
        stage.recommendations.push_back((now_s, wanted));
        let highest = stage
            .recommendations
            .iter()
            .map(|recommendation| recommendation.1)
            .max()
            .unwrap_or(wanted);
        if wanted > current {
            wanted.min((2 * current).max(current + 4))
        } else {
            highest.min(current)
        }
    }

    fn knative(&mut self, index: usize, now_s: usize, ready: u32) -> u32 {
        let [stable, panic] =
            [60, 6].map(|window_s| self.called_for(index, now_s, window_s).ceil() as u32);
        let stage = &mut self.stages[index];
        if panic >= 2 * ready.max(1) {
            stage.panicking_until = now_s + 60;
        }
        match now_s < stage.panicking_until {
            true => stable.max(panic).max(stage.allocation.main.replicas),
            false => stable.max(ready / 2),
        }
    }
}

impl Policy for Peer<'_> {
    fn decide(
        &mut self,
        now_s: usize,
        cluster: &Cluster,
        record: &Record,
    ) -> Result<Option<Vec<StageDecision>>> {
        let is_first = now_s == self.first_s;
        let is_hpas_turn = now_s.is_multiple_of(self.settings.interval_s.max(15));
        let mut changed = is_first;
        for index in 0..self.stages.len() {
            // Other stages than language models are left to the HPA's rule.
            let is_a_model = self.pipeline.stages[index].spec.is_a_language_model();
            let wanted = match self.rule {
                Rule::Fixed => continue,
                Rule::Dynamo if is_a_model => {
                    let is_due = is_first || now_s.is_multiple_of(dynamo::INTERVAL_S);
                    let Some(wanted) = is_due.then(|| self.dynamo(index, now_s, record)).flatten()
                    else {
                        continue;
                    };
                    wanted
                }
                _ if is_first => self.called_for(index, now_s, 1).ceil() as u32,
                Rule::Knative if now_s.is_multiple_of(self.settings.interval_s) => {
                    self.knative(index, now_s, cluster.ready(index))
                }
                Rule::Keda if is_a_model && is_hpas_turn => {
                    let waiting = cluster.simulator.stations[index].backlog() as f64;
                    self.hpa(index, now_s, waiting / self.target)
                }
                Rule::Hpa | Rule::Keda | Rule::Dynamo if is_hpas_turn => {
                    self.hpa(index, now_s, self.called_for(index, now_s, 60))
                }
                _ => continue,
            };
            let stage = &self.pipeline.stages[index].spec;
            let wanted = wanted.clamp(stage.min_replicas.max(1), stage.max_replicas);
            changed |= std::mem::replace(&mut self.stages[index].allocation.main.replicas, wanted)
                != wanted;
        }
        let pools = |(stage, own): (&Stage, &PeerStage)| {
            let AllocatedPool { config, replicas, share } = &own.allocation.main;
            vec![PoolDecision {
                model: config.model().to_owned(),
                hardware: config.hardware().to_owned(),
                batch: config.batch,
                replicas: *replicas,
                role: stage.role,
                weight: *share,
                batches: Default::default(),
            }]
        };
        let stages = self.pipeline.stages.iter().zip(&self.stages);
        Ok(changed.then(|| StageDecision::all(self.pipeline, stages.map(pools).collect())))
    }
}
