use std::sync::Arc;

use serde_json::json;
use trimtab::controller::moment;
use trimtab::formats::manifest::Manifest;
use trimtab::replay::{Experiment, Settings, Trace};
use trimtab::service::{ApplyOptions, Service};
use trimtab::store::Store;

use crate::server::{Database, Server, has_real_postgres};

const OBSERVATIONS: &str = "/v1/pipelines/demo/observations";
const DECISION: &str = "/v1/pipelines/demo/decision";
const REPLICAS: &str = "/v1/pipelines/demo/stages/answer/replicas";

#[tokio::test]
async fn a_decision_survives_bad_input_a_replay_and_a_crash() {
    let server = Server::start();
    server.get(REPLICAS).await.refused(409, "no decision yet");
    let pools = json!([{"model": "bert-large", "hardware": "a30", "batch": 8, "ready": 10}]);
    let decision = server
        .post(
            OBSERVATIONS,
            json!({"rate_rps": 900, "stages": [{"name": "answer", "pools": pools}]}),
        )
        .await
        .ok();
    for rate in ["-1", "1e308", "NaN", "\"NaN\""] {
        server
            .post(OBSERVATIONS, format!(r#"{{"rate_rps": {rate}}}"#))
            .await
            .refused(422, "rate_rps");
    }
    let replay = server
        .post("/v1/pipelines/demo/replays?baselines=false", "t_s,requests\n0,9000\n60,90000\n")
        .await
        .ok();
    assert_eq!(replay["summary"]["requests"], 99_000);
    assert_eq!(server.get(DECISION).await.ok()["stages"], decision["stages"]);

    let server = server.crash_and_restart();
    server.post(OBSERVATIONS, json!({"rate_rps": 5})).await.ok();
    assert_eq!(server.get(REPLICAS).await.ok(), json!({"replicas": 10}));
    assert_eq!(server.get(&format!("{REPLICAS}?hardware=t4")).await.ok(), json!({"replicas": 0}));
    server.get(&format!("{REPLICAS}?hardware=a31")).await.refused(404, "a31");
    let log = server.all("/v1/pipelines/demo/decisions").await;
    assert_eq!(
        (log.len(), &log[0]["observation"]["rate_rps"], &log[0]["profiles"][1]["version"]),
        (1, &json!(900.0), &json!(1))
    );

    let pipeline = server.get("/v1/pipelines/demo").await.ok();
    server.delete("/v1/pipelines/demo").await.ok();
    server.put("/v1/pipelines/demo", pipeline).await.ok();
    server.get(REPLICAS).await.refused(409, "no decision yet");
}

#[tokio::test]
async fn a_caller_can_wait_for_the_next_change_even_on_another_instance() {
    let first = Server::start();
    let second = has_real_postgres().then(|| Server::on(&first.database));
    let other = second.as_ref().unwrap_or(&first);
    first.post(OBSERVATIONS, json!({"rate_rps": 100})).await.ok();
    assert_eq!(other.post(OBSERVATIONS, json!({"rate_rps": 100})).await.ok()["sequence"], 1);
    assert_eq!(other.get(&format!("{DECISION}?after=1&wait_s=0.05")).await.ok()["sequence"], 1);
    let (wait, pin) = (
        format!("{DECISION}?after=1"),
        json!({"ttl_s": 60, "stages": [{"name": "answer", "replicas": 7}]}),
    );
    let (changed, _) =
        tokio::join!(other.get(&wait), first.put("/v1/pipelines/demo/override", pin));
    assert_eq!(changed.ok()["stages"][1]["pools"][0]["replicas"], 7);
    assert_eq!(other.all("/v1/pipelines/demo/decisions").await.len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_live_path_through_stored_state_agrees_with_the_replay() {
    let database = Database::new();
    match database.url() {
        Some(url) => compare_with_replay(Store::connect(&url).await.unwrap()).await,
        #[cfg(feature = "embedded")]
        None => {
            let (postgres, store) =
                trimtab::store::embedded::Embedded::start(database.folder.path()).await.unwrap();
            compare_with_replay(store).await;
            postgres.stop().await.unwrap();
        }
        #[cfg(not(feature = "embedded"))]
        None => panic!("set DATABASE_URL"),
    }
}

async fn compare_with_replay(store: Store) {
    let load = async || -> Arc<Service> {
        Service::load(store.clone(), Default::default()).await.unwrap()
    };
    let instances = [load().await, load().await];
    let demo = Manifest::from_yaml(include_str!("../../examples/demo.yaml")).unwrap();
    instances[0].apply(demo, ApplyOptions::default()).await.unwrap();
    instances[1].refresh().await.unwrap();

    let pipeline = instances[0].snapshot().resolved_for_decisions("demo").unwrap();
    let trace =
        Trace::from_rates(&[300.0, 320.0, 1100.0, 900.0, 300.0, 100.0, 100.0, 700.0], 60.0, 3)
            .unwrap();
    let mut events = Vec::new();
    let experiment = Experiment::new(&pipeline, &trace, Settings::default());
    let (_, timeline) = experiment.trimtab(|at, event| events.push((at, event.clone()))).unwrap();

    // The instances take turns, so each step starts from the state that the other stored.
    let mut live = Vec::new();
    for (instance, (at, event)) in instances.iter().cycle().zip(events) {
        let decision =
            instance.step("demo", event, moment(at)).await.unwrap().state.decision.clone().unwrap();
        if decision.sequence > live.len() as i64 {
            live.push((at as usize, decision.stages, decision.reasons));
        }
    }
    assert!(live.len() > 5);
    assert_eq!(
        live,
        timeline
            .into_iter()
            .map(|moment| (moment.t_s, moment.stages, moment.reasons))
            .collect::<Vec<_>>()
    );
    store.close().await;
}

#[tokio::test]
async fn a_pin_that_the_scaler_would_cap_is_refused() {
    let server = Server::start();
    let mut pipeline = server.get("/v1/pipelines/demo").await.ok();
    pipeline["stages"][1]["max_replicas"] = json!(8);
    server.put("/v1/pipelines/demo", pipeline).await.ok();
    let pin = async |replicas| {
        let pins = json!({"ttl_s": 60, "stages": [{"name": "answer", "replicas": replicas}]});
        server.put("/v1/pipelines/demo/override", pins).await
    };
    pin(9).await.refused(422, "`max_replicas` is 8");
    pin(8).await.ok();
}
