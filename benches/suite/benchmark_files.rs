//! Files that real load generators wrote give the figures that stand in them, or are refused with
//! the cause.

use std::path::Path;

use serde_json::{Value, json};
use trimtab::formats::benchmarks::{self, Options};

use crate::{data, verdict};

/// A file, how many runs it gives, and some fields of its last run.
fn imported() -> Vec<(&'static str, usize, Value)> {
    vec![
        (
            "vllm-bench/2025-09-concurrency32.json",
            1,
            json!({"concurrency": 32, "requests": 500,
            "prompt_tokens": 2046.2, "output_tokens": 728.6, "ttft_mean_ms": 136.92,
            "ttft_p99_ms": 699.76, "tpot_mean_ms": 10.129, "throughput_rps": 4.596}),
        ),
        (
            "vllm-bench/2025-09-concurrency64.json",
            1,
            json!({"concurrency": 64,
            "output_tokens": 786.41, "ttft_p50_ms": 127.87, "tpot_p99_ms": 16.182}),
        ),
        (
            "sglang/2024-12-online.jsonl",
            7,
            json!({"load": "poisson", "rate_rps": 8, "requests": 2400,
            "prompt_tokens": 225.32, "ttft_p50_ms": 83.166, "throughput_rps": 7.644,
            "length_spread": null, "tpot_p50_ms": null}),
        ),
        (
            "sglang/2024-12-offline-infinity.jsonl",
            7,
            json!({"load": "concurrency",
            "concurrency": 2000, "prompt_tokens": 224.05, "ttft_p50_ms": 18727,
            "throughput_rps": 20.571}),
        ),
        (
            "guidellm/v0.2-poisson.csv",
            1,
            json!({"load": "poisson", "rate_rps": 8, "requests": 1000,
            "prompt_tokens": 200.05, "length_spread": 0, "ttft_mean_ms": 484.64,
            "ttft_p90_ms": 529.4,
            "tpot_mean_ms": 55.771, "tpot_p99_ms": 69.346, "latency_p50_ms": 11199,
            "throughput_rps": 7.3267}),
        ),
        (
            "guidellm/v0.3-sweep-trimmed.json",
            3,
            json!({"load": "constant", "rate_rps": 1.0927,
            "requests": 18, "prompt_tokens": 564.33, "output_tokens": 538.33, "ttft_p99_ms": 1900.5,
            "tpot_mean_ms": 2.4982, "latency_p90_ms": 2501.6, "throughput_rps": 1.064}),
        ),
        (
            "guidellm/v0.8-schema2-mockserver.json",
            2,
            json!({"load": "constant", "rate_rps": 4,
            "requests": 2, "prompt_tokens": 65.5, "latency_mean_ms": 17.634}),
        ),
        (
            "aiperf/0.13-profile_export_aiperf.json",
            1,
            json!({"concurrency": 2, "requests": 11,
            "prompt_tokens": 78, "output_tokens": 16, "ttft_p50_ms": 796.22, "tpot_mean_ms": 124.82,
            "latency_p99_ms": 3202.3, "throughput_rps": 0.66405}),
        ),
        // TPOT is (480.48 - 31.13) / (63.15 - 1), where the file says 3.47.
        (
            "inference-perf/2025-stage_0_lifecycle_metrics.json",
            1,
            json!({"load": "poisson",
            "rate_rps": 1, "requests": 60, "ttft_mean_ms": 31.127, "tpot_mean_ms": 7.2302}),
        ),
        (
            "inference-perf/2025-stage_3_lifecycle_metrics.json",
            1,
            json!({"rate_rps": 92.19,
            "ttft_p99_ms": 181.83, "tpot_mean_ms": 15.829, "throughput_rps": 91.357}),
        ),
    ]
}

const REFUSED: [(&str, &str); 11] = [
    ("inference-perf/2025-stage_5_lifecycle_metrics.json", "the client fell behind"),
    ("inference-perf/2025-stage_3_prometheus_metrics.json", "the server's own metrics"),
    ("guidellm/v0.5-sweep-misaligned.csv", "columns can shift"),
    ("guidellm/fixture-trimmed.json", "no statistics"),
    ("aiperf/0.13-profile_export_aiperf.csv", "does not say what load"),
    ("aiperf/0.13-profile_export.jsonl", "single requests"),
    ("per-request/RTX4090-Llama-3.1-8B-requests.jsonl", "single requests"),
    ("per-request/RTX4090-Llama-3.1-8B-meta.json", "no summary"),
    ("per-request/RTX4090-Llama-3.1-8B-timeseries.csv", "no summary"),
    ("dynamo-planner/h200-llama8b-fp8-profile.json", "no summary"),
    ("llama.cpp/metrics.txt", "no summary"),
];

pub fn run(folder: &Path) -> bool {
    let (model, hardware) = (Some("m".to_owned()), Some("h".to_owned()));
    let options = Options { model, hardware, ..Options::default() };
    let read = |file: &str| {
        let text = data::read(folder, &format!("data/llm/samples/{file}"));
        benchmarks::read(&[("", &text)], &options).map(|parsed| parsed.records)
    };
    let mut faults = Vec::new();
    for (file, count, expected) in imported() {
        match read(file) {
            Ok(runs) if runs.len() == count && has(&json!(runs.last()), &expected) => {}
            other => faults.push(format!("{file} gave {other:?}")),
        }
    }
    for (file, cause) in REFUSED {
        match read(file) {
            Err(error) if error.message.contains(cause) => {}
            other => faults.push(format!("{file} gave {other:?}")),
        }
    }
    faults.iter().for_each(|fault| println!("{fault}"));
    verdict("load generators' files are read right, or refused with the cause", faults.is_empty())
}

/// Numbers are compared to four figures.
fn has(run: &Value, expected: &Value) -> bool {
    let mut fields = expected.as_object().into_iter().flatten();
    fields.all(|(field, value)| match run[field].as_f64().zip(value.as_f64()) {
        Some((found, wanted)) => (found - wanted).abs() <= 1e-4 * wanted,
        None => run[field] == *value,
    })
}
