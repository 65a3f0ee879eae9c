//! Step 5: the most accurate shares that the ready replicas can carry.

mod switch;

pub use switch::{ready, reserves};

use super::fleet::{Fleet, Pool};
use super::forecast::{MissCurve, at_rates};
use super::mix;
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
    mixes: &[Option<mix::Sized>],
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
    let rates = belief.load.map(|load| {
        let rate_rps = load.rate_rps * (1.0 + load.noise);
        Vec::from_iter(belief.draining_rps(SWITCH_DRAIN_S).iter().map(|extra| rate_rps + extra))
    });
    for (index, sized) in mixes.iter().enumerate() {
        let Some(sized) = sized else { continue };
        let others = (0..fleets.len()).filter(|&other| other != index);
        let score = others.map(|other| served_score(problem, other, &fleets[other])).sum();
        let rate_rps = rates.as_ref().map(|rates| rates[index]);
        mix::share_out(turn, sized, rate_rps, score, curve, &mut fleets[index]);
    }
    if let Some(rates) = rates.filter(|_| can_switch) {
        switch::switch(turn, &at_rates(problem, &rates), fleets, curve);
    }
    stages.iter().zip(&*fleets).map(|(stage, fleet)| shares(stage, fleet)).collect()
}

/// The accuracy of what a stage serves now, or else the most that it could have.
fn served_score(problem: &Problem, index: usize, fleet: &Fleet) -> f64 {
    let pipeline = problem.pipeline();
    let served = switch::ready_as(&pipeline.stages[index], fleet, |pool| &pool.serving);
    let best = || problem.stages()[index].menu.top_score();
    served.map_or_else(best, |served| served.score(pipeline.accuracy_method))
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
        weight: if fleet.mix.is_some() {
            pool.weight
        } else if main_takes_all {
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
