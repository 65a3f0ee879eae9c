//! From the chain's batches to the latencies of the units in them.
//!
//! Those that arrive during a batch come at uniform times, so each waits a uniform share of that
//! batch, and then takes as long as its own. The distribution is a mix of such uniform pieces.

use super::chain::{Chain, Cycle, Queue};
use super::distribution::{Builder, Distribution, Exponential};

/// The slices in which the time to fill a batch is taken.
const FILL_SLICES: usize = 24;

pub fn latencies(queue: &Queue, chain: &Chain) -> Distribution {
    let own_ms = Vec::from_iter(chain.sizes.iter().map(|&size| queue.service(size).latency_ms));
    let full_ms = queue.service(queue.batch()).latency_ms;
    let mut pieces = Builder::new(own_ms.iter().copied().fold(f64::MAX, f64::min));
    for Cycle { state, duration_ms, served, overflow, .. } in &chain.cycles {
        let share = chain.shares[*state];
        for (units, &own_ms) in served.iter().zip(&own_ms) {
            pieces.add(share * units, own_ms, own_ms + duration_ms);
        }
        if overflow.taken > 0.0 {
            // These are the earliest arrivals, so their waits reach up to the whole batch.
            let least_ms = 2.0 * overflow.taken_wait_ms / overflow.taken - duration_ms;
            pieces.add(share * overflow.taken, full_ms + least_ms.max(0.0), full_ms + duration_ms);
        }
    }
    let mean = |amount: fn(&Cycle) -> f64| -> f64 {
        chain.cycles.iter().map(|cycle| chain.shares[cycle.state] * amount(cycle)).sum()
    };

    // The oldest waits out the batch wait, and the others came during it.
    let timed_out = mean(|cycle| cycle.timed_out);
    for ((&size, &own_ms), share) in chain.sizes.iter().zip(&own_ms).zip(&chain.after_timeout) {
        let longest_ms = own_ms + queue.wait_ms;
        pieces.add(timed_out * share, longest_ms, longest_ms);
        pieces.add(timed_out * share * (size - 1) as f64, own_ms, longest_ms);
    }
    add_filled(&mut pieces, queue, mean(|cycle| cycle.filled));

    let left = mean(|cycle| cycle.overflow.left);
    let wait_ms = mean(|cycle| cycle.overflow.left_wait_ms) / left.max(f64::MIN_POSITIVE);
    pieces.build(Exponential {
        amount: left,
        mean_ms: wait_ms + batch_after_backlog_ms(queue, chain),
        decay_per_ms: chain.backlog.decay_per_ms,
    })
}

/// Those that were left behind go with what arrives during a full batch. The slow ones among them
/// come in a rush, so one deviation is added.
fn batch_after_backlog_ms(queue: &Queue, chain: &Chain) -> f64 {
    let arrivals = queue.rate * queue.service(queue.batch()).busy_ms;
    let size = (chain.backlog.mean_length + arrivals + arrivals.sqrt()).round() as usize;
    queue.service(size.clamp(1, queue.batch())).latency_ms
}

/// Batches that an idle replica starts because they are full. The first unit has waited for B - 1
/// more, which takes a gamma-distributed time, cut off at the batch wait.
fn add_filled(pieces: &mut Builder, queue: &Queue, batches: f64) {
    let (full, others) = (queue.service(queue.batch()), (queue.batch() - 1) as f64);
    let own_ms = full.latency_ms;
    pieces.add(batches, own_ms, own_ms);
    if others == 0.0 || queue.wait_ms == 0.0 {
        return;
    }
    let (mean_ms, deviation_ms) = (others / queue.rate, others.sqrt() / queue.rate);
    let to_ms = queue.wait_ms.min(mean_ms + 9.0 * deviation_ms);
    let from_ms = (to_ms.min(mean_ms) - 5.0 * deviation_ms.min(to_ms / others.sqrt())).max(0.0);
    let slice_ms = (to_ms - from_ms) / FILL_SLICES as f64;
    let times: [f64; FILL_SLICES] =
        std::array::from_fn(|at| from_ms + slice_ms * (at as f64 + 0.5));
    // A batch that fills sooner than the last one ends does not find the replica idle, unless its
    // first unit came that much later.
    let log_density = |ms: f64| (others - 1.0) * ms.ln() - queue.rate * ms.max(full.busy_ms);
    let peak = times.map(log_density).into_iter().fold(f64::MIN, f64::max);
    let weights = times.map(|ms| (log_density(ms) - peak).exp());
    let scale = batches / weights.iter().sum::<f64>();
    for (fill_ms, weight) in times.into_iter().zip(weights) {
        let first_ms = own_ms + fill_ms;
        pieces.add(scale * weight, first_ms - slice_ms / 2.0, first_ms + slice_ms / 2.0);
        pieces.add(scale * weight * (others - 1.0), own_ms, first_ms);
    }
}
