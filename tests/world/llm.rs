//! Language models for tests and benchmarks: made-up engines, and what they measure.

use std::sync::Arc;

use rand::RngExt;
use rand_distr::Exp1;
use trimtab::base::numbers::{mean, quantile};
use trimtab::catalog::{Benchmark, Catalog, Series, by_series};
use trimtab::engine::{Clients, EngineLimits, Lengths, Served, Setup, StepTimes};

use super::{between, pick, seeded};

/// Like an 8B model on an H100, `slowdown` times as slow.
pub fn engine(slowdown: f64) -> Setup {
    let times = StepTimes {
        step_ms: 7.0 * slowdown,
        sequence_ms: 0.03 * slowdown,
        context_token_ms: 4e-5 * slowdown,
        prompt_token_ms: 0.025 * slowdown,
        free_tokens: 180.0,
        attended_token_ms: 1e-6 * slowdown,
        overhead_ms: 10.0,
        overhead_sequence_ms: 0.0,
    };
    Setup::new(
        times,
        EngineLimits { max_sequences: 64, max_batch_tokens: 2048, kv_tokens: Some(120_000) },
    )
}

pub fn any_engine(seed: u64) -> Setup {
    let random = &mut seeded(seed);
    let usual = engine(between(random, 1.0, 3.0)).times.to_array();
    let limits = EngineLimits {
        max_sequences: pick(random, &[32, 64, 128]),
        max_batch_tokens: pick(random, &[512, 2048, 8192]),
        kv_tokens: Some(pick(random, &[40_000, 120_000, 400_000])),
    };
    Setup::new(StepTimes::from_array(usual.map(|time| time * between(random, 0.5, 2.0))), limits)
}

/// TTFT, TPOT and latency, each at a `share`, or else as a mean.
pub fn figures(served: &[Served], share: Option<f64>) -> [f64; 3] {
    let all = [
        Vec::from_iter(served.iter().map(Served::ttft_ms)),
        Vec::from_iter(served.iter().filter_map(Served::tpot_ms)),
        Vec::from_iter(served.iter().map(Served::latency_ms)),
    ];
    all.map(|mut times| match share {
        Some(share) => quantile(&mut times, share).unwrap_or(0.0),
        None => mean(times).unwrap_or(0.0),
    })
}

/// One replica under Poisson load, with requests drawn at random.
pub fn poisson(
    setup: Setup,
    lengths: &Lengths,
    rate_rps: f64,
    count: usize,
    seed: u64,
) -> Vec<Served> {
    let (mut random, mut now) = (seeded(seed), 0.0);
    let dealt = lengths.deal(count, &mut random);
    let arrive = |tokens| {
        now += 1000.0 / rate_rps * random.sample::<f64, _>(Exp1);
        (now, tokens)
    };
    let requests = dealt.into_iter().map(arrive).collect();
    Clients { requests, most_in_flight: usize::MAX }.run(setup, false).served
}

/// The setting of a run on this engine, with no load yet.
pub fn setting(model: &str, hardware: &str, setup: Setup, [prompt, output]: [f64; 2]) -> Benchmark {
    Benchmark {
        model: model.to_owned(),
        hardware: hardware.to_owned(),
        prompt_tokens: Some(prompt),
        output_tokens: Some(output),
        length_spread: Some(0.5),
        max_sequences: Some(setup.limits.max_sequences),
        max_batch_tokens: Some(setup.limits.max_batch_tokens),
        kv_tokens: setup.limits.kv_tokens,
        ..Benchmark::default()
    }
}

/// Fills in a run's results, as on a server whose speed is `noise` times the usual.
pub fn with_results(mut run: Benchmark, served: &[Served], noise: f64) -> Benchmark {
    for (at, share) in [None, Some(0.5), Some(0.9), Some(0.99)].into_iter().enumerate() {
        for (fields, time_ms) in run.times_mut().into_iter().zip(figures(served, share)) {
            *fields[at] = Some(time_ms * noise);
        }
    }
    let duration_ms = noise * served.iter().map(|one| one.done).fold(0.0, f64::max);
    run.requests = Some(served.len() as u32);
    run.throughput_rps = Some(1000.0 * served.len() as f64 / duration_ms);
    run
}

/// Closed-loop runs at three pairs of lengths, with 2% of noise.
pub fn benchmarks(model: &str, hardware: &str, setup: Setup, clients: &[u32]) -> Vec<Benchmark> {
    let (mut random, mut runs) = (seeded(7), Vec::new());
    for lengths in [[256.0, 256.0], [1024.0, 128.0], [4096.0, 32.0]] {
        for &count in clients {
            let run =
                Benchmark { concurrency: Some(count), ..setting(model, hardware, setup, lengths) };
            let dealt = run.lengths().deal(30.max(8 * count as usize), &mut random);
            let requests = dealt.into_iter().map(|tokens| (0.0, tokens)).collect();
            let served =
                Clients { requests, most_in_flight: count as usize }.run(setup, false).served;
            runs.push(with_results(run, &served, between(&mut random, 0.98, 1.02)));
        }
    }
    runs
}

pub fn with_benchmarks(mut catalog: Catalog, runs: Vec<Benchmark>) -> Catalog {
    for (key, runs) in by_series(runs) {
        let mut series = Series::default();
        series.absorb(1, &runs);
        series.refit();
        catalog.series.insert(key, Arc::new(series));
    }
    catalog
}
