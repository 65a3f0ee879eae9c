//! The simulated cluster: replicas that are billed at once and serve after their start-up time.
//!
//! A stage's ready replicas stand behind one Service, so to the simulator they are all one pool.

use std::sync::Arc;

use crate::controller::{PoolDecision, RunningPool, StageDecision, StageObservation};
use crate::pipeline::{Config, Pipeline};
use crate::simulator::{Simulator, Work};

struct Deployment {
    pool: PoolDecision,
    work: Arc<Work>,
    cost_per_hour: f64,
    /// What one replica draws when idle. None once it has run a variant of unknown power.
    standing_watts: Option<f64>,
    /// Id and the second from which it serves, the oldest first.
    replicas: Vec<(u64, f64)>,
    /// How many of them the simulator has.
    ready: usize,
}

pub struct Cluster<'a> {
    pipeline: &'a Pipeline,
    pub simulator: Simulator,
    stages: Vec<Vec<Deployment>>,
    next_id: u64,
    /// Replicas started after the first decision.
    pub starts: u64,
}

impl<'a> Cluster<'a> {
    pub fn new(pipeline: &'a Pipeline, seed: u64) -> Self {
        let simulator = Simulator::new(pipeline, 2.0 * pipeline.slo.limit_ms(), seed);
        Self {
            pipeline,
            simulator,
            stages: pipeline.stages.iter().map(|_| Vec::new()).collect(),
            next_id: 0,
            starts: 0,
        }
    }

    /// Carries a decision out. The replicas of one made at 0 are ready at once.
    pub fn apply(&mut self, decided: &[StageDecision], now_s: f64) {
        for (index, decision) in decided.iter().enumerate() {
            let stage = &self.pipeline.stages[index];
            let same =
                |a: &PoolDecision, b: &PoolDecision| a.key(&stage.spec) == b.key(&stage.spec);
            let (deployments, station) =
                (&mut self.stages[index], &mut self.simulator.stations[index]);
            deployments.iter_mut().for_each(|deployment| deployment.pool.replicas = 0);
            for pool in &decision.pools {
                let Some(offer) = stage.offer(&pool.model, &pool.hardware) else { continue };
                let work = || Work::new(&Config::new(offer, pool.batch));
                let Some(deployment) =
                    deployments.iter_mut().find(|deployment| same(&deployment.pool, pool))
                else {
                    let cost_per_hour = offer.cost_per_hour();
                    deployments.push(Deployment {
                        pool: pool.clone(),
                        work: work(),
                        cost_per_hour,
                        standing_watts: offer.watts(0.0, 1.0),
                        replicas: Vec::new(),
                        ready: 0,
                    });
                    continue;
                };
                if (&deployment.pool.model, deployment.pool.batch) != (&pool.model, pool.batch) {
                    deployment.work = work();
                    deployment.standing_watts =
                        deployment.standing_watts.and(offer.watts(0.0, 1.0));
                    let is_own = |id| {
                        deployment.replicas.binary_search_by_key(&id, |replica| replica.0).is_ok()
                    };
                    station.switch(is_own, &deployment.work, 1000.0 * now_s);
                }
                deployment.pool = pool.clone();
            }
            for deployment in deployments.iter_mut() {
                let wanted = deployment.pool.replicas as usize;
                while deployment.replicas.len() < wanted {
                    deployment.replicas.push((
                        self.next_id,
                        if now_s > 0.0 { now_s + stage.spec.startup_s } else { 0.0 },
                    ));
                    self.next_id += 1;
                    self.starts += u64::from(now_s > 0.0);
                }
                deployment.replicas.drain(wanted..).for_each(|(id, _)| station.remove_replica(id));
                deployment.ready = deployment.ready.min(wanted);
            }
            deployments.retain(|deployment| !deployment.replicas.is_empty());
        }
        self.start_due_replicas(now_s);
    }

    pub fn start_due_replicas(&mut self, now_s: f64) {
        for (deployments, station) in self.stages.iter_mut().zip(&mut self.simulator.stations) {
            for deployment in deployments {
                while let Some(&(id, _)) =
                    deployment.replicas.get(deployment.ready).filter(|replica| replica.1 <= now_s)
                {
                    station.add_replica(0, id, Arc::clone(&deployment.work), 1000.0 * now_s);
                    deployment.ready += 1;
                }
            }
        }
    }

    pub fn cost_per_hour(&self) -> f64 {
        self.stages
            .iter()
            .flatten()
            .map(|deployment| deployment.replicas.len() as f64 * deployment.cost_per_hour)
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
        let running = |deployment: &Deployment| RunningPool {
            model: deployment.pool.model.clone(),
            hardware: deployment.pool.hardware.clone(),
            batch: deployment.pool.batch,
            ready: deployment.ready as u32,
            pending: (deployment.replicas.len() - deployment.ready) as u32,
            rate_rps: None,
        };
        let stage = |index: usize| StageObservation {
            name: self.pipeline.stages[index].name().to_owned(),
            backlog: Some(self.simulator.stations[index].backlog() as f64),
            pools: Some(self.stages[index].iter().map(running).collect()),
            ..StageObservation::default()
        };
        (0..self.stages.len()).map(stage).collect()
    }
}
