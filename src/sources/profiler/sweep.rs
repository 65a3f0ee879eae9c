//! Chooses the few benchmarks that tell the most about a language model's server.
//!
//! The time of a step grows with the sequences that decode, their context, and the prompt tokens
//! in it. At one pair of lengths these rise together, and no fit can tell them apart. So there are
//! three pairs: one that is mostly prefill, one that is mostly decoding, and the one between. Each
//! goes up a ladder of clients until the server is saturated, since plans go no higher than that.

use anyhow::ensure;

use crate::catalog::Benchmark;

/// For a server that does not say. Few models have less.
pub const ASSUMED_CONTEXT_TOKENS: u32 = 4096;
/// Left free in the context, for a start token, rounding, and what servers keep back.
const SPARE_TOKENS: f64 = 8.0;
/// Below this, the three pairs of lengths would be a few tokens each.
const LEAST_CONTEXT_TOKENS: u32 = 128;

/// A prompt and an output that are typical of chat and retrieval.
const DEFAULT_LENGTHS: [f64; 2] = [1024.0, 256.0];
/// As multiples of the central lengths. Attention's share of a prefill shows only in long prompts.
const PREFILL_HEAVY: [f64; 2] = [4.0, 0.25];
/// Long outputs are what makes a run slow, so they are only doubled.
const DECODE_HEAVY: [f64; 2] = [0.25, 2.0];
/// With equal lengths, clients that start together would stay in lockstep.
const LENGTH_SPREAD: f64 = 0.5;

/// Step times are close to linear in the load, so wide rungs lose little. The top one is near
/// vLLM's largest default limit, and under the usual limit of 1,024 open files.
const LADDER: [u32; 6] = [1, 4, 16, 64, 256, 1000];
/// A rung that raises throughput by less than this factor only made the queue longer.
const LEAST_GAIN: f64 = 1.15;
/// Runs with fewer clients send as many requests as this many would, to steady their means.
const LEAST_CLIENTS_COUNTED: u32 = 4;

#[derive(Debug)]
pub struct Sweep {
    /// A setting for each pair of lengths, with no load yet.
    pairs: Vec<Benchmark>,
    ladder: Vec<u32>,
    /// False if the user chose the ladder, which is then run whole.
    stops_at_saturation: bool,
    /// Requests for each client.
    rounds: u32,
}

impl Sweep {
    /// `given` has the names, and any lengths and limits that the user gave. With both lengths and
    /// `clients`, exactly those are run.
    pub fn new(
        given: &Benchmark,
        clients: &[u32],
        rounds: u32,
        context_tokens: Option<u32>,
    ) -> anyhow::Result<Self> {
        let given_lengths = given.prompt_tokens.zip(given.output_tokens).map(<[f64; 2]>::from);
        let at = |[prompt, output]: [f64; 2], spread: f64| Benchmark {
            concurrency: Some(1),
            prompt_tokens: Some(prompt),
            output_tokens: Some(output),
            length_spread: Some(spread),
            ..given.clone()
        };
        at(given_lengths.unwrap_or(DEFAULT_LENGTHS), LENGTH_SPREAD).validate_setting()?;

        let room = room_tokens(context_tokens, given.kv_tokens, given_lengths)?;
        let centre = given_lengths.unwrap_or_else(|| default_lengths_within(room));
        let spread = spread_within(room, centre)?;
        let mut lengths = vec![centre];
        if given_lengths.is_none() || clients.is_empty() {
            let most_in_all = room / (1.0 + spread);
            lengths.extend([PREFILL_HEAVY, DECODE_HEAVY].map(|by| skew(centre, by, most_in_all)));
        }
        Ok(Self {
            pairs: lengths.into_iter().map(|pair| at(pair, spread)).collect(),
            ladder: if clients.is_empty() { ladder(given.max_sequences) } else { clients.to_vec() },
            stops_at_saturation: clients.is_empty(),
            rounds,
        })
    }

    /// The setting to run next, if any is missing from `stored`. The ladders rise side by side, so
    /// that a sweep that is cut short still has every pair of lengths.
    pub fn next(&self, stored: &[Benchmark]) -> Option<Benchmark> {
        let missing = self.pairs.iter().filter_map(|pair| self.next_rung(pair, stored));
        missing.min_by_key(|setting| setting.concurrency)
    }

    fn next_rung(&self, pair: &Benchmark, stored: &[Benchmark]) -> Option<Benchmark> {
        let mut below_rps = None;
        for &clients in &self.ladder {
            let setting = Benchmark {
                concurrency: Some(clients),
                requests: Some(self.rounds * clients.max(LEAST_CLIENTS_COUNTED)),
                ..pair.clone()
            };
            let Some(run) = stored.iter().rfind(|run| run.has_the_setting_of(&setting)) else {
                return Some(setting);
            };
            let gain = run.throughput_rps.zip(below_rps).map(|(rps, below_rps)| rps / below_rps);
            if self.stops_at_saturation && gain.is_some_and(|gain: f64| gain < LEAST_GAIN) {
                break;
            }
            below_rps = run.throughput_rps;
        }
        None
    }
}

/// It ends at the limit on sequences, past which more clients would only wait.
fn ladder(max_sequences: Option<u32>) -> Vec<u32> {
    let mut rungs = LADDER.map(|clients| clients.min(max_sequences.unwrap_or(clients))).to_vec();
    rungs.dedup();
    rungs
}

/// The most tokens that one request may have, prompt and output together.
fn room_tokens(
    context_tokens: Option<u32>,
    kv_tokens: Option<u32>,
    given_lengths: Option<[f64; 2]>,
) -> anyhow::Result<f64> {
    let needed = given_lengths.map_or(0.0, |pair| longest(pair) + SPARE_TOKENS).ceil() as u32;
    let context = context_tokens.unwrap_or(needed.max(ASSUMED_CONTEXT_TOKENS));
    let context = context.min(kv_tokens.unwrap_or(context));
    ensure!(
        context >= LEAST_CONTEXT_TOKENS,
        "a context or KV cache of {context} tokens is too small to benchmark; it takes \
         {LEAST_CONTEXT_TOKENS}"
    );
    Ok(f64::from(context) - SPARE_TOKENS)
}

fn longest([prompt, output]: [f64; 2]) -> f64 {
    (prompt + output) * (1.0 + LENGTH_SPREAD)
}

/// Scaled down until the prefill-heavy pair fits too.
fn default_lengths_within(room: f64) -> [f64; 2] {
    let heavy = skew(DEFAULT_LENGTHS, PREFILL_HEAVY, f64::INFINITY);
    let scale = (room / longest(heavy)).min(1.0);
    DEFAULT_LENGTHS.map(|tokens| (scale * tokens).floor())
}

/// Lengths that nearly fill the context are spread less: 3,000 + 200 in 4,000 by 0.25.
fn spread_within(room: f64, [prompt, output]: [f64; 2]) -> anyhow::Result<f64> {
    ensure!(
        prompt + output <= room,
        "{prompt} prompt and {output} output tokens do not fit; the server has room for {room}"
    );
    let hundredths = (100.0 * room / (prompt + output) - 100.0).floor();
    Ok(LENGTH_SPREAD.min(hundredths / 100.0))
}

/// `centre` times `factors`, with the length that grows cut back to keep within `most_in_all`.
fn skew(centre: [f64; 2], factors: [f64; 2], most_in_all: f64) -> [f64; 2] {
    let mut pair = [0, 1].map(|side| (centre[side] * factors[side]).ceil());
    let grown = usize::from(factors[1] > factors[0]);
    pair[grown] = pair[grown].min((most_in_all - pair[1 - grown]).floor()).max(1.0);
    pair
}

#[cfg(test)]
mod tests {
    use super::*;

    fn given(lengths: Option<[f64; 2]>) -> Benchmark {
        Benchmark {
            model: "m".into(),
            hardware: "h".into(),
            prompt_tokens: lengths.map(|pair| pair[0]),
            output_tokens: lengths.map(|pair| pair[1]),
            ..Benchmark::default()
        }
    }

    /// Runs the rest of the sweep on a server that is saturated by 16,384 prompt tokens in flight.
    fn finish(sweep: &Sweep, mut stored: Vec<Benchmark>) -> Vec<Benchmark> {
        while let Some(run) = sweep.next(&stored) {
            let busy = f64::from(run.concurrency.unwrap()).min(16_384.0 / run.mean_lengths()[0]);
            stored.push(Benchmark { throughput_rps: Some(busy), ..run });
        }
        stored
    }

    fn clients_at(runs: &[Benchmark], lengths: [f64; 2]) -> Vec<u32> {
        let own = runs.iter().filter(|run| run.mean_lengths() == lengths);
        own.filter_map(|run| run.concurrency).collect()
    }

    #[test]
    fn each_pair_of_lengths_climbs_until_its_throughput_stops_rising() {
        let sweep = Sweep::new(&given(None), &[], 6, Some(131_072)).unwrap();
        let runs = finish(&sweep, Vec::new());
        assert_eq!(clients_at(&runs, [4096.0, 64.0]), [1, 4, 16]);
        assert_eq!(clients_at(&runs, [1024.0, 256.0]), [1, 4, 16, 64]);
        assert_eq!(clients_at(&runs, [256.0, 512.0]), [1, 4, 16, 64, 256]);
        assert!(runs.is_sorted_by_key(|run| run.concurrency));
        for done in 0..=runs.len() {
            assert_eq!(finish(&sweep, runs[..done].to_vec()), runs);
        }
    }

    #[test]
    fn the_ladder_ends_at_the_limit_on_sequences() {
        let limited = Benchmark { max_sequences: Some(8), ..given(Some([100.0, 40.0])) };
        let runs = finish(&Sweep::new(&limited, &[], 6, None).unwrap(), Vec::new());
        for lengths in [[100.0, 40.0], [400.0, 10.0], [25.0, 80.0]] {
            assert_eq!(clients_at(&runs, lengths), [1, 4, 8]);
        }
    }

    #[test]
    fn given_lengths_and_clients_are_run_as_they_are() {
        let sweep = Sweep::new(&given(Some([9000.0, 50.0])), &[8, 16, 32], 6, None).unwrap();
        let runs = finish(&sweep, Vec::new());
        assert_eq!((runs.len(), clients_at(&runs, [9000.0, 50.0])), (3, vec![8, 16, 32]));
    }

    #[test]
    fn every_request_fits_the_context() {
        let lengths = [None, Some([1.0, 1.0]), Some([100.0, 19.5]), Some([1.0, 119.0])];
        for (context, lengths) in [128, 500, 4096].iter().flat_map(|&c| lengths.map(|l| (c, l))) {
            for run in Sweep::new(&given(lengths), &[], 6, Some(context)).unwrap().pairs {
                run.validate_setting().unwrap();
                let [prompt, output] = run.mean_lengths();
                let longest = (prompt + output) * (1.0 + run.length_spread.unwrap());
                assert!(longest + 2.0 < f64::from(context), "{run:?} in {context}");
            }
        }
        let refusal = Sweep::new(&given(Some([4000.0, 200.0])), &[], 6, Some(4096)).unwrap_err();
        assert!(refusal.to_string().contains("has room for 4088"), "{refusal}");
    }
}
