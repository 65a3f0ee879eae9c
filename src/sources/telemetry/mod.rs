//! Readings of GPUs and MIG slices, and what they say of a window of time.

pub mod dcgm;
pub mod nvidia_smi;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::base::bounds::check_name;
use crate::base::error::Result;
use crate::base::numbers::{mean, tidy};

pub const POWER: &str = "power_w";
pub const ENERGY: &str = "energy_j";
pub const UTILIZATION: &str = "utilization";
/// What stands in for utilisation under MIG.
pub const ENGINE_ACTIVE: &str = "engine_active";
pub const MEMORY_USED: &str = "memory_used_mib";

const SLICE_MARK: &str = "/mig-";

pub fn slice_name(board: &str, instance: &str) -> String {
    format!("{board}{SLICE_MARK}{instance}")
}

/// The board that a slice is on. A whole GPU is its own.
pub fn board_of(gpu: &str) -> &str {
    gpu.split_once(SLICE_MARK).map_or(gpu, |(board, _)| board)
}

/// One GPU's readings at one time. A field that is left out is a gap, never zero.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
#[schema(as = TelemetrySample)]
pub struct Sample {
    /// Its UUID. A MIG slice is `UUID/mig-3`, and its board's power stands under the UUID alone.
    pub gpu: String,
    pub at: DateTime<Utc>,
    pub readings: BTreeMap<String, f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Labels {
    pub host: Option<String>,
    /// The product, or a slice's profile.
    pub model: Option<String>,
}

/// What one file or scrape holds.
#[derive(Debug, Default)]
pub struct Readings {
    pub samples: BTreeMap<(String, DateTime<Utc>), BTreeMap<String, f64>>,
    pub labels: BTreeMap<String, Labels>,
    /// The file's name for each column or metric that was read, with the field that it became.
    pub fields: BTreeMap<String, String>,
    /// Blank values, which are not stored.
    pub gaps: usize,
    pub notes: Vec<String>,
}

impl Readings {
    /// Returns the value that was there already, if any.
    pub fn add(&mut self, gpu: &str, at: DateTime<Utc>, field: &str, value: f64) -> Option<f64> {
        self.samples.entry((gpu.to_owned(), at)).or_default().insert(field.to_owned(), tidy(value))
    }

    /// A GPU keeps the labels that it first came with.
    pub fn label(&mut self, gpu: String, host: Option<&str>, model: Option<&str>) -> Result<()> {
        if let Entry::Vacant(entry) = self.labels.entry(gpu) {
            check_name("uuid", entry.key())?;
            host.iter().try_for_each(|host| check_name("host", host))?;
            model.iter().try_for_each(|model| check_name("name", model))?;
            entry.insert(Labels { host: host.map(str::to_owned), model: model.map(str::to_owned) });
        }
        Ok(())
    }

    pub fn keep_only(&mut self, fields: &[String]) {
        self.samples.retain(|_, readings| {
            readings.retain(|field, _| fields.contains(field));
            !readings.is_empty()
        });
    }
}

/// Some GPUs together over a window. A figure is null unless every one of them gave it.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
#[schema(as = TelemetrySummary)]
pub struct Summary {
    pub samples: usize,
    /// The mean draw of their boards, each counted once.
    pub power_w: Option<f64>,
    /// From the boards' counters, without the steps in which one was reset.
    pub energy_j: Option<f64>,
    /// The mean over time and GPUs, from 0 to 1.
    pub utilization: Option<f64>,
    /// The sum of each GPU's peak.
    pub peak_memory_mib: Option<f64>,
}

/// `samples` are those of the GPUs and their boards, in time order.
pub fn summarize(gpus: &[String], samples: &[Sample]) -> Summary {
    let mut all = BTreeMap::<(&str, &str), Vec<(f64, f64)>>::new();
    for Sample { gpu, at, readings } in samples {
        for (field, value) in readings {
            all.entry((gpu, field)).or_default().push((at.timestamp_micros() as f64 / 1e6, *value));
        }
    }
    let series = |gpu, field| all.get(&(gpu, field)).map_or(&[][..], Vec::as_slice);
    let gpus: BTreeSet<&str> = gpus.iter().map(String::as_str).collect();
    let boards: BTreeSet<&str> = gpus.iter().map(|gpu| board_of(gpu)).collect();
    let counted = |board| counted_energy(series(board, ENERGY));
    let power = |board| {
        time_mean(series(board, POWER)).or(counted(board).map(|(joules, seconds)| joules / seconds))
    };
    let busy = |gpu| time_mean(series(gpu, UTILIZATION)).or(time_mean(series(gpu, ENGINE_ACTIVE)));
    let peak = |gpu| series(gpu, MEMORY_USED).iter().map(|point| point.1).reduce(f64::max);
    Summary {
        samples: samples.len(),
        power_w: total(&boards, power),
        energy_j: total(&boards, |board| Some(counted(board)?.0)),
        utilization: total(&gpus, busy).map(|sum| tidy(sum / gpus.len() as f64)),
        peak_memory_mib: total(&gpus, peak),
    }
}

fn total<'a>(gpus: &BTreeSet<&'a str>, figure: impl Fn(&'a str) -> Option<f64>) -> Option<f64> {
    gpus.iter().map(|gpu| figure(gpu)).sum::<Option<f64>>().map(tidy)
}

/// Weighted by time, so that a stretch which was sampled more often counts no more.
fn time_mean(points: &[(f64, f64)]) -> Option<f64> {
    let seconds = points.last()?.0 - points.first()?.0;
    if seconds <= 0.0 {
        return mean(points.iter().map(|point| point.1));
    }
    let areas =
        points.windows(2).map(|pair| (pair[1].0 - pair[0].0) * f64::midpoint(pair[0].1, pair[1].1));
    Some(areas.sum::<f64>() / seconds)
}

/// Joules, and the seconds that they took. None if the counter was never seen to rise.
fn counted_energy(points: &[(f64, f64)]) -> Option<(f64, f64)> {
    let steps = points.windows(2).map(|pair| (pair[1].1 - pair[0].1, pair[1].0 - pair[0].0));
    let total = steps
        .filter(|(joules, _)| *joules >= 0.0)
        .reduce(|sum, step| (sum.0 + step.0, sum.1 + step.1));
    total.filter(|&(joules, seconds)| joules > 0.0 && seconds > 0.0)
}
