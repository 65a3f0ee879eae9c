//! /v1/budgets

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};

use super::App;
use super::access::Caller;
use super::documents::{self, DryRun, Listing, Stored};
use super::extract::{Body, Params};
use super::problem::Answer;
use super::respond::{Page, Tagged};
use crate::arbiter::Budget;
use crate::service::Grants;

/// List budgets
#[utoipa::path(
    get, path = "/v1/budgets", tag = "budgets", params(Listing),
    responses((status = OK, body = Page<Budget>)),
)]
pub async fn list_budgets(
    State(app): State<App>,
    Caller(team): Caller,
    Params(listing): Params<Listing>,
) -> Answer<Tagged<Page<Budget>>> {
    documents::list(&app, &listing, |budget| team.as_ref().is_none_or(|team| team.is_in(budget)))
}

/// Get one budget
#[utoipa::path(
    get, path = "/v1/budgets/{name}", tag = "budgets",
    params(("name" = String, Path, example = "example")), responses((status = OK, body = Budget)),
)]
pub async fn get_budget(
    State(app): State<App>,
    Path(name): Path<String>,
) -> Answer<Tagged<Budget>> {
    documents::get(&app, &name)
}

/// Create or replace one budget
///
/// Its members' live decisions keep to it from then on. To see first what it would do, send its
/// `limits` to `/plan`.
#[utoipa::path(
    put, path = "/v1/budgets/{name}", tag = "budgets", request_body = Budget,
    params(("name" = String, Path, example = "example"), DryRun),
    responses((status = OK, body = Budget), (status = CREATED, body = Budget)),
)]
pub async fn put_budget(
    State(app): State<App>,
    Path(name): Path<String>,
    Params(options): Params<DryRun>,
    headers: HeaderMap,
    Body(budget): Body<Budget>,
) -> Answer<Stored<Budget>> {
    let stored = documents::put(&app, None, &name, &headers, options.dry_run, budget).await?;
    // The budget is stored, and the next round logs whatever fails in this one.
    drop(app.arbitrate(&name, || !options.dry_run).await);
    Ok(stored)
}

/// Delete one budget
///
/// Its pipelines stay, and keep only to their own limits.
#[utoipa::path(
    delete, path = "/v1/budgets/{name}", tag = "budgets",
    params(("name" = String, Path, example = "example")), responses((status = NO_CONTENT)),
)]
pub async fn delete_budget(
    State(app): State<App>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Answer<StatusCode> {
    documents::delete::<Budget>(&app, name, &headers).await
}

/// Get the live grants
///
/// What each member may occupy now, what it uses, and whether it is short.
#[utoipa::path(
    get, path = "/v1/budgets/{name}/grants", tag = "budgets",
    params(("name" = String, Path, example = "example")), responses((status = OK, body = Grants)),
)]
pub async fn get_grants(
    State(app): State<App>,
    Path(name): Path<String>,
) -> Answer<Tagged<Grants>> {
    Ok(Tagged(app.grants(app.snapshot().budget(&name)?)))
}
