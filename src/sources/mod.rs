//! Ways to come by measurements. The core imports none of them, and sees only what they measured.

pub mod kernels;
pub mod profiler;
pub mod telemetry;
