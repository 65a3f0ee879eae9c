use std::sync::Arc;

use rand::RngExt;
use serde_json::json;
use trimtab::pipeline::Pipeline;
use trimtab::replay::{Experiment, Replay, Settings, Trace};

use crate::world::{Shape, between, demo, pick, resolve, seeded};

fn pipeline(switching: &str, floor: f64) -> Arc<Pipeline> {
    let stage = |name, variants| json!({"name": name, "variants": variants, "switching": switching, "startup_s": 30});
    let stages =
        [stage("classify", ["gpunet-p0", "gpunet-d2"]), stage("answer", ["bert-6l", "bert-large"])];
    resolve(
        json!({"slo": {"latency_ms": 200}, "limits": {"min_accuracy": floor}, "stages": stages}),
        &demo(),
    )
}

fn burst() -> Trace {
    Trace::from_rates(
        &[300.0, 300.0, 300.0, 300.0, 300.0, 300.0, 900.0, 900.0, 300.0, 300.0],
        60.0,
        1,
    )
    .unwrap()
}

fn replay(pipeline: &Arc<Pipeline>, trace: &Trace) -> Replay {
    Experiment::new(pipeline, trace, Settings::default()).replay(Some(0.7)).unwrap()
}

#[test]
fn cutting_a_trace_short_leaves_the_earlier_decisions_unchanged() {
    let (pipeline, trace) = (pipeline("in_place", 0.0), burst());
    let whole = replay(&pipeline, &trace).timeline;
    for end_s in [361, 365, 401, 520] {
        let cut = replay(
            &pipeline,
            &Trace { counts: trace.counts[..end_s].to_vec(), ..Trace::default() },
        )
        .timeline;
        assert_eq!(cut, whole[..whole.partition_point(|moment| moment.t_s < end_s)]);
    }
    assert!(whole.iter().any(|moment| (361..401).contains(&moment.t_s)));
}

#[test]
fn switching_in_place_rides_out_a_burst_that_the_peers_miss() {
    let Replay { summary, baselines, timeline, .. } = replay(&pipeline("in_place", 0.0), &burst());
    let peers = baselines.unwrap();
    assert!(
        summary.missed_pct < 2.5 && peers.hpa.missed_pct > 15.0 && peers.knative.missed_pct > 10.0,
        "{summary:?} {peers:?}"
    );
    assert!(peers.fixed.missed_pct < 1.0 && peers.fixed.starts == 0);
    let serves = |moment: &trimtab::replay::Moment| moment.stages[1].pools[0].model.clone();
    assert!(timeline.iter().any(|moment| moment.t_s <= 364 && serves(moment) == "bert-6l"));
    assert_eq!(serves(timeline.last().unwrap()), "bert-large");
}

#[test]
fn no_switch_goes_below_the_accuracy_floor() {
    // Either lighter variant alone keeps 0.73; both together do not.
    for moment in replay(&pipeline("in_place", 0.73), &burst()).timeline {
        let models = [0, 1].map(|stage| moment.stages[stage].pools[0].model.as_str());
        assert_ne!(models, ["gpunet-p0", "bert-6l"], "at {} s", moment.t_s);
    }
}

#[test]
fn on_drawn_pipelines_and_loads_every_decision_keeps_the_limits() {
    for seed in 0..40 {
        let mut random = seeded(seed);
        let shape = Shape {
            tasks: random.random_range(1..=3),
            variants: 3,
            hardware: 3,
            batches: &[1, 4, 16],
            spread: true,
        };
        let mut stages = shape.graph(&mut random);
        for stage in &mut stages {
            stage["switching"] = pick(&mut random, &["in_place", "restart"]).into();
            stage["startup_s"] = pick(&mut random, &[0, 10, 45]).into();
            (stage["min_replicas"], stage["max_replicas"]) =
                (pick(&mut random, &[0, 1]).into(), 9.into());
        }
        let (gpus, cost) = (random.random_range(4..14), between(&mut random, 8.0, 30.0));
        let spec = json!({
            "slo": {"factor": between(&mut random, 0.5, 20.0)},
            "objective": {"goal": pick(&mut random, &["accuracy", "cost", "energy"])},
            "limits": {"max_gpus": gpus, "max_cost_per_hour": cost},
            "queueing": pick(&mut random, &["per_replica", "shared", "none"]),
            "stages": stages,
        });
        let pipeline = resolve(spec, &shape.draw(&mut random));
        let rates: Vec<f64> = (0..8)
            .map(|_| between(&mut random, 1.0, 400.0) * pick(&mut random, &[0.0, 1.0, 1.0]))
            .collect();
        let trace = Trace::from_rates(&rates, 70.0, seed).unwrap();
        let replay = Experiment::new(&pipeline, &trace, Settings::default()).replay(None).unwrap();
        for moment in replay.timeline {
            let pools = || moment.stages.iter().flat_map(|stage| &stage.pools);
            let price = |hardware| pipeline.offer_on(hardware).unwrap().cost_per_hour();
            let spent: f64 =
                pools().map(|pool| f64::from(pool.replicas) * price(&pool.hardware)).sum();
            assert!(
                pools().map(|pool| pool.replicas).sum::<u32>() <= gpus && spent <= cost + 1e-6,
                "seed {seed}: {moment:#?}"
            );
            for stage in &moment.stages {
                let weights: f64 = stage.pools.iter().map(|pool| pool.weight).sum();
                let replicas: u32 = stage.pools.iter().map(|pool| pool.replicas).sum();
                assert!((weights - 1.0).abs() < 1e-6 && replicas <= 9, "seed {seed}: {moment:#?}");
            }
        }
    }
}

#[test]
fn mixes_that_fill_a_limit_hold_a_steady_load_and_a_slow_rise() {
    let shape = crate::world::Shape {
        tasks: 2,
        variants: 4,
        hardware: 3,
        batches: &[1, 4, 16],
        spread: false,
    };
    for seed in 0..4 {
        let (catalog, mut stages) = (shape.draw(&mut crate::world::seeded(seed)), shape.chain());
        stages.truncate(1 + seed as usize % 2);
        stages.iter_mut().for_each(|stage| stage["mix"] = json!(true));
        let mut spec = json!({"slo": {"factor": 20}, "stages": stages});
        let unlimited = trimtab::planner::Problem::new(&resolve(spec.clone(), &catalog), 600.0);
        spec["limits"] =
            json!({"max_cost_per_hour": 0.8 * trimtab::planner::plan(&unlimited).cost_per_hour});
        let rates_rps =
            Vec::from_iter((0..14).map(|minute| 600.0 + 10.0 * f64::from(minute).max(7.0)));
        let (pipeline, trace) =
            (resolve(spec, &catalog), Trace::from_rates(&rates_rps, 60.0, seed).unwrap());
        let settings = Settings { warmup_s: 0, ..Settings::default() };
        let summary = Experiment::new(&pipeline, &trace, settings).replay(None).unwrap().summary;
        assert!(summary.missed_pct <= 1.0, "seed {seed}: {summary:?}");
    }
}
