//! GPU telemetry: a row for each GPU and time, kept to its source's retention.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgRow;
use sqlx::types::Json;
use sqlx::{FromRow, PgConnection, Row};
use utoipa::ToSchema;

use super::{ROWS_A_STEP, Store};
use crate::base::error::Result;
use crate::snapshot::to_json;
use crate::sources::telemetry::{Labels, Readings, Sample};

/// Where samples come from, and how many of them stay.
#[derive(Debug, Clone)]
pub struct Source {
    pub name: String,
    /// Counted from a sample's arrival, so that an old log can be sent and used.
    pub retention_s: f64,
    /// For each GPU; the oldest go first.
    pub max_samples: u32,
}

/// Readings, ready to be inserted.
#[derive(Debug)]
pub struct NewTelemetry(Vec<Columns>);

#[derive(Debug, Default)]
struct Columns {
    gpus: Vec<String>,
    times: Vec<DateTime<Utc>>,
    readings: Vec<String>,
    /// JSON with each GPU's labels and fields.
    series: String,
}

impl NewTelemetry {
    pub fn of(given: &Readings) -> Self {
        let (mut samples, mut steps) = (given.samples.iter(), Vec::new());
        while samples.len() > 0 {
            let mut new = Columns::default();
            let mut fields = BTreeMap::<&String, BTreeSet<&String>>::new();
            for ((gpu, at), readings) in samples.by_ref().take(ROWS_A_STEP) {
                fields.entry(gpu).or_default().extend(readings.keys());
                new.gpus.push(gpu.clone());
                new.times.push(*at);
                new.readings.push(to_json(readings));
            }
            let describe = |(gpu, fields): (&String, _)| {
                let labels = given.labels.get(gpu);
                serde_json::json!({"gpu": gpu, "labels": labels, "fields": fields})
            };
            new.series = to_json(&Vec::from_iter(fields.into_iter().map(describe)));
            steps.push(new);
        }
        Self(steps)
    }
}

/// The newest value of each field. A later gap does not hide it.
#[derive(Debug, Serialize, ToSchema, FromRow)]
#[schema(as = LatestTelemetry)]
pub struct Latest {
    pub gpu: String,
    #[serde(flatten)]
    #[sqlx(json)]
    pub labels: Labels,
    #[sqlx(json)]
    pub readings: BTreeMap<String, Reading>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Reading {
    pub at: DateTime<Utc>,
    pub value: f64,
}

/// A sample, with its places in the order of time and of arrival.
#[derive(Debug)]
pub struct Placed {
    pub sample: Sample,
    pub source: String,
    pub arrival: i64,
}

impl FromRow<'_, PgRow> for Placed {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        let Json(readings) = row.try_get("readings")?;
        let sample = Sample { gpu: row.try_get("gpu")?, at: row.try_get("at")?, readings };
        Ok(Self { sample, source: row.try_get("source")?, arrival: row.try_get("arrival")? })
    }
}

/// A sample that is there already takes the new fields, and arrives anew only if that changes it.
const INSERT: &str = "
    with given as (
        select * from unnest($1::text[], $2::timestamptz[], $3::text[]::jsonb[])
        with ordinality as given (gpu, at, readings, place)
    ), written as (
        insert into telemetry
        select gpu, at, $5, $6 + place, now() + make_interval(secs => $7), readings from given
        on conflict (gpu, at, source) do update
        set readings = telemetry.readings || excluded.readings, arrival = excluded.arrival,
            expires_at = excluded.expires_at
        where not telemetry.readings @> excluded.readings
        returning gpu, xmax = 0 as is_new
    )
    insert into telemetry_series as series
    select gpu, $5, labels, fields, coalesce(added, 0), $8
    from jsonb_to_recordset($4::jsonb) as described (gpu text, labels jsonb, fields text[])
    left join (select gpu, count(*) as added from written where is_new group by gpu)
    as counts using (gpu)
    on conflict (gpu, source) do update
    set labels = excluded.labels, max_samples = excluded.max_samples,
        samples = series.samples + excluded.samples,
        fields = array(select distinct unnest(series.fields || excluded.fields))";

/// Each series knows its length, so the work is that of the samples which go.
const TRIM: &str = "
    with trimmed as (
        update telemetry_series as series set samples = series.max_samples
        from telemetry_series as long
        where long.samples > long.max_samples
        and (long.gpu, long.source) = (series.gpu, series.source)
        returning long.gpu, long.source, long.samples - long.max_samples as excess
    )
    delete from telemetry where ctid = any (array(
        select oldest.ctid from trimmed, lateral (
            select ctid from telemetry where gpu = trimmed.gpu and source = trimmed.source
            order by at limit excess
        ) as oldest
    ))";

const EXPIRE: &str = "
    with gone as (
        delete from telemetry where ctid = any (array(
            select ctid from telemetry where expires_at < now() order by expires_at limit $1
        )) returning gpu, source
    )
    update telemetry_series as series set samples = samples - count
    from (select gpu, source, count(*) from gone group by gpu, source) as counts
    where (counts.gpu, counts.source) = (series.gpu, series.source) returning count";

/// Samples that one step of expiry deletes, so that it holds no connection for long.
const EXPIRED_AT_ONCE: i64 = 5000;

/// Waits for other writers, and returns the number before the `count` new ones.
pub(super) async fn take_arrivals(database: &mut PgConnection, count: i64) -> Result<i64> {
    let take = "update telemetry_arrivals set latest = latest + $1 returning latest - $1";
    Ok(sqlx::query_scalar(take).bind(count).fetch_one(database).await?)
}

impl Store {
    /// Returns how many old samples made room for these.
    pub async fn add_telemetry(&self, new: &NewTelemetry, source: &Source) -> Result<u64> {
        let _turn = self.shared.bulk_turn.lock().await;
        let (mut transaction, mut dropped) = (self.pool().begin().await?, 0);
        for (number, step) in new.0.iter().enumerate() {
            if number > 0 {
                transaction = self.give_way(transaction).await?;
            }
            let before = take_arrivals(&mut transaction, step.gpus.len() as i64).await?;
            let query = sqlx::query(INSERT).bind(&step.gpus).bind(&step.times);
            let query = query.bind(&step.readings).bind(&step.series).bind(&source.name);
            let query = query.bind(before).bind(source.retention_s);
            query.bind(i64::from(source.max_samples)).execute(&mut *transaction).await?;
            dropped += sqlx::query(TRIM).execute(&mut *transaction).await?.rows_affected();
        }
        transaction.commit().await?;
        Ok(dropped)
    }

    pub async fn expire_telemetry(&self) -> Result<()> {
        let is_due = "select coalesce(min(expires_at) < now(), false) from telemetry";
        while sqlx::query_scalar(is_due).fetch_one(&self.pool()).await? {
            let _turn = self.shared.bulk_turn.lock().await;
            let mut transaction = self.pool().begin().await?;
            take_arrivals(&mut transaction, 0).await?;
            let counts: Vec<i64> = sqlx::query_scalar(EXPIRE)
                .bind(EXPIRED_AT_ONCE)
                .fetch_all(&mut *transaction)
                .await?;
            sqlx::query("delete from telemetry_series where samples = 0")
                .execute(&mut *transaction)
                .await?;
            transaction.commit().await?;
            if counts.iter().sum::<i64>() < EXPIRED_AT_ONCE {
                break;
            }
        }
        Ok(())
    }

    /// By GPU, from `first` on.
    pub async fn latest_telemetry(
        &self,
        gpu: Option<&str>,
        host: Option<&str>,
        first: &str,
        most: usize,
    ) -> Result<Vec<Latest>> {
        let select = "
            select gpu, labels, (
                select coalesce(jsonb_object_agg(field, newest), '{}') from (
                    select distinct unnest(fields) as field from telemetry_series
                    where gpu = chosen.gpu
                ) as known, lateral (
                    select at, readings -> field as value from telemetry
                    where gpu = chosen.gpu and readings ? field order by at desc limit 1
                ) as newest
            ) as readings
            from (
                select distinct on (gpu) gpu, labels from telemetry_series
                where gpu >= $1 and gpu = coalesce($2, gpu)
                and ($3::text is null or labels ->> 'host' = $3)
                order by gpu limit $4
            ) as chosen order by gpu";
        Ok(sqlx::query_as(select)
            .bind(first)
            .bind(gpu)
            .bind(host)
            .bind(most as i64)
            .fetch_all(&self.pool())
            .await?)
    }

    /// One GPU's samples in time order, from the time and source `first` until `last`.
    pub async fn telemetry_range(
        &self,
        gpu: &str,
        field: Option<&str>,
        first: (DateTime<Utc>, &str),
        last: Option<DateTime<Utc>>,
        most: usize,
    ) -> Result<Vec<Placed>> {
        let select = "
            select * from telemetry
            where gpu = $1 and (at, source) >= ($2, $3)
            and at <= coalesce($4, 'infinity'::timestamptz)
            and ($5::text is null or readings ? $5) order by at, source limit $6";
        let query = sqlx::query_as(select).bind(gpu).bind(first.0).bind(first.1).bind(last);
        Ok(query.bind(field).bind(most as i64).fetch_all(&self.pool()).await?)
    }

    /// In the order of arrival, from the number `first` on.
    pub async fn telemetry_since(&self, first: i64, most: usize) -> Result<Vec<Placed>> {
        let select = "select * from telemetry where arrival >= $1 order by arrival limit $2";
        Ok(sqlx::query_as(select).bind(first).bind(most as i64).fetch_all(&self.pool()).await?)
    }
}
