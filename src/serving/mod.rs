//! How replicas serve: what one stage adds to the latency, and how stages add up.

mod batched;
mod compose;
mod server;
mod workload;

pub use batched::Batched;
pub use compose::{PathLatency, excess_weight, tail_mass};
pub use server::Server;
pub use workload::{Prediction, Queueing, Weighting, Workload};
