//! What the service is started with, and what it counts.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use super::{Access, TelemetrySettings};
use crate::clients::prometheus::Prometheus;

pub const USUAL_STALE_LIMIT_S: u64 = 300;

pub struct Settings {
    pub access: Access,
    pub prometheus: Option<Prometheus>,
    pub telemetry: TelemetrySettings,
    /// How long into a stall, such as a database outage, the last replica counts are still given.
    pub stale_limit: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            access: Access::default(),
            prometheus: None,
            telemetry: TelemetrySettings::default(),
            stale_limit: Duration::from_secs(USUAL_STALE_LIMIT_S),
        }
    }
}

#[derive(Default)]
pub struct Counters {
    pub requests: Family<[(&'static str, u16); 1], Counter>,
    pub query_failures: Counter,
    pub failing_tasks: Family<[(&'static str, &'static str); 1], Gauge>,
}
