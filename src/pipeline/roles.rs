//! A disaggregated stage is planned as two in a row: its prefill pool, and then its decode pool.

use std::borrow::Cow;

use super::{Graph, StageSpec};
use crate::base::error::Result;
use crate::engine::Role;

/// A stage as it is planned.
pub(super) type Part<'a> = (&'a StageSpec, Option<Role>);

/// The graph of the parts, and the parts.
pub(super) fn split(stages: &[StageSpec]) -> Result<(Graph, Vec<Part<'_>>)> {
    let roles_of = |stage: &StageSpec| match stage.disaggregate {
        true => vec![Some(Role::Prefill), Some(Role::Decode)],
        false => vec![None],
    };
    let with_roles = |stage| roles_of(stage).into_iter().map(move |role| (stage, role));
    let parts = Vec::from_iter(stages.iter().flat_map(with_roles));
    let nodes = match parts.len() == stages.len() {
        true => Cow::Borrowed(stages),
        false => parts.iter().map(|&(stage, role)| node(stage, role)).collect(),
    };
    Ok((Graph::new(&nodes)?, parts))
}

fn node(stage: &StageSpec, role: Option<Role>) -> StageSpec {
    // No name of a user's has a control character.
    let prefill = format!("{}\nprefill", stage.name);
    match role {
        None => stage.clone(),
        Some(Role::Prefill) => StageSpec { name: prefill, ..stage.clone() },
        // The prefill pool has already taken its share of the requests.
        Some(Role::Decode) => {
            StageSpec { after: Some(vec![prefill]), fanout: stage.fanout.max(1.0), ..stage.clone() }
        }
    }
}
