//! What a pipeline asks of its budget.

use std::sync::Arc;

use super::{LOWEST_RPS, Membership, rate_at};
use crate::arbiter::{Claim, Need, Standbys};
use crate::controller::fleet::{Fleet, Pool};
use crate::controller::forecast::at_rates;
use crate::controller::mix::Standby;
use crate::controller::size::{self, current, if_on_menu};
use crate::controller::{Event, State, Tuning, Turn};
use crate::pipeline::{Config, Menu, Pipeline, Stage, Switching};
use crate::planner::Problem;

impl State {
    /// `pipeline` is None if it cannot be decided.
    pub fn claim(&self, pipeline: Option<&Arc<Pipeline>>, now: f64) -> Claim {
        let Some(member) = &self.member else { return Claim::default() };
        let has_a_forecast = pipeline.is_some() && !member.forecasts.is_empty();
        let is_stale = !has_a_forecast || !self.has_fresh_rate(now);
        let load_rps = self.last_rate_rps().filter(|_| !is_stale).unwrap_or(0.0);
        let one_replica =
            |fleet: &Fleet| fleet.pools.iter().find(|pool| pool.replicas > 0)?.each.clone();
        let mut claim = Claim {
            grant: Some(member.grant.clone()),
            asked: member.asked.clone(),
            used: member.used.clone(),
            last_replicas: self.fleets.values().filter_map(one_replica).sum(),
            has_a_forecast,
            is_stale,
            is_overloaded: load_rps > self.observed.capacity_rps.unwrap_or(0.0),
            ..Claim::default()
        };
        let Some(pipeline) = pipeline else { return claim };
        let fleet = |stage: &Stage| self.fleets.get(&stage.key()).cloned().unwrap_or_default();
        let mut fleets = Vec::from_iter(pipeline.stages.iter().map(fleet));
        let is_late = |pool: &Pool| pool.is_overdue(pipeline.startup_s(), now);
        claim.is_stuck = fleets.iter().any(|it| it.is_replacing() && it.pools.iter().any(is_late));
        claim.is_replacing = fleets.iter().any(Fleet::is_replacing);
        claim.is_troubled = fleets.iter().flat_map(|fleet| &fleet.pools).any(Pool::is_troubled);
        let is_elastic = |stage: &Stage| {
            let can_switch =
                stage.spec.switching == Switching::InPlace && stage.spec.variants.len() > 1;
            can_switch || self.outlook.standby_of(stage).is_some()
        };
        claim.is_elastic = pipeline.stages.iter().all(is_elastic);
        claim.need = self.need(member, pipeline, &mut fleets, now);
        claim
    }

    fn need(
        &self,
        member: &Membership,
        pipeline: &Arc<Pipeline>,
        fleets: &mut [Fleet],
        now: f64,
    ) -> Option<Need> {
        let forecast_rps = member.claimed_rps(fleets.len());
        let is_wanted = forecast_rps.iter().any(|&rate_rps| rate_rps > LOWEST_RPS)
            || fleets.iter().any(|fleet| fleet.wanted > 0)
            || (self.decision.is_none() && self.has_fresh_rate(now))
            || self.manual.is_some();
        is_wanted.then_some(())?;
        let turn = &mut Turn::new(&Tuning::USUAL, now);
        let behaving = self.observed.as_it_behaves(turn, pipeline, fleets);
        let choice =
            size::choice(turn, &behaving, &mut self.manual.clone(), fleets, &Event::Tick).ok()?;
        let mut open = at_rates(&choice.sizing, &forecast_rps);
        let mut running = Some(open.clone());
        for (index, fleet) in fleets.iter().enumerate() {
            let configs = configs_in_use(&open, index, fleet);
            // Another batch size is a restart, and seldom worth one.
            let as_it_runs = |own: &[Config]| {
                let is_it = |config: &&Config| Arc::ptr_eq(&config.offer, &own[0].offer);
                configs.iter().find(is_it).map_or_else(|| own.to_vec(), |it| vec![it.clone()])
            };
            open.set_menu(
                index,
                Menu::new(open.stages()[index].menu.by_offer().flat_map(as_it_runs))?,
            );
            running = running.zip(Menu::new(configs)).map(|(mut running, menu)| {
                running.set_menu(index, menu);
                running
            });
        }
        Some(Need {
            pipeline: Arc::clone(pipeline),
            load_rps: rate_at(member.loads.replicas()).min(open.rate_rps()),
            open,
            running,
            standbys: self.standbys(pipeline),
        })
    }

    fn standbys(&self, pipeline: &Pipeline) -> Standbys {
        let total = |count: fn(&Standby) -> u32| {
            let of_stage = |stage: &Stage| {
                let standby = self.outlook.standby_of(stage)?;
                Some(standby.each(stage)?.times(count(standby)))
            };
            pipeline.stages.iter().filter_map(of_stage).sum()
        };
        Standbys {
            if_ample: total(|standby| standby.needed),
            if_scarce: total(|standby| standby.in_a_budget(true).needed),
            cautious: total(|standby| standby.replicas - standby.needed),
        }
    }
}

/// One for each variant on each hardware, in a fixed order.
fn configs_in_use(problem: &Problem, index: usize, fleet: &Fleet) -> Vec<Config> {
    if fleet.mix.is_none() {
        return Vec::from_iter(current(problem, index, fleet));
    }
    let pools = fleet.pools.iter().filter(|pool| pool.planned > 0);
    let mut configs =
        Vec::from_iter(pools.filter_map(|pool| if_on_menu(problem, index, pool, &pool.model)));
    configs.sort_by(|a, b| (a.model(), a.hardware()).cmp(&(b.model(), b.hardware())));
    configs.dedup_by(|a, b| Arc::ptr_eq(&a.offer, &b.offer));
    configs
}
