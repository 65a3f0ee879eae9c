//! The shock absorber: in-place stages serve the most accurate variant that their ready replicas
//! can carry now.

use super::cliff::Cliff;
use super::fleet::{Fleet, Pool};
use super::menu::held_variants;
use super::sizing::best_possible;
use crate::base::bounds::MAX_REPLICAS;
use crate::base::limits::Limits;
use crate::base::reason::Reason;
use crate::pipeline::{Allocation, Config, Goal, Menu, Stage, Switching};
use crate::planner::{Problem, highest_rate, holds};

/// A lighter variant serves at least this long, so that callers are not sent back and forth.
const LEAST_DWELL_S: f64 = 10.0;

/// The pool that takes most of a stage's traffic, and its replicas that serve.
fn carrier(fleet: &Fleet) -> Option<(usize, &Pool)> {
    fleet.pools.iter().enumerate().rev().max_by_key(|(_, pool)| pool.serving_replicas())
}

/// The ready replicas as one pool of `model`. Others of the stage count by their throughput.
fn ready_as(stage: &Stage, fleet: &Fleet, model: impl Fn(&Pool) -> &str) -> Option<Allocation> {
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
pub fn serving(problem: &Problem, fleets: &[Fleet]) -> Option<Vec<Allocation>> {
    problem
        .pipeline()
        .stages
        .iter()
        .zip(fleets)
        .map(|(stage, fleet)| ready_as(stage, fleet, |pool| &pool.serving))
        .collect()
}

/// The choice among `variants` alone, on `replicas`, and never above the variant they are
/// sized for.
fn switch_only(
    problem: &Problem,
    replicas: &[Allocation],
    variants: impl Fn(usize) -> Option<Menu>,
) -> Problem {
    let limits = Limits { min_accuracy: problem.limits().min_accuracy, ..Limits::default() };
    let mut narrowed = problem.with_limits(limits).with_goal(Goal::Accuracy);
    for (index, (stage, sized)) in problem.pipeline().stages.iter().zip(replicas).enumerate() {
        let home = &sized.main.config;
        let is_lighter = |config: &&Config| {
            config.hardware() == home.hardware()
                && config.offer.score <= home.offer.score
                && config.model() != home.model()
        };
        let held = variants(index).filter(|_| stage.spec.switching == Switching::InPlace);
        let lighter = held.iter().flat_map(|menu| menu.iter()).filter(is_lighter);
        narrowed.set_menu(index, Menu::ending_with(lighter.cloned(), home.clone()));
        narrowed.fix_replicas(index, sized.main.replicas.max(1));
    }
    narrowed
}

/// How many times the load each stage's replicas could carry by switching, within the floor.
pub fn reserves(problem: &Problem, sized: &[Allocation]) -> Vec<f64> {
    let mut flexible =
        switch_only(problem, sized, |index| Some(problem.stages()[index].menu.clone()));
    if flexible.stages().iter().all(|stage| stage.menu.len() == 1) {
        return vec![1.0; sized.len()];
    }
    for index in 0..sized.len() {
        if flexible.stages()[index].menu.len() == 1 {
            flexible.raise_max_replicas(index, MAX_REPLICAS);
        }
    }
    let holding_rps = highest_rate(&problem.at_rate(0.0), sized).max(1.0);
    let lightest = best_possible(&flexible.at_rate(20.0 * holding_rps));
    let reserve = |(light, home): (&Allocation, &Allocation)| {
        (light.main.config.server.capacity_rps() / home.main.config.server.capacity_rps()).max(1.0)
    };
    lightest.iter().zip(sized).map(reserve).collect()
}

pub fn absorb(
    problem: &Problem,
    fleets: &mut [Fleet],
    cliff: Cliff,
    now: f64,
    changes: &mut Vec<Reason>,
) {
    let rate_rps = problem.rate_rps();
    let stages = &problem.pipeline().stages;
    let ready = stages
        .iter()
        .zip(&*fleets)
        .map(|(stage, fleet)| ready_as(stage, fleet, |pool| &pool.model));
    let Some(home) = ready.collect::<Option<Vec<Allocation>>>() else { return };
    let present = serving(problem, fleets).filter(|present| meets_the_floor(problem, present));
    let is_home = present.as_ref().is_some_and(|present| {
        present.iter().zip(&home).all(|(a, b)| a.main.config.model() == b.main.config.model())
    });
    let holding = present
        .as_ref()
        .is_some_and(|present| holds(&problem.at_rate(rate_rps / cliff.switches_above()), present));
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
    let at_target = problem.at_rate(target_rps);
    let held = |index: usize| held_variants(problem, index, &fleets[index]);
    let chosen = match holds(&at_target, &home)
        || home.iter().all(|allocation| allocation.main.replicas == 0)
    {
        true => home,
        false => best_possible(&switch_only(&at_target, &home, held)),
    };
    let score = |allocations: &[Allocation]| {
        allocations.iter().map(|allocation| allocation.main.config.offer.score).sum::<f64>()
    };
    if holding && present.is_some_and(|present| score(&chosen) <= score(&present)) {
        return;
    }
    for ((stage, fleet), allocation) in stages.iter().zip(fleets).zip(&chosen) {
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

fn meets_the_floor(problem: &Problem, allocations: &[Allocation]) -> bool {
    let accuracy = problem
        .pipeline()
        .accuracy_of(allocations.iter().map(|allocation| &*allocation.main.config.offer));
    problem.limits().allows_accuracy(accuracy)
}
