//! The manual override.

use super::{Choice, menu};
use crate::base::error::{Error, Result};
use crate::base::limits::Limit;
use crate::base::reason::Reason;
use crate::controller::fleet::Fleet;
use crate::controller::{Override, Turn, seconds};
use crate::pipeline::{Config, Menu, Target};
use crate::planner::{Pin, Plan, Problem, SearchBudget, best_effort, pinned};

/// Narrows the choice by the override in force. A new one that cannot be kept is refused.
pub fn apply(
    turn: &mut Turn,
    open: Problem,
    manual: &mut Option<Override>,
    is_new: bool,
    fleets: &mut [Fleet],
) -> Result<Choice> {
    if manual.take_if(|manual| seconds(manual.expires_at) <= turn.now).is_some() {
        turn.changes.push(Reason::OverrideExpired);
    }
    let unpinned = Choice { sizing: open.clone(), routing: open.clone(), pins: Vec::new() };
    let Some(manual) = manual else { return Ok(unpinned) };
    let pins = within_bounds(&open, &manual.stages, is_new)?;
    if is_new {
        pins.iter().try_for_each(|pin| check_batch_can_be_set(&open, pin))?;
    }
    let is_clamped = pins != manual.stages;
    match narrowed(&open, pins, fleets) {
        Err(error) if is_new => Err(error),
        Err(error) => {
            turn.standing.push(Reason::OverrideIgnored { cause: error.message });
            Ok(unpinned)
        }
        Ok(choice) => {
            take_pinned_batches(&choice, fleets, turn.now);
            turn.standing.push(Reason::OverrideInForce { until: manual.expires_at, is_clamped });
            Ok(choice)
        }
    }
}

/// What is not pinned stays as it runs, unless the pinned model or hardware cannot go with it.
fn narrowed(open: &Problem, pins: Vec<Pin>, fleets: &[Fleet]) -> Result<Choice> {
    let routing = pinned(open, &pins)?;
    let mut choice = Choice { sizing: routing.clone(), routing, pins };
    for (index, fleet) in fleets.iter().enumerate() {
        let Some((pin, running)) = choice.pin(index).zip(menu::current(open, index, fleet)) else {
            continue;
        };
        if !pin.is_only_a_floor() {
            let menu = as_it_runs(&choice.routing.stages()[index].menu, pin, running);
            choice.sizing.set_menu(index, menu);
        }
    }
    let moves = choice.pins.iter().any(|pin| pin.model.is_some() || pin.hardware.is_some());
    let sizing = match if_within_limits(choice.sizing) {
        Err(_) if moves => if_within_limits(choice.routing.clone()),
        outcome => outcome,
    };
    Ok(Choice { sizing: sizing?, ..choice })
}

fn as_it_runs(pinned: &Menu, pin: &Pin, running: Config) -> Menu {
    if pin.batch.is_none() && pin.allows(&running) {
        return Menu::only(running);
    }
    let same_model = pinned.filtered(|config| config.model() == running.model());
    let menu = same_model.unwrap_or_else(|| pinned.clone());
    menu.filtered(|config| config.hardware() == running.hardware()).unwrap_or(menu)
}

/// A pool counts as on the menu whatever its batch size, so a pinned one is set here.
fn take_pinned_batches(choice: &Choice, fleets: &mut [Fleet], now: f64) {
    for (index, fleet) in fleets.iter_mut().enumerate() {
        let (stage, menu) =
            (&choice.sizing.pipeline().stages[index], &choice.sizing.stages()[index].menu);
        let same_offer =
            fleet.pools.first().and_then(|pool| menu.of(&pool.model, &pool.hardware).next());
        if let Some(config) =
            same_offer.filter(|_| choice.pin(index).is_some_and(|pin| pin.batch.is_some()))
        {
            fleet.move_to(stage, config, now);
            fleet.is_forced = true;
        }
    }
}

/// A scaler may keep a count within the stage's bounds whatever is served, so a new pin beyond them
/// is refused. One that the bounds have since moved past is brought within them.
fn within_bounds(problem: &Problem, pins: &[Pin], is_new: bool) -> Result<Vec<Pin>> {
    let mut pins = pins.to_vec();
    for pin in &mut pins {
        let stage =
            problem.pipeline().stage_index(&pin.name).ok().map(|index| &problem.stages()[index]);
        let Some(stage) = stage else { continue };
        if !is_new {
            pin.min_replicas = pin.min_replicas.map(|floor| floor.min(stage.max_replicas));
        }
        let Some(replicas) = pin.replicas.as_mut() else { continue };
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
    let index = problem.pipeline().stages.iter().position(|stage| pin.is_for(stage));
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
fn if_within_limits(narrowed: Problem) -> Result<Problem> {
    let smallest = best_effort(&narrowed, &mut SearchBudget::live());
    let broken = Plan::of(&narrowed, &smallest).broken_limits(&narrowed);

    match broken.into_iter().find(|limit| limit.is_in_limits()).map(Limit::field) {
        Some(field) => {
            Err(Error::field("stages", format!("would break `{field}`; ease that limit first")))
        }
        None => Ok(narrowed),
    }
}
