//! Turns a pipeline's Prometheus queries into an observation.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use serde::Serialize;
use utoipa::ToSchema;

use super::Service;
use super::chores::Chores;
use crate::bounds::{BACKLOG, LATENCY_MS, MEAN_BATCH, RATE_RPS, check_range};
use crate::clients::prometheus::Prometheus;
use crate::controller::{Event, Observation, Pods, StageObservation, running_pools, seconds};
use crate::error::{Error, Result};
use crate::formats::prometheus::{STALE_S, single};
use crate::pipeline::{Pipeline, Scaler, Stage, Target};

/// What one query gave: a value, or else the problem.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct QueryOutcome {
    /// The query's field in the pipeline, or `pods` for kube-state-metrics' ready pods.
    pub name: &'static str,
    pub stage: Option<String>,
    pub query: String,
    pub value: Option<f64>,
    pub problem: Option<String>,
}

struct Poll<'a> {
    prometheus: &'a Prometheus,
    outcomes: Vec<QueryOutcome>,
}

impl Poll<'_> {
    fn record(
        &mut self,
        name: &'static str,
        stage: Option<&Stage>,
        query: &str,
        value: Result<f64>,
    ) {
        self.outcomes.push(QueryOutcome {
            name,
            stage: stage.map(|stage| stage.name.clone()),
            query: query.to_owned(),
            value: value.clone().ok(),
            problem: value.err().map(|error| error.message),
        });
    }

    async fn number(
        &mut self,
        name: &'static str,
        stage: Option<&Stage>,
        query: Option<&String>,
        range: RangeInclusive<f64>,
    ) -> Option<f64> {
        let series = self.prometheus.query(query?).await;
        let value = series.and_then(|series| single(&series, seconds(Utc::now())));
        let value = value.and_then(|value| check_range(name, value, range).map(|()| value));
        self.record(name, stage, query?, value.clone());
        value.ok()
    }

    async fn stage(&mut self, stage: &Stage) -> StageObservation {
        let mut seen = StageObservation { name: stage.name.clone(), ..StageObservation::default() };
        if let Some(queries) = &stage.queries {
            let (stage, service_ms) = (Some(stage), queries.service_ms.as_ref());
            seen.backlog = self.number("backlog", stage, queries.backlog.as_ref(), BACKLOG).await;
            seen.service_ms = self.number("service_ms", stage, service_ms, LATENCY_MS).await;
            seen.mean_batch =
                self.number("mean_batch", stage, queries.mean_batch.as_ref(), MEAN_BATCH).await;
        }
        seen
    }

    /// The pods of each target, or None if any is unknown: a missing series is not zero pods.
    async fn pods(&mut self, namespace: &str, stage: &Stage) -> Option<Vec<Pods>> {
        let query = pods_query(namespace, stage);
        let pods = self.prometheus.query(&query).await.and_then(|series| {
            let now = seconds(Utc::now());
            let mut counts = HashMap::new();
            for one in &series {
                let label = |name| one.metric.get(name).map_or("", String::as_str);
                counts.insert((label("deployment"), label("count")), one.value(now)? as u32);
            }
            let pods_of = |target: &Target| {
                let name = target.deployment.as_str();
                let missing =
                    || Error::invalid(format!("kube-state-metrics has nothing on `{name}`"));
                let count = |kind| counts.get(&(name, kind)).copied().ok_or_else(missing);
                let (ready, all) = (count("ready")?, count("spec")?.max(count("status")?));
                Ok(Pods { batch: target.batch, ready, pending: all.saturating_sub(ready) })
            };
            stage.targets.iter().map(pods_of).collect::<Result<Vec<_>>>()
        });
        let ready = pods.clone().map(|pods| pods.iter().map(|pods| f64::from(pods.ready)).sum());
        self.record("pods", Some(stage), &query, ready);
        pods.ok()
    }
}

/// The names are valid in Kubernetes, so only their dots need care.
fn pods_query(namespace: &str, stage: &Stage) -> String {
    let names: Vec<_> =
        stage.targets.iter().map(|target| target.deployment.replace('.', "[.]")).collect();
    let labels = format!("{{namespace=\"{namespace}\",deployment=~\"{}\"}}", names.join("|"));
    let counts = [
        ("spec", "spec_replicas"),
        ("status", "status_replicas"),
        ("ready", "status_replicas_ready"),
    ];
    let parts = counts.map(|(count, metric)| {
        let series = format!("kube_deployment_{metric}{labels}");
        let fresh = format!("{series} and time() - timestamp({series}) < {STALE_S}");
        format!("label_replace(max by (deployment) ({fresh}), \"count\", \"{count}\", \"\", \"\")")
    });
    parts.join(" or ")
}

impl Service {
    /// Runs the pipeline's queries, and stores nothing.
    pub async fn query(&self, pipeline: &Pipeline) -> Result<(Observation, Vec<QueryOutcome>)> {
        let prometheus = self.settings.prometheus.as_ref().ok_or_else(|| {
            Error::conflict("the service has no Prometheus; start it with --prometheus-url")
        })?;
        let mut poll = Poll { prometheus, outcomes: Vec::new() };
        let mut observation =
            Observation { source: "prometheus".to_owned(), ..Observation::default() };
        if let Some(queries) = &pipeline.queries {
            observation.rate_rps = poll.number("rate", None, Some(&queries.rate), RATE_RPS).await;
            observation.errors_rps =
                poll.number("errors", None, queries.errors.as_ref(), RATE_RPS).await;
            observation.rate_kind = queries.rate_kind;
            observation.window_s = Some(queries.window_s);
        }
        for stage in &pipeline.stages {
            let mut seen = poll.stage(stage).await;
            // The operator reports the pods of its own pipelines.
            if let Some(namespace) = pipeline.namespace_scaled_by(Scaler::Keda)
                && let Some(pods) = poll.pods(namespace, stage).await
            {
                let pods: Vec<_> = stage.targets.iter().zip(pods).collect();
                let committed = self.committed(&pipeline.name)?;
                seen.pools = Some(running_pools(stage, &pods, committed.state.decision.as_ref()));
            }
            observation.stages.push(seen);
        }
        Ok((observation, poll.outcomes))
    }

    /// Returns the queries' problems after the others' values are taken in.
    async fn poll(&self, name: &str) -> Result<()> {
        let pipeline = Arc::clone(&self.snapshot().entry(name)?.spec);
        let (observation, outcomes) = self.query(&pipeline).await?;
        let problems: Vec<String> = outcomes
            .iter()
            .filter_map(|outcome| {
                Some(format!("query `{}`: {}", outcome.name, outcome.problem.as_ref()?))
            })
            .collect();
        self.counters.query_failures.inc_by(problems.len() as u64);
        if problems.len() < outcomes.len() {
            self.step(name, Event::Observation(observation), Utc::now()).await?;
        }
        if problems.is_empty() { Ok(()) } else { Err(Error::invalid(problems.join("; "))) }
    }

    pub(super) fn start_polling(self: &Arc<Self>) {
        let list = |service: &Self| {
            let snapshot = service.snapshot();
            let pipelines = snapshot.pipelines.values().map(|entry| &entry.spec);
            let interval = |spec: &Pipeline| spec.poll_interval_s().map(Duration::from_secs_f64);
            // Without Prometheus, pods may well be pushed, and only a rate's query is worth a
            // warning.
            let pipelines = pipelines
                .filter(|spec| service.settings.prometheus.is_some() || spec.queries.is_some());
            pipelines.filter_map(|spec| Some((spec.name.clone(), interval(spec)?))).collect()
        };
        Chores::start(self, "poll", list, |service, name| async move { service.poll(&name).await });
    }
}
