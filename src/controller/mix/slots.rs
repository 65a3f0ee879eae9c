//! What the other stages leave a mix. The replicas that they need come before its accuracy.

use super::planned;
use crate::base::bounds::MAX_REPLICAS;
use crate::base::resources::Resources;
use crate::controller::fleet::Fleet;
use crate::controller::forecast::{Demand, at_rates};
use crate::controller::size::{best_possible, current, fitting};
use crate::pipeline::{Allocation, Goal, Menu};
use crate::planner::{Problem, SearchBudget, Slot, best_with_mixes, highest_rate, holds};
use crate::serving::Latency;

/// Mixes are shared out anew once they have less than this of the accuracy of single pools.
const NEARLY: f64 = 0.95;

pub struct Slots<'a> {
    choice: &'a Problem,
    /// The plan that shares out the SLO among the stages. Empty if there is only one.
    pub reference: Vec<Allocation>,
    /// For each stage.
    latencies: Vec<Latency>,
    claims: Vec<(Resources, f64)>,
}

impl<'a> Slots<'a> {
    pub fn new(choice: &'a Problem, demand: &Demand, fleets: &[Fleet]) -> Self {
        let (latencies, claims) = (choice.least_latencies(), vec![Default::default()]);
        if fleets.len() == 1 {
            return Self { choice, reference: Vec::new(), latencies, claims };
        }
        let rates = Vec::from_iter(demand.stages.iter().map(|stage| stage.rate_rps));
        let problem = &on_what_runs(at_rates(choice, &rates), fleets);
        let (reference, mut claimed) = reference(problem, fleets);
        // Replicas that are only held keep their room too, unless a mix needs it to hold the SLO.
        let mut held = claimed.clone();
        for (own, fleet) in held.iter_mut().zip(fleets).filter(|(_, fleet)| fleet.mix.is_none()) {
            own.main.replicas = own.main.replicas.max(fleet.wanted);
        }
        if keeps_limits(problem, &held) {
            claimed = held;
        }
        let method = problem.pipeline().accuracy_method;
        let claim =
            |(index, own): (usize, &Allocation)| (problem.resources(index, own), own.score(method));
        Self {
            choice,
            latencies: shared_out(problem, &reference, fleets).unwrap_or(latencies),
            claims: claimed.iter().enumerate().map(claim).collect(),
            reference,
        }
    }

    pub fn of(&self, index: usize, rate_rps: f64) -> Slot {
        let others = || self.claims.iter().enumerate().filter(|(at, _)| *at != index);
        Slot {
            problem: self.choice.at_rate(rate_rps),
            index,
            latencies: self.latencies.clone(),
            used: others().map(|(_, claim)| claim.0.clone()).sum(),
            score: others().map(|(_, claim)| claim.1).sum(),
        }
    }

    /// A later mix gets what this one has not taken. `used` is what its goals come to.
    pub fn settle(&mut self, slot: &Slot, fleet: &Fleet, used: Resources) {
        let (index, pipeline) = (slot.index, self.choice.pipeline());
        self.claims[index].0 = used;
        let Some(mix) = planned(&pipeline.stages[index], fleet) else { return };
        self.claims[index].1 = mix.score(pipeline.accuracy_method);
        if index + 1 < self.claims.len() {
            // The routing may fill any of its pools to the brim.
            let (config, replicas) = (&mix.main.config, mix.main.replicas);
            let share = slot.carried(config, replicas);
            if share > 0.0 {
                let workload = slot.problem.workload(index).share(share);
                self.latencies[index] = config.server.predict(replicas, &workload).latency();
            }
        }
    }
}

/// Each stage's latency. The time to spare goes to the mixes, as if their load rose to use it.
fn shared_out(
    problem: &Problem,
    reference: &[Allocation],
    fleets: &[Fleet],
) -> Option<Vec<Latency>> {
    if fleets.iter().filter(|fleet| fleet.mix.is_some()).count() == 1 {
        return holds(problem, reference).then(|| problem.latencies(reference));
    }
    let highest_rps = highest_rate(problem, reference);
    let fullest = problem.at_rate(highest_rps).latencies(reference);
    let mut latencies = problem.at_rate(highest_rps.min(problem.rate_rps())).latencies(reference);
    for index in (0..fleets.len()).filter(|&index| fleets[index].mix.is_some()) {
        latencies[index] = fullest[index];
    }
    (highest_rps > 0.0).then_some(latencies)
}

/// The stages that do not mix are held to what they run, or else to what they would start with.
fn on_what_runs(problem: Problem, fleets: &[Fleet]) -> Problem {
    let (mut held, mut first) = (problem.clone(), None);
    for (index, fleet) in fleets.iter().enumerate().filter(|(_, fleet)| fleet.mix.is_none()) {
        let to_start_with =
            || first.get_or_insert_with(|| best_possible(&problem))[index].main.config.clone();
        let config = current(&problem, index, fleet).unwrap_or_else(to_start_with);
        held.set_menu(index, Menu::only(config));
    }
    held
}

fn keeps_limits(problem: &Problem, allocations: &[Allocation]) -> bool {
    let used = allocations.iter().enumerate().map(|(index, own)| problem.resources(index, own));
    used.sum::<Resources>().fits_in(problem.limits())
}

/// The plan that shares out the SLO, and the one that says what each stage must be left. Both are the
/// best plan of single pools, unless that breaks a limit.
fn reference(problem: &Problem, fleets: &[Fleet]) -> (Vec<Allocation>, Vec<Allocation>) {
    let floor = problem.limits().only_the_floor();
    let mut unlimited = problem.with_limits(floor);
    let mixed = Vec::from_iter((0..fleets.len()).filter(|&index| fleets[index].mix.is_some()));
    mixed.iter().for_each(|&index| unlimited.raise_max_replicas(index, MAX_REPLICAS));
    let (best, cheapest) = (best_possible(&unlimited), &problem.with_goal(Goal::Cost));
    let is_bounded =
        |&index: &usize| best[index].replicas() <= problem.stages()[index].max_replicas;
    if keeps_limits(problem, &best) && mixed.iter().all(is_bounded) {
        return (best.clone(), best);
    }
    if mixed.len() > 1
        && let Some(balanced) = balanced(problem, fleets)
    {
        return (balanced.clone(), balanced);
    }
    let lean =
        fitting(cheapest).unwrap_or_else(|| best_with_mixes(cheapest, &mut SearchBudget::live()));
    // If the others can keep their sizes, the accurate variant keeps its share of the SLO.
    let mut with_lean_mixes = best.clone();
    mixed.iter().for_each(|&index| with_lean_mixes[index] = lean[index].clone());
    match keeps_limits(problem, &with_lean_mixes) && holds(problem, &with_lean_mixes) {
        true => (best, with_lean_mixes),
        false => (lean.clone(), lean),
    }
}

/// With several mixes, each is left what the best plan of single pools gives it, so that the first
/// cannot take all. After that each keeps what it has, for as long as that is about as good.
fn balanced(problem: &Problem, fleets: &[Fleet]) -> Option<Vec<Allocation>> {
    let (single, pipeline) = (fitting(problem)?, problem.pipeline());
    let mut present = single.clone();
    for (index, fleet) in fleets.iter().enumerate() {
        let Some(mix) = &fleet.mix else { continue };
        let own = planned(&pipeline.stages[index], fleet).filter(|_| mix.fits);
        let Some(own) = own else { return Some(single) };
        present[index] = own;
    }
    let least = pipeline.accuracy_with(&single).map(|accuracy| NEARLY * accuracy);
    let is_as_good = pipeline.accuracy_with(&present) >= least
        && keeps_limits(problem, &present)
        && holds(&problem.at_rate(0.5 * problem.rate_rps()), &present);
    Some(if is_as_good { present } else { single })
}
