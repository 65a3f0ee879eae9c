//! Starts the binary on a database of its own, and talks to it.

use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_trimtab");

pub struct Database {
    pub folder: TempDir,
    /// The name of a database on the server that DATABASE_URL names.
    name: Option<String>,
}

fn server_url() -> Option<String> {
    std::env::var("DATABASE_URL").ok().filter(|url| !url.is_empty())
}

/// Whether a test that needs several connections can run. With REQUIRE_POSTGRES set, it must.
pub fn has_real_postgres() -> bool {
    assert!(
        server_url().is_some() || std::env::var("REQUIRE_POSTGRES").is_err(),
        "DATABASE_URL is not set"
    );
    server_url().is_some()
}

/// On a thread of its own, so that `drop` can use it too.
fn administer(statement: String) {
    let run = async move {
        let mut connection = PgConnection::connect(&server_url().unwrap()).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await.unwrap();
    };
    std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(run)).join().unwrap();
}

impl Database {
    pub fn new() -> Arc<Self> {
        Self::on(server_url())
    }

    pub fn embedded_if_built() -> Arc<Self> {
        Self::on(server_url().filter(|_| !cfg!(feature = "embedded")))
    }

    fn on(server: Option<String>) -> Arc<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = server.map(|_| {
            format!("trimtab_{}_{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
        });
        name.iter().for_each(|name| administer(format!("create database {name}")));
        Arc::new(Self { folder: TempDir::new().unwrap(), name })
    }

    pub fn url(&self) -> Option<String> {
        let mut url = reqwest::Url::parse(&server_url()?).unwrap();
        url.set_path(self.name.as_ref()?);
        Some(url.into())
    }

    pub fn serve(&self) -> Command {
        let mut command = Command::new(BINARY);
        command.args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(self.folder.path());
        command.env_remove("DATABASE_URL");
        command.envs(self.url().map(|url| ("DATABASE_URL", url)));
        command.env("RUST_LOG", "error");
        command
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.name.iter().for_each(|name| administer(format!("drop database {name} with (force)")));
    }
}

pub struct Server {
    pub url: String,
    pub process: Child,
    pub database: Arc<Database>,
    client: reqwest::Client,
    /// Kept open, so that the server can go on printing.
    _output: BufReader<ChildStdout>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// A string if it is not JSON.
    pub body: Value,
}

impl Reply {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(self.status < 300, "{self:?}");
        self.body
    }

    /// Asserts problem details with this status, whose detail holds `cause`.
    #[track_caller]
    pub fn refused(self, status: u16, cause: &str) {
        assert_eq!(self.status, status, "{self:?}");
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!(self.body["status"], status);
        assert!(self.body["detail"].as_str().unwrap().contains(cause), "{self:?}");
    }
}

pub async fn send(request: RequestBuilder) -> Reply {
    let response = request.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let text = response.text().await.unwrap();
    Reply { status, headers, body: serde_json::from_str(&text).unwrap_or(Value::String(text)) }
}

impl Server {
    /// A server with the demo's resources, but not its load.
    pub fn start() -> Self {
        let server = Self::on(&Database::new());
        server.succeeds(&["apply", "examples/demo.yaml"]);
        server
    }

    pub fn on(database: &Arc<Database>) -> Self {
        Self::with(database, &[])
    }

    pub fn with(database: &Arc<Database>, options: &[&str]) -> Self {
        let mut process = database.serve().args(options).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap());
        let mut line = String::new();
        output.read_line(&mut line).unwrap();
        let url = line.split_whitespace().last().expect("the server did not start").to_owned();
        Self {
            url,
            process,
            database: Arc::clone(database),
            client: trimtab::clients::http_client(),
            _output: output,
        }
    }

    /// Kills it without warning, and starts it again.
    pub fn crash_and_restart(self) -> Self {
        let database = Arc::clone(&self.database);
        drop(self);
        Self::on(&database)
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub async fn get(&self, path: &str) -> Reply {
        send(self.request(Method::GET, path)).await
    }

    pub async fn put(&self, path: &str, body: impl ToString) -> Reply {
        send(self.request(Method::PUT, path).body(body.to_string())).await
    }

    pub async fn post(&self, path: &str, body: impl ToString) -> Reply {
        send(self.request(Method::POST, path).body(body.to_string())).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        send(self.request(Method::DELETE, path)).await
    }

    /// Every item of a list, read two at a time.
    pub async fn all(&self, path: &str) -> Vec<Value> {
        let (mut items, mut cursor) = (Vec::new(), String::new());
        loop {
            let joint = if path.contains('?') { '&' } else { '?' };
            let page = self.get(&format!("{path}{joint}limit=2{cursor}")).await.ok();
            items.extend(page["items"].as_array().unwrap().clone());
            let Some(next) = page["next_cursor"].as_str() else { return items };
            cursor = format!("&cursor={next}");
        }
    }

    pub fn apply(&self, yaml: &str, options: &[&str]) -> Output {
        let file = self.database.folder.path().join("resources.yaml");
        std::fs::write(&file, yaml).unwrap();
        self.command(&[&["apply", file.to_str().unwrap()], options].concat())
    }

    /// Runs the command line against this server.
    pub fn command(&self, arguments: &[&str]) -> Output {
        Command::new(BINARY).args(arguments).env("TRIMTAB_URL", &self.url).output().unwrap()
    }

    #[track_caller]
    pub fn succeeds(&self, arguments: &[&str]) -> String {
        let output = self.command(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // It may have exited already.
        let _ = self.process.kill();
        self.process.wait().unwrap();
    }
}

pub async fn eventually(holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("it never came to hold");
}

/// Returns its address.
pub async fn serve_on_loopback(router: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}
