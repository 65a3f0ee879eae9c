use serde_json::{Value, json};

use crate::server::Server;

fn pins(plan: &Value, fields: &[&str]) -> Value {
    let pin = |stage: &Value| -> Value {
        fields.iter().chain(&["name"]).map(|&field| (field, stage[field].clone())).collect()
    };
    plan["stages"].as_array().unwrap().iter().map(pin).collect()
}

#[tokio::test]
async fn a_plan_holds_when_simulated_and_can_be_scaled_or_switched() {
    let server = Server::start();
    let plan = server.get("/v1/pipelines/demo/plan?rate_rps=600").await.ok();
    assert_eq!((&plan["feasible"], &plan["accuracy"]), (&json!(true), &json!(0.7640204)));

    let stages = pins(&plan, &["model", "hardware", "batch", "replicas"]);
    let question = json!({"rate_rps": 600, "method": "simulation", "stages": stages});
    let simulated = server.post("/v1/pipelines/demo/evaluations", question).await.ok();
    assert!(
        simulated["latency_ms"].as_f64().unwrap() <= 200.0
            && simulated["max_rate_rps"].as_f64().unwrap() >= 600.0
    );

    let at_double = async |fields: &[&str]| {
        let question = json!({"rate_rps": 1200, "stages": pins(&plan, fields), "explain": true});
        let answer = server.post("/v1/pipelines/demo/plan", question).await.ok();
        assert_eq!(
            (&answer["feasible"], pins(&answer, fields)),
            (&json!(true), pins(&plan, fields))
        );
        answer
    };
    let scaled = at_double(&["model", "hardware", "batch"]).await;
    assert!(scaled["gpus"].as_f64() > plan["gpus"].as_f64());
    let switched = at_double(&["hardware", "replicas"]).await;
    assert_eq!(switched["stages"][1]["model"], "bert-6l");
    assert!(switched["reasons"].to_string().contains("variant_lost"));
}

#[tokio::test]
async fn an_infeasible_request_still_gets_a_number_and_a_cause() {
    let plan = Server::start().get("/v1/pipelines/demo/plan?rate_rps=50000").await.ok();
    assert!(plan["feasible"] == false && plan["cost_per_hour"].as_f64().unwrap() <= 30.0);
    assert_eq!(plan["reasons"][0]["limit"], "limits.max_cost_per_hour");
    assert!(plan["unserved_rps"].as_f64().unwrap() > 0.0);
}

#[tokio::test]
async fn the_plan_for_what_is_deployed_agrees_with_the_decision() {
    let server = Server::start();
    let target = json!({"deployment": "d", "hardware": "a100", "batch": 2});
    let stage = json!({"name": "s", "variants": ["bert-large"], "targets": [target]});
    server
        .put("/v1/pipelines/p", json!({"slo": {"latency_ms": 200}, "stages": [stage]}))
        .await
        .ok();
    let decided = server.post("/v1/pipelines/p/observations", json!({"rate_rps": 50})).await.ok();
    let plan = "/v1/pipelines/p/plan";
    let free = server.get(&format!("{plan}?rate_rps=50")).await.ok();
    assert_ne!(free["stages"][0]["hardware"], "a100");

    let asked = server.get(&format!("{plan}?rate_rps=50&deployed=true")).await.ok();
    assert_eq!(asked, server.post(plan, json!({"rate_rps": 50, "deployed": true})).await.ok());
    for field in ["hardware", "batch", "replicas"] {
        assert_eq!(asked["stages"][0][field], decided["stages"][0]["pools"][0][field]);
    }
    let page = server.get("/ui/pipelines/p").await.ok().to_string();
    let other = free["stages"][0]["hardware"].as_str().unwrap();
    assert!(page.contains("a100") && !page.contains(&format!(" {other}")), "{page}");
}
