//! A pipeline's history over HTTP.

use chrono::{DateTime, DurationRound, SecondsFormat, TimeDelta, Utc};
use serde_json::{Value, json};

use crate::server::{Database, Server};

const PIPELINE: &str = "/v1/pipelines/demo";
const HISTORY: &str = "/v1/pipelines/demo/history";

fn minutes_ago(minutes: i64) -> DateTime<Utc> {
    Utc::now().duration_trunc(TimeDelta::minutes(1)).unwrap() - TimeDelta::minutes(minutes)
}

fn text(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// One row a minute up to now. `rate_rps` is given the minutes since the first row.
fn trace(minutes: i64, rate_rps: impl Fn(i64) -> Option<f64>) -> String {
    let first = minutes_ago(minutes);
    let row = |minute| {
        Some(format!("{},{}\n", text(first + TimeDelta::minutes(minute)), rate_rps(minute)?))
    };
    "timestamp,rate_rps\n".to_owned() + &String::from_iter((0..minutes).filter_map(row))
}

async fn planned_rps(server: &Server) -> f64 {
    let decision =
        server.post(&format!("{PIPELINE}/observations"), json!({"rate_rps": 100})).await.ok();
    decision["planned_rps"].as_f64().unwrap()
}

#[tokio::test]
async fn an_upload_is_used_at_once_outlasts_a_crash_and_can_be_forgotten() {
    let server = Server::start();
    // A job that has come every hour for two days is about to come again.
    let hourly = trace(2880, |minute| Some(if minute % 60 < 5 { 900.0 } else { 100.0 }));
    assert_eq!(server.post(HISTORY, hourly).await.ok()["minutes"], 2880);
    server.get(&format!("{PIPELINE}/decision")).await.refused(409, "no decision yet");
    assert!(planned_rps(&server).await >= 900.0);

    let server = server.crash_and_restart();
    assert!(planned_rps(&server).await >= 900.0);
    server.delete(HISTORY).await.ok();
    assert!(planned_rps(&server).await < 120.0);
    let earlier = format!("{HISTORY}?to={}", text(minutes_ago(5)));
    assert_eq!(server.all(&earlier).await, Vec::<Value>::new());
}

#[tokio::test]
async fn gaps_stay_gaps_a_later_upload_corrects_and_old_minutes_get_coarser() {
    let server = Server::start();
    let days = 20 * 1440;
    let with_a_gap = trace(days, |minute| {
        (minute < 60 || minute >= days - 60).then_some(minute as f64 % 2.0 * 40.0)
    });
    assert_eq!(server.post(HISTORY, with_a_gap).await.ok()["minutes"], 120);
    let points = server.all(HISTORY).await;
    let rates = |points: &[Value]| {
        Vec::from_iter(points.iter().map(|point| point["rate_rps"].as_f64().unwrap()))
    };
    assert_eq!(rates(&points[20..22]), [20.0, 20.0]);
    assert_eq!((points.len(), rates(&points[60..62])), (120, vec![0.0, 40.0]));
    assert!(points[20]["peak_rps"] == 40.0 && points[20]["latency_ms"].is_null());

    let at = |index: usize| points[index]["at"].as_str().unwrap();
    server.post(HISTORY, json!({"start": at(60), "step_s": 60, "requests": [420]})).await.ok();
    server.delete(&format!("{HISTORY}?from={}&to={}", at(61), at(119))).await.ok();
    assert_eq!(rates(&server.all(&format!("{HISTORY}?from={}", at(60))).await), [7.0, 40.0]);

    let other = Server::on(&Database::new());
    let file = server.database.folder.path().join("backup.jsonl");
    server.succeeds(&["export", file.to_str().unwrap()]);
    other.succeeds(&["import", file.to_str().unwrap()]);
    assert_eq!(other.all(HISTORY).await, server.all(HISTORY).await);

    let pipeline = server.get(PIPELINE).await.ok();
    server.delete(PIPELINE).await.ok();
    server.put(PIPELINE, pipeline).await.ok();
    assert_eq!(server.all(HISTORY).await, Vec::<Value>::new());
}

#[tokio::test]
async fn a_report_that_comes_late_is_stored_at_its_own_time() {
    let server = Server::start();
    let at = minutes_ago(30);
    let late = json!({"rate_rps": 70, "window_s": 60, "observed_at": at});
    planned_rps(&server).await;
    server.post(&format!("{PIPELINE}/observations"), late).await.ok();
    let point = &server.all(HISTORY).await[0];
    assert_eq!(
        (&point["at"], &point["rate_rps"]),
        (&json!(at - TimeDelta::minutes(1)), &json!(70.0))
    );
}

#[tokio::test]
async fn what_cannot_be_history_is_refused_with_its_cause() {
    let server = Server::start();
    let refusals = [
        ("t_s,rate_rps\n0,5\n60,6\n".to_owned(), "no dates"),
        ("timestamp,rate_rps\n2020-01-01 00:00,5\n2020-01-01 00:01,6\n".to_owned(), "35 days"),
        (json!({"start": minutes_ago(-120), "rates_rps": [5]}).to_string(), "future"),
        (trace(5, |_| Some(-1.0)), "rate_rps"),
    ];
    for (body, cause) in refusals {
        server.post(HISTORY, body).await.refused(422, cause);
    }
    server.post(&format!("{HISTORY}?from=prometheus"), "").await.refused(409, "no `queries`");
    assert_eq!(server.all(HISTORY).await, Vec::<Value>::new());
}

#[tokio::test]
async fn a_schedule_that_could_not_be_kept_is_refused() {
    let server = Server::start();
    let mut pipeline = server.get(PIPELINE).await.ok();
    let peaks = [
        (json!({"cron": "0 9 * *"}), "five fields"),
        (json!({"cron": "0 9 30 2 *"}), "never comes"),
        (json!({"cron": "0 9 * * *", "timezone": "Paris"}), "IANA"),
        (json!({}), "`at`"),
    ];
    for (mut peak, cause) in peaks {
        (peak["duration_s"], peak["rate_rps"]) = (json!(600), json!(900));
        pipeline["schedule"] = json!([peak]);
        server.put(PIPELINE, &pipeline).await.refused(422, cause);
    }
}
