//! What the controller may choose from: the pipeline, narrowed by targets, pins and experience.

use std::sync::Arc;

use super::fleet::{Fleet, Pool};
use crate::pipeline::{Allocation, Config, Goal, Queueing, Resolved, ResolvedStage, Switching};
use crate::planner::{highest_rate, holds};

/// Narrows a stage to its targets, to the batch sizes that its in-place pools were started with,
/// and to hardware that starts.
pub fn narrow(stage: &mut ResolvedStage, fleet: &Fleet, now: f64) {
    let in_place = stage.spec.switching == Switching::InPlace;
    let mut configs = Vec::new();
    for offer in stage.offers.iter() {
        let (model, hardware) = (&offer.model, &offer.hardware.name);
        let target = stage.spec.target_for(model, hardware);
        if target.is_none() && !stage.spec.targets.is_empty() {
            continue;
        }
        let target = target.filter(|target| !target.is_adjustable());
        let pool = fleet
            .pools
            .iter()
            .find(|pool| pool.hardware == *hardware && pool.batches.contains_key(model));
        let running = pool
            .filter(|_| in_place || target.is_some())
            .and_then(|pool| pool.config(stage, model));
        match running {
            Some(config) => configs.push(config),
            None => configs.extend(stage.deployed(offer)),
        }
    }
    let avoided =
        fleet.avoided.as_ref().filter(|(_, until)| *until > now).map(|(hardware, _)| hardware);
    if configs.iter().any(|config| Some(&config.offer.hardware.name) != avoided) {
        configs.retain(|config| Some(&config.offer.hardware.name) != avoided);
    }
    stage.configs = configs.into();
}

/// Narrows a stage to the variants that its pools hold, at their fixed batch sizes.
pub fn narrow_to_fixed_batches(stage: &mut ResolvedStage, fleet: &Fleet) {
    let held =
        fleet.pools.iter().flat_map(|pool| pool.batches.keys().map(move |model| (pool, model)));
    let allowed =
        held.filter(|(pool, model)| stage.configs_of(model, &pool.hardware).next().is_some());
    stage.configs = allowed.filter_map(|(pool, model)| pool.config(stage, model)).collect();
}

/// What the pool is sized for, if that is still on the menu.
pub fn current(stage: &ResolvedStage, pool: &Pool) -> Option<Config> {
    stage.configs_of(&pool.model, &pool.hardware).next()?;
    pool.config(stage, &pool.model)
}

/// Gives each choice the batch size at which its replicas hold the highest rate. A plan only
/// needs one rate to hold, but a batch size outlasts many.
pub fn widen_batches(pipeline: &Resolved, allocations: &mut [Allocation], rate_rps: f64) {
    for index in 0..allocations.len() {
        let offer = Arc::clone(&allocations[index].main.config.offer);
        let carried_rps = highest_rate(pipeline, allocations, rate_rps).min(rate_rps);
        let mut best = (
            alone_rps(pipeline, index, &allocations[index].main.config),
            allocations[index].main.config.clone(),
        );
        for config in pipeline.stages[index].configs_of(&offer.model, &offer.hardware.name) {
            allocations[index].main.config = config.clone();
            let own_rps = alone_rps(pipeline, index, config);
            let roomier = own_rps > 1.005 * best.0
                || (own_rps >= best.0 / 1.005 && config.batch < best.1.batch);
            if roomier && carried_rps > 0.0 && holds(pipeline, carried_rps, allocations) {
                best = (own_rps.max(best.0), config.clone());
            }
        }
        allocations[index].main.config = best.1;
    }
}

/// What one replica carries within the stage's share of the SLO.
fn alone_rps(pipeline: &Resolved, index: usize, config: &Config) -> f64 {
    let weight = |stage: &ResolvedStage| {
        stage.offers.iter().map(|offer| offer.fastest_ms()).fold(0.0, f64::max)
    };
    let longest =
        |path: &Vec<usize>| path.iter().map(|&on| weight(&pipeline.stages[on])).sum::<f64>();
    let total = pipeline
        .graph
        .paths
        .iter()
        .filter(|path| path.contains(&index))
        .map(longest)
        .fold(0.0, f64::max);
    let stage = &pipeline.stages[index];
    let share = weight(stage) / total;
    // Queueing stages are seldom slow together, so each may have more than its share.
    let within_ms = (pipeline.slo.limit_ms
        * if pipeline.queueing == Queueing::None { share } else { share.sqrt() })
    .min(stage.max_latency_ms);
    config.server.highest_rate(1, &pipeline.workload(index, 1.0), within_ms)
}

/// Fixes a batch size for each variant that an in-place pool holds and has none for yet.
pub fn fix_batches(pipeline: &Resolved, index: usize, pool: &mut Pool) {
    let stage = &pipeline.stages[index];
    for model in stage.spec.variants.iter().filter(|_| stage.spec.switching == Switching::InPlace) {
        if pool.batches.contains_key(model) {
            continue;
        }
        let rated = stage
            .configs_of(model, &pool.hardware)
            .map(|config| (alone_rps(pipeline, index, config), config.batch));
        let best = rated.reduce(|best, next| if next.0 > 1.005 * best.0 { next } else { best });
        pool.batches.extend(best.map(|(_, batch)| (model.clone(), batch)));
    }
}

/// The pipeline with each stage held to one configuration, so that only cost is left to choose.
pub fn held_to(pipeline: &Resolved, allocations: &[Allocation]) -> Resolved {
    let mut held = Resolved { objective: Goal::Cost.into(), ..pipeline.clone() };
    for (stage, allocation) in held.stages.iter_mut().zip(allocations) {
        stage.configs = Arc::new([allocation.main.config.clone()]);
    }
    held
}
