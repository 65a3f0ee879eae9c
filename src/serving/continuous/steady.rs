//! Replicas of a language model in their steady state, by simulation.

use std::sync::LazyLock;

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::arrivals::Arrivals;
use super::traffic::SAMPLE_SIZE;
use crate::base::numbers::{mean, quantile};
use crate::engine::{Clients, Engine, Occupancy, Served, Setup, Tokens, least_loaded};

/// A queue at a utilisation u takes about 1 / (1 - u)^2 requests to forget its past. So many times
/// that leave about 4% of noise in a p99. A fixed 24,000 requests leave 17% at u = 0.88.
const RELAXATIONS: f64 = 3_000.0;
const LEAST_REQUESTS: f64 = 16_000.0;
/// Past this the noise grows, but it stays worth about 1% of the rate.
const MOST_REQUESTS: f64 = 160_000.0;
/// A rare tail gets enough for this many to be beyond it.
const REQUESTS_IN_THE_TAIL: f64 = 100.0;
/// The share of the requests that only fill the engine.
const WARM_UP: f64 = 0.1;
/// Each place in a saturated engine is used so many times, so that its ramps do not count.
const TURNOVERS: usize = 8;

/// The gaps of Poisson arrivals, as evenly spaced quantiles, so that the rate is exact.
static GAPS: LazyLock<Vec<f64>> = LazyLock::new(|| {
    let share = |index: usize| (index as f64 + 0.5) / SAMPLE_SIZE as f64;
    (0..SAMPLE_SIZE).map(|index| -share(index).ln()).collect()
});

#[derive(Debug, Default)]
pub struct Observed {
    /// Each request's TTFT, TPOT and latency.
    times: [Vec<f32>; 3],
    pub occupancy: Occupancy,
}

impl Observed {
    fn add(&mut self, served: &Served) {
        self.times[0].push(served.ttft_ms() as f32);
        self.times[1].extend(served.tpot_ms().map(|tpot_ms| tpot_ms as f32));
        self.times[2].push(served.latency_ms() as f32);
    }

    /// `metric` is as in `Benchmark::times`. Zero where no request has it.
    pub fn mean_ms(&self, metric: usize) -> f64 {
        mean(self.times[metric].iter().copied().map(f64::from)).unwrap_or(0.0)
    }

    pub fn quantile_ms(&mut self, metric: usize, share: f64) -> f64 {
        quantile(&mut self.times[metric], share).unwrap_or(0.0)
    }
}

/// Each request alone.
pub fn idle(setup: Setup, sample: &[Tokens]) -> Observed {
    let requests = sample.iter().map(|&tokens| (0.0, tokens)).collect();
    let run = Clients { requests, most_in_flight: 1 }.run(setup, false);
    let mut observed = Observed::default();
    run.served.iter().for_each(|served| observed.add(served));
    observed
}

/// The requests a second that one replica completes when it always has more waiting.
pub fn saturation_rps(setup: Setup, sample: &[Tokens]) -> f64 {
    let places = (setup.limits.max_sequences.min(setup.limits.max_batch_tokens)) as usize;
    let rounds = (TURNOVERS * places).div_ceil(sample.len());
    // Counting starts after some whole rounds of the sample, and covers as many again.
    let (from, to) = (rounds * sample.len(), 2 * rounds * sample.len());
    let mut engine = Engine::new(setup);
    sample.iter().cycle().take(to + 2 * places).for_each(|&tokens| engine.submit(0, 0.0, tokens));
    let mut time_of = |count: usize| {
        while engine.served.len() < count && engine.run_next(f64::INFINITY) {}
        (engine.served.len() as f64, engine.free_at())
    };
    let (start, end) = (time_of(from), time_of(to));
    1000.0 * (end.0 - start.0) / (end.1 - start.1)
}

/// Each replica gets `utilization` of its `saturation_rps`. The random numbers are the same at
/// every rate, so that figures at nearby rates differ by the rate and not by chance.
pub fn loaded(
    setup: Setup,
    sample: &[Tokens],
    arrivals: Arrivals,
    utilization: f64,
    saturation_rps: f64,
) -> Observed {
    let needed =
        (RELAXATIONS / (1.0 - utilization).powi(2)).max(REQUESTS_IN_THE_TAIL / arrivals.tail());
    let requests = needed.clamp(LEAST_REQUESTS, MOST_REQUESTS) as u32;
    let rate_rps = utilization * saturation_rps;
    let first_counted = (WARM_UP * f64::from(requests)) as u32;
    let mut engines = vec![Engine::new(setup); arrivals.pool as usize];
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let (mut lengths, mut gaps) = (sample.to_vec(), GAPS.clone());
    let (clump, window_ms) = (arrivals.clump(), arrivals.window_ms());
    let gap_ms = 1000.0 * clump / (rate_rps * f64::from(arrivals.pool));
    let (mut now, mut left_in_clump, mut clumps) = (0.0, 0, 0);
    for id in 0..requests {
        if left_in_clump == 0 {
            now += gap_ms * next_of(&mut gaps, clumps, &mut random);
            left_in_clump = (clump + random.random::<f64>()) as u32;
            clumps += 1;
        }
        left_in_clump -= 1;
        let at = window_ms.map_or(now, |window_ms| (now / window_ms).ceil() * window_ms);
        let tokens = next_of(&mut lengths, id as usize, &mut random);
        least_loaded(&mut engines, at).into_iter().for_each(|engine| engine.submit(id, at, tokens));
    }
    let occupancy = engines[0].usage.occupancy(&setup.times, now);
    let mut observed = Observed { occupancy, ..Observed::default() };
    // Those still in flight are left out: draining them would make them look quick.
    let served = engines.iter().flat_map(|engine| &engine.served);
    served.filter(|served| served.id >= first_counted).for_each(|served| observed.add(served));
    if observed.times[0].is_empty() {
        engines[0].advance(f64::INFINITY);
        engines[0].served.iter().for_each(|served| observed.add(served));
    }
    observed
}

/// Goes through `values` again and again, each time in a new order.
fn next_of<T: Copy>(values: &mut [T], index: usize, random: &mut Xoshiro256PlusPlus) -> T {
    if index.is_multiple_of(values.len()) {
        values.shuffle(random);
    }
    values[index % values.len()]
}
