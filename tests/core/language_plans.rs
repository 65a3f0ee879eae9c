//! Plans for pipelines with language models.

use std::sync::LazyLock;

use serde_json::{Value, json};
use trimtab::base::cancel::Cancel;
use trimtab::base::reason::{Code, Explanation};
use trimtab::catalog::{Benchmark, Catalog, Hardware, Measurement};
use trimtab::engine::Role;
use trimtab::pipeline::{Allocation, Estimates, Metric, Pipeline, PipelineSpec};
use trimtab::planner::{self, Evaluation, Plan, Problem, SearchBudget};

use crate::engine_fit::at_rate;
use crate::world::llm::{benchmarks, engine, figures, poisson, with_benchmarks, with_results};
use crate::world::{between, catalog, gpu, model, pick, resolve, run, seeded};

const CLIENTS: [u32; 4] = [1, 4, 16, 64];

fn base() -> Catalog {
    let models =
        vec![model("small", 0.7), model("large", 0.85), model("embed", 0.9), model("m", 0.9)];
    let runs = [(1, 6.0), (4, 12.0), (16, 36.0)].map(|(batch, ms)| run("embed", "h", batch, ms));
    catalog(vec![gpu("h", 1.0), gpu("h:tp2", 2.1)], models, runs.to_vec())
}

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let engines = [("small", "h", 1.0), ("large", "h", 3.0), ("large", "h:tp2", 1.6)];
    let runs =
        engines.map(|(model, on, slowdown)| benchmarks(model, on, engine(slowdown), &CLIENTS));
    with_benchmarks(base(), runs.concat())
});

fn answer(variants: &[&str], more: Value) -> Value {
    let lengths = json!({"prompt_tokens": {"mean": 1100, "p99": 4000}, "output_tokens": 120});
    let mut stage =
        json!({"name": "answer", "variants": variants, "lengths": lengths, "batches": [64]});
    stage.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    stage
}

fn problem(slo: Value, stages: Value, rate_rps: f64) -> Problem {
    Problem::new(&resolve(json!({"slo": slo, "stages": stages}), &CATALOG), rate_rps)
}

fn chat_slo() -> Value {
    json!({"percentile": 95, "ttft_ms": 500, "tpot_ms": 25})
}

fn reason(plan: &Plan, code: Code) -> Option<&Explanation> {
    plan.reasons.iter().find(|reason| reason.code == code)
}

fn simulated(problem: &Problem) -> Evaluation {
    let allocations = planner::solve(problem, &mut SearchBudget::full()).allocations().unwrap();
    Evaluation::by_simulation(problem, &allocations, 100_000, 1, Cancel::never()).unwrap()
}

#[test]
fn a_plan_holds_on_the_real_engine_and_a_tenth_fewer_replicas_do_not() {
    let problem = problem(chat_slo(), json!([answer(&["small"], json!({}))]), 300.0);
    let (plan, lengths) =
        (planner::plan(&problem), problem.pipeline().stages[0].spec.lengths.clone());
    let against_slo = |replicas: f64| {
        let served = poisson(engine(1.0), lengths.as_ref().unwrap(), 300.0 / replicas, 100_000, 1);
        let [ttft_ms, tpot_ms, _] = figures(&served, Some(0.95));
        (ttft_ms / 500.0).max(tpot_ms / 25.0)
    };
    let replicas = f64::from(plan.stages[0].replicas);
    assert!(plan.optimal && against_slo(replicas) < 1.03 && against_slo(0.9 * replicas) > 1.0);
    assert_eq!(plan.tokens.tokens_per_s, Some(36_000.0));
    let cost = plan.tokens.cost_per_million_tokens.unwrap();
    assert!((cost - replicas / 3600.0 / 0.036).abs() < 1e-6);
    assert!(
        (plan.tokens.joules_per_token.unwrap() - plan.power_w.unwrap() / 36_000.0).abs() < 1e-6
    );
    assert!((0.05..1.0).contains(&plan.stages[0].engine.kv_utilization.unwrap()));
}

#[test]
fn the_model_agrees_with_the_simulation_of_mixed_pipelines() {
    let embed = json!({"name": "embed", "variants": ["embed"]});
    let rewrite = json!({"name": "rewrite", "variants": ["small"], "batches": [64],
        "lengths": {"prompt_tokens": 200, "output_tokens": 16}});
    let pipelines = [
        json!([embed, answer(&["small"], json!({}))]),
        json!([rewrite, embed, answer(&["small"], json!({"cached_share": 0.5}))]),
        json!([answer(&["small"], json!({"fanout": 3})), embed]),
        json!([embed, answer(&["small"], json!({"disaggregate": true}))]),
    ];
    for (stages, queueing) in
        pipelines.iter().flat_map(|one| [(one, "per_replica"), (one, "shared")])
    {
        let slo = json!({"percentile": 95, "ttft_ms": 700, "tpot_ms": 25, "latency_ms": 4000});
        let spec = json!({"slo": slo, "stages": stages, "queueing": queueing});
        let problem = Problem::new(&resolve(spec, &CATALOG), 60.0);
        let (plan, Evaluation { plan: seen, simulated, .. }) =
            (planner::plan(&problem), simulated(&problem));
        for metric in Metric::ALL {
            let ratio = plan.time_ms(metric).unwrap() / seen.time_ms(metric).unwrap();
            assert!((0.95..1.45).contains(&ratio), "{metric:?} at {ratio}, {queueing}, {stages}");
        }
        assert!((plan.power_w.unwrap() / simulated.unwrap().power_w.unwrap() - 1.0).abs() < 0.05);
    }
}

#[test]
fn first_token_time_runs_through_the_stages_before_and_not_those_after() {
    let (embed, answer) =
        (json!({"name": "embed", "variants": ["embed"]}), answer(&["small"], json!({})));
    let beyond_its_own = |stages: Value, at: usize| {
        let plan = planner::plan(&problem(chat_slo(), stages, 1.0));
        plan.tokens.ttft_ms.unwrap() - plan.stages[at].tokens.ttft_ms.unwrap()
    };
    assert!(beyond_its_own(json!([embed, answer]), 1) > 5.9);
    assert!(beyond_its_own(json!([answer, embed]), 0).abs() < 1e-6);
}

/// The least cost of any allocations that hold, each pool on up to so many replicas.
fn cheapest(problem: &Problem, chosen: &mut Vec<Allocation>) -> f64 {
    let Some(terms) = problem.stages().get(chosen.len()) else {
        let cost = chosen.iter().map(|one| one.resources().cost_per_hour).sum();
        return if planner::holds(problem, chosen) { cost } else { f64::INFINITY };
    };
    let is_decode = problem.pipeline().stages[chosen.len()].role == Some(Role::Decode);
    let mut least = f64::INFINITY;
    for config in terms.menu.iter() {
        if is_decode && chosen[chosen.len() - 1].main.config.model() != config.model() {
            continue;
        }
        for replicas in 1..=terms.max_replicas {
            chosen.push(Allocation::single(config.clone(), replicas));
            least = least.min(cheapest(problem, chosen));
            chosen.pop();
        }
    }
    least
}

#[test]
fn the_search_finds_what_brute_force_finds() {
    let mut feasible = 0;
    for seed in 0..40 {
        let random = &mut seeded(seed);
        let mut slo = json!({"percentile": 95, "ttft_ms": between(random, 150.0, 900.0),
            "tpot_ms": between(random, 9.0, 40.0), "latency_ms": between(random, 1400.0, 5000.0)});
        for field in
            pick(random, &[&[][..], &["latency_ms"], &["tpot_ms"], &["ttft_ms", "latency_ms"]])
        {
            slo[field] = Value::Null;
        }
        let more = json!({"disaggregate": seed % 3 == 0, "max_replicas": 6});
        let embed =
            json!({"name": "embed", "variants": ["embed"], "max_replicas": 3, "batches": [1, 4]});
        let spec = json!({"slo": slo, "objective": {"goal": "cost"},
            "queueing": pick(random, &["per_replica", "shared"]),
            "stages": [embed, answer(&["small", "large"], more)]});
        let problem = Problem::new(&resolve(spec, &CATALOG), between(random, 5.0, 60.0));
        let (plan, least) = (planner::plan(&problem), cheapest(&problem, &mut Vec::new()));
        assert_eq!(plan.feasible, least.is_finite(), "seed {seed}");
        assert!(!plan.feasible || (plan.cost_per_hour - least).abs() < 1e-6, "seed {seed}");
        assert!(plan.stages[1].pools.iter().all(|pool| pool.model == plan.stages[1].model));
        feasible += usize::from(plan.feasible);
    }
    assert!((15..40).contains(&feasible), "{feasible} were feasible");
}

#[test]
fn splitting_pays_when_long_prompts_disturb_a_tight_time_per_token() {
    let plan = |disaggregate: bool| {
        let lengths = json!({"prompt_tokens": 4000, "output_tokens": 40});
        let stage = answer(&["small"], json!({"disaggregate": disaggregate, "lengths": lengths}));
        planner::plan(&problem(json!({"ttft_ms": 1500, "tpot_ms": 12}), json!([stage]), 30.0))
    };
    let (split, joined) = (plan(true), plan(false));
    assert!(split.feasible && split.cost_per_hour < 0.5 * joined.cost_per_hour);
    let [prefill, decode] = &split.stages[0].pools[..] else { panic!("{split:?}") };
    assert_eq!((prefill.role, decode.role), (Some(Role::Prefill), Some(Role::Decode)));
    assert_eq!(split.cost_per_hour, f64::from(prefill.replicas + decode.replicas));
    assert_eq!((split.accuracy, split.stages[0].tokens.ttft_ms), (Some(0.7), split.tokens.ttft_ms));
}

#[test]
fn each_limit_that_binds_is_named_with_the_value_that_fits() {
    let stages = json!([answer(&["small"], json!({"max_replicas": 3}))]);
    for (field, metric) in [("ttft_ms", Metric::FirstToken), ("tpot_ms", Metric::PerToken)] {
        let mut slo = chat_slo();
        slo[field] = json!(5);
        let problem = problem(slo, stages.clone(), 10.0);
        let plan = planner::plan(&problem);
        let binds = reason(&plan, Code::LimitBinds).unwrap();
        assert_eq!(binds.limit, Some(format!("slo.{field}")));
        let fits = |ms| planner::plan(&problem.with_slo(problem.slo().with(metric, ms))).feasible;
        assert!(
            !plan.feasible && fits(binds.fits_at.unwrap()) && !fits(0.99 * binds.fits_at.unwrap())
        );
    }
}

#[test]
fn the_frontier_and_the_breakpoints_follow_the_plans() {
    let slo = json!({"percentile": 95, "ttft_ms": 900, "tpot_ms": 45});
    let problem = problem(slo, json!([answer(&["small", "large"], json!({}))]), 20.0);
    let frontier = planner::frontier(&problem, &mut SearchBudget::full()).plans;
    assert_eq!(
        Vec::from_iter(frontier.iter().map(|plan| &*plan.stages[0].model)),
        ["small", "large"]
    );
    let steps = planner::breakpoints(&problem, 40.0, &mut SearchBudget::full()).steps;
    assert!(steps.len() > 2);
    for step in steps {
        let middle = planner::plan(&problem.at_rate(step.from_rps.midpoint(step.to_rps)));
        assert_eq!(middle.cost_per_hour, step.plan.cost_per_hour);
    }
}

fn on_sweep(runs: Vec<Benchmark>, slo: Value, rate_rps: f64) -> Plan {
    let stage = json!({"name": "s", "variants": [runs[0].model], "lengths": runs[0].lengths()});
    let pipeline = resolve(json!({"slo": slo, "stages": [stage]}), &with_benchmarks(base(), runs));
    planner::plan(&Problem::new(&pipeline, rate_rps))
}

fn sweep(rates_rps: &[f64]) -> Vec<Benchmark> {
    rates_rps.iter().map(|&rate_rps| at_rate(engine(1.0), [1000.0, 150.0], rate_rps)).collect()
}

#[test]
fn no_replica_is_planned_past_the_benchmarks_and_the_next_one_is_named() {
    let (mut light, slo) = (sweep(&[1.0, 2.0, 4.0]), json!({"ttft_ms": 2000, "tpot_ms": 50}));
    light.iter_mut().for_each(|run| run.model = "it's; mine".to_owned());
    let plan = on_sweep(light, slo.clone(), 40.0);
    assert_eq!((plan.feasible, plan.stages[0].replicas), (true, 10));
    let command = reason(&plan, Code::EvidenceBinds).unwrap().next_benchmark.clone().unwrap();
    assert!(
        command.contains(r"--model='it'\''s; mine' --hardware=h --prompt-tokens 1000"),
        "{command}"
    );

    let plan = on_sweep(sweep(&[1.0, 4.0, 12.0, 40.0]), slo, 40.0);
    assert!(plan.stages[0].replicas <= 4 && reason(&plan, Code::EvidenceBinds).is_none());
}

#[test]
fn a_tail_that_was_measured_counts_though_the_engine_has_no_cause_for_it() {
    let mut runs = sweep(&[2.0, 6.0, 10.0]);
    runs[2].ttft_p99_ms = Some(1500.0);
    let replicas =
        |ttft_ms| on_sweep(runs.clone(), json!({"ttft_ms": ttft_ms}), 10.0).stages[0].replicas;
    assert_eq!((replicas(1450), replicas(1510)), (2, 1));
}

#[test]
fn phase_timings_seed_a_profile_that_is_marked_as_an_estimate() {
    let phases = |batch: u32, prompt: u32| {
        let (prompt_ms, token_ms) =
            (30.0 + 0.1 * f64::from(batch * prompt), 30.0 + 0.2 * f64::from(batch));
        Measurement {
            input: Some(format!("prompt{prompt}-output128")),
            prompt_ms: Some(prompt_ms),
            token_ms: Some(token_ms),
            ..run("m", "h", batch, prompt_ms + 128.0 * token_ms)
        }
    };
    let runs = [(1, 128), (1, 512), (1, 4096), (8, 512), (32, 512)].map(|(b, p)| phases(b, p));
    let catalog = catalog(vec![gpu("h", 1.0)], vec![model("m", 1.0)], runs.to_vec());
    let lengths = json!({"prompt_tokens": 2048, "output_tokens": 128});
    let stage = json!({"name": "s", "variants": ["m"], "lengths": lengths});
    let spec = json!({"slo": {"percentile": 50, "ttft_ms": 900}, "stages": [stage]});
    let plan = planner::plan(&Problem::new(&resolve(spec, &catalog), 0.01));
    assert!((plan.tokens.ttft_ms.unwrap() / 235.0 - 1.0).abs() < 0.1, "{:?}", plan.tokens);
    assert!(reason(&plan, Code::Estimated).is_some() && !plan.stages[0].measured);
    assert_eq!(plan.stages[0].engine.kv_utilization, None);
}

#[test]
fn what_does_not_fit_a_language_model_is_refused_with_its_cause() {
    let refusal = |slo: Value, stage: Value| {
        let spec: PipelineSpec =
            serde_json::from_value(json!({"slo": slo, "stages": [stage]})).unwrap();
        let resolved =
            spec.validate().and_then(|()| Pipeline::new(&spec, &CATALOG, Estimates::Allowed));
        resolved.unwrap_err().to_string()
    };
    let plain = |model: &str| json!({"name": "s", "variants": [model]});
    let huge = json!({"lengths": {"prompt_tokens": 200_000, "output_tokens": 10}});
    let cases = [
        (chat_slo(), plain("embed"), "needs a language-model stage"),
        (json!({"latency_ms": 900}), plain("small"), "its stage needs `lengths`"),
        (chat_slo(), answer(&["embed"], json!({})), "has no benchmark"),
        (chat_slo(), answer(&["small"], json!({"batch_wait_ms": 5})), "is for whole batches"),
        (chat_slo(), answer(&["small"], huge), "holds 120000 tokens"),
    ];
    for (slo, stage, cause) in cases {
        let refusal = refusal(slo, stage);
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_stage_that_cannot_keep_up_fails_though_no_limit_covers_it() {
    let guard = json!({"name": "guard", "variants": ["embed"], "batches": [1]});
    let stages = json!([answer(&["small"], json!({})), guard]);
    let problem = problem(chat_slo(), stages, 300.0);
    let mut allocations =
        planner::solve(&problem, &mut SearchBudget::full()).allocations().unwrap();
    allocations[1].main.replicas = 1;
    assert!(!planner::holds(&problem, &allocations) && !Plan::of(&problem, &allocations).feasible);
}

#[test]
fn the_medians_of_two_skewed_language_models_add_up_to_no_less_than_is_simulated() {
    let lengths = json!({"prompt_tokens": 200, "output_tokens": {"mean": 128, "p99": 1200}});
    let stage = |name: &str| answer(&["small"], json!({"name": name, "lengths": lengths}));
    let problem = problem(
        json!({"percentile": 50, "latency_ms": 3000}),
        json!([stage("a"), stage("b")]),
        5.0,
    );
    assert!(planner::plan(&problem).latency_ms >= simulated(&problem).plan.latency_ms);
}

fn on_runs(runs: Vec<Benchmark>, more: Value, rate_rps: f64) -> Plan {
    let spec =
        json!({"slo": {"ttft_ms": 60_000, "tpot_ms": 500}, "stages": [answer(&["m"], more)]});
    planner::plan(&Problem::new(&resolve(spec, &with_benchmarks(base(), runs)), rate_rps))
}

#[test]
fn items_that_come_together_and_one_long_request_count_against_the_benchmarks() {
    let light = || benchmarks("m", "h", engine(1.0), &[1, 4]);
    let spread = on_runs(light(), json!({"fanout": 40}), 0.003);
    assert!(spread.feasible && spread.stages[0].replicas >= 13, "{spread:?}");

    let long =
        on_runs(light(), json!({"lengths": {"prompt_tokens": 60_000, "output_tokens": 10}}), 2.0);
    assert!(!long.feasible && reason(&long, Code::EvidenceBinds).is_some());
    assert!(long.unserved_rps == 0.0 && reason(&long, Code::Infeasible).is_none(), "{long:?}");
}

#[test]
fn a_server_that_collapsed_under_the_most_clients_is_not_planned_as_if_it_had_not() {
    let mut runs = benchmarks("m", "h", engine(1.0), &CLIENTS);
    let collapsed = &mut runs[3];
    collapsed.times_mut().into_iter().flatten().for_each(|time| *time = time.map(|ms| 2.0 * ms));
    let measured_rps = collapsed.throughput_rps.unwrap() / 2.0;
    collapsed.throughput_rps = Some(measured_rps);
    let plan = on_runs(runs.clone(), json!({"lengths": runs[3].lengths()}), 300.0);
    assert!(
        300.0 / f64::from(plan.stages[0].replicas) < 1.1 * measured_rps,
        "{measured_rps}: {plan:?}"
    );
}

#[test]
fn a_benchmark_does_not_stop_a_hardware_from_borrowing_measurements() {
    let mut catalog = with_benchmarks(base(), benchmarks("embed", "spot", engine(1.0), &[1]));
    let spot = Hardware { same_as: Some("h".to_owned()), ..gpu("spot", 0.3) };
    catalog.hardware.insert("spot".to_owned(), spot.into());
    let spec =
        json!({"slo": {"latency_ms": 100}, "stages": [{"name": "s", "variants": ["embed"]}]});
    assert_eq!(
        planner::plan(&Problem::new(&resolve(spec, &catalog), 10.0)).stages[0].hardware,
        "spot"
    );
}

#[test]
fn tails_that_come_from_unstated_lengths_are_not_taken_for_the_servers() {
    let lengths = json!({"prompt_tokens": 1000, "output_tokens": {"mean": 150, "p99": 900}});
    let lengths = serde_json::from_value(lengths).unwrap();
    let as_if_fixed = |run: Benchmark| {
        let served = poisson(engine(1.0), &lengths, run.rate_rps.unwrap(), 4000, 0);
        with_results(Benchmark { length_spread: None, ..run }, &served, 1.0)
    };
    let runs = sweep(&[1.0, 4.0, 8.0]).into_iter().map(as_if_fixed).collect();
    let plan = on_sweep(runs, json!({"latency_ms": 60_000}), 1.0);
    assert!((1100.0..1600.0).contains(&plan.latency_ms.unwrap()), "{:?}", plan.latency_ms);
}

#[test]
fn runs_that_contradict_each_other_are_named_in_the_plan() {
    let slo = json!({"tpot_ms": 100});
    let mut runs = sweep(&[1.0, 2.0, 4.0, 8.0]);
    assert!(reason(&on_sweep(runs.clone(), slo.clone(), 1.0), Code::PoorFit).is_none());
    runs.extend([1.5, 3.0].map(|rate_rps| at_rate(engine(2.5), [1000.0, 150.0], rate_rps)));
    assert!(reason(&on_sweep(runs, slo, 1.0), Code::PoorFit).is_some());
}

#[test]
fn one_impossible_limit_does_not_cost_the_best_effort_its_others() {
    let slo = json!({"percentile": 95, "ttft_ms": 5, "tpot_ms": 12});
    let plan = planner::plan(&problem(slo, json!([answer(&["small"], json!({}))]), 60.0));
    assert!(
        !plan.feasible && plan.tokens.tpot_ms <= Some(12.0) && plan.tokens.ttft_ms < Some(200.0)
    );
}
