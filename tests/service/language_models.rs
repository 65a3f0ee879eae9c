//! Language models over HTTP, on the demo's retrieval pipeline.

use serde_json::{Value, json};

use crate::server::Server;

const PIPELINE: &str = "/v1/pipelines/demo-retrieval";

fn start() -> Server {
    let server = Server::start();
    server.succeeds(&["apply", "examples/retrieval.yaml"]);
    server
}

fn codes(plan: &Value) -> Vec<&str> {
    plan["reasons"]
        .as_array()
        .unwrap()
        .iter()
        .map(|reason| reason["code"].as_str().unwrap())
        .collect()
}

#[tokio::test]
async fn a_profile_reports_its_fit_and_predicts_the_same_after_a_restart() {
    let (server, path) = (start(), "/v1/models/llama-8b/profiles/h100");
    let profile = server.get(path).await.ok();
    let engine = &profile["engine"];
    assert!((6.0..8.0).contains(&engine["coefficients"]["step_ms"].as_f64().unwrap()), "{engine}");
    assert!(engine["left_out_error_pct"]["tpot"].as_f64().unwrap() < 6.0, "{engine}");
    assert_eq!(engine["limit_origins"]["kv_tokens"], "assumed");
    assert_eq!(server.all("/v1/models/llama-8b/profiles").await, std::slice::from_ref(&profile));

    let row = |model: &str, rate_rps: f64| {
        json!({"model": model, "hardware": "h100", "load": "poisson", "rate_rps": rate_rps,
            "prompt_tokens": 1024, "output_tokens": 256})
    };
    let rows = json!([row("llama-8b", 3.0), row("llama-8b", 90.0)]);
    let predicted = server.post("/v1/benchmarks/predictions", &rows).await.ok();
    let [light, heavy] = &predicted["items"].as_array().unwrap()[..] else { panic!("{predicted}") };
    assert!((7.0..10.0).contains(&light["tpot_mean_ms"].as_f64().unwrap()), "{light}");
    assert_eq!((&light["covered"], &heavy["covered"]), (&json!(true), &json!(false)));
    let unknown = json!([row("llama-8b", 3.0), row("other", 3.0)]);
    server.post("/v1/benchmarks/predictions", unknown).await.refused(422, "row 2");

    let server = server.crash_and_restart();
    assert_eq!(server.get(path).await.ok(), profile);
    assert_eq!(server.post("/v1/benchmarks/predictions", &rows).await.ok(), predicted);
}

#[tokio::test]
async fn a_plan_gives_way_to_the_small_model_and_says_whether_splitting_pays() {
    let server = start();
    let light = server.get(&format!("{PIPELINE}/plan?rate_rps=5&explain=true")).await.ok();
    assert_eq!(
        (&light["feasible"], &light["stages"][2]["model"]),
        (&json!(true), &json!("llama-70b"))
    );
    assert!(light["ttft_ms"].as_f64().unwrap() > light["stages"][2]["ttft_ms"].as_f64().unwrap());
    assert!(codes(&light).contains(&"disaggregation") && codes(&light).contains(&"limits_assumed"));
    let heavy = server.get(&format!("{PIPELINE}/plan?rate_rps=50")).await.ok();
    assert_eq!(
        (&heavy["feasible"], &heavy["stages"][2]["model"]),
        (&json!(true), &json!("llama-8b"))
    );

    let pin = json!({"name": "answer", "role": "decode", "model": "llama-8b", "replicas": 4});
    let mut terms = json!({"rate_rps": 5, "disaggregate": true, "stages": [pin]});
    let split = server.post(&format!("{PIPELINE}/plan"), &terms).await.ok();
    let pools = &split["stages"][2]["pools"];
    assert_eq!((&pools[0]["role"], &pools[0]["model"]), (&json!("prefill"), &json!("llama-8b")));
    assert_eq!((&pools[1]["role"], &pools[1]["replicas"]), (&json!("decode"), &json!(4)));
    terms["disaggregate"] = json!(false);
    server.post(&format!("{PIPELINE}/plan"), &terms).await.refused(422, "disaggregated");
}

#[tokio::test]
async fn a_language_model_is_decided_live_and_replayed_on_published_trace_formats() {
    let server = start();
    let replicas = async |prompt_tokens: u32| {
        let stage = json!({"name": "answer", "prompt_tokens": prompt_tokens});
        server
            .post(&format!("{PIPELINE}/observations"), json!({"rate_rps": 10, "stages": [stage]}))
            .await
            .ok();
        server.get(&format!("{PIPELINE}/stages/answer/replicas")).await.ok()["replicas"].as_u64()
    };
    assert!(replicas(500).await < replicas(2000).await);

    let azure = (0..50).map(|at| format!("2023-11-16 18:15:{at:02}.68059,{},44\n", 300 + at));
    let mooncake = (0..50)
        .map(|at| json!({"timestamp": 1000 * at, "input_length": 300 + at, "output_length": 44}));
    let files = [
        "TIMESTAMP,ContextTokens,GeneratedTokens\n".to_owned() + &String::from_iter(azure),
        String::from_iter(mooncake.map(|line| format!("{line}\n"))),
    ];
    for file in files {
        let replay = server.post(&format!("{PIPELINE}/replays"), file).await.ok();
        assert_eq!(
            (&replay["trace"]["has_lengths"], &replay["summary"]["requests"]),
            (&json!(true), &json!(50))
        );
        assert!(["keda", "dynamo"].iter().all(|peer| replay["baselines"][peer]["requests"] == 50));
    }
}
