//! /metrics: every decision as gauges, beside the service's own figures.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::App;
use super::problem::Answer;
use crate::base::reason::Code;
use crate::controller::{Decision, HealthState, RemovedTarget};
use crate::pipeline::PipelineSpec;
use crate::service::{Grants, Lane, MemberGrant, Service, Status};
use crate::snapshot::Snapshot;

/// Metrics for Prometheus
#[utoipa::path(
    get, path = "/metrics", tag = "service",
    responses((status = OK, body = String, content_type = "application/openmetrics-text")),
)]
pub async fn metrics(State(app): State<App>) -> Answer<impl IntoResponse> {
    let service = Arc::clone(&app);
    let text = app.executor.run(Lane::Reports, move || Ok(render(&service))).await?;
    Ok((
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        text,
    ))
}

fn render(service: &Service) -> String {
    let snapshot = service.snapshot();
    let mut registry = Registry::with_prefix("trimtab");
    let gauges = [
        ("revision", "The last write that this instance has seen", snapshot.revision),
        ("pipelines", "Stored pipelines", snapshot.pipelines.len() as i64),
        ("profiles", "Measured profiles", snapshot.catalog.series.len() as i64),
        ("database_up", "1 while Postgres takes writes", service.store.outage().is_none().into()),
    ];
    for (name, help, value) in gauges {
        registry.register(name, help, ConstGauge::new(value));
    }
    let counters = &service.counters;
    registry.register("http_requests", "Requests answered", counters.requests.clone());
    registry.register(
        "query_failures",
        "Prometheus queries that gave no value",
        counters.query_failures.clone(),
    );
    registry.register(
        "task_failing",
        "1 while a background task's last round failed",
        counters.failing_tasks.clone(),
    );
    let pipelines = snapshot.pipelines.values().filter_map(|entry| {
        Some((Arc::clone(&entry.spec), service.status(&entry.spec.name).ok()?))
    });
    let pipelines = pipelines.collect();
    let budgets =
        snapshot.budgets.values().map(|it| (it.name.clone(), service.grants(it))).collect();
    registry.register_collector(Box::new(Decisions { pipelines, snapshot }));
    registry.register_collector(Box::new(Budgets(budgets)));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .expect("a String takes any text");
    text
}

#[derive(Debug)]
struct Decisions {
    pipelines: Vec<(Arc<PipelineSpec>, Status)>,
    snapshot: Arc<Snapshot>,
}

type Figure = fn(&PipelineSpec, &Status) -> Option<f64>;

fn decision(status: &Status) -> Option<&Decision> {
    status.committed.state.decision.as_ref()
}

/// 1 or 0 for a pipeline that is meant to be running, and nothing for one that only plans.
fn if_running(pipeline: &PipelineSpec, status: &Status, holds: bool) -> Option<f64> {
    (status.committed.is_live() || pipeline.queries.is_some()).then_some(f64::from(holds))
}

const BY_PIPELINE: [(&str, &str, Figure); 9] = [
    ("rate_rps", "The load, smoothed", |_, status| decision(status)?.rate_rps),
    ("cost_per_hour", "What the decision costs", |_, status| Some(decision(status)?.cost_per_hour)),
    ("load_stale", "1 while the sizes are only being held", |pipeline, status| {
        if_running(pipeline, status, status.is_stale())
    }),
    ("stalled", "1 while the pipeline is not being decided", |pipeline, status| {
        if_running(pipeline, status, status.stall.is_some())
    }),
    ("infeasible", "1 while nothing within the limits holds the SLO", |_, status| {
        Some(f64::from(decision(status)?.has_reason(Code::Infeasible)))
    }),
    ("ready_capacity_rps", "The most that the ready replicas carry within the SLO", |_, status| {
        status.health()?.ready_capacity_rps
    }),
    ("allowance_left", "The share of the allowance of misses that is left", |_, status| {
        status.health()?.allowance_left
    }),
    ("check_failed", "1 while new decisions fail their check", |_, status| {
        Some(f64::from(decision(status)?.has_reason(Code::CheckFailed)))
    }),
    ("advice_not_applied", "1 while what runs differs from the decision", |_, status| {
        decision(status).map(|_| f64::from(status.committed.state.differs_from_advice()))
    }),
];

impl Decisions {
    /// A count goes from here when the replicas endpoint fails too.
    fn advice(&self) -> impl Iterator<Item = (&PipelineSpec, &Decision)> {
        let pipelines = self.pipelines.iter();
        pipelines.filter_map(|(pipeline, status)| Some((&**pipeline, status.advice().ok()?)))
    }
}

fn sample(
    family: &mut MetricEncoder,
    labels: &[(&str, &str)],
    value: Option<f64>,
) -> std::fmt::Result {
    value.map_or(Ok(()), |value| family.encode_family(&labels)?.encode_gauge(&value))
}

impl Collector for Decisions {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        for (name, help, figure) in BY_PIPELINE {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (pipeline, status) in &self.pipelines {
                sample(&mut family, &[("pipeline", &pipeline.name)], figure(pipeline, status))?;
            }
        }
        let help = "1 for the state that the SLO is in, by what really runs";
        let mut family = encoder.encode_descriptor("health", help, None, MetricType::Gauge)?;
        for (pipeline, status) in &self.pipelines {
            let present = status.health().map(|health| health.state);
            for (state, name) in HealthState::ALL {
                let labels = [("pipeline", pipeline.name.as_str()), ("state", name)];
                sample(&mut family, &labels, present.map(|present| f64::from(present == state)))?;
            }
        }
        let help = "The replicas that a stage should run, in all";
        let mut family =
            encoder.encode_descriptor("stage_replicas", help, None, MetricType::Gauge)?;
        for (pipeline, decision) in self.advice() {
            for stage in &pipeline.stages {
                let labels = [("pipeline", pipeline.name.as_str()), ("stage", &stage.name)];
                sample(
                    &mut family,
                    &labels,
                    decision.replicas(stage, Default::default()).ok().map(f64::from),
                )?;
            }
        }
        let help = "The replicas that a Deployment should run";
        let mut family =
            encoder.encode_descriptor("target_replicas", help, None, MetricType::Gauge)?;
        for (pipeline, decision) in self.advice() {
            for (stage, target) in pipeline.targets() {
                let (name, deployment) = (pipeline.name.as_str(), target.name());
                let labels =
                    [("pipeline", name), ("stage", &stage.name), ("deployment", deployment)];
                sample(
                    &mut family,
                    &labels,
                    decision.replicas_of(stage, target).ok().map(f64::from),
                )?;
            }
            for RemovedTarget { stage, target, replicas } in &decision.removed_targets {
                let (name, deployment) = (pipeline.name.as_str(), target.name());
                let labels = [("pipeline", name), ("stage", stage), ("deployment", deployment)];
                let is_ours = self.snapshot.other_owner(pipeline, deployment).is_none();
                sample(&mut family, &labels, is_ours.then_some(f64::from(*replicas)))?;
            }
        }
        Ok(())
    }
}

/// By name.
#[derive(Debug)]
struct Budgets(Vec<(String, Grants)>);

type MemberFigure = fn(&MemberGrant) -> f64;
type Amounts = fn(&MemberGrant) -> &BTreeMap<String, f64>;

const BY_RESOURCE: [(&str, &str, Amounts); 2] = [
    ("budget_granted", "What a member may occupy now", |member| &member.granted),
    ("budget_used", "What a member's replicas use, starting and leaving ones too", |it| &it.used),
];

const BY_MEMBER: [(&str, &str, MemberFigure); 3] = [
    ("budget_short", "1 while the budget keeps a member from holding its SLO", |member| {
        member.is_short().into()
    }),
    ("budget_goal_given_up", "The share of its own goal that a member gives up", |member| {
        member.goal_given_up
    }),
    ("budget_stuck", "1 while a member keeps what it failed to release", |member| {
        member.stuck_until.is_some().into()
    }),
];

impl Budgets {
    fn members(&self) -> impl Iterator<Item = (&str, &MemberGrant)> {
        self.0
            .iter()
            .flat_map(|(name, all)| all.pipelines.iter().map(move |own| (name.as_str(), own)))
    }
}

impl Collector for Budgets {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let help = "What a budget's members may use together";
        let mut family =
            encoder.encode_descriptor("budget_limit", help, None, MetricType::Gauge)?;
        for (budget, grants) in &self.0 {
            for (resource, &most) in &grants.limits {
                sample(&mut family, &[("budget", budget), ("resource", resource)], Some(most))?;
            }
        }
        for (name, help, amounts) in BY_RESOURCE {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (budget, member) in self.members() {
                for (resource, &amount) in amounts(member) {
                    let labels =
                        [("budget", budget), ("pipeline", &member.name), ("resource", resource)];
                    sample(&mut family, &labels, Some(amount))?;
                }
            }
        }
        for (name, help, figure) in BY_MEMBER {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (budget, member) in self.members() {
                sample(
                    &mut family,
                    &[("budget", budget), ("pipeline", &member.name)],
                    Some(figure(member)),
                )?;
            }
        }
        Ok(())
    }
}
