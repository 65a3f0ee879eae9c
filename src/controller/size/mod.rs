//! Step 3: what the forecast needs, on what runs and on whatever else may run.

mod menu;
mod pins;
mod stuck;

use serde::{Deserialize, Serialize};

pub use menu::{
    current, fix_batches, held_to, held_variants, if_on_menu, incumbent, sized_for, widen_batches,
    without_a_rate,
};

use super::fleet::Fleet;
use super::forecast::{Demand, at_rates};
use super::mix;
use super::observe::Belief;
use super::{Event, Override, Turn};
use crate::base::bounds::MAX_REPLICAS;
use crate::base::error::Result;
use crate::base::limits::{Limit, Resource};
use crate::base::reason::{LiveReason, MixReason, Reason};
use crate::base::resources::Resources;
use crate::pipeline::{Allocation, Goal, Menu};
use crate::planner::{Outcome, Pin, Plan, Problem, SearchBudget, holds, solve};

/// How often smaller sizes and other configurations are looked for. Growth waits for nothing.
pub const LOOK_S: f64 = 10.0;
/// A backlog adds the capacity to clear it in this time.
pub const DRAIN_S: f64 = 20.0;
/// A restart by choice must still pay at this much more load.
pub const RESTART_MARGIN: f64 = 0.05;
/// Replicas move from one stage to another only if that saves this share of the cost.
const LEAST_TRADE: f64 = 0.05;

/// What may be chosen from, at a rate of 0.
pub struct Choice {
    pub sizing: Problem,
    /// Wider under a pin of replicas, which leaves a stage free to switch in place.
    pub routing: Problem,
    pub pins: Vec<Pin>,
}

impl Choice {
    pub fn pin(&self, index: usize) -> Option<&Pin> {
        self.pins.iter().find(|pin| pin.is_for(&self.sizing.pipeline().stages[index]))
    }
}

/// What the last look found.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sizing {
    looked_at: f64,
    /// The highest rate since then.
    highest_rps: f64,
    /// The rate, if nothing fitted it.
    hopeless_rps: Option<f64>,
    limits_in_the_way: Vec<Limit>,
    is_unproven: bool,
}

pub struct Needs {
    /// The choice, at the forecast's rates.
    pub problem: Problem,
    /// On the configurations that run. None if the load is unknown, or a stage has nothing usable.
    pub running: Option<Vec<Allocation>>,
    /// Whether those hold the SLO within the limits.
    pub fits: bool,
    /// The same with the backlogs, if there are any.
    pub backlogged: Option<Vec<Allocation>>,
    /// The best of all configurations, if it was looked for.
    pub best: Option<Vec<Allocation>>,
    pub pins: Vec<Option<Pin>>,
}

pub(super) fn choice(
    turn: &mut Turn,
    behaving: &Problem,
    manual: &mut Option<Override>,
    fleets: &mut [Fleet],
    event: &Event,
) -> Result<Choice> {
    let (mut open, pipeline) = (behaving.clone(), behaving.pipeline());
    for (index, (stage, fleet)) in pipeline.stages.iter().zip(&mut *fleets).enumerate() {
        let running = fleet.pools.first().and_then(|main| stage.offer(&main.model, &main.hardware));
        turn.standing
            .extend(running.and_then(|offer| offer.note_if_unlimited(stage.name(), open.limits())));
        if pipeline.actuation.reports_readiness && !fleet.has_report() {
            turn.standing.push(Reason::PodsUnseen { stage: stage.name().to_owned() });
        }
        if fleet.is_route_unseen(stage) && fleet.pools.iter().any(|pool| pool.ready > 0) {
            turn.standing
                .push(Reason::Mix(MixReason::RouteUnseen { stage: stage.name().to_owned() }));
        }
        open.set_menu(index, menu::narrow(stage, fleet));
        fleet.pools.iter_mut().for_each(|pool| fix_batches(&open, index, pool));
    }
    let mut choice = pins::apply(turn, open, manual, matches!(event, Event::Override(_)), fleets)?;
    for (index, (stage, fleet)) in pipeline.stages.iter().zip(fleets).enumerate() {
        if fleet.mix.is_some() {
            continue;
        }
        let menu = &choice.sizing.stages()[index].menu;
        if let Some(menu) = stuck::without_what_failed(turn, stage, menu, fleet) {
            choice.sizing.set_menu(index, menu);
        }
    }
    if let Some(planned) = turn.share.as_ref().and_then(|share| share.planned.clone()) {
        choice.sizing = choice.sizing.with_limits(pipeline.limits.within(planned));
    }
    Ok(choice)
}

/// The best plan, or failing that the best effort.
pub fn best_possible(problem: &Problem) -> Vec<Allocation> {
    best_and_whether_proven(problem).0
}

/// The same, with batch sizes that are to outlast this rate.
pub fn best_to_start_with(problem: &Problem) -> Vec<Allocation> {
    let mut best = best_possible(problem);
    widen_batches(problem, &mut best);
    best
}

/// The best plan, if any holds the SLO within the limits.
pub fn fitting(problem: &Problem) -> Option<Vec<Allocation>> {
    solve(problem, &mut SearchBudget::live()).allocations()
}

fn best_and_whether_proven(problem: &Problem) -> (Vec<Allocation>, bool) {
    match solve(problem, &mut SearchBudget::live()) {
        Outcome::Optimal(best) => (best.allocations, true),
        Outcome::BestFound(best) => (best.allocations, false),
        Outcome::Infeasible(none) => (none.best_effort(&mut SearchBudget::live()), none.is_proven),
    }
}

pub(super) fn size(
    turn: &mut Turn,
    sizing: &mut Sizing,
    choice: &Choice,
    mixes: &[Option<mix::Sized>],
    belief: &Belief,
    demand: &Demand,
    fleets: &[Fleet],
) -> Needs {
    let beside_the_mixes = |rates_rps: &[f64]| {
        let mut problem = at_rates(&choice.sizing, rates_rps);
        for (mix, fleet) in mixes.iter().zip(fleets) {
            mix.iter().for_each(|mix| mix.stand_in(&mut problem, fleet));
        }
        problem
    };
    let rates = Vec::from_iter(demand.stages.iter().map(|stage| stage.rate_rps));
    let mut problem = beside_the_mixes(&rates);
    (0..fleets.len()).for_each(|index| problem.raise_min_replicas(index, 1));
    let pins = (0..fleets.len()).map(|index| choice.pin(index).cloned()).collect();
    let mut needs =
        Needs { problem, running: None, fits: true, backlogged: None, best: None, pins };
    let stages = needs.problem.pipeline().stages.iter().zip(&belief.backlogs);
    for (stage, &requests) in stages.filter(|(_, requests)| **requests >= 1.0) {
        turn.standing.push(Reason::Backlog { stage: stage.name().to_owned(), requests });
    }
    let present = incumbent(&needs.problem, fleets);
    match &present {
        _ if !demand.is_known => {}
        Some(present) if mixes.iter().all(Option::is_some) => {
            (needs.running, *sizing) = (Some(present.clone()), Sizing::default());
            return needs;
        }
        Some(present) => needs.find(turn, sizing, present, belief, fleets),
        None => needs.best = Some(first_plan(&needs.problem, fleets)),
    }
    if let Some(mix) = mixes.iter().flatten().next() {
        needs.keep_to(&mix.reference);
    }
    if belief.backlogs.iter().any(|&waiting| waiting > 0.0)
        && let Some(configs) = present.as_ref().or(needs.best.as_ref())
    {
        let extras = belief.draining_rps(DRAIN_S);
        let rates = Vec::from_iter(extras.iter().map(|extra| belief.rate_rps() + extra));
        needs.backlogged = Some(best_possible(&held_to(&beside_the_mixes(&rates), configs)));
    }
    if needs.running.is_some() {
        for &limit in &sizing.limits_in_the_way {
            turn.note(LiveReason::LimitInTheWay { limit, is_met: needs.fits });
        }
        turn.standing.extend(sizing.is_unproven.then_some(Reason::PlanUnproven));
    }
    needs
}

impl Needs {
    /// A mix takes all the time that the `reference` leaves it, so no stage may be smaller than there.
    fn keep_to(&mut self, reference: &[Allocation]) {
        let Some(running) = self.running.as_mut().filter(|_| self.fits) else { return };
        for ((own, least), terms) in running.iter_mut().zip(reference).zip(self.problem.stages()) {
            let least = terms.stands_in.unwrap_or(least.main.replicas);
            own.main.replicas = own.main.replicas.max(least);
        }
    }

    fn find(
        &mut self,
        turn: &Turn,
        sizing: &mut Sizing,
        present: &[Allocation],
        belief: &Belief,
        fleets: &[Fleet],
    ) {
        let problem = &self.problem;
        let needed = |(fleet, present): (&Fleet, u32)| match fleet.mix {
            Some(_) => present,
            None => fleet.needed.clamp(1, present),
        };
        let as_before = with_counts(present, fleets.iter().zip(counts(present)).map(needed));
        let still_fits = fits(problem, &as_before);
        // A best effort is slow to find, and hardly changes with the rate.
        let is_still_hopeless = !still_fits
            && sizing.hopeless_rps.is_some_and(|rps| problem.rate_rps() < 1.05 * rps)
            && keeps_limits(problem, &as_before);
        sizing.highest_rps = sizing.highest_rps.max(problem.rate_rps());
        // After a fall, the old need must not be held as if it were the present one.
        let is_due =
            turn.now - sizing.looked_at >= LOOK_S || problem.rate_rps() < 0.8 * sizing.highest_rps;
        if !is_due && (still_fits || is_still_hopeless) {
            (self.running, self.fits) = (Some(as_before), still_fits);
            return;
        }
        let held = held_to(problem, present);
        let running = match fits(problem, present) {
            // A replica that is given up on a lucky count would be asked for again at once.
            true => {
                let noise = belief.load.map_or(0.0, |load| load.noise);
                shrunk(&held, 1.0 + turn.tuning.shrink_margin + noise, present)
            }
            false => best_possible(&held),
        };
        self.fits = fits(problem, &running);
        sizing.hopeless_rps = (!self.fits).then_some(problem.rate_rps());
        if is_due || !self.fits {
            let (best, is_proven) = best_and_whether_proven(problem);
            sizing.limits_in_the_way = limits_in_the_way(problem, &best, &self.pins);
            (sizing.looked_at, sizing.is_unproven) = (turn.now, !is_proven);
            sizing.highest_rps = problem.rate_rps();
            self.best = Some(best);
        }
        self.running = Some(running);
    }
}

pub fn with_counts(
    allocations: &[Allocation],
    counts: impl Iterator<Item = u32>,
) -> Vec<Allocation> {
    let resized = |(allocation, replicas): (&Allocation, u32)| {
        Allocation::single(allocation.main.config.clone(), replicas)
    };
    allocations.iter().zip(counts).map(resized).collect()
}

pub fn counts(allocations: &[Allocation]) -> impl Iterator<Item = u32> {
    allocations.iter().map(|allocation| allocation.main.replicas)
}

/// With the watts of the work, if they are limited.
pub fn resources(problem: &Problem, allocations: &[Allocation]) -> Resources {
    match problem.limits().on(Resource::Power) {
        Some(_) => Plan::of(problem, allocations).resources,
        None => allocations.iter().map(Allocation::resources).sum(),
    }
}

fn keeps_limits(problem: &Problem, allocations: &[Allocation]) -> bool {
    let mut stages = counts(allocations).zip(problem.stages());
    let offers = allocations.iter().map(|allocation| &*allocation.main.config.offer);
    stages.all(|(replicas, terms)| (terms.min_replicas..=terms.max_replicas).contains(&replicas))
        && problem.limits().allows_accuracy(problem.pipeline().accuracy_of(offers))
        && resources(problem, allocations).fits_in(problem.limits())
}

pub fn fits(problem: &Problem, allocations: &[Allocation]) -> bool {
    keeps_limits(problem, allocations) && holds(problem, allocations)
}

/// The cheapest sizes within the `present` ones, or others that are worth starting replicas for.
/// They are for `margin` times the forecast.
fn shrunk(forecast: &Problem, margin: f64, present: &[Allocation]) -> Vec<Allocation> {
    let held = &forecast.at_rate(margin * forecast.rate_rps());
    let Some(free) = fitting(held) else { return present.to_vec() };
    let both =
        with_counts(present, counts(&free).zip(counts(present)).map(|(new, old)| new.max(old)));
    if counts(&both).eq(counts(present)) {
        return free;
    }
    let mut capped = held.clone();
    counts(present)
        .enumerate()
        .for_each(|(index, replicas)| capped.lower_max_replicas(index, replicas));
    let within = fitting(&capped);
    let cost = |allocations: &[Allocation]| resources(held, allocations).cost_per_hour;
    let pays = cost(&free) < (1.0 - LEAST_TRADE) * cost(within.as_deref().unwrap_or(present));
    match (pays, keeps_limits(held, &both)) {
        (true, true) => Some(free),
        // What can go without the margin makes room for the trade.
        (true, false) => within.or_else(|| fitting(&capped.at_rate(forecast.rate_rps()))),
        (false, _) => within,
    }
    .unwrap_or_else(|| present.to_vec())
}

/// The accuracy, on the scale where stages add up.
pub fn score(allocations: &[Allocation]) -> f64 {
    allocations.iter().map(|allocation| allocation.main.config.offer.score).sum()
}

/// Plans the stages that have nothing usable, and leaves the others on what they run.
fn first_plan(problem: &Problem, fleets: &[Fleet]) -> Vec<Allocation> {
    let mut partly_held = problem.clone();
    for (index, fleet) in fleets.iter().enumerate() {
        let running =
            current(problem, index, fleet).or_else(|| menu::serving_on_menu(problem, index, fleet));
        // The two pools of a disaggregated stage must change their variant together.
        if let Some(config) = running.filter(|_| problem.pipeline().stages[index].role.is_none()) {
            partly_held.set_menu(index, Menu::only(config));
        }
    }
    best_to_start_with(&partly_held)
}

/// The limits without which there would be a plan that holds the SLO, or a more accurate one.
fn limits_in_the_way(problem: &Problem, best: &[Allocation], pins: &[Option<Pin>]) -> Vec<Limit> {
    let top: f64 = problem.stages().iter().map(|stage| stage.menu.top_score()).sum();
    let could_gain = problem.objective().goal == Goal::Accuracy && score(best) < top - 1e-9;
    let is_met = fits(problem, best);
    if is_met && !could_gain {
        return Vec::new();
    }
    let mut unlimited = problem.with_limits(problem.limits().only_the_floor());
    if !is_met {
        // The cheapest plan that holds breaks no limit needlessly.
        unlimited = unlimited.with_goal(Goal::Cost);
    }
    for (index, pin) in pins.iter().enumerate() {
        if pin.as_ref().is_none_or(|pin| pin.replicas.is_none()) {
            unlimited.raise_max_replicas(index, MAX_REPLICAS);
        }
    }
    let better = fitting(&unlimited);
    let better = better.filter(|better| !is_met || score(better) > score(best) + 1e-9);
    better.map_or_else(Vec::new, |better| Plan::of(problem, &better).broken_limits(problem))
}
