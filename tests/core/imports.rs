//! Other tools' files. The figures are worked out from the files in tests/files.

use serde_json::json;
use trimtab::catalog::{Grid, Measurement};
use trimtab::formats::import::{Options, measurements};
use trimtab::formats::promql::Prepared;
use trimtab::formats::{Parsed, prometheus, promql};
use trimtab::sources::telemetry::nvidia_smi;

use crate::world::{catalog, run};

const PERF: &str = include_str!("../files/perf_analyzer.csv");
const INFERENCE: &str = include_str!("../files/model_analyzer_inference.csv");
const GPU: &str = include_str!("../files/model_analyzer_gpu.csv");

fn read(files: &[&str], query: &str) -> Result<Parsed<Measurement>, String> {
    let options: Options = serde_urlencoded::from_str(query).unwrap();
    measurements(&Vec::from_iter(files.iter().map(|text| ("", *text))), &options)
        .map_err(|error| error.message)
}

#[track_caller]
fn refused(files: &[&str], query: &str, cause: &str) {
    let message = read(files, query).unwrap_err();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn perf_analyzer_gives_the_compute_time_of_one_request_at_a_time() {
    let Parsed { records, rows, .. } = read(&[PERF], "model=m&hardware=h&batch=4").unwrap();
    assert_eq!(
        records,
        [Measurement {
            latency_p99_ms: Some(23.0),
            power_w: Some(210.25),
            ..run("m", "h", 4, 20.0)
        }]
    );
    assert_eq!(
        Vec::from_iter(rows.iter().map(|rows| (rows.used, rows.lines[0]))),
        [(true, 2), (false, 3)]
    );

    let lines: Vec<&str> = PERF.lines().collect();
    let merged = format!(
        "Runs\r\n\r\nModel,Batch Size,{}\r\nm,4,{}\r\nother,4,{1}",
        lines[0].to_uppercase(),
        lines[1]
    );
    assert_eq!(read(&[&merged], "hardware=h&model=m").unwrap().records, records);
    assert_eq!(read(&[&merged], "hardware=h").unwrap().records.len(), 2);
}

#[test]
fn what_cannot_give_a_profile_is_refused_with_its_cause() {
    refused(&[PERF], "model=m&hardware=h", "`batch` is not in the file");
    refused(&[PERF], "model=m&hardware=h&batch=1", "imply about 3.98");
    refused(&[&PERF.replace("\n1,", "\n2,")], "model=m&hardware=h&batch=4", "above concurrency 1");
    refused(&[GPU], "hardware=h", "no timings");
    refused(&[&INFERENCE.replace("tagger,", "\"a,b\",")], "hardware=h", "ran together");
    refused(&["model,hardware,batch,latency_ms\nm,h,1,2"], "hardware=other", "does not apply");
}

#[test]
fn model_analyzer_takes_a_throughput_only_where_batches_cannot_merge() {
    let one = Measurement {
        latency_p99_ms: Some(5.6),
        throughput_rps: Some(480.0),
        power_w: Some(150.5),
        ..run("tagger", "h", 2, 5.0)
    };
    let two = Measurement { latency_p99_ms: Some(7.0), ..run("tagger", "h:2gpu", 2, 6.25) };
    assert_eq!(read(&[GPU, INFERENCE], "hardware=h").unwrap().records, [one, two]);
    let chosen = read(&[INFERENCE], "hardware=h&config=tagger_config_2").unwrap().records;
    assert_eq!(chosen[0].hardware, "h");
}

#[test]
fn splitwise_keeps_each_phase_and_doubts_what_was_not_measured() {
    let file = include_str!("../files/splitwise.csv");
    let runs = read(&[file], "").unwrap().records;
    let first = json!({
        "model": "chat-7b", "hardware": "a100-80gb:tp2", "input": "prompt512-output100", "batch": 1,
        "latency_ms": 2000.0, "power_w": 512.0, "prompt_ms": 200.0, "token_ms": 18.0,
        "prompt_power_w": 800.0, "token_power_w": 480.0,
    });
    assert_eq!(json!(runs[0]), first);
    assert_eq!((runs[1].power_w, runs[1].estimated, runs[2].estimated), (None, false, true));
    let ended_early = &read(&[&file.replace(",100,1.0", ",1000,1.0")], "").unwrap().records[0];
    assert_eq!((ended_early.latency_ms, ended_early.estimated), (Some(18_200.0), true));
}

#[test]
fn gpus_that_cannot_be_told_apart_are_refused() {
    let read = |text, host| {
        let origin = nvidia_smi::Origin { host, at: Default::default(), utc_offset: None };
        nvidia_smi::read(text, origin)
            .map(|readings| readings.samples.len())
            .map_err(|error| error.message)
    };
    assert_eq!(read("index, power.draw [W]\n0, 70\n1, 90", Some("node")), Ok(2));
    assert!(read("index, power.draw [W]\n0, 70\n1, 90", None).unwrap_err().contains("`host`"));
    assert!(read("power.draw [W]\n70 W\n90 W", Some("node")).unwrap_err().contains("`uuid`"));
}

#[test]
fn no_doubtful_reply_of_prometheus_reads_as_a_number() {
    let reply = include_str!("../files/prometheus.json");
    let value = |reply: &str, now| prometheus::single(&prometheus::series(reply.as_bytes())?, now);
    assert_eq!(value(reply, 1001.0), Ok(612.5));
    assert!(value(reply, 1600.0).unwrap_err().message.contains("600 s old"));
    let partial = reply.replace("\"data\"", "\"warnings\":[\"a store is down\"],\"data\"");
    assert!(value(&partial, 1001.0).unwrap_err().message.contains("partial"));
    for doubtful in ["NaN", "+Inf", "-1", ""] {
        assert!(value(&reply.replace("612.5", doubtful), 1001.0).is_err(), "{doubtful}");
    }
}

#[test]
fn gaps_come_most_informative_first() {
    let failed = Measurement { error: Some("OOM".into()), ..run("m", "old", 16, 1.0) };
    let guessed = Measurement { estimated: true, ..run("m", "old", 2, 2.0) };
    let known = catalog(
        vec![],
        vec![],
        vec![run("m", "old", 1, 1.0), guessed, run("m", "old", 8, 5.0), failed],
    );
    let gaps = |retry_failed| {
        let grid = json!({"models": ["m"], "hardware": ["old", "new"], "batches": [32, 16, 8, 2, 1], "retry_failed": retry_failed});
        let gaps = serde_json::from_value::<Grid>(grid).unwrap().gaps(&known).unwrap();
        let missing = gaps.missing.iter().map(|point| format!("{}{}", point.hardware, point.batch));
        (Vec::from_iter(missing).join(" "), gaps.known.len(), gaps.failed.len())
    };
    assert_eq!(gaps(false), ("new1 new32 new8 old2 new2 new16".to_owned(), 2, 2));
    assert_eq!(gaps(true), ("new1 new32 new8 old2 new2 new16 old16 old32".to_owned(), 2, 0));
}

#[test]
fn a_rate_is_checked_or_says_that_it_cannot_be() {
    let prepare = |query: &str| promql::with_checks(query, true);
    let nested = |depth| format!("{}up{}", "abs(".repeat(depth), ")".repeat(depth));
    // Tests have as little stack as the service's threads.
    for query in [&nested(200), &["up"; 200].join("+"), "scalar(up)", r#"{__name__="up"}"#] {
        let Prepared { query, blind_spot } = prepare(query).unwrap();
        assert!(query.contains("== 0") && blind_spot.is_none(), "{query}");
    }
    for query in [&nested(1500), "rate(requests_total)", "job:requests:rate5m", r#"{job="a"}"#] {
        assert!(prepare(query).unwrap().blind_spot.is_some(), "{query}");
    }
    assert!(prepare("sum(requests_total)").unwrap_err().message.contains("running total"));
}
