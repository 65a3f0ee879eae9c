//! Reads and writes what a snapshot holds.

use sqlx::PgConnection;

use super::Store;
use crate::catalog::SeriesKey;
use crate::error::Result;
use crate::pipeline::Pipeline;
use crate::snapshot::{Document, News, Writes};

impl Store {
    /// What was written after `revision`, or None if nothing was.
    pub async fn news_since(&self, revision: i64) -> Result<Option<News>> {
        let current = || sqlx::query_scalar::<_, i64>("select number from revision");
        if current().fetch_one(&self.pool()).await? == revision {
            return Ok(None);
        }
        let mut view =
            self.pool().begin_with("begin isolation level repeatable read read only").await?;
        let documents = "select kind, name, body from documents where revision > $1";
        let models = "select model from measured_models where revision > $1";
        let parts = "select upload, runs from measurements
            join measured_models using (model) join uploads on id = upload
            where revision > $1 and not reverted order by upload, part";
        let news = News {
            revision: current().fetch_one(&mut *view).await?,
            documents: sqlx::query_as(documents).bind(revision).fetch_all(&mut *view).await?,
            models: sqlx::query_scalar(models).bind(revision).fetch_all(&mut *view).await?,
            parts: sqlx::query_as(parts).bind(revision).fetch_all(&mut *view).await?,
        };
        view.commit().await?;
        Ok(Some(news))
    }

    /// Stores `writes` as `revision`. False if another instance took that revision first.
    pub async fn commit(&self, revision: i64, writes: &Writes) -> Result<bool> {
        let mut transaction = self.pool().begin().await?;
        let raise =
            sqlx::query("update revision set number = $1 where number = $1 - 1").bind(revision);
        if raise.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        if !writes.documents.is_empty() {
            write_documents(&mut transaction, revision, writes).await?;
        }
        if !writes.purged.is_empty() || !writes.parts.is_empty() {
            write_measurements(&mut transaction, revision, writes).await?;
        }
        transaction.commit().await?;
        Ok(true)
    }
}

async fn write_documents(
    database: &mut PgConnection,
    revision: i64,
    writes: &Writes,
) -> Result<()> {
    let (kinds, names): (Vec<&str>, Vec<&str>) =
        writes.documents.keys().map(|(kind, name)| (*kind, name.as_str())).unzip();
    let bodies: Vec<Option<&str>> = writes.documents.values().map(Option::as_deref).collect();
    let upsert = "insert into documents select *, $4
            from unnest($1::text[], $2::text[], $3::text[])
        on conflict (kind, name) do update set body = excluded.body, revision = excluded.revision";
    sqlx::query(upsert)
        .bind(kinds)
        .bind(names)
        .bind(bodies)
        .bind(revision)
        .execute(&mut *database)
        .await?;
    let deleted = writes
        .documents
        .iter()
        .filter(|((kind, _), body)| *kind == Pipeline::KIND && body.is_none());
    for ((_, name), _) in deleted {
        sqlx::query("delete from controllers where pipeline = $1")
            .bind(name)
            .execute(&mut *database)
            .await?;
    }
    Ok(())
}

async fn write_measurements(
    database: &mut PgConnection,
    revision: i64,
    writes: &Writes,
) -> Result<()> {
    let [models, hardware, inputs] = columns(writes.purged.iter());
    let purge = "delete from measurements
        where (model, hardware, input)
        in (select * from unnest($1::text[], $2::text[], $3::text[]))";
    if !writes.purged.is_empty() {
        sqlx::query(purge)
            .bind(&models)
            .bind(hardware)
            .bind(inputs)
            .execute(&mut *database)
            .await?;
    }
    let mut changed = models;
    if !writes.parts.is_empty() {
        let count = writes.parts.iter().map(|part| part.runs as i64).sum::<i64>();
        let upload = sqlx::query("insert into uploads (id, measurements) values ($1, $2)");
        upload.bind(revision).bind(count).execute(&mut *database).await?;
        let [models, hardware, inputs] = columns(writes.parts.iter().map(|part| &part.key));
        let runs: Vec<&str> = writes.parts.iter().map(|part| part.json.as_str()).collect();
        let insert = "insert into measurements select $1, part, model, hardware, input, runs
            from unnest($2::text[], $3::text[], $4::text[], $5::text[])
            with ordinality as given (model, hardware, input, runs, part)";
        sqlx::query(insert)
            .bind(revision)
            .bind(&models)
            .bind(hardware)
            .bind(inputs)
            .bind(runs)
            .execute(&mut *database)
            .await?;
        changed.extend(models);
    }
    mark_changed(database, revision, &changed).await
}

pub(super) async fn mark_changed(
    database: &mut PgConnection,
    revision: i64,
    models: &[&str],
) -> Result<()> {
    let upsert = "insert into measured_models select distinct unnest($1::text[]), $2
        on conflict (model) do update set revision = excluded.revision";
    sqlx::query(upsert).bind(models).bind(revision).execute(database).await?;
    Ok(())
}

fn columns<'a>(keys: impl Iterator<Item = &'a SeriesKey>) -> [Vec<&'a str>; 3] {
    let mut columns = [Vec::new(), Vec::new(), Vec::new()];
    for key in keys {
        columns[0].push(key.model.as_str());
        columns[1].push(key.hardware.as_str());
        columns[2].push(key.input.as_deref().unwrap_or(""));
    }
    columns
}
