//! The requests that a language-model stage gets.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use quick_cache::sync::Cache;
use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::base::bounds::MAX_TOKENS;
use crate::base::numbers::quantile;
use crate::engine::{Lengths, Tokens};

/// Enough for the tail of the lengths to show at a p99.9.
pub(super) const SAMPLE_SIZE: usize = 4096;

/// By the fingerprint of the original, and the bits of the factors.
type Scaled = Cache<(u64, [u64; 2]), Arc<Traffic>>;
static SCALED: LazyLock<Scaled> = LazyLock::new(|| Cache::new(1024));

#[derive(Debug)]
pub struct Traffic {
    /// Stands for all its requests.
    pub sample: Vec<Tokens>,
    pub cached_share: f64,
    /// Of prompts and of outputs.
    pub mean_lengths: [f64; 2],
    pub(super) fingerprint: u64,
}

impl Traffic {
    pub fn new(lengths: &Lengths, cached_share: f64) -> Self {
        let sample = lengths.deal(SAMPLE_SIZE, &mut Xoshiro256PlusPlus::seed_from_u64(0));
        Self::of_sample(sample, cached_share, [lengths.mean_prompt(), lengths.mean_output()])
    }

    /// The same requests, with prompts and outputs so many times as long.
    pub fn scaled(&self, factors: [f64; 2]) -> Arc<Self> {
        let times = |tokens: u32, factor: f64| {
            ((f64::from(tokens) * factor).round() as u32).clamp(1, MAX_TOKENS)
        };
        let scale = |tokens: &Tokens| Tokens {
            prompt: times(tokens.prompt, factors[0]),
            output: times(tokens.output, factors[1]),
        };
        super::cached(&SCALED, &(self.fingerprint, factors.map(f64::to_bits)), || {
            let means = [0, 1].map(|part| (self.mean_lengths[part] * factors[part]).max(1.0));
            Self::of_sample(self.sample.iter().map(scale).collect(), self.cached_share, means)
        })
    }

    fn of_sample(sample: Vec<Tokens>, cached_share: f64, mean_lengths: [f64; 2]) -> Self {
        let mut hasher = DefaultHasher::new();
        (&sample, cached_share.to_bits(), mean_lengths.map(f64::to_bits)).hash(&mut hasher);
        Self { sample, cached_share, mean_lengths, fingerprint: hasher.finish() }
    }

    /// The length that a `share` of its requests do not exceed.
    pub fn quantile(&self, share: f64, length: impl Fn(&Tokens) -> u32) -> f64 {
        quantile(&mut Vec::from_iter(self.sample.iter().map(length)), share).unwrap_or(0.0)
    }
}
