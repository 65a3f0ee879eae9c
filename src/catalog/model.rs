use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::base::bounds::check_range;
use crate::base::error::Result;

/// One variant of a task.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"accuracy": 0.914}))]
pub struct Model {
    /// Taken from the path when left out.
    #[serde(default)]
    pub name: String,
    /// A fraction from 0 to 1, higher being better. Needed to compare it with another variant.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0, maximum = 1)]
    pub accuracy: Option<f64>,
}

impl Model {
    pub fn validate(&self) -> Result<()> {
        check_range("accuracy", self.accuracy, 0.0..=1.0).map_err(|mut error| {
            error.message += "; give a fraction, such as 0.914 for 91.4%";
            error
        })
    }
}
