//! The best plan for each member at steady rates, within the budget.

use std::collections::BTreeMap;
use std::iter::zip;

use serde::Serialize;
use utoipa::ToSchema;

use super::alternatives::{Alternative, Alternatives};
use super::amounts::Amounts;
use super::budget::Budget;
use super::order::{Bid, Order, Standing};
use super::peaks::Peaks;
use super::trades::{GaveUp, OneMore, gave_up, one_more};
use crate::base::cores::on_all_cores;
use crate::base::limits::{Limits, Resource};
use crate::base::numbers::tidy;
use crate::base::reason::{BudgetReason, Explanation, Reason};
use crate::base::resources::Resources;
use crate::pipeline::Allocation;
use crate::planner::{self, Plan, Problem};

/// About a quarter of a second, in partial choices. Each question of one more GPU gets a part of it.
const WORK: usize = 3_000_000;

#[derive(Debug, Serialize, ToSchema)]
pub struct JointPlan {
    /// Whether every member holds its SLO within its own limits and the budget's.
    pub feasible: bool,
    /// Whether it is proven to be the best by the budget's order.
    pub optimal: bool,
    /// By `gpu_type`.
    pub gpus: BTreeMap<String, f64>,
    /// The same if each member ran the plan that it would have on its own.
    pub wanted_gpus: BTreeMap<String, f64>,
    pub cost_per_hour: f64,
    pub cpus: f64,
    /// Null when a hardware's power is unknown.
    pub power_w: Option<f64>,
    /// Only where rates come from the history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peaks: Option<Peaks>,
    /// For each key of `max_gpus`.
    pub one_more_gpu: Vec<OneMore>,
    pub reasons: Vec<Explanation>,
    pub pipelines: Vec<MemberPlan>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct MemberPlan {
    pub name: String,
    /// Null if it has the plan that it would have on its own.
    pub gave_up: Option<GaveUp>,
    #[serde(flatten)]
    pub plan: Plan,
}

/// A bid for each member.
pub struct Choice<'a> {
    pub bids: Vec<Vec<Bid>>,
    pub picks: Vec<usize>,
    /// Of each pick. None for a member that gets nothing.
    alternatives: Vec<Option<&'a Alternative>>,
    is_proven: bool,
}

impl Choice<'_> {
    pub fn of(&self, member: usize) -> &Bid {
        &self.bids[member][self.picks[member]]
    }
}

/// `problems` has one for each member, in their order.
pub fn joint_plan(budget: &Budget, problems: &[Problem]) -> JointPlan {
    let limits = &budget.limits;
    let is_of_gpus = |resource: Resource| matches!(resource, Resource::Gpus(_));
    let with_more = |more: &dyn Fn(Resource) -> bool| -> Limits {
        let all = limits.on_resources();
        all.map(|(resource, most)| (resource, most + f64::from(more(resource)))).collect()
    };
    let widest = with_more(&is_of_gpus);
    let members =
        on_all_cores(problems, |problem| Alternatives::new(problem, &widest, problems.len()));
    let choice = choose(budget, problems, &members, WORK);

    let gpu_limits = limits.on_resources().filter(|&(resource, _)| is_of_gpus(resource));
    let one_more_gpu = on_all_cores(&Vec::from_iter(gpu_limits), |&(resource, _)| {
        let larger = Budget { limits: with_more(&|it| it == resource), ..budget.clone() };
        one_more(budget, resource, &choice, &choose(&larger, problems, &members, WORK / 4))
    });
    let pipelines = on_all_cores(&Vec::from_iter(0..problems.len()), |index| {
        member_plan(budget, *index, &problems[*index], &members[*index], &choice)
    });
    let plans = || pipelines.iter().map(|member| &member.plan);
    let used: Resources = plans().map(|plan| plan.resources.clone()).sum();
    let alone = members.iter().flat_map(|member| &member.best.allocations);
    let wanted: Resources = alone.map(Allocation::resources).sum();
    let short = pipelines.iter().filter(|member| !member.plan.feasible);
    let verdict = BudgetReason::Planned {
        short: short.map(|member| member.name.clone()).collect(),
        giving_way: pipelines.iter().filter(|member| member.gave_up.is_some()).count(),
    };
    let mut reasons = vec![verdict];
    reasons.extend((!choice.is_proven).then_some(BudgetReason::Unproven));
    reasons.extend(unlimited_types(&used, limits).map(BudgetReason::Unlimited));
    JointPlan {
        feasible: plans().all(|plan| plan.feasible),
        optimal: choice.is_proven,
        gpus: by_type(&used, problems),
        wanted_gpus: by_type(&wanted, problems),
        cost_per_hour: tidy(used.cost_per_hour),
        cpus: tidy(used.cpus),
        power_w: plans().try_fold(0.0, |total, plan| Some(tidy(total + plan.power_w?))),
        peaks: None,
        one_more_gpu,
        reasons: reasons.into_iter().map(Explanation::from).collect(),
        pipelines,
    }
}

/// The load that members are short of, their losses and the cost: more is harder.
pub fn hardship(budget: &Budget, problems: &[Problem]) -> [f64; 3] {
    let members =
        on_all_cores(problems, |it| Alternatives::new(it, &budget.limits, problems.len()));
    let choice = choose(budget, problems, &members, WORK / 4);
    let total = |figure: &dyn Fn(usize) -> f64| (0..members.len()).map(figure).sum();
    [
        total(&|at| 1.0 - choice.of(at).standing.served + f64::from(!members[at].is_feasible)),
        total(&|at| choice.of(at).standing.loss),
        total(&|at| choice.of(at).totals.cost_per_hour),
    ]
}

/// Usually all have room for their best, and failing that for their SLO. Each spares many solves.
fn choose<'a>(
    budget: &Budget,
    problems: &[Problem],
    members: &'a [Alternatives],
    work: usize,
) -> Choice<'a> {
    let bids_of = |listed: &[Vec<&Alternative>]| {
        let of_member = |index: usize| {
            let (objective, best) = (problems[index].objective(), members[index].best.figures());
            let bid = |own: &&Alternative| match own.served < 1.0 {
                true => own.bid(Standing::serving(own.served)),
                false => own.bid(Standing::beside(objective, own.figures(), best)),
            };
            listed[index].iter().map(bid).chain([Bid::nothing(budget)]).collect()
        };
        Vec::from_iter((0..members.len()).map(of_member))
    };
    let mut listed = Vec::from_iter(members.iter().map(|member| vec![&member.best]));
    let mut is_complete = members.iter().all(|member| member.is_proven);
    let wanted = Amounts::total(members.iter().map(|member| &member.best.amounts), &budget.limits);
    let (mut bids, mut chosen) = (bids_of(&listed), (vec![0; members.len()], true));
    if !wanted.fits_in(&Amounts::whole(&budget.limits)) {
        on_all_cores(members, |member| _ = member.others());
        for (own, member) in zip(&mut listed, members) {
            own.extend(member.others().0);
            is_complete &= member.others().1;
        }
        bids = bids_of(&listed);
        let held = Order { budget, bids: &bids, before: &[], work }.choose_if_all_are_ready();
        chosen = held.unwrap_or_else(|| {
            on_all_cores(members, |member| _ = member.parts());
            zip(&mut listed, members).for_each(|(own, member)| own.extend(member.parts()));
            bids = bids_of(&listed);
            Order { budget, bids: &bids, before: &[], work }.choose()
        });
    }
    let (picks, is_proven) = chosen;
    let alternatives = zip(&listed, &picks).map(|(own, &pick)| own.get(pick).copied()).collect();
    Choice { bids, picks, alternatives, is_proven: is_proven && is_complete }
}

fn member_plan(
    budget: &Budget,
    index: usize,
    problem: &Problem,
    member: &Alternatives,
    choice: &Choice,
) -> MemberPlan {
    let gave_up = gave_up(budget, index, problem.rate_rps(), choice);
    let none_of = |own: &Allocation| Allocation::single(own.main.config.clone(), 0);
    let mut plan = match choice.alternatives[index] {
        Some(_) if !member.is_feasible && gave_up.is_none() => planner::plan(problem),
        Some(chosen) => Plan::of(problem, &chosen.allocations),
        None => Plan::of(problem, &Vec::from_iter(member.best.allocations.iter().map(none_of))),
    };
    plan.optimal = plan.feasible && choice.is_proven;
    if member.is_feasible || gave_up.is_some() {
        let verdict = gave_up.as_ref().map_or(BudgetReason::AsAlone, GaveUp::reason);
        plan.reasons.insert(0, Reason::Budget(verdict).into());
        plan.add_reasons(problem.pipeline().notes.iter().cloned());
    }
    MemberPlan { name: budget.pipelines[index].name.clone(), gave_up, plan }
}

/// With every type that a member could use.
pub fn by_type(resources: &Resources, problems: &[Problem]) -> BTreeMap<String, f64> {
    let stages = problems.iter().flat_map(|problem| &problem.pipeline().stages);
    let offers = stages.flat_map(|stage| stage.offers.iter());
    let mut gpus = BTreeMap::new();
    for (kind, _) in offers.flat_map(|offer| &offer.resources.gpus).filter(|own| own.1 > 0.0) {
        gpus.insert(kind.gpu_type.clone(), 0.0);
    }
    for (kind, count) in &resources.gpus {
        gpus.entry(kind.gpu_type.clone()).and_modify(|total| *total = tidy(*total + count));
    }
    gpus
}

/// The hardware in use that no key of `max_gpus` counts, if that has keys.
fn unlimited_types(used: &Resources, limits: &Limits) -> impl Iterator<Item = String> {
    let has_keys = limits.gpu_keys().next().is_some();
    let kinds = used.max(&Resources::default()).gpus.into_iter().map(|(kind, _)| kind);
    let free =
        kinds.filter(move |kind| has_keys && !limits.gpu_keys().any(|key| kind.counts_under(key)));
    free.map(|kind| kind.hardware.clone())
}
