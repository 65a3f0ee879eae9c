//! The published rules of other autoscalers, run in the same world. They are not their binaries.
//!
//! Each keeps one configuration and sizes it by the rate against a replica's full-batch throughput.

use std::collections::VecDeque;

use super::cluster::Cluster;
use super::{Policy, Settings, Trace};
use crate::base::error::Result;
use crate::controller::{PoolDecision, StageDecision};
use crate::pipeline::{AllocatedPool, Allocation, Pipeline};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// Every 15 s on a 60 s mean, with a 10% tolerance, step limits and a 300 s window down.
    Hpa,
    /// Every 2 s on 60 s and 6 s means, panicking at twice the ready replicas.
    Knative,
    /// The size that it is given.
    Fixed,
}

pub struct Peer<'a> {
    rule: Rule,
    pipeline: &'a Pipeline,
    trace: &'a Trace,
    settings: Settings,
    /// The utilisation to aim at.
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
        pipeline: &'a Pipeline,
        trace: &'a Trace,
        settings: Settings,
    ) -> Self {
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
            target,
            stages: allocations.iter().map(stage).collect(),
        }
    }

    /// The replicas, not rounded, that the mean over `window_s` calls for.
    fn called_for(&self, index: usize, now_s: usize, window_s: usize) -> f64 {
        let window_s = window_s.max(self.settings.window_s);
        let (rate_rps, _) = self
            .trace
            .rate_before(now_s.saturating_sub(self.settings.observation_delay_s), window_s);
        self.pipeline.stages[index].unit_workload.times(rate_rps).items_rps
            / (self.target * self.stages[index].allocation.main.config.server.capacity_rps())
    }

    fn hpa(&mut self, index: usize, now_s: usize) -> u32 {
        let called_for = self.called_for(index, now_s, 60);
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
    fn decide(&mut self, now_s: usize, cluster: &Cluster) -> Result<Option<Vec<StageDecision>>> {
        let mut changed = now_s == 0;
        for index in 0..self.stages.len() {
            let wanted = match self.rule {
                Rule::Hpa | Rule::Knative if now_s == 0 => {
                    self.called_for(index, 0, 1).ceil() as u32
                }
                Rule::Hpa if now_s.is_multiple_of(self.settings.interval_s.max(15)) => {
                    self.hpa(index, now_s)
                }
                Rule::Knative if now_s.is_multiple_of(self.settings.interval_s) => {
                    self.knative(index, now_s, cluster.ready(index))
                }
                _ => continue,
            };
            let stage = &self.pipeline.stages[index].spec;
            let wanted = wanted.clamp(stage.min_replicas.max(1), stage.max_replicas);
            changed |= std::mem::replace(&mut self.stages[index].allocation.main.replicas, wanted)
                != wanted;
        }
        let decision = |(stage, own): (&crate::pipeline::Stage, &PeerStage)| {
            let AllocatedPool { config, replicas, share } = &own.allocation.main;
            let (model, hardware) = (config.model().to_owned(), config.hardware().to_owned());
            let pool = PoolDecision {
                model,
                hardware,
                batch: config.batch,
                replicas: *replicas,
                weight: *share,
                batches: Default::default(),
            };
            StageDecision { name: stage.name().to_owned(), pools: vec![pool] }
        };
        Ok(changed.then(|| self.pipeline.stages.iter().zip(&self.stages).map(decision).collect()))
    }
}
