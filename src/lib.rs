//! Autoscaling decisions for ML inference pipelines.
//!
//! Measurements in the [`catalog`] become profiles, from which [`serving`] predicts a replica's
//! latency. The [`planner`] chooses what each stage of a [`pipeline`] runs at one rate, and the
//! [`simulator`] checks it. The [`controller`] follows a load over time, live or in a [`replay`],
//! and the [`arbiter`] shares one budget among pipelines. That core is pure: no I/O, no clock and no unseeded randomness.
//!
//! Around it, [`sources`] and [`formats`] bring measurements in, [`kubernetes`] carries decisions
//! out, and [`service`] keeps the state behind the [`api`]. Imports point one way, towards
//! [`base`]; docs/architecture.md has the order.

pub mod api;
pub mod arbiter;
pub mod base;
pub mod catalog;
pub mod cli;
pub mod clients;
pub mod controller;
pub mod engine;
pub mod formats;
pub mod kubernetes;
pub mod pipeline;
pub mod planner;
pub mod replay;
pub mod service;
pub mod serving;
pub mod simulator;
pub mod snapshot;
pub mod sources;
pub mod store;
