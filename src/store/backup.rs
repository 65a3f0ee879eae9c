//! Everything stored, row by row as JSON, out of one database and into another.

use sqlx::{AssertSqlSafe, PgConnection};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::telemetry::take_arrivals;
use super::{ROWS_A_STEP, Store, Transaction};
use crate::base::error::{Error, Kind, Result};
use crate::formats::backup::Writer;

/// A table of the backup format. A migration that changes these columns must keep `restore`
/// reading the old ones.
struct Table {
    name: &'static str,
    columns: &'static str,
    key: &'static str,
    /// About how many small rows one of its rows can weigh.
    weight: usize,
    /// Follows `insert into` and the name. `given` holds the rows; `$2` is a number past all
    /// arrivals.
    restore: &'static str,
}

/// In the order in which they refer to each other. Revisions are set at the end.
const TABLES: [Table; 10] = [
    Table {
        name: "documents",
        columns: "kind, name, body",
        key: "kind, name",
        weight: 2,
        restore: "select kind, name, body, 0 from given where body is not null
            on conflict (kind, name) do update set body = excluded.body",
    },
    Table {
        name: "uploads",
        columns: "id, created_at, measurements, reverted, benchmarks",
        key: "id",
        weight: 1,
        // Format 1 had no benchmarks.
        restore: "select id, created_at, measurements, reverted, coalesce(benchmarks, 0)
            from given",
    },
    Table {
        name: "measurements",
        columns: "upload, part, model, hardware, input, runs, kind",
        key: "upload, part",
        weight: 40,
        restore: "select upload, part, model, hardware, input, runs, coalesce(kind, 'measurement')
            from given",
    },
    Table {
        name: "controllers",
        columns: "pipeline, state",
        key: "pipeline",
        weight: 10,
        restore: "select pipeline, nextval('controller_versions'), state from given",
    },
    Table {
        name: "decisions",
        columns: "pipeline, sequence, entry",
        key: "pipeline, sequence",
        weight: 4,
        // While the embedded Postgres was exported, decisions went on. Some may be newer than the
        // states that were read before them.
        restore: "select pipeline, sequence, entry from given join (
                select pipeline, (state::json #>> '{decision,sequence}')::int8 as newest
                from controllers where pipeline in (select pipeline from given)
                offset 0
            ) as states using (pipeline) where sequence <= newest",
    },
    Table {
        name: "history",
        columns: "pipeline, hour, is_coarse, samples",
        key: "pipeline, hour",
        weight: 10,
        restore: "select pipeline, hour, is_coarse, samples from given
            where pipeline in (select pipeline from controllers)",
    },
    Table {
        name: "operators",
        columns: "id, key",
        key: "id",
        weight: 1,
        restore: "select id, key from given",
    },
    Table {
        name: "operator_results",
        columns: "operator, id, duration_us, error_code, measured_at",
        key: "operator, id",
        weight: 1,
        restore: "select operator, id, duration_us, error_code, measured_at from given",
    },
    // The new home may have begun to scrape already.
    Table {
        name: "telemetry_series",
        columns: "gpu, source, labels, fields, max_samples",
        key: "gpu, source",
        weight: 1,
        restore: "select gpu, source, labels, fields, 0, max_samples from given
            on conflict do nothing",
    },
    Table {
        name: "telemetry",
        columns: "gpu, at, source, arrival, expires_at, readings",
        key: "gpu, at, source",
        weight: 1,
        restore: "select gpu, at, source, arrival + $2, expires_at, readings from given
            on conflict do nothing",
    },
];

impl Table {
    /// The next rows as JSON, in the order of the key.
    async fn page(&self, view: &mut PgConnection, after: Option<&String>) -> Result<Vec<String>> {
        let Self { name, columns, key, weight, .. } = self;
        let last_key = format!("select {key} from json_populate_record(null::{name}, $1::json)");
        let is_later = match after {
            Some(_) => format!("({key}) > ({last_key})"),
            None => "$1::text is null".to_owned(),
        };
        let select = format!(
            "select to_json(stored)::text from (
                select {columns} from {name} where {is_later} order by {key} limit {}
            ) as stored",
            ROWS_A_STEP / weight
        );
        Ok(sqlx::query_scalar(AssertSqlSafe(select)).bind(after).fetch_all(view).await?)
    }
}

const IS_IN_USE: &str = "
    select exists (select from documents where body is not null) or exists (select from operators)";

const FINISH: &str = "
    update revision set number = greatest(number, (select max(id) from uploads)) + 1;
    update documents set revision = number from revision;
    insert into measured_models select distinct model, number from measurements, revision
    on conflict (model) do update set revision = excluded.revision;
    update telemetry_arrivals set latest = greatest(latest, (select max(arrival) from telemetry));
    update telemetry_series as series
    set samples = (
        select count(*) from telemetry where gpu = series.gpu and source = series.source
    )";

/// Stores nothing until it is finished.
pub struct Restore {
    transaction: Transaction,
    arrivals: i64,
}

impl Store {
    /// Writes what was stored at one instant. On the embedded server, the caller must keep the
    /// catalog from being written meanwhile, and each decision is of the moment that it is read.
    pub async fn export(
        &self,
        out: &mut (impl AsyncWrite + Unpin),
        on_fault: fn(std::io::Error) -> Error,
    ) -> Result<()> {
        let (mut backup, first_line) = Writer::start();
        out.write_all(first_line.as_bytes()).await.map_err(on_fault)?;
        let _turn = match self.shared.is_embedded {
            true => Some(self.shared.bulk_turn.lock().await),
            false => None,
        };
        self.forget_unfinished_upload().await?;
        let mut view = self.view().await?;
        for table in &TABLES {
            let mut page = table.page(&mut view, None).await?;
            while !page.is_empty() {
                let lines: String = page.iter().map(|row| backup.row(table.name, row)).collect();
                out.write_all(lines.as_bytes()).await.map_err(on_fault)?;
                view = self.give_way(view).await?;
                page = table.page(&mut view, page.last()).await?;
            }
        }
        view.commit().await?;
        out.write_all(backup.end().as_bytes()).await.map_err(on_fault)
    }

    /// Refuses a database that is in use, so that nothing is overwritten.
    pub async fn begin_restore(&self) -> Result<Restore> {
        let mut transaction = self.pool().begin().await?;
        sqlx::raw_sql("select from revision for update; lock operators in exclusive mode")
            .execute(&mut *transaction)
            .await?;
        if sqlx::query_scalar(IS_IN_USE).fetch_one(&mut *transaction).await? {
            return Err(Error::conflict(
                "the service already holds data; import into one that was started on an empty \
                 database, without --demo",
            ));
        }
        // With no model left, these are only the remains of what was deleted.
        sqlx::raw_sql("delete from measurements; delete from uploads")
            .execute(&mut *transaction)
            .await?;
        let arrivals = take_arrivals(&mut transaction, 0).await?;
        Ok(Restore { transaction, arrivals })
    }
}

impl Restore {
    /// `rows` are JSON objects.
    pub async fn insert(&mut self, table: &str, rows: &[String]) -> Result<()> {
        let known = TABLES.iter().find(|known| known.name == table);
        let Table { name, restore, .. } =
            known.ok_or_else(|| Error::invalid(format!("the table `{table:.60}` is not known")))?;
        let insert = format!(
            "with given as (select * from json_populate_recordset(null::{name}, $1::json))
            insert into {name} {restore}"
        );
        let query = sqlx::query(AssertSqlSafe(insert))
            .bind(format!("[{}]", rows.join(",")))
            .bind(self.arrivals);
        query.execute(&mut *self.transaction).await.map(drop).map_err(blame_the_backup)
    }

    pub async fn finish(mut self) -> Result<()> {
        sqlx::raw_sql(FINISH).execute(&mut *self.transaction).await.map_err(blame_the_backup)?;
        Ok(self.transaction.commit().await?)
    }
}

fn blame_the_backup(error: sqlx::Error) -> Error {
    match Error::from(error) {
        Error { kind: Kind::Internal, message, .. } => Error::invalid(message),
        other => other,
    }
}
