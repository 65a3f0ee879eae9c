//! Moves the pools towards what is wanted. Whatever serves traffic follows the load meanwhile.

use super::Holds;
use super::room::{is_over, replaced_at_a_time, room};
use crate::base::reason::{LiveReason, Reason};
use crate::controller::Turn;
use crate::controller::fleet::{Fleet, Pool};
use crate::controller::size::{Needs, if_on_menu, incumbent};
use crate::pipeline::{Actuation, Allocation, Config, Stage};
use crate::planner::{Problem, holds};

/// A configuration that cannot hold the SLO at any size is sized to be this busy.
const THROUGHPUT_UTILIZATION: f64 = 0.85;

/// Once hardware is no longer avoided, its replicas are kept this much longer: time enough to go
/// back to it, if that pays.
const RETRY_S: f64 = 1800.0;

pub struct Rollout<'a, 'b> {
    turn: &'a mut Turn<'b>,
    needs: &'a Needs,
    problem: &'a Problem,
    /// What the stages are to run. None if the load is unknown.
    sized: Option<Vec<Allocation>>,
}

impl<'a, 'b> Rollout<'a, 'b> {
    pub fn new(
        turn: &'a mut Turn<'b>,
        needs: &'a Needs,
        fleets: &[Fleet],
        is_load_known: bool,
    ) -> Self {
        let sized = incumbent(&needs.problem, fleets).filter(|_| is_load_known);
        Self { turn, needs, problem: &needs.problem, sized }
    }

    fn stage(&self, index: usize) -> &'a Stage {
        &self.problem.pipeline().stages[index]
    }

    /// Shrinks first and grows after, so that what one stage gives up another can have.
    pub fn run(&mut self, fleets: &mut [Fleet]) {
        let is_ours = |fleet: &Fleet| !fleet.pools.is_empty() && fleet.mix.is_none();
        let decided = Vec::from_iter((0..fleets.len()).filter(|&index| is_ours(&fleets[index])));
        let mut goals = vec![0; fleets.len()];
        for &index in &decided {
            let fleet = &mut fleets[index];
            self.keep_what_started(index, fleet);
            goals[index] = self.goal(index, fleet);
            let main = &mut fleet.pools[0];
            main.resize(main.replicas.min(goals[index]), self.turn.now);
            self.retire(index, fleet, goals[index]);
        }
        for &index in &decided {
            if fleets[index].pools.len() > 1 && is_over(self.problem, fleets, index) {
                // Pools were found that leave less room than was counted on. What is not made yet waits.
                let main = &mut fleets[index].pools[0];
                main.resize(main.replicas.min(main.present), self.turn.now);
            }
            self.grow(fleets, index, 0, goals[index]);
            self.exceed_tolerance(fleets, index);
            self.make_room(fleets, index, goals[index]);
            self.keep_up_old_pool(fleets, index, goals[index]);
        }
    }

    /// How many replicas of `config` the stage's load needs.
    fn replicas_of(&self, index: usize, config: &Config) -> Option<u32> {
        let mut trial = self.sized.clone()?;
        let fewest = config.server.fewest_replicas(&self.problem.workload(index)).max(1);
        let most = self.stage(index).spec.max_replicas;
        let mut holds_with = |replicas: &u32| {
            trial[index] = Allocation::single(config.clone(), *replicas);
            holds(self.problem, &trial)
        };
        let for_throughput = (f64::from(fewest) / THROUGHPUT_UTILIZATION).ceil() as u32;
        let tried = fewest..=most.min(fewest.saturating_mul(2).saturating_add(4));
        Some(tried.into_iter().find(&mut holds_with).unwrap_or(for_throughput).min(most))
    }

    /// On hardware that has run out, the replicas that did start stay.
    fn keep_what_started(&mut self, index: usize, fleet: &mut Fleet) {
        let (stage, now) = (self.stage(index), self.turn.now);
        let is_pinned = self.needs.pins[index]
            .as_ref()
            .is_some_and(|pin| pin.replicas.is_some() || pin.hardware.is_some());
        let avoided = fleet.avoided.as_ref().filter(|_| fleet.avoided_model.is_none());
        let (model, is_held) = (fleet.pools[0].model.clone(), fleet.wanted > fleet.needed);
        for pool in &mut fleet.pools[1..] {
            let was_kept = pool.is_kept();
            let run_out = avoided.filter(|(hardware, _)| *hardware == pool.hardware);
            let until = run_out.map(|(_, until)| until + RETRY_S).or(pool.kept_until);
            let may_stay = !is_pinned
                && fleet.wanted > 0
                && pool.model == model
                && pool.serving_replicas() > 0;
            let config = pool.config(stage, &pool.model).filter(|_| may_stay);
            pool.kept_until = until.filter(|&until| now < until && config.is_some());
            if let Some(config) = config.filter(|_| pool.is_kept()) {
                let started = if was_kept { pool.replicas } else { pool.serving_replicas() };
                let enough = self.replicas_of(index, &config).filter(|_| !is_held);
                pool.resize(started.min(enough.unwrap_or(u32::MAX)), now);
            }
        }
    }

    /// The size for the first pool: less what kept pools carry, and more for its stuck replicas.
    fn goal(&mut self, index: usize, fleet: &Fleet) -> u32 {
        let (stage, main, wanted) = (self.stage(index), &fleet.pools[0], fleet.wanted);
        if fleet.pools.iter().any(|pool| pool.is_kept()) {
            let kept = || fleet.pools.iter().filter(|pool| pool.is_kept());
            let carried = |pool: &Pool| {
                let enough = self.replicas_of(index, &pool.config(stage, &pool.model)?)?;
                Some(f64::from(pool.serving_replicas()) / f64::from(enough))
            };
            let for_the_rest =
                |carried: f64| (f64::from(wanted) * (1.0 - carried) - 1e-9).ceil() as u32;
            let own = kept().map(carried).sum::<Option<f64>>().map_or(main.replicas, for_the_rest);
            let least = self.problem.stages()[index].min_replicas;
            return own.max(least.saturating_sub(kept().map(|pool| pool.replicas).sum()));
        }
        if self.is_stalled(fleet) {
            return wanted.min(main.replicas);
        }
        let is_pinned = self.needs.pins[index].as_ref().is_some_and(|pin| pin.replicas.is_some());
        let replaced = main.stuck.min(replaced_at_a_time(wanted));
        if replaced == 0 || main.ready == 0 || wanted == 0 || is_pinned {
            return wanted;
        }
        self.turn.note(LiveReason::Stuck { stage: stage.name().to_owned(), replicas: replaced });
        (wanted + replaced).min(stage.spec.max_replicas)
    }

    /// Whether an old pool serves, and the first is late with its first replica.
    fn is_stalled(&self, fleet: &Fleet) -> bool {
        fleet.pools[1..].iter().any(|old| old.serving_replicas() > 0)
            && fleet.pools[0].is_overdue(self.problem.pipeline().startup_s(), self.turn.now)
    }

    /// An old pool goes once the new one is ready and has its traffic.
    fn retire(&mut self, index: usize, fleet: &mut Fleet, goal: u32) {
        let reported = fleet.has_report();
        let is_known = reported || !self.problem.pipeline().actuation.reports_readiness;
        let enough = if fleet.pools.iter().any(Pool::is_kept) { goal } else { fleet.wanted };
        let takes_over = is_known && fleet.pools[0].serving_replicas() >= enough;
        for pool in fleet.pools[1..].iter_mut().filter(|pool| pool.replicas > 0 && !pool.is_kept())
        {
            if takes_over && !pool.has_traffic {
                pool.resize(0, self.turn.now);
                self.turn.changes.push(Reason::Drained {
                    stage: self.stage(index).name().to_owned(),
                    model: pool.model.clone(),
                    hardware: pool.hardware.clone(),
                });
            } else if reported && pool.ready == 0 && pool.present > 0 {
                // It gives no capacity, but it takes up room.
                pool.resize(0, self.turn.now);
            }
        }
    }

    fn grow(&self, fleets: &mut [Fleet], index: usize, position: usize, wanted: u32) {
        let pool = &fleets[index].pools[position];
        if wanted > pool.replicas {
            let granted = wanted.min(pool.occupied().saturating_add(room(
                self.turn,
                self.problem,
                fleets,
                index,
                position,
            )));
            let due = self.turn.now
                + self.problem.pipeline().actuation.delay_s
                + self.stage(index).spec.startup_s;
            fleets[index].pools[position].resize(granted, due);
        }
    }

    /// Where the targets' scaler cannot be told to drop its tolerance, only a larger rise gets
    /// through.
    fn exceed_tolerance(&mut self, fleets: &mut [Fleet], index: usize) {
        let (stage, main) = (self.stage(index), &fleets[index].pools[0]);
        let Actuation { delay_s, tolerance, .. } = self.problem.pipeline().actuation;
        let Some(tolerance) = tolerance.filter(|_| !stage.spec.targets.is_empty()) else { return };
        let Some(heeded) = main.size_beyond(tolerance, delay_s, self.turn.now) else { return };
        if heeded > main.replicas.saturating_add(room(self.turn, self.problem, fleets, index, 0)) {
            return;
        }
        self.turn.changes.push(Reason::RiseIgnored {
            stage: stage.name().to_owned(),
            present: main.present,
            ignored: main.replicas,
            asked: heeded,
            tolerance: tolerance.share,
        });
        self.grow(fleets, index, 0, heeded);
    }

    /// With no room for an overlap, old replicas are replaced a quarter at a time.
    fn make_room(&mut self, fleets: &mut [Fleet], index: usize, goal: u32) {
        let is_leaving = fleets.iter().any(Fleet::is_leaving);
        let fleet = &mut fleets[index];
        let main = &fleet.pools[0];
        let is_blocked = main.replicas < goal
            && !self.turn.waits_for_a_grant()
            && main.ready + main.stuck >= main.replicas
            && (main.ready > 0 || main.stuck == 0);
        let is_old = |&position: &usize| {
            fleet.pools[position].replicas > 0 && !fleet.pools[position].is_kept()
        };
        let Some(position) =
            (1..fleet.pools.len()).find(is_old).filter(|_| is_blocked && !is_leaving)
        else {
            return;
        };
        let total: u32 = fleet.pools.iter().map(|pool| pool.replicas).sum();
        let old = &fleet.pools[position];
        if total == 1
            && !fleet.is_forced
            && if_on_menu(self.problem, index, old, &old.model).is_some()
        {
            // The room that it was begun with has gone, and a change by choice causes no outage.
            fleet.pools.swap(0, position);
            (fleet.wanted, fleet.holds) = (1, Holds::default());
            return;
        }
        fleet.is_forced |= total == 1;
        let old = &mut fleet.pools[position];
        old.resize(old.replicas.saturating_sub(replaced_at_a_time(total)), self.turn.now);
        self.turn.changes.push(Reason::ReplacedGradually {
            stage: self.problem.pipeline().stages[index].name().to_owned(),
            model: old.model.clone(),
            hardware: old.hardware.clone(),
        });
    }

    /// An old pool is sized for the load that the new one cannot take yet, or is not sent.
    fn keep_up_old_pool(&mut self, fleets: &mut [Fleet], index: usize, goal: u32) {
        let (stage, fleet, now) = (self.stage(index), &fleets[index], self.turn.now);
        let serves = |&position: &usize| {
            fleet.pools[position].serving_replicas() > 0 && !fleet.pools[position].is_kept()
        };
        // While the new pool waits for room, the old one must not take that.
        let position =
            (1..fleet.pools.len()).find(serves).filter(|_| fleet.pools[0].replicas >= goal);
        let Some(position) = position else { return };
        let (main, old) = (&fleet.pools[0], &fleet.pools[position]);
        let for_all =
            old.config(stage, &old.model).and_then(|config| self.replicas_of(index, &config));
        let is_stalled = self.is_stalled(fleet);
        // A stalled pool does not grow, so the minimum is the old one's to keep.
        let least = self.problem.stages()[index].min_replicas;
        let Some(for_all) = for_all.or(is_stalled.then_some(old.replicas)) else { return };
        let for_all = if is_stalled { for_all.max(least) } else { for_all };
        let callers_stay = old.has_traffic && !main.has_traffic && main.ready >= fleet.wanted;
        let taken = if callers_stay {
            0.0
        } else {
            f64::from(main.serving_replicas()) / f64::from(fleet.wanted.max(1))
        };
        let enough = (f64::from(for_all) * (1.0 - taken) - 1e-9).ceil() as u32;
        let before = old.replicas;
        let reason = Reason::OldPoolInUse {
            stage: stage.name().to_owned(),
            model: old.model.clone(),
            hardware: old.hardware.clone(),
        };
        if (callers_stay || is_stalled) && fleet.wanted <= fleet.needed {
            fleets[index].pools[position].resize(before.min(enough.max(least)), now);
        }
        self.grow(fleets, index, position, enough);
        let pools = &mut fleets[index].pools;
        if is_stalled && pools[position].replicas < enough {
            // One replica is enough to show whether the new pool ever starts.
            let one = pools[0].replicas.min(1);
            pools[0].resize(one, now);
        }
        self.turn.changes.extend((pools[position].replicas != before).then_some(reason));
    }
}
