//! Shares recurring jobs between instances.

use super::Store;
use crate::base::error::Result;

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

    pub(super) async fn forget_old_claims(&self) -> Result<()> {
        let delete = "delete from claims where until < now() - interval '1 hour'";
        sqlx::query(delete).execute(&self.pool()).await?;
        Ok(())
    }
}
