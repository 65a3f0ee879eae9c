//! Questions around a plan. Each is answered by solving changed copies of the problem.

pub mod breakpoints;
pub mod causes;
pub mod frontier;
pub mod mixed_causes;
pub mod variants;
pub mod what_if;
