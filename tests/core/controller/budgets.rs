//! Live members of a budget. With a first day's headroom, 85 requests a second take 10 of `heavy`.

use rand::RngExt;
use serde_json::{Value, json};
use trimtab::base::reason::Code;
use trimtab::controller::Event;

use super::rig::{Rig, pool, seen};
use super::shared_rig::SharedRig;
use crate::world::seeded;

fn rigid(priority: i32) -> (Value, Value) {
    (json!({"priority": priority}), json!({}))
}

fn flexible(priority: i32) -> (Value, Value) {
    (json!({"priority": priority}), json!({"variants": ["heavy", "light"]}))
}

#[test]
fn an_ample_budget_changes_no_decision() {
    for stage in [json!({}), json!({"mix": true}), json!({"switching": "in_place"})] {
        let mut stage = stage;
        stage["variants"] = json!(["heavy", "light"]);
        let mut shared = SharedRig::new(json!(1000), &[(json!({}), stage)]);
        let mut alone = Rig::of(shared.members[0].pipeline.clone());
        for rate_rps in [85.0, 200.0, 30.0, 90.0] {
            let sizes = shared.live(600, &[rate_rps]).concat();
            assert_eq!(sizes, alone.live_on(600, json!({"rate_rps": rate_rps})));
            assert_eq!(shared.members[0].pools(), alone.pools());
        }
    }
}

#[test]
fn a_member_goes_lighter_for_anothers_slo_and_comes_back() {
    let mut rig = SharedRig::new(json!(22), &[rigid(0), flexible(1)]);
    rig.live(600, &[85.0, 85.0]);
    assert_eq!(rig.sizes(), [10, 10]);
    rig.live(900, &[138.0, 85.0]);
    assert_eq!(
        (rig.members[0].size(), rig.members[1].pools()),
        (16, vec!["5 light on h at 1".to_owned()])
    );
    rig.members[1].reason(Code::GaveWay);
    assert!(!rig.grant(0).is_short && !rig.grant(1).is_short);
    rig.live(1800, &[85.0, 85.0]);
    assert_eq!(rig.members[1].pools(), ["10 heavy on h at 1"]);
}

#[test]
fn a_member_moves_to_other_hardware_before_it_lets_go() {
    let either = (json!({"priority": 1}), json!({"hardware": ["h", "dear"]}));
    let mut rig = SharedRig::new(json!({"h": 14, "dear": 12}), &[rigid(0), either]);
    rig.live(600, &[20.0, 85.0]);
    assert_eq!(rig.members[1].pools(), ["10 heavy on h at 1"]);
    for _ in 0..120 {
        rig.live(5, &[103.0, 85.0]);
        assert_eq!(rig.members[1].decision().health.short_rps, Some(0.0), "{}", rig.account());
    }
    assert_eq!((rig.members[0].size_of("h"), rig.members[1].size_of("dear")), (12, 10));
}

#[test]
fn replicas_that_are_only_held_are_taken_back_when_another_needs_them() {
    let mut rig = SharedRig::new(json!(24), &[rigid(1), rigid(0)]);
    rig.live(300, &[20.0, 20.0]);
    rig.members[0].pin(json!({"name": "a", "replicas": 20}));
    rig.live(20, &[20.0, 20.0]);
    rig.members[0].attempt(&Event::Override(None)).unwrap();
    assert_eq!(rig.live(10, &[20.0, 20.0])[1][0], 20);
    let sizes = rig.live(30, &[20.0, 172.0]);
    assert_eq!(sizes.last().unwrap()[1], 20, "{sizes:?}");
}

#[test]
fn gpus_do_not_bounce_between_equals_under_noisy_load() {
    let (mut rig, mut random) = (SharedRig::new(json!(17), &[flexible(0), flexible(0)]), seeded(1));
    let mut noisy = |rig: &mut SharedRig, rounds: usize| {
        let mut rate_rps = || random.random_range(77.0..93.0);
        let models =
            |rig: &SharedRig| Vec::from_iter(rig.members.iter().map(|it| it.size_of("heavy") > 0));
        let mut seen = Vec::from_iter((0..rounds).map(|_| {
            rig.live(5, &[rate_rps(), rate_rps()]);
            models(rig)
        }));
        seen.dedup();
        seen
    };
    noisy(&mut rig, 240);
    let seen = noisy(&mut rig, 1440);
    assert!(seen.len() == 1 && seen[0].contains(&true), "{seen:?}");
}

#[test]
fn a_stale_member_keeps_what_it_runs_and_the_rest_is_shared() {
    let mut rig = SharedRig::new(json!(30), &[rigid(0), rigid(1)]);
    rig.live(300, &[85.0, 20.0]);
    rig.live(600, &[None, Some(20.0)]);
    rig.live(600, &[None, Some(400.0)]);
    assert_eq!(rig.sizes(), [10, 20]);
    assert!(rig.grant(1).is_short);
    rig.members[1].reason(Code::ShortOfBudget);
}

#[test]
fn lowering_takes_effect_at_once_and_in_priority_order_even_from_a_stale_member() {
    let mut rig = SharedRig::new(json!(40), &[rigid(0), rigid(2), rigid(1)]);
    rig.live(300, &[85.0; 3]);
    rig.live(600, &[None, Some(85.0), Some(85.0)]);
    for (gpus, sizes) in [(24, [4, 10, 10]), (15, [1, 9, 5]), (2, [0, 1, 1])] {
        rig.set_gpus(json!(gpus));
        assert_eq!(rig.live(5, &[None, Some(85.0), Some(85.0)]), [sizes]);
        rig.live(60, &[None, Some(85.0), Some(85.0)]);
    }
}

#[test]
fn pods_that_never_leave_are_counted_and_the_others_are_planned_around_them() {
    let mut rig = SharedRig::new(json!(24), &[rigid(0), flexible(1)]);
    rig.live(300, &[138.0, 20.0]);
    rig.deaf.push(0);
    rig.live(600, &[10.0, 20.0]);
    rig.live(900, &[10.0, 138.0]);
    assert_eq!(rig.members[1].pools(), ["8 light on h at 1"], "{}", rig.account());
    assert!(rig.grant(0).reprieve.is_some() && !rig.grant(1).is_short);
}

#[test]
fn a_member_whose_lighter_variant_does_not_start_keeps_what_serves() {
    let mut rig = SharedRig::new(json!(26), &[rigid(0), flexible(0)]);
    rig.live(600, &[85.0, 85.0]);
    rig.members[1].cluster.broken = Some("light".to_owned());
    rig.live(900, &[172.0, 85.0]);
    assert_eq!(rig.members[1].size_of("heavy"), 10, "{}", rig.account());
}

#[test]
fn a_pipeline_that_joins_with_its_pods_running_loses_none_while_there_is_room() {
    let mut running = Rig::new(json!({}), json!([{"hardware": ["h"], "mix": true}]));
    running.live(1200, 85.0);
    let (budget, size) = (SharedRig::new(json!(12), &[rigid(0)]).budget, running.size());
    let mut rig = SharedRig::of(budget, vec![running]);
    rig.arbitrate();
    assert!(rig.sizes() == [size] && rig.live(60, &[85.0]).iter().all(|sizes| sizes == &[size]));
}

#[test]
fn a_minimum_or_an_override_cannot_take_what_a_higher_priority_needs() {
    let mut rig = SharedRig::new(json!(16), &[rigid(1), (json!({}), json!({"min_replicas": 12}))]);
    rig.live(300, &[85.0, 5.0]);
    assert!(rig.sizes()[0] == 9 && !rig.grant(1).is_short, "{:?}", rig.sizes());
    rig.members[1].pin(json!({"name": "a", "replicas": 16}));
    rig.live(300, &[85.0, 5.0]);
    assert_eq!(rig.sizes(), [9, 7]);
}

#[test]
fn a_minimum_gives_way_to_anothers_first_replica_and_no_reason_names_it() {
    let least = (json!({}), json!({"min_replicas": 4}));
    let mut rig = SharedRig::new(json!(6), &[least.clone(), least, rigid(0)]);
    rig.live(60, &[Some(1.0), Some(1.0), None]);
    rig.live(30, &[1.0, 1.0, 8.0]);
    assert_eq!(rig.sizes(), [4, 1, 1]);
    assert!(
        rig.members[1].decision().reasons.iter().all(|it| !it.message.starts_with("4 replicas"))
    );
}

#[test]
fn a_newcomer_has_no_decision_until_there_is_room_for_one() {
    let mut rig = SharedRig::new(json!(10), &[rigid(0), rigid(1)]);
    rig.live(60, &[Some(85.0), None]);
    rig.live(5, &[85.0, 30.0]);
    assert!(rig.grant(1).is_waiting() && rig.members[1].state.decision.is_none());
    rig.live(30, &[85.0, 30.0]);
    assert_eq!(rig.sizes(), [7, 3]);
}

#[test]
fn pods_that_are_found_take_nothing_that_was_granted() {
    let mut rig = SharedRig::new(json!(16), &[rigid(0), rigid(0)]);
    rig.live(60, &[Some(85.0), None]);
    rig.members[1].observe(seen(None, &[pool("heavy", 16, 0)]));
    rig.excuse_the_pods();
    rig.arbitrate();
    assert_eq!(rig.sizes(), [10, 6]);
}

#[test]
fn a_stale_member_gives_way_to_a_guarantee_when_the_budget_is_lowered() {
    let mut rig =
        SharedRig::new(json!(20), &[rigid(1), (json!({"guaranteed": {"max_gpus": 4}}), json!({}))]);
    rig.live(60, &[85.0, 85.0]);
    rig.live(600, &[None, Some(85.0)]);
    rig.set_gpus(json!(10));
    assert_eq!(rig.live(5, &[None, Some(85.0)]), [[6, 4]]);
}

#[test]
fn a_guarantee_that_covers_part_of_the_forecast_is_not_lent_as_anothers_headroom() {
    let mut rig = SharedRig::new(
        json!(40),
        &[rigid(1), (json!({"guaranteed": {"max_gpus": 19}}), json!({}))],
    );
    rig.live(120, &[200.0, 180.0]);
    assert_eq!(rig.sizes(), [21, 19]);
}
