//! Why a member of a budget has what it has, and the wording of that.

use serde::Serialize;
use utoipa::ToSchema;

use super::{Code, Explanation, live};
use crate::base::numbers::brief;

const MOST_NAMED: usize = 5;

/// Why another member keeps what it has. `slo`: it could not hold its SLO on less. `fair_share`: it
/// would lose more by giving it up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Precedence {
    Guarantee,
    Slo,
    Priority,
    FairShare,
}

#[derive(Debug, Clone, PartialEq)]
pub enum BudgetReason {
    // Of a joint plan.
    Planned {
        short: Vec<String>,
        giving_way: usize,
    },
    Unproven,
    /// The hardware.
    Unlimited(String),
    Gaps {
        pipeline: String,
        minutes: usize,
    },

    // Of one member's plan.
    AsAlone,
    GaveUp {
        rate_rps: f64,
        accuracy: f64,
        cost_per_hour: f64,
        lacks: Vec<String>,
        to: Vec<(String, Precedence)>,
    },

    // Of a live member. Each names the budget.
    Short {
        budget: String,
        served: f64,
    },
    NoHeadroom(String),
    GoalGivenUp(String),
    Waiting(String),
    Cut {
        budget: String,
        stage: String,
        replicas: u32,
    },
}

fn listed(names: &[String]) -> String {
    let named = names.iter().take(MOST_NAMED).map(|name| format!("`{name}`"));
    let more = names.len().checked_sub(MOST_NAMED).filter(|&more| more > 0);
    Vec::from_iter(named.chain(more.map(|more| format!("{more} more")))).join(", ")
}

fn recipient((name, precedence): &(String, Precedence)) -> String {
    let why = match precedence {
        Precedence::Guarantee => "its guarantee",
        Precedence::Slo => "its SLO",
        Precedence::Priority => "its priority",
        Precedence::FairShare => "its fair share",
    };
    format!("to `{name}` for {why}")
}

impl From<BudgetReason> for Explanation {
    fn from(reason: BudgetReason) -> Self {
        match reason {
            BudgetReason::Planned { short, .. } if !short.is_empty() => {
                let message = format!("The SLO is not held for {}.", listed(&short));
                Self::new(Code::Infeasible, message)
            }
            BudgetReason::Planned { giving_way: 0, .. } => {
                Self::new(Code::Optimal, "Every member has the plan that it would have on its own.")
            }
            BudgetReason::Planned { giving_way, .. } => {
                let message = format!("Every member holds its SLO, with {giving_way} giving way.");
                Self::new(Code::GaveWay, message)
            }
            BudgetReason::Unproven => {
                let message = "This is the best joint plan that was found, and a slightly better one \
                               may exist.";
                Self::new(Code::Gap, message)
            }
            BudgetReason::Unlimited(hardware) => {
                let message = format!(
                    "The budget's `max_gpus` has no key for `{hardware}`, so those GPUs are not limited."
                );
                Self::new(Code::Unlimited, message)
            }
            BudgetReason::Gaps { pipeline, minutes } => {
                let message = format!(
                    "The history of `{pipeline}` lacks {minutes} of the minutes, this one among them. \
                     It is taken to be at its peak there."
                );
                Self::new(Code::NoData, message)
            }
            BudgetReason::AsAlone => {
                Self::new(Code::Optimal, "It does as well as it would on its own.")
            }
            BudgetReason::GaveUp { rate_rps, accuracy, cost_per_hour, lacks, to } => {
                let what = match () {
                    _ if rate_rps > 0.0 => format!("its SLO for {rate_rps} requests a second"),
                    _ if accuracy > 0.0 => format!("{} of accuracy", brief(accuracy)),
                    _ if cost_per_hour > 0.0 => {
                        format!("a plan that costs {cost_per_hour} an hour less")
                    }
                    _ => "a plan that is better for its goal".to_owned(),
                };
                let mut message = format!("It gives up {what}, for lack of {}.", listed(&lacks));
                if !to.is_empty() {
                    message += &format!(
                        " It gives way {}.",
                        Vec::from_iter(to.iter().map(recipient)).join(", ")
                    );
                }
                Self::new(if rate_rps > 0.0 { Code::ShortOfBudget } else { Code::GaveWay }, message)
            }
            BudgetReason::Short { budget, served } => {
                let message = format!(
                    "Budget `{budget}` leaves it about {:.0}% of the replicas that it needs.",
                    100.0 * served
                );
                Self::new(Code::ShortOfBudget, message)
            }
            BudgetReason::NoHeadroom(budget) => {
                let message = format!(
                    "Budget `{budget}` leaves it enough for its load, but not for its forecast, minimum or override."
                );
                Self::new(Code::GaveWay, message)
            }
            BudgetReason::GoalGivenUp(budget) => {
                let message = format!(
                    "Budget `{budget}` leaves it enough for its SLO, but not for the plan that is best \
                     for its goal."
                );
                Self::new(Code::GaveWay, message)
            }
            BudgetReason::Waiting(budget) => {
                let message = format!(
                    "It gets more of budget `{budget}` once other members have released it."
                );
                Self::new(Code::Pending, message)
            }
            BudgetReason::Cut { budget, stage, replicas } => {
                let message = format!(
                    "Down to {}, to keep within budget `{budget}`.",
                    live::replicas(replicas, None)
                );
                Self::new(Code::ScaledDown, message).at(stage)
            }
        }
    }
}
