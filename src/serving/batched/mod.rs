//! The latency of a server that runs whole batches. docs/queueing.md explains the model.

mod group;
mod queue;
mod server;
mod wait;

pub use server::Batched;

use super::{Prediction, Queueing, Workload};
use crate::base::numbers::{bisect, normal_score};
use crate::catalog::profile::Curve;
use group::Group;
use queue::Queue;

/// A batch reaches the next stage all at once, so its items queue behind each other there. That
/// costs about this share of the time they took to arrive: for a typical batch, and for what a
/// batch at the tail has on top.
const BURST_SHARE: f64 = 0.33;
const TAIL_BURST_SHARE: f64 = 0.22;
/// The fitted formulas fall up to this much short on ordinary stages.
const MARGIN: f64 = 0.012;
/// The further margin at full utilisation. It fades to a twentieth of this at 90%.
const STRAIN: f64 = 0.15;

pub fn predict(curve: &Curve, batch: u32, replicas: u32, load: &Workload) -> Prediction {
    let (size, throughput_rps) = (f64::from(batch), curve.throughput_rps(batch));
    if replicas < load.fewest_replicas(throughput_rps) {
        return Prediction {
            mean_ms: f64::INFINITY,
            tail_ms: f64::INFINITY,
            busy: 1.0,
            mean_batch: size,
        };
    }
    let replicas = f64::from(replicas.max(1));
    if load.queueing == Queueing::None {
        let latency_ms = curve.at(size).latency_ms;
        let busy = load.items_rps / (replicas * throughput_rps);
        return Prediction { mean_ms: latency_ms, tail_ms: latency_ms, busy, mean_batch: size };
    }
    // The formulas look at a typical batch, which on a staircase says little of those around it.
    let smooth = curve.over_steps(size);
    let curve = smooth.as_ref().unwrap_or(curve);
    let queues = if load.queueing == Queueing::Shared { 1.0 } else { replicas };
    let group = Group::new(load.group, queues);
    // An idle stage is the limit of a nearly idle one.
    let items_per_ms = (load.items_rps / 1000.0 / queues).max(1e-15);
    let queue = Queue::new(curve, size, replicas / queues, items_per_ms, group, load.batch_wait_ms);

    let in_a_chain = load.has_parents || load.stages_after > 0;
    let mut mean_ms = wait::mean_latency(&queue);
    let (steady_tail_ms, tail_batch) = wait::tail_latency(&queue, load.tail, in_a_chain);
    let slow_batch_ms = slow_batch_excess(&queue, tail_batch, load.tail);
    let queue_excess_ms = (steady_tail_ms - mean_ms).max(0.0);
    let mut tail_ms = steady_tail_ms.min(mean_ms) + combine(queue_excess_ms, slow_batch_ms);
    // Later stages serve a burst as one batch and so pass it on.
    let reach = f64::from(load.stages_after).sqrt();
    if load.stages_after > 0 {
        let arrival_ms = |items: f64| {
            let longest_ms = queue.latency_ms(size) + load.batch_wait_ms;
            reach * (items.max(0.0) / (items_per_ms * queues)).min(longest_ms)
        };
        let usual_ms = BURST_SHARE * arrival_ms(queue.typical_batch - group.together);
        mean_ms += usual_ms;
        tail_ms += usual_ms + TAIL_BURST_SHARE * arrival_ms(tail_batch - queue.typical_batch);
    }
    // A stage that never queues has no error to allow for.
    tail_ms += MARGIN * tail_ms.min(10.0 * (tail_ms - queue.latency_ms(1.0)).max(0.0));
    // Near saturation the smallest error in a profile, or the luck of an hour, shows in
    // the latency.
    let strain = 1.0 + STRAIN * queue.utilization().powi(30);
    (mean_ms, tail_ms) = (mean_ms * strain, tail_ms * strain);
    if in_a_chain {
        // Near the median, a sum of stages is slower than its parts' own percentiles suggest.
        let share = 0.3 * load.tail + 0.6 * reach * (load.tail.sqrt() - 0.1).max(0.0);
        let body_ms = share * (mean_ms - queue.latency_ms(1.0)).max(0.0);
        (mean_ms, tail_ms) = (mean_ms + body_ms, tail_ms.max(mean_ms) + body_ms);
    }
    Prediction {
        mean_ms: mean_ms.min(tail_ms),
        tail_ms,
        busy: queue.busy(),
        mean_batch: queue.typical_batch,
    }
}

/// The most items a second that the replicas carry within `latency_ms`. `load`'s rate is ignored.
pub fn highest_rate(
    curve: &Curve,
    batch: u32,
    replicas: u32,
    load: &Workload,
    latency_ms: f64,
) -> f64 {
    let fits = |items_rps| {
        predict(curve, batch, replicas, &Workload { items_rps, ..*load }).tail_ms <= latency_ms
    };
    let most = f64::from(replicas) * curve.throughput_rps(batch) * load.max_utilization();
    if fits(most) { most } else { bisect(0.0, most, 1e-3, fits) }
}

/// What the spread of service times adds at the tail: a slow batch of its own, or one ahead.
fn slow_batch_excess(queue: &Queue, tail_batch: f64, tail: f64) -> f64 {
    let sigma = queue.spread;
    if sigma == 0.0 {
        return 0.0;
    }
    let score = normal_score(tail / queue.batches_per_request()).max(0.0);
    let slowdown = ((sigma * (score - sigma / 2.0)).exp() - 1.0).max(0.0);
    let batch = queue.typical_batch + 0.25 * (tail_batch - queue.typical_batch).max(0.0);
    queue.latency_ms(batch) * slowdown * (1.0 + 0.6 * queue.wait_chance / queue.servers)
}

/// Two independent excesses: less than their sum, more than the root of their squares.
fn combine(a: f64, b: f64) -> f64 {
    if b == 0.0 { a } else { (a * a.sqrt() + b * b.sqrt()).powf(2.0 / 3.0) }
}
