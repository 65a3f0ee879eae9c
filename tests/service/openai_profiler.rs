//! `trimtab profile` against a server of OpenAI's completions API that sleeps between tokens.

use std::collections::HashSet;
use std::convert::Infallible;
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::server::{BINARY, Server, serve_on_loopback};

const CONTEXT_TOKENS: usize = 256;
const GAP: Duration = Duration::from_millis(2);
const KEY: &str = "the-api-key";

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// From this many requests on.
    Overloaded(usize),
    FailsMidway,
    StopsEarly,
    CutsThePrompt,
    OmitsUsage,
    DoesNotStream,
    SendsOneEvent,
}

#[derive(Default)]
struct Engine {
    fault: Option<Fault>,
    prompts: Vec<Vec<u32>>,
}

type Shared = Arc<Mutex<Engine>>;

fn refusal(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"error": {"message": message}}))).into_response()
}

async fn models(headers: HeaderMap) -> Response {
    if headers.get("authorization").is_none_or(|key| *key != format!("Bearer {KEY}")) {
        return refusal(StatusCode::UNAUTHORIZED, "no key");
    }
    Json(json!({"data": [{"id": "org/m", "max_model_len": CONTEXT_TOKENS}]})).into_response()
}

async fn complete(State(engine): State<Shared>, Json(request): Json<Value>) -> Response {
    let prompt: Vec<u32> = serde_json::from_value(request["prompt"].clone()).unwrap();
    let (mut read, mut written) = (prompt.len(), request["max_tokens"].as_u64().unwrap() as usize);
    let mut engine = engine.lock().unwrap();
    engine.prompts.push(prompt);
    if request["model"] != "org/m" || read + written > CONTEXT_TOKENS {
        return refusal(StatusCode::BAD_REQUEST, "no such model, or too long");
    }
    match engine.fault {
        Some(Fault::Overloaded(from)) if engine.prompts.len() >= from => {
            return refusal(StatusCode::SERVICE_UNAVAILABLE, "the queue is full");
        }
        Some(Fault::DoesNotStream) => return Json(json!({"choices": []})).into_response(),
        Some(Fault::CutsThePrompt) => read /= 2,
        Some(Fault::StopsEarly) => written /= 2,
        _ if request["ignore_eos"] != true => written /= 2,
        _ => {}
    }
    let count = if engine.fault == Some(Fault::SendsOneEvent) { 1 } else { written };
    let mut events = vec![json!({"choices": [{"text": "a"}], "usage": null}); count];
    let usage = json!({"prompt_tokens": read, "completion_tokens": written});
    match engine.fault {
        Some(Fault::FailsMidway) => events.push(json!({"error": {"message": "the engine died"}})),
        Some(Fault::OmitsUsage) => {}
        _ => events.push(json!({"choices": [], "usage": usage})),
    }
    let data = Vec::from_iter(events.iter().map(Value::to_string).chain(["[DONE]".to_owned()]));
    let paced = stream::iter(data).then(async |data| {
        tokio::time::sleep(GAP).await;
        Ok::<_, Infallible>(Event::default().data(data))
    });
    Sse::new(paced).into_response()
}

struct Bench {
    trimtab: Server,
    url: String,
    engine: Shared,
}

impl Bench {
    async fn start() -> Self {
        let engine = Shared::default();
        let router = Router::new()
            .route("/v1/models", get(models))
            .route("/v1/completions", post(complete))
            .with_state(Arc::clone(&engine));
        Self { trimtab: Server::start(), url: serve_on_loopback(router).await, engine }
    }

    fn set_fault(&self, fault: Option<Fault>) {
        self.engine.lock().unwrap().fault = fault;
    }

    fn requests(&self) -> usize {
        self.engine.lock().unwrap().prompts.len()
    }

    fn profile_with_key(&self, key: &str, options: &str) -> Output {
        let line = format!("profile --server {}/v1 --model m --hardware t4 {options}", self.url);
        let env = [("TRIMTAB_URL", self.trimtab.url.as_str()), ("TRIMTAB_SERVER_TOKEN", key)];
        Command::new(BINARY).args(line.split_whitespace()).envs(env).output().unwrap()
    }

    fn profile(&self, options: &str) -> Output {
        self.profile_with_key(KEY, &format!("--served-as org/m {options}"))
    }

    async fn stored(&self) -> Vec<Value> {
        self.trimtab.all("/v1/benchmarks?model=m&hardware=t4").await
    }
}

#[track_caller]
fn assert_succeeds(output: Output) {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[track_caller]
fn assert_refused(output: Output, cause: &str) {
    let printed = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && printed.contains(cause), "{printed}");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_chooses_three_pairs_of_lengths_and_records_every_result() {
    let bench = Bench::start().await;
    assert_succeeds(bench.profile("--max-sequences 4 --kv-tokens 9000 --rounds 2"));
    let runs = bench.stored().await;
    let lengths = runs.iter().map(|run| (&run["prompt_tokens"], &run["output_tokens"]));
    assert_eq!((runs.len(), HashSet::<_>::from_iter(lengths).len()), (6, 3));
    for run in &runs {
        let setting = ["requests", "length_spread", "max_sequences", "kv_tokens"].map(|f| &run[f]);
        assert_eq!(json!(setting), json!([8, 0.5, 4, 9000]));
        for field in trimtab::catalog::Benchmark::TIME_FIELDS.as_flattened() {
            assert!(run[field].as_f64() > Some(0.0), "{field} of {run}");
        }
        // A sleep is never short, so these hold on any machine.
        let least_ms = run["output_tokens"].as_f64().unwrap() * GAP.as_millis() as f64;
        assert!(run["latency_mean_ms"].as_f64() >= Some(0.95 * least_ms), "{run}");
        let most_rps = 1050.0 * run["concurrency"].as_f64().unwrap() / least_ms;
        assert!(run["throughput_rps"].as_f64().unwrap() <= most_rps, "{run}");
    }
    let prompts = &bench.engine.lock().unwrap().prompts;
    assert_eq!(HashSet::<_>::from_iter(prompts.iter().map(|ids| ids[0])).len(), prompts.len());
}

#[tokio::test(flavor = "multi_thread")]
async fn it_keeps_the_runs_before_a_failure_and_repeats_none_unless_told_to() {
    let bench = Bench::start().await;
    let options = "--protocol openai --prompt-tokens 40 --output-tokens 8 --concurrency 1,16";
    // The first run has under 30 requests, warm-up included, and the second over 100.
    bench.set_fault(Some(Fault::Overloaded(60)));
    assert_refused(bench.profile(options), "concurrency 16: the inference server answers 503");
    let first = bench.stored().await;
    assert_eq!(first.len(), 1);

    bench.set_fault(None);
    assert_succeeds(bench.profile(options));
    let both = bench.stored().await;
    assert!(both.len() == 2 && both.contains(&first[0]), "{both:?}");

    let sent = bench.requests();
    assert_succeeds(bench.profile(options));
    assert_eq!(bench.requests(), sent);
    assert_succeeds(bench.profile(&format!("{options} --rerun")));
    assert!(!bench.stored().await.contains(&first[0]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_cannot_be_timed_is_an_error_and_stores_nothing() {
    let bench = Bench::start().await;
    for (fault, cause) in [
        (Fault::Overloaded(0), "the queue is full"),
        (Fault::FailsMidway, "failed during a request: the engine died"),
        (Fault::StopsEarly, "must honour `ignore_eos`"),
        (Fault::CutsThePrompt, "counted 4 tokens in a prompt of 8"),
        (Fault::OmitsUsage, "no count of its tokens"),
        (Fault::DoesNotStream, "does not stream"),
        (Fault::SendsOneEvent, "come in bursts"),
    ] {
        bench.set_fault(Some(fault));
        // With no option of either protocol, the server tells which it speaks.
        assert_refused(bench.profile(""), cause);
    }
    assert!(bench.stored().await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn wrong_options_are_refused_before_any_load_is_sent() {
    let bench = Bench::start().await;
    assert_refused(bench.profile_with_key("wrong", "--protocol openai"), "TRIMTAB_SERVER_TOKEN");
    assert_refused(bench.profile_with_key(KEY, ""), "give --served-as, one of: org/m");
    for (options, cause) in [
        ("--prompt-tokens 100", "--output-tokens"),
        ("--prompt-tokens 300 --output-tokens 10", "has room for 248"),
        ("--prompt-tokens 0 --output-tokens 10", "prompt_tokens"),
        ("--concurrency 4,0", "--concurrency"),
        ("--max-sequences 0", "max_sequences"),
        ("--kv-tokens 20", "too small"),
        ("--protocol openai --batches 1,2", "do not mix"),
        ("--protocol open-inference --concurrency 4", "do not mix"),
    ] {
        assert_refused(bench.profile(options), cause);
    }
    assert_eq!(bench.requests(), 0);
}
