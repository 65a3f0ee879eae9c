//! A language model's replicas, which batch continuously.
//!
//! No formula gives their tails, so `steady` simulates them, and a `ladder` keeps the results for
//! each kind of `arrivals`. `calibration` makes them agree with the benchmarks, and
//! `capacity` says how far a replica may be loaded.

mod arrivals;
mod calibration;
mod capacity;
mod ladder;
mod model;
mod steady;
mod traffic;

use std::convert::Infallible;
use std::hash::Hash;
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock, OnceLock};

use quick_cache::sync::Cache;

pub use model::LanguageModel;
pub use traffic::Traffic;

use super::{Latency, Prediction, Queueing, TokenTimes, Workload};
use crate::base::numbers::bisect;
use crate::engine::{Occupancy, Role, Setup};
use arrivals::Arrivals;
use capacity::Capacity;
use ladder::{Ladder, Rung};
use steady::Observed;

/// Above this, a queue of requests so unequal takes too long to settle to be simulated.
const MOST_UTILIZATION: f64 = 0.96;

/// The profile, the traffic, the limit on sequences, the role and the transfer time.
type Key = (u64, u64, u32, Option<Role>, u64);

// Every change to the catalog joins the pipelines with it afresh, and these outlive that.
static FLOORS: LazyLock<Cache<(Key, Arrivals), Arc<Latency>>> = LazyLock::new(|| Cache::new(8192));
static LADDERS: LazyLock<Cache<(Key, Arrivals), Arc<Ladder>>> = LazyLock::new(|| Cache::new(4096));

fn cached<K: Eq + Hash + Clone, V>(
    cache: &Cache<K, Arc<V>>,
    key: &K,
    make: impl FnOnce() -> V,
) -> Arc<V> {
    let Ok(value) = cache.get_or_insert_with(key, || Ok::<_, Infallible>(Arc::new(make())));
    value
}

/// Making one is cheap: nothing is simulated until it is asked for.
#[derive(Debug, Clone)]
pub struct Continuous(Arc<Replica>);

#[derive(Debug)]
struct Replica {
    model: Arc<LanguageModel>,
    setup: Setup,
    key: Key,
    capacity: OnceLock<Arc<Capacity>>,
}

impl Continuous {
    pub fn new(model: &Arc<LanguageModel>, max_sequences: u32) -> Self {
        let setup = model.setup(max_sequences);
        let (profile, traffic) = (model.profile.fingerprint, model.traffic.fingerprint);
        let key = (profile, traffic, max_sequences, model.role, setup.transfer_token_ms.to_bits());
        Self(Arc::new(Replica { model: Arc::clone(model), setup, key, capacity: OnceLock::new() }))
    }

    pub fn model(&self) -> &Arc<LanguageModel> {
        &self.0.model
    }

    pub fn setup(&self) -> Setup {
        self.0.setup
    }

    /// What requests take on an idle replica. No prediction is below it.
    pub fn floor(&self, workload: &Workload) -> Latency {
        let arrivals = Arrivals::alone(workload);
        let simulate = || {
            let observed = steady::idle(self.0.setup, &self.0.model.traffic.sample);
            self.rung(0.0, arrivals, observed).latency
        };
        *cached(&FLOORS, &(self.0.key, arrivals), simulate)
    }

    fn rung(&self, rate_rps: f64, arrivals: Arrivals, mut observed: Observed) -> Rung {
        let (calibration, tail) = (&self.capacity().calibration, arrivals.tail());
        let [first, per_token, whole] = [0, 1, 2].map(|metric| {
            let tail_ms = observed.quantile_ms(metric, 1.0 - tail);
            let tail_ms = calibration.correct(rate_rps, metric, Some(tail), tail_ms);
            let mean_ms = calibration.correct(rate_rps, metric, None, observed.mean_ms(metric));
            // Medians of skewed times add up to less than the median of their sum; means do not.
            match arrivals.adds_to_another && metric != 1 {
                true => (mean_ms, tail_ms.max(mean_ms)),
                false => (mean_ms.min(tail_ms), tail_ms),
            }
        });
        let tokens = TokenTimes {
            first_mean_ms: first.0,
            first_tail_ms: first.1,
            per_token_ms: per_token.1,
        };
        let latency = Latency { mean_ms: whole.0, tail_ms: whole.1, tokens };
        Rung { rate_rps, latency, occupancy: observed.occupancy }
    }

    fn arrivals(&self, replicas: u32, workload: &Workload) -> Arrivals {
        Arrivals::new(replicas.max(1), workload, self.0.setup.times.step_ms)
    }

    /// The latency and the use of each replica. Past `covered_rps`, they are extrapolated.
    pub fn steady_state(&self, replicas: u32, workload: &Workload) -> (Latency, Occupancy) {
        self.climb(replicas, workload, &|_| true)
    }

    /// A latency that is not `of_use` may be below the true one.
    fn climb(
        &self,
        replicas: u32,
        workload: &Workload,
        of_use: &dyn Fn(Latency) -> bool,
    ) -> (Latency, Occupancy) {
        if workload.items_rps == 0.0 {
            return (self.floor(workload), Occupancy::default());
        }
        let (arrivals, capacity) = (self.arrivals(replicas, workload), self.capacity());
        let ladder = cached(&LADDERS, &(self.0.key, arrivals), || {
            let measured_rps = capacity.calibration.rates_rps().collect();
            Ladder::new(self.floor(workload), self.capacity_rps(), self.top_rps(), measured_rps)
        });
        let simulate = |rate_rps| {
            let (setup, sample) = (self.0.setup, &self.0.model.traffic.sample);
            let utilization = rate_rps / capacity.saturation_rps;
            let simulated_rps = capacity.saturation_rps / capacity.calibration.speed;
            self.rung(
                rate_rps,
                arrivals,
                steady::loaded(setup, sample, arrivals, utilization, simulated_rps),
            )
        };
        let rate_rps = workload.items_rps / f64::from(replicas);
        let rung = ladder.at(rate_rps.min(self.top_rps()), simulate, of_use);
        let latency = match workload.queueing {
            _ if rate_rps > self.top_rps() * (1.0 + 1e-9) => Latency::OVERLOADED,
            Queueing::None => self.floor(workload),
            Queueing::PerReplica | Queueing::Shared => rung.latency,
        };
        (latency, rung.occupancy)
    }

    pub fn predict(&self, replicas: u32, workload: &Workload) -> Prediction {
        let (Latency { mean_ms, tail_ms, tokens }, occupancy) =
            self.steady_state(replicas, workload);
        let mean_batch = occupancy.sequences.max(1.0);
        Prediction { mean_ms, tail_ms, tokens, busy: occupancy.busy, mean_batch }
    }

    /// Each ladder rises with the rate, so of the counts that share one the highest is the best.
    pub fn bound(
        &self,
        replicas: RangeInclusive<u32>,
        workload: &Workload,
        of_use: &dyn Fn(Latency) -> bool,
    ) -> Latency {
        let (fewest, most) = replicas.into_inner();
        let fewest = if self.more_replicas_never_hurt(workload) { most } else { fewest };
        let is_the_highest = |&count: &u32| {
            count == most || self.arrivals(count, workload) != self.arrivals(count + 1, workload)
        };
        let counts = (fewest..=most).filter(is_the_highest);
        counts
            .map(|count| self.climb(count, workload, of_use).0)
            .fold(Latency::OVERLOADED, Latency::min)
    }

    pub fn more_replicas_never_hurt(&self, workload: &Workload) -> bool {
        workload.queueing != Queueing::Shared && workload.group == 1.0
    }

    pub fn highest_rate(&self, replicas: u32, workload: &Workload, latency_ms: f64) -> f64 {
        let holds = |items_rps| {
            self.predict(replicas, &Workload { items_rps, ..*workload }).tail_ms <= latency_ms
        };
        let most_rps = f64::from(replicas) * self.covered_rps(replicas, workload);
        if holds(most_rps) { most_rps } else { bisect(0.0, most_rps, 1e-3, holds) }
    }
}
