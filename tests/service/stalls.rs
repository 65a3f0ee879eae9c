//! What could stop a live pipeline's decisions, or hold them up.

use serde_json::{Value, json};

use crate::server::{Database, Server};

const PIPELINE: &str = "/v1/pipelines/search";

fn search(stage: Value) -> Value {
    let mut rank = json!({"name": "rank", "variants": ["small", "large"]});
    rank.as_object_mut().unwrap().extend(stage.as_object().unwrap().clone());
    json!({"slo": {"latency_ms": 150}, "stages": [rank]})
}

async fn with_catalog() -> Server {
    let server = Server::on(&Database::new());
    let runs = "model,hardware,batch,latency_ms\nsmall,l4,1,4\nsmall,l4,16,22\nlarge,l4,1,14\n\
                large,l4,16,120\n";
    server.post("/v1/measurements", runs).await.ok();
    server.put("/v1/hardware/l4", json!({"cost_per_hour": 0.8})).await.ok();
    server.post("/v1/models", "model,accuracy\nsmall,0.88\nlarge,0.93").await.ok();
    server
}

async fn observe(server: &Server) -> Value {
    server.post(&format!("{PIPELINE}/observations"), json!({"rate_rps": 400})).await.ok()
}

#[tokio::test]
async fn a_write_that_would_stop_a_live_pipeline_is_refused() {
    let server = with_catalog().await;
    server.post("/v1/measurements", "model,hardware,batch,latency_ms\nnew,l4,1,9").await.ok();
    server.put(PIPELINE, search(json!({}))).await.ok();
    // Nothing follows a pipeline that only plans, so it may be left incomplete.
    server.put("/v1/hardware/l4", json!({})).await.ok();
    server.put("/v1/hardware/l4", json!({"cost_per_hour": 0.8})).await.ok();
    let before = observe(&server).await;

    let with_a_third = search(json!({"variants": ["small", "large", "new"]}));
    let stops = "would stop the live pipeline `search`";
    server.put("/v1/hardware/l4", json!({"gpus": 1})).await.refused(409, "no price");
    server.put("/v1/hardware/l4?dry_run=true", json!({})).await.refused(409, stops);
    server.put("/v1/models/large", json!({})).await.refused(409, "accuracy");
    server.put(PIPELINE, &with_a_third).await.refused(409, stops);
    server.post("/v1/uploads/1/revert", "").await.refused(409, stops);
    server.post("/v1/apply", json!({"hardware": [{"name": "l4"}]})).await.refused(409, stops);
    let after = observe(&server).await;
    assert_eq!((&after["stages"], &after["stale"]), (&before["stages"], &json!(false)));

    server.put("/v1/models/new", json!({"accuracy": 0.9})).await.ok();
    server.put(PIPELINE, &with_a_third).await.ok();
}

#[tokio::test]
async fn a_rule_that_leaves_the_targets_nothing_to_run_is_refused() {
    let server = with_catalog().await;
    let runs = "model,hardware,batch,latency_ms\nlarge,dear,1,7\nlarge,dear,16,60";
    server.post("/v1/measurements", runs).await.ok();
    server.put("/v1/hardware/dear", json!({"cost_per_hour": 4})).await.ok();
    let target = json!({"deployment": "d", "hardware": "dear", "batch": 1, "batch_env": "BATCH"});
    let mut pipeline = search(json!({"variants": ["large"], "targets": [target]}));
    pipeline["kubernetes"] = json!({"namespace": "ml", "scaler": "operator"});
    server.put(PIPELINE, &pipeline).await.ok();
    observe(&server).await;

    pipeline["stages"][0]["min_replica_rps"] = json!(10);
    server.put(PIPELINE, &pipeline).await.refused(409, "`min_replica_rps`");
    assert_eq!(observe(&server).await["stale"], false);
}

#[tokio::test]
async fn more_models_than_may_be_stored_are_refused() {
    let server = Server::start();
    let rows: String = (0..20_001).map(|number| format!("m{number},l4,1,5\n")).collect();
    let upload = format!("model,hardware,batch,latency_ms\n{rows}");
    server.post("/v1/measurements", upload).await.refused(422, "stored models is 20000");
}

#[cfg(feature = "embedded")]
#[tokio::test(flavor = "multi_thread")]
async fn a_long_write_lets_others_use_the_embedded_postgres_between_its_steps() {
    use trimtab::formats::records;
    use trimtab::snapshot::{Edit, Snapshot, Upload};
    use trimtab::store::embedded::Embedded;

    let rows: String = (0..200_000).map(|row| format!("m{},l4,1,5\n", row / 1000)).collect();
    let runs = records::measurements(&format!("model,hardware,batch,latency_ms\n{rows}")).unwrap();
    let mut edit = Edit::new(&Snapshot::default());
    edit.upload(&Upload::new(runs.records, Vec::new()).unwrap(), false, &mut Vec::new()).unwrap();
    let (after, writes) = edit.finish();
    let folder = tempfile::TempDir::new().unwrap();
    let (postgres, store) = Embedded::start(folder.path()).await.unwrap();

    let reads_before_it_shows = async {
        let mut reads = 0;
        while store.news_since(0).await.unwrap().is_none() {
            reads += 1;
        }
        reads
    };
    let (stored, reads) =
        tokio::join!(store.commit(after.revision, &writes), reads_before_it_shows);
    assert!(stored.unwrap() && reads >= 8, "{reads} reads");
    store.close().await;
    postgres.stop().await.unwrap();
}
