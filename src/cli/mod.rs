//! The command line.

mod apply;
mod backup;
mod common;
mod operate;
mod profile;
mod serve;

use clap::Parser;

/// Autoscaling decisions for ML inference pipelines.
#[derive(Parser)]
#[command(name = "trimtab", version)]
pub enum Command {
    /// Run the service, on DATABASE_URL if that is set and on the embedded Postgres otherwise
    Serve(serve::Arguments),
    /// Store files of hardware, models, measurements and pipelines in one transaction
    Apply(apply::Arguments),
    /// Measure what a profile lacks on a live server: batch sizes, or a language model's loads
    Profile(profile::Arguments),
    /// Apply decisions to a Kubernetes cluster's Deployments
    Operate(operate::Arguments),
    /// Write everything that a running service stores to one file
    Export(backup::Export),
    /// Restore an export into a running service that holds nothing yet
    Import(backup::Import),
    /// Print the OpenAPI spec
    Openapi,
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(arguments) => serve::run(arguments).await,
            Self::Apply(arguments) => apply::run(arguments).await,
            Self::Profile(arguments) => profile::run(arguments).await,
            Self::Operate(arguments) => operate::run(arguments).await,
            Self::Export(arguments) => backup::export(arguments).await,
            Self::Import(arguments) => backup::import(arguments).await,
            Self::Openapi => {
                println!("{}", crate::api::openapi().to_pretty_json()?);
                Ok(())
            }
        }
    }
}
