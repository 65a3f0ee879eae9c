//! What a token that is limited to some pipelines may touch.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Document, Edit};
use crate::arbiter::Budget;
use crate::base::error::{Error, Kind, Result};
use crate::pipeline::PipelineSpec;

#[derive(Debug, Clone)]
pub struct Team {
    pipelines: Arc<BTreeSet<String>>,
    /// Beside those that its pipelines are in already.
    namespaces: Arc<BTreeSet<String>>,
}

impl Team {
    pub fn new(pipelines: BTreeSet<String>, namespaces: BTreeSet<String>) -> Self {
        Self { pipelines: Arc::new(pipelines), namespaces: Arc::new(namespaces) }
    }

    pub fn and(&self, other: &Self) -> Self {
        Self::new(&*self.pipelines | &other.pipelines, &*self.namespaces | &other.namespaces)
    }

    pub fn has(&self, pipeline: &str) -> bool {
        self.pipelines.contains(pipeline)
    }

    pub fn is_in(&self, budget: &Budget) -> bool {
        budget.names().any(|name| self.has(name))
    }

    /// `what` continues "it cannot".
    pub fn refusal(&self, what: &str) -> Error {
        let named = self.pipelines.iter().take(10).map(|name| format!("`{name}`"));
        let named = Vec::from_iter(named).join(", ");
        Error::new(
            Kind::Forbidden,
            format!("the token is limited to pipeline {named}, so it cannot {what}"),
        )
    }

    /// Refuses an edit that changes anything but the team's pipelines, within their namespaces.
    pub fn check(&self, edit: &Edit) -> Result<()> {
        if edit.writes.changes_runs() {
            return Err(self.refusal("change measurements or benchmarks"));
        }
        for (kind, name) in edit.writes.documents.keys() {
            if *kind != PipelineSpec::KIND || !self.has(name) {
                return Err(self.refusal(&format!("change {kind} `{name}`")));
            }
            let [old, new] = [&edit.before, &edit.snapshot]
                .map(|it| namespaces(it.pipelines.get(name).map(|it| &*it.spec)));
            for (old, new) in old.into_iter().zip(new) {
                // Where it reads the load is not where it may scale, so each is compared with its own.
                let is_foreign =
                    |new: &&String| Some(*new) != old && !self.namespaces.contains(*new);
                if let Some(namespace) = new.filter(is_foreign) {
                    return Err(self.refusal(&format!("use namespace `{namespace}`")));
                }
            }
        }
        // A team sets its own `matchers`, so they are no proof of another cluster.
        edit.check_new_claims(|_, _| false)
    }
}

/// That of its targets, and that of its load if it is another.
fn namespaces(pipeline: Option<&PipelineSpec>) -> [Option<&String>; 2] {
    let Some(kubernetes) = pipeline.and_then(|it| it.kubernetes.as_ref()) else { return [None; 2] };
    let of_load = kubernetes.load.as_ref().and_then(|load| load.namespace.as_ref());
    [Some(&kubernetes.namespace), of_load.filter(|own| **own != kubernetes.namespace)]
}
