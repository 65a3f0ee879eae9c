//! The best fixed split of a budget, chosen in hindsight. Each member runs the same controller, alone
//! within its part.
//!
//! The search starts from the joint plan for a busy time. It replays each member with a step more and a
//! step less of each thing, and takes the best of all that were replayed by the budget's own order.

use std::collections::BTreeMap;
use std::iter::zip;

use serde::Serialize;
use utoipa::ToSchema;

use super::Experiment;
use super::shared::{MemberSummary, Sharing, in_all};
use crate::arbiter::{Amounts, Bid, Budget, Member, Order, Standing, joint_plan};
use crate::base::cores::on_all_cores;
use crate::base::error::Result;
use crate::base::numbers::quantile;
use crate::base::reason::Totals;
use crate::planner::Problem;

/// Each takes up to two replays of each member for each thing that is limited.
const MOST_ROUNDS: usize = 8;
/// The first step, as a share of an even part. It halves whenever no step helps.
const FIRST_STEP: f64 = 0.15;
const WORK: usize = 1_000_000;

#[derive(Debug, Serialize, ToSchema)]
pub struct FixedSplit {
    pub holds: bool,
    pub cost_per_hour: f64,
    /// Whether the search ended because no move of one replica's worth between members does better.
    pub is_settled: bool,
    pub pipelines: Vec<FixedPart>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct FixedPart {
    #[serde(flatten)]
    pub member: MemberSummary,
    pub limits: BTreeMap<String, f64>,
}

/// One member, replayed within one part.
struct Trial {
    part: Amounts,

    outcome: MemberSummary,
}

pub fn best_split(sharing: Sharing) -> Result<FixedSplit> {
    let (limits, count) = (&sharing.budget.limits, sharing.members.len());
    let (whole, least_steps) = (Amounts::whole(limits), replica_steps(sharing));
    let mut trials = Vec::from_iter((0..count).map(|_| Vec::<Trial>::new()));
    let mut parts = first_split(sharing, &least_steps);
    let in_steps = |share: f64| {
        whole.with(&least_steps, |all, step| {
            step * (share * all / count as f64 / step).floor().max(1.0)
        })
    };
    let (mut share, mut picks, mut is_settled) = (FIRST_STEP, Vec::new(), false);
    for _ in 0..MOST_ROUNDS {
        let steps = in_steps(share);
        let mut wanted = Vec::new();
        for (member, part) in parts.iter().enumerate() {
            let is_new = |part: &Amounts| trials[member].iter().all(|trial| trial.part != *part);
            wanted.extend(
                neighbours(part, &steps, &whole).into_iter().filter(is_new).map(|it| (member, it)),
            );
        }
        let replayed = on_all_cores(&wanted, |(member, part)| trial(sharing, *member, part));
        for ((member, _), trial) in zip(&wanted, replayed) {
            trials[*member].push(trial?);
        }
        let before = std::mem::replace(&mut picks, choose(sharing, &trials));
        for (member, &pick) in picks.iter().enumerate() {
            if pick == trials[member].len() {
                trials[member].push(trial(sharing, member, &Amounts::none(limits))?);
            }
        }
        parts = zip(&trials, &picks).map(|(own, &pick)| own[pick].part.clone()).collect();
        is_settled = picks == before && steps == least_steps;
        if is_settled {
            break;
        }
        share /= if picks == before { 2.0 } else { 1.0 };
    }
    let chosen = Vec::from_iter(zip(trials, picks).map(|(mut own, pick)| own.swap_remove(pick)));
    let (holds, cost_per_hour) =
        in_all(&Vec::from_iter(chosen.iter().map(|it| it.outcome.clone())));
    let part = |trial: Trial| FixedPart { member: trial.outcome, limits: trial.part.named(limits) };
    Ok(FixedSplit {
        holds,
        cost_per_hour,
        is_settled,
        pipelines: chosen.into_iter().map(part).collect(),
    })
}

/// The least of each thing that any member's replica uses.
fn replica_steps(sharing: Sharing) -> Amounts {
    let step = |(resource, _)| {
        let stages = sharing.members.iter().flat_map(|member| &member.pipeline.stages);
        let amounts =
            stages.flat_map(|it| it.offers.iter()).map(|it| it.resources.amount(resource));
        amounts.filter(|&amount| amount > 0.0).reduce(f64::min).unwrap_or(1.0)
    };
    sharing.budget.limits.on_resources().map(step).collect()
}

/// The joint plan for the rate that each member is over for as much of the time as it may miss, with the
/// rest shared in proportion.
fn first_split(sharing: Sharing, steps: &Amounts) -> Vec<Amounts> {
    let limits = &sharing.budget.limits;
    let busy = |member: &Experiment| {
        let ends = (member.warmup_s() + 1..=member.trace.counts.len()).step_by(10);
        let mut rates = Vec::from_iter(ends.map(|end_s| member.trace.rate_before(end_s, 10).0));
        let rate_rps = quantile(&mut rates, 1.0 - member.pipeline.slo.tail()).unwrap_or(0.0);
        Problem::new(&member.with_the_traces_lengths(), rate_rps.max(1e-3)).deployed()
    };
    let plan = joint_plan(sharing.budget, &Vec::from_iter(sharing.members.iter().map(busy)));
    let used = plan.pipelines.iter().map(|member| Amounts::used_by(&member.plan.resources, limits));
    let mut parts = Vec::from_iter(used);
    let total = Amounts::total(&parts, limits);
    let mut left = &Amounts::whole(limits) - &total;
    let growth = left.with(&total, |left, total| if total > 0.0 { left / total } else { 0.0 });
    for part in &mut parts {
        let more = part.with(&growth, |own, growth| own * growth);
        part.top_up(
            &(&*part + &more.with(steps, |more, step| step * (more / step).floor())),
            &mut left,
        );
    }
    for part in &mut parts {
        part.top_up(&(&*part + steps), &mut left);
    }
    parts
}

/// With the part itself.
fn neighbours(part: &Amounts, steps: &Amounts, whole: &Amounts) -> Vec<Amounts> {
    let mut all = vec![part.clone()];
    for (at, sign) in (0..part.len()).flat_map(|at| [(at, -1.0), (at, 1.0)]) {
        let mut moved = part.clone();
        moved[at] = (part[at] + sign * steps[at]).clamp(0.0, whole[at]);
        all.extend((moved != *part).then_some(moved));
    }
    all
}

/// As the only member of a budget of that part, it has all that sharing gives but the others' GPUs.
fn trial(sharing: Sharing, member: usize, part: &Amounts) -> Result<Trial> {
    let Budget { name, limits, pipelines } = sharing.budget;
    let own = Member { guaranteed: None, ..pipelines[member].clone() };
    let budget =
        &Budget { name: name.clone(), limits: part.as_part_of(limits), pipelines: vec![own] };
    let mut replay =
        Sharing { budget, members: &sharing.members[member..=member] }.replay(false)?;
    Ok(Trial { part: part.clone(), outcome: replay.pipelines.swap_remove(0) })
}

/// For each member, one of its trials. One for which none is left room has the place after them.
fn choose(sharing: Sharing, trials: &[Vec<Trial>]) -> Vec<usize> {
    let bids_of = |(member, trials): (&Experiment, &Vec<Trial>)| {
        let totals = |trial: &Trial| {
            let own = &trial.outcome.summary;
            Totals {
                cost_per_hour: own.cost_per_hour,
                power_w: own.power_w,
                accuracy: own.accuracy,
            }
        };
        let beside = |own: &Trial, best: &Trial| {
            Standing::beside(member.pipeline.objective, (totals(own), 0.0), (totals(best), 0.0))
        };
        let holding = trials.iter().filter(|trial| trial.outcome.holds);
        let best = holding.reduce(|a, b| if beside(a, b).loss > 0.0 { b } else { a });
        let bid = |trial: &Trial| {
            let standing = match best.filter(|_| trial.outcome.holds) {
                Some(best) => beside(trial, best),
                None => Standing::serving(1.0 - trial.outcome.summary.missed_pct / 100.0),
            };
            Bid { amounts: trial.part.clone(), standing, totals: totals(trial) }
        };
        trials.iter().map(bid).chain([Bid::nothing(sharing.budget)]).collect()
    };
    let bids = Vec::from_iter(zip(sharing.members, trials).map(bids_of));
    let (picks, _) =
        Order { budget: sharing.budget, bids: &bids, before: &[], work: WORK }.choose();
    picks
}
