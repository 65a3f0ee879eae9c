//! A whole budget: every member's trace at once, under the arbiter that runs live.

use std::collections::BTreeMap;
use std::iter::zip;

use serde::Serialize;
use utoipa::ToSchema;

use super::ours::Trimtab;
use super::run::Run;
use super::split::{FixedSplit, best_split};
use super::{Experiment, MAX_ITEMS, Summary};
use crate::arbiter::{Amounts, Arbiter, Budget, ROUNDS_AT_ONCE};
use crate::base::error::{Error, Result};
use crate::base::numbers::tidy;
use crate::base::resources::Resources;
use crate::controller::Event;

#[derive(Debug, Serialize, ToSchema)]
pub struct SharedReplay {
    /// The warm-up before this second is not scored.
    pub scored_from_s: usize,
    /// Whether every member missed no more than its percentile allows.
    pub holds: bool,
    pub cost_per_hour: f64,
    /// The most that all replicas used at once, of each thing that the budget limits.
    pub most_used: BTreeMap<String, f64>,
    pub pipelines: Vec<MemberSummary>,
    pub fixed_split: Option<FixedSplit>,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct MemberSummary {
    pub name: String,
    #[serde(flatten)]
    pub summary: Summary,
    pub holds: bool,
    pub most_used: BTreeMap<String, f64>,
}

#[derive(Clone, Copy)]
pub struct Sharing<'a> {
    pub budget: &'a Budget,
    /// One for each member, of which there is at least one. Their traces have the same start and length, and they the same settings.
    pub members: &'a [Experiment<'a>],
}

type Member<'a, F> = (Run<'a>, Trimtab<'a, F>);

impl Sharing<'_> {
    pub fn replay(self, with_a_fixed_split: bool) -> Result<SharedReplay> {
        self.check_size()?;
        let (limits, arbiter) = (&self.budget.limits, Arbiter::default());
        let mut members = Vec::new();
        for &experiment in self.members {
            let mut ours = Trimtab::new(experiment, |_, _: &Event| {});
            ours.state = ours.state.moved_to(Some(self.budget)).unwrap_or_default();
            members.push((Run::new(experiment)?, ours));
        }
        let Experiment { trace, settings, .. } = self.members[0];
        let first_s = members.iter().map(|(run, _)| run.first_s).min().unwrap_or(0);
        let mut most_used = Amounts::none(limits);
        for second in first_s..trace.counts.len() {
            for (run, ours) in members.iter_mut().filter(|(run, _)| second >= run.first_s) {
                run.cluster.start_due_replicas(second as f64);
                ours.observe(second, &run.cluster, &run.record)?;
            }
            if second.is_multiple_of(settings.interval_s) {
                self.arbitrate(&arbiter, &mut members, second)?;
            }
            let mut used = Amounts::none(limits);
            for (run, ours) in members.iter_mut().filter(|(run, _)| second >= run.first_s) {
                run.pass(second, ours.new_decision())?;
                used = &used + &Amounts::used_by(&run.cluster.used, limits);
            }
            most_used = most_used.most(&used);
        }
        let finished = members.into_iter().enumerate().map(|(index, (run, _))| {
            run.finish().map(|(summary, most_used)| self.summary(index, summary, &most_used))
        });
        let pipelines = finished.collect::<Result<Vec<_>>>()?;
        let (holds, cost_per_hour) = in_all(&pipelines);
        Ok(SharedReplay {
            scored_from_s: self.members.iter().map(|it| it.warmup_s()).max().unwrap_or(0),
            holds,
            cost_per_hour,
            most_used: most_used.named(limits),
            pipelines,
            fixed_split: with_a_fixed_split.then(|| best_split(self)).transpose()?,
        })
    }

    fn arbitrate<F: FnMut(f64, &Event)>(
        self,
        arbiter: &Arbiter,
        members: &mut [Member<F>],
        second: usize,
    ) -> Result<()> {
        let now = self.members[0].trace.start_s + second as f64;
        for _ in 0..ROUNDS_AT_ONCE {
            let claim = |(own, (_, ours)): (&Experiment, &Member<F>)| {
                ours.state.claim(Some(own.pipeline), now)
            };
            let claims = Vec::from_iter(zip(self.members, &*members).map(claim));
            let grants = arbiter.grants(self.budget, &claims, now);
            if grants.iter().all(Option::is_none) {
                break;
            }
            for ((_, ours), grant) in zip(&mut *members, grants) {
                grant
                    .map_or(Ok(()), |grant| ours.step(&Event::Granted(Box::new(grant)), second))?;
            }
        }
        Ok(())
    }

    fn summary(self, index: usize, summary: Summary, most_used: &Resources) -> MemberSummary {
        MemberSummary {
            name: self.budget.pipelines[index].name.clone(),
            holds: summary.missed_pct <= 100.0 * self.members[index].pipeline.slo.tail() + 1e-9,
            summary,
            most_used: Amounts::used_by(most_used, &self.budget.limits).named(&self.budget.limits),
        }
    }

    fn check_size(self) -> Result<()> {
        if !self.budget.has_limits() {
            return Err(Error::field(
                "limits",
                "must limit something, for there to be anything to share",
            ));
        }
        let length = |member: &Experiment| member.trace.counts.len();
        let mut all = zip(self.budget.names(), self.members);
        if let Some((name, other)) = all.find(|(_, it)| length(it) != length(&self.members[0])) {
            let (first, seconds) = (&self.budget.pipelines[0].name, length(&self.members[0]));
            let message = format!(
                "the trace of `{name}` lasts {} s, and that of `{first}` {seconds} s",
                length(other)
            );
            return Err(Error::invalid(message));
        }
        if self.members.iter().map(|member| member.items()).sum::<f64>() > MAX_ITEMS {
            let message =
                format!("all members together may have at most {MAX_ITEMS} items; replay a part");
            return Err(Error::invalid(message));
        }
        Ok(())
    }
}

/// Whether all hold, and their cost per hour.
pub(super) fn in_all(members: &[MemberSummary]) -> (bool, f64) {
    let cost_per_hour = members.iter().map(|member| member.summary.cost_per_hour).sum();
    (members.iter().all(|member| member.holds), tidy(cost_per_hour))
}
