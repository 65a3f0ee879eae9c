//! Joint plans. One replica of `heavy` carries about 10 requests a second, and one of `light` 20.

use std::iter::zip;

use chrono::DateTime;
use rand::RngExt;
use serde_json::{Value, json};
use trimtab::arbiter::{Budget, JointPlan, Load, joint_plan, plan_for_peaks};
use trimtab::base::cores::on_all_cores;
use trimtab::base::limits::Resource;
use trimtab::base::reason::{Code, Precedence};
use trimtab::base::resources::Resources;
use trimtab::pipeline::Allocation;
use trimtab::planner::{self, Plan, Problem};

use crate::controller::rig::pipeline;
use crate::world::budgets::{budget, loss, member, size};
use crate::world::{Shape, pick, seeded};

/// A plan that holds a member's SLO: what it uses, its loss and its cost.
type Held = (Resources, f64, f64);

/// Every configuration at every size, less those that another beats on every count.
fn all_that_hold(problem: &Problem, budget: &Budget) -> Vec<Held> {
    let mut choices = vec![Vec::new()];
    for terms in problem.stages() {
        let sized = |config| {
            (1..=terms.max_replicas).map(move |size| Allocation::single(Clone::clone(config), size))
        };
        let own = Vec::from_iter(terms.menu.iter().flat_map(sized));
        let longer = |start: &Vec<Allocation>| {
            Vec::from_iter(own.iter().map(|one| [start, &[one.clone()][..]].concat()))
        };
        choices = choices.iter().flat_map(longer).collect();
    }
    let (best, mut kept) = (planner::plan(problem), Vec::<Held>::new());
    let beats = |a: &Held, b: &Held| {
        let mut limited = budget.limits.on_resources();
        (a.1, a.2) <= (b.1, b.2) && limited.all(|(it, _)| a.0.amount(it) <= b.0.amount(it))
    };
    for plan in choices
        .iter()
        .map(|choice| Plan::of(problem, choice))
        .filter(|plan| plan.feasible && plan.resources.fits_in(&budget.limits))
    {
        let held = figures(problem, &plan, &best);
        if !kept.iter().any(|other| beats(other, &held)) {
            kept.retain(|other| !beats(&held, other));
            kept.push(held);
        }
    }
    kept
}

fn figures(problem: &Problem, plan: &Plan, best: &Plan) -> Held {
    let lost = loss(problem, (plan.accuracy.unwrap(), plan.cost_per_hour), best);
    (plan.resources.clone(), lost, plan.cost_per_hour)
}

/// Guarantees that are broken, then squared losses, each by falling priority, and then the cost.
fn rank(budget: &Budget, options: &[(Plan, Vec<Held>)], choice: &[&Held]) -> Vec<f64> {
    let mut rank = vec![0.0; 7];
    for ((member, (best, own)), (_, lost, cost)) in
        zip(zip(&budget.pipelines, options), choice.iter().copied())
    {
        let class = 2 - member.priority as usize;
        let within = own
            .iter()
            .filter(|it| member.guaranteed.as_ref().is_some_and(|most| it.0.fits_in(most)));
        rank[class] += f64::from(within.into_iter().any(|due| due.1 < lost - 1e-9));
        rank[3 + class] += size(budget, &best.resources) * lost * lost;
        rank[6] += cost;
    }
    rank
}

fn is_before(a: &[f64], b: &[f64]) -> bool {
    zip(a, b).find(|(a, b)| (*a - *b).abs() > 1e-10).is_some_and(|(a, b)| a < b)
}

fn best_rank(budget: &Budget, options: &[(Plan, Vec<Held>)]) -> Option<Vec<f64>> {
    let mut choices = vec![(Resources::default(), Vec::new())];
    for (_, own) in options {
        let longer = |(used, start): &(Resources, Vec<_>)| {
            Vec::from_iter(
                own.iter().map(|one| (used.clone() + one.0.clone(), [start, &[one][..]].concat())),
            )
        };
        choices =
            choices.iter().flat_map(longer).filter(|it| it.0.fits_in(&budget.limits)).collect();
    }
    let ranks = choices.iter().map(|(_, choice)| rank(budget, options, choice));
    ranks.reduce(|best, next| if is_before(&next, &best) { next } else { best })
}

/// Whether all could hold their SLOs, with some giving way.
fn compare_with_brute_force(seed: u64) -> bool {
    let random = &mut seeded(seed);
    let count = random.random_range(2..=4);
    let mut problems = Vec::new();
    while problems.len() < count {
        let tasks = random.random_range(1..=2);
        let shape =
            Shape { tasks, variants: 4 - tasks, hardware: 2, batches: &[1, 4], spread: false };
        let terms = json!({"queueing": pick(random, &["per_replica", "shared", "none"])});
        let drawn =
            member(random, shape, terms, &json!({"max_replicas": 8, "batches": [1, 4]}), 2.0);
        problems.extend(planner::plan(&drawn).feasible.then_some(drawn));
    }
    let wanted: Resources = problems.iter().map(|problem| planner::plan(problem).resources).sum();
    let mut some = |resource| (wanted.amount(resource) * random.random_range(0.55..1.0)).round();
    let (all, small) = (Resource::Gpus(None), Resource::Gpus(Some("small")));
    let limits = [
        json!({"max_gpus": some(all)}),
        json!({"max_gpus": {"small": some(small), "medium": (some(all) / 2.0).ceil()}}),
        json!({"max_gpus": {"small": some(small)}, "max_cpus": some(Resource::Cpus)}),
        json!({"max_gpus": some(all), "max_cost_per_hour": 1.3 * some(Resource::Cost)}),
        json!({"max_power_w": some(Resource::Power)}),
    ];
    let limits = pick(random, &limits);
    let mut members =
        Vec::from_iter((0..count).map(|_| json!({"priority": pick(random, &[0, 0, 1, 2])})));
    if limits["max_gpus"].is_number() && random.random_bool(0.5) {
        members[0]["guaranteed"] = json!({"max_gpus": 3});
    }
    let budget = budget(limits, members);

    let plan = joint_plan(&budget, &problems);
    let plans = || plan.pipelines.iter().map(|member| &member.plan);
    assert!(
        plans().map(|it| it.resources.clone()).sum::<Resources>().fits_in(&budget.limits),
        "seed {seed}"
    );
    let options =
        Vec::from_iter(problems.iter().map(|it| (planner::plan(it), all_that_hold(it, &budget))));
    let best = best_rank(&budget, &options).filter(|rank| rank[..3] == [0.0; 3]);
    assert_eq!(plan.feasible, best.is_some(), "seed {seed}");
    let Some(best) = best else { return false };
    let own = Vec::from_iter(
        zip(&problems, plans()).map(|(it, plan)| figures(it, plan, &planner::plan(it))),
    );
    let own = rank(&budget, &options, &Vec::from_iter(&own));
    assert!(
        plan.optimal && !is_before(&best, &own) && !is_before(&own, &best),
        "seed {seed}: {own:?}, {best:?}"
    );
    plan.pipelines.iter().any(|member| member.gave_up.is_some())
}

#[test]
fn joint_plans_equal_brute_force() {
    let cases = std::env::var("BUDGET_CASES").map_or(300, |cases| cases.parse().unwrap());
    let contested = on_all_cores(&Vec::from_iter(0..cases), |&seed| compare_with_brute_force(seed));
    let contested = contested.into_iter().filter(|&is_contested| is_contested).count() as u64;
    assert!(contested > cases / 3, "in only {contested} cases did a member give way");
}

fn at(rate_rps: f64, stage: Value) -> Problem {
    Problem::new(&pipeline(json!({}), json!([stage])), rate_rps)
}

fn flexible(rate_rps: f64) -> Problem {
    at(rate_rps, json!({"variants": ["heavy", "light"], "hardware": ["h"]}))
}

fn rigid(rate_rps: f64) -> Problem {
    at(rate_rps, json!({"hardware": ["h"]}))
}

fn pools(plan: &JointPlan) -> Vec<String> {
    let stages = plan.pipelines.iter().map(|member| &member.plan.stages[0]);
    stages
        .map(|stage| format!("{} {} on {}", stage.replicas, stage.model, stage.hardware))
        .collect()
}

fn gpus(most: u32, members: Value) -> Budget {
    budget(json!({"max_gpus": most}), members.as_array().unwrap().clone())
}

#[test]
fn a_higher_priority_gives_up_accuracy_for_a_lower_ones_slo_and_is_told_so() {
    let plan = joint_plan(&gpus(16, json!([{"priority": 1}, {}])), &[flexible(95.0), rigid(95.0)]);
    assert_eq!(pools(&plan), ["5 light on h", "10 heavy on h"]);
    assert!(plan.feasible && plan.optimal);
    assert_eq!((plan.gpus["h"], plan.wanted_gpus["h"]), (15.0, 20.0));
    let gave_up = plan.pipelines[0].gave_up.as_ref().unwrap();
    assert_eq!((gave_up.accuracy, &gave_up.lacks[..]), (0.1, &["gpus".to_owned()][..]));
    assert_eq!((&*gave_up.to[0].pipeline, gave_up.to[0].precedence), ("p1", Precedence::Slo));
    assert!(plan.pipelines[1].gave_up.is_none() && plan.one_more_gpu[0].changes.is_empty());
}

#[test]
fn a_member_moves_to_dearer_hardware_so_that_another_holds_its_slo() {
    let budget =
        budget(json!({"max_gpus": {"h": 12, "dear": 10}}), vec![json!({"priority": 1}), json!({})]);
    let plan = joint_plan(&budget, &[at(95.0, json!({})), rigid(95.0)]);
    assert_eq!(pools(&plan), ["10 heavy on dear", "10 heavy on h"]);
    assert_eq!(plan.pipelines[0].gave_up.as_ref().unwrap().cost_per_hour, 30.0);
}

#[test]
fn a_guarantee_comes_before_priority_and_what_it_does_not_need_is_lent() {
    let budget = gpus(16, json!([{"priority": 1}, {"guaranteed": {"max_gpus": 10}}]));
    let busy = joint_plan(&budget, &[flexible(95.0), flexible(95.0)]);
    assert_eq!(pools(&busy), ["5 light on h", "10 heavy on h"]);
    assert_eq!(busy.pipelines[0].gave_up.as_ref().unwrap().to[0].precedence, Precedence::Guarantee);
    let quiet = joint_plan(&budget, &[flexible(95.0), flexible(15.0)]);
    assert_eq!(pools(&quiet), ["10 heavy on h", "2 heavy on h"]);
}

#[test]
fn one_more_gpu_names_who_would_gain() {
    let plan =
        joint_plan(&gpus(19, json!([{"priority": 1}, {}])), &[flexible(95.0), flexible(95.0)]);
    let [gain] = &plan.one_more_gpu[0].changes[..] else { panic!("{plan:#?}") };
    assert_eq!((&*gain.pipeline, gain.accuracy, gain.cost_per_hour), ("p1", 0.1, 5.0));
}

#[test]
fn equals_that_mix_lose_about_the_same() {
    let mixed = at(95.0, json!({"variants": ["heavy", "light"], "hardware": ["h"], "mix": true}));
    let plan = joint_plan(&gpus(24, json!([{}, {}, {}])), &[mixed.clone(), mixed.clone(), mixed]);
    assert!(plan.pipelines.iter().all(|member| member.plan.gpus == 8.0), "{:?}", pools(&plan));
}

#[test]
fn a_large_member_loses_no_more_than_a_small_one() {
    let mixed = |rate_rps| {
        at(rate_rps, json!({"variants": ["heavy", "light"], "hardware": ["h"], "mix": true}))
    };
    let plan = joint_plan(&gpus(95, json!([{}, {}])), &[mixed(1000.0), mixed(300.0)]);
    let [large, small] = [0, 1].map(|at| plan.pipelines[at].gave_up.as_ref().unwrap().accuracy);
    assert!((large - small).abs() < 0.01, "{large} and {small}");
}

#[test]
fn when_not_all_can_hold_priority_decides_and_each_keeps_a_replica() {
    let problems = [rigid(95.0), rigid(95.0), rigid(95.0)];
    let sizes = |most: u32| {
        let plan =
            joint_plan(&gpus(most, json!([{}, {"priority": 2}, {"priority": 1}])), &problems);
        assert!(!plan.feasible && plan.reasons[0].code == Code::Infeasible);
        assert!(serde_json::to_string(&plan).unwrap().contains("short_of_budget"));
        Vec::from_iter(plan.pipelines.iter().map(|member| member.plan.stages[0].replicas))
    };
    assert_eq!(
        [25, 15, 9, 2, 0].map(sizes),
        [[5, 10, 10], [1, 10, 4], [1, 7, 1], [0, 1, 1], [0, 0, 0]]
    );
}

#[test]
fn equals_that_cannot_hold_share_what_is_left() {
    let plan = joint_plan(&gpus(12, json!([{}, {}])), &[rigid(195.0), rigid(195.0)]);
    assert_eq!(pools(&plan), ["6 heavy on h", "6 heavy on h"]);
}

#[test]
fn peaks_that_do_not_coincide_are_not_added_up_and_a_gap_is_not_taken_for_zero() {
    let plan_for = |second: [Option<f32>; 3]| {
        let loads = [[Some(95.0), Some(15.0), None], second];
        let loads =
            loads.map(|rates_rps| Load { problem: rigid(0.0), rates_rps: rates_rps.into() });
        plan_for_peaks(&budget(json!({}), vec![json!({}); 2]), &loads, DateTime::UNIX_EPOCH)
    };
    let apart = plan_for([Some(25.0), Some(95.0), None]);
    let peaks = apart.peaks.as_ref().unwrap();
    assert_eq!(
        (apart.gpus["h"], peaks.summed_gpus["h"], peaks.at),
        (13.0, 20.0, DateTime::UNIX_EPOCH)
    );
    let unknown = plan_for([None, Some(95.0), None]);
    assert_eq!(unknown.gpus["h"], 20.0);
    assert!(unknown.reasons.iter().any(|reason| reason.code == Code::NoData));
}

#[test]
fn the_hardest_minute_is_the_one_whose_load_cannot_go_lighter() {
    let loads = [
        Load { problem: rigid(0.0), rates_rps: vec![Some(115.0), Some(5.0)] },
        Load { problem: flexible(0.0), rates_rps: vec![Some(5.0), Some(150.0)] },
    ];
    let plan = plan_for_peaks(&gpus(10, json!([{}, {}])), &loads, DateTime::UNIX_EPOCH);
    assert!(!plan.feasible && plan.peaks.unwrap().at == DateTime::UNIX_EPOCH);
}
