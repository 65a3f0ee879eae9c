//! One turn of the controller, from taking in the event to writing down the decision.

mod follow;
mod intake;

use std::sync::Arc;

use super::fleet::Fleet;
use super::rollout::{Rollout, pools_of};
use super::sizing::incumbent;
use super::{Decision, Event, StageDecision, State, menu, moment};
use crate::base::error::Result;
use crate::base::numbers::{brief, tidy};
use crate::base::reason::{Explanation, Reason};
use crate::pipeline::{Allocation, Pipeline, Stage};
use crate::planner::{Plan, Problem};

/// Replicas found running, or kept through a gap in the data, stay at least this long.
const FIRST_HOLD_S: f64 = 120.0;

pub struct Turn {
    state: State,
    /// The pipeline and the terms that the controller may use now. Its rate is 0.
    problem: Problem,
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
    pub fn new(mut state: State, pipeline: &Arc<Pipeline>, now: f64) -> Self {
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
            problem: Problem::new(pipeline, 0.0),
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

    fn fix_batches(&mut self) {
        for (index, fleet) in self.fleets.iter_mut().enumerate() {
            fleet.pools.iter_mut().for_each(|pool| menu::fix_batches(&self.problem, index, pool));
        }
    }

    /// With no fresh rate nothing changes, except that bounds, pins and backlogs still apply.
    fn hold(&mut self) {
        self.standing.push(match self.state.demand.newest_at {
            None => Reason::NoRate,
            Some(at) => Reason::StaleRate { age_s: self.now - at },
        });
        let demand = &self.state.demand;
        let waiting = self
            .problem
            .pipeline()
            .stages
            .iter()
            .any(|stage| demand.backlog(stage.name(), self.now) > 0.0);
        for (index, fleet) in self.fleets.iter_mut().enumerate() {
            let (stage, terms) =
                (&self.problem.pipeline().stages[index], &self.problem.stages()[index]);
            let is_pinned = self
                .state
                .manual
                .as_ref()
                .is_some_and(|manual| manual.stages.iter().any(|pin| pin.name == stage.name()));
            let usable = menu::current(&self.problem, index, fleet).is_some();
            let known = !fleet.pools.is_empty() || terms.min_replicas == terms.max_replicas;
            if is_pinned && known && !usable {
                fleet.move_to(stage, &terms.menu[0], self.now);
            }
            fleet.wanted =
                fleet.wanted.max(u32::from(waiting)).clamp(terms.min_replicas, terms.max_replicas);
        }
        self.shed_to_the_limits();
        Rollout {
            problem: &self.problem,
            is_load_known: false,
            now: self.now,
            changes: &mut self.changes,
        }
        .run(&mut self.fleets);
    }

    /// With no rate to plan by, the largest stage gives up replicas until the limits hold.
    fn shed_to_the_limits(&mut self) {
        let Some(mut sized) = incumbent(&self.problem, &self.fleets) else { return };
        let too_large = |sized: &[Allocation]| {
            !Plan::of(&self.problem, sized).resources.fits_in(self.problem.limits())
        };
        while too_large(&sized) {
            let stages = sized.iter_mut().zip(self.problem.stages());
            let spare = stages
                .filter(|(allocation, terms)| allocation.main.replicas > terms.min_replicas.max(1));
            let Some((largest, _)) = spare.max_by_key(|(allocation, _)| allocation.main.replicas)
            else {
                break;
            };
            largest.main.replicas -= 1;
        }
        for ((stage, fleet), allocation) in
            self.problem.pipeline().stages.iter().zip(&mut self.fleets).zip(sized)
        {
            if std::mem::replace(&mut fleet.wanted, allocation.main.replicas)
                != allocation.main.replicas
            {
                self.changes.push(Reason::ShedToLimits {
                    stage: stage.name().to_owned(),
                    replicas: allocation.main.replicas,
                });
            }
        }
    }

    fn conclude(self) -> State {
        let Self { mut state, problem, fleets, now, mut changes, standing, .. } = self;
        let stage_decision = |(stage, fleet): (&Stage, _)| StageDecision {
            pools: pools_of(stage, fleet),
            name: stage.name().to_owned(),
        };
        let stages: Vec<StageDecision> =
            problem.pipeline().stages.iter().zip(&fleets).map(stage_decision).collect();
        let before = state.decision.as_ref().map_or(&[][..], |last| &last.stages);
        state.targets.update(problem.pipeline(), before, &stages, &fleets, now);
        state.fleets = stages.iter().map(|stage| stage.name.clone()).zip(fleets).collect();
        if stages.iter().all(|stage| stage.pools.is_empty()) {
            return state;
        }
        let (mut sequence, mut changed_at) = (state.sequence() + 1, moment(now));
        match state.decision.as_ref().filter(|last| last.stages == stages) {
            Some(last) => (sequence, changed_at) = (last.sequence, last.changed_at),
            None => {
                if changes.is_empty() {
                    changes.push(Reason::FollowsWhatRuns);
                }
                state.causes = changes.into_iter().map(Explanation::from).collect();
            }
        }
        let price = |hardware: &str| {
            problem.pipeline().offer_on(hardware).map_or(0.0, |offer| offer.cost_per_hour())
        };
        let pools = stages.iter().flat_map(|stage| &stage.pools);
        let level = state.demand.fresh_level(now);
        let standing = standing.into_iter().map(Explanation::from);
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
            removed_targets: state.targets.draining(now),
        });
        state
    }
}
