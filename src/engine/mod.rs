//! A language-model server with continuous batching, simulated step by step.

mod clients;
mod decoding;
mod lengths;
mod scheduler;
mod sequence;
mod setup;
mod usage;

pub use clients::{Clients, Run};
pub use lengths::{Count, Lengths, Tokens};
pub use scheduler::{Engine, least_loaded};
pub use sequence::Served;
pub use setup::{EngineLimits, Role, Setup, StepTimes};
pub use usage::{Occupancy, Usage};
