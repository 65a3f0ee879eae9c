//! A controller under test. One replica of `heavy` carries about 10 requests a second in the SLO.

use std::sync::Arc;

use serde_json::{Value, json};
use trimtab::base::error::Result;
use trimtab::base::reason::{Code, Explanation};
use trimtab::base::resources::Resources;
use trimtab::catalog::{Catalog, Hardware};
use trimtab::controller::{
    Decision, Event, History, Observation, Override, State, Tuning, moment, review, step,
};
use trimtab::pipeline::Pipeline;
use trimtab::planner::{self, Problem};

use super::cluster::{Cluster, each};
use crate::world::{catalog, gpu, model, resolve, run};

/// A Monday, at midnight UTC.
pub const START: f64 = 1_799_020_800.0;

pub struct Rig {
    pub pipeline: Arc<Pipeline>,
    pub state: State,
    pub history: History,
    pub cluster: Cluster,
    pub now: f64,
    /// Between reports.
    pub step_s: f64,
}

pub fn pool(model: &str, ready: u32, pending: u32) -> Value {
    json!({"model": model, "hardware": "h", "batch": 8, "ready": ready, "pending": pending})
}

/// An observation of stage `a`.
pub fn seen(rate_rps: impl Into<Option<f64>>, pools: &[Value]) -> Value {
    json!({"rate_rps": rate_rps.into(), "stages": [{"name": "a", "pools": pools}]})
}

pub fn models() -> Catalog {
    let mut runs = Vec::new();
    for (name, one_ms) in [("heavy", 120.0), ("light", 60.0), ("quick", 12.0), ("slow", 600_000.0)]
    {
        for hardware in ["h", "dear", "cpu"] {
            runs.extend([run(name, hardware, 1, one_ms), run(name, hardware, 8, 5.5 * one_ms)]);
        }
    }
    let models =
        vec![model("heavy", 0.9), model("light", 0.8), model("quick", 0.7), model("slow", 0.9)];
    let cpu = Hardware { gpus: Some(0.0), ..gpu("cpu", 0.1) };
    catalog(vec![gpu("h", 1.0), gpu("dear", 4.0), cpu], models, runs)
}

pub fn spec(mut terms: Value, mut stages: Value) -> Value {
    for (stage, name) in stages.as_array_mut().unwrap().iter_mut().zip(["a", "b"]) {
        let usual =
            json!({"name": name, "variants": ["heavy"], "hardware": ["h", "dear"], "batches": [8]});
        for (field, value) in usual.as_object().unwrap() {
            stage.as_object_mut().unwrap().entry(field).or_insert(value.clone());
        }
    }
    terms.as_object_mut().unwrap().entry("slo").or_insert(json!({"latency_ms": 2000}));
    terms["stages"] = stages;
    terms
}

pub fn pipeline(terms: Value, stages: Value) -> Arc<Pipeline> {
    resolve(spec(terms, stages), &models())
}

impl Rig {
    pub fn of(pipeline: Arc<Pipeline>) -> Self {
        let (state, history, cluster) = Default::default();
        Self { pipeline, state, history, cluster, now: START, step_s: 5.0 }
    }

    pub fn new(terms: Value, stages: Value) -> Self {
        Self::of(pipeline(terms, stages))
    }

    pub fn plain() -> Self {
        Self::new(json!({}), json!([{}]))
    }

    /// The state goes through JSON, as it does between instances and restarts.
    pub fn attempt(&mut self, event: &Event) -> Result<()> {
        if let Some(next) = step(&self.state, &self.pipeline, event, self.now)? {
            self.history.add(next.new_samples.iter().copied());
            self.state = State::from_stored(&serde_json::to_string(&next).unwrap()).unwrap();
        }
        let mut reasons = self.state.decision.iter().flat_map(|decision| &decision.reasons);
        let failed = reasons.find(|reason| reason.code == Code::CheckFailed);
        assert!(failed.is_none(), "{failed:?}\n{}", serde_json::to_string(&self.state).unwrap());
        Ok(())
    }

    pub fn after(&mut self, seconds: f64, event: &Event) -> &mut Self {
        self.now += seconds;
        self.attempt(event).unwrap();
        if self.state.wants_review(self.now) { self.review() } else { self }
    }

    pub fn review(&mut self) -> &mut Self {
        let outlook =
            Box::new(review(&Tuning::USUAL, &self.state, &self.pipeline, &self.history, self.now));
        self.attempt(&Event::Reviewed { outlook, is_backfilled: false }).unwrap();
        self
    }

    pub fn observe(&mut self, observation: Value) -> &mut Self {
        self.after(self.step_s, &Event::Observation(serde_json::from_value(observation).unwrap()))
    }

    pub fn keep_observing(&mut self, seconds: u32, observation: Value) -> &mut Self {
        for _ in 0..seconds / self.step_s as u32 {
            self.observe(observation.clone());
        }
        self
    }

    /// One report with the cluster's pods, after which the cluster follows the decision.
    pub fn live_with(&mut self, observation: Observation) -> &mut Self {
        self.report(observation).follow()
    }

    pub fn report(&mut self, mut observation: Observation) -> &mut Self {
        for pods in self.cluster.report(&self.pipeline, self.now + self.step_s) {
            match observation.stages.iter_mut().find(|given| given.name == pods.name) {
                Some(given) => given.pools = pods.pools,
                None => observation.stages.push(pods),
            }
        }
        self.after(self.step_s, &Event::Observation(observation))
    }

    pub fn follow(&mut self) -> &mut Self {
        if let Some(decision) = &self.state.decision {
            self.cluster.follow(&self.pipeline, &decision.stages, self.now);
        }
        self
    }

    /// Returns the first stage's size after each report.
    pub fn live_on(&mut self, seconds: u32, observation: Value) -> Vec<u32> {
        let observation: Observation = serde_json::from_value(observation).unwrap();
        let reports = 0..seconds / self.step_s as u32;
        reports.map(|_| self.live_with(observation.clone()).size()).collect()
    }

    pub fn live(&mut self, seconds: u32, rate_rps: f64) -> &mut Self {
        self.live_on(seconds, json!({"rate_rps": rate_rps, "window_s": self.step_s}));
        self
    }

    pub fn try_pins(&mut self, ttl_s: f64, pins: Value) -> Result<()> {
        let stages = serde_json::from_value(pins).unwrap();
        self.attempt(&Event::Override(Some(Override {
            stages,
            expires_at: moment(self.now + ttl_s),
        })))
    }

    pub fn pin(&mut self, pin: Value) -> &mut Self {
        self.try_pins(1e6, json!([pin])).unwrap();
        self
    }

    pub fn decision(&self) -> &Decision {
        self.state.decision.as_ref().unwrap()
    }

    /// What the decision's replicas use.
    pub fn asked(&self) -> Resources {
        let stages = self.state.decision.iter().flat_map(|decision| &decision.stages);
        stages
            .flat_map(|stage| &stage.pools)
            .map(|pool| each(&pool.hardware).times(pool.replicas))
            .sum()
    }

    pub fn sizes(&self) -> Vec<u32> {
        let stages = self.decision().stages.iter();
        stages.map(|stage| stage.pools.iter().map(|pool| pool.replicas).sum()).collect()
    }

    pub fn size(&self) -> u32 {
        self.sizes()[0]
    }

    pub fn size_of(&self, name: &str) -> u32 {
        let pools = self.decision().stages[0].pools.iter();
        pools
            .filter(|pool| pool.model == name || pool.hardware == name)
            .map(|pool| pool.replicas)
            .sum()
    }

    pub fn pools(&self) -> Vec<String> {
        let pools = self.decision().stages[0].pools.iter();
        pools
            .map(|pool| {
                format!("{} {} on {} at {}", pool.replicas, pool.model, pool.hardware, pool.weight)
            })
            .collect()
    }

    /// The first stage's replicas in the plan for a steady rate.
    pub fn planned(&self, rate_rps: f64) -> u32 {
        planner::plan(&Problem::new(&self.pipeline, rate_rps).deployed()).stages[0].replicas
    }

    /// At least the plan's, and at most what a first day's headroom adds.
    #[track_caller]
    pub fn is_sized_for(&self, rate_rps: f64) {
        let near = self.planned(rate_rps)..=self.planned(1.25 * rate_rps);
        assert!(near.contains(&self.size()), "not in {near:?}: {:#?}", self.decision());
    }

    #[track_caller]
    pub fn reason(&self, code: Code) -> &Explanation {
        let reasons = &self.decision().reasons;
        reasons.iter().rfind(|reason| reason.code == code).unwrap_or_else(|| panic!("{reasons:#?}"))
    }

    #[track_caller]
    pub fn says(&self, words: &str) {
        let reasons = &self.decision().reasons;
        assert!(reasons.iter().any(|reason| reason.message.contains(words)), "{reasons:#?}");
    }
}
