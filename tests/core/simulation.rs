//! The simulator against queueing theory, and plans against the simulator.

use std::sync::Arc;

use rand::RngExt;
use serde_json::{Value, json};
use trimtab::base::cancel::Cancel;
use trimtab::catalog::Measurement;
use trimtab::pipeline::{AllocatedPool, Allocation, Pipeline};
use trimtab::planner::{Budget, Problem, solve};
use trimtab::simulator::{Simulated, simulate};

use crate::world::{any_problem, catalog, gpu, model, pick, resolve, run, seeded};

/// Stages that all take 10 ms for a batch of up to `batch`.
fn constant(mut stages: Value, queueing: &str, batch: u32, p99_ms: Option<f64>) -> Arc<Pipeline> {
    stages.as_array_mut().unwrap().iter_mut().for_each(|stage| stage["variants"] = json!(["m"]));
    let runs = vec![Measurement { latency_p99_ms: p99_ms, ..run("m", "h", batch, 10.0) }];
    let catalog = catalog(vec![gpu("h", 1.0)], vec![model("m", 0.9)], runs);
    resolve(json!({"slo": {"latency_ms": 10}, "queueing": queueing, "stages": stages}), &catalog)
}

fn simulated(pipeline: &Pipeline, replicas: u32, rate_rps: f64) -> Simulated {
    let allocations: Vec<_> = pipeline
        .stages
        .iter()
        .map(|stage| Allocation::single(stage.menu[0].clone(), replicas))
        .collect();
    simulate(pipeline, &allocations, rate_rps, 600_000, 7, Cancel::never()).unwrap()
}

#[track_caller]
fn assert_near(value: f64, expected: f64) {
    assert!((value / expected - 1.0).abs() < 0.025, "{value} is not near {expected}");
}

#[test]
fn random_replicas_are_each_an_m_d_1_queue() {
    let result = simulated(&constant(json!([{"name": "a"}]), "per_replica", 1, None), 3, 210.0);
    // Pollaczek and Khinchine: the mean wait is rho s / (2 (1 - rho)), and a share rho waits.
    assert_near(result.mean_ms, 10.0 + 0.7 * 10.0 / (2.0 * 0.3));
    assert_near(result.missed_pct, 70.0);
    assert_near(result.busy[0], 0.7);
}

#[test]
fn spread_lengthens_the_wait_as_in_an_m_g_1_queue() {
    let sigma: f64 = 0.5;
    let p99_ms = 10.0 * (2.326 * sigma - sigma * sigma / 2.0).exp();
    let pipeline = constant(json!([{"name": "a"}]), "per_replica", 1, Some(p99_ms));
    assert_near(
        simulated(&pipeline, 1, 60.0).mean_ms,
        10.0 + 0.6 * 10.0 * (sigma * sigma).exp() / (2.0 * 0.4),
    );
    assert_near(simulated(&pipeline, 1, 0.01).latency_ms, p99_ms);
}

#[test]
fn a_shared_queue_is_an_m_d_c_queue() {
    // Crommelin: the mean wait is the sum over i of E[(N(i s) - i c)+] / (i rate).
    let (servers, offered) = (3.0, 2.4);
    let term = |round: f64| {
        let (mut log_chance, mut excess) = (-round * offered, 0.0);
        for count in (1..2000).map(f64::from) {
            log_chance += (round * offered / count).ln();
            excess += log_chance.exp() * (count - round * servers).max(0.0);
        }
        10.0 * excess / (round * offered)
    };
    let wait_ms: f64 = (1..300).map(f64::from).map(term).sum();
    assert_near(
        simulated(&constant(json!([{"name": "a"}]), "shared", 1, None), 3, 240.0).mean_ms,
        10.0 + wait_ms,
    );
}

#[test]
fn a_replica_that_takes_everything_makes_items_wait_half_a_batch() {
    let result = simulated(&constant(json!([{"name": "a"}]), "per_replica", 512, None), 1, 5000.0);
    assert_near(result.mean_ms, 15.0);
    assert_near(result.latency_ms, 19.9);
}

#[test]
fn idle_stages_add_up_along_the_longest_branch() {
    let idle_ms =
        |stages, batch| simulated(&constant(stages, "shared", batch, None), 1, 0.01).mean_ms;
    let diamond = json!([
        {"name": "a"}, {"name": "b", "fanout": 3}, {"name": "c", "after": ["a"]}, {"name": "d", "after": ["b", "c"]}
    ]);
    assert_near(idle_ms(diamond, 1), 50.0);
    assert_near(
        idle_ms(json!([{"name": "a"}, {"name": "b", "fanout": 0.2}, {"name": "c"}]), 1),
        14.0,
    );
    assert_near(idle_ms(json!([{"name": "a", "batch_wait_ms": 7}]), 4), 17.0);
    assert_near(idle_ms(json!([{"name": "a", "batch_wait_ms": 7, "fanout": 4}]), 4), 10.0);
}

#[test]
fn plans_for_drawn_graphs_hold_their_slo_in_the_simulator() {
    let mut planned = 0;
    for seed in 1000..1080 {
        let problem = any_problem(seed);
        let (pipeline, rate_rps) = (problem.pipeline(), problem.rate_rps());
        let Some(allocations) = solve(&problem, &mut Budget::full()).allocations() else {
            continue;
        };
        let latency_ms = simulate(pipeline, &allocations, rate_rps, 200_000, seed, Cancel::never())
            .unwrap()
            .latency_ms;
        assert!(
            latency_ms <= 1.03 * pipeline.slo.limit_ms,
            "seed {seed}: {latency_ms} against {}",
            pipeline.slo.limit_ms
        );
        planned += 1;
    }
    assert!(planned > 60);
}

/// The solver's bounds on ranges of replica counts rest on this.
#[test]
fn in_the_model_more_replicas_never_hurt() {
    for problem in (0..150).map(any_problem) {
        let ordered = (0..problem.stages().len())
            .filter(|&stage| problem.workload(stage).more_replicas_never_hurt());
        for stage in ordered {
            for config in problem.stages()[stage].menu.iter().step_by(5) {
                let predictions: Vec<_> =
                    (1..120).map(|count| problem.predict(stage, config, count)).collect();
                for pair in predictions.windows(2) {
                    let no_worse = pair[1].tail_ms <= pair[0].tail_ms * 1.001
                        && pair[1].mean_ms <= pair[0].mean_ms * 1.001;
                    assert!(
                        no_worse,
                        "{pair:?} at batch {} under {:?}",
                        config.batch,
                        problem.workload(stage)
                    );
                }
            }
        }
    }
}

#[test]
fn a_staircase_is_predicted_safely_whether_it_is_declared_or_measured() {
    for seed in 0..60 {
        let mut random = seeded(seed);
        let (fixed, batch) = (random.random_range(0.05..0.95), pick(&mut random, &[4, 8, 16, 32]));
        let is_declared = seed % 2 == 0;
        let sizes = (1..=32_u32).filter(|size| !is_declared || size.is_power_of_two());
        let padded_ms =
            |size: u32| 10.0 * (fixed + (1.0 - fixed) * f64::from(size.next_power_of_two()));
        let runs = sizes.map(|size| run("m", "h", size, padded_ms(size))).collect();
        let padding = if is_declared { "measured" } else { "none" };
        let stage = json!({"name": "s", "variants": ["m"], "batches": [batch], "padding": padding});
        let spec = json!({"slo": {"latency_ms": 1000}, "stages": [stage]});
        let pipeline = resolve(spec, &catalog(vec![gpu("h", 1.0)], vec![model("m", 0.9)], runs));
        let allocation = Allocation::single(pipeline.stages[0].menu[0].clone(), 1);
        assert_eq!(allocation.main.config.offer.profile.curve.at(5.0).latency_ms, padded_ms(8));

        let rate_rps = random.random_range(0.2..0.9) * allocation.main.config.server.capacity_rps();
        let predicted_ms =
            Problem::new(&pipeline, rate_rps).predict(0, &allocation.main.config, 1).tail_ms;
        let real = simulate(&pipeline, &[allocation], rate_rps, 200_000, seed, Cancel::never());
        let ratio = predicted_ms / real.unwrap().latency_ms;
        assert!((0.92..2.5).contains(&ratio), "seed {seed}: {ratio}");
    }
}

#[test]
fn a_stage_of_two_pools_is_loaded_by_their_shares_and_not_by_their_sizes() {
    let pipeline = constant(json!([{"name": "a"}]), "per_replica", 1, None);
    let config = &pipeline.stages[0].menu[0];
    let pool = |replicas, share| AllocatedPool { config: config.clone(), replicas, share };
    let split = Allocation::split(vec![pool(2, 1.0), pool(1, 3.0)]).unwrap();
    assert_eq!((split.main.share, split.resources().cost_per_hour), (0.75, 3.0));
    assert_near(split.capacity_rps(), 100.0 / 0.75);

    // Three quarters of the requests find a replica that is busy 60% of the time, and the rest 10%.
    let result = simulate(&pipeline, &[split], 80.0, 600_000, 7, Cancel::never()).unwrap();
    let wait_ms = |rho: f64| rho * 10.0 / (2.0 * (1.0 - rho));
    assert_near(result.mean_ms, 10.0 + 0.75 * wait_ms(0.6) + 0.25 * wait_ms(0.1));
    assert_near(result.missed_pct, 0.75 * 60.0 + 0.25 * 10.0);
    assert_near(result.busy[0], 0.8 / 3.0);
}
