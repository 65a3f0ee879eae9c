//! `trimtab profile` against a server of the Open Inference Protocol that sleeps.

use std::collections::HashSet;
use std::process::Output;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::server::{Server, serve_on_loopback};

#[derive(Default)]
struct Model {
    /// The batch sizes asked for, without repeats.
    asked: Vec<u64>,
    /// A size at which it stops serving, as a server that is shut down does.
    leaves_at: Option<u64>,
}

type Shared = Arc<Mutex<Model>>;

async fn infer(State(model): State<Shared>, Json(request): Json<Value>) -> (StatusCode, String) {
    let input = &request["inputs"][0];
    let batch = input["shape"][0].as_u64().unwrap();
    let leaves = {
        let mut model = model.lock().unwrap();
        model.asked.push(batch);
        model.asked.dedup();
        model.leaves_at == Some(batch)
    };
    let refusal = |status, error: &str| (status, json!({"error": error}).to_string());
    if leaves {
        return refusal(StatusCode::SERVICE_UNAVAILABLE, "shutting down");
    } else if input["data"].as_array().unwrap().len() as u64 != 3 * batch {
        return refusal(StatusCode::BAD_REQUEST, "expected 3 tokens");
    } else if batch >= 8 {
        return refusal(StatusCode::INTERNAL_SERVER_ERROR, "CUDA out of memory");
    }
    tokio::time::sleep(Duration::from_millis(10 * batch)).await;
    (StatusCode::OK, "{}".to_owned())
}

async fn start(model: &Shared) -> String {
    let metadata = json!({"inputs": [{"name": "ids", "datatype": "INT64", "shape": [-1, -1]}]});
    let router = Router::new()
        .route("/v2/models/m", get(Json(metadata)))
        .route("/v2/models/m/infer", post(infer))
        .route("/metrics", get("DCGM_FI_DEV_POWER_USAGE{UUID=\"g\"} 150"));
    serve_on_loopback(router.with_state(Arc::clone(model))).await
}

fn profile(server: &Server, url: &str, options: &str) -> Output {
    let line = format!("profile --server {url} --model m --hardware t4 --max-seconds 2 {options}");
    server.command(&Vec::from_iter(line.split(' ')))
}

#[tokio::test(flavor = "multi_thread")]
async fn it_resumes_records_failures_and_measures_nothing_twice() {
    let model = Arc::new(Mutex::new(Model { leaves_at: Some(2), ..Model::default() }));
    let (server, url) = (Server::start(), start(&model).await);
    let run = |options: &str| {
        let output = profile(&server, &url, &format!("--batches 1,2,8,16 --length 3{options}"));
        (output.status.success(), std::mem::take(&mut *model.lock().unwrap()).asked)
    };
    assert_eq!(run(""), (false, vec![1, 16, 8, 2]));
    assert_eq!(run(""), (true, vec![2]));
    assert_eq!(run(""), (true, vec![]));
    assert_eq!(run(" --retry-failed"), (true, vec![8]));
    let runs = server.all("/v1/measurements?model=m").await;
    assert!(
        runs[0]["latency_ms"].as_f64() >= Some(10.0)
            && runs[1]["latency_ms"].as_f64() >= Some(20.0)
    );
    assert!(runs[2]["error"].as_str().unwrap().contains("out of memory"));
}

#[tokio::test(flavor = "multi_thread")]
async fn wrong_inputs_store_nothing_and_a_sample_with_an_exporter_gives_power() {
    let (server, url) = (Server::start(), start(&Shared::default()).await);
    for (options, advice) in [("--batches 2", "--length"), ("--batches 2 --length 5", "--sample")] {
        assert!(String::from_utf8_lossy(&profile(&server, &url, options).stderr).contains(advice));
    }
    assert!(server.all("/v1/measurements?model=m").await.is_empty());
    let options = format!(
        "--batches 3 --sample tests/files/sample_request.json --exporter {url} --gpu g \
         --refresh-s 1"
    );
    let mistyped = profile(&server, &url, &options.replace("--gpu g", "--gpu h"));
    assert!(String::from_utf8_lossy(&mistyped.stderr).contains("no GPU `h`, only g"));
    assert!(profile(&server, &url, &options).status.success());
    assert_eq!(server.all("/v1/measurements?model=m").await[0]["power_w"], 150.0);
}

/// A server whose one input has this type, and which answers with `infer`.
async fn serving(datatype: &str, infer: MethodRouter) -> String {
    let metadata = json!({"inputs": [{"name": "x", "datatype": datatype, "shape": [-1, 40]}]});
    let router = Router::new().route("/v2/models/m", get(Json(metadata)));
    serve_on_loopback(router.route("/v2/models/m/infer", infer)).await
}

async fn assert_refused(infer: MethodRouter, cause: &str) {
    let server = Server::start();
    let output = profile(&server, &serving("FP32", infer).await, "--batches 1,2");
    let printed = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && printed.contains(cause), "{printed}");
    assert!(server.all("/v1/measurements?model=m").await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_fails_at_every_size_is_an_error() {
    let fails = post(async || (StatusCode::INTERNAL_SERVER_ERROR, "no weights"));
    assert_refused(fails, "no weights").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cache_is_not_taken_for_the_model() {
    let cache = Arc::new(Mutex::new(HashSet::new()));
    let cached = post(async move |body: String| {
        if cache.lock().unwrap().insert(body) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        "{}"
    });
    assert_refused(cached, "cache").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wait_for_a_batch_to_fill_is_not_taken_for_the_model() {
    let next_batch = Arc::new(Mutex::new(Instant::now()));
    let waits = post(async move || {
        let starts = {
            let mut next = next_batch.lock().unwrap();
            if *next < Instant::now() {
                *next = Instant::now() + Duration::from_millis(200);
            }
            *next
        };
        tokio::time::sleep_until(starts + Duration::from_millis(11)).await;
        "{}"
    });
    assert_refused(waits, "waits for batches to fill").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn half_precision_inputs_go_as_bytes() {
    // As Triton does, it takes FP16 in no other way.
    let strict = post(async |headers: HeaderMap, body: Bytes| {
        let length =
            headers.get("inference-header-content-length").ok_or(StatusCode::BAD_REQUEST)?;
        let (json, bytes) = body.split_at(length.to_str().unwrap().parse().unwrap());
        let input = &serde_json::from_slice::<Value>(json).unwrap()["inputs"][0];
        let size = 2 * 40 * input["shape"][0].as_u64().unwrap() as usize;
        let fits = input["parameters"]["binary_data_size"] == size && bytes.len() == size;
        fits.then_some("{}").ok_or(StatusCode::BAD_REQUEST)
    });
    let server = Server::start();
    assert!(profile(&server, &serving("FP16", strict).await, "--batches 2").status.success());
    assert!(server.all("/v1/measurements?model=m").await[0]["latency_ms"].is_number());
}

/// A server that takes 8 ms for each item of the batch that it really runs.
fn running(size: fn(u64) -> u64) -> MethodRouter {
    post(move |Json(request): Json<Value>| async move {
        let batch = request["inputs"][0]["shape"][0].as_u64().unwrap();
        tokio::time::sleep(Duration::from_millis(8 * size(batch))).await;
        "{}"
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_pads_gets_a_staircase_and_one_that_does_not_a_line() {
    let padded = (running(u64::next_power_of_two), "server pads", vec![2, 3, 4, 5, 8]);
    for (infer, verdict, sizes) in [padded, (running(|batch| batch), "No sign", vec![2, 4, 5, 8])] {
        let (server, url) = (Server::start(), serving("FP32", infer).await);
        // The second run measures nothing.
        for verdict in [verdict, "0 sizes"] {
            let output = profile(&server, &url, "--batches 2,4,8");
            assert!(String::from_utf8_lossy(&output.stdout).contains(verdict), "{output:?}");
            let runs = server.all("/v1/measurements?model=m").await;
            assert_eq!(json!(Vec::from_iter(runs.iter().map(|run| &run["batch"]))), json!(sizes));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn items_are_drawn_from_many_samples_and_padded_to_the_longest() {
    let seen = Arc::new(Mutex::new(HashSet::new()));
    let record = Arc::clone(&seen);
    let infer = post(async move |Json(request): Json<Value>| {
        let input = &request["inputs"][0];
        if input["shape"][1] == 4 {
            return (StatusCode::BAD_REQUEST, "too long");
        }
        record.lock().unwrap().insert(input["data"].to_string());
        tokio::time::sleep(Duration::from_millis(3 * input["shape"][1].as_u64().unwrap())).await;
        (StatusCode::OK, "{}")
    });
    let (server, url) = (Server::start(), serving("INT64", infer).await);
    let sample = |name: &str, ids: &[u32]| json!({"inputs": [{"name": name, "datatype": "INT64", "shape": [1, ids.len()], "data": ids}]});
    let file = tempfile::NamedTempFile::new().unwrap();
    let run = |text: String| {
        std::fs::write(&file, text).unwrap();
        profile(&server, &url, &format!("--batches 2 --sample {}", file.path().display()))
    };
    let mixed_up = run(json!([sample("x", &[7]), sample("y", &[7])]).to_string());
    assert!(String::from_utf8_lossy(&mixed_up.stderr).contains("it has no `x`"));
    let unbatched = json!({"name": "x", "datatype": "INT64", "shape": [2], "data": [1, 2]});
    let unbatched = run(json!({"inputs": [unbatched]}).to_string());
    assert!(String::from_utf8_lossy(&unbatched.stderr).contains("the first is the batch"));
    let too_long = run(json!([sample("x", &[7]), sample("x", &[1, 2, 3, 4])]).to_string());
    assert!(String::from_utf8_lossy(&too_long.stderr).contains("fails on request 2 of"));
    assert!(server.all("/v1/measurements?model=m").await.is_empty());
    seen.lock().unwrap().clear();

    assert!(run(format!("{}\n{}\n", sample("x", &[7]), sample("x", &[1, 2, 3]))).status.success());
    let batches = ["[7,7]", "[7,0,0,1,2,3]", "[1,2,3,7,0,0]", "[1,2,3,1,2,3]"];
    assert_eq!(*seen.lock().unwrap(), HashSet::from(batches.map(str::to_owned)));
    let stored = &server.all("/v1/measurements?model=m").await[0];
    assert!(stored["latency_p99_ms"].as_f64() >= Some(9.0), "{stored}");
}
