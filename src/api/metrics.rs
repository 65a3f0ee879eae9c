//! /metrics: every decision as gauges, beside the service's own figures.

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
use crate::controller::Decision;
use crate::pipeline::Pipeline;
use crate::reason::Code;
use crate::service::{Committed, Lane, Service};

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
        ("database_up", "1 while Postgres answers", i64::from(service.store.away_for().is_none())),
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
    let pipelines = snapshot.pipelines.values().filter_map(|entry| {
        Some((Arc::clone(&entry.spec), service.committed(&entry.spec.name).ok()?))
    });
    let is_advice = service.check_advice_is_usable().is_ok();
    registry.register_collector(Box::new(Decisions { pipelines: pipelines.collect(), is_advice }));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .expect("a String takes any text");
    text
}

#[derive(Debug)]
struct Decisions {
    pipelines: Vec<(Arc<Pipeline>, Arc<Committed>)>,
    /// False once the replicas endpoint fails too.
    is_advice: bool,
}

type Figure = fn(&Pipeline, &crate::controller::State) -> Option<f64>;

const BY_PIPELINE: [(&str, &str, Figure); 5] = [
    ("rate_rps", "The load, smoothed", |_, state| state.decision.as_ref()?.rate_rps),
    ("cost_per_hour", "What the decision costs", |_, state| {
        Some(state.decision.as_ref()?.cost_per_hour)
    }),
    ("load_stale", "1 while no fresh rate is known", |pipeline, state| match &state.decision {
        Some(decision) => Some(f64::from(decision.stale)),
        None => pipeline.queries.is_some().then_some(1.0),
    }),
    ("infeasible", "1 while nothing within the limits holds the SLO", |_, state| {
        Some(f64::from(state.decision.as_ref()?.has_reason(Code::Infeasible)))
    }),
    ("advice_not_applied", "1 while what runs differs from the decision", |_, state| {
        state.decision.as_ref().map(|_| f64::from(state.differs_from_advice()))
    }),
];

impl Decisions {
    fn advice(&self) -> impl Iterator<Item = (&Pipeline, &Decision)> {
        let usable = self.pipelines.iter().filter(|_| self.is_advice);
        usable.filter_map(|(pipeline, committed)| {
            Some((&**pipeline, committed.state.decision.as_ref()?))
        })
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
            for (pipeline, committed) in &self.pipelines {
                sample(
                    &mut family,
                    &[("pipeline", &pipeline.name)],
                    figure(pipeline, &committed.state),
                )?;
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
                    decision.replicas(stage, None, None).ok().map(f64::from),
                )?;
            }
        }
        let help = "The replicas that a Deployment should run";
        let mut family =
            encoder.encode_descriptor("target_replicas", help, None, MetricType::Gauge)?;
        for (pipeline, decision) in self.advice() {
            for (stage, target) in pipeline.targets() {
                let (name, deployment) = (pipeline.name.as_str(), target.deployment.as_str());
                let labels =
                    [("pipeline", name), ("stage", &stage.name), ("deployment", deployment)];
                sample(
                    &mut family,
                    &labels,
                    decision.replicas_of(stage, target).ok().map(f64::from),
                )?;
            }
        }
        Ok(())
    }
}
