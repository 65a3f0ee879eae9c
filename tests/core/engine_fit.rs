//! Engines fitted to benchmarks, against the engines that made those.

use std::sync::Arc;

use trimtab::catalog::engine_profile::{EngineProfile, Origin, Regime};
use trimtab::catalog::{Benchmark, Load};
use trimtab::engine::{EngineLimits, Setup};

use crate::world::llm::{any_engine, benchmarks, engine, poisson, setting, with_results};

fn fit(runs: &[Benchmark]) -> Arc<EngineProfile> {
    EngineProfile::fit(runs.iter(), false).unwrap()
}

pub fn at_rate(setup: Setup, lengths: [f64; 2], rate_rps: f64) -> Benchmark {
    let run = Benchmark {
        load: Load::Poisson,
        rate_rps: Some(rate_rps),
        ..setting("m", "h", setup, lengths)
    };
    let served = poisson(setup, &run.lengths(), rate_rps, 4000, 3);
    with_results(run, &served, 1.0)
}

#[track_caller]
fn assert_predicts(profile: &EngineProfile, run: &Benchmark, within: f64) {
    let predicted = profile.predict(run).0.times();
    for (predicted, measured) in predicted.into_iter().zip(run.times()) {
        let error = predicted[0].unwrap() / measured[0].unwrap() - 1.0;
        assert!(error.abs() < within, "{predicted:?} against {measured:?}");
    }
}

#[test]
fn closed_loops_predict_poisson_load_at_other_lengths() {
    for seed in 0..4 {
        let truth = any_engine(seed);
        let runs = benchmarks("m", "h", truth, &[1, 4, 16, 64]);
        let (profile, rate_rps) = (fit(&runs), 0.5 * runs[6].throughput_rps.unwrap());
        assert_predicts(&profile, &at_rate(truth, [700.0, 180.0], rate_rps), 0.1);
        assert!(profile.left_out_error_pct.tpot.unwrap() < 4.0);
    }
}

fn sweep() -> Vec<Benchmark> {
    [1.0, 4.0, 8.0, 12.0].map(|rate_rps| at_rate(engine(1.0), [1000.0, 150.0], rate_rps)).to_vec()
}

#[test]
fn one_sweep_of_medians_is_enough_between_its_rates() {
    let mut runs = sweep();
    for [mean, _, p90, p99] in runs.iter_mut().flat_map(Benchmark::times_mut) {
        (*mean, *p90, *p99) = (None, None, None);
    }
    assert_predicts(&fit(&runs), &at_rate(engine(1.0), [1000.0, 150.0], 10.0), 0.08);
}

#[test]
fn a_cold_first_run_does_not_bend_the_fit() {
    let mut runs = sweep();
    runs[0].times_mut()[0].iter_mut().for_each(|ttft| **ttft = ttft.map(|ttft_ms| 8.0 * ttft_ms));
    assert_predicts(&fit(&runs), &at_rate(engine(1.0), [1000.0, 150.0], 2.0), 0.08);
}

#[test]
fn limits_that_bind_are_inferred_and_others_assumed() {
    let limits =
        EngineLimits { max_sequences: 32, max_batch_tokens: 2048, kv_tokens: Some(45_000) };
    let unstated = |clients: &[u32]| {
        let runs = benchmarks("m", "h", Setup { limits, ..engine(1.0) }, clients).into_iter();
        let blind =
            |run| Benchmark { max_sequences: None, max_batch_tokens: None, kv_tokens: None, ..run };
        fit(&Vec::from_iter(runs.map(blind)))
    };
    let saturated = unstated(&[1, 4, 16, 64]);
    assert_eq!(
        (saturated.limits().max_sequences, saturated.origins.kv_tokens),
        (32, Origin::Inferred)
    );
    assert!(saturated.limits().kv_tokens.unwrap().abs_diff(45_000) < 4_500);
    let light = unstated(&[1, 4]);
    assert_eq!((light.origins.max_sequences, light.limits().kv_tokens), (Origin::Assumed, None));
}

#[test]
fn an_overloaded_run_gives_its_throughput_and_not_its_waits() {
    let mut overloaded = at_rate(engine(1.0), [1000.0, 150.0], 40.0);
    // As with a client that keeps only so many requests in flight.
    overloaded.times_mut()[0].iter_mut().for_each(|ttft| **ttft = Some(3000.0));
    let profile = fit(&[sweep(), vec![overloaded.clone()]].concat());
    let evidence = profile.evidence.last().unwrap();
    assert_eq!(
        (evidence.regime, Some(evidence.rate_rps)),
        (Regime::Overloaded, overloaded.throughput_rps)
    );
    assert_predicts(&profile, &sweep()[2], 0.05);
}

#[test]
fn a_prediction_says_whether_its_load_is_covered() {
    let (profile, heavy) = (fit(&sweep()[..2]), &sweep()[3]);
    assert_eq!((profile.predict(&sweep()[1]).1, profile.predict(heavy).1), (true, false));
    let overloaded = at_rate(engine(1.0), [1000.0, 150.0], 40.0);
    assert!(!fit(&[sweep(), vec![overloaded.clone()]].concat()).predict(&overloaded).1);
}

#[test]
fn any_one_result_gives_an_engine_that_runs() {
    let run = Benchmark { concurrency: Some(4), ..setting("m", "h", engine(1.0), [100.0, 1.0]) };
    for at in 0..12 {
        let mut one = run.clone();
        *one.times_mut()[at / 4][at % 4] = Some([0.001, 50.0, 8e7][at % 3]);
        let predicted = fit(&[one]).predict(&run).0;
        assert!(predicted.latency_mean_ms.is_some_and(f64::is_normal), "{predicted:?}");
    }
}
