//! What the controller may choose from: the pipeline, narrowed by its targets and by what runs.

use std::sync::Arc;

use crate::base::numbers::bisect;
use crate::controller::fleet::{Fleet, Pool};
use crate::controller::mix::planned;
use crate::pipeline::{Allocation, Config, Goal, Menu, Queueing, Stage, Switching};
use crate::planner::{Problem, highest_rate, holds};
use crate::serving::Workload;

/// Rates within this factor are the same to the latency model.
const ALIKE: f64 = 1.005;

/// Narrows a stage to its targets, and to the batch sizes that its in-place pools were started with.
pub fn narrow(stage: &Stage, fleet: &Fleet) -> Menu {
    let in_place = stage.spec.switching == Switching::InPlace;
    if !in_place && stage.spec.targets.is_empty() {
        return stage.menu.clone();
    }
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
    // `Pipeline::check_targets` has made sure that the targets can run something.
    Menu::new(configs).unwrap_or_else(|| stage.menu.clone())
}

/// The variants on the menu that the stage's pools hold, at their fixed batch sizes.
pub fn held_variants(problem: &Problem, index: usize, fleet: &Fleet) -> Option<Menu> {
    let held =
        fleet.pools.iter().flat_map(|pool| pool.batches.keys().map(move |model| (pool, model)));
    Menu::new(held.filter_map(|(pool, model)| if_on_menu(problem, index, pool, model)))
}

/// What the fleet's first pool is sized for, if that is still on the menu.
pub fn current(problem: &Problem, index: usize, fleet: &Fleet) -> Option<Config> {
    if problem.stages()[index].stands_in.is_some() {
        return Some(problem.stages()[index].menu[0].clone());
    }
    let pool = fleet.pools.first()?;
    if_on_menu(problem, index, pool, &pool.model)
}

pub fn if_on_menu(problem: &Problem, index: usize, pool: &Pool, model: &str) -> Option<Config> {
    problem.stages()[index].menu.of(model, &pool.hardware).next()?;
    pool.config(&problem.pipeline().stages[index], model)
}

/// What the fleets are sized for now. None if a stage has nothing that is still on the menu.
pub fn incumbent(problem: &Problem, fleets: &[Fleet]) -> Option<Vec<Allocation>> {
    fleets.iter().enumerate().map(|(index, fleet)| sized_for(problem, index, fleet)).collect()
}

pub fn sized_for(problem: &Problem, index: usize, fleet: &Fleet) -> Option<Allocation> {
    let replicas = match problem.stages()[index].stands_in {
        Some(replicas) => replicas,
        None if fleet.mix.is_some() => return planned(&problem.pipeline().stages[index], fleet),
        None => fleet.wanted.max(1),
    };
    Some(Allocation::single(current(problem, index, fleet)?, replicas))
}

/// What a pool of the stage runs already, or else the configuration that carries most.
pub fn without_a_rate(problem: &Problem, index: usize, fleet: &Fleet) -> Config {
    let menu = &problem.stages()[index].menu;
    let roomiest = || roomiest(problem, index, menu.iter()).unwrap_or(&menu[0]).clone();
    serving_on_menu(problem, index, fleet).unwrap_or_else(roomiest)
}

/// The one whose replicas carry most. Of those that are alike, the first.
fn roomiest<'a>(
    problem: &Problem,
    index: usize,
    configs: impl Iterator<Item = &'a Config>,
) -> Option<&'a Config> {
    let rated = configs.map(|config| (alone_rps(problem, index, config), config));
    rated.reduce(|best, next| if next.0 > ALIKE * best.0 { next } else { best }).map(|best| best.1)
}

pub fn serving_on_menu(problem: &Problem, index: usize, fleet: &Fleet) -> Option<Config> {
    let mut serving = fleet.pools.iter().filter(|pool| pool.serving_replicas() > 0);
    serving.find_map(|pool| if_on_menu(problem, index, pool, &pool.model))
}

/// Gives each choice the batch size at which its replicas hold the highest rate. A plan only
/// needs one rate to hold, but a batch size outlasts many.
pub fn widen_batches(problem: &Problem, allocations: &mut [Allocation]) {
    for index in 0..allocations.len() {
        let offer = Arc::clone(&allocations[index].main.config.offer);
        let carried_rps = highest_rate(problem, allocations).min(problem.rate_rps());
        let carried = problem.at_rate(carried_rps);
        let mut best = (
            alone_rps(problem, index, &allocations[index].main.config),
            allocations[index].main.config.clone(),
        );
        for config in problem.stages()[index].menu.of(&offer.model, &offer.hardware.name) {
            allocations[index].main.config = config.clone();
            let own_rps = alone_rps(problem, index, config);
            let roomier = own_rps > ALIKE * best.0
                || (own_rps >= best.0 / ALIKE && config.batch < best.1.batch);
            if roomier && carried_rps > 0.0 && holds(&carried, allocations) {
                best = (own_rps.max(best.0), config.clone());
            }
        }
        allocations[index].main.config = best.1;
    }
}

/// What one replica carries within the stage's share of the SLO.
fn alone_rps(problem: &Problem, index: usize, config: &Config) -> f64 {
    let longest = |path: &Vec<usize>| {
        path.iter().map(|&on| problem.pipeline().stages[on].slowest_service_ms()).sum::<f64>()
    };
    let total = problem
        .pipeline()
        .graph
        .paths
        .iter()
        .filter(|path| path.contains(&index))
        .map(longest)
        .fold(0.0, f64::max);
    let stage = &problem.pipeline().stages[index];
    let share = stage.slowest_service_ms() / total;
    // Queueing stages are seldom slow together, so each may have more than its share.
    let within_ms = (problem.slo().limit_ms()
        * if problem.queueing() == Queueing::None { share } else { share.sqrt() })
    .min(problem.stages()[index].max_latency_ms);
    let workload = &problem.stages()[index].unit_workload;
    if config.server.continuous().is_none() {
        return config.server.highest_rate(1, workload, within_ms);
    }
    // A language model has limits of its own on tokens, which no share of one figure stands for.
    let holds_at = |items_rps| {
        let latency = config.server.predict(1, &Workload { items_rps, ..*workload }).latency();
        let mut latencies = problem.least_latencies();
        latencies[index] = latency;
        problem.slo().reached_ms(&problem.pipeline().routes, &latencies) <= problem.slo().limit_ms()
    };
    bisect(0.0, config.server.highest_rate(1, workload, f64::MAX), 0.01, holds_at)
}

/// Fixes a batch size for each variant that an in-place pool holds and has none for yet.
pub fn fix_batches(problem: &Problem, index: usize, pool: &mut Pool) {
    let stage = &problem.pipeline().stages[index];
    for model in stage.spec.variants.iter().filter(|_| stage.spec.switching == Switching::InPlace) {
        if pool.batches.contains_key(model) {
            continue;
        }
        let best = roomiest(problem, index, problem.stages()[index].menu.of(model, &pool.hardware));
        pool.batches.extend(best.map(|config| (model.clone(), config.batch)));
    }
}

/// The problem with each stage held to one configuration, so that only cost is left to choose.
pub fn held_to(problem: &Problem, allocations: &[Allocation]) -> Problem {
    let mut held = problem.with_goal(Goal::Cost);
    for (index, allocation) in allocations.iter().enumerate() {
        held.set_menu(index, Menu::only(allocation.main.config.clone()));
    }
    held
}
