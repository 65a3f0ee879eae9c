//! Turns a pipeline's Prometheus queries into an observation.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use serde::Serialize;
use utoipa::ToSchema;

use super::Service;
use super::chores::Chores;
use crate::base::bounds::{
    BACKLOG, LATENCY_MS, MEAN_BATCH, MEAN_TOKENS, RATE_RPS, SHARE, check_range,
};
use crate::base::error::{Error, Result};
use crate::clients::prometheus::Prometheus;
use crate::controller::{
    Event, Observation, PROMETHEUS, RunningPool, StageObservation, State, draining_targets,
    running_pools, seconds,
};
use crate::formats::prometheus::NOT_A_NUMBER;
use crate::formats::promql::{self, Checked, Prepared};
use crate::kubernetes::kube_state::{self, Counts};
use crate::pipeline::{Kubernetes, PipelineSpec, Scaler, StageSpec};

const GAP: &str = "samples are missing from its range, as scrapes failed or the store lags, so it \
                   may be too low; it counts only if it shows a rise";

/// What one query gave: a value, or the problem. A rate that may be too low can have both.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct QueryOutcome {
    /// The query's field in the pipeline, or `pods` for kube-state-metrics' ready pods.
    pub name: &'static str,
    pub stage: Option<String>,
    pub query: String,
    pub value: Option<f64>,
    pub problem: Option<String>,
    /// What could make the value wrong without being noticed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caveat: Option<String>,
}

struct Poll<'a> {
    prometheus: &'a Prometheus,
    state: &'a State,
    outcomes: Vec<QueryOutcome>,
}

impl Poll<'_> {
    fn record(
        &mut self,
        name: &'static str,
        stage: Option<&StageSpec>,
        query: &str,
        value: Result<f64>,
    ) {
        self.outcomes.push(QueryOutcome {
            name,
            stage: stage.map(|stage| stage.name.clone()),
            query: query.to_owned(),
            value: value.clone().ok(),
            problem: value.err().map(|error| error.message),
            caveat: None,
        });
    }

    async fn checked(
        &self,
        name: &str,
        query: Result<Prepared>,
        range: RangeInclusive<f64>,
    ) -> Result<Checked> {
        let series = self.prometheus.query(&query?.query).await?;
        let checked = promql::checked(series, seconds(Utc::now()))?;
        check_range(name, checked.value, range).map(|()| checked)
    }

    async fn number(
        &mut self,
        name: &'static str,
        stage: Option<&StageSpec>,
        query: Option<&String>,
        range: RangeInclusive<f64>,
    ) -> Option<f64> {
        let prepared = promql::with_checks(query?, false);
        let value = self.checked(name, prepared, range).await.map(|checked| checked.value);
        self.record(name, stage, query?, value.clone());
        value.ok()
    }

    /// A figure over requests is NaN while none ends, which is no problem of the query's.
    async fn mean(
        &mut self,
        name: &'static str,
        stage: Option<&StageSpec>,
        query: Option<&String>,
        range: RangeInclusive<f64>,
    ) -> Option<f64> {
        let value = self.number(name, stage, Some(query?), range).await;
        if let Some(outcome) = self.outcomes.last_mut()
            && outcome.problem.take_if(|problem| problem == NOT_A_NUMBER).is_some()
        {
            outcome.caveat = Some("it is NaN, as it is while no request ends".to_owned());
        }
        value
    }

    /// A rate with a gap is a lower bound: it may add replicas, but must never take any away.
    async fn rate(&mut self, query: &str) -> Option<f64> {
        let prepared = promql::with_checks(query, true);
        let blind_spot = prepared.as_ref().ok().and_then(|prepared| prepared.blind_spot);
        let caveat =
            blind_spot.map(|why| format!("{why}, so failing scrapes would read as less load"));
        let (value, problem) = match self.checked("rate", prepared, RATE_RPS).await {
            Ok(Checked { value, has_gap: false }) => (Some(value), None),
            Ok(Checked { value, has_gap: true }) => {
                let is_a_rise = self.state.last_rate_rps().is_some_and(|last| value >= last);
                (is_a_rise.then_some(value), Some(GAP.to_owned()))
            }
            Err(error) => (None, Some(error.message)),
        };
        let query = query.to_owned();
        self.outcomes.push(QueryOutcome {
            name: "rate",
            stage: None,
            query,
            value,
            problem,
            caveat,
        });
        value
    }

    async fn stage(&mut self, stage: &StageSpec) -> StageObservation {
        let mut seen = StageObservation { name: stage.name.clone(), ..StageObservation::default() };
        if let Some(queries) = &stage.queries {
            let (stage, service_ms) = (Some(stage), queries.service_ms.as_ref());
            seen.backlog = self.number("backlog", stage, queries.backlog.as_ref(), BACKLOG).await;
            seen.service_ms = self.number("service_ms", stage, service_ms, LATENCY_MS).await;
            seen.service_weighting = queries.weighting();
            seen.mean_batch =
                self.number("mean_batch", stage, queries.mean_batch.as_ref(), MEAN_BATCH).await;
            seen.prompt_tokens = self
                .mean("prompt_tokens", stage, queries.prompt_tokens.as_ref(), MEAN_TOKENS)
                .await;
            seen.output_tokens = self
                .mean("output_tokens", stage, queries.output_tokens.as_ref(), MEAN_TOKENS)
                .await;
        }
        seen
    }

    /// What runs for the stage, or None if any target's pods are unknown.
    async fn pools(
        &mut self,
        kubernetes: &Kubernetes,
        stage: &StageSpec,
    ) -> Option<Vec<RunningPool>> {
        let decision = self.state.decision.as_ref();
        let draining = || draining_targets(stage, decision);
        let targets = Vec::from_iter(stage.targets.iter().chain(draining()));
        let query = kube_state::query(kubernetes, &targets);
        let series = match kube_state::check_kinds(&stage.targets) {
            Ok(()) => self.prometheus.query(&query).await,
            Err(error) => Err(error),
        };
        let pools = series.and_then(|series| {
            let (counts, mut pods) = (Counts::of(&series, seconds(Utc::now()))?, Vec::new());
            for target in &stage.targets {
                pods.push((target, counts.pods(target)?));
            }
            // A removed target's Deployment may be gone already.
            pods.extend(draining().filter_map(|target| Some((target, counts.pods(target).ok()?))));
            Ok(running_pools(stage, &pods, decision))
        });
        let ready = pools.clone().map(|all| all.iter().map(|pool| f64::from(pool.ready)).sum());
        self.record("pods", Some(stage), &query, ready);
        pools.ok()
    }
}

impl Service {
    pub(super) fn prometheus(&self) -> Result<&Prometheus> {
        let missing =
            || Error::conflict("the service has no Prometheus; start it with --prometheus-url");
        self.settings.prometheus.as_ref().ok_or_else(missing)
    }

    /// Runs the pipeline's queries, and stores nothing.
    pub async fn query(&self, pipeline: &PipelineSpec) -> Result<(Observation, Vec<QueryOutcome>)> {
        let prometheus = self.prometheus()?;
        let committed = self.committed(&pipeline.name)?;
        let mut poll = Poll { prometheus, state: &committed.state, outcomes: Vec::new() };
        let mut observation =
            Observation { source: PROMETHEUS.to_owned(), ..Observation::default() };
        if let Some(queries) = &pipeline.queries {
            observation.rate_rps = poll.rate(&queries.rate).await;
            observation.errors_rps =
                poll.number("errors", None, queries.errors.as_ref(), RATE_RPS).await;
            let any_time = || 0.0..=*LATENCY_MS.end();
            observation.latency_ms =
                poll.mean("latency_ms", None, queries.latency_ms.as_ref(), any_time()).await;
            observation.ttft_ms =
                poll.mean("ttft_ms", None, queries.ttft_ms.as_ref(), any_time()).await;
            observation.tpot_ms =
                poll.mean("tpot_ms", None, queries.tpot_ms.as_ref(), any_time()).await;
            observation.missed_share =
                poll.mean("missed_share", None, queries.missed_share.as_ref(), SHARE).await;
            observation.rate_kind = queries.rate_kind;
            observation.window_s = Some(queries.window_s);
        }
        for stage in &pipeline.stages {
            let mut seen = poll.stage(stage).await;
            // The operator sees pods sooner, and an older view must not follow its own.
            let is_ours = !poll.state.gets_pods_from_the_operator(seconds(Utc::now()));
            if let Some(kubernetes) = pipeline.scaled_by(Scaler::Keda).filter(|_| is_ours) {
                seen.pools = poll.pools(kubernetes, stage).await;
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
        if outcomes.iter().any(|outcome| outcome.value.is_some()) {
            self.step(name, Event::Observation(observation), Utc::now()).await?;
        }
        if problems.is_empty() { Ok(()) } else { Err(Error::invalid(problems.join("; "))) }
    }

    pub(super) fn start_polling(self: &Arc<Self>) {
        let list = |service: &Self| {
            let snapshot = service.snapshot();
            let pipelines = snapshot.pipelines.values().map(|entry| &entry.spec);
            let interval =
                |spec: &PipelineSpec| spec.poll_interval_s().map(Duration::from_secs_f64);
            // Without Prometheus, pods may well be pushed, and only a rate's query is worth a
            // warning.
            let pipelines = pipelines
                .filter(|spec| service.settings.prometheus.is_some() || spec.queries.is_some());
            pipelines.filter_map(|spec| Some((spec.name.clone(), interval(spec)?))).collect()
        };
        Chores::start(self, "poll", list, |service, name| async move { service.poll(&name).await });
    }
}
