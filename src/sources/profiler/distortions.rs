//! Two habits of servers make a client's time something other than the model's: answering from a
//! cache, and waiting for a batch to fill. Both are looked for before anything is stored.

use std::time::Duration;

use anyhow::{bail, ensure};
use rand::SeedableRng;

use super::{Inputs, WARM_UP_REQUESTS};
use crate::base::numbers::{brief, median};
use crate::clients::inference::{InferenceServer, Payload};
use crate::simulator::Random;

/// Each comparison is of the medians of this many requests.
const TRIALS: usize = 5;
/// A difference under this is within the noise of timers and threads.
const NOISE_MS: f64 = 2.0;
/// How far into a first request's time a second is sent, as shares of it.
const HEAD_STARTS: [f64; 2] = [0.5, 0.2];

pub const HOW_TO_STOP_WAITING: &str = "turn the wait off while you profile (Triton's \
    `max_queue_delay_microseconds`, MLServer's `max_batch_time`), and give it to the stage as \
    `batch_wait_ms`";

/// Passes if the server cannot serve `batch` at all: measuring it will say why.
pub async fn check(server: &InferenceServer, inputs: &Inputs, batch: u32) -> anyhow::Result<()> {
    let cached = "the server answers repeated requests from a cache; turn it off while you profile";
    ensure!(!server.says_it_caches().await, cached);
    let request = inputs.request(batch)?;
    let mut alone_ms = Vec::new();
    for _ in 0..WARM_UP_REQUESTS + TRIALS {
        let Some(ms) = time_ms(server, &request).await? else { return Ok(()) };
        alone_ms.push(ms);
    }
    let fastest_ms = alone_ms.iter().copied().fold(f64::INFINITY, f64::min);
    if let Some((new_ms, again_ms)) = new_and_again_ms(server, inputs, batch).await?
        && again_ms < 0.5 * new_ms
        && again_ms < new_ms - NOISE_MS
    {
        bail!("{cached}: a new one takes {} ms, and {} ms again", brief(new_ms), brief(again_ms));
    }
    for head_start_ms in HEAD_STARTS.map(|share| share * fastest_ms) {
        // If the first waits, the second joins its batch and saves the head start. If the first
        // runs at once, the second can only be slower than it is alone.
        if head_start_ms > 2.0 * NOISE_MS
            && let Some(second_ms) = second_ms(server, &request, head_start_ms).await?
            && second_ms < fastest_ms - 0.5 * head_start_ms
        {
            bail!(
                "the server waits for batches to fill: a request takes {} ms alone, and {} ms just \
                 after another; {HOW_TO_STOP_WAITING}",
                brief(fastest_ms),
                brief(second_ms)
            );
        }
    }
    Ok(())
}

/// Whether a larger batch took so much less than a smaller that the smaller must have waited.
pub fn shows_a_wait(smaller_ms: f64, larger_ms: f64) -> bool {
    larger_ms < 0.67 * smaller_ms && larger_ms < smaller_ms - NOISE_MS
}

async fn time_ms(server: &InferenceServer, request: &Payload) -> anyhow::Result<Option<f64>> {
    Ok(server.infer(request).await?.ok().map(|time| 1000.0 * time.as_secs_f64()))
}

/// The time of a request that the server has not seen, and of the same request again. None if it
/// refuses the changed inputs.
async fn new_and_again_ms(
    server: &InferenceServer,
    inputs: &Inputs,
    batch: u32,
) -> anyhow::Result<Option<(f64, f64)>> {
    // An earlier run's requests may still be in the cache.
    let mut random = Random::seed_from_u64(chrono::Utc::now().timestamp_micros() as u64);
    let (mut new_ms, mut again_ms) = (Vec::new(), Vec::new());
    for _ in 0..TRIALS {
        let request = inputs.varied(&mut random).request(batch)?;
        let Some(ms) = time_ms(server, &request).await? else { return Ok(None) };
        new_ms.push(ms);
        again_ms.extend(time_ms(server, &request).await?);
    }
    Ok(median(new_ms).zip(median(again_ms)))
}

/// The time of a request that is sent while another is under way.
async fn second_ms(
    server: &InferenceServer,
    request: &Payload,
    head_start_ms: f64,
) -> anyhow::Result<Option<f64>> {
    let mut times_ms = Vec::new();
    for _ in 0..TRIALS {
        let later = async {
            tokio::time::sleep(Duration::from_secs_f64(head_start_ms / 1000.0)).await;
            time_ms(server, request).await
        };
        times_ms.extend(tokio::try_join!(time_ms(server, request), later)?.1);
    }
    Ok(median(times_ms))
}
