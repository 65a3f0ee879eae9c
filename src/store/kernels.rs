//! Kernel timings. They stay in Postgres, because no plan or decision reads them.

use std::collections::{BTreeMap, HashMap, HashSet};

use chrono::{DateTime, Utc};
use sqlx::PgConnection;
use sqlx::types::Json;

use super::{ROWS_A_STEP, Store};
use crate::base::error::Result;
use crate::formats::digest;
use crate::snapshot::to_json;
use crate::sources::kernels::{Key, Outcome, Timing};

/// Results, ready to be inserted.
pub struct NewTimings {
    steps: Vec<Columns>,
    pub key_count: usize,
}

#[derive(Default)]
struct Columns {
    keys: BTreeMap<String, String>,
    kernels: Vec<String>,
    ids: Vec<String>,
    durations_us: Vec<Option<f64>>,
    error_codes: Vec<Option<i32>>,
    times: Vec<DateTime<Utc>>,
}

impl NewTimings {
    pub fn of(outcomes: &[Outcome], now: DateTime<Utc>) -> Self {
        let mut seen = HashMap::new();
        let columns = |outcomes: &[Outcome]| {
            let mut new = Columns::default();
            for Outcome { key, duration_us, error_code, measured_at } in outcomes {
                let (key, at) = (to_json(key), measured_at.unwrap_or(now));
                let kernel = digest(key.as_bytes());
                // Equal results within one file are separate runs, so they are numbered.
                let result = to_json(&(&kernel, duration_us, error_code, at));
                let repeat = seen.entry(result.clone()).and_modify(|count| *count += 1);
                new.ids.push(digest(format!("{result}{}", repeat.or_insert(0)).as_bytes()));
                new.keys.insert(kernel.clone(), key);
                new.kernels.push(kernel);
                new.durations_us.push(*duration_us);
                new.error_codes.push(*error_code);
                new.times.push(at);
            }
            new
        };
        let steps: Vec<Columns> = outcomes.chunks(ROWS_A_STEP).map(columns).collect();
        let keys: HashSet<&String> = steps.iter().flat_map(|step| step.keys.keys()).collect();
        Self { key_count: keys.len(), steps }
    }
}

/// Writers take turns, so that no result outlives its key and none deadlock.
const TAKE_TURN: &str = "lock table operators in exclusive mode";

impl Columns {
    async fn insert(&self, database: &mut PgConnection) -> Result<u64> {
        sqlx::query(TAKE_TURN).execute(&mut *database).await?;
        let insert = "
            with keys as (
                insert into operators select id, key::jsonb
                from unnest($1::text[], $2::text[]) as given (id, key)
                on conflict do nothing
            )
            insert into operator_results
            select *
            from unnest($3::text[], $4::text[], $5::float8[], $6::int4[], $7::timestamptz[])
            on conflict do nothing";
        let (ids, keys): (Vec<&str>, Vec<&str>) =
            self.keys.iter().map(|(id, key)| (id.as_str(), key.as_str())).unzip();
        let query = sqlx::query(insert).bind(ids).bind(keys).bind(&self.kernels).bind(&self.ids);
        let query = query.bind(&self.durations_us).bind(&self.error_codes).bind(&self.times);
        Ok(query.execute(database).await?.rows_affected())
    }

    async fn count_new(&self, database: &mut PgConnection) -> Result<u64> {
        let count = "
            select count(*) from unnest($1::text[], $2::text[]) as given (operator, id)
            where not exists (
                select from operator_results as stored
                where (stored.operator, stored.id) = (given.operator, given.id)
            )";
        let query = sqlx::query_scalar::<_, i64>(count).bind(&self.kernels).bind(&self.ids);
        Ok(query.fetch_one(database).await? as u64)
    }
}

impl Store {
    /// Returns how many of the results were new.
    pub async fn add_timings(&self, new: &NewTimings, dry_run: bool) -> Result<u64> {
        let _turn = self.shared.bulk_turn.lock().await;
        let (mut transaction, mut added) = (self.pool().begin().await?, 0);
        for (number, step) in new.steps.iter().enumerate() {
            if number > 0 {
                transaction = self.give_way(transaction).await?;
            }
            added += match dry_run {
                true => step.count_new(&mut transaction).await?,
                false => step.insert(&mut transaction).await?,
            };
        }
        transaction.commit().await?;
        Ok(added)
    }

    /// The timings whose keys have every part of any of `filters`, from the id `first` on.
    pub async fn timings(&self, filters: &[Key], first: &str, most: usize) -> Result<Vec<Timing>> {
        // A sum of numerics is exact, so the mean does not depend on the order of the results.
        let select = "
            select to_jsonb(chosen) || to_jsonb(totals) || to_jsonb(latest) from (
                select * from operators where key @> any ($1) and id >= $2 order by id limit $3
            ) as chosen, lateral (
                select count(duration_us) as count, avg(duration_us::numeric)::float8 as mean_us,
                    min(duration_us) as fastest_us, count(error_code) as failures
                from operator_results where operator = chosen.id
            ) as totals, lateral (
                select duration_us as latest_us, error_code as latest_error_code,
                    measured_at as latest_at
                from operator_results where operator = chosen.id
                order by measured_at desc, id limit 1
            ) as latest order by id";
        let query = sqlx::query_scalar(select).bind(Vec::from_iter(filters.iter().map(Json)));
        let found = query.bind(first).bind(most as i64).fetch_all(&self.pool()).await?;
        Ok(found.into_iter().map(|Json(timing)| timing).collect())
    }

    /// Single results with their places in the list, from the place `first` on.
    pub async fn timing_results(
        &self,
        filter: &Key,
        first: &(String, String),
        most: usize,
    ) -> Result<Vec<((String, String), Outcome)>> {
        type Found = (String, String, Json<Key>, Option<f64>, Option<i32>, Option<DateTime<Utc>>);
        let select = "
            select operator, result.id, key, duration_us, error_code, measured_at
            from operator_results as result join operators on operators.id = operator
            where key @> $1 and (operator, result.id) >= ($2, $3) order by 1, 2 limit $4";
        let query = sqlx::query_as(select).bind(Json(filter)).bind(&first.0).bind(&first.1);
        let rows: Vec<Found> = query.bind(most as i64).fetch_all(&self.pool()).await?;
        let placed = |(kernel, id, Json(key), duration_us, error_code, measured_at): Found| {
            ((kernel, id), Outcome { key, duration_us, error_code, measured_at })
        };
        Ok(rows.into_iter().map(placed).collect())
    }

    /// Returns how many results went.
    pub async fn delete_timings(&self, filter: &Key) -> Result<u64> {
        let _turn = self.shared.bulk_turn.lock().await;
        let mut transaction = self.pool().begin().await?;
        sqlx::query(TAKE_TURN).execute(&mut *transaction).await?;
        let delete = "with gone as (delete from operators where key @> $1 returning id)
            delete from operator_results using gone where operator = gone.id";
        let deleted = sqlx::query(delete).bind(Json(filter)).execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(deleted.rows_affected())
    }
}
