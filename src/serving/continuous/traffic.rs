//! The requests that a language-model stage gets.

use std::hash::{DefaultHasher, Hash, Hasher};

use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::base::numbers::quantile;
use crate::engine::{Lengths, Tokens};

/// Enough for the tail of the lengths to show at a p99.9.
pub(super) const SAMPLE_SIZE: usize = 4096;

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
        let mean_lengths = [lengths.mean_prompt(), lengths.mean_output()];
        let mut hasher = DefaultHasher::new();
        (&sample, cached_share.to_bits(), mean_lengths.map(f64::to_bits)).hash(&mut hasher);
        Self { sample, cached_share, mean_lengths, fingerprint: hasher.finish() }
    }

    /// The length that a `share` of its requests do not exceed.
    pub fn quantile(&self, share: f64, length: impl Fn(&Tokens) -> u32) -> f64 {
        quantile(&mut Vec::from_iter(self.sample.iter().map(length)), share).unwrap_or(0.0)
    }
}
