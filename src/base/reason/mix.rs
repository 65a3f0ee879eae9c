//! Why a stage that mixes pools has the ones that it has, and the wording of that.

use super::{Code, Explanation};
use crate::base::limits::Limit;

#[derive(Debug, Clone, PartialEq)]
pub enum MixReason {
    Gap {
        accuracy: Option<f64>,
        cost_per_hour: f64,
    },
    NotTried,
    PowerUnproven,
    /// A pool is its variant and its hardware.
    Resized {
        stage: String,
        pool: (String, String),
        from: u32,
        to: u32,
    },
    Standby {
        stage: String,
        pool: (String, String),
        replicas: u32,
    },
    Lacking {
        stage: String,
        pool: (String, String),
        ready: u32,
        replicas: u32,
    },
    Unfollowed {
        stage: String,
        pool: (String, String),
        share: f64,
    },
    /// The pools that get traffic, with their shares.
    Shifted {
        stage: String,
        shares: Vec<((String, String), f64)>,
    },
    NoRoomToStandBy {
        stage: String,
    },
    RouteUnseen {
        stage: String,
    },
    BelowTheFloor {
        stage: String,
    },
}

fn named((model, hardware): &(String, String)) -> String {
    format!("`{model}` on `{hardware}`")
}

fn percent(share: f64) -> String {
    format!("{}%", (1000.0 * share).round() / 10.0)
}

impl From<MixReason> for Explanation {
    fn from(reason: MixReason) -> Self {
        match reason {
            MixReason::Gap { accuracy, cost_per_hour } => {
                let accuracy = accuracy.map_or_else(String::new, |more| match more > 0.0 {
                    true => format!(" No plan that fits is more accurate by more than {more}."),
                    false => " No plan that fits is more accurate.".to_owned(),
                });
                let message = format!(
                    "This is the best mix that was found.{accuracy} An equally good plan could save \
                     at most {cost_per_hour} an hour."
                );
                Self::new(Code::Gap, message)
            }
            MixReason::PowerUnproven => {
                let message = "This is the best mix that was found. Its most accurate pools are \
                               filled first, so other shares may draw less power.";
                Self::new(Code::Gap, message)
            }
            MixReason::NotTried => {
                let message = "Only single pools are compared here. A mix may do better: ask for \
                               the plan at this rate.";
                Self::new(Code::LeftOut, message)
            }
            MixReason::Resized { stage, pool, from, to } => {
                let code = if to > from { Code::ScaledUp } else { Code::ScaledDown };
                Self::new(code, format!("From {from} to {to} replicas of {}.", named(&pool)))
                    .at(stage)
            }
            MixReason::Standby { stage, pool, replicas } => {
                let message = format!("Standing by for bursts: {replicas} of {}.", named(&pool));
                Self::new(Code::Standby, message).at(stage)
            }
            MixReason::Lacking { stage, pool, ready, replicas } => {
                let message = format!(
                    "Only {ready} of {replicas} replicas of {} are ready. Other pools make up for \
                     the rest, if there are any and the limits allow.",
                    named(&pool)
                );
                Self::new(Code::Pending, message).at(stage)
            }
            MixReason::Unfollowed { stage, pool, share } => {
                let message = format!(
                    "The route still sends {} of the traffic to {}, so that pool is sized for it. \
                     Check whatever sets the weights.",
                    percent(share),
                    named(&pool)
                );
                Self::new(Code::AdviceNotApplied, message).at(stage)
            }
            MixReason::Shifted { stage, shares } => {
                let part =
                    |(pool, share): &(_, f64)| format!("{} to {}", percent(*share), named(pool));
                let parts = Vec::from_iter(shares.iter().map(part)).join(", ");
                Self::new(Code::Switched, format!("The traffic goes {parts}.")).at(stage)
            }
            MixReason::NoRoomToStandBy { stage } => {
                let message = "The limits or `max_replicas` leave too little room for a standby, so \
                               a burst may have to wait for new replicas.";
                Self::new(Code::Standby, message).at(stage)
            }
            MixReason::RouteUnseen { stage } => {
                let message = "No report has shown the weights of its `route`, so no pool that \
                               serves is drained. The log of `trimtab operate` says why.";
                Self::new(Code::NoData, message).at(stage)
            }
            MixReason::BelowTheFloor { stage } => {
                let message = "No pool that is ready reaches `limits.min_accuracy`, so lighter ones \
                               serve until one is.";
                let limit = Some(Limit::Accuracy.field().to_owned());
                Self { limit, ..Self::new(Code::LimitBinds, message).at(stage) }
            }
        }
    }
}
