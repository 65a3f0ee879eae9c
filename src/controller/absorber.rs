//! The shock absorber: in-place stages serve the most accurate variant that their ready replicas
//! can carry now.

use super::cliff::Cliff;
use super::fleet::{Fleet, Pool};
use super::sizing::solve;
use crate::base::limits::Limits;
use crate::base::reason::Reason;
use crate::pipeline::{Allocation, Config, Goal, Resolved, ResolvedStage, Switching};
use crate::planner::{highest_rate, holds};

/// A lighter variant serves at least this long, so that callers are not sent back and forth.
const LEAST_DWELL_S: f64 = 10.0;

/// The pool that takes most of a stage's traffic, and its replicas that serve.
fn carrier(fleet: &Fleet) -> Option<(usize, &Pool)> {
    fleet.pools.iter().enumerate().rev().max_by_key(|(_, pool)| pool.serving_replicas())
}

/// The ready replicas as one pool of `model`. Others of the stage count by their throughput.
fn ready_as(
    stage: &ResolvedStage,
    fleet: &Fleet,
    model: impl Fn(&Pool) -> &str,
) -> Option<Allocation> {
    let (_, main) = carrier(fleet)?;
    let config = main.config(stage, model(main))?;
    let equivalent = |pool: &Pool| {
        let own = pool.config(stage, model(pool)).map_or(0.0, |own| own.server.capacity_rps());
        f64::from(pool.serving_replicas()) * (own / config.server.capacity_rps()).min(1.0)
    };
    let replicas = fleet.pools.iter().map(equivalent).sum::<f64>() as u32;
    Some(Allocation::single(config, replicas))
}

/// What serves at this moment.
pub fn serving(pipeline: &Resolved, fleets: &[Fleet]) -> Option<Vec<Allocation>> {
    pipeline
        .stages
        .iter()
        .zip(fleets)
        .map(|(stage, fleet)| ready_as(stage, fleet, |pool| &pool.serving))
        .collect()
}

/// The choice between variants alone, on `replicas`, and never above the variant they are
/// sized for.
fn switch_only(pipeline: &Resolved, replicas: &[Allocation]) -> Resolved {
    let limits = Limits { min_accuracy: pipeline.limits.min_accuracy, ..Limits::default() };
    let mut narrowed = Resolved { objective: Goal::Accuracy.into(), limits, ..pipeline.clone() };
    for (stage, sized) in narrowed.stages.iter_mut().zip(replicas) {
        let (home, replicas) = (&sized.main.config, &sized.main.replicas);
        let lighter = |config: &&Config| {
            let same_replicas =
                stage.spec.switching == Switching::InPlace && config.hardware() == home.hardware();
            same_replicas
                && config.offer.score <= home.offer.score
                && config.model() != home.model()
        };
        stage.configs = stage.configs.iter().filter(lighter).chain([home]).cloned().collect();
        (stage.min_replicas, stage.max_replicas) = ((*replicas).max(1), (*replicas).max(1));
    }
    narrowed
}

/// How many times the load each stage's replicas could carry by switching, within the floor.
pub fn reserves(pipeline: &Resolved, sized: &[Allocation]) -> Vec<f64> {
    let mut flexible = switch_only(pipeline, sized);
    for stage in flexible.stages.iter_mut().filter(|stage| stage.configs.len() == 1) {
        stage.max_replicas = crate::base::bounds::MAX_REPLICAS;
    }
    if flexible.stages.iter().all(|stage| stage.configs.len() == 1) {
        return vec![1.0; sized.len()];
    }
    let lightest = solve(&flexible, 20.0 * highest_rate(pipeline, sized, 0.0).max(1.0));
    let reserve = |(light, home): (&Allocation, &Allocation)| {
        (light.main.config.server.capacity_rps() / home.main.config.server.capacity_rps()).max(1.0)
    };
    lightest.iter().zip(sized).map(reserve).collect()
}

pub fn absorb(
    pipeline: &Resolved,
    fleets: &mut [Fleet],
    rate_rps: f64,
    cliff: Cliff,
    now: f64,
    changes: &mut Vec<Reason>,
) {
    let ready = pipeline
        .stages
        .iter()
        .zip(&*fleets)
        .map(|(stage, fleet)| ready_as(stage, fleet, |pool| &pool.model));
    let Some(home) = ready.collect::<Option<Vec<Allocation>>>() else { return };
    let present = serving(pipeline, fleets).filter(|present| meets_the_floor(pipeline, present));
    let is_home = present.as_ref().is_some_and(|present| {
        present.iter().zip(&home).all(|(a, b)| a.main.config.model() == b.main.config.model())
    });
    let holding = present
        .as_ref()
        .is_some_and(|present| holds(pipeline, rate_rps / cliff.switches_above(), present));
    let settled = fleets
        .iter()
        .flat_map(|fleet| &fleet.pools)
        .all(|pool| now - pool.serving_since >= LEAST_DWELL_S);
    if holding && (is_home || !settled) {
        return;
    }
    // Going back needs more room than staying does.
    let target_rps =
        rate_rps / if holding { cliff.switches_back_below() } else { cliff.switches_above() };
    let chosen = match holds(pipeline, target_rps, &home)
        || home.iter().all(|allocation| allocation.main.replicas == 0)
    {
        true => home,
        false => solve(&switch_only(pipeline, &home), target_rps),
    };
    let score = |allocations: &[Allocation]| {
        allocations.iter().map(|allocation| allocation.main.config.offer.score).sum::<f64>()
    };
    if holding && present.is_some_and(|present| score(&chosen) <= score(&present)) {
        return;
    }
    for ((stage, fleet), allocation) in pipeline.stages.iter().zip(fleets).zip(&chosen) {
        let model = allocation.main.config.model();
        let mut pools = fleet
            .pools
            .iter_mut()
            .filter(|pool| pool.serving != model && pool.batches.contains_key(model))
            .peekable();
        let Some(first) = pools.peek() else { continue };
        changes.push(match first.model == model {
            true => {
                Reason::SwitchedBack { stage: stage.name().to_owned(), model: model.to_owned() }
            }
            false => Reason::SwitchedAway {
                stage: stage.name().to_owned(),
                model: model.to_owned(),
                replicas: allocation.main.replicas,
                rate_rps,
            },
        });
        pools.for_each(|pool| (pool.serving, pool.serving_since) = (model.to_owned(), now));
    }
}

fn meets_the_floor(pipeline: &Resolved, allocations: &[Allocation]) -> bool {
    let accuracy =
        pipeline.accuracy_of(allocations.iter().map(|allocation| &*allocation.main.config.offer));
    pipeline.limits.allows_accuracy(accuracy)
}
