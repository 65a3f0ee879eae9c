use std::process::Command;
use std::sync::Arc;

use serde_json::json;

use crate::server::{Server, eventually, has_real_postgres};

#[tokio::test]
async fn data_survives_a_crash_and_the_demo_replaces_none_of_it() {
    let server = Server::start();
    server.put("/v1/hardware/a30", json!({"cost_per_hour": 0.9})).await.ok();
    let repeats = "bert-large,a30,8,44\n".repeat(1200) + &"bert-large,a30,8,48\n".repeat(900);
    server
        .post("/v1/measurements", format!("model,hardware,batch,latency_ms\n{repeats}"))
        .await
        .ok();
    let plan = server.get("/v1/pipelines/demo/plan?rate_rps=600").await.ok();
    let database = Arc::clone(&server.database);
    drop(server);
    let server = Server::with(&database, &["--demo"]);
    assert_eq!(server.get("/v1/pipelines/demo/plan?rate_rps=600").await.ok(), plan);
    let profile = server.get("/v1/models/bert-large/profiles/a30?batches=8").await.ok();
    assert_eq!(profile["curve"][0]["latency_ms"], 44.0);
    assert_eq!(server.get("/v1/hardware/a30").await.ok()["cost_per_hour"], 0.9);
}

#[tokio::test]
async fn it_stops_cleanly_on_sigterm() {
    let mut server = Server::start();
    server.get("/readyz").await.ok();
    Command::new("sh").args(["-c", &format!("kill {}", server.process.id())]).status().unwrap();
    assert!(server.process.wait().unwrap().success());
}

#[tokio::test]
async fn two_processes_share_a_real_postgres_but_never_a_data_folder() {
    let first = Server::start();
    if !has_real_postgres() {
        let refused = first.database.serve().output().unwrap();
        assert!(String::from_utf8_lossy(&refused.stderr).contains("another trimtab"));
        return;
    }
    let second = Server::on(&first.database);
    let write = async |server: &Server, prefix| {
        for number in 0..20 {
            server.put(&format!("/v1/models/new-{prefix}{number}"), json!({})).await.ok();
        }
    };
    tokio::join!(write(&first, "a"), write(&second, "b"));
    for server in [&first, &second] {
        eventually(async || server.all("/v1/models?prefix=new").await.len() == 40).await;
    }
}
