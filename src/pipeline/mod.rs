//! Pipelines: as users write them, as graphs, and joined with the catalog for planning.

mod config;
mod graph;
mod kubernetes;
mod offers;
mod queries;
mod request_set;
mod resolve;
mod spec;
mod stage;
mod validate;

pub use crate::serving::{Queueing, Weighting};
pub use config::{Choice, Config, Offer};
pub use graph::{Graph, Node};
pub use kubernetes::{Kubernetes, Scaler, check_object_name};
pub use queries::{Queries, RateKind, StageQueries};
pub use resolve::{Estimates, Resolved, ResolvedStage};
pub use spec::{AccuracyMethod, Goal, GpuLimit, Limits, Objective, Pipeline, Slo};
pub use stage::{BatchRule, Batches, Padding, Stage, Switching, Target};
