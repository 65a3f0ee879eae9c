//! Tests of the pure core. None needs a database.

mod benchmark_files;
mod benchmarks;
mod brute_force;
mod budgets;
mod controller;
mod engine;
mod engine_fit;
mod files;
mod imports;
mod language_plans;
mod latency_model;
mod layers;
mod mixes;
mod plans;
mod power;
mod profiles;
mod replays;
mod resources;
mod simulation;
mod traces;
mod withdrawals;
#[path = "../world/mod.rs"]
mod world;
