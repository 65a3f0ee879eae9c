//! Benchmarks take the path of measurements: uploads, history, reverts, deletes and backups.

use serde_json::{Value, json};

use crate::server::{Database, Server};

const HEADER: &str = "model,hardware,concurrency,prompt_tokens,output_tokens,tpot_mean_ms\n";

/// Rows of a concurrency and a TPOT.
fn csv(rows: &[(u32, f64)]) -> String {
    let row = |(clients, tpot_ms): &(u32, f64)| format!("m,h,{clients},512,64,{tpot_ms}\n");
    HEADER.to_owned() + &rows.iter().map(row).collect::<String>()
}

async fn tpots(server: &Server, query: &str) -> Vec<f64> {
    let runs = server.all(&format!("/v1/benchmarks?{query}")).await;
    runs.iter().map(|run| run["tpot_mean_ms"].as_f64().unwrap()).collect()
}

#[tokio::test]
async fn the_newest_upload_counts_until_it_is_reverted_and_all_of_it_lasts() {
    let server = Server::on(&Database::new());
    let first = csv(&[(1, 10.0), (8, 12.0), (32, 20.0)]);
    let dry = server.post("/v1/benchmarks?dry_run=true", &first).await.ok();
    assert_eq!((&dry["benchmarks"], &dry["preview"][1]["concurrency"]), (&json!(3), &json!(8)));
    assert!(tpots(&server, "").await.is_empty());

    assert_eq!(server.post("/v1/benchmarks", &first).await.status, 201);
    assert_eq!(server.post("/v1/benchmarks", &first).await.ok()["upload"], Value::Null);
    let newer = server.post("/v1/benchmarks", csv(&[(8, 13.0), (8, 13.0)])).await.ok();
    let (server, id) = (server.crash_and_restart(), &newer["upload"]);
    assert_eq!(tpots(&server, "model=m&hardware=h").await, [10.0, 13.0, 13.0, 20.0]);
    assert_eq!(tpots(&server, "history=true").await, [10.0, 12.0, 20.0, 13.0, 13.0]);
    assert!(tpots(&server, "hardware=other").await.is_empty());
    assert!(server.all("/v1/measurements?history=true").await.is_empty());

    let reverted = server.post(&format!("/v1/uploads/{id}/revert"), "").await.ok();
    assert_eq!((&reverted["benchmarks"], &reverted["measurements"]), (&json!(2), &json!(0)));
    let restored = Server::on(&Database::new());
    restored.post("/v1/import", server.get("/v1/export").await.ok().as_str().unwrap()).await.ok();
    assert_eq!(restored.all("/v1/uploads").await, server.all("/v1/uploads").await);
    for server in [server, restored] {
        assert_eq!(tpots(&server, "").await, [10.0, 12.0, 20.0]);
        assert_eq!(tpots(&server, &format!("upload={id}")).await, [13.0, 13.0]);
    }
}

#[tokio::test]
async fn deleting_one_kind_of_run_leaves_the_other() {
    let server = Server::on(&Database::new());
    let measured = "model,hardware,batch,latency_ms\nm,h,1,5";
    server.post("/v1/measurements", measured).await.ok();
    server.post("/v1/benchmarks", csv(&[(1, 10.0)])).await.ok();
    server.delete("/v1/measurements?model=m").await.ok();
    let server = server.crash_and_restart();
    assert_eq!(tpots(&server, "").await, [10.0]);
    assert!(server.all("/v1/measurements?history=true").await.is_empty());
    for page in ["/", "/ui/models/m", "/metrics", "/v1/models/m/profiles"] {
        server.get(page).await.ok();
    }

    server.post("/v1/measurements", measured).await.ok();
    server.delete("/v1/benchmarks?model=m&hardware=h").await.ok();
    assert!(tpots(&server, "history=true").await.is_empty());
    assert_eq!(server.all("/v1/measurements").await.len(), 1);

    server.post("/v1/benchmarks", csv(&[(1, 10.0)])).await.ok();
    server.delete("/v1/models/m").await.ok();
    assert!(tpots(&server, "history=true").await.is_empty());
}

#[tokio::test]
async fn a_manifests_benchmarks_are_applied_and_those_it_drops_are_withdrawn() {
    let server = Server::on(&Database::new());
    let run = |clients| {
        json!({"model": "m", "hardware": "H", "load": "concurrency", "concurrency": clients,
            "prompt_tokens": 512, "output_tokens": 64, "tpot_mean_ms": 10 + clients})
    };
    let apply = |runs: &[Value]| {
        let manifest = json!({"hardware": [{"name": "h"}], "benchmarks": runs});
        let output = server.apply(&manifest.to_string(), &[]);
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let said = apply(&[run(1), run(8)]);
    assert!(said.contains("2 benchmarks: 1 profiles fitted"), "{said}");
    assert!(said.contains("is not the same as"), "{said}");
    let said = apply(&[run(1)]);
    assert!(said.contains("withdrawn: `m` on `H` at concurrency 8"), "{said}");
    assert_eq!(tpots(&server.crash_and_restart(), "").await, [11.0]);
}

#[tokio::test]
async fn a_sharp_change_to_benchmarks_in_use_needs_replace() {
    let server = Server::on(&Database::new());
    server.post("/v1/benchmarks", csv(&[(1, 10.0)])).await.ok();
    let pipeline =
        json!({"slo": {"latency_ms": 900}, "stages": [{"name": "s", "variants": ["m"]}]});
    server.put("/v1/pipelines/p", pipeline).await.ok();
    let of_another_gpu = csv(&[(1, 2.0)]);
    server.post("/v1/benchmarks", &of_another_gpu).await.refused(409, "a token at concurrency 1");
    server.delete("/v1/benchmarks?model=m").await.refused(409, "`p`");
    server.post("/v1/benchmarks?replace=true", &of_another_gpu).await.ok();
}

#[tokio::test]
async fn a_load_generators_file_is_stored_with_an_account_of_its_runs() {
    let server = Server::on(&Database::new());
    let file = include_str!("../files/vllm.jsonl");
    server.post("/v1/benchmarks", file).await.refused(422, "?hardware= or --hardware");
    server.post("/v1/measurements", file).await.refused(422, "POST them to /v1/benchmarks");
    let applied =
        server.post("/v1/benchmarks?model=m&hardware=h&max_sequences=64", file).await.ok();
    assert_eq!(applied["read"][0]["format"], "vllm");
    assert_eq!(
        (&applied["rows"][1]["used"], &applied["rows"][1]["lines"]),
        (&json!(false), &json!([3]))
    );
    assert_eq!(applied["preview"][0]["max_sequences"], 64);
    assert_eq!(tpots(&server, "model=m").await, [48.0, 29.5]);
}

#[tokio::test]
async fn apply_tells_load_generators_files_from_resources_and_tables() {
    let server = Server::on(&Database::new());
    let files = "examples/demo.yaml tests/files/vllm.jsonl tests/files/sglang.jsonl \
                 tests/files/guidellm.json tests/files/guidellm.csv tests/files/aiperf.json \
                 tests/files/inference_perf.json";
    let command = format!("apply {files} --model m --hardware h --kv-tokens 50000");
    let apply = |more| server.succeeds(&Vec::from_iter(command.split(' ').chain(more)));
    let said = apply(Some("--dry-run"));
    assert!(said.contains("vllm.jsonl: 1 skipped (line 3): over 5% of its requests"), "{said}");
    assert!(said.contains("m on h at concurrency 16 with 512 tokens in and 128 out"), "{said}");
    apply(None);
    let stored = server.all("/v1/benchmarks?model=m&hardware=h").await;
    assert_eq!(stored.len(), 9);
    assert!(stored.iter().all(|run| run["kv_tokens"] == 50000));
    assert!(apply(None).contains("benchmarks: unchanged"));

    assert!(server.succeeds(&["apply", "tests/files/benchmarks.csv"]).contains("3 benchmarks"));
    let misplaced = server.command(&["apply", "examples/demo.yaml", "--kv-tokens", "9"]);
    assert!(String::from_utf8_lossy(&misplaced.stderr).contains("none of the files holds any"));
}
