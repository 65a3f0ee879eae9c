//! Commits the controller states that are waiting in one transaction, so that they share its cost.

use std::collections::{HashMap, HashSet};

use tokio::sync::{mpsc, oneshot};

use crate::error::{Error, Kind, Result};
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
    let versions = store.unless_away(store.swap_control_states(&swaps)).await;
    let versions = versions.map(HashMap::<String, i64>::from_iter);
    for (swap, caller) in swaps.iter().zip(callers) {
        let version = versions.as_ref().map(|versions| versions.get(&swap.pipeline).copied());
        // The caller may have hung up.
        let _ = caller.send(version.map_err(Error::clone));
    }
}
