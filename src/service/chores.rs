//! Recurring jobs, each done once an interval by whichever instance claims it first.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::Service;
use crate::error::{Error, Result};

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// A claim ends a little early, so that its holder can take the next one on time.
const CLAIMED_SHARE: f64 = 0.9;
const MOST_AT_ONCE: usize = 32;

#[derive(Default)]
struct Chore {
    /// None until it is first tried.
    tried_at: Option<Instant>,
    is_running: bool,
    problem: Option<Error>,
}

pub struct Chores {
    kind: &'static str,
    intervals: HashMap<String, Duration>,
    known: HashMap<String, Chore>,
    running: JoinSet<(String, Result<()>)>,
}

impl Chores {
    /// `list` gives the jobs' names and intervals. It is asked again after each write.
    pub fn start<F>(
        service: &Arc<Service>,
        kind: &'static str,
        list: fn(&Service) -> HashMap<String, Duration>,
        job: fn(Arc<Service>, String) -> F,
    ) where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (service, permits) = (Arc::clone(service), Arc::new(Semaphore::new(MOST_AT_ONCE)));
        let mut chores = Self {
            kind,
            intervals: HashMap::new(),
            known: HashMap::new(),
            running: JoinSet::new(),
        };
        let mut listed_at = None;
        tokio::spawn(async move {
            while service.pause(LOOK_INTERVAL).await {
                let revision = Some(service.snapshot().revision);
                if std::mem::replace(&mut listed_at, revision) != revision {
                    chores.intervals = list(&service);
                    chores.known.retain(|name, _| chores.intervals.contains_key(name));
                }
                chores.collect_finished();
                for name in chores.claim_due(&service).await {
                    let (work, permits) =
                        (job(Arc::clone(&service), name.clone()), Arc::clone(&permits));
                    chores.running.spawn(async move {
                        let _permit = permits.acquire().await;
                        (name, work.await)
                    });
                }
            }
        });
    }

    /// Logs a problem when it appears, changes or ends.
    fn collect_finished(&mut self) {
        while let Some(Ok((name, outcome))) = self.running.try_join_next() {
            let Some(chore) = self.known.get_mut(&name) else { continue };
            let problem = outcome.err();
            match &problem {
                _ if problem == chore.problem => {}
                Some(error) => tracing::warn!(task = self.kind, name, %error, "failing"),
                None => tracing::info!(task = self.kind, name, "recovered"),
            }
            (chore.is_running, chore.problem) = (false, problem);
        }
    }

    async fn claim_due(&mut self, service: &Service) -> Vec<String> {
        let (mut due, now) = (Vec::new(), Instant::now());
        for (name, interval) in &self.intervals {
            let is_due = |chore: &Chore| {
                !chore.is_running && chore.tried_at.is_none_or(|at| now - at >= *interval)
            };
            if self.known.get(name).is_none_or(is_due) {
                self.known.entry(name.clone()).or_default().tried_at = Some(now);
                due.push((name.as_str(), CLAIMED_SHARE * interval.as_secs_f64()));
            }
        }
        if due.is_empty() {
            return Vec::new();
        }
        let claimed = service.ask(service.store.claim(self.kind, &due)).await.unwrap_or_default();
        for name in &claimed {
            self.known.entry(name.clone()).or_default().is_running = true;
        }
        claimed
    }
}
