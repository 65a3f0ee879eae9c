//! `trimtab operate`: reports the load and the targets' pods, and applies the decision that comes back.
//!
//! It acts only on the answer to its own report. While the service is away, all that it does is keep
//! the last weights on the pools that have a pod ready.

mod batch_setting;
mod counters;
mod deployment;
mod events;
mod load;
mod route;
mod routes;
mod targets;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Context;
use kube::api::{ApiResource, GroupVersionKind, PatchParams};

use crate::clients::trimtab::{Trimtab, answer};
use crate::controller::{
    Decision, OPERATOR, Observation, Pods, RunningPool, StageObservation, draining_targets,
    running_pools,
};
use crate::formats::path_segment;
use crate::pipeline::{PipelineSpec, RateKind, Scaler, StageSpec, Target};
use counters::Load;
use events::Events;
use load::Loads;
use routes::Routed;
use targets::Cluster;

/// A service that hangs must not keep the routes from being looked after.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);

pub struct Operator {
    trimtab: Trimtab,
    client: kube::Client,
    namespace: String,
    dry_run: bool,
    events: Events,
    loads: Loads,
    resources: HashMap<GroupVersionKind, ApiResource>,
    /// As last heard from the service. The decisions are by pipeline.
    pipelines: Vec<PipelineSpec>,
    decisions: HashMap<String, Decision>,
}

/// What one round has read.
struct Round<'a> {
    /// By kind and name.
    claims: HashMap<(&'a str, &'a str), usize>,
    cluster: Cluster,
    /// Whether the service answers.
    is_served: bool,
}

impl Round<'_> {
    /// How many pipelines have it as a target.
    fn claims(&self, target: &Target) -> usize {
        self.claims.get(&(target.kind_name(), target.name())).copied().unwrap_or(0)
    }
}

fn patch_options() -> PatchParams {
    PatchParams { field_manager: Some("trimtab".into()), ..Default::default() }
}

/// The API server's own words. `right` is the chart's value that would allow the request.
fn refused(error: kube::Error, right: &str) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if status.code == 403 => {
            anyhow::anyhow!(
                "the operator's Role does not allow it; see `operator.{right}` in the chart"
            )
        }
        kube::Error::Api(status) => anyhow::anyhow!("{}", status.message),
        other => other.into(),
    }
}

/// False if the object has changed since it was read. The next round looks again.
fn unless_changed<T>(patched: kube::Result<T>, name: &str, right: &str) -> anyhow::Result<bool> {
    match patched {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
        Err(error) => Err(refused(error, right).context(format!("cannot change `{name}`"))),
        Ok(_) => Ok(true),
    }
}

impl Operator {
    /// It looks for the pods that count the load in `readable`, and in its own namespace.
    pub fn new(
        trimtab: Trimtab,
        client: kube::Client,
        namespace: String,
        readable: &[String],
        dry_run: bool,
    ) -> Self {
        Self {
            events: Events::new(client.clone(), dry_run),
            loads: Loads::new(
                client.clone(),
                [readable, std::slice::from_ref(&namespace)].concat(),
            ),
            resources: HashMap::new(),
            pipelines: Vec::new(),
            decisions: HashMap::new(),
            trimtab,
            client,
            namespace,
            dry_run,
        }
    }

    /// One pass over the namespace's pipelines. Returns what went wrong, if anything.
    pub async fn round(&mut self) -> anyhow::Result<Vec<String>> {
        let heard = tokio::time::timeout(ANSWER_WITHIN, self.hear_from_the_service()).await;
        let heard = heard.context("trimtab does not answer").flatten();
        let mut problems =
            Vec::from_iter(heard.err().map(|error| format!("nothing is decided: {error:#}")));
        let (pipelines, earlier) = (self.pipelines.clone(), self.decisions.clone());
        let present = pipelines.iter().flat_map(PipelineSpec::targets).map(|(_, target)| target);
        let removed = earlier.values().flat_map(|decision| &decision.removed_targets);
        let targets = Vec::from_iter(present.chain(removed.map(|removed| &removed.target)));
        let scales =
            pipelines.iter().any(|pipeline| pipeline.scaled_by(Scaler::Operator).is_some());
        let cluster =
            self.read_cluster(&targets, scales).await.context("cannot read the cluster")?;
        let mut claims = HashMap::new();
        for (_, target) in pipelines.iter().flat_map(PipelineSpec::targets) {
            *claims.entry((target.kind_name(), target.name())).or_default() += 1;
        }
        let round = Round { claims, cluster, is_served: problems.is_empty() };
        let mut readings = self.loads.read(&pipelines, &earlier).await;
        for pipeline in &pipelines {
            let reading = readings.remove(&pipeline.name).unwrap_or_default();
            let mut errors =
                Vec::from_iter(reading.problem.map(|error| error.context("its load is not known")));
            self.operate(pipeline, &round, earlier.get(&pipeline.name), reading.load, &mut errors)
                .await;
            problems.extend(
                errors.iter().map(|error| format!("pipeline `{}`: {error:#}", pipeline.name)),
            );
        }
        Ok(problems)
    }

    /// Decisions are read for the variant that in-place callers use, and the removed targets. A
    /// pipeline may have none yet; any other failure shows when its pods are reported.
    async fn hear_from_the_service(&mut self) -> anyhow::Result<()> {
        let filter = [("namespace", self.namespace.as_str())];
        self.pipelines = self.trimtab.all("/v1/pipelines", &filter).await?;
        self.pipelines.retain(PipelineSpec::needs_the_operator);
        self.decisions
            .retain(|name, _| self.pipelines.iter().any(|pipeline| pipeline.name == *name));
        for PipelineSpec { name, .. } in &self.pipelines {
            let path = format!("/v1/pipelines/{}/decision", path_segment(name));
            if let Ok(decision) = answer(self.trimtab.get(&path)).await {
                self.decisions.insert(name.clone(), decision);
            }
        }
        Ok(())
    }

    async fn operate(
        &mut self,
        pipeline: &PipelineSpec,
        round: &Round<'_>,
        earlier: Option<&Decision>,
        load: Option<Load>,
        errors: &mut Vec<anyhow::Error>,
    ) {
        let (mut stages, mut routes) = (Vec::new(), Vec::new());
        for stage in &pipeline.stages {
            let mut seen = StageObservation { name: stage.name.clone(), ..Default::default() };
            match pods_of(stage, round, earlier) {
                Err(error) => errors.push(error),
                Ok(pods) => {
                    let routed = self.read_route(stage, in_the_route(stage, round, earlier)).await;
                    let routed = routed.map_err(|error| errors.push(error)).unwrap_or_default();
                    seen.pools = Some(pools(stage, &pods, earlier, routed.as_ref()));
                    let is_shared = stage.targets.iter().any(|target| round.claims(target) > 1);
                    routes.extend(routed.filter(|_| !is_shared));
                }
            }
            stages.push(seen);
        }
        let decision = match round.is_served {
            true => {
                self.report(pipeline, stages, load).await.map_err(|error| errors.push(error)).ok()
            }
            false => None,
        };
        self.decisions.extend(decision.clone().map(|decision| (pipeline.name.clone(), decision)));
        // Traffic leaves a pool before its pods do.
        for routed in &routes {
            errors.extend(self.write_route(routed, decision.as_ref().or(earlier)).await.err());
        }
        let Some(decision) = decision.filter(|_| pipeline.scaled_by(Scaler::Operator).is_some())
        else {
            return;
        };
        for (stage, target) in pipeline.targets() {
            let batch = decision.pool_of(stage, target).map(|pool| pool.batch);
            let scaled = match decision.replicas_of(stage, target) {
                Ok(count) => {
                    self.scale(target, (count, batch), &round.cluster, round.claims(target) > 1)
                        .await
                }
                Err(error) => Err(error.into()),
            };
            errors.extend(scaled.err());
        }
        for removed in &decision.removed_targets {
            let target = &removed.target;
            if round.claims(target) == 0 && matches!(round.cluster.pods(target), Ok(Some(_))) {
                errors.extend(
                    self.scale(target, (removed.replicas, None), &round.cluster, false).await.err(),
                );
            }
        }
    }

    async fn report(
        &self,
        pipeline: &PipelineSpec,
        mut stages: Vec<StageObservation>,
        load: Option<Load>,
    ) -> anyhow::Result<Decision> {
        let first = &pipeline.stages[0];
        if first.queries.as_ref().is_none_or(|queries| queries.backlog.is_none()) {
            stages[0].backlog = load.and_then(|load| load.backlog);
        }
        let observation = Observation {
            source: OPERATOR.to_owned(),
            rate_rps: load.map(|load| load.rate_rps / first.fanout),
            window_s: load.map(|load| load.window_s),
            // With no pod to serve them, none of these metrics counts a request.
            rate_kind: RateKind::Completed,
            stages,
            ..Observation::default()
        };
        let path = format!("/v1/pipelines/{}/observations", path_segment(&pipeline.name));
        answer(self.trimtab.post(&path).timeout(ANSWER_WITHIN).json(&observation)).await
    }
}

fn pods_of<'a>(
    stage: &'a StageSpec,
    round: &Round,
    earlier: Option<&'a Decision>,
) -> anyhow::Result<Vec<(&'a Target, Pods)>> {
    let draining = draining_targets(stage, earlier).filter(|target| round.claims(target) == 0);
    let mut pods = Vec::new();
    for target in stage.targets.iter().chain(draining) {
        pods.extend(round.cluster.pods(target)?.into_iter().flatten().map(|own| (target, own)));
    }
    Ok(pods)
}

/// The targets that the route may have, with the pods that are ready and are to stay.
fn in_the_route<'a>(
    stage: &'a StageSpec,
    round: &Round,
    earlier: Option<&'a Decision>,
) -> Vec<(&'a Target, u32)> {
    let ready = |target: &Target| -> u32 {
        round.cluster.pods(target).into_iter().flatten().flatten().map(|pods| pods.ready).sum()
    };
    let mut targets = Vec::from_iter(stage.targets.iter().map(|target| (target, ready(target))));
    for removed in earlier.iter().flat_map(|decision| &decision.removed_targets) {
        let target = &removed.target;
        let has_its_own = targets.iter().all(|(other, _)| other.service != target.service);
        if removed.stage == stage.name && has_its_own && round.claims(target) == 0 {
            targets.push((target, ready(target).min(removed.replicas)));
        }
    }
    targets
}

/// A stage's report, with what its route does now.
fn pools(
    stage: &StageSpec,
    pods: &[(&Target, Pods)],
    earlier: Option<&Decision>,
    routed: Option<&Routed>,
) -> Vec<RunningPool> {
    let mut pools = running_pools(stage, pods, earlier);
    let Some(routed) = routed else { return pools };
    for pool in &mut pools {
        let key = stage.target_key(&pool.model, &pool.hardware);
        let Some((target, _)) = pods.iter().find(|(target, _)| target.runs(key)) else { continue };
        // During a rollout, the pods of two batch sizes share one Service.
        let own = pods.iter().filter(|(other, _)| other.is_same_object(target));
        let part =
            f64::from(pool.ready) / f64::from(own.map(|(_, pods)| pods.ready).sum::<u32>().max(1));
        pool.weight = Some(part * routed.weight_of(target));
        if let Some(model) = routed.model().filter(|model| target.serves(model)) {
            model.clone_into(&mut pool.model);
        }
    }
    pools
}
