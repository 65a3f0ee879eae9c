//! Tests of the pure core. None needs a database.

mod behaviours;
mod brute_force;
mod files;
mod plans;
mod profiles;
mod replays;
mod simulation;
#[path = "../world/mod.rs"]
mod world;
