//! How long a request spends at one queue, on average and at a percentile.
//!
//! `rarity` is minus the logarithm of a probability: 1 is about the mean, and 4.6 the 99th
//! percentile. The forms are those of queueing theory; the factors were fitted to the simulator.

use super::queue::Queue;

pub fn mean_latency(queue: &Queue) -> f64 {
    let any_wait = queue.wait_chance * queue.group.queues_reached;
    let rarity = 0.69 + 0.26 * queue.utilization() + any_wait.max(1.0).ln();
    let items = queue.group.largest_share(0.5);
    let free_ms = unhindered(queue, items, None);
    let waited_ms = delayed(queue, items, rarity).0.max(free_ms);
    // The expected largest of several lognormal service times.
    let luck = if queue.spread > 0.0 {
        queue.batches_per_request().ln().sqrt() * queue.spread
    } else {
        0.0
    };
    free_ms
        + any_wait.min(1.0) * (waited_ms - free_ms)
        + luck * queue.latency_ms(queue.typical_batch)
}

/// The latency that a share `tail` of requests exceed, and the size of such a request's batch.
pub fn tail_latency(queue: &Queue, tail: f64, in_a_chain: bool) -> (f64, f64) {
    let overall_rarity = -tail.ln();
    let items = queue.group.largest_share(overall_rarity);
    let free_ms = unhindered(queue, items, Some(overall_rarity));
    let mut odds = queue.wait_chance * queue.group.queues_reached / tail;
    // Waits too rare to show at one stage still add up over several, or with a slow batch.
    let blur = match in_a_chain || queue.spread > 0.05 {
        true => 1.0,
        false if queue.max_batch > 1.0 => 0.3,
        false => 0.0,
    };
    odds += blur * (1.0 - queue.wait_chance);
    if odds <= 1.0 {
        return (free_ms, items);
    }
    let rarity = odds.ln();
    // The formulas are least sure far out in the tail of a busy queue, so that is stretched.
    let caution = 1.0 + rarity * (0.005 + 0.015 * queue.utilization().powi(4));
    let (waited_ms, batch) = delayed(queue, items, rarity * caution);
    (waited_ms.max(free_ms), batch)
}

/// The latency of `items` that find the replicas free: the mean, or at a `rarity`.
fn unhindered(queue: &Queue, items: f64, rarity: Option<f64>) -> f64 {
    let later_batches_ms = match queue.group.scatter > 0.0 {
        true => overhang_ms(queue, items),
        false => ((items / (queue.max_batch * queue.servers)).ceil() - 1.0) * queue.busy_ms(items),
    };
    let together = queue.group.together;
    let fills_batches = queue.group.scatter == 0.0 && together % queue.max_batch == 0.0;
    if queue.batch_wait_ms == 0.0 || queue.max_batch == 1.0 || fills_batches {
        return queue.latency_ms(items) + later_batches_ms;
    }
    let arrivals_to_fill =
        (queue.max_batch / together).ceil() - if together > 1.0 { 0.5 } else { 1.0 };
    let gap_ms = together / queue.items_per_ms;
    let (fill_ms, batch) = match rarity {
        None => {
            let timed_out_ms =
                queue.batch_wait_ms * (1.0 + together / queue.idle_batch).min(2.0) / 2.0;
            (timed_out_ms.min(gap_ms * arrivals_to_fill / 2.0), queue.idle_batch)
        }
        Some(rarity) => {
            let slow_fill_ms =
                gap_ms * (1.1 * arrivals_to_fill + rarity * arrivals_to_fill.min(1.0));
            let crowd =
                1.75 * (rarity * queue.items_per_ms * queue.batch_wait_ms * together).sqrt();
            (slow_fill_ms.min(queue.batch_wait_ms), queue.idle_batch + crowd)
        }
    };
    fill_ms + queue.latency_ms(batch.max(items)) + later_batches_ms.max(overhang_ms(queue, items))
}

/// The latency of `items` that have to wait, and the size of their batch.
fn delayed(queue: &Queue, items: f64, rarity: f64) -> (f64, f64) {
    let wait_ms = wait_ms(queue, rarity);
    // A long wait means a large batch: it holds what came before, and what came meanwhile.
    let meanwhile = queue.items_per_ms * wait_ms;
    let before = 0.53 * (queue.typical_batch - queue.idle_batch) * rarity.min(1.0);
    let luck = (0.61 * rarity - 0.87) * meanwhile.min(queue.group.together);
    let company = (before + (0.81 + 0.75 * queue.fixed_share) * meanwhile + luck).max(0.0);
    // Where that is about the room left in the batch, it is often less and never more.
    let room = (queue.max_batch - items).max(0.0);
    let (less, more) = (company.min(room), company.max(room).max(1e-9));
    let batch = (items + less * (1.0 - 0.15 * less / more)).min(queue.max_batch);
    (wait_ms + queue.latency_ms(batch) + overhang_ms(queue, items), batch)
}

/// The longer of two waits: for the next free replica, or behind a backlog of full batches.
fn wait_ms(queue: &Queue, rarity: f64) -> f64 {
    let Queue { max_batch, typical_batch, item_ms, fixed_share, .. } = *queue;
    let together = queue.group.together;
    let rush_batch = rush_batch(queue, rarity);
    let next_free_ms =
        0.84 * queue.busy_ms(rush_batch) * (1.0 - (-1.88 * rarity / staggered(queue)).exp());

    let utilization = queue.utilization();
    let variability =
        queue.service_variance * rush_batch * utilization / (2.0 * (1.0 - utilization));
    let backlog_ms =
        item_ms * (rarity * (together / queue.backlog_decay + 1.1 * variability) + 0.3 * together);
    // The batch under way comes on top of a backlog, and spare room in batches absorbs some of it.
    let under_way = (1.0 - 1.0 / max_batch) * (1.15 * fixed_share + 0.37 - 1.3 / max_batch.sqrt());
    let absorbed_ms = 0.27 * (max_batch - typical_batch) * item_ms;
    let behind_backlog_ms = backlog_ms + under_way * next_free_ms - absorbed_ms;
    next_free_ms.max(behind_backlog_ms * (10.0 * rarity).min(1.0))
}

/// The batch size in a rush. A long batch gathers a large next one, so a rush carries over.
fn rush_batch(queue: &Queue, rarity: f64) -> f64 {
    let Queue { typical_batch, servers, .. } = *queue;
    let together = queue.group.together;
    let persistence = (0.49 + 1.13 / servers.sqrt()
        - 1.15 * together.min(typical_batch) / typical_batch)
        .max(0.0);
    let mut batch = typical_batch + persistence * rarity * together / (servers * queue.rush_decay);
    if queue.spread > 0.0 {
        // With spread, what carries over is a random factor, which gives a power-law tail.
        let exponent = 1.0 - 2.0 * queue.carry_over.ln() * servers / queue.spread.powi(2);
        batch *= (0.85 * rarity / exponent).exp();
    }
    batch.min(queue.max_batch)
}

/// How many replicas finish at independent times. Those that batch from one queue fall into
/// step, most of all when their batches are nearly full and all take about as long.
fn staggered(queue: &Queue) -> f64 {
    let batching = 1.0 - queue.idle_batch / queue.typical_batch;
    let alike = queue.fixed_share * queue.typical_batch / queue.max_batch;
    let in_step = 0.9 * (queue.servers - 1.0) * batching * alike * alike;
    1.0 + (queue.slots() - 1.0) / (1.0 + in_step)
}

/// The time for the items of a request that do not fit into one batch.
fn overhang_ms(queue: &Queue, items: f64) -> f64 {
    (items - queue.max_batch).max(0.0) * queue.item_ms
}
