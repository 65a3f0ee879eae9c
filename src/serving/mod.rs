//! How replicas serve: what one stage adds to the latency, and how stages add up.

mod batched;
mod compose;
mod continuous;
mod server;
mod upstream;
mod workload;

pub use batched::{Batched, Factors};
pub use compose::{PathLatency, excess_weight, tail_mass};
pub use continuous::{Continuous, LanguageModel, Traffic};
pub use server::Server;
pub use upstream::Upstream;
pub use workload::{Latency, Prediction, Queueing, TokenTimes, Weighting, Workload};
