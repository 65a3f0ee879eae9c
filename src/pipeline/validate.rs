//! What makes a pipeline well formed, whatever the catalog holds.

use super::{
    Batches, Goal, Graph, Objective, PipelineSpec, Scaler, Schedule, SloSpec, StageQueries,
    StageSpec, Switching, Target,
};
use crate::base::bounds::{
    AMOUNT, LATENCY_MS, MAX_BATCH, MAX_REPLICAS, MAX_STAGES, MAX_VARIANTS, RATE_RPS, check_count,
    check_list, check_name, check_range,
};
use crate::base::error::{Error, Result};
use crate::base::limits::{GpuLimit, Limits};

/// For the lists of hardware, batch sizes and targets in one stage.
const MAX_LISTED: usize = 256;

impl PipelineSpec {
    pub fn validate(&self) -> Result<()> {
        self.slo.validate()?;
        self.objective.validate()?;
        self.limits.validate()?;
        check_range("actuation_delay_s", self.actuation_delay_s, 0.0..=3600.0)?;
        check_range("routing_delay_s", self.routing_delay_s, 0.0..=3600.0)?;
        Schedule::new(&self.schedule)?;
        let names: Vec<&String> = self.stages.iter().map(|stage| &stage.name).collect();
        check_list("stages", &names, MAX_STAGES)?;
        let scaler = self.kubernetes.as_ref().map(|given| given.scaler).unwrap_or_default();
        for stage in &self.stages {
            check_name("stages.name", &stage.name)?;
            stage
                .validate(scaler)
                .map_err(|error| error.within(format!("stage `{}`", stage.name)))?;
        }
        if self.kubernetes.is_none() && self.stages.iter().any(|stage| stage.route.is_some()) {
            return Err(Error::field("kubernetes", "must give the namespace of a stage's `route`"));
        }
        self.validate_language_models()?;
        self.queries.iter().try_for_each(|queries| queries.validate(&self.slo))?;
        self.kubernetes.iter().try_for_each(|kubernetes| kubernetes.validate(&self.stages))?;
        Graph::new(&self.stages).map(drop)
    }
}

impl SloSpec {
    fn validate(&self) -> Result<()> {
        let has_another = self.ttft_ms.or(self.tpot_ms).is_some();
        match (self.latency_ms, self.factor) {
            (Some(_), Some(_)) => {
                return Err(Error::field(
                    "slo",
                    "needs either `latency_ms` or `factor`, and not both",
                ));
            }
            (None, None) if !has_another => {
                return Err(Error::field(
                    "slo",
                    "needs `latency_ms`, `factor`, `ttft_ms` or `tpot_ms`",
                ));
            }
            _ => {}
        }
        check_range("slo.ttft_ms", self.ttft_ms, LATENCY_MS)?;
        check_range("slo.tpot_ms", self.tpot_ms, LATENCY_MS)?;
        check_range("slo.latency_ms", self.latency_ms, LATENCY_MS)?;
        check_range("slo.factor", self.factor, 0.01..=1e6)?;
        check_range("slo.percentile", self.percentile, 50.0..=99.99)
    }
}

impl Objective {
    fn validate(&self) -> Result<()> {
        let weights = [
            ("objective.accuracy", self.accuracy),
            ("objective.cost", self.cost),
            ("objective.batch", self.batch),
        ];
        for (field, weight) in weights {
            check_range(field, weight, AMOUNT)?;
            if weight.is_some() && self.goal != Goal::Weighted {
                return Err(Error::field(field, "is a weight, so it needs the goal `weighted`"));
            }
        }
        Ok(())
    }
}

impl Limits {
    pub fn validate(&self) -> Result<()> {
        check_range("limits.min_accuracy", self.min_accuracy, 0.0..=MAX_STAGES as f64)?;
        check_range("limits.max_cost_per_hour", self.max_cost_per_hour, AMOUNT)?;
        check_range("limits.max_cpus", self.max_cpus, AMOUNT)?;
        check_range("limits.max_power_w", self.max_power_w, AMOUNT)?;
        match &self.max_gpus {
            None => Ok(()),
            Some(GpuLimit::Total(gpus)) => check_range("limits.max_gpus", *gpus, AMOUNT),
            Some(GpuLimit::ByHardware(each)) => {
                check_list("limits.max_gpus", &each.keys().collect::<Vec<_>>(), MAX_VARIANTS)?;
                each.values().try_for_each(|&gpus| check_range("limits.max_gpus", gpus, AMOUNT))
            }
        }
    }
}

impl StageSpec {
    fn validate(&self, scaler: Scaler) -> Result<()> {
        check_list("variants", &self.variants, MAX_VARIANTS)?;
        if let Some(hardware) = &self.hardware {
            check_list("hardware", hardware, MAX_LISTED)?;
        }
        if let Some(Batches::Listed(batches)) = &self.batches {
            check_list("batches", batches, MAX_LISTED)?;
            batches.iter().try_for_each(|&batch| check_count("batches", batch, 1..=MAX_BATCH))?;
        }
        if let Some(input) = &self.input {
            check_name("input", input)?;
        }
        self.validate_language_model()?;
        self.validate_mix()?;
        self.queries.iter().try_for_each(StageQueries::validate)?;
        check_range("fanout", self.fanout, 0.0001..=10_000.0)?;
        check_range("max_latency_ms", self.max_latency_ms, LATENCY_MS)?;
        check_range("min_replica_rps", self.min_replica_rps, RATE_RPS)?;
        check_range("batch_wait_ms", self.batch_wait_ms, 0.0..=600_000.0)?;
        check_range("startup_s", self.startup_s, 0.0..=7200.0)?;
        check_range("idle_s", self.idle_s, 0.0..=7.0 * 86_400.0)?;
        check_count("max_replicas", self.max_replicas, 1..=MAX_REPLICAS)?;
        if self.min_replicas > self.max_replicas {
            let complaint =
                format!("must not be above `max_replicas`, which is {}", self.max_replicas);
            return Err(Error::field("min_replicas", complaint));
        }
        for (index, target) in self.targets.iter().enumerate() {
            target.validate_object().map_err(|error| error.within(format!("targets[{index}]")))?;
        }
        self.route.iter().try_for_each(|route| route.validate(self))?;
        if !self.targets.is_empty() {
            let names: Vec<&str> = self.targets.iter().map(Target::name).collect();
            check_list("targets", &names, MAX_LISTED)?;
        }
        for (index, target) in self.targets.iter().enumerate() {
            self.validate_target(target, &self.targets[..index])
                .and_then(|()| target.validate_batch_setting(self, scaler))
                .map_err(|error| error.within(format!("target `{}`", target.name())))?;
        }
        Ok(())
    }

    fn validate_mix(&self) -> Result<()> {
        check_range("burst_factor", self.burst_factor, 1.0..=100.0)?;
        if self.burst_factor.is_some() && !self.mix {
            return Err(Error::field("burst_factor", "needs `mix`, for a pool to stand by"));
        }
        let complaint = match self.mix {
            true if self.switching == Switching::InPlace => {
                "needs `switching` to be `restart`, as each pool runs one variant"
            }
            true if self.disaggregate => "cannot be given beside `disaggregate`",
            _ => return Ok(()),
        };
        Err(Error::field("mix", complaint))
    }

    fn validate_target(&self, target: &Target, earlier: &[Target]) -> Result<()> {
        check_count("batch", target.batch, 1..=MAX_BATCH)?;
        let variants = target.variants_in(self);
        check_list("variants", variants, MAX_VARIANTS)?;
        if let Some(stranger) = variants.iter().find(|name| !self.variants.contains(name)) {
            return Err(Error::field(
                "variants",
                format!("names `{stranger}`, which the stage does not list"),
            ));
        }
        if self.switching == Switching::Restart && variants.len() > 1 {
            return Err(Error::field(
                "variants",
                "must name one variant, unless `switching` is `in_place`",
            ));
        }
        let pool = self.target_key(&variants[0], &target.hardware);
        match earlier.iter().find(|other| other.role == target.role && other.runs(pool)) {
            Some(other) => Err(Error::field(
                "hardware",
                format!(
                    "is also that of `{}`, so their replicas could not be told apart",
                    other.name()
                ),
            )),
            None => Ok(()),
        }
    }
}
