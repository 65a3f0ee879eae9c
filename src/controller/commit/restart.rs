//! Whether to restart replicas with another configuration.

use serde::{Deserialize, Serialize};

use super::room::can_start_beside;
use crate::base::limits::Limits;
use crate::base::reason::Motive;
use crate::controller::fleet::Fleet;
use crate::controller::forecast::Demand;
use crate::controller::observe::Belief;
use crate::controller::size::{
    LOOK_S, Needs, RESTART_MARGIN, fits, fitting, held_to, incumbent, score, widen_batches,
};
use crate::pipeline::{Allocation, Goal, Menu};
use crate::planner::{Plan, Problem, holds};

/// The overlap is paid once for the change, and once more if it has to be undone.
const OVERLAPS: f64 = 2.0;
const LEAST_WAIT_S: f64 = 60.0;

/// Another configuration that has been better at every look since some time.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Rival {
    since: f64,
    /// What it would have saved, in cost per hour times seconds.
    forgone: f64,
    counted_at: f64,
}

/// How long another configuration must have been better.
pub fn rival_wait_s(belief: &Belief) -> f64 {
    (OVERLAPS * belief.lead_s()).max(LEAST_WAIT_S)
}

pub fn runs_already(fleet: &Fleet, allocation: &Allocation) -> bool {
    let config = &allocation.main.config;
    // A mix has moved already, and only stands in here.
    fleet.mix.is_some()
        || fleet.pools.first().is_some_and(|pool| {
            let batch = pool
                .batches
                .get(config.model())
                .map(|&batch| batch.min(config.offer.profile.max_batch()));
            pool.model == config.model()
                && pool.hardware == config.hardware()
                && batch == Some(config.batch)
        })
}

pub struct Comparison<'a> {
    pub needs: &'a Needs,
    pub fleets: &'a [Fleet],
    pub belief: &'a Belief,
    pub demand: &'a Demand,
    pub allowed: Option<&'a Limits>,
    pub now: f64,
}

impl Comparison<'_> {
    /// What to run instead and why, if the time has come.
    pub fn change(&self, rival: &mut Option<Rival>) -> Option<(Vec<Allocation>, Motive)> {
        let best = self.needs.best.as_ref()?;
        let Some(running) = &self.needs.running else {
            *rival = None;
            return Some((best.clone(), Motive::NothingUsable));
        };
        let Some((best, motive)) = &self.worth_changing_to(running, best) else {
            *rival = None;
            return None;
        };
        let motive = *motive;
        let Rival { since, forgone, counted_at } =
            rival.get_or_insert(Rival { since: self.now, forgone: 0.0, counted_at: self.now });
        let has_lasted = self.now - *since >= rival_wait_s(self.belief);
        // Replicas are held because they may be needed again, and a restart would give them up.
        let is_held =
            |(index, _): (usize, _)| self.fleets[index].wanted > running[index].main.replicas;
        let is_settled = has_lasted && !self.restarted(best).any(is_held);
        let is_time = match motive {
            Motive::Overloaded => has_lasted || !self.would_stop_a_stage(best),
            Motive::Saves { per_hour } => {
                *forgone += per_hour * (self.now - std::mem::replace(counted_at, self.now));
                is_settled && *forgone >= OVERLAPS * self.overlap_cost(best)
            }
            Motive::BetterForGoal | Motive::NothingUsable => is_settled,
        };
        rival.take_if(|_| is_time).map(|_| (self.widened(best), motive))
    }

    fn restarted<'b>(
        &self,
        best: &'b [Allocation],
    ) -> impl Iterator<Item = (usize, &'b Allocation)> {
        best.iter().enumerate().filter(|(index, new)| !runs_already(&self.fleets[*index], new))
    }

    fn motive(&self, running: &[Allocation], best: &[Allocation]) -> Option<Motive> {
        self.restarted(best).next()?;
        let problem = &self.needs.problem;
        let (kept, other) = (Plan::of(problem, running), Plan::of(problem, best));
        if !self.needs.fits {
            let serves_more =
                kept.unserved_rps > 0.0 && other.capacity_rps > 1.05 * kept.capacity_rps;
            let keeps_limits =
                other.broken_limits(problem).len() < kept.broken_limits(problem).len();
            // Headroom is not worth an outage, nor is the last of it worth a restart at a limit.
            let is_nearly_enough =
                || holds(&problem.at_rate(problem.rate_rps() / (1.0 + RESTART_MARGIN)), running);
            let is_only_for_headroom = !keeps_limits
                && (self.would_stop_a_stage(best) || is_nearly_enough())
                && holds(&self.belief.problem.at_rate(self.belief.rate_rps()), running);
            let helps = other.feasible || serves_more || keeps_limits;
            return (helps && !is_only_for_headroom).then_some(Motive::Overloaded);
        }
        let is_blocked = self.belief.is_in_doubt
            || self.fleets.iter().any(Fleet::is_replacing)
            || self.would_stop_a_stage(best);
        let motive = gain(problem, &kept, &other).filter(|_| !is_blocked)?;
        self.has_room_to_spare(running, best, motive).then_some(motive)
    }

    /// The stages that have no room to start their part of `best` while they serve.
    fn stopped(&self, best: &[Allocation]) -> impl Iterator<Item = usize> {
        let lacks_room = |(index, new): &(usize, &Allocation)| {
            !can_start_beside(
                self.allowed,
                &self.needs.problem,
                self.fleets,
                *index,
                &new.main.config,
            )
        };
        self.restarted(best).filter(lacks_room).map(|(index, _)| index)
    }

    fn would_stop_a_stage(&self, best: &[Allocation]) -> bool {
        self.stopped(best).next().is_some()
    }

    /// The best plan, or else the next best. The best may stop a stage for its change, or be so only
    /// up to a little more load.
    fn worth_changing_to(
        &self,
        running: &[Allocation],
        best: &[Allocation],
    ) -> Option<(Vec<Allocation>, Motive)> {
        if let Some(motive) = self.motive(running, best) {
            return Some((best.to_vec(), motive));
        }
        self.restarted(best).next().filter(|_| self.needs.fits)?;
        let problem = &self.needs.problem;
        let mut busier = problem.at_rate(self.factors()[2] * problem.rate_rps());
        for index in self.stopped(best) {
            busier.set_menu(index, Menu::only(running[index].main.config.clone()));
        }
        let keeps_accuracy = |next: &[Allocation]| {
            problem.objective().goal == Goal::Cost || score(next) >= score(running) - 1e-9
        };
        let next = fitting(&busier).filter(|next| keeps_accuracy(next) && fits(problem, next))?;
        self.motive(running, &next).map(|motive| (next, motive))
    }

    /// Times the forecast, the loads at which a change by choice must pay. The other configuration
    /// gets a headroom of its own, which may be a step or two higher.
    fn factors(&self) -> [f64; 3] {
        let more = RESTART_MARGIN + self.belief.load.map_or(0.0, |load| load.noise);
        [1.0, 1.0 + more, 1.0 + more + RESTART_MARGIN]
    }

    fn overlap_cost(&self, best: &[Allocation]) -> f64 {
        let per_hour: f64 =
            self.restarted(best).map(|(_, new)| new.resources().cost_per_hour).sum();
        per_hour * self.needs.problem.pipeline().startup_s().max(LOOK_S)
    }

    /// It must still be better at a little more load, or noise would undo the change. And what is
    /// cheapest in a lull may be dear, or too slow, at the day's peak.
    fn has_room_to_spare(
        &self,
        running: &[Allocation],
        best: &[Allocation],
        motive: Motive,
    ) -> bool {
        let (problem, roomy) = (&self.needs.problem, self.widened(best));
        let cost_at = |allocations: &[Allocation], rate_rps: f64| {
            let held = held_to(problem, allocations).at_rate(rate_rps);
            let sized = fitting(&held)?;
            Some(sized.iter().map(|one| one.resources().cost_per_hour).sum::<f64>())
        };
        let is_better_at = |rate_rps: f64| match (cost_at(&roomy, rate_rps), motive) {
            (Some(new), Motive::Saves { .. }) => {
                cost_at(running, rate_rps).is_none_or(|old| new < old - 1e-9)
            }
            (Some(_), _) => true,
            (None, _) => cost_at(running, rate_rps).is_none(),
        };
        let stands_the_peak = || {
            let peak_rps = self.demand.usual_peak_rps.max(problem.rate_rps());
            let is_no_worse = |old: f64| {
                cost_at(&roomy, peak_rps).is_some_and(|new| new <= (1.0 + RESTART_MARGIN) * old)
            };
            motive == Motive::BetterForGoal || cost_at(running, peak_rps).is_none_or(is_no_worse)
        };
        self.factors().into_iter().all(|factor| is_better_at(factor * problem.rate_rps()))
            && stands_the_peak()
    }

    fn widened(&self, best: &[Allocation]) -> Vec<Allocation> {
        let (mut open, mut best) = (self.needs.problem.clone(), best.to_vec());
        let present = incumbent(&open, self.fleets).unwrap_or_default();
        for (index, (fleet, running)) in self.fleets.iter().zip(present).enumerate() {
            if runs_already(fleet, &best[index]) {
                open.set_menu(index, Menu::only(running.main.config));
            }
        }
        widen_batches(&open, &mut best);
        best
    }
}

/// How `other` is better than `kept`, if it is.
fn gain(problem: &Problem, kept: &Plan, other: &Plan) -> Option<Motive> {
    let exceeds = |new: Option<f64>, old: Option<f64>, margin: f64| {
        new.zip(old).is_some_and(|(new, old)| new > old + margin * old.abs())
    };
    let (goal, is_more_accurate) =
        (problem.objective().goal, exceeds(other.accuracy, kept.accuracy, 0.0));
    let is_better_for_the_goal = match goal {
        Goal::Accuracy => is_more_accurate,
        Goal::Weighted => is_more_accurate && exceeds(other.objective, kept.objective, 0.0),
        Goal::Energy => exceeds(kept.power_w, other.power_w, 0.1),
        Goal::Cost => false,
    };
    let per_hour = kept.cost_per_hour - other.cost_per_hour;
    let saves = (per_hour > 1e-9 && goal != Goal::Energy).then_some(Motive::Saves { per_hour });
    is_better_for_the_goal.then_some(Motive::BetterForGoal).or(saves)
}
