//! Files that have two readings, or look like something that they are not.

use serde_json::{Value, json};

use crate::server::{Reply, Server};

const HEADER: &str = "model,hardware,batch,latency_ms\n";

async fn replay(server: &Server, options: &str, file: &str) -> Reply {
    server.post(&format!("/v1/pipelines/demo/replays?baselines=false&{options}"), file).await
}

/// Asserts about 30 requests a second for ten minutes.
#[track_caller]
fn read_as_30_a_second(reply: Reply) -> Value {
    let trace = reply.ok()["trace"].take();
    let requests = trace["requests"].as_f64().unwrap_or_default();
    assert!((17_400.0..18_600.0).contains(&requests) && trace["seconds"] == 600, "{trace}");
    trace
}

fn each_minute(header: &str, rows: impl Fn(u32) -> String) -> String {
    format!("{header}\n{}", String::from_iter((0..10).map(rows)))
}

#[tokio::test]
async fn a_series_is_never_read_as_one_request_a_row() {
    let server = Server::start();
    let grafana = each_minute(r#""Time","edge-0","edge-1""#, |minute| {
        format!("2026-03-04 09:0{minute}:00,10 req/s,20 req/s\n")
    });
    replay(&server, "", &grafana).await.refused(422, "`edge_0`, `edge_1`");
    let trace = read_as_30_a_second(replay(&server, "rows_are=rates&series=*", &grafana).await);
    assert_eq!((&trace["series"], &trace["step_s"]), (&json!(["edge_0", "edge_1"]), &json!(60.0)));

    let by_service = each_minute("timestamp,service,qps", |minute| {
        format!("{0},search,30\n{0},chat,500\n", 1_772_359_200 + 60 * minute)
    });
    replay(&server, "", &by_service).await.refused(422, "`service`");
    read_as_30_a_second(replay(&server, "series=search", &by_service).await);

    let columns = "Timestamp,User Count,Type,Name,Requests/s,Failures/s,50%,Total Request Count";
    let locust = each_minute(columns, |minute| {
        let at = 1_772_359_200 + 60 * minute;
        format!("{at},9,GET,/a,12.0,0,N/A,{minute}\n{at},9,,Aggregated,30.0,0,N/A,{minute}\n")
    });
    assert_eq!(read_as_30_a_second(replay(&server, "", &locust).await)["format"], "locust");
}

#[tokio::test]
async fn a_gap_in_a_range_query_is_not_zero() {
    let server = Server::start();
    let values = [0, 1, 2, 6, 7, 8, 9].map(|minute| json!([1_772_359_200 + 60 * minute, "30"]));
    let reply = |metric: Value| {
        let data =
            json!({"resultType": "matrix", "result": [{"metric": metric, "values": values}]});
        json!({"status": "success", "data": data}).to_string()
    };
    assert_eq!(read_as_30_a_second(replay(&server, "", &reply(json!({}))).await)["bridged"], 3);
    let counter = reply(json!({"__name__": "requests_total"}));
    replay(&server, "", &counter).await.refused(422, "running total");
}

async fn in_force(server: &Server) -> Vec<(u64, f64)> {
    let runs = server.all("/v1/measurements?model=m").await;
    let point = |run: &Value| (run["batch"].as_u64().unwrap(), run["latency_ms"].as_f64().unwrap());
    runs.iter().map(point).collect()
}

fn apply(server: &Server, name: &str, text: &str) -> String {
    let file = server.database.folder.path().join(name);
    std::fs::write(&file, text).unwrap();
    server.succeeds(&["apply", file.to_str().unwrap()])
}

#[tokio::test]
async fn a_row_that_is_removed_from_its_file_no_longer_counts() {
    let server = Server::start();
    let right = format!("{HEADER}m,t4,1,10\nm,t4,4,20\n");
    apply(&server, "other.csv", &format!("{HEADER}m,t4,16,50\n"));
    apply(&server, "runs.csv", &right);
    apply(&server, "runs.csv", &format!("{right}m,t4,8,21\nm,t4,16,22\n"));
    assert_eq!(in_force(&server).await.len(), 4);

    // A file is the same by any path.
    std::fs::create_dir(server.database.folder.path().join("beside")).unwrap();
    let printed = apply(&server, "beside/../runs.csv", &right);
    let expected = [(1, 10.0), (4, 20.0), (16, 50.0)];
    assert_eq!(in_force(&server).await, expected, "{printed}");
    assert!(apply(&server, "runs.csv", &right).contains("unchanged"));
    // The same name for another model's rows is another file.
    apply(&server, "runs.csv", &format!("{HEADER}n,t4,1,10\n"));
    let server = server.crash_and_restart();
    assert_eq!(in_force(&server).await, expected);
}

#[tokio::test]
async fn with_curl_a_removed_row_goes_too_and_a_revert_brings_it_back() {
    let server = Server::start();
    let upload = async |rows| server.post("/v1/measurements", format!("{HEADER}{rows}")).await.ok();
    upload("m,t4,1,10\nm,t4,4,20\n").await;
    upload("m,t4,1,10\nm,t4,4,20\nm,t4,8,21\n").await;
    let corrected = upload("m,t4,1,10\nm,t4,4,20\n").await;
    assert_eq!(in_force(&server).await, [(1, 10.0), (4, 20.0)]);

    server.post(&format!("/v1/uploads/{}/revert", corrected["upload"]), "").await.ok();
    // A part of a file is no new version of it.
    let part = upload("m,t4,1,10\n").await;
    assert_eq!(in_force(&server).await.len(), 3);
    assert!(part["notes"][0].as_str().unwrap().contains("still count"), "{part}");
}

#[tokio::test]
async fn a_list_of_hardware_is_read_as_people_keep_it() {
    let server = Server::start();
    let list = "hardware,cost_per_hour,gpus\nx1,0.9,1\nx2,3.1,1\nTotal,4.0,2\n";
    let applied = server.post("/v1/hardware", list).await.ok();
    server.get("/v1/hardware/Total").await.refused(404, "Total");
    assert_eq!(applied["notes"], json!(["Line 4 is a total or an average, and was skipped."]));
    assert_eq!(applied["read"][0]["rows"], 2);
}

#[tokio::test]
async fn apply_takes_a_price_list_and_keeps_what_it_leaves_out() {
    let server = Server::start();
    apply(&server, "hardware.csv", "Hardware;Cost per hour\na30;1,5\n");
    let stored = server.get("/v1/hardware/a30").await.ok();
    assert_eq!((&stored["cost_per_hour"], &stored["gpus"]), (&json!(1.5), &json!(1.0)));
}

#[tokio::test]
async fn a_name_that_differs_only_in_case_gets_a_note() {
    let server = Server::start();
    let applied = server.post("/v1/measurements", format!("{HEADER}m,T4,1,10")).await.ok();
    assert!(applied["notes"].to_string().contains("`T4` is not the same as `t4`"), "{applied}");
}

async fn preview(server: &Server, options: &str, file: &str) -> Reply {
    server.post(&format!("/v1/measurements?dry_run=true&hardware=h&{options}"), file).await
}

/// Rows are of client batch, concurrency, configuration, instances, throughput and p99.
fn analyzer(rows: &[&str]) -> String {
    let header = "Model,Max Batch Size,Batch,Concurrency,Model Config Path,Instance Group,\
                  Throughput (infer/sec),p99 Latency (ms)";
    rows.iter().fold(header.to_owned(), |file, row| format!("{file}\nm,8,{row}"))
}

#[tokio::test]
async fn a_batchers_wait_is_not_stored_as_a_service_time() {
    let server = Server::start();
    let waiting = ["1,1,slow,1:GPU,0.5,2010", "1,4,slow,1:GPU,45,97", "1,8,slow,1:GPU,46,180"];
    preview(&server, "", &analyzer(&waiting)).await.refused(422, "waits for its batch to fill");
    let with_another = analyzer(&[&waiting[..], &["1,1,quick,1:GPU,25,42"]].concat());
    assert_eq!(preview(&server, "", &with_another).await.ok()["preview"][0]["latency_ms"], 40.0);
}

#[tokio::test]
async fn the_throughput_of_four_gpus_is_not_stored_as_that_of_one() {
    let server = Server::start();
    let file = analyzer(&["8,1,c,4:GPU,100,85", "8,8,c,4:GPU,480,140"]);
    preview(&server, "", &file).await.refused(422, "`gpus` is needed");
    let run = &preview(&server, "gpus=4", &file).await.ok()["preview"][0];
    assert_eq!((&run["latency_ms"], &run["throughput_rps"]), (&json!(80.0), &json!(120.0)));
}

#[tokio::test]
async fn instances_that_ran_side_by_side_give_their_throughput() {
    let server = Server::start();
    let file = "Concurrency,Inferences/Second,Client Send,Network+Server Send/Recv,Server Queue,\
        Server Compute Input,Server Compute Infer,Server Compute Output,Client Recv,p99 latency\n\
        1,1.14,40,400,30,5,875000,100,1,890000\n\
        3,3.4,40,400,35,5,880000,100,1,900000\n\
        6,3.43,40,400,870000,5,880000,100,1,1800000\n";
    let answer = preview(&server, "model=m&batch=1", file).await.ok();
    assert_eq!(answer["preview"][0]["throughput_rps"], 3.4);
    assert_eq!(answer["read"][0]["times_in"], "microseconds");
}

#[tokio::test]
async fn both_generations_of_dcgm_exporter_read_the_same() {
    let server = Server::start();
    let old = [("GPU_UTIL", 97.0), ("FB_USED", 40_960.0), ("TOTAL_ENERGY_CONSUMPTION", 5e12)];
    let new = [
        ("GPU_UTIL_RATIO", 0.97),
        ("FB_USED_BYTES", 42_949_672_960.0),
        ("GPU_ENERGY_JOULES_TOTAL", 5e9),
    ];
    for (gpu, samples) in [("old", old), ("new", new)] {
        let line = |(name, value)| format!("DCGM_FI_DEV_{name}{{UUID=\"{gpu}\"}} {value}\n");
        server.post("/v1/telemetry", samples.map(line).concat()).await.ok();
        let stored = server.all(&format!("/v1/telemetry?gpu={gpu}")).await;
        let expected = json!({"energy_j": 5e9, "memory_used_mib": 40_960.0, "utilization": 0.97});
        assert_eq!(stored[0]["readings"], expected, "{gpu}");
    }
}
