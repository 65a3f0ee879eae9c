//! In-place stages serve the most accurate variant that their ready replicas can carry now.

use crate::base::bounds::MAX_REPLICAS;
use crate::base::reason::Reason;
use crate::controller::Turn;
use crate::controller::fleet::{Fleet, Pool};
use crate::controller::forecast::MissCurve;
use crate::controller::mix;
use crate::controller::size::{best_possible, held_variants, score};
use crate::pipeline::{Allocation, Config, Goal, Menu, Stage, Switching};
use crate::planner::{Problem, highest_rate, holds};

/// A lighter variant serves at least this long, so that callers are not sent back and forth.
const LEAST_DWELL_S: f64 = 10.0;

/// The pool that takes most of a stage's traffic.
fn carrier(fleet: &Fleet) -> Option<&Pool> {
    fleet.pools.iter().rev().max_by_key(|pool| pool.serving_replicas())
}

/// The ready replicas as one pool of `model`. Others of the stage count by their throughput. A mix
/// is as it is routed.
pub fn ready_as(stage: &Stage, fleet: &Fleet, model: impl Fn(&Pool) -> &str) -> Option<Allocation> {
    if fleet.mix.is_some() {
        let share = |pool: &Pool| {
            if fleet.is_unfollowed { pool.routed.unwrap_or(0.0) } else { pool.weight }
        };
        return mix::allocation(stage, fleet, |pool| (pool.serving_replicas(), share(pool)));
    }
    let main = carrier(fleet)?;
    let config = main.config(stage, model(main))?;
    let equivalent = |pool: &Pool| {
        let own = pool.config(stage, model(pool)).map_or(0.0, |own| own.server.capacity_rps());
        f64::from(pool.serving_replicas()) * (own / config.server.capacity_rps())
    };
    let replicas = (fleet.pools.iter().map(equivalent).sum::<f64>() + 1e-9) as u32;
    Some(Allocation::single(config, replicas))
}

/// The replicas that are ready at this moment, each pool running `model`.
pub fn ready(
    problem: &Problem,
    fleets: &[Fleet],
    model: fn(&Pool) -> &str,
) -> Option<Vec<Allocation>> {
    problem
        .pipeline()
        .stages
        .iter()
        .zip(fleets)
        .map(|(stage, fleet)| ready_as(stage, fleet, model))
        .collect()
}

/// The choice among `variants` alone, on `replicas`, and never above the variant they are
/// sized for.
fn switch_only(
    problem: &Problem,
    replicas: &[Allocation],
    variants: impl Fn(usize) -> Option<Menu>,
) -> Problem {
    let limits = problem.limits().only_the_floor();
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

pub fn switch(turn: &mut Turn, problem: &Problem, fleets: &mut [Fleet], curve: MissCurve) {
    let Some(mut home) = ready(problem, fleets, |pool| &pool.model) else { return };
    let (mut present, mut problem) =
        (ready(problem, fleets, |pool| &pool.serving), problem.clone());
    for index in (0..fleets.len()).filter(|&index| fleets[index].mix.is_some()) {
        if home[index].main.replicas > 0 {
            let mix = home[index].clone();
            problem.stand_in(index, &mix, &mix.main);
            home[index] =
                Allocation::single(problem.stages()[index].menu[0].clone(), mix.main.replicas);
            present.iter_mut().for_each(|present| present[index] = home[index].clone());
        }
    }
    let problem = &problem;
    let present = present.filter(|present| meets_the_floor(problem, present));
    let borne =
        problem.at_rate(problem.rate_rps() / curve.ratio_at(turn.tuning.misses_before_switch));
    let holding = present.filter(|present| holds(&borne, present));
    let mut pools = fleets.iter().flat_map(|fleet| &fleet.pools);
    let is_home = pools.clone().all(|pool| pool.serving == pool.model);
    let dwell_s = LEAST_DWELL_S + problem.pipeline().actuation.routing_delay_s;
    if holding.is_some() && (is_home || pools.any(|pool| turn.now - pool.serving_since < dwell_s)) {
        return;
    }
    // Going back needs more room than staying does.
    let target = if holding.is_some() { problem } else { &borne };
    let has_no_replicas = home.iter().all(|allocation| allocation.main.replicas == 0);
    let chosen = match has_no_replicas || holds(target, &home) {
        true => home,
        false => best_possible(&switch_only(target, &home, |index| {
            held_variants(problem, index, &fleets[index])
        })),
    };
    if holding.is_some_and(|present| score(&chosen) < score(&present)) {
        return;
    }
    for ((stage, fleet), allocation) in problem.pipeline().stages.iter().zip(fleets).zip(&chosen) {
        if stage.spec.switching == Switching::InPlace {
            serve(turn, stage, fleet, allocation, problem.rate_rps());
        }
    }
}

fn serve(turn: &mut Turn, stage: &Stage, fleet: &mut Fleet, chosen: &Allocation, rate_rps: f64) {
    let (stage, model) = (stage.name().to_owned(), chosen.main.config.model().to_owned());
    let can_switch = |pool: &&mut Pool| pool.serving != model && pool.batches.contains_key(&model);
    let mut is_home = None;
    for pool in fleet.pools.iter_mut().filter(can_switch) {
        is_home.get_or_insert(pool.model == model);
        (pool.serving, pool.serving_since) = (model.clone(), turn.now);
    }
    turn.changes.extend(is_home.map(|is_home| match is_home {
        true => Reason::SwitchedBack { stage, model },
        false => Reason::SwitchedAway { stage, model, replicas: chosen.main.replicas, rate_rps },
    }));
}

fn meets_the_floor(problem: &Problem, allocations: &[Allocation]) -> bool {
    let accuracy = problem
        .pipeline()
        .accuracy_of(allocations.iter().map(|allocation| &*allocation.main.config.offer));
    problem.limits().allows_accuracy(accuracy)
}
