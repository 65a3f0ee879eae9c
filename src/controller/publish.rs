//! Writes the decision down, if it passed its check.

use super::fleet::Fleet;
use super::forecast::Demand;
use super::observe::Belief;
use super::size::{Needs, incumbent};
use super::{Decision, Health, PoolDecision, StageDecision, State, Turn, health, moment};
use crate::base::numbers::{brief, tidy};
use crate::base::reason::{Code, Explanation, LiveReason, Reason};
use crate::planner::Plan;

/// What the steps came to.
pub struct Outcome {
    pub belief: Belief,
    pub demand: Demand,
    pub needs: Needs,
    pub fleets: Vec<Fleet>,
    /// For each stage.
    pub pools: Vec<Vec<PoolDecision>>,
}

pub(super) fn publish(turn: &mut Turn, state: &mut State, outcome: Outcome) {
    let Outcome { belief, demand, needs, fleets, pools } = outcome;
    let (pipeline, now) = (belief.problem.pipeline(), turn.now);
    let cost_per_hour = cost_per_hour(&fleets);
    let stages = StageDecision::all(pipeline, pools);
    let last = state.decision.take();
    state.targets.update(
        pipeline,
        last.as_ref().map_or(&[], |last| &last.stages),
        &stages,
        &fleets,
        now,
    );
    let mixes_fit = fleets.iter().filter_map(|fleet| fleet.mix.as_ref()).all(|mix| mix.fits);
    let unserved_rps = if needs.fits && mixes_fit && needs.running.is_some() {
        0.0
    } else {
        report_shortfall(turn, &belief, &fleets)
    };
    let health = assess(turn, state, &belief, &fleets);
    let is_idle = fleets.iter().all(|fleet| fleet.wanted == 0);
    state.keep(&needs.problem, fleets);
    state.member.iter().for_each(|member| member.explain(turn, pipeline, &stages));
    if stages.iter().all(|stage| stage.pools.is_empty()) {
        state.decision = last;
        return;
    }
    let sequence = last.as_ref().map_or(0, |last| last.sequence);
    let (sequence, changed_at, mut reasons) = match last.filter(|last| last.stages == stages) {
        Some(mut same) => {
            same.reasons.truncate(state.causes);
            (sequence, same.changed_at, same.reasons)
        }
        None if turn.changes.is_empty() => {
            (sequence + 1, moment(now), vec![Reason::FollowsWhatRuns.into()])
        }
        None => {
            (sequence + 1, moment(now), turn.changes.drain(..).map(Explanation::from).collect())
        }
    };
    state.causes = reasons.len();
    // Both pools of a disaggregated stage may have said the same.
    turn.standing.dedup();
    reasons.extend(turn.standing.drain(..).map(Explanation::from));
    state.decision = Some(Decision {
        sequence,
        changed_at,
        stale: belief.load.is_none(),
        rate_rps: belief.load.map(|load| brief(load.rate_rps)),
        planned_rps: demand
            .is_known
            .then(|| if is_idle { 0.0 } else { brief(demand.highest_rps()) }),
        unserved_rps: brief(unserved_rps),
        cost_per_hour,
        health,
        reasons,
        stages,
        removed_targets: state.targets.draining(now),
    });
}

/// The last decision stands. `fleets` are as they were observed, before the steps changed them.
pub(super) fn refuse(
    turn: &mut Turn,
    state: &mut State,
    belief: &Belief,
    fleets: Vec<Fleet>,
    violation: String,
) {
    let health = assess(turn, state, belief, &fleets);
    state.keep(&belief.problem, fleets);
    if let Some(decision) = &mut state.decision {
        decision.reasons.retain(|reason| reason.code != Code::CheckFailed);
        decision.reasons.push(LiveReason::CheckFailed { violation }.into());
        (decision.stale, decision.health) = (true, health);
        decision.rate_rps = belief.load.map(|load| brief(load.rate_rps));
    }
}

fn assess(turn: &mut Turn, state: &mut State, belief: &Belief, fleets: &[Fleet]) -> Health {
    let observed = &mut state.observed;
    observed.capacity_rps = health::capacity_rps(belief, fleets);
    let health =
        Health::of(belief, fleets, observed.capacity_rps, observed.allowance.missed_share());
    if let Some(share) = health.allowance_left.filter(|_| belief.load.is_some()) {
        turn.note(LiveReason::AllowanceLeft { share });
    }
    health
}

fn cost_per_hour(fleets: &[Fleet]) -> f64 {
    let pools = fleets.iter().flat_map(|fleet| &fleet.pools);
    let costs =
        pools.filter_map(|pool| Some(f64::from(pool.replicas) * pool.each.as_ref()?.cost_per_hour));
    tidy(costs.fold(0.0, |sum, cost| sum + cost))
}

/// Says so if the sizes that are advised do not hold the SLO at the present load. Returns the load
/// that they have no capacity for.
fn report_shortfall(turn: &mut Turn, belief: &Belief, fleets: &[Fleet]) -> f64 {
    let problem = &belief.problem.at_rate(belief.rate_rps());
    let Some(sized) = incumbent(problem, fleets).filter(|_| belief.load.is_some()) else {
        return 0.0;
    };
    let (plan, fastest_ms) = (Plan::of(problem, &sized), problem.fastest_path_ms());
    let slo_ms = problem.slo().limit_ms();
    let reached_ms =
        problem.slo().reached_ms(&problem.pipeline().routes, &problem.latencies(&sized));
    if fastest_ms > slo_ms {
        turn.standing.push(Reason::SizedForThroughput { fastest_ms, slo_ms: tidy(slo_ms) });
    } else if plan.unserved_rps > 0.0 {
        turn.standing.push(Reason::ShortOfCapacity { unserved_rps: plan.unserved_rps });
    } else if reached_ms > 1.001 * slo_ms {
        turn.standing.push(Reason::SloOutOfReach);
    }
    plan.unserved_rps
}
