//! How whatever scales the targets follows a decision.

use super::{PipelineSpec, Scaler};

#[derive(Debug, Clone, Copy)]
pub struct Actuation {
    /// From a decision until its replica counts are acted on.
    pub delay_s: f64,
    /// From a switch in place until callers follow it.
    pub routing_delay_s: f64,
    /// None if every change of a target's count is acted on.
    pub tolerance: Option<Tolerance>,
    /// If so, only a report, and never the passing of time, shows that replicas are ready.
    pub reports_readiness: bool,
    /// Whether it keeps a stage's `min_replicas` whatever it is told.
    pub enforces_min_replicas: bool,
}

impl Actuation {
    pub fn of(pipeline: &PipelineSpec) -> Self {
        let scaler = pipeline.kubernetes.as_ref().map(|kubernetes| kubernetes.scaler);
        Self {
            delay_s: pipeline.actuation_delay_s,
            routing_delay_s: pipeline.routing_delay_s,
            // KEDA scales through an HPA, and a scaler that is not named is likely to be one.
            tolerance: (scaler != Some(Scaler::Operator)).then_some(Tolerance::USUAL),
            reports_readiness: scaler.is_some(),
            enforces_min_replicas: scaler == Some(Scaler::Keda),
        }
    }
}

/// The changes that a scaler ignores as too small.
#[derive(Debug, Clone, Copy)]
pub struct Tolerance {
    /// As a share of the replicas that are present.
    pub share: f64,
    /// A change that has not been acted on for this long is taken to have been ignored.
    pub ignored_after_s: f64,
}

impl Tolerance {
    /// The HPA's default, and three of its rounds of 15 s.
    pub const USUAL: Self = Self { share: 0.1, ignored_after_s: 45.0 };

    /// The least count above `present` that is acted on. From 20 that is 23, as 22 is only 10%
    /// more.
    pub fn least_rise_from(self, present: u32) -> u32 {
        (f64::from(present) * (1.0 + self.share) + 1e-6) as u32 + 1
    }

    pub fn ignores_fall(self, present: u32, wanted: u32) -> bool {
        f64::from(present.saturating_sub(wanted)) <= self.share * f64::from(present)
    }
}
