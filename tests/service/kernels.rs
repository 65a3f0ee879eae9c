use serde_json::{Value, json};

use crate::server::Server;

const ASCEND: &str = include_str!("../files/ascend.csv");
const AUTOTVM: &str = include_str!("../files/autotvm.log");

#[tokio::test]
async fn repeats_merge_into_a_true_mean_whatever_their_order() {
    let server = Server::start();
    let lines: Vec<&str> = ASCEND.lines().collect();
    server.post("/v1/operators?hardware=forwards", ASCEND).await.ok();
    for line in lines[1..].iter().rev().filter(|line| line.contains("MatMul")) {
        server.post("/v1/operators?hardware=backwards", format!("{}\n{line}", lines[0])).await.ok();
    }
    assert_eq!(server.post("/v1/operators?hardware=forwards", ASCEND).await.ok()["new_results"], 0);
    let timings = server.all("/v1/operators?input_shapes=100,200;300,200&dtype=bf16").await;
    assert_eq!(timings.len(), 2);
    for timing in timings {
        let figures =
            ["count", "mean_us", "fastest_us", "latest_us"].map(|field| timing[field].as_f64());
        assert_eq!(figures, [3.0, 110.0, 80.0, 140.0].map(Some));
    }
    assert_eq!(server.all("/v1/operators/results?hardware=forwards").await.len(), 4);
    server.post("/v1/operators", ASCEND).await.refused(422, "`hardware`");
    server.delete("/v1/operators").await.refused(422, "which");
    assert_eq!(server.delete("/v1/operators?hardware=forwards").await.ok()["results"], 4);
    server.post("/v1/operators?hardware=forwards&dry_run=true", ASCEND).await.ok();
    assert_eq!(server.all("/v1/operators").await.len(), 2);
}

#[tokio::test]
async fn it_says_which_keys_are_measured_failed_or_unmeasured() {
    let server = Server::start();
    server.post("/v1/operators", AUTOTVM).await.ok();
    let keys = json!({"operators": [
        {"type": "dense.cuda", "input_shapes": "8,64;32,64", "toolkit": "0.15"},
        {"type": "blur", "config": r#"[["unroll","ot",0]]"#},
        {"type": "blur"},
        {"type": "dense.cuda", "input_shapes": "9,64;32,64"},
    ]});
    let found = server.post("/v1/operators/lookups?hardware=v100", keys).await.ok();
    let found = found["items"].as_array().unwrap();
    let statuses: Value = found.iter().map(|item| item["status"].clone()).collect();
    assert_eq!(statuses, json!(["measured", "failed", "measured", "unmeasured"]));
    assert_eq!(found[0]["best"]["mean_us"], 2000.0);
    assert_eq!(found[1]["best"]["latest_error_code"], 7);
    assert_eq!(found[2]["best"]["mean_us"], 500.0);
}

#[tokio::test]
async fn an_estimate_serves_plans_but_no_decision_until_it_is_measured() {
    let server = Server::start();
    server.post("/v1/operators?hardware=t4", ASCEND).await.ok();
    let call = |kind, shapes, count| json!({"key": {"type": kind, "input_shapes": shapes}, "count": count});
    let mut calls = vec![
        call("MatMul", "100,200;300,200", 10),
        call("MatMul", "200,200;300,200", 10),
        call("Softmax", "8", 5),
    ];
    let estimate =
        async |body: Value| server.post("/v1/operators/estimates?hardware=t4", body).await;
    let partial = estimate(json!({"operators": calls})).await.ok();
    let figures =
        ["latency_ms", "covered_share", "exact_share"].map(|field| partial[field].as_f64());
    assert_eq!(figures, [3.2, 0.8, 0.4].map(Some));
    let store_as = json!({"model": "unrun", "batch": 1});
    estimate(json!({"operators": calls, "store_as": store_as})).await.refused(422, "80.0%");
    calls.pop();
    estimate(json!({"operators": calls, "store_as": store_as})).await.ok();

    let pipeline =
        json!({"slo": {"latency_ms": 50}, "stages": [{"name": "s", "variants": ["unrun"]}]});
    server.put("/v1/pipelines/p", pipeline).await.ok();
    let plan = async || server.get("/v1/pipelines/p/plan?rate_rps=10").await.ok().to_string();
    let observe =
        async || server.post("/v1/pipelines/p/observations", json!({"rate_rps": 10})).await;
    assert!(plan().await.contains("rests on an estimate"));
    observe().await.refused(422, "no successful measurement");
    server.post("/v1/measurements", "model,hardware,batch,latency_ms\nunrun,t4,1,4").await.ok();
    assert!(!plan().await.contains("rests on an estimate"));
    observe().await.ok();
}
