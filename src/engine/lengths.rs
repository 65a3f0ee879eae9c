//! How long prompts and outputs are.

use rand::Rng;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::base::bounds::{MAX_SAMPLED_LENGTHS, MAX_TOKENS, check_range};
use crate::base::error::{Error, Result};
use crate::base::numbers::{mean, normal_score};

/// The 99th percentile of a normal variable, in standard deviations.
const Z99: f64 = 2.326;

/// One request's lengths.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tokens {
    pub prompt: u32,
    pub output: u32,
}

/// The lengths of requests, in tokens. Give `prompt_tokens` and `output_tokens`, or a `sample`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"prompt_tokens": {"mean": 1150, "p99": 4100}, "output_tokens": 200}))]
pub struct Lengths {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_tokens: Option<Count>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<Count>,
    /// Pairs of prompt and output tokens, from real requests. Their order does not matter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample: Option<Vec<[u32; 2]>>,
}

/// A fixed number of tokens, a lognormal by its `mean` and `p99`, or a uniform range within a
/// share `spread` of its `mean`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "expected a number of tokens, or an object with `mean` and `p99`")]
#[schema(as = TokenCount)]
pub enum Count {
    Fixed(f64),
    Lognormal { mean: f64, p99: f64 },
    Uniform { mean: f64, spread: f64 },
}

impl Count {
    fn mean(self) -> f64 {
        let (Self::Fixed(mean) | Self::Lognormal { mean, .. } | Self::Uniform { mean, .. }) = self;
        mean
    }

    fn validate(self, field: &str) -> Result<()> {
        check_range(field, self.mean(), 1.0..=f64::from(MAX_TOKENS))?;
        match self {
            Self::Fixed(_) => Ok(()),
            Self::Uniform { spread, .. } => {
                check_range(&format!("{field}.spread"), spread, 0.0..=1.0)
            }
            Self::Lognormal { mean, p99 } if p99 < mean => {
                Err(Error::field(field, "has a `p99` below its `mean`"))
            }
            Self::Lognormal { mean, p99 } if (p99 / mean).ln() > Z99 * Z99 / 2.0 => {
                let complaint = "has a `p99` of 15 times its `mean` or more, which no lognormal \
                                 has; give a `sample` instead";
                Err(Error::field(field, complaint))
            }
            Self::Lognormal { .. } => Ok(()),
        }
    }

    /// The length that a `share` of requests do not exceed.
    fn quantile(self, share: f64) -> u32 {
        let tokens = match self {
            Self::Fixed(tokens) => tokens,
            Self::Uniform { mean, spread } => mean * (1.0 + spread * (2.0 * share - 1.0)),
            Self::Lognormal { mean, p99 } => {
                // The smaller root of ln(p99 / mean) = Z99 x sigma - sigma x sigma / 2.
                let sigma = Z99 - (Z99 * Z99 - 2.0 * (p99 / mean).ln()).max(0.0).sqrt();
                mean * (sigma * (normal_score(1.0 - share) - sigma / 2.0)).exp()
            }
        };
        (tokens.round() as u32).clamp(1, MAX_TOKENS)
    }
}

impl Lengths {
    pub fn uniform(prompt_tokens: f64, output_tokens: f64, spread: f64) -> Self {
        let count = |mean| Some(Count::Uniform { mean, spread });
        Self {
            prompt_tokens: count(prompt_tokens),
            output_tokens: count(output_tokens),
            sample: None,
        }
    }

    pub fn validate(&self) -> Result<()> {
        match (self.prompt_tokens, self.output_tokens, &self.sample) {
            (Some(prompt), Some(output), None) => {
                prompt.validate("lengths.prompt_tokens")?;
                output.validate("lengths.output_tokens")
            }
            (None, None, Some(sample)) => {
                if !(1..=MAX_SAMPLED_LENGTHS).contains(&sample.len()) {
                    let complaint = format!("must hold from 1 to {MAX_SAMPLED_LENGTHS} pairs");
                    return Err(Error::field("lengths.sample", complaint));
                }
                // Logs have requests with no output. They are served as if they had one token.
                let longest = sample.iter().flatten().max().map(|&tokens| f64::from(tokens));
                check_range("lengths.sample", longest, 1.0..=f64::from(MAX_TOKENS))
            }
            _ => Err(Error::field(
                "lengths",
                "needs both `prompt_tokens` and `output_tokens`, or else only a `sample`",
            )),
        }
    }

    pub fn mean_prompt(&self) -> f64 {
        self.prompt_tokens.map_or_else(|| self.sample_mean(0), Count::mean)
    }

    pub fn mean_output(&self) -> f64 {
        self.output_tokens.map_or_else(|| self.sample_mean(1), Count::mean)
    }

    /// But for one request in a thousand.
    pub fn longest_output(&self) -> f64 {
        let sampled = self.sample.iter().flatten().map(|pair| pair[1]).max();
        f64::from(self.output_tokens.map(|count| count.quantile(0.999)).or(sampled).unwrap_or(1))
    }

    fn sample_mean(&self, column: usize) -> f64 {
        let pairs = self.sample.iter().flatten();
        mean(pairs.map(|pair| f64::from(pair[column].max(1)))).unwrap_or(1.0)
    }

    /// `count` requests in random order. They are evenly spaced quantiles, not draws, so that even
    /// a few have the right mean.
    pub fn deal(&self, count: usize, random: &mut impl Rng) -> Vec<Tokens> {
        let shares = || (0..count).map(|index| (index as f64 + 0.5) / count as f64);
        let mut dealt: Vec<Tokens> = match self.prompt_tokens.zip(self.output_tokens) {
            Some((prompt, output)) => {
                let mut outputs = Vec::from_iter(shares().map(|share| output.quantile(share)));
                outputs.shuffle(random);
                let prompts = shares().map(|share| prompt.quantile(share));
                prompts.zip(outputs).map(|(prompt, output)| Tokens { prompt, output }).collect()
            }
            None => {
                let mut sorted = self.sample.clone().unwrap_or_else(|| vec![[1, 1]]);
                sorted.sort_unstable();
                let pairs = shares().map(|share| sorted[(share * sorted.len() as f64) as usize]);
                let at_least_one = |[prompt, output]: [u32; 2]| Tokens {
                    prompt: prompt.max(1),
                    output: output.max(1),
                };
                pairs.map(at_least_one).collect()
            }
        };
        dealt.shuffle(random);
        dealt
    }
}
