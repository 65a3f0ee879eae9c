//! The decision log.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Service;
use crate::base::error::Result;
use crate::controller::{Decision, Event, Observation, pools_of};
use crate::pipeline::Pipeline;
use crate::snapshot::stored;

/// One change of decision, with what it was made from.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LogEntry {
    #[serde(flatten)]
    pub decision: Decision,
    /// What prompted it. Null if that was an override or the passing of time.
    pub observation: Option<Observation>,
    /// The profile behind each pool.
    pub profiles: Vec<ProfileVersion>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ProfileVersion {
    pub model: String,
    pub hardware: String,
    /// The newest upload that it rested on.
    pub version: i64,
}

impl LogEntry {
    pub(super) fn new(decision: &Decision, pipeline: &Pipeline, event: &Event) -> Self {
        let offers = pipeline.stages.iter().flat_map(|stage| {
            pools_of(&decision.stages, stage)
                .unwrap_or_default()
                .iter()
                .filter_map(|pool| stage.offer(&pool.model, &pool.hardware))
        });
        let profiles = offers.map(|offer| ProfileVersion {
            model: offer.model.clone(),
            hardware: offer.hardware.name.clone(),
            version: offer.profile.version(),
        });
        let observation = if let Event::Observation(observation) = event {
            Some(observation.clone())
        } else {
            None
        };
        Self { decision: decision.clone(), observation, profiles: profiles.collect() }
    }
}

impl Service {
    /// The newest first, from the sequence number `newest` down.
    pub async fn decision_log(
        &self,
        pipeline: &str,
        newest: i64,
        most: usize,
    ) -> Result<Vec<LogEntry>> {
        self.snapshot().entry(pipeline)?;
        let entries = self.call_store(self.store.decision_log(pipeline, newest, most)).await?;
        entries.iter().map(|json| stored(json)).collect()
    }
}
