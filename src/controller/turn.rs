//! One turn of the controller, from taking in the event to writing down the decision.

use super::cliff::Cliff;
use super::demand::Level;
use super::fleet::Fleet;
use super::rollout::{Rollout, pools_of};
use super::sizing::{REVIEW_S, Sizer, incumbent};
use super::{Decision, Event, Observation, StageDecision, State, absorber, menu, moment, seconds};
use crate::error::Result;
use crate::numbers::{brief, tidy};
use crate::pipeline::{Resolved, ResolvedStage, Switching};
use crate::planner::{Plan, fastest_path_ms, highest_rate, pinned};
use crate::reason::{Code, Reason};

/// Replicas found running, or kept through a gap in the data, stay at least this long.
const FIRST_HOLD_S: f64 = 120.0;
/// With no request for this long, stages with a minimum of 0 go to zero.
const IDLE_S: f64 = 300.0;
/// A backlog adds the capacity to clear it in this time.
const DRAIN_S: f64 = 20.0;
/// A switch that takes longer than this to follow the load is too slow to count on for a jump.
const QUICK_REACTION_S: f64 = 15.0;
/// Replicas pending for five start-up times, and at least this long, are given up on.
const PENDING_DEADLINE_S: f64 = 600.0;
const AVOID_HARDWARE_S: f64 = 3600.0;

pub struct Turn {
    state: State,
    /// The pipeline as the controller may use it now.
    pipeline: Resolved,
    /// In the order of the pipeline's stages.
    fleets: Vec<Fleet>,
    now: f64,
    /// Why something changes in this turn, and what is worth saying whether or not it does.
    changes: Vec<Reason>,
    standing: Vec<Reason>,
    planned_rps: Option<f64>,
    unserved_rps: f64,
}

impl Turn {
    pub fn new(mut state: State, pipeline: &Resolved, now: f64) -> Self {
        // Instances' clocks differ a little, and time must not run backwards.
        let now = now.max(state.stepped_at);
        state.stepped_at = now;
        let fleets = pipeline
            .stages
            .iter()
            .map(|stage| state.fleets.remove(stage.name()).unwrap_or_default())
            .collect();
        let (changes, standing) = (Vec::new(), Vec::new());
        Self {
            state,
            pipeline: pipeline.clone(),
            fleets,
            now,
            changes,
            standing,
            planned_rps: None,
            unserved_rps: 0.0,
        }
    }

    pub fn take(mut self, event: &Event) -> Result<State> {
        if self.state.demand.fresh_level(self.now).is_none() {
            self.state.watching_since = None;
        }
        match event {
            Event::Observation(observation) => self.observe(observation)?,
            Event::Override(manual) => self.state.manual.clone_from(manual),
            Event::Tick => {}
        }
        self.narrow_the_choice(matches!(event, Event::Override(_)))?;
        match self.state.demand.fresh_level(self.now) {
            Some(level) => self.follow(
                &level,
                matches!(event, Event::Observation(seen) if seen.rate_rps.is_some()),
            ),
            None => self.hold(),
        }
        Ok(self.conclude())
    }

    fn observe(&mut self, observation: &Observation) -> Result<()> {
        observation.validate(&self.pipeline, self.now)?;
        let at = observation.observed_at.map_or(self.now, seconds).min(self.now);
        let mut unready = false;
        for seen in &observation.stages {
            let index = self.pipeline.stage_index(&seen.name)?;
            let (stage, fleet) = (&self.pipeline.stages[index], &mut self.fleets[index]);
            if seen.pools.as_ref().is_some_and(|running| fleet.record(stage, running, at)) {
                self.state.sizing.hold_until =
                    self.state.sizing.hold_until.max(self.now + FIRST_HOLD_S);
            }
            fleet.refresh(stage, self.now);
            unready |=
                fleet.pools.iter().any(|pool| pool.ready < pool.replicas && !pool.is_starting());
            // A stage's service time can be pinned on a profile only while one pool serves.
            let mut serving = fleet.pools.iter().filter(|pool| pool.ready > 0);
            if let (Some(service_ms), Some(pool), None) =
                (seen.service_ms, serving.next(), serving.next())
                && self.now - pool.serving_since >= observation.window_s.unwrap_or(0.0).min(60.0)
                && let Some(config) =
                    pool.config(stage, pool.in_use.as_ref().unwrap_or(&pool.serving))
                && let Some(mean_batch) = seen.mean_batch.or((config.batch == 1).then_some(1.0))
            {
                fleet.drift.record(&config.offer, service_ms, mean_batch, self.now);
            }
        }
        if self.state.demand.record(observation, at, self.now, unready)? {
            let message =
                "The rate counts completions and the servers are in trouble, so nothing shrinks.";
            self.standing.push(Reason::new(Code::Held, message));
            self.state.sizing.hold_until =
                self.state.sizing.hold_until.max(self.now + FIRST_HOLD_S);
        }
        Ok(())
    }

    fn narrow_the_choice(&mut self, override_is_new: bool) -> Result<()> {
        for (stage, fleet) in self.pipeline.stages.iter_mut().zip(&mut self.fleets) {
            fleet.refresh(stage, self.now);
            if let Some(factor) = fleet.drift.correct(stage) {
                let message = format!(
                    "Service times are {factor:.2} times the profile's, which is corrected for that drift."
                );
                self.standing.push(Reason::new(Code::Drift, message).at(stage.name()));
            }
            let deadline_s = PENDING_DEADLINE_S.max(5.0 * stage.spec.startup_s);
            let stuck = fleet.pools.first().filter(|pool| {
                pool.pending_since.is_some_and(|since| self.now - since > deadline_s)
            });
            if let Some(pool) = stuck {
                fleet.avoided = Some((pool.hardware.clone(), self.now + AVOID_HARDWARE_S));
            }
            if let Some((hardware, _)) =
                fleet.avoided.as_ref().filter(|(_, until)| *until > self.now)
            {
                let message = format!(
                    "Replicas on `{hardware}` stayed pending, so other hardware is used where there is any."
                );
                self.standing.push(Reason::new(Code::Pending, message).at(stage.name()));
            }
            menu::narrow(stage, fleet, self.now);
        }
        for (index, fleet) in self.fleets.iter_mut().enumerate() {
            fleet.pools.iter_mut().for_each(|pool| menu::fix_batches(&self.pipeline, index, pool));
        }
        self.apply_override(override_is_new)
    }

    fn apply_override(&mut self, is_new: bool) -> Result<()> {
        if self.state.manual.take_if(|manual| seconds(manual.expires_at) <= self.now).is_some() {
            self.changes.push(Reason::new(Code::Override, "The manual override has expired."));
        }
        let Some(manual) = &self.state.manual else { return Ok(()) };
        let message = match pinned(&self.pipeline, &manual.stages) {
            Err(error) if is_new => return Err(error),
            Err(error) => {
                format!("The manual override no longer fits the pipeline and is ignored: {error}.")
            }
            Ok(narrowed) => {
                self.pipeline = narrowed;
                for pin in manual.stages.iter().filter(|pin| pin.batch.is_some()) {
                    let index = self.pipeline.stage_index(&pin.name)?;
                    let (stage, fleet) = (&self.pipeline.stages[index], &mut self.fleets[index]);
                    let same_offer = fleet.pools.first().and_then(|pool| {
                        stage.configs.iter().find(|config| {
                            config.model() == pool.model && config.hardware() == pool.hardware
                        })
                    });
                    same_offer
                        .into_iter()
                        .for_each(|config| fleet.move_to(stage, config, self.now));
                }
                format!(
                    "A manual override is in force until {}.",
                    manual.expires_at.format("%F %T UTC")
                )
            }
        };
        self.standing.push(Reason::new(Code::Override, message));
        Ok(())
    }

    /// With no fresh rate nothing changes, except that bounds, pins and backlogs still apply.
    fn hold(&mut self) {
        let message = match self.state.demand.newest_at.map(|at| self.now - at) {
            None => "There is no data on the rate, so the sizes are held.".to_owned(),
            Some(age_s) if age_s < 60.0 => "There is no fresh data: the newest rate is under a minute old, so the sizes are held.".to_owned(),
            Some(age_s) => format!("There is no fresh data: the newest rate is {} minutes old, so the sizes are held.", (age_s / 60.0).floor()),
        };
        self.standing.push(Reason::new(Code::NoData, message));
        let demand = &self.state.demand;
        let waiting =
            self.pipeline.stages.iter().any(|stage| demand.backlog(stage.name(), self.now) > 0.0);
        for (stage, fleet) in self.pipeline.stages.iter().zip(&mut self.fleets) {
            let is_pinned = self
                .state
                .manual
                .as_ref()
                .is_some_and(|manual| manual.stages.iter().any(|pin| pin.name == stage.name()));
            let usable =
                fleet.pools.first().is_some_and(|pool| menu::current(stage, pool).is_some());
            let known = !fleet.pools.is_empty() || stage.min_replicas == stage.max_replicas;
            if is_pinned && known && !usable {
                fleet.move_to(stage, &stage.configs[0], self.now);
            }
            fleet.wanted =
                fleet.wanted.max(u32::from(waiting)).clamp(stage.min_replicas, stage.max_replicas);
        }
        Rollout {
            pipeline: &self.pipeline,
            rate_rps: None,
            now: self.now,
            changes: &mut self.changes,
        }
        .run(&mut self.fleets);
    }

    fn follow(&mut self, level: &Level, is_news: bool) {
        let now = self.now;
        if self.state.watching_since.is_none() && self.state.decision.is_some() {
            self.state.sizing.hold_until = self.state.sizing.hold_until.max(now + FIRST_HOLD_S);
        }
        let watching_since = *self.state.watching_since.get_or_insert(now);
        let startup_s =
            self.pipeline.stages.iter().map(|stage| stage.spec.startup_s).fold(0.0, f64::max)
                + self.pipeline.actuation_delay_s;
        let reaction_s = level.lateness_s + self.pipeline.actuation_delay_s;
        let lead_s = startup_s + level.lateness_s;
        let is_review = is_news && self.state.reviewed_at.is_none_or(|at| now - at >= REVIEW_S);
        if is_news {
            self.learn(level, lead_s, reaction_s, is_review);
        }
        let never_needed = self.state.demand.last_load_at.is_none()
            && self.fleets.iter().all(|fleet| {
                fleet.has_report() && fleet.pools.iter().all(|pool| pool.replicas == 0)
            });
        let quiet = now
            - self.state.demand.last_load_at.unwrap_or(watching_since).max(watching_since)
            >= IDLE_S;
        let expected_rps = self.state.daily.expected_rise(now, lead_s).unwrap_or(0.0);
        let idle = (quiet || never_needed) && expected_rps == 0.0;
        let (sized, rate_rps) = self.sized_for(level, expected_rps, idle);

        let mut sizer = Sizer {
            pipeline: &sized,
            rate_rps,
            peak_rps: self.state.headroom.peak(3600.0, now),
            now,
            is_review,
            startup_s,
            changes: &mut self.changes,
        };
        sizer.run(&mut self.state.sizing, &mut self.fleets);
        for (index, fleet) in self.fleets.iter_mut().enumerate() {
            fleet.pools.iter_mut().for_each(|pool| menu::fix_batches(&self.pipeline, index, pool));
        }
        self.size_for_ignored_switches(&sized, rate_rps);
        Rollout { pipeline: &sized, rate_rps: Some(rate_rps), now, changes: &mut self.changes }
            .run(&mut self.fleets);
        if self.state.decision.is_none() {
            // The load is being served by something, so the first advice is taken to be running.
            self.fleets
                .iter_mut()
                .filter(|fleet| !fleet.has_report())
                .for_each(Fleet::assume_started);
        }
        if self.pipeline.stages.iter().any(|stage| stage.spec.switching == Switching::InPlace) {
            let mut menu = self.with_backlogs(self.pipeline.clone(), level.rate_rps, 4.0);
            for (stage, fleet) in menu.stages.iter_mut().zip(&self.fleets) {
                menu::narrow_to_fixed_batches(stage, fleet);
            }
            absorber::absorb(
                &menu,
                &mut self.fleets,
                level.ahead(reaction_s),
                self.state.cliff,
                now,
                &mut self.changes,
            );
        }
        self.planned_rps = Some(rate_rps);
        self.report_shortfall(level.rate_rps);
    }

    fn learn(&mut self, level: &Level, lead_s: f64, reaction_s: f64, is_review: bool) {
        let carried_rps = absorber::serving(&self.pipeline, &self.fleets)
            .map(|ready| highest_rate(&self.pipeline, &ready, level.rate_rps));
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
        let sized = incumbent(&self.pipeline, &self.fleets);
        self.state.cliff = sized
            .as_ref()
            .map_or(self.state.cliff, |sized| Cliff::of(&self.pipeline, sized, lead_s.max(1.0)));
        let sized = sized.filter(|_| followed && reaction_s <= QUICK_REACTION_S);
        self.state.reserves =
            sized.map_or_else(Vec::new, |sized| absorber::reserves(&self.pipeline, &sized));
        let absorbed =
            self.state.reserves.iter().copied().filter(|&reserve| reserve > 1.0).reduce(f64::min);
        self.state.headroom.choose(self.state.cliff, absorbed.unwrap_or(1.0));
    }

    /// The pipeline with each stage's load and minimum as they are to be sized for, and its rate.
    fn sized_for(&mut self, level: &Level, expected_rps: f64, idle: bool) -> (Resolved, f64) {
        let headroom = &self.state.headroom;
        let pick = |index: usize| match self.state.reserves.get(index) {
            Some(&reserve) if reserve > 1.0 => headroom.soft,
            _ => headroom.firm,
        };
        let rates: Vec<f64> = (0..self.fleets.len())
            .map(|index| headroom.rate(pick(index), expected_rps, self.now))
            .collect();
        let rate_rps = if idle { 0.0 } else { rates.iter().copied().fold(1e-6, f64::max) };
        let completions = self.state.demand.counts_completions();
        let mut sized = self.pipeline.clone();
        for (stage, own_rps) in sized.stages.iter_mut().zip(&rates) {
            if completions && stage.min_replicas == 0 {
                let message = "Scale to zero is refused: the rate counts completions, so nothing would wake the stage.";
                self.standing.push(Reason::new(Code::Held, message).at(stage.name()));
            }
            stage.min_replicas = stage.min_replicas.max(u32::from(!idle || completions));
            stage.scale_load(if idle { 1.0 } else { own_rps.max(1e-6) / rate_rps });
        }
        let hold_s = (0..rates.len()).map(|index| pick(index).hold_s()).fold(0.0, f64::max);
        let message = format!(
            "Sized for {} requests a second, from the peak of the last {hold_s} s and the learned headroom.",
            brief(rate_rps)
        );
        self.standing
            .extend((!idle && level.rate_rps > 0.0).then(|| Reason::new(Code::Forecast, message)));
        (self.with_backlogs(sized, rate_rps, DRAIN_S), rate_rps)
    }

    /// Adds the load of clearing each backlog in `drain_s`, at its stage and at those it feeds.
    fn with_backlogs(&mut self, mut pipeline: Resolved, rate_rps: f64, drain_s: f64) -> Resolved {
        let graph = std::sync::Arc::clone(&pipeline.graph);
        let mut extras = vec![0.0; graph.nodes.len()];
        for &index in graph.order.iter().filter(|_| rate_rps > 0.0) {
            let (node, stage) = (&graph.nodes[index], &mut pipeline.stages[index]);
            // Up to one SLO's worth of requests is an ordinary queue.
            let waiting =
                self.state.demand.backlog(stage.name(), self.now) / node.items_per_request;
            let own = (waiting - rate_rps * pipeline.slo_ms / 1000.0).max(0.0) / drain_s / rate_rps;
            extras[index] =
                node.parents.iter().map(|&parent| extras[parent]).fold(own, f64::max).min(1.0);
            stage.scale_load(1.0 + extras[index]);
            if own > 0.05 && drain_s == DRAIN_S {
                let message = format!(
                    "A backlog of {} requests adds to its load, and nothing shrinks meanwhile.",
                    waiting.round()
                );
                self.standing.push(Reason::new(Code::Backlog, message).at(stage.name()));
                self.state.sizing.hold_until = self.state.sizing.hold_until.max(self.now + DRAIN_S);
            }
        }
        pipeline
    }

    /// While callers stay on another variant than advised, replica counts are for that variant.
    fn size_for_ignored_switches(&mut self, sized: &Resolved, rate_rps: f64) {
        for (index, (stage, fleet)) in sized.stages.iter().zip(&mut self.fleets).enumerate() {
            let Some(pool) = fleet.pools.first() else { continue };
            let in_use = pool
                .in_use
                .as_ref()
                .filter(|&model| *model != pool.model)
                .and_then(|model| pool.config(stage, model));
            let Some((used, home)) = in_use.zip(pool.config(stage, &pool.model)) else { continue };
            if used.throughput_rps < home.throughput_rps {
                let share_ms = sized.predict(index, rate_rps, &home, fleet.wanted).tail_ms;
                fleet.wanted =
                    fleet.wanted.max(sized.replicas_within(index, rate_rps, &used, share_ms));
                let message = format!(
                    "Callers still use `{}`, so the replica count is for that.",
                    used.model()
                );
                self.standing.push(Reason::new(Code::AdviceNotApplied, message).at(stage.name()));
            }
        }
    }

    fn report_shortfall(&mut self, rate_rps: f64) {
        let Some(sized) = incumbent(&self.pipeline, &self.fleets) else { return };
        let (plan, fastest_ms) =
            (Plan::of(&self.pipeline, rate_rps, &sized), fastest_path_ms(&self.pipeline));
        self.unserved_rps = plan.unserved_rps;
        let message = if fastest_ms > self.pipeline.slo_ms {
            format!(
                "Infeasible: the fastest path takes {} ms and the SLO is {} ms, so the stages are sized for throughput.",
                brief(fastest_ms),
                plan.slo_ms
            )
        } else if plan.unserved_rps > 0.0 && self.planned_rps >= Some(rate_rps) {
            format!(
                "Infeasible within the limits: {} requests a second are left unserved.",
                brief(plan.unserved_rps)
            )
        } else if plan.latency_ms.is_none_or(|ms| ms > 1.001 * plan.slo_ms)
            && self.planned_rps >= Some(rate_rps)
        {
            "Infeasible: within the limits, no size holds the SLO at this rate.".to_owned()
        } else {
            return;
        };
        self.standing.push(Reason::new(Code::Infeasible, message));
    }

    fn conclude(self) -> State {
        let Self { mut state, pipeline, fleets, now, mut changes, standing, .. } = self;
        let stage_decision = |(stage, fleet): (&ResolvedStage, _)| StageDecision {
            pools: pools_of(stage, fleet),
            name: stage.name().to_owned(),
        };
        let stages: Vec<StageDecision> =
            pipeline.stages.iter().zip(&fleets).map(stage_decision).collect();
        state.fleets = stages.iter().map(|stage| stage.name.clone()).zip(fleets).collect();
        if stages.iter().all(|stage| stage.pools.is_empty()) {
            return state;
        }
        let (mut sequence, mut changed_at) = (state.sequence() + 1, moment(now));
        match state.decision.as_ref().filter(|last| last.stages == stages) {
            Some(last) => (sequence, changed_at) = (last.sequence, last.changed_at),
            None => {
                if changes.is_empty() {
                    changes.push(Reason::new(
                        Code::Held,
                        "The pools follow what is running and ready, within the bounds.",
                    ));
                }
                state.causes = changes;
            }
        }
        let price =
            |hardware: &str| pipeline.offer_on(hardware).map_or(0.0, |offer| offer.cost_per_hour);
        let pools = stages.iter().flat_map(|stage| &stage.pools);
        let level = state.demand.fresh_level(now);
        state.decision = Some(Decision {
            sequence,
            changed_at,
            stale: level.is_none(),
            rate_rps: level.map(|level| brief(level.rate_rps)),
            planned_rps: self.planned_rps.map(brief),
            unserved_rps: brief(self.unserved_rps),
            cost_per_hour: tidy(
                pools.map(|pool| f64::from(pool.replicas) * price(&pool.hardware)).sum(),
            ),
            reasons: state.causes.iter().cloned().chain(standing).collect(),
            stages,
        });
        state
    }
}
