//! `trimtab operate`: reports the targets' pods, and applies the decision that comes back.
//!
//! It acts only on the answer to its own report, so while the service is away it changes nothing.

mod batch_setting;
mod deployment;
mod events;

use std::collections::HashMap;

use anyhow::Context;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};

use crate::clients::trimtab::{Trimtab, answer};
use crate::controller::{
    Decision, Observation, RemovedTarget, StageObservation, draining_targets, running_pools,
};
use crate::formats::path_segment;
use crate::pipeline::{PipelineSpec, StageSpec, Target, TargetKind};
use events::{Events, Note};

pub struct Operator {
    trimtab: Trimtab,
    client: kube::Client,
    namespace: String,
    dry_run: bool,
    events: Events,
}

/// The namespace, as read at the start of a round.
struct Cluster {
    deployments: HashMap<String, Deployment>,
    sets: Vec<ReplicaSet>,
    autoscalers: Vec<HorizontalPodAutoscaler>,
    /// How many targets name each Deployment.
    claims: HashMap<String, usize>,
}

impl Cluster {
    /// Whether the Deployment exists, and no pipeline has it as a target.
    fn has_unclaimed(&self, name: &str) -> bool {
        self.deployments.contains_key(name) && !self.claims.contains_key(name)
    }
}

impl Operator {
    pub fn new(trimtab: Trimtab, client: kube::Client, namespace: String, dry_run: bool) -> Self {
        let events = Events::new(client.clone(), dry_run);
        Self { trimtab, client, namespace, dry_run, events }
    }

    /// One pass over the namespace's pipelines. Returns what went wrong, if anything.
    pub async fn round(&mut self) -> anyhow::Result<Vec<String>> {
        let filter = [("namespace", self.namespace.as_str()), ("scaler", "operator")];
        let pipelines: Vec<PipelineSpec> = self.trimtab.all("/v1/pipelines", &filter).await?;
        let mut problems = Vec::new();
        if pipelines.is_empty() {
            return Ok(problems);
        }
        let mut earlier = self.decisions(&pipelines).await;
        let cluster = self.read_cluster(&pipelines, &earlier).await;
        let cluster = cluster.context("cannot read the cluster")?;
        for pipeline in &pipelines {
            let mut note =
                |error| problems.push(format!("pipeline `{}`: {error:#}", pipeline.name));
            match self.report(pipeline, &cluster, earlier.remove(&pipeline.name)).await {
                Err(error) => note(error),
                Ok(decision) => {
                    for (stage, target) in pipeline.targets() {
                        let batch = decision.pool_of(stage, target).map(|pool| pool.batch);
                        let applied = match decision.replicas_of(stage, target) {
                            Ok(replicas) => self.apply(target, replicas, batch, &cluster).await,
                            Err(error) => Err(error.into()),
                        };
                        applied.unwrap_or_else(&mut note);
                    }
                    for RemovedTarget { target, replicas, .. } in &decision.removed_targets {
                        if cluster.has_unclaimed(target.name()) {
                            let applied = self.apply(target, *replicas, None, &cluster).await;
                            applied.unwrap_or_else(&mut note);
                        }
                    }
                }
            }
        }
        Ok(problems)
    }

    /// For the variant that in-place callers use, and the removed targets. A pipeline may have no
    /// decision yet; any other failure shows when its pods are reported.
    async fn decisions(&self, pipelines: &[PipelineSpec]) -> HashMap<String, Decision> {
        let mut decisions = HashMap::new();
        for PipelineSpec { name, .. } in pipelines {
            let path = format!("/v1/pipelines/{}/decision", path_segment(name));
            if let Ok(decision) = answer(self.trimtab.get(&path)).await {
                decisions.insert(name.clone(), decision);
            }
        }
        decisions
    }

    async fn list<K>(&self) -> kube::Result<Vec<K>>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
        K: Clone + std::fmt::Debug + serde::de::DeserializeOwned,
    {
        let api = Api::<K>::namespaced(self.client.clone(), &self.namespace);
        Ok(api.list(&ListParams::default()).await?.items)
    }

    async fn read_cluster(
        &self,
        pipelines: &[PipelineSpec],
        earlier: &HashMap<String, Decision>,
    ) -> kube::Result<Cluster> {
        let deployments = self.list::<Deployment>().await?.into_iter();
        let deployments: HashMap<_, _> =
            deployments.map(|found| (found.name_any(), found)).collect();
        let (mut claims, mut any_rolls) = (HashMap::new(), false);
        let targets = || pipelines.iter().flat_map(PipelineSpec::targets).map(|(_, target)| target);
        targets().for_each(|target| *claims.entry(target.name().to_owned()).or_default() += 1);
        let removed = earlier.values().flat_map(|decision| &decision.removed_targets);
        for target in targets().chain(removed.map(|removed| &removed.target)) {
            let found = deployments.get(target.name());
            any_rolls |= target.is_adjustable() && found.is_some_and(deployment::is_rolling);
        }
        let sets = if any_rolls { self.list().await? } else { Vec::new() };
        Ok(Cluster { deployments, sets, autoscalers: self.list().await?, claims })
    }

    async fn report(
        &self,
        pipeline: &PipelineSpec,
        cluster: &Cluster,
        earlier: Option<Decision>,
    ) -> anyhow::Result<Decision> {
        let observe = |stage: &StageSpec| {
            let mut pods = Vec::new();
            let draining = draining_targets(stage, earlier.as_ref());
            let draining = draining.filter(|target| cluster.has_unclaimed(target.name()));
            for target in stage.targets.iter().chain(draining) {
                let Some(found) = cluster.deployments.get(target.name()) else { continue };
                let own = deployment::pods(target, found, &cluster.sets);
                pods.extend(own.into_iter().map(|pods| (target, pods)));
            }
            let pools = Some(running_pools(stage, &pods, earlier.as_ref()));
            StageObservation { name: stage.name.clone(), pools, ..StageObservation::default() }
        };
        let stages = pipeline.stages.iter().map(observe).collect();
        let observation =
            Observation { source: "operator".to_owned(), stages, ..Observation::default() };
        let path = format!("/v1/pipelines/{}/observations", path_segment(&pipeline.name));
        answer(self.trimtab.post(&path).json(&observation)).await
    }

    async fn apply(
        &mut self,
        target: &Target,
        replicas: u32,
        batch: Option<u32>,
        cluster: &Cluster,
    ) -> anyhow::Result<()> {
        let (kind, name) = (target.kind(), target.name());
        let found = match kind {
            TargetKind::Deployment => cluster.deployments.get(name),
        };
        let found = found.with_context(|| format!("there is no {kind} `{name}`"))?;
        let shared =
            (cluster.claims.get(name) > Some(&1)).then(|| "two pipelines name it".to_owned());
        if let Some(why) = deployment::other_owner(found, &cluster.autoscalers).or(shared) {
            let message = format!("Trimtab leaves this {kind} alone: {why}.");
            return self.events.tell(found, Note::left_alone(message)).await;
        }
        let change = deployment::change(target, found, replicas, batch);
        if let Some(patch) = change.patch.filter(|_| !self.dry_run) {
            let api = Api::<Deployment>::namespaced(self.client.clone(), &self.namespace);
            let options =
                PatchParams { field_manager: Some("trimtab".into()), ..Default::default() };
            match api.patch(name, &options, &Patch::Strategic(patch)).await {
                // It changed since it was read. The next round looks again.
                Err(kube::Error::Api(status)) if status.code == 409 => return Ok(()),
                outcome => outcome.with_context(|| format!("cannot change `{name}`"))?,
            };
        }
        for note in change.notes {
            self.events.tell(found, note).await?;
        }
        Ok(())
    }
}
