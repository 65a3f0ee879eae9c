//! Tokens that are limited to some pipelines, and targets that two pipelines would claim.

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::budgets::RESOURCES;
use crate::server::{Database, Reply, Server, send};

const ADMIN: &str = "admin-0123456789abcdef";
const TEAM: &str = "team-0123456789abcdef";

/// The folder of tokens must outlive the server.
async fn start() -> (Server, TempDir) {
    let tokens = TempDir::new().unwrap();
    let lines = format!("{ADMIN}\n{TEAM} pipeline=chat pipeline=new%20one namespace=ml\n");
    std::fs::write(tokens.path().join("write"), lines).unwrap();
    let server = Server::with(&Database::new(), &["--token-dir", tokens.path().to_str().unwrap()]);
    call(&server, ADMIN, "POST /v1/apply", RESOURCES).await.ok();
    (server, tokens)
}

async fn call(server: &Server, token: &str, line: &str, body: impl ToString) -> Reply {
    let (method, path) = line.split_once(' ').unwrap();
    let request = server.request(method.parse::<Method>().unwrap(), path);
    send(request.bearer_auth(token).body(body.to_string())).await
}

fn deployed(namespace: &str, deployment: &str) -> Value {
    let targets = json!([{"deployment": deployment, "hardware": "h100", "batch": 8}]);
    json!({"slo": {"latency_ms": 2000}, "kubernetes": {"namespace": namespace},
        "stages": [{"name": "a", "variants": ["heavy"], "targets": targets}]})
}

#[tokio::test]
async fn a_team_can_change_nothing_but_its_own_pipelines_on_any_route() {
    let (server, _tokens) = start().await;
    let spec = server.get("/openapi.json").await.ok();
    for (route, operations) in spec["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let role = &operation["security"][0]["token"][0];
            let is_anothers = route.starts_with("/v1/pipelines/");
            if is_anothers || (!role.is_null() && role != "read" && route != "/v1/apply") {
                let name = if is_anothers { "video" } else { "cluster" };
                let path = route.replace("{name}", name).replace(['{', '}'], "");
                let line = format!("{} {path}", method.to_uppercase());
                call(&server, TEAM, &line, "{}").await.refused(403, "limited to pipeline `chat`");
            }
        }
    }
    for path in ["/metrics", "/ui/pipelines/video", "/v1/budgets/another", "/v1/pipelines/%76ideo"]
    {
        assert_eq!(call(&server, TEAM, &format!("GET {path}"), "").await.status, 403, "{path}");
    }
    for path in ["/", "/v1/pipelines", "/ui/models", "/ui/models/heavy"] {
        let page = call(&server, TEAM, &format!("GET {path}"), "").await.ok().to_string();
        assert!(!page.contains("video"), "{path}");
    }
    call(&server, TEAM, "POST /v1/pipelines/chat/observations", r#"{"rate_rps": 5}"#).await.ok();
    call(&server, TEAM, "GET /v1/budgets/cluster/grants", "").await.ok();
    call(&server, TEAM, "PUT /v1/pipelines/new%20one", deployed("ml", "new")).await.ok();
}

#[tokio::test]
async fn a_teams_manifest_may_list_what_is_shared_only_as_it_is() {
    let (server, _tokens) = start().await;
    let apply = async |from: &str, to: &str| {
        call(&server, TEAM, "POST /v1/apply", RESOURCES.replace(from, to)).await
    };
    apply("[heavy], batches: [8]", "[heavy], batches: [1, 8]").await.ok();
    apply("cost_per_hour: 4", "cost_per_hour: 1").await.refused(403, "change hardware `h100`");
    apply("priority: 1", "priority: 9").await.refused(403, "change budget `cluster`");
    apply("in_place", "restart").await.refused(403, "change pipeline `video`");
    apply("latency_ms: 660", "latency_ms: 600").await.refused(403, "change measurements");
}

#[tokio::test]
async fn a_team_keeps_to_its_namespaces_and_no_target_is_claimed_twice() {
    let (server, _tokens) = start().await;
    let put = async |token, name: &str, body: Value| {
        call(&server, token, &format!("PUT /v1/pipelines/{name}"), body).await
    };
    let in_cluster = |cluster: &str| {
        let mut pipeline = deployed("ml", "encoder");
        pipeline["kubernetes"]["matchers"] = json!({"cluster": cluster});
        pipeline
    };
    put(ADMIN, "video", in_cluster("eu")).await.ok();
    put(TEAM, "chat", deployed("billing", "api")).await.refused(403, "use namespace `billing`");
    let mut nosy = deployed("ml", "chat");
    nosy["kubernetes"]["load"] =
        json!({"kind": "vllm", "selector": {"app": "x"}, "namespace": "billing"});
    put(TEAM, "chat", nosy).await.refused(403, "use namespace `billing`");
    for token in [TEAM, ADMIN] {
        put(token, "chat", deployed("ml", "encoder"))
            .await
            .refused(409, "both have the target `encoder`");
    }
    put(TEAM, "chat", in_cluster("us")).await.refused(409, "both have the target `encoder`");
    put(ADMIN, "chat", in_cluster("us")).await.ok();

    put(ADMIN, "chat", deployed("given", "chat")).await.ok();
    put(TEAM, "chat", deployed("given", "chat-2")).await.ok();
    let named = |name: &str, mut pipeline: Value| {
        pipeline["name"] = json!(name);
        pipeline
    };
    let swap = json!({"pipelines": [named("chat", in_cluster("eu")), named("video", deployed("given", "chat-2"))]});
    call(&server, ADMIN, "POST /v1/apply", swap).await.ok();
}
