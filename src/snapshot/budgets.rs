//! Budgets among the stored documents, and which pipeline is in which.

use std::collections::HashMap;
use std::sync::Arc;

use super::document::{self, check_gpu_keys};
use super::{Document, Edit, Snapshot};
use crate::arbiter::Budget;
use crate::base::bounds::{MAX_BUDGETS, check_stored};
use crate::base::error::{Error, Result};
use crate::pipeline::PipelineSpec;

impl Document for Budget {
    const KIND: &'static str = "budget";

    fn check_room(snapshot: &Snapshot) -> Result<()> {
        check_stored("budgets", snapshot.budgets.len() + 1, MAX_BUDGETS)
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn rename(&mut self, name: &str) {
        self.name = name.to_owned();
    }

    fn from<'a>(snapshot: &'a Snapshot, first: &str) -> impl Iterator<Item = &'a Self> {
        document::from(&snapshot.budgets, first)
    }

    fn set(snapshot: &mut Snapshot, name: &str, value: Option<Self>) {
        let (value, memberships) = (value.map(Arc::new), Arc::make_mut(&mut snapshot.memberships));
        memberships.retain(|_, budget| budget.name != name);
        if let Some(budget) = &value {
            memberships
                .extend(budget.names().map(|member| (member.to_owned(), Arc::clone(budget))));
        }
        document::set(Arc::make_mut(&mut snapshot.budgets), name, value);
    }

    fn check(&self, snapshot: &Snapshot) -> Result<()> {
        self.validate()?;
        if let Some(name) = self.names().find(|name| !snapshot.pipelines.contains_key(*name)) {
            let complaint = format!("names `{name}`, which is not stored; add it first");
            return Err(Error::field("pipelines", complaint));
        }
        check_gpu_keys(&self.limits, &snapshot.catalog)
    }
}

impl Snapshot {
    pub fn budget(&self, name: &str) -> Result<&Arc<Budget>> {
        self.budgets.get(name).ok_or_else(|| Error::not_found("budget", name))
    }

    /// The one that its decisions keep to. A budget with no limits binds nobody.
    pub fn budget_of(&self, pipeline: &str) -> Option<&Arc<Budget>> {
        self.memberships.get(pipeline).filter(|budget| budget.has_limits())
    }

    /// Watts that are unknown would count as none.
    pub fn check_power_is_known_where_limited(&self, before: &Self) -> Result<()> {
        for budget in self.budgets.values().filter(|it| it.limits.max_power_w.is_some()) {
            let is_new =
                !before.budgets.get(&budget.name).is_some_and(|old| Arc::ptr_eq(old, budget));
            let is_touched = |name: &&str| {
                let entries = self.pipelines.get(*name).zip(before.pipelines.get(*name));
                is_new || entries.is_none_or(|(new, old)| !Arc::ptr_eq(new, old))
            };
            for name in budget.names().filter(is_touched) {
                let Ok(pipeline) = self.resolved_for_decisions(name) else { continue };
                let place =
                    format!("budget `{}` limits power, but in pipeline `{name}`", budget.name);
                pipeline.check_power_is_known().map_err(|error| error.within(place))?;
            }
        }
        Ok(())
    }
}

impl Edit {
    pub(super) fn check_memberships(&self) -> Result<()> {
        let after = &self.snapshot;
        for name in self.written::<PipelineSpec>().filter(|it| !after.pipelines.contains_key(*it)) {
            if let Some(budget) = after.memberships.get(name) {
                return Err(Error::conflict(format!(
                    "pipeline `{name}` is in budget `{}`; take it out of that first",
                    budget.name
                )));
            }
        }
        if self.written::<Budget>().next().is_none() {
            return Ok(());
        }
        let mut seen = HashMap::new();
        for budget in after.budgets.values() {
            for name in budget.names() {
                if let Some(other) = seen.insert(name, &budget.name) {
                    return Err(Error::conflict(format!(
                        "pipeline `{name}` would be in budgets `{other}` and `{}`, and may be in only one",
                        budget.name
                    )));
                }
            }
        }
        Ok(())
    }
}
