//! The controller's state, with the decision log and the history that it adds to.

use sqlx::PgExecutor;

use super::{Store, samples};
use crate::base::error::Result;
use crate::controller::Sample;

/// Changes kept in each pipeline's log.
const LOG_LENGTH: i64 = 10_000;

/// Replaces a pipeline's state at `version`, where 0 is none.
#[derive(Debug)]
pub struct Swap {
    pub pipeline: String,
    pub version: i64,
    pub state: String,
    /// The sequence number and the log entry, if the decision changed.
    pub change: Option<(i64, String)>,
    pub samples: Vec<Sample>,
}

/// One statement is one transaction and one round trip. A locked row is another instance's write,
/// which has won, so it is skipped.
const SWAP: &str = "
    with given as (
        select * from unnest($1::text[], $2::int8[], $3::text[], $4::int8[], $5::text[])
        as given (pipeline, version, state, sequence, entry)
    ), created as (
        insert into controllers (pipeline, version, state)
        select pipeline, nextval('controller_versions'), state from given
        where version = 0 and exists (
            select from documents
            where kind = 'pipeline' and name = pipeline and body is not null for share
        )
        order by pipeline on conflict do nothing returning pipeline, version
    ), replaced as (
        update controllers as stored
        set version = nextval('controller_versions'), state = given.state, written_by = default
        from given where stored.pipeline = given.pipeline and stored.version = given.version
        and stored.pipeline = any (array(
            select pipeline from controllers
            where pipeline = any ($1) for no key update skip locked
        ))
        returning stored.pipeline, stored.version
    ), swapped as (
        table created union all table replaced
    ), logged as (
        insert into decisions
        select pipeline, sequence, entry from given join swapped using (pipeline)
        where sequence is not null returning pipeline, sequence
    ), recorded as (
        insert into history select pipeline, hour, false, samples
        from unnest($7::text[], $8::int8[], $9::bytea[]) as new (pipeline, hour, samples)
        join swapped using (pipeline)
        on conflict (pipeline, hour) do update
        set samples = history.samples || excluded.samples, is_coarse = false
    ), forgotten as (
        delete from decisions using logged where logged.sequence > $6
        and decisions.pipeline = logged.pipeline and decisions.sequence = logged.sequence - $6
    )
    table swapped";

pub(super) async fn swap_states(
    database: impl PgExecutor<'_>,
    swaps: &[Swap],
) -> Result<Vec<(String, i64)>> {
    let changes = || swaps.iter().map(|swap| swap.change.as_ref());
    let (mut recorded, mut hours, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
    for swap in swaps {
        for (hour, encoded) in samples::encode(&swap.samples) {
            recorded.push(swap.pipeline.as_str());
            hours.push(hour);
            bytes.push(encoded);
        }
    }
    let query = sqlx::query_as(SWAP)
        .bind(swaps.iter().map(|swap| swap.pipeline.as_str()).collect::<Vec<_>>())
        .bind(swaps.iter().map(|swap| swap.version).collect::<Vec<_>>())
        .bind(swaps.iter().map(|swap| swap.state.as_str()).collect::<Vec<_>>())
        .bind(changes().map(|change| Some(change?.0)).collect::<Vec<_>>())
        .bind(changes().map(|change| Some(change?.1.as_str())).collect::<Vec<_>>())
        .bind(LOG_LENGTH)
        .bind(recorded)
        .bind(hours)
        .bind(bytes);
    Ok(query.fetch_all(database).await?)
}

impl Store {
    /// The versions of the states committed since `bookmark`, or of all, and the next bookmark.
    /// Versions only rise, even for a pipeline made anew.
    pub async fn control_versions(
        &self,
        bookmark: Option<&str>,
    ) -> Result<(Vec<(String, i64)>, String)> {
        let select = "
            select coalesce(array_agg(pipeline), '{}'), coalesce(array_agg(version), '{}'),
                pg_current_snapshot()::text
            from controllers
            where $1::text is null
            or not pg_visible_in_snapshot(written_by, (select $1::pg_snapshot))";
        let (names, versions, bookmark): (Vec<String>, Vec<i64>, String) =
            sqlx::query_as(select).bind(bookmark).fetch_one(&self.pool()).await?;
        Ok((names.into_iter().zip(versions).collect(), bookmark))
    }

    /// Name, version and JSON, for those of the pipelines that have a state.
    pub async fn control_states(&self, pipelines: &[&str]) -> Result<Vec<(String, i64, String)>> {
        let select = "select pipeline, version, state from controllers where pipeline = any ($1)";
        Ok(sqlx::query_as(select).bind(pipelines).fetch_all(&self.pool()).await?)
    }

    /// Returns the new version of each pipeline whose swap came first. None may be listed twice.
    pub async fn swap_control_states(&self, swaps: &[Swap]) -> Result<Vec<(String, i64)>> {
        swap_states(&self.pool(), swaps).await
    }

    /// The newest first, from the sequence number `newest` down.
    pub async fn decision_log(
        &self,
        pipeline: &str,
        newest: i64,
        most: usize,
    ) -> Result<Vec<String>> {
        let select = "select entry from decisions where pipeline = $1 and sequence <= $2
            order by sequence desc limit $3";
        let query = sqlx::query_scalar(select).bind(pipeline).bind(newest).bind(most as i64);
        Ok(query.fetch_all(&self.pool()).await?)
    }
}
