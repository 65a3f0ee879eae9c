//! Background tasks. None ends before the service does, and one that fails says so.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use tokio_util::sync::CancellationToken;

use super::{Service, contain};
use crate::base::error::Result;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);
const PULSE_INTERVAL: Duration = Duration::from_millis(500);
const TICK_INTERVAL: Duration = Duration::from_secs(1);
const TOKEN_INTERVAL: Duration = Duration::from_secs(2);
const RETENTION_INTERVAL: Duration = Duration::from_secs(5);
const TIDY_INTERVAL: Duration = Duration::from_secs(60);

impl Service {
    pub fn start_background_tasks(self: &Arc<Self>) {
        self.repeat("refresh", FOLLOW_INTERVAL, async |service| service.refresh().await);
        self.repeat("follow decisions", FOLLOW_INTERVAL, async |service| {
            service.follow_controllers().await
        });
        self.repeat("tick", TICK_INTERVAL, async |service| service.tick().await);
        self.repeat("review", TICK_INTERVAL, async |service| service.review_what_is_due().await);
        self.repeat("database", PULSE_INTERVAL, async |service| service.store.take_pulse().await);
        self.repeat("tidy", TIDY_INTERVAL, async |service| {
            service.call_store(service.store.tidy()).await
        });
        self.repeat("tokens", TOKEN_INTERVAL, async |service| service.settings.access.read_files());
        self.repeat("retention", RETENTION_INTERVAL, async |service| {
            service.call_store(service.store.expire_telemetry()).await
        });
        self.start_arbitrating();
        self.start_polling();
        self.start_backfilling();
        self.start_scraping();
    }

    /// Runs `task` again after each `pause`, until shutdown.
    pub(super) fn repeat<F>(
        self: &Arc<Self>,
        name: &'static str,
        pause: Duration,
        task: impl Fn(Arc<Self>) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<()>> + Send,
    {
        let is_failing = self.counters.failing_tasks.get_or_create(&[("task", name)]).clone();
        let service = Arc::clone(self);
        tokio::spawn(async move {
            let round = || task(Arc::clone(&service));
            keep_running(name, pause, &service.shutdown, &is_failing, round).await;
        });
    }
}

/// Logs a problem when it appears, changes or ends.
async fn keep_running<F: Future<Output = Result<()>>>(
    name: &str,
    pause: Duration,
    shutdown: &CancellationToken,
    is_failing: &Gauge,
    round: impl Fn() -> F,
) {
    let mut known = None;
    while shutdown.run_until_cancelled(tokio::time::sleep(pause)).await.is_some() {
        let problem = contain(async { round().await }).await.err();
        match &problem {
            _ if problem == known || shutdown.is_cancelled() => {}
            Some(error) => tracing::warn!(task = name, %error, "failing"),
            None => tracing::info!(task = name, "recovered"),
        }
        is_failing.set(problem.is_some().into());
        known = problem;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[tokio::test]
    async fn a_task_outlives_a_panic_and_shows_it_until_it_recovers() {
        let (shutdown, is_failing) = (CancellationToken::new(), Gauge::default());
        let shown_before_each_round = RefCell::new(Vec::new());
        let round = async || {
            shown_before_each_round.borrow_mut().push(is_failing.get());
            let number = shown_before_each_round.borrow().len();
            match number {
                1 => panic!("the first round"),
                2 => {}
                _ => shutdown.cancel(),
            }
            Ok(())
        };
        keep_running("test", Duration::ZERO, &shutdown, &is_failing, round).await;
        assert_eq!(*shown_before_each_round.borrow(), [0, 1, 0]);
    }
}
