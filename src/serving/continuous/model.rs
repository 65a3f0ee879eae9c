//! A language model on a hardware, with the requests that it is to serve.

use std::sync::{Arc, LazyLock};

use quick_cache::sync::Cache;

use super::calibration::Calibration;
use super::traffic::Traffic;
use crate::catalog::engine_profile::EngineProfile;
use crate::engine::{EngineLimits, Role, Setup};

/// A link of 200 Gbit/s carries a token's KV in about 100 times the time that a GPU takes to read
/// it from its memory.
const TRANSFER_PER_READ: f64 = 100.0;
/// A lower limit on sequences trades TTFT for TPOT. So many halvings are tried by default.
const HALVINGS: u32 = 3;

static CALIBRATIONS: LazyLock<Cache<(u64, u64, EngineLimits), Arc<Calibration>>> =
    LazyLock::new(|| Cache::new(1024));

#[derive(Debug, Clone)]
pub struct LanguageModel {
    pub profile: Arc<EngineProfile>,
    pub traffic: Arc<Traffic>,
    pub role: Option<Role>,
    /// By default, it follows from the profile.
    pub transfer_token_ms: Option<f64>,
}

impl LanguageModel {
    pub fn setup(&self, max_sequences: u32) -> Setup {
        let times = self.profile.times();
        let usual_transfer_ms = TRANSFER_PER_READ * times.context_token_ms;
        Setup {
            times,
            limits: EngineLimits { max_sequences, ..self.profile.limits() },
            cached_share: self.traffic.cached_share,
            role: self.role,
            transfer_token_ms: self.transfer_token_ms.unwrap_or(usual_transfer_ms),
        }
    }

    /// The limits on sequences that benchmarks ran with, in rising order.
    pub fn measured_limits(&self) -> Vec<u32> {
        let runs = self.profile.evidence.iter();
        sorted(runs.map(|run| run.setup.limits.max_sequences))
    }

    /// Those, and a few lower ones.
    pub fn usual_limits(&self) -> Vec<u32> {
        let usual = self.profile.limits().max_sequences;
        let lower = (1..=HALVINGS).map(|halvings| (usual >> halvings).max(1));
        sorted(lower.chain(self.measured_limits()))
    }

    /// About what a request of the mean lengths takes on an idle replica.
    pub fn alone_ms(&self) -> f64 {
        let (setup, [prompt, output]) = (self.setup(1), self.traffic.mean_lengths);
        let prompt_ms = setup.prompt_ms(prompt as u32, 0.0);
        let step_ms = setup.times.decode_ms(1.0, prompt + output / 2.0);
        match self.role {
            Some(Role::Prefill) => prompt_ms + setup.times.step_ms,
            _ => prompt_ms + output * step_ms + setup.times.overhead_ms,
        }
    }

    /// A limit that was never run borrows from the usual one. Otherwise it would look better than
    /// that, only because nobody has measured it.
    pub(super) fn calibration(&self, max_sequences: u32) -> Arc<Calibration> {
        let was_run = self.profile.was_run_with(max_sequences);
        let limit = if was_run { max_sequences } else { self.profile.limits().max_sequences };
        let setup = self.setup(limit);
        if self.role.is_some() {
            return Arc::new(Calibration::new(&[], setup, &self.traffic));
        }
        let key = (self.profile.fingerprint, self.traffic.fingerprint, setup.limits);
        super::cached(&CALIBRATIONS, &key, || {
            let alike = self.profile.evidence.iter().filter(|run| run.setup.limits == setup.limits);
            Calibration::new(&Vec::from_iter(alike), setup, &self.traffic)
        })
    }
}

fn sorted(limits: impl Iterator<Item = u32>) -> Vec<u32> {
    std::collections::BTreeSet::from_iter(limits).into_iter().collect()
}
