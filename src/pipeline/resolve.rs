//! Joins what a user wrote with the catalog.

use std::sync::Arc;

use super::offers::Offers;
use super::roles::Part;
use super::{
    Actuation, Config, Estimates, Graph, Menu, Metric, Offer, Pipeline, PipelineSpec, Route,
    Schedule, Slo, Stage, StageSpec, roles,
};
use crate::base::bounds::{MAX_CONFIGURATIONS, MAX_ENGINE_CONFIGURATIONS};
use crate::base::error::{Error, Result};
use crate::base::numbers::mean;
use crate::base::reason::Reason;
use crate::catalog::Catalog;
use crate::serving::{Upstream, Workload};

impl Pipeline {
    pub fn new(spec: &PipelineSpec, catalog: &Catalog, estimates: Estimates) -> Result<Arc<Self>> {
        let (graph, parts) = roles::split(&spec.stages)?;
        let mut notes = Vec::new();
        let mut stages = Vec::new();
        let mut room = MAX_CONFIGURATIONS;
        for (index, &(stage, role)) in parts.iter().enumerate() {
            let in_stage = |error: Error| error.within(format!("stage `{}`", stage.name));
            let offers = Offers { pipeline: spec, stage, role, catalog, estimates }
                .gather(&mut notes)
                .map_err(in_stage)?;
            let menu = menu(stage, &offers, room).map_err(in_stage)?;
            room -= menu.len();
            stages.push(Stage {
                spec: Arc::new(stage.for_role(role)),
                role,
                offers: offers.into(),
                menu,
                replica_rps_short: None,
                unit_workload: unit_workload(spec, &parts, &graph, index),
            });
        }
        check_engines_are_few(&stages)?;
        let derived_ms = |factor| factor * stages.iter().map(base_latency_ms).sum::<f64>();
        let latency_ms = spec.slo.latency_ms.or_else(|| spec.slo.factor.map(derived_ms));
        let mut resolved = Self {
            slo: Slo {
                limits_ms: [latency_ms, spec.slo.ttft_ms, spec.slo.tpot_ms],
                percentile: spec.slo.percentile,
            },
            objective: spec.objective,
            limits: Arc::new(spec.limits.clone()),
            accuracy_method: spec.accuracy_method,
            normalize_accuracy: spec.normalize_accuracy,
            queueing: spec.queueing,
            actuation: Actuation::of(spec),
            schedule: Arc::new(Schedule::new(&spec.schedule)?),
            namespace: spec.kubernetes.as_ref().map(|given| given.namespace.clone()),
            routes: Route::all(&graph, &stages),
            graph: Arc::new(graph),
            price_step: price_step(&stages),
            stages,
            notes,
        };
        if resolved.objective.needs_power(&resolved.limits) {
            resolved.check_power_is_known()?;
        }
        (0..resolved.stages.len()).for_each(|index| resolved.hold_to_cheapest_hardware(index));
        resolved.pass_bursts_on();
        Ok(Arc::new(resolved))
    }

    /// Tells each stage of the bursts that those before it can send, directly or through others.
    fn pass_bursts_on(&mut self) {
        // By the rate at the entry, because a branch gets bursts that form on all the traffic.
        let slo_ms = self.slo.of(Metric::EndToEnd).unwrap_or(f64::INFINITY);
        let mut received = vec![Upstream::NONE; self.stages.len()];
        for &index in &self.graph.order {
            let Stage { spec, menu, unit_workload: unit, .. } = &mut self.stages[index];
            let servers = menu.iter().map(|config| &config.server);
            let usable = servers.filter(|server| server.floor_ms() <= slo_ms);
            let own = usable.map(|server| server.bursts(unit)).fold(Upstream::NONE, Upstream::max);
            // A language model lets its requests go one by one, however they came.
            let passed = if spec.is_a_language_model() { Upstream::NONE } else { received[index] };
            let sent = own.by_rate_times(unit.group / unit.items_rps).max(passed);
            unit.upstream = received[index].by_rate_times(unit.items_rps);
            for &child in &self.graph.nodes[index].children {
                received[child] = received[child].max(sent);
            }
        }
    }

    pub fn check_power_is_known(&self) -> Result<()> {
        let mut offers = self.stages.iter().flat_map(|stage| stage.offers.iter());
        match offers.find(|offer| offer.watts(1.0, 1.0).is_none()) {
            None => Ok(()),
            Some(offer) => {
                let lacking = match offer.hardware.idle_power_w {
                    None if offer.peak_watts() == 0.0 => "an `idle_power_w` and a `busy_power_w`",
                    None => "an `idle_power_w`",
                    Some(_) => {
                        "a `busy_power_w`, or measure `power_w`; the watts of the two phases need \
                         a measured `prompt_ms`"
                    }
                };
                Err(Error::invalid(format!(
                    "the power of `{}` on `{1}` is unknown; give hardware `{1}` {lacking}",
                    offer.model, offer.hardware.name
                )))
            }
        }
    }

    /// Applies `min_replica_rps`.
    fn hold_to_cheapest_hardware(&mut self, index: usize) {
        let stage = &self.stages[index];
        let Some(wanted_rps) = stage.spec.min_replica_rps else { return };
        let limits_ms = stage.spec.max_latency_ms.into_iter().chain(self.slo.of(Metric::EndToEnd));
        let within_ms = limits_ms.fold(f64::INFINITY, f64::min);
        let workload = stage.unit_workload;
        let carried = |config: &Config| config.server.highest_rate(1, &workload, within_ms);
        let mut kept = Vec::new();
        for variant in stage.menu.chunk_by(|a, b| a.model() == b.model()) {
            let enough =
                variant.iter().filter(|config| carried(config) >= wanted_rps * (1.0 - 1e-9));
            let cheapest =
                enough.min_by(|a, b| a.offer.cost_per_hour().total_cmp(&b.offer.cost_per_hour()));
            let Some(cheapest) = cheapest else {
                self.notes.push(Reason::ReplicaTooSlow {
                    stage: stage.name().to_owned(),
                    model: variant[0].model().to_owned(),
                    wanted_rps,
                });
                continue;
            };
            kept.extend(
                variant.iter().filter(|config| config.hardware() == cheapest.hardware()).cloned(),
            );
        }
        match Menu::new(kept) {
            Some(menu) => self.stages[index].menu = menu,
            None => {
                self.stages[index].replica_rps_short =
                    stage.menu.iter().map(carried).reduce(f64::max)
            }
        }
    }
}

fn menu(stage: &StageSpec, offers: &[Arc<Offer>], room: usize) -> Result<Menu> {
    let mut configs = Vec::new();
    for offer in offers {
        configs.extend(
            offer.profile.batch_sizes(stage).into_iter().map(|batch| Config::new(offer, batch)),
        );
        if configs.len() > room {
            return Err(Error::invalid(format!(
                "the pipeline has more than {MAX_CONFIGURATIONS} combinations of variant, \
                 hardware and batch size; narrow `hardware` or `batches`"
            )));
        }
    }
    let complaint = "lists no size within a variant's measured range; measure one first";
    Menu::new(configs).ok_or_else(|| Error::field("batches", complaint))
}

fn check_engines_are_few(stages: &[Stage]) -> Result<()> {
    let engines = stages.iter().filter(|stage| stage.spec.is_a_language_model());
    if engines.map(|stage| stage.menu.len()).sum::<usize>() <= MAX_ENGINE_CONFIGURATIONS {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the language-model stages have more than {MAX_ENGINE_CONFIGURATIONS} combinations of \
         variant, hardware and limit on sequences; narrow `hardware` or `batches`"
    )))
}

fn price_step(stages: &[Stage]) -> f64 {
    const UNITS: f64 = 10_000.0;
    let mut divisor = 0.0;
    for offer in stages.iter().flat_map(|stage| stage.offers.iter()) {
        let mut units = (offer.cost_per_hour() * UNITS).round();
        if (units - offer.cost_per_hour() * UNITS).abs() > 1e-6 {
            return 0.0;
        }
        while units > 0.0 {
            (divisor, units) = (units, divisor % units);
        }
    }
    divisor / UNITS
}

fn unit_workload(spec: &PipelineSpec, parts: &[Part], graph: &Graph, index: usize) -> Workload {
    let (node, stage) = (&graph.nodes[index], parts[index].0);
    let mut met =
        graph.paths.iter().filter(|path| path.contains(&index)).flatten().map(|&at| parts[at].0);
    Workload {
        items_rps: node.items_per_request,
        group: node.group,
        queueing: spec.queueing,
        batch_wait_ms: stage.batch_wait_ms,
        tail: (1.0 - spec.slo.percentile / 100.0) / graph.width(index),
        upstream: Upstream::NONE,
        path_stages: graph.stages_through(index),
        stages_after: graph.stages_after(index),
        meets_another_model: met
            .any(|other| other.is_a_language_model() && other.name != stage.name),
        extrapolates: false,
    }
}

/// The variants' mean latency at their smallest batch on their fastest hardware.
fn base_latency_ms(stage: &Stage) -> f64 {
    let fastest = |variant: &[Arc<Offer>]| {
        variant.iter().map(|offer| offer.profile.fastest_ms()).fold(f64::INFINITY, f64::min)
    };
    mean(stage.offers.chunk_by(|a, b| a.model == b.model).map(fastest)).unwrap_or(0.0)
}
