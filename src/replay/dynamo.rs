//! The published rule of Dynamo's Planner. It sizes for mean times, and has no term for queueing.

use crate::engine::Role;
use crate::pipeline::{Metric, Slo};
use crate::serving::Continuous;

pub const INTERVAL_S: usize = 180;

/// The most requests a second over the batch sizes whose mean step and first token are in time.
pub fn engine_rps(server: &Continuous, [prompt, output]: [f64; 2], slo: Slo) -> f64 {
    let setup = server.setup();
    let prompt_ms = setup.prompt_ms(prompt.max(1.0) as u32, 0.0);
    if setup.role == Some(Role::Prefill) {
        return 1000.0 / (prompt_ms + setup.times.step_ms);
    }
    let context = prompt + output / 2.0;
    let step_ms =
        |batch: f64| setup.times.decode_ms(batch, batch * context) + batch / output * prompt_ms;
    let is_within = |metric, time_ms| slo.of(metric).is_none_or(|limit_ms| time_ms <= limit_ms);
    let is_in_time = |&batch: &f64| {
        is_within(Metric::PerToken, step_ms(batch))
            && is_within(Metric::FirstToken, prompt_ms + step_ms(batch))
            && is_within(Metric::EndToEnd, prompt_ms + output * step_ms(batch))
            && setup.limits.kv_tokens.is_none_or(|tokens| batch * context <= f64::from(tokens))
    };
    let batch = (1..=setup.limits.max_sequences)
        .map(f64::from)
        .take_while(is_in_time)
        .last()
        .unwrap_or(1.0);
    1000.0 * batch / (output * step_ms(batch))
}
