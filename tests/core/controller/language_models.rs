use std::sync::Arc;

use serde_json::{Value, json};
use trimtab::controller::PoolFilter;
use trimtab::engine::{Role, Tokens};
use trimtab::pipeline::Pipeline;
use trimtab::replay::{Experiment, Settings, Trace};

use super::rig::Rig;
use crate::world::llm::{benchmarks, engine, with_benchmarks};
use crate::world::{catalog, gpu, model, resolve};

fn chat(mut stage: Value) -> Arc<Pipeline> {
    let catalog = catalog(vec![gpu("h", 1.0)], vec![model("m", 0.9)], Vec::new());
    let catalog = with_benchmarks(catalog, benchmarks("m", "h", engine(1.0), &[1, 4, 16, 64]));
    (stage["name"], stage["variants"], stage["batches"]) = (json!("a"), json!(["m"]), json!([64]));
    stage["lengths"] = json!({"prompt_tokens": {"mean": 800, "spread": 0.5}, "output_tokens": 128});
    let slo = json!({"percentile": 95, "ttft_ms": 800, "tpot_ms": 30});
    resolve(json!({"slo": slo, "stages": [stage]}), &catalog)
}

fn with_lengths(prompt_tokens: u32, output_tokens: u32) -> Value {
    let stage =
        json!({"name": "a", "prompt_tokens": prompt_tokens, "output_tokens": output_tokens});
    json!({"rate_rps": 80, "window_s": 5, "stages": [stage]})
}

#[test]
fn longer_prompts_at_the_same_rate_scale_up_and_shorter_ones_down_again() {
    let mut rig = Rig::of(chat(json!({})));
    let usual = rig.live_on(60, with_lengths(810, 125))[11];
    rig.is_sized_for(80.0);
    assert!(rig.live_on(5, with_lengths(3000, 125))[0] >= 2 * usual);
    rig.live_on(300, with_lengths(800, 128));
    assert_eq!(rig.size(), usual);
}

#[test]
fn each_role_is_scaled_by_its_own_target_for_its_own_work() {
    let target = |role| json!({"deployment": role, "role": role, "hardware": "h", "batch": 64});
    let pipeline =
        chat(json!({"disaggregate": true, "targets": [target("prefill"), target("decode")]}));
    let sizes = |observation: Value| {
        let mut rig = Rig::of(Arc::clone(&pipeline));
        rig.live_on(90, observation);
        [0, 1].map(|index| {
            let (stage, decision) = (&pipeline.stages[index].spec, rig.decision());
            let of_role = PoolFilter {
                role: Some([Role::Prefill, Role::Decode][index]),
                ..Default::default()
            };
            assert_eq!(
                decision.replicas_of(stage, &stage.targets[0]),
                decision.replicas(stage, of_role)
            );
            decision.replicas(stage, of_role).unwrap()
        })
    };
    let [usual, long_prompts, long_outputs] = [(800, 128), (2400, 128), (800, 400)]
        .map(|(prompt, output)| sizes(with_lengths(prompt, output)));
    assert!(long_prompts[0] >= 2 * usual[0], "{usual:?} {long_prompts:?}");
    assert!(
        long_outputs[1] >= 2 * usual[1] && long_outputs[0] <= usual[0] + 1,
        "{usual:?} {long_outputs:?}"
    );
}

#[test]
fn a_replay_follows_a_traces_own_lengths_and_holds_where_dynamos_rule_does_not() {
    for disaggregate in [false, true] {
        let pipeline = chat(json!({"startup_s": 30, "disaggregate": disaggregate}));
        let mut trace = Trace::from_rates(&[40.0], 1800.0, 0).unwrap();
        let count = trace.requests() as u32;
        let lengths = |index: u32| Tokens {
            prompt: (400 + index * 7919 % 800) * if index < count / 2 { 1 } else { 3 },
            output: 128,
        };
        trace.lengths = (0..count).map(lengths).collect();
        let replay =
            Experiment::new(&pipeline, &trace, Settings::default()).replay(Some(0.7)).unwrap();
        let (ours, dynamo) = (replay.summary, replay.baselines.unwrap().dynamo.unwrap());
        assert!(ours.missed_ttft_pct < Some(5.0) && ours.missed_tpot_pct < Some(5.0), "{ours:?}");
        assert!(dynamo.missed_pct > 5.0, "{dynamo:?}");
        let size_at = |t_s| {
            let moment = replay.timeline.iter().rfind(|moment| moment.t_s <= t_s).unwrap();
            moment.stages[0].pools.iter().map(|pool| pool.replicas).sum::<u32>()
        };
        assert!(size_at(1700) > size_at(850));
    }
}
