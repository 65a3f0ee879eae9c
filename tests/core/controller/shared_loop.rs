//! The closed loop with several pipelines in one budget, which changes too, and an arbiter whose grants
//! are sometimes lost. The rig asserts at every round that the budget is kept.

use std::iter::zip;

use rand::RngExt;
use serde_json::{Value, json};
use trimtab::arbiter::{Budget, joint_plan};
use trimtab::controller::{Observation, seconds};
use trimtab::simulator::Random;

use super::closed_loop::{World, on_fixed_batches, run_all};
use super::rig::Rig;
use super::shared_rig::SharedRig;
use crate::world::budgets::budget;
use crate::world::{between, pick, seeded};

const USUAL_RUNS: u64 = 24;

fn draw_budget(random: &mut Random, count: usize) -> Budget {
    let mut about = |each: f64| (count as f64 * each * between(random, 0.4, 4.0)).round();
    let limits = [
        json!({"max_gpus": about(8.0)}),
        json!({"max_gpus": {"small": about(4.0), "medium": about(3.0), "large": about(3.0)}}),
        json!({"max_gpus": {"large": about(3.0)}, "max_cost_per_hour": about(12.0)}),
    ];
    let limits = pick(random, &limits);
    let mut members: Vec<Value> =
        (0..count).map(|_| json!({"priority": random.random_range(0..2)})).collect();
    if limits["max_gpus"].is_number() && random.random_bool(0.5) {
        members[0]["guaranteed"] = json!({"max_gpus": 3});
    }
    budget(limits, members)
}

/// Whether all were still for half an hour, and none is short where the joint plan has room to spare.
fn run(seed: u64) -> Result<(), String> {
    let random = &mut seeded(seed);
    let count = random.random_range(2..=4);
    let mut worlds =
        Vec::from_iter((0..count).map(|_| World::new(random.random(), random.random_bool(0.3))));
    let members = worlds.iter_mut().map(|world| Rig::of(world.pipeline())).collect();
    let mut rig = SharedRig::of(draw_budget(random, count), members);
    let mut troubles = Vec::from_iter(worlds.iter_mut().map(World::first_trouble));
    let mut luck = seeded(!seed);
    rig.is_stored = Box::new(move || luck.random_bool(0.9));
    for _ in 0..180 {
        if random.random_bool(0.01) {
            rig.set_budget(draw_budget(random, count));
        }
        for (world, (trouble, member)) in zip(&mut worlds, zip(&mut troubles, &mut rig.members)) {
            world.trouble_once(trouble, member);
        }
        if troubles.iter().any(|trouble| trouble.lateness_s > 0.0) {
            rig.excuse_the_pods();
        }
        rig.arbitrate();
    }

    rig.is_stored = Box::new(|| true);
    let (began_at, rates_rps) =
        (rig.members[0].now, Vec::from_iter(worlds.iter_mut().map(World::rate_rps)));
    let account =
        |rig: &SharedRig| json!([Vec::from_iter(worlds.iter().map(|it| &it.spec)), rig.account()]);
    let mut still_from = began_at + 7200.0;
    while rig.members[0].now < still_from + 1800.0 {
        for (member, &rate_rps) in zip(&mut rig.members, &rates_rps) {
            (member.cluster.broken, member.cluster.quota, member.step_s) = (None, None, 30.0);
            member.report(Observation {
                rate_rps: Some(rate_rps),
                window_s: Some(30.0),
                ..Default::default()
            });
        }
        rig.arbitrate();
        still_from = rig
            .members
            .iter()
            .map(|it| seconds(it.decision().changed_at))
            .fold(still_from, f64::max);
        if still_from > began_at + 5.0 * 3600.0 {
            return Err(format!("it does not come to rest; {}", account(&rig)));
        }
    }
    let busier = |(member, rate_rps): (&Rig, &f64)| {
        on_fixed_batches(&member.pipeline, member.decision()).at_rate(1.5 * rate_rps)
    };
    let plan = joint_plan(&rig.budget, &Vec::from_iter(zip(&rig.members, &rates_rps).map(busier)));
    let is_short = |(member, rate_rps): (&Rig, &f64)| {
        member.decision().health.short_rps > Some(0.03 * rate_rps)
    };
    match zip(&rig.members, &rates_rps).position(is_short).filter(|_| plan.feasible) {
        Some(member) => {
            Err(format!("member {member} is short at {rates_rps:?}; {}", account(&rig)))
        }
        None => Ok(()),
    }
}

#[test]
fn in_a_closed_loop_the_budget_is_always_kept_and_every_run_comes_to_rest() {
    run_all(USUAL_RUNS, run);
}
