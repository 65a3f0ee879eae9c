//! What holds a live stage at its size, what was learned of it, and the wording of both.

use std::fmt::{self, Display, Formatter};

use chrono::{DateTime, Utc};

use super::{Code, Explanation};
use crate::base::limits::Limit;
use crate::base::numbers::brief;

#[derive(Debug, Clone, PartialEq)]
pub enum LiveReason {
    /// `pool` is the stage's name, and its role if it has one.
    Size {
        pool: (String, Option<String>),
        replicas: u32,
        cause: SizeCause,
    },
    AllowanceLeft {
        share: f64,
    },
    /// `is_met` if the SLO still holds, on a worse variant.
    LimitInTheWay {
        limit: Limit,
        is_met: bool,
    },
    Drift {
        stage: String,
        seen: f64,
        applied: f64,
    },
    Lengths {
        stage: String,
        means: [f64; 2],
    },
    Corrected {
        factor: f64,
        until: DateTime<Utc>,
    },
    ReplicasDoNotHelp,
    BetterBatch {
        stage: String,
        batch: u32,
    },
    ReportTooLate {
        source: String,
    },
    Stuck {
        stage: String,
        replicas: u32,
    },
    RolloutGivenUp {
        stage: String,
        model: String,
        hardware: String,
        until: DateTime<Utc>,
    },
    CheckFailed {
        violation: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SizeCause {
    /// `headroom` is the factor that `rate_rps` includes.
    Demand {
        rate_rps: f64,
        headroom: f64,
        basis: Basis,
    },
    NeededEarlier {
        until: DateTime<Utc>,
    },
    FoundRunning {
        until: DateTime<Utc>,
    },
    Backlog {
        until: DateTime<Utc>,
    },
    /// The time that it is held for does not run.
    Paused,
    Minimum,
    /// The load needs more.
    Maximum,
    Pinned,
    /// It has no load, but has not been idle for long enough.
    Awake {
        idle_s: f64,
    },
    Idle,
}

/// The highest of the things that a forecast is made of.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Basis {
    Load,
    Trend,
    Floor,
    Recurring { period_s: f64, until: DateTime<Utc> },
    Scheduled { until: DateTime<Utc> },
}

pub(super) fn time(moment: DateTime<Utc>) -> impl Display {
    moment.format("%F %T UTC")
}

pub(super) fn replicas(count: u32, role: Option<String>) -> String {
    let role = role.map_or_else(String::new, |role| role + " ");
    format!("{count} {role}replica{}", if count == 1 { "" } else { "s" })
}

impl From<LiveReason> for Explanation {
    fn from(reason: LiveReason) -> Self {
        match reason {
            LiveReason::Size { pool: (stage, role), replicas, cause } => {
                let message = format!("{}, {cause}.", self::replicas(replicas, role));
                Self { until: cause.until(), ..Self::new(Code::Forecast, message).at(stage) }
            }
            LiveReason::AllowanceLeft { share } => {
                let message = format!(
                    "About {:.0}% of the allowance of misses is left, over the last day or less.",
                    100.0 * share
                );
                Self::new(Code::Forecast, message)
            }
            LiveReason::LimitInTheWay { limit, is_met } => {
                let field = limit.field();
                let what =
                    if is_met { "a more accurate plan" } else { "a plan that holds the SLO" };
                let message = format!("`{field}` rules out {what} at this load.");
                Self { limit: Some(field.to_owned()), ..Self::new(Code::LimitBinds, message) }
            }
            LiveReason::Drift { stage, seen, applied } => {
                let how = match (seen / applied - 1.0).abs() < 0.01 {
                    true => "which is corrected for that drift".to_owned(),
                    false => format!("and the drift is corrected only to {applied:.2} times"),
                };
                let message = format!("Service times are {seen:.2} times the profile's, {how}.");
                Self::new(Code::Drift, message).at(stage)
            }
            LiveReason::Lengths { stage, means: [prompt, output] } => {
                let message = format!(
                    "It is sized for the lengths that are seen: about {prompt:.0} prompt and \
                     {output:.0} output tokens."
                );
                Self::new(Code::Forecast, message).at(stage)
            }
            LiveReason::Corrected { factor, until } => {
                let message = format!(
                    "Latency was worse than predicted, so replicas are taken to carry {:.0}% of \
                     what their profiles say. That is next eased at {}.",
                    100.0 / factor,
                    time(until)
                );
                Self { until: Some(until), ..Self::new(Code::Corrected, message) }
            }
            LiveReason::ReplicasDoNotHelp => {
                let message = "The SLO is missed, and more replicas do not help, so no more are \
                               added. Look for a cause other than load.";
                Self::new(Code::ReplicasDoNotHelp, message)
            }
            LiveReason::BetterBatch { stage, batch } => {
                let message = format!(
                    "Its replicas would carry much more at a batch size of {batch}, but theirs is \
                     fixed in place. Restart them with that size, and report it or set it in \
                     `targets`."
                );
                Self::new(Code::BatchFixed, message).at(stage)
            }
            LiveReason::ReportTooLate { source } => {
                let from = match source.is_empty() {
                    true => String::new(),
                    false => format!(" from `{source}`"),
                };
                let message = format!(
                    "A report{from} is over five minutes old, so it does not count as the present \
                     load. Check the sender's clock."
                );
                Self::new(Code::NoData, message)
            }
            LiveReason::Stuck { stage, replicas } => {
                let message = format!(
                    "{replicas} of its replicas stayed pending and give no capacity, so as many \
                     more are asked for, within the limits."
                );
                Self::new(Code::Pending, message).at(stage)
            }
            LiveReason::RolloutGivenUp { stage, model, hardware, until } => {
                let message = format!(
                    "No replica of `{model}` on `{hardware}` got ready, so that rollout is given \
                     up until {}.",
                    time(until)
                );
                Self { until: Some(until), ..Self::new(Code::Pending, message).at(stage) }
            }
            LiveReason::CheckFailed { violation } => {
                let message =
                    format!("The next decision failed its check, so this one stands: {violation}.");
                Self::new(Code::CheckFailed, message)
            }
        }
    }
}

impl SizeCause {
    /// The log keeps a change, so this names no time.
    pub(super) fn as_a_change(self) -> String {
        match self {
            Self::Demand { rate_rps, .. } => {
                format!("for {} requests a second", brief((rate_rps * 1e3).round() / 1e3))
            }
            Self::NeededEarlier { .. } | Self::FoundRunning { .. } | Self::Paused => {
                "as no more are needed or held".to_owned()
            }
            Self::Backlog { .. } => "to clear a backlog".to_owned(),
            _ => self.to_string(),
        }
    }

    fn until(self) -> Option<DateTime<Utc>> {
        match self {
            Self::NeededEarlier { until }
            | Self::FoundRunning { until }
            | Self::Backlog { until }
            | Self::Demand { basis: Basis::Recurring { until, .. }, .. }
            | Self::Demand { basis: Basis::Scheduled { until }, .. } => Some(until),
            _ => None,
        }
    }
}

impl Display for SizeCause {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match *self {
            Self::Demand { rate_rps, headroom, basis } => {
                write!(out, "for {} requests a second: {basis}", brief(rate_rps))?;
                match (100.0 * (headroom - 1.0)).round() {
                    0.0 => Ok(()),
                    percent => write!(out, ", and {percent}% headroom"),
                }
            }
            Self::NeededEarlier { until } => {
                write!(out, "held until {}, as that many were needed a little earlier", time(until))
            }
            Self::FoundRunning { until } => {
                write!(out, "held until {}, as that many were found running", time(until))
            }
            Self::Backlog { until } => {
                write!(out, "to clear a backlog, until {} at least", time(until))
            }
            Self::Paused => write!(out, "held while the reports may show less than the real load"),
            Self::Minimum => write!(out, "which is its minimum"),
            Self::Maximum => write!(out, "which is its `max_replicas`, though the load needs more"),
            Self::Awake { idle_s } => write!(out, "until it has had no work for {idle_s} s"),
            Self::Pinned => write!(out, "as the override says"),
            Self::Idle => write!(out, "as it is idle, until a request comes"),
        }
    }
}

impl Display for Basis {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match *self {
            Self::Load => write!(out, "the present load"),
            Self::Trend => write!(out, "the load with its trend"),
            Self::Floor => write!(out, "the least that its history calls for"),
            Self::Recurring { period_s, until } => {
                match (period_s / 60.0).round() {
                    1440.0 => write!(out, "a daily rise")?,
                    10_080.0 => write!(out, "a weekly rise")?,
                    minutes => write!(out, "a rise that comes every {minutes} minutes")?,
                }
                write!(out, ", expected until {} at least", time(until))
            }
            Self::Scheduled { until } => write!(out, "a scheduled peak, until {}", time(until)),
        }
    }
}
