//! All that is stored, in memory and immutable, and the edits that lead from one snapshot
//! to the next.

mod budgets;
mod document;
mod dropped;
mod edit;
mod oddity;
mod targets;
mod team;
mod upload;

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, OnceLock};

pub use document::{Document, check_gpu_keys, etag};
pub use edit::{Action, Change, Edit, Writes, to_json};
pub use team::Team;
pub use upload::{Part, Upload, UploadSummary};

use crate::arbiter::Budget;
use crate::base::error::{Error, Kind, Result};
use crate::catalog::{
    Benchmark, Catalog, Hardware, Measurement, Model, Named, Run, Series, SeriesKey, by_series,
    refit_all,
};
use crate::pipeline::{Estimates, Pipeline, PipelineSpec, StageSpec};

#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    pub revision: i64,
    pub catalog: Arc<Catalog>,
    pub pipelines: Arc<Named<Entry>>,
    pub budgets: Arc<Named<Budget>>,
    /// The same, by the names of their members.
    memberships: Arc<Named<Budget>>,
}

/// A pipeline, joined with the catalog when first asked.
#[derive(Debug)]
pub struct Entry {
    pub spec: Arc<PipelineSpec>,
    for_plans: OnceLock<Result<Arc<Pipeline>>>,
    for_decisions: OnceLock<Result<Arc<Pipeline>>>,
}

impl Entry {
    /// Whether joining it may still take a fit, as a profile seeded from phase timings does.
    pub fn is_slow_to_resolve(&self) -> bool {
        self.for_plans.get().is_none() && self.spec.has_a_language_model()
    }

    fn new(spec: Arc<PipelineSpec>) -> Arc<Self> {
        Arc::new(Self { spec, for_plans: OnceLock::new(), for_decisions: OnceLock::new() })
    }
}

/// What the store holds beyond some revision.
#[derive(Debug, Default)]
pub struct News {
    pub revision: i64,
    /// Kind, name, and JSON unless deleted.
    pub documents: Vec<(String, String, Option<String>)>,
    /// The models whose runs changed.
    pub models: Vec<String>,
    /// All of their runs that count: upload, kind and JSON, oldest first.
    pub parts: Vec<(i64, String, String)>,
}

impl Snapshot {
    pub fn entry(&self, name: &str) -> Result<&Arc<Entry>> {
        self.pipelines.get(name).ok_or_else(|| Error::not_found("pipeline", name))
    }

    pub fn resolved(&self, name: &str) -> Result<Arc<Pipeline>> {
        let entry = self.entry(name)?;
        entry.for_plans.get_or_init(|| self.resolve_afresh(&entry.spec)).clone()
    }

    /// Live decisions use no estimate unless the pipeline says so, and every target must be usable.
    pub fn resolved_for_decisions(&self, name: &str) -> Result<Arc<Pipeline>> {
        let entry = self.entry(name)?;
        entry.for_decisions.get_or_init(|| self.resolve_as_live(&entry.spec)).clone()
    }

    pub fn resolve_as_live(&self, pipeline: &PipelineSpec) -> Result<Arc<Pipeline>> {
        let estimates =
            if pipeline.decide_on_estimates { Estimates::Allowed } else { Estimates::Refused };
        let resolved = Pipeline::new(pipeline, &self.catalog, estimates)?;
        resolved.check_targets().map(|()| resolved)
    }

    /// Tells a Deployment that is merely idle from a misspelt one, which must never be told 0.
    pub fn check_stage_has(
        &self,
        stage: &StageSpec,
        model: Option<&str>,
        hardware: Option<&str>,
    ) -> Result<()> {
        let matches = |own_model: &str, own_hardware: &str| {
            model.is_none_or(|model| model == own_model)
                && hardware.is_none_or(|hardware| hardware == own_hardware)
        };
        let deployed = |key: &SeriesKey| {
            stage.targets.is_empty() || stage.target_for(&key.model, &key.hardware).is_some()
        };
        let mut keys = stage
            .variants
            .iter()
            .flat_map(|variant| self.catalog.series_to_plan_with(variant).into_keys());
        if keys.any(|key| stage.uses(&key) && deployed(&key) && matches(&key.model, &key.hardware))
        {
            return Ok(());
        }
        let (model, hardware) = (model.unwrap_or("any model"), hardware.unwrap_or("any hardware"));
        Err(Error::new(
            Kind::NotFound,
            format!("stage `{}` has no Deployment of {model} on {hardware}", stage.name),
        ))
    }

    pub fn resolve_afresh(&self, pipeline: &PipelineSpec) -> Result<Arc<Pipeline>> {
        Pipeline::new(pipeline, &self.catalog, Estimates::Allowed)
    }

    pub fn with(&self, news: &News) -> Result<Self> {
        let mut next = Self { revision: news.revision, ..self.clone() };
        for (kind, name, body) in &news.documents {
            match kind.as_str() {
                Hardware::KIND => {
                    Hardware::set(&mut next, name, body.as_deref().map(stored).transpose()?)
                }
                Model::KIND => {
                    Model::set(&mut next, name, body.as_deref().map(stored).transpose()?)
                }
                Budget::KIND => {
                    Budget::set(&mut next, name, body.as_deref().map(stored).transpose()?)
                }
                _ => PipelineSpec::set(&mut next, name, body.as_deref().map(stored).transpose()?),
            }
        }
        if !news.models.is_empty() {
            let mut rebuilt = BTreeMap::new();
            for parts in news.parts.chunk_by(|a, b| a.0 == b.0) {
                absorb_stored::<Measurement>(parts, &mut rebuilt)?;
                absorb_stored::<Benchmark>(parts, &mut rebuilt)?;
            }
            refit_all(rebuilt.iter_mut().filter_map(|(key, fresh)| {
                let old = self.catalog.series.get(key);
                (!old.is_some_and(|old| fresh.keep_fit_of(old))).then_some(fresh)
            }));
            let changed: HashSet<&String> = news.models.iter().collect();
            let series = &mut Arc::make_mut(&mut next.catalog).series;
            series.retain(|key, _| !changed.contains(&key.model));
            series.extend(rebuilt.into_iter().map(|(key, fresh)| (key, Arc::new(fresh))));
        }
        next.forget_joins_unless_catalog_is(&self.catalog);
        Ok(next)
    }

    fn forget_joins_unless_catalog_is(&mut self, catalog: &Arc<Catalog>) {
        if !Arc::ptr_eq(&self.catalog, catalog) {
            for entry in Arc::make_mut(&mut self.pipelines).values_mut() {
                *entry = Entry::new(Arc::clone(&entry.spec));
            }
        }
    }

    /// Refuses this snapshot if a key of `max_gpus` would count nothing, as a PUT of hardware
    /// without its `gpu_type` could make it.
    pub fn check_gpu_limits_count(&self) -> Result<()> {
        for (name, entry) in self.pipelines.iter() {
            let checked = document::check_gpu_keys(&entry.spec.limits, &self.catalog);
            checked.map_err(|error| error.within(format!("after this, in pipeline `{name}`")))?;
        }
        for (name, budget) in self.budgets.iter() {
            let checked = document::check_gpu_keys(&budget.limits, &self.catalog);
            checked.map_err(|error| error.within(format!("after this, in budget `{name}`")))?;
        }
        Ok(())
    }

    /// Refuses this snapshot if a live pipeline that `before` could decide could no longer be.
    pub fn check_it_stops_none(&self, before: &Self, is_live: impl Fn(&str) -> bool) -> Result<()> {
        for (name, entry) in self.pipelines.iter() {
            let is_touched = before.pipelines.get(name).is_some_and(|old| !Arc::ptr_eq(old, entry));
            if is_touched
                && is_live(name)
                && let Err(error) = self.resolved_for_decisions(name)
                && before.resolved_for_decisions(name).is_ok()
            {
                let error = Error { kind: Kind::Conflict, ..error };
                return Err(error.within(format!("this would stop the live pipeline `{name}`")));
            }
        }
        Ok(())
    }

    /// Refuses, by their names, if `uses` is true of any pipelines.
    fn check_unused(&self, what: &str, uses: impl Fn(&PipelineSpec) -> bool) -> Result<()> {
        let users = self.pipelines.values().filter(|entry| uses(&entry.spec));
        let names: Vec<String> =
            users.take(10).map(|entry| format!("`{}`", entry.spec.name)).collect();
        if names.is_empty() {
            return Ok(());
        }
        Err(Error::conflict(format!(
            "{what} is used by pipeline {}; change or delete that first",
            names.join(", ")
        )))
    }
}

/// Lays the runs of one kind, from the stored parts of one upload, over their series.
fn absorb_stored<R: Run>(
    parts: &[(i64, String, String)],
    series: &mut BTreeMap<SeriesKey, Series>,
) -> Result<()> {
    let mut runs = Vec::<R>::new();
    for (_, _, json) in parts.iter().filter(|(_, kind, _)| kind == R::KIND) {
        runs.append(&mut stored(json)?);
    }
    for (key, runs) in by_series(runs) {
        series.entry(key).or_default().absorb(parts[0].0, &runs);
    }
    Ok(())
}

pub fn stored<T: serde::de::DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json)
        .map_err(|error| Error::new(Kind::Internal, format!("stored data cannot be read: {error}")))
}
