//! A language-model server with continuous batching, simulated step by step.

mod lengths;

pub use lengths::{Count, Lengths, Tokens};
