//! The controller, in situations that break autoscalers. All use the default queueing.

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
mod rig;
mod rollouts;
mod sizes;
mod stored;
mod targets;
