//! The code and the sentence for each reason.

use std::fmt::{self, Display, Formatter};

use super::{Code, Explanation, Motive, Omission, Reason, Totals, live};
use crate::base::limits::Limit;
use crate::base::numbers::{brief, tidy};

impl From<Reason> for Explanation {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::MostAccurate => {
                let message = "The most accurate plan that fits, and the cheapest of those.";
                Self::new(Code::Optimal, message)
            }
            Reason::Cheapest => {
                let message = "The cheapest plan that fits, and the most accurate of those.";
                Self::new(Code::Optimal, message)
            }
            Reason::LeastPower => {
                let message =
                    "The plan that fits on the least power, and the most accurate of those.";
                Self::new(Code::Optimal, message)
            }
            Reason::BestWeighted => {
                Self::new(Code::Optimal, "The plan that fits with the largest weighted value.")
            }
            Reason::PlanUnproven => {
                let message = "The search used up its budget: this is the best plan found, and a \
                               better one may exist.";
                Self::new(Code::BudgetExhausted, message)
            }
            Reason::BestEffortUnproven => {
                let message = "The search used up its budget: this is the best effort, and a \
                               better plan may exist.";
                Self::new(Code::BudgetExhausted, message)
            }
            Reason::ReplicaRateIgnored => {
                let message =
                    "No variant reaches `min_replica_rps`; this is the best plan without it.";
                Self::new(Code::Infeasible, message)
            }
            Reason::SloBelowFastestPath { limit, fastest_ms, slo_ms } => {
                let what = match limit {
                    Limit::FirstToken => "The fastest first token",
                    Limit::PerToken => "The fastest time per token",
                    _ => "The fastest path",
                };
                let message = format!(
                    "{what} takes {} ms with no queueing and the SLO is {} ms, so more replicas \
                     cannot help.",
                    brief(fastest_ms),
                    brief(slo_ms)
                );
                Self::new(Code::Infeasible, message)
            }
            Reason::LimitBinds { limit, key, stage, value, fits_at } => {
                let field = match key {
                    Some(key) => format!("{}.{key}", limit.field()),
                    None => limit.field().to_owned(),
                };
                let message = format!("`{field}` is {}; a plan fits at {fits_at}.", tidy(value));
                let binds = Self::new(Code::LimitBinds, message);
                Self { stage, limit: Some(field), fits_at: Some(fits_at), ..binds }
            }
            Reason::NoSingleCause => {
                let message =
                    "No single limit is the cause: the SLO and the limits must be eased together.";
                Self::new(Code::Infeasible, message)
            }
            Reason::LoadUnserved { stage, unserved_rps, rate_rps } => {
                let message = format!(
                    "{} of {} requests a second are left unserved.",
                    brief(unserved_rps),
                    brief(rate_rps)
                );
                Self::new(Code::LoadUnserved, message).at(stage)
            }
            Reason::HoldsOnlyUpTo { rate_rps } => {
                let message = format!(
                    "By the model, it holds the SLO only up to {} requests a second.",
                    brief(rate_rps)
                );
                Self::new(Code::Infeasible, message)
            }
            Reason::LimitBroken(limit) => {
                let message = format!("It does not keep to `{}`.", limit.field());
                Self {
                    limit: Some(limit.field().to_owned()),
                    ..Self::new(Code::LimitBinds, message)
                }
            }
            Reason::VariantWorse { stage, model, with_it, chosen } => {
                let message =
                    format!("The best plan with `{model}` has {with_it}, against {chosen}.");
                Self::new(Code::VariantLost, message).at(stage)
            }
            Reason::VariantInfeasible { stage, model, causes } => {
                let causes: Vec<String> =
                    causes.into_iter().map(|cause| Self::from(cause).message).collect();
                let message = format!("No plan with `{model}` fits. {}", causes.join(" "));
                Self::new(Code::VariantLost, message).at(stage)
            }
            Reason::LeftOut { stage, omission } => {
                let message = format!("Left out: {omission}.");
                Self::new(Code::LeftOut, message).at(stage)
            }
            Reason::ReplicaTooSlow { stage, model, wanted_rps } => {
                let message = format!(
                    "`{model}` is left out: one replica carries `min_replica_rps` of \
                     {wanted_rps} within the SLO on no hardware."
                );
                Self::new(Code::LeftOut, message).at(stage)
            }
            Reason::Estimated { stage, model, hardware } => {
                let message =
                    format!("`{model}` on `{hardware}` rests on an estimate; measure it.");
                Self::new(Code::Estimated, message).at(stage)
            }
            Reason::GpusUnlimited { stage, hardware } => {
                let message = format!(
                    "No key of `limits.max_gpus` covers `{hardware}`, so its GPUs are not \
                     limited."
                );
                Self::new(Code::Unlimited, message).at(stage)
            }
            Reason::Language(reason) => reason.into(),
            Reason::Resized { pool: (stage, role), from, to, cause } => {
                let code = if to > from { Code::ScaledUp } else { Code::ScaledDown };
                let (count, cause) = (live::replicas(to, role), cause.as_a_change());
                Self::new(code, format!("From {from} to {count}, {cause}.")).at(stage)
            }
            Reason::ShedToLimits { stage, replicas } => {
                let message = format!("Down to {replicas} replicas, to keep to the limits.");
                Self::new(Code::ScaledDown, message).at(stage)
            }
            Reason::Reconfigured { stage, model, hardware, batch, motive } => {
                let message = format!("Run `{model}` on `{hardware}` at batch {batch}: {motive}.");
                Self::new(Code::Reconfigured, message).at(stage)
            }
            Reason::SwitchedAway { stage, model, replicas, rate_rps } => {
                let message = format!(
                    "Serve `{model}`, the most accurate variant that {replicas} ready replicas \
                     carry at {} requests a second.",
                    brief(rate_rps)
                );
                Self::new(Code::Switched, message).at(stage)
            }
            Reason::SwitchedBack { stage, model } => {
                let message =
                    format!("Back to `{model}`: the ready replicas carry the load with it.");
                Self::new(Code::Switched, message).at(stage)
            }
            Reason::Drained { stage, model, hardware } => {
                let message =
                    format!("`{model}` on `{hardware}` is drained: its successor is ready.");
                Self::new(Code::Drained, message).at(stage)
            }
            Reason::ReplacedGradually { stage, model, hardware } => {
                let message = format!(
                    "The limits leave no room for an overlap, so `{model}` on `{hardware}` is \
                     replaced a few at a time."
                );
                Self::new(Code::Drained, message).at(stage)
            }
            Reason::RiseIgnored { stage, present, ignored, asked, tolerance } => {
                let message = format!(
                    "The rise from {present} to {ignored} replicas was ignored, so {asked} are \
                     asked for: an HPA acts only on a change of over {}%.",
                    brief(100.0 * tolerance)
                );
                Self::new(Code::AdviceNotApplied, message).at(stage)
            }
            Reason::OldPoolInUse { stage, model, hardware } => {
                let message = format!(
                    "Callers still use `{model}` on `{hardware}`, so that is sized for the load."
                );
                Self::new(Code::AdviceNotApplied, message).at(stage)
            }
            Reason::OverrideExpired => {
                Self::new(Code::Override, "The manual override has expired.")
            }
            Reason::FollowsWhatRuns => {
                let message = "The pools follow what is running and ready, within the bounds.";
                Self::new(Code::Held, message)
            }
            Reason::Live(reason) => reason.into(),
            Reason::Mix(reason) => reason.into(),
            Reason::Budget(reason) => reason.into(),
            Reason::Backlog { stage, requests } => {
                let message =
                    format!("A backlog of {} requests adds to its load.", requests.round());
                Self::new(Code::Backlog, message).at(stage)
            }
            Reason::HardwareAvoided { stage, hardware } => {
                let message = format!(
                    "Replicas on `{hardware}` stayed pending, so other hardware is used where \
                     there is any."
                );
                Self::new(Code::Pending, message).at(stage)
            }
            Reason::OldVariantInUse { stage, model } => {
                let message =
                    format!("Callers still use `{model}`, so the replica count is for that.");
                Self::new(Code::AdviceNotApplied, message).at(stage)
            }
            Reason::PodsUnseen { stage } => {
                Self::new(Code::Held, "No fresh report shows its pods, so no old pool is drained.")
                    .at(stage)
            }
            Reason::ZeroRefused { stage } => {
                let message = "Scale to zero is refused: the rate counts completions, so nothing \
                               would wake the stage.";
                Self::new(Code::Held, message).at(stage)
            }
            Reason::CompletionsDistrusted => {
                let message = "The rate counts completions and the servers are in trouble, so \
                               nothing shrinks.";
                Self::new(Code::Held, message)
            }
            Reason::NoRate => {
                Self::new(Code::NoData, "There is no data on the rate, so the sizes are held.")
            }
            Reason::StaleRate { age_s } => {
                let message = format!(
                    "There is no fresh data: reports of the rate have stopped, and the newest is \
                     {} old. Until one comes, the load changes no size.",
                    coarse_age(age_s)
                );
                Self::new(Code::NoData, message)
            }
            Reason::SizedForThroughput { fastest_ms, slo_ms } => {
                let message = format!(
                    "Infeasible: the fastest path takes {} ms and the SLO is {slo_ms} ms, so the \
                     stages are sized for throughput.",
                    brief(fastest_ms)
                );
                Self::new(Code::Infeasible, message)
            }
            Reason::ShortOfCapacity { unserved_rps } => {
                let message = format!(
                    "Infeasible within the limits: {} requests a second are left unserved.",
                    brief(unserved_rps)
                );
                Self::new(Code::Infeasible, message)
            }
            Reason::SloOutOfReach => {
                let message = "Infeasible: within the limits, no size holds the SLO at this rate.";
                Self::new(Code::Infeasible, message)
            }
            Reason::OverrideInForce { until, is_clamped } => {
                let until = live::time(until);
                let how =
                    if is_clamped { ", within `min_replicas` and `max_replicas`" } else { "" };
                let message = format!("A manual override is in force until {until}{how}.");
                Self::new(Code::Override, message)
            }
            Reason::OverrideIgnored { cause } => {
                let message = format!(
                    "The manual override no longer fits the pipeline and is ignored: {cause}."
                );
                Self::new(Code::Override, message)
            }
            Reason::Stalled { cause } => {
                let message = format!("It is not being decided, so the sizes are held: {cause}.");
                Self::new(Code::Stalled, message)
            }
        }
    }
}

impl Display for Totals {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "a cost of {} an hour", self.cost_per_hour)?;
        if let Some(watts) = self.power_w {
            write!(out, " and {} W", brief(watts))?;
        }
        if let Some(accuracy) = self.accuracy {
            write!(out, " at an accuracy of {}", brief(accuracy))?;
        }
        Ok(())
    }
}

impl Display for Omission {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::Price { hardware, priced_as } => {
                write!(out, "hardware `{hardware}` has no price; ")?;
                match priced_as {
                    Some(other) => write!(out, "`{other}` has one, but is spelt differently"),
                    None => write!(out, "give it a `cost_per_hour`"),
                }
            }
            Self::Lengths { model } => {
                write!(out, "model `{model}` has benchmarks, so its stage needs `lengths`")
            }
            Self::Benchmark { model } => {
                write!(out, "model `{model}` has no benchmark on the stage's hardware, ")?;
                write!(out, "which a stage with `lengths` needs; add one")
            }
            Self::KvCache { model, hardware, kv_tokens, request_tokens } => {
                write!(
                    out,
                    "the KV cache of `{model}` on `{hardware}` holds {kv_tokens} tokens, "
                )?;
                write!(out, "and one request in a hundred has {request_tokens} or more")
            }
            Self::Profile { model, input, measured_inputs } => {
                write!(out, "model `{model}` has no successful measurement ")?;
                write!(out, "on the stage's hardware; add one")?;
                match input {
                    Some(input) => write!(out, " with the input `{input}`"),
                    None if measured_inputs.is_empty() => Ok(()),
                    None => {
                        write!(out, ", or set `input` to one of {}", measured_inputs.join(", "))
                    }
                }
            }
        }
    }
}

impl Display for Motive {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::NothingUsable => {
                write!(out, "no configuration that the pipeline allows was running")
            }
            Self::Overloaded => {
                write!(out, "what ran cannot carry the load within the SLO and the limits")
            }
            Self::BetterForGoal => write!(out, "it has stayed better for the pipeline's goal"),
            Self::Saves { per_hour } => {
                write!(out, "it saves {} an hour, which pays for the overlap", brief(*per_hour))
            }
        }
    }
}

/// Coarse, because each new wording is a state to store.
fn coarse_age(seconds: f64) -> String {
    match (seconds / 60.0) as u64 {
        0 => "under a minute".to_owned(),
        1 => "a minute".to_owned(),
        minutes @ 2..120 => format!("{minutes} minutes"),
        minutes => format!("{} hours", minutes / 60),
    }
}
