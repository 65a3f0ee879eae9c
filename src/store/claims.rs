//! Shares recurring jobs between instances.

use chrono::{DateTime, Utc};

use super::control::swap_states;
use super::{Store, Swap};
use crate::base::error::Result;

/// Tells one round of a budget's arbiter from any other, on any instance.
pub struct Fence {
    budget: String,
    taken_at: DateTime<Utc>,
}

impl Store {
    /// Claims each named job for that many seconds. Returns those that nobody held.
    pub async fn claim(&self, kind: &str, jobs: &[(&str, f64)]) -> Result<Vec<String>> {
        let (names, seconds): (Vec<&str>, Vec<f64>) = jobs.iter().copied().unzip();
        // The order keeps two instances from locking each other out.
        let claim = "
            insert into claims
            select $1, name, now() + make_interval(secs => seconds)
            from unnest($2::text[], $3::float8[]) as wanted (name, seconds) order by name
            on conflict (kind, name) do update set until = excluded.until
            where claims.until <= now()
            returning name";
        let query = sqlx::query_scalar(claim).bind(kind).bind(names).bind(seconds);
        Ok(query.fetch_all(&self.pool()).await?)
    }

    /// Makes the grants of every earlier round of this budget's arbiter fail, unless they are stored
    /// already. Also returns the revision.
    pub async fn begin_round(&self, budget: &str) -> Result<(Fence, i64)> {
        let take = "
            insert into claims values ('round', $1, now()) on conflict (kind, name)
            do update set until = greatest(now(), claims.until + interval '1 microsecond')
            returning until, (select number from revision)";
        let (taken_at, revision) =
            sqlx::query_as(take).bind(budget).fetch_one(&self.pool()).await?;
        Ok((Fence { budget: budget.to_owned(), taken_at }, revision))
    }

    /// As `swap_control_states`, but stores nothing if a later round has begun.
    pub async fn swap_in_round(&self, fence: &Fence, swaps: &[Swap]) -> Result<Vec<(String, i64)>> {
        let mut transaction = self.pool().begin().await?;
        let hold = "select from claims where kind = 'round' and name = $1 and until = $2 for share";
        let hold = sqlx::query(hold).bind(&fence.budget).bind(fence.taken_at);
        let versions = match hold.fetch_optional(&mut *transaction).await? {
            Some(_) => swap_states(&mut *transaction, swaps).await?,
            None => Vec::new(),
        };
        transaction.commit().await?;
        Ok(versions)
    }

    pub(super) async fn forget_old_claims(&self) -> Result<()> {
        let delete = "delete from claims where until < now() - interval '1 hour'";
        sqlx::query(delete).execute(&self.pool()).await?;
        Ok(())
    }
}
