//! Pods that follow decisions, take time to start and to stop, and can be broken.

use trimtab::base::resources::Resources;
use trimtab::controller::{PoolDecision, RunningPool, StageDecision, StageObservation};
use trimtab::pipeline::Pipeline;

use crate::world::{KINDS, gpu};

const STOPPING_S: f64 = 8.0;

struct Deployment {
    stage: String,
    pool: PoolDecision,
    /// In the route of a mix.
    weight: Option<f64>,
    /// When each pod is ready, which for a stuck one is never.
    pods: Vec<f64>,
    /// When each of those that are stopping is gone.
    stopping: Vec<f64>,
}

#[derive(Default)]
pub struct Cluster {
    deployments: Vec<Deployment>,
    /// No pod of this model or on this hardware gets ready.
    pub broken: Option<String>,
    /// No more than so many pods on this hardware get ready.
    pub quota: Option<(String, usize)>,
    /// So many of each Deployment's pods never get ready, whichever are replaced.
    pub always_unready: u32,
    /// Whether the weights stay as they are, whatever is decided.
    pub is_route_stuck: bool,
}

/// What a replica uses of what budgets in tests limit.
pub fn each(hardware: &str) -> Resources {
    let price = KINDS.iter().find(|kind| kind.0 == hardware).map_or(1.0, |kind| kind.1);
    gpu(hardware, price).resources().unwrap()
}

impl Cluster {
    /// Each Deployment's pods, and after a `+` those that are stopping.
    pub fn pods(&self) -> Vec<String> {
        let describe = |Deployment { stage, pool, pods, stopping, .. }: &Deployment| {
            let PoolDecision { model, hardware, batch, .. } = pool;
            format!("{stage}: {}+{} {model}/{hardware}/{batch}", pods.len(), stopping.len())
        };
        self.deployments
            .iter()
            .filter(|it| it.pods.len() + it.stopping.len() > 0)
            .map(describe)
            .collect()
    }

    /// With the pods that are stopping.
    pub fn used(&self, now: f64) -> Resources {
        let of = |Deployment { pool, pods, stopping, .. }: &Deployment| {
            let pods = pods.len() + stopping.iter().filter(|&&gone| gone > now).count();
            each(&pool.hardware).times(pods as u32)
        };
        self.deployments.iter().map(of).sum()
    }

    /// The pods of the first decision are ready at once.
    pub fn follow(&mut self, pipeline: &Pipeline, decided: &[StageDecision], now: f64) {
        let is_first = self.deployments.is_empty();
        self.deployments.iter_mut().for_each(|deployment| deployment.pool.replicas = 0);
        for StageDecision { name, pools } in decided {
            let spec = &pipeline.stages[pipeline.stage_index(name).unwrap()].spec;
            for pool in pools {
                let is_it = |own: &&mut Deployment| {
                    own.stage == *name
                        && own.pool.role == pool.role
                        && own.pool.key(spec) == pool.key(spec)
                        && own.pool.replicas == 0
                };
                match self.deployments.iter_mut().filter(is_it).rev().max_by_key(|it| it.pods.len())
                {
                    Some(deployment) => deployment.pool = pool.clone(),
                    None => self.deployments.push(Deployment {
                        stage: name.clone(),
                        pool: pool.clone(),
                        weight: None,
                        pods: Vec::new(),
                        stopping: Vec::new(),
                    }),
                }
            }
        }
        for Deployment { stage, pool, weight, pods, stopping } in &mut self.deployments {
            let mixes = pipeline.stage_index(stage).is_ok_and(|at| pipeline.stages[at].spec.mix);
            if !self.is_route_stuck {
                *weight = mixes.then_some(if pool.replicas > 0 { pool.weight } else { 0.0 });
            }
            let startup_s =
                pipeline.stage_index(stage).map_or(0.0, |at| pipeline.stages[at].spec.startup_s);
            let is_broken = self
                .broken
                .as_ref()
                .is_some_and(|name| [&pool.model, &pool.hardware].contains(&name));
            let most = self
                .quota
                .as_ref()
                .filter(|quota| quota.0 == pool.hardware)
                .map_or(usize::MAX, |quota| quota.1);
            // As in Kubernetes, those that are not ready go first.
            pods.sort_by(f64::total_cmp);
            stopping.retain(|&gone| gone > now);
            let surplus = pods.len().saturating_sub(pool.replicas as usize);
            stopping.extend(std::iter::repeat_n(now + STOPPING_S, surplus));
            pods.resize(pool.replicas as usize, f64::INFINITY);
            for ready_at in pods.iter_mut().take(most).filter(|at| at.is_infinite() && !is_broken) {
                *ready_at = if is_first { now } else { now + startup_s };
            }
        }
    }

    /// Up to `count` pods of each Deployment have to start again.
    pub fn lose_pods(&mut self, count: usize) {
        for deployment in &mut self.deployments {
            deployment.pods.drain(..count.min(deployment.pods.len()));
        }
    }

    pub fn lose_pods_on(&mut self, hardware: &str) {
        let lost = self.deployments.iter_mut().filter(|it| it.pool.hardware == hardware);
        lost.for_each(|deployment| deployment.pods.fill(f64::INFINITY));
    }

    pub fn report(&self, pipeline: &Pipeline, now: f64) -> Vec<StageObservation> {
        let running = |Deployment { pool, weight, pods, stopping, .. }: &Deployment| {
            let ready = (pods.iter().filter(|&&at| at <= now).count() as u32)
                .saturating_sub(self.always_unready);
            let present = pods.len() + stopping.iter().filter(|&&gone| gone > now).count();
            RunningPool {
                model: pool.model.clone(),
                hardware: pool.hardware.clone(),
                batch: pool.batch,
                role: pool.role,
                ready,
                pending: present as u32 - ready,
                rate_rps: None,
                weight: *weight,
            }
        };
        let of_stage = |name: &str| {
            let own = self.deployments.iter().filter(|deployment| deployment.stage == name);
            let pools = own.map(running).filter(|pool| pool.ready + pool.pending > 0).collect();
            StageObservation {
                name: name.to_owned(),
                pools: Some(pools),
                ..StageObservation::default()
            }
        };
        let mut names = Vec::from_iter(pipeline.stages.iter().map(|stage| stage.name()));
        names.dedup();
        names.into_iter().filter(|_| !self.deployments.is_empty()).map(of_stage).collect()
    }
}
