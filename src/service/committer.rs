//! Commits the controller states that are waiting in one transaction, so that they share its cost.

use std::collections::{HashMap, HashSet};

use tokio::sync::{mpsc, oneshot};

use super::contain;
use crate::base::error::{Error, Kind, Result};
use crate::store::{Store, Swap};

const MOST_IN_A_COMMIT: usize = 128;

type Waiting = (Swap, oneshot::Sender<Result<Option<i64>>>);

pub struct Committer(mpsc::Sender<Waiting>);

impl Committer {
    pub fn start(store: Store) -> Self {
        let (sender, mut receiver) = mpsc::channel(MOST_IN_A_COMMIT);
        tokio::spawn(async move {
            let mut waiting = Vec::new();
            while receiver.recv_many(&mut waiting, MOST_IN_A_COMMIT).await > 0 {
                commit(&store, std::mem::take(&mut waiting)).await;
            }
        });
        Self(sender)
    }

    /// Returns the new version once it is durable, or None if another write came first.
    pub async fn swap(&self, swap: Swap) -> Result<Option<i64>> {
        let stopped = || Error::new(Kind::Unavailable, "the service is stopping");
        let (sender, outcome) = oneshot::channel();
        self.0.send((swap, sender)).await.map_err(|_| stopped())?;
        outcome.await.map_err(|_| stopped())?
    }
}

async fn commit(store: &Store, waiting: Vec<Waiting>) {
    // A pipeline comes twice only if the earlier caller hung up, and then that swap is dropped.
    let mut seen = HashSet::new();
    let newest = waiting.into_iter().rev().filter(|(swap, _)| seen.insert(swap.pipeline.clone()));
    let (swaps, callers): (Vec<Swap>, Vec<_>) = newest.unzip();
    for (version, caller) in swap_each(store, &swaps).await.into_iter().zip(callers) {
        // The caller may have hung up.
        let _ = caller.send(version);
    }
}

/// A swap that Postgres refuses must not take the others with it, so then each goes alone.
async fn swap_each(store: &Store, swaps: &[Swap]) -> Vec<Result<Option<i64>>> {
    let together = swap_together(store, swaps).await;
    let is_refused = together[0].as_ref().is_err_and(|error| error.kind == Kind::Internal);
    if !is_refused || swaps.len() == 1 {
        return together;
    }
    let mut versions = Vec::new();
    for alone in swaps.chunks(1) {
        versions.extend(swap_together(store, alone).await);
    }
    versions
}

async fn swap_together(store: &Store, swaps: &[Swap]) -> Vec<Result<Option<i64>>> {
    match contain(store.unless_away(store.swap_control_states(swaps))).await {
        Err(error) => vec![Err(error); swaps.len()],
        Ok(versions) => {
            let versions = HashMap::<String, i64>::from_iter(versions);
            swaps.iter().map(|swap| Ok(versions.get(&swap.pipeline).copied())).collect()
        }
    }
}
