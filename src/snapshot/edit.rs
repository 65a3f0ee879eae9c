//! A write, worked out against a snapshot before the database is touched. A dry run stops here.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use super::{Document, News, Part, Snapshot, etag};
use crate::base::bounds::{check_name, check_rows};
use crate::base::error::{Error, Kind, Result};
use crate::catalog::{
    Benchmark, Hardware, Measurement, Points, Run, Series, SeriesKey, plain_name, refit_all,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Created,
    Updated,
    Unchanged,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Change {
    /// `hardware`, `model`, `pipeline` or `budget`.
    pub kind: &'static str,
    pub name: String,
    pub action: Action,
}

/// What the store must do, in one transaction, to hold the edited snapshot.
#[derive(Debug, Default)]
pub struct Writes {
    /// By kind and name: the JSON, or None to delete.
    pub documents: BTreeMap<(&'static str, String), Option<String>>,
    pub parts: Vec<Part>,
    /// The series whose runs of one kind go, with their history.
    pub purged: Vec<(SeriesKey, &'static str)>,
    /// An upload that no longer counts, and the models that it measured.
    pub reverted: Option<(i64, Vec<String>)>,
}

impl Writes {
    pub fn is_empty(&self) -> bool {
        self.documents.is_empty() && !self.changes_runs()
    }

    pub fn changes_runs(&self) -> bool {
        !self.parts.is_empty() || !self.purged.is_empty() || self.reverted.is_some()
    }
}

#[derive(Debug)]
pub struct Edit {
    pub snapshot: Snapshot,
    pub notes: Vec<String>,
    pub(super) writes: Writes,
    pub(super) before: Snapshot,
}

impl Edit {
    pub fn new(before: &Snapshot) -> Self {
        let snapshot = Snapshot { revision: before.revision + 1, ..before.clone() };
        Self { snapshot, notes: Vec::new(), writes: Writes::default(), before: before.clone() }
    }

    pub fn finish(mut self) -> (Snapshot, Writes) {
        self.snapshot.forget_joins_unless_catalog_is(&self.before.catalog);
        (self.snapshot, self.writes)
    }

    /// The documents of one kind that it stores or deletes, by name.
    pub(super) fn written<D: Document>(&self) -> impl Iterator<Item = &str> {
        let own = self.writes.documents.keys().filter(|(kind, _)| *kind == D::KIND);
        own.map(|(_, name)| name.as_str())
    }

    /// What must hold between documents. One write may move a target or a member, so this comes last.
    pub fn check(&self) -> Result<()> {
        if self.written::<Hardware>().next().is_some() {
            self.snapshot.catalog.check_same_as()?;
            self.snapshot.check_gpu_limits_count()?;
        }
        self.check_no_target_is_claimed_twice()?;
        self.check_memberships()
    }

    pub fn put<D: Document>(&mut self, document: &D) -> Result<Change> {
        let name = document.name();
        check_name("name", name)?;
        document.check(&self.snapshot)?;
        let action = match D::get(&self.snapshot, name) {
            Ok(stored) if stored == document => Action::Unchanged,
            Ok(_) => Action::Updated,
            Err(_) => D::check_room(&self.snapshot).map(|()| Action::Created)?,
        };
        if action != Action::Unchanged {
            self.writes.documents.insert((D::KIND, name.to_owned()), Some(to_json(document)));
            D::set(&mut self.snapshot, name, Some(document.clone()));
        }
        Ok(Change { kind: D::KIND, name: name.to_owned(), action })
    }

    pub fn put_all<D: Document>(&mut self, documents: &[D]) -> Result<Vec<Change>> {
        check_rows(documents.len())?;
        let mut seen = BTreeMap::new();
        let mut changes = Vec::new();
        for document in documents {
            let place = || format!("{} `{:.60}`", D::KIND, document.name());
            match seen.insert(document.name(), document) {
                None => changes.push(self.put(document).map_err(|error| error.within(place()))?),
                Some(earlier) if earlier == document => {}
                Some(_) => {
                    return Err(
                        Error::invalid("it is given twice, with different values").within(place())
                    );
                }
            }
        }
        Ok(changes)
    }

    /// A field that is left out keeps its value, so a price list loses no watts.
    pub fn merge_all<D: Document>(&mut self, documents: &[D]) -> Result<Vec<Change>> {
        check_rows(documents.len())?;
        let over_stored =
            |given: &D| overlay(D::get(&self.snapshot, given.name()).unwrap_or(given), given);
        let merged: serde_json::Result<Vec<D>> = documents.iter().map(over_stored).collect();
        self.put_all(&merged.map_err(|error| Error::invalid(error.to_string()))?)
    }

    /// Notes each new name that differs from another only as a slip of the pen would.
    pub fn note_lookalikes<D: Document>(&mut self, changes: &[Change]) {
        let is_new = |change: &&Change| change.kind == D::KIND && change.action == Action::Created;
        let new: Vec<&str> = changes.iter().filter(is_new).map(|change| &*change.name).collect();
        if new.is_empty() {
            return;
        }
        let mut alike = HashMap::<String, Vec<&str>>::new();
        for name in D::from(&self.snapshot, "").map(D::name) {
            alike.entry(plain_name(name)).or_default().push(name);
        }
        for name in new {
            let Some(names) = alike.remove(&plain_name(name)) else { continue };
            if let Some(other) = names.iter().find(|other| **other != name) {
                let kind = D::KIND;
                self.notes.push(format!(
                    "The new {kind} `{name}` is not the same as `{other}`. If it is meant to be, \
                     spell them alike, and delete the one that is left over."
                ));
            }
        }
    }

    /// Deletes it with its runs, unless a pipeline uses it.
    pub fn delete<D: Document>(&mut self, name: &str) -> Result<()> {
        let document = D::get(&self.snapshot, name)?.clone();
        let what = format!("{} `{name}`", D::KIND);
        self.snapshot
            .check_unused(&what, |pipeline| document.is_used_by(pipeline, &self.snapshot))?;
        let series = self.snapshot.catalog.series.keys();
        for key in Vec::from_iter(series.filter(|key| document.owns(key)).cloned()) {
            Arc::make_mut(&mut self.snapshot.catalog).series.remove(&key);
            self.writes.purged.extend([(key.clone(), Measurement::KIND), (key, Benchmark::KIND)]);
        }
        self.writes.documents.insert((D::KIND, name.to_owned()), None);
        D::set(&mut self.snapshot, name, None);
        Ok(())
    }

    /// Deletes one kind of run from the chosen profiles, with its history, unless one is in use.
    pub fn delete_runs<R: Run>(&mut self, chosen: impl Fn(&SeriesKey) -> bool) -> Result<()> {
        let mut left = Vec::new();
        for (key, series) in &self.snapshot.catalog.series {
            if !chosen(key) || !R::points(series).has_history {
                continue;
            }
            let what = format!("the profile of {key}");
            let users = self.snapshot.catalog.keys_served_by(key);
            self.snapshot.check_unused(&what, |pipeline| {
                pipeline.stages.iter().any(|stage| users.iter().any(|key| stage.uses(key)))
            })?;
            let mut series = Series::clone(series);
            *R::points_mut(&mut series) = Points::default();
            left.push((key.clone(), series));
        }
        refit_all(left.iter_mut().map(|(_, series)| series));
        for (key, series) in left {
            let all = &mut Arc::make_mut(&mut self.snapshot.catalog).series;
            match series.has_history() {
                true => all.insert(key.clone(), Arc::new(series)),
                false => all.remove(&key),
            };
            self.writes.purged.push((key, R::KIND));
        }
        Ok(())
    }

    /// `rest` has the other runs of the upload's models. False if they were read at another
    /// revision than this edit starts from.
    pub fn revert(&mut self, upload: i64, rest: &News) -> Result<bool> {
        if rest.revision + 1 != self.snapshot.revision {
            return Ok(false);
        }
        self.snapshot.catalog = self.snapshot.with(rest)?.catalog;
        self.writes.reverted = Some((upload, rest.models.clone()));
        Ok(true)
    }

    /// Applies an `If-Match` header.
    pub fn require_version<D: Document>(&self, name: &str, wanted: Option<&str>) -> Result<()> {
        let Some(wanted) = wanted else { return Ok(()) };
        let current = D::get(&self.snapshot, name).map(|stored| etag(to_json(stored).as_bytes()));
        if current
            .is_ok_and(|tag| wanted.split(',').any(|one| one.trim() == tag || one.trim() == "*"))
        {
            return Ok(());
        }
        let message = format!(
            "{} `{name}` has changed since you read it; read it again and redo your edit",
            D::KIND
        );
        Err(Error::new(Kind::Outdated, message))
    }
}

fn overlay<D: Document>(stored: &D, given: &D) -> serde_json::Result<D> {
    let fields =
        |document| serde_json::from_value::<serde_json::Map<_, _>>(serde_json::to_value(document)?);
    let mut merged = fields(stored)?;
    merged.extend(fields(given)?);
    serde_json::from_value(merged.into())
}

pub fn to_json(value: &(impl Serialize + ?Sized)) -> String {
    serde_json::to_string(value).expect("stored types have only string keys")
}
