//! Controllers under one arbiter. Every round asserts that the budget is kept.

use std::iter::zip;

use serde_json::{Value, json};
use trimtab::arbiter::{Amounts, Arbiter, Budget, Grant, ROUNDS_AT_ONCE};
use trimtab::base::resources::Resources;
use trimtab::controller::Event;

use super::rig::Rig;
use crate::world::budgets::budget;

pub struct SharedRig {
    pub budget: Budget,
    pub members: Vec<Rig>,
    /// Those whose pods stay as they are, whatever is decided.
    pub deaf: Vec<usize>,
    /// Whether to store this member's grant. An instance may fail between any two.
    pub is_stored: Box<dyn FnMut() -> bool>,
    arbiter: Arbiter,
    /// What the pods used after the last round.
    pods: Option<Amounts>,
}

impl SharedRig {
    pub fn of(budget: Budget, members: Vec<Rig>) -> Self {
        let (arbiter, is_stored) = (Arbiter::default(), Box::new(|| true));
        let mut rig = Self {
            budget: budget.clone(),
            members,
            deaf: Vec::new(),
            is_stored,
            arbiter,
            pods: None,
        };
        rig.set_budget(budget);
        rig
    }

    /// Each member is its terms in the budget, and its one stage, on the hardware `h` unless it says so.
    pub fn new(gpus: Value, members: &[(Value, Value)]) -> Self {
        let rig = |(_, stage): &(Value, Value)| {
            let mut stage = stage.clone();
            stage.as_object_mut().unwrap().entry("hardware").or_insert(json!(["h"]));
            stage["startup_s"] = json!(60);
            Rig::new(json!({}), json!([stage]))
        };
        let terms = members.iter().map(|member| member.0.clone()).collect();
        Self::of(budget(json!({"max_gpus": gpus}), terms), members.iter().map(rig).collect())
    }

    pub fn set_budget(&mut self, budget: Budget) {
        for rig in &mut self.members {
            if let Some(joined) = rig.state.moved_to(Some(&budget)) {
                rig.state = joined;
                rig.attempt(&Event::Tick).unwrap();
            }
        }
        (self.budget, self.pods) = (budget, None);
    }

    /// For a time in which reports do not show the pods as they are, so that leaving ones cannot be counted.
    pub fn excuse_the_pods(&mut self) {
        self.pods = None;
    }

    pub fn set_gpus(&mut self, gpus: Value) {
        let limits = serde_json::from_value(json!({"max_gpus": gpus})).unwrap();
        self.set_budget(self.budget.with_limits(limits).unwrap());
    }

    /// After each member has had its report. The pods then follow.
    pub fn arbitrate(&mut self) {
        let now = self.members.iter().map(|rig| rig.now).fold(0.0, f64::max);
        if self.members.iter().any(|rig| rig.now < now) {
            // One has skipped ahead, so the others' reports are too old.
            self.excuse_the_pods();
        }
        self.members.iter_mut().for_each(|rig| rig.now = now);
        let mut are_all_stored = true;
        for _ in 0..ROUNDS_AT_ONCE {
            let claims = Vec::from_iter(
                self.members.iter().map(|it| it.state.claim(Some(&it.pipeline), now)),
            );
            for (rig, grant) in
                zip(&mut self.members, self.arbiter.grants(&self.budget, &claims, now))
            {
                let Some(grant) = grant else { continue };
                match (self.is_stored)() {
                    true => rig.attempt(&Event::Granted(Box::new(grant))).unwrap(),
                    false => are_all_stored = false,
                }
            }
        }
        for (_, rig) in
            self.members.iter_mut().enumerate().filter(|(at, _)| !self.deaf.contains(at))
        {
            rig.follow();
        }
        let whole = Amounts::whole(&self.budget.limits);
        let (asked, pods) = (self.total(Rig::asked), self.total(|rig| rig.cluster.used(rig.now)));
        assert!(
            asked.fits_in(&whole) || !are_all_stored,
            "{asked:?} of {whole:?} are asked for; {}",
            self.account()
        );
        // After the budget is lowered, pods take time to go.
        let most = self.pods.as_ref().map_or(pods.clone(), |before| before.most(&whole));
        assert!(pods.fits_in(&most), "the pods grew to {pods:?} of {whole:?}; {}", self.account());
        self.pods = are_all_stored.then_some(pods).or(self.pods.take());
    }

    fn total(&self, of: impl Fn(&Rig) -> Resources) -> Amounts {
        Amounts::used_by(&self.members.iter().map(of).sum(), &self.budget.limits)
    }

    pub fn account(&self) -> Value {
        let of = |rig: &Rig| json!([rig.state.grant(), rig.state.decision, rig.cluster.pods()]);
        json!([self.budget, Vec::from_iter(self.members.iter().map(of))])
    }

    /// A member with no rate reports nothing. Returns each member's size after each round.
    pub fn live(
        &mut self,
        seconds: u32,
        rates_rps: &[impl Into<Option<f64>> + Copy],
    ) -> Vec<Vec<u32>> {
        let round = |_| {
            for (rig, &rate_rps) in zip(&mut self.members, rates_rps) {
                match rate_rps.into() {
                    Some(rate_rps) => {
                        rig.report(serde_json::from_value(json!({"rate_rps": rate_rps})).unwrap())
                    }
                    None => rig.after(rig.step_s, &Event::Tick),
                };
            }
            self.arbitrate();
            self.sizes()
        };
        (0..seconds / 5).map(round).collect()
    }

    pub fn sizes(&self) -> Vec<u32> {
        self.members
            .iter()
            .map(|rig| rig.state.decision.as_ref().map_or(0, |_| rig.size()))
            .collect()
    }

    pub fn grant(&self, member: usize) -> &Grant {
        self.members[member].state.grant().unwrap()
    }
}
