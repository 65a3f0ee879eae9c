//! `trimtab export` and `trimtab import`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use reqwest::{Method, Response};
use serde_json::Value;

use super::common::Connection;
use crate::clients::trimtab::{answer, send};
use crate::clients::unanswered;

#[derive(clap::Args)]
pub struct Export {
    /// Where to write it; by default, to standard output
    file: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Import {
    /// What `trimtab export` wrote
    file: PathBuf,
    #[command(flatten)]
    connection: Connection,
}

pub async fn export(Export { file, connection }: Export) -> anyhow::Result<()> {
    let response = send(connection.open()?.request(Method::GET, "/v1/export")).await?;
    match file {
        None => copy(response, &mut std::io::stdout()).await,
        Some(file) => save(response, &file).await.with_context(|| file.display().to_string()),
    }
}

/// An earlier backup of that name is replaced only by a whole new one.
async fn save(response: Response, file: &Path) -> anyhow::Result<()> {
    let mut partial = tempfile::NamedTempFile::new_in(file.with_file_name("."))?;
    copy(response, &mut partial).await?;
    partial.as_file().sync_all()?;
    partial.persist(file)?;
    Ok(())
}

async fn copy(mut response: Response, out: &mut impl Write) -> anyhow::Result<()> {
    while let Some(piece) = response.chunk().await.map_err(unanswered)? {
        out.write_all(&piece)?;
    }
    Ok(out.flush()?)
}

pub async fn import(Import { file, connection }: Import) -> anyhow::Result<()> {
    let backup = tokio::fs::File::open(&file).await.with_context(|| file.display().to_string())?;
    let imported: Value =
        answer(connection.open()?.request(Method::POST, "/v1/import").body(backup)).await?;
    for (table, count) in imported["rows"].as_object().into_iter().flatten() {
        println!("{table}: {count}");
    }
    println!("The backup is restored.");
    Ok(())
}
