//! A small gateway for one stage: it pushes its counts to Trimtab, and routes by the decision.
//!
//!     cargo run --example gateway -- --pipeline demo --stage answer \
//!         --backend a30=http://answer-a30:8000 --backend a100=http://answer-a100:8000
//!
//! A POST to /infer goes to the pool's backend at /v2/models/MODEL/infer. The example is only the
//! command line; the gateway itself is in `routing`, which the tests drive too.

mod routing;

use clap::Parser;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let settings = routing::Settings::parse();
    let listener = tokio::net::TcpListener::bind(settings.listen).await?;
    println!("The gateway is listening on http://{}/infer", listener.local_addr()?);
    axum::serve(listener, routing::start(settings)).await
}
