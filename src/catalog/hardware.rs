use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::bounds::{AMOUNT, check_range};
use crate::error::{Error, Result};

/// What one replica gets, with its price and power.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"cost_per_hour": 1.2, "gpus": 1, "idle_power_w": 30, "busy_power_w": 165}))]
pub struct Hardware {
    /// Taken from the path when left out.
    #[serde(default)]
    pub name: String,
    /// The price of one replica. Hardware with no price is never planned on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_per_hour: Option<f64>,
    /// CPU cores of one replica; fractions are allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<f64>,
    /// GPUs of one replica; fractions are allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<f64>,
    /// What one replica draws while it waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_power_w: Option<f64>,
    /// What one replica draws while it runs a batch. A measured `power_w` overrides it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy_power_w: Option<f64>,
}

impl Hardware {
    pub fn validate(&self) -> Result<()> {
        check_range("cost_per_hour", self.cost_per_hour, AMOUNT)?;
        check_range("cpus", self.cpus, AMOUNT)?;
        check_range("gpus", self.gpus, AMOUNT)?;
        check_range("idle_power_w", self.idle_power_w, AMOUNT)?;
        check_range("busy_power_w", self.busy_power_w, AMOUNT)?;
        match (self.idle_power_w, self.busy_power_w) {
            (Some(idle), Some(busy)) if busy < idle => {
                Err(Error::field("busy_power_w", "must not be below `idle_power_w`"))
            }
            _ => Ok(()),
        }
    }
}
