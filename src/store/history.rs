//! Each pipeline's history. The controller's own samples are written with its state, in `control`.

use std::ops::Range;

use sqlx::PgConnection;

use super::samples::{HOUR_S, decode, encode};
use super::{Store, Transaction};
use crate::base::error::Result;
use crate::controller::{History, REVIEWED_S};

/// Minutes are kept for as long as forecasts use them, and then steps of ten for five weeks.
pub const KEPT_S: i64 = 35 * 86_400;
const COARSE_STEP_S: i64 = 600;

fn hours(times: &Range<i64>) -> (i64, i64) {
    (times.start.div_euclid(HOUR_S), times.end.saturating_sub(1).div_euclid(HOUR_S))
}

fn history_of(rows: Vec<(i64, Vec<u8>)>) -> Result<History> {
    let mut history = History::default();
    for (hour, bytes) in rows {
        history.add(decode(hour, &bytes)?);
    }
    Ok(history)
}

/// Whatever was appended to an hour meanwhile is newer, so it stays last.
async fn write(
    database: &mut PgConnection,
    pipeline: &str,
    history: &History,
    is_coarse: bool,
) -> Result<()> {
    let samples = history.in_steps(i64::MIN, i64::MAX, if is_coarse { COARSE_STEP_S } else { 60 });
    let (hours, bytes): (Vec<i64>, Vec<Vec<u8>>) = encode(&samples).into_iter().unzip();
    let insert = "
        insert into history select pipeline, hour, $4, samples
        from controllers, unnest($2::int8[], $3::bytea[]) as given (hour, samples) where pipeline = $1
        on conflict (pipeline, hour) do update set samples = excluded.samples || history.samples";
    sqlx::query(insert)
        .bind(pipeline)
        .bind(hours)
        .bind(bytes)
        .bind(is_coarse)
        .execute(database)
        .await?;
    Ok(())
}

impl Store {
    /// Edits delete rows and write them again, so one must not run beside another instance's.
    async fn begin_on_history(&self, pipeline: &str) -> Result<Transaction> {
        let mut transaction = self.pool().begin().await?;
        let lock = "select from pg_advisory_xact_lock(hashtext('history'), hashtext($1))";
        sqlx::query(lock).bind(pipeline).execute(&mut *transaction).await?;
        Ok(transaction)
    }

    /// The whole hours that overlap `times`.
    pub async fn load_history(&self, pipeline: &str, times: Range<i64>) -> Result<History> {
        let select =
            "select hour, samples from history where pipeline = $1 and hour between $2 and $3";
        let (first, last) = hours(&times);
        history_of(
            sqlx::query_as(select)
                .bind(pipeline)
                .bind(first)
                .bind(last)
                .fetch_all(&self.pool())
                .await?,
        )
    }

    /// Changes what is stored of `times`, all at once. The pipeline must have a state.
    pub async fn edit_history(
        &self,
        pipeline: &str,
        times: Range<i64>,
        edit: impl FnOnce(&mut History),
    ) -> Result<()> {
        let take = "delete from history where pipeline = $1 and hour between $2 and $3 returning hour, samples";
        let ((first, last), mut transaction) =
            (hours(&times), self.begin_on_history(pipeline).await?);
        let rows = sqlx::query_as(take)
            .bind(pipeline)
            .bind(first)
            .bind(last)
            .fetch_all(&mut *transaction)
            .await?;
        let mut history = history_of(rows)?;
        edit(&mut history);
        write(&mut transaction, pipeline, &history, false).await?;
        Ok(transaction.commit().await?)
    }

    /// Lowers the resolution of what has grown old, and deletes what is no longer kept.
    pub async fn age_history(&self, pipeline: &str, now: i64) -> Result<()> {
        let take = "
            delete from history where pipeline = $1 and hour < $2 and (not is_coarse or hour < $3)
            returning hour, samples";
        let [old, expired] = [REVIEWED_S, KEPT_S].map(|age_s| (now - age_s).div_euclid(HOUR_S));
        let mut transaction = self.begin_on_history(pipeline).await?;
        let mut rows: Vec<(i64, _)> = sqlx::query_as(take)
            .bind(pipeline)
            .bind(old)
            .bind(expired)
            .fetch_all(&mut *transaction)
            .await?;
        rows.retain(|(hour, _)| *hour >= expired);
        if !rows.is_empty() {
            write(&mut transaction, pipeline, &history_of(rows)?, true).await?;
        }
        Ok(transaction.commit().await?)
    }
}
