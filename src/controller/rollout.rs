//! Moves the pools towards what is wanted, within the limits at every step.

use super::decision::PoolDecision;
use super::fleet::{Fleet, Pool};
use crate::base::reason::Reason;
use crate::base::resources::Resources;
use crate::pipeline::{Actuation, Stage, Switching};
use crate::planner::Problem;

pub struct Rollout<'a> {
    pub problem: &'a Problem,
    /// If so, the problem's rate is the one that the stages are sized for.
    pub is_load_known: bool,
    pub now: f64,
    pub changes: &'a mut Vec<Reason>,
}

/// The replicas that are given up at a time, out of `total`, where the limits allow no overlap.
fn replaced_at_a_time(total: u32) -> u32 {
    (total / 4).max(1)
}

/// Whether a first replica on `hardware` could start while most of the stage still serves.
pub fn can_start_beside(problem: &Problem, fleets: &[Fleet], index: usize, hardware: &str) -> bool {
    let mut trial = fleets.to_vec();
    if let Some(main) = trial[index].pools.first_mut().filter(|main| main.replicas > 1) {
        main.replicas -= replaced_at_a_time(main.replicas);
        main.present = main.replicas;
    }
    let rollout = Rollout { problem, is_load_known: false, now: 0.0, changes: &mut Vec::new() };
    rollout.room(&trial, index, hardware) > 0
}

impl Rollout<'_> {
    /// Shrinks first and grows after, so that what one stage gives up another can have.
    pub fn run(&mut self, fleets: &mut [Fleet]) {
        for (index, fleet) in
            fleets.iter_mut().enumerate().filter(|(_, fleet)| !fleet.pools.is_empty())
        {
            let wanted = fleet.wanted;
            let main = &mut fleet.pools[0];
            main.resize(main.replicas.min(wanted), self.now);
            self.retire(index, fleet);
        }
        for index in 0..fleets.len() {
            if !fleets[index].pools.is_empty() {
                self.grow(fleets, index, 0, fleets[index].wanted);
                self.exceed_tolerance(fleets, index);
                self.make_room(fleets, index);
                self.keep_up_old_pool(fleets, index);
            }
        }
    }

    /// An old pool goes once the new one is ready and has its traffic.
    fn retire(&mut self, index: usize, fleet: &mut Fleet) {
        let reported = fleet.has_report();
        let is_known = reported || !self.problem.pipeline().actuation.reports_readiness;
        let takes_over = is_known && fleet.pools[0].serving_replicas() >= fleet.wanted;
        for pool in fleet.pools[1..].iter_mut().filter(|pool| pool.replicas > 0) {
            if takes_over && !pool.has_traffic {
                pool.resize(0, self.now);
                self.changes.push(Reason::Drained {
                    stage: self.problem.pipeline().stages[index].name().to_owned(),
                    model: pool.model.clone(),
                    hardware: pool.hardware.clone(),
                });
            } else if reported && !pool.is_starting() && pool.ready < pool.present {
                // Replicas that never started give no capacity, but they take up room.
                pool.resize(pool.serving_replicas(), self.now);
            }
        }
    }

    fn grow(&self, fleets: &mut [Fleet], index: usize, position: usize, wanted: u32) {
        let pool = &fleets[index].pools[position];
        if wanted > pool.replicas {
            let occupied = pool.replicas.max(pool.present);
            let granted =
                wanted.min(occupied.saturating_add(self.room(fleets, index, &pool.hardware)));
            let due = self.now
                + self.problem.pipeline().actuation.delay_s
                + self.problem.pipeline().stages[index].spec.startup_s;
            fleets[index].pools[position].resize(granted, due);
        }
    }

    /// Where the targets' scaler cannot be told to drop its tolerance, only a larger rise gets
    /// through.
    fn exceed_tolerance(&mut self, fleets: &mut [Fleet], index: usize) {
        let (stage, main) = (&self.problem.pipeline().stages[index], &fleets[index].pools[0]);
        let Actuation { delay_s, tolerance, .. } = self.problem.pipeline().actuation;
        let Some(tolerance) = tolerance.filter(|_| !stage.spec.targets.is_empty()) else { return };
        let Some(heeded) = main.size_beyond(tolerance, delay_s, self.now) else { return };
        let most = main.replicas.saturating_add(self.room(fleets, index, &main.hardware));
        if heeded > most {
            return;
        }
        self.changes.push(Reason::RiseIgnored {
            stage: stage.name().to_owned(),
            present: main.present,
            ignored: main.replicas,
            asked: heeded,
            tolerance: tolerance.share,
        });
        self.grow(fleets, index, 0, heeded);
    }

    /// With no room for an overlap, old replicas are replaced a quarter at a time.
    fn make_room(&mut self, fleets: &mut [Fleet], index: usize) {
        let main = &fleets[index].pools[0];
        let blocked = main.replicas < fleets[index].wanted && main.ready >= main.replicas;
        let leaving =
            fleets.iter().flat_map(|fleet| &fleet.pools).any(|pool| pool.present > pool.replicas);
        let fleet = &mut fleets[index];
        let total: u32 = fleet.pools.iter().map(|pool| pool.replicas).sum();
        let Some(old) = fleet.pools[1..]
            .iter_mut()
            .find(|pool| pool.replicas > 0)
            .filter(|_| blocked && !leaving)
        else {
            return;
        };
        old.resize(old.replicas.saturating_sub(replaced_at_a_time(total)), self.now);
        self.changes.push(Reason::ReplacedGradually {
            stage: self.problem.pipeline().stages[index].name().to_owned(),
            model: old.model.clone(),
            hardware: old.hardware.clone(),
        });
    }

    /// While the advice is not taken, the pool that really serves has to follow the load.
    fn keep_up_old_pool(&mut self, fleets: &mut [Fleet], index: usize) {
        let (stage, fleet) = (&self.problem.pipeline().stages[index], &fleets[index]);
        let main = &fleet.pools[0];
        let never_made = main.was_never_made(self.now);
        let serves = |pool: &Pool| {
            pool.replicas > 0
                && (never_made
                    || (pool.has_traffic && !main.has_traffic && main.ready >= fleet.wanted))
        };
        let Some(position) =
            (1..fleet.pools.len()).find(|&position| serves(&fleet.pools[position]))
        else {
            return;
        };
        let old = &fleet.pools[position];
        let Some(config) = old.config(stage, &old.model).filter(|_| self.is_load_known) else {
            return;
        };
        let share_ms = main
            .config(stage, &main.model)
            .map(|new| self.problem.predict(index, &new, fleet.wanted).tail_ms);
        let enough = self.problem.replicas_within(
            index,
            &config,
            share_ms.unwrap_or(self.problem.slo().limit_ms()),
        );
        if enough > old.replicas {
            self.changes.push(Reason::OldPoolInUse {
                stage: stage.name().to_owned(),
                model: old.model.clone(),
                hardware: old.hardware.clone(),
            });
            self.grow(fleets, index, position, enough);
        }
    }

    /// How many more replicas on `hardware` the stage may have. Pending and leaving ones count.
    fn room(&self, fleets: &[Fleet], index: usize, hardware: &str) -> u32 {
        let (stage, limits) = (&self.problem.pipeline().stages[index], self.problem.limits());
        let occupied = |pool: &Pool| pool.replicas.max(pool.present);
        let idle = |hardware: &str| {
            self.problem.pipeline().offer_on(hardware).map(|offer| &offer.resources)
        };
        let pools = fleets.iter().flat_map(|fleet| &fleet.pools);
        let mut used: Resources =
            pools.filter_map(|pool| Some(idle(&pool.hardware)?.times(occupied(pool)))).sum();
        if self.is_load_known && limits.max_power_w.is_some() {
            used.watts += self.working_watts(fleets);
        }
        let within_limits = idle(hardware).map_or(u32::MAX, |each| used.room_for(each, limits));
        // A pin sizes the pool to keep. It must not rule out the overlap on the way there.
        let most = stage.spec.max_replicas.max(self.problem.stages()[index].max_replicas);
        let total = |fleet: &Fleet| fleet.pools.iter().map(occupied).sum::<u32>();
        let room = within_limits.min(most.saturating_sub(total(&fleets[index])));
        // Limits that allow not even the minimum are broken rather than leave a stage with nothing,
        // but not while another stage is about to give room up.
        let least = stage.spec.min_replicas.max(1).saturating_sub(total(&fleets[index]));
        let room_is_coming =
            fleets.iter().any(|fleet| total(fleet) > fleet.wanted || fleet.pools.len() > 1);
        if room_is_coming { room } else { room.max(least) }
    }

    /// What the load draws on top of idle replicas. An overlap adds to the idle draw only.
    fn working_watts(&self, fleets: &[Fleet]) -> f64 {
        let of_stage = |(index, fleet): (usize, &Fleet)| {
            let main = fleet.pools.first()?;
            let config = main.config(&self.problem.pipeline().stages[index], &main.model)?;
            let prediction = self.problem.predict(index, &config, fleet.wanted);
            let extra = config.offer.watts(prediction.busy, prediction.mean_batch)?
                - config.offer.watts(0.0, 1.0)?;
            Some(extra * f64::from(fleet.wanted))
        };
        fleets.iter().enumerate().filter_map(of_stage).sum()
    }
}

/// The stage's pools as callers see them. Traffic follows ready capacity, until the pool to keep
/// can take it all.
pub fn pools_of(stage: &Stage, fleet: &Fleet) -> Vec<PoolDecision> {
    let Some(main) = fleet.pools.first() else { return Vec::new() };
    let capacity = |pool: &Pool| {
        let throughput = pool.config(stage, &pool.serving).or(main.config(stage, &main.serving));
        f64::from(pool.serving_replicas())
            * throughput.map_or(1.0, |config| config.server.capacity_rps())
    };
    let total: f64 = fleet.pools.iter().map(capacity).sum();
    let main_takes_all = total == 0.0 || main.serving_replicas() >= fleet.wanted;
    let shown = fleet
        .pools
        .iter()
        .enumerate()
        .filter(|(position, pool)| *position == 0 || pool.replicas > 0);
    let describe = |(position, pool): (usize, &Pool)| PoolDecision {
        model: pool.serving.clone(),
        hardware: pool.hardware.clone(),
        batch: pool.batches.get(&pool.serving).copied().unwrap_or(1),
        replicas: pool.replicas,
        weight: if main_takes_all {
            f64::from(position == 0)
        } else {
            crate::base::numbers::tidy(capacity(pool) / total)
        },
        batches: if stage.spec.switching == Switching::InPlace {
            pool.batches.clone()
        } else {
            Default::default()
        },
    };
    shown.map(describe).collect()
}
