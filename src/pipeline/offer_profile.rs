//! What is known of how a variant serves on a hardware, for either kind of stage.

use std::sync::Arc;

use super::{Batches, StageSpec};
use crate::base::bounds::MAX_BATCH;
use crate::catalog::profile::Profile;
use crate::serving::{Batched, Continuous, LanguageModel, Server};

/// For a language model, a batch size is the most sequences that run at once.
#[derive(Debug, Clone)]
pub enum OfferProfile {
    Batched(Arc<Profile>),
    Continuous(Arc<LanguageModel>),
}

impl OfferProfile {
    pub(super) fn server(&self, batch: u32) -> Server {
        match self {
            Self::Batched(profile) => Server::Batched(Batched::new(profile, batch)),
            Self::Continuous(model) => Server::Continuous(Continuous::new(model, batch)),
        }
    }

    /// The newest upload that it rests on.
    pub fn version(&self) -> i64 {
        match self {
            Self::Batched(profile) => profile.version,
            Self::Continuous(model) => model.profile.version,
        }
    }

    pub fn max_batch(&self) -> u32 {
        match self {
            Self::Batched(profile) => profile.fit.max_batch,
            Self::Continuous(_) => MAX_BATCH,
        }
    }

    /// Whether this batch size may be recommended. For a language model it is the load that must
    /// be covered, and not the limit.
    pub fn covers(&self, batch: u32) -> bool {
        match self {
            Self::Batched(profile) => profile.covers(batch),
            Self::Continuous(_) => (1..=MAX_BATCH).contains(&batch),
        }
    }

    pub fn is_measured(&self, batch: u32) -> bool {
        match self {
            Self::Batched(profile) => profile.is_measured(batch),
            Self::Continuous(model) => {
                !model.profile.estimated && model.profile.was_run_with(batch)
            }
        }
    }

    pub fn rests_on_an_estimate(&self) -> bool {
        match self {
            Self::Batched(profile) => !profile.fit.estimated_batches.is_empty(),
            Self::Continuous(model) => model.profile.estimated,
        }
    }

    /// The latency of one item alone.
    pub fn fastest_ms(&self) -> f64 {
        match self {
            Self::Batched(profile) => profile.latency_ms(1),
            Self::Continuous(model) => model.alone_ms(),
        }
    }

    /// Drift is told from the times of whole batches, so a language model has none.
    pub(super) fn slowed(&self, factor: f64) -> Self {
        match self {
            Self::Batched(profile) => Self::Batched(Arc::new(profile.slowed(factor))),
            Self::Continuous(_) => self.clone(),
        }
    }

    /// Those that the stage may use, in rising order.
    pub(super) fn batch_sizes(&self, stage: &StageSpec) -> Vec<u32> {
        match (&stage.batches, self) {
            (None, Self::Batched(profile)) => profile.usual_batches(),
            (None, Self::Continuous(model)) => model.usual_limits(),
            (Some(Batches::Rule(_)), Self::Batched(profile)) => {
                profile.fit.measured_batches.clone()
            }
            (Some(Batches::Rule(_)), Self::Continuous(model)) => model.measured_limits(),
            (Some(Batches::Listed(listed)), _) => {
                let mut covered = Vec::from_iter(listed.iter().copied());
                covered.retain(|&batch| self.covers(batch));
                covered.sort_unstable();
                covered
            }
        }
    }
}
