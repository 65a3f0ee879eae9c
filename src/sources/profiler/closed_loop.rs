//! One benchmark of a language model: each client sends its next request when the last is answered.
//!
//! As in `vllm bench serve`, the clients start together on an idle server and every request counts,
//! so that one simulation of a benchmark describes both.

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use futures_util::{StreamExt, stream};
use indicatif::ProgressBar;
use rand::SeedableRng;

use crate::base::numbers::{brief, mean, median, quantile};
use crate::catalog::Benchmark;
use crate::catalog::engine_profile::QUANTILES;
use crate::clients::openai::{Completion, OpenAiServer};
use crate::engine::Tokens;
use crate::simulator::Random;

/// Ordinary tokens in the common vocabularies, which have 32,000 or more, and keep their special
/// ones in the first thousand or at the end.
const TOKEN_IDS: Range<u32> = 1000..10_000;
/// A warm-up compiles kernels and grows buffers, for which a few steps of decoding are enough.
const WARM_UP_OUTPUT_TOKENS: u32 = 16;
/// Far longer than a working server takes to end one request or another, even on a CPU.
const STALL: Duration = Duration::from_secs(600);

/// A request that spends nearly all its time decoding.
const PROBE: Tokens = Tokens { prompt: 8, output: 48 };
/// A cold server or a busy client can spoil a probe or two.
const PROBE_TRIES: usize = 3;
/// When tokens come as they are made, the typical gap times the number of gaps is most of the
/// probe's time. When they come in bursts, it is next to nothing.
const LEAST_STREAMED_SHARE: f64 = 0.05;

/// Refuses a stream that is held back on its way, whose first token would look late.
pub async fn check_streaming(server: &OpenAiServer, progress: &ProgressBar) -> anyhow::Result<()> {
    progress.set_message("checking that the server streams");
    for _ in 0..PROBE_TRIES {
        if send_all(server, vec![PROBE], 1, progress).await?.iter().all(was_streamed) {
            return Ok(());
        }
    }
    bail!(
        "the tokens come in bursts and not as they are made, so the first cannot be timed; give \
         the replica's own address, or turn off buffering in the proxy before it"
    )
}

fn was_streamed(completion: &Completion) -> bool {
    let gaps_ms = completion.arrivals_ms.windows(2).map(|pair| pair[1] - pair[0]);
    let streamed_ms = gaps_ms.len() as f64 * median(gaps_ms).unwrap_or(0.0);
    streamed_ms >= LEAST_STREAMED_SHARE * completion.latency_ms()
}

/// Warms the server up, runs `setting`, and returns it with its results.
pub async fn measure(
    server: &OpenAiServer,
    setting: Benchmark,
    progress: &ProgressBar,
) -> anyhow::Result<Benchmark> {
    let clients = setting.concurrency.unwrap_or(1) as usize;
    let count = setting.requests.map_or(clients, |requests| requests as usize);
    let (lengths, mut random) = (setting.lengths(), Random::seed_from_u64(0));

    let mut warm_up = lengths.deal(clients, &mut random);
    warm_up.iter_mut().for_each(|tokens| tokens.output = tokens.output.min(WARM_UP_OUTPUT_TOKENS));
    progress.set_message("warming up");
    send_all(server, warm_up, clients, progress).await?;

    let requests = lengths.deal(count, &mut random);
    progress.set_message("measuring");
    let began = Instant::now();
    let completions = send_all(server, requests, clients, progress).await?;
    Ok(with_results(setting, &completions, began.elapsed()))
}

/// Keeps `clients` requests in flight until all are answered. The first failure ends it.
async fn send_all(
    server: &OpenAiServer,
    requests: Vec<Tokens>,
    clients: usize,
    progress: &ProgressBar,
) -> anyhow::Result<Vec<Completion>> {
    progress.set_position(0);
    progress.set_length(requests.len() as u64);
    // A task each, so that reading one stream does not hold up the clock of another.
    let start = |tokens: Tokens| {
        let server = server.clone();
        tokio::spawn(async move { server.complete(&prompt(tokens.prompt), tokens.output).await })
    };
    let mut answers = stream::iter(requests).map(start).buffer_unordered(clients);
    let mut completions = Vec::new();
    let stalled = || format!("the server has ended no request in {} s", STALL.as_secs());
    while let Some(task) =
        tokio::time::timeout(STALL, answers.next()).await.with_context(stalled)?
    {
        completions.push(task??);
        progress.inc(1);
    }
    Ok(completions)
}

/// Random tokens that no prefix cache holds. First tokens are taken in turn, so that prompts differ
/// from their very start, and the rest are unseeded, so that a second command repeats none.
fn prompt(length: u32) -> Vec<u32> {
    static TURN: LazyLock<AtomicU32> = LazyLock::new(|| rand::random_range(TOKEN_IDS).into());
    let first = TOKEN_IDS.start + TURN.fetch_add(1, Ordering::Relaxed) % TOKEN_IDS.len() as u32;
    std::iter::once(first).chain((1..length).map(|_| rand::random_range(TOKEN_IDS))).collect()
}

fn with_results(mut run: Benchmark, completions: &[Completion], duration: Duration) -> Benchmark {
    let times_ms: [Vec<f64>; 3] = [
        completions.iter().map(Completion::ttft_ms).collect(),
        completions.iter().filter_map(Completion::tpot_ms).collect(),
        completions.iter().map(Completion::latency_ms).collect(),
    ];
    for ([average, p50, p90, p99], mut times_ms) in run.times_mut().into_iter().zip(times_ms) {
        *average = mean(times_ms.iter().copied()).map(brief);
        [*p50, *p90, *p99] = QUANTILES.map(|share| quantile(&mut times_ms, share).map(brief));
    }
    run.throughput_rps = Some(brief(completions.len() as f64 / duration.as_secs_f64()));
    run
}

#[cfg(test)]
mod tests {
    use super::*;

    fn completion(output_tokens: u32, arrivals_ms: &[f64]) -> Completion {
        Completion { output_tokens, arrivals_ms: arrivals_ms.to_vec() }
    }

    #[test]
    fn tpot_is_each_requests_mean_gap_however_its_tokens_were_grouped() {
        let completions = [
            completion(3, &[10.0, 11.0, 30.0]),
            completion(5, &[20.0, 100.0]),
            completion(1, &[60.0]),
        ];
        let run = with_results(Benchmark::default(), &completions, Duration::from_secs(2));
        let expected =
            [[30.0, 20.0, 60.0, 60.0], [15.0, 10.0, 20.0, 20.0], [63.33, 60.0, 100.0, 100.0]];
        assert_eq!(run.times(), expected.map(|row| row.map(Some)));
        assert_eq!(run.throughput_rps, Some(1.5));
    }

    #[test]
    fn tokens_that_come_in_bursts_were_not_streamed() {
        assert!(was_streamed(&completion(4, &[50.0, 60.0, 70.0, 80.0])));
        assert!(!was_streamed(&completion(4, &[80.0])));
        assert!(!was_streamed(&completion(4, &[80.0, 80.01, 80.02, 80.03])));
        assert!(!was_streamed(&completion(6, &[30.0, 30.01, 30.02, 60.0, 60.01, 60.02])));
    }
}
