//! Budgets over HTTP. One replica of `heavy` carries about 10 requests a second.

use chrono::Utc;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::server::{Database, Server, eventually, has_real_postgres};

pub const RESOURCES: &str = "
hardware: [{name: h100, cost_per_hour: 4, gpus: 1}]
models: [{name: heavy, accuracy: 0.9}, {name: light, accuracy: 0.8}]
measurements:
  - {model: heavy, hardware: h100, batch: 1, latency_ms: 120}
  - {model: heavy, hardware: h100, batch: 8, latency_ms: 660}
  - {model: light, hardware: h100, batch: 1, latency_ms: 60}
  - {model: light, hardware: h100, batch: 8, latency_ms: 330}
pipelines:
  - name: chat
    slo: {latency_ms: 2000}
    stages: [{name: a, variants: [heavy], batches: [8], startup_s: 20}]
  - name: video
    slo: {latency_ms: 2000}
    stages: [{name: a, variants: [heavy, light], batches: [8], switching: in_place, startup_s: 20}]
budgets:
  - name: cluster
    limits: {max_gpus: {h100: 16}}
    pipelines: [{name: chat, priority: 1}, {name: video}]
";
const BUDGET: &str = "/v1/budgets/cluster";

fn start() -> Server {
    let server = Server::on(&Database::new());
    let applied = server.apply(RESOURCES, &[]);
    assert!(applied.status.success(), "{}", String::from_utf8_lossy(&applied.stderr));
    server
}

async fn observe(server: &Server, pipeline: &str, rate_rps: f64) -> Value {
    server
        .post(&format!("/v1/pipelines/{pipeline}/observations"), json!({"rate_rps": rate_rps}))
        .await
        .ok()
}

fn replicas(decision: &Value) -> u64 {
    decision["stages"][0]["pools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|pool| pool["replicas"].as_u64().unwrap())
        .sum()
}

async fn sizes(server: &Server) -> Vec<u64> {
    let size =
        async |name| replicas(&server.get(&format!("/v1/pipelines/{name}/decision")).await.ok());
    join_all(["chat", "video"].map(size)).await
}

#[tokio::test]
async fn a_budget_is_checked_against_what_is_stored() {
    let server = start();
    let put = async |body: Value| server.put("/v1/budgets/other", body).await;
    let chat = |guaranteed: Value| json!([{"name": "chat", "guaranteed": guaranteed}]);
    put(json!({"pipelines": [{"name": "chat"}]})).await.refused(409, "`cluster` and `other`");
    put(json!({"pipelines": [{"name": "chta"}]})).await.refused(422, "`chta`, which is not stored");
    put(json!({"limits": {"max_gpus": {"a100": 4}}, "pipelines": []})).await.refused(422, "`a100`");
    put(json!({"limits": {"min_accuracy": 0.5}, "pipelines": []}))
        .await
        .refused(422, "each pipeline's own");
    let limits = json!({"max_gpus": {"h100": 4}});
    put(json!({"limits": limits, "pipelines": chat(json!({"max_gpus": 5}))}))
        .await
        .refused(422, "adds up to 5");
    put(json!({"limits": limits, "pipelines": chat(json!({"max_cpus": 5}))}))
        .await
        .refused(422, "does not limit");
    let watts = json!({"limits": {"max_power_w": 900}, "pipelines": [{"name": "chat"}]});
    server.put(BUDGET, watts).await.refused(422, "limits power, but in pipeline `chat`");
    server.delete("/v1/pipelines/chat").await.refused(409, "is in budget `cluster`");

    let moved = json!({"budgets": [
        {"name": "other", "limits": limits, "pipelines": [{"name": "chat"}]},
        {"name": "cluster", "limits": limits, "pipelines": [{"name": "video"}]},
    ]});
    server.post("/v1/apply", moved).await.ok();
    assert_eq!(replicas(&observe(&server, "chat", 85.0).await), 4);
    server.delete("/v1/budgets/other").await.ok();
    assert_eq!(replicas(&observe(&server, "chat", 85.0).await), 10);
    assert_eq!(server.all("/v1/budgets").await.len(), 1);
}

#[tokio::test]
async fn a_joint_plan_is_for_given_rates_or_for_the_hardest_recorded_minute() {
    let (server, path) = (start(), format!("{BUDGET}/plan"));
    let plan = server.post(&path, json!({"rates_rps": {"chat": 95, "video": 95}})).await.ok();
    assert_eq!((&plan["feasible"], &plan["gpus"]), (&json!(true), &json!({"h100": 15.0})));
    let video = &plan["pipelines"][1];
    assert_eq!((&video["name"], &video["stages"][0]["model"]), (&json!("video"), &json!("light")));
    assert_eq!(video["gave_up"]["to"], json!([{"pipeline": "chat", "for": "slo"}]));
    server.post(&path, json!({"rates_rps": {"chat": 95}})).await.refused(422, "a rate for `video`");
    server.post(&path, json!({"rates_rps": {"chta": 95}})).await.refused(422, "not in the budget");

    let start = Utc::now().timestamp() / 3600 * 3600 - 3 * 3600;
    for (name, rates) in [("chat", [50, 50, 10, 10, 10]), ("video", [10, 10, 10, 50, 50])] {
        let rows = (0..).zip(rates).map(|(step, rate)| format!("{},{rate}\n", start + 600 * step));
        let file = format!("timestamp,rate_rps\n{}", String::from_iter(rows));
        server.post(&format!("/v1/pipelines/{name}/history"), file).await.ok();
    }
    let doubled = server.post(&path, json!({"factor": 2, "limits": {}})).await.ok();
    assert_eq!(
        (&doubled["gpus"]["h100"], &doubled["peaks"]["summed_gpus"]["h100"]),
        (&json!(12.0), &json!(20.0))
    );
}

#[tokio::test]
async fn grants_hold_across_a_crash_and_a_backup_and_show_in_gauges() {
    let server = start();
    assert_eq!(replicas(&observe(&server, "video", 85.0).await), 10);
    observe(&server, "chat", 400.0).await;
    eventually(async || sizes(&server).await == [15, 1]).await;
    let gauges = server.get("/metrics").await.ok();
    for line in [
        r#"trimtab_budget_short{budget="cluster",pipeline="chat"} 1"#,
        r#"trimtab_budget_limit{budget="cluster",resource="gpus.h100"} 16"#,
        r#"trimtab_budget_used{budget="cluster",pipeline="chat",resource="gpus.h100"} 15"#,
    ] {
        assert!(gauges.as_str().unwrap().contains(line), "{gauges}");
    }

    let (server, restored) = (server.crash_and_restart(), Server::on(&Database::new()));
    restored.post("/v1/import", server.get("/v1/export").await.ok().as_str().unwrap()).await.ok();
    for server in [server, restored] {
        assert_eq!(replicas(&observe(&server, "video", 300.0).await), 1);
        let grants = server.get(&format!("{BUDGET}/grants")).await.ok();
        assert_eq!(
            (&grants["used"]["gpus.h100"], &grants["pipelines"][1]["state"]),
            (&json!(16.0), &json!("short"))
        );
    }
}

#[tokio::test]
async fn two_instances_never_hand_out_more_than_the_budget() {
    if !has_real_postgres() {
        return;
    }
    let first = start();
    let second = Server::on(&first.database);
    let mut budget = first.get(BUDGET).await.ok();
    join_all([observe(&first, "chat", 300.0), observe(&second, "video", 300.0)]).await;
    let mut pool = sqlx::PgPool::connect(&first.database.url().unwrap())
        .await
        .unwrap()
        .acquire()
        .await
        .unwrap();
    let mut total = async || -> i64 {
        let select = "select sum((state::json #>> '{decision,stages,0,pools,0,replicas}')::int) from controllers";
        sqlx::query_scalar(select).fetch_one(&mut *pool).await.unwrap()
    };
    // Each change of priority makes both instances move nearly all the GPUs, at the same time.
    for round in 0..12 {
        budget["pipelines"][1]["priority"] = json!(if round % 2 == 0 { 2 } else { 0 });
        let changes = async {
            join_all([first.put(BUDGET, &budget), second.put(BUDGET, &budget)]).await;
            join_all([observe(&second, "chat", 300.0), observe(&first, "video", 400.0)]).await;
            let expected = if round % 2 == 0 { [1, 15] } else { [15, 1] };
            eventually(async || sizes(&first).await == expected).await;
        };
        let watch = async {
            loop {
                assert!(total().await <= 16);
            }
        };
        tokio::select! { () = changes => {}, _ = watch => {} }
    }
}

#[tokio::test]
async fn a_replay_shares_what_no_fixed_split_can() {
    let (server, path) = (start(), format!("{BUDGET}/replays?warmup_s=0"));
    let wave = |minute: u32, phase: f64| 75.0 + 55.0 * (f64::from(minute) / 15.0 + phase).cos();
    let rows = (0..90).map(|it| {
        format!("{},{:.0},{:.0}\n", 60 * it, wave(it, 0.0), wave(it, std::f64::consts::PI))
    });
    let file = format!("t_s,chat,video\n{}", String::from_iter(rows));
    let replay = server.post(&format!("{path}&rows_are=rates"), file).await.ok();
    assert!(replay["most_used"]["gpus.h100"].as_f64() <= Some(16.0));
    assert_eq!(
        (&replay["holds"], &replay["fixed_split"]["holds"]),
        (&json!(true), &json!(false)),
        "{replay}"
    );
    server
        .post(&path, json!({"rates_rps": {"chat": [5]}}))
        .await
        .refused(422, "the trace of `video`");
    server
        .post(&path, json!({"rates_rps": {"chat": [5], "video": [5, 5]}}))
        .await
        .refused(422, "lasts 2 s");
}

#[tokio::test]
async fn a_file_needs_a_whole_column_for_each_member_and_no_split_passes_the_limits() {
    let (server, path) = (start(), format!("{BUDGET}/replays?step_s=60&rows_are=rates"));
    let replay = server.post(&path, "Loads\n\nChat;VIDEO\n5;9\n6;8\n").await.ok();
    assert_eq!(
        (&replay["traces"]["video"]["seconds"], &replay["traces"]["video"]["notes"]),
        (&json!(120), &json!([]))
    );
    server
        .post(&path, "t_s,chat\n0,5\n60,5\n")
        .await
        .refused(422, "no column of its own for `video`");
    server
        .post(&path, "t_s,chat,video\n0,,5\n60,5,5\n120,5,5\n180,5,\n")
        .await
        .refused(422, "do not begin and end together");
    server
        .post(&format!("{BUDGET}/replays"), "chat,video\n5,5\n")
        .await
        .refused(422, "`rates` or `counts`");

    let tiny =
        json!({"limits": {"max_gpus": 1}, "step_s": 60, "rates_rps": {"chat": [5], "video": [5]}});
    let parts =
        &server.post(&format!("{BUDGET}/replays"), tiny).await.ok()["fixed_split"]["pipelines"];
    assert_eq!([0, 1].map(|at| parts[at]["most_used"]["gpus"].as_f64()), [Some(1.0), Some(0.0)]);
}

#[tokio::test]
async fn a_new_budget_takes_only_spare_replicas_from_running_pipelines() {
    let server = start();
    let mut budget = server.get(BUDGET).await.ok();
    server.delete(BUDGET).await.ok();
    let pools = json!([{"model": "heavy", "hardware": "h100", "batch": 8, "ready": 16}]);
    for name in ["chat", "video"] {
        let report = json!({"rate_rps": 65, "stages": [{"name": "a", "pools": pools}]});
        server.post(&format!("/v1/pipelines/{name}/observations"), report).await.ok();
    }
    budget["pipelines"][0]["priority"] = json!(0);
    server.put(BUDGET, budget).await.ok();
    for name in ["chat", "video"] {
        let log = server.all(&format!("/v1/pipelines/{name}/decisions")).await;
        assert_eq!(Vec::from_iter(log.iter().map(replicas)), [8, 16]);
    }
}
