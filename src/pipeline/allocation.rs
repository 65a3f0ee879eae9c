//! What a stage runs: pools of replicas, each with its share of the traffic.

use super::{AccuracyMethod, Config};
use crate::base::resources::Resources;

/// What tells a stage's pools apart. Replicas can run whatever has their key without a restart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PoolKey<'a> {
    pub hardware: &'a str,
    /// None where the replicas hold all the stage's variants.
    pub model: Option<&'a str>,
    /// None where the batch size is not ours to choose.
    pub batch: Option<u32>,
}

#[derive(Debug, Clone)]
pub struct AllocatedPool {
    pub config: Config,
    pub replicas: u32,
    /// Of the stage's items.
    pub share: f64,
}

/// One or more pools, whose shares add up to 1.
#[derive(Debug, Clone)]
pub struct Allocation {
    /// The pool with the largest share. Only a stage with `mix` has others.
    pub main: AllocatedPool,
    others: Vec<AllocatedPool>,
}

impl Allocation {
    pub fn single(config: Config, replicas: u32) -> Self {
        Self { main: AllocatedPool { config, replicas, share: 1.0 }, others: Vec::new() }
    }

    /// The shares are taken as weights. None unless there are pools, and all weights are positive.
    pub fn split(mut pools: Vec<AllocatedPool>) -> Option<Self> {
        let total: f64 = pools.iter().map(|pool| pool.share).sum();
        if !total.is_finite() || pools.iter().any(|pool| pool.share <= 0.0) {
            return None;
        }
        pools.iter_mut().for_each(|pool| pool.share /= total);
        pools.sort_by(|a, b| b.share.total_cmp(&a.share));
        let mut pools = pools.into_iter();
        Some(Self { main: pools.next()?, others: pools.collect() })
    }

    /// The same, where a pool may stand by, or only make up a minimum. It gets next to nothing.
    pub fn of_pools(mut pools: Vec<AllocatedPool>) -> Option<Self> {
        pools.iter_mut().for_each(|pool| pool.share = pool.share.max(1e-12));
        Self::split(pools)
    }

    pub fn replicas(&self) -> u32 {
        self.pools().map(|pool| pool.replicas).sum()
    }

    /// Its accuracy, on the scale where stages add up.
    pub fn score(&self, method: AccuracyMethod) -> f64 {
        if self.others.is_empty() {
            return self.main.config.offer.score;
        }
        let part = |pool: &AllocatedPool| pool.share * method.linear(pool.config.offer.score);
        method.score_of_linear(self.pools().map(part).sum())
    }

    pub fn pools(&self) -> impl Iterator<Item = &AllocatedPool> {
        std::iter::once(&self.main).chain(&self.others)
    }

    /// The items a second at which the first of its pools is saturated.
    pub fn capacity_rps(&self) -> f64 {
        let saturating_rps = |pool: &AllocatedPool| {
            f64::from(pool.replicas) * pool.config.server.capacity_rps() / pool.share
        };
        self.pools().map(saturating_rps).fold(f64::INFINITY, f64::min)
    }

    /// What its replicas use when idle.
    pub fn resources(&self) -> Resources {
        self.pools().map(|pool| pool.config.offer.resources.times(pool.replicas)).sum()
    }
}
