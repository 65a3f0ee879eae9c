//! Whether a plan's language models stay within their benchmarks, and which one to run next.

use super::problem::Problem;
use crate::base::reason::{LanguageReason, NextBenchmark, Reason};
use crate::catalog::engine_profile::Origin;
use crate::engine::Role;
use crate::pipeline::{AllocatedPool, Allocation};
use crate::serving::{Continuous, Workload};

/// Lengths count as covered up to this many times outside the range that was run.
const LENGTH_REACH: f64 = 2.0;
/// Left-out errors, in percent, above those of nearly all published sweeps of one server.
const POOR_TTFT_PCT: f64 = 40.0;
const POOR_PCT: f64 = 15.0;

/// A language-model stage of a plan.
struct Pool<'a> {
    problem: &'a Problem,
    index: usize,
    pool: &'a AllocatedPool,
    server: &'a Continuous,
}

fn pools<'a>(
    problem: &'a Problem,
    allocations: &'a [Allocation],
) -> impl Iterator<Item = Pool<'a>> {
    let stages = allocations.iter().enumerate();
    let all = stages.flat_map(|(index, stage)| stage.pools().map(move |pool| (index, pool)));
    all.filter_map(move |(index, pool)| {
        Some(Pool { problem, index, pool, server: pool.config.server.continuous()? })
    })
}

pub fn is_covered(problem: &Problem, allocations: &[Allocation]) -> bool {
    pools(problem, allocations).all(|one| one.pool.replicas >= one.fewest_covered())
}

pub fn reasons(problem: &Problem, allocations: &[Allocation]) -> Vec<Reason> {
    let mut reasons = Vec::new();
    for pool in pools(problem, allocations) {
        let all = [
            pool.evidence_binds(allocations),
            pool.lengths_not_covered(),
            pool.limits_assumed(),
            pool.poor_fit(),
        ];
        for reason in all.into_iter().flatten().map(Reason::Language) {
            // The two pools of a stage may share a profile.
            if !reasons.contains(&reason) {
                reasons.push(reason);
            }
        }
    }
    reasons
}

impl Pool<'_> {
    fn stage(&self) -> String {
        self.problem.pipeline().stages[self.index].name().to_owned()
    }

    fn workload(&self) -> Workload {
        self.problem.workload(self.index).share(self.pool.share)
    }

    fn fewest_covered(&self) -> u32 {
        self.pool.config.server.fewest_replicas(&self.workload())
    }

    fn clients_to_try(&self) -> Vec<u32> {
        self.server.clients_to_try(self.pool.replicas, &self.workload())
    }

    fn evidence_binds(&self, allocations: &[Allocation]) -> Option<LanguageReason> {
        let (replicas, terms) = (self.pool.replicas, &self.problem.stages()[self.index]);
        let workload = self.workload();
        let is_exceeded = replicas < self.fewest_covered();
        let one_fewer_might_do = || {
            let mut latencies = self.problem.latencies(allocations);
            latencies[self.index] = self.server.predict(replicas - 1, &workload).latency();
            self.problem.is_met_by(&latencies)
        };
        let is_held_up = replicas == self.fewest_covered() && replicas > terms.min_replicas.max(1);
        let binds = self.server.lacks_evidence(replicas, &workload)
            && (is_exceeded || is_held_up && one_fewer_might_do());
        binds.then(|| LanguageReason::EvidenceBinds {
            stage: self.stage(),
            covered_rps: self.server.covered_rps(replicas, &workload),
            is_exceeded,
            next: self.next_benchmark(self.server.setup().role, self.clients_to_try()),
        })
    }

    fn lengths_not_covered(&self) -> Option<LanguageReason> {
        let model = self.server.model();
        let mut pairs = model.traffic.mean_lengths.into_iter().zip(model.profile.length_ranges());
        let is_far = |(own, [least, most]): (f64, [f64; 2])| {
            !(least / LENGTH_REACH..=most * LENGTH_REACH).contains(&own)
        };
        let is_its_turn = model.role != Some(Role::Prefill);
        (is_its_turn && pairs.any(is_far)).then(|| {
            let mut clients = [vec![1], self.clients_to_try()].concat();
            clients.dedup();
            LanguageReason::LengthsNotCovered {
                stage: self.stage(),
                next: self.next_benchmark(None, clients),
            }
        })
    }

    fn limits_assumed(&self) -> Option<LanguageReason> {
        let profile = &self.server.model().profile;
        let (limits, origins) = (profile.limits(), profile.origins);
        let all = [
            ("max_sequences", Some(limits.max_sequences), origins.max_sequences),
            ("max_batch_tokens", Some(limits.max_batch_tokens), origins.max_batch_tokens),
            ("kv_tokens", limits.kv_tokens, origins.kv_tokens),
        ];
        let unstated = all.into_iter().filter(|limit| limit.2 != Origin::Stated);
        let limits = Vec::from_iter(unstated.map(|(field, value, _)| (field, value)));
        let (stage, model) = (self.stage(), self.pool.config.model().to_owned());
        (!limits.is_empty() && !profile.estimated).then_some(LanguageReason::LimitsAssumed {
            stage,
            model,
            limits,
        })
    }

    fn poor_fit(&self) -> Option<LanguageReason> {
        let errors = self.server.model().profile.left_out_error_pct;
        let all = [
            ("TPOT", errors.tpot, POOR_PCT),
            ("TTFT", errors.ttft, POOR_TTFT_PCT),
            ("latency", errors.latency, POOR_PCT),
        ];
        let (figure, error_pct, _) =
            all.into_iter().find(|(_, error, most)| *error > Some(*most))?;
        let (stage, model) = (self.stage(), self.pool.config.model().to_owned());
        Some(LanguageReason::PoorFit { stage, model, figure, error_pct: error_pct? })
    }

    /// A prefill pool is covered by a run that does next to nothing but prompts.
    fn next_benchmark(&self, role: Option<Role>, clients: Vec<u32>) -> NextBenchmark {
        let (model, config) = (self.server.model(), &self.pool.config);
        let [prompt_tokens, output_tokens] =
            model.traffic.mean_lengths.map(|mean| mean.round() as u32);
        let is_stated = model.profile.origins.max_sequences == Origin::Stated;
        NextBenchmark {
            model: config.model().to_owned(),
            // For hardware with a `same_as`, this is the one that it borrows from.
            hardware: model.profile.evidence[0].run.hardware.clone(),
            prompt_tokens,
            output_tokens: if role == Some(Role::Prefill) { 2 } else { output_tokens.max(2) },
            clients,
            max_sequences: is_stated
                .then(|| config.batch.max(model.profile.limits().max_sequences)),
        }
    }
}
