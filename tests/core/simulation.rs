//! The simulator against queueing theory.

use std::sync::Arc;

use serde_json::{Value, json};
use trimtab::base::cancel::Cancel;
use trimtab::catalog::Measurement;
use trimtab::pipeline::{AllocatedPool, Allocation, Pipeline};
use trimtab::simulator::{Simulated, simulate};

use crate::world::{catalog, gpu, model, resolve, run};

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
