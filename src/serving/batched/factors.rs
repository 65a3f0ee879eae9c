//! Every fitted number of the latency model.
//!
//! `cargo bench --bench suite -- refit` fits them to seeded simulations, starting from the first
//! guess of each, and reports the error on simulations that it held out. The model is monotone in
//! the number of replicas for any positive values, so long as the odds' margin stays below 2.

/// Declares each factor once: what it is for, its first guess, and its fitted value.
macro_rules! factors {
    ($($(#[$doc:meta])* $name:ident: $guess:literal => $fitted:literal,)*) => {
        #[derive(Debug, Clone, Copy)]
        pub struct Factors {
            $($(#[$doc])* pub $name: f64,)*
        }

        impl Factors {
            pub const GUESSED: Self = Self { $($name: $guess,)* };
            pub const FITTED: Self = Self { $($name: $fitted,)* };

            pub fn each_mut(&mut self) -> Vec<(&'static str, &mut f64)> {
                vec![$((stringify!($name), &mut self.$name),)*]
            }
        }
    };
}

factors! {
    // For every stage.

    /// The share by which the load is raised. Near saturation, the chance of one hour shows.
    load_margin: 0.004 => 0.0049,
    /// The share by which the tail is raised.
    latency_margin: 0.01 => 0.0073,
    /// The weight of a slow batch beside the wait for it.
    slow_batch: 1.0 => 1.0346,
    /// How seldom the two come together: 0 is always, and 1 is independently.
    slow_batch_independence: 1.0 => 0.9351,

    // For stages on a path.

    /// The delay that a large batch causes later, as a share of the time that it took to arrive.
    burst: 0.2 => 0.1383,
    /// It falls as this power of the batch's share of all that arrives during it.
    burst_dilution: 0.5 => 0.2423,
    /// It grows as the number of later stages to this power.
    burst_reach: 0.5 => 0.5684,

    // For a queue that replicas share.

    /// The share by which the latency of a request that waits is raised.
    pool_margin: 0.02 => 0.0193,
    /// Added to the odds of waiting, against those allowed, so that rare waits show early.
    wait_odds_margin: 0.3 => 0.7800,
    /// The share of its bursts that is counted, as a later pool allows for them itself.
    pool_burst: 0.5 => 0.5004,
    /// How much the odds of waiting rise when batching replicas are nearly always busy.
    recurrence: 1.0 => 1.0089,
    /// The power of their load by which that sets in.
    recurrence_onset: 8.0 => 6.1115,
    /// The share of an earlier stage's burst that waits in a saturated pool.
    burst_backlog: 0.3 => 0.2691,
    /// The power of utilisation by which that sets in.
    burst_onset: 20.0 => 27.1807,
    /// The surprisal whose wait stands for the mean wait.
    mean_surprisal: 0.8 => 1.5669,
    /// The deviations by which arrivals exceed their mean in a peak.
    peak_deviations: 0.5 => 0.6261,
    /// The power by which saturation rises, once replicas cannot keep up in idle batches.
    saturation_shape: 0.5 => 0.5913,
    /// Stretches the wait for the next free replica.
    next_free: 1.0 => 0.8190,
    /// The wait for replicas that are in step, in batches.
    lockstep: 1.0 => 1.5651,
    /// The power by which that falls as large batches take longer than small ones.
    lockstep_flatness: 0.5 => 0.7113,
    /// The rate at which it falls with spread.
    lockstep_breakup: 5.0 => 10.9588,
    /// The longest gap between two starts, as a share of a batch's time.
    long_gap: 0.5 => 1.0072,
    /// How soon, with surprisal, a request that waits falls into such a gap.
    gap_onset: 2.0 => 0.9493,
    /// The deviations by which its arrivals exceed their mean.
    batch_deviations: 1.0 => 0.4843,
    /// The same for the arrivals during a batch wait.
    timeout_deviations: 2.0 => 3.2911,
    /// Arrivals that a slow filling of a batch lacks, for each unit of surprisal.
    slow_fill: 1.0 => 0.9260,
    /// Stretches the backlog.
    backlog: 1.0 => 0.9576,
    /// The weight of spread in it.
    backlog_spread: 1.0 => 0.4882,
    /// The share of a request that stands before its last item.
    backlog_group: 0.4 => 0.4481,
    /// The weight of the wait for a free replica beside a backlog.
    wait_beside_backlog: 1.0 => 1.0614,
    /// How seldom the two come together: 0 is always, and 1 is independently.
    backlog_independence: 0.5 => 0.7304,
    /// The same for replicas that are in step.
    lockstep_independence: 0.3 => 0.6451,
    /// The weight of a batch's spare room against a backlog.
    spare_room: 2.0 => 6.2277,
    /// How far a slow batch's size is from the usual one towards the one at the tail.
    slow_batch_size: 0.3 => 0.7106,
}
