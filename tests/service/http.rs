use reqwest::Method;
use serde_json::{Value, json};

use crate::server::{Database, Server, send};

#[test]
fn the_committed_spec_is_current() {
    let committed: Value =
        serde_json::from_str(include_str!("../../openapi/trimtab.json")).unwrap();
    assert!(
        committed == json!(trimtab::api::openapi()),
        "run `cargo run -- openapi > openapi/trimtab.json`"
    );
}

/// The example of a body, or that of the schema which it refers to.
fn example(spec: &Value, content: &Value) -> Value {
    let of = |schema: &Value| {
        spec.pointer(&schema["$ref"].as_str().unwrap()[1..]).unwrap()["example"].clone()
    };
    match &content["schema"] {
        _ if !content["example"].is_null() => content["example"].clone(),
        schema if schema["type"] == "array" => json!([of(&schema["items"])]),
        schema => of(schema),
    }
}

#[tokio::test]
async fn every_example_in_the_spec_works_on_the_demo() {
    let server = Server::with(&Database::new(), &["--demo"]);
    let spec = server.get("/openapi.json").await.ok();
    let plain = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    for method in ["put", "post", "get", "delete"] {
        let mut paths: Vec<_> = spec["paths"].as_object().unwrap().iter().collect();
        // The example that reverts the demo's measurements is refused while the demo runs, and an
        // import needs an empty service.
        paths.retain(|(path, _)| !path.ends_with("/revert") && *path != "/v1/import");
        // A history must be of the last few weeks, which no fixed example stays.
        paths.retain(|(path, _)| !(path.ends_with("/history") && method == "post"));
        for (path, operation) in
            paths.into_iter().filter_map(|(path, item)| Some((path, item.get(method)?)))
        {
            let (mut path, mut query) = (path.clone(), Vec::new());
            for parameter in operation["parameters"].as_array().into_iter().flatten() {
                let (name, Some(value)) = (plain(&parameter["name"]), parameter.get("example"))
                else {
                    continue;
                };
                match parameter["in"] == "path" {
                    true => path = path.replace(&format!("{{{name}}}"), &plain(value)),
                    false => query.push((name, plain(value))),
                }
            }
            let contents = operation["requestBody"]["content"].as_object().into_iter().flatten();
            let bodies: Vec<String> =
                contents.map(|(_, content)| plain(&example(&spec, content))).collect();
            for body in if bodies.is_empty() { vec![String::new()] } else { bodies } {
                let request = server.request(method.to_uppercase().parse().unwrap(), &path);
                let reply = send(request.query(&query).body(body)).await;
                assert!(reply.status < 300, "{method} {path}: {reply:?}");
            }
        }
    }
    server.post("/v1/uploads/1/revert", "").await.refused(409, "the live pipeline");
    let page = server.get("/docs").await.ok();
    assert!(
        page.as_str().unwrap().contains("swagger-ui-bundle.js")
            && !page.to_string().contains("https://")
    );
    server.get("/docs/swagger-ui-bundle.js").await.ok();
}

#[tokio::test]
async fn every_error_is_a_problem_that_names_its_cause() {
    let server = Server::start();
    server.get("/v2").await.refused(404, "/v2");
    server.delete("/healthz").await.refused(405, "DELETE");
    server.get("/v1/uploads/first").await.refused(400, "first");
    server.get("/v1/models?cursor=x").await.refused(422, "`cursor`");
    server.get("/v1/pipelines/demo/plan").await.refused(422, "rate_rps");
    for rate in ["NaN", "-1", "1e308", "many"] {
        server
            .get(&format!("/v1/pipelines/demo/plan?rate_rps={rate}"))
            .await
            .refused(422, "`rate_rps`");
    }
    server.put("/v1/models/m", "{").await.refused(422, "EOF");
    server.put("/v1/models/m", json!({"accuracy": 91.4})).await.refused(422, "fraction");
    server.put("/v1/models/a%00b", json!({})).await.refused(422, "control characters");
    server.put("/v1/models/m", " ".repeat((2 << 20) + 1)).await.refused(413, "2 MiB");
    let mut pipeline = server.get("/v1/pipelines/demo").await.ok();
    pipeline["limits"] = json!({"max_gpu": 4});
    server.put("/v1/pipelines/demo", pipeline).await.refused(422, "limits.max_gpu");
}

#[tokio::test]
async fn entity_tags_catch_lost_updates() {
    let server = Server::start();
    let tag = server.get("/v1/models/bert-6l").await.headers["etag"].clone();
    let request =
        |method, header| server.request(method, "/v1/models/bert-6l").header(header, &tag);
    assert_eq!(send(request(Method::GET, "if-none-match")).await.status, 304);
    send(request(Method::PUT, "if-match").body(r#"{"accuracy": 0.5}"#)).await.ok();
    send(request(Method::PUT, "if-match").body(r#"{"accuracy": 0.6}"#))
        .await
        .refused(412, "changed");
}

#[tokio::test]
async fn a_page_of_another_origin_cannot_drive_it() {
    let server = Server::start();
    let with = |name, value| {
        send(server.request(Method::POST, "/v1/apply").header(name, value).body("{}"))
    };
    with("origin", "https://example.com").await.refused(403, "origin");
    with("host", "example.com").await.refused(403, "loopback");
    with("origin", &server.url).await.ok();
}
