//! Recurring jobs, each done once an interval by whichever instance claims it first.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, Semaphore};
use tokio::task::JoinSet;

use super::{Service, contain};
use crate::base::error::{Error, Result};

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

pub struct Chores<F> {
    kind: &'static str,
    list: fn(&Service) -> HashMap<String, Duration>,
    job: fn(Arc<Service>, String) -> F,
    /// The revision at which `intervals` was listed.
    listed_at: Option<i64>,
    intervals: HashMap<String, Duration>,
    known: HashMap<String, Chore>,
    running: JoinSet<(String, Result<()>)>,
    permits: Arc<Semaphore>,
}

impl<F: Future<Output = Result<()>> + Send + 'static> Chores<F> {
    /// `list` gives the jobs' names and intervals. It is asked again after each write.
    pub fn start(
        service: &Arc<Service>,
        kind: &'static str,
        list: fn(&Service) -> HashMap<String, Duration>,
        job: fn(Arc<Service>, String) -> F,
    ) {
        let chores = Arc::new(Mutex::new(Self {
            kind,
            list,
            job,
            listed_at: None,
            intervals: HashMap::new(),
            known: HashMap::new(),
            running: JoinSet::new(),
            permits: Arc::new(Semaphore::new(MOST_AT_ONCE)),
        }));
        service.repeat(kind, LOOK_INTERVAL, move |service| {
            let chores = Arc::clone(&chores);
            async move { chores.lock().await.start_due(&service).await }
        });
    }

    async fn start_due(&mut self, service: &Arc<Service>) -> Result<()> {
        let revision = Some(service.snapshot().revision);
        if self.listed_at != revision {
            self.intervals = (self.list)(service);
            self.known.retain(|name, _| self.intervals.contains_key(name));
            self.listed_at = revision;
        }
        self.collect_finished();
        for name in self.claim_due(service).await? {
            let work = (self.job)(Arc::clone(service), name.clone());
            let permits = Arc::clone(&self.permits);
            self.running.spawn(async move {
                let _permit = permits.acquire().await;
                (name, contain(work).await)
            });
        }
        Ok(())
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

    async fn claim_due(&mut self, service: &Service) -> Result<Vec<String>> {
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
            return Ok(Vec::new());
        }
        let claimed = service.call_store(service.store.claim(self.kind, &due)).await?;
        for name in &claimed {
            self.known.entry(name.clone()).or_default().is_running = true;
        }
        Ok(claimed)
    }
}
