//! The simulated cluster: replicas that are billed at once and serve after their start-up time.
//!
//! A stage's ready replicas stand behind one Service, so to the simulator they are all one pool. In a
//! mix each Deployment has its own, and a gateway follows the weights.

use crate::base::resources::Resources;
use crate::controller::{PoolDecision, RunningPool, StageDecision, StageObservation, pools_of};
use crate::pipeline::{Config, Pipeline, Stage};
use crate::simulator::Simulator;

/// A request is dropped once it has waited for this many times the SLO.
const DROP_AFTER_SLOS: f64 = 2.0;

struct Deployment {
    pool: PoolDecision,
    config: Config,
    /// Its pool in the simulator.
    service: usize,
    /// What one replica draws when idle. None once it has run a variant of unknown power.
    standing_watts: Option<f64>,
    /// Id and the second from which it serves, the oldest first.
    replicas: Vec<(u64, f64)>,
    /// How many of them the simulator has.
    ready: usize,
}

impl Deployment {
    fn runs(&self, stage: &Stage, pool: &PoolDecision) -> bool {
        self.pool.key(&stage.spec) == pool.key(&stage.spec)
    }
}

pub struct Cluster<'a> {
    pipeline: &'a Pipeline,
    pub simulator: Simulator,
    stages: Vec<Vec<Deployment>>,
    /// The decision that the gateways follow.
    routed: Vec<StageDecision>,
    next_id: u64,
    has_begun: bool,
    /// Replicas started after the first decision.
    pub starts: u64,
    /// What the replicas use when idle, and the most that they ever did.
    pub used: Resources,
    pub most_used: Resources,
}

impl<'a> Cluster<'a> {
    pub fn new(pipeline: &'a Pipeline, seed: u64) -> Self {
        Self {
            pipeline,
            simulator: Simulator::new(pipeline, DROP_AFTER_SLOS, seed),
            stages: pipeline.stages.iter().map(|_| Vec::new()).collect(),
            routed: Vec::new(),
            next_id: 0,
            has_begun: false,
            starts: 0,
            used: Resources::default(),
            most_used: Resources::default(),
        }
    }

    /// Sets a decision's replica counts. Those of the first decision are ready at once.
    pub fn resize(&mut self, decided: &[StageDecision], now_s: f64) {
        for (index, stage) in self.pipeline.stages.iter().enumerate() {
            let (deployments, station) =
                (&mut self.stages[index], &mut self.simulator.stations[index]);
            let pools = pools_of(decided, stage).unwrap_or_default();
            for pool in pools {
                let is_new = !deployments.iter().any(|deployment| deployment.runs(stage, pool));
                if let Some(config) = pool.config(stage).filter(|_| is_new) {
                    let standing_watts = config.offer.watts(0.0, 1.0);
                    let is_free = |free: &usize| deployments.iter().all(|it| it.service != *free);
                    let service = (0..).find(is_free).filter(|_| stage.spec.mix).unwrap_or(0);
                    station.open_pools(service + 1, &config);
                    deployments.push(Deployment {
                        service,
                        pool: pool.clone(),
                        config,
                        standing_watts,
                        replicas: Vec::new(),
                        ready: 0,
                    });
                }
            }
            let serves_from_s = if self.has_begun { now_s + stage.spec.startup_s } else { now_s };
            for deployment in deployments.iter_mut() {
                let own = pools.iter().find(|pool| deployment.runs(stage, pool));
                let wanted = own.map_or(0, |pool| pool.replicas as usize);
                while deployment.replicas.len() < wanted {
                    deployment.replicas.push((self.next_id, serves_from_s));
                    self.next_id += 1;
                    self.starts += u64::from(self.has_begun);
                }
                deployment.replicas.drain(wanted..).for_each(|(id, _)| station.remove_replica(id));
                deployment.ready = deployment.ready.min(wanted);
            }
            deployments.retain(|deployment| !deployment.replicas.is_empty());
        }
        let used = |it: &Deployment| it.config.offer.resources.times(it.replicas.len() as u32);
        self.used = self.stages.iter().flatten().map(used).sum();
        (self.most_used, self.has_begun) = (self.most_used.max(&self.used), true);
        self.start_due_replicas(now_s);
    }

    /// Has the replicas serve the variants that a decision names, with its weights.
    pub fn switch(&mut self, decided: &[StageDecision], now_s: f64) {
        self.routed = decided.to_vec();
        self.set_weights();
        for (index, stage) in self.pipeline.stages.iter().enumerate() {
            for deployment in &mut self.stages[index] {
                let mut pools = pools_of(decided, stage).unwrap_or_default().iter();
                let own = pools.find(|pool| deployment.runs(stage, pool));
                let Some(pool) = own.filter(|pool| pool.model != deployment.pool.model) else {
                    continue;
                };
                let Some(config) = pool.config(stage) else { continue };
                let ids = Vec::from_iter(
                    deployment.replicas[..deployment.ready].iter().map(|replica| replica.0),
                );
                self.simulator.stations[index].switch(&ids, &config, 1000.0 * now_s);
                deployment.standing_watts =
                    deployment.standing_watts.and(config.offer.watts(0.0, 1.0));
                (deployment.pool, deployment.config) = (pool.clone(), config);
            }
        }
    }

    pub fn start_due_replicas(&mut self, now_s: f64) {
        for (deployments, station) in self.stages.iter_mut().zip(&mut self.simulator.stations) {
            for deployment in deployments {
                let due = deployment.replicas.partition_point(|replica| replica.1 <= now_s);
                if due > deployment.ready {
                    let ids =
                        deployment.replicas[deployment.ready..due].iter().map(|replica| replica.0);
                    station.add_replicas(
                        deployment.service,
                        ids,
                        &deployment.config,
                        1000.0 * now_s,
                    );
                    deployment.ready = due;
                }
            }
        }
        self.set_weights();
    }

    /// As the operator does, it gives none to a Deployment that has no replica ready.
    fn weight(&self, stage: &Stage, deployment: &Deployment) -> f64 {
        let mut pools = pools_of(&self.routed, stage).unwrap_or_default().iter();
        let own = pools.find(|pool| deployment.ready > 0 && deployment.runs(stage, pool));
        own.map_or(0.0, |pool| pool.weight)
    }

    fn set_weights(&mut self) {
        let stages = self.pipeline.stages.iter().enumerate();
        for (index, stage) in stages.filter(|(_, stage)| stage.spec.mix) {
            let deployments = &self.stages[index];
            let advised = |deployment: &Deployment| self.weight(stage, deployment);
            let is_served = deployments.iter().any(|deployment| advised(deployment) > 0.0);
            let weight = |it: &Deployment| if is_served { advised(it) } else { it.ready as f64 };
            let total: f64 = deployments.iter().map(weight).sum();
            if total > 0.0 {
                let shares =
                    Vec::from_iter(deployments.iter().map(|it| (it.service, weight(it) / total)));
                self.simulator.stations[index].set_shares(&shares);
            }
        }
    }

    pub fn cost_per_hour(&self) -> f64 {
        self.stages
            .iter()
            .flatten()
            .map(|deployment| {
                deployment.replicas.len() as f64 * deployment.config.offer.cost_per_hour()
            })
            .sum()
    }

    /// Replicas draw from when they are asked for, as they are billed.
    pub fn standing_watts(&self) -> Option<f64> {
        let watts = |deployment: &Deployment| {
            Some(deployment.replicas.len() as f64 * deployment.standing_watts?)
        };
        self.stages.iter().flatten().map(watts).sum()
    }

    /// The energy that batches have drawn so far, above the idle draw.
    pub fn working_joules(&self) -> f64 {
        self.simulator.stations.iter().map(|station| station.activity.extra_joules).sum()
    }

    pub fn ready(&self, stage: usize) -> u32 {
        self.stages[stage].iter().map(|deployment| deployment.ready as u32).sum()
    }

    /// The backlogs and pools, as a gateway would report them.
    pub fn observe(&self) -> Vec<StageObservation> {
        let running = |stage: &Stage, deployment: &Deployment| RunningPool {
            model: deployment.pool.model.clone(),
            hardware: deployment.pool.hardware.clone(),
            batch: deployment.pool.batch,
            role: deployment.pool.role,
            ready: deployment.ready as u32,
            pending: (deployment.replicas.len() - deployment.ready) as u32,
            rate_rps: None,
            weight: stage.spec.route.as_ref().map(|_| self.weight(stage, deployment)),
        };
        let mut seen = Vec::<StageObservation>::new();
        for (index, stage) in self.pipeline.stages.iter().enumerate() {
            // The two roles of a disaggregated stage are one stage in a report.
            if seen.last().is_none_or(|last| last.name != stage.name()) {
                seen.push(StageObservation {
                    name: stage.name().to_owned(),
                    ..StageObservation::default()
                });
            }
            if let Some(own) = seen.last_mut() {
                *own.backlog.get_or_insert(0.0) += self.simulator.stations[index].backlog() as f64;
                let pools = self.stages[index].iter().map(|deployment| running(stage, deployment));
                own.pools.get_or_insert_default().extend(pools);
            }
        }
        seen
    }
}
