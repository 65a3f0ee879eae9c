//! What every other module may use.

pub mod bounds;
pub mod cancel;
pub mod cores;
pub mod error;
pub mod limits;
pub mod numbers;
pub mod reason;
pub mod resources;
