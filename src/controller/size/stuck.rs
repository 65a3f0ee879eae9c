//! Replicas that never get ready.

use crate::base::reason::{LiveReason, Reason};
use crate::controller::fleet::{Fleet, Pool};
use crate::controller::{Turn, moment};
use crate::pipeline::{Config, Menu, Stage};

const AVOIDED_S: f64 = 3600.0;

/// The menu without what has failed to start, if anything is left.
pub fn without_what_failed(
    turn: &mut Turn,
    stage: &Stage,
    menu: &Menu,
    fleet: &mut Fleet,
) -> Option<Menu> {
    fleet.avoided.take_if(|(_, until)| *until <= turn.now);
    if fleet.avoided.is_none() && has_failed(fleet) {
        let main = &fleet.pools[0];
        // Beside the same variant on other hardware, it is the hardware that is at fault.
        let is_replaced = |old: &Pool| {
            old.ready > 0 && (old.model != main.model || old.hardware == main.hardware)
        };
        let is_a_rollout = fleet.pools[1..].iter().any(is_replaced);
        fleet.avoided = Some((main.hardware.clone(), turn.now + AVOIDED_S));
        fleet.avoided_model = is_a_rollout.then(|| main.model.clone());
    }
    let (hardware, until) = fleet.avoided.as_ref()?;
    let is_usable = |config: &Config| {
        let is_spared = |model: &String| {
            let runs_it = |pool: &Pool| {
                pool.stuck == 0
                    && pool.ready > 0
                    && pool.hardware == *hardware
                    && pool.batches.get(model) == Some(&config.batch)
            };
            model != config.model() || fleet.pools.iter().any(runs_it)
        };
        config.hardware() != hardware || fleet.avoided_model.as_ref().is_some_and(is_spared)
    };
    let (rest, stage, hardware) =
        (menu.filtered(is_usable), stage.name().to_owned(), hardware.clone());
    turn.standing.push(match fleet.avoided_model.clone().filter(|_| rest.is_some()) {
        Some(model) => Reason::Live(LiveReason::RolloutGivenUp {
            stage,
            model,
            hardware,
            until: moment(*until),
        }),
        None => Reason::HardwareAvoided { stage, hardware },
    });
    rest
}

/// A few stuck replicas are replaced on the same hardware. It has failed if they are many, or if
/// their replacements do not start either.
fn has_failed(fleet: &Fleet) -> bool {
    let Some(main) = fleet.pools.first().filter(|main| main.stuck > 0) else { return false };
    let is_widespread = 4 * main.stuck > main.present || main.present > main.ready + main.stuck;
    main.ready == 0 || (main.ready < fleet.needed && is_widespread && !main.is_starting())
}
