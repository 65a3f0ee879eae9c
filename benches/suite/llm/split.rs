//! Disaggregated deployments of llm-d, predicted from its single replicas.
//!
//! dstack's sweeps are left out: none is of a single replica, so there is nothing to fit on.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use trimtab::base::numbers::median;
use trimtab::catalog::Benchmark;
use trimtab::engine::{Engine, Lengths, Role, Served, Tokens, least_loaded};
use trimtab::serving::{LanguageModel, Traffic};

use super::data::{error_pct, fit, sweeps};
use crate::world::llm::figures;

const TICK_MS: f64 = 20.0;
/// The sweeps do not say. The fit assumes the same.
const REQUESTS_PER_CLIENT: u32 = 10;

/// `part` is such as `3ptp4`: three prefill replicas, each on four GPUs.
fn pool(
    part: &str,
    role: Role,
    sweeps: &BTreeMap<String, Vec<Benchmark>>,
    lengths: &Lengths,
) -> Vec<Engine> {
    let profile = fit(&sweeps[&format!("llmd-llama70b-1x{}", &part[2..])]);
    let (most, traffic) = (profile.limits().max_sequences, Arc::new(Traffic::new(lengths, 0.0)));
    let model = LanguageModel { profile, traffic, role: Some(role), transfer_token_ms: None };
    vec![Engine::new(model.setup(most)); part[..1].parse().unwrap()]
}

/// Closed-loop clients against both pools.
fn simulate(mut pools: [Vec<Engine>; 2], tokens: Tokens, clients: u32) -> Vec<Served> {
    let total = (REQUESTS_PER_CLIENT * clients) as usize;
    // Each request on its way: when it reaches a pool, the pool, and when it was sent.
    let mut on_the_way = vec![(0.0, 0, 0.0); clients as usize];
    let (mut sent_at, mut done, mut now) = (Vec::new(), Vec::new(), 0.0);
    while done.len() < total {
        now += TICK_MS;
        for (_, pool, sent) in on_the_way.extract_if(.., |request| request.0 <= now) {
            least_loaded(&mut pools[pool], now).unwrap().submit(sent_at.len() as u32, now, tokens);
            sent_at.push(sent);
        }
        for (pool, engines) in pools.iter_mut().enumerate() {
            engines.iter_mut().for_each(|engine| engine.advance(now));
            for served in engines.iter_mut().flat_map(|engine| engine.served.drain(..)) {
                let sent = sent_at[served.id as usize];
                if pool == 0 {
                    on_the_way.push((served.done, 1, sent));
                    continue;
                }
                done.push(Served { arrived: sent, ..served });
                if done.len() + clients as usize <= total {
                    on_the_way.push((served.done, 0, served.done));
                }
            }
        }
    }
    done
}

pub fn run(folder: &Path) {
    let (sweeps, mut errors) = (sweeps(folder), Vec::new());
    for (name, runs) in &sweeps {
        let parts = name.strip_prefix("llmd-llama70b-").and_then(|rest| rest.split_once('-'));
        let Some((prefill, decode)) = parts else { continue };
        for run in runs {
            let pools = [(prefill, Role::Prefill), (decode, Role::Decode)]
                .map(|(part, role)| pool(part, role, &sweeps, &run.lengths()));
            let [prompt, output] = run.mean_lengths().map(|mean| mean as u32);
            let served = simulate(pools, Tokens { prompt, output }, run.concurrency.unwrap());
            let predicted = figures(&served, None);
            errors.push([0, 1, 2].map(|at| error_pct(predicted[at], run.times()[at][0].unwrap())));
        }
    }
    let [ttft, tpot, latency] =
        [0, 1, 2].map(|at| median(errors.iter().map(|one| one[at])).unwrap());
    println!(
        "llm-d, {} disaggregated runs from single replicas, median error of the mean:",
        errors.len()
    );
    println!("TTFT {ttft:.0}%, TPOT {tpot:.0}%, latency {latency:.0}%\n");
}
