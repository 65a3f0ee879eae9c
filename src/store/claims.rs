//! Shares recurring jobs between instances.

use chrono::{DateTime, Utc};

use super::control::swap_states;
use super::{Store, Swap};
use crate::base::error::Result;

/// After this long, a turn may be taken from an instance that has died or is slow.
const TURN_S: f64 = 5.0;

/// The sole right to change a budget's grants.
pub struct Turn {
    budget: String,
    /// It tells this turn from any other.
    until: DateTime<Utc>,
    /// The store's, when it was taken.
    pub revision: i64,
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

    /// None while another instance has a turn at this budget. Once that has run out, its grants fail.
    pub async fn take_turn(&self, budget: &str) -> Result<Option<Turn>> {
        let take = "
            insert into claims values ('turn', $1, now() + make_interval(secs => $2))
            on conflict (kind, name) do update set until = excluded.until where claims.until <= now()
            returning until, (select number from revision)";
        let taken =
            sqlx::query_as(take).bind(budget).bind(TURN_S).fetch_optional(&self.pool()).await?;
        Ok(taken.map(|(until, revision)| Turn { budget: budget.to_owned(), until, revision }))
    }

    pub async fn end_turn(&self, turn: Turn) -> Result<()> {
        let end =
            "update claims set until = now() where kind = 'turn' and name = $1 and until = $2";
        sqlx::query(end).bind(turn.budget).bind(turn.until).execute(&self.pool()).await?;
        Ok(())
    }

    /// As `swap_control_states`, but None if the turn has been taken away.
    pub async fn swap_in_turn(
        &self,
        turn: &Turn,
        swaps: &[Swap],
    ) -> Result<Option<Vec<(String, i64)>>> {
        let mut transaction = self.pool().begin().await?;
        let hold = "select from claims where kind = 'turn' and name = $1 and until = $2 for share";
        let hold = sqlx::query(hold).bind(&turn.budget).bind(turn.until);
        let versions = match hold.fetch_optional(&mut *transaction).await? {
            Some(_) => Some(swap_states(&mut *transaction, swaps).await?),
            None => None,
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
