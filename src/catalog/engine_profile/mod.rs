//! Benchmarks in, a simulated engine out.
//!
//! `rehearsal` runs a benchmark again on the simulated engine, and `trial` compares the two. `fit`
//! moves the coefficients until they agree, from the start that `prior` gives, and `limits` tries
//! values for what is not stated. `coverage` says how far the result may be trusted.

mod coverage;
mod descent;
mod evidence;
mod fit;
mod limits;
mod prior;
mod rehearsal;
mod seed;
mod trial;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use quick_cache::Weighter;
use quick_cache::sync::Cache;

pub use coverage::{Footprint, MeanRequest};
pub use evidence::{Evidence, Regime};
pub use fit::LeftOutError;
pub use limits::{Origin, Origins};
pub use rehearsal::QUANTILES;
pub use seed::seeds;

use super::Benchmark;
use super::profile::interpolate;
use crate::base::numbers::{brief, mean};
use crate::engine::{EngineLimits, StepTimes};
use rehearsal::Rehearsal;
use trial::{Hypothesis, is_overloaded};

/// The requests that a prediction simulates.
const PREDICTION_EFFORT: usize = 20_000;
/// Power is averaged over runs whose steps were as full, to a tenth.
const FILL_STEPS: u32 = 10;
/// The same runs come again: with each plan from a seed, and in an upload after its dry run.
static FITS: LazyLock<Cache<u64, Arc<EngineProfile>, Bytes>> =
    LazyLock::new(|| Cache::with_weighter(1024, 32 << 20, Bytes));

#[derive(Clone)]
struct Bytes;

impl Weighter<u64, Arc<EngineProfile>> for Bytes {
    fn weight(&self, _: &u64, profile: &Arc<EngineProfile>) -> u64 {
        let samples =
            profile.evidence.iter().filter_map(|one| one.run.lengths.as_ref()?.sample.as_deref());
        (size_of_val(&profile.evidence[..]) + samples.map(size_of_val).sum::<usize>()) as u64
    }
}

/// A language model on one hardware.
#[derive(Debug, Clone)]
pub struct EngineProfile {
    hypothesis: Hypothesis,
    pub origins: Origins,
    pub left_out_error_pct: LeftOutError,
    pub evidence: Vec<Evidence>,
    /// The most that any run asked of the replica, on each count.
    pub covered: Footprint,
    /// Where power was measured: by `Occupancy::fill`, the watts and the share of the time busy.
    power_w: Vec<(f64, f64)>,
    busy: Vec<(f64, f64)>,
    /// The newest upload that it rests on.
    pub version: i64,
    /// Whether it rests on `seeds` and not on benchmarks.
    pub estimated: bool,
    /// The same for the same benchmarks.
    pub fingerprint: u64,
}

impl EngineProfile {
    /// None if there are no benchmarks.
    pub fn fit<'a>(
        runs: impl Iterator<Item = &'a Benchmark>,
        estimated: bool,
    ) -> Option<Arc<Self>> {
        // In an order of their own, so that the fit does not depend on how they were uploaded.
        let mut runs = Vec::from_iter(runs.map(|run| (run.content(), run)));
        runs.sort_by(|a, b| a.0.cmp(&b.0));
        let mut hasher = DefaultHasher::new();
        runs.iter().for_each(|run| (&run.0, estimated).hash(&mut hasher));
        let (fingerprint, runs) = (hasher.finish(), Vec::from_iter(runs.iter().map(|run| run.1)));
        let version = runs.iter().map(|run| run.upload.unwrap_or(0)).max()?;
        let fit = || Ok::<_, ()>(Arc::new(Self::new(&runs, estimated, fingerprint, version)));
        let fitted = FITS.get_or_insert_with(&fingerprint, fit).ok()?;
        let is_current = fitted.version == version;
        Some(if is_current { fitted } else { Arc::new(Self { version, ..Self::clone(&fitted) }) })
    }

    fn new(runs: &[&Benchmark], estimated: bool, fingerprint: u64, version: i64) -> Self {
        let (hypothesis, left_out_error_pct) = fit::fit(runs, !estimated);
        let mut evidence = Vec::from_iter(runs.iter().map(|run| Evidence::new(run, &hypothesis)));
        evidence.sort_by(|a, b| a.rate_rps.total_cmp(&b.rate_rps));
        let footprints = evidence.iter().map(|run| run.footprint);
        Self {
            hypothesis,
            origins: if estimated {
                Origins::ASSUMED
            } else {
                limits::origins(runs, hypothesis.limits)
            },
            left_out_error_pct,
            covered: footprints.fold(Footprint::default(), Footprint::max),
            power_w: by_fill(&evidence, |run| run.run.power_w.unwrap_or(0.0)),
            busy: by_fill(&evidence, |run| run.occupancy.busy),
            evidence,
            version,
            estimated,
            fingerprint,
        }
    }

    pub fn times(&self) -> StepTimes {
        self.hypothesis.times
    }

    /// Those that most of its benchmarks ran with.
    pub fn limits(&self) -> EngineLimits {
        self.hypothesis.limits
    }

    pub fn was_run_with(&self, max_sequences: u32) -> bool {
        self.evidence.iter().any(|run| run.setup.limits.max_sequences == max_sequences)
    }

    /// What a replica draws while it runs steps so full, if power was measured.
    pub fn active_watts(&self, fill: f64, idle_w: f64) -> Option<f64> {
        let (watts, busy) = interpolate(&self.power_w, fill).zip(interpolate(&self.busy, fill))?;
        Some(idle_w + (watts - idle_w) / busy)
    }

    pub fn peak_watts(&self, idle_w: f64) -> Option<f64> {
        self.power_w.iter().filter_map(|at| self.active_watts(at.0, idle_w)).reduce(f64::max)
    }

    /// The shortest and the longest mean that was run, of prompts and of outputs.
    pub fn length_ranges(&self) -> [[f64; 2]; 2] {
        [0, 1].map(|which| {
            let means = || self.evidence.iter().map(|run| run.run.mean_lengths()[which]);
            [means().fold(f64::MAX, f64::min), means().fold(0.0, f64::max)]
        })
    }

    /// The run with its results as the engine gives them, and whether benchmarks cover its load.
    pub fn predict(&self, run: &Benchmark) -> (Benchmark, bool) {
        let mut predicted = Benchmark { power_w: None, throughput_rps: None, ..run.clone() };
        predicted.times_mut().into_iter().flatten().for_each(|time| *time = None);
        let rehearsal = Rehearsal::new(&predicted, PREDICTION_EFFORT);
        let evidence = Evidence::of_rehearsal(&predicted, &self.hypothesis, &rehearsal);
        let times = evidence.simulated.into_iter().flatten();
        for (field, time) in predicted.times_mut().into_iter().flatten().zip(times) {
            *field = time.map(brief);
        }
        predicted.throughput_rps = Some(brief(evidence.simulated_rps));
        let is_covered = self.covered.covers(&evidence.footprint) && !is_overloaded(&predicted);
        (predicted, is_covered)
    }
}

/// The mean of a figure over the runs with a measured power, by how full their steps were.
fn by_fill(evidence: &[Evidence], figure: impl Fn(&Evidence) -> f64) -> Vec<(f64, f64)> {
    let point = |step: u32| {
        let step_of = |run: &Evidence| (run.occupancy.fill * f64::from(FILL_STEPS)) as u32;
        let runs = evidence.iter().filter(|run| run.run.power_w.is_some() && step_of(run) == step);
        mean(runs.clone().map(|run| run.occupancy.fill)).zip(mean(runs.map(&figure)))
    };
    (0..FILL_STEPS).filter_map(point).collect()
}
