//! A turn with a fresh rate: learn from it, size for it, and switch until the replicas are there.

use super::{FIRST_HOLD_S, Turn};
use crate::base::numbers::tidy;
use crate::base::reason::Reason;
use crate::controller::absorber;
use crate::controller::cliff::Cliff;
use crate::controller::demand::Level;
use crate::controller::fleet::Fleet;
use crate::controller::rollout::Rollout;
use crate::controller::sizing::{REVIEW_S, Sizer, incumbent};
use crate::pipeline::Switching;
use crate::planner::{Plan, Problem, highest_rate};

/// With no request for this long, stages with a minimum of 0 go to zero.
const IDLE_S: f64 = 300.0;
/// A backlog adds the capacity to clear it in this time.
const DRAIN_S: f64 = 20.0;
/// A switch in place is expected to clear it in this time.
const SWITCH_DRAIN_S: f64 = 4.0;
/// A switch that takes longer than this to follow the load is too slow to count on for a jump.
const QUICK_REACTION_S: f64 = 15.0;

impl Turn {
    pub(super) fn follow(&mut self, level: &Level, is_news: bool) {
        let now = self.now;
        if self.state.watching_since.is_none() && self.state.decision.is_some() {
            self.state.sizing.hold_at_least_until(now + FIRST_HOLD_S);
        }
        let watching_since = *self.state.watching_since.get_or_insert(now);
        let startup_s = self
            .problem
            .pipeline()
            .stages
            .iter()
            .map(|stage| stage.spec.startup_s)
            .fold(0.0, f64::max)
            + self.problem.pipeline().actuation.delay_s;
        let reaction_s = level.lateness_s + self.problem.pipeline().actuation.delay_s;
        let lead_s = startup_s + level.lateness_s;
        let is_review = is_news && self.state.reviewed_at.is_none_or(|at| now - at >= REVIEW_S);
        if is_news {
            self.learn(level, lead_s, reaction_s, is_review);
        }
        let expected_rps = self.state.daily.expected_rise(now, lead_s).unwrap_or(0.0);
        let idle = self.is_quiet(watching_since) && expected_rps == 0.0;
        let sized = self.sized_for(level, expected_rps, idle);

        let mut sizer = Sizer {
            problem: &sized,
            peak_rps: self.state.headroom.peak(3600.0, now),
            noise: level.noise(),
            now,
            is_review,
            startup_s,
            changes: &mut self.changes,
        };
        sizer.run(&mut self.state.sizing, &mut self.fleets);
        self.fix_batches();
        self.size_for_ignored_switches(&sized);
        Rollout { problem: &sized, is_load_known: true, now, changes: &mut self.changes }
            .run(&mut self.fleets);
        if self.state.decision.is_none() {
            // The load is being served by something, so the first advice is taken to be running.
            self.fleets
                .iter_mut()
                .filter(|fleet| !fleet.has_report())
                .for_each(Fleet::assume_started);
        }
        if self
            .problem
            .pipeline()
            .stages
            .iter()
            .any(|stage| stage.spec.switching == Switching::InPlace)
        {
            self.switch_in_place(level, reaction_s);
        }
        self.planned_rps = Some(sized.rate_rps());
        self.report_shortfall(level.rate_rps);
    }

    /// Whether no request has come for long, or ever since the stages were found at zero.
    fn is_quiet(&self, watching_since: f64) -> bool {
        let last_load_at = self.state.demand.last_load_at;
        let found_at_zero = self.fleets.iter().any(Fleet::has_report)
            && self.fleets.iter().flat_map(|fleet| &fleet.pools).all(|pool| pool.replicas == 0);
        let quiet_since = last_load_at.map_or(watching_since, |at| at.max(watching_since));
        self.now - quiet_since >= IDLE_S || (found_at_zero && last_load_at.is_none())
    }

    fn switch_in_place(&mut self, level: &Level, reaction_s: f64) {
        let mut loaded = self.problem.at_rate(level.rate_rps);
        self.add_backlogs(&mut loaded, SWITCH_DRAIN_S);
        let ahead = loaded.at_rate(level.ahead(reaction_s));
        absorber::absorb(&ahead, &mut self.fleets, self.state.cliff, self.now, &mut self.changes);
    }

    fn learn(&mut self, level: &Level, lead_s: f64, reaction_s: f64, is_review: bool) {
        let carried_rps = absorber::serving(&self.problem, &self.fleets)
            .map(|ready| highest_rate(&self.problem.at_rate(level.rate_rps), &ready));
        // Misses that no size could prevent say nothing about the headroom.
        let missing = carried_rps
            .filter(|&rps| rps > 0.0)
            .map_or(0.0, |rps| self.state.cliff.miss_share(level.rate_rps / rps));
        self.state.headroom.learn(level, missing, lead_s, self.now);
        self.state.daily.record(level.rate_rps, self.now);
        if !is_review {
            return;
        }
        self.state.reviewed_at = Some(self.now);
        let followed = self
            .fleets
            .iter()
            .all(|fleet| fleet.pools.first().is_none_or(|pool| !pool.ignores_switch(self.now)));
        let sized = incumbent(&self.problem, &self.fleets);
        self.state.cliff = sized
            .as_ref()
            .map_or(self.state.cliff, |sized| Cliff::of(&self.problem, sized, lead_s.max(1.0)));
        let sized = sized.filter(|_| followed && reaction_s <= QUICK_REACTION_S);
        self.state.reserves =
            sized.map_or_else(Vec::new, |sized| absorber::reserves(&self.problem, &sized));
        let absorbed =
            self.state.reserves.iter().copied().filter(|&reserve| reserve > 1.0).reduce(f64::min);
        self.state.headroom.choose(self.state.cliff, absorbed.unwrap_or(1.0));
    }

    /// The problem with its rate, and each stage's load and minimum, as they are to be sized for.
    fn sized_for(&mut self, level: &Level, expected_rps: f64, idle: bool) -> Problem {
        let headroom = &self.state.headroom;
        let pick = |index: usize| match self.state.reserves.get(index) {
            Some(&reserve) if reserve > 1.0 => headroom.switchable,
            _ => headroom.fixed_variant,
        };
        let rates: Vec<f64> = (0..self.fleets.len())
            .map(|index| headroom.rate(pick(index), expected_rps, self.now))
            .collect();
        let rate_rps = if idle { 0.0 } else { rates.iter().copied().fold(1e-6, f64::max) };
        let completions = self.state.demand.counts_completions();
        let mut sized = self.problem.at_rate(rate_rps);
        for (index, (stage, own_rps)) in
            self.problem.pipeline().stages.iter().zip(&rates).enumerate()
        {
            if completions && sized.stages()[index].min_replicas == 0 {
                self.standing.push(Reason::ZeroRefused { stage: stage.name().to_owned() });
            }
            sized.raise_min_replicas(index, u32::from(!idle || completions));
            sized.scale_workload(index, if idle { 1.0 } else { own_rps.max(1e-6) / rate_rps });
        }
        let hold_s = (0..rates.len()).map(|index| pick(index).hold_s()).fold(0.0, f64::max);
        if !idle && level.rate_rps > 0.0 {
            self.standing.push(Reason::Forecast { rate_rps, window_s: hold_s });
        }
        for (index, waiting) in self.add_backlogs(&mut sized, DRAIN_S) {
            let stage = sized.pipeline().stages[index].name().to_owned();
            self.standing.push(Reason::Backlog { stage, requests: waiting });
            self.state.sizing.hold_at_least_until(self.now + DRAIN_S);
        }
        sized
    }

    /// Adds the load of clearing each backlog in `drain_s`, at its stage and at those it feeds.
    /// Returns the stages whose own backlog matters, each with the requests that wait.
    fn add_backlogs(&self, problem: &mut Problem, drain_s: f64) -> Vec<(usize, f64)> {
        let mut backlogged = Vec::new();
        let (pipeline, rate_rps) = (self.problem.pipeline(), problem.rate_rps());
        let graph = &pipeline.graph;
        let mut extras = vec![0.0; graph.nodes.len()];
        for &index in graph.order.iter().filter(|_| rate_rps > 0.0) {
            let (node, stage) = (&graph.nodes[index], &pipeline.stages[index]);
            // Up to one SLO's worth of requests is an ordinary queue.
            let waiting =
                self.state.demand.backlog(stage.name(), self.now) / node.items_per_request;
            let own = (waiting - rate_rps * problem.slo().limit_ms() / 1000.0).max(0.0)
                / drain_s
                / rate_rps;
            extras[index] =
                node.parents.iter().map(|&parent| extras[parent]).fold(own, f64::max).min(1.0);
            problem.scale_workload(index, 1.0 + extras[index]);
            backlogged.extend((own > 0.05).then_some((index, waiting)));
        }
        backlogged
    }

    /// While callers stay on another variant than advised, replica counts are for that variant.
    fn size_for_ignored_switches(&mut self, sized: &Problem) {
        for (index, (stage, fleet)) in
            sized.pipeline().stages.iter().zip(&mut self.fleets).enumerate()
        {
            let Some(pool) = fleet.pools.first() else { continue };
            let in_use = pool
                .in_use
                .as_ref()
                .filter(|&model| *model != pool.model)
                .and_then(|model| pool.config(stage, model));
            let Some((used, home)) = in_use.zip(pool.config(stage, &pool.model)) else { continue };
            if used.server.capacity_rps() < home.server.capacity_rps() {
                let share_ms = sized.predict(index, &home, fleet.wanted).tail_ms;
                fleet.wanted = fleet.wanted.max(sized.replicas_within(index, &used, share_ms));
                self.standing.push(Reason::OldVariantInUse {
                    stage: stage.name().to_owned(),
                    model: used.model().to_owned(),
                });
            }
        }
    }

    fn report_shortfall(&mut self, rate_rps: f64) {
        let Some(sized) = incumbent(&self.problem, &self.fleets) else { return };
        let (plan, fastest_ms) =
            (Plan::of(&self.problem.at_rate(rate_rps), &sized), self.problem.fastest_path_ms());
        self.unserved_rps = plan.unserved_rps;
        let is_sized_for_it = self.planned_rps >= Some(rate_rps);
        let slo_ms = tidy(self.problem.slo().limit_ms());
        if fastest_ms > self.problem.slo().limit_ms() {
            self.standing.push(Reason::SizedForThroughput { fastest_ms, slo_ms });
        } else if is_sized_for_it && plan.unserved_rps > 0.0 {
            self.standing.push(Reason::ShortOfCapacity { unserved_rps: plan.unserved_rps });
        } else if is_sized_for_it && plan.latency_ms.is_none_or(|ms| ms > 1.001 * slo_ms) {
            self.standing.push(Reason::SloOutOfReach);
        }
    }
}
