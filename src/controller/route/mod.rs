//! Step 5: the most accurate shares that the ready replicas can carry.

mod switch;

pub use switch::{ready, reserves};

use super::fleet::{Fleet, Pool};
use super::forecast::{MissCurve, at_rates};
use super::observe::Belief;
use super::size::{Choice, if_on_menu};
use super::{PoolDecision, Turn};
use crate::base::numbers::tidy;
use crate::pipeline::{Stage, Switching};
use crate::planner::Problem;

/// A switch in place is expected to clear a backlog in this time.
const SWITCH_DRAIN_S: f64 = 4.0;

/// Each stage's pools, as callers are to use them.
pub(super) fn route(
    turn: &mut Turn,
    fleets: &mut [Fleet],
    choice: &Choice,
    belief: &Belief,
    curve: MissCurve,
) -> Vec<Vec<PoolDecision>> {
    let (problem, stages) = (&choice.routing, &choice.routing.pipeline().stages);
    for (index, fleet) in fleets.iter_mut().enumerate() {
        let model = fleet.pools.first().map(|main| main.model.clone()).unwrap_or_default();
        for pool in &mut fleet.pools {
            if stages[index].spec.switching == Switching::InPlace
                && pool.batches.contains_key(&model)
            {
                // An old pool holds the variants too.
                pool.model.clone_from(&model);
            }
            if pool.serving != pool.model && !may_stand_in(problem, index, pool) {
                (pool.serving, pool.serving_since) = (pool.model.clone(), turn.now);
            }
        }
    }
    let can_switch = stages.iter().any(|stage| stage.spec.switching == Switching::InPlace);
    if let Some(load) = belief.load.filter(|_| can_switch) {
        let rate_rps = load.rate_rps * (1.0 + load.noise);
        let rates = Vec::from_iter(
            belief.draining_rps(SWITCH_DRAIN_S).iter().map(|extra| rate_rps + extra),
        );
        switch::switch(turn, &at_rates(problem, &rates), fleets, curve);
    }
    stages.iter().zip(&*fleets).map(|(stage, fleet)| shares(stage, fleet)).collect()
}

/// Whether the pool may go on serving another variant than it is sized for, after edits and pins.
fn may_stand_in(problem: &Problem, index: usize, pool: &Pool) -> bool {
    let stage = &problem.pipeline().stages[index];
    let both = if_on_menu(problem, index, pool, &pool.serving).zip(pool.config(stage, &pool.model));
    stage.spec.switching == Switching::InPlace
        && both.is_some_and(|(serving, home)| serving.offer.score <= home.offer.score)
}

/// Traffic follows ready capacity, until the pool to keep can take it all.
fn shares(stage: &Stage, fleet: &Fleet) -> Vec<PoolDecision> {
    let Some(main) = fleet.pools.first() else { return Vec::new() };
    let capacity = |pool: &Pool| {
        let config =
            pool.config(stage, &pool.serving).or_else(|| main.config(stage, &main.serving));
        f64::from(pool.serving_replicas())
            * config.map_or(1.0, |config| config.server.capacity_rps())
    };
    let total: f64 = fleet.pools.iter().map(capacity).sum();
    let is_alone = fleet.pools.iter().all(|pool| !pool.is_kept());
    let main_takes_all =
        total == 0.0 || (is_alone && main.serving_replicas() >= fleet.wanted.max(1));
    let shown = fleet
        .pools
        .iter()
        .enumerate()
        .filter(|(position, pool)| *position == 0 || pool.replicas > 0);
    let describe = |(position, pool): (usize, &Pool)| PoolDecision {
        model: pool.serving.clone(),
        hardware: pool.hardware.clone(),
        batch: pool.batches.get(&pool.serving).copied().unwrap_or(1),
        replicas: pool.replicas,
        role: stage.role,
        weight: if main_takes_all {
            f64::from(position == 0)
        } else {
            tidy(capacity(pool) / total)
        },
        batches: match stage.spec.switching {
            Switching::InPlace => pool.batches.clone(),
            Switching::Restart => Default::default(),
        },
    };
    shown.map(describe).collect()
}
