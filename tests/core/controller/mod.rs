//! The controller, in situations that break autoscalers. All use the default queueing.

mod budgets;
mod closed_loop;
mod cluster;
mod edits;
mod forecasts;
mod health;
mod language_models;
mod mixes;
mod overrides;
mod reasons;
mod reports;
pub mod rig;
mod rollouts;
mod shared_loop;
mod shared_rig;
mod sizes;
mod stored;
mod targets;
