use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::base::bounds::{AMOUNT, check_name, check_range};
use crate::base::error::{Error, Result};
use crate::base::resources::{GpuKind, Resources};

/// What one replica gets, with its price and power.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({
    "cost_per_hour": 1.2, "gpus": 1, "idle_power_w": 30, "busy_power_w": 165
}))]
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
    /// The kind of its GPUs, for `max_gpus`: by default its name up to any `:`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_type: Option<String>,
    /// Another hardware whose measurements, size and power it uses where it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub same_as: Option<String>,
    /// What one replica draws while it waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_power_w: Option<f64>,
    /// What one replica draws while it runs a batch. A measured `power_w` overrides it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy_power_w: Option<f64>,
    /// What one replica draws in a language model's prompt phase and token phase. They override
    /// `busy_power_w` for measurements with a `prompt_ms`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_power_w: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_power_w: Option<f64>,
    /// One replica's share of what the rest of its server draws, busy or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_idle_power_w: Option<f64>,
}

impl Hardware {
    pub fn validate(&self) -> Result<()> {
        check_range("cost_per_hour", self.cost_per_hour, AMOUNT)?;
        check_range("cpus", self.cpus, AMOUNT)?;
        check_range("gpus", self.gpus, AMOUNT)?;
        self.gpu_type.iter().try_for_each(|name| check_name("gpu_type", name))?;
        self.same_as.iter().try_for_each(|name| check_name("same_as", name))?;
        check_range("idle_power_w", self.idle_power_w, AMOUNT)?;
        check_range("server_idle_power_w", self.server_idle_power_w, AMOUNT)?;
        for (field, watts) in self.working_power_w() {
            check_range(field, watts, AMOUNT)?;
            if watts.is_some() && watts < self.idle_power_w {
                return Err(Error::field(field, "must not be below `idle_power_w`"));
            }
        }
        Ok(())
    }

    pub(super) fn filled_from(&self, lender: &Self) -> Self {
        Self {
            cpus: self.cpus.or(lender.cpus),
            gpus: self.gpus.or(lender.gpus),
            idle_power_w: self.idle_power_w.or(lender.idle_power_w),
            busy_power_w: self.busy_power_w.or(lender.busy_power_w),
            prompt_power_w: self.prompt_power_w.or(lender.prompt_power_w),
            token_power_w: self.token_power_w.or(lender.token_power_w),
            server_idle_power_w: self.server_idle_power_w.or(lender.server_idle_power_w),
            ..self.clone()
        }
    }

    pub fn gpu_kind(&self) -> GpuKind {
        let by_name = self.name.split_once(':').map_or(&*self.name, |(start, _)| start);
        let gpu_type = self.gpu_type.as_deref().unwrap_or(by_name).to_owned();
        GpuKind { hardware: self.name.clone(), gpu_type }
    }

    /// What one idle replica uses. None without a price.
    pub fn resources(&self) -> Option<Resources> {
        Some(Resources {
            cost_per_hour: self.cost_per_hour?,
            cpus: self.cpus.unwrap_or(0.0),
            watts: self.standing_watts().unwrap_or(0.0),
            gpus: self.gpus.map(|gpus| (Arc::new(self.gpu_kind()), gpus)).into_iter().collect(),
        })
    }

    pub fn working_power_w(&self) -> [(&'static str, Option<f64>); 3] {
        [
            ("busy_power_w", self.busy_power_w),
            ("prompt_power_w", self.prompt_power_w),
            ("token_power_w", self.token_power_w),
        ]
    }

    /// What a replica draws whatever it does, with its share of the server.
    pub fn standing_watts(&self) -> Option<f64> {
        Some(self.idle_power_w? + self.server_idle_power_w.unwrap_or(0.0))
    }
}
