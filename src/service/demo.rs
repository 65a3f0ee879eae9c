//! `--demo`: a catalog and three pipelines, one of them under a made-up load.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use rand::{RngExt, SeedableRng};
use rand_distr::Poisson;

use super::{ApplyOptions, Service};
use crate::base::error::Result;
use crate::controller::{
    Decision, Event, Observation, Pods, StageObservation, moment, running_pools, seconds,
};
use crate::formats::manifest::Manifest;
use crate::pipeline::PipelineSpec;
use crate::replay::sample_load;
use crate::simulator::Random;

const DEMO: &str = include_str!("../../examples/demo.yaml");
const RETRIEVAL: &str = include_str!("../../examples/retrieval.yaml");
const LIVE: &str = "demo-live";
const USUAL_RPS: f64 = 500.0;
const STEP_S: f64 = 4.0;
/// So much load is played at the start, so that there is something to see at once.
const HISTORY_S: f64 = 1200.0;

impl Service {
    /// Adds only what is missing, so that a user's own figures are never replaced. Call it before
    /// the background tasks start, as they would let the present overtake the history.
    pub async fn start_demo(self: &Arc<Self>) -> Result<()> {
        let demo = Manifest::from_yaml(DEMO)?;
        let live = demo.pipelines.iter().find(|pipeline| pipeline.name == LIVE).cloned();
        self.add_what_is_missing(demo).await?;
        self.add_what_is_missing(Manifest::from_yaml(RETRIEVAL)?).await?;

        let Some(pipeline) = live else { return Ok(()) };
        let mut cluster =
            Cluster { service: Arc::clone(self), pipeline, decisions: VecDeque::new() };
        let now = seconds(Utc::now());
        let mut at = (now - HISTORY_S).max(self.committed(LIVE)?.state.stepped_at());
        while at < now && cluster.report(at).await.is_ok() {
            at += STEP_S;
        }
        let cluster = Arc::new(tokio::sync::Mutex::new(cluster));
        self.repeat("demo", Duration::from_secs_f64(STEP_S), move |_| {
            let cluster = Arc::clone(&cluster);
            async move { cluster.lock().await.report(seconds(Utc::now())).await }
        });
        Ok(())
    }

    async fn add_what_is_missing(self: &Arc<Self>, mut demo: Manifest) -> Result<()> {
        let stored = self.snapshot();
        let has_no_runs = |model: &str| stored.catalog.series_of(model).next().is_none();
        demo.hardware.retain(|hardware| !stored.catalog.hardware.contains_key(&hardware.name));
        demo.models.retain(|model| !stored.catalog.models.contains_key(&model.name));
        demo.measurements.retain(|run| has_no_runs(&run.model));
        demo.benchmarks.retain(|run| has_no_runs(&run.model));
        demo.pipelines.retain(|pipeline| !stored.pipelines.contains_key(&pipeline.name));
        self.apply(demo, ApplyOptions::default()).await.map(drop)
    }
}

/// Pods that follow the decisions, and are ready one start-up time later.
struct Cluster {
    service: Arc<Service>,
    pipeline: PipelineSpec,
    decisions: VecDeque<Decision>,
}

impl Cluster {
    async fn report(&mut self, at: f64) -> Result<()> {
        // A pipeline that a user has changed may scale something real.
        if !self.service.snapshot().entry(LIVE).is_ok_and(|entry| *entry.spec == self.pipeline) {
            return Ok(());
        }
        let counts = Poisson::new(STEP_S * sample_load(USUAL_RPS, at));
        let count = counts.map_or(0.0, |counts| Random::seed_from_u64(at as u64).sample(counts));
        let observation = Observation {
            rate_rps: Some(count / STEP_S),
            window_s: Some(STEP_S),
            source: "demo".to_owned(),
            stages: self.pods(),
            ..Observation::default()
        };
        let committed =
            self.service.step(LIVE, Event::Observation(observation), moment(at)).await?;
        self.decisions.extend(committed.state.decision.clone());
        if self.decisions.len() as f64 * STEP_S > self.pipeline.stages[0].startup_s {
            self.decisions.pop_front();
        }
        Ok(())
    }

    fn pods(&self) -> Vec<StageObservation> {
        let latest = self.decisions.back();
        let observe = |(stage, target)| {
            let replicas = |decision: &Decision| decision.replicas_of(stage, target).ok();
            let ready = self.decisions.iter().filter_map(replicas).min()?;
            let pods = Pods { batch: target.batch, ready, pending: replicas(latest?)? - ready };
            let pools = Some(running_pools(stage, &[(target, pods)], latest));
            Some(StageObservation {
                name: stage.name.clone(),
                pools,
                ..StageObservation::default()
            })
        };
        self.pipeline.targets().filter_map(observe).collect()
    }
}
