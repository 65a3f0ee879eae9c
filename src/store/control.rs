//! The controller's state and the decision log.

use super::Store;
use crate::error::Result;

/// Changes kept in each pipeline's log.
const LOG_LENGTH: i64 = 10_000;

impl Store {
    /// Each pipeline's state version. Versions never repeat, even for a pipeline made anew.
    pub async fn control_versions(&self) -> Result<Vec<(String, i64)>> {
        Ok(sqlx::query_as("select pipeline, version from controllers")
            .fetch_all(&self.pool)
            .await?)
    }

    pub async fn control_state(&self, pipeline: &str) -> Result<Option<(i64, String)>> {
        let query = sqlx::query_as("select version, state from controllers where pipeline = $1");
        Ok(query.bind(pipeline).fetch_optional(&self.pool).await?)
    }

    /// Replaces the state at `version`, where 0 is none, and logs a change with it. Returns the
    /// new version, or None if another write came first or the pipeline is gone.
    pub async fn swap_control_state(
        &self,
        pipeline: &str,
        version: i64,
        state: &str,
        change: Option<(i64, String)>,
    ) -> Result<Option<i64>> {
        // One statement is one transaction and one round trip.
        let swap = "with created as (
                insert into controllers select $1, nextval('controller_versions'), $3 from \
                    documents
                where $2 = 0 and kind = 'pipeline' and name = $1 and body is not null for share
                on conflict do nothing returning version
            ), replaced as (
                update controllers set version = nextval('controller_versions'), state = $3
                where pipeline = $1 and version = $2 returning version
            ), swapped as (
                select version from created union all select version from replaced
            ), logged as (
                insert into decisions select $1, $4, $5 from swapped where $4 is not null
            ), forgotten as (
                delete from decisions where pipeline = $1 and sequence = $4 - $6 and exists \
                    (select from swapped)
            )
            select version from swapped";
        let (sequence, entry) = change.unzip();
        let query = sqlx::query_scalar(swap).bind(pipeline).bind(version).bind(state);
        Ok(query.bind(sequence).bind(entry).bind(LOG_LENGTH).fetch_optional(&self.pool).await?)
    }

    /// The newest first, from the sequence number `newest` down.
    pub async fn decision_log(
        &self,
        pipeline: &str,
        newest: i64,
        most: usize,
    ) -> Result<Vec<(i64, String)>> {
        let select = "select sequence, entry from decisions where pipeline = $1 and sequence <= $2
            order by sequence desc limit $3";
        Ok(sqlx::query_as(select)
            .bind(pipeline)
            .bind(newest)
            .bind(most as i64)
            .fetch_all(&self.pool)
            .await?)
    }
}
