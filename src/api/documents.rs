//! List, get, put and delete, as hardware, models, pipelines and budgets all do them.

use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{File, text_of};
use super::problem::Answer;
use super::respond::{Page, Paging, Tagged};
use crate::base::error::Result;
use crate::formats::Parsed;
use crate::formats::manifest::{Manifest, SourceFile};
use crate::service::{Applied, ApplyOptions, Lane, Service};
use crate::snapshot::{Action, Document, Team};

#[derive(Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    /// Only names that start with this.
    pub prefix: Option<String>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    pub limit: Option<u32>,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields, default)]
#[into_params(parameter_in = Query)]
pub struct DryRun {
    /// Check everything, but store nothing.
    pub dry_run: bool,
}

pub type Stored<D> = (StatusCode, Tagged<D>);

pub fn list<D: Document>(
    service: &Service,
    listing: &Listing,
    wanted: impl Fn(&D) -> bool,
) -> Answer<Tagged<Page<D>>> {
    let paging = Paging::<String>::new(listing.cursor.as_deref(), listing.limit)?;
    let prefix = listing.prefix.as_deref().unwrap_or("");
    let snapshot = service.snapshot();
    let from_first = D::from(&snapshot, paging.first.as_deref().unwrap_or("").max(prefix));
    let matching = from_first
        .take_while(|document| document.name().starts_with(prefix))
        .filter(|document| wanted(document));
    Ok(paging.page(matching.map(|document| (document.name().to_owned(), document.clone()))))
}

pub fn get<D: Document>(service: &Service, name: &str) -> Answer<Tagged<D>> {
    Ok(Tagged(D::get(&service.snapshot(), name)?.clone()))
}

pub async fn put<D: Document>(
    service: &Service,
    team: Option<Team>,
    name: &str,
    headers: &HeaderMap,
    dry_run: bool,
    mut document: D,
) -> Answer<Stored<D>> {
    // The path decides, so that what one GET returns can be put under another name.
    document.rename(name);
    let version = text_of(headers, header::IF_MATCH).map(str::to_owned);
    let stored = document.clone();
    let change = service.write(dry_run, move |edit| {
        edit.require_version::<D>(stored.name(), version.as_deref())?;
        let change = edit.put(&stored)?;
        team.iter().try_for_each(|team| team.check(edit)).map(|()| change)
    });
    let status =
        if change.await?.action == Action::Created { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Tagged(document)))
}

pub async fn delete<D: Document>(
    service: &Service,
    name: String,
    headers: &HeaderMap,
) -> Answer<StatusCode> {
    let version = text_of(headers, header::IF_MATCH).map(str::to_owned);
    let deletion = service.write(false, move |edit| {
        edit.require_version::<D>(&name, version.as_deref())?;
        edit.delete::<D>(&name)
    });
    deletion.await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Stores many at once. A field that is left out keeps its value, so a price list loses no watts.
pub async fn merge<D: Document>(
    service: &Service,
    file: File,
    dry_run: bool,
    from_csv: fn(&str) -> Result<Parsed<D>>,
    as_file: fn(Vec<D>) -> SourceFile,
) -> Answer<Json<Applied>> {
    let _room = file.clone();
    let Parsed { records, notes, read, .. } =
        service.executor.run(Lane::Catalog, move || file.parse::<Vec<D>, _>(from_csv)).await?;
    let options = ApplyOptions { dry_run, ..ApplyOptions::default() };
    let mut applied = service.apply(Manifest::of_file(as_file(records)), options).await?;
    applied.notes.extend(notes);
    Ok(Json(Applied { read, ..applied }))
}
