//! A burst through the example gateway, the real service and a model server with one replica.

#[path = "../../examples/gateway/routing.rs"]
mod routing;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use clap::Parser;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use crate::server::Server;

const RESOURCES: &str = "
models: [{name: heavy, accuracy: 0.9}, {name: light, accuracy: 0.8}]
measurements:
  - {model: heavy, hardware: t4, batch: 1, latency_ms: 25}
  - {model: light, hardware: t4, batch: 1, latency_ms: 2}
pipelines:
  - name: burst
    slo: {latency_ms: 500}
    stages: [{name: only, variants: [heavy, light], switching: in_place, startup_s: 600}]
";

async fn infer(State(replica): State<Arc<Mutex<()>>>, Path(model): Path<String>) -> String {
    let _busy = replica.lock().await;
    tokio::time::sleep(Duration::from_millis(if model == "heavy" { 25 } else { 2 })).await;
    model
}

async fn listen(router: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

/// Sends `count` requests at a steady pace, and returns the variant that served each.
async fn send(gateway: &str, count: usize, gap_ms: u64) -> Vec<String> {
    let (client, mut requests) = (trimtab::clients::http_client(), JoinSet::new());
    let mut pace = tokio::time::interval(Duration::from_millis(gap_ms));
    for number in 0..count {
        pace.tick().await;
        let request = client.post(format!("{gateway}/infer")).body("{}").send();
        requests.spawn(async move {
            (number, request.await.unwrap().error_for_status().unwrap().text().await.unwrap())
        });
    }
    let mut answers = requests.join_all().await;
    answers.sort();
    answers.into_iter().map(|(_, model)| model).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_moves_to_the_light_variant_and_back() {
    let server = Server::start();
    assert!(server.apply(RESOURCES, &[]).status.success());
    let backend = listen(
        Router::new()
            .route("/v2/models/{model}/infer", axum::routing::post(infer))
            .with_state(Arc::default()),
    )
    .await;
    let line = format!(
        "gateway --trimtab {} --pipeline burst --stage only --backend t4={backend} --interval-s \
         0.5",
        server.url
    );
    let gateway = listen(routing::start(routing::Settings::parse_from(line.split(' ')))).await;

    assert_eq!(send(&gateway, 10, 200).await, ["heavy"; 10]);
    // Three times what the heavy variant can carry, and no new replica for ten minutes.
    let burst = send(&gateway, 750, 8).await;
    assert!(burst[500..].iter().all(|model| model == "light"), "{burst:?}");
    assert!(
        server.get("/v1/pipelines/burst/stages/only/replicas").await.ok()["replicas"].as_u64()
            >= Some(3)
    );
    for _ in 0..60 {
        if send(&gateway, 5, 200).await == ["heavy"; 5] {
            return;
        }
    }
    panic!("the traffic never went back to the heavy variant");
}
