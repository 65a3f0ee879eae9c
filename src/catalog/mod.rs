//! What is known about hardware and models: prices, accuracies, measurements and their profiles.

mod benchmark;
mod benchmark_run;
pub mod engine_profile;
mod gaps;
mod hardware;
pub mod measurement;
mod measurement_run;
mod model;
mod point;
mod points;
pub mod profile;
mod run;
mod series;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::error::{Error, Result};
pub use benchmark::{Benchmark, Load};
use engine_profile::EngineProfile;
pub use gaps::{Gaps, Grid, GridPoint};
pub use hardware::Hardware;
pub use measurement::{Measurement, Window};
pub use model::Model;
pub use point::{Layer, Point};
pub use points::Points;
pub use run::{Run, Setting};
pub use series::{FITS_WORTH_A_THREAD, Series, SeriesKey, by_series, refit_all};

/// Resources by name. Entries are shared between snapshots.
pub type Named<T> = BTreeMap<String, Arc<T>>;

#[derive(Debug, Clone, Default)]
pub struct Catalog {
    pub hardware: Named<Hardware>,
    pub models: Named<Model>,
    pub series: BTreeMap<SeriesKey, Arc<Series>>,
}

impl Catalog {
    pub fn series_of<'a>(
        &'a self,
        model: &str,
    ) -> impl Iterator<Item = (&'a SeriesKey, &'a Arc<Series>)> {
        let first = SeriesKey { model: model.to_owned(), hardware: String::new(), input: None };
        self.series.range(first..).take_while(move |(key, _)| key.model == model)
    }

    /// The model's series, and those that other hardware borrows from them with `same_as`.
    pub fn series_to_plan_with(&self, model: &str) -> BTreeMap<SeriesKey, &Series> {
        self.own_or_borrowed(model, |_, own| own.profile.is_some())
    }

    /// A hardware borrows wherever its own series is not `of_use`.
    fn own_or_borrowed(
        &self,
        model: &str,
        of_use: impl Fn(&SeriesKey, &Series) -> bool,
    ) -> BTreeMap<SeriesKey, &Series> {
        let own = || self.series_of(model);
        let mut all = BTreeMap::from_iter(own().map(|(key, series)| (key.clone(), &**series)));
        for borrower in self.hardware.values() {
            let Some(lender) = &borrower.same_as else { continue };
            for (key, series) in own().filter(|(key, _)| key.hardware == *lender) {
                let key = SeriesKey { hardware: borrower.name.clone(), ..key.clone() };
                if all.get(&key).is_none_or(|own| !of_use(&key, own)) {
                    all.insert(key, series);
                }
            }
        }
        all
    }

    /// The engine that a plan would use for `model` on `hardware`.
    pub fn engine_to_plan_with(&self, model: &str, hardware: &str) -> Option<Arc<EngineProfile>> {
        let (_, engine) = self.engines_to_plan_with(model, |name| name == hardware).pop()?;
        Some(engine)
    }

    /// The model's engine on each hardware: from benchmarks, or else seeded from phase timings.
    pub fn engines_to_plan_with(
        &self,
        model: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Vec<(String, Arc<EngineProfile>)> {
        let of_use = |key: &SeriesKey, own: &Series| {
            if key.input.is_none() { own.engine.is_some() } else { own.profile.is_some() }
        };
        let mut all = Vec::from_iter(self.own_or_borrowed(model, of_use));
        all.retain(|(key, _)| is_wanted(&key.hardware));
        let engine = |classes: &[(SeriesKey, &Series)]| {
            let seeded = || {
                let runs = classes.iter().flat_map(|(_, series)| series.current());
                EngineProfile::fit(engine_profile::seeds(runs).iter(), true)
            };
            let fitted = classes.iter().find_map(|(_, series)| series.engine.clone());
            Some((classes[0].0.hardware.clone(), fitted.or_else(seeded)?))
        };
        all.chunk_by(|a, b| a.0.hardware == b.0.hardware).filter_map(engine).collect()
    }

    /// The keys under which a stage would plan with this series: its own, and its borrowers'.
    pub fn keys_served_by(&self, key: &SeriesKey) -> Vec<SeriesKey> {
        let Some(series) = self.series.get(key) else { return Vec::new() };
        let all = self.series_to_plan_with(&key.model).into_iter();
        all.filter(|(_, used)| std::ptr::eq(*used, &**series)).map(|(key, _)| key).collect()
    }

    /// The hardware, with the figures that it borrows through `same_as`.
    pub fn hardware_to_plan_with(&self, name: &str) -> Arc<Hardware> {
        let own = self.hardware.get(name).cloned().unwrap_or_default();
        match own.same_as.as_ref().and_then(|lender| self.hardware.get(lender)) {
            Some(lender) => Arc::new(own.filled_from(lender)),
            None => own,
        }
    }

    /// Refuses a `same_as` that leads nowhere, or on to a third hardware.
    pub fn check_same_as(&self) -> Result<()> {
        for borrower in self.hardware.values() {
            let Some(name) = &borrower.same_as else { continue };
            let complaint = match self.hardware.get(name) {
                None => "which would not be stored",
                Some(lender) if lender.same_as.is_some() => "which has a `same_as` itself",
                Some(_) => continue,
            };
            let error = Error::field("same_as", format!("names `{name}`, {complaint}"));
            return Err(error.within(format!("hardware `{}`", borrower.name)));
        }
        Ok(())
    }
}

/// A name without what people vary by mistake: `A100_80GB` and `a100-80gb` give the same.
pub fn plain_name(name: &str) -> String {
    let invisible = ['\u{200b}', '\u{200e}', '\u{feff}'];
    name.to_lowercase().replace(['_', ' ', '\u{a0}'], "-").replace(invisible, "")
}
