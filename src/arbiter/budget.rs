//! A budget as users write it.

use std::cmp::Reverse;
use std::iter::zip;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::amounts::Amounts;
use crate::base::bounds::{MAX_MEMBERS, check_list, check_name};
use crate::base::error::{Error, Result};
use crate::base::limits::{Limits, Resource};
use crate::base::numbers::{at_most, tidy};

/// Limits that several pipelines keep to together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({
    "limits": {"max_gpus": 12},
    "pipelines": [{"name": "demo", "priority": 1}, {"name": "demo-retrieval", "guaranteed": {"max_gpus": 4}}]
}))]
pub struct Budget {
    /// Taken from the path when left out.
    #[serde(default)]
    pub name: String,
    /// As a pipeline's, without `min_accuracy`.
    #[serde(default)]
    pub limits: Limits,
    /// A pipeline is in at most one budget.
    pub pipelines: Vec<Member>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with the `name` of a pipeline")]
pub struct Member {
    pub name: String,
    /// The higher wins.
    #[serde(default)]
    pub priority: i32,
    /// It does at least as well as it could within these limits. What it does not need is lent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guaranteed: Option<Limits>,
}

impl Budget {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.pipelines.iter().map(|member| member.name.as_str())
    }

    /// The places of the members of each priority, from the highest.
    pub(super) fn classes(&self) -> Vec<Vec<usize>> {
        let priority = |member: &usize| Reverse(self.pipelines[*member].priority);
        let mut ranking = Vec::from_iter(0..self.pipelines.len());
        ranking.sort_by_key(priority);
        ranking.chunk_by(|a, b| priority(a) == priority(b)).map(<[usize]>::to_vec).collect()
    }

    pub fn has_limits(&self) -> bool {
        self.limits.on_resources().next().is_some()
    }

    pub fn validate(&self) -> Result<()> {
        check_limits(&self.limits)?;
        if !self.pipelines.is_empty() {
            check_list("pipelines", &Vec::from_iter(self.names()), MAX_MEMBERS)?;
        }
        for member in &self.pipelines {
            check_name("pipelines.name", &member.name)?;
            let Some(guaranteed) = &member.guaranteed else { continue };
            check_limits(guaranteed)
                .and_then(|()| self.check_limits_all_of(guaranteed))
                .map_err(|error| error.within(format!("the guarantee of `{}`", member.name)))?;
        }
        self.check_guarantees_fit()
    }

    /// The same budget under other limits. A guarantee of what these leave unlimited no longer counts.
    pub fn with_limits(&self, limits: Limits) -> Result<Self> {
        check_limits(&limits)?;
        Ok(Self { limits, ..self.clone() })
    }

    fn check_limits_all_of(&self, guaranteed: &Limits) -> Result<()> {
        let whole = Amounts::whole(&self.limits);
        let mut resources = guaranteed.on_resources().map(|(resource, _)| resource);
        let Some(stranger) = resources.find(|&it| amount_of(it, &whole, &self.limits).is_none())
        else {
            return Ok(());
        };
        let complaint = format!("names `{}`, which the budget does not limit", stranger.name());
        Err(Error::field("guaranteed", complaint))
    }

    fn check_guarantees_fit(&self) -> Result<()> {
        let guarantees = || self.pipelines.iter().filter_map(|member| member.guaranteed.as_ref());
        let promised = |guaranteed: &Limits, resource| {
            amount_of(resource, &Amounts::whole(guaranteed), guaranteed)
        };
        let limited = self.limits.on_resources().map(|(resource, _)| resource);
        for resource in limited.chain([Resource::Gpus(None)]) {
            let total: f64 = guarantees().filter_map(|own| promised(own, resource)).sum();
            if let Some(most) = promised(&self.limits, resource)
                && !at_most(total, most)
            {
                let (total, name) = (tidy(total), resource.name());
                let complaint =
                    format!("adds up to {total} of `{name}`, and the budget has {most}");
                return Err(Error::field("guaranteed", complaint));
            }
        }
        Ok(())
    }
}

fn check_limits(limits: &Limits) -> Result<()> {
    if limits.min_accuracy.is_some() {
        return Err(Error::field("min_accuracy", "belongs in each pipeline's own `limits`"));
    }
    limits.validate()
}

/// All GPUs are those of all the keys. None if the limits say nothing of it.
fn amount_of(wanted: Resource, amounts: &Amounts, limits: &Limits) -> Option<f64> {
    let counts = |resource: Resource| match (wanted, resource) {
        (Resource::Gpus(None), Resource::Gpus(_)) => true,
        _ => resource == wanted,
    };
    let own = zip(limits.on_resources(), amounts.iter()).filter(|((it, _), _)| counts(*it));
    own.map(|(_, amount)| *amount).reduce(|total, amount| total + amount)
}

impl Member {
    /// Whether its guarantee covers these amounts. If it names types of GPU, it covers no others.
    pub fn is_guaranteed(&self, amounts: &Amounts, limits: &Limits) -> bool {
        let Some(guaranteed) = &self.guaranteed else { return false };
        let is_kept = |(resource, most)| Some(at_most(amount_of(resource, amounts, limits)?, most));
        let is_unnamed = |resource| {
            matches!(resource, Resource::Gpus(Some(_)))
                && guaranteed.gpu_keys().next().is_some()
                && guaranteed.on(resource).is_none()
        };
        let mut used = zip(limits.on_resources(), amounts.iter());
        guaranteed.on_resources().filter_map(is_kept).reduce(|a, b| a && b) == Some(true)
            && !used.any(|((resource, _), &amount)| amount > 0.0 && is_unnamed(resource))
    }
}
