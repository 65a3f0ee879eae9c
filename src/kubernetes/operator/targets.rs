//! Reads and scales the targets: Deployments, and anything else with a `/scale` subresource.

use std::collections::HashMap;

use anyhow::Context;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, ObjectMeta, Patch};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;

use super::deployment::{self, count};
use super::events::Note;
use super::{Operator, patch_options, refused, unless_changed};
use crate::controller::Pods;
use crate::pipeline::{Target, TargetKind};

const PAUSE_ANNOTATION: &str = "trimtab/paused";

/// The namespace, as read at the start of a round.
#[derive(Default)]
pub struct Cluster {
    deployments: HashMap<String, Deployment>,
    sets: Vec<ReplicaSet>,
    autoscalers: Vec<HorizontalPodAutoscaler>,
    /// Why those could not be read. Nothing is scaled then, but routes still are looked after.
    blind_spot: Option<String>,
    /// The other targets, by kind and name, or why they could not be read.
    others: HashMap<(String, String), Result<Option<Scalable>, String>>,
}

struct Scalable {
    resource: ApiResource,
    object: DynamicObject,
    replicas: u32,
    present: u32,
    ready: u32,
}

fn key(target: &Target) -> (String, String) {
    (target.kind_name().to_owned(), target.name().to_owned())
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub fn is_paused(metadata: &ObjectMeta) -> Option<String> {
    let value = metadata.annotations.as_ref()?.get(PAUSE_ANNOTATION)?;
    (value == "true").then(|| format!("it has the annotation `{PAUSE_ANNOTATION}`"))
}

impl Cluster {
    /// None if the target does not exist.
    pub fn pods(&self, target: &Target) -> anyhow::Result<Option<Vec<Pods>>> {
        if let Some(name) = target.deployment() {
            let found = self.deployments.get(&name);
            return Ok(found.map(|found| deployment::pods(target, found, &self.sets)));
        }
        let pods = |found: &Scalable| {
            let pending = found.replicas.max(found.present).saturating_sub(found.ready);
            vec![Pods { batch: target.batch, ready: found.ready, pending }]
        };
        Ok(self.other(target)?.map(pods))
    }

    fn other(&self, target: &Target) -> anyhow::Result<Option<&Scalable>> {
        let (kind, name) = key(target);
        match self.others.get(&key(target)) {
            Some(Err(cause)) => anyhow::bail!("cannot read the {kind} `{name}`: {cause}"),
            found => Ok(found.and_then(|found| found.as_ref().ok()?.as_ref())),
        }
    }

    /// Why the target is not ours to change, if it is not.
    fn other_owner(&self, target: &Target, metadata: &ObjectMeta) -> Option<String> {
        let scales_it = |autoscaler: &&HorizontalPodAutoscaler| {
            let scaled = autoscaler.spec.as_ref().map(|spec| &spec.scale_target_ref);
            scaled.is_some_and(|it| it.kind == target.kind_name() && it.name == target.name())
        };
        if let Some(autoscaler) = self.autoscalers.iter().find(scales_it) {
            return Some(format!(
                "the HorizontalPodAutoscaler `{}` scales it",
                autoscaler.name_any()
            ));
        }
        let mut owners = metadata.owner_references.iter().flatten();
        let owner = owners.find(|owner| owner.controller == Some(true));
        let controlled =
            owner.map(|owner| format!("the {} `{}` controls it", owner.kind, owner.name));
        controlled.or_else(|| is_paused(metadata))
    }
}

impl Operator {
    async fn list<K>(&self, options: &ListParams) -> kube::Result<Vec<K>>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
        K: Clone + std::fmt::Debug + serde::de::DeserializeOwned,
    {
        Ok(Api::<K>::namespaced(self.client.clone(), &self.namespace).list(options).await?.items)
    }

    /// It asks only for what these targets need, so a Role need allow no more.
    pub(super) async fn read_cluster(
        &mut self,
        targets: &[&Target],
        scales: bool,
    ) -> kube::Result<Cluster> {
        let (mut cluster, all) = (Cluster::default(), &ListParams::default());
        if targets.iter().any(|target| target.deployment().is_some()) {
            let deployments = self.list::<Deployment>(all).await?.into_iter();
            cluster.deployments = deployments.map(|found| (found.name_any(), found)).collect();
        }
        let rolls = |target: &&Target| {
            target.is_adjustable()
                && cluster.deployments.get(target.name()).is_some_and(deployment::is_rolling)
        };
        if targets.iter().any(rolls) {
            cluster.sets = self.list(all).await?;
        }
        if scales {
            match self.list(all).await {
                Ok(autoscalers) => cluster.autoscalers = autoscalers,
                Err(error) => cluster.blind_spot = Some(refused(error, "setsReplicas").to_string()),
            }
        }
        for target in targets.iter().filter(|target| target.deployment().is_none()) {
            let found = self.read_scalable(target).await.map_err(|error| format!("{error:#}"));
            cluster.others.insert(key(target), found);
        }
        Ok(cluster)
    }

    async fn read_scalable(&mut self, target: &Target) -> anyhow::Result<Option<Scalable>> {
        let (group, version) =
            target.api_version().rsplit_once('/').unwrap_or(("", target.api_version()));
        let kind = GroupVersionKind::gvk(group, version, target.kind_name());
        if !self.resources.contains_key(&kind) {
            let known = kube::discovery::pinned_kind(&self.client, &kind).await;
            let (resource, _) = known.with_context(|| {
                format!("the cluster does not show that kind in `{}`", target.api_version())
            })?;
            self.resources.insert(kind.clone(), resource);
        }
        let resource = self.resources[&kind].clone();
        let api =
            Api::<DynamicObject>::namespaced_with(self.client.clone(), &self.namespace, &resource);
        let found =
            api.get_opt(target.name()).await.map_err(|error| refused(error, "otherKinds"))?;
        let Some(object) = found else { return Ok(None) };
        let scale =
            api.get_scale(target.name()).await.map_err(|error| refused(error, "otherKinds"));
        let scale = scale.context("its /scale")?;
        let status = scale.status.unwrap_or_default();
        let stated = object.data["status"]["readyReplicas"].as_u64().map(|ready| ready as u32);
        let ready = match (stated, status.selector) {
            // A count of 0 is left out of a status.
            _ if stated.is_some() || target.kind() != TargetKind::Other => stated.unwrap_or(0),
            (_, Some(selector)) if !selector.is_empty() && status.replicas > 0 => {
                let pods = self.list::<Pod>(&ListParams::default().labels(&selector)).await;
                let pods = pods.map_err(|error| refused(error, "readsPods")).context("its pods")?;
                pods.iter().filter(|pod| is_ready(pod)).count() as u32
            }
            _ => 0,
        };
        let (replicas, present) =
            (count(scale.spec.and_then(|spec| spec.replicas)), count(Some(status.replicas)));
        Ok(Some(Scalable { resource, object, replicas, present, ready }))
    }

    /// `is_shared` if two pipelines name it.
    pub(super) async fn scale(
        &mut self,
        target: &Target,
        (replicas, batch): (u32, Option<u32>),
        cluster: &Cluster,
        is_shared: bool,
    ) -> anyhow::Result<()> {
        let (kind, name) = (target.kind_name(), target.name());
        if let Some(cause) = &cluster.blind_spot {
            anyhow::bail!("cannot see whether an HPA scales `{name}`: {cause}");
        }
        let (deployment, other) =
            (target.deployment().and(cluster.deployments.get(name)), cluster.other(target)?);
        let (reference, metadata): (ObjectReference, _) = match (deployment, other) {
            (Some(found), _) => (found.object_ref(&()), &found.metadata),
            (None, Some(found)) => {
                (found.object.object_ref(&found.resource), &found.object.metadata)
            }
            (None, None) => anyhow::bail!("there is no {kind} `{name}`"),
        };
        let why = (cluster.other_owner(target, metadata))
            .or_else(|| deployment.and_then(deployment::is_paused))
            .or_else(|| is_shared.then(|| "two pipelines name it".to_owned()));
        if let Some(why) = why {
            let message = format!("Trimtab leaves this {kind} alone: {why}.");
            return self.events.tell(&reference, Note::left_alone(message)).await;
        }
        let notes = match (deployment, other) {
            (Some(found), _) => {
                self.change_deployment(deployment::change(target, found, replicas, batch), name)
                    .await?
            }
            (None, Some(found)) if found.replicas != replicas => {
                self.change_scale(found, replicas).await?
            }
            _ => Vec::new(),
        };
        for note in notes {
            self.events.tell(&reference, note).await?;
        }
        Ok(())
    }

    async fn change_deployment(
        &self,
        change: deployment::Change,
        name: &str,
    ) -> anyhow::Result<Vec<Note>> {
        let Some(patch) = change.patch.filter(|_| !self.dry_run) else { return Ok(change.notes) };
        let api = Api::<Deployment>::namespaced(self.client.clone(), &self.namespace);
        let is_written = unless_changed(
            api.patch(name, &patch_options(), &Patch::Strategic(patch)).await,
            name,
            "setsReplicas",
        )?;
        Ok(if is_written { change.notes } else { Vec::new() })
    }

    async fn change_scale(&self, found: &Scalable, replicas: u32) -> anyhow::Result<Vec<Note>> {
        let api = Api::<DynamicObject>::namespaced_with(
            self.client.clone(),
            &self.namespace,
            &found.resource,
        );
        let (name, version) = (found.object.name_any(), &found.object.metadata.resource_version);
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": version}, "spec": {"replicas": replicas}}),
        );
        let is_written = self.dry_run
            || unless_changed(
                api.patch_scale(&name, &patch_options(), &patch).await,
                &name,
                "setsReplicas",
            )?;
        Ok(Vec::from_iter(is_written.then(|| Note::scaled(found.replicas, replicas))))
    }
}
