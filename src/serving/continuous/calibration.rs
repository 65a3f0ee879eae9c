//! Makes predictions agree with the benchmarks, where there are any at a rate.
//!
//! A fit cannot know a server's stalls, so its tails are hopeful at high load. What a run at a
//! steady rate measured, beside what the engine gives there, is therefore carried over: in full for
//! the same lengths, and fading as they differ.

use super::arrivals::Arrivals;
use super::model::LanguageModel;
use super::traffic::Traffic;
use super::{MOST_UTILIZATION, steady};
use crate::base::numbers::normal_score;
use crate::catalog::Load;
use crate::catalog::engine_profile::{Evidence, QUANTILES, Regime};
use crate::catalog::profile::interpolate;
use crate::engine::{Setup, Tokens};

/// Without a benchmark to go by, the engine is simulated at this much more load than is planned.
/// A fit's capacity is off by about half of that, and so is a simulation's.
const LOAD_MARGIN: f64 = 1.03;
/// As the logarithm of a ratio of lengths. The runs of one sweep differ by up to the first, and
/// from the second on a run is left to the fit.
const SAME_LENGTHS: f64 = 0.06;
const OTHER_LENGTHS: f64 = std::f64::consts::LN_2;
/// Each costs a simulation.
const MOST_ANCHORS: usize = 16;

/// Multiplies a time by `ratio`, but only up to `reference_ms`: a stall that was measured on short
/// requests does not grow with longer ones.
#[derive(Debug, Clone, Copy)]
struct Correction {
    ratio: f64,
    reference_ms: f64,
}

/// One steady run. Its figures are laid out as `Benchmark::times`.
#[derive(Debug)]
struct Anchor {
    /// The rate at which the stage's requests load a replica as much.
    rate_rps: f64,
    corrections: [[Option<Correction>; 4]; 3],
}

#[derive(Debug)]
pub struct Calibration {
    /// A real replica carries this many times the rate of the simulated one.
    pub speed: f64,
    /// In rising order of rate.
    anchors: Vec<Anchor>,
}

/// A run that is near enough to the stage's traffic.
struct Neighbour<'a> {
    run: &'a Evidence,
    weight: f64,
    is_the_same: bool,
    /// Turns its rates into those of the stage's requests.
    rate_factor: f64,
}

impl Calibration {
    /// `evidence` ran with the limits of `setup`.
    pub fn new(evidence: &[&Evidence], setup: Setup, traffic: &Traffic) -> Self {
        let (closed, open): (Vec<_>, Vec<_>) =
            evidence.iter().partition(|run| run.regime == Regime::Closed);
        let most_speed = speed_of_the_busiest(&nearest_sweep(closed, traffic), traffic);
        let near = nearest_sweep(open, traffic);
        let stride = near.len().div_ceil(MOST_ANCHORS);
        if near.is_empty() {
            return Self { speed: most_speed.min(1.0 / LOAD_MARGIN), anchors: Vec::new() };
        }
        let saturation_rps = steady::saturation_rps(setup, &traffic.sample);
        let neighbour = |run| Neighbour::new(run, traffic, saturation_rps);
        let mut near = Vec::from_iter(near.into_iter().rev().step_by(stride).map(neighbour));
        near.sort_by(|a, b| a.rate_rps().total_cmp(&b.rate_rps()));
        let speed = speed(&near, saturation_rps, most_speed);
        near.retain(|one| one.run.regime == Regime::Steady);
        // A run that is slower than one at a higher rate was cold, or disturbed.
        let mut lowest = [[f64::INFINITY; 4]; 3];
        let anchor =
            |one: &Neighbour| one.anchor(setup, traffic, saturation_rps, speed, &mut lowest);
        let mut anchors = Vec::from_iter(near.iter().rev().map(anchor));
        anchors.reverse();
        Self { speed, anchors }
    }

    pub fn rates_rps(&self) -> impl Iterator<Item = f64> {
        self.anchors.iter().map(|anchor| anchor.rate_rps)
    }

    /// Corrects a simulated mean, or with a `tail` a percentile.
    pub fn correct(&self, rate_rps: f64, metric: usize, tail: Option<f64>, time_ms: f64) -> f64 {
        let corrected = |anchor: &Anchor| {
            // TPOT makes up most of the latency, so each stands in for the other.
            let stand_in = || {
                let other = [None, Some(2), Some(1)][metric]?;
                let ratio = at_tail(&anchor.corrections[other], tail)?.ratio;
                Some(Correction { ratio, reference_ms: time_ms })
            };
            let found = at_tail(&anchor.corrections[metric], tail).or_else(stand_in)?;
            Some((anchor.rate_rps, time_ms + (found.ratio - 1.0) * time_ms.min(found.reference_ms)))
        };
        let mut points = Vec::from_iter(self.anchors.iter().filter_map(corrected));
        // The engine may be far too slow at the next run, yet right here. Its correction must not
        // pull this time below both the engine's own and the one that the last run gives.
        let next = points.partition_point(|point| point.0 <= rate_rps);
        if (1..points.len()).contains(&next) {
            points[next].1 = points[next].1.max(time_ms.min(points[next - 1].1));
        }
        interpolate(&points, rate_rps).unwrap_or(time_ms)
    }
}

/// Between the percentiles that were measured, on the scale of a normal variable.
fn at_tail(statistics: &[Option<Correction>; 4], tail: Option<f64>) -> Option<Correction> {
    let between = |tail: f64, figure: fn(Correction) -> f64| {
        let given = QUANTILES.iter().zip(&statistics[1..]);
        let points =
            given.filter_map(|(share, at)| Some((normal_score(1.0 - share), figure((*at)?))));
        interpolate(&Vec::from_iter(points), normal_score(tail))
    };
    let at = |tail| {
        let (ratio, reference_ms) =
            between(tail, |c| c.ratio).zip(between(tail, |c| c.reference_ms))?;
        Some(Correction { ratio, reference_ms })
    };
    match tail {
        Some(tail) => at(tail).or(statistics[0]),
        None => statistics[0].or_else(|| at(0.5)),
    }
}

/// How far a run's mean lengths are from the stage's.
fn distance(run: &Evidence, traffic: &Traffic) -> f64 {
    let computed = |prompt: f64, cached_share: f64| (prompt * (1.0 - cached_share)).max(1.0);
    let ([prompt, output], [own_prompt, own_output]) =
        (run.run.mean_lengths(), traffic.mean_lengths);
    let ratios = [
        prompt / own_prompt,
        output / own_output,
        computed(prompt, run.setup.cached_share) / computed(own_prompt, traffic.cached_share),
    ];
    ratios.into_iter().map(|ratio| ratio.ln().abs()).fold(0.0, f64::max)
}

/// How much a run at this `distance` counts.
fn weight(distance: f64) -> f64 {
    ((OTHER_LENGTHS - distance) / (OTHER_LENGTHS - SAME_LENGTHS)).min(1.0)
}

/// The runs whose lengths are nearest. Mixing sweeps would give a jagged curve.
fn nearest_sweep<'a>(mut runs: Vec<&'a Evidence>, traffic: &Traffic) -> Vec<&'a Evidence> {
    let nearest = runs.iter().map(|run| distance(run, traffic)).fold(f64::MAX, f64::min);
    runs.retain(|run| distance(run, traffic) < OTHER_LENGTHS.min(nearest + 2.0 * SAME_LENGTHS));
    runs
}

/// The fit takes a run that is far off for a disturbed one. But if that was the run with the most
/// clients, the server may well be so slow under load, and it is taken to be.
fn speed_of_the_busiest(closed: &[&Evidence], traffic: &Traffic) -> f64 {
    let Some(run) = closed.iter().max_by_key(|run| run.run.concurrency) else {
        return f64::INFINITY;
    };
    let [_, tpot, latency] = run.errors();
    let speed = latency.or(tpot).map_or(run.rate_rps / run.simulated_rps, |error| 1.0 + error);
    speed.powf(weight(distance(run, traffic)))
}

/// The most clients that any run at the stage's lengths had.
pub fn most_clients(model: &LanguageModel) -> u32 {
    let runs = model.profile.evidence.iter();
    let alike = runs.filter(|run| {
        run.regime == Regime::Closed && distance(run, &model.traffic) <= SAME_LENGTHS
    });
    alike.filter_map(|run| run.run.concurrency).max().unwrap_or(0)
}

/// As the overloaded runs show it, yet enough for what the steady ones carried.
fn speed(near: &[Neighbour], saturation_rps: f64, most_speed: f64) -> f64 {
    let of_regime = |regime| near.iter().filter(move |one| one.run.regime == regime);
    let shown = of_regime(Regime::Overloaded)
        .map(|one| (one.run.rate_rps / one.run.simulated_rps).powf(one.weight));
    let speed = shown.reduce(f64::min).unwrap_or(1.0) / LOAD_MARGIN;
    let carried = of_regime(Regime::Steady).filter(|one| one.is_the_same).map(|one| {
        let run = one.run;
        run.run.throughput_rps.unwrap_or(run.rate_rps) / (MOST_UTILIZATION * saturation_rps)
    });
    carried.fold(speed.min(most_speed), f64::max)
}

impl<'a> Neighbour<'a> {
    fn new(run: &'a Evidence, traffic: &Traffic, saturation_rps: f64) -> Self {
        let distance = distance(run, traffic);
        let own = Traffic::new(&run.run.lengths(), run.setup.cached_share);
        let lengths: [fn(&Tokens) -> u32; 2] = [|tokens| tokens.prompt, |tokens| tokens.output];
        let is_as_spread = lengths.into_iter().all(|length| {
            (own.quantile(0.9, length) / traffic.quantile(0.9, length)).ln().abs() <= SAME_LENGTHS
        });
        let is_the_same = distance <= SAME_LENGTHS && is_as_spread;
        let rate_factor = match is_the_same {
            true => 1.0,
            false => saturation_rps / steady::saturation_rps(run.setup, &own.sample),
        };
        Self { run, weight: weight(distance), is_the_same, rate_factor }
    }

    fn rate_rps(&self) -> f64 {
        self.run.rate_rps * self.rate_factor
    }

    /// `lowest` holds the least of each figure in the runs at higher rates.
    fn anchor(
        &self,
        setup: Setup,
        traffic: &Traffic,
        saturation_rps: f64,
        speed: f64,
        lowest: &mut [[f64; 4]; 3],
    ) -> Anchor {
        let mut simulated = self.run.simulated;
        // The very simulation that the ladder runs, so that it passes through what was measured.
        if self.is_the_same && self.run.run.load == Load::Poisson {
            let arrivals = Arrivals::poisson(1.0 - QUANTILES[2]);
            let utilization = self.rate_rps() / (speed * saturation_rps);
            let mut seen =
                steady::loaded(setup, &traffic.sample, arrivals, utilization, saturation_rps);
            for (metric, statistics) in simulated.iter_mut().enumerate() {
                let [p50, p90, p99] = QUANTILES.map(|share| seen.quantile_ms(metric, share));
                *statistics = [seen.mean_ms(metric), p50, p90, p99].map(Some);
            }
        }
        let measured = self.run.measured;
        let mut correction = |metric: usize, at: usize| {
            let lowest_ms = &mut lowest[metric][at];
            *lowest_ms = lowest_ms.min(measured[metric][at]?);
            let reference_ms = simulated[metric][at].filter(|time_ms| *time_ms > 0.0)?;
            Some(Correction { ratio: (*lowest_ms / reference_ms).powf(self.weight), reference_ms })
        };
        let corrections = [0, 1, 2].map(|metric| [0, 1, 2, 3].map(|at| correction(metric, at)));
        Anchor { rate_rps: self.rate_rps(), corrections }
    }
}
