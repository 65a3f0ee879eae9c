//! Reads a Deployment, and works out the change that a decision asks of it. No I/O.

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::batch_setting;
use super::events::Note;
use crate::controller::Pods;
use crate::pipeline::Target;

#[derive(Debug, Default)]
pub struct Change {
    /// A strategic merge patch. It fails if the Deployment has changed since it was read.
    pub patch: Option<Value>,
    pub notes: Vec<Note>,
}

fn replicas(deployment: &Deployment) -> u32 {
    count(deployment.spec.as_ref().and_then(|spec| spec.replicas))
}

pub fn count(number: Option<i32>) -> u32 {
    number.unwrap_or(0).max(0) as u32
}

/// Whether pods of an older template are left, or may be for all that is known yet.
pub fn is_rolling(deployment: &Deployment) -> bool {
    deployment.status.as_ref().is_none_or(|status| {
        status.observed_generation < deployment.metadata.generation
            || count(status.replicas) > count(status.updated_replicas)
    })
}

/// The Deployment's pods by batch size. `sets` is read only during a rollout.
pub fn pods(target: &Target, deployment: &Deployment, sets: &[ReplicaSet]) -> Vec<Pods> {
    let batch_of = |template| batch_setting::read(target, template).unwrap_or(target.batch);
    if !target.is_adjustable() || !is_rolling(deployment) {
        let status = deployment.status.clone().unwrap_or_default();
        let ready = count(status.ready_replicas);
        let pending = replicas(deployment).max(count(status.replicas)).saturating_sub(ready);
        let batch = batch_of(deployment.spec.as_ref().map(|spec| &spec.template));
        return vec![Pods { batch, ready, pending }];
    }
    let is_own = |set: &&ReplicaSet| {
        set.owner_references()
            .iter()
            .any(|owner| Some(&owner.uid) == deployment.metadata.uid.as_ref())
    };
    let mut by_batch = std::collections::BTreeMap::new();
    for set in sets.iter().filter(is_own) {
        let (Some(spec), Some(status)) = (&set.spec, &set.status) else { continue };
        let batch = batch_of(spec.template.as_ref());
        let pods = by_batch.entry(batch).or_insert(Pods { batch, ready: 0, pending: 0 });
        pods.ready += count(status.ready_replicas);
        pods.pending += count(spec.replicas).saturating_sub(count(status.ready_replicas));
    }
    by_batch.into_values().collect()
}

pub fn is_paused(deployment: &Deployment) -> Option<String> {
    let is_paused = deployment.spec.as_ref().is_some_and(|spec| spec.paused == Some(true));
    is_paused.then(|| "its rollout is paused".to_owned())
}

pub fn change(
    target: &Target,
    deployment: &Deployment,
    advised: u32,
    batch: Option<u32>,
) -> Change {
    let (mut spec, mut notes) = (serde_json::Map::new(), Vec::new());
    let template = deployment.spec.as_ref().map(|spec| &spec.template);
    let running = batch_setting::read(target, template).unwrap_or(target.batch);
    if let Some(batch) = batch.filter(|&batch| target.is_adjustable() && batch != running) {
        match can_roll_without_a_dip(deployment)
            .and_then(|()| batch_setting::patch(target, template, batch))
        {
            Ok(container) => {
                spec.insert("template".into(), json!({"spec": {"containers": [container]}}));
                spec.insert("strategy".into(), json!({"rollingUpdate": {"maxUnavailable": 0}}));
                notes.push(Note::normal(
                    "BatchChanged",
                    format!("Batch size from {running} to {batch}."),
                ));
            }
            Err(why) => {
                notes.push(Note::left_alone(format!("Batch size {batch} is not applied: {why}.")))
            }
        }
    }
    // During a rollout, Kubernetes would shrink the new pods and the old alike.
    let may_shrink = advised == 0 || (spec.is_empty() && !is_rolling(deployment));
    let present = replicas(deployment);
    if advised > present || (advised < present && may_shrink) {
        spec.insert("replicas".into(), json!(advised));
        notes.push(Note::scaled(present, advised));
    }
    let metadata = json!({"resourceVersion": deployment.metadata.resource_version});
    Change { patch: (!spec.is_empty()).then(|| json!({"metadata": metadata, "spec": spec})), notes }
}

fn can_roll_without_a_dip(deployment: &Deployment) -> Result<(), String> {
    let strategy = deployment.spec.as_ref().and_then(|spec| spec.strategy.as_ref());
    let surge = strategy.and_then(|strategy| strategy.rolling_update.as_ref()?.max_surge.as_ref());
    match surge {
        None => Err("the strategy is not RollingUpdate, so every pod would stop".to_owned()),
        Some(IntOrString::Int(0)) => Err("maxSurge is 0, so capacity would dip".to_owned()),
        Some(IntOrString::String(share)) if share == "0%" => {
            Err("maxSurge is 0%, so capacity would dip".to_owned())
        }
        Some(_) => Ok(()),
    }
}
