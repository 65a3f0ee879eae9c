//! What is left to measure of a grid, the most informative first.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Catalog, Measurement, SeriesKey};
use crate::base::bounds::{MAX_BATCH, check_count, check_list, check_name};
use crate::base::error::{Error, Result};

const MAX_LISTED: usize = 1000;
const MAX_POINTS: usize = 100_000;

/// Every combination of these is a point to measure.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({
    "models": ["bert-large"], "hardware": ["a30", "l4"], "batches": [1, 2, 4, 8, 16, 32]
}))]
pub struct Grid {
    pub models: Vec<String>,
    pub hardware: Vec<String>,
    pub batches: Vec<u32>,
    pub input: Option<String>,
    /// Count points that failed, or lie above one that ran out of memory, as missing.
    #[serde(default)]
    pub retry_failed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct GridPoint {
    pub model: String,
    pub hardware: String,
    pub batch: u32,
    /// Why it failed, or would.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Gaps {
    /// First what gives a pair its first profile, then what widens a range or splits a gap most.
    /// An estimate counts as missing.
    pub missing: Vec<GridPoint>,
    pub known: Vec<GridPoint>,
    pub failed: Vec<GridPoint>,
}

impl Grid {
    pub fn gaps(&self, catalog: &Catalog) -> Result<Gaps> {
        self.validate()?;
        let (mut gaps, mut ranked) = (Gaps::default(), Vec::new());
        for model in &self.models {
            for hardware in &self.hardware {
                let key = SeriesKey {
                    model: model.clone(),
                    hardware: hardware.clone(),
                    input: self.input.clone(),
                };
                let runs = catalog.series.get(&key).into_iter().flat_map(|series| series.current());
                let runs: Vec<&Measurement> = runs.filter(|run| !run.estimated).collect();
                ranked.extend(self.sort_out(&key, &runs, &mut gaps));
            }
        }
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        gaps.missing = ranked.into_iter().map(|(_, point)| point).collect();
        Ok(gaps)
    }

    /// Files one profile's known and failed points, and returns its missing ones with their worth.
    fn sort_out(
        &self,
        key: &SeriesKey,
        runs: &[&Measurement],
        gaps: &mut Gaps,
    ) -> Vec<(f64, GridPoint)> {
        let point = |batch, error| GridPoint {
            model: key.model.clone(),
            hardware: key.hardware.clone(),
            batch,
            error,
        };
        let ceiling = runs.iter().find(|run| run.ran_out_of_memory()).map(|run| run.batch);
        let (mut open, mut retries) = (Vec::new(), Vec::new());
        for &batch in BTreeSet::from_iter(&self.batches) {
            let run = runs.binary_search_by_key(&batch, |run| run.batch).ok().map(|at| runs[at]);
            let ruled_out = ceiling.filter(|&ceiling| batch > ceiling);
            let ruled_out =
                ruled_out.map(|ceiling| format!("a batch of {ceiling} ran out of memory"));
            match run.map_or(ruled_out, |run| run.error.clone()) {
                Some(error) if self.retry_failed => retries.push((0.0, point(batch, Some(error)))),
                Some(error) => gaps.failed.push(point(batch, Some(error))),
                None if run.is_some() => gaps.known.push(point(batch, None)),
                None => open.push(batch),
            }
        }
        let measured = runs.iter().filter(|run| run.error.is_none()).map(|run| run.batch).collect();
        let missing =
            by_worth(open, measured).into_iter().map(|(worth, batch)| (worth, point(batch, None)));
        missing.chain(retries).collect()
    }

    fn validate(&self) -> Result<()> {
        for (field, names) in [("models", &self.models), ("hardware", &self.hardware)] {
            check_list(field, names, MAX_LISTED)?;
            names.iter().try_for_each(|name| check_name(field, name))?;
        }
        self.input.iter().try_for_each(|input| check_name("input", input))?;
        check_list("batches", &self.batches, 256)?;
        self.batches.iter().try_for_each(|&batch| check_count("batches", batch, 1..=MAX_BATCH))?;
        if self.models.len() * self.hardware.len() * self.batches.len() > MAX_POINTS {
            return Err(Error::invalid(format!(
                "the grid has more than {MAX_POINTS} points; split it"
            )));
        }
        Ok(())
    }
}

/// Picks the worthiest size again and again, each time as if those before it had been measured.
/// Worth never rises along the list, so sorting the lists of several profiles keeps each in order.
fn by_worth(mut open: Vec<u32>, mut measured: BTreeSet<u32>) -> Vec<(f64, u32)> {
    let mut picked: Vec<(f64, u32)> = Vec::new();
    loop {
        let rated = open.iter().enumerate().map(|(at, &batch)| (worth(batch, &measured), at));
        let Some((worth, at)) =
            rated.reduce(|best, next| if next.0 > best.0 { next } else { best })
        else {
            return picked;
        };
        measured.insert(open[at]);
        picked.push((picked.last().map_or(worth, |last| last.0.min(worth)), open.remove(at)));
    }
}

/// The ratio to the nearest measured size. Outside the range it counts twice, as no plan goes
/// there.
fn worth(batch: u32, measured: &BTreeSet<u32>) -> f64 {
    let ratio = |other: &u32| f64::from(batch.max(*other)) / f64::from(batch.min(*other));
    match (
        measured.range(..batch).next_back().map(ratio),
        measured.range(batch..).next().map(ratio),
    ) {
        (None, None) => f64::INFINITY,
        (Some(below), Some(above)) => below.min(above),
        (Some(ratio), None) | (None, Some(ratio)) => ratio * ratio,
    }
}
