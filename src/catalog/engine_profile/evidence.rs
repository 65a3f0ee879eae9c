//! What one benchmark shows, beside what the fitted engine makes of it.

use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::Serialize;
use utoipa::ToSchema;

use super::coverage::{Footprint, MeanRequest};
use super::rehearsal::Rehearsal;
use super::trial::{Hypothesis, counted_times, is_overloaded, lengths_varied};
use crate::catalog::{Benchmark, Load};
use crate::engine::{Occupancy, Setup, Tokens};

const EFFORT: usize = 3_000;
/// Enough for the means of a run's lengths.
const SAMPLED_REQUESTS: usize = 1024;
/// An open run that completes less of its rate than this spent much of its time filling and
/// draining.
const SETTLED_SHARE: f64 = 0.85;

/// `closed`: a fixed number of clients. `steady`: a rate that the server kept up with.
/// `unsettled`: a rate for too short a time to tell. `overloaded`: a rate that it did not keep up
/// with, of which only the throughput and TPOT count.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Regime {
    Closed,
    Steady,
    Unsettled,
    Overloaded,
}

#[derive(Debug, Clone)]
pub struct Evidence {
    pub run: Benchmark,
    pub setup: Setup,
    pub regime: Regime,
    /// The rate that it shows the replica to carry.
    pub rate_rps: f64,
    pub lengths_varied: bool,
    /// Both laid out as `Benchmark::times`. `measured` has only the figures that count.
    pub measured: [[Option<f64>; 4]; 3],
    pub simulated: [[Option<f64>; 4]; 3],
    pub simulated_rps: f64,
    pub occupancy: Occupancy,
    pub footprint: Footprint,
}

impl Evidence {
    pub(super) fn new(run: &Benchmark, hypothesis: &Hypothesis) -> Self {
        Self::of_rehearsal(run, hypothesis, &Rehearsal::new(run, EFFORT))
    }

    pub(super) fn of_rehearsal(
        run: &Benchmark,
        hypothesis: &Hypothesis,
        rehearsal: &Rehearsal,
    ) -> Self {
        let setup = hypothesis.setup_for(run);
        let results = rehearsal.run(setup, hypothesis.clients_in_process, [[true; 4]; 3]);
        let achieved_rps = run.throughput_rps.unwrap_or(results.throughput_rps);
        let (regime, rate_rps) = match run.rate_rps {
            None => (Regime::Closed, achieved_rps),
            Some(_) if is_overloaded(run) => (Regime::Overloaded, achieved_rps),
            Some(offered) if achieved_rps < SETTLED_SHARE * offered => {
                (Regime::Unsettled, achieved_rps)
            }
            Some(offered) => (Regime::Steady, offered),
        };
        let request = MeanRequest::new(setup, &sample_of(run));
        // A closed run's throughput includes its ramps. Little's law gives that between them.
        let closed = run.concurrency.filter(|_| regime == Regime::Closed).zip(results.times[2][0]);
        let while_all_ran = closed.map_or(1.0, |(clients, latency_ms)| {
            let clients = f64::from(clients.min(run.requests.unwrap_or(clients)));
            1000.0 * clients / latency_ms / results.throughput_rps
        });
        let footprint = match (regime, run.load) {
            (Regime::Steady, Load::Poisson) => request.footprint(rate_rps, 1.0),
            _ => Footprint {
                sequences: f64::from(results.usage.peak_sequences),
                kv_tokens: results.usage.peak_kv_tokens as f64,
                prompt_share: request.prompt_share(rate_rps * while_all_ran),
            },
        };
        Self {
            run: run.clone(),
            setup,
            regime,
            rate_rps,
            lengths_varied: lengths_varied(run),
            measured: counted_times(run),
            simulated: results.times,
            simulated_rps: results.throughput_rps,
            occupancy: results.usage.occupancy(&setup.times, results.duration_ms),
            footprint,
        }
    }

    /// For TTFT, TPOT and latency, the share by which the first figure that counts is simulated
    /// too high.
    pub fn errors(&self) -> [Option<f64>; 3] {
        std::array::from_fn(|metric| {
            let mut pairs = self.simulated[metric].into_iter().zip(self.measured[metric]);
            pairs.find_map(|(simulated, measured)| Some(simulated? / measured? - 1.0))
        })
    }
}

fn sample_of(run: &Benchmark) -> Vec<Tokens> {
    run.lengths().deal(SAMPLED_REQUESTS, &mut Xoshiro256PlusPlus::seed_from_u64(0))
}
