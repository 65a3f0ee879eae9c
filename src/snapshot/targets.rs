//! Two pipelines never claim one target, as each would undo what the other sets.

use std::collections::HashMap;

use super::{Edit, Snapshot};
use crate::base::error::{Error, Result};
use crate::pipeline::PipelineSpec;

/// Something in a namespace that a pipeline has scaled or weighted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Claim<'a> {
    namespace: &'a str,
    /// Set if `name` is a Service among this route's backends, and not a target.
    route: Option<&'a str>,
    name: &'a str,
}

fn claims(pipeline: &PipelineSpec) -> impl Iterator<Item = Claim<'_>> {
    pipeline.kubernetes.iter().flat_map(|kubernetes| {
        let namespace = kubernetes.namespace.as_str();
        pipeline.targets().flat_map(move |(stage, target)| {
            let backend = stage.route.as_ref().zip(target.service.as_deref());
            let backend =
                backend.map(|(route, name)| Claim { namespace, route: Some(&route.name), name });
            [Claim { namespace, route: None, name: target.name() }].into_iter().chain(backend)
        })
    })
}

/// Whether their `matchers` cannot be of one cluster.
fn are_apart(a: &PipelineSpec, b: &PipelineSpec) -> bool {
    let Some((a, b)) = a.kubernetes.as_ref().zip(b.kubernetes.as_ref()) else { return true };
    a.matchers.iter().any(|(label, own)| b.matchers.get(label).is_some_and(|other| other != own))
}

impl Snapshot {
    /// Another pipeline in the same namespace that has the Deployment as a target.
    pub fn other_owner(&self, beside: &PipelineSpec, name: &str) -> Option<&str> {
        let claim = Claim { namespace: &beside.kubernetes.as_ref()?.namespace, route: None, name };
        let owns_it = |other: &&PipelineSpec| {
            other.name != beside.name
                && !are_apart(beside, other)
                && claims(other).any(|it| it == claim)
        };
        self.pipelines.values().map(|entry| &*entry.spec).find(owns_it).map(|other| &*other.name)
    }
}

impl Edit {
    pub(super) fn check_no_target_is_claimed_twice(&self) -> Result<()> {
        self.check_new_claims(are_apart)
    }

    /// A clash that was stored by an earlier version stands, so that either pipeline can still be edited.
    pub(super) fn check_new_claims(
        &self,
        are_apart: fn(&PipelineSpec, &PipelineSpec) -> bool,
    ) -> Result<()> {
        let mut written = HashMap::<Claim, Vec<&PipelineSpec>>::new();
        for entry in self.written::<PipelineSpec>().filter_map(|it| self.snapshot.pipelines.get(it))
        {
            claims(&entry.spec)
                .for_each(|claim| written.entry(claim).or_default().push(&entry.spec));
        }
        let clashed_before = |claim: Claim, pair: [&PipelineSpec; 2]| {
            let [Some(a), Some(b)] = pair.map(|own| self.before.pipelines.get(&own.name)) else {
                return false;
            };
            let has_it = |own: &PipelineSpec| claims(own).any(|it| it == claim);
            has_it(&a.spec) && has_it(&b.spec) && !are_apart(&a.spec, &b.spec)
        };
        for other in self.snapshot.pipelines.values().filter(|_| !written.is_empty()) {
            let other = &*other.spec;
            for claim in claims(other) {
                let clashes = |own: &&&PipelineSpec| {
                    own.name != other.name
                        && !are_apart(own, other)
                        && !clashed_before(claim, [own, other])
                };
                let Some(own) = written.get(&claim).into_iter().flatten().find(clashes) else {
                    continue;
                };
                let Claim { namespace, route, name } = claim;
                let what = match route {
                    Some(route) => format!("the backend `{name}` of the route `{route}`"),
                    None => format!("the target `{name}`"),
                };
                return Err(Error::conflict(format!(
                    "pipelines `{}` and `{}` would both have {what} in namespace `{namespace}`; take it \
                     out of one first",
                    own.name, other.name
                )));
            }
        }
        Ok(())
    }
}
