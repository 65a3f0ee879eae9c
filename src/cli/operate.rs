//! `trimtab operate`

use std::time::Duration;

use anyhow::Context;

use super::common::{Connection, Logs, told_to_stop};
use crate::kubernetes::operator::Operator;
use crate::service::contain;

/// A round that hangs is given up, and the next one starts from a fresh read.
const LONGEST_ROUND: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Arguments {
    /// A namespace whose pipelines are scaled and routed; may be repeated
    #[arg(long, required = true)]
    namespace: Vec<String>,
    /// Another namespace in which a gateway's pods may be read for the load; may be repeated
    #[arg(long)]
    gateway_namespace: Vec<String>,
    /// Report pods and log what would change, but write nothing to Kubernetes
    #[arg(long)]
    dry_run: bool,
    /// The time from one round to the next
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=60))]
    interval_s: u64,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    logs: Logs,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    arguments.logs.start();
    let trimtab = arguments.connection.open()?;
    let client = kube::Client::try_default().await.context("cannot find a Kubernetes cluster")?;
    let interval = Duration::from_secs(arguments.interval_s);
    for namespace in arguments.namespace {
        tracing::info!(namespace, dry_run = arguments.dry_run, "operating");
        let operator = Operator::new(
            trimtab.clone(),
            client.clone(),
            namespace,
            &arguments.gateway_namespace,
            arguments.dry_run,
        );
        tokio::spawn(operate(operator, interval));
    }
    told_to_stop()?.await;
    Ok(())
}

/// Logs each problem once, when it appears.
async fn operate(mut operator: Operator, interval: Duration) {
    let (mut known, mut rounds) = (Vec::new(), tokio::time::interval(interval));
    rounds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        rounds.tick().await;
        let round = tokio::time::timeout(LONGEST_ROUND, contain(operator.round())).await;
        let round = round.context("a round took too long").flatten();
        let problems = round.unwrap_or_else(|error| vec![format!("nothing is changed: {error:#}")]);
        for problem in problems.iter().filter(|problem| !known.contains(*problem)) {
            tracing::warn!("{problem}");
        }
        if problems.is_empty() && !known.is_empty() {
            tracing::info!("recovered");
        }
        known = problems;
    }
}
