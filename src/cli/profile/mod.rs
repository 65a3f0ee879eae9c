//! `trimtab profile`: tells which protocol is meant, and runs its profiler.

mod batches;
mod language_model;
mod options;
mod session;

use anyhow::ensure;
use clap::Parser;

use super::common::Connection;
use crate::clients::openai::OpenAiServer;
use options::{BatchOptions, LanguageOptions, Subject};

#[derive(clap::Args)]
pub struct Arguments {
    /// How to talk to the server; by default the other options tell, or else the server does
    #[arg(long)]
    protocol: Option<Protocol>,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    connection: Connection,
    // Each of these is `None` unless one of its options is given.
    #[command(flatten)]
    batch: Option<BatchOptions>,
    #[command(flatten)]
    language: Option<LanguageOptions>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Protocol {
    /// Whole batches on Triton, KServe or MLServer
    OpenInference,
    /// A language model on vLLM, SGLang or llama.cpp
    Openai,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { protocol, subject, connection, batch, language } = arguments;
    let trimtab = connection.open()?;
    let token = subject.server_token.as_deref();
    let server = OpenAiServer::new(&subject.server, subject.served_name(), token)?;
    let protocol = match protocol {
        Some(protocol) => protocol,
        None if language.is_some() => Protocol::Openai,
        None if batch.is_none() && server.models().await.is_ok() => Protocol::Openai,
        None => Protocol::OpenInference,
    };
    match protocol {
        Protocol::OpenInference => {
            ensure!(language.is_none(), "{MIXED_OPTIONS}");
            batches::run(&subject, &batch.unwrap_or_else(defaults), &trimtab).await
        }
        Protocol::Openai => {
            ensure!(batch.is_none(), "{MIXED_OPTIONS}");
            let options = language.unwrap_or_else(defaults);
            language_model::run(&subject, &options, &server, &trimtab).await
        }
    }
}

const MIXED_OPTIONS: &str = "the options for whole batches and for language models do not mix, \
                             and each needs its own --protocol; --help lists them apart";

fn defaults<Options: Parser>() -> Options {
    Options::parse_from(["profile"])
}
