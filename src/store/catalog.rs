//! Reads and writes what a snapshot holds.

use sqlx::postgres::PgArguments;
use sqlx::query::QueryScalar;
use sqlx::{PgConnection, Postgres};

use super::{ROWS_A_STEP, Store};
use crate::base::error::Result;
use crate::catalog::{Benchmark, Measurement, Run, SeriesKey};
use crate::pipeline::PipelineSpec;
use crate::snapshot::{Document, News, Part, Writes};

fn current_revision() -> QueryScalar<'static, Postgres, i64, PgArguments> {
    sqlx::query_scalar("select number from revision")
}

impl Store {
    /// What was written after `revision`, or None if nothing was.
    pub async fn news_since(&self, revision: i64) -> Result<Option<News>> {
        if current_revision().fetch_one(&self.pool()).await? == revision {
            return Ok(None);
        }
        let mut view = self.view().await?;
        let documents = "select kind, name, body from documents where revision > $1";
        let models = "select model from measured_models where revision > $1";
        let parts = "select upload, kind, runs from measurements
            join measured_models using (model) join uploads on id = upload
            where revision > $1 and not reverted order by upload, part";
        let news = News {
            revision: current_revision().fetch_one(&mut *view).await?,
            documents: sqlx::query_as(documents).bind(revision).fetch_all(&mut *view).await?,
            models: sqlx::query_scalar(models).bind(revision).fetch_all(&mut *view).await?,
            parts: sqlx::query_as(parts).bind(revision).fetch_all(&mut *view).await?,
        };
        view.commit().await?;
        Ok(Some(news))
    }

    /// The models that an upload measured, with the runs that would count without it.
    pub async fn news_without(&self, upload: i64) -> Result<News> {
        let mut view = self.view().await?;
        let revision = current_revision().fetch_one(&mut *view).await?;
        let models =
            sqlx::query_scalar("select distinct model from measurements where upload = $1");
        let models: Vec<String> = models.bind(upload).fetch_all(&mut *view).await?;
        let parts = "select upload, kind, runs from measurements join uploads on id = upload
            where model = any ($1) and upload <> $2 and not reverted order by upload, part";
        let parts = sqlx::query_as(parts).bind(&models).bind(upload).fetch_all(&mut *view).await?;
        view.commit().await?;
        Ok(News { revision, documents: Vec::new(), models, parts })
    }

    /// Stores `writes` as `revision`. False if another instance took that revision first.
    pub async fn commit(&self, revision: i64, writes: &Writes) -> Result<bool> {
        self.forget_unfinished_upload().await?;
        let mut transaction = self.pool().begin().await?;
        let lock = sqlx::query("select from revision where number = $1 - 1 for update");
        if lock.bind(revision).fetch_optional(&mut *transaction).await?.is_none() {
            return Ok(false);
        }
        // Parts count only once their upload has its row, so they can go ahead in steps.
        let mut written = 0;
        for step in steps(&writes.parts) {
            write_parts(&mut transaction, revision, written, step).await?;
            written += step.len() as i64;
            transaction = self.give_way(transaction).await?;
        }
        let raise = sqlx::query("update revision set number = $1").bind(revision);
        raise.execute(&mut *transaction).await?;
        if !writes.documents.is_empty() {
            write_documents(&mut transaction, revision, writes).await?;
        }
        if !writes.purged.is_empty() {
            purge(&mut transaction, revision, &writes.purged).await?;
        }
        if !writes.parts.is_empty() {
            finish_upload(&mut transaction, revision, &writes.parts).await?;
        }
        if let Some((upload, models)) = &writes.reverted {
            let revert = sqlx::query("update uploads set reverted = true where id = $1");
            revert.bind(upload).execute(&mut *transaction).await?;
            let models: Vec<&str> = models.iter().map(String::as_str).collect();
            mark_changed(&mut transaction, revision, &models).await?;
        }
        transaction.commit().await?;
        Ok(true)
    }

    /// Deletes the parts that went ahead of a write which was then cut off.
    pub(super) async fn forget_unfinished_upload(&self) -> Result<()> {
        if self.shared.is_embedded {
            let delete = "delete from measurements where upload > (select number from revision)";
            sqlx::query(delete).execute(&self.pool()).await?;
        }
        Ok(())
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
        .filter(|((kind, _), body)| *kind == PipelineSpec::KIND && body.is_none());
    for ((_, name), _) in deleted {
        sqlx::query("delete from controllers where pipeline = $1")
            .bind(name)
            .execute(&mut *database)
            .await?;
    }
    Ok(())
}

/// Cuts parts into steps of about equal work. A row costs as much as ten runs in it.
fn steps(parts: &[Part]) -> impl Iterator<Item = &[Part]> {
    let mut rows = 0;
    parts.chunk_by(move |part, _| {
        rows += 1 + part.runs / 10;
        let has_room = rows < ROWS_A_STEP;
        if !has_room {
            rows = 0;
        }
        has_room
    })
}

/// `written` is the number of the upload's parts before these.
async fn write_parts(
    database: &mut PgConnection,
    upload: i64,
    written: i64,
    parts: &[Part],
) -> Result<()> {
    let [models, hardware, inputs] = columns(parts.iter().map(|part| &part.key));
    let runs: Vec<&str> = parts.iter().map(|part| part.json.as_str()).collect();
    let kinds: Vec<&str> = parts.iter().map(|part| part.kind).collect();
    let insert = "insert into measurements select $1, $2 + part, model, hardware, input, runs, kind
        from unnest($3::text[], $4::text[], $5::text[], $6::text[], $7::text[])
        with ordinality as given (model, hardware, input, runs, kind, part)";
    let query = sqlx::query(insert).bind(upload).bind(written).bind(models).bind(hardware);
    query.bind(inputs).bind(runs).bind(kinds).execute(database).await?;
    Ok(())
}

async fn finish_upload(database: &mut PgConnection, revision: i64, parts: &[Part]) -> Result<()> {
    let [measurements, benchmarks]: [i64; 2] = [Measurement::KIND, Benchmark::KIND].map(|kind| {
        parts.iter().filter(|part| part.kind == kind).map(|part| part.runs as i64).sum()
    });
    let upload =
        sqlx::query("insert into uploads (id, measurements, benchmarks) values ($1, $2, $3)");
    upload.bind(revision).bind(measurements).bind(benchmarks).execute(&mut *database).await?;
    let mut models: Vec<&str> = parts.iter().map(|part| part.key.model.as_str()).collect();
    models.dedup();
    mark_changed(database, revision, &models).await
}

async fn purge(
    database: &mut PgConnection,
    revision: i64,
    purged: &[(SeriesKey, &str)],
) -> Result<()> {
    let [models, hardware, inputs] = columns(purged.iter().map(|(key, _)| key));
    let kinds: Vec<&str> = purged.iter().map(|(_, kind)| *kind).collect();
    let delete = "delete from measurements
        where (model, hardware, input, kind)
        in (select * from unnest($1::text[], $2::text[], $3::text[], $4::text[]))";
    let query = sqlx::query(delete).bind(&models).bind(hardware).bind(inputs).bind(kinds);
    query.execute(&mut *database).await?;
    mark_changed(database, revision, &models).await
}

async fn mark_changed(database: &mut PgConnection, revision: i64, models: &[&str]) -> Result<()> {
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
