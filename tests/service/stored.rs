//! Data stored by earlier versions opens whole, and a backup carries it between databases.

use std::borrow::Cow;

use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};

use crate::server::{Database, Server, has_real_postgres};

const BACKUP: &str = include_str!("../stored/backup_1.jsonl");
/// Each is loaded under the migration that it was stored under.
const FIXTURES: [(i64, &str); 2] =
    [(2, include_str!("../stored/schema_2.sql")), (5, include_str!("../stored/schema_5.sql"))];

async fn check_the_fixtures_are_whole(server: &Server) {
    assert_eq!(server.all("/v1/models").await.len(), 5);
    assert_eq!(server.all("/v1/measurements?history=true").await.len(), 37);
    assert_eq!(server.get("/v1/uploads/3").await.ok()["reverted"], true);
    let profile =
        server.get("/v1/models/hub%2Ftiny:v1/profiles/t4?input=short&batches=8").await.ok();
    assert_eq!(profile["curve"][0]["latency_ms"], 9.0);
    assert_eq!(profile["fit"]["out_of_memory_batch"], 64);
    assert_eq!(server.get("/v1/pipelines/demo/plan?rate_rps=600").await.ok()["cost_per_hour"], 8.0);
    let log = server.all("/v1/pipelines/demo/decisions").await;
    assert_eq!(log.last().unwrap()["observation"]["rate_rps"], 600.0);
    let decision =
        server.post("/v1/pipelines/demo/observations", json!({"rate_rps": 9})).await.ok();
    assert!(decision["sequence"].as_i64() >= Some(3), "{decision}");
    let timing = &server.all("/v1/operators?input_shapes=100,200;300,200").await[0];
    assert_eq!((&timing["count"], &timing["mean_us"]), (&json!(3), &json!(110.0)));
    assert_eq!(server.all("/v1/telemetry?gpu=GPU-c").await.len(), 3);
    // New writes must not collide with what was there.
    let upload =
        server.post("/v1/measurements", "model,hardware,batch,latency_ms\nnew,t4,1,5").await.ok();
    assert!(upload["upload"].as_i64() > Some(3));
}

#[tokio::test]
async fn every_later_migration_keeps_what_was_stored() {
    if !has_real_postgres() {
        return;
    }
    let database = Database::new();
    let mut connection = PgConnection::connect(&database.url().unwrap()).await.unwrap();
    for (version, fixture) in FIXTURES {
        let mut migrator = sqlx::migrate!();
        let until_then =
            migrator.migrations.iter().filter(|migration| migration.version <= version);
        migrator.migrations = Cow::Owned(until_then.cloned().collect());
        migrator.run(&mut connection).await.unwrap();
        sqlx::raw_sql(fixture).execute(&mut connection).await.unwrap();
    }
    // The samples are to outlast their retention here.
    sqlx::raw_sql("update telemetry set expires_at = 'infinity'")
        .execute(&mut connection)
        .await
        .unwrap();
    check_the_fixtures_are_whole(&Server::on(&database)).await;
}

#[tokio::test]
async fn a_backup_carries_everything_between_the_two_kinds_of_postgres() {
    let (first, second) =
        (Server::on(&Database::new()), Server::on(&Database::embedded_if_built()));
    first.post("/v1/import", BACKUP).await.ok();
    let third = Server::on(&Database::new());
    let file = first.database.folder.path().join("backup.jsonl");
    for (from, to) in [(&first, &second), (&second, &third)] {
        from.succeeds(&["export", file.to_str().unwrap()]);
        to.succeeds(&["import", file.to_str().unwrap()]);
        for list in [
            "hardware",
            "pipelines",
            "uploads",
            "measurements?history=true",
            "operators/results",
            "telemetry/latest",
        ] {
            let path = format!("/v1/{list}");
            assert_eq!(from.all(&path).await, to.all(&path).await, "{list}");
        }
    }
    check_the_fixtures_are_whole(&third.crash_and_restart()).await;
}

#[tokio::test]
async fn a_backup_that_is_damaged_or_would_overwrite_stores_nothing() {
    let server = Server::on(&Database::new());
    let without_end = &BACKUP[..BACKUP.trim_end().rfind('\n').unwrap()];
    server.post("/v1/import", without_end).await.refused(422, "cut short");
    server.post("/v1/import", BACKUP.replace("51.2", "51.3")).await.refused(422, "damaged");
    server.post("/v1/import", BACKUP.replacen(":1}", ":9}", 1)).await.refused(422, "upgrade");
    server.post("/v1/import", "models: []").await.refused(422, "trimtab export");
    assert_eq!(server.all("/v1/models").await, Vec::<Value>::new());
    server.put("/v1/models/mine", json!({})).await.ok();
    server.post("/v1/import", BACKUP).await.refused(409, "already holds data");
    server.delete("/v1/models/mine").await.ok();
    server.post("/v1/import", BACKUP.replace('\n', "\r\n")).await.ok();
}
