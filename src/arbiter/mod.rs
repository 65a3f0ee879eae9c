//! One budget over several pipelines, and who gives way.
//!
//! `alternatives` lists what each member could do with more and with less. `order` says what comes
//! first, and `knapsack` finds one alternative for each member that is best by that order. `plan`
//! does so for steady rates, and `peaks` finds such rates in the history. Live, `awards` does it for
//! each member's `claim`, and `grants` hands out only what has been released.

mod account;
mod alternatives;
mod amounts;
mod awards;
mod budget;
mod claim;
mod grant;
mod grants;
mod knapsack;
mod order;
mod peaks;
mod plan;
mod trades;
mod walk;

pub use amounts::Amounts;
pub use awards::Arbiter;
pub use budget::{Budget, Member};
pub use claim::{Claim, Need, Standbys};
pub use grant::Grant;
pub use grants::ROUNDS_AT_ONCE;
pub use order::{Bid, Order, Standing};
pub use peaks::{Load, plan_for_peaks};
pub use plan::{JointPlan, MemberPlan, joint_plan};
