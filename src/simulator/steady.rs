//! Fixed replicas under Poisson load.

use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use serde::Serialize;
use utoipa::ToSchema;

use super::requests::StageTimes;
use super::{Random, Simulator};
use crate::base::bounds::check_range;
use crate::base::cancel::Cancel;
use crate::base::error::{Error, Result};
use crate::base::numbers::{mean, quantile};
use crate::pipeline::{AllocatedPool, Allocation, Metric, Pipeline};

/// Items in one window: enough to spread the cost of a window, few enough to stay in cache.
const WINDOW_ITEMS: f64 = 2048.0;
pub const MAX_SIMULATED_REQUESTS: usize = 10_000_000;
/// Requests times the items that each brings, over all stages.
pub const MAX_SIMULATED_ITEMS: f64 = 4e7;

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Simulated {
    /// Those counted, after the first twentieth has warmed the queues up.
    pub requests: usize,
    /// At the SLO's percentile.
    pub latency_ms: f64,
    /// The same for each stage alone, and for each pool of one that is disaggregated. Null for one
    /// that no request reached.
    pub stage_latencies_ms: Vec<Option<f64>>,
    /// With a language model, as in a plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttft_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tpot_ms: Option<f64>,
    pub mean_ms: f64,
    /// The share of requests that took longer than the SLO: than the limit most often missed, if it
    /// has several.
    pub missed_pct: f64,
    /// For each stage, the share of the time in which a replica ran a batch.
    pub busy: Vec<f64>,
    pub power_w: Option<f64>,
    #[serde(skip)]
    pub stages: Vec<StagePercentiles>,
}

/// One for each of `Metric::ALL`.
#[derive(Debug, Clone, Copy)]
pub struct StagePercentiles {
    pub alone: [Option<f64>; 3],
    /// For a decode pool, from when requests reached its prefill pool.
    pub with_prefill: [Option<f64>; 3],
}

impl StagePercentiles {
    fn of(times: &mut StageTimes, share: f64) -> Self {
        let after_prefill = |own: &[f32]| {
            let sums = own.iter().zip(&times.prefills_ms).map(|(own, prefill)| own + prefill);
            quantile(&mut Vec::from_iter(sums), share)
        };
        let (latency_ms, ttft_ms) =
            (after_prefill(&times.latencies_ms), after_prefill(&times.ttfts_ms));
        let all = [&mut times.latencies_ms, &mut times.ttfts_ms, &mut times.tpots_ms];
        let alone = all.map(|times| quantile(times, share));
        Self { alone, with_prefill: [latency_ms.or(alone[0]), ttft_ms.or(alone[1]), alone[2]] }
    }
}

fn missed_pct(times_ms: &[f32], limit_ms: f64) -> f64 {
    let late = times_ms.iter().filter(|&&time_ms| f64::from(time_ms) > limit_ms * (1.0 + 1e-6));
    100.0 * late.count() as f64 / times_ms.len().max(1) as f64
}

pub fn simulate(
    pipeline: &Pipeline,
    allocations: &[Allocation],
    rate_rps: f64,
    requests: usize,
    seed: u64,
    cancel: &Cancel,
) -> Result<Simulated> {
    check_range("rate_rps", rate_rps, 1e-3..=1e8)?;
    check_range("requests", requests as f64, 100.0..=MAX_SIMULATED_REQUESTS as f64)?;
    let items_each = pipeline.graph.items_per_request();
    if requests as f64 * items_each > MAX_SIMULATED_ITEMS {
        let most = (MAX_SIMULATED_ITEMS / items_each).floor();
        return Err(Error::field(
            "requests",
            format!("must be at most {most} for this pipeline's stages and fanout"),
        ));
    }
    let Run { mut simulator, mut latencies_ms, mut ttfts_ms, duration_ms } =
        send_poisson(pipeline, allocations, rate_rps, requests, seed, cancel)?;

    let mut busy = Vec::new();
    let mut joules = Some(0.0);
    for (station, allocation) in simulator.stations.iter().zip(allocations) {
        let replica_ms = |pool: &AllocatedPool| f64::from(pool.replicas) * duration_ms;
        busy.push(
            (station.activity.busy_ms / allocation.pools().map(replica_ms).sum::<f64>()).min(1.0),
        );
        let idle = |pool: &AllocatedPool| {
            Some(pool.config.offer.watts(0.0, 1.0)? * replica_ms(pool) / 1000.0)
        };
        let idle_joules: Option<f64> = allocation.pools().map(idle).sum();
        joules =
            joules.zip(idle_joules).map(|(sum, idle)| sum + idle + station.activity.extra_joules);
    }
    let (slo, stage_times) = (pipeline.slo, &mut simulator.requests.stage_times);
    let missed = |(metric, limit_ms)| match metric {
        Metric::EndToEnd => missed_pct(&latencies_ms, limit_ms),
        Metric::FirstToken => missed_pct(&ttfts_ms, limit_ms),
        Metric::PerToken => stage_times
            .iter()
            .map(|times| missed_pct(&times.tpots_ms, limit_ms))
            .fold(0.0, f64::max),
    };
    let missed_pct = slo.limits().map(missed).fold(0.0, f64::max);
    let percentiles = |times| StagePercentiles::of(times, slo.quantile());
    let stages = Vec::from_iter(stage_times.iter_mut().map(percentiles));
    Ok(Simulated {
        stage_latencies_ms: stages.iter().map(|stage| stage.alone[0]).collect(),
        ttft_ms: quantile(&mut ttfts_ms, slo.quantile()),
        tpot_ms: stages.iter().filter_map(|stage| stage.alone[2]).reduce(f64::max),
        requests: latencies_ms.len(),
        mean_ms: mean(latencies_ms.iter().map(|&latency| f64::from(latency))).unwrap_or(0.0),
        missed_pct,
        stages,
        latency_ms: quantile(&mut latencies_ms, pipeline.slo.quantile()).unwrap_or(0.0),
        busy,
        power_w: joules.map(|joules| 1000.0 * joules / duration_ms),
    })
}

#[derive(Debug)]
pub struct Run {
    simulator: Simulator,
    /// Of the requests after the warm-up.
    pub latencies_ms: Vec<f32>,
    ttfts_ms: Vec<f32>,
    /// Until the last arrival.
    duration_ms: f64,
}

pub fn send_poisson(
    pipeline: &Pipeline,
    allocations: &[Allocation],
    rate_rps: f64,
    requests: usize,
    seed: u64,
    cancel: &Cancel,
) -> Result<Run> {
    let mut simulator = Simulator::new(pipeline, f64::INFINITY, seed);
    for (station, allocation) in simulator.stations.iter_mut().zip(allocations) {
        station.start(allocation);
    }
    let window = (WINDOW_ITEMS / pipeline.graph.items_per_request()).ceil() as usize;
    let mut random = Random::seed_from_u64(!seed);
    let gap_ms = 1000.0 / rate_rps;
    let warm_from = gap_ms * requests as f64 / 20.0;
    let times = StageTimes { from: warm_from, ..StageTimes::default() };
    simulator.requests.stage_times = vec![times; simulator.stations.len()];
    let (mut latencies_ms, mut ttfts_ms) = (Vec::with_capacity(requests), Vec::new());
    let mut now = 0.0;
    for sent in (0..requests).step_by(window) {
        cancel.check()?;
        simulator.check_room_for(window)?;
        for _ in sent..requests.min(sent + window) {
            now += gap_ms * random.sample::<f64, _>(Exp1);
            simulator.admit(now, None);
        }
        let until = if sent + window >= requests { f64::INFINITY } else { now };
        for outcome in simulator.advance(until).filter(|outcome| outcome.born >= warm_from) {
            latencies_ms.push(outcome.latency_ms as f32);
            ttfts_ms.extend((outcome.ttft_ms > 0.0).then_some(outcome.ttft_ms as f32));
        }
    }
    Ok(Run { simulator, latencies_ms, ttfts_ms, duration_ms: now })
}
