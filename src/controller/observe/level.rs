//! Tells changes of load from the noise of counting, by adaptive windowing.
//!
//! The load is the mean over as long a past as looks steady. When the newer part of that past
//! differs from the older by more than Poisson counts would, the older part is dropped. So an hour
//! at 50 a second is known to 0.2%, and yet a jump to 100 is followed in one report.

use serde::{Deserialize, Serialize};

const LONGEST_S: f64 = 6.0 * 3600.0;
/// With fewer requests than this, a short watch says nothing of a rate.
const FEW_REQUESTS: f64 = 30.0;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Level {
    /// Seconds and the rate over them, the oldest first. Older ones are longer.
    pieces: Vec<(f32, f32)>,
    pub rate_rps: f64,
    /// Its standard error, as a share of it.
    pub noise: f32,
}

#[derive(Debug, Clone, Copy)]
pub struct Reading {
    pub rate_rps: f64,
    /// The time that no earlier reading has covered.
    pub new_s: f64,
    /// The time that it was counted over. None if it is exact.
    pub window_s: Option<f64>,
}

/// A stretch of time, and the requests in it.
#[derive(Debug, Clone, Copy, Default)]
struct Count {
    seconds: f64,
    requests: f64,
}

impl Count {
    fn with(self, &(seconds, rate_rps): &(f32, f32)) -> Self {
        let seconds = f64::from(seconds);
        Self {
            seconds: self.seconds + seconds,
            requests: self.requests + seconds * f64::from(rate_rps),
        }
    }

    /// Readings overlap, so even a short stretch rests on a whole window of counting.
    fn over_at_least(self, window_s: f64) -> Self {
        let seconds = self.seconds.max(window_s);
        Self { seconds, requests: self.rate_rps() * seconds }
    }

    fn rate_rps(self) -> f64 {
        self.requests / self.seconds
    }
}

/// Twice the log-likelihood ratio of two rates against one. It is about the square of their
/// difference in standard deviations, and unlike that it holds for small counts too.
fn deviance(a: Count, b: Count) -> f64 {
    let common_rps = (a.requests + b.requests) / (a.seconds + b.seconds);
    let part = |count: Count| match count.requests > 0.0 {
        true => count.requests * (count.rate_rps() / common_rps).ln(),
        false => 0.0,
    };
    2.0 * (part(a) + part(b))
}

impl Level {
    /// Requests that come within `shortest_s` are a clump, and not a rate.
    pub fn record(&mut self, reading: Reading, shortest_s: f64, deviations: f64) {
        self.pieces.push((reading.new_s.max(0.001) as f32, reading.rate_rps as f32));
        let Some(window_s) = reading.window_s else {
            self.pieces.drain(..self.pieces.len() - 1);
            (self.rate_rps, self.noise) = (reading.rate_rps, 0.0);
            return;
        };
        while let Some(first) = self.likeliest_change(window_s, shortest_s, deviations) {
            self.pieces.drain(..first);
        }
        self.join_old_pieces();
        let count = self.total().over_at_least(window_s);
        let least_s = if count.requests < FEW_REQUESTS { shortest_s } else { 0.0 };
        self.rate_rps = count.requests / count.seconds.max(least_s);
        self.noise = count.requests.max(1.0).sqrt().recip() as f32;
    }

    fn total(&self) -> Count {
        self.pieces.iter().fold(Count::default(), Count::with)
    }

    /// The first piece after the change, if there was one.
    fn likeliest_change(&self, window_s: f64, shortest_s: f64, deviations: f64) -> Option<usize> {
        let (total, mut newer) = (self.total(), Count::default());
        let mut likeliest = (deviations * deviations, None);
        for first in (1..self.pieces.len()).rev() {
            newer = newer.with(&self.pieces[first]);
            let requests = (total.requests - newer.requests).max(0.0);
            let older = Count { seconds: total.seconds - newer.seconds, requests };
            let newer = newer.over_at_least(window_s);
            let evidence = deviance(older.over_at_least(window_s), newer);
            if newer.seconds >= shortest_s && evidence > likeliest.0 {
                likeliest = (evidence, Some(first));
            }
        }
        likeliest.1
    }

    /// No piece is longer than the time since it ended, so six hours take about twenty.
    fn join_old_pieces(&mut self) {
        let mut age_s = 0.0;
        for index in (1..self.pieces.len()).rev() {
            let both = self.pieces[index - 1..=index].iter().fold(Count::default(), Count::with);
            if age_s > LONGEST_S {
                self.pieces.drain(..=index);
                return;
            } else if both.seconds <= age_s {
                self.pieces.remove(index);
                self.pieces[index - 1] = (both.seconds as f32, both.rate_rps() as f32);
            } else {
                age_s += f64::from(self.pieces[index].0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_distr::Poisson;

    use super::*;
    use crate::simulator::Random;

    fn watch(level: &mut Level, rate_rps: f64, seconds: u32, random: &mut Random) {
        for _ in 0..seconds / 2 {
            let count: f64 = random.sample(Poisson::new(2.0 * rate_rps).unwrap());
            level.record(
                Reading { rate_rps: count / 2.0, new_s: 2.0, window_s: Some(2.0) },
                1.0,
                4.0,
            );
        }
    }

    #[test]
    fn steady_load_is_known_closely_and_a_jump_is_followed_at_once() {
        for seed in 0..20 {
            let (mut level, mut random) = (Level::default(), Random::seed_from_u64(seed));
            watch(&mut level, 50.0, 3600, &mut random);
            assert!((level.rate_rps - 50.0).abs() < 1.5, "{level:?}");
            assert!(level.pieces.len() < 30);
            watch(&mut level, 150.0, 2, &mut random);
            assert!(level.rate_rps > 120.0, "{level:?}");
        }
    }
}
