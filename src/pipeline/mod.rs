//! Pipelines: as users write them, as graphs, and joined with the catalog for planning.

mod actuation;
mod allocation;
mod config;
mod graph;
mod joined;
mod kubernetes;
mod menu;
mod offer_profile;
mod offers;
mod queries;
mod request_set;
mod resolve;
mod roles;
mod routing;
mod schedule;
mod slo;
mod spec;
mod stage;
mod stage_spec;
mod target;
mod validate;
mod validate_language;

pub use crate::serving::{Queueing, Weighting};
pub use actuation::{Actuation, Tolerance};
pub use allocation::{AllocatedPool, Allocation, PoolKey};
pub use config::{Config, Offer};
pub use graph::{Graph, Node};
pub use kubernetes::{Kubernetes, Scaler, check_object_name};
pub use queries::{Queries, RateKind, StageQueries};

pub use joined::Pipeline;
pub use menu::Menu;
pub use offer_profile::OfferProfile;
pub use offers::Estimates;
pub use routing::{HttpRoute, LoadKind, LoadSource};
pub use schedule::{Schedule, ScheduledPeak};
pub use slo::{Metric, Route, Slo};
pub use spec::{AccuracyMethod, Goal, Objective, PipelineSpec, SloSpec};
pub use stage::Stage;
pub use stage_spec::{BatchRule, Batches, Padding, StageSpec, Switching};
pub use target::{Target, TargetKind};
