//! Chooses what each stage should run, and how many: up at once, down and sideways with care.

use serde::{Deserialize, Serialize};

use super::fleet::Fleet;
use super::menu::{current, held_to, widen_batches};
use super::rollout::can_start_beside;
use crate::base::reason::{Motive, Reason};
use crate::pipeline::{Allocation, Goal, Menu};
use crate::planner::{Budget, Outcome, Plan, Problem, solve};

/// How often cheaper sizes and other configurations are looked for.
pub const REVIEW_S: f64 = 10.0;
/// A better plan for the goal must stay better this long before replicas restart for it.
const BETTER_FOR_S: f64 = 60.0;
/// A cheaper configuration is taken once the saving forgone is this many times its overlap's cost.
const PAYBACK: f64 = 2.0;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sizing {
    /// Nothing shrinks before this time.
    hold_until: f64,
    /// The largest sizes that the reviews since `since` asked for, all below the present ones.
    surplus: Option<(f64, Vec<u32>)>,
    /// Since when another configuration has been better, and what it would have saved.
    rival: Option<(f64, f64)>,
    /// The rate at which nothing fitted, last time.
    hopeless_rps: Option<f64>,
}

impl Sizing {
    pub fn hold_at_least_until(&mut self, time: f64) {
        self.hold_until = self.hold_until.max(time);
    }
}

pub struct Sizer<'a> {
    pub problem: &'a Problem,

    /// The highest rate of late, which may well come again.
    pub peak_rps: f64,
    /// The share by which the rate may be off through counting alone.
    pub noise: f64,
    pub now: f64,
    pub is_review: bool,
    /// The time from a decision until its replicas serve.
    pub startup_s: f64,
    pub changes: &'a mut Vec<Reason>,
}

/// The best plan, or failing that the best effort.
pub fn best_possible(problem: &Problem) -> Vec<Allocation> {
    match solve(problem, &mut Budget::live()) {
        Outcome::Optimal(best) | Outcome::BestFound(best) => best.allocations,
        Outcome::Infeasible(infeasible) => infeasible.best_effort(&mut Budget::live()),
    }
}

/// What the fleets are sized for now. None if a stage has nothing that is still on the menu.
pub fn incumbent(problem: &Problem, fleets: &[Fleet]) -> Option<Vec<Allocation>> {
    let allocation = |(index, fleet): (usize, &Fleet)| {
        Some(Allocation::single(current(problem, index, fleet)?, fleet.wanted))
    };
    fleets.iter().enumerate().map(allocation).collect()
}

impl Sizer<'_> {
    pub fn run(&mut self, sizing: &mut Sizing, fleets: &mut [Fleet]) {
        let Some(present) = incumbent(self.problem, fleets) else {
            return self.start(sizing, fleets);
        };
        let plan = self.plan(&present);
        let (fits, over_limits) = (plan.feasible, !plan.broken_limits(self.problem).is_empty());
        // A best effort is slow to find, and hardly changes with the rate.
        let still_hopeless =
            sizing.hopeless_rps.is_some_and(|rps| self.problem.rate_rps() < 1.05 * rps)
                && !over_limits;
        if (fits || still_hopeless) && !self.is_review {
            return;
        }
        let held = held_to(self.problem, &present);
        let scaled = best_possible(&held);
        let kept = self.plan(&scaled);
        sizing.hopeless_rps = (!kept.feasible).then_some(self.problem.rate_rps());
        if (self.is_review || !kept.feasible)
            && self.switch_if_it_pays(sizing, fleets, &scaled, &kept)
        {
            return;
        }
        if fits {
            // A replica given up on a lucky count would be asked for again at once.
            let needed = if self.noise > 0.0 {
                best_possible(&held.at_rate(self.problem.rate_rps() * (1.0 + self.noise)))
            } else {
                scaled
            };
            return self.shrink(sizing, fleets, &needed);
        }
        // Adding to what runs is quicker than trading replicas between stages, if the limits allow.
        let mut growing = held;
        for (index, fleet) in fleets.iter().enumerate() {
            growing.raise_min_replicas(index, fleet.wanted);
        }
        let grown = solve(&growing, &mut Budget::live()).allocations();
        let shrinks =
            scaled.iter().zip(&present).all(|(new, old)| new.main.replicas <= old.main.replicas);
        if grown.is_none() && shrinks && !over_limits {
            return self.shrink(sizing, fleets, &scaled);
        }
        sizing.surplus = None;
        self.resize(
            fleets,
            grown.unwrap_or(scaled).iter().map(|allocation| allocation.main.replicas),
        );
    }

    fn plan(&self, allocations: &[Allocation]) -> Plan {
        Plan::of(self.problem, allocations)
    }

    /// Plans the stages that have nothing usable, and leaves the others on what they run.
    fn start(&mut self, sizing: &mut Sizing, fleets: &mut [Fleet]) {
        let mut partly_held = self.problem.clone();
        for (index, fleet) in fleets.iter().enumerate() {
            if let Some(config) = current(self.problem, index, fleet) {
                partly_held.set_menu(index, Menu::only(config));
                partly_held.raise_min_replicas(index, fleet.wanted);
            }
        }
        self.adopt(
            sizing,
            fleets,
            &partly_held,
            best_possible(&partly_held),
            Motive::NothingUsable,
        );
    }

    fn adopt(
        &mut self,
        sizing: &mut Sizing,
        fleets: &mut [Fleet],
        menu: &Problem,
        mut allocations: Vec<Allocation>,
        motive: Motive,
    ) {
        let mut open = menu.clone();
        for (index, (fleet, allocation)) in fleets.iter().zip(&allocations).enumerate() {
            if runs_already(fleet, allocation) {
                open.set_menu(index, Menu::only(allocation.main.config.clone()));
            }
        }
        widen_batches(&open, &mut allocations);
        for ((stage, fleet), allocation) in
            self.problem.pipeline().stages.iter().zip(&mut *fleets).zip(&allocations)
        {
            if !runs_already(fleet, allocation) {
                let config = &allocation.main.config;
                self.changes.push(Reason::Reconfigured {
                    stage: stage.name().to_owned(),
                    model: config.model().to_owned(),
                    hardware: config.hardware().to_owned(),
                    batch: config.batch,
                    motive,
                });
                fleet.move_to(stage, config, self.now);
                fleet.wanted = allocation.main.replicas;
            }
        }
        let may_shrink = self.now >= sizing.hold_until
            || !self.plan(&incumbent(self.problem, fleets).unwrap_or(allocations.clone())).feasible;
        let sizes: Vec<u32> = allocations
            .iter()
            .zip(&*fleets)
            .map(|(allocation, fleet)| {
                if may_shrink {
                    allocation.main.replicas
                } else {
                    allocation.main.replicas.max(fleet.wanted)
                }
            })
            .collect();
        self.resize(fleets, sizes.into_iter());
        (sizing.surplus, sizing.rival) = (None, None);
    }

    fn switch_if_it_pays(
        &mut self,
        sizing: &mut Sizing,
        fleets: &mut [Fleet],
        scaled: &[Allocation],
        kept: &Plan,
    ) -> bool {
        let under_way =
            fleets.iter().any(|fleet| fleet.pools[1..].iter().any(|pool| pool.replicas > 0));
        if under_way && kept.feasible {
            return false;
        }
        let free = best_possible(self.problem);
        let other = self.plan(&free);
        let restarted = || {
            fleets.iter().zip(&free).filter(|(fleet, allocation)| !runs_already(fleet, allocation))
        };
        if restarted().next().is_none() {
            sizing.rival = None;
            return false;
        }
        let would_stop_a_stage = || {
            free.iter().enumerate().any(|(index, allocation)| {
                !runs_already(&fleets[index], allocation)
                    && !can_start_beside(
                        self.problem,
                        fleets,
                        index,
                        allocation.main.config.hardware(),
                    )
            })
        };
        let motive = if !kept.feasible {
            let serves_more =
                kept.unserved_rps > 0.0 && other.capacity_rps > 1.05 * kept.capacity_rps;
            let keeps_limits =
                other.broken_limits(self.problem).len() < kept.broken_limits(self.problem).len();
            (other.feasible || serves_more || keeps_limits).then_some(Motive::Overloaded)
        } else if would_stop_a_stage() || !self.stands_the_peak(scaled, &free) {
            sizing.rival = None;
            None
        } else {
            let overlap: f64 = restarted()
                .map(|(_, new)| {
                    f64::from(new.main.replicas) * new.main.config.offer.cost_per_hour()
                })
                .sum();
            self.weigh(sizing, kept, &other, overlap * self.startup_s.max(REVIEW_S))
        };
        let Some(motive) = motive else { return false };
        self.adopt(sizing, fleets, self.problem, free, motive);
        true
    }

    /// What is cheapest in a lull is often dear, or too slow, under load.
    fn stands_the_peak(&self, kept: &[Allocation], other: &[Allocation]) -> bool {
        let at_the_peak = |allocations: &[Allocation]| {
            let mut roomy = allocations.to_vec();
            widen_batches(self.problem, &mut roomy);
            let held = held_to(self.problem, &roomy).at_rate(self.peak_rps);
            let best = solve(&held, &mut Budget::live()).allocations()?;
            Some(Plan::of(&held, &best).cost_per_hour)
        };
        let same_variants =
            kept.iter().zip(other).all(|(a, b)| a.main.config.model() == b.main.config.model());
        if !same_variants || self.peak_rps <= 1.5 * self.problem.rate_rps() {
            return true;
        }
        at_the_peak(kept)
            .is_none_or(|kept| at_the_peak(other).is_some_and(|other| other <= 1.08 * kept))
    }

    /// Says why `other` should now replace `kept`, if it should. Costs are per hour, times seconds.
    fn weigh(
        &self,
        sizing: &mut Sizing,
        kept: &Plan,
        other: &Plan,
        overlap_cost: f64,
    ) -> Option<Motive> {
        let saving = kept.cost_per_hour - other.cost_per_hour;
        let gains = |new: Option<f64>, old: Option<f64>, margin: f64| {
            new.zip(old).is_some_and(|(new, old)| new > old + margin * old.abs())
        };
        let better_for_the_goal = match self.problem.objective().goal {
            Goal::Accuracy => gains(other.accuracy, kept.accuracy, 0.0),
            Goal::Weighted => {
                gains(other.accuracy, kept.accuracy, 0.0)
                    && gains(other.objective, kept.objective, 0.0)
            }
            Goal::Energy => gains(kept.power_w, other.power_w, 0.1),
            Goal::Cost => false,
        };
        if !better_for_the_goal && (saving <= 1e-9 || self.problem.objective().goal == Goal::Energy)
        {
            sizing.rival = None;
            return None;
        }
        let (since, forgone) = sizing.rival.get_or_insert((self.now, 0.0));
        *forgone += saving.max(0.0) * REVIEW_S;
        if self.now - *since < BETTER_FOR_S.max(2.0 * self.startup_s)
            || self.now < sizing.hold_until
        {
            return None;
        }
        match better_for_the_goal {
            true => Some(Motive::BetterForGoal),
            false => {
                (*forgone >= PAYBACK * overlap_cost).then_some(Motive::Saves { per_hour: saving })
            }
        }
    }

    fn shrink(&mut self, sizing: &mut Sizing, fleets: &mut [Fleet], needed: &[Allocation]) {
        let (since, sizes) = sizing.surplus.get_or_insert((self.now, Vec::new()));
        sizes.resize(needed.len(), 0);
        sizes
            .iter_mut()
            .zip(needed)
            .for_each(|(size, allocation)| *size = allocation.main.replicas.max(*size));
        let cost = |replicas: &mut dyn Iterator<Item = u32>| -> f64 {
            replicas
                .zip(needed)
                .map(|(count, allocation)| {
                    f64::from(count) * (allocation.main.config.offer.cost_per_hour() + 1e-6)
                })
                .sum()
        };
        let starting = fleets.iter().any(|fleet| fleet.pools[0].is_starting());
        if cost(&mut sizes.iter().copied())
            >= cost(&mut fleets.iter().map(|fleet| fleet.wanted)) - 1e-9
        {
            sizing.surplus = None;
        } else if self.now - *since >= REVIEW_S && self.now >= sizing.hold_until && !starting {
            // Where one stage gives up what another must first make good, only the growth
            // is safe now.
            let grows = sizes.iter().zip(&*fleets).any(|(size, fleet)| *size > fleet.wanted);
            let next: Vec<u32> = sizes
                .iter()
                .zip(&*fleets)
                .map(|(&size, fleet)| if grows { size.max(fleet.wanted) } else { size })
                .collect();
            self.resize(fleets, next.into_iter());
            sizing.surplus = None;
        }
    }

    fn resize(&mut self, fleets: &mut [Fleet], sizes: impl Iterator<Item = u32>) {
        for ((stage, fleet), size) in self.problem.pipeline().stages.iter().zip(fleets).zip(sizes) {
            if size != fleet.wanted {
                self.changes.push(Reason::Resized {
                    stage: stage.name().to_owned(),
                    from: fleet.wanted,
                    to: size,
                    rate_rps: self.problem.rate_rps(),
                });
                fleet.wanted = size;
            }
        }
    }
}

fn runs_already(fleet: &Fleet, allocation: &Allocation) -> bool {
    let config = &allocation.main.config;
    fleet.pools.first().is_some_and(|pool| {
        let batch = pool
            .batches
            .get(config.model())
            .map(|&batch| batch.min(config.offer.profile.max_batch()));
        pool.model == config.model()
            && pool.hardware == config.hardware()
            && batch == Some(config.batch)
    })
}
