//! The engine, which jumps over steps, against the same policy written out step by step.

use std::collections::VecDeque;

use rand::RngExt;
use trimtab::engine::{Clients, EngineLimits, Lengths, Role, Setup, Tokens};

use crate::world::llm::{any_engine, engine, figures, poisson};
use crate::world::{between, pick, seeded};

#[derive(Clone)]
struct Request {
    id: usize,
    tokens: Tokens,
    computed: u32,
    generated: u32,
    first_token: f64,
    is_decoding: bool,
}

impl Request {
    fn context(&self) -> u32 {
        self.tokens.prompt + self.generated
    }
}

/// Each request's first token and end, and the number of preemptions.
fn step_by_step(setup: Setup, requests: &[(f64, Tokens)]) -> (Vec<[f64; 2]>, u64) {
    let (times, limits) = (setup.times, setup.limits);
    let (mut waiting, mut running) = (VecDeque::new(), Vec::<Request>::new());
    let (mut results, mut preemptions) = (vec![[0.0; 2]; requests.len()], 0);
    let (mut now, mut arrivals) = (0.0_f64, requests.iter().enumerate().peekable());
    let needed = |all: &[Request]| {
        all.iter().map(|one| one.context() + u32::from(one.is_decoding)).sum::<u32>()
    };
    while arrivals.peek().is_some() || running.len() + waiting.len() > 0 {
        if running.len() + waiting.len() == 0 {
            now = now.max(arrivals.peek().unwrap().1.0);
        }
        while let Some((id, &(_, tokens))) = arrivals.next_if(|next| next.1.0 <= now) {
            let computed = (setup.cached_share * f64::from(tokens.prompt)) as u32;
            waiting.push_back(Request {
                id,
                tokens,
                computed,
                generated: 0,
                first_token: 0.0,
                is_decoding: false,
            });
        }
        let (kv_tokens, before) = (limits.kv_tokens.unwrap(), preemptions);
        while needed(&running) > kv_tokens {
            waiting.push_front(Request {
                computed: 0,
                is_decoding: false,
                ..running.pop().unwrap()
            });
            preemptions += 1;
        }
        let decoding = || running.iter().filter(|one| one.is_decoding);
        let context: u32 = decoding().map(Request::context).sum();
        let (mut tokens, mut pairs) = (decoding().count() as u32, 0.0);
        now += times.decode_ms(f64::from(tokens), f64::from(context));
        let mut next = tokens as usize;
        while tokens < limits.max_batch_tokens {
            if next == running.len() {
                let has_room =
                    |first: &mut Request| needed(&running) + first.context() <= kv_tokens;
                let admits = preemptions == before && next < limits.max_sequences as usize;
                let Some(admitted) = waiting.pop_front_if(|first| admits && has_room(first)) else {
                    break;
                };
                running.push(admitted);
            }
            let one = &mut running[next];
            let chunk = (one.context() - one.computed).min(limits.max_batch_tokens - tokens);
            pairs += f64::from(chunk) * (f64::from(one.computed) + f64::from(chunk) / 2.0);
            (one.computed, tokens, next) = (one.computed + chunk, tokens + chunk, next + 1);
        }
        if tokens as usize > running.len() {
            now += times.prompt_ms(f64::from(tokens), pairs);
        }
        for one in running.iter_mut().filter(|one| one.is_decoding || one.computed == one.context())
        {
            one.first_token = if one.generated == 0 { now } else { one.first_token };
            (one.is_decoding, one.generated) = (true, one.generated + 1);
            results[one.id] = [one.first_token, now].map(|at| at + times.overhead_ms);
        }
        running.retain(|one| one.generated < one.tokens.output);
    }
    (results, preemptions)
}

#[test]
fn jumping_over_steps_changes_no_requests_times() {
    let mut all_preemptions = 0;
    for seed in 0..40 {
        let random = &mut seeded(seed);
        let mut setup = Setup { cached_share: pick(random, &[0.0, 0.0, 0.6]), ..any_engine(seed) };
        setup.limits.kv_tokens = Some(pick(random, &[7_000, 12_000, 400_000]));
        let lengths =
            Lengths::uniform(between(random, 100.0, 3000.0), between(random, 5.0, 400.0), 0.9);
        let (gap_ms, mut now) = (between(random, 5.0, 500.0), 0.0);
        let arrive = |tokens| {
            now += gap_ms * random.random::<f64>();
            (now, tokens)
        };
        let requests = Vec::from_iter(lengths.deal(200, &mut seeded(seed)).into_iter().map(arrive));
        let (expected, preemptions) = step_by_step(setup, &requests);
        let run = Clients { requests, most_in_flight: usize::MAX }.run(setup, false);
        assert_eq!((run.served.len(), run.usage.preemptions), (200, preemptions), "seed {seed}");
        for served in run.served {
            let [first_token, done] = expected[served.id as usize];
            let off_ms = (served.first_token - first_token).abs().max((served.done - done).abs());
            assert!(off_ms < 1e-3, "seed {seed}: {served:?} against {first_token} and {done}");
        }
        all_preemptions += preemptions;
    }
    assert!(all_preemptions > 100, "only {all_preemptions} preemptions were tried");
}

#[test]
fn a_request_that_is_too_long_for_the_cache_runs_alone_and_ends() {
    let limits = EngineLimits { kv_tokens: Some(500), ..engine(1.0).limits };
    let requests = vec![(0.0, Tokens { prompt: 900, output: 50 }); 3];
    let run = Clients { requests, most_in_flight: 3 }.run(Setup { limits, ..engine(1.0) }, false);
    assert_eq!((run.served.len(), run.usage.peak_sequences), (3, 1));
}

#[test]
fn a_decode_replica_is_not_held_up_by_prompts_and_waits_for_their_cache() {
    let lengths = Lengths::uniform(4000.0, 100.0, 0.0);
    let means = |setup| figures(&poisson(setup, &lengths, 3.0, 2000, 0), None);
    let decode = Setup { role: Some(Role::Decode), ..engine(1.0) };
    assert!(means(decode)[1] < 0.75 * means(engine(1.0))[1]);
    let waited_ms = means(Setup { transfer_token_ms: 0.01, ..decode })[0] - means(decode)[0];
    assert!((waited_ms - 40.0).abs() < 1e-3, "{waited_ms}");
}
