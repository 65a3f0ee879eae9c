//! Joint plans against HiGHS, and their speed with 200 members.

use std::iter::zip;
use std::path::Path;
use std::time::Instant;

use serde_json::{Value, json};
use trimtab::arbiter::{Amounts, Budget, JointPlan, joint_plan};
use trimtab::base::limits::Resource;
use trimtab::base::numbers::median;
use trimtab::base::resources::Resources;
use trimtab::pipeline::Allocation;
use trimtab::planner::{self, Plan, Problem};

use crate::solver::ask_python;
use crate::verdict;
use crate::world::budgets::{budget, loss, member, size};
use crate::world::{Shape, between, pick, seeded};

/// Squared losses are scaled up to where HiGHS's tolerances do not matter.
const LOSS_SCALE: f64 = 1e6;

struct Case {
    budget: Budget,
    problems: Vec<Problem>,
}

#[derive(Debug, Clone, Copy)]
struct Kind {
    members: usize,
    queueing: &'static str,
    mixes: bool,
    priorities: i32,
    /// The limits, as shares of what the members would use on their own.
    shares: (f64, f64),
}

fn draw(kind: Kind, seed: u64) -> Case {
    let (random, mut problems) = (&mut seeded(seed), Vec::new());
    let mut wanted = Resources::default();
    while problems.len() < kind.members {
        let tasks = if kind.mixes { 1 } else { pick(random, &[1, 2]) };
        let shape = Shape { tasks, variants: 3, hardware: 2, batches: &[1, 4, 16], spread: false };
        let (terms, size) = (json!({"queueing": kind.queueing}), between(random, 1.0, 10.0));
        let problem = member(random, shape, terms, &json!({"mix": kind.mixes}), size);
        // Without queueing, so that the timed run finds no table filled.
        let plan = planner::plan(&problem.without_queueing());
        if plan.feasible {
            wanted = wanted + plan.resources;
            problems.push(problem);
        }
    }
    let gpus = wanted.amount(Resource::Gpus(None));
    let mut some = |all: f64| (all * between(random, kind.shares.0, kind.shares.1)).round();
    let limits = match seed % 3 {
        0 => json!({"max_gpus": some(gpus)}),
        1 => json!({"max_gpus": {"small": some(gpus / 2.0), "medium": some(gpus / 2.0)}}),
        _ => json!({"max_gpus": some(gpus), "max_cost_per_hour": some(wanted.cost_per_hour)}),
    };
    let priority = |index: usize| json!({"priority": index as i32 % kind.priorities});
    Case { budget: budget(limits, (0..kind.members).map(priority).collect()), problems }
}

impl Case {
    /// Squared losses by falling priority, and then the cost.
    fn costs(&self, member: usize, plan: &Plan, best: &Plan) -> Vec<f64> {
        let priorities = self.budget.pipelines.iter().map(|it| it.priority).max().unwrap_or(0);
        let lost = loss(&self.problems[member], (plan.accuracy.unwrap(), plan.cost_per_hour), best);
        let weight = LOSS_SCALE * size(&self.budget, &best.resources);
        let is_own = |priority: i32| f64::from(priority == self.budget.pipelines[member].priority);
        let losses = (0..=priorities).rev().map(|it| is_own(it) * weight * lost * lost);
        losses.chain([plan.cost_per_hour]).collect()
    }

    /// Without queueing a configuration needs one size, so all plans can be listed, with no search.
    fn for_highs(&self) -> Value {
        let of_member = |(member, problem): (usize, &Problem)| {
            let mut choices = vec![Vec::new()];
            for terms in problem.stages() {
                let longer = |start: &Vec<Allocation>| {
                    Vec::from_iter(terms.menu.iter().map(|config| {
                        let replicas = (problem.rate_rps() / config.server.capacity_rps()).ceil();
                        [start, &[Allocation::single(config.clone(), replicas as u32)][..]].concat()
                    }))
                };
                choices = choices.iter().flat_map(longer).collect();
            }
            let best = planner::plan(problem);
            let plans =
                choices.iter().map(|choice| Plan::of(problem, choice)).filter(|it| it.feasible);
            let uses = |plan: &Plan| Amounts::used_by(&plan.resources, &self.budget.limits);
            let mut all =
                Vec::from_iter(plans.map(|it| (self.costs(member, &it, &best), uses(&it))));
            all.sort_by(|a, b| (&a.0, &*a.1).partial_cmp(&(&b.0, &*b.1)).unwrap());
            let is_beaten = |at: usize| all[..at].iter().any(|other| other.1.fits_in(&all[at].1));
            let kept = (0..all.len()).filter(|&at| !is_beaten(at));
            Vec::from_iter(kept.map(|at| json!({"costs": all[at].0, "uses": *all[at].1})))
        };
        let members = Vec::from_iter(self.problems.iter().enumerate().map(of_member));
        json!({"members": members, "limits": *Amounts::whole(&self.budget.limits)})
    }

    /// Empty if not all hold their SLOs.
    fn totals(&self, plan: &JointPlan) -> Vec<f64> {
        let own = plan.pipelines.iter().enumerate().filter(|_| plan.feasible);
        let costs =
            own.map(|(at, it)| self.costs(at, &it.plan, &planner::plan(&self.problems[at])));
        costs.reduce(|a, b| zip(a, b).map(|(a, b)| a + b).collect()).unwrap_or_default()
    }

    fn timed(&self) -> (JointPlan, f64) {
        let started = Instant::now();
        (joint_plan(&self.budget, &self.problems), started.elapsed().as_secs_f64())
    }
}

fn against_highs(python: &Path, first_seed: u64) -> bool {
    println!("Members, priorities: equal to HiGHS, proven, with a member giving way; median times");
    let mut are_all_equal = true;
    for (members, priorities) in [(20, 1), (20, 5), (60, 3), (200, 1), (200, 3)] {
        let kind = Kind { members, queueing: "none", mixes: false, priorities, shares: (0.5, 0.9) };
        let cases = Vec::from_iter((first_seed..first_seed + 9).map(|seed| draw(kind, seed)));
        let ours = Vec::from_iter(cases.iter().map(Case::timed));
        let theirs: Vec<(Vec<f64>, f64)> =
            ask_python(python, "highs_budget.py", &cases.iter().map(Case::for_highs).collect());
        let is_equal = |at: &usize| {
            let (own, other) = (cases[*at].totals(&ours[*at].0), &theirs[*at].0);
            let is_equal =
                own.len() == other.len() && zip(&own, other).all(|(a, b)| (a - b).abs() < 1e-4);
            if !is_equal {
                println!("  case {at}: {own:?}, and HiGHS has {other:?}");
            }
            is_equal
        };
        let equal = (0..cases.len()).filter(is_equal).count();
        let count = |test: fn(&JointPlan) -> bool| ours.iter().filter(|it| test(&it.0)).count();
        let contested =
            count(|it| it.feasible && it.pipelines.iter().any(|own| own.gave_up.is_some()));
        let [own_s, their_s] =
            [median(ours.iter().map(|it| it.1)), median(theirs.iter().map(|it| it.1))]
                .map(Option::unwrap);
        println!(
            "  {members:3}, {priorities}: {equal}, {}, {contested} of {}; {own_s:.3} s against {their_s:.3} s",
            count(|it| it.optimal),
            cases.len()
        );
        are_all_equal &= equal == cases.len();
    }
    verdict("every joint plan is as good as HiGHS's", are_all_equal)
}

fn time_200_members(first_seed: u64) {
    println!(
        "200 members with queueing: proven; median and longest time of a first plan, and of a second"
    );
    let usual = Kind {
        members: 200,
        queueing: "per_replica",
        mixes: false,
        priorities: 3,
        shares: (0.7, 1.1),
    };
    let kinds = [
        ("three priorities", usual),
        ("200 priorities", Kind { priorities: 200, ..usual }),
        ("too few GPUs", Kind { shares: (0.2, 0.35), ..usual }),
        ("all mix", Kind { mixes: true, ..usual }),
    ];
    for (offset, (name, kind)) in zip((100..).step_by(10), kinds) {
        let cases = (0..6).map(|seed| draw(kind, first_seed + offset + seed));
        let runs = Vec::from_iter(cases.map(|case| [case.timed(), case.timed()]));
        let times = |run: usize| {
            let all = || runs.iter().map(|both| both[run].1);
            format!("{:.2} s, {:.2} s", median(all()).unwrap(), all().fold(0.0, f64::max))
        };
        let proven = runs.iter().filter(|both| both[0].0.optimal).count();
        println!("  {name:17} {proven} of {}; {}; {}", runs.len(), times(0), times(1));
    }
    println!();
}

pub fn run(python: Option<&Path>, seed: u64) -> bool {
    time_200_members(1000 * seed);
    python.is_none_or(|python| against_highs(python, 1000 * seed))
}
