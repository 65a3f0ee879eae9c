//! Why a plan or a decision is what it is, as data. `wording` alone turns that into sentences.

mod budget;
mod explanation;
mod language;
mod live;
mod mix;
mod wording;

use chrono::{DateTime, Utc};

pub use budget::{BudgetReason, Precedence};
pub use explanation::{Code, Explanation};
pub use language::{LanguageReason, NextBenchmark};
pub use live::{Basis, LiveReason, SizeCause};
pub use mix::MixReason;

use super::limits::Limit;

#[derive(Debug, Clone, PartialEq)]
pub enum Reason {
    // What a solve came to.
    MostAccurate,
    Cheapest,
    LeastPower,
    BestWeighted,
    PlanUnproven,
    BestEffortUnproven,
    ReplicaRateIgnored,

    // Why no plan fits, or a given one does not.
    SloBelowFastestPath {
        limit: Limit,
        fastest_ms: f64,
        slo_ms: f64,
    },
    /// `key` is that of `max_gpus`, if it has keys.
    LimitBinds {
        limit: Limit,
        key: Option<String>,
        stage: Option<String>,
        value: f64,
        fits_at: f64,
    },
    NoSingleCause,
    LoadUnserved {
        stage: String,
        unserved_rps: f64,
        rate_rps: f64,
    },
    HoldsOnlyUpTo {
        rate_rps: f64,
    },
    LimitBroken(Limit),

    // What a plan passed over, and what it rests on.
    VariantWorse {
        stage: String,
        model: String,
        with_it: Totals,
        chosen: Totals,
    },
    VariantInfeasible {
        stage: String,
        model: String,
        causes: Vec<Reason>,
    },
    LeftOut {
        stage: String,
        omission: Omission,
    },
    ReplicaTooSlow {
        stage: String,
        model: String,
        wanted_rps: f64,
    },
    Estimated {
        stage: String,
        model: String,
        hardware: String,
    },
    GpusUnlimited {
        stage: String,
        hardware: String,
    },
    Language(LanguageReason),

    // Why a decision changed.
    Resized {
        /// The stage's name, and its role if it has one.
        pool: (String, Option<String>),
        from: u32,
        to: u32,
        cause: SizeCause,
    },
    ShedToLimits {
        stage: String,
        replicas: u32,
    },
    Reconfigured {
        stage: String,
        model: String,
        hardware: String,
        batch: u32,
        motive: Motive,
    },
    SwitchedAway {
        stage: String,
        model: String,
        replicas: u32,
        rate_rps: f64,
    },
    SwitchedBack {
        stage: String,
        model: String,
    },
    Drained {
        stage: String,
        model: String,
        hardware: String,
    },
    ReplacedGradually {
        stage: String,
        model: String,
        hardware: String,
    },
    RiseIgnored {
        stage: String,
        present: u32,
        ignored: u32,
        asked: u32,
        tolerance: f64,
    },
    OldPoolInUse {
        stage: String,
        model: String,
        hardware: String,
    },
    OverrideExpired,
    FollowsWhatRuns,

    // What holds for a decision now.
    Live(LiveReason),
    Mix(MixReason),
    Budget(BudgetReason),
    Backlog {
        stage: String,
        requests: f64,
    },
    HardwareAvoided {
        stage: String,
        hardware: String,
    },
    OldVariantInUse {
        stage: String,
        model: String,
    },
    PodsUnseen {
        stage: String,
    },
    ZeroRefused {
        stage: String,
    },
    CompletionsDistrusted,
    NoRate,
    StaleRate {
        age_s: f64,
    },
    SizedForThroughput {
        fastest_ms: f64,
        slo_ms: f64,
    },
    ShortOfCapacity {
        unserved_rps: f64,
    },
    SloOutOfReach,
    OverrideInForce {
        until: DateTime<Utc>,
        is_clamped: bool,
    },
    OverrideIgnored {
        cause: String,
    },
    Stalled {
        cause: String,
    },
}

/// The figures by which two plans are compared.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Totals {
    pub cost_per_hour: f64,
    pub power_w: Option<f64>,
    pub accuracy: Option<f64>,
}

/// What the catalog lacks for a variant or a hardware to be planned with.
#[derive(Debug, Clone, PartialEq)]
pub enum Omission {
    /// `priced_as` is a hardware that has a price, and nearly the same name.
    Price {
        hardware: String,
        priced_as: Option<String>,
    },
    /// `input` is the class that the stage asks for, and `measured_inputs` are the model's.
    Profile {
        model: String,
        input: Option<String>,
        measured_inputs: Vec<String>,
    },
    /// The stage has no `lengths`, and the model has only benchmarks.
    Lengths {
        model: String,
    },
    /// The stage has `lengths`, and the model has no benchmark.
    Benchmark {
        model: String,
    },
    KvCache {
        model: String,
        hardware: String,
        kv_tokens: u32,
        request_tokens: f64,
    },
}

/// Why replicas restart with another configuration.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Motive {
    NothingUsable,
    Overloaded,
    BetterForGoal,
    Saves { per_hour: f64 },
}
