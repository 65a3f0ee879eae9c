use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use axum::Router;
use serde_json::{Value, json};

use crate::server::{Database, Server, eventually, serve_on_loopback};

const DCGM: &str = include_str!("../files/dcgm.prom");

async fn post_energy(server: &Server, second: u32, joules: u32) -> Value {
    let line = format!("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{{UUID=\"g\"}} {joules}000");
    server.post(&format!("/v1/telemetry?at=2026-03-14T09:00:{second:02}Z"), line).await.ok()
}

fn energies(samples: &[Value]) -> Vec<f64> {
    samples.iter().map(|sample| sample["readings"]["energy_j"].as_f64().unwrap()).collect()
}

fn server_with(settings: &str) -> Server {
    let database = Database::new();
    let file = database.folder.path().join("telemetry.yaml");
    std::fs::write(&file, settings).unwrap();
    Server::with(&database, &["--telemetry", file.to_str().unwrap()])
}

#[tokio::test]
async fn a_late_sample_takes_its_place_in_time_and_is_not_missed() {
    let server = Server::start();
    for (second, joules) in [(0, 5000), (20, 9000), (30, 100), (40, 2100)] {
        post_energy(&server, second, joules).await;
    }
    let cursor = server.get("/v1/telemetry/feed").await.ok()["next_cursor"].clone();
    post_energy(&server, 10, 7000).await;
    post_energy(&server, 40, 2100).await;
    let news =
        server.get(&format!("/v1/telemetry/feed?cursor={}", cursor.as_str().unwrap())).await.ok();
    assert_eq!(energies(news["items"].as_array().unwrap()), [7000.0]);
    assert_eq!(
        energies(&server.all("/v1/telemetry?gpu=g&to=2026-03-14T09:00:20Z").await),
        [5000.0, 7000.0, 9000.0]
    );
    assert_eq!(
        server.all("/v1/telemetry/latest").await[0]["readings"]["energy_j"]["value"],
        2100.0
    );
    // The counter was reset between seconds 20 and 30.
    let summary = server.get("/v1/telemetry/summary?gpus=g").await.ok();
    assert_eq!((&summary["energy_j"], &summary["power_w"]), (&json!(6000.0), &json!(200.0)));
}

#[tokio::test]
async fn blanks_are_gaps_and_a_board_counts_once() {
    let server = Server::start();
    assert_eq!(server.post("/v1/telemetry", DCGM).await.ok()["gaps"], 3);
    let slices = server.get("/v1/telemetry/summary?gpus=GPU-a/mig-7,GPU-a/mig-2").await.ok();
    assert_eq!((&slices["power_w"], &slices["utilization"]), (&json!(300.5), &json!(0.5)));
    assert_eq!(
        server.get("/v1/telemetry/summary?gpus=GPU-a,GPU-b").await.ok()["power_w"],
        Value::Null
    );
    let latest = &server.all("/v1/telemetry/latest?gpu=GPU-b&host=node-1").await[0]["readings"];
    assert_eq!(Vec::from_iter(latest.as_object().unwrap().keys()), ["energy_j", "utilization"]);
    assert_eq!(
        (&latest["energy_j"]["value"], &latest["utilization"]["value"]),
        (&json!(1.5e7), &json!(0.91))
    );
}

#[tokio::test]
async fn a_window_gives_a_measurement_its_power_utilisation_and_memory() {
    let server = Server::start();
    server
        .post("/v1/telemetry?utc_offset=-05:00", include_str!("../files/nvidia_smi.csv"))
        .await
        .ok();
    let run = |batch, gpu| {
        let window =
            json!({"gpus": [gpu], "from": "2026-03-14T14:00:00Z", "to": "2026-03-14T14:00:02Z"});
        json!({"model": "m", "hardware": "t4", "batch": batch, "latency_ms": 5, "window": window})
    };
    let applied =
        server.post("/v1/measurements", json!([run(1, "GPU-c"), run(2, "GPU-x")])).await.ok();
    assert!(applied["notes"][0].as_str().unwrap().starts_with("Measurement 2 has no power"));
    let runs = server.all("/v1/measurements?model=m").await;
    let figures = |run: &Value| {
        ["power_w", "utilization", "peak_memory_mib"].map(|field| run[field].as_f64())
    };
    assert_eq!(figures(&runs[0]), [50.25, 0.5, 4800.0].map(Some));
    assert_eq!(figures(&runs[1]), [None; 3]);
}

#[tokio::test]
async fn retention_keeps_the_newest_and_then_nothing() {
    let server = server_with("posted: {max_samples: 2, retention_s: 8}");
    for second in [10, 30, 20, 5] {
        post_energy(&server, second, second).await;
    }
    assert_eq!(energies(&server.all("/v1/telemetry?gpu=g").await), [20.0, 30.0]);
    eventually(async || server.all("/v1/telemetry/latest").await.is_empty()).await;
    assert_eq!(post_energy(&server, 1, 1).await["dropped"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_scrapes_only_its_fields_and_outlives_a_bad_exporter() {
    let scrapes = Arc::new(AtomicU32::new(0));
    let counted = Arc::clone(&scrapes);
    let exporter =
        async move || if counted.fetch_add(1, Ordering::Relaxed) == 0 { "<html>" } else { DCGM };
    let url =
        serve_on_loopback(Router::new().route("/metrics", axum::routing::get(exporter))).await;
    let server = server_with(&format!(
        "groups: [{{name: power, exporters: ['{url}'], fields: [DCGM_FI_DEV_POWER_USAGE], \
         interval_s: 1, max_samples: 2}}]"
    ));
    eventually(async || scrapes.load(Ordering::Relaxed) > 4).await;
    let samples = server.get("/v1/telemetry/feed").await.ok()["items"].clone();
    assert_eq!(samples.as_array().unwrap().len(), 2);
    assert_eq!(samples[0]["readings"], json!({"power_w": 300.5}));
}
