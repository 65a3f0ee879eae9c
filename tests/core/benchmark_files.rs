//! Load generators' files become benchmarks, or are refused with the cause.

use serde_json::{Value, json};
use trimtab::base::error::Result;
use trimtab::catalog::Benchmark;
use trimtab::formats::{Parsed, benchmarks};

const OWN: &str = include_str!("../files/benchmarks.csv");
const VLLM: &str = include_str!("../files/vllm.jsonl");
const SGLANG: &str = include_str!("../files/sglang.jsonl");
const GUIDELLM: &str = include_str!("../files/guidellm.json");
const GUIDELLM_CSV: &str = include_str!("../files/guidellm.csv");
const AIPERF: &str = include_str!("../files/aiperf.json");
const INFERENCE_PERF: &str = include_str!("../files/inference_perf.json");
const NAMES: &str = "model=m&hardware=h";

fn read(files: &[&str], query: &str) -> Result<Parsed<Benchmark>> {
    let files = Vec::from_iter(files.iter().map(|text| ("", *text)));
    benchmarks::read(&files, &serde_urlencoded::from_str(query).unwrap())
}

fn runs(file: &str, query: &str) -> Vec<Benchmark> {
    read(&[file], query).unwrap().records
}

/// Asserts these fields. Null is one that must be absent.
#[track_caller]
fn check(run: &Benchmark, expected: Value) {
    let run = json!(run);
    for (field, value) in expected.as_object().unwrap() {
        let is_same =
            run[field] == *value || (value.is_number() && run[field].as_f64() == value.as_f64());
        assert!(is_same, "{field} is not {value} in {run}");
    }
}

/// The first run of the vLLM file, with these fields changed.
fn vllm_with(changes: Value) -> String {
    let mut result: Value = serde_json::from_str(VLLM.lines().next().unwrap()).unwrap();
    result.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    result.to_string()
}

#[test]
fn a_csv_has_the_fields_of_the_json() {
    let all = runs(OWN, "");
    check(&all[1], json!({"concurrency": 16, "ttft_p99_ms": 1480.5, "max_sequences": 64}));
    check(&all[2], json!({"load": "poisson", "rate_rps": 2.5, "concurrency": null}));
    assert_eq!(runs(&json!(all).to_string(), ""), all);
    assert_eq!(runs(&OWN.replace("95.5", "95.5 ms"), ""), all);
    assert_eq!(runs(&OWN.replace(',', ";").replace('.', ","), ""), all);
}

#[test]
fn vllm_gives_a_requests_mean_gap_and_keeps_an_overloaded_run() {
    let Parsed { records, rows, notes, .. } = read(&[VLLM], "hardware=h").unwrap();
    let closed = json!({"model": "org/writer", "load": "concurrency", "concurrency": 16,
        "requests": 200, "prompt_tokens": 512, "output_tokens": 128, "ttft_p50_ms": 180,
        "tpot_mean_ms": 29.5, "latency_mean_ms": 3957, "measured_at": "2026-03-14T09:30:00Z"});
    check(&records[0], closed);
    check(&records[1], json!({"load": "poisson", "rate_rps": 6, "throughput_rps": 4}));
    let account = Vec::from_iter(rows.iter().map(|rows| (rows.used, rows.lines.as_slice())));
    assert_eq!(account, [(true, &[1, 2][..]), (false, &[3])]);
    assert!(notes.len() == 1 && notes[0].contains("`length_spread`"), "{notes:?}");
}

#[test]
fn vllms_other_settings_are_followed() {
    let cases = [
        (json!({"max_concurrency": null}), json!({"concurrency": 200})),
        (json!({"request_rate": 3}), json!({"load": "poisson", "concurrency": 16})),
        (json!({"request_rate": 3, "burstiness": 1e3}), json!({"load": "constant"})),
        (json!({"random_range_ratio": "0.2"}), json!({"length_spread": 0.2})),
        (json!({"mean_tpot_ms": 0.0}), json!({"tpot_mean_ms": null})),
        (
            json!({"input_lens": [9, 7, 5], "output_lens": [2, 0, 4]}),
            json!({"lengths": {"sample": [[5, 4], [9, 2]]}}),
        ),
    ];
    for (changes, expected) in cases {
        check(&runs(&vllm_with(changes), NAMES)[0], expected);
    }
}

#[test]
fn results_may_be_indented_joined_or_gathered_in_a_list() {
    let all = Vec::from_iter(VLLM.lines().map(|line| line.parse::<Value>().unwrap()));
    let indented: String = all.iter().map(|one| format!("{one:#}")).collect();
    for saved in [indented, json!(all).to_string(), VLLM.replace('\n', "\r\n\r\n")] {
        assert_eq!(runs(&saved, NAMES), runs(VLLM, NAMES));
    }
}

#[test]
fn sglang_gives_the_spread_of_lengths_and_the_engines_limits() {
    let all =
        runs(&SGLANG.replace("org/writer", r#"\"Infinity NaN"#), "hardware=h&kv_tokens=70000");
    let first = json!({"model": "\"Infinity NaN", "rate_rps": 2, "throughput_rps": 2,
        "prompt_tokens": 750, "length_spread": 0.33, "latency_mean_ms": 4600, "ttft_mean_ms": null,
        "max_sequences": 48, "max_batch_tokens": 4096, "kv_tokens": 70000});
    check(&all[0], first);
    check(&all[1], json!({"load": "concurrency", "concurrency": 104, "length_spread": 1}));
}

#[test]
fn guidellm_gives_the_gap_without_the_first_token_from_json_and_csv() {
    let (all, from_csv) = (runs(GUIDELLM, "hardware=h"), runs(GUIDELLM_CSV, "hardware=h"));
    check(&all[0], json!({"load": "concurrency", "concurrency": 6}));
    check(&all[1], json!({"load": "constant", "rate_rps": 1.6, "concurrency": 512}));
    check(&from_csv[0], json!({"load": "poisson", "rate_rps": 1.6, "concurrency": null}));
    for run in all.iter().chain(&from_csv) {
        let expected = json!({"model": "org/writer", "requests": 90, "throughput_rps": 1.5,
            "prompt_tokens": 500, "length_spread": 0.5, "ttft_p90_ms": 160, "tpot_mean_ms": 39,
            "tpot_p99_ms": 45, "latency_p99_ms": 5500, "measured_at": "2026-03-14T09:30:00Z"});
        check(run, expected);
    }
}

#[test]
fn a_negative_mean_is_left_out_and_its_percentiles_stay() {
    let parsed = read(&[&GUIDELLM.replace(r#""mean": 120.0"#, r#""mean": -9e7"#)], NAMES).unwrap();
    check(&parsed.records[0], json!({"ttft_mean_ms": null, "ttft_p50_ms": 120}));
    assert!(parsed.rows[0].reason.contains("negative"));
}

#[test]
fn a_late_client_counts_only_if_its_recorded_limit_held_it_back() {
    let late = GUIDELLM.replace("0.002", "20").replace(r#""rate": 1.6"#, r#""rate": 3"#);
    assert!(read(&[&late], NAMES).unwrap().rows[1].reason.contains("fell behind"));
    let at_limit = runs(&late.replace("512", "6"), NAMES);
    check(&at_limit[1], json!({"rate_rps": 3, "concurrency": 6, "throughput_rps": 1.5}));
}

#[test]
fn aiperf_gives_the_measured_phase_and_the_servers_counts_of_tokens() {
    let expected = json!({"model": "org/writer", "load": "poisson", "rate_rps": 3, "requests": 299,
        "prompt_tokens": 512, "length_spread": 0, "cached_share": 0.25, "ttft_p99_ms": 400,
        "tpot_mean_ms": 34, "latency_mean_ms": 4500, "throughput_rps": 2.9});
    check(&runs(AIPERF, "hardware=h")[0], expected);
    let early = AIPERF.replace(r#""phases""#, r#""loadgen": {"concurrency": 8}, "other""#);
    check(&runs(&early, NAMES)[0], json!({"load": "concurrency", "concurrency": 8}));
}

#[test]
fn inference_perfs_time_per_token_is_derived_and_a_bad_stage_spoils_no_other() {
    let behind = INFERENCE_PERF.replace("0.001", "12").replace("4.0", "9.0");
    let Parsed { records, rows, .. } = read(&[&behind, INFERENCE_PERF], NAMES).unwrap();
    assert!(records.len() == 1 && rows[0].reason.contains("fell behind"));
    let expected = json!({"load": "poisson", "rate_rps": 4, "requests": 240, "throughput_rps": 3.9,
        "ttft_mean_ms": 125, "tpot_mean_ms": 20, "tpot_p99_ms": null, "latency_p99_ms": 2500,
        "lengths": {"prompt_tokens": {"mean": 400.0, "p99": 2400.0},
            "output_tokens": {"mean": 101.0, "spread": 0.0}}});
    check(&records[0], expected);
}

#[test]
fn model_picks_one_of_several() {
    let both = format!("{}\n{}", vllm_with(json!({"model_id": "a"})), vllm_with(json!({})));
    assert_eq!(runs(&both, "hardware=h").len(), 2);
    let Parsed { records, rows, .. } = read(&[&both], "hardware=h&model=a").unwrap();
    assert!(records.len() == 1 && rows[1].reason.contains("several models"));
}

#[test]
fn what_cannot_give_a_benchmark_is_refused_with_its_cause() {
    let cases: [(&str, &str, &str); 20] = [
        (VLLM, "model=m", "`hardware` is not in the file"),
        (INFERENCE_PERF, "hardware=h", "`model` is not in the file"),
        (OWN, "max_sequences=8", "put it in each row"),
        (&OWN.replace("poisson", ""), "", "line 4: `load` must be `poisson` or"),
        (&format!("Run of 14 March\n{VLLM}"), NAMES, "other text before the JSON"),
        (&vllm_with(json!({"request_rate": "fast"})), NAMES, "`request_rate` must be a number"),
        (VLLM, "hardware=h&length_spread=50", "`length_spread` must be from 0 to 1"),
        (AIPERF, "hardware=h&format=vllm", "`completed` is missing"),
        (&VLLM[..VLLM.len() - 9], NAMES, "not valid JSON"),
        (&vllm_with(json!({"duration": "long"})), NAMES, "`duration` must be a number"),
        (&vllm_with(json!({"completed": 0})), NAMES, "no request succeeded"),
        (&vllm_with(json!({"total_output_tokens": 0})), NAMES, "no output tokens"),
        (&vllm_with(json!({"ramp_up_strategy": "linear"})), NAMES, "the load changed"),
        (&vllm_with(json!({"request_rate": 3, "burstiness": 0.2})), NAMES, "nor evenly spaced"),
        (&INFERENCE_PERF.replace("requested_rate", "other"), NAMES, "all stages together"),
        (r#"{"load_summary": {}, "successes": {"queue_len": {}}}"#, NAMES, "server's own metrics"),
        ("Run Info,Run Info,Timings\nRun ID,Profile,Start", NAMES, "columns can shift"),
        ("Metric,avg,p99\nRequest Latency (ms),5,9", NAMES, "profile_export_aiperf.json"),
        ("==== Serving Benchmark Result ====", NAMES, "--save-result"),
        (r#"{"prefill_isl": [100]}"#, NAMES, "no summary of vLLM"),
    ];
    for (file, query, cause) in cases {
        let message = read(&[file], query).unwrap_err().message;
        assert!(message.contains(cause), "{cause}: {message}");
    }
}

#[test]
fn a_table_may_name_its_results_as_vllm_does_but_not_give_them_in_seconds() {
    let read = |tpot: f64| {
        let header =
            "model,hardware,concurrency,prompt_tokens,output_tokens,median_tpot_ms,p99_e2el_ms";
        trimtab::formats::records::benchmarks(&format!("{header}\nm,h,4,100,10,{tpot},900\n"))
    };
    let run = read(6.0).unwrap().records.remove(0);
    assert_eq!((run.tpot_p50_ms, run.latency_p99_ms), (Some(6.0), Some(900.0)));
    assert!(read(0.006).unwrap_err().to_string().contains("in seconds?"));
}
