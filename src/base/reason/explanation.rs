//! A reason as it is sent and stored: a code for programs and a sentence for people.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Reason)]
pub struct Explanation {
    pub code: Code,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// The field of the pipeline that binds, such as `limits.max_gpus`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
    /// The nearest value of that field at which the request fits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fits_at: Option<f64>,
    /// The command for the benchmark that would let plans go further. Set `SERVER_URL` first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_benchmark: Option<String>,
    /// When it ends, if nothing else changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<DateTime<Utc>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ReasonCode)]
pub enum Code {
    Optimal,
    BudgetExhausted,
    Gap,
    Infeasible,
    LimitBinds,
    Unlimited,
    LoadUnserved,
    VariantLost,
    LeftOut,
    Estimated,
    EvidenceBinds,
    LengthsNotCovered,
    LimitsAssumed,
    PoorFit,
    Disaggregation,
    ScaledUp,
    ScaledDown,
    Reconfigured,
    Switched,
    Standby,
    Drained,
    Forecast,
    Backlog,
    Held,
    NoData,
    Stalled,
    Drift,
    Pending,
    AdviceNotApplied,
    Override,
    Corrected,
    ReplicasDoNotHelp,
    BatchFixed,
    CheckFailed,
    GaveWay,
    ShortOfBudget,
}

impl Explanation {
    pub(super) fn new(code: Code, message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            code,
            message,
            stage: None,
            limit: None,
            fits_at: None,
            next_benchmark: None,
            until: None,
        }
    }

    pub(super) fn at(mut self, stage: String) -> Self {
        self.stage = Some(stage);
        self
    }
}
