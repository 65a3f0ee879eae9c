//! The start of a turn: what was observed, and what may be chosen from.

use std::sync::Arc;

use super::{FIRST_HOLD_S, Turn};
use crate::base::error::{Error, Result};
use crate::base::limits::Limit;
use crate::base::reason::Reason;
use crate::controller::{Observation, menu, seconds};
use crate::pipeline::{Config, Target};
use crate::planner::{Budget, Pin, Plan, Problem, best_effort, pinned};

/// Replicas pending for five start-up times, and at least this long, are given up on.
const PENDING_DEADLINE_S: f64 = 600.0;
const AVOID_HARDWARE_S: f64 = 3600.0;

impl Turn {
    pub(super) fn observe(&mut self, observation: &Observation) -> Result<()> {
        observation.validate(self.problem.pipeline(), self.now)?;
        let at = observation.observed_at.map_or(self.now, seconds).min(self.now);
        let mut unready = false;
        for seen in &observation.stages {
            let index = self.problem.pipeline().stage_index(&seen.name)?;
            let (stage, fleet) = (&self.problem.pipeline().stages[index], &mut self.fleets[index]);
            let targets = &self.state.targets;
            let whole = seen
                .pools
                .as_ref()
                .filter(|pools| !targets.is_left_out_of(pools, &stage.spec, self.now));
            if whole.is_some_and(|running| fleet.record(stage, running, at)) {
                self.state.sizing.hold_at_least_until(self.now + FIRST_HOLD_S);
            }
            fleet.refresh(stage, self.now);
            unready |=
                fleet.pools.iter().any(|pool| pool.ready < pool.replicas && !pool.is_starting());
            // A stage's service time can be pinned on a profile only while one pool serves.
            let mut serving = fleet.pools.iter().filter(|pool| pool.ready > 0);
            if let (Some(service_ms), Some(pool), None) =
                (seen.service_ms, serving.next(), serving.next())
                && self.now - pool.serving_since >= observation.window_s.unwrap_or(0.0)
                && let Some(config) =
                    pool.config(stage, pool.in_use.as_ref().unwrap_or(&pool.serving))
                && let Some(mean_batch) = seen.mean_batch.or((config.batch == 1).then_some(1.0))
            {
                let weighting = seen.service_weighting.unwrap_or_default();
                let ratio = config.server.slowdown(service_ms, mean_batch, weighting);
                fleet.drift.record(&config.offer, ratio, self.now);
            }
        }
        if self.state.demand.record(observation, at, self.now, unready)? {
            self.standing.push(Reason::CompletionsDistrusted);
            self.state.sizing.hold_at_least_until(self.now + FIRST_HOLD_S);
        }
        Ok(())
    }

    pub(super) fn narrow_the_choice(&mut self, override_is_new: bool) -> Result<()> {
        self.correct_for_drift();
        let pipeline = Arc::clone(self.problem.pipeline());
        let needs_reports = pipeline.actuation.reports_readiness;
        for (index, (stage, fleet)) in pipeline.stages.iter().zip(&mut self.fleets).enumerate() {
            fleet.refresh(stage, self.now);
            if let Some((_, factor)) = fleet.drift.correction(stage) {
                self.standing.push(Reason::Drift { stage: stage.name().to_owned(), factor });
            }
            let running =
                fleet.pools.first().and_then(|main| stage.offer(&main.model, &main.hardware));
            let unlimited = running
                .and_then(|offer| offer.note_if_unlimited(stage.name(), self.problem.limits()));
            self.standing.extend(unlimited);
            let deadline_s = PENDING_DEADLINE_S.max(5.0 * stage.spec.startup_s);
            let stuck = fleet.pools.first().filter(|pool| {
                pool.pending_since.is_some_and(|since| self.now - since > deadline_s)
            });
            if let Some(pool) = stuck {
                fleet.avoided = Some((pool.hardware.clone(), self.now + AVOID_HARDWARE_S));
            }
            if let Some((hardware, _)) =
                fleet.avoided.as_ref().filter(|(_, until)| *until > self.now)
            {
                self.standing.push(Reason::HardwareAvoided {
                    stage: stage.name().to_owned(),
                    hardware: hardware.clone(),
                });
            }
            if needs_reports && !fleet.has_report() {
                self.standing.push(Reason::PodsUnseen { stage: stage.name().to_owned() });
            }
            self.problem.set_menu(index, menu::narrow(stage, fleet, self.now));
        }
        self.fix_batches();
        self.apply_override(override_is_new)
    }

    fn correct_for_drift(&mut self) {
        for (index, fleet) in self.fleets.iter().enumerate() {
            let pipeline = self.problem.pipeline();
            if let Some((hardware, factor)) = fleet.drift.correction(&pipeline.stages[index]) {
                self.problem = Problem::new(&pipeline.with_slowdown(index, hardware, factor), 0.0);
            }
        }
    }

    fn apply_override(&mut self, is_new: bool) -> Result<()> {
        if self.state.manual.take_if(|manual| seconds(manual.expires_at) <= self.now).is_some() {
            self.changes.push(Reason::OverrideExpired);
        }
        let Some(manual) = &self.state.manual else { return Ok(()) };
        let pins = within_bounds(&self.problem, &manual.stages, is_new)?;
        if is_new {
            pins.iter().try_for_each(|pin| check_batch_can_be_set(&self.problem, pin))?;
        }
        let reason = match pinned_within_limits(&self.problem, &pins) {
            Err(error) if is_new => return Err(error),
            Err(error) => Reason::OverrideIgnored { cause: error.message },
            Ok(narrowed) => {
                self.problem = narrowed;
                for pin in manual.stages.iter().filter(|pin| pin.batch.is_some()) {
                    let index = self.problem.pipeline().stage_index(&pin.name)?;
                    let (stage, fleet) =
                        (&self.problem.pipeline().stages[index], &mut self.fleets[index]);
                    let same_offer = fleet.pools.first().and_then(|pool| {
                        self.problem.stages()[index].menu.of(&pool.model, &pool.hardware).next()
                    });
                    same_offer
                        .into_iter()
                        .for_each(|config| fleet.move_to(stage, config, self.now));
                }
                Reason::OverrideInForce {
                    until: manual.expires_at,
                    is_clamped: pins != manual.stages,
                }
            }
        };
        self.standing.push(reason);
        Ok(())
    }
}

/// A scaler may keep a count within the stage's bounds whatever is served, so a new pin beyond them
/// is refused. One that the bounds have since moved past is brought within them.
fn within_bounds(problem: &Problem, pins: &[Pin], is_new: bool) -> Result<Vec<Pin>> {
    let mut pins = pins.to_vec();
    for pin in &mut pins {
        let stage =
            problem.pipeline().stage_index(&pin.name).ok().map(|index| &problem.stages()[index]);
        let Some((stage, replicas)) = stage.zip(pin.replicas.as_mut()) else { continue };
        let least =
            if problem.pipeline().actuation.enforces_min_replicas { stage.min_replicas } else { 0 };
        let allowed = (*replicas).clamp(least, stage.max_replicas);
        if is_new && allowed != *replicas {
            let bound = if allowed < *replicas { "max_replicas" } else { "min_replicas" };
            let complaint = format!(
                "is {replicas}, but `{bound}` is {allowed}; change that first, and with KEDA apply \
                 its manifests again"
            );
            return Err(Error::field("replicas", complaint).within(format!("stage `{}`", pin.name)));
        }
        *replicas = allowed;
    }
    Ok(pins)
}

/// Nothing could apply another batch size to a target that does not say where that is set.
fn check_batch_can_be_set(problem: &Problem, pin: &Pin) -> Result<()> {
    let index = problem.pipeline().stage_index(&pin.name).ok();
    let Some((index, batch)) = index.zip(pin.batch) else { return Ok(()) };
    let (stage, menu) = (&problem.pipeline().stages[index], &problem.stages()[index].menu);
    let can_run_it = |config: &Config| {
        let target = stage.spec.target_for(config.model(), config.hardware());
        config.batch == batch || target.is_none_or(Target::is_adjustable)
    };
    let pinned = Vec::from_iter(menu.iter().filter(|config| pin.allows(config)));
    if pinned.is_empty() || pinned.into_iter().any(can_run_it) {
        return Ok(());
    }
    let complaint =
        format!("is {batch}, but its target runs another, and has no `batch_env` or `batch_arg`");
    Err(Error::field("batch", complaint).within(format!("stage `{}`", pin.name)))
}

/// Refuses pins under which not even an idle pipeline could keep to its limits.
fn pinned_within_limits(problem: &Problem, pins: &[Pin]) -> Result<Problem> {
    let narrowed = pinned(problem, pins)?;
    let smallest = best_effort(&narrowed, &mut Budget::live());
    let broken = Plan::of(&narrowed, &smallest).broken_limits(&narrowed);

    match broken.into_iter().find(|limit| limit.is_in_limits()).map(Limit::field) {
        Some(field) => {
            Err(Error::field("stages", format!("would break `{field}`; ease that limit first")))
        }
        None => Ok(narrowed),
    }
}
