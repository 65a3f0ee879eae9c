//! How benchmarks are stored: by load, lengths and limits, with every repeat kept.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::points::in_order;
use super::{Benchmark, Load, Points, Run, Series, Setting};
use crate::base::error::Result;
use crate::base::numbers::brief;

/// Mean lengths and achieved rates differ by this much between runs of one setting.
const SAME_WITHIN: f64 = 1.05;

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub struct BenchmarkSetting {
    /// 0 for a load that is a rate.
    clients: u32,
    load: Load,
    /// The rate, the mean lengths, and the share of the prompt that was not cached.
    figures: [f64; 4],
    /// On sequences, and on tokens in a step.
    limits: [Option<u32>; 2],
}

impl Setting for BenchmarkSetting {
    fn level(&self) -> u32 {
        self.clients
    }

    /// The sum of the figures' relative differences, which is under 0.2, plus 1 for each limit
    /// that only one of them states.
    fn distance(&self, other: &Self) -> Option<f64> {
        let figures = self.figures.into_iter().zip(other.figures).map(|(a, b)| match a == b {
            true => Some(0.0),
            false => (a.max(b) <= SAME_WITHIN * a.min(b)).then(|| a.max(b) / a.min(b) - 1.0),
        });
        let limits = self.limits.into_iter().zip(other.limits).map(|pair| match pair {
            (a, b) if a == b => Some(0.0),
            (Some(_), Some(_)) => None,
            _ => Some(1.0),
        });
        let is_same_load = (self.clients, self.load) == (other.clients, other.load);
        figures.chain(limits).sum::<Option<f64>>().filter(|_| is_same_load)
    }

    /// Beside runs with limits of 64 and 256, one that states none repeats neither.
    fn repeats(&self, other: &Self) -> bool {
        self.limits == other.limits && self.distance(other).is_some()
    }
}

impl std::fmt::Display for BenchmarkSetting {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [rate, prompt, output, _] = self.figures;
        match self.load {
            Load::Concurrency => write!(out, "concurrency {}", self.clients)?,
            Load::Poisson | Load::Constant => write!(out, "{} requests a second", brief(rate))?,
        }
        write!(out, " with {prompt:.0} tokens in and {output:.0} out")
    }
}

impl Benchmark {
    /// What was run and found, as JSON, without the upload and file that brought it.
    pub(super) fn content(&self) -> Vec<u8> {
        let found = Self { file: None, upload: None, ..self.clone() };
        serde_json::to_vec(&found).expect("a benchmark has only string keys")
    }
}

impl Run for Benchmark {
    const KIND: &'static str = "benchmark";
    type Setting = BenchmarkSetting;

    fn names(&self) -> (&str, &str, Option<&str>) {
        (&self.model, &self.hardware, None)
    }

    fn setting(&self) -> BenchmarkSetting {
        let [prompt, output] = self.mean_lengths();
        let uncached = 1.0 - self.cached_share.unwrap_or(0.0);
        BenchmarkSetting {
            clients: self.concurrency.filter(|_| self.load == Load::Concurrency).unwrap_or(0),
            load: self.load,
            figures: [self.rate_rps.unwrap_or(0.0), prompt, output, uncached],
            limits: [self.max_sequences, self.max_batch_tokens],
        }
    }

    fn validate(&self) -> Result<()> {
        self.validate()
    }

    fn upload(&self) -> Option<i64> {
        self.upload
    }

    fn set_upload(&mut self, upload: Option<i64>) {
        self.upload = upload;
    }

    fn file(&self) -> Option<&str> {
        self.file.as_deref()
    }

    fn set_file(&mut self, file: Option<Arc<str>>) {
        self.file = file;
    }

    fn is_withdrawn(&self) -> bool {
        self.withdrawn
    }

    fn withdrawal(&self) -> Self {
        let [prompt_tokens, output_tokens] = self.mean_lengths().map(Some);
        Self {
            model: self.model.clone(),
            hardware: self.hardware.clone(),
            load: self.load,
            concurrency: self.concurrency,
            rate_rps: self.rate_rps,
            prompt_tokens,
            output_tokens,
            cached_share: self.cached_share,
            max_sequences: self.max_sequences,
            max_batch_tokens: self.max_batch_tokens,
            withdrawn: true,
            file: self.file.clone(),
            ..Self::default()
        }
    }

    fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.content().hash(&mut hasher);
        hasher.finish()
    }

    /// All count. Their order is not that of the rows, so that the same rows give the same fit.
    fn combine(upload: i64, repeats: &[&Self]) -> (Self, Vec<Self>) {
        let mut sorted =
            Vec::from_iter(repeats.iter().map(|&run| ((run.setting(), run.fingerprint()), run)));
        sorted.sort_by(|a, b| in_order(&a.0, &b.0));
        let stored = |&(_, run): &(_, &Self)| Self { upload: Some(upload), ..run.clone() };
        (stored(&sorted[0]), sorted[1..].iter().map(stored).collect())
    }

    fn points(series: &Series) -> &Points<Self> {
        &series.benchmarks
    }

    fn points_mut(series: &mut Series) -> &mut Points<Self> {
        &mut series.benchmarks
    }
}
