//! The one way in which a write reaches the snapshot and the store.

use std::sync::Arc;

use super::{Lane, MOST_ATTEMPTS, Service};
use crate::base::error::{Error, Kind, Result};
use crate::snapshot::Edit;

impl Service {
    /// Works `change` out on the latest snapshot, and stores the result unless it is a dry run.
    pub async fn write<T, F>(&self, dry_run: bool, change: F) -> Result<T>
    where
        T: Send + 'static,
        F: Fn(&mut Edit) -> Result<T> + Send + Sync + 'static,
    {
        let change = Arc::new(change);
        let _writing = self.writing.lock().await;
        for _ in 0..MOST_ATTEMPTS {
            let (before, change) = (self.catch_up().await?, Arc::clone(&change));
            let slots = Arc::clone(&self.slots);
            let work_out = move || {
                let mut edit = Edit::new(&before);
                let outcome = change(&mut edit)?;
                edit.check()?;
                let (after, writes) = edit.finish();
                after.check_power_is_known_where_limited(&before)?;
                after.check_it_stops_none(&before, |name| slots.is_live(name))?;
                Ok((outcome, after, writes))
            };
            let (outcome, after, writes) = self.executor.run(Lane::Catalog, work_out).await?;
            if dry_run || writes.is_empty() {
                return Ok(outcome);
            }
            if self.call_store(self.store.commit(after.revision, &writes)).await? {
                self.snapshot.store(Arc::new(after));
                return Ok(outcome);
            }
        }
        Err(outpaced())
    }

    /// Makes the runs that an upload replaced count again.
    pub async fn revert(&self, upload: i64) -> Result<()> {
        for _ in 0..MOST_ATTEMPTS {
            let rest = self.call_store(self.store.news_without(upload)).await?;
            if self.write(false, move |edit| edit.revert(upload, &rest)).await? {
                return Ok(());
            }
        }
        Err(outpaced())
    }
}

fn outpaced() -> Error {
    Error::new(Kind::Busy, "other writes keep coming first; try again shortly")
}
