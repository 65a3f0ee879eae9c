use serde_json::{Value, json};

use crate::server::Server;

const HEADER: &str = "model,hardware,batch,latency_ms,error\n";

async fn upload(server: &Server, rows: &str) -> Value {
    server.post("/v1/measurements", format!("{HEADER}{rows}")).await.ok()["upload"].clone()
}

async fn latency(server: &Server) -> Value {
    server.get("/v1/models/org%2Fm:1/profiles/l4?batches=1").await.ok()["curve"][0]["latency_ms"]
        .clone()
}

#[tokio::test]
async fn the_newest_upload_counts_and_can_be_reverted() {
    let server = Server::start();
    let first = upload(&server, "org/m:1,l4,1,10\norg/m:1,l4,8,30\norg/m:1,l4,16,,OOM\n").await;
    let second = upload(&server, "org/m:1,l4,1,12\n").await;
    assert_eq!(
        (latency(&server).await, upload(&server, "org/m:1,l4,1,12\n").await),
        (json!(12.0), Value::Null)
    );
    assert_eq!(server.all("/v1/measurements?hardware=l4").await.len(), 3);
    assert_eq!(server.all("/v1/measurements?hardware=l4&history=true").await.len(), 4);
    assert_eq!(server.all("/v1/measurements?failed=true").await[0]["upload"], first);

    server.post(&format!("/v1/uploads/{second}/revert"), "").await.ok();
    assert_eq!(latency(&server).await, 10.0);
    assert_eq!(server.all("/v1/uploads").await[0]["reverted"], true);
    upload(&server, "org/m:1,l4,1,12\n").await;
    assert_eq!(latency(&server).await, 12.0);

    let fitted = server.get("/v1/models/org%2Fm:1/profiles/l4?batches=6").await.ok();
    assert_eq!(fitted["curve"][0]["measured"], false);
    server.get("/v1/models/org%2Fm:1/profiles/l4?batches=64").await.refused(422, "64");
    server.delete("/v1/models/org%2Fm:1").await.ok();
    assert!(server.all("/v1/measurements?hardware=l4&history=true").await.is_empty());
}

#[tokio::test]
async fn a_refused_upload_stores_nothing() {
    let server = Server::start();
    let post = async |query, rows| {
        server.post(&format!("/v1/measurements{query}"), format!("{HEADER}{rows}")).await
    };
    post("", "new,l4,1,10\nnew,l4,2,fast\n").await.refused(422, "line 3");
    post("", "new,l4,1,10\nbert-large,a30,8,0.0512\n").await.refused(409, "replace=true");
    post("", "new,l4,1,10\nbert-large,a30,8,51200\n").await.refused(409, "`demo`");
    post("?dry_run=true", "new,l4,1,10\n").await.ok();
    server.get("/v1/models/new").await.refused(404, "`new`");
    assert_eq!(post("?replace=true", "bert-large,a30,8,20\n").await.status, 201);
}

#[tokio::test]
async fn input_classes_have_separate_profiles() {
    let server = Server::start();
    let run = |input, ms| json!({"model": "m", "hardware": "a30", "batch": 1, "input": input, "latency_ms": ms});
    server.post("/v1/measurements", json!([run("128", 5), run("512", 20)])).await.ok();
    assert_eq!(server.all("/v1/models/m/profiles").await.len(), 2);
    server.get("/v1/models/m/profiles/a30").await.refused(404, "input `128`");
    assert_eq!(
        server.get("/v1/models/m/profiles/a30?input=512").await.ok()["curve"][0]["latency_ms"],
        20.0
    );
}

#[tokio::test]
async fn resources_round_trip_and_are_kept_while_in_use() {
    let server = Server::start();
    for path in ["/v1/hardware/a30", "/v1/models/bert-6l", "/v1/pipelines/demo"] {
        let stored = server.get(path).await.ok();
        assert_eq!(server.put(path, &stored).await.ok(), stored);
    }
    assert_eq!(server.all("/v1/hardware").await.len(), 4);
    assert_eq!(server.all("/v1/models?prefix=bert").await.len(), 2);
    assert_eq!(server.all("/v1/pipelines?model=bert-6l").await.len(), 2);
    server.post("/v1/hardware", "hardware,cost_per_hour\na30,1.5\n").await.ok();
    assert_eq!(
        server.get("/v1/hardware/a30").await.ok(),
        json!({"name": "a30", "cost_per_hour": 1.5, "gpus": 1.0})
    );
    let in_use = ["/v1/measurements?model=bert-6l", "/v1/hardware/a30", "/v1/models/bert-6l"];
    for path in in_use {
        server.delete(path).await.refused(409, "`demo`");
    }
    for path in ["/v1/pipelines/demo", "/v1/pipelines/demo-live"].into_iter().chain(in_use) {
        assert_eq!(server.delete(path).await.status, 204);
    }
    server.delete("/v1/models/bert-6l").await.refused(404, "bert-6l");
}

#[tokio::test]
async fn apply_is_one_transaction_with_a_dry_run() {
    let server = Server::start();
    let file = |variant| {
        format!(
            "measurements: [{{model: m, hardware: t4, batch: 1, latency_ms: 5}}]\n---\npipelines: \
             [{{name: p, slo: {{latency_ms: 50}}, stages: [{{name: s, variants: [{variant}]}}]}}]"
        )
    };
    let failed = server.apply(&file("typo"), &[]);
    assert!(!failed.status.success() && String::from_utf8_lossy(&failed.stderr).contains("`typo`"));
    let printed = |options| String::from_utf8(server.apply(&file("m"), options).stdout).unwrap();
    assert!(printed(&["--dry-run"]).contains("pipeline p: created"));
    server.get("/v1/models/m").await.refused(404, "`m`");
    assert!(printed(&[]).contains("pipeline p: created"));
    assert_eq!(printed(&[]), "pipeline p: unchanged\n1 measurements: unchanged\n");
    assert_eq!(server.get("/v1/pipelines/p/plan?rate_rps=10").await.ok()["feasible"], true);
}

#[tokio::test]
async fn an_analyzers_files_go_in_as_a_form_or_through_the_command_line() {
    let server = Server::start();
    let files = ["tests/files/model_analyzer_gpu.csv", "tests/files/model_analyzer_inference.csv"];
    let part = |file| {
        let text = std::fs::read_to_string(file).unwrap();
        format!("--cut\r\nContent-Disposition: form-data; name=f; filename=f.csv\r\n\r\n{text}\r\n")
    };
    let request = server.request(
        reqwest::Method::POST,
        "/v1/measurements?format=model_analyzer&hardware=t4&dry_run=true",
    );
    let request = request.header("content-type", "multipart/form-data; boundary=cut");
    let previewed =
        crate::server::send(request.body(files.map(part).concat() + "--cut--\r\n")).await.ok();
    assert_eq!(
        (&previewed["preview"][0]["power_w"], &previewed["rows"][0]["lines"]),
        (&json!(150.5), &json!([2]))
    );
    server.get("/v1/models/tagger").await.refused(404, "tagger");
    assert!(
        server
            .succeeds(&["apply", files[0], files[1], "--hardware", "t4"])
            .contains("1 skipped (line 2)")
    );
    assert_eq!(server.all("/v1/measurements?model=tagger").await[0]["power_w"], 150.5);
}

#[tokio::test]
async fn a_second_price_borrows_measurements_and_keeps_them_from_being_deleted() {
    let server = Server::start();
    upload(&server, "m,h100:tp4,1,10\n").await;
    server.put("/v1/hardware/spot", json!({"same_as": "h100"})).await.refused(422, "`h100`");
    server.post("/v1/hardware", "name,cost_per_hour,same_as\nspot,2,h100:tp4").await.ok();
    server.put("/v1/hardware/third", json!({"same_as": "spot"})).await.refused(422, "itself");
    let limited = |key: &str| {
        let stage = json!({"name": "s", "variants": ["m"], "hardware": ["spot"]});
        json!({"slo": {"latency_ms": 50}, "limits": {"max_gpus": {key: 8}}, "stages": [stage]})
    };
    server.put("/v1/pipelines/p", limited("h10")).await.refused(422, "`gpu_type`");
    server.put("/v1/pipelines/p", limited("h100")).await.ok();
    assert_eq!(server.get("/v1/pipelines/p/plan?rate_rps=5").await.ok()["cost_per_hour"], 2.0);

    server.post("/v1/pipelines/p/observations", json!({"rate_rps": 5})).await.ok();
    let on_spot = server.get("/v1/pipelines/p/stages/s/replicas?hardware=spot").await.ok();
    assert_eq!(on_spot["replicas"], 1);
    server.delete("/v1/measurements?model=m").await.refused(409, "`p`");
    let in_microseconds = "model,hardware,batch,latency_ms\nm,h100:tp4,1,10000";
    server.post("/v1/measurements", in_microseconds).await.refused(409, "`p`");
    server.delete("/v1/hardware/h100:tp4").await.refused(422, "hardware `spot`");
    let retyped = json!({"gpu_type": "other"});
    server.put("/v1/hardware/h100:tp4", retyped).await.refused(422, "in pipeline `p`");
    // A failure of its own is no profile, so it goes on borrowing.
    upload(&server, "m,spot,64,,OOM\n").await;
}
