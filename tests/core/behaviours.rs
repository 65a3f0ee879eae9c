//! Situations that break autoscalers. One replica of `heavy` carries 10 requests a second on `h`.

use std::sync::Arc;

use serde_json::{Value, json};
use trimtab::controller::{Decision, Event, Override, State, moment, step};
use trimtab::pipeline::Pipeline;

use crate::world::{catalog, gpu, model, resolve, run};

struct Rig {
    pipeline: Arc<Pipeline>,
    state: State,
    now: f64,
}

fn pool(model: &str, ready: u32, pending: u32) -> Value {
    json!({"model": model, "hardware": "h", "batch": 1, "ready": ready, "pending": pending})
}

/// An observation of stage `a`.
fn seen(rate_rps: impl Into<Option<f64>>, pools: &[Value]) -> Value {
    json!({"rate_rps": rate_rps.into(), "stages": [{"name": "a", "pools": pools}]})
}

fn pipeline(mut terms: Value, mut stages: Value) -> Arc<Pipeline> {
    let speeds = [("heavy", 100.0), ("light", 50.0), ("quick", 10.0)];
    let runs = speeds
        .iter()
        .flat_map(|(name, ms)| [run(name, "h", 1, *ms), run(name, "dear", 1, *ms)])
        .collect();
    let models = vec![model("heavy", 0.9), model("light", 0.8), model("quick", 0.7)];
    for (stage, name) in stages.as_array_mut().unwrap().iter_mut().zip(["a", "b"]) {
        stage["name"] = json!(name);
        stage.as_object_mut().unwrap().entry("variants").or_insert(json!(["heavy"]));
    }
    terms.as_object_mut().unwrap().entry("slo").or_insert(json!({"latency_ms": 500}));
    (terms["queueing"], terms["stages"]) = (json!("none"), stages);
    resolve(terms, &catalog(vec![gpu("h", 1.0), gpu("dear", 2.0)], models, runs))
}

impl Rig {
    fn new(terms: Value, stages: Value) -> Self {
        Self { pipeline: pipeline(terms, stages), state: State::default(), now: 1e9 }
    }

    fn plain() -> Self {
        Self::new(json!({}), json!([{}]))
    }

    /// The state goes through JSON, as it does between instances and restarts.
    fn after(&mut self, seconds: f64, event: &Event) -> &mut Self {
        self.now += seconds;
        if let Some(next) = step(&self.state, &self.pipeline, event, self.now).unwrap() {
            self.state = serde_json::from_str(&serde_json::to_string(&next).unwrap()).unwrap();
        }
        self
    }

    fn observe(&mut self, observation: Value) -> &mut Self {
        self.after(5.0, &Event::Observation(serde_json::from_value(observation).unwrap()))
    }

    fn keep_observing(&mut self, seconds: u32, observation: Value) -> &mut Self {
        for _ in 0..seconds / 5 {
            self.observe(observation.clone());
        }
        self
    }

    /// Reports the last decision as carried out and ready.
    fn obey(&mut self, rate_rps: f64) -> &mut Self {
        let stage = |stage: &trimtab::controller::StageDecision| {
            let pools = stage.pools.iter().map(|pool| json!({"model": pool.model, "hardware": pool.hardware, "batch": pool.batch, "ready": pool.replicas}));
            json!({"name": stage.name, "pools": pools.collect::<Value>()})
        };
        let stages: Value = self.decision().stages.iter().map(stage).collect();
        self.observe(json!({"rate_rps": rate_rps, "stages": stages}))
    }

    fn decision(&self) -> &Decision {
        self.state.decision.as_ref().unwrap()
    }

    fn sizes(&self) -> Vec<u32> {
        self.decision()
            .stages
            .iter()
            .map(|stage| stage.pools.iter().map(|pool| pool.replicas).sum())
            .collect()
    }

    fn pools(&self) -> Vec<String> {
        let pools = self.decision().stages[0].pools.iter();
        pools
            .map(|pool| {
                format!("{} {} on {} at {}", pool.replicas, pool.model, pool.hardware, pool.weight)
            })
            .collect()
    }

    #[track_caller]
    fn says(&self, words: &str) {
        let reasons = &self.decision().reasons;
        assert!(reasons.iter().any(|reason| reason.message.contains(words)), "{reasons:#?}");
    }
}

#[test]
fn with_no_rate_it_holds_what_runs_within_the_bounds() {
    let mut rig = Rig::plain();
    assert_eq!(rig.keep_observing(900, seen(None, &[pool("heavy", 8, 0)])).sizes(), [8]);
    rig.says("no data");
    assert_eq!(
        Rig::new(json!({}), json!([{"min_replicas": 2}]))
            .observe(seen(None, &[pool("heavy", 1, 0)]))
            .sizes(),
        [2]
    );
}

#[test]
fn with_nothing_known_there_is_no_advice() {
    assert!(Rig::plain().observe(json!({})).after(60.0, &Event::Tick).state.decision.is_none());
}

#[test]
fn a_real_zero_comes_down_to_the_minimum_but_one_low_sample_does_not() {
    let mut rig = Rig::plain();
    assert_eq!(rig.observe(seen(0.0, &[pool("heavy", 10, 0)])).sizes(), [10]);
    assert_eq!(rig.keep_observing(150, json!({"rate_rps": 0})).sizes(), [1]);
}

#[test]
fn an_old_sample_holds_and_reports_its_age() {
    let mut rig = Rig::plain();
    let sizes = rig.observe(json!({"rate_rps": 70})).sizes();
    assert_eq!(rig.after(600.0, &Event::Tick).sizes(), sizes);
    rig.says("10 minutes old");
    assert!(rig.decision().stale);
    assert_eq!(rig.observe(json!({"rate_rps": 1})).observe(json!({"rate_rps": 1})).sizes(), sizes);
}

#[test]
fn fresh_sources_are_summed() {
    let mut rig = Rig::plain();
    rig.observe(json!({"rate_rps": 30, "source": "x"}))
        .observe(json!({"rate_rps": 40, "source": "y"}));
    assert_eq!(rig.decision().rate_rps, Some(70.0));
    assert_eq!(
        rig.keep_observing(120, json!({"rate_rps": 40, "source": "y"})).decision().rate_rps,
        Some(40.0)
    );
}

#[test]
fn falling_completions_shrink_nothing_while_the_servers_are_in_trouble() {
    let troubles = [
        json!({"errors_rps": 5}),
        json!({"stages": [{"name": "a", "backlog": 500}]}),
        seen(None, &[pool("heavy", 2, 8)]),
    ];
    for mut trouble in troubles {
        let mut rig = Rig::new(json!({}), json!([{"min_replicas": 0}]));
        rig.keep_observing(900, json!({"rate_rps": 80, "rate_kind": "completed"})).obey(80.0);
        let before = rig.sizes();
        (trouble["rate_rps"], trouble["rate_kind"]) = (json!(10), json!("completed"));
        assert!(rig.keep_observing(400, trouble.clone()).sizes() >= before, "{trouble}");
    }
    let mut rig = Rig::new(json!({}), json!([{"min_replicas": 0}]));
    assert_eq!(
        rig.keep_observing(900, json!({"rate_rps": 0, "rate_kind": "completed"})).sizes(),
        [1]
    );
    rig.says("Scale to zero is refused");
}

#[test]
fn a_swinging_rate_rises_once_and_stays() {
    let mut rig = Rig::plain();
    rig.observe(seen(39.0, &[pool("heavy", 4, 0)]));
    for round in 0..960 {
        rig.obey(if round / 3 % 2 == 0 { 41.0 } else { 39.0 });
    }
    assert_eq!((rig.sizes(), rig.decision().sequence), (vec![5], 1));
}

#[test]
fn a_scale_up_is_not_undone_while_it_starts() {
    let mut rig = Rig::plain();
    for round in 1..=40 {
        let mut observation = seen(40.0, &[pool("heavy", 4, 16)]);
        observation["stages"][0]["backlog"] = json!(100 * round);
        assert!(rig.observe(observation).sizes() >= vec![20]);
    }
}

#[test]
fn one_request_wakes_every_stage_from_zero() {
    let mut rig = Rig::new(json!({}), json!([{"min_replicas": 0}, {"min_replicas": 0}]));
    assert_eq!(
        rig.observe(json!({"rate_rps": 5}))
            .keep_observing(400, json!({"rate_rps": 0, "window_s": 5}))
            .sizes(),
        [0, 0]
    );
    assert_eq!(rig.observe(json!({"rate_rps": 0.2, "window_s": 5})).sizes(), [1, 1]);
}

#[test]
fn a_backlog_adds_replicas_to_its_stage() {
    let sizes = |backlog: u32| {
        let observation = json!({"rate_rps": 50, "stages": [{"name": "a", "backlog": backlog}]});
        Rig::new(json!({}), json!([{}, {"variants": ["quick"]}])).observe(observation).sizes()
    };
    assert_eq!((sizes(0), sizes(200)), (vec![6, 1], vec![7, 1]));
}

#[test]
fn it_sizes_for_what_is_offered_not_what_is_served() {
    assert!(
        (10..=12).contains(&Rig::plain().observe(seen(100.0, &[pool("heavy", 4, 0)])).sizes()[0])
    );
}

#[test]
fn an_slo_below_the_fastest_path_is_named_and_sized_for_throughput() {
    let mut rig = Rig::new(json!({"slo": {"latency_ms": 80}}), json!([{}]));
    assert_eq!(rig.keep_observing(60, json!({"rate_rps": 50})).sizes(), [6]);
    rig.says("100 ms");
}

#[test]
fn at_a_limit_it_goes_lighter_down_to_the_floor_and_reports_the_rest() {
    let mut rig = Rig::new(
        json!({"limits": {"max_gpus": 32, "min_accuracy": 0.75}}),
        json!([{"variants": ["heavy", "light", "quick"]}]),
    );
    rig.observe(json!({"rate_rps": 200}));
    for _ in 0..30 {
        assert!(rig.obey(700.0).sizes() <= vec![32]);
    }
    assert_eq!(
        (rig.pools(), rig.decision().unserved_rps),
        (vec!["32 light on h at 1".to_owned()], 60.0)
    );
}

#[test]
fn stages_that_trade_gpus_shrink_first() {
    let mut rig =
        Rig::new(json!({"limits": {"max_gpus": 8}}), json!([{}, {"variants": ["light"]}]));
    let four_each = json!({"rate_rps": 52, "stages": [{"name": "a", "pools": [pool("heavy", 4, 0)]}, {"name": "b", "pools": [pool("light", 4, 0)]}]});
    assert_eq!(rig.observe(four_each).sizes(), [4, 3]);
    assert_eq!(rig.obey(52.0).sizes(), [5, 3]);
}

#[test]
fn a_full_fleet_changes_variant_a_few_at_a_time() {
    let mut rig =
        Rig::new(json!({"limits": {"max_gpus": 8}}), json!([{"variants": ["heavy", "light"]}]));
    rig.observe(seen(130.0, &[pool("heavy", 8, 0)]));
    for _ in 0..12 {
        assert!((6..=8).contains(&rig.obey(130.0).sizes()[0]), "{:?}", rig.pools());
    }
    assert_eq!(rig.pools(), ["8 light on h at 1"]);
}

#[test]
fn a_pod_that_stays_pending_freezes_nothing_and_other_hardware_is_tried() {
    let mut rig = Rig::new(json!({"limits": {"max_gpus": 20}}), json!([{}]));
    assert_eq!(
        rig.keep_observing(300, seen(50.0, &[pool("heavy", 4, 2)])).pools(),
        ["6 heavy on h at 1"]
    );
    rig.keep_observing(330, seen(50.0, &[pool("heavy", 4, 2)]));
    assert_eq!(rig.pools(), ["6 heavy on dear at 0", "4 heavy on h at 1"]);
    rig.says("stayed pending");
    assert_eq!(rig.obey(50.0).pools(), ["6 heavy on dear at 1"]);
}

#[test]
fn an_old_pool_follows_the_load_and_drains_only_once_its_traffic_has_moved() {
    let mut rig = Rig::new(json!({}), json!([{"variants": ["heavy", "light"]}]));
    rig.keep_observing(240, seen(50.0, &[pool("light", 3, 0)]));
    assert_eq!(rig.pools(), ["6 heavy on h at 0", "3 light on h at 1"]);
    rig.keep_observing(100, seen(100.0, &[pool("light", 3, 0)]));
    assert!(rig.decision().stages[0].pools[1].replicas >= 5, "{:?}", rig.pools());
    let (mut old, new) =
        (pool("light", 6, 0), pool("heavy", rig.decision().stages[0].pools[0].replicas, 0));
    old["rate_rps"] = json!(100);
    let weights: Vec<f64> = rig.observe(seen(100.0, &[old.clone(), new.clone()])).decision().stages
        [0]
    .pools
    .iter()
    .map(|pool| pool.weight)
    .collect();
    assert_eq!(weights, [1.0, 0.0]);
    old["rate_rps"] = json!(0);
    assert_eq!(rig.observe(seen(100.0, &[old, new])).pools().len(), 1);
}

#[test]
fn in_place_it_switches_at_once_and_back_when_replicas_serve() {
    let mut rig = Rig::new(
        json!({}),
        json!([{"variants": ["heavy", "light", "quick"], "switching": "in_place"}]),
    );
    rig.keep_observing(60, seen(40.0, &[pool("heavy", 5, 0)]));
    rig.observe(seen(65.0, &[pool("heavy", 5, 0)]));
    let decided = rig.decision().stages[0].pools[0].clone();
    assert!(decided.model == "light" && decided.replicas >= 7, "{decided:?}");
    let count = rig.decision().replicas(&rig.pipeline.stages[0].spec, Some("heavy"), Some("h"));
    assert_eq!(count, Ok(decided.replicas));
    for _ in 0..6 {
        rig.obey(65.0);
    }
    assert_eq!(rig.decision().stages[0].pools[0].model, "heavy");
}

#[test]
fn with_targets_it_uses_only_what_is_deployed() {
    let target = json!({"deployment": "d", "variants": ["light"], "hardware": "dear", "batch": 1});
    let mut rig =
        Rig::new(json!({}), json!([{"variants": ["heavy", "light"], "targets": [target]}]));
    assert_eq!(rig.keep_observing(300, json!({"rate_rps": 50})).pools(), ["3 light on dear at 1"]);
}

#[test]
fn an_optimistic_profile_is_corrected_without_oscillating() {
    let mut rig = Rig::plain();
    let before = rig.keep_observing(900, json!({"rate_rps": 95})).sizes()[0];
    let mut sizes = Vec::new();
    for round in 0..240 {
        let service_ms = if round % 2 == 0 { 125 } else { 135 };
        sizes.push(
            rig.observe(
                json!({"rate_rps": 95, "stages": [{"name": "a", "service_ms": service_ms}]}),
            )
            .sizes()[0],
        );
    }
    assert!(
        sizes.is_sorted() && (before, sizes[48], sizes[239]) == (10, 13, 13),
        "{before} {sizes:?}"
    );
    rig.says("drift");
    rig.keep_observing(600, json!({"rate_rps": 95, "stages": [{"name": "a", "service_ms": 9000}]}));
    assert!(rig.sizes() <= vec![22]);
}

#[test]
fn an_override_binds_until_it_expires() {
    let mut rig = Rig::plain();
    rig.observe(json!({"rate_rps": 20}));
    let stages = serde_json::from_value(json!([{"name": "a", "replicas": 9}])).unwrap();
    let manual = Event::Override(Some(Override { stages, expires_at: moment(rig.now + 300.0) }));
    assert_eq!(rig.after(1.0, &manual).sizes(), [9]);
    assert_eq!(rig.keep_observing(280, json!({"rate_rps": 20})).sizes(), [9]);
    assert_eq!(rig.keep_observing(120, json!({"rate_rps": 20})).sizes(), [3]);
}

#[test]
fn limits_hold_under_an_override_and_with_no_rate() {
    let mut rig = Rig::new(json!({"limits": {"max_gpus": 8}}), json!([{}, {}]));
    let running = |a, b| {
        let stage = |name, ready| json!({"name": name, "pools": [pool("heavy", ready, 0)]});
        json!({"stages": [stage("a", a), stage("b", b)]})
    };
    assert_eq!(rig.observe(running(20, 4)).sizes(), [4, 4]);
    let pins = |a: u32| {
        let stages = json!([{"name": "a", "replicas": a}, {"name": "b", "replicas": 2}]);
        let stages = serde_json::from_value(stages).unwrap();
        Event::Override(Some(Override { stages, expires_at: moment(2e9) }))
    };
    let refused = step(&rig.state, &rig.pipeline, &pins(50), rig.now).unwrap_err();
    assert!(refused.message.contains("limits.max_gpus"));
    assert_eq!(rig.observe(running(4, 4)).after(1.0, &pins(6)).sizes(), [4, 2]);
    assert_eq!(rig.observe(running(4, 2)).sizes(), [6, 2]);
}

fn on_kubernetes() -> Rig {
    let target =
        |name| json!({"deployment": name, "variants": [name], "hardware": "h", "batch": 1});
    let stage =
        json!({"variants": ["heavy", "light"], "targets": [target("heavy"), target("light")]});
    Rig::new(json!({"kubernetes": {"namespace": "n"}}), json!([stage]))
}

fn pin(rig: &mut Rig, pins: Value) {
    let manual =
        Override { stages: vec![serde_json::from_value(pins).unwrap()], expires_at: moment(2e9) };
    rig.after(1.0, &Event::Override(Some(manual)));
}

#[test]
fn a_rise_that_the_hpa_ignores_is_raised_past_its_tolerance() {
    let (mut rig, stuck) = (on_kubernetes(), seen(None, &[pool("heavy", 20, 0)]));
    pin(rig.observe(stuck.clone()), json!({"name": "a", "model": "heavy", "replicas": 21}));
    assert_eq!(rig.keep_observing(30, stuck.clone()).sizes(), [21]);
    assert_eq!(rig.keep_observing(30, stuck).sizes(), [23]);
    assert_eq!(rig.keep_observing(120, seen(None, &[pool("heavy", 23, 0)])).sizes(), [21]);
}

#[test]
fn on_kubernetes_only_a_report_drains_the_old_variant() {
    let mut rig = on_kubernetes();
    pin(
        rig.observe(seen(None, &[pool("heavy", 4, 0)])),
        json!({"name": "a", "model": "light", "replicas": 3}),
    );
    assert_eq!(rig.keep_observing(900, json!({"rate_rps": 30})).sizes(), [7]);
    rig.says("No fresh report");
    assert_eq!(rig.observe(seen(30.0, &[pool("heavy", 4, 0), pool("light", 2, 1)])).sizes(), [7]);
    assert_eq!(rig.observe(seen(30.0, &[pool("heavy", 4, 0), pool("light", 3, 0)])).sizes(), [3]);
}

#[test]
fn a_removed_target_keeps_its_pods_until_its_successor_is_ready_and_is_then_told_zero() {
    // The first has another variant take over. The second only changes the Deployment's name.
    for (successor, variant) in [("light", "light"), ("heavy-2", "heavy")] {
        let mut rig = on_kubernetes();
        rig.observe(seen(35.0, &[pool("heavy", 4, 0)]));
        let target =
            json!({"deployment": successor, "variants": [variant], "hardware": "h", "batch": 1});
        let stage = json!({"variants": [variant], "targets": [target]});
        rig.pipeline = pipeline(json!({"kubernetes": {"namespace": "n"}}), json!([stage]));
        let old = |rig: &Rig| rig.state.replicas_of_removed(&rig.pipeline.stages[0].spec, "heavy");
        let report = |ready, pending| match variant {
            "heavy" => seen(35.0, &[pool("heavy", ready, pending)]),
            _ => seen(35.0, &[pool("heavy", 4, 0), pool("light", ready, pending)]),
        };
        assert!(old(&rig) >= Some(4), "{successor}");
        assert!(old(rig.keep_observing(200, report(0, 2))) >= Some(4), "{successor}");
        assert_eq!(old(rig.keep_observing(60, report(5, 0))), Some(0), "{successor}");
        assert_eq!(rig.decision().removed_targets.len(), 1);
        rig.keep_observing(700, seen(35.0, &[pool(variant, 5, 0)]));
        assert_eq!((old(&rig), rig.decision().removed_targets.len()), (Some(0), 0));
    }
}

/// The first variant runs in `deployment`.
fn with_only(deployment: &str, variants: [&str; 2]) -> Arc<Pipeline> {
    let target = |deployment, variant| json!({"deployment": deployment, "variants": [variant], "hardware": "h", "batch": 1});
    let stage = json!({"variants": variants, "targets": [target(deployment, variants[0]), target("light", "light")]});
    pipeline(json!({"kubernetes": {"namespace": "n"}}), json!([stage]))
}

#[test]
fn a_renamed_target_keeps_its_pods_through_a_change_of_variant() {
    let mut rig = on_kubernetes();
    rig.observe(seen(35.0, &[pool("heavy", 4, 0)]));
    rig.pipeline = with_only("heavy-2", ["heavy", "light"]);
    let old = |rig: &Rig| rig.state.replicas_of_removed(&rig.pipeline.stages[0].spec, "heavy");
    rig.keep_observing(60, seen(35.0, &[pool("heavy", 0, 4)]));
    pin(&mut rig, json!({"name": "a", "model": "light", "replicas": 3}));
    assert!(old(rig.keep_observing(60, seen(35.0, &[pool("light", 0, 3)]))) >= Some(4));
    assert_eq!(old(rig.keep_observing(60, seen(35.0, &[pool("light", 3, 0)]))), Some(0));
}

#[test]
fn a_report_that_does_not_know_of_a_removal_moves_no_traffic() {
    let mut rig = on_kubernetes();
    rig.observe(seen(35.0, &[pool("heavy", 4, 0)]));
    rig.pipeline = with_only("quick", ["quick", "light"]);
    for _ in 0..2 {
        let pools = rig.observe(seen(35.0, &[pool("light", 0, 0)])).pools();
        assert!(pools.iter().any(|pool| pool.ends_with("heavy on h at 1")), "{pools:?}");
    }
}

#[test]
fn a_batch_size_that_nothing_could_apply_cannot_be_pinned() {
    let rig = on_kubernetes();
    let stages = serde_json::from_value(json!([{"name": "a", "batch": 2}])).unwrap();
    let manual = Event::Override(Some(Override { stages, expires_at: moment(2e9) }));
    let refused = step(&rig.state, &rig.pipeline, &manual, rig.now).unwrap_err();
    assert!(refused.message.contains("`batch_env`"), "{refused}");
}

#[test]
fn a_switch_by_choice_never_stops_a_whole_stage() {
    let stage = json!([{"variants": ["heavy", "light"], "hardware": ["h"]}]);
    let mut rig = Rig::new(json!({"limits": {"max_gpus": 1}}), stage);
    rig.observe(seen(5.0, &[pool("light", 1, 0)]));
    for _ in 0..200 {
        assert_eq!(rig.obey(5.0).pools(), ["1 light on h at 1"]);
    }
}

#[test]
fn a_server_that_pads_shows_no_drift_whichever_step_its_mean_batch_is_on() {
    let runs = vec![run("m", "h", 16, 30.0), run("m", "h", 32, 55.0)];
    let catalog = catalog(vec![gpu("h", 1.0)], vec![model("m", 0.9)], runs);
    let stage = json!({"name": "a", "variants": ["m"], "batches": [32], "padding": "measured"});
    let pipeline = resolve(json!({"slo": {"latency_ms": 300}, "stages": [stage]}), &catalog);
    for (mean_batch, service_ms, drifts) in [(17, 43.6, false), (16, 41.4, false), (16, 80.0, true)]
    {
        let mut rig = Rig { pipeline: pipeline.clone(), ..Rig::plain() };
        let stage = json!({"name": "a", "mean_batch": mean_batch, "service_ms": service_ms});
        rig.keep_observing(300, json!({"rate_rps": 5000, "stages": [stage]}));
        assert_eq!(
            rig.decision().has_reason(trimtab::base::reason::Code::Drift),
            drifts,
            "{service_ms}"
        );
    }
}
