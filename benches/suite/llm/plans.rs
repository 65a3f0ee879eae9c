//! Plans from noisy benchmarks, judged on the engine that made those.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use trimtab::base::numbers::{mean, median};
use trimtab::catalog::Benchmark;
use trimtab::engine::{EngineLimits, Lengths, Setup};
use trimtab::planner::{self, Problem};

use super::data::{error_pct, problem, rows, sample};
use crate::world::llm::{any_engine, benchmarks, figures, poisson};
use crate::world::{between, pick, seeded};
use crate::{data, verdict, with_progress};

const REQUESTS: usize = 200_000;
const ALLOWANCE: f64 = 1.05;
const SAMPLED_LENGTHS: usize = 2000;

pub struct Case {
    truth: Setup,
    pub runs: Vec<Benchmark>,
    lengths: Lengths,
    slo: Value,
    rate_rps: f64,
    /// The fewest replicas that hold, and how near they come to the SLO, by another simulator.
    searched: Option<(u32, f64)>,
}

impl Case {
    pub fn problem(&self) -> Problem {
        problem(&self.runs, &self.lengths, self.slo.clone(), self.rate_rps)
    }

    /// The worse of its two percentiles against their limits.
    fn against_slo(&self, replicas: u32, max_sequences: u32) -> f64 {
        let setup =
            Setup { limits: EngineLimits { max_sequences, ..self.truth.limits }, ..self.truth };
        let served =
            poisson(setup, &self.lengths, self.rate_rps / f64::from(replicas), REQUESTS, 1);
        let limit = |field: &str| self.slo[field].as_f64().unwrap();
        let [ttft_ms, tpot_ms, _] = figures(&served, Some(limit("percentile") / 100.0));
        (ttft_ms / limit("ttft_ms")).max(tpot_ms / limit("tpot_ms"))
    }

    /// How near the plan comes to the SLO, and its replicas against the fewest that hold.
    fn judge(&self) -> (f64, f64) {
        let plan = planner::plan(&self.problem());
        let (replicas, usual) = (plan.stages[0].replicas, self.truth.limits.max_sequences);
        let search = || {
            let holds = |count: &u32| self.against_slo(*count, usual) <= 1.0;
            let enough = (replicas..).find(holds).unwrap();
            (1..enough).rev().take_while(holds).last().unwrap_or(enough)
        };
        let fewest = self.searched.map_or_else(search, |searched| searched.0);
        let against_slo = self.against_slo(replicas, plan.stages[0].batch);
        if against_slo > ALLOWANCE {
            let (percentile, utilization) = (plan.percentile, plan.utilization);
            println!(
                "  missed: p{percentile} at {against_slo:.2} of its SLO, {utilization:.2} loaded"
            );
        }
        (against_slo, f64::from(replicas) / f64::from(fewest))
    }
}

pub fn trace_lengths(folder: &Path, name: &str) -> Lengths {
    let requests = rows(folder, &format!("data/llm/traces/AzureLLMInferenceTrace_{name}.csv"));
    let every_kth = requests.iter().step_by(requests.len() / SAMPLED_LENGTHS);
    sample(
        every_kth
            .map(|row| ["ContextTokens", "GeneratedTokens"].map(|at| row[at].parse().unwrap())),
    )
}

fn published(folder: &Path) -> Vec<Case> {
    fn parse<T: serde::de::DeserializeOwned>(value: &Value) -> T {
        serde_json::from_value(value.clone()).unwrap()
    }
    let mut cases = Vec::new();
    for mut engine in data::cases::<BTreeMap<String, Value>>(folder, "llm").into_values() {
        for run in engine["benchmarks"].as_array_mut().unwrap() {
            (run["model"], run["hardware"]) = (json!("m"), json!("h"));
        }
        cases.extend(engine["cases"].as_array().unwrap().iter().map(|case| Case {
            truth: Setup::new(parse(&engine["engine"]), parse(&engine["engine"])),
            runs: parse(&engine["benchmarks"]),
            lengths: trace_lengths(folder, case["lengths"].as_str().unwrap()),
            slo: case["slo"].clone(),
            rate_rps: parse(&case["rate_rps"]),
            searched: Some((
                parse(&case["searched"]["replicas"]),
                parse(&case["searched"]["against_slo"]),
            )),
        }));
    }
    cases
}

/// The SLO is what the engine gives at a drawn share of the throughput that it saturates at.
pub fn drawn(seed: u64) -> Case {
    let (truth, random) = (any_engine(seed / 3), &mut seeded(seed));
    let mut count = |least, most| {
        let mean = between(random, least, most);
        json!({"mean": mean, "p99": mean * between(random, 1.5, 5.0)})
    };
    let lengths =
        json!({"prompt_tokens": count(300.0, 3000.0), "output_tokens": count(30.0, 300.0)});
    let lengths = serde_json::from_value(lengths).unwrap();
    let flooded = poisson(truth, &lengths, 1e6, 5000, seed);
    let each_rps = between(random, 0.4, 0.95) * 5e6 / flooded[flooded.len() - 1].done;
    let percentile = pick(random, &[90.0, 95.0, 99.0]);
    let served = poisson(truth, &lengths, each_rps, REQUESTS, seed);
    let [ttft_ms, tpot_ms, _] = figures(&served, Some(percentile / 100.0));
    Case {
        truth,
        runs: benchmarks("m", "h", truth, &[1, 4, 16, 64, 128]),
        lengths,
        slo: json!({"percentile": percentile, "ttft_ms": ttft_ms, "tpot_ms": tpot_ms}),
        rate_rps: each_rps * between(random, 4.0, 30.0),
        searched: None,
    }
}

fn report(name: &str, cases: &[Case]) -> (usize, f64) {
    let judged = with_progress(cases, Case::judge);
    let holding = judged.iter().filter(|case| case.0 <= ALLOWANCE).count();
    let replicas = mean(judged.iter().map(|case| case.1.ln())).unwrap().exp();
    let worst = judged.iter().map(|case| case.0).fold(0.0, f64::max);
    println!(
        "{name}: {holding} of {} hold, the worst at {worst:.2} of its SLO, on {replicas:.3} times \
         the fewest replicas",
        cases.len()
    );
    (holding, replicas)
}

pub fn run(folder: Option<&Path>, count: u64) -> bool {
    let drawn = Vec::from_iter((0..count).map(drawn));
    let nearly_all_hold = report("drawn engines", &drawn).0 as f64 >= 0.98 * drawn.len() as f64;
    let nearly_all_hold = verdict("98% of drawn plans hold", nearly_all_hold);
    let Some(folder) = folder else { return nearly_all_hold };
    let cases = published(folder);
    let differences = with_progress(&cases, |case| {
        let (replicas, against_slo) = case.searched.unwrap();
        error_pct(case.against_slo(replicas, case.truth.limits.max_sequences), against_slo)
    });
    println!(
        "the engine against another simulator's percentiles: median {:.1}%",
        median(differences).unwrap()
    );
    let (holding, replicas) = report("published cases", &cases);
    let all_hold = holding == cases.len();
    verdict("every plan holds, on at most 1.05 times the replicas", all_hold && replicas <= 1.05)
        && nearly_all_hold
}
