//! Runs heavy work off the request threads, a bounded amount at a time.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::base::cancel::Cancel;
use crate::base::error::{Error, Kind, Result};

/// Jobs that may run or wait in one lane. Any more are refused at once.
const MOST_WAITING: usize = 256;
/// Each may take 256 MiB, and a container sees all the cores of its node but little of its memory.
const MOST_SIMULATIONS: usize = 2;

/// Each lane has threads of its own, so that long jobs never hold up short ones.
#[derive(Debug, Clone, Copy)]
pub enum Lane {
    /// Live decisions.
    Decisions,
    /// Parsing and fitting, for writes and refreshes.
    Catalog,
    Solves,
    /// Replays and simulations.
    Simulations,
    /// Metrics and pages.
    Reports,
    Telemetry,
}

#[derive(Debug)]
pub struct Executor {
    /// For each lane: the jobs admitted, and the jobs running.
    lanes: [(Semaphore, Arc<Semaphore>); 6],
}

impl Default for Executor {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(2, usize::from);
        let lane = |admitted, running: usize| {
            (Semaphore::new(admitted), Arc::new(Semaphore::new(running.max(1))))
        };
        Self {
            lanes: [
                lane(Semaphore::MAX_PERMITS, 2 * cores),
                lane(MOST_WAITING, cores.max(2)),
                lane(MOST_WAITING, cores.max(2)),
                lane(16, MOST_SIMULATIONS.min(cores / 2)),
                lane(MOST_WAITING, cores),
                lane(MOST_WAITING, 1),
            ],
        }
    }
}

struct CancelOnDrop(Arc<Cancel>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Executor {
    /// The job is told to stop if its caller hangs up, or the service exits.
    pub async fn simulate<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Cancel) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let cancel = Arc::<Cancel>::default();
        let _while_awaited = CancelOnDrop(Arc::clone(&cancel));
        self.run(Lane::Simulations, move || job(&cancel)).await
    }

    pub async fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let busy = || Error::new(Kind::Busy, "too much heavy work is waiting; try again shortly");
        let (admitted, running) = &self.lanes[lane as usize];
        let _place = admitted.try_acquire().map_err(|_| busy())?;
        // The job holds this permit itself, because it runs on even if its caller hangs up.
        let permit = Arc::clone(running).acquire_owned().await.map_err(|_| busy())?;
        let outcome = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            job()
        });
        outcome
            .await
            .map_err(|error| Error::new(Kind::Internal, format!("the job failed: {error}")))?
    }
}
