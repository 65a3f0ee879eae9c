//! How replicas serve: what one stage adds to the latency, and how stages add up.

mod batched;
mod compose;
mod workload;

pub use batched::{highest_rate, predict};
pub use compose::{PathLatency, excess_weight, tail_mass};
pub use workload::{Load, Prediction, Queueing};
