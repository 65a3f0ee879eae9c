//! Autoscaling decisions for ML inference pipelines.
//!
//! Measurements in the [`catalog`] become a [`profile`] each. The [`planner`] chooses among them
//! for a [`pipeline`] at one rate, by the [`queueing`] model, and the [`simulator`] checks it.
//! The [`controller`] follows a load over time, live or in a [`replay`].
//! That core is pure: no I/O, no clock and no unseeded randomness.
//!
//! Imports point one way: [`cli`], [`api`], [`service`], [`store`] and [`clients`], [`formats`],
//! the core.

pub mod api;
pub mod base;
pub mod catalog;
pub mod cli;
pub mod clients;
pub mod controller;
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
