//! The latency model against queueing theory and the simulator, and the bounds that it promises.

use rand::RngExt;
use serde_json::{Value, json};
use trimtab::base::cancel::Cancel;
use trimtab::catalog::{Catalog, Measurement};
use trimtab::pipeline::{Allocation, Config};
use trimtab::planner::{Problem, SearchBudget, plan, solve};
use trimtab::serving::{Latency, Workload};
use trimtab::simulator::simulate;

use crate::world::wide::{WideStage, wide_chain, wide_problem};
use crate::world::{any_problem, catalog, gpu, model, resolve, run, seeded};

fn profile(points: &[(u32, f64)]) -> Catalog {
    let runs = points.iter().map(|&(batch, ms)| run("m", "h", batch, ms)).collect();
    catalog(vec![gpu("h", 1.0)], vec![model("m", 0.9)], runs)
}

fn one_stage(catalog: &Catalog, queueing: &str, slo: Value, batches: &[u32]) -> Problem {
    let stage = json!({"name": "s", "variants": ["m"], "batches": batches, "max_replicas": 1000});
    let spec =
        json!({"slo": slo, "objective": {"goal": "cost"}, "queueing": queueing, "stages": [stage]});
    Problem::new(&resolve(spec, catalog), 0.0)
}

fn simulated_ms(problem: &Problem, allocations: &[Allocation]) -> f64 {
    let (pipeline, rate_rps) = (problem.pipeline(), problem.rate_rps());
    simulate(pipeline, allocations, rate_rps, 300_000, 1, Cancel::never()).unwrap().latency_ms
}

/// Whether there is a plan. If so, it must hold.
#[track_caller]
fn assert_plan_holds(problem: &Problem, case: impl std::fmt::Display) -> bool {
    let Some(allocations) = solve(problem, &mut SearchBudget::full()).allocations() else {
        return false;
    };
    let (latency_ms, slo_ms) = (simulated_ms(problem, &allocations), problem.slo().limit_ms());
    assert!(latency_ms <= 1.03 * slo_ms, "{case}: {latency_ms} against {slo_ms}");
    true
}

#[test]
fn one_replica_without_batches_has_the_mean_of_an_m_d_1_queue() {
    let idle = one_stage(&profile(&[(1, 10.0)]), "per_replica", json!({"latency_ms": 1}), &[1]);
    for rho in [0.01, 0.2, 0.5, 0.7] {
        let predicted = idle.at_rate(100.0 * rho).predict(0, &idle.stages()[0].menu[0], 1);
        let exact_ms = 10.0 + rho * 10.0 / (2.0 * (1.0 - rho));
        assert!((predicted.mean_ms / exact_ms - 1.0).abs() < 0.03, "{rho}: {predicted:?}");
    }
}

#[test]
fn one_replica_is_predicted_closely_whatever_the_shape_of_its_profile() {
    let mut errors = Vec::new();
    for seed in 0..80 {
        let random = &mut seeded(seed);
        let (mut spec, catalog) = wide_chain(random, 1, WideStage::any);
        spec["slo"] = json!({"latency_ms": 1});
        spec["stages"][0]["fanout"] = 1.into();
        let idle = Problem::new(&resolve(spec, &catalog), 0.0);
        let config = idle.stages()[0].menu.last().unwrap();
        let problem = idle.at_rate(random.random_range(0.05..0.85) * config.server.capacity_rps());
        let real_ms = simulated_ms(&problem, &[Allocation::single(config.clone(), 1)]);
        let error = problem.predict(0, config, 1).tail_ms / real_ms - 1.0;
        assert!(error > -0.06, "seed {seed}: {error}");
        errors.push(error);
    }
    assert!(errors.iter().filter(|&&error| error > 0.1).count() <= 8, "{errors:?}");
}

#[test]
fn a_chain_of_ordinary_stages_is_predicted_safely() {
    for seed in 0..40 {
        let random = &mut seeded(seed);
        let (mut spec, catalog) = wide_chain(random, 4, WideStage::plain);
        spec["slo"] = json!({"factor": random.random_range(1.3..8.0)});
        let problem = Problem::new(&resolve(spec, &catalog), random.random_range(20.0..500.0));
        assert!(assert_plan_holds(&problem, seed));
    }
}

#[test]
fn plans_for_drawn_graphs_and_profiles_hold_in_the_simulator() {
    let graphs = (1000..1060).filter(|&seed| assert_plan_holds(&any_problem(seed), seed));
    assert!(graphs.count() > 45);
    let wide = (2000..2060).filter(|&seed| assert_plan_holds(&wide_problem(seed), seed));
    assert!(wide.count() > 45);
}

#[test]
fn tight_plans_on_many_busy_replicas_hold() {
    let catalog = profile(&[(1, 10.3), (4, 20.2), (16, 60.0)]);
    for queueing in ["shared", "per_replica"] {
        for slo_ms in [22, 25, 30, 35, 40] {
            let idle =
                one_stage(&catalog, queueing, json!({"latency_ms": slo_ms}), &[1, 2, 4, 8, 16]);
            for rate_rps in [1000.0, 3000.0, 6000.0, 9000.0] {
                let case = format!("{queueing}, {slo_ms} ms, {rate_rps} a second");
                assert!(assert_plan_holds(&idle.at_rate(rate_rps), case));
            }
        }
    }
}

#[test]
fn a_large_flat_batch_on_a_shared_queue_gets_the_fewest_replicas_that_the_model_allows() {
    let slo = json!({"latency_ms": 20.6, "percentile": 99.9});
    let problem =
        one_stage(&profile(&[(1, 10.0), (64, 22.6)]), "shared", slo, &[64]).at_rate(350.0);
    let config = &problem.stages()[0].menu[0];
    let fewest = |holds: &dyn Fn(u32) -> bool| (1..10).find(|&count| holds(count)).unwrap();
    let by_model = fewest(&|count| problem.predict(0, config, count).tail_ms <= 20.6);
    let by_simulation = fewest(&|count| {
        simulated_ms(&problem, &[Allocation::single(config.clone(), count)]) <= 20.6
    });
    let planned = plan(&problem);
    assert!(planned.optimal);
    assert_eq!(planned.stages[0].replicas, by_model);
    assert!(by_simulation <= by_model, "{by_model} do not hold");
}

#[test]
fn a_burst_from_an_earlier_stage_is_allowed_for_on_a_shared_queue() {
    let mut runs = vec![run("first", "h", 1, 7.0), run("first", "h", 32, 10.0)];
    runs.extend([run("second", "h", 1, 20.0), run("second", "h", 16, 246.0)]);
    let catalog =
        catalog(vec![gpu("h", 1.0)], vec![model("first", 0.9), model("second", 0.9)], runs);
    let stages =
        json!([{"name": "a", "variants": ["first"]}, {"name": "b", "variants": ["second"]}]);
    let spec = json!({"slo": {"latency_ms": 300}, "queueing": "shared", "stages": stages});
    let problem = Problem::new(&resolve(spec, &catalog), 1500.0);
    let largest = |stage: usize| problem.stages()[stage].menu.last().unwrap().clone();
    let allocations = [Allocation::single(largest(0), 1), Allocation::single(largest(1), 100)];
    // Most replicas are free, yet one takes a whole burst.
    let real_ms = simulated_ms(&problem, &allocations);
    assert!(real_ms > 200.0 && problem.predict(1, &largest(1), 100).tail_ms > 0.9 * real_ms);
}

#[test]
fn bursts_are_allowed_for_after_a_concave_profile_and_on_a_branch() {
    let concave = vec![(1, 5.0), (4, 20.0), (16, 30.0), (64, 40.0)];
    for (first, fanout, slo_ms) in [(concave, 1.0, 450), (vec![(1, 5.0), (64, 68.0)], 0.5, 350)] {
        let mut runs = Vec::from_iter(first.iter().map(|&(batch, ms)| run("a", "h", batch, ms)));
        runs.extend([run("b", "h", 1, 20.0), run("b", "h", 64, 900.0)]);
        let catalog = catalog(vec![gpu("h", 1.0)], vec![model("a", 0.9), model("b", 0.9)], runs);
        let stages = json!([
            {"name": "a", "variants": ["a"], "batches": [64]},
            {"name": "b", "variants": ["b"], "batches": [4, 64], "fanout": fanout},
        ]);
        let spec = json!({"slo": {"latency_ms": slo_ms}, "queueing": "shared", "stages": stages});
        assert!(assert_plan_holds(&Problem::new(&resolve(spec, &catalog), 830.0), fanout));
    }
}

#[test]
fn odd_profiles_and_stages_are_not_under_predicted() {
    let with_p99 = |(batch, ms, p99_ms)| Measurement {
        latency_p99_ms: Some(p99_ms),
        ..run("m", "h", batch, ms)
    };
    let with_throughput =
        |(batch, ms, rps)| Measurement { throughput_rps: Some(rps), ..run("m", "h", batch, ms) };
    let nearly_filled = vec![run("m", "h", 1, 10.0), run("m", "h", 16, 20.0)];
    let spread_in_the_middle =
        [(1, 10.0, 10.5), (2, 12.0, 40.0), (4, 14.0, 45.0), (8, 18.0, 19.0), (64, 60.0, 62.0)];
    let busy_time_falls = [(1, 10.0, 25.0), (16, 12.0, 1333.0)];
    let heavy_tailed = [(1, 10.0, 55.0), (2, 12.9, 63.0)].map(with_p99).to_vec();
    let cases = [
        (heavy_tailed.clone(), json!({"fanout": 4}), "per_replica", 1, 10.0),
        (heavy_tailed, json!({"fanout": 50}), "per_replica", 17, 10.0),
        (nearly_filled, json!({"fanout": 5, "batch_wait_ms": 200}), "per_replica", 1, 60.0),
        (spread_in_the_middle.map(with_p99).to_vec(), json!({}), "shared", 4, 300.0),
        (busy_time_falls.map(with_throughput).to_vec(), json!({}), "per_replica", 2, 20.0),
    ];
    for (runs, mut stage, queueing, replicas, rate_rps) in cases {
        (stage["name"], stage["variants"]) = (json!("s"), json!(["m"]));
        let spec = json!({"slo": {"latency_ms": 1}, "queueing": queueing, "stages": [stage]});
        let pipeline = resolve(spec, &catalog(vec![gpu("h", 1.0)], vec![model("m", 0.9)], runs));
        let (problem, config) =
            (Problem::new(&pipeline, rate_rps), pipeline.stages[0].menu.last().unwrap());
        let real_ms = simulated_ms(&problem, &[Allocation::single(config.clone(), replicas)]);
        let predicted_ms = problem.predict(0, config, replicas).tail_ms;
        assert!(predicted_ms > 0.97 * real_ms, "{predicted_ms} for {real_ms} at {rate_rps}");
    }
}

#[test]
fn an_idle_chain_takes_the_sum_of_its_fastest_batches() {
    let stages = json!([{"name": "a", "variants": ["m"], "batches": [16]}, {"name": "b", "variants": ["m"]}]);
    let spec = json!({"slo": {"latency_ms": 20.1}, "stages": stages});
    let pipeline = resolve(spec, &profile(&[(1, 10.0), (16, 30.0)]));
    for rate_rps in [0.0, 1e-6, 1e-3] {
        assert!(plan(&Problem::new(&pipeline, rate_rps)).feasible, "{rate_rps}");
    }
}

#[test]
fn of_batch_sizes_that_are_as_fast_the_smallest_is_planned() {
    let catalog = profile(&[(1, 20.0), (64, 22.0), (256, 40.0)]);
    let sizes = [1, 2, 4, 8, 16, 32, 64, 128, 256];
    let idle = one_stage(&catalog, "per_replica", json!({"latency_ms": 150}), &sizes);
    let batch_at = |rate_rps| plan(&idle.at_rate(rate_rps)).stages[0].batch;
    let batches = [5.0, 20.0, 60.0, 100.0, 150.0, 400.0].map(batch_at);
    assert!(batches.is_sorted() && batches[5] <= 32, "{batches:?}");
}

fn is_at_most(a: Latency, b: Latency) -> bool {
    a.mean_ms <= b.mean_ms * (1.0 + 1e-9) && a.tail_ms <= b.tail_ms * (1.0 + 1e-9)
}

fn check_bounds(config: &Config, workload: &Workload) {
    let server = &config.server;
    let fewest = workload.fewest_replicas(server.capacity_rps());
    let counts = Vec::from_iter((0..30).map(|step| fewest + step + step * step * fewest / 200));
    let predicted =
        Vec::from_iter(counts.iter().map(|&count| server.predict(count, workload).latency()));
    for (to, &most) in counts.iter().enumerate() {
        let from = to / 2;
        let bound = server.bound(counts[from]..=most, workload, &|_| true);
        let is_true = predicted[from..=to].iter().all(|&latency| is_at_most(bound, latency));
        assert!(is_true, "{bound:?} up to {most} at batch {}: {workload:?}", config.batch);
        assert!(bound.mean_ms >= server.floor_ms() * (1.0 - 1e-9), "{bound:?}: {workload:?}");
        if server.more_replicas_never_hurt(counts[from], workload) {
            assert!(
                is_at_most(predicted[to], predicted[to.saturating_sub(1)]),
                "{most}: {workload:?}"
            );
        }
    }
}

/// The solver's exactness rests on this.
#[test]
fn no_count_is_predicted_below_the_bound_of_its_range() {
    for problem in (0..40).map(any_problem).chain((0..160).map(wide_problem)) {
        for (index, stage) in problem.stages().iter().enumerate() {
            for config in stage.menu.iter().rev().step_by(5) {
                check_bounds(config, &problem.workload(index));
            }
        }
    }
}
