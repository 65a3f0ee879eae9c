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
use crate::pipeline::{AllocatedPool, Allocation, Pipeline};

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
    /// The same for each stage alone. Null for one that no request reached.
    pub stage_latencies_ms: Vec<Option<f64>>,
    pub mean_ms: f64,
    /// The share of requests that took longer than the SLO.
    pub missed_pct: f64,
    /// For each stage, the share of the time in which a replica ran a batch.
    pub busy: Vec<f64>,
    pub power_w: Option<f64>,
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
    let Run { mut simulator, mut latencies_ms, duration_ms } =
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
    let late = latencies_ms
        .iter()
        .filter(|&&latency| f64::from(latency) > pipeline.slo.limit_ms * (1.0 + 1e-6))
        .count();
    let at_the_percentile =
        |times: &mut StageTimes| quantile(&mut times.latencies_ms, pipeline.slo.quantile());
    Ok(Simulated {
        stage_latencies_ms: simulator
            .requests
            .stage_times
            .iter_mut()
            .map(at_the_percentile)
            .collect(),
        requests: latencies_ms.len(),
        mean_ms: mean(latencies_ms.iter().map(|&latency| f64::from(latency))).unwrap_or(0.0),
        missed_pct: 100.0 * late as f64 / latencies_ms.len().max(1) as f64,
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
    let times = StageTimes { from: warm_from, latencies_ms: Vec::new() };
    simulator.requests.stage_times = vec![times; simulator.stations.len()];
    let mut latencies_ms = Vec::with_capacity(requests);
    let mut now = 0.0;
    for sent in (0..requests).step_by(window) {
        cancel.check()?;
        simulator.check_room_for(window)?;
        for _ in sent..requests.min(sent + window) {
            now += gap_ms * random.sample::<f64, _>(Exp1);
            simulator.admit(now);
        }
        let until = if sent + window >= requests { f64::INFINITY } else { now };
        let counted = simulator.advance(until).filter(|outcome| outcome.born >= warm_from);
        latencies_ms.extend(counted.map(|outcome| outcome.latency_ms as f32));
    }
    Ok(Run { simulator, latencies_ms, duration_ms: now })
}
