//! What hardware, models, pipelines and budgets have in common, so that one code path stores them all.

use std::ops::Bound;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Entry, Snapshot};
use crate::base::bounds::{MAX_HARDWARE, MAX_MODELS, MAX_PIPELINES, check_stored};
use crate::base::error::{Error, Result};
use crate::base::limits::Limits;
use crate::catalog::{Catalog, Hardware, Model, Named, SeriesKey};
use crate::pipeline::PipelineSpec;

pub trait Document:
    Serialize + DeserializeOwned + Clone + PartialEq + Send + Sync + 'static
{
    const KIND: &'static str;

    fn name(&self) -> &str;
    fn rename(&mut self, name: &str);
    /// Those named `first` or later, in order.
    fn from<'a>(snapshot: &'a Snapshot, first: &str) -> impl Iterator<Item = &'a Self>;
    fn set(snapshot: &mut Snapshot, name: &str, value: Option<Self>);
    fn check(&self, snapshot: &Snapshot) -> Result<()>;
    /// Refuses one more of this kind if that would pass its limit.
    fn check_room(snapshot: &Snapshot) -> Result<()>;

    fn is_used_by(&self, _pipeline: &PipelineSpec, _snapshot: &Snapshot) -> bool {
        false
    }

    /// Whether these runs go when it is deleted.
    fn owns(&self, _series: &SeriesKey) -> bool {
        false
    }

    fn get<'a>(snapshot: &'a Snapshot, name: &str) -> Result<&'a Self> {
        let found = Self::from(snapshot, name).next().filter(|found| found.name() == name);
        found.ok_or_else(|| Error::not_found(Self::KIND, name))
    }
}

/// A strong entity tag for these bytes, quotes included.
pub fn etag(json: &[u8]) -> String {
    format!("\"{}\"", crate::formats::digest(json))
}

pub(super) fn from<'a, T>(
    map: &'a Named<T>,
    first: &str,
) -> impl Iterator<Item = &'a T> + use<'a, T> {
    map.range::<str, _>((Bound::Included(first), Bound::Unbounded)).map(|(_, value)| &**value)
}

pub(super) fn set<T>(map: &mut Named<T>, name: &str, value: Option<Arc<T>>) {
    match value {
        Some(value) => map.insert(name.to_owned(), value),
        None => map.remove(name),
    };
}

impl Document for Hardware {
    const KIND: &'static str = "hardware";

    fn check_room(snapshot: &Snapshot) -> Result<()> {
        check_stored("hardware", snapshot.catalog.hardware.len() + 1, MAX_HARDWARE)
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn rename(&mut self, name: &str) {
        self.name = name.to_owned();
    }

    fn from<'a>(snapshot: &'a Snapshot, first: &str) -> impl Iterator<Item = &'a Self> {
        from(&snapshot.catalog.hardware, first)
    }

    fn set(snapshot: &mut Snapshot, name: &str, value: Option<Self>) {
        set(&mut Arc::make_mut(&mut snapshot.catalog).hardware, name, value.map(Arc::new));
    }

    fn check(&self, _: &Snapshot) -> Result<()> {
        self.validate()
    }

    fn is_used_by(&self, pipeline: &PipelineSpec, snapshot: &Snapshot) -> bool {
        let planned_on = pipeline.stages.iter().any(|stage| {
            let mut profiles =
                stage.variants.iter().flat_map(|model| snapshot.catalog.series_to_plan_with(model));
            profiles.any(|(key, _)| key.hardware == self.name && stage.uses(&key))
        });
        // No plan can rest on hardware with no price, so a misspelt name can always be removed.
        named_hardware(pipeline).any(|name| *name == self.name)
            || pipeline.limits.gpu_keys().any(|key| key == self.name)
            || (planned_on && self.cost_per_hour.is_some())
    }

    fn owns(&self, series: &SeriesKey) -> bool {
        series.hardware == self.name
    }
}

impl Document for Model {
    const KIND: &'static str = "model";

    fn check_room(snapshot: &Snapshot) -> Result<()> {
        check_stored("models", snapshot.catalog.models.len() + 1, MAX_MODELS)
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn rename(&mut self, name: &str) {
        self.name = name.to_owned();
    }

    fn from<'a>(snapshot: &'a Snapshot, first: &str) -> impl Iterator<Item = &'a Self> {
        from(&snapshot.catalog.models, first)
    }

    fn set(snapshot: &mut Snapshot, name: &str, value: Option<Self>) {
        set(&mut Arc::make_mut(&mut snapshot.catalog).models, name, value.map(Arc::new));
    }

    fn check(&self, _: &Snapshot) -> Result<()> {
        self.validate()
    }

    fn is_used_by(&self, pipeline: &PipelineSpec, _: &Snapshot) -> bool {
        pipeline.stages.iter().any(|stage| stage.variants.contains(&self.name))
    }

    fn owns(&self, series: &SeriesKey) -> bool {
        series.model == self.name
    }
}

impl Document for PipelineSpec {
    const KIND: &'static str = "pipeline";

    fn check_room(snapshot: &Snapshot) -> Result<()> {
        check_stored("pipelines", snapshot.pipelines.len() + 1, MAX_PIPELINES)
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn rename(&mut self, name: &str) {
        self.name = name.to_owned();
    }

    fn from<'a>(snapshot: &'a Snapshot, first: &str) -> impl Iterator<Item = &'a Self> {
        from(&snapshot.pipelines, first).map(|entry| &*entry.spec)
    }

    fn set(snapshot: &mut Snapshot, name: &str, value: Option<Self>) {
        set(Arc::make_mut(&mut snapshot.pipelines), name, value.map(Arc::new).map(Entry::new));
    }

    fn check(&self, snapshot: &Snapshot) -> Result<()> {
        self.validate()?;
        let unknown = |field, name| {
            Error::field(
                field,
                format!("names `{name}`, which is not stored; add it or its measurements first"),
            )
        };
        for stage in &self.stages {
            if let Some(name) =
                stage.variants.iter().find(|name| !snapshot.catalog.models.contains_key(*name))
            {
                return Err(unknown("variants", name).within(format!("stage `{}`", stage.name)));
            }
        }
        let hardware = &snapshot.catalog.hardware;
        if let Some(name) = named_hardware(self).find(|name| !hardware.contains_key(*name)) {
            return Err(unknown("hardware", name).within("in a stage"));
        }
        check_gpu_keys(&self.limits, &snapshot.catalog)
    }
}

pub fn check_gpu_keys(limits: &Limits, catalog: &Catalog) -> Result<()> {
    let counts_nothing =
        |key: &&str| !catalog.hardware.values().any(|one| one.gpu_kind().counts_under(key));
    let Some(key) = limits.gpu_keys().find(counts_nothing) else { return Ok(()) };
    let complaint = format!("names `{key}`, which is no stored hardware or `gpu_type`");
    Err(Error::field("limits.max_gpus", complaint))
}

fn named_hardware(pipeline: &PipelineSpec) -> impl Iterator<Item = &String> {
    pipeline.stages.iter().flat_map(|stage| {
        stage.hardware.iter().flatten().chain(stage.targets.iter().map(|target| &target.hardware))
    })
}
